"""Errors of any skew and weight of tails: the sinh-arcsinh distribution of Jones and Pewsey (2009).

It stands for the other error distributions against which a free delta is checked. Covariate models use its maps too.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mnarformula.families.base import Aux, Default, Eta, Family
from mnarformula.formula.refs import Values
from mnarformula.formula.transforms import capped


def _sinh(x: Values) -> Values:
    grown = np.exp(capped(x))
    return 0.5 * (grown - 1 / grown)


def _arcsinh(x: Values) -> Values:
    # The floor matters only where rounding cancels the sum, millions of SDs below the median.
    return np.log(np.maximum(x + np.sqrt(1 + np.square(x)), 1e-12))


def _stretch(skew: Values, tails: Values) -> Values:
    """Give the factor that makes `to_normal`'s slope 1 at the median."""
    return tails * np.sqrt(1 + np.square(_sinh(skew)))


def to_normal(x: Values, skew: Values, tails: Values) -> tuple[Values, Values]:
    """Map values whose median is 0 to standard normal ones, and give the log of the map's slope.

    A `skew` above 0 is to the right, and `tails` above 1 are heavier than the normal's. Traceable.
    """
    stretch = _stretch(skew, tails)
    shifted = x * stretch + _sinh(skew)
    normal = _sinh((_arcsinh(shifted) - skew) * (1 / tails))
    log_slope = 0.5 * (np.log1p(np.square(normal)) - np.log1p(np.square(shifted))) + np.log(stretch / tails)
    return normal, log_slope


def from_normal(normal: Values, skew: Values, tails: Values) -> Values:
    """Undo `to_normal`. Traceable."""
    return (_sinh(tails * _arcsinh(normal) + skew) - _sinh(skew)) * (1 / _stretch(skew, tails))


@dataclass(frozen=True)
class SinhArcsinh(Family):
    """A continuous family's location and scale on its line, with errors of a free shape around them."""

    base: Family

    name: ClassVar[str] = "sinh-arcsinh"

    @property
    def support(self) -> str:  # type: ignore[override]
        """The base family's support."""
        return self.base.support

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        """Give the median of ``w``, and the SD of the normal distribution with the same density there."""
        return self.base.location_and_scale(eta, aux)

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Use the base family's approximation."""
        return self.base.working_response(w, aux)

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        """Give the log density of `w`."""
        location, scale = self.location_and_scale(eta, aux)
        normal, log_slope = to_normal((w - location) * (1 / scale), aux["skew"], aux["tails"])
        return log_slope - 0.5 * np.square(normal) - (np.log(scale) + 0.5 * float(np.log(2 * np.pi)))

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        """Draw one ``w`` for each element of eta."""
        location, scale = self.location_and_scale(eta, aux)
        return location + scale * from_normal(
            rng.standard_normal(np.shape(eta[0])), aux["skew"], aux["tails"]
        )

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Start from the normal distribution, under priors that allow shapes well past the exponential."""
        return {
            "skew": Default("Normal", (("mu", 0.0), ("sigma", 2.0)), "real", 0.0),
            "tails": Default("LogNormal", (("mu", 0.0), ("sigma", 1.0)), "positive", 1.0),
        }
