"""Timings beside hand-written peers. Run ``python -m tests.long.benchmarks --help``."""
