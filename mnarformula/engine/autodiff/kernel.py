"""The only compiled code: it replays a list of vector operations forwards, and backwards for the gradient.

The operations are data, so one compilation, kept on disk, serves every formula and data set.

An operation is a row of integers: its code, its output's address and length, and its operands. An address
that is not negative lies in the workspace, and its adjoint at the same place in a second array. A negative
address `a` lies at `~a` among the constants. Most operations have operands `a` and `b`; `at` and `count`
locate their index arrays.
"""

import math

import numpy as np
from numba import njit

from mnarformula.engine.autodiff import special
from mnarformula.engine.autodiff.disk_cache import cached

EXP, LOG, LOG1P, EXPM1, SQUARE, SQRT, RECIPROCAL, POSITIVE_PART, STEP, LOG_EXPIT, LOG_NDTR, GAMMALN = range(
    12
)
ADD, SUBTRACT, MULTIPLY, SHIFT, SCALE, MASK, SUM, MATVEC, GATHER, SCATTER, RUNS = range(12, 23)
LOGSUMEXP, LOG_DOTS = 23, 24

# A sum of products below this may have lost terms to underflow.
_TINY = 1e-250

# Without reference counting, taking a slice costs nothing.
_options = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_internal = njit(fastmath={"contract"}, no_cpython_wrapper=True, **_options)
_reducing = njit(fastmath={"contract", "reassoc"}, no_cpython_wrapper=True, **_options)


@_reducing
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Sum products along the length of `a`."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@_reducing
def _sum(a: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i]
    return total


@_internal
def add_scaled(out: np.ndarray, a: np.ndarray, factor: float) -> None:
    """Add a multiple of `a` along the length of `out`."""
    for i in range(out.size):
        out[i] += a[i] * factor


@_internal
def _add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in range(out.size):
        out[i] += a[i] * b[i]


@_internal
def _fill(out: np.ndarray, value: float) -> None:
    for i in range(out.size):
        out[i] = value


@_internal
def _apply(code: int, out: np.ndarray, a: np.ndarray) -> None:
    n = out.size
    if code == EXP:
        for i in range(n):
            out[i] = special.exp(a[i])
    elif code == LOG:
        for i in range(n):
            out[i] = special.log(a[i])
    elif code == LOG1P:
        for i in range(n):
            out[i] = special.log1p(a[i])
    elif code == EXPM1:
        for i in range(n):
            out[i] = special.expm1(a[i])
    elif code == SQUARE:
        for i in range(n):
            out[i] = a[i] * a[i]
    elif code == SQRT:
        for i in range(n):
            out[i] = math.sqrt(a[i])
    elif code == RECIPROCAL:
        for i in range(n):
            out[i] = 1 / a[i]
    elif code == POSITIVE_PART:
        for i in range(n):
            out[i] = 0.0 if a[i] < 0 else a[i]
    elif code == STEP:
        for i in range(n):
            out[i] = 1.0 if a[i] > 0 else 0.0
    elif code == LOG_EXPIT:
        for i in range(n):
            out[i] = special.log_expit(a[i])
    elif code == LOG_NDTR:
        for i in range(n):
            out[i] = special.log_ndtr(a[i])
    else:
        for i in range(n):
            out[i] = special.gammaln(a[i])


@_internal
def _pull_back(code: int, da: np.ndarray, d: np.ndarray, out: np.ndarray, a: np.ndarray) -> None:
    # A zero adjoint times an infinite slope must stay zero: that is a branch which was masked out.
    n = out.size
    if code in (EXP, EXPM1):
        extra = 1.0 if code == EXPM1 else 0.0
        for i in range(n):
            da[i] += 0.0 if d[i] == 0 else d[i] * (out[i] + extra)
    elif code in (LOG, LOG1P):
        extra = 1.0 if code == LOG1P else 0.0
        for i in range(n):
            da[i] += 0.0 if d[i] == 0 else d[i] / (a[i] + extra)
    elif code == SQUARE:
        for i in range(n):
            da[i] += 2 * d[i] * a[i]
    elif code == SQRT:
        for i in range(n):
            da[i] += 0.0 if d[i] == 0 else 0.5 * d[i] / out[i]
    elif code == RECIPROCAL:
        for i in range(n):
            da[i] -= 0.0 if d[i] == 0 else d[i] * out[i] * out[i]
    elif code == POSITIVE_PART:
        for i in range(n):
            da[i] += d[i] if a[i] > 0 else 0.0
    elif code == LOG_EXPIT:
        for i in range(n):
            da[i] += d[i] / (1 + special.exp(a[i]))
    elif code == LOG_NDTR:
        for i in range(n):
            da[i] += d[i] * special.log_ndtr_slope(a[i], out[i])
    elif code == GAMMALN:
        for i in range(n):
            da[i] += d[i] * special.digamma(a[i])


