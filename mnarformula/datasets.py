"""Simulated data sets whose true parameters and unseen values are known."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
from scipy.special import expit

from mnarformula.errors import MnarError
from mnarformula.inputs import generator, whole_number

type Seed = int | np.random.Generator | None

_COHORT = {
    "Intercept": 1.6,
    "age": 0.017,
    "edu[degree]": 0.22,
    "reg[other]": -0.13,
    "sing[partner]": -0.12,
    "sigma": 0.19,
    "nu": 4.0,
    "1|id_sigma": 0.22,
    "1|stratum_sigma": 0.05,
    "observed_Intercept": 2.05,
    "observed_pw(level, 10)[<10]": 0.24,
    "observed_pw(level, 10)[>=10]": 0.54,
    "observed_eth[non-white]": -1.07,
}
_COHORT_DELTAS = ("observed_pw(change, 0)[<0]", "observed_pw(change, 0)[>=0]")
_REISSUED = 7
# Each stratum's country, share of the sample, and chances of being non-white and of living in London.
_STRATA = {
    "England advantaged": ("England", 0.17, 0.06, 0.14),
    "England disadvantaged": ("England", 0.29, 0.10, 0.18),
    "England ethnic minority": ("England", 0.09, 0.70, 0.55),
    "Wales advantaged": ("Wales", 0.04, 0.02, 0.0),
    "Wales disadvantaged": ("Wales", 0.13, 0.02, 0.0),
    "Scotland advantaged": ("Scotland", 0.05, 0.02, 0.0),
    "Scotland disadvantaged": ("Scotland", 0.10, 0.02, 0.0),
    "Northern Ireland advantaged": ("Northern Ireland", 0.04, 0.01, 0.0),
    "Northern Ireland disadvantaged": ("Northern Ireland", 0.09, 0.01, 0.0),
}
_CLASSES = ("managerial", "intermediate", "supervisory", "routine")

_TRIAL = {
    "Intercept": 26.0,
    "week": -2.0,
    "week:treatment[B]": -0.75,
    "week:treatment[C]": 0.5,
    "sigma": 2.8,
    "1|id_sigma": 3.0,
    "week|id_sigma": 0.9,
    "dropout_Intercept": -3.2,
    "dropout_level": 0.05,
}
_TRIAL_DELTAS = ("dropout_change",)


@overload
def simulate_cohort(
    n: int = ..., seed: Seed = ..., *, truth: Literal[False] = ..., deltas: Sequence[float] = ...
) -> pd.DataFrame: ...
@overload
def simulate_cohort(
    n: int = ..., seed: Seed = ..., *, truth: Literal[True], deltas: Sequence[float] = ...
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def simulate_cohort(
    n: int = 559, seed: Seed = None, *, truth: bool = False, deltas: Sequence[float] = (0.62, -0.26)
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate single mothers' hourly pay at two sweeps, with pay missing not at random at the second.

    The variables follow the Millennium Cohort Study example of Mason, Richardson, Plewis and Best, whose real
    data are restricted. Every value here is simulated.

    Parameters
    ----------
    n : int
        The number of people.
    seed : int or numpy.random.Generator, optional
        Makes the data reproducible.
    truth : bool
        Whether to return the unseen values too.
    deltas : pair of float
        The change in the log odds of reporting pay, for each pound of change in pay below 0 and above 0.
        The default makes those whose pay moves either way less likely to report it.

    Returns
    -------
    data : DataFrame
        One row a person and sweep: ``id``, ``sweep``, ``hpay`` (pounds an hour), ``age`` (years), ``eth``,
        ``reg``, ``edu``, ``sing``, ``sc``, ``ctry`` and ``stratum``. At sweep 1, 8% of ``hpay`` is missing
        completely at random. At sweep 2 about 32% of people give no interview, and lack ``hpay``, ``edu`` and
        ``sing``; 5% more lack ``hpay`` alone. The other columns are known without an interview.
    truth : DataFrame
        Only if `truth` is set: the same rows with nothing missing, and a column ``reissued`` that marks the
        seven interviews recovered later. ``truth.attrs["parameters"]`` maps labels to their true values.

    Notes
    -----
    The true model is ``log(hpay) ~ age + edu + reg + sing + (1|id) + (1|stratum)`` with t errors on 4
    degrees of freedom, and ``observed ~ pw(level, 10) + pw(change, 0) + eth`` at sweep 2. A degree adds 0.22
    to log pay, and a partner takes off 0.12. Between sweeps, 3% of those without a degree gain one, and 22%
    of all gain a partner.

    Examples
    --------
    >>> data, truth = simulate_cohort(seed=1, truth=True)
    >>> recovered = truth.hpay[truth.reissued]  # for Fit.validate
    >>> len(recovered)
    7
    """
    n, rng = whole_number(n, "n"), generator(seed)
    true = _COHORT | _labelled(deltas, _COHORT_DELTAS)
    country, share, minority, london = map(np.array, zip(*_STRATA.values(), strict=True))
    stratum = rng.choice(len(_STRATA), n, p=share)
    non_white = rng.random(n) < minority[stratum]
    outside_london = rng.random(n) >= london[stratum]
    first_age = 15 + 34 * rng.beta(2.1, 3.7, n)
    age = np.floor(first_age[:, None] + [0, 2.25]).astype(int)
    graduate = rng.random(n) < expit((first_age - 41) / 11)
    degree = np.c_[graduate, graduate | (rng.random(n) < 0.03)]
    partner = np.c_[np.zeros(n, bool), rng.random(n) < 0.22]
    social_class = np.digitize(rng.logistic(size=n) - 2 * graduate, [-1.6, -0.3, 0.1])

    person = (
        true["Intercept"]
        + true["reg[other]"] * outside_london
        + true["1|stratum_sigma"] * rng.standard_normal(len(_STRATA))[stratum]
        + true["1|id_sigma"] * rng.standard_normal(n)
    )
    mean = (
        person[:, None] + true["age"] * age + true["edu[degree]"] * degree + true["sing[partner]"] * partner
    )
    pay = np.exp(mean + true["sigma"] * rng.standard_t(true["nu"], (n, 2)))

    above_ten, change = pay[:, 0] - 10, pay[:, 1] - pay[:, 0]
    log_odds = (
        true["observed_Intercept"]
        + true["observed_eth[non-white]"] * non_white
        + true["observed_pw(level, 10)[<10]"] * np.minimum(above_ten, 0)
        + true["observed_pw(level, 10)[>=10]"] * np.maximum(above_ten, 0)
        + true["observed_pw(change, 0)[<0]"] * np.minimum(change, 0)
        + true["observed_pw(change, 0)[>=0]"] * np.maximum(change, 0)
    )
    no_pay = np.c_[rng.random(n) < 0.08, rng.random(n) >= expit(log_odds)]
    # The kind of non-response is left to chance, so that one missingness formula is exactly right.
    no_interview = np.c_[np.zeros(n, bool), no_pay[:, 1] & (rng.random(n) < 0.86)].ravel()
    reissued = np.isin(np.arange(2 * n), rng.permutation(np.flatnonzero(no_interview))[:_REISSUED])

    whole = pd.DataFrame(
        {
            "id": np.repeat(np.arange(1, n + 1), 2),
            "sweep": np.tile([1, 2], n),
            "hpay": pay.ravel(),
            "age": age.ravel(),
            "eth": _factor(non_white.repeat(2), ["white", "non-white"]),
            "reg": _factor(outside_london.repeat(2), ["London", "other"]),
            "edu": _factor(degree, ["no degree", "degree"]),
            "sing": _factor(partner, ["single", "partner"]),
            "sc": _factor(social_class.repeat(2), _CLASSES),
            "ctry": _factor(pd.factorize(country)[0][stratum].repeat(2), pd.unique(country).tolist()),
            "stratum": _factor(stratum.repeat(2), list(_STRATA)),
        }
    )
    data = _hidden(whole, {"hpay": no_pay.ravel(), "edu": no_interview, "sing": no_interview})
    return (data, _with_parameters(whole.assign(reissued=reissued), true)) if truth else data


