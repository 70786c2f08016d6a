"""Decide which variables come before the response in the joint model, and which come after it."""

from collections.abc import Iterable, Sequence

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import Formula
from mnarformula.formula.parser.tree import Call
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import GroupTerm
from mnarformula.spec.columns import dependencies
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.missingness import is_delta
from mnarformula.spec.resolved import Roles
from mnarformula.spec.statements import Statements
from mnarformula.wording import listing

# An auxiliary factor needs a regression for each level, so one with more is an identifier.
_MOST_LEVELS = 50
# So many rows do not follow an exact rule by chance.
_WITNESSES = 10


def assign_roles(
    model_frame: ModelFrame, statements: Statements, interest: Draft, missingness: Sequence[Draft]
) -> Roles:
    """Give each variable its role, from the formulas that name it."""
    ledger, variables = model_frame.ledger, model_frame.panel.variables
    asked = statements.auxiliaries
    of_interest = {name for each in statements.interest for name in (*each.names, *each.group_names)}
    of_interest.update(statements.main.left_names)
    layout = {ledger.id, ledger.time, *statements.groups}
    layout |= {name for name in statements.predictors if variables[name].varies_by == "wave"}
    for name in asked:
        if name in of_interest:
            raise MnarError(
                f"{name!r} is in the model of interest, so it cannot be an auxiliary variable too. It informs "
                "every imputation already; take it out of `auxiliary`."
            )
        if name in layout:
            raise MnarError(
                f"{name!r} is an id, a group, or the same for everyone at a wave, so it cannot be an auxiliary "
                "variable. To let it predict the response, put it in the model of interest."
            )

    imputed = {each.name: each for each in statements.imputations if each.name not in asked}
    for imputation in imputed.values():
        for name in set(asked).intersection(imputation.formula.names):
            raise MnarError(
                f"The `impute` formula for {imputation.name!r} reads the auxiliary variable {name!r}, which "
                f"closes a cycle. Remove it from that formula: as an auxiliary it informs {imputation.name!r} "
                "anyway."
            )

    def with_imputation_inputs(names: Iterable[str | None]) -> set[str | None]:
        found = set(names)
        while more := {n for name in imputed if name in found for n in imputed[name].formula.names} - found:
            found |= more
        return found

    beside_deltas: set[str] = set()
    without_deltas: set[str] = set()
    for selection, draft in zip(statements.selections, missingness, strict=True):
        has_delta = any(is_delta(model_frame, draft, term) for term in draft.design.terms)
        read = set(statements.columns_of(selection.formula)) - {selection.subject}
        (beside_deltas if has_delta else without_deltas).update(read)

    covariates = with_imputation_inputs(of_interest | layout)
    outside = with_imputation_inputs((beside_deltas - without_deltas).difference(asked) | imputed.keys())
    outside -= covariates
    candidates = [name for name in statements.predictors if name not in {*covariates, *outside, *asked}]
    written = {each.name: each.formula for each in statements.imputations if each.name in asked}
    # What the complete variables already determine adds nothing, and needs no model.
    known = [name for name in statements.predictors if name in covariates or name in asked]
    known = [name for name in known if name not in (ledger.id, *statements.groups)]
    unasked: list[str] = []
    unmodelled: set[str] = set()
    for name in sorted(candidates, key=lambda name: -np.unique(variables[name].values).size):
        if _follows_from(model_frame, name, [*known, *unasked]):
            continue
        if _is_baseline(model_frame, interest, name) and not np.isnan(variables[name].values).any():
            continue
        if _obstacle(model_frame, interest, name):
            unmodelled.add(name)
        else:
            unasked.append(name)
    unasked.sort(key=candidates.index)
    for name in asked:
        if np.nanmin(variables[name].values) == np.nanmax(variables[name].values):
            raise MnarError(f"Every observed value of {name!r} is the same, so there is nothing to model.")
        if name in written:
            continue
        if obstacle := _obstacle(model_frame, interest, name):
            raise MnarError(f"{name!r} cannot be an auxiliary variable: {obstacle}")
        if sources := _follows_from(model_frame, name, [each for each in known if each in covariates]):
            raise MnarError(
                f"{name!r} follows exactly from {listing(sources)}, so as an auxiliary variable it adds nothing. "
                "Take it out of `auxiliary`; if it should predict the response, put it in the model of interest."
            )
    outside |= unmodelled
    informative = {interest.response, *asked, *unasked}
    detached = {
        name
        for name, formula in written.items()
        if (informative - {name}).isdisjoint(formula.names) and not _reads_group_effect(formula)
    }

    def in_order(names: set[str] | set[str | None]) -> tuple[str, ...]:
        return tuple(name for name in statements.predictors if name in names)

    return Roles(
        covariates=in_order(covariates),
        outside=in_order(outside),
        auxiliaries=(*unasked, *asked),
        unasked=tuple(unasked),
        exclusions=in_order(outside & beside_deltas),
        unmodelled=in_order(unmodelled),
        unrelated=in_order((covariates | outside | detached) - of_interest - layout),
    )


