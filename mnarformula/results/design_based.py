"""The sampling error of a weighted average under a survey design, by linearisation.

An unusual PSU moves an average twice: through its own rows, and through the parameters that impute everyone's.
Adding the two variances, as Rubin's rules do, would miss their covariance (Kim and others 2006). So each draw
gives every PSU a normal error that agrees with the draw's parameters, and the rows' part follows from those.
"""

from collections.abc import Sequence

import numpy as np

from mnarformula.data.survey import Survey
from mnarformula.engine.posterior import DesignErrors, Posterior
from mnarformula.engine.summary import t_over_normal
from mnarformula.results.bootstrap import COMMON_SEED, Units
from mnarformula.results.latent_draws import chunks, random_stream

# Small enough for any statistic to be linear in its rows' weights.
NUDGE = 1e-4


class PsuErrors:
    """Standard normal errors of the PSUs, for consecutive runs of draws. They are the same for every quantity."""

    def __init__(self, design: DesignErrors) -> None:
        self._factors, self._loadings = design.factors, design.loadings.astype(float)
        self._rng, self._done = random_stream(COMMON_SEED, "errors of the PSUs"), 0
        shares, axes = np.linalg.eigh(self._loadings.T @ self._loadings)
        # Taking this from independent noise leaves just the variance that the parameters do not explain.
        self._removal = axes / (1 + np.sqrt(np.maximum(1 - shares, 0.0))) @ axes.T

    def take(self, count: int, times: np.ndarray | None = None) -> np.ndarray:
        """Give the next `count` draws by PSUs; or, more quickly, their product with `times`."""
        factors, loadings = self._factors[self._done : self._done + count], self._loadings
        noise, self._done = self._rng.standard_normal((count, len(loadings))), self._done + count
        if times is None:
            return noise + (factors - noise @ loadings @ self._removal) @ loadings.T
        along = loadings.T @ times
        return noise @ (times - loadings @ (self._removal @ along)) + factors @ along


class SurveyWeights:
    """Takes the place of `Bootstrap`. The resamples move each weight by `NUDGE` times its PSU's `errors`, if any."""

    def __init__(self, survey: Survey, person: np.ndarray, errors: PsuErrors | None) -> None:
        self._survey, self._person, self._errors = survey, person, errors
        self._moves = np.zeros((1, survey.stratum.size))

    def advance(self, count: int) -> None:
        """Move on to the next `count` draws."""
        if self._errors is not None:
            self._moves = NUDGE * self._survey.deviations(self._errors.take(count).T).T

    def weights(self, sampled: Sequence[Units], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows' weights, and their moved weights; see `Bootstrap.weights`."""
        people = self._person[rows]
        own = self._survey.weights[None, people]
        return own, own * (1 + self._moves[:, self._survey.psu[people]])


def psu_deviations(survey: Survey, person: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """Give the PSUs' parts in a statistic's standard error, from the `influence` of rows and their `person`."""
    return survey.deviations(survey.totals(np.bincount(person, influence, survey.weights.size)))


def sampling_errors(posterior: Posterior, deviations: np.ndarray) -> np.ndarray:
    """Give draws by statistics: the normal errors that come of `deviations`, which are PSUs by statistics."""
    assert posterior.design is not None
    errors = PsuErrors(posterior.design)
    runs = chunks(len(posterior.flat), len(deviations))
    return np.vstack([errors.take(run.stop - run.start, deviations) for run in runs])


def stretch(survey: Survey, person: np.ndarray, shares: np.ndarray) -> float:
    """Give the factor that allows for the degrees of freedom of an average in which rows have `shares`."""
    totals = survey.totals(np.bincount(person, shares, survey.weights.size))
    return t_over_normal(min(survey.subgroup_df(totals), survey.effective_df(totals)))


def within_variance_factor(
    design: DesignErrors, draws: np.ndarray, estimates: np.ndarray, within: float, deviations: np.ndarray
) -> float:
    """Give the factor on the variance `within` data sets by which Rubin's rules allow for the covariance.

    `estimates` are those of the data sets completed at the flat `draws`, and `deviations` the PSUs' on average.
    Rubin's rules count the imputations' noise twice, which for independent people is just that covariance.
    """
    own_errors = design.factors[draws] @ (deviations @ design.loadings)
    covariance, noise = np.cov(estimates, own_errors)[0, 1], within - deviations @ deviations
    return 1 + 2 * max(covariance - noise, 0.0) / within


def without_imputation_noise(values: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Regress a statistic's draws on the parameters.

    The estimate averages over imputations, so what differs between two at the same parameters is no part of
    its error.
    """
    free = parameters[:, np.ptp(parameters, axis=0) > 0]
    columns = (free - free.mean(axis=0)) / free.std(axis=0)
    return values.mean() + columns @ np.linalg.lstsq(columns, values - values.mean())[0]
