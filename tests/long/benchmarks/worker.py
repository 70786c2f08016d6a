"""``python -m tests.long.benchmarks.worker JOB FILE``: time the imports, run one job, and write its record."""

import json
import resource
import sys
from importlib import import_module
from pathlib import Path
from time import perf_counter

from tests.long.benchmarks.job import OURS, Job

_LIBRARIES = {OURS: ["mnarformula"], "bambi": ["bambi", "nutpie"]}
_MEASURES = {"grid": "grid", "unseen": "unseen", "calls": "calls"}


def main(job, destination):
    start = perf_counter()
    for library in _LIBRARIES.get(job.side, ["pymc", "nutpie"]):
        import_module(library)
    imports = perf_counter() - start
    measure = import_module(f"tests.long.benchmarks.measures.{_MEASURES.get(job.name, 'fit')}")
    record = measure.ours(job) if job.side == OURS else measure.peer(job)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    destination.write_text(json.dumps({"imports": imports, "peak_gb": peak / 1e9} | record))


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))
