"""Finished states for posterior draws, a bounded chunk at a time and always the same for one fit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import numpy as np

from mnarformula.engine.conditional.cache import can_cache
from mnarformula.engine.conditional.draws import cached_unknowns, draw_unknowns
from mnarformula.engine.likelihood.unknowns import State, Unknowns
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.error_check import spaced
from mnarformula.inputs import whole_number
from mnarformula.limits import MAX_DRAWN_CELLS
from mnarformula.results.forward import finish
from mnarformula.spec.types import Spec, SubModel

CHUNK = 2**21  # values in one array of draws by rows
KEPT = 2**25  # values that a result holds at once, unless that leaves it under FEWEST_KEPT draws
FEWEST_KEPT = 400


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Start the random numbers for one purpose, so that no result depends on what was asked before."""
    return np.random.default_rng([seed, crc32(purpose.encode())])


def draw_count(spec: Spec, value: Any, name: str) -> int:
    """Check how many draws of every row the user asks to hold at once."""
    return whole_number(value, name, most=max(MAX_DRAWN_CELLS // len(spec.panel.person), 20))


def spaced_draws(posterior: Posterior, count: int) -> np.ndarray:
    """Pick `count` flat draw numbers, as far apart as possible, going round again if there are too few."""
    return np.resize(spaced(np.arange(len(posterior.flat)), count), count)


def thinned(posterior: Posterior, width: int, count: int | None = None) -> np.ndarray:
    """Pick flat draw numbers, chains by draws: about `count`, or as many as fit with `width` values each."""
    chains, length, _ = posterior.values.shape
    count = max(KEPT // max(width, 1), FEWEST_KEPT) if count is None else count
    return length * np.arange(chains)[:, None] + spaced(np.arange(length), -(-count // chains))


def chunks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` items of `width` values each into slices of a bounded size."""
    step = max(1, CHUNK // max(width, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def parameters_only(parameters: np.ndarray) -> State:
    """Make a state of parameters alone, in which the data are read as they were observed."""
    return State(parameters=parameters, values={}, effects={})


def states(
    spec: Spec,
    posterior: Posterior,
    draws: np.ndarray,
    purpose: str,
    people: np.ndarray | None = None,
    submodels: Sequence[SubModel] | None = None,
) -> Iterator[State]:
    """Yield finished states for consecutive runs of `draws`. For `people` and `submodels` see `finish`."""
    rng = random_stream(posterior.seed, purpose)
    gaps = sum(bool(np.isnan(variable.values).any()) for variable in spec.panel.variables.values())
    unknowns, incomplete, kept = Unknowns(spec), people_with_gaps(spec), None
    if can_cache(posterior, draws, unknowns.size) and (people is None or np.array_equal(people, incomplete)):
        kept = cached_unknowns(spec, posterior, incomplete, everyone=people is None)
    for part in chunks(len(draws), len(spec.panel.person) * max(1, gaps // 4)):
        if kept is None:
            state = draw_unknowns(spec, posterior, draws[part], rng, people)
        else:
            state = unknowns.state(posterior.flat[draws[part]], kept[part])
        yield finish(spec, state, rng, people, submodels)


def with_slices(run: Iterable[State]) -> Iterator[tuple[slice, State]]:
    """Pair each of consecutive states with its place among all their draws."""
    done = 0
    for state in run:
        yield slice(done, done := done + len(state.parameters)), state


def sliced(state: State, part: slice) -> State:
    """Keep some of a state's draws."""
    values, effects = (
        {name: each[part] for name, each in held.items()} for held in (state.values, state.effects)
    )
    return State(state.parameters[part], values, effects)


def joined(parts: Iterable[State]) -> State:
    """Lay states end to end."""
    held = list(parts)
    return State(
        parameters=np.concatenate([part.parameters for part in held]),
        values={name: np.concatenate([part.values[name] for part in held]) for name in held[0].values},
        effects={label: np.concatenate([part.effects[label] for part in held]) for label in held[0].effects},
    )


def people_with_gaps(spec: Spec) -> np.ndarray:
    """Find the people with a value to impute; drawing the others' effects would be wasted on imputation."""
    rows = [each.rows[np.isnan(spec.responses(each))] for each in spec.submodels]
    return np.unique(spec.panel.person[np.concatenate(rows)])
