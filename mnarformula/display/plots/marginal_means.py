"""Least-squares means and their intervals, such as each arm's over the visits."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mnarformula.display.plots.style import legend, literal, one_panel, series
from mnarformula.display.responses import predictor_text
from mnarformula.errors import MnarError
from mnarformula.inputs import is_number, name_list
from mnarformula.results.marginal_means import marginal_means
from mnarformula.results.protocols import FitLike
from mnarformula.wording import wave_text

_MOST_LINES = 12


def plot_marginal_means(fit: FitLike, by: str | Sequence[str], ax: Axes | None) -> Axes:
    """Draw them against the time if it is among `by`, or else the first, with a series for each level of the rest."""
    names, built = name_list(by, "by"), fit.model.built
    if not names:
        raise MnarError('`by` must name at least one covariate, such as ["arm", "visit"].')
    over_time = built.ledger.time in names
    names.sort(key=lambda name: name != built.ledger.time)
    table = marginal_means(built, fit.posterior, names)
    ticks = list(table.index.get_level_values(0).unique())
    count = len(table) // len(ticks)
    if count > _MOST_LINES:
        raise MnarError(
            f"The plot would have {count} series; the limit is {_MOST_LINES}. Use fewer columns in `by`."
        )
    x = (
        np.array(ticks, float)
        if over_time and all(map(is_number, ticks))
        else np.arange(len(ticks), dtype=float)
    )
    step = np.abs(np.diff(x)).min() if len(x) > 1 else 1.0
    ax, entries = one_panel(ax), {}
    for number in range(count):
        rows, look = table.iloc[number::count], series(number)
        dodged = x + step * min(0.08, 0.5 / count) * (number - (count - 1) / 2)
        ax.vlines(dodged, rows["lower"], rows["upper"], color=look["color"], linewidth=1.2)
        if not over_time:
            look = look | {"linestyle": ""}
        (line,) = ax.plot(dodged, rows["mean"], **look)
        if names[1:]:
            entries[", ".join(map(str, rows.index[0][1:]))] = line
    ax.set_xticks(x, [literal(wave_text(tick), 14) for tick in ticks])
    ax.set_xlim(x.min() - step / 2, x.max() + step / 2)
    ax.set_xlabel(literal(names[0]))
    ax.set_ylabel(
        literal(f"{predictor_text(built.spec, built.spec.interest)}\nleast-squares mean and 95% interval", 44)
    )
    if entries:
        legend(ax, entries, ", ".join(names[1:]))
    return ax
