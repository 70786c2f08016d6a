"""Whom a quantity describes, what is set for them, and what is measured: `where`, `by`, `at` and `of`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.binding import Binder
from mnarformula.formula.expressions import Apply, Constant, Expression, Fold, Read
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Ref, Values
from mnarformula.results.conditional_means import code_of, scores
from mnarformula.results.estimands import Estimand, subgroup_text
from mnarformula.results.evaluate import Rows, inputs, own_rows
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing, suggestion

# A numeric column with no more values than this can mark out a subgroup, such as an arm or a dose.
_FEW_VALUES = 10
# Each level of `by` is a quantity of its own, so more than this is a slip, such as an id or a measurement.
_MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class Population:
    """The rows that a statistic is taken over.

    Attributes
    ----------
    rows : ndarray of int
        The rows that are in it, or may be once their gaps are filled.
    condition : Expression or None
        Which of them are in it, if that depends on imputed values.
    settings : mapping of str to float
        The covariates that are set on every row.
    arm : mapping of str to float
        Under a pattern mixture or `until`, the settings that also pick out whose drop-out or survival counts.
    """

    rows: np.ndarray
    condition: Expression | None
    settings: Mapping[str, float]
    arm: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Outcome:
    """A number on each row: a variable's value, an indicator of one of its levels, or an expression."""

    expression: Expression
    trials: np.ndarray | None = None

    def __call__(self, view: Rows) -> np.ndarray:
        """Evaluate it, as draws by rows; with one draw if it is the same in all."""
        with np.errstate(all="ignore"):
            values = np.atleast_2d(self.expression(view.read))
        return values if self.trials is None else values / self.trials[view.rows]


def outcomes_of(spec: Spec) -> list[SubModel]:
    """List the sub-models whose values follow from the covariates: the response's, then the auxiliaries'."""
    return [spec.interest, *spec.auxiliaries]


def outcome_of(built: Built, quantity: Estimand) -> Outcome:
    """Work out what a quantity measures."""
    spec, interest = built.spec, built.spec.interest
    name = interest.response if quantity.of is None else quantity.of
    if name not in spec.panel.variables:
        if quantity.category is not None:
            raise MnarError("`category` is for a factor, so it cannot go with an expression in `of`.")
        return Outcome(_expression(built, name, "of"))
    variable, read, is_response = spec.panel.variables[name], Read(Ref(name)), name == interest.response
    if quantity.category is not None:
        return Outcome(_equals(name, code_of(spec, name, quantity.category)))
    if is_response and interest.family.binary:
        return Outcome(Apply(lambda raw: np.round(interest.to_line(raw)), (read,), indicator=True))
    if variable.levels is None:
        return Outcome(read, interest.trials if is_response else None)
    if not is_response and len(variable.levels) == 2 and scores(variable.levels)[1] == 1:
        return Outcome(_equals(name, 1.0))
    numbers = scores(variable.levels)
    if not (is_response or variable.ordered or tuple(numbers) == variable.levels):
        raise MnarError(f"{name!r} is a factor, so pass `category` as one of {listing(variable.levels, 12)}.")

    def scored(codes: Values) -> Values:
        return np.interp(codes, np.arange(len(numbers)), numbers)

    return Outcome(Apply(scored, (read,)))


def _equals(name: str, code: float) -> Expression:
    return Apply(Fold(("==",)), (Read(Ref(name)), Constant(code)), indicator=True)


