"""Choose the family and the scale on which an incomplete covariate is modelled."""

from dataclasses import dataclass

import numpy as np

from mnarformula.data.panel import Variable
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.response import Transform
from mnarformula.formula.steps import Affine
from mnarformula.formula.terms import level_label

# Beyond these, whole numbers are as well described by a normal distribution.
_LARGEST_COUNT, _LARGEST_MEAN_COUNT = 30, 6.0
# With fewer observed values than this, a continuous column may have only two by accident.
_ENOUGH_TO_TELL = 10


@dataclass(frozen=True)
class CovariateType:
    """A family, and the covariate as formula text: as that family's response, and as a predictor."""

    family: str
    response: str
    predictor: str


def covariate_type(name: str, variable: Variable, bound: float | None) -> CovariateType:
    """Judge a covariate by its observed values, and by the `bound` that a log or root of it sets."""
    text = name_node(name).text
    if variable.levels is not None:
        family = "cumulative" if variable.ordered else "categorical"
        return CovariateType("bernoulli" if len(variable.levels) <= 2 else family, text, text)
    seen = variable.values[~np.isnan(variable.values)]
    distinct = np.unique(seen)
    if np.isin(distinct, (0, 1)).all() or (distinct.size == 2 and seen.size >= _ENOUGH_TO_TELL):
        return CovariateType("bernoulli", text, text)
    if _is_plainly_a_count(seen):
        family = "negativebinomial" if seen.var() > 1.25 * seen.mean() else "poisson"
        # An imputed count inside another count's log link could otherwise grow without limit.
        return CovariateType(family, text, f"log1p({text})" if seen.size < variable.values.size else text)
    if bound is None or distinct[0] < bound:
        return CovariateType("gaussian", text, text)
    excess = text if bound == 0 else f"{text} {'-' if bound > 0 else '+'} {level_label(abs(float(bound)))}"
    if distinct[0] == bound:
        return CovariateType("gaussian", f"sqrt({excess})", f"sqrt({excess})")
    if bound == 0:
        return CovariateType("lognormal", text, f"log({text})")
    return CovariateType("gaussian", f"log({excess})", f"log({excess})")


def _is_plainly_a_count(seen: np.ndarray) -> bool:
    # A rating from 0 to 4 varies too little to be Poisson.
    small = seen.min() == 0 and seen.max() <= _LARGEST_COUNT and seen.mean() <= _LARGEST_MEAN_COUNT
    return bool(small and not (seen % 1).any() and seen.var() >= 0.7 * seen.mean())


def binary_transform(name: str, variable: Variable, event: float | None) -> Transform:
    """Code a two-valued variable as 0 and 1, the 1 for `event` or else for the later value."""
    distinct = np.unique(variable.values[~np.isnan(variable.values)])
    failure, success = (0.0, 1.0) if distinct.size != 2 else map(float, distinct)
    if event == failure:
        failure, success = success, failure
    if (failure, success) == (0, 1):
        return Transform(name)
    level = success if variable.levels is None else variable.levels[int(success)]
    return Transform(f"{name} == {level_label(level)}", (Affine(failure, 1 / (success - failure)),))
