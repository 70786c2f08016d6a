"""What a study found about each quantity, as a range of results and as sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.results.precision import estimate_style
from mnarformula.results.quantities import Analysis, is_intercept, no_effect, reflects_mixture
from mnarformula.sensitivity.mar_fits import BASE, COMPLETE_CASES, mar_name
from mnarformula.sensitivity.reference_based import pairs
from mnarformula.wording import counted, join_with_and

ESTIMATE = ["mean", "lower", "upper"]
ENDS = ("minimum", "maximum")
RANGE_COLUMNS = [end + suffix for end in ENDS for suffix in ("", "_lower", "_upper", "_source")]
# A sentence lists this many numbers at most, and otherwise gives their range.
_MOST_LISTED = 4
_POSTERIOR_ALONE = (
    "These are posterior intervals. Under a reference-based strategy they take the assumption as true, and are "
    "usually narrower than those of Rubin's rules, so no conclusion is drawn from them. For one, add an Analysis."
)


@dataclass(frozen=True, eq=False)
class Findings:
    """A study's estimates, with what is needed to say which of them a sentence covers.

    Attributes
    ----------
    models, cells : DataFrame
        The summaries of the models, and of the grid's cells that count; `cells` is None without a grid.
    chosen : bool
        Whether the user chose those cells as plausible.
    mar : mapping
        From the base model and each variant to the name of its MAR fit, or None.
    names : sequence of str
        Every model that has a fit.
    repeats : sequence of str
        The MAR rows that repeat another row's fit.
    left_out : mapping of str to str
        The models that have no fit, and why.
    reference_based : sequence of str
        The fitted models that have a reference-based strategy.
    """

    models: pd.DataFrame
    cells: pd.DataFrame | None
    chosen: bool
    mar: Mapping[str, str | None]
    names: Sequence[str]
    repeats: Sequence[str]
    left_out: Mapping[str, str]
    reference_based: Sequence[str] = ()

    def passed(self, quantity: str) -> pd.DataFrame:
        """Stack the distinct fits that give a quantity and passed their checks, each with its ``source``."""
        table = self.models[~self.models["model"].isin([COMPLETE_CASES, *self.repeats])]
        table = table.rename(columns={"model": "source"}).assign(is_cell=False)
        if self.cells is not None:
            deltas = self.cells.iloc[:, : list(self.cells.columns).index("quantity")]
            sources = [
                ", ".join(f"{label} = {value:g}" for label, value in cell.items())
                for cell in deltas.to_dict("records")
            ]
            table = pd.concat([table, self.cells.assign(source=sources, is_cell=True)], ignore_index=True)
        return table[(table["quantity"] == quantity) & ~table["failed"]]


def _ends(found: pd.DataFrame) -> pd.DataFrame:
    return found.loc[[found["mean"].idxmin(), found["mean"].idxmax()], [*ESTIMATE, "source"]]


def ranges(findings: Findings, names: Sequence[str]) -> pd.DataFrame:
    """Find each quantity's extremes over the fits that passed their checks."""
    rows = {
        name: [*_ends(found).to_numpy().ravel(), found["lower"].min(), found["upper"].max(), len(found)]
        for name in names
        if len(found := findings.passed(name))
    }
    result = pd.DataFrame.from_dict(rows, orient="index", columns=[*RANGE_COLUMNS, "lower", "upper", "fits"])
    return result.reindex(pd.Index(names, name="quantity"))


def narrowest_style(rows: pd.DataFrame) -> str:
    """Give the format that suits the narrowest of some intervals."""
    values = rows[ESTIMATE].to_numpy(dtype=float)
    return estimate_style(*values[np.argmin(values[:, 2] - values[:, 1])])


def written(rows: pd.DataFrame, style: str) -> list[str]:
    """Write some estimates and their intervals."""
    return [
        f"{mean:z{style}} ({lower:z{style}} to {upper:z{style}})"
        for mean, lower, upper in rows[ESTIMATE].to_numpy(dtype=float)
    ]


