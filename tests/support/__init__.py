"""Real parts and shared data for the tests and benchmarks."""
