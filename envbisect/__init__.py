"""Find the package that made a conda environment slower."""

__version__ = "0.2.0"