def about_quantities(findings: Findings, quantities: Mapping[str, Any]) -> list[str]:
    """Say, for each quantity, how far it moves, what moves it, and which fits that leaves out."""
    paragraphs, narrower = [], narrower_intervals(findings.models, findings.reference_based, quantities)
    for name in sorted(quantities, key=lambda name: is_intercept(quantities[name])):
        if name in narrower:
            paragraphs.append(narrower[name])
            continue
        found = findings.passed(name)
        if found.empty:
            sentences = [f"No fit that gives {name} passed its checks, so no range can be stated."]
        else:
            style, null = narrowest_style(_ends(found)), no_effect(quantities[name])
            sentences = [_range(findings, name, found, style)]
            borrows = findings.reference_based and reflects_mixture(quantities[name])
            if (
                borrows
                and null is not None
                and not isinstance(quantities[name], Analysis)
                and name not in pairs(quantities)
            ):
                sentences.append(_POSTERIOR_ALONE)
            elif null is not None:
                sentences.append(direction(found, null))
            sentences += _against_mar(findings, name, found, style)
        paragraphs.append(" ".join([*sentences, *_omissions(findings, name)]))
    return paragraphs


def narrower_intervals(
    models: pd.DataFrame, reference_based: Sequence[str], quantities: Mapping[str, Any]
) -> dict[str, str]:
    """Name the narrower estimate of each contrast that has two, with a paragraph that sets them side by side."""
    paragraphs = {}
    for name, pooled in pairs(quantities).items():
        for model in sorted(reference_based, key=lambda model: model != BASE):
            rows = models[(models["model"] == model) & models["quantity"].isin([name, pooled])]
            if len(rows) < 2:
                continue
            rows = rows.set_index("quantity").loc[[name, pooled]]
            posterior, rubin = written(rows, narrowest_style(rows))
            narrower = (rows["upper"] - rows["lower"]).idxmin()
            (lower, upper), null = (
                rows.drop(narrower)[["lower", "upper"]].iloc[0],
                no_effect(quantities[name]),
            )
            verdict = f"{'includes' if lower <= null <= upper else 'excludes'} {null:g}"
            wider = "that of Rubin's rules" if narrower == name else "the posterior interval"
            paragraphs[narrower] = (
                f"Under {'the base model' if model == BASE else quoted([model])}, {name} is {posterior} with the 95% "
                f"posterior interval, which takes the reference-based assumption as true. It is {rubin} with the 95% "
                "interval by Rubin's rules, which analyse each completed data set as if it had been observed. The "
                f"conclusions rest on the wider, which is {wider}. That interval {verdict}."
            )
            break
    return paragraphs


def _range(findings: Findings, name: str, found: pd.DataFrame, style: str) -> str:
    ends = _ends(found)
    (low, high), (lowest, highest) = written(ends, style), ends["source"]
    if len(found) == 1:
        return f"The estimate of {name} is {low} under “{lowest}”, the only fit that counts."
    cells = int(found["is_cell"].sum())
    parts = [counted(len(found) - cells, "model")] if len(found) > cells else []
    if cells:
        parts.append(counted(cells, "cell") + (" chosen as plausible" if findings.chosen else " of the grid"))
    return (
        f"Across {join_with_and(parts)}, the estimate of {name} ranges from {low} to {high}. "
        f"It is lowest under “{lowest}”, and highest under “{highest}”."
    )


def direction(found: pd.DataFrame, null: float) -> str:
    """Count the intervals that lie above the value that means no effect, that lie below it, and that hold it."""
    above, below = int((found["lower"] > null).sum()), int((found["upper"] < null).sum())
    counts = {"lies above": above, "lies below": below, "holds": len(found) - above - below}
    (verb, count), *others = ((verb, count) for verb, count in counts.items() if count)
    if len(found) == 1:
        return f"Its 95% interval {verb} {null:g}."
    clauses = [f"{verb} {null:g} in {f'{count:,}' if others else 'each'} of these fits"]
    text = (
        f"The 95% interval {join_with_and(clauses + [f'{verb} it in {count:,}' for verb, count in others])}."
    )
    if others and found["mean"].min() < null < found["mean"].max():
        text += f" The estimates lie on both sides of {null:g}, so even the direction is uncertain."
    return text


