"""From a linear predictor to the raw response that it leads us to expect."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from mnarformula.data.columns import tidy
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Values
from mnarformula.formula.steps import Affine, Monotone, Power
from mnarformula.inputs import is_finite, is_number
from mnarformula.results.evaluate import Rows
from mnarformula.spec.types import Predictor, Spec, SubModel
from mnarformula.wording import listing

_SOBOL_POINTS = 512


def is_transformed(submodel: SubModel) -> bool:
    """Whether the response is wrapped in more than a change of units."""
    return not all(isinstance(step, Affine) for step in submodel.transform.steps)


def is_linear(submodel: SubModel) -> bool:
    """Whether the expected raw response is a straight line in the predictor, whatever the rest may be."""
    return submodel.family.elliptical and not submodel.family.logged and not is_transformed(submodel)


def has_no_mean(submodel: SubModel) -> bool:
    """Whether the raw response's tails are too heavy for a mean, as for a reciprocal or a log with t errors."""
    steps = (*submodel.transform.steps, *submodel.family.line.steps)
    reciprocal = any(isinstance(step, Power) and step.exponent < 0 for step in submodel.transform.steps)
    logs = sum(isinstance(step, Monotone) and step.name in ("log", "log1p") for step in steps)
    return reciprocal or logs > 1 or ("nu" in submodel.family.auxiliary and is_transformed(submodel))


def code_of(spec: Spec, name: str, value: Any) -> float:
    """Turn a value of a variable into the number that the panel would hold."""
    levels = spec.panel.variables[name].levels
    if levels is None:
        if not is_finite(value):
            raise MnarError(f"{name!r} holds numbers, so it cannot be {value!r}.")
        return float(value)
    if np.ndim(value) == 0:
        for spell in (tidy, lambda level: str(tidy(level))):
            for code, level in enumerate(levels):
                if spell(level) == spell(value):
                    return float(code)
    raise MnarError(f"{value!r} is not a level of {name!r}. Its levels are {listing(levels, 12)}.")


def category_code(spec: Spec, category: Any) -> int | None:
    """Find the level of the response whose probability is wanted, if one is."""
    submodel = spec.interest
    if category is None:
        return None
    if not submodel.family.needs_factor:
        raise MnarError(
            f"`category` is for the cumulative and categorical families, not {submodel.family.name}."
        )
    return int(code_of(spec, submodel.response, category))


def expected(
    spec: Spec, eta: Sequence[np.ndarray], aux: Mapping[str, Values], category: int | None = None
) -> np.ndarray:
    """Give the raw response's median if it was transformed, and otherwise its mean.

    That is a probability for a binary or binomial response, or for one `category`. An ordinal response is
    scored by its levels if they are numbers, and otherwise 0, 1, 2 and so on.
    """
    submodel = spec.interest
    family = submodel.family
    if category is not None:
        return family.probabilities(eta, aux)[..., category]
    if family.of_events:
        return family.mean(eta, {"trials": 1.0})
    if family.support == "levels":
        levels = spec.panel.variables[submodel.response].levels or ()
        if levels and all(map(is_number, levels)):
            return family.probabilities(eta, aux) @ np.array(levels, dtype=float)
    return submodel.transform.inverse((family.median if is_transformed(submodel) else family.mean)(eta, aux))


def expected_over_groups(view: Rows, category: int | None = None) -> np.ndarray:
    """Give `expected` for a member of a new group: the median at no effect, or the mean over all effects."""
    spec, submodel = view.spec, view.spec.interest
    family = submodel.family
    eta = [view.common(each) for each in submodel.predictors]
    aux = view.aux(submodel, effects=False)
    if is_transformed(submodel):
        return expected(spec, eta, aux, category)
    if submodel.log_sigma is not None:
        aux["sigma"] = aux["sigma"] * np.exp(0.5 * _variance(view, submodel.log_sigma))
    additive = family.support == "real" and family.link.name == "identity"
    if additive or not any(each.groups for each in submodel.predictors):
        return expected(spec, eta, aux, category)
    variances = [_variance(view, each) for each in submodel.predictors]
    if family.link.name == "log" or family.logged:
        return expected(spec, [eta[0] + 0.5 * variances[0]], aux)
    spreads = [np.sqrt(variance) for variance in variances]
    total = np.zeros(view.shape)
    for node, weight in zip(*_normal_rule(len(eta), max(np.max(each) for each in spreads)), strict=True):
        moved = [centre + spread * step for centre, spread, step in zip(eta, spreads, node, strict=True)]
        total += weight * expected(spec, moved, aux, category)
    return total


def _variance(view: Rows, predictor: Predictor) -> Values:
    return sum(np.square(column) for group in predictor.groups for column in view.loadings(group))


def _normal_rule(dimensions: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes and weights for averaging a sigmoid of ``spread * z`` over standard normal ``z``."""
    size = int(4 + 3 * spread**2)
    if dimensions > 1 and size**dimensions <= _SOBOL_POINTS:
        nodes, weights = special.roots_hermitenorm(size)
        grid = np.indices((size,) * dimensions).reshape(dimensions, -1).T
        return nodes[grid], (weights / weights.sum())[grid].prod(axis=1)
    if dimensions > 1:
        points = stats.qmc.Sobol(dimensions, rng=0).random(_SOBOL_POINTS)
        return special.ndtri(points), np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS)
    # Even steps, unlike Gauss-Hermite nodes, stay accurate (to about 1e-6) when the sigmoid is steep.
    step = np.clip(0.7 / max(spread, 1e-9), 0.02, 0.7)
    nodes = step * np.arange(-np.ceil(5.5 / step), np.ceil(5.5 / step) + 1)
    return nodes[:, None], special.softmax(-0.5 * np.square(nodes))