def _reads_group_effect(formula: Formula) -> bool:
    return any(isinstance(node, Call) and node.function == "ranef" for node in formula.right.walk())


def shared_groups(model_frame: ModelFrame, interest: Draft, name: str) -> list[GroupTerm]:
    """List the group terms of the model of interest that each value of the variable `name` belongs to."""
    return [
        group
        for group in ([] if interest.family.nominal else interest.design.groups)
        if not any(model_frame.varies_within(Ref(column), name) for column in group.factor)
    ]


def _obstacle(model_frame: ModelFrame, interest: Draft, name: str) -> str:
    """Say why a variable cannot have an automatic model given the response, if it cannot."""
    variable = model_frame.panel.variables[name]
    if len(variable.levels or ()) > _MOST_LEVELS:
        return (
            f"it has {len(variable.levels or ()):,} levels, and the limit is {_MOST_LEVELS}. Merge levels, or "
            f"add (1|{name}) to the model of interest."
        )
    if _is_baseline(model_frame, interest, name):
        return (
            f"it restates the first value of {interest.response!r}. Write first({interest.response}) for it."
        )
    by_waves = variable.varies_by == "person" and model_frame.ledger.time is not None
    is_coarser = model_frame.varies_within(Ref(interest.response), name)
    if is_coarser and not by_waves and not shared_groups(model_frame, interest, name):
        return (
            f"it has one value a {variable.varies_by}, and the model of interest has no effect of the "
            f"{variable.varies_by} for it to depend on. Add a group term such as (1|g)."
        )
    return ""


def _is_baseline(model_frame: ModelFrame, interest: Draft, name: str) -> bool:
    """Whether a person's single value restates their first response."""
    if model_frame.ledger.time is None or model_frame.panel.variables[name].varies_by != "person":
        return False
    rows = np.flatnonzero(model_frame.own & model_frame.leading_rows(name))
    first = model_frame.panel.read(Ref(interest.response, first=True), rows)
    pairs = np.column_stack([first, model_frame.values(name, rows)])
    return int(np.isfinite(pairs).all(axis=1).sum()) >= _WITNESSES and dependencies(pairs, True).get(1) == [0]


def _follows_from(model_frame: ModelFrame, name: str, others: Sequence[str]) -> list[str]:
    """Find complete variables among `others` that determine a complete one, as age does an age band."""
    rows = np.flatnonzero(model_frame.own & model_frame.leading_rows(name))
    values = model_frame.values(name, rows)
    if np.isnan(values).any():
        return []
    complete = {
        other: column
        for other in others
        if not np.isnan(column := model_frame.values(other, rows)).any()
        and not model_frame.varies_within(Ref(other), name)
    }
    steps = np.unique(values).size
    for other, column in complete.items():
        order = np.argsort(column)
        tied, change = np.diff(column[order]) == 0, np.sign(np.diff(values[order]))
        if change[tied].any():
            continue
        # Without ties anything is a function of anything, unless it rises and falls hardly at all.
        turns = np.count_nonzero(np.diff(change[change != 0]))
        rarest = rows.size if steps > 2 else np.unique(values, return_counts=True)[1].min()
        if tied.sum() >= max(_WITNESSES, rows.size / 2) or (turns <= 1 and rarest >= _WITNESSES):
            return [other]
    numbers = [other for other in complete if model_frame.panel.variables[other].levels is None]
    matrix = np.column_stack([*(complete[other] for other in numbers), values])
    if rows.size < len(numbers) + _WITNESSES:
        return []
    return [numbers[place] for place in dependencies(matrix, True).get(len(numbers), [])]
