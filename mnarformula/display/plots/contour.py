"""A quantity or a score over two deltas: the paper's Figures 4 and 5, and the two-arm tipping-point plot."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import LinearNDInterpolator, RegularGridInterpolator

from mnarformula.display.plots.cells import FAILED, FAILED_LOOK, ORIGIN_LOOK, Cells, short
from mnarformula.display.plots.style import GREY, INK, VERMILION, legend, literal, one_panel, series
from mnarformula.errors import MnarError
from mnarformula.inputs import finite_number, whole_number

_MESH = 97
_LIGHT, _DARK = np.array([0.98, 0.99, 1.0]), np.array([0.52, 0.72, 0.88])
_MARKERS = "^Dvp<>h*"  # No square or circle, which mark cells.


def contour(
    cells: Cells,
    x: str,
    y: str,
    *,
    marks: Mapping[str, tuple[float, float]] | None = None,
    plausible: np.ndarray | None = None,
    levels: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the contours of `cells.mean`, hatching where the interval holds `cells.null`.

    Parameters
    ----------
    cells : Cells
        In which only the deltas `x` and `y` vary.
    marks : mapping, optional
        The position of each fitted model.
    plausible : ndarray, optional
        The positions of the cells that are judged plausible.
    levels : int or sequence of float, optional
        About how many contours to draw, or their values.
    """
    points = cells.deltas[[x, y]].to_numpy()
    mesh = np.meshgrid(
        *(np.linspace(column.min(), column.max(), _MESH) for column in points.T), indexing="ij"
    )
    spread = _interpolator(points, mesh)
    surface = spread(cells.mean)
    if not np.isfinite(surface).any():
        raise MnarError("Too few cells have an estimate for contours to be drawn. Use plot() instead.")
    ax = one_panel(ax, 7.6, 4.9)
    steps = _levels(surface, levels, np.nanmedian(cells.upper - cells.lower))
    shades = ListedColormap(np.linspace(_LIGHT, _DARK, len(steps) + 1))
    ax.contourf(*mesh, surface, steps, colors=shades(np.arange(len(steps) + 1)), extend="both")
    if np.nanmax(surface) > np.nanmin(surface):
        lines = ax.contour(*mesh, surface, steps, colors=INK, linewidths=0.7, linestyles="-")
        for text in ax.clabel(lines, fmt=lambda value: f"{value:.6g}".replace("-", "−"), fontsize=8):
            text.set(zorder=3.5, bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.6})

    entries: dict[str, Any] = {"fitted cell": ax.plot(*points.T, ".", color=GREY, markersize=2.5)[0]}
    if plausible is not None and len(plausible):
        entries["plausible cell"] = ax.plot(*plausible.T, "s", mfc="none", mec=INK, mew=0.7, markersize=5)[0]
    if cells.null is not None:
        entries |= _boundary(ax, mesh, spread(cells.lower), spread(cells.upper), cells.null)
    if cells.failed.any():
        entries[FAILED] = ax.plot(*points[cells.failed].T, **FAILED_LOOK)[0]
    held = cells.deltas.drop(columns=[x, y]).iloc[0]
    if not held.round(12).any() and (points.min(axis=0) <= 0).all() and (points.max(axis=0) >= 0).all():
        entries[cells.origin] = ax.plot(0, 0, **ORIGIN_LOOK)[0]
    entries |= _models(ax, marks or {}, points)

    ax.use_sticky_edges = False
    ax.margins(0.03)
    ax.set_xlabel(cells.axis(x, 50))
    ax.set_ylabel(cells.axis(y, 44))
    others = "".join(f"\nat {label} = {short(value)}" for label, value in held.items())
    ax.set_title(literal(cells.label + others), size="medium")
    legend(ax, entries)
    return ax


