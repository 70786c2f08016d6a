"""An `Analysis` under one model: its checks, and its result on each completed data set."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.columns import read_column
from mnarformula.data.covariates import as_variable
from mnarformula.data.restore import panel_frame
from mnarformula.engine.conditional.cache import cache_for
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.expressions import Apply, Expression, Read
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Term, bind
from mnarformula.inputs import is_number
from mnarformula.results.conditional_means import is_additive
from mnarformula.results.design_based import within_variance_factor
from mnarformula.results.estimands import Analysis, Contrast, Mean, default_name, statistic_name
from mnarformula.results.evaluate import Rows, has_gaps
from mnarformula.results.impute import completed_data
from mnarformula.results.latent_draws import (
    KEPT,
    chunks,
    draw_count,
    parameters_only,
    people_with_gaps,
    sliced,
    spaced_draws,
)
from mnarformula.results.pattern_mixture import completed_states
from mnarformula.results.pooling import Analysed
from mnarformula.results.population import Outcome, outcome_of, population_of, require_imputed
from mnarformula.results.regression import Regression
from mnarformula.spec.build import Built
from mnarformula.spec.columns import observed_on
from mnarformula.spec.types import Spec
from mnarformula.wording import listing, squeeze, suggestion

# The default number of imputations; large data get fewer, down to the second number.
IMPUTATIONS, _FEWEST_IMPUTATIONS = 1000, 100
_CANONICAL_LINKS = {("bernoulli", "logit"), ("poisson", "log")}


@dataclass(frozen=True, eq=False)
class Plan:
    """A regression, bound to a model's data.

    Attributes
    ----------
    spec : Spec
        The model's, with any further columns that the analysis reads.
    rows, condition
        As in a `Population`.
    column : int or None
        The coefficient that is wanted.
    sides : tuple of mapping
        Or else the two settings of the covariates whose average predictors are compared.
    robust : bool
        Whether the standard error is the sandwich one even if nobody has two rows.
    """

    spec: Spec
    rows: np.ndarray
    condition: Expression | None
    outcome: Outcome
    terms: tuple[Term, ...]
    offsets: tuple[Term, ...]
    family: str
    column: int | None = None
    sides: tuple[Mapping[str, float], ...] = ()
    robust: bool = False

    def results(self, state: State) -> Iterator[np.ndarray]:
        """Yield the estimates, standard errors and degrees of freedom for runs of a state's draws.

        Under a design, a column for each PSU follows, with its deviation.
        """
        width = sum(len(term.labels) for term in self.terms)
        for part in chunks(len(state.parameters), len(self.rows) * width):
            view = Rows(self.spec, sliced(state, part), self.rows)
            weights = self.spec.weights(self.rows)[None]
            if self.condition is not None:
                weights = weights * self.condition(view.read)
            y, offset = self.outcome(view), np.atleast_2d(sum(view.columns(self.offsets), 0.0))
            _check_outcome(y, self.family)
            design = _design(view, self.terms)
            if not np.isfinite(design).all():
                raise MnarError("A term of the Analysis is undefined for some imputed values.")
            if self.column is None:
                level, baseline = (_design(replace(view, settings=side), self.terms) for side in self.sides)
                contrast = np.vecmat(weights / weights.sum(axis=1, keepdims=True), level - baseline)
            else:
                contrast = np.eye(width)[[self.column]]
            found = self._regression(weights).fit(design, contrast, y, weights, offset)
            yield np.column_stack([np.broadcast_to(each, (view.shape[0], *each.shape[1:])) for each in found])

    def _regression(self, weights: np.ndarray) -> Regression:
        """Cluster the rows by PSU; or by person, if anyone has more than one in some data set."""
        if (survey := self.spec.survey) is not None:
            return Regression(self.family, survey.psu[self.spec.panel.person[self.rows]], survey)
        _, first, index = np.unique(self.spec.panel.person[self.rows], return_index=True, return_inverse=True)
        repeated = np.add.reduceat(weights != 0, first, axis=1, dtype=int).max() > 1
        return Regression(self.family, index if repeated or self.robust else None)


def _design(view: Rows, terms: tuple[Term, ...]) -> np.ndarray:
    """Give draws by rows by columns; one draw if all are alike."""
    with np.errstate(all="ignore"):
        columns = np.broadcast_arrays(np.zeros((1, len(view.rows))), *view.columns(terms))[1:]
    return np.stack(columns, axis=-1).astype(float)


def _check_outcome(y: np.ndarray, family: str) -> None:
    if not np.isfinite(y).all():
        raise MnarError("The left side of the Analysis is undefined for some values, as the log of 0 is.")
    if family == "bernoulli" and not ((y == 0) | (y == 1)).all():
        raise MnarError(
            'With family="bernoulli" the left side must be 0 or 1. Derive it, as in "I(change <= -7) ~ arm".'
        )
    if family == "poisson" and (y < 0).any():
        raise MnarError('With family="poisson" the left side must be a count, but some values are negative.')


def plan_of(built: Built, analysis: Analysis) -> Plan | None:
    """Bind an analysis to a model, or say why it cannot be; None for a function."""
    if isinstance(analysis.formula, Contrast):
        return _plan_of_contrast(built, analysis.formula)
    if not isinstance(analysis.formula, str):
        return None
    left, _, right = (side.strip() for side in analysis.formula.partition("~"))
    formula = parse(right)
    if formula.groups:
        raise MnarError("An Analysis has no group terms. Pass a function that fits a mixed model instead.")
    texts = (f"I({text})" for text in (left, analysis.where) if text)
    built = _with_columns(built, {*formula.names, *(name for text in texts for name in parse(text).names)})
    panel, measured = built.spec.panel, Mean(of=left, where=analysis.where)
    outcome = _outcome(built, measured)
    # Each person counts once only if the right side, too, belongs to people.
    names = [name for name in formula.names if name in panel.variables]
    reading = Outcome(
        Apply(np.add, (outcome.expression, *(Read(Ref(name)) for name in names))), outcome.trials
    )
    population = population_of(built, measured, reading, {})

    def bound(rows: np.ndarray) -> Any:
        variables = panel.variables
        return bind(
            formula,
            {name: variable.levels for name, variable in variables.items()},
            observed_on(panel, rows),
            columns=built.definition.data.columns,
            ordered=[name for name, variable in variables.items() if variable.ordered],
        )

    rows = population.rows
    for ref in bound(rows).refs:
        rows = rows[panel.rows_of(ref, rows) >= 0]
    design = bound(rows)
    require_imputed(built.spec, design.refs, rows)
    column = _find_column(design.terms, str(analysis.term))
    return Plan(
        built.spec, rows, population.condition, outcome, design.terms, design.offsets, analysis.family, column
    )


def _outcome(built: Built, measured: Mean) -> Outcome:
    """Read the left side; a factor with two levels counts its second."""
    variable = built.spec.panel.variables.get(str(measured.of))
    if variable is not None and variable.levels is not None:
        if len(variable.levels) == 2:
            return outcome_of(built, replace(measured, category=variable.levels[1]))
        if not all(map(is_number, variable.levels)):
            raise MnarError(
                f"{measured.of!r} is a factor, so the left side must compare it with a level, as in "
                f"I({measured.of} == {variable.levels[-1]!r})."
            )
    return outcome_of(built, measured)


def _with_columns(built: Built, names: Collection[str]) -> Built:
    """Add to the panel those of the data's columns that are named, but are not in the model."""
    data, panel = built.definition.data, built.spec.panel
    if not (outside := [name for name in names if name in data.columns and name not in panel.variables]):
        return built
    frame = panel_frame(data[outside], panel, built.ledger)
    columns = {name: read_column(frame[name]) for name in outside}
    variables = {name: as_variable(column, column.values) for name, column in columns.items()}
    return replace(
        built, spec=replace(built.spec, panel=replace(panel, variables={**panel.variables, **variables}))
    )


