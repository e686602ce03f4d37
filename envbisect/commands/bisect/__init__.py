"""The pipeline from two files to a result: read, resolve, then search and measure until there is a verdict."""
