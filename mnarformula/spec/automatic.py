"""The right side of an automatic covariate model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mnarformula.formula.expressions import Indicators
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Design, Term
from mnarformula.spec.columns import dependencies, evaluate, moments, observed_on
from mnarformula.spec.drafts import ModelFrame

# A factor with more levels than this is an identifier, and would swamp the model.
_MOST_LEVELS = 50


def automatic_design(
    model_frame: ModelFrame, name: str, rows: np.ndarray, predictors: Mapping[str, str], history: str | None
) -> tuple[str, Design]:
    """Regress a variable on those `predictors` that its observed values can tell apart.

    Parameters
    ----------
    predictors : mapping of str to str
        Each candidate variable, and how a formula should write it.
    history : str or None
        The term for its own previous value, which comes first.

    Returns
    -------
    text, design
        The right side, for display and bound.
    """
    panel = model_frame.panel
    seen = rows[~np.isnan(model_frame.values(name, rows))]
    texts = [history] if history and _varies(panel.read(Ref(name, lag=1), seen)) else []
    averaged = False
    for other, text in predictors.items():
        variable = panel.variables[other]
        finer = model_frame.varies_within(Ref(other), name)
        values = variable.by_row[model_frame.own if finer else seen]
        usable = _varies(values) and not (finer and np.isnan(values).any())
        if usable and len(variable.levels or ()) <= _MOST_LEVELS:
            texts.append(f"first({text})" if other in model_frame.ledger.first_wave_only else text)
            averaged |= finer

    # A mean takes in all of a person's rows, and so all the levels on them.
    formula = parse(" + ".join(["1", *texts]))
    bound = model_frame.bind(formula, np.flatnonzero(model_frame.own) if averaged else rows, as_held=True)
    design = model_frame.at_level_of(bound, name)
    intercept, *terms = design.terms
    matrix = evaluate(terms, observed_on(model_frame.panel, seen), seen.size)
    keep = moments(matrix)[1] > 0
    keep[np.flatnonzero(keep)[list(dependencies(matrix[:, keep], constant=True))]] = False
    keep &= np.cumsum(keep) <= seen.size // 2

    kept, start = [], 0
    for term in terms:
        flags = keep[start : start + len(term.labels)]
        start += len(term.labels)
        if flags.any():
            kept.append(term if flags.all() else _some_levels(term, flags))
    shown = dict.fromkeys(
        f"mean({term.name})" if term.part_names[0] != term.name else term.name for term in kept
    )
    return " + ".join(shown) or "1", Design((intercept, *kept))


def _varies(values: np.ndarray) -> bool:
    return bool(moments(values[:, None])[1][0] > 0)


def _some_levels(term: Term, flags: np.ndarray) -> Term:
    """Keep some of a factor's columns; its other levels join the reference."""

    def chosen[T](items: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(item for item, flag in zip(items, flags, strict=True) if flag)

    (part,) = term.parts
    assert isinstance(part.expand, Indicators)
    part = replace(part, expand=Indicators(chosen(part.expand.values)), labels=chosen(part.labels))
    return replace(term, labels=chosen(term.labels), parts=(part,))
