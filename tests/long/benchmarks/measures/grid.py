"""The paper's model over a 9 by 9 grid of its deltas."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from tests.long.benchmarks import peers
from tests.long.benchmarks.agreement import describe
from tests.long.benchmarks.cases import paper
from tests.long.benchmarks.measures.fit import QUICK
from tests.long.benchmarks.measures.watch import cached_files, timed


def _values(job):
    return np.linspace(-1, 1, 2 if job.quick else 9)


def _name(label, cell):
    return f"{label} at ({cell[0]:g}, {cell[1]:g})"


def ours(job):
    data = paper.simulate()
    with timed() as record:
        grid = paper.model(data).sensitivity(_values(job), random_seed=job.seed, progressbar=False)
    table, checks = grid.summary(), grid.diagnose()
    table.index = [_name(label, cell) for label, *cell in table[["quantity", *paper.DELTAS]].to_numpy()]
    return record | {
        "cells": len(grid),
        "failed": int(checks.failed.sum()),
        "ess": min(checks.ess_bulk.min(), table.ess_bulk.min()),
        "summary": table[["mean", "sd", "mcse_mean"]].to_dict(),
    }


def peer(job):
    """Compile `latent` once, and sample each cell."""
    data, before = paper.simulate(), cached_files()
    settings = replace(paper.BASELINE, **QUICK) if job.quick else paper.BASELINE
    with timed() as building:
        compiled = peers.compile_model(settings, paper.latent(data, fixed_deltas=True))
    if job.may_restart and cached_files() - before:
        return {"restart": True}
    # Corners come first, so that they are compared even if the limit ends the loop.
    cells = sorted(product(_values(job), repeat=2), key=lambda cell: min(map(abs, cell)) < 1)
    seconds, tables = building["seconds"], []
    for cell in cells:
        if seconds >= job.limit and tables:
            break
        run = peers.sample_nutpie(settings, compiled.with_data(deltas=np.array(cell)), job.seed + len(tables))
        seconds += run.seconds
        tables.append(describe(run.chains).rename(lambda label, cell=cell: _name(label, cell)))
    table = pd.concat(tables)
    return {
        "seconds": seconds,
        "cells": len(tables),
        "stopped": len(tables) < len(cells),
        "ess": table.ess_bulk.min(),
        "summary": table.to_dict(),
    }
