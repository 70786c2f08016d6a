"""Distributions that follow a covariate's shape: censored or heaped at an end, skewed, or with other tails."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from mnarformula.families.base import LOG_ROOT_TAU, Aux, Default, Eta, Family, observed_sd
from mnarformula.families.sinh_arcsinh import from_normal, to_normal
from mnarformula.formula.refs import Values

_MEAN_NODES = 20
_IMPOSSIBLE = -1e30  # finite, so that 0 times it is 0


@dataclass(frozen=True)
class CensoredGaussian(Family):
    """A normal variable that is recorded at a limit whenever it lies beyond it, as in a Tobit model.

    A missing value is the variable before censoring, so it has a smooth density; `Range.clip` then censors it.

    Attributes
    ----------
    limits : tuple of float
        The lower and the upper limit on the line; infinite where there is none.
    """

    limits: tuple[float, float] = (-np.inf, np.inf)

    name = "censored_gaussian"
    links = ("identity",)
    support = "real"
    latex = r"\operatorname{Normal}(<mu>, <sigma>)"
    auxiliary: ClassVar[tuple[str, ...]] = ("sigma",)
    tail = 0.0
    pymc_name = "Normal"

    @property
    def kinks(self) -> tuple[float, ...]:
        """The limits that it has."""
        return tuple(limit for limit in self.limits if np.isfinite(limit))

    def _to_normal(self, residual: Values, aux: Aux) -> tuple[Values, Values]:
        """Take a residual in units of sigma to a standard normal variable, and give that map's log slope."""
        return residual, 0.0

    def _from_normal(self, z: Values, aux: Aux) -> Values:
        return z

    def _side(self, w: Values) -> Values:
        """Give 1 at the lower limit, -1 at the upper, and 0 elsewhere."""
        side = 0.0
        for sign, limit in zip((1.0, -1.0), self.limits, strict=True):
            if np.isfinite(limit):
                side = side + sign * (np.square(w - limit) < (1e-13 * limit) ** 2 + 1e-200)
        return side

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        """Give the log density, or at a limit the log probability of lying beyond it."""
        z, log_slope = self._to_normal((w - eta[0]) * (1 / aux["sigma"]), aux)
        density = log_slope - 0.5 * np.square(z) - (np.log(aux["sigma"]) + LOG_ROOT_TAU)
        if not self.kinks:
            return density
        side = self._side(w)
        censored = np.square(side)
        return censored * special.log_ndtr(side * z) + (1 - censored) * density

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        """Give the median and the scale."""
        return eta[0], aux["sigma"]

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Take a censored value to lie one scale beyond its limit, and to be half as informative."""
        side = self._side(w)
        centre = w - side * aux["sigma"] if self.kinks else w
        return centre, (1 - 0.5 * np.square(side)) / np.square(aux["sigma"])

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        """Draw values before censoring."""
        return eta[0] + aux["sigma"] * self._from_normal(rng.standard_normal(np.shape(eta[0])), aux)

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the mean before censoring."""
        nodes, weights = special.roots_hermitenorm(_MEAN_NODES)
        offset = sum(weight * self._from_normal(z, aux) for z, weight in zip(nodes, weights, strict=True))
        return eta[0] + aux["sigma"] * offset / weights.sum()

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the median before censoring."""
        return eta[0]

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Scale sigma's prior to the observed values, whose spread censoring has shrunk."""
        spread = observed_sd(w) / np.sqrt(max(1 - np.mean(np.square(self._side(w))), 0.05))
        return {"sigma": Default("HalfStudentT", (("nu", 4.0), ("sigma", spread)), "positive", spread)}


class SinhArcsinh(CensoredGaussian):
    """Jones and Pewsey's sinh-arcsinh distribution: ``sinh(tailweight * arcsinh(z) + skew)`` for a normal z.

    It is shifted and scaled so that eta is its median, and sigma the slope of that function there. The four
    parameters are then nearly uncorrelated. It is normal for a skew of 0 and a tailweight of 1.
    """

    name = "sinh_arcsinh"
    latex = r"\operatorname{SinhArcsinh}(<mu>, <sigma>, <skew>, <tailweight>)"
    auxiliary = ("sigma", "skew", "tailweight")

    def _to_normal(self, residual: Values, aux: Aux) -> tuple[Values, Values]:
        return to_normal(residual, aux["skew"], aux["tailweight"])

    def _from_normal(self, z: Values, aux: Aux) -> Values:
        return from_normal(z, aux["skew"], aux["tailweight"])

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Centre the shape's priors on the normal distribution, and keep it from the limits where it stalls."""
        return super().auxiliary_defaults(w) | {
            "skew": Default("Normal", (("mu", 0.0), ("sigma", 0.5)), "real", 0.0),
            "tailweight": Default("LogNormal", (("mu", 0.0), ("sigma", 0.4)), "positive", 1.0),
        }


class TwoPart(SinhArcsinh):
    """A heap at the lower limit, whose log odds are the second predictor, and sinh-arcsinh values otherwise.

    For a missing value the heap's chance is spread just below the limit, where `Range.clip` censors it.
    """

    name = "two_part"
    latex = r"\operatorname{TwoPart}(<mu>, \pi, <sigma>, <skew>, <tailweight>)"

    def in_heap(self, w: Values) -> Values:
        """Give 1 for a value in the heap, and otherwise 0."""
        return (self._side(w) > 0) * 1.0

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        """Give the log density, or at a limit the log probability."""
        depth = (self.limits[0] - w) * (1 / aux["sigma"])
        half_normal = -0.5 * np.square(depth) - (np.log(aux["sigma"]) + LOG_ROOT_TAU - np.log(2))
        heap = (1 - self.in_heap(w)) * np.where(depth > 0, half_normal, _IMPOSSIBLE)
        return np.logaddexp(heap + eta[1], super().logp(w, eta, aux)) + special.log_expit(-eta[1])

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Let the heap inform only its own predictor."""
        heap = self.in_heap(w)
        if aux.get("level") == 2:
            return 4 * heap - 2, 0.2
        return w, (1.001 - heap) / np.square(aux["sigma"])

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        """Draw values before censoring."""
        values = super().draw(rng, eta, aux)
        return np.where(rng.random(values.shape) < special.expit(eta[1]), self.limits[0], values)

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the mean, with the heap at its limit."""
        return self.limits[0] + special.expit(-eta[1]) * (super().mean(eta, aux) - self.limits[0])

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the median, with the heap at its limit."""
        share = 1 - 0.5 / special.expit(-eta[1])
        value = eta[0] + aux["sigma"] * self._from_normal(special.ndtri(np.maximum(share, 1e-9)), aux)
        return np.where(share > 0, np.maximum(value, self.limits[0]), self.limits[0])

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Scale the priors to the values outside the heap."""
        return super().auxiliary_defaults(w[self.in_heap(w) == 0])


FLEXIBLE = (CensoredGaussian, SinhArcsinh, TwoPart)
