"""How many digits an estimate deserves, in tables and in sentences alike."""

import math


def estimate_decimals(mean: float, lower: float, upper: float) -> int:
    """Count the decimal places that an interval warrants; -1 means rounding to tens."""
    width = upper - lower
    if width > 10 * abs(mean) > 0 and lower > 0:  # A long upper tail says nothing of the precision.
        width = mean
    # Monte Carlo error is about a hundredth of the width, so a third digit of that would be noise.
    return 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 3


def estimate_style(mean: float, lower: float, upper: float) -> str:
    """Give one format for an estimate and its interval, with the precision that the interval warrants."""
    decimals = max(estimate_decimals(mean, lower, upper), 0)
    return ".3g" if decimals > 6 or max(abs(mean), abs(lower), abs(upper)) > 1e9 else f",.{decimals}f"
