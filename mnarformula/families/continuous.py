"""Distributions of measurements, in the notation of `base`."""

from typing import ClassVar, Literal

import numpy as np
from scipy import special, stats

from mnarformula.errors import MnarError
from mnarformula.families.base import LOG_ROOT_TAU, Aux, Default, Eta, Family, observed_sd, shape_default
from mnarformula.families.links import capped_exp
from mnarformula.formula.refs import Values
from mnarformula.formula.transforms import LARGEST_EXPONENT

_NO_MEAN = 130.0  # a log mean that the inverse link reaches only where its predictor is 0 or less


def _log_gamma_draw(rng: np.random.Generator, shape: Values, size: tuple[int, ...]) -> np.ndarray:
    """Draw the log of a gamma variable, which stays finite however small the shape."""
    return np.log(rng.gamma(shape + 1, size=size)) - rng.standard_exponential(size) / shape


class _Gaussian(Family):
    name = "gaussian"
    links: ClassVar[tuple[str, ...]] = ("identity", "log", "inverse")
    support: ClassVar[Literal["real", "positive"]] = "real"
    latex = r"\operatorname{Normal}(<mu>, <sigma>)"
    auxiliary: ClassVar[tuple[str, ...]] = ("sigma",)
    tail = 0.0
    pymc_name = "Normal"

    @property
    def normal(self) -> bool:
        return self.name in ("gaussian", "lognormal") and self.link.name == "identity"

    def _standardised(self, w: Values, eta: Eta, aux: Aux) -> Values:
        return (w - self.link.inverse(eta[0])) * (1 / aux["sigma"])

    def _noise(self, rng: np.random.Generator, aux: Aux, size: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(size)

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        return -0.5 * np.square(self._standardised(w, eta, aux)) - (np.log(aux["sigma"]) + LOG_ROOT_TAU)

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        return self.link.inverse(eta[0]), aux["sigma"]

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        mean = w if self.link.name == "identity" else np.maximum(w, 0.1 * observed_sd(w))
        return self._linearised(mean, np.square(aux["sigma"]))

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        return self.link.inverse(eta[0]) + aux["sigma"] * self._noise(rng, aux, np.shape(eta[0]))

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return self.line.inverse(self.link.inverse(eta[0]))

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        spread = observed_sd(w)
        return {"sigma": Default("HalfStudentT", (("nu", 4.0), ("sigma", spread)), "positive", spread)}


class _LogNormal(_Gaussian):
    name = "lognormal"
    links = ("identity",)
    support = "positive"
    latex = r"\operatorname{LogNormal}(<mu>, <sigma>)"
    logged = True
    pymc_name = "LogNormal"

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return capped_exp(eta[0] + 0.5 * np.square(aux["sigma"]))


class _StudentT(_Gaussian):
    name = "t"
    latex = r"t_{<nu>}(<mu>, <sigma>)"
    auxiliary = ("sigma", "nu")
    tail = 0.6
    pymc_name = "StudentT"

    @property
    def elliptical(self) -> bool:
        return self.link.name == "identity"

    def _noise(self, rng: np.random.Generator, aux: Aux, size: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(size) * t_scale(rng, aux["nu"], size)

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        nu = aux["nu"]
        half = 0.5 * (nu + 1)
        scale = aux["sigma"] * np.sqrt(nu)
        constant = special.gammaln(half) - special.gammaln(0.5 * nu) - 0.5 * float(np.log(np.pi))
        kernel = np.log1p(np.square((w - self.link.inverse(eta[0])) * (1 / scale)))
        return (constant - np.log(scale)) - half * kernel

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        centre, precision = super().working_response(w, aux)
        return centre, precision * ((aux["nu"] + 1) / (aux["nu"] + 3))

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        nu = Default("Gamma", (("alpha", 2.0), ("beta", 0.1)), "positive", 8.0)
        return {**super().auxiliary_defaults(w), "nu": nu}


def t_scale(rng: np.random.Generator, nu: Values, size: tuple[int, ...]) -> np.ndarray:
    """Draw the factor that turns standard normal variables into (jointly) t variables."""
    return capped_exp(0.5 * (np.log(0.5 * nu) - _log_gamma_draw(rng, 0.5 * nu, size)))


class _SkewNormal(_Gaussian):
    """As in PyMC, the predictor gives the location and ``sigma`` the scale: not the mean and SD."""

    name = "skewnormal"
    links = ("identity",)
    latex = r"\operatorname{SkewNormal}(<mu>, <sigma>, <alpha>)"
    auxiliary = ("sigma", "alpha")
    pymc_name = "SkewNormal"

    @staticmethod
    def _lean(aux: Aux) -> Values:
        return aux["alpha"] / np.sqrt(1 + np.square(aux["alpha"]))

    def _noise(self, rng: np.random.Generator, aux: Aux, size: tuple[int, ...]) -> np.ndarray:
        folded, free = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
        return (aux["alpha"] * folded + free) / np.sqrt(1 + np.square(aux["alpha"]))

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        z = self._standardised(w, eta, aux)
        constant = (float(np.log(2)) - LOG_ROOT_TAU) - np.log(aux["sigma"])
        return special.log_ndtr(aux["alpha"] * z) - 0.5 * np.square(z) + constant

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        offset = float(np.sqrt(2 / np.pi)) * self._lean(aux)
        return eta[0] + aux["sigma"] * offset, aux["sigma"] * np.sqrt(1 - np.square(offset))

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        offset, scale = self.location_and_scale([0.0], aux)
        return w - offset, 1 / np.square(scale)

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return self.location_and_scale(eta, aux)[0]

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return eta[0] + aux["sigma"] * stats.skewnorm.ppf(0.5, aux["alpha"])

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        # The likelihood is flat in alpha at 0, so start on the side to which the data lean.
        start = float(np.copysign(1.0, np.nanmean((w - np.nanmean(w)) ** 3)))
        alpha = Default("Normal", (("mu", 0.0), ("sigma", 4.0)), "real", start)
        return {**super().auxiliary_defaults(w), "alpha": alpha}


class _Gamma(Family):
    name = "gamma"
    links = ("inverse", "log", "identity")
    support = "positive"
    latex = r"\operatorname{Gamma}(<alpha>, <alpha> / <mu>)"
    auxiliary = ("alpha",)
    pymc_name = "Gamma"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        return {"alpha": aux["alpha"], "beta": aux["alpha"] / self.link.inverse(eta[0])}

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        alpha, log_mean = aux["alpha"], self.link.log_mean(eta[0])
        excess = w - log_mean
        density = alpha * (excess - capped_exp(excess)) + (alpha * np.log(alpha) - special.gammaln(alpha))
        if self.link.name != "inverse":
            return density
        # A missing value could follow the mean to its ceiling, and so make a negative predictor look likely.
        return density - 20 * np.maximum(log_mean - _NO_MEAN, 0.0)

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        spread = 1 / aux["alpha"]
        return self.link.log_mean(eta[0]) - 0.5 * spread, np.sqrt(spread * (1 + 0.5 * spread))

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        centre, precision = self._linearised(np.exp(w), np.exp(2 * w))
        return centre, precision * aux["alpha"]

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        noise = _log_gamma_draw(rng, aux["alpha"], np.shape(eta[0])) - np.log(aux["alpha"])
        return self._log_mean(eta) + noise

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return capped_exp(self._log_mean(eta))

    def _log_mean(self, eta: Eta) -> np.ndarray:
        if self.link.name == "inverse" and np.any(eta[0] <= 0):
            raise MnarError(
                "The gamma family's inverse link, its default as in Bambi, needs a linear predictor above 0. "
                "In some draws it is not, so the response has no distribution there to impute, predict or "
                'average. Use link="log", which has no such limit.'
            )
        return self.link.log_mean(eta[0])

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return self.mean(eta, aux) * (special.gammaincinv(aux["alpha"], 0.5) / aux["alpha"])

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        return {"alpha": shape_default(observed_sd(w) ** -2)}


class _Beta(Family):
    name = "beta"
    links = ("logit", "probit", "cloglog")
    support = "unit"
    latex = r"\operatorname{Beta}(<mu> <kappa>, (1 - <mu>) <kappa>)"
    auxiliary = ("kappa",)
    pymc_name = "Beta"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        return {"mu": self.link.inverse(eta[0]), "nu": aux["kappa"]}

    def _shapes(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        low, high = self.link.log_chance(eta[0]), self.link.log_complement(eta[0])
        a, b = (aux["kappa"] * np.exp(np.maximum(each, -LARGEST_EXPONENT)) for each in (low, high))
        return a, b

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        a, b = self._shapes(eta, aux)
        kernel = a * special.log_expit(w) + b * special.log_expit(-w)
        return kernel - special.gammaln(a) - special.gammaln(b) + special.gammaln(aux["kappa"])

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        a, b = self._shapes(eta, aux)
        return np.log(a / b) + 0.5 * (1 / b - 1 / a), np.sqrt((1 + 0.5 / a) / a + (1 + 0.5 / b) / b)

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        y = np.clip(special.expit(w), 1e-3, 1 - 1e-3)
        centre, precision = self._linearised(y, y * (1 - y))
        return centre, precision * (aux["kappa"] + 1)

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        a, b = self._shapes(eta, aux)
        return _log_gamma_draw(rng, a, np.shape(eta[0])) - _log_gamma_draw(rng, b, np.shape(eta[0]))

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return special.betaincinv(*self._shapes(eta, aux), 0.5)

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        y = special.expit(w)
        return {"kappa": shape_default(np.nanmean(y) * (1 - np.nanmean(y)) / observed_sd(y) ** 2 - 1)}


CONTINUOUS = (_Gaussian, _StudentT, _SkewNormal, _LogNormal, _Gamma, _Beta)