def _against_mar(findings: Findings, name: str, found: pd.DataFrame, style: str) -> list[str]:
    """Say how much of the range is a change of estimator, and how much a departure from MAR."""
    models = findings.models
    rows = models[(models["quantity"] == name) & ~models["failed"]].set_index("model")
    means, origin = rows["mean"], findings.mar[BASE]
    paired = {model: mar for model, mar in findings.mar.items() if mar in means.index}
    sentences = []
    if origin in means.index and len(found) > 1:
        sentences.append(f"Under MAR the base model gives {written(rows.loc[[origin]], style)[0]}.")
    others = {
        model: means[mar] for model, mar in paired.items() if model != BASE and mar not in findings.repeats
    }
    if others:
        sentences.append(
            f"With another estimator, but still under MAR, it is {_listed(others, 'z' + style)}."
        )
    moves = {
        model: means[model] - means[mar]
        for model, mar in paired.items()
        if model != mar and model in means.index
    }
    groups = [{BASE: moves.pop(BASE)}] if BASE in moves and len(moves) > _MOST_LISTED else []
    if moves:
        listed = ", and by ".join(_listed(each, "+z" + style) for each in (*groups, moves))
        sentences.append(
            f"Measured from each model's own MAR fit, the assumption about the missing data moves it by {listed}."
        )
    if origin in means.index and found["is_cell"].any():
        steps = found.loc[found["is_cell"], "mean"] - means[origin]
        span = " to ".join(dict.fromkeys(f"{step:+z{style}}" for step in (steps.min(), steps.max())))
        sentences.append(f"{'The cells move' if len(steps) > 1 else 'The cell moves'} it from MAR by {span}.")
    if unpaired := [model for model in findings.mar if model in means.index and model not in paired]:
        sentences.append(
            f"There is no usable MAR fit for {quoted(unpaired)}, so there the effect of the missing data is "
            "not separated from that of the estimator."
        )
    return sentences


def _listed(values: Mapping[str, float], style: str) -> str:
    texts = [f"{value:{style}} for “{name}”" for name, value in values.items()]
    if len(texts) <= _MOST_LISTED:
        return join_with_and(texts)
    numbers = list(values.values())
    return f"between {texts[np.argmin(numbers)]} and {texts[np.argmax(numbers)]}"


def _omissions(findings: Findings, name: str) -> list[str]:
    """Name every model, and count every cell, that a quantity's range does not cover."""
    rows = findings.models[findings.models["quantity"] == name]
    failed = dict(zip(rows["model"], rows["failed"], strict=True))
    reasons = {
        model: "failed its checks" if model in failed else "gives no comparable estimate"
        for model in findings.names
        if failed.get(model, True)
    } | dict(findings.left_out)
    # A variant's name stands for its MAR fit too, if both are left out for one reason.
    implied = {
        mar_name(model)
        for model, why in reasons.items()
        if model != BASE and reasons.get(mar_name(model)) == why
    }
    by_reason: dict[str, list[str]] = {}
    for model, why in reasons.items():
        if model not in {COMPLETE_CASES, *implied, *findings.repeats}:
            by_reason.setdefault(why, []).append(model)
    parts = [f"{quoted(models)} ({'each ' if models[1:] else ''}{why})" for why, models in by_reason.items()]
    if findings.cells is not None and (
        cells := int(findings.cells.query("quantity == @name")["failed"].sum())
    ):
        parts.append(f"{counted(cells, 'cell')} that failed {'their' if cells > 1 else 'its'} checks")
    return [f"This leaves out {'; '.join(parts)}."] if parts else []


def quoted(names: Sequence[str]) -> str:
    """List some models' names, which may hold commas."""
    return join_with_and([f"“{name}”" for name in names])
