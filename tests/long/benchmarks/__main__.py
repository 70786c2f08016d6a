"""Time mnarformula beside hand-written peers, check that the posteriors agree, and print Markdown tables.

The whole run takes about an hour on two idle cores. Each result is saved as it finishes, and replaces
the one before it; the tables show all that are saved. The exit status is 1 after a crash or a disagreement.
"""

import argparse
import json
import os
import platform
import signal
import sys
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from tests.long.benchmarks import plan, table
from tests.long.benchmarks.cases import CASES
from tests.long.benchmarks.job import Job
from tests.long.benchmarks.launch import measure

NAMES = {name: case.title for name, case in CASES.items()} | {
    name: each[0] for name, each in plan.OTHERS.items()
}


def _arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.long.benchmarks",
        description=__doc__,
        epilog="names:\n" + "\n".join(f"  {name:<13}{title}" for name, title in NAMES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="the benchmarks to run; by default, all")
    add("--size", type=int, choices=(1, 10), help="only the usual size, or only ten times that")
    add("--ours", action="store_true", help="run our side alone")
    add("--all-peers", action="store_true", help="run every peer, and not only the best")
    add("--limit", type=float, help=f"a peer's seconds (default {plan.PEER_LIMIT}; grid {plan.GRID_LIMIT})")
    add("--quick", action="store_true", help="use few draws and rows, only to see that the code works")
    add("--data", type=Path, help="a CSV file with the columns of the named case's own data, to use instead")
    add("--output", type=Path, help="the JSON file of results (default: under ~/.cache/mnarformula)")
    add("--table", action="store_true", help="print the saved results, and run nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown names {sorted(unknown)}; choose from {', '.join(NAMES)}")
    if arguments.data and not (
        arguments.names and set(arguments.names) <= set(CASES) and arguments.data.is_file()
    ):
        parser.error(f"--data needs a file, and the name of a case from {', '.join(CASES)}")
    if arguments.output is None:
        name = "quick" if arguments.quick else arguments.data.stem if arguments.data else "benchmarks"
        arguments.output = Path.home() / ".cache" / "mnarformula" / f"{name}.json"
    return arguments


def _machine():
    versions = ", ".join(f"{name} {version(name)}" for name in ("pymc", "nutpie", "bambi", "numba"))
    system = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}; Python {platform.python_version()}, {versions}."


def _run(arguments, records):
    """Add each job's record as it finishes."""
    jobs = list(
        plan.jobs(
            arguments.names or NAMES,
            [1] if arguments.data else [arguments.size] if arguments.size else [1, 10],
            ours_only=arguments.ours,
            all_peers=arguments.all_peers,
            limit=arguments.limit,
            quick=arguments.quick,
            data=arguments.data and str(arguments.data.resolve()),
        )
    )
    stamp = {"run": datetime.now().isoformat(" ", "seconds"), "machine": _machine()}
    jags = any(map(plan.needs_jags, jobs)) and plan.has_jags()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    print("Warming the disk cache", file=sys.stderr)
    measure(Job("unseen", seed=0, quick=True))
    for number, job in enumerate(jobs, 1):
        print(f"[{number}/{len(jobs)}] {job.key}", end=" ", file=sys.stderr, flush=True)
        absent = plan.needs_jags(job) and not jags
        record = {"skipped": "it needs JAGS, and R with rjags and jsonlite"} if absent else measure(job)
        outcome = (
            record.get("log") or record.get("error") or record.get("skipped") or f"{record['seconds']:.1f} s"
        )
        print(outcome, file=sys.stderr)
        records[job.key] = record | stamp | {"data": [job.data, job.seed, job.quick], "quick": job.quick}
        partial = arguments.output.with_suffix(".part")
        partial.write_text(json.dumps(records, indent=1))
        partial.replace(arguments.output)
    print(f"Saved in {arguments.output}\n", file=sys.stderr)


def main():
    # Like Ctrl-C, this then ends the running job too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = _arguments()
    records = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    if not arguments.table:
        _run(arguments, records)
    print(table.markdown(records) or f"There are no results in {arguments.output}.")
    return int(any(table.faults(records)))


if __name__ == "__main__":
    sys.exit(main())
