"""From a `Grid` to its plots."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnarformula.display.naming import delta_units, describe, null_if_near
from mnarformula.display.plots.cells import Cells, short
from mnarformula.display.plots.contour import contour
from mnarformula.display.plots.trellis import trellis
from mnarformula.errors import MnarError
from mnarformula.inputs import finite_number, is_finite, name_list
from mnarformula.results.compare import scale_of
from mnarformula.results.pattern_mixture import shift_means
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import find_quantity, no_effect
from mnarformula.sensitivity.arguments import name_of_zero
from mnarformula.sensitivity.cells import distance_from_zero, find_cell, resolve
from mnarformula.sensitivity.protocols import GridLike
from mnarformula.sensitivity.reference_based import pairs
from mnarformula.wording import listing

SCORES = ("mse", "crps")
_PIECE = re.compile(r"pw\((.+?)(?:, [-+.e\d]+)+\)\[[^\[\]]*?[\])]\]?")
_MOST_CORNERS = 4


def plot_grid(
    grid: GridLike,
    quantity: str | Sequence[str] | None,
    x: str | None,
    at: Mapping[str, float] | None,
    null: float | None,
    ax: Axes | None,
) -> Axes | Figure:
    """Draw the trellis; see `Grid.plot`."""
    names = name_list(quantity, "quantity") or list(grid.quantities)
    shown = [_held(grid, _estimates(grid, name, null), at) for name in names]
    return trellis(shown, None if x is None else resolve(x, grid.deltas), ax)


def plot_contour(
    grid: GridLike,
    quantity: str | None,
    *,
    fits: Mapping[str, FitLike] | FitLike | None = None,
    truth: pd.Series | None = None,
    plausible: GridLike | None = None,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, float] | None = None,
    null: float | None = None,
    levels: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the contours of a quantity or of a hold-out score; see `Grid.plot_contour`."""
    if quantity is None:
        quantity = "mse" if truth is not None else only_quantity(grid.quantities)
    if quantity in SCORES and quantity not in grid.quantities:
        cells = _scores(grid, quantity, truth)
    else:
        cells = _estimates(grid, quantity, null)
    cells = _held(grid, cells, at)
    asked = [None if label is None else resolve(label, grid.deltas) for label in (x, y)]
    spare = iter(label for label in cells.varying if label not in asked)
    x, y = (label or next(spare, None) for label in asked)
    if x is None or y is None or x == y or not {x, y} <= set(cells.varying):
        raise MnarError(
            f"A contour plot needs two deltas that vary, and here {listing(cells.varying) or 'none'} "
            f"{'do' if len(cells.varying) > 1 else 'does'}. Use plot() for one."
        )
    if rest := list(spare):
        values = cells.deltas[rest].to_numpy()
        cells = cells.holding(
            dict(zip(rest, values[np.argmin(distance_from_zero(values, values))], strict=True))
        )
    named: Any = {"fitted model": fits} if hasattr(fits, "posterior") else fits or {}
    if not isinstance(named, Mapping) or not all(hasattr(fit, "posterior") for fit in named.values()):
        raise MnarError('`fits` must be a Fit or a dict of names to fits, such as {"base": fit}.')
    marks = {name: position(grid, fit, x, y) for name, fit in named.items()}
    if lost := [name for name, mark in marks.items() if mark is None]:
        raise MnarError(
            f"{listing(lost)} cannot be marked: it needs this grid's deltas, or a linear form of them."
        )
    chosen = None
    if plausible is not None and len(plausible) < len(grid):
        chosen = cells.deltas.merge(plausible.cells)[[x, y]].to_numpy()
    return contour(cells, x, y, marks=marks, plausible=chosen, levels=levels, ax=ax)  # type: ignore[arg-type]


def position(grid: GridLike, fit: FitLike, *labels: str) -> tuple[float, ...] | None:
    """Place a fit by its deltas' posterior means; a straight line has the same slope in each piece."""
    spec, mixture = fit.model.spec, fit.model.pattern_mixture
    values = {label: float(fit.posterior.flat[:, spec.position[label]].mean()) for label in spec.deltas}
    links = [
        {each.name: each.family.link.name for each in model.spec.missingness}
        for model in (fit.model, grid.model)
    ]
    if mixture is not None:
        own = grid.model.pattern_mixture
        if own is None or replace(own, shift=0) != replace(mixture, shift=0):
            return None
        # A shift is in the predictor's units, which another transform or link changes.
        values = (
            shift_means(spec, mixture, fit.posterior)
            if scale_of(spec.interest) == scale_of(grid.model.spec.interest)
            else {}
        )
    elif any(links[1].get(name, link) != link for name, link in links[0].items()):
        return None
    found = [values.get(label, values.get(_PIECE.sub(r"\1", label))) for label in labels]
    return None if None in found else tuple(found)  # type: ignore[arg-type]


