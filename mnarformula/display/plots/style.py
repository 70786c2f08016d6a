"""What every plot shares: series that differ without colour, literal text, and new figures."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, MaxNLocator

from mnarformula.errors import MnarError

# Okabe and Ito's palette, without its yellow, which vanishes on white.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY, PALE = "#1A1A1A", "#767676", "#D9D9D9"

_COLOURS = (INK, BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)
_MARKERS = "osD^vPX*"
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)), (0, (3, 1, 1, 1, 1, 1)), (0, (9, 3)))

_offscreen = ContextVar("offscreen", default=False)


def series(number: int) -> dict[str, Any]:
    """Give the colour, dashes and marker of one line among several; no two agree, even in grey."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 4.5,
        "linewidth": 1.5,
    }


def draw_lines(ax: Axes, x: np.ndarray, lines: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Draw a line for each name, with markers staggered so that lines that coincide all show."""
    every = max(1, len(x) // 5)
    entries = {}
    for place, (name, heights) in enumerate(lines.items()):
        look: dict[str, Any] = series(place) | {
            "markevery": (every * place // len(lines), every) if len(x) > 20 else 1
        }
        if len(lines) == 1 and len(x) > 20:
            look["marker"] = ""
        entries[name] = ax.plot(x, heights, **look)[0]
    return entries


def literal(text: object, width: int = 60) -> str:
    """Wrap users' text, and keep Matplotlib from reading its dollars as mathematics."""
    lines = str(text).splitlines()
    wrapped = "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)
    return wrapped.replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    """Start a figure, which pyplot shows unless we are within `offscreen`."""
    if _offscreen.get():
        return Figure(figsize=(width, height), layout="constrained")
    return plt.figure(figsize=(width, height), layout="constrained")


@contextmanager
def offscreen() -> Iterator[None]:
    """Make figures in Matplotlib's default style that pyplot neither shows nor keeps."""
    token = _offscreen.set(True)
    try:
        with mpl.rc_context():
            mpl.rcdefaults()
            yield
    finally:
        _offscreen.reset(token)


def one_panel(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """Take the user's axes, or make some."""
    if ax is not None and not isinstance(ax, Axes):
        raise MnarError(f"`ax` must be one Matplotlib Axes, not a {type(ax).__name__}.")
    return _tidy(new_figure(width, height).add_subplot()) if ax is None else ax


def panels(
    count: int, *, width: float = 3.6, height: float = 3.0, columns: int = 3, share: bool = False
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels of the given size, filled row by row."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = new_figure(max(width * columns + 0.6, 6.0), height * rows + 0.9)
    axes: list[Axes] = []
    for place in range(count):
        first = axes[0] if share and axes else None
        ax = _tidy(figure.add_subplot(rows, columns, place + 1, sharex=first, sharey=first))
        if share:
            ax.tick_params(labelleft=place % columns == 0, labelbottom=place + columns >= count)
        axes.append(ax)
    return figure, axes


def legend(ax: Axes, entries: dict[str, Any], title: str = "") -> None:
    """Add a legend beside the axes. Labels are passed outright, or Matplotlib hides any with ``_`` first."""
    ax.legend(
        list(entries.values()),
        [literal(label, 34) for label in entries],
        title=literal(title, 38),
        title_fontsize="small",
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1.01, 1.0),
        frameon=False,
        fontsize="small",
        handlelength=2.8,
    )


def figure_legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Add one legend for all the panels, above them."""
    labels = [literal(label, 34) for label in entries]
    each = 0.7 + 0.07 * max(len(line) for label in labels for line in label.split("\n"))
    figure.legend(
        list(entries.values()),
        labels,
        loc="outside upper center",
        ncols=max(1, min(len(entries), int(figure.get_figwidth() / each))),
        frameon=False,
        fontsize="small",
        handlelength=2.8,
    )


def to_svg(figure: Figure) -> str:
    """Render a figure with its words left as text, so that a browser can find a font for any script."""
    buffer = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mnarformula"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def to_data_uri(figure: Figure) -> str:
    """Render a figure for the ``src`` of an HTML image."""
    return "data:image/svg+xml;base64," + base64.b64encode(to_svg(figure).encode()).decode()


class _RoomyTicks(AutoLocator):
    """Matplotlib allows three ems for a tick's label, so incomes and the like would run together."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks = super().tick_values(vmin, vmax)
        ems = 0.9 + 0.64 * max(len(f"{round(tick, 12):g}") for tick in ticks)
        room = max(1, int(3 * self.axis.get_tick_space() / ems))  # type: ignore[union-attr]
        if abs(vmax - vmin) <= room * (ticks[1] - ticks[0]):
            return ticks
        return MaxNLocator(room, steps=[1, 2, 5, 10]).tick_values(vmin, vmax)


def _tidy(ax: Axes) -> Axes:
    ax.xaxis.set_major_locator(_RoomyTicks())
    ax.spines[["top", "right"]].set_visible(False)
    return ax
