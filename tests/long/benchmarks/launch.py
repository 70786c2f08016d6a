"""Run a job in a new process."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from tests.long.benchmarks.job import OURS

ROOT = Path(__file__).parents[3]
# A peer stops itself at its limit, except while compiling. This much later it is ended.
_GRACE = 120


def measure(job):
    """Run a job with a warm disk cache; or, if it is the one that asks for that, with an empty one."""
    if job.name == "cold":
        return _launch(job, empty_cache=True)
    if job.name == "unseen" and job.side != OURS:
        _launch(replace(job, seed=0, quick=True))
    record = _launch(replace(job, may_restart=True))
    return _launch(job) if record.get("restart") else record


def _launch(job, empty_cache=False):
    with tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name), dict(os.environ)
        if empty_cache:
            flags = [environment.get("PYTENSOR_FLAGS", ""), f"base_compiledir={folder / 'pytensor'}"]
            environment |= {
                "NUMBA_CACHE_DIR": str(folder / "numba"),
                "PYTENSOR_FLAGS": ",".join(filter(None, flags)),
            }
        record, log = folder / "record.json", folder / "log"
        command = [sys.executable, "-m", "tests.long.benchmarks.worker", json.dumps(asdict(job)), record]
        with log.open("w") as output:
            process = psutil.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT
            )
            try:
                status = process.wait(job.limit + _GRACE)
                failure = f"exit status {status}" if status else None
            except psutil.TimeoutExpired:
                failure = f"no result within {job.limit + _GRACE:g} s"
            finally:
                _end(process)
        if failure:
            lines = log.read_text().strip().splitlines()
            return {"error": "; ".join([failure, *lines[-1:]]), "log": "\n".join([*lines[-80:], failure])}
        return json.loads(record.read_text())


def _end(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            each.kill()
