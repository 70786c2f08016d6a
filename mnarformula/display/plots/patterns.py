"""The table and the plot of what is missing."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from mnarformula.data.frames import as_frame
from mnarformula.data.patterns import STATES, Tally, tally_frame
from mnarformula.display.plots.style import BLUE, GREY, PALE, legend, literal, one_panel
from mnarformula.inputs import whole_number

_COLOURS = (PALE, BLUE, "white")
_MOST_CELLS = 48


class Patterns(pd.DataFrame):
    """A DataFrame with one row a pattern of missingness, commonest first; made by `patterns`."""

    _metadata = ["_tally"]  # noqa: RUF012
    _tally: Tally

    def by_variable(self) -> pd.DataFrame:
        """Count the observed and missing values of each incomplete variable at each wave."""
        return self._tally.by_variable()

    def plot(self, top: int = 15, ax: Axes | None = None) -> Axes:
        """Draw the commonest patterns.

        Parameters
        ----------
        top : int
            How many patterns to draw.
        ax : matplotlib.axes.Axes, optional
            Where to draw them.
        """
        return plot_patterns(self._tally, top, ax)


def patterns(
    data: Any,
    id: str | None = None,
    time: str | None = None,
    *,
    columns: str | Iterable[str] | None = None,
    waves: Iterable[Any] | None = None,
    entry: str | None = None,
) -> Patterns:
    """Tabulate what is missing, and for how many people; ``.plot()`` draws it.

    Parameters
    ----------
    data : pandas or Polars DataFrame
        In long format.
    id, time : str, optional
        With both, a pattern covers all of a person's waves, and an absent row is a missing wave.
        Otherwise it covers one row.
    columns : str or list of str, optional
        The columns to look at; by default, all.
    waves, entry : optional
        As for `Model`. Unscheduled visits are not counted.

    Returns
    -------
    Patterns
        A DataFrame with one row a pattern. Each incomplete variable has a column for each wave, such as
        ``hpay[2]``, or just one if it is constant within people. Then come ``people`` (or ``rows``) and
        ``share``. It also has ``plot()`` and ``by_variable()``.

    Examples
    --------
    >>> import mnarformula as mf
    >>> found = mf.patterns(mf.simulate_trial(seed=1), id="id", time="week")
    >>> int(found["people"].sum())
    367
    """
    tally = tally_frame(as_frame(data), id, time, columns, waves, entry)
    found = Patterns(tally.table())
    found._tally = tally
    return found


def plot_patterns(tally: Tally, top: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a grid with one row a pattern and one column a variable at a wave."""
    top = whole_number(top, "top")
    total = tally.counts.sum()
    if not tally.cells:
        ax = one_panel(ax, 5.0, 1.2)
        ax.text(
            0.5, 0.5, f"Nothing is missing for any of the {total:,} {tally.unit}.", ha="center", va="center"
        )
        ax.set_axis_off()
        return ax

    share = tally.by_variable()["share_missing"].to_numpy()
    shown = np.sort(np.argsort(-share, kind="stable")[:_MOST_CELLS])
    states, counts = tally.states[:top, shown], tally.counts[:top]
    names = [literal(tally.cells[cell], 28) for cell in shown]
    longest = max(len(line) for name in names for line in name.split("\n"))
    upright = longest * len(shown) >= 45
    height = 1.4 + (0.075 * longest if upright else 0.3) + max(0.8, 0.26 * len(counts))
    ax = one_panel(ax, max(6.0, 3.0 + 0.3 * len(shown)), height)
    ax.pcolormesh(states, cmap=ListedColormap(_COLOURS), vmin=0, vmax=2, edgecolors="white", linewidth=1.5)
    ax.set_ylim(len(counts), 0)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize="small")

    centres = np.arange(len(shown)) + 0.5
    ax.set_xticks(centres, names, rotation=90 * upright)
    ax.set_yticks(
        np.arange(len(counts)) + 0.5, [f"{count:,} ({_percent(count / total)}%)" for count in counts]
    )
    above = ax.secondary_xaxis("top")
    above.set_xticks(centres, [_percent(value) for value in share[shown]])
    above.set_xlabel("missing (%)")
    above.tick_params(length=0, labelsize="small")
    above.spines[:].set_visible(False)

    captions = ["variable" if tally.time is None else literal(f"variable[{tally.time}]")]
    if len(shown) < len(tally.cells):
        captions.append(f"the {len(shown)} most often missing of {len(tally.cells):,}")
    if len(rest := tally.counts[top:]):
        captions.append(f"not drawn: {len(rest):,} rarer patterns ({rest.sum():,} {tally.unit})")
    ax.set_xlabel("\n".join(captions))
    ax.set_ylabel(tally.unit)
    keys = {STATES[state]: Patch(facecolor=_COLOURS[state], edgecolor=GREY) for state in np.unique(states)}
    legend(ax, keys)
    return ax


def _percent(share: float) -> str:
    return "<1" if 0 < share < 0.01 else ">99" if 0.99 < share < 1 else f"{100 * share:.0f}"
