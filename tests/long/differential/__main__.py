"""Compare the default fit with a slow, independent reference, on the random models of some seeds.

Each line gives a seed's verdict, the fit's CPU time, and the largest differences in a mean (in posterior SDs) and
in an SD. Below it come any warnings, and the parameters that are off. The exit status is 1 if a fit is off without
a warning, if one fails, or if too many warn.
"""

import argparse
import json
import multiprocessing
import queue
import signal
import sys
import textwrap
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tests.long.differential.cache import reference_of
from tests.long.differential.generator import draw_case
from tests.long.differential.smc import EFFORTS

MOST_WARNED = 0.03


@dataclass
class Outcome:
    """What became of one seed. `verdict` is ok, OFF, warned, FAILED, or cached if there was no fit."""

    seed: int
    verdict: str
    seconds: float
    headline: str = ""
    details: str = ""
    clear: bool = True

    def __str__(self):
        line = f"{self.seed:4} {self.verdict:6} {self.seconds:5.1f}s {self.headline}"
        line += f"{'' if self.clear else ' IN DOUBT'} | {draw_case(self.seed).description}"
        return f"{line}\n{textwrap.indent(self.details, ' ' * 8)}".rstrip()


def run_seed(seed, options):
    case, started = draw_case(seed), time.process_time()
    if options.reference_only:
        reference_of(case, options.cache)
        return Outcome(seed, "cached", time.process_time() - started)
    from tests.long.differential import comparison  # only workers that fit need the package

    started = time.process_time()
    # The signal ends this process, which is the only way to stop compiled code.
    signal.setitimer(signal.ITIMER_PROF, options.limit)
    try:
        model = comparison.model_of(case)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = model.fit(random_seed=seed, cores=1, progressbar=False, integrate=options.integrate)
        seconds = time.process_time() - started
        signal.setitimer(signal.ITIMER_PROF, 0)
        # Warnings about the data or the model do not say that the draws are wrong, so they excuse nothing.
        warned = bool(fit.posterior.problems)
        most_effort = 0 if warned else options.effort
        table, effort, clear = comparison.compare_until_clear(fit, case, options.cache, most_effort)
    except Exception as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        return Outcome(seed, "FAILED", time.process_time() - started, repr(error))
    mean, sd = (table.iloc[np.argmax(table[name].abs().to_numpy())] for name in ("mean_off", "sd_off"))
    headline = f"{fit.posterior.method:10} mean {mean.mean_off:+.2f} ({mean.name})"
    headline += f" sd {sd.sd_off:+.0%} ({sd.name}) effort {effort}"
    details = list(dict.fromkeys(f"{each.category.__name__}: {each.message}" for each in caught))
    shown = table if options.tables else table[comparison.off(table, 0)]
    if len(shown):
        details.append(shown.to_string(float_format="{:.3g}".format))
    verdict = "warned" if warned else "OFF" if comparison.off(table).any() else "ok"
    return Outcome(seed, verdict, seconds, headline, "\n".join(details), clear or warned)


def finished(path):
    """Give the outcomes in a file of results, by seed."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {record["seed"]: Outcome(**record) for record in map(json.loads, lines)}


def run(seeds, options):
    """Run the seeds, printing each as it ends. A worker that dies takes only its own seed with it."""
    idle, done = queue.SimpleQueue(), finished(options.results)

    def new_worker():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def attempt(seed):
        from tests.long.differential.__main__ import run_seed  # under a name that a worker can import

        if seed in done:
            return done[seed]
        worker = idle.get()
        try:
            outcome = worker.submit(run_seed, seed, options).result()
        except BrokenProcessPool:
            outcome = Outcome(seed, "FAILED", options.limit, "crashed, or passed the time limit")
            worker = new_worker()
        finally:
            idle.put(worker)
        print(outcome, flush=True)
        if options.results and not options.reference_only:
            with options.results.open("a") as file:
                file.write(json.dumps(asdict(outcome)) + "\n")
        return outcome

    for _ in range(options.processes):
        idle.put(new_worker())
    with ThreadPoolExecutor(options.processes) as threads:
        outcomes = list(threads.map(attempt, seeds))
    while not idle.empty():
        idle.get().shutdown()
    return outcomes


def report(outcomes):
    """Print the totals, and say whether they pass."""
    found = {
        name: [each.seed for each in outcomes if each.verdict == name] for name in ("OFF", "warned", "FAILED")
    }
    doubted = [each.seed for each in outcomes if not each.clear]
    seconds, share = [each.seconds for each in outcomes], len(found["warned"]) / len(outcomes)
    print(
        f"\n{len(outcomes)} models; CPU seconds: median {np.median(seconds):.1f}, mean {np.mean(seconds):.1f}"
    )
    print(f"Off without a warning: {len(found['OFF'])} {found['OFF']}")
    print(f"Warned: {share:.1%} {found['warned']}")
    print(f"Failed: {len(found['FAILED'])} {found['FAILED']}")
    print(f"Still in doubt with the largest reference tried: {len(doubted)} {doubted}")
    return not found["OFF"] and not found["FAILED"] and share < MOST_WARNED


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.long.differential", description=__doc__)
    parser.add_argument(
        "seeds", nargs="*", type=seed_range, default=[range(300)], help="such as 0-299 (default) or 7"
    )
    parser.add_argument(
        "--cache", help="a folder in which to keep references, so that a rerun costs only the fits"
    )
    parser.add_argument("--results", type=Path, help="a file of outcomes, from which a stopped run resumes")
    parser.add_argument("--tables", action="store_true", help="print every parameter")
    efforts = range(len(EFFORTS))
    parser.add_argument(
        "--effort", type=int, choices=efforts, default=efforts[-1], help="the largest reference to try"
    )
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument(
        "--no-integrate", dest="integrate", action="store_false", help="fit with integrate=False"
    )
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds for each fit (default 120)")
    parser.add_argument("--reference-only", action="store_true", help="fill the cache, and fit nothing")
    options = parser.parse_args(arguments)
    seeds = [seed for each in options.seeds for seed in each]
    if not seeds or options.processes < 1:
        parser.error("Give at least one seed and one process.")
    return 0 if report(run(seeds, options)) else 1


if __name__ == "__main__":
    sys.exit(main())
