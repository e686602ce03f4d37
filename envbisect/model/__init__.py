"""Locks, their changes and their needs. Nothing here reads a file or the network."""
