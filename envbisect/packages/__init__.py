"""Locks, the changes between them, and how they are solved and installed."""
