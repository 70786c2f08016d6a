"""Read a speed off a record. A run that met its time limit gives a bound, never an estimate."""

from dataclasses import dataclass

import pandas as pd

from tests.long.benchmarks.agreement import compare


@dataclass(frozen=True)
class Rate:
    """The least bulk ESS per second, or if `bound` is set, the most that it could be."""

    value: float
    bound: bool = False


def least_ess(record):
    return min(record["summary"]["ess_bulk"].values()) if "summary" in record else None


def rate(record):
    """Give a fit's rate over its whole call.

    A stopped run is credited with its rate after warm-up, as if compiling and warming up were free. One
    stopped before it had draws is credited with all that it was asked for, as if they were independent.
    """
    if not record.get("stopped"):
        return Rate(least_ess(record) / record["seconds"])
    if "summary" not in record:
        return Rate(record["chains"] * record["draws"] / record["seconds"], True)
    lengths = record["lengths"]
    unused = sum(lengths) / (len(lengths) * min(lengths))
    return Rate(least_ess(record) * unused / record["sampling"], True)


def agreement(ours, peer):
    """Compare two records' posteriors; give None if they cannot be compared."""
    if "summary" not in ours or "summary" not in peer or ours["data"] != peer["data"]:
        return None
    ours_table, peer_table = pd.DataFrame(ours["summary"]), pd.DataFrame(peer["summary"])
    if "cells" in peer and peer["stopped"]:
        ours_table = ours_table[ours_table.index.isin(peer_table.index)]
    return compare(ours_table, peer_table)
