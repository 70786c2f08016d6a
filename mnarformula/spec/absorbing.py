"""A level that nobody leaves: check the data against it, and settle the gaps that it decides."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.formula.terms import level_label
from mnarformula.spec.drafts import ModelFrame
from mnarformula.wording import listing


def absorbing_code(model_frame: ModelFrame, name: str, level: Any) -> int:
    """Find the value that stands for `level` in the panel."""
    variable = model_frame.panel.variables[name]
    if model_frame.ledger.time is None:
        raise MnarError(
            f"`absorbing` describes how {name!r} changes between waves. Pass id= and time= as well."
        )
    if variable.levels is not None:
        codes = {level_label(each): code for code, each in enumerate(variable.levels)}
    else:
        seen = np.unique(variable.values[~np.isnan(variable.values)])
        seen = np.array([0.0, 1.0]) if np.isin(seen, (0, 1)).all() else seen
        if seen.size != 2 or (seen % 1).any():
            raise MnarError(f"`absorbing` needs a factor or a 0/1 column. List {name!r} in `categorical`.")
        codes = {level_label(float(value)): int(value) for value in seen}
        level = int(level) if isinstance(level, bool | np.bool_) else level
    label = level_label(float(level) if isinstance(level, np.floating) else level)
    if label not in codes:
        raise MnarError(
            f"{name!r} has no level {level!r} to be absorbing. Its levels are {listing(codes, 12)}."
        )
    return codes[label]


def settle(model_frame: ModelFrame, name: str, code: int) -> np.ndarray:
    """Fill in the gaps whose value follows for certain, and return their slots."""
    panel, variable = model_frame.panel, model_frame.panel.variables[name]
    values = variable.by_row
    people = pd.Series(panel.person)
    reached = pd.Series(values == code).groupby(people).cummax().to_numpy()
    short = ~np.isnan(values) & (values != code)
    if (left := reached & short).any():
        who = panel.people[np.unique(panel.person[left])]
        level = code if variable.levels is None else variable.levels[code]
        raise MnarError(
            f"{name!r} leaves its absorbing level {level!r} for {model_frame.ledger.id} {listing(who)}. "
            "Correct those rows, or leave out `absorbing`."
        )
    settled = np.where(reached, code, values)
    others = np.unique(values[short])
    if others.size == 1 and len(variable.levels or "01") == 2:
        short_later = pd.Series(short)[::-1].groupby(people).cummax().to_numpy()[::-1]
        settled[short_later] = others[0]
    filled = variable.values.copy()
    filled[variable.slot] = settled
    model_frame.put(name, replace(variable, values=filled))
    return np.flatnonzero(np.isnan(variable.values) & ~np.isnan(filled))