def _expression(built: Built, text: str, argument: str) -> Expression:
    """Bind the text of `of` or `where` to the model's variables."""
    panel = built.spec.panel
    _require_modelled(built, text, argument)
    formula = parse(f"0 + I({text})")
    if len(formula.terms) != 1 or len(formula.terms[0]) != 1 or not formula.names:
        raise MnarError(f"`{argument}` must be one expression of the model's variables, not {text!r}.")
    for name in formula.names:
        _require_modelled(built, name, argument)
    rows = np.flatnonzero(~panel.external)
    binder = Binder(
        formula.source,
        {name: variable.levels for name, variable in panel.variables.items()},
        lambda ref: panel.read(ref, rows),
        ordered=[name for name, variable in panel.variables.items() if variable.ordered],
    )
    expression = binder.number(formula.terms[0][0])
    with binder.blaming(formula.terms[0][0]):
        values = binder.observe(expression)
    if argument == "where" and not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise MnarError(f'`where` must be a condition, such as "age > 40", but {text!r} is a number.')
    return expression


def _require_modelled(built: Built, name: str, argument: str) -> None:
    if name in built.definition.data.columns and name not in built.spec.panel.variables:
        raise MnarError(
            f"`{argument}` names {name!r}, which is not in the model, so the imputations take no account of "
            f"it. Add it to the formula, or pass auxiliary=[{name!r}]."
        )


def levels_of(built: Built, name: str) -> list[Any]:
    """List the levels of a `by` variable that somebody has."""
    spec = built.spec
    _require_modelled(built, name, "by")
    if name not in spec.panel.variables:
        raise MnarError(
            f"`by` must name a variable of the model, not {name!r}.{suggestion(name, built.columns)}"
        )
    variable = spec.panel.variables[name]
    values = variable.by_row[own_rows(spec, spec.interest)]
    codes = np.unique(values[~np.isnan(values)])
    measured = any(each.response == name and each.family.continuous for each in spec.submodels)
    if len(codes) > _MOST_LEVELS or (measured and np.isnan(values).any()):
        raise MnarError(
            f"`by` needs a variable with at most {_MOST_LEVELS} levels, which {name!r} is not. Pick out a "
            "range of it with `where`."
        )
    if variable.levels is None:
        return [int(code) if code.is_integer() else code for code in codes.tolist()]
    return [variable.levels[int(code)] for code in codes]


def population_of(
    built: Built, quantity: Estimand, outcome: Outcome, contrasted: Mapping[str, Any]
) -> Population:
    """Work out a quantity's population; `contrasted` holds a contrast's column and one of its two values."""
    spec, panel = built.spec, built.spec.panel
    at = {**(quantity.at or {}), **contrasted}
    population = _set_at(built, at, outcome, next(iter(contrasted), None))
    rows, condition = population.rows, _condition(built, quantity)
    refs = outcome.expression.refs | (condition.refs if condition else frozenset())
    for ref in refs:
        rows = rows[panel.rows_of(ref, rows) >= 0]
    if outcome.trials is not None:
        rows = rows[outcome.trials[rows] > 0]
    if condition is not None:
        later = {ref.name for ref in condition.refs if not ref.lag and not ref.first}
        later &= {submodel.response for submodel in outcomes_of(spec)}
        if population.settings and spec.interest.response in later:
            raise MnarError(
                f"A subgroup that is picked by the response would change with {listing(population.settings)}. "
                "Pick it by covariates."
            )
        with np.errstate(all="ignore"):
            chosen = condition(lambda ref: panel.read(ref, rows))
        rows, condition = rows[chosen != 0], condition if np.isnan(chosen).any() else None
    if not len(rows):
        raise MnarError(f"The model has no rows {subgroup_text(quantity) or 'for this quantity'}.")
    if all(panel.variables[ref.name].varies_by in ("person", "cluster") for ref in refs):
        rows = rows[np.unique(panel.person[rows], return_index=True)[1]]  # each person counts once
    require_imputed(spec, refs, rows)
    in_arm = np.all([panel.read(Ref(name), rows) == code for name, code in population.arm.items()], axis=0)
    if not in_arm.any():
        among = subgroup_text(quantity) or "in the data"
        raise MnarError(f"Nobody {among} has {at}, so the share of them who drop out is unknown.")
    return replace(population, rows=rows, condition=condition)


