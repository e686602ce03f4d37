"""One procedure a command, from its inputs to its result."""
