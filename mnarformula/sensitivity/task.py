"""One fit of a sensitivity analysis: sample, check, and sample again more safely if need be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.sampling.sample import sample
from mnarformula.engine.summary import COLUMNS
from mnarformula.errors import MnarError
from mnarformula.results.pooling import Analysed
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import quantity_results, summarise_results

SUMMARY_COLUMNS = list(COLUMNS)
TARGET_ESS = 1000
CELL = Settings(draws=350, cores=1, min_ess=TARGET_ESS, progressbar=False)
WHOLE_FIT = replace(CELL, draws=1000)
SAFER = replace(CELL, draws=1000, tune=1500, method="nuts")


@dataclass(frozen=True, eq=False)
class Task:
    """What to fit.

    Attributes
    ----------
    quantities : mapping
        By name; each must reach the target ESS.
    after : int or None
        The task whose posterior this one starts from.
    shares_posterior : bool
        Whether that posterior is this task's too, as for the shifts of a pattern mixture.
    """

    model: ModelLike
    quantities: Mapping[str, Any]
    seed: int
    settings: Settings = CELL
    after: int | None = None
    shares_posterior: bool = False


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of a task.

    Attributes
    ----------
    posterior : Posterior or None
        None if no method gave any draws.
    draws : mapping of str to ndarray or Analysed
        Chains by draws for each quantity; for an analysis, its result on each completed data set.
    problems : tuple of str
        The checks that the last attempt failed.
    """

    posterior: Posterior | None
    draws: Mapping[str, np.ndarray | Analysed]
    problems: tuple[str, ...] = ()
    attempts: int = 1

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row a quantity; empty if there are no draws."""
        if self.posterior is None or not self.draws:
            return pd.DataFrame(columns=SUMMARY_COLUMNS, dtype=float)
        return summarise_results(self.draws, self.posterior.weights_ess)

    @property
    def least_ess(self) -> float:
        """The least bulk ESS among the quantities that vary."""
        return float(self.summary["ess_bulk"][self.summary["sd"] > 0].min())


def run_task(task: Task, near: Posterior | None, saved: Outcome | None, stop: Event | None = None) -> Outcome:
    """Fit one task, starting `near` a neighbour, unless its posterior is known or was `saved` earlier."""
    if task.shares_posterior:
        return _judge(task, near, 1) if near else Outcome(None, {}, ("The MAR fit gave no draws.",))
    if saved is not None and saved.posterior is not None:
        outcome = _judge(task, saved.posterior, saved.attempts)
        # New quantities can need more draws than were saved.
        if not outcome.problems or outcome.problems == saved.problems:
            return outcome
    first = _attempt(task, task.settings, near, 1, stop)
    if not first.problems:
        return first
    # The neighbour may have misled the first attempt, so this one searches for modes afresh.
    second = _attempt(task, SAFER, None, 2, stop)
    return replace(first, attempts=2) if second.posterior is None else second


def _attempt(
    task: Task, settings: Settings, near: Posterior | None, number: int, stop: Event | None
) -> Outcome:
    spec = task.model.spec
    settings = replace(settings, seed=derive_seed(task.seed, number))
    for _ in range(2):
        try:
            posterior = sample(spec, settings, near, stop)
        except (MnarError, ArithmeticError, np.linalg.LinAlgError) as error:
            return Outcome(None, {}, (f"Sampling failed: {error}",), number)
        outcome = _judge(task, posterior, number)
        if posterior.problems or not outcome.least_ess < TARGET_ESS:
            break
        # Every parameter has reached the target, but a function of them has not.
        longer = min(1.5 * TARGET_ESS / outcome.least_ess, 8.0)
        settings = replace(settings, draws=int(longer * posterior.values.shape[1]))
        near = posterior
    return outcome


def _judge(task: Task, posterior: Posterior, attempts: int) -> Outcome:
    draws = quantity_results(task.model.built, posterior, task.quantities) if task.quantities else {}
    outcome = Outcome(posterior, draws, posterior.problems, attempts)
    if not outcome.least_ess < TARGET_ESS:
        return outcome
    name = outcome.summary["ess_bulk"][outcome.summary["sd"] > 0].idxmin()
    short = f"The bulk ESS of {name!r} is {outcome.least_ess:.0f}, short of {TARGET_ESS:,}."
    return replace(outcome, problems=(*posterior.problems, short))


def derive_seed(seed: int, *path: int) -> int:
    """Make an independent seed for each `path`."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)
