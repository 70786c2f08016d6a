"""Run a finished tape."""

import copy
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from mnarformula.engine.autodiff.kernel import replay
from mnarformula.engine.autodiff.trace import Tape, Vector

_NOTHING = np.zeros((1, 0))


class Program:
    """A tape without its unused operations. Each thread that runs it gets a workspace of its own."""

    def __init__(self, tape: Tape):
        needed = np.zeros(len(tape.ops) + 1, bool)
        needed[[vector.maker for vector in tape.wanted]] = True
        for step in range(len(tape.ops) - 1, -1, -1):
            if needed[step]:
                needed[tape.reads[step]] = True
        needed = needed[:-1]
        self.n_inputs = tape.inputs.size
        self._ops = np.array(tape.ops, np.int64).reshape(-1, 7)[needed]
        self._indices = np.concatenate(tape.indices)
        self._constants = np.concatenate(tape.constants)
        self.cost = int(np.maximum(self._ops[:, 2], self._ops[:, 6]).sum() + 40 * len(self._ops))

        ends = np.concatenate([[0], np.cumsum(needed)])[[0, *(section[0] for section in tape.sections)]]
        shared = tape.sections[0][2]
        forwards = [
            (ends[i], ends[i + 1], 0, total.address, 0, 0) for i, (_, total, _) in enumerate(tape.sections)
        ]
        backwards = [
            (ends[i], ends[i + 1], 1, total.address, shared, top)
            for i, (_, total, top) in enumerate(tape.sections)
        ]
        opening = (*forwards[0][:4], 0, shared)
        blocks = [step for pair in zip(forwards[1:], backwards[1:], strict=True) for step in pair]
        self._value_steps = np.array(forwards, np.int64)
        self._gradient_steps = np.array([opening, *blocks, backwards[0]], np.int64)
        self._size = max(top for _, _, top in tape.sections)
        self._local = threading.local()
        # Vectors outlive tracing as addresses; they must not keep a second copy of the data alive.
        tape.constants, tape.indices, tape.ops, tape.reads = [], [], [], []

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The workspace's size, and the arrays with which `replay` computes the gradient."""
        return np.array(self._size + 1), self._ops, self._gradient_steps, self._indices, self._constants

    def with_constants(self, changes: Iterable[tuple[Vector, np.ndarray | float]]) -> "Program":
        """Give a copy in which some of the tape's constants have other values. It shares the workspaces."""
        program = copy.copy(self)
        program._constants = self._constants.copy()
        for constant, values in changes:
            program._constants[~constant.address : ~constant.address + constant.size] = values
        return program

    def values(self, points: np.ndarray) -> np.ndarray:
        """Compute the sum at each row of `points`."""
        return self._run(self._value_steps, points)

    def gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the sum and its gradient at each row of `points`."""
        gradients = np.empty(points.shape)
        return self._run(self._gradient_steps, points, gradients), gradients

    def first_section(self, points: np.ndarray, vector: Vector) -> np.ndarray:
        """Compute a kept vector of the first section at each row of `points`."""
        kept = np.empty((len(points), vector.size))
        self._run(self._value_steps[:1], points, kept=kept, kept_at=vector.address)
        return kept

    def blocks(self, point: np.ndarray, adjoints: bool = False) -> Iterator[int]:
        """Run one block after another, pausing after each so that `read` and `read_adjoint` can see it."""
        steps, each = (self._gradient_steps[:-1], 2) if adjoints else (self._value_steps, 1)
        self._run(steps[:1], point[None])
        for block, start in enumerate(range(1, len(steps), each)):
            self._run(steps[start : start + each], _NOTHING)
            yield block

    def read(self, vector: Vector) -> np.ndarray:
        """View a vector's values in this thread's last run."""
        return self._workspace()[0][vector.address : vector.address + vector.size]

    def read_adjoint(self, vector: Vector) -> np.ndarray:
        """View the sum's derivative in a vector, in this thread's last run."""
        return self._workspace()[1][vector.address : vector.address + vector.size]

    def _workspace(self) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(self._local, "arrays"):
            self._local.arrays = np.zeros(self._size + 1), np.zeros(self._size + 1)
        return self._local.arrays

    def _run(
        self,
        steps: np.ndarray,
        points: np.ndarray,
        gradients: np.ndarray = _NOTHING,
        kept: np.ndarray = _NOTHING,
        kept_at: int = 0,
    ) -> np.ndarray:
        totals = np.empty(len(points))
        arrays = (self._ops, steps, self._indices, self._constants, *self._workspace())
        replay(*arrays, np.require(points, float, ["C", "W"]), totals, gradients, kept, kept_at)
        return totals
