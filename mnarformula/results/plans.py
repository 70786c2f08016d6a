"""From an estimand to the cheapest averages that determine it, and from their draws to its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.expressions import Apply
from mnarformula.formula.steps import Monotone
from mnarformula.results.averages import Average, Draws
from mnarformula.results.bootstrap import sampling_units, unseen_share, widened, widening
from mnarformula.results.estimands import Contrast, Estimand, quantile_of
from mnarformula.results.evaluate import Rows, has_gaps, inputs, reading
from mnarformula.results.expected import category_code, has_no_mean, is_additive, is_linear, is_transformed
from mnarformula.results.latent_draws import bare
from mnarformula.results.population import Outcome, outcome_of, population_of
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing


@dataclass(frozen=True, eq=False)
class Plan:
    """One average, or the two sides of a contrast, and the function of them that is wanted.

    Attributes
    ----------
    means_of : list of SubModel
        The sub-models whose responses must have a mean.
    """

    averages: list[Average]
    combine: Callable[..., np.ndarray]
    means_of: list[SubModel]
    ratio: bool = False

    def draws(self, sides: Sequence[Draws], resample: bool) -> np.ndarray:
        """Combine the averages' draws; if not `resample`, as though the sample were the population."""
        with np.errstate(all="ignore"):
            values = self.combine(*(side.plain for side in sides))
            weighted = self.combine(*(side.weighted for side in sides))
        if not (np.isfinite(values).all() and np.isfinite(weighted).all()):
            return (values + weighted)[0]
        if resample:
            values = self._resampled(sides, values, weighted)
        result = values[0] if len(values) == 1 else _without_simulation_noise(values)
        return np.round(result) if not self.ratio and all(side.whole for side in sides) else result

    def _bounds(self, sides: Sequence[Draws]) -> tuple[float, float]:
        if self.ratio:
            return 0.0, np.inf
        if len(sides) == 1 and self.combine is np.positive:
            return sides[0].low, sides[0].high
        return -np.inf, np.inf

    def _resampled(self, sides: Sequence[Draws], plain: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        first = self.averages[0]
        rows = np.unique(np.concatenate([average.population.rows for average in self.averages]))
        units, (low, high) = sampling_units(first.spec, rows), self._bounds(sides)
        is_share = first.outcome.expression.is_indicator or first.outcome.trials is not None
        if (
            first.source == "completed"
            and first.quantile is None
            and is_share
            and low == high
            and low in (0, 1)
        ):
            return np.abs(low - unseen_share(units, rows, plain.shape[1]))[None]
        if np.array_equal(plain, weighted):
            return plain
        influence = sides[0].influence
        if len(sides) == 2:
            divided = self.combine is np.divide and first.quantile is None
            influence = influence - sides[1].influence * (np.median(plain) if divided else 1.0)
        factor = widening(units, rows, influence[rows])
        if self.ratio and min(plain.min(), weighted.min()) < 0:
            low = -np.inf
        return widened(plain, weighted, factor, low, high)


def _without_simulation_noise(simulations: np.ndarray) -> np.ndarray:
    """Average two independent simulations, and shrink away the variance by which they differ."""
    average = simulations.mean(axis=0)
    noise = np.var(simulations[0] - simulations[1]) / 4
    if not noise or not average.var():
        return average
    return average.mean() + (average - average.mean()) * np.sqrt(max(1 - noise / average.var(), 0.0))


def default_statistic(built: Built, contrast: Contrast) -> str:
    """Choose the mean, if there is one."""
    heavy = any(map(has_no_mean, _averaged(built.spec, outcome_of(built, contrast))))
    return "median" if heavy else "mean"


def _averaged(spec: Spec, outcome: Outcome) -> list[SubModel]:
    """Find the sub-models whose tails an outcome inherits."""
    expression = outcome.expression
    if expression.is_indicator:
        return []
    # The modelled transform, such as log(y), has a mean even where the raw value has none.
    logged = {
        ref
        for part in expression.walk()
        if isinstance(part, Apply) and isinstance(part.operation, Monotone) and "log" in part.operation.name
        for ref in part.refs
    }
    names = {ref.name for ref in expression.refs - logged}
    return [
        submodel
        for submodel in spec.submodels
        if submodel.response in names
        and (submodel.role != "covariate" or np.isnan(spec.responses(submodel)).any())
    ]


def plan(built: Built, quantity: Estimand) -> Plan:
    """Work out how to compute a resolved estimand, or say why it cannot be."""
    spec, submodel = built.spec, built.spec.interest
    is_response = quantity.of in (None, submodel.response)
    category, place = _category(spec, quantity) if is_response else (None, 0)
    link, level = quantity.scale == "link", quantile_of(quantity)
    if link and not is_response:
        raise MnarError('Only the response has a linear predictor, so `of` cannot go with scale="link".')
    if level is not None and quantity.category is not None and not link:
        raise MnarError("A category has a probability, which is a Mean, and no median or quantile.")
    outcome = outcome_of(built, quantity)
    compared: list[dict[str, Any]] = [{}]
    if isinstance(quantity, Contrast):
        compared = [{quantity.column: value} for value in (quantity.level, quantity.baseline)]
    populations = [population_of(built, quantity, outcome, values) for values in compared]
    sides = [Average(spec, each, outcome, "simulated", level, category=category) for each in populations]
    means_of = [] if link or level is not None else _averaged(spec, outcome)
    ratio = quantity.scale == "ratio"
    combine: Callable[..., np.ndarray] = (
        np.positive if len(sides) == 1 else np.divide if ratio else np.subtract
    )

    def using(**changes: Any) -> list[Average]:
        changed = [replace(side, **changes) for side in sides]
        for side in changed:
            _check_settings(side)
        return changed

    predictor = part = submodel.predictors[place]
    if isinstance(quantity, Contrast) and quantity.column in populations[0].settings:
        part = reading(predictor, quantity.column)  # on the same rows, the other terms cancel
    if link:
        _require_read(built, populations[0].arm)
        return Plan(using(source="predictor", predictor=part, refitted=True), combine, means_of)
    if not any(population.settings for population in populations):
        return Plan(using(source="completed"), combine, means_of, ratio)
    if not is_response:
        return Plan(using(), combine, means_of, ratio)

    to_raw = submodel.transform.inverse
    if isinstance(quantity, Contrast) and _moves_all_alike(
        built, quantity.column, replace(sides[0], source="predictor", predictor=part), sides[1]
    ):
        if ratio and _is_proportional(submodel, level):
            parts = using(source="predictor", predictor=part, quantile=None)
            return Plan(parts, lambda a, b: np.exp(a - b), means_of, ratio)
        if not ratio and is_additive(submodel) and not is_transformed(submodel):
            parts = using(source="predictor", predictor=part, quantile=None)
            return Plan(parts, lambda a, b: to_raw(a) - to_raw(b), means_of)
    if level is not None:
        return Plan(using(), combine, means_of, ratio)
    if is_linear(submodel):
        parts = using(source="predictor", predictor=predictor if ratio else part)
        return Plan(parts, lambda *values: combine(*map(to_raw, values)), means_of, ratio)
    if submodel.family.link.name == "inverse" and predictor.groups:
        raise MnarError(
            "With the inverse link the mean over group effects does not exist. Use link='log', or Median."
        )
    return Plan(using(source="expected"), combine, means_of, ratio)


def _category(spec: Spec, quantity: Estimand) -> tuple[int | None, int]:
    """Give the code of the response's level that is meant, and the place of the predictor."""
    submodel, category = spec.interest, category_code(spec, quantity.category)
    if not submodel.family.nominal:
        return category, 0
    levels = spec.panel.variables[submodel.response].levels or ()
    if category is None or (category == 0 and quantity.scale == "link"):
        allowed = levels[quantity.scale == "link" :]
        raise MnarError(f"For a categorical response, pass `category` as one of {listing(allowed, 12)}.")
    return category, max(category - 1, 0)


def _check_settings(average: Average) -> None:
    """Refuse settings at which a term is undefined, such as the log of 0, or that fall in an empty cell."""
    spec, population = average.spec, average.population
    if not population.settings:
        return
    view = Rows(spec, bare(np.zeros((1, len(spec.parameters)))), population.rows, population.settings)
    for predictor in spec.interest.all_predictors:
        predictor.aliases.check(view.read)
        for term in predictor.all_terms:
            if any(ref.name in population.settings for ref in term.refs):
                term.check(view.read)


def _require_read(built: Built, arm: Any) -> None:
    read = {ref.name for ref in inputs(built.spec.interest.all_predictors)}
    if unread := [name for name in arm if name not in read]:
        raise MnarError(
            f"The model of interest does not hold {listing(unread)}, so its linear predictor cannot depend on "
            'it. Add it to the formula, or use scale="difference".'
        )


def _moves_all_alike(built: Built, column: str, side: Average, other: Average) -> bool:
    """Whether a contrast moves every row's predictor by the same amount, and changes nothing else."""
    submodel = built.spec.interest
    in_spread = any(reading(each, column).groups for each in submodel.predictors) or (
        submodel.log_sigma is not None and any(ref.name == column for ref in submodel.log_sigma.refs)
    )
    same_rows = np.array_equal(side.population.rows, other.population.rows)
    plain = built.pattern_mixture is None and column != built.ledger.time and same_rows
    return (
        plain
        and not in_spread
        and len(side.distinct[0]) == 1
        and not has_gaps(built.spec, side.refs, side.population.rows).any()
    )


def _is_proportional(submodel: SubModel, level: float | None) -> bool:
    """Whether the raw response's mean, or its quantile at `level`, goes as the predictor's exponential."""
    family, transform = submodel.family, submodel.transform
    if is_transformed(submodel):
        return transform.is_log and is_additive(submodel)
    exponential = transform.is_identity and (family.link.name == "log" or family.logged)
    return exponential and (level is None or family.support == "positive")
