"""A folder for PYTHONPATH, so it holds nothing else."""
