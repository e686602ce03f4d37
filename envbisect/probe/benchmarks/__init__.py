"""The built-in benchmarks. Each is an ordinary benchmark file, run by path."""