def _condition(built: Built, quantity: Estimand) -> Expression | None:
    conditions = [] if quantity.where is None else [_expression(built, quantity.where, "where")]
    if isinstance(quantity.by, tuple):
        name, level = quantity.by
        if name not in built.spec.panel.variables:
            raise MnarError(f"`by` names {name!r}, which is not in the model.")
        conditions.append(_equals(name, code_of(built.spec, name, level)))
    if len(conditions) == 2:
        return Apply(Fold(("&",)), tuple(conditions), indicator=True)
    return conditions[0] if conditions else None


def require_imputed(spec: Spec, refs: frozenset[Ref], rows: np.ndarray) -> None:
    """Refuse variables that are missing on some of `rows`, unless the model imputes them there."""
    for ref in refs:
        variable = spec.panel.variables[ref.name]
        available = ~np.isnan(variable.values)
        for submodel in spec.submodels:
            if submodel.response == ref.name:
                available[variable.slot[submodel.rows]] = True
        if gaps := int((~available[spec.panel.slots_of(ref, rows)]).sum()):
            raise MnarError(
                f"{ref.name!r} is missing on {gaps:,} of this quantity's rows, where the model does not "
                "impute it. Pick the rows that have it with `at` or `where`."
            )


def _set_at(built: Built, at: Mapping[str, Any], outcome: Outcome, contrasted: str | None) -> Population:
    """Work out which rows `at` picks, which covariates it sets, and whose drop-out then counts."""
    spec, mixture = built.spec, built.pattern_mixture
    measured = {ref.name for ref in outcome.expression.refs}
    models = outcomes_of(spec) if measured - {spec.interest.response} else [spec.interest]
    read = {ref.name for submodel in models for ref in inputs(submodel.all_predictors)}
    read -= {submodel.response for submodel in models} - {
        ref.name for ref in inputs(spec.interest.all_predictors)
    }
    arms = () if mixture is None else (mixture.shift_column, mixture.reference and mixture.reference[0])
    allowed = sorted(read | {name for name in (built.ledger.time, *arms) if name})
    # Who is in an arm matters if their own drop-out, or their own survival, moves its mean.
    by_membership = mixture is not None or built.definition.until is not None
    rows, settings, arm = own_rows(spec, spec.interest), {}, {}
    for name, value in at.items():
        if name not in allowed:
            hint = suggestion(name, allowed) or f" Its covariates are {listing(allowed, 12) or 'none'}."
            raise MnarError(f"{name!r} is not a covariate of the model of interest.{hint}")
        variable, code = spec.panel.variables[name], code_of(spec, name, value)
        here = np.isclose(variable.by_row[rows], code, rtol=1e-9, atol=0)
        if by_membership:
            picks_wave = variable.varies_by == "wave"
        else:
            picks_wave = name == built.ledger.time and (
                name not in read or (name != contrasted and here.any())
            )
        if picks_wave:
            _require(here, spec, name, value)
            rows = rows[here]
            continue
        settings[name] = code
        if variable.levels is None and name in parse(built.definition.formula).as_factor:
            _require(variable.values == code, spec, name, value)
        if by_membership:
            distinct = np.unique(variable.values[~np.isnan(variable.values)])
            if variable.levels or name in arms or (len(distinct) <= _FEW_VALUES and code in distinct):
                arm[name] = code
    if settings and not measured & {submodel.response for submodel in outcomes_of(spec)}:
        raise MnarError(
            f"Setting {listing(settings)} changes the response and the auxiliaries, but not the covariate "
            f"{listing(sorted(measured))}. To describe a subgroup, use `where` or `by`."
        )
    return Population(rows, None, settings, arm)


def _require(matches: np.ndarray, spec: Spec, name: str, value: Any) -> None:
    if not matches.any():
        variable = spec.panel.variables[name]
        known = variable.levels or np.unique(variable.values[~np.isnan(variable.values)]).tolist()
        raise MnarError(
            f"The model of interest has no row where {name!r} is {value!r}. It takes {listing(known, 12)}."
        )
