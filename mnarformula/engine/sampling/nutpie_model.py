"""Hand a target to nutpie as C functions. A Python callback would cost more than a small model's gradient."""

from functools import cache
from typing import Any

import numpy as np
from numba import carray, cfunc, types
from nutpie.compile_pymc import CompiledPyMCModel, address_as_void_pointer

from mnarformula.engine.autodiff.disk_cache import cached
from mnarformula.engine.autodiff.kernel import add_scaled, dot, replay
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.laplace import Metric

# The rows of the table through which the C functions find their arrays, as an address and a length each.
OPS, STEPS, INDICES, CONSTANTS, WORK, ADJOINT, START, TILT, DENSE, ROOT, SPARE, COUNTS, DRAWS = range(13)
_UNDEFINED = 4  # nutpie takes a positive code for a divergence


def _logp(size: Any, position: Any, out: Any, logp: Any, data: Any) -> int:
    table, n = carray(data, (DRAWS + 1, 2), np.int64), np.int64(size)

    def array(row: int, dtype: Any) -> Any:
        return carray(address_as_void_pointer(table[row, 0]), table[row, 1], dtype)

    def matrix(row: int, width: Any, dtype: Any) -> Any:
        return carray(address_as_void_pointer(table[row, 0]), (table[row, 1] // width, width), dtype)

    y, gradient, total = carray(position, n), carray(out, (1, n)), carray(logp, 1)
    start, tilt, dense = array(START, np.float64), array(TILT, np.float64), array(DENSE, np.int64)
    root, spare = matrix(ROOT, max(dense.size, 1), np.float64), matrix(SPARE, n, np.float64)
    point, packed, product = spare[0], spare[1, : dense.size], spare[2, : dense.size]
    for i in range(n):
        point[i] = start[i] + y[i]
    for k in range(dense.size):
        packed[k], product[k] = y[dense[k]], 0.0
    for k in range(dense.size):
        point[dense[k]] = start[dense[k]] + dot(root[k], packed)
    ops, steps, indices = matrix(OPS, 7, np.int64), matrix(STEPS, 6, np.int64), array(INDICES, np.uint32)
    constants, work, adjoint = (
        array(CONSTANTS, np.float64),
        array(WORK, np.float64),
        array(ADJOINT, np.float64),
    )
    replay(ops, steps, indices, constants, work, adjoint, spare[:1], total, gradient, carray(out, (1, 0)), 0)
    total[0] += dot(tilt, point)
    add_scaled(gradient[0], tilt, 1.0)
    for k in range(dense.size):
        add_scaled(product, root[k], gradient[0, dense[k]])
    for k in range(dense.size):
        gradient[0, dense[k]] = product[k]
    return 0 if np.isfinite(total[0] + dot(gradient[0], gradient[0])) else _UNDEFINED


def _record(size: Any, expanded: Any, position: Any, out: Any, data: Any) -> int:
    """Keep the draws here, not in nutpie's trace, which would also hold warm-up and the draws thinned away."""
    table, n = carray(data, (DRAWS + 1, 2), np.int64), np.int64(size)
    counts = carray(address_as_void_pointer(table[COUNTS, 0]), 2, np.int64)
    draws = carray(address_as_void_pointer(table[DRAWS, 0]), (table[DRAWS, 1] // n, n), np.float64)
    if 0 <= counts[0] // counts[1] < len(draws):
        for i in range(n):
            draws[counts[0] // counts[1], i] = position[i]
    counts[0] += 1
    out[0] = 0.0
    return 0


@cache
def c_functions() -> tuple[Any, Any]:
    """Compile the two functions, or load them from the disk."""
    size, doubles = types.uint64, types.CPointer(types.double)
    logp = cached(cfunc, types.int64(size, doubles, doubles, doubles, types.voidptr), error_model="numpy")
    record = cached(cfunc, types.int64(size, size, doubles, doubles, types.voidptr), error_model="numpy")
    return logp(_logp), record(_record)


class Bridge:
    """One chain's model, in coordinates that are 0 at `start` and scaled by `metric`.

    Attributes
    ----------
    model : nutpie model
    draws : ndarray
        The last of every `thin` draws after warm-up, in those coordinates.
    """

    def __init__(self, target: Target, start: np.ndarray, metric: Metric, tune: int, draws: int, thin: int):
        size, *program = target.program.arrays
        self.draws, self._counts, self._tune = (
            np.empty((draws, target.size)),
            np.array([-tune, thin], np.int64),
            tune,
        )
        own = [start, target.tilt, metric.dense.astype(np.int64), metric.root, np.empty((3, target.size))]
        workspace = np.zeros((2, size.item()))
        arrays = [
            np.ascontiguousarray(each) for each in (*program, *workspace, *own, self._counts, self.draws)
        ]
        logp, record = c_functions()
        self.model = CompiledPyMCModel(
            dims={},
            compiled_logp_func=logp,
            compiled_expand_func=record,
            initial_point_func=lambda _: np.zeros(target.size),
            # The model holds the arrays, so that they live as long as any sampler that uses it.
            shared_data={str(row): each for row, each in enumerate(arrays)},
            shared_var_keys={},
            user_data=np.array([(each.ctypes.data, each.size) for each in arrays], np.int64),
            n_expanded=1,
            shape_info=(["nothing"], [slice(0, 1)], [()]),
            logp_func=None,
            expand_func=None,
            _n_dim=target.size,
            _shapes={"nothing": ()},
            _coords={},
        )

    @property
    def done(self) -> int:
        """How many iterations have finished."""
        return int(self._counts[0]) + self._tune
