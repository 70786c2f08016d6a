"""Bind an automatic model's terms, leaving out the columns that its observed rows cannot estimate."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.binding import Constants
from mnarformula.formula.expressions import Columns, Indicators
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Ref, Values
from mnarformula.formula.terms import Design, Term
from mnarformula.spec.columns import dependencies, evaluate, moments, observed_on
from mnarformula.spec.drafts import ModelFrame


def bind_terms(
    model_frame: ModelFrame, name: str, rows: np.ndarray, terms: Sequence[str], constants: Constants
) -> Design:
    """Bind an intercept and `terms` for a model of `name`, less any that are undefined on `rows`."""
    panel = model_frame.panel

    def bound(texts: Sequence[str]) -> Design:
        formula = parse(" + ".join(["1", *texts]))
        shared = panel.variables[name].varies_by != "row"
        # A mean takes in all of a person's rows, and so all the levels on them.
        averaged = shared and any(model_frame.varies_within(Ref(each), name) for each in formula.names)
        on = np.flatnonzero(model_frame.own) if averaged else rows
        return model_frame.at_level_of(model_frame.bind(formula, on, constants=constants, as_held=True), name)

    with suppress(MnarError):
        return bound(terms)
    usable: list[str] = []
    for text in terms:
        with suppress(MnarError):
            bound([*usable, text])
            usable.append(text)
    return bound(usable)


def automatic_design(
    model_frame: ModelFrame, name: str, rows: np.ndarray, terms: Sequence[str], constants: Constants
) -> tuple[str, Design]:
    """Regress a variable on those columns of `terms` that its observed values can tell apart.

    Returns
    -------
    text, design
        The right side, for display and bound.
    """
    seen = rows[~np.isnan(model_frame.values(name, rows))]
    design = bind_terms(model_frame, name, rows, terms, constants)
    intercept, *common = design.terms
    matrix = evaluate(common, observed_on(model_frame.panel, seen), seen.size)
    keep = moments(matrix)[1] > 0
    keep[np.flatnonzero(keep)[list(dependencies(matrix[:, keep], constant=True))]] = False
    keep &= np.cumsum(keep) <= seen.size // 2

    kept, start = [], 0
    for term in common:
        flags = keep[start : start + len(term.labels)]
        start += len(term.labels)
        kept += [term] if flags.all() else _some_columns(term, flags)
    shown = [
        f"mean({term.name})" if term.part_names[0] == f"mean({term.labels[0]})" else term.name
        for term in kept
    ]
    for group in design.groups:
        effects = " + ".join("1" if term.name == "Intercept" else term.name for term in group.terms)
        shown.append(f"({'' if effects.startswith('1') else '0 + '}{effects}|{':'.join(group.factor)})")
    return " + ".join(dict.fromkeys(shown)) or "1", replace(design, terms=(intercept, *kept))


@dataclass(frozen=True)
class _OneColumn:
    expand: Callable[[Values], list[Values]]
    place: int

    def __call__(self, x: Values) -> list[Values]:
        return [self.expand(x)[self.place]]


def _some_columns(term: Term, flags: np.ndarray) -> list[Term]:
    """Make a term of each column that `flags` marks. A factor's other levels join the reference."""
    choices = product(*map(_each_column, term.parts))
    return [
        replace(term, labels=(label,), parts=parts)
        for label, parts, flag in zip(term.labels, choices, flags, strict=True)
        if flag
    ]


def _each_column(part: Columns) -> list[Columns]:
    if part.expand is None or not part.labels:
        return [part]
    return [
        replace(
            part,
            labels=(label,),
            expand=Indicators((part.expand.values[place],))
            if isinstance(part.expand, Indicators)
            else _OneColumn(part.expand, place),
        )
        for place, label in enumerate(part.labels)
    ]
