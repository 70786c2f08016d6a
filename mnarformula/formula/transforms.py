"""Invertible functions of one value, of which a response's transform is a chain."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mnarformula.formula.refs import Values

LARGEST_EXPONENT = 150.0
_SMALLEST = float(np.exp(-LARGEST_EXPONENT))
_ROUNDING_ERROR = 1e-10
# Values with more decimals than this are taken to be recorded exactly.
MOST_DECIMALS = 4


def capped(exponent: Values) -> Values:
    """Keep an exponent where its exp, and low powers and the log of that, stay finite."""
    return np.minimum(np.maximum(exponent, -LARGEST_EXPONENT), LARGEST_EXPONENT)


def positive(z: Values) -> Values:
    """Raise values that a positive function cannot have given to just above zero."""
    return np.maximum(z, _SMALLEST)


@dataclass(frozen=True)
class Monotone:
    """An increasing function with its inverse and the log of its slope; known by its name."""

    name: str
    forward: Callable[[Values], Values] = field(compare=False, repr=False)
    inverse: Callable[[Values], Values] = field(compare=False, repr=False)
    log_slope: Callable[[Values], Values] = field(compare=False, repr=False)
    increasing = True

    def __call__(self, x: Values) -> Values:
        """Apply it."""
        return self.forward(x)


@dataclass(frozen=True)
class Affine:
    """``(x - origin) * slope``."""

    origin: float = 0.0
    slope: float = 1.0

    def __call__(self, x: Values) -> Values:
        """Apply it."""
        shifted = x - self.origin if self.origin else x
        return shifted if self.slope == 1 else shifted * self.slope

    def inverse(self, z: Values) -> Values:
        """Undo it."""
        scaled = z if self.slope == 1 else z * (1 / self.slope)
        return scaled + self.origin if self.origin else scaled

    def log_slope(self, x: Values) -> Values:
        """Give the log of its absolute slope."""
        return np.log(abs(self.slope))

    @property
    def increasing(self) -> bool:
        """Whether it keeps order."""
        return self.slope > 0


@dataclass(frozen=True)
class Power:
    """``x ** exponent``, for x that is not negative unless the exponent is a positive odd number."""

    exponent: float

    @property
    def odd(self) -> bool:
        """Whether it can be undone for negative x too."""
        return self.exponent > 0 and self.exponent % 2 == 1

    def __call__(self, x: Values) -> Values:
        """Apply it."""
        return x**self.exponent

    def inverse(self, z: Values) -> Values:
        """Undo it."""
        size = np.exp(capped(np.log(positive(np.abs(z) if self.odd else z)) * (1 / self.exponent)))
        return np.where(z < 0, -size, size) if self.odd else size

    def log_slope(self, x: Values) -> Values:
        """Give the log of its absolute slope."""
        return np.log(abs(self.exponent)) + (self.exponent - 1) * np.log(np.abs(x))

    @property
    def increasing(self) -> bool:
        """Whether it keeps order."""
        return self.exponent > 0


@dataclass(frozen=True)
class Codes:
    """Numbers the increasing `values` 0, 1, ...; any other value gets the number of the nearest."""

    values: tuple[float, ...]
    increasing = True

    def __call__(self, x: Values) -> Values:
        """Apply it, to known values."""
        return np.rint(np.interp(x, self.values, range(len(self.values))))

    def inverse(self, z: Values) -> Values:
        """Undo it."""
        if isinstance(z, np.ndarray | float):
            return np.interp(z, range(len(self.values)), self.values)
        return sum(value * np.maximum(1 - np.abs(z - code), 0.0) for code, value in enumerate(self.values))

    def log_slope(self, x: Values) -> Values:
        """Give 0, since a probability needs no Jacobian."""
        return 0.0


type Step = Monotone | Affine | Power | Codes


@dataclass(frozen=True)
class Range:
    """The raw values that a variable can hold.

    Attributes
    ----------
    censored : tuple of bool
        For `low` and for `high`, whether a value recorded there stands for all that lie beyond it.
    step, origin : float
        Values are recorded as `origin` plus a multiple of `step`; or exactly, if that is 0.
    """

    low: float = -np.inf
    high: float = np.inf
    censored: tuple[bool, bool] = (False, False)
    step: float = 0.0
    origin: float = 0.0

    @property
    def censored_ends(self) -> tuple[float, ...]:
        """Those of `low` and `high` that are censored."""
        return tuple(end for end, flag in zip((self.low, self.high), self.censored, strict=True) if flag)

    def clip(self, x: Values) -> Values:
        """Move values beyond an end to that end."""
        # Undoing a transform can fall short of a censored end by rounding error, which `x == 0` would see.
        width = self.high - self.low
        slack = _ROUNDING_ERROR * width if any(self.censored) and np.isfinite(width) else 0.0
        if np.isfinite(self.low):
            x = np.where(x < self.low + slack, self.low, x)
        if np.isfinite(self.high):
            x = np.where(-x < slack - self.high, self.high, x)
        return x

    def side(self, x: np.ndarray) -> np.ndarray:
        """Give -1 for values that are censored at `low`, 1 for those at `high`, and 0 for the rest."""
        return 1.0 * ((x >= self.high) & self.censored[1]) - ((x <= self.low) & self.censored[0])

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """Round to the nearest value on record. Only a censored value ends up at a censored end."""
        if not self.step:
            return x
        low, high = (np.array([self.low, self.high]) - self.origin) / self.step
        lowest = np.ceil(low - _ROUNDING_ERROR) + self.censored[0]
        highest = np.floor(high + _ROUNDING_ERROR) - self.censored[1]
        steps = np.clip(np.rint((x - self.origin) / self.step), lowest, highest)
        return np.where(self.side(x) == 0, np.round(self.origin + self.step * steps, MOST_DECIMALS), x)
