"""Estimates against one delta, in a panel for each value of the others: the paper's Figure 3."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mnarformula.display.plots.cells import FAILED, FAILED_LOOK, ORIGIN_LOOK, Cells, short
from mnarformula.display.plots.forest import ESTIMATE
from mnarformula.display.plots.style import (
    BLUE,
    GREY,
    figure_legend,
    legend,
    literal,
    new_figure,
    one_panel,
    panels,
)
from mnarformula.errors import MnarError
from mnarformula.limits import MAX_PANELS

_MOST_COLUMNS, _MOST_SLICES = 9, 81
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def trellis(quantities: Sequence[Cells], x: str | None = None, ax: Axes | None = None) -> Axes | Figure:
    """Plot quantities that share their cells; give the axes if one panel is enough, or else the figure."""
    first = quantities[0]
    x = x or (first.varying or list(first.deltas))[0]
    others = [label for label in first.varying if label != x]
    if not others and len(quantities) == 1:
        ax = one_panel(ax, 7.6, 4.0)
        legend(ax, _labelled_panel(ax, first, x, joined=True))
        return ax
    if ax is not None:
        raise MnarError(
            "This plot has several panels, so it cannot take ax=. Name one quantity, and hold all the deltas "
            "but one with at={label: value}."
        )
    slices = first.deltas[others].drop_duplicates().sort_values(others).to_dict("records") if others else []
    # Scattered cells, or very many slices, make a poor trellis: show every cell against each delta instead.
    sliced = 0 < len(slices) <= min(_MOST_SLICES, 0.75 * len(first.deltas))
    if (count := len(quantities) * (len(slices) if sliced else 1 + len(others))) > MAX_PANELS:
        raise MnarError(
            f"This plot would have {count:,} panels; the limit is {MAX_PANELS}. Name fewer quantities."
        )
    if not sliced:
        shown = [(cells, label) for cells in quantities for label in (x, *others)]
        figure, axes = panels(len(shown), columns=min(len(others) + 1, 4) if others else 3)
        entries: dict[str, Any] = {}
        for each, (cells, label) in zip(axes, shown, strict=True):
            entries |= _labelled_panel(each, cells, label, joined=not others)
        figure_legend(figure, entries)
        return figure
    return _sliced(quantities, x, others, slices)


def _sliced(quantities: Sequence[Cells], x: str, others: list[str], slices: Sequence[Any]) -> Figure:
    deltas = quantities[0].deltas
    symbols = {label: f"δ{place}".translate(_SUBSCRIPTS) for place, label in enumerate(deltas, 1)}
    widest = deltas[others[-1]].nunique() if len(others) > 1 else len(slices)
    columns = math.ceil(widest / math.ceil(widest / _MOST_COLUMNS))
    rows = math.ceil(len(slices) / columns)
    height = (3.0 if rows * len(quantities) == 1 else 1.9) + 0.16 * len(others)
    figure = new_figure(max(6.8, 1.0 + 1.05 * columns), 1.1 + height * rows * len(quantities))
    entries: dict[str, Any] = {}
    for block, cells in enumerate(quantities):
        first: Axes | None = None
        for place, held in enumerate(slices):
            position = block * rows * columns + place + 1
            ax = figure.add_subplot(rows * len(quantities), columns, position, sharex=first, sharey=first)
            first = first or ax
            entries |= _panel(ax, cells.holding(held), x, joined=True)
            ax.set_title("\n".join(f"{symbols[label]} = {short(held[label])}" for label in others), size=9)
            ax.tick_params(labelleft=place % columns == 0, labelsize=8)
            if deltas[x].nunique() <= 3:
                ax.set_xticks(values := np.unique(deltas[x]), [short(value) for value in values])
            else:
                ax.locator_params(axis="x", nbins=3 if columns > 5 else 4)
            ax.margins(x=0.12)
            ax.grid(axis="y", color="#EBEBEB")
            ax.set_axisbelow(True)
            if place % columns == 0:
                ax.set_ylabel(_quantity_axis(cells, 26))
    key = ";  ".join(f"{symbols[label]} is {label}" for label in others)
    along = quantities[0].axis(x, 70)
    figure.supxlabel(f"{symbols[x]}: {along}\n{literal(key, 80)}", size="medium")
    figure_legend(figure, entries)
    return figure


def _quantity_axis(cells: Cells, width: int) -> str:
    """Label the estimates' axis, breaking a long label between the name and the units."""
    return literal(cells.label.replace(": ", ":\n", len(cells.label) > width), width)


def _labelled_panel(ax: Axes, cells: Cells, x: str, *, joined: bool) -> dict[str, Any]:
    ax.set_xlabel(cells.axis(x, 40))
    ax.set_ylabel(_quantity_axis(cells, 32))
    return _panel(ax, cells, x, joined=joined)


def _panel(ax: Axes, cells: Cells, x: str, *, joined: bool) -> dict[str, Any]:
    """Draw the cells against `x`, and give the legend's entries."""
    at = cells.deltas[x].to_numpy()
    order = np.argsort(at)
    look: dict[str, Any] = {"color": BLUE, "marker": "o", "ms": 3, "lw": 1.2, "ls": "-" if joined else ""}
    ax.vlines(at, cells.lower, cells.upper, color=BLUE, linewidth=1, alpha=0.6)
    entries: dict[str, Any] = {ESTIMATE: ax.plot(at[order], cells.mean[order], **look)[0]}
    if cells.null is not None:
        entries[f"no effect ({cells.null:g})"] = ax.axhline(
            cells.null, color=GREY, linestyle=":", linewidth=1.2
        )
    if cells.at_origin.any():
        entries[cells.origin] = ax.plot(at[cells.at_origin], cells.mean[cells.at_origin], **ORIGIN_LOOK)[0]
    if cells.failed.any():
        estimated = np.isfinite(cells.mean)
        ax.plot(at[cells.failed & estimated], cells.mean[cells.failed & estimated], **FAILED_LOOK)
        # A cell with no estimate at all is marked at the foot of the panel.
        blank = at[cells.failed & ~estimated]
        ax.plot(blank, np.full(len(blank), 0.04), transform=ax.get_xaxis_transform(), **FAILED_LOOK)
        entries[FAILED] = Line2D([], [], **FAILED_LOOK)
    return entries
