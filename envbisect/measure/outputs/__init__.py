"""Turns what a process has printed and written into lines, which can be compared with another environment's."""
