"""A program as a PyTensor operation, with its gradient."""

from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from mnarformula.engine.autodiff.kernel import replay
from mnarformula.engine.autodiff.program import Program


def _evaluate(point: Any, size: Any, ops: Any, steps: Any, indices: Any, constants: Any) -> tuple[Any, Any]:
    work, adjoint, nothing = np.empty(size.item()), np.empty(size.item()), np.zeros((1, 0))
    totals, gradients = np.empty(1), np.empty((1, point.size))
    arrays = (ops.copy(), steps.copy(), indices.copy(), constants.copy(), work, adjoint)
    replay(*arrays, point.copy().reshape(1, -1), totals, gradients, nothing, 0)
    return np.array(totals[0] if np.isfinite(totals[0]) else -np.inf), gradients[0]


class Replay(Op):
    """Gives a program's sum and gradient. The program's arrays are inputs, so that the graph can be pickled."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        """Take the point and then `Program.arrays`."""
        return Apply(self, [pt.as_tensor(each) for each in inputs], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        """Evaluate without compiling the graph."""
        outputs[0][0], outputs[1][0] = _evaluate(*inputs)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Say that only the sum is differentiable, and only in the point."""
        return [[place == 0, False] for place in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Scale the gradient that was computed beside the sum."""
        return [cotangents[0] * outputs[1], *(DisconnectedType()() for _ in inputs[1:])]


# This import makes a folder in the user's home. Where it cannot, PyTensor has no Numba backend to register with.
with suppress(OSError):
    from pytensor.link.numba.dispatch import numba_funcify

    @numba_funcify.register(Replay)
    def _compiled(op: Replay, **_: Any) -> Any:
        return njit(_evaluate)


def as_tensor(program: Program, point: Any) -> Any:
    """Give a program's sum at a symbolic point."""
    return Replay().make_node(point, *program.arrays).outputs[0]
