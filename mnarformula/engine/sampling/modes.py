"""Find the posterior's modes: climb from many starts with a coarse rule, and again with an accurate one."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, ROUGH_AIM, Rules, calibrate
from mnarformula.engine.quadrature.plan import finer_plan
from mnarformula.engine.quadrature.scan import finite
from mnarformula.engine.sampling.laplace import (
    SAME_MODE,
    Mode,
    ascend_holding,
    climb,
    curvature,
    dense_coordinates,
    masses,
    two_sided,
    typical_draws,
)
from mnarformula.engine.sampling.starts import Start, random_starts, sign_starts, subset_starts
from mnarformula.engine.threads import Work
from mnarformula.errors import MnarError

_NEGLIGIBLE = 1e-4
# One mode is usual, so few random starts are tried. Each mode that they find shows that there may be more.
_RANDOM_STARTS, _MORE_STARTS, _MOST_STARTS = 4, 8, 40
_MOST_CANDIDATES, _MOST_REFINEMENTS = 6, 6
# The search's rule stops growing at this many times its first cost.
_SEARCH_GROWTH = 3


def find_modes(
    target: Target, rng: np.random.Generator, work: Work, guesses: np.ndarray | None = None
) -> tuple[Rules, list[Mode]]:
    """Give every mode of any weight, heaviest first, and rules that are roughly accurate around them.

    `guesses` are further starts, as rows of parameters: the other modes of a like model, from whose main mode
    `target` starts.
    """
    target, candidates = _search(target, rng, work, guesses)
    candidates.sort(key=lambda mode: -mode.log_mass)
    # A coarse rule can lose half of every integral, and so make a mode look far lighter than it is.
    numbers = ~target.placement.levels[target.rule.members]
    lowest = candidates[0].log_mass + 2 * np.log(_NEGLIGIBLE) - np.log(2) * numbers.sum()
    # A lone mode that follows a like model's needs no scan yet, as every sampler makes one before it draws.
    scan_all = guesses is None or len(candidates) > 1
    rules, first = _refined(target.placed(candidates[0].placement), candidates[0], rng, work, scan_all)
    found, others = {first: rules}, [each for each in candidates[1:] if each.log_mass > lowest]
    ripple = _ripple(target.placed(candidates[0].placement), rules.finer, first, rng) if others else 0.0
    tried = 1
    for candidate in others:
        if tried < _MOST_CANDIDATES and all(_apart(candidate, *each, ripple) for each in found.items()):
            rules, mode = _refined(target.placed(candidate.placement), candidate, rng, work)
            tried += 1
            if all(other.distance(mode.point) > SAME_MODE for other in found):
                found[mode] = rules
    # With many inputs a peak's height says little about its mass, so only far lower ones are dropped.
    least = _NEGLIGIBLE if candidates[0].complete else _NEGLIGIBLE**2
    modes = [mode for mode, mass in zip(found, masses(list(found)), strict=True) if mass > least]
    modes.sort(key=lambda mode: -mode.log_mass)
    rules = found[modes[0]]
    if len(modes) > 1 and not rules.exhausted:
        points = [
            typical_draws(found[mode].target, [mode], -(-CHECK_POINTS // len(modes)), rng) for mode in modes
        ]
        rules = calibrate(rules.target, np.vstack(points), work, ROUGH_AIM)
    return rules, modes


def _ripple(coarse: Target, accurate: Target, mode: Mode, rng: np.random.Generator) -> float:
    """Give the height of the false peaks that the errors of a coarse rule can raise."""
    points = typical_draws(accurate, [mode], CHECK_POINTS // 2, rng)
    errors = finite(coarse.values(points) - accurate.values(points))
    return float(errors.mean() + 3 * errors.std())


def _apart(candidate: Mode, mode: Mode, rules: Rules, ripple: float) -> bool:
    """Say whether a valley deeper than any `ripple` lies on the straight line from a mode to a candidate."""
    line = mode.point + np.linspace(0.1, 0.9, 9)[:, None] * (candidate.point - mode.point)
    return rules.finer.values(line).min() < min(candidate.logp - ripple, mode.logp)


def _refined(
    target: Target, mode: Mode, rng: np.random.Generator, work: Work, scan_all: bool = True
) -> tuple[Rules, Mode]:
    """Make the rule accurate around a mode and climb again, until the mode stays where it is."""
    for _ in range(_MOST_REFINEMENTS):
        points = typical_draws(target, [mode], CHECK_POINTS // 2, rng)
        rules = calibrate(target, points, work, ROUGH_AIM, scan_all=scan_all)
        if rules.finer is target or (better := climb(rules.finer, mode.point, work, mode.metric)) is None:
            break
        moved, mode = mode.distance(better.point), better
        if moved < SAME_MODE or rules.exhausted:
            break
        target = rules.target.placed(mode.placement)
    return rules, mode


def _search(
    target: Target, rng: np.random.Generator, work: Work, guesses: np.ndarray | None
) -> tuple[Target, list[Mode]]:
    modes: list[Mode] = []
    dense = dense_coordinates(target)

    def settled(start: Start, work: Work) -> np.ndarray:
        if not start.held.size:
            return start.point
        placed = target.adapted(start.point[None], tolerance=0.5)
        metric = modes[0].metric if modes else curvature(placed, start.point, dense, work)
        return ascend_holding(placed, start.point, metric, start.held)

    def from_start(start: Start) -> Mode | None:
        with Work(1, False) as alone:
            return climb(target, settled(start, alone), alone, modes[0].metric, tuple(modes))

    def find_a_mode(starts: Sequence[Start]) -> bool:
        count = len(modes)
        for mode in work.map(from_start, starts):
            if mode and all(other.distance(mode.point) > SAME_MODE for other in modes):
                modes.append(mode)
        return len(modes) > count

    # The first climb sets out from the fit at random, which favours no side.
    places, _, is_delta = two_sided(target.factors.spec)
    base = settled(Start(target.start, places[is_delta]), work)
    if (first := climb(target, base, work)) is None:
        raise MnarError(
            "The model gives the data no probability at its starting values. Check for a term that is undefined "
            "at a possible missing value (such as the log of a variable that may be negative), a link that does "
            "not suit the response, or a fixed value or prior that rules the data out."
        )
    target, first = _smoothed(target, first, rng, work)
    modes.append(first)
    assert target.coordinates is not None
    inputs, none = first.point[target.n_parameters :], np.zeros(0, int)
    starts = [
        Start(np.append(target.coordinates.of(each), inputs), none)
        for each in (() if guesses is None else guesses)
    ]
    find_a_mode([*starts, *sign_starts(target, base, first.point), *subset_starts(target, rng)])
    wanted = _RANDOM_STARTS
    for number, batch in enumerate(batched(random_starts(target, rng), _RANDOM_STARTS), 1):
        tried = number * _RANDOM_STARTS
        if find_a_mode(batch):
            wanted = min(tried + _MORE_STARTS, _MOST_STARTS)
        if tried >= wanted:
            break
    return target, modes


def _smoothed(target: Target, mode: Mode, rng: np.random.Generator, work: Work) -> tuple[Target, Mode]:
    """Give every unknown more nodes, if that is cheap, until the rule's errors raise no false peaks."""
    while target.rule.adapts(target.placement) and target.program.cost < _SEARCH_GROWTH * target.first_cost:
        placed, points = target.placed(mode.placement), typical_draws(target, [mode], CHECK_POINTS // 3, rng)
        finer = placed.with_plan(finer_plan(target.factors, target.plan))
        if finite(finer.values(points) - placed.values(points)).std() < ROUGH_AIM:
            break
        target, mode = finer, climb(finer, mode.point, work, mode.metric) or mode
    return target, mode
