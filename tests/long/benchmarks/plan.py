"""Choose the jobs of a run."""

import secrets
import shutil
import subprocess
from dataclasses import replace

from tests.long.benchmarks.cases import CASES
from tests.long.benchmarks.cases.case import Jags
from tests.long.benchmarks.job import OURS, Job

# What each of the other benchmarks measures, and its peers.
OTHERS = {
    "grid": ("the paper's 81-cell grid, against a compile-once loop", ["latent"]),
    "unseen": ("a formula and data never seen before, against Bambi", ["bambi"]),
    "cold": ("the first fit with an empty disk cache", ["latent"]),
    "national": ("the paper's model on 100,000 people", []),
    "wide": ("20 incomplete covariates on 5,000 rows", []),
    "calls": ("each public call", []),
}
# Seconds. The baseline is never cut short, and JAGS needs two minutes to say anything of birth weight.
PEER_LIMIT, GRID_LIMIT, OUR_LIMIT = 45, 420, 900
_LONGER = {
    ("paper", 1, "latent"): OUR_LIMIT,
    ("cold", 1, "latent"): OUR_LIMIT,
    ("grid", 1, "latent"): GRID_LIMIT,
    ("birthweight", 1, "jags"): 120,
}
_RJAGS = "library(rjags); library(jsonlite)"


def has_jags():
    command = ["Rscript", "-e", _RJAGS]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def needs_jags(job):
    return job.name in CASES and isinstance(CASES[job.name].peers.get(job.side), Jags)


def jobs(names, sizes, *, ours_only=False, all_peers=False, limit=None, quick=False, data=None):
    """List our job and then its peers', for each name and size."""
    fresh = 1 + secrets.randbelow(2**30)
    for name in names:
        possible = CASES[name].best if name in CASES else (1, 10) if name == "calls" else (1,)
        for size in sorted(set(sizes) & set(possible)):
            job = Job(name, OURS, size, OUR_LIMIT, fresh if name == "unseen" else 1, quick, data)
            yield job
            for side in [] if ours_only else _peers(name, size, all_peers):
                yield replace(job, side=side, limit=limit or _LONGER.get((name, size, side), PEER_LIMIT))


def _peers(name, size, all_peers):
    if name in OTHERS:
        return OTHERS[name][1]
    return CASES[name].peers if all_peers else CASES[name].best[size]