def _models(ax: Axes, marks: Mapping[str, tuple[float, float]], points: np.ndarray) -> dict[str, Any]:
    """Mark the fitted models. Variants often coincide, so all but the first are hollow, and nest."""
    places = (np.reshape(list(marks.values()), (-1, 2)) - points.min(axis=0)) / np.ptp(points, axis=0)
    entries = {}
    for number, (name, position) in enumerate(marks.items()):
        # A weakly identified delta can lie so far off that the contours would shrink to a sliver.
        if np.abs(places[number] - 0.5).max() > 1:
            entries[f"{name}: off the plot, at ({', '.join(map(short, position))})"] = Line2D([], [], ls="")
            continue
        colour, marker = series(number)["color"], _MARKERS[number % len(_MARKERS)]
        look: dict[str, Any] = {"marker": marker, "mec": colour, "mfc": "none" if number else colour}
        crowd = int((np.abs(places[:number] - places[number]).max(axis=1) < 0.02).sum())
        ax.plot(*position, ls="", ms=7 + 5 * min(crowd, 4), mew=1.4, zorder=6 if number else 7, **look)
        entries[name] = Line2D([], [], ls="", ms=7, mew=1.4, **look)
    return entries


def _interpolator(points: np.ndarray, mesh: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Interpolate linearly, leaving a crossed grid's absent cells blank."""
    (xs, across), (ys, up) = (np.unique(column, return_inverse=True) for column in points.T)
    present = np.zeros((len(xs), len(ys)), dtype=bool)
    present[across, up] = True

    def on_lattice(values: np.ndarray) -> np.ndarray:
        table = np.full(present.shape, np.nan)
        table[across, up] = values
        return RegularGridInterpolator((xs, ys), table)(tuple(mesh))

    if (present[1:, 1:] & present[:-1, 1:] & present[1:, :-1] & present[:-1, :-1]).any():
        return on_lattice
    if np.linalg.matrix_rank((points - points.mean(axis=0)) / np.ptp(points, axis=0), tol=1e-9) < 2:
        raise MnarError("The cells lie along one line, so they have no contours. Use plot() instead.")
    return lambda values: LinearNDInterpolator(points, values, rescale=True)(*mesh)


def _levels(surface: np.ndarray, levels: Any, interval: float) -> np.ndarray:
    if np.ndim(levels):
        return np.unique([finite_number(level, "levels") for level in levels])
    low, high = np.nanmin(surface), np.nanmax(surface)
    count = 9 if levels is None else whole_number(levels, "levels")
    if levels is None and interval > 0:  # Contours within a quarter of an SD would trace Monte Carlo error.
        count = int(np.clip(16 * (high - low) / interval, 2, count))
    if low > 0 and high > 12 * low:  # Squared errors span decades.
        return np.unique([float(f"{step:.2g}") for step in np.geomspace(low, high, count + 2)[1:-1]])
    return np.asarray(MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def _boundary(ax: Axes, mesh: Any, lower: np.ndarray, upper: np.ndarray, null: float) -> dict[str, Any]:
    """Mark where the interval holds `null`, and the edges of that region."""
    margin = np.minimum(upper - null, null - lower)
    if not np.nanmax(margin) > 0:
        return {}
    hatch = {"hatch": "///", "edgecolor": "#9A9A9A", "facecolor": "none", "linewidth": 0}
    region = ax.contourf(*mesh, margin, [0, np.nanmax(margin)], colors="none", hatches=["///"], zorder=1.5)
    region.set(edgecolor=hatch["edgecolor"], linewidth=0)
    entries: dict[str, Any] = {f"95% interval holds {null:g}": Patch(**hatch)}  # type: ignore[arg-type]
    for limit in (lower, upper):
        if np.nanmin(limit) < null < np.nanmax(limit):
            ax.contour(*mesh, limit, [null], colors=VERMILION, linewidths=2.2, linestyles="--")
            entries["tipping point"] = Line2D([], [], color=VERMILION, linewidth=2.2, linestyle="--")
    return entries
