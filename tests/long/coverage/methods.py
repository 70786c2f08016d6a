"""Analyse one data set by one method, and record whatever happens."""

import hashlib
import re
import signal
import time
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

import mnarformula as mf
from tests.long.coverage.estimators import analyse
from tests.long.coverage.later_scenarios import LATER_SCENARIOS
from tests.long.coverage.scenario import MEAN
from tests.long.coverage.scenarios import SCENARIOS

ALL_SCENARIOS = SCENARIOS | LATER_SCENARIOS
OURS, MICE = "mnarformula", "mice"


class TimeLimit(BaseException):
    """Not an `Exception`, so that no handler inside a fit can swallow it."""


@contextmanager
def _cpu_limit(seconds):
    def stop(*_):
        raise TimeLimit(f"over {seconds:g} CPU seconds")

    previous = signal.signal(signal.SIGPROF, stop)
    # It repeats each second, because an exception raised in a callback from compiled code is lost.
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def use_one_thread():
    """Limit BLAS. This acts only on loaded libraries, so a worker must import this module first."""
    return threadpool_limits(1)


@cache
def package_digest():
    """Identify the package's source, so that a report can tell if it mixes versions."""
    sources = sorted(Path(mf.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def default_fit(scenario, number, size=None):
    model = mf.Model(scenario.formula, scenario.data_set(number, size)[1], **scenario.options)
    fit = model.fit(cores=1, progressbar=False, random_seed=scenario.fit_seed(number))
    table = fit.estimate({label: label for label in scenario.coefficients} | {MEAN: mf.Mean()})
    return table[["mean", "sd", "lower", "upper"]].to_dict("index")


def complete_cases(scenario, number):
    data = scenario.data_set(number)[1]
    modelled = [name for name in data if re.search(rf"\b{name}\b", scenario.formula)]
    return summaries(analyse(scenario, data.dropna(subset=modelled)))


def full_data(scenario, number):
    return summaries(analyse(scenario, scenario.data_set(number)[0]))


def summaries(estimates):
    return {target: estimate.summary() for target, estimate in estimates.items()}


METHODS = {OURS: default_fit, "complete_cases": complete_cases, "full_data": full_data}


def record(method, name, number, limit, estimate):
    """Call `estimate(scenario, number)`. A fit that warns keeps its estimates; one that fails has none."""
    result = {"method": method, "scenario": name, "number": number, "package": package_digest()}
    estimates, error, start = {}, None, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with _cpu_limit(limit):
                estimates = estimate(ALL_SCENARIOS[name], number)
        except (Exception, TimeLimit) as failure:
            error = f"{type(failure).__name__}: {failure}"
    return result | {
        "estimates": estimates,
        "error": error,
        "warnings": [f"{each.category.__name__}: {each.message}" for each in caught],
        "seconds": time.process_time() - start,
    }


def run(method, name, number, limit):
    return [record(method, name, number, limit, METHODS[method])]
