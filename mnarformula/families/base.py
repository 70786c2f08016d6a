"""What every response distribution must give.

Throughout, ``y`` is the response after the formula's transform, ``w = line(y)`` is that on the whole real
line (or a count, or a level's code), ``eta`` holds the linear predictors and ``aux`` the other parameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.links import Link
from mnarformula.formula.refs import Values
from mnarformula.formula.response import IDENTITY, LOG, LOGIT, Transform

type Eta = Sequence[Values]
type Aux = Mapping[str, Values]

LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))


class Default(NamedTuple):
    """An auxiliary parameter's default prior, its domain and a first guess."""

    distribution: str
    arguments: tuple[tuple[str, float], ...]
    domain: Literal["real", "positive"]
    start: float


def observed_sd(w: np.ndarray) -> float:
    """Give the SD of the observed values, or 1 if they do not vary."""
    return float(np.nanstd(w)) or 1.0


def shape_default(start: float) -> Default:
    """Give the default for a shape or a precision, with a first guess."""
    return Default("HalfCauchy", (("beta", 1.0),), "positive", float(np.clip(start, 0.1, 1e4)))


@dataclass(frozen=True)
class Family:
    """A distribution for a response, with its link.

    Attributes
    ----------
    links : tuple of str
        The links that it allows, the default first.
    tail : float
        0 for normal tails, 0.3 for tails that are exponential on the line, 0.6 for polynomial ones.
    latex : str
        The distribution, with ``<mu>`` for the inverse link of eta and ``<name>`` for each auxiliary.
    binary, ordinal, nominal : bool
        For levels: whether there are two, thresholds between them, or a predictor for each after the first.
    has_trials : bool
        Whether it counts the successes among ``aux["trials"]``.
    logged : bool
        Whether the predictor locates ``log(y)``, although the link is the identity.
    equivariant : bool
        Whether the predictor only shifts a real response, scales a positive one, or scales a count's mean,
        under the identity, log and log link. Means and quantiles then have closed forms.
    pymc_name : str or None
        PyMC's distribution of ``y``, which takes `pymc_arguments`. A subclass does not inherit it. Without
        one, PyMC is given `logp` and `draw`.
    """

    link: Link

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    support: ClassVar[Literal["real", "positive", "unit", "count", "levels"]]
    latex: ClassVar[str]
    auxiliary: ClassVar[tuple[str, ...]] = ()
    tail: ClassVar[float] = 0.3
    binary: ClassVar[bool] = False
    ordinal: ClassVar[bool] = False
    nominal: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False
    logged: ClassVar[bool] = False
    equivariant: ClassVar[bool] = True
    pymc_name: ClassVar[str | None] = None

    @property
    def line(self) -> Transform:
        """The map from the support to the scale on which the density is written."""
        return {"positive": LOG, "unit": LOGIT}.get(self.support, IDENTITY)

    @property
    def own_pymc_name(self) -> str | None:
        """`pymc_name`, unless it is only inherited from a family whose density may differ."""
        return vars(type(self)).get("pymc_name")

    @property
    def normal(self) -> bool:
        """Whether ``w`` is normal with mean ``eta`` and standard deviation ``sigma``."""
        return False

    @property
    def elliptical(self) -> bool:
        """Whether ``w`` is normal or t about ``eta``, so that residuals can be correlated."""
        return self.normal

    @property
    def continuous(self) -> bool:
        """Whether ``y`` is neither a count nor a level."""
        return self.support not in ("count", "levels")

    @property
    def needs_factor(self) -> bool:
        """Whether a response is read as a factor even if it holds numbers."""
        return self.ordinal or self.nominal

    @property
    def of_events(self) -> bool:
        """Whether the predictor gives the chance of one event."""
        return self.binary or self.has_trials

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        """Give the normalised log density or mass of `w`. Traceable."""
        raise NotImplementedError

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        """Give the arguments of `pymc_name`; a list has one entry a level. Traceable."""
        return {"mu": self.link.inverse(eta[0]), **aux}

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        """Give the rough location and scale of ``w``, unless it is a level. Traceable."""
        raise NotImplementedError

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Give the centre and precision of a normal curve in eta that is roughly each value's likelihood."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        """Draw one ``w`` for each element of eta, against which `aux` must broadcast."""
        raise NotImplementedError

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the mean of ``y``; for levels, the mean code."""
        return self.link.inverse(eta[0])

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the median of ``y``."""
        raise NotImplementedError

    def probabilities(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give each level's probability, along a new last axis."""
        raise NotImplementedError

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Scale the auxiliaries' priors to the observed `w`."""
        return {}

    def check(self, y: np.ndarray, name: str) -> None:
        """Refuse observed values outside the support."""
        seen = y[~np.isnan(y)]
        whole = (seen >= 0) & (seen == np.round(seen))
        inside, needs = {
            "real": (True, "finite numbers"),
            "positive": (seen > 0, "numbers above 0"),
            "unit": ((seen > 0) & (seen < 1), "numbers strictly between 0 and 1"),
            "count": (whole, "whole numbers from 0 up"),
            "levels": (whole, "a factor"),
        }[self.support]
        self._refuse(seen[~(inside & np.isfinite(seen))], name, needs)

    def _refuse(self, outside: np.ndarray, name: str, needs: str) -> None:
        if outside.size:
            examples = ", ".join(f"{value:g}" for value in np.unique(outside)[:5])
            raise MnarError(
                f"The {self.name} family needs {needs}, but {name!r} has {outside.size} other "
                f"value(s), such as {examples}. Correct them, or choose another family."
            )

    def _linearised(self, mean: Values, variance: Values) -> tuple[Values, Values]:
        return self.link.forward(mean), np.square(self.link.slope(mean)) / variance