def _find_column(terms: tuple[Term, ...], wanted: str) -> int:
    labels = [label for term in terms for label in term.labels]
    named = {_spelt(term.name): term.labels[0] for term in terms if len(term.labels) == 1}
    named |= {_spelt(label): label for label in labels}
    if _spelt(wanted) not in named:
        raise MnarError(
            f"The Analysis has no coefficient {wanted!r}.{suggestion(wanted, labels)} Its coefficients are "
            f"{listing(labels, 20)}; a factor's first level is its reference."
        )
    return labels.index(named[_spelt(wanted)])


def _spelt(label: str) -> str:
    return squeeze(label).replace("'", '"')


def _plan_of_contrast(built: Built, contrast: Contrast) -> Plan:
    """Regress a contrast's outcome on the model's own terms, on the rows that the contrast describes."""
    spec, interest = built.spec, built.spec.interest
    family, predictor, outcome = interest.family, interest.predictors[0], outcome_of(built, contrast)
    level, baseline = (
        population_of(built, contrast, outcome, {contrast.column: value})
        for value in (contrast.level, contrast.baseline)
    )
    name, offsets = "gaussian", predictor.offsets
    if contrast.scale != "link":
        offsets = ()
        possible = contrast.scale == "difference" and statistic_name(contrast) == "mean"
    elif is_additive(interest) or family.logged:
        possible, outcome = True, Outcome(Apply(interest.to_line, (Read(Ref(interest.response)),)))
    else:
        # With group effects the coefficients are conditional on them, which those of a plain regression are not.
        possible, name = (
            (family.name, family.link.name) in _CANONICAL_LINKS and not predictor.groups,
            family.name,
        )
    read = any(
        ref.name == contrast.column and not ref.effect for term in predictor.terms for ref in term.refs
    )
    if not (possible and read and np.array_equal(level.rows, baseline.rows)):
        raise MnarError(
            f"No regression on the completed data estimates {default_name(contrast)!r}. Write the Analysis as a "
            "formula or a function."
        )
    # Where the variance follows the mean, least squares needs a robust standard error.
    robust = contrast.scale != "link" and (outcome.expression.is_indicator or not is_additive(interest))
    sides = (level.settings, baseline.settings)
    return Plan(
        spec, level.rows, level.condition, outcome, predictor.terms, offsets, name, None, sides, robust
    )


