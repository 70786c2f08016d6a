"""Simulation-based calibration of the default fit: ``python -m tests.long.calibration``."""
