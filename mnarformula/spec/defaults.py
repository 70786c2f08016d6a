"""Default priors and starting values, scaled to the observed data."""

from dataclasses import dataclass, replace

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.formula.refs import Lookup
from mnarformula.spec.columns import Columns, moments
from mnarformula.spec.standardise import discrete_columns, outlying_rows, standardise, without_outliers
from mnarformula.spec.types import CovariancePrior, Distribution, Parameter

# Prior SDs, in units of `Scale.spread` and per SD of a column.
_SLOPE = 2.5
_DELTA = 2.5  # no wider, since the data often say little about a delta
_OTHER_SLOPE = 5.0  # outside the model of interest, where fixing a delta moves the other coefficients far
_LOG_SIGMA_SLOPE = 1.5  # a factor of 20 between two groups is one SD
_GROUP_SD = 2.5
_LOG_SIGMA_GROUP_SD = 1.0
# Where the data can rule out only one side, as for a level with no events, each level has this SD about the
# others. Like Firth's penalty it shrinks by about as much as maximum likelihood overshoots.
_LEVEL = 3.0
_LEAST_CONTRAST = 1.0  # so that a factor with many levels cannot squeeze the effect of one beside it
_COMMON = 4.0  # the SD of what all rows share, on a log or logit scale
_THRESHOLD = 5.0
# Given group effects, the effects on a discrete response are larger: by this much if their SD is 2 logits.
_CONDITIONAL = 1.5


@dataclass(frozen=True)
class Scale:
    """Where a linear predictor lies, and how wide its priors are.

    Attributes
    ----------
    location, spread : float
        A guess at its mean, and the size of a large change in it.
    prior_mean : float
        The centre of its prior on every row.
    slope, common, group : float
        Prior SDs in units of `spread`: for one SD of a column, for a shift of all rows, and for a group's SD.
    level : float or None
        If separation can occur, the prior SD of each level of a factor. Otherwise factors count as slopes.
    """

    location: float
    spread: float
    prior_mean: float
    slope: float = _SLOPE
    common: float = 0.0
    group: float = _GROUP_SD
    level: float | None = None


def response_scale(
    family: Family, y: np.ndarray, offset: float | None, interest: bool, grouped: bool
) -> Scale:
    """Scale a predictor to observed values `y`: shares for the binomial, and 0/1 for a factor."""
    link = family.link
    if family.logged:
        y = np.log(y)
    mean, spread = float(y.mean()), 1.0
    bounded = family.support in ("unit", "levels") or family.has_trials
    measured = family.support == "real" or family.logged
    if bounded:
        mean = (y.sum() + 0.5) / (y.size + 1)
    elif family.support == "count":
        mean = max(mean, 0.5 / y.size)
    elif link.name != "identity" and mean <= 0:
        raise MnarError(f"The {link.name} link needs a response whose mean is above 0, not {mean:g}.")
    has_units = not bounded and (measured or link.name != "log")
    if has_units:
        spread = (float(y.std()) or abs(mean) or 1.0) / abs(float(link.slope(mean)))
    location = float(link.forward(mean)) - (offset or 0.0)
    scale = Scale(location, spread, location, _SLOPE if interest else _OTHER_SLOPE)
    if has_units:
        return scale
    if family.continuous:
        return replace(scale, common=_COMMON)
    widening = _CONDITIONAL if grouped else 1.0
    return replace(scale, slope=max(scale.slope, _SLOPE * widening), common=_COMMON, level=_LEVEL * widening)


def log_sigma_scale(sigma: float, offset: float | None) -> Scale:
    """Scale the predictor of ``log(sigma)`` to the response's SD."""
    location = float(np.log(sigma)) - (offset or 0.0)
    return Scale(location, 1.0, location, _LOG_SIGMA_SLOPE, _COMMON, _LOG_SIGMA_GROUP_SD)


def normal(mean: float, sd: float) -> Distribution:
    """Make a normal prior."""
    return Distribution("Normal", (("mu", float(mean)), ("sigma", float(sd))))


def threshold_prior(grouped: bool) -> Distribution:
    """Give the prior of each threshold of an ordinal response, for centred predictors."""
    return normal(0, _THRESHOLD * (_CONDITIONAL if grouped else 1.0))


def _typical_change(columns: Columns) -> np.ndarray:
    """Give each column's SD, wild numbers aside; for one that does not vary, its size."""
    sd = moments(without_outliers(columns.matrix))[1]
    sd = np.where(sd > 0, sd, columns.sd)  # A group effect has a rough SD, but no values.
    return np.where(sd > 0, sd, np.where(columns.mean != 0, np.abs(columns.mean), 1.0))


