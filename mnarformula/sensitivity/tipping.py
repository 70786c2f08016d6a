"""Where, moving away from MAR, a quantity's interval meets a null value."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.results.quantities import interval_end_error
from mnarformula.sensitivity.cells import distance_from_zero
from mnarformula.sensitivity.task import Outcome

ALONG_ROWS = "rows"
# What the interval does to the null, and the same in the words of a significance test.
CONCLUSIONS = {
    "starts to hold": "loses significance",
    "ceases to hold": "gains significance",
    "already holds": "not significant",
}


def tipping_points(cells: pd.DataFrame, outcomes: Sequence[Outcome], name: str, null: float) -> pd.DataFrame:
    """Walk outwards along each line of cells, and interpolate the first change of conclusion."""
    values = cells.to_numpy()
    distance = distance_from_zero(values, values)
    bounds = {
        side: np.array([outcome.summary.at[name, side] for outcome in outcomes])
        for side in ("lower", "upper")
    }
    # 1 where the interval lies above the null, -1 where it lies below, and 0 where it holds it.
    side_of = (bounds["lower"] > null).astype(int) - (bounds["upper"] < null)

    points: list[np.ndarray] = []
    rows: list[dict[str, Any]] = []
    nearest = int(np.argmin(distance))
    if side_of[nearest] == 0:
        points.append(values[nearest])
        rows.append({"along": "", "event": "already holds", "bound": "", "mcse": 0.0})
    for along, walk in _walks(cells, distance):
        changes = np.flatnonzero(side_of[walk] != side_of[walk[0]])
        if not changes.size:
            continue
        before, after = walk[changes[0] - 1], walk[changes[0]]
        side = "lower" if (side_of[before] or side_of[after]) > 0 else "upper"
        rise = bounds[side][after] - bounds[side][before]
        share = (null - bounds[side][before]) / rise
        errors = [
            weight * interval_end_error(outcomes[cell].draws[name], side)
            for weight, cell in ((1 - share, before), (share, after))
        ]
        # The cells of a pattern mixture share their draws, and so their errors.
        shared = outcomes[before].posterior is outcomes[after].posterior
        error = sum(errors) if shared else np.hypot(*errors)
        step = values[after] - values[before]
        points.append(values[before] + share * step)
        event = "starts to hold" if side_of[before] else "ceases to hold"
        mcse = float(error * np.linalg.norm(step) / abs(rise))
        rows.append({"along": along, "event": event, "bound": side, "mcse": mcse})

    located = np.reshape(points, (len(points), values.shape[1]))
    table = pd.DataFrame(located, columns=cells.columns)
    table = table.join(pd.DataFrame(rows, columns=["mcse", "along", "event", "bound"]))
    table["conclusion"] = table["event"].map(CONCLUSIONS)
    return table.iloc[np.argsort(distance_from_zero(located, values), kind="stable")].reset_index(drop=True)


def _walks(cells: pd.DataFrame, distance: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield runs of cells that differ in one delta, each leading away from its cell nearest to MAR."""
    lines: list[tuple[str, np.ndarray]] = []
    for label in cells.columns:
        others = [other for other in cells.columns if other != label]
        groups = cells.groupby(others).indices.values() if others else [np.arange(len(cells))]
        along = cells[label].to_numpy()
        lines += [(label, group[np.argsort(along[group])]) for group in groups if len(group) > 1]
    # Cells that were listed one by one, such as a diagonal, are a path in the order given.
    for label, line in lines or [(ALONG_ROWS, np.arange(len(cells)))]:
        start = int(np.argmin(distance[line]))
        yield label, line[start:]
        yield label, line[start::-1]
