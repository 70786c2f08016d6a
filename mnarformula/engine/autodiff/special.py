"""Special functions without branches or library calls, so that loops over them use SIMD.

Numba calls the C library one element at a time, which is about ten times slower. Each function here is
accurate to a few units in the last place, and lets NaN through.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy.special import erfcx

inlined = njit(fastmath={"contract"}, error_model="numpy", forceinline=True)

LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# Adding this leaves a small number's nearest integer in the low bits.
ROUNDER = 1.5 * 2.0**52
ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def _scaled_erfcx(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * erfcx(x)


_ERFCX_SERIES = chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_erfcx, 21))[::-1]
# In two halves, because a longer loop is not unrolled, and then not vectorised.
ERFCX_ODD, ERFCX_EVEN = tuple(_ERFCX_SERIES[::2]), tuple(_ERFCX_SERIES[1::2])


@intrinsic
def _bits(context: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda c, builder, s, args: builder.bitcast(
        args[0], c.get_value_type(types.int64)
    )


@intrinsic
def _from_bits(context: Any, value: Any) -> Any:
    return types.float64(types.int64), lambda c, builder, s, args: builder.bitcast(
        args[0], c.get_value_type(types.float64)
    )


@inlined
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inlined
def exp(x: float) -> float:
    """Compute e to the x."""
    rounded = x * (1 / math.log(2)) + ROUNDER
    k = rounded - ROUNDER
    value = _polynomial(x - k * LN2_HIGH - k * LN2_LOW, EXP_SERIES) * _from_bits(
        (_bits(rounded) + 1023) << 52
    )
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value


@inlined
def log(x: float) -> float:
    """Compute the natural logarithm."""
    k = (_bits(x) - ROOT_HALF_BITS) >> 52
    mantissa = _from_bits(_bits(x) - (k << 52))
    s = (mantissa - 1) / (mantissa + 1)
    value = s * _polynomial(s * s, ATANH_SERIES) + (_from_bits(_bits(ROUNDER) + k) - ROUNDER) * math.log(2)
    value = value if x < math.inf else x
    value = -math.inf if x == 0.0 else value
    return math.nan if x < 0.0 else value


@inlined
def log1p(x: float) -> float:
    """Compute log(1 + x), exactly for small x."""
    u = 1 + x
    return log(u) + ((x - (u - 1)) / u if abs(x) < 0.5 else 0.0)


@inlined
def expm1(x: float) -> float:
    """Compute exp(x) - 1, exactly for small x."""
    return x * _polynomial(x, EXP_SERIES[:-1]) if abs(x) < 0.3 else exp(x) - 1


@inlined
def log_expit(x: float) -> float:
    """Compute the log of the logistic function."""
    return (0.0 if x > 0 else x) - log1p(exp(-abs(x)))


@inlined
def log_ndtr(x: float) -> float:
    """Compute the log of the normal distribution function."""
    a = abs(x) * 0.5**0.5
    t = (a - 4) / (a + 4)
    scaled_tail = (t * _polynomial(t * t, ERFCX_ODD) + _polynomial(t * t, ERFCX_EVEN)) / (2 + 4 * a)
    below, above = -a * a, 1 - scaled_tail * exp(-a * a)
    return log(scaled_tail if x < 0 else above) + (below if x < 0 else 0.0)


@inlined
def log_ndtr_slope(x: float, value: float) -> float:
    """Differentiate `log_ndtr`, given its value."""
    slope = exp(-0.5 * x * x - LOG_ROOT_2PI - value)
    return -x if x < -1e4 else slope


@inlined
def gammaln(x: float) -> float:
    """Compute the log of the gamma function for positive x, by Stirling's series at x + 8."""
    y = x + 8
    r = 1 / y
    skipped = 1.0
    for k in range(8):
        skipped *= (x + k) * r
    return (x - 0.5) * log(y) - y + LOG_ROOT_2PI + r * _polynomial(r * r, STIRLING_SERIES) - log(skipped)


@inlined
def digamma(x: float) -> float:
    """Differentiate `gammaln`."""
    r = 1 / (x + 8)
    skipped = 0.0
    for k in range(8):
        skipped += 1 / (x + k)
    return log(x + 8) - 0.5 * r - r * r * _polynomial(r * r, DIGAMMA_SERIES) - skipped