def coefficient_defaults(
    columns: Columns, lookup: Lookup, deltas: np.ndarray, scale: Scale, has_thresholds: bool
) -> tuple[list[Parameter], np.ndarray]:
    """Give each column's coefficient its default under the column's own label, and those priors' correlations.

    `lookup` reads the columns' rows. `deltas` marks the columns whose priors are independent of all others.
    """
    change, others = _typical_change(columns), np.flatnonzero(~deltas)
    centred = has_thresholds or columns.intercept.any()
    matrix = columns.matrix[:, others] - np.where(columns.intercept, 0.0, columns.mean)[others] * centred
    terms = [term for term, span in zip(columns.terms, columns.spans, strict=True) if not deltas[span].any()]
    matrix[outlying_rows(terms, lookup, len(matrix))] = np.nan
    discrete = discrete_columns(columns.terms, lookup)
    marks = discrete[others]
    if has_thresholds:  # They stand for an intercept, which goes first and is dropped again.
        matrix, marks = np.column_stack([np.ones(len(matrix)), matrix]), np.append(True, marks)
    root, constant = _coefficient_root(matrix, marks, scale)
    root, constant = root[int(has_thresholds) :], constant[int(has_thresholds) :]

    covariance, weight = np.zeros((deltas.size, deltas.size)), np.zeros(deltas.size)
    covariance[np.ix_(others, others)], weight[others] = root @ root.T, constant
    weight[columns.cell_means & ~deltas] = 1.0
    # A column about which the observed rows say nothing stands alone, as a delta does.
    alone = np.flatnonzero(np.diag(covariance) == 0)
    own_sd = np.where(deltas, _DELTA / change, scale.slope / np.where(discrete, 0.5, change))
    covariance[alone, alone] = np.square(own_sd[alone])
    if not centred:  # Cell means must also make up for a delta's column, which may lie far from 0.
        covariance += np.square(own_sd * columns.mean)[deltas].sum() * np.outer(weight, weight)

    sd = np.sqrt(np.diag(covariance))
    unit = scale.spread / np.where(columns.binary, 1.0, change)
    names = [term.name for term in columns.terms for _ in term.labels]
    parameters = [
        Parameter(
            label,
            names[place],
            normal(scale.prior_mean * weight[place] + 0.0, scale.spread * sd[place]),
            start=float(scale.location * weight[place] + 0.0),
            unit=float(unit[place]),
            centred=bool(columns.intercept[place]),
        )
        for place, label in enumerate(columns.labels)
    ]
    return parameters, covariance / np.outer(sd, sd)


def _coefficient_root(
    matrix: np.ndarray, discrete: np.ndarray, scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    """Give a square root of the prior covariance in units of the spread, and the coefficients that add 1."""
    design = standardise(matrix, discrete)
    sd = np.full(design.basis.shape[1], scale.slope)
    if scale.level is not None and design.n_discrete:
        # The levels' variance is shared among the directions that they span.
        sd[: design.n_discrete] = max(scale.level / np.sqrt(design.n_discrete), _LEAST_CONTRAST)
    if design.constant is None:  # The slopes alone must reach the response's mean.
        return design.basis * np.hypot(sd, scale.location / scale.spread), np.zeros(discrete.size)
    return np.column_stack([design.basis * sd, scale.common * design.constant]), design.constant


def group_covariance_default(columns: Columns, lookup: Lookup, scale: Scale) -> CovariancePrior | None:
    """Give the prior of correlated effects on `columns`; None if some column adds nothing to the others."""
    discrete = discrete_columns(columns.terms, lookup)
    # With cell means, the first gives way to their sum, so that (0 + g|id) has the directions of (g|id).
    recoding = np.eye(discrete.size)
    recoding[:, np.flatnonzero(columns.cell_means)[:1]] = columns.cell_means[:, None]
    design = standardise(without_outliers(columns.matrix) @ recoding, discrete)
    if design.redundant.any():
        return None
    return CovariancePrior(scale.group * scale.spread * recoding @ design.basis)


def group_sd_defaults(columns: Columns, scale: Scale) -> list[Parameter]:
    """Give the SD of the effects on each column its default, under the column's own label."""
    change = _typical_change(columns)
    width = scale.group * scale.spread / change
    # Beside slopes, the intercepts are those at the slopes' zeros.
    width[columns.intercept] = np.hypot(width, np.linalg.norm((width * columns.mean)[~columns.intercept]))[
        columns.intercept
    ]
    unit = scale.spread / np.where(columns.binary, 1.0, change)
    start = unit * np.where(columns.intercept | columns.cell_means, 0.5, 0.25)
    return [
        Parameter(
            label,
            label,
            Distribution("HalfNormal", (("sigma", float(width[place])),)),
            "positive",
            float(start[place]),
            float(unit[place]),
        )
        for place, label in enumerate(columns.labels)
    ]
