"""Sources of locks between two that differ by one group."""