@_internal
def _combine(code: int, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    n = out.size
    if code in (ADD, SUBTRACT):
        sign = 1.0 if code == ADD else -1.0
        for i in range(n):
            out[i] = a[i] + sign * b[i]
    elif code == MULTIPLY:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif code == MASK:
        for i in range(n):
            out[i] = a[i] if b[i] != 0 else 0.0
    else:
        factor, shift = (b[0], 0.0) if code == SCALE else (1.0, b[0])
        for i in range(n):
            out[i] = a[i] * factor + shift


@_internal
def _add_runs(
    to: np.ndarray, to_at: np.ndarray, source: np.ndarray, at: np.ndarray, lengths: np.ndarray
) -> None:
    for k in range(lengths.size):
        start, origin = np.uint64(to_at[k]), np.uint64(at[k])
        for i in range(np.uint64(lengths[k])):
            to[start + i] += source[origin + i]


@_internal
def _exponentiate(tops: np.ndarray, shares: np.ndarray, a: np.ndarray, ends: np.ndarray) -> None:
    """Find the largest element of each segment, and every element's exponential as a share of that one's."""
    for k in range(tops.size):
        top = -1e300
        for i in range(np.uint64(ends[k]), np.uint64(ends[k + 1])):
            top = a[i] if a[i] > top else top
        for i in range(np.uint64(ends[k]), np.uint64(ends[k + 1])):
            shares[i] = a[i] - top
        tops[k] = top
    for j in range(a.size):
        shares[j] = special.exp(shares[j])


@_internal
def _logsumexp(out: np.ndarray, shares: np.ndarray, a: np.ndarray, ends: np.ndarray) -> None:
    """Reduce consecutive segments, and keep each element's share of its segment for the way back."""
    _exponentiate(out, shares, a, ends)
    totals = shares[a.size :]
    for k in range(out.size):
        total = 0.0
        for i in range(np.uint64(ends[k]), np.uint64(ends[k + 1])):
            total += shares[i]
        totals[k] = total
    for k in range(out.size):
        out[k] += special.log(totals[k])


@_internal
def _log_dots(out: np.ndarray, scratch: np.ndarray, a: np.ndarray, index: np.ndarray) -> None:
    """See `arrays.log_dots`, which lays out `index`. Each exponential is taken once, however often it is used."""
    n = out.size
    segments, ends = index[2 * n], index[2 * n + 1 :]
    sums, tops, shares = scratch[:n], scratch[n : n + segments], scratch[n + segments :]
    _exponentiate(tops, shares, a[: ends[segments]], ends)
    for k in range(n):
        one, other = index[k], index[n + k]
        sums[k] = dot(shares[ends[one] : ends[one + 1]], shares[ends[other] :])
    for k in range(n):
        out[k] = special.log(sums[k]) + tops[index[k]] + tops[index[n + k]]
    for k in range(n):
        if sums[k] < _TINY:
            one, other = a[ends[index[k]] : ends[index[k] + 1]], a[ends[index[n + k]] :]
            top, total = -1e300, 0.0
            for i in range(one.size):
                top = max(top, one[i] + other[i])
            for i in range(one.size):
                total += special.exp(one[i] + other[i] - top)
            out[k] = top + special.log(total)


@_internal
def _pull_back_log_dots(
    da: np.ndarray, d: np.ndarray, out: np.ndarray, scratch: np.ndarray, a: np.ndarray, index: np.ndarray
) -> None:
    n = out.size
    segments, ends = index[2 * n], index[2 * n + 1 :]
    sums, shares = scratch[:n], scratch[n + segments :]
    for k in range(n):
        one, other = np.uint64(ends[index[k]]), np.uint64(ends[index[n + k]])
        scale = d[k] / sums[k]
        for i in range(np.uint64(ends[index[k] + 1]) - one):
            if sums[k] < _TINY:
                part = d[k] * special.exp(a[one + i] + a[other + i] - out[k])
            else:
                part = scale * shares[one + i] * shares[other + i]
            da[one + i] += part
            da[other + i] += part


@njit(inline="always")
def _from(address: int, work: np.ndarray, constants: np.ndarray) -> np.ndarray:
    return work[address:] if address >= 0 else constants[~address:]


@_internal
def _forward(ops: np.ndarray, indices: np.ndarray, constants: np.ndarray, work: np.ndarray) -> None:
    for step in range(len(ops)):
        code, address, n = ops[step, 0], ops[step, 1], ops[step, 2]
        at, count = ops[step, 5], ops[step, 6]
        out, index = work[address : address + n], indices[at:]
        a, b = _from(ops[step, 3], work, constants), _from(ops[step, 4], work, constants)
        if code < ADD:
            _apply(code, out, a)
        elif code < SUM:
            _combine(code, out, a, b)
        elif code == SUM:
            out[0] = _sum(a[:count])
        elif code == GATHER:
            for i in range(n):
                out[i] = work[index[i]]
        elif code == LOGSUMEXP:
            _logsumexp(out, b, a[:count], index)
        elif code == LOG_DOTS:
            _log_dots(out, b, a, index)
        else:
            _fill(out, 0.0)
            if code == MATVEC:
                for j in range(count):
                    add_scaled(out, b[j * n :], a[j])
            elif code == SCATTER:
                for i in range(count):
                    out[index[i]] += a[i]
            else:
                _add_runs(out, index, work, index[count:], index[2 * count : 3 * count])


@_internal
def _backward(
    ops: np.ndarray, indices: np.ndarray, constants: np.ndarray, work: np.ndarray, adjoint: np.ndarray
) -> None:
    for step in range(len(ops) - 1, -1, -1):
        code, address, n, a_at, b_at = ops[step, 0], ops[step, 1], ops[step, 2], ops[step, 3], ops[step, 4]
        at, count = ops[step, 5], ops[step, 6]
        d, index = adjoint[address : address + n], indices[at:]
        a, b = _from(a_at, work, constants), _from(b_at, work, constants)
        if b_at >= 0:
            db = adjoint[b_at:]
            if code in (ADD, SUBTRACT):
                add_scaled(db[:n], d, 1.0 if code == ADD else -1.0)
            elif code == MULTIPLY:
                _add_product(db[:n], d, a)
            elif code == SHIFT:
                db[0] += _sum(d)
            elif code == SCALE:
                db[0] += dot(d, a)
        if a_at < 0:
            continue
        da = adjoint[a_at:]
        if code < ADD:
            _pull_back(code, da, d, work[address : address + n], a)
        elif code in (MULTIPLY, MASK):
            _add_product(da[:n], d, b)
        elif code < SUM:
            add_scaled(da[:n], d, b[0] if code == SCALE else 1.0)
        elif code == SUM:
            _combine(SHIFT, da[:count], da, d)
        elif code == MATVEC:
            for j in range(count):
                da[j] += dot(d, b[j * n :])
        elif code == GATHER:
            for i in range(n):
                adjoint[index[i]] += d[i]
        elif code == SCATTER:
            for i in range(count):
                da[i] += d[index[i]]
        elif code == RUNS:
            _add_runs(adjoint, index[count:], d, index, index[2 * count : 3 * count])
        elif code == LOG_DOTS:
            _pull_back_log_dots(da, d, work[address : address + n], b, a, index)
        else:
            for k in range(n):
                scale = d[k] / b[count + k]
                for u in range(np.uint64(index[k]), np.uint64(index[k + 1])):
                    da[u] += scale * b[u]


@cached(njit, nogil=True, **_options)
def replay(
    ops: np.ndarray,
    steps: np.ndarray,
    indices: np.ndarray,
    constants: np.ndarray,
    work: np.ndarray,
    adjoint: np.ndarray,
    points: np.ndarray,
    totals: np.ndarray,
    gradients: np.ndarray,
    kept: np.ndarray,
    kept_at: int,
) -> None:
    """Take `steps` at each of `points`, which are copied in turn to the start of the workspace.

    A step is a range of `ops`, whether to go backwards over it, the address of a number to add to the total
    (or -1), and a range of adjoints to clear first. `gradients` and `kept` may have no columns.
    """
    for row in range(len(points)):
        for i in range(points.shape[1]):
            work[i] = points[row, i]
        totals[row] = 0.0
        for k in range(len(steps)):
            part, summand = ops[steps[k, 0] : steps[k, 1]], steps[k, 3]
            _fill(adjoint[steps[k, 4] : steps[k, 5]], 0.0)
            if steps[k, 2]:
                if summand >= 0:
                    adjoint[summand] += 1.0
                _backward(part, indices, constants, work, adjoint)
            else:
                _forward(part, indices, constants, work)
                if summand >= 0:
                    totals[row] += work[summand]
        for i in range(gradients.shape[1]):
            gradients[row, i] = adjoint[i]
        for i in range(kept.shape[1]):
            kept[row, i] = work[kept_at + i]
