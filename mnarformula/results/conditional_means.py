"""From a linear predictor to the raw response that it leads us to expect."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import special, stats

from mnarformula.data.columns import tidy
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Values
from mnarformula.formula.transforms import Affine, Monotone, Power
from mnarformula.inputs import is_finite, is_number
from mnarformula.results.evaluate import Rows
from mnarformula.spec.types import GroupEffects, Predictor, Spec, SubModel
from mnarformula.wording import listing

_SOBOL_POINTS = 512
# With fewer groups their SD is so uncertain that exp(SD**2 / 2) has no useful posterior mean.
_FEW_GROUPS = 30
_ERROR_NODES = np.linspace(-4.5, 4.5, 61)  # their sinh reaches 45 scales from the centre


def is_transformed(submodel: SubModel) -> bool:
    """Whether the response is wrapped in more than a change of units."""
    return not all(isinstance(step, Affine) for step in submodel.transform.steps)


def is_linear(submodel: SubModel) -> bool:
    """Whether the expected raw response is a straight line in the predictor, whatever the rest may be."""
    return submodel.family.elliptical and not submodel.family.logged and not is_transformed(submodel)


def _logs(submodel: SubModel) -> int:
    steps = (*submodel.transform.steps, *submodel.family.line.steps)
    return sum(isinstance(step, Monotone) and step.name in ("log", "log1p") for step in steps)


def _growth(submodel: SubModel) -> float:
    """Give the power of the modelled value at which the raw response grows; infinity if exponentially."""
    power = 1.0
    for step in submodel.transform.steps:
        if isinstance(step, Power):
            power *= 1 / step.exponent if step.exponent > 0 else np.inf
        elif isinstance(step, Monotone):
            power *= {"sqrt": 2.0, "cbrt": 3.0, "exp": 1.0}.get(step.name, np.inf)
    return power


def has_no_mean(submodel: SubModel) -> bool:
    """Whether the raw response's tails are too heavy for a mean, as for a reciprocal or a log with t errors."""
    reciprocal = any(isinstance(step, Power) and step.exponent < 0 for step in submodel.transform.steps)
    return reciprocal or _logs(submodel) > 1 or ("nu" in submodel.family.auxiliary and _logs(submodel) > 0)


def require_mean(submodel: SubModel, remedy: str, parameters: np.ndarray | None = None) -> None:
    """Refuse a response with no mean. Under t errors that can depend on the draws of the `parameters`."""
    if has_no_mean(submodel):
        cause = f"a {submodel.family.name} model for {submodel.transform.text}"
    elif parameters is not None and "nu" in submodel.auxiliary:
        if np.mean(parameters[:, submodel.auxiliary["nu"]] <= _growth(submodel)) < INTERVAL[0]:
            return
        cause = f"t errors whose nu may well be {_growth(submodel):g} or less"
    else:
        return
    raise MnarError(f"{submodel.response!r} has no mean under {cause}: its tail is too heavy. {remedy}")


def is_exponential(submodel: SubModel) -> bool:
    """Whether the raw response is a multiple of the exponential of the predictor, plus a constant."""
    family = submodel.family
    curved = [step for step in submodel.transform.steps if not isinstance(step, Affine)]
    if not curved:
        return (family.link.name == "log" and family.equivariant) or family.logged
    return len(curved) == _logs(submodel) == 1 and is_additive(submodel)


def is_additive(submodel: SubModel) -> bool:
    """Whether the response, after any transform, is the predictor plus an error."""
    family = submodel.family
    return family.support == "real" and family.link.name == "identity" and family.equivariant


def unstable_groups(submodel: SubModel) -> list[GroupEffects]:
    """Find the groups over whose normal distribution the mean explodes. Their own effects serve instead."""
    if not (is_exponential(submodel) or is_transformed(submodel)):
        return []
    groups = [
        group for each in submodel.predictors for group in each.groups if len(group.levels) < _FEW_GROUPS
    ]
    if submodel.log_sigma is not None and (submodel.family.logged or is_transformed(submodel)):
        groups += submodel.log_sigma.groups
    return groups


def scores(levels: Sequence[Any]) -> np.ndarray:
    """Score a factor by its levels if they are numbers, and otherwise 0, 1, 2 and so on."""
    return np.array(levels if all(map(is_number, levels)) else range(len(levels)), dtype=float)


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
    """Give the raw response's mean: a probability for a binary or binomial response, or for a `category`."""
    submodel = spec.interest
    family = submodel.family
    if category is not None:
        return family.probabilities(eta, aux)[..., category]
    if family.of_events:
        return family.mean(eta, {"trials": 1.0})
    if family.support == "levels":
        return family.probabilities(eta, aux) @ scores(spec.panel.variables[submodel.response].levels or ())
    if not is_transformed(submodel):
        return submodel.transform.inverse(family.mean(eta, aux))
    if not is_exponential(submodel):
        return _over_errors(submodel, submodel.to_raw, eta, aux)
    rate = log_rate(submodel)
    if family.normal:
        return submodel.to_raw(eta[0] + 0.5 * rate * np.square(aux["sigma"]))
    factor = _over_errors(submodel, lambda error: np.exp(rate * error), [np.zeros(1)], aux)
    return submodel.to_raw(eta[0] + np.log(factor) / rate)


