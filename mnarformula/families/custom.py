"""Families from outside the package: the class that users write, and its translation for the engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from mnarformula.errors import MnarError
from mnarformula.families.base import Aux, Default, Eta, Family, observed_sd, shape_default
from mnarformula.families.links import capped_exp
from mnarformula.formula.refs import Values

SUPPORT_LINKS = {
    "real": ("identity", "log"),
    "positive": ("log", "identity"),
    "unit": ("logit", "probit", "cloglog"),
    "count": ("log", "identity"),
}
# For each kind of parameter, a value at which no usual distribution reduces to a simpler one.
TRIAL_VALUES = {"scale": 0.7, "positive": 2.5, "real": 0.8, "probability": 0.6}
_TRIAL_MU = {"real": 1.3, "positive": 1.3, "unit": 0.4, "count": 3.2}
_LARGEST_LOGIT = 30.0  # beyond it, 1 - y is mostly rounding error


class CustomFamily(ABC):
    """The base class of a family for `register_family`.

    A subclass sets `name`, `support` and `parameters`, and writes `logp` and `draw`. Every method is given
    ``mu``, the inverse link of the linear predictor, and the other parameters by name.

    Attributes
    ----------
    name : str
        What ``family=`` calls it.
    support : {"real", "positive", "unit", "count"}
        The values of the response. The default link is the identity, log, logit and log respectively.
    parameters : dict of str to {"scale", "positive", "real", "probability"}
        The parameters besides ``mu``. The kind sets the default prior. A ``"scale"`` is about the SD of the
        response: of its log if it is positive, and of its logit if it lies between 0 and 1.

    Examples
    --------
    >>> class Logistic(CustomFamily):
    ...     name = "logistic_errors"
    ...     parameters = {"sigma": "scale"}
    ...
    ...     def logp(self, y, mu, sigma):
    ...         z = (y - mu) / sigma
    ...         return -z - 2 * np.logaddexp(0, -z) - np.log(sigma)
    ...
    ...     def draw(self, rng, mu, sigma):
    ...         return rng.logistic(mu, sigma)
    """

    name: ClassVar[str]
    support: ClassVar[Literal["real", "positive", "unit", "count"]] = "real"
    parameters: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def logp(self, y: Any, mu: Any, *args: Any, **parameters: Any) -> Any:
        """Give the normalised log density or mass of each `y`, in arithmetic that can be differentiated."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mu: Any, *args: Any, **parameters: Any) -> Any:
        """Draw one value for each element of `mu`. The other parameters have its shape."""

    def mean(self, mu: Any, *args: Any, **parameters: Any) -> Any:
        """Give the mean. Write this unless it is `mu`; registering checks it."""
        return mu

    def median(self, mu: Any, *args: Any, **parameters: Any) -> Any:
        """Give the median. Only ``predict(kind="median")`` needs it, and only if the density is skewed."""
        raise MnarError(
            f"The {self.name} family does not give its median. Add a `median` method to it, or use Median."
        )

    def sd(self, mu: Any, *args: Any, **parameters: Any) -> Any:
        """Give a rough SD, in arithmetic like that of `logp`. A better one makes fits quicker."""
        scale = next((parameters[name] for name, kind in self.parameters.items() if kind == "scale"), 1.0)
        if self.support == "count":
            return np.sqrt(mu + np.square(0.5 * mu))
        return scale * _response_slope(self.support, mu)


def _response_slope(support: str, y: Values) -> Values:
    """Differentiate `y` by its value on the real line."""
    if support == "unit":
        return y * (1 - y)
    return y if support == "positive" else 1.0


def trial_values(custom: CustomFamily) -> tuple[float, dict[str, float]]:
    """Give a ``mu`` and other parameters at which to try a family out."""
    return _TRIAL_MU[custom.support], {name: TRIAL_VALUES[kind] for name, kind in custom.parameters.items()}


