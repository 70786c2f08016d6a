"""The tables of a grid or a study, from the outcomes of its fits."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import summarise
from mnarformula.errors import MnarError
from mnarformula.results.pooling import POOLED_COLUMNS
from mnarformula.sensitivity.runner import open_executor
from mnarformula.sensitivity.task import SUMMARY_COLUMNS, Outcome
from mnarformula.spec.types import Spec


def summaries(keys: pd.DataFrame, outcomes: Sequence[Outcome], names: Sequence[str]) -> pd.DataFrame:
    """Stack the outcomes' summaries, each beside its row of `keys`."""
    table = keys.loc[keys.index.repeat(len(names))].reset_index(drop=True)
    table["quantity"] = list(names) * len(outcomes)
    columns = _summary_columns({column for outcome in outcomes for column in outcome.summary})
    table[columns] = np.vstack(
        [outcome.summary.reindex(index=names, columns=columns) for outcome in outcomes]
    )
    table["failed"] = np.repeat([bool(outcome.problems) for outcome in outcomes], len(names))
    return table


def _summary_columns(held: Collection[str]) -> list[str]:
    return [*SUMMARY_COLUMNS, *(column for column in POOLED_COLUMNS if column in held)]


def diagnostics(spec: Spec, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Give one row of checks for each outcome."""
    labels = [parameter.label for parameter in spec.parameters]
    by_posterior: dict[Posterior, pd.DataFrame] = {}
    rows = []
    for outcome in outcomes:
        row: dict[str, Any] = {"attempts": outcome.attempts}
        if (posterior := outcome.posterior) is not None:
            if posterior not in by_posterior:
                free = np.flatnonzero(np.ptp(posterior.flat, axis=0) > 0)
                names = [labels[j] for j in free]
                by_posterior[posterior] = summarise(posterior.values[..., free], names, posterior.weights_ess)
            table = pd.concat([by_posterior[posterior], outcome.summary[outcome.summary["sd"] > 0]])
            row |= {
                "method": posterior.method,
                "ess_bulk": table["ess_bulk"].min(),
                "r_hat": table["r_hat"].max(),
                "divergences": int(np.sum(posterior.stats["diverging"])),
                "pareto_k": posterior.pareto_k,
                "integration_error": posterior.integration_error,
            }
        rows.append(row | {"failed": bool(outcome.problems), "problems": " ".join(outcome.problems)})
    checks = ["ess_bulk", "r_hat", "divergences", "pareto_k", "integration_error"]
    return pd.DataFrame(rows, columns=["method", "attempts", *checks, "failed", "problems"])


def extremes(summary: pd.DataFrame, deltas: Sequence[str], zero: str) -> pd.DataFrame:
    """Pick each quantity's lowest and highest mean, and the cell, called `zero`, whose deltas are all 0."""
    picked: list[tuple[str, Any]] = []
    for _, rows in summary.groupby("quantity", sort=False):
        picked += [("minimum", rows["mean"].idxmin()), ("maximum", rows["mean"].idxmax())]
        picked += [(zero, row) for row in rows.index[(rows[list(deltas)] == 0).all(axis=1)]]
    table = summary.loc[[row for _, row in picked]].assign(extreme=[name for name, _ in picked])
    return table[["quantity", "extreme", *deltas, *_summary_columns(table.columns)]].reset_index(drop=True)


def by_cell(
    cells: pd.DataFrame, outcomes: Sequence[Outcome], score: Callable[[int, Posterior], pd.DataFrame]
) -> pd.DataFrame:
    """Stack a table for each cell, made on all cores, beside its deltas; a cell with no draws gets NaN."""
    sampled = {cell: outcome.posterior for cell, outcome in enumerate(outcomes) if outcome.posterior}
    if not sampled:
        raise MnarError("No cell has any draws; `diagnose()` says why.")
    with open_executor() as pool:
        parts = dict(zip(sampled, pool.map(score, sampled, sampled.values()), strict=True))
    table = cells.join(pd.concat(parts).droplevel(1))
    table["failed"] = [bool(outcomes[cell].problems) for cell in table.index]
    return table.reset_index(drop=True)
