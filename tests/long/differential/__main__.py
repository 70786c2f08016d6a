"""Compare the default fit with a slow, independent reference, on the random models of some seeds.

Each line gives the worst error in a mean (in posterior SDs) and in an SD, beyond twice the reference's standard
error. A positive parameter is compared on the log scale if its tails are lighter there. The exit status is 1 if a
fit is off without a warning, fails, or if too many warn.
"""

import argparse
import multiprocessing
import queue
import signal
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

import numpy as np

from tests.long.differential.cache import reference_of
from tests.long.differential.generator import draw_case

MOST_WARNED = 0.03


@dataclass
class Outcome:
    """What became of one seed. `verdict` is ok, OFF, warned, FAILED, or cached if there was no fit."""

    seed: int
    verdict: str
    details: str
    seconds: float = 0.0
    doubt: float = 0.0

    def __str__(self):
        doubt = (
            f" | REFERENCE NOT TRUSTED (errors {self.doubt:.1f} times its limit)" if self.doubt > 1 else ""
        )
        description = draw_case(self.seed).description
        return f"{self.seed:4} {self.verdict:6} {self.seconds:5.1f}s {self.details}{doubt} | {description}"


def run_seed(seed, options):
    case, started = draw_case(seed), time.process_time()
    reference = reference_of(case, options.cache)
    if options.reference_only:
        return Outcome(seed, "cached", "", time.process_time() - started, reference.doubt)
    from tests.long.differential.comparison import agrees, compare, model_of  # only workers need the package

    started = time.process_time()
    # The signal ends this process, which is the only way to stop compiled code.
    signal.setitimer(signal.ITIMER_PROF, options.limit)
    try:
        model = model_of(case)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = model.fit(random_seed=seed, cores=1, progressbar=False, integrate=options.integrate)
        seconds = time.process_time() - started
        table = compare(fit, reference)
    except Exception as error:
        return Outcome(seed, "FAILED", repr(error), time.process_time() - started, reference.doubt)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    mean, sd = (table.iloc[np.argmax(table[name].abs().to_numpy())] for name in ("mean_off", "sd_off"))
    details = (
        f"{fit.posterior.method:10} mean {mean.mean_off:+.2f} ({mean.name}) sd {sd.sd_off:+.0%} ({sd.name})"
    )
    for message in dict.fromkeys(f"{each.category.__name__}: {each.message}" for each in caught):
        details += f" | {' '.join(message.split())[:160]}"
    verdict = "warned" if fit.posterior.problems else "ok" if agrees(table) else "OFF"
    return Outcome(seed, verdict, details, seconds, reference.doubt)


def run(seeds, options):
    """Run the seeds, printing each as it ends. A worker that dies takes only its own seed with it."""
    idle = queue.SimpleQueue()

    def new_worker():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def attempt(seed):
        from tests.long.differential.__main__ import run_seed  # under a name that a worker can import

        worker = idle.get()
        try:
            outcome = worker.submit(run_seed, seed, options).result()
        except BrokenProcessPool:
            outcome = Outcome(seed, "FAILED", "crashed, or passed the time limit", options.limit)
            worker = new_worker()
        finally:
            idle.put(worker)
        print(outcome, flush=True)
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
    doubted = [each.seed for each in outcomes if each.doubt > 1]
    seconds, share = [each.seconds for each in outcomes], len(found["warned"]) / len(outcomes)
    print(
        f"\n{len(outcomes)} models; CPU seconds: median {np.median(seconds):.1f}, mean {np.mean(seconds):.1f}"
    )
    print(f"Off without a warning: {len(found['OFF'])} {found['OFF']}")
    print(f"Warned: {share:.1%} {found['warned']}")
    print(f"Failed: {len(found['FAILED'])} {found['FAILED']}")
    print(f"Compared with a reference that is less precise than wanted: {len(doubted)} {doubted}")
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