def ignored_columns(built: Built, analysis: Analysis) -> list[str]:
    """List the columns of an analysis's coefficient or left side of which the imputations take no account."""
    plan = plan_of(built, analysis) if isinstance(analysis.formula, str) else None
    if plan is None or not people_with_gaps(built.spec).size:
        return []
    term = [term for term in plan.terms for _ in term.labels][plan.column or 0]
    return sorted({ref.name for ref in term.refs} - set(built.spec.panel.variables))


def analysed(built: Built, posterior: Posterior, name: str, analysis: Analysis) -> Analysed:
    """Run an analysis on the data sets that `Fit.complete` gives."""
    spec = built.spec
    count = int(np.clip(KEPT // len(spec.panel.person), _FEWEST_IMPUTATIONS, IMPUTATIONS))
    if analysis.imputations is not None:
        count = draw_count(spec, analysis.imputations, "imputations")
    people = people_with_gaps(spec)
    draws = spaced_draws(posterior, count if people.size else 2)
    # The cells of a pattern mixture's grid share their spec, and so the plan.
    kept, key = cache_for(spec, posterior), (repr(analysis), built.pattern_mixture is None)
    if key not in kept:
        kept[key] = plan_of(built, analysis)
    plan, function, deviations = kept[key], analysis.formula, np.zeros(0)
    if callable(function):
        table = np.array([_call(name, function, frame) for frame in completed_data(built, posterior, draws)])
    else:
        run = completed_states(built, posterior, draws, "complete", people)
        parts = [
            (each[:, :3].copy(), each[:, 3:].sum(axis=0)) for state in run for each in plan.results(state)
        ]
        table = np.concatenate([columns for columns, _ in parts])
        deviations = np.sum([totals for _, totals in parts], axis=0) / len(table)
    estimates, errors, df = table.T
    if failed := int((~(np.isfinite(estimates) & np.isfinite(errors) & (errors > 0) & (df > 0))).sum()):
        raise MnarError(
            f"The analysis {name!r} has no finite estimate with a positive standard error in {failed:,} of "
            f"{len(table):,} completed data sets. Look for a term that the others determine, too few rows, or "
            "a group in which everyone has the same outcome."
        )
    if posterior.design is not None and deviations.size:
        within = np.square(errors).mean()
        errors = errors * np.sqrt(
            within_variance_factor(posterior.design, draws, estimates, within, deviations)
        )
    return Analysed(estimates.copy(), errors.copy(), float(df.mean()))


def check_analysis(built: Built, analysis: Analysis) -> None:
    """Raise now, before any sampling, the errors that can be known without imputations."""
    plan = plan_of(built, analysis)
    if analysis.imputations is not None:
        draw_count(built.spec, analysis.imputations, "imputations")
    if plan is not None:
        y = plan.outcome(Rows(plan.spec, parameters_only(np.zeros((1, 0))), plan.rows))
        _check_outcome(y[~np.isnan(y)], plan.family)
    if plan is not None and isinstance(analysis.formula, Contrast):
        refs = {
            ref for term in (*plan.terms, *plan.offsets) for ref in term.refs
        } | plan.outcome.expression.refs
        rows = plan.rows[
            ~has_gaps(plan.spec, refs | (plan.condition.refs if plan.condition else set()), plan.rows)
        ]
        found = replace(plan, rows=rows).results(parameters_only(np.zeros((1, 0)))) if rows.size else iter(())
        if not any(np.isfinite(each[0, 0]) and each[0, 1] > 0 for each in found):
            raise MnarError(f"The observed rows do not determine {default_name(analysis)!r}.")


def _call(name: str, function: Callable[[pd.DataFrame], Any], frame: pd.DataFrame) -> tuple[float, ...]:
    try:
        result = function(frame)
    except MnarError:
        raise
    except (KeyError, AttributeError, TypeError, ValueError, ArithmeticError, IndexError) as error:
        raise MnarError(
            f"The function for {name!r} failed: {error!r}. It is given one completed DataFrame at a time."
        ) from error
    parts = (
        list(result)
        if isinstance(result, tuple | list | pd.Series | np.ndarray) and np.iterable(result)
        else []
    )
    if len(parts) not in (2, 3) or not all(
        np.size(part) == 1 and is_number(np.ravel(part)[0]) for part in parts
    ):
        raise MnarError(
            f"The function for {name!r} must return an estimate and its standard error, and optionally the "
            "degrees of freedom."
        )
    return (*(float(np.ravel(part)[0]) for part in parts), np.inf)[:3]
