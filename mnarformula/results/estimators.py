"""From an estimand to the cheapest averages that determine it, and from their draws to its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.expressions import Apply, Read
from mnarformula.formula.refs import Ref
from mnarformula.formula.transforms import Monotone
from mnarformula.results.bootstrap import (
    Units,
    lognormal_spread,
    sampling_units,
    unseen_share,
    widened,
    widening,
)
from mnarformula.results.conditional_means import (
    category_code,
    has_no_mean,
    is_additive,
    is_exponential,
    is_linear,
    is_transformed,
    log_rate,
)
from mnarformula.results.design_based import NUDGE, without_imputation_noise
from mnarformula.results.estimands import AVERAGE_MEDIAN, Contrast, Estimand, quantile_of, statistic_name
from mnarformula.results.evaluate import Rows, has_gaps, inputs, terms_with
from mnarformula.results.latent_draws import parameters_only
from mnarformula.results.pattern_mixture import has_location
from mnarformula.results.population import Outcome, Population, outcome_of, population_of
from mnarformula.results.standardisation import Average, Draws
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing


@dataclass(frozen=True, eq=False)
class Estimator:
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

    def draws(self, sides: Sequence[Draws], parameters: np.ndarray, resample: bool) -> np.ndarray:
        """Combine the averages' draws; if not `resample`, as though the sample were the population."""
        with np.errstate(all="ignore"):
            values = self.combine(*(side.plain for side in sides))
            weighted = self.combine(*(side.weighted for side in sides))
        if not (np.isfinite(values).all() and np.isfinite(weighted).all()):
            return (values + weighted)[0]
        if resample:
            values = self._resampled(sides, values, weighted, parameters)
        result = values[0] if len(values) == 1 else _without_simulation_noise(values)
        return np.round(result) if not self.ratio and all(side.whole for side in sides) else result

    def _resampled(
        self, sides: Sequence[Draws], plain: np.ndarray, weighted: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        """Stretch the bootstrap's moves from `plain` to `weighted`, which are simulations by draws."""
        first, side = self.averages[0], sides[0]
        rows = np.unique(np.concatenate([average.population.rows for average in self.averages]))
        units, alone = sampling_units(first.spec, rows), self.combine is np.positive
        is_share = first.outcome.expression.is_indicator or first.outcome.trials is not None
        unanimous = side.low == side.high and side.low in (0, 1)
        if alone and is_share and unanimous and first.source == "completed" and first.quantile is None:
            return np.abs(side.low - unseen_share(units, rows, plain.shape[1]))[None]
        if first.spec.survey is not None:
            smooth = plain.mean(axis=0)
            if any(each.imputed for each in sides):
                smooth = without_imputation_noise(smooth, parameters)
            limits = (
                (side.low, side.high)
                if alone
                else (0.0 if self.ratio and plain.min() > 0 else -np.inf, np.inf)
            )
            return widened(smooth, smooth + (weighted - plain).mean(axis=0), 1 / NUDGE, *limits)[None]
        if np.allclose(plain, weighted, rtol=1e-12, atol=0):
            return plain
        influence = side.influence
        if len(sides) == 2:
            divided = self.ratio and first.quantile is None and first.source != "predictor"
            influence = influence - sides[1].influence * (np.median(plain) if divided else 1.0)
        factor = widening(units, rows, influence[rows])
        if self.ratio:
            return widened(plain, weighted, factor, 0.0 if plain.min() > 0 else -np.inf, np.inf)
        level, moved = sum(each.plain for each in sides), sum(each.weighted for each in sides)
        least = _least_log_spread(first, units, rows, parameters)
        if least and side.low >= 0 and np.min(moved) > 0:
            # The groups multiply both sides of a difference alike, so it is stretched as their level is.
            factor = max(factor, least / max(np.std(np.log(moved / level)), 1e-12))
            return weighted / moved * widened(np.asarray(level), np.asarray(moved), factor, 0.0, np.inf)
        return widened(plain, weighted, factor, *((side.low, side.high) if alone else (-np.inf, np.inf)))


def _least_log_spread(
    average: Average, sampled: Sequence[Units], rows: np.ndarray, parameters: np.ndarray
) -> float:
    """Give the SD of a mean's log that the model implies, where it rests on the sampled groups; or else 0."""
    spec, submodel = average.spec, average.spec.interest
    of_response = average.outcome.expression == Read(Ref(submodel.response))
    if average.quantile is not None or not of_response or not is_exponential(submodel):
        return 0.0
    counted = submodel.predictors[0].groups if average.source == "completed" else average.drawn_groups
    view = Rows(spec, parameters_only(np.mean(parameters, axis=0)[None]), rows, average.population.settings)
    spreads = []
    for group in counted:
        # The posterior mean of an SD from few groups lies far above its median.
        typical = view.state.parameters.copy()
        for block in group.blocks:
            typical[:, block.sd] = np.median(parameters[:, block.sd], axis=0)
        loadings = replace(view, state=parameters_only(typical)).loadings(group)
        variance = np.nan_to_num(np.square(loadings)).sum(axis=0).mean() * log_rate(submodel) ** 2
        spreads += [
            lognormal_spread(units, rows, variance) for units in sampled if units.name == group.factor
        ]
    return float(np.linalg.norm(spreads))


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


def estimator_of(built: Built, quantity: Estimand) -> Estimator:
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
        if built.definition.until is not None and changes.get("source") not in ("completed", "median"):
            changes = _among_survivors(spec, populations[0], changes)
        changed = [replace(side, **changes) for side in sides]
        for side in changed:
            _check_settings(side)
        return changed

    predictor = part = submodel.predictors[place]
    if isinstance(quantity, Contrast) and quantity.column in populations[0].settings:
        part = terms_with(predictor, quantity.column)  # on the same rows, the other terms cancel
    if link:
        _require_read(built, populations[0].arm)
        return Estimator(using(source="predictor", predictor=part, refitted=True), combine, means_of)
    if statistic_name(quantity) == AVERAGE_MEDIAN:
        return Estimator(using(source="median"), combine, [], ratio)
    if not any(population.settings for population in populations):
        return Estimator(using(source="completed"), combine, means_of, ratio)
    if not is_response:
        return Estimator(using(), combine, means_of, ratio)

    to_raw = submodel.transform.inverse
    if isinstance(quantity, Contrast) and _moves_all_alike(
        built, quantity.column, replace(sides[0], source="predictor", predictor=part), sides[1]
    ):
        if ratio and _is_proportional(submodel, level):
            parts = using(source="predictor", predictor=part, quantile=None)
            return Estimator(parts, lambda a, b: np.exp(a - b), means_of, ratio)
        if not ratio and is_additive(submodel) and not is_transformed(submodel):
            parts = using(source="predictor", predictor=part, quantile=None)
            return Estimator(parts, lambda a, b: to_raw(a) - to_raw(b), means_of)
    if level is not None:
        return Estimator(using(), combine, means_of, ratio)
    if is_linear(submodel):
        parts = using(source="predictor", predictor=predictor if ratio else part)
        return Estimator(parts, lambda *values: combine(*map(to_raw, values)), means_of, ratio)
    if submodel.family.link.name == "inverse" and predictor.groups:
        raise MnarError(
            "With the inverse link the mean over group effects does not exist. Use link='log', or Median."
        )
    return Estimator(using(source="mean"), combine, means_of, ratio)


def _among_survivors(spec: Spec, population: Population, changes: dict[str, Any]) -> dict[str, Any]:
    """Have an average describe those who are still followed, whereas the model's means extend to the others."""
    if changes.get("source") == "predictor" and not has_location(spec.interest):
        return changes
    if "source" not in changes and (others := population.settings.keys() - population.arm.keys()):
        raise MnarError(
            f"With `until`, this quantity can set only factors, not {listing(sorted(others))}. Pick people out "
            "with `where`, or use the response's Mean."
        )
    return changes | {"augmented": True, "refitted": False}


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
    view = Rows(
        spec, parameters_only(np.zeros((1, len(spec.parameters)))), population.rows, population.settings
    )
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
    in_spread = any(terms_with(each, column).groups for each in submodel.predictors) or (
        submodel.log_sigma is not None and any(ref.name == column for ref in submodel.log_sigma.refs)
    )
    in_spread |= submodel.residuals is not None and submodel.residuals.by == column
    same_rows = np.array_equal(side.population.rows, other.population.rows)
    plain = (
        built.pattern_mixture is None
        and built.definition.until is None
        and column != built.ledger.time
        and same_rows
    )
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
    exponential = (
        transform.is_identity and family.equivariant and (family.link.name == "log" or family.logged)
    )
    return exponential and (level is None or family.support == "positive")
