"""Distributions of counts and of levels, in the notation of `base`."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy import special, stats

from mnarformula.families.base import Aux, Default, Eta, Family, observed_sd, shape_default
from mnarformula.families.links import capped_exp
from mnarformula.formula.expressions import keep_missing
from mnarformula.formula.refs import Values

_BEYOND = 1e4  # stands for the infinite thresholds at the two ends of an ordinal scale
_LARGEST_RATE = 1e15  # NumPy cannot draw a Poisson count far beyond this


class _Poisson(Family):
    name = "poisson"
    links = ("log", "identity")
    support = "count"
    latex = r"\operatorname{Poisson}(<mu>)"
    pymc_name = "Poisson"

    def _variance(self, mean: Values, aux: Aux) -> Values:
        return mean

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        log_mean = self.link.log_mean(eta[0])
        return w * log_mean - capped_exp(log_mean) - special.gammaln(w + 1)

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        mean = self.mean(eta, aux)
        return mean, np.sqrt(self._variance(mean, aux))

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        return self._linearised(w + 0.5, self._variance(w + 0.5, aux))

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(eta, aux), _LARGEST_RATE)) * 1.0

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return capped_exp(self.link.log_mean(eta[0]))

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return stats.poisson.median(self.mean(eta, aux))


class _NegativeBinomial(_Poisson):
    name = "negativebinomial"
    latex = r"\operatorname{NegativeBinomial}(<mu>, <alpha>)"
    auxiliary = ("alpha",)
    pymc_name = "NegativeBinomial"

    def _variance(self, mean: Values, aux: Aux) -> Values:
        return mean + np.square(mean) * (1 / aux["alpha"])

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        alpha = aux["alpha"]
        odds = self.link.log_mean(eta[0]) - np.log(alpha)
        ways = special.gammaln(w + alpha) - special.gammaln(w + 1) - special.gammaln(alpha)
        return ways + w * odds + (w + alpha) * special.log_expit(-odds)

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        frailty = rng.gamma(aux["alpha"], size=np.shape(eta[0])) / aux["alpha"]
        return rng.poisson(np.minimum(self.mean(eta, aux) * frailty, _LARGEST_RATE)) * 1.0

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return stats.nbinom.median(aux["alpha"], aux["alpha"] / (aux["alpha"] + self.mean(eta, aux)))

    def auxiliary_defaults(self, w: np.ndarray) -> dict[str, Default]:
        mean = float(np.nanmean(w))
        return {"alpha": shape_default(mean**2 / max(observed_sd(w) ** 2 - mean, 0.1 * mean, 1e-3))}


class _Binomial(Family):
    name = "binomial"
    links = ("logit", "probit", "cloglog", "identity")
    support = "count"
    latex = r"\operatorname{Binomial}(<trials>, <mu>)"
    has_trials = True
    pymc_name = "Binomial"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        return {"n": aux["trials"], "p": self.link.inverse(eta[0])}

    def _chance(self, eta: Eta) -> Values:
        return np.exp(self.link.log_chance(eta[0]))

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        failures = aux["trials"] - w
        # Beyond the trials gammaln has poles, so a sum over counts must meet a finite, negligible mass.
        possible = np.maximum(failures, 0.0)
        ways = special.gammaln(aux["trials"] + 1) - special.gammaln(w + 1) - special.gammaln(possible + 1)
        kernel = w * self.link.log_chance(eta[0]) + possible * self.link.log_complement(eta[0])
        return ways + kernel + 1e30 * (failures - possible)

    def location_and_scale(self, eta: Eta, aux: Aux) -> tuple[Values, Values]:
        chance = self._chance(eta)
        return aux["trials"] * chance, np.sqrt(aux["trials"] * chance * (1 - chance))

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        share = (w + 0.5) / (aux["trials"] + 1)
        centre, precision = self._linearised(share, share * (1 - share))
        return centre, precision * aux["trials"]

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        return rng.binomial(np.asarray(aux["trials"]).astype(np.int64), self._chance(eta)) * 1.0

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return aux["trials"] * self._chance(eta)

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return stats.binom.median(aux["trials"], self._chance(eta))


class _Levels(Family):
    support = "levels"

    def _linearised_event(self, event: np.ndarray) -> tuple[Values, Values]:
        share = float(np.clip(np.nanmean(event), 0.05, 0.95))
        centre, precision = self._linearised(share, share * (1 - share))
        return centre + (event - share) / self.link.slope(share), precision

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        return self._quantile(eta, aux, rng.random((*np.shape(eta[0]), 1)))

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        chances = self.probabilities(eta, aux)
        return chances @ np.arange(chances.shape[-1], dtype=float)

    def median(self, eta: Eta, aux: Aux) -> np.ndarray:
        return self._quantile(eta, aux, 0.5)

    def _quantile(self, eta: Eta, aux: Aux, share: Values) -> np.ndarray:
        return (np.cumsum(self.probabilities(eta, aux)[..., :-1], axis=-1) < share).sum(axis=-1) * 1.0


class _Bernoulli(_Levels):
    name = "bernoulli"
    links = _Binomial.links
    latex = r"\operatorname{Bernoulli}(<mu>)"
    binary = True
    pymc_name = "Bernoulli"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        return {"p": self.link.inverse(eta[0])}

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        return self.link.log_outcome(w, eta[0])

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        return self._linearised_event(w)

    def draw(self, rng: np.random.Generator, eta: Eta, aux: Aux) -> np.ndarray:
        return (rng.random(np.shape(eta[0])) < self.mean(eta, aux)) * 1.0

    def mean(self, eta: Eta, aux: Aux) -> np.ndarray:
        return np.clip(self.link.inverse(eta[0]), 0.0, 1.0)

    def probabilities(self, eta: Eta, aux: Aux) -> np.ndarray:
        chance = self.mean(eta, aux)
        return np.stack([1 - chance, chance], axis=-1)

    def check(self, y: np.ndarray, name: str) -> None:
        y = y.round(12)  # two other values may have been rescaled to these
        self._refuse(y[(y != 0) & (y != 1) & ~np.isnan(y)], name, "0 and 1, or a factor with two levels")


class _Cumulative(_Levels):
    """``P(y <= k) = inverse(threshold[k] - eta)``, as in Bambi."""

    name = "cumulative"
    links = ("logit", "probit", "cloglog")
    latex = r"\operatorname{Cumulative}(<mu>, <threshold>)"
    auxiliary = ("threshold",)
    ordinal = True
    pymc_name = "Categorical"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        below = [0.0, *(self.link.inverse(cut - eta[0]) for cut in aux["threshold"]), 1.0]
        return {"p": [upper - lower for lower, upper in pairwise(below)]}

    @staticmethod
    def _pick(w: Values, choices: Sequence[Values]) -> Values:
        return reduce(np.add, [((w == code) * 1.0) * choice for code, choice in enumerate(choices)])

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        lower = self._pick(w, [-_BEYOND, *aux["threshold"]])
        upper = self._pick(w, [*aux["threshold"], _BEYOND])
        return self.link.log_between(keep_missing(lower, w) - eta[0], upper - eta[0])

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        cuts = list(aux["threshold"])
        spread = 1.8 if self.link.name == "logit" else 1.1
        edges = zip([cuts[0] - 2 * spread, *cuts], [*cuts, cuts[-1] + 2 * spread], strict=True)
        return self._pick(w, [0.5 * (lower + upper) for lower, upper in edges]), 0.85 / spread**2

    def probabilities(self, eta: Eta, aux: Aux) -> np.ndarray:
        below = np.stack([self.link.inverse(cut - eta[0]) for cut in aux["threshold"]])
        return np.moveaxis(np.diff(below, axis=0, prepend=0.0, append=1.0), 0, -1)


def threshold_starts(family: Family, w: np.ndarray, levels: int) -> np.ndarray:
    """Put the thresholds where the observed codes `w` do."""
    counts = np.bincount(w[~np.isnan(w)].astype(int), minlength=levels) + 0.5
    return family.link.forward(np.cumsum(counts)[:-1] / counts.sum())


class _Categorical(_Levels):
    name = "categorical"
    links = ("softmax",)
    latex = r"\operatorname{Categorical}(<mu>)"
    nominal = True
    pymc_name = "Categorical"

    def pymc_arguments(self, eta: Eta, aux: Aux) -> dict[str, Values]:
        return {"logit_p": [0.0, *eta]}

    def logp(self, w: Values, eta: Eta, aux: Aux) -> Values:
        chosen = reduce(np.add, [((w == code) * 1.0) * each for code, each in enumerate(eta, 1)])
        return keep_missing(chosen, w) - reduce(np.logaddexp, eta, 0.0)

    def working_response(self, w: np.ndarray, aux: Aux) -> tuple[Values, Values]:
        """Treat the level ``aux["level"]`` (by default 1) against all the others."""
        return self._linearised_event(keep_missing((w == aux.get("level", 1)) * 1.0, w))

    def probabilities(self, eta: Eta, aux: Aux) -> np.ndarray:
        return np.moveaxis(special.softmax(np.stack(np.broadcast_arrays(0.0, *eta)), axis=0), 0, -1)


DISCRETE = (_Bernoulli, _Binomial, _Poisson, _NegativeBinomial, _Cumulative, _Categorical)
