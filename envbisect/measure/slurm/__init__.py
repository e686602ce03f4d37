"""Blocks as Slurm jobs. Each job times its environments and their reference together, on one node."""
