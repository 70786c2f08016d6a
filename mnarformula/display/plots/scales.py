"""Round numbers for axes and bins, so that neither gives away anyone's own value."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from mnarformula.errors import MnarError
from mnarformula.inputs import is_finite


def checked_limits(limits: Any, name: str) -> tuple[float, float]:
    """Check the ends of an axis that the user gave."""
    ends = list(limits) if isinstance(limits, list | tuple | np.ndarray) else []
    if len(ends) != 2 or not all(map(is_finite, ends)) or ends[0] >= ends[1]:
        raise MnarError(f"`limits` must be the lowest and the highest {name}, not {limits!r}.")
    return float(ends[0]), float(ends[1])


def bin_edges(low: float, high: float, count: int, values: np.ndarray | None = None) -> np.ndarray:
    """Cut a range into about `count` bins. If `values` are rounded, each bin spans equally many."""
    edges = np.asarray(MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high))
    step = edges[1] - edges[0]
    for unit in 10.0 ** (np.floor(np.log10(step) + 1e-9) + np.array([1, 0, -1])):
        if (
            values is not None
            and np.ptp(values) >= unit
            and np.allclose(values / unit, np.round(values / unit), 0)
        ):
            step, start = max(step, unit), np.floor(edges[0] / unit + 1e-9) * unit - unit / 2
            return start + step * np.arange(np.ceil((edges[-1] - start) / step) + 1)
    return edges


def typical(values: np.ndarray, levels: tuple | None = None) -> float:
    """Pick the commonest of a few distinct values, or else the median, rounded to suit their spread."""
    distinct, counts = np.unique(values, return_counts=True)
    if levels or len(distinct) <= 2:
        return float(distinct[np.argmax(counts)])
    middle = float(np.quantile(values, 0.5, method="lower"))
    # A column with few values may be read as a factor, which has no value between them.
    if len(distinct) <= len(values) / 10:
        return middle
    return round(middle, 1 - int(np.floor(np.log10(3 * values.std()))))
