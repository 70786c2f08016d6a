"""Default priors and starting values, scaled to the observed data."""

from dataclasses import dataclass, replace

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.spec.columns import Columns
from mnarformula.spec.types import Distribution, Parameter

# Beyond this variance inflation (a calendar year in an interaction, say), a column's own SD says nothing
# about the size of its coefficient, and the SD of what the other columns leave takes its place.
_ENTANGLED = 100.0


@dataclass(frozen=True)
class Scale:
    """Where a linear predictor lies, and how wide its priors are.

    Attributes
    ----------
    location, spread : float
        A guess at its mean, and the size of a large change in it.
    prior_mean : float
        That of the centred intercept.
    intercept, slope, delta, group : float
        Prior SDs in units of `spread`; for `slope` and `delta`, per SD of the column.
    indicator : float or None
        That for an indicator column, if it is not treated as a slope.
    numeric_indicators : bool
        Whether a numeric 0/1 column counts as an indicator.
    """

    location: float
    spread: float
    prior_mean: float
    intercept: float = 2.5
    slope: float = 2.5
    delta: float = 2.5
    group: float = 2.5
    indicator: float | None = None
    numeric_indicators: bool = False


def response_scale(family: Family, y: np.ndarray, offset: float | None, interest: bool) -> Scale:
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
    # Bambi centres these intercepts on 0, which would tie the prior to the units of y or of the offset.
    follows = has_units or family.support == "positive" or offset is not None
    scale = Scale(location, spread, location if follows else 0.0)
    if not interest:
        return replace(scale, intercept=5.0, slope=5.0, indicator=2.5, numeric_indicators=True)
    if family.of_events and link.name in ("logit", "probit"):
        return replace(scale, intercept=1.5, slope=1.0, indicator=1.0)
    return scale


def log_sigma_scale(sigma: float, offset: float | None) -> Scale:
    """Scale the predictor of ``log(sigma)`` to the response's SD."""
    location = float(np.log(sigma)) - (offset or 0.0)
    return Scale(location, 1.0, location, intercept=1.0, slope=1.0, group=1.0, indicator=1.0)


def normal(mean: float, sd: float) -> Distribution:
    """Make a normal prior."""
    return Distribution("Normal", (("mu", float(mean)), ("sigma", float(sd))))


def _typical_change(columns: Columns) -> np.ndarray:
    """Give each column's SD; for one that does not vary, its size."""
    return np.where(columns.sd > 0, columns.sd, np.where(columns.mean != 0, np.abs(columns.mean), 1.0))


def coefficient_defaults(columns: Columns, scale: Scale, deltas: np.ndarray) -> list[Parameter]:
    """Give each column's coefficient its default, under the column's own label."""
    change = _typical_change(columns)
    flags = columns.binary if scale.numeric_indicators else columns.indicator
    sd = scale.slope / change
    if scale.indicator is not None:
        sd = np.where(flags, scale.indicator, sd)
    inflation = columns.inflation()
    widening = np.where((inflation > _ENTANGLED) & ~deltas & ~columns.cell_means, np.sqrt(inflation), 1.0)
    sd = scale.spread * widening * np.where(deltas, scale.delta / change, sd)
    unit = scale.spread / np.where(columns.binary, 1.0, change)

    # Cell means are intercepts at the other columns' zeros, which may lie far from the data.
    level = columns.intercept | columns.cell_means
    reach = float(np.linalg.norm((sd * columns.mean)[~level]))
    own = scale.intercept * scale.spread if scale.numeric_indicators else sd
    sd = np.where(columns.cell_means, np.hypot(own, reach), sd)
    sd[columns.intercept] = scale.intercept * scale.spread

    names = [term.name for term in columns.terms for _ in term.labels]
    return [
        Parameter(
            label,
            names[place],
            normal(scale.prior_mean if level[place] else 0.0, sd[place]),
            start=scale.location if level[place] else 0.0,
            unit=float(unit[place]),
            centred=bool(columns.intercept[place]),
        )
        for place, label in enumerate(columns.labels)
    ]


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
