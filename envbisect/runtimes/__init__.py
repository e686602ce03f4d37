"""Runs a command in a built lock. A runtime only wraps the command."""
