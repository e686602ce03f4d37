"""A view of the files: each process starts from them as they are, and what it writes is its own."""
