"""A fix, made in a copy of the user's files by their own tool, read back, and written whole or not at all."""
