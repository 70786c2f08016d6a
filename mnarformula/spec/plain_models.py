"""Covariate models that follow only a variable's type: normal unless it is a level or a count.

Priors that a user gives for a covariate's model are in these units.
"""

import numpy as np

from mnarformula.data.panel import Variable
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.terms import level_label
from mnarformula.spec.covariate_types import ENOUGH_TO_TELL, factor_family, observed_values
from mnarformula.spec.definition import CovariateModel

# Beyond these, whole numbers are as well described by a normal distribution.
_LARGEST_COUNT, _LARGEST_MEAN_COUNT = 30, 6.0


def plain_shape(name: str, variable: Variable, floor: float | None) -> CovariateModel:
    """Give a family and a left side, keeping above the `floor` that a log or a root of the variable sets."""
    text, seen = name_node(name).text, observed_values(variable)
    if variable.levels is not None:
        return CovariateModel(factor_family(variable), text)
    distinct = np.unique(seen)
    if np.isin(distinct, (0, 1)).all() or (distinct.size == 2 and seen.size >= ENOUGH_TO_TELL):
        return CovariateModel("bernoulli", text)
    small = seen.min() == 0 and seen.max() <= _LARGEST_COUNT and seen.mean() <= _LARGEST_MEAN_COUNT
    if small and not (seen % 1).any() and seen.var() >= 0.7 * seen.mean():
        return CovariateModel("negativebinomial" if seen.var() > 1.25 * seen.mean() else "poisson", text)
    if floor is None or distinct[0] < floor:
        return CovariateModel("gaussian", text)
    excess = text if floor == 0 else f"{text} {'-' if floor > 0 else '+'} {level_label(abs(float(floor)))}"
    if distinct[0] == floor:
        return CovariateModel("gaussian", f"sqrt({excess})")
    return CovariateModel("lognormal", text) if floor == 0 else CovariateModel("gaussian", f"log({excess})")
