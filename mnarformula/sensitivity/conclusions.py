"""What a study found, as a range of results and as sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.results.compare import label_scales, scale_of
from mnarformula.results.precision import estimate_style
from mnarformula.results.quantities import is_intercept, no_effect
from mnarformula.sensitivity.variants import BASE
from mnarformula.spec.types import Spec

ESTIMATE = ["mean", "lower", "upper"]
ENDS = ("minimum", "maximum")
RANGE_COLUMNS = [end + suffix for end in ENDS for suffix in ("", "_lower", "_upper", "_source")]


def region(models: pd.DataFrame, cells: pd.DataFrame | None) -> pd.DataFrame:
    """Stack the summaries of the models and cells that passed their checks, each with its ``source``."""
    table = models.rename(columns={"model": "source"})
    if cells is not None:
        deltas = cells.iloc[:, : list(cells.columns).index("quantity")]
        sources = [
            ", ".join(f"{label} = {value:g}" for label, value in cell.items())
            for cell in deltas.to_dict("records")
        ]
        table = pd.concat([table, cells.assign(source=sources)], ignore_index=True)
    return table[~table["failed"]]


def _ends(found: pd.DataFrame) -> pd.DataFrame:
    return found.loc[[found["mean"].idxmin(), found["mean"].idxmax()], [*ESTIMATE, "source"]]


def ranges(estimates: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Find each quantity's extremes over a `region`."""
    rows = {
        name: [*_ends(found).to_numpy().ravel(), found["lower"].min(), found["upper"].max(), len(found)]
        for name, found in estimates.groupby("quantity")
    }
    result = pd.DataFrame.from_dict(rows, orient="index", columns=[*RANGE_COLUMNS, "lower", "upper", "fits"])
    return result.reindex(pd.Index(names, name="quantity"))


def _written(rows: pd.DataFrame) -> list[str]:
    """Write some estimates and their intervals, all to the precision of the narrowest."""
    values = rows[ESTIMATE].to_numpy(dtype=float)
    style = "z" + estimate_style(*values[np.argmin(values[:, 2] - values[:, 1])])
    return [f"{mean:{style}} ({lower:{style}} to {upper:{style}})" for mean, lower, upper in values]


def about_ranges(estimates: pd.DataFrame, quantities: Mapping[str, Any]) -> list[str]:
    """Say, for each quantity, how far it moves over a `region` and whether its direction holds."""
    paragraphs = []
    for name in sorted(quantities, key=lambda name: is_intercept(quantities[name])):
        found = estimates[estimates["quantity"] == name]
        if found.empty:
            paragraphs.append(f"No fit of {name} passed its checks, so no range can be stated.")
            continue
        ends = _ends(found)
        (low, high), (lowest, highest) = _written(ends), ends["source"]
        text = (
            f"Across {len(found):,} plausible fits, the estimate of {name} ranges from {low} to {high}. "
            f"It is lowest under {lowest}, and highest under {highest}."
            if len(found) > 1
            else f"The estimate of {name} is {low} under {lowest}, the only plausible fit that gives it."
        )
        null = no_effect(quantities[name])
        paragraphs.append(text if null is None else f"{text} {_direction(found, null)}")
    return paragraphs


def _direction(found: pd.DataFrame, null: float) -> str:
    above, below = found["lower"] > null, found["upper"] < null
    holding = int((~above & ~below).sum())
    every = "Every 95% interval" if len(found) > 1 else "Its 95% interval"
    if above.all() or below.all():
        return f"{every} lies {'above' if above.all() else 'below'} {null:g}."
    if holding == len(found):
        return f"{every} holds {null:g}."
    if found["mean"].min() < null < found["mean"].max():
        return f"The estimates lie on both sides of {null:g}, so even the direction is uncertain."
    side = "above" if above.any() else "below"
    return f"The 95% interval holds {null:g} in {holding:,} of these fits, and lies {side} it in the rest."


def about_deltas(table: pd.DataFrame, specs: Mapping[str, Spec]) -> list[str]:
    """Say how far each estimated delta moves with the response's distribution, giving each caveat once."""
    scales = {name: label_scales(spec) for name, spec in specs.items()}
    others = [name for name, spec in specs.items() if _errors(spec) != _errors(specs[BASE])]
    alone, moving, steady = [], [], []
    for label in table.loc[table["model"] == BASE, "delta"]:
        alike = [name for name in (BASE, *others) if scales[name].get(label) == scales[BASE][label]]
        rows = table[(table["delta"] == label) & table["model"].isin(alike)]
        if len(rows) < 2:
            alone.append(label)
            continue
        listed = "; ".join(
            f"{text} under {name}" for text, name in zip(_written(rows), rows["model"], strict=True)
        )
        sides = set((rows["lower"] > 0).astype(int) - (rows["upper"] < 0))
        if len(sides) > 1:
            moving.append(f"The delta {label} is {listed}.")
        else:
            verb = "hold" if sides == {0} else "exclude"
            steady.append(f"The delta {label} is {listed}. All these intervals {verb} 0.")
    paragraphs = []
    if alone:
        paragraphs.append(
            f"What is estimated for {', '.join(alone)} rests on the assumed distribution of the response, "
            "and no variant here shows how much. It is not evidence about why values are missing."
        )
    if steady:
        paragraphs.append(
            f"{' '.join(steady)} But each interval rests on an assumed error distribution, and one that was "
            "not tried could move it."
        )
    if moving:
        paragraphs.append(
            f"{' '.join(moving)} Whether {'each' if len(moving) > 1 else 'it'} differs from 0, and in which "
            "direction, depends on the error distribution, which the observed data cannot settle. So no "
            "estimate here is evidence about why values are missing."
        )
    return paragraphs


def _errors(spec: Spec) -> tuple[Any, ...]:
    """Identify what a model assumes about the shape of the response's distribution."""
    interest = spec.interest
    auxiliary = [spec.parameters[places[0]] for places in interest.auxiliary.values()]
    return interest.family.name, scale_of(interest), [each.prior for each in auxiliary if each.fixed]
