"""A real pair without torch, for scripts/speed.py."""
