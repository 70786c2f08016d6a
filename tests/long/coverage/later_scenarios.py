"""Scenarios written after the defaults were settled. They are reported apart, since no default was tuned on them.

Register each with `@LATER_SCENARIOS.add(...)`, as in `scenarios.py`. Once a default has been changed to pass
one, move it there.
"""

from tests.long.coverage.scenario import Scenarios

LATER_SCENARIOS = Scenarios()
