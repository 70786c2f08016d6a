"""Run a peer within a time limit."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

import numpy as np
import nutpie
import pandas as pd
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Run:
    """What a peer did.

    `chains` holds a frame of draws for each chain, with one column a label. If the limit `stopped` the run,
    the frames are short, and `sampling` is the time since the last chain finished its warm-up.
    """

    chains: list[pd.DataFrame]
    seconds: float
    sampling: float
    stopped: bool
    details: dict = field(default_factory=dict)


def compile_model(peer, model):
    """Compile for nutpie, computing no more than the labelled parameters at each draw."""
    names = [variable.name for variable in model.free_RVs if _is_parameter(model, variable)]
    names += [variable.name for variable in model.deterministics]
    return nutpie.compile_pymc_model(model, var_names=names, jitter_rvs=None if peer.jitter else set())


def _is_parameter(model, variable):
    return variable.ndim == 0 or variable.name in model.named_vars_to_dims


# Each chain has a core already, so threads inside BLAS would only slow the peer down.
@threadpool_limits.wrap(limits=1, user_api="blas")
def sample_nutpie(peer, compiled, seed=1, limit=None):
    start = perf_counter()
    warm = [start]

    def watch(chains):
        if any(chain.tuning or not chain.started for chain in chains):
            warm[0] = perf_counter()

    settings = {"chains": peer.chains, "tune": peer.tune, "draws": peer.draws, "adaptation": peer.adaptation}
    sampler = nutpie.sample(
        compiled,
        **settings,
        cores=2,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
        progress_callback=watch,
        progress_rate=100,
        blocking=False,
    )
    try:
        trace, stopped = sampler.wait(timeout=limit), False
    except TimeoutError:
        trace, stopped = sampler.abort(), True
    end = perf_counter()
    return Run(labelled_chains(trace.posterior), end - start, end - warm[0], stopped, settings)


def labelled_chains(posterior):
    columns = {}
    for name, draws in posterior.data_vars.items():
        if draws.dims[2:] == (f"{name}_label",):
            columns |= dict(zip(draws[f"{name}_label"].values, np.moveaxis(draws.values, 2, 0), strict=True))
        elif draws.ndim == 2 and not name.startswith("centred "):
            columns[name] = draws.values
    chains = range(posterior.sizes.get("chain", 0))
    return [
        pd.DataFrame({label: draws[chain] for label, draws in columns.items()}).dropna() for chain in chains
    ]


def run_jags(peer, data, seed=1, limit=600):
    """Time R from `jags.model` to the last draw; starting R and passing files are not counted."""
    model = peer.build(data)
    settings = {"chains": 2, "tune": peer.tune, "draws": peer.draws}
    job = settings | {
        "model": f"model {{\n{model.text}\n}}",
        "data": {name: _with_nulls(values) for name, values in model.data.items()},
        "nodes": list(model.labels),
        "seed": seed,
        "limit": limit,
    }
    names = {
        node if len(labels) == 1 else f"{node}[{place}]": label
        for node, labels in model.labels.items()
        for place, label in enumerate(labels, 1)
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        subprocess.run(["Rscript", Path(__file__).with_name("jags.R"), folder], check=True)
        times = json.loads((folder / "times.json").read_text())
        chains = [pd.read_csv(file).rename(columns=names) for file in sorted(folder.glob("chain*.csv"))]
    stopped = sum(map(len, chains)) < 2 * peer.draws
    return Run(chains, times["seconds"], times["sampling"], stopped, settings | {"imports": times["imports"]})


def _with_nulls(values):
    values = np.asarray(values, float)
    return np.where(np.isnan(values), None, values).tolist()
