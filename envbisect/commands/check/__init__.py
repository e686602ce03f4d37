"""Is a candidate as fast as the environment in service? A sanity pass, then a suite of benchmarks."""