@overload
def simulate_trial(
    n: int = ..., seed: Seed = ..., *, truth: Literal[False] = ..., delta: float = ...
) -> pd.DataFrame: ...
@overload
def simulate_trial(
    n: int = ..., seed: Seed = ..., *, truth: Literal[True], delta: float = ...
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def simulate_trial(
    n: int = 367, seed: Seed = None, *, truth: bool = False, delta: float = 0.15
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate a three-arm antidepressant trial over weeks 0 to 4, with drop-out not at random.

    Its shape follows the HAMD trial in Best and Mason's talk on Bayesian methods for missing data.
    Every value here is simulated.

    Parameters
    ----------
    n : int
        The number of patients.
    seed : int or numpy.random.Generator, optional
        Makes the data reproducible.
    truth : bool
        Whether to return the unseen values too.
    delta : float
        The change in the log odds of dropping out, for each point by which the score has risen since the week
        before. At 0, drop-out is at random.

    Returns
    -------
    data : DataFrame
        One row a patient and week: ``id``, ``week``, ``treatment`` (A, B or C) and ``hamd``, the depression
        score, for which lower is better. About a third drop out, and their later scores are NaN.
    truth : DataFrame
        Only if `truth` is set: the same rows with nothing missing. ``truth.attrs["parameters"]`` maps labels
        to their true values.

    Notes
    -----
    The true model is ``hamd ~ week + week:treatment + (week||id)`` with normal errors, and
    ``dropout ~ level + change``. Scores fall by 2, 2.75 and 1.5 points a week in arms A, B and C. As on the
    real scale they are then rounded to whole points and kept from going below 0, which under 0.1% would.
    """
    n, rng = whole_number(n, "n"), generator(seed)
    true = _TRIAL | _labelled([delta], _TRIAL_DELTAS)
    weeks = np.arange(5)
    arm = rng.permutation(n) % 3
    start = true["Intercept"] + true["1|id_sigma"] * rng.standard_normal(n)
    slope = true["week"] + np.array([0, true["week:treatment[B]"], true["week:treatment[C]"]])[arm]
    slope += true["week|id_sigma"] * rng.standard_normal(n)
    score = start[:, None] + slope[:, None] * weeks + true["sigma"] * rng.standard_normal((n, len(weeks)))
    score = np.maximum(score, 0).round()

    log_odds = true["dropout_Intercept"] + true["dropout_level"] * score[:, :-1]
    leaves = rng.random(log_odds.shape) < expit(log_odds + true["dropout_change"] * np.diff(score))
    gone = np.c_[np.zeros(n, bool), np.logical_or.accumulate(leaves, axis=1)]

    whole = pd.DataFrame(
        {
            "id": np.repeat(np.arange(1, n + 1), len(weeks)),
            "week": np.tile(weeks, n),
            "treatment": _factor(arm.repeat(len(weeks)), ["A", "B", "C"]),
            "hamd": score.ravel(),
        }
    )
    data = _hidden(whole, {"hamd": gone.ravel()})
    return (data, _with_parameters(whole, true)) if truth else data


def _labelled(deltas: Any, labels: Sequence[str]) -> dict[str, float]:
    try:
        values = np.asarray(deltas, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (len(labels),) or not np.isfinite(values).all():
        raise MnarError(f"Give one finite number for each delta ({' and '.join(labels)}), not {deltas!r}.")
    return dict(zip(labels, values.tolist(), strict=True))


def _factor(codes: np.ndarray, levels: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes.ravel().astype(int), levels)


def _hidden(whole: pd.DataFrame, unseen: Mapping[str, np.ndarray]) -> pd.DataFrame:
    return whole.assign(**{name: whole[name].mask(rows) for name, rows in unseen.items()})


def _with_parameters(whole: pd.DataFrame, parameters: dict[str, float]) -> pd.DataFrame:
    whole.attrs["parameters"] = parameters
    return whole
