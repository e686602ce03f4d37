"""The cache, and the prefixes that are built in it."""
