"""Draft the model of interest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError, warn
from mnarformula.families.base import Family
from mnarformula.formula.refs import Ref
from mnarformula.formula.response import bind_trials
from mnarformula.formula.terms import Design, level_label
from mnarformula.spec.columns import observed_on
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.statements import Statements
from mnarformula.wording import listing


def draft_interest(model_frame: ModelFrame, statements: Statements, family: Family) -> Draft:
    """Cover every row on which the formulas are defined."""
    definition, main, response = statements.definition, statements.main, statements.response
    if statements.sigma is not None and "sigma" not in family.auxiliary:
        raise MnarError(f"The {family.name} family has no sigma, so it cannot have a formula for it.")
    _choose_success(model_frame, statements, family)
    if family.ordinal:
        require_order(model_frame, response)

    everywhere = np.arange(model_frame.own.size)
    seen = ~np.isnan(model_frame.values(response, everywhere))
    extra = (model_frame.ledger.external_source == 0) & (definition.extra_data is not None)
    covered = model_frame.own | (extra & seen)
    trials = _trials(model_frame, statements, family, covered & seen)
    defined = everywhere if trials is None else everywhere[~np.isnan(trials)]

    constants = definition.constants or definition.resolved.constants

    def designs(rows: np.ndarray) -> list[Design]:
        return [
            model_frame.bind(formula, rows, constants=constants.get(part))
            for part, formula in zip(("mean", "sigma"), statements.interest, strict=False)
        ]

    rows = defined[covered[defined]]
    bound = designs(rows)
    refs = frozenset(ref for design in bound for ref in design.refs)
    _refuse_own_value(model_frame, refs, statements, rows)
    defined = model_frame.reachable(refs, defined)
    if (fewer := defined[covered[defined]]).size < rows.size:
        rows = fewer
        if not seen[rows].any():
            raise MnarError(f"The formula looks back further than any observed value of {response!r} allows.")
        bound = designs(rows)
    return Draft(
        name="",
        role="interest",
        formula="; ".join(formula.text for formula in statements.interest),
        response=response,
        transform=model_frame.bind_left(main, everywhere[covered], constants.get("response")),
        family=family,
        rows=rows,
        design=bound[0],
        sigma=bound[1] if len(bound) > 1 else None,
        trials=trials,
        spare=defined[~covered[defined]],
    )


def _refuse_own_value(
    model_frame: ModelFrame, refs: frozenset[Ref], statements: Statements, rows: np.ndarray
) -> None:
    response = statements.response
    for ref in refs:
        if ref.name == response and (model_frame.panel.rows_of(ref, rows) == rows).any():
            remedy = (
                "Put the baseline value in a column of its own, and leave out the first wave's rows."
                if ref.first
                else "Remove it, or use lag() for its previous value."
            )
            where = " at the first wave" if ref.first else ""
            formula = next(each for each in statements.interest if response in each.names)
            raise formula.error(response, f"The response {response!r} would predict itself{where}. {remedy}")


def _choose_success(model_frame: ModelFrame, statements: Statements, family: Family) -> None:
    """Honour ``y['yes'] ~ ...`` by making that level the second."""
    success, name = statements.main.success, statements.response
    if success is None:
        return
    variable = model_frame.panel.variables[name]
    labels = [level_label(level) for level in variable.levels or ()]
    if not family.binary or len(labels) != 2:
        raise MnarError(
            f"{name}[{success!r}] needs family='bernoulli' and a factor with two levels. "
            "Make a 0/1 column for the event, keeping NaN where it is unknown."
        )
    if success not in labels:
        raise MnarError(f"{name!r} has no level {success!r}. Its levels are {listing(labels)}.")
    if success == labels[0]:
        assert variable.levels is not None
        model_frame.put(name, replace(variable, values=1 - variable.values, levels=variable.levels[::-1]))
        model_frame.ledger = replace(
            model_frame.ledger,
            labels={**model_frame.ledger.labels, name: model_frame.ledger.labels[name][::-1]},
        )


def require_order(model_frame: ModelFrame, name: str) -> None:
    """Refuse or query an ordinal model of text, whose alphabetical order is seldom the true one."""
    levels = model_frame.panel.variables[name].levels or ()
    dtype = model_frame.frame[name].dtype
    if len(levels) <= 2 or not any(isinstance(level, str) for level in levels):
        return
    remedy = "Declare it with pd.Categorical(column, categories=[...], ordered=True)."
    if not isinstance(dtype, pd.CategoricalDtype):
        raise MnarError(
            f"An ordinal model needs the order of the levels of {name!r} ({listing(levels)}). {remedy}"
        )
    # read_spss and astype("category") sort by the alphabet.
    if not dtype.ordered and list(levels) == sorted(levels, key=str):
        warn(
            f"The ordinal model of {name!r} takes the alphabet's order for the true one: "
            f"{listing(levels, 12)}. {remedy}"
        )


def _trials(
    model_frame: ModelFrame, statements: Statements, family: Family, needed: np.ndarray
) -> np.ndarray | None:
    everywhere = np.arange(needed.size)
    names = model_frame.names(everywhere)
    trials = bind_trials(statements.main, observed_on(model_frame.panel, everywhere), rows=names)
    if (trials is None) == family.has_trials:
        raise MnarError(
            "The binomial family, and no other, takes a left side such as p(successes, trials) or "
            "cbind(successes, failures). For a 0/1 response use family='bernoulli'."
        )
    if trials is not None and (unknown := needed & np.isnan(trials)).any():
        raise MnarError(
            f"The number of trials is missing in {names.first(unknown)} where {statements.response!r} is "
            "observed. Trials are never imputed: fill them in, or set the successes there to NaN."
        )
    return trials
