"""Find the package that made a conda environment slower."""

__version__ = "0.1.0"
