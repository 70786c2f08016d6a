"""One quantity over a grid's cells, in the form that the trellis and the contour plot share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.display.plots.style import INK, VERMILION, literal

FAILED = "failed its checks"
FAILED_LOOK: dict[str, Any] = {"marker": "X", "mfc": VERMILION, "mec": INK, "ms": 8, "ls": "", "zorder": 5}
ORIGIN_LOOK: dict[str, Any] = {
    "marker": "o",
    "mfc": "white",
    "mec": INK,
    "mew": 1.5,
    "ms": 8,
    "ls": "",
    "zorder": 4,
}


@dataclass(frozen=True, eq=False)
class Cells:
    """A quantity's estimates.

    Attributes
    ----------
    deltas : DataFrame
        One row a cell, and one column a delta.
    mean, lower, upper, failed : ndarray
        One value a cell.
    label : str
        What is estimated.
    null : float or None
        The value that means no effect.
    origin : str
        What to call the cell whose deltas are all 0.
    units : mapping
        What each delta measures.
    """

    deltas: pd.DataFrame
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    failed: np.ndarray
    label: str
    null: float | None = None
    origin: str = "MAR"
    units: Mapping[str, str] = field(default_factory=dict)

    def axis(self, delta: str, width: int) -> str:
        """Label a delta's axis."""
        return literal(f"{delta}\n({self.units[delta]})" if delta in self.units else delta, width)

    @property
    def varying(self) -> list[str]:
        """The deltas that take more than one value."""
        return [label for label in self.deltas if self.deltas[label].nunique() > 1]

    @property
    def at_origin(self) -> np.ndarray:
        """Which cells have every delta at 0."""
        return np.isclose(self.deltas.to_numpy(), 0, atol=1e-12).all(axis=1)

    def holding(self, values: Mapping[str, float]) -> "Cells":
        """Keep the cells at which some deltas have the given values."""
        keep = np.ones(len(self.deltas), dtype=bool)
        for label, value in values.items():
            keep &= np.isclose(self.deltas[label].to_numpy(), value, rtol=1e-6, atol=1e-12)
        names = ("deltas", "mean", "lower", "upper", "failed")
        return replace(self, **{name: getattr(self, name)[keep] for name in names})


def short(value: float) -> str:
    """Write a delta's value, with no trace of rounding error."""
    return f"{round(value, 12) + 0.0:.3g}".replace("-", "−")
