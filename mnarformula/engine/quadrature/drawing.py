"""Draw the integrated unknowns from their conditional distribution."""

import numpy as np

from mnarformula.engine.autodiff.arrays import dot
from mnarformula.engine.likelihood.gaussian import effect_factor
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.unknowns import Unknowns

_MOST_ENTRIES = 2_000_000


def runs_of(target: Target, count: int) -> list[slice]:
    """Cut `count` points into runs, each of which shares one placing of the nodes."""
    entries = sum(stage.tables.total for block in target.blocks for stage in block.stages)
    # Draws that share their nodes are less varied, so only long runs of them do.
    size = max(min(count // 40, _MOST_ENTRIES // (entries + target.factors.unknowns.size + 1)), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def draw_run(target: Target, points: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> None:
    """Draw each integrated unknown once a point, into `drawn`, which is points by unknowns."""
    if target.rule.adapts(target.placement):
        target = target.placed(target.placement, rng)
    # Resampling repeats points, and the repeats are neighbours.
    fresh = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    seen = [np.empty((fresh.sum(), trace.vector.size)) for trace in target.traces]
    for row, point in enumerate(points[fresh]):
        for number in target.program.blocks(point):
            seen[number][row] = target.program.read(target.traces[number].vector)
    for trace, values in zip(target.traces, seen, strict=True):
        trace.draw(values, np.cumsum(fresh) - 1, drawn, rng)


def draw_unused_effects(
    unknowns: Unknowns, parameters: np.ndarray, drawn: np.ndarray, rng: np.random.Generator
) -> None:
    """Fill in, from their prior, the effects of groups about which nothing was observed."""
    for group, effects in unknowns.effects.items():
        ids = effects.ids[:, np.isnan(drawn[:, effects.ids[0]]).any(axis=0)]
        standard = rng.standard_normal((len(ids), len(drawn), ids.shape[1]))
        for own, part in zip(ids, effect_factor(group, parameters.T[:, :, None]), strict=True):
            drawn[:, own] = dot(part, standard)
