"""Indexing and reductions that work alike on NumPy arrays and on traced vectors."""

from collections.abc import Iterable, Sequence

import numpy as np

from mnarformula.engine.autodiff import kernel
from mnarformula.engine.autodiff.trace import Vector, length, tape_of
from mnarformula.formula.refs import Values


def spread(values: Values, size: int) -> Values:
    """Broadcast to `size` elements."""
    return (
        values if isinstance(values, Vector | np.ndarray) and values.size == size else values + np.zeros(size)
    )


def take(values: Values, index: np.ndarray) -> Values:
    """Pick elements. A single value is left to broadcast."""
    if length(values) == 1:
        return values
    if not isinstance(values, Vector):
        return values[index]
    if index.size and index[-1] - index[0] == index.size - 1 and (np.diff(index) == 1).all():
        return values[index[0] : index[-1] + 1]
    return assemble(index.size, [(slice(None), values, index)])


def assemble(size: int, parts: Sequence[tuple[np.ndarray | slice, Values, np.ndarray]]) -> Values:
    """Build a vector with ``out[where] = source[index]`` for each part; together they must cover it."""
    parts = [part for part in parts if part[2].size]
    tape = tape_of([source for _, source, _ in parts])
    if tape is None:
        out = np.empty(size)
        for where, source, index in parts:
            out[where] = source[index]
        return out
    addresses, reads = np.empty(size, np.int64), []
    for where, source, index in parts:
        if not isinstance(source, Vector):
            source, index = source[index], np.arange(index.size)
        reads.append(tape.in_workspace(source))
        addresses[where] = reads[-1].address + index
    return tape.record(kernel.GATHER, size, index=addresses, reads=reads)


def add_at(values: Values, index: np.ndarray, size: int) -> Values:
    """Sum each element into the place that `index` names."""
    values = spread(values, index.size)
    if not isinstance(values, Vector):
        return np.bincount(index, values, size)
    if size == index.size and (index == np.arange(size)).all():
        return values
    return values.tape.record(kernel.SCATTER, size, values, index=index, count=index.size)


def add_runs(size: int, parts: Sequence[tuple[Vector, np.ndarray, np.ndarray, np.ndarray]]) -> Vector:
    """Sum stretches of vectors. A part is a source, and its runs' targets, starts and lengths."""
    tape = parts[0][0].tape
    reads = [tape.in_workspace(part[0]) for part in parts]
    origins = [source.address + part[2] for source, part in zip(reads, parts, strict=True)]
    index = np.concatenate([*(part[1] for part in parts), *origins, *(part[3] for part in parts)])
    return tape.record(kernel.RUNS, size, index=index, count=index.size // 3, reads=reads)


def join(vectors: Sequence[Values]) -> Values:
    """Lay vectors end to end."""
    vectors = [vector for vector in vectors if length(vector)]
    tape = tape_of(vectors)
    if tape is None:
        return np.concatenate([np.zeros(0), *map(np.atleast_1d, vectors)])
    if len(vectors) == 1:
        return vectors[0]
    sizes = np.array([length(vector) for vector in vectors])
    targets = starts(sizes)
    first = np.zeros(1, int)
    parts = [
        (tape.in_workspace(v), targets[i : i + 1], first, sizes[i : i + 1]) for i, v in enumerate(vectors)
    ]
    return add_runs(sizes.sum(), parts)


def total(values: Values) -> Values:
    """Sum all elements."""
    if not isinstance(values, Vector):
        return float(np.sum(values))
    return values if values.size == 1 else values.tape.record(kernel.SUM, 1, values, count=values.size)


def matvec(matrix: np.ndarray, vector: Values) -> Values:
    """Multiply a constant matrix by a vector."""
    if not isinstance(vector, Vector):
        return matrix @ vector
    if np.count_nonzero(matrix) < 0.08 * matrix.size:
        columns, rows = np.nonzero(matrix.T)
        return add_at(take(vector, columns) * matrix[rows, columns], rows, len(matrix))
    return vector.tape.record(
        kernel.MATVEC, len(matrix), vector, vector.tape.constant(matrix.T), count=vector.size
    )


def logsumexp(values: Vector, lengths: np.ndarray) -> Vector:
    """Give the log of the sum of the exponentials in each of consecutive segments."""
    scratch = values.tape.reserve(values.size + lengths.size)
    ends = np.concatenate([[0], np.cumsum(lengths)])
    return values.tape.record(kernel.LOGSUMEXP, lengths.size, values, scratch, ends, values.size)


def log_dots(values: Vector, lengths: np.ndarray, one: np.ndarray, other: np.ndarray) -> Vector:
    """Give the `logsumexp` of the sum of two segments, for each pair that `one` and `other` number."""
    scratch = values.tape.reserve(one.size + lengths.size + values.size)
    index = np.concatenate([one, other, [lengths.size, 0], np.cumsum(lengths)])
    # The count serves only to estimate the cost; a product takes a quarter of the time of most elements.
    cost = values.size + one.size + int(lengths[one].sum()) // 4
    return values.tape.record(kernel.LOG_DOTS, one.size, values, scratch, index, cost)


def ramps(lengths: np.ndarray) -> np.ndarray:
    """Count from 0 up to each length in turn."""
    return runs(np.zeros_like(lengths), lengths)


def starts(lengths: np.ndarray) -> np.ndarray:
    """Find where each of several consecutive runs begins."""
    return np.cumsum(lengths) - lengths


def runs(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Count `lengths` steps up from each of `first` in turn."""
    return np.arange(lengths.sum()) + np.repeat(first - starts(lengths), lengths)


type Matrix = list[list[Values]]


def cholesky(matrix: Matrix) -> Matrix:
    """Factor many small matrices at once. Both are lower triangles, with one vector for each entry."""
    factor: Matrix = []
    inverse_diagonal: list[Values] = []
    for i, row in enumerate(matrix):
        factor.append([])
        for j in range(i + 1):
            rest = row[j] - dot(factor[i][:j], factor[j])
            factor[i].append(np.sqrt(rest) if i == j else rest * inverse_diagonal[j])
        inverse_diagonal.append(1 / factor[i][i])
    return factor


def solve_lower(factor: Matrix, right: Sequence[Values]) -> list[Values]:
    """Solve ``factor @ x = right``."""
    solution: list[Values] = []
    for i, row in enumerate(factor):
        solution.append((right[i] - dot(row, solution)) / row[i])
    return solution


def solve_upper(factor: Matrix, right: Sequence[Values]) -> list[Values]:
    """Solve ``factor.T @ x = right``."""
    n = len(factor)
    flipped = [[factor[n - 1 - j][n - 1 - i] for j in range(i + 1)] for i in range(n)]
    return solve_lower(flipped, right[::-1])[::-1]


def dot(a: Iterable[Values], b: Iterable[Values]) -> Values:
    """Sum the products of two sequences, as far as the shorter one goes."""
    return sum(x * y for x, y in zip(a, b, strict=False))
