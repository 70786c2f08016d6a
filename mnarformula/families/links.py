"""Links between a linear predictor and a mean. All but `forward` and `slope` are traceable."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from mnarformula.formula.refs import Values
from mnarformula.formula.transforms import LARGEST_EXPONENT

_TINY = 1e-60


def capped_exp(x: Values) -> Values:
    """Exponentiate without overflow, even if the result is then squared."""
    return np.exp(np.minimum(x, LARGEST_EXPONENT))


@dataclass(frozen=True)
class Link:
    """A monotone map from a mean to a linear predictor."""

    name: ClassVar[str]
    latex: ClassVar[str]

    def forward(self, mean: Values) -> Values:
        """Take a mean to the linear predictor's scale."""
        raise NotImplementedError

    def inverse(self, eta: Values) -> Values:
        """Take a linear predictor to the mean."""
        raise NotImplementedError

    def slope(self, mean: Values) -> Values:
        """Differentiate `inverse` where it gives `mean`."""
        raise NotImplementedError

    def log_mean(self, eta: Values) -> Values:
        """Give the log of a mean that must be positive."""
        return np.log(np.maximum(self.inverse(eta), _TINY))

    def log_chance(self, eta: Values) -> Values:
        """Give the log of a mean that is a probability."""
        return np.minimum(self.log_mean(eta), 0.0)

    def log_complement(self, eta: Values) -> Values:
        """Give the log of one minus that probability."""
        return np.minimum(np.log(np.maximum(1 - self.inverse(eta), _TINY)), 0.0)

    def log_outcome(self, outcome: Values, eta: Values) -> Values:
        """Give the log probability of a 0 or a 1."""
        return outcome * self.log_chance(eta) + (1 - outcome) * self.log_complement(eta)

    def log_between(self, lower: Values, upper: Values) -> Values:
        """Give ``log(inverse(upper) - inverse(lower))``, for a link that is a distribution function."""
        raise NotImplementedError


class _Identity(Link):
    name = "identity"
    latex = "%s"

    def forward(self, mean: Values) -> Values:
        return mean

    def inverse(self, eta: Values) -> Values:
        return eta

    def slope(self, mean: Values) -> Values:
        return 1.0


class _Log(Link):
    name = "log"
    latex = r"\log(%s)"

    def forward(self, mean: Values) -> Values:
        return np.log(mean)

    def inverse(self, eta: Values) -> Values:
        return capped_exp(eta)

    def slope(self, mean: Values) -> Values:
        return mean

    def log_mean(self, eta: Values) -> Values:
        return eta


class _Inverse(Link):
    name = "inverse"
    latex = r"1 / %s"

    def forward(self, mean: Values) -> Values:
        return 1 / mean

    def inverse(self, eta: Values) -> Values:
        return 1 / eta

    def slope(self, mean: Values) -> Values:
        return -np.square(mean)

    def log_mean(self, eta: Values) -> Values:
        return -np.log(np.maximum(eta, _TINY))


class _Symmetric(Link):
    def log_complement(self, eta: Values) -> Values:
        return self.log_chance(-eta)

    def log_outcome(self, outcome: Values, eta: Values) -> Values:
        return self.log_chance((2 * outcome - 1) * eta)


class _Logit(_Symmetric):
    name = "logit"
    latex = r"\operatorname{logit}(%s)"

    def forward(self, mean: Values) -> Values:
        return special.logit(mean)

    def inverse(self, eta: Values) -> Values:
        return special.expit(eta)

    def slope(self, mean: Values) -> Values:
        return mean * (1 - mean)

    def log_chance(self, eta: Values) -> Values:
        return special.log_expit(eta)

    def log_between(self, lower: Values, upper: Values) -> Values:
        return special.log_expit(upper) + special.log_expit(-lower) + np.log(-np.expm1(lower - upper))


class _Probit(_Symmetric):
    name = "probit"
    latex = r"\Phi^{-1}(%s)"

    def forward(self, mean: Values) -> Values:
        return special.ndtri(mean)

    def inverse(self, eta: Values) -> Values:
        return np.exp(special.log_ndtr(eta))

    def slope(self, mean: Values) -> Values:
        return np.exp(-0.5 * np.square(special.ndtri(mean))) / np.sqrt(2 * np.pi)

    def log_chance(self, eta: Values) -> Values:
        return special.log_ndtr(eta)

    def log_between(self, lower: Values, upper: Values) -> Values:
        # Reflect the interval into the left tail, where the two probabilities are both small.
        high = special.log_ndtr(np.minimum(upper, -lower))
        low = special.log_ndtr(np.minimum(lower, -upper))
        return high + np.log(-np.expm1(low - high))


class _Cloglog(Link):
    name = "cloglog"
    latex = r"\operatorname{cloglog}(%s)"

    def forward(self, mean: Values) -> Values:
        return np.log(-np.log1p(-mean))

    def inverse(self, eta: Values) -> Values:
        return -np.expm1(-capped_exp(eta))

    def slope(self, mean: Values) -> Values:
        return -(1 - mean) * np.log1p(-mean)

    def log_chance(self, eta: Values) -> Values:
        # Below the floor the log probability is eta itself, to rounding error.
        floored = np.maximum(eta, -36.0)
        return np.log(self.inverse(floored)) + (eta - floored)

    def log_complement(self, eta: Values) -> Values:
        return -capped_exp(eta)

    def log_between(self, lower: Values, upper: Values) -> Values:
        return self.log_complement(lower) + self.log_chance(upper + np.log(-np.expm1(lower - upper)))


class _Softmax(_Logit):
    """Each level's log odds against the reference; the categorical family does the normalising."""

    name = "softmax"
    latex = r"\operatorname{softmax}^{-1}(%s)"


LINKS: dict[str, Link] = {
    link.name: link for link in (_Identity(), _Log(), _Inverse(), _Logit(), _Probit(), _Cloglog(), _Softmax())
}
