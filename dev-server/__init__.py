"""A local Temporal and Jaeger, for development, tests and benchmarks."""
