"""Run one block's elimination backwards, to draw what it summed out."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mnarformula.engine.autodiff.arrays import dot, join, spread, starts
from mnarformula.engine.autodiff.trace import Tape, length
from mnarformula.engine.likelihood.block import Block
from mnarformula.engine.likelihood.gaussian import EffectPosterior


class Trace:
    """Gathers into one `vector` of the tape all that is needed to draw a block's unknowns."""

    def __init__(self, tape: Tape, block: Block):
        self._block = block
        parts = [block.reader.node_values(), *(stage.logs for stage in block.stages)]
        for closed in block.closed:
            entries = (*closed.update.pull, *(e for row in closed.update.lower for e in row))
            parts += [spread(entry, closed.tables.total) for entry in entries]
            parts += [entry for row in closed.factor for entry in row]
        self._starts = starts(np.array([length(part) for part in parts]))
        self.vector = tape.keep(join(parts))

    def draw(self, values: np.ndarray, rows: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in the block's unknowns in each row of `drawn`, from these `rows` of the vector's `values`."""
        block, rows, sizes = self._block, rows[:, None], self._block.reader.axis_size
        node = np.zeros((len(rows), sizes.size + 1), int)
        for place, stage in reversed(list(enumerate(block.stages, 1))):
            lengths = sizes[stage.axes]
            firsts = self._starts[place] + stage.products.at(node).reshape(len(rows), -1, lengths.size)
            for size in np.unique(lengths):
                alike = lengths == size
                logs = sliding_window_view(values, size, axis=1)[rows[..., None], firsts[..., alike]].sum(
                    axis=1
                )
                ends = np.exp(logs - logs.max(axis=2, keepdims=True)).cumsum(axis=2)
                heights = ends[..., -1:] * rng.random((*ends.shape[:2], 1))
                node[:, stage.axes[alike]] = (ends >= heights).argmax(axis=2)
        drawn[:, block.reader.members] = values[rows, block.reader.places(node)]

        following = iter(self._starts[1 + len(block.stages) :])
        for closed in block.closed:
            entry = closed.tables.at(node)
            pull = [values[rows, next(following) + entry] for _ in closed.update.pull]
            lower = [[values[rows, next(following) + entry] for _ in row] for row in closed.update.lower]
            factor = [[values[rows, next(following)] for _ in row] for row in closed.factor]
            standard = EffectPosterior(lower, pull).effects(rng.standard_normal((len(pull), *entry.shape)))
            for ids, row in zip(closed.ids, factor, strict=True):
                drawn[:, ids] = dot(row, standard)
