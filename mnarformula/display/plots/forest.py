"""Forest plots: posterior means and 95% intervals, one row an estimate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mnarformula.display.plots.style import BLUE, GREY, literal, one_panel

ESTIMATE = "posterior mean and 95% interval"


def forest(
    table: pd.DataFrame,
    *,
    label: str = "",
    null: float | None = None,
    looks: Mapping[str, Mapping[str, str]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows of a summary from the top down.

    Parameters
    ----------
    table : DataFrame
        Has ``mean``, ``lower`` and ``upper``; its index names the rows.
    label : str
        What is estimated.
    null : float, optional
        Where to draw a line of no effect.
    looks : mapping, optional
        The ``marker``, ``color`` and ``markerfacecolor`` of the rows that stand out.
    """
    names = [literal(name, 38) for name in table.index]
    lines = max((name.count("\n") + 1 for name in names), default=1)
    ax = one_panel(ax, height=1.1 + (0.12 + 0.16 * lines) * len(table))
    for place, (name, row) in enumerate(table.iterrows()):
        look: dict[str, Any] = {"marker": "o", "color": BLUE, **(looks or {}).get(str(name), {})}
        ax.plot([row["lower"], row["upper"]], [place, place], color=look["color"], linewidth=1.6)
        ax.plot(row["mean"], place, markersize=5.5, **look)
    if null is not None:
        ax.axvline(null, color=GREY, linestyle=":", linewidth=1, zorder=0)
    ax.set_yticks(np.arange(len(table)), names)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=6)
    shown = "estimate and 95% interval" if "df" in table and table["df"].notna().any() else ESTIMATE
    ax.set_xlabel(literal(f"{label}\n{shown}" if label else shown, 48))
    return ax
