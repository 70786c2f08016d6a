"""Least-squares means: the linear predictor, averaged over a reference grid with equal weights, as in emmeans."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import summarise
from mnarformula.errors import MnarError
from mnarformula.formula.expressions import Columns, Constant
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Term
from mnarformula.inputs import name_list
from mnarformula.results.estimands import Mean
from mnarformula.results.estimators import Estimator
from mnarformula.results.evaluate import own_rows
from mnarformula.results.pattern_mixture import departure_of
from mnarformula.results.population import Population, levels_of, outcome_of
from mnarformula.results.standardisation import Average, average_draws
from mnarformula.spec.build import Built
from mnarformula.spec.columns import evaluate
from mnarformula.spec.types import Predictor, Spec
from mnarformula.wording import listing, suggestion

_MOST_CELLS = 100_000
_MOST_MEANS = 500


def marginal_means(built: Built, posterior: Posterior, by: str | Sequence[str] | None) -> pd.DataFrame:
    """Summarise the least-squares mean at each combination of `by`; see `Fit.marginal_means`."""
    spec, names = built.spec, name_list(by, "by")
    if spec.interest.family.nominal:
        raise MnarError("A categorical response has no one linear predictor. Use Mean(category=..., at=...).")
    predictor = replace(spec.interest.predictors[0], groups=())
    known = sorted({ref.name for ref in predictor.refs if ref == Ref(ref.name)})
    for name in names:
        if name not in known or names.count(name) > 1:
            hint = suggestion(name, known) if name not in known else ""
            raise MnarError(
                f"`by` must name covariates of the formula, {listing(known, 12)}, each once; not {name!r}.{hint}"
            )
    levels = [levels_of(built, name) for name in names]
    if (count := math.prod(map(len, levels))) > _MOST_MEANS:
        raise MnarError(f"`by` would give {count:,} means; the limit is {_MOST_MEANS}.")
    grid = _reference_grid(spec, predictor, names)
    predictor.aliases.check(grid.__getitem__)

    def averaged(terms: tuple[Term, ...]) -> np.ndarray:
        size = len(next(iter(grid.values()), [0]))
        return evaluate(terms, grid.__getitem__, size).reshape(count, size // count, -1).mean(axis=1)

    population, outcome = Population(own_rows(spec, spec.interest), None, {}, {}), outcome_of(built, Mean())
    offsets = averaged(predictor.offsets) if predictor.offsets else np.zeros((count, 0))
    averages = [
        Average(
            spec,
            population,
            outcome,
            "predictor",
            refitted=True,
            predictor=replace(predictor, terms=_constants(row), offsets=_constants(offset)),
        )
        for row, offset in zip(averaged(predictor.terms), offsets, strict=True)
    ]
    found = average_draws(spec, posterior, averages, departure_of(spec, built.pattern_mixture))
    draws = [
        Estimator([average], np.positive, []).draws([each], posterior.flat, resample=True)
        for average, each in zip(averages, found, strict=True)
    ]
    index = (
        pd.MultiIndex.from_product(levels, names=names)
        if names[1:]
        else pd.Index(levels[0] if names else ["overall"], name=names[0] if names else None)
    )
    return summarise(
        np.column_stack(draws).reshape(*posterior.values.shape[:2], -1), index, posterior.weights_ess
    )


def _constants(values: np.ndarray) -> tuple[Term, ...]:
    return tuple(Term("average", ("average",), (Columns(Constant(value)),)) for value in values.tolist())


def _reference_grid(spec: Spec, predictor: Predictor, by: Sequence[str]) -> dict[Ref, np.ndarray]:
    """Cross `by`, which varies slowest, with the other factors' levels; hold each number at its mean.

    As in emmeans, the means are over the rows with a response, and a number with two values is a factor.
    """
    rows = own_rows(spec, spec.interest)
    analysed = ~np.isnan(spec.panel.read(Ref(spec.interest.response), rows))
    terms = (*predictor.all_terms, *predictor.aliases.terms)
    factors = {ref for term in terms for part in term.parts if part.domain for ref in part.argument.refs}
    axes: dict[Ref, np.ndarray] = {}
    for ref in dict.fromkeys([*map(Ref, by), *sorted({ref for term in terms for ref in term.refs})]):
        values = spec.panel.read(ref, rows)
        seen, is_factor = (
            ~np.isnan(values),
            ref in factors or spec.panel.variables[ref.name].levels is not None,
        )
        axes[ref] = np.unique(values[seen])
        if not (is_factor or len(axes[ref]) == 2 or ref in map(Ref, by)):
            used = seen & analysed if (seen & analysed).any() else seen
            axes[ref] = np.array([np.average(values[used], weights=spec.weights(rows[used]))])
    if (cells := math.prod(map(len, axes.values()))) > _MOST_CELLS:
        raise MnarError(
            f"The formula's factors have {cells:,} combinations; the limit is {_MOST_CELLS:,}. Use Mean(at=...), "
            "which averages over the people."
        )
    return {
        ref: each.ravel() for ref, each in zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True)
    }