@dataclass(frozen=True)
class RegisteredFamily(Family):
    """A `CustomFamily` with a link, in the notation of `base`.

    Attributes
    ----------
    is_equivariant : bool
        What `Family.equivariant` says, found by trial.
    is_symmetric : bool
        Whether the density of ``w`` is symmetric about ``mu``, which is then the median.
    """

    custom: CustomFamily
    is_equivariant: bool = False
    is_symmetric: bool = False

    def __post_init__(self) -> None:
        custom = self.custom
        arguments = ", ".join(f"<{name}>" for name in ("mu", *custom.parameters))
        # Built-in families state these on their class.
        vars(self).update(
            name=custom.name,
            equivariant=self.is_equivariant,
            support=custom.support,
            links=SUPPORT_LINKS[custom.support],
            auxiliary=tuple(custom.parameters),
            latex=rf"\operatorname{{{custom.name.replace('_', '-')}}}({arguments})",
            tail=0.6 if "nu" in custom.parameters else 0.3,
        )

    def _mu(self, eta: Eta) -> Values:
        if self.support == "unit":
            edge = float(special.expit(-_LARGEST_LOGIT))
            return np.minimum(np.maximum(self.link.inverse(eta[0]), edge), 1 - edge)
        return self.link.inverse(eta[0]) if self.support == "real" else capped_exp(self.link.log_mean(eta[0]))

    def _parameters(self, aux: Aux) -> dict[str, Values]:
        return {name: aux[name] for name in self.auxiliary}

    def _broadcast(self, eta: Eta, aux: Aux) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        mu, *others = np.broadcast_arrays(self._mu(eta), *self._parameters(aux).values())
        return mu, dict(zip(self.auxiliary, others, strict=True))

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        """Give the user's density, moved to the line."""
        if self.support == "unit":
            y = special.expit(np.minimum(np.maximum(w, -_LARGEST_LOGIT), _LARGEST_LOGIT))
            log_jacobian = special.log_expit(w) + special.log_expit(-w)
        elif self.support == "positive":
            y = self.line.inverse(w)
            log_jacobian = np.log(y)
        else:
            y, log_jacobian = w, 0.0
        return self.custom.logp(y, self._mu(eta), **self._parameters(aux)) + log_jacobian

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        """Take ``mu`` and the rough SD to the line, by the delta method."""
        mu = self._mu(eta)
        sd = self.custom.sd(mu, **self._parameters(aux))
        return self.line.forward(mu), sd / _response_slope(self.support, mu)

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Linearise about a mean near each value, inside the link's range."""
        mu = self.line.inverse(w)
        if self.support == "count":
            mu = mu + 0.5
        elif self.support == "unit":
            mu = np.clip(mu, 1e-3, 1 - 1e-3)
        elif self.support == "real" and self.link.name == "log":
            mu = np.maximum(mu, 0.1 * observed_sd(w))
        return self._linearised(mu, np.square(self.custom.sd(mu, **self._parameters(aux))))

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        """Draw on the line, where a value that rounded to an end of the support must stay finite."""
        mu, parameters = self._broadcast(eta, aux)
        y = np.asarray(self.custom.draw(rng, mu, **parameters), dtype=float)
        if self.support in ("positive", "unit"):
            y = np.clip(y, np.finfo(float).tiny, np.nextafter(1 if self.support == "unit" else np.inf, 0))
        return self.line.forward(y)

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the user's mean."""
        mu, parameters = self._broadcast(eta, aux)
        return self.custom.mean(mu, **parameters)

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        """Give the centre of symmetry, or else the user's median."""
        mu, parameters = self._broadcast(eta, aux)
        return mu if self.is_symmetric else self.custom.median(mu, **parameters)

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        """Choose each parameter's prior by its kind."""
        spread = observed_sd(w)
        by_kind = {
            "scale": Default("HalfStudentT", (("nu", 4.0), ("sigma", spread)), "positive", spread),
            "positive": shape_default(TRIAL_VALUES["positive"]),
            "real": Default("Normal", (("mu", 0.0), ("sigma", 2.5)), "real", 0.1),
            "probability": Default("Beta", (("alpha", 1.0), ("beta", 1.0)), "positive", 0.5),
        }
        return {name: by_kind[kind] for name, kind in self.custom.parameters.items()}