def cell_fits(grid: GridLike, cells: Sequence[Any] | None = None) -> dict[str, FitLike]:
    """Name the fits of some cells; by default the corners and the cell nearest MAR, if they passed."""
    table = grid.cells
    if cells is None:
        passed = table[~grid.failed]
        if passed.empty:
            raise MnarError("Every cell failed its checks; `diagnose()` says why.")
        nearest = passed.index[np.argmin(distance_from_zero(passed.to_numpy(), table.to_numpy()))]
        corners = passed.index[((passed == passed.min()) | (passed == passed.max())).all(axis=1)]
        picked = np.linspace(0, len(corners) - 1, min(len(corners), _MOST_CORNERS)).astype(int)
        places = [nearest, *corners[picked]]
    else:
        places = [find_cell(table, values) for values in cells]
        if not places:
            raise MnarError("`cells` must list at least one cell.")
    return {
        cell_name(grid, table.loc[place]): grid.fit_at(table.loc[place]) for place in dict.fromkeys(places)
    }


def cell_name(grid: GridLike, values: pd.Series) -> str:
    """Name a cell by its deltas, in the grid's order."""
    numbers = [values[label] for label in grid.deltas]
    listed = ", ".join(map(short, numbers))
    name = f"δ = ({listed})" if len(numbers) > 1 else f"δ = {listed}"
    return f"{name}, MAR" if not any(numbers) and name_of_zero(grid.model, grid.deltas) == "MAR" else name


def cell_key(grid: GridLike) -> str:
    """Say which deltas a cell's name lists."""
    listed = ", ".join(grid.deltas)
    return f"δ = ({listed})" if len(grid.deltas) > 1 else f"δ = {listed}"


def has_surface(grid: GridLike) -> bool:
    """Whether two deltas vary, as contours need."""
    return bool((grid.cells.nunique() > 1).sum() > 1)


def only_quantity(quantities: Mapping[str, Any]) -> str:
    """Name the quantity when there is no choice, or only that between a contrast's two intervals."""
    if len(quantities) == 2 and (paired := pairs(quantities)):
        return next(iter(paired.values()))
    if len(quantities) > 1:
        raise MnarError(f"Name one quantity: {listing(quantities, 12)}.")
    return next(iter(quantities))


def _estimates(grid: GridLike, name: str, null: float | None) -> Cells:
    name, summary = find_quantity(grid.quantities, name), grid.summary()
    rows, quantity = summary[summary["quantity"] == name], grid.quantities[name]
    mean, lower, upper, failed = (rows[column].to_numpy() for column in ("mean", "lower", "upper", "failed"))
    null = null_if_near(no_effect(quantity), lower, upper) if null is None else finite_number(null, "null")
    label = describe(name, quantity, grid.model.spec)
    origin = name_of_zero(grid.model, grid.deltas)
    return Cells(grid.cells, mean, lower, upper, failed, label, null, origin, delta_units(grid.model))


def _scores(grid: GridLike, score: str, truth: pd.Series | None) -> Cells:
    if truth is None:
        raise MnarError(f"{score!r} is a hold-out score, so it needs `truth`, the responses recovered later.")
    table = grid.validate(truth)
    values = table[score].to_numpy(dtype=float)
    label = f"{score.upper()} of imputed {grid.model.spec.interest.response} against the recovered values"
    failed, origin = table["failed"].to_numpy(), name_of_zero(grid.model, grid.deltas)
    return Cells(grid.cells, values, values, values, failed, label, None, origin, delta_units(grid.model))


def _held(grid: GridLike, cells: Cells, at: Mapping[str, float] | None) -> Cells:
    if at is not None and not isinstance(at, Mapping):
        raise MnarError(f"`at` must map deltas to the values at which to hold them, not {at!r}.")
    for key, value in (at or {}).items():
        label = resolve(key, grid.deltas)
        known = np.unique(cells.deltas[label])
        if not is_finite(value) or not len((cells := cells.holding({label: value})).mean):
            raise MnarError(f"No cell has {label} = {value!r}. It takes {', '.join(map(short, known))}.")
    return cells
