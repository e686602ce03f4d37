"""Blocks of locks -> samples, and the journal that keeps them."""
