"""Benchmarks and studies of correctness, each with a command of its own."""
