"""Fit the data sets that the results folder still lacks, and report on those asked for."""

import argparse
import json
import multiprocessing
import operator
import sys
import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

from tqdm import tqdm

from tests.long.coverage import methods, mice
from tests.long.coverage.methods import ALL_SCENARIOS, METHODS, MICE
from tests.long.coverage.report import ENOUGH_DATA_SETS, report

# Starting R costs as much as imputing about ten data sets.
_DATA_SETS_AN_R_PROCESS = 100
# No result for this many time limits means that a worker has died, or is stuck in compiled code.
_LIMITS_UNTIL_STALLED = 20


def read(folder):
    """Give the records by (method, scenario, number); a line that an interruption cut short is left out."""
    path = folder / "fits.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    records = (json.loads(line) for line in lines if line.endswith("\n"))
    return {(record["method"], record["scenario"], record["number"]): record for record in records}


def _range(text):
    start, _, stop = text.rpartition(":")
    return range(int(start or 0), int(stop))


def _parser():
    parser = argparse.ArgumentParser("python -m tests.long.coverage", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", choices=list(ALL_SCENARIOS), metavar="scenario", help="default: all")
    add("--sets", type=_range, default=range(ENOUGH_DATA_SETS), help="N, or START:STOP (default: 200)")
    add("--processes", type=int, default=1)
    add("--methods", nargs="+", choices=list(METHODS), default=list(METHODS), help="default: all")
    add("--mice", nargs="?", const="Rscript", metavar="RSCRIPT", help="also impute with R's mice")
    add("--limit", type=float, default=60, help="CPU seconds after which a fit has failed (default: 60)")
    add("--report", action="store_true", help="fit nothing")
    add("--list", action="store_true", help="describe the scenarios")
    add(
        "--results",
        type=Path,
        default=Path(tempfile.gettempdir()) / "mnarformula-coverage",
        help="the folder of records, for one run at a time; use a new one after changing the code",
    )
    return parser


def _jobs(options, names, done):
    """Go round the scenarios in turn, so that a run stopped early covers them evenly."""
    data_sets, jobs = [(name, number) for number in options.sets for name in names], []
    for batch in batched(data_sets, _DATA_SETS_AN_R_PROCESS):
        fits = [(method, *each) for each in batch for method in options.methods]
        jobs += [partial(methods.run, *fit, options.limit) for fit in fits if fit not in done]
        to_impute = [each for each in batch if (MICE, *each) not in done]
        if options.mice and to_impute:
            jobs.append(partial(mice.run, options.mice, to_impute, options.limit))
    return jobs


def _finished(jobs, options):
    """Yield each job's records as it ends."""
    if options.processes == 1:
        with methods.use_one_thread():
            yield from map(operator.call, jobs)
        return
    with multiprocessing.get_context("spawn").Pool(options.processes, methods.use_one_thread) as pool:
        results = pool.imap_unordered(operator.call, jobs)
        for _ in jobs:
            yield results.next(timeout=_LIMITS_UNTIL_STALLED * options.limit)
        pool.close()
        pool.join()


def _append(jobs, options):
    options.results.mkdir(parents=True, exist_ok=True)
    path = options.results / "fits.jsonl"
    with path.open("a") as file:
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
        for records in tqdm(_finished(jobs, options), total=len(jobs), disable=None):
            file.writelines(json.dumps(record) + "\n" for record in records)
            file.flush()


def main(arguments=None):
    parser = _parser()
    options = parser.parse_args(arguments)
    names = list(dict.fromkeys(options.scenarios or ALL_SCENARIOS))
    if options.list:
        for name in names:
            print(f"{name}: {ALL_SCENARIOS[name].formula}\n    {ALL_SCENARIOS[name].simulate.__doc__}")
        return 0
    if options.mice and not mice.is_installed(options.mice):
        parser.error(f"{options.mice} cannot be run, or cannot load mice.")
    jobs = [] if options.report else _jobs(options, names, read(options.results))
    try:
        if jobs:
            _append(jobs, options)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.", file=sys.stderr)

    records = [
        record
        for (_, name, number), record in read(options.results).items()
        if name in names and number in options.sets
    ]
    if not records:
        parser.error(f"{options.results} holds none of these fits.")
    text, missed = report(records)
    print(text)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