def median(spec: Spec, eta: Sequence[np.ndarray], aux: Mapping[str, Values]) -> np.ndarray:
    """Give the median of a raw response that is a number."""
    return spec.interest.transform.inverse(spec.interest.family.median(eta, aux))


def log_rate(submodel: SubModel) -> float:
    """Give the change in an exponential response's log for a unit of the predictor, as log(10) for log10."""
    after_log = takewhile(lambda step: isinstance(step, Affine), reversed(submodel.transform.steps))
    slopes = [step.slope for step in after_log if isinstance(step, Affine)]
    return float(1 / np.prod(slopes)) if is_transformed(submodel) else 1.0


def _over_errors(
    submodel: SubModel,
    function: Callable[[np.ndarray], np.ndarray],
    eta: Sequence[np.ndarray],
    aux: Mapping[str, Values],
) -> np.ndarray:
    """Average a function of the response, on its family's line, by quadrature."""
    family = submodel.family
    if not family.continuous:
        raise MnarError(
            f"The mean of a transformed count is not available. Model {submodel.response!r} itself."
        )
    centre, scale = family.location_and_scale(eta, aux)
    if family.normal:
        nodes, weights = special.roots_hermitenorm(12)
        return (
            sum(weight * function(centre + scale * node) for node, weight in zip(nodes, weights, strict=True))
            / weights.sum()
        )
    total, mass = 0.0, 0.0
    for node in _ERROR_NODES:
        line = centre + scale * np.sinh(node)
        weight = np.exp(family.logp(line, eta, aux)) * np.cosh(node)
        total, mass = total + weight * function(line), mass + weight
    return np.asarray(total / mass)


def expected_over_groups(
    view: Rows, category: int | None = None, drawn: Collection[GroupEffects] = ()
) -> np.ndarray:
    """Give `expected` for a member of new groups, except that the `drawn` groups keep their own effects."""
    spec, submodel = view.spec, view.spec.interest
    eta = [predictor_with(view, predictor, drawn) for predictor in submodel.predictors]
    variances = [group_variance(view, predictor, drawn) for predictor in submodel.predictors]
    aux = view.aux(submodel, effects=False)
    if (log_sigma := submodel.log_sigma) is not None:
        own = view.grouped(group for group in log_sigma.groups if group in drawn)
        aux["sigma"] = aux["sigma"] * np.exp(own + 0.5 * group_variance(view, log_sigma, drawn))
    if is_exponential(submodel):
        return expected(spec, [eta[0] + 0.5 * log_rate(submodel) * variances[0]], aux)
    if is_additive(submodel) and not is_transformed(submodel):
        return expected(spec, eta, aux)
    if submodel.family.normal:
        return expected(spec, eta, aux | {"sigma": np.sqrt(np.square(aux["sigma"]) + variances[0])})
    return over_effects(lambda moved: expected(spec, moved, aux, category), eta, variances)


def over_effects(
    function: Callable[[list[np.ndarray]], np.ndarray], eta: Sequence[np.ndarray], variances: Sequence[Values]
) -> np.ndarray:
    """Average a function of the predictors over independent normal additions to them."""
    spreads = [np.sqrt(variance) for variance in variances]
    largest = max(np.max(spread) for spread in spreads)
    if not largest:
        return function(list(eta))
    total: Values = 0.0
    for node, weight in zip(*_normal_rule(len(eta), largest), strict=True):
        moved = [centre + spread * step for centre, spread, step in zip(eta, spreads, node, strict=True)]
        total = total + weight * function(moved)
    return total


def predictor_with(view: Rows, predictor: Predictor, drawn: Collection[GroupEffects]) -> np.ndarray:
    """Evaluate a predictor with the effects of the `drawn` groups, and no others."""
    groups = [group for group in predictor.groups if group in drawn]
    return view.common(predictor) + view.grouped(groups) if groups else view.common(predictor)


def group_variance(view: Rows, predictor: Predictor, drawn: Collection[GroupEffects] = ()) -> Values:
    """Give the variance that the groups which are not `drawn` add to a predictor."""
    groups = [group for group in predictor.groups if group not in drawn]
    return sum(np.square(column) for group in groups for column in view.loadings(group))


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
