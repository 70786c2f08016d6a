"""Variable elimination for many small factor graphs at once.

An axis is one sum: the nodes of an unknown, or of several that share them. A scope is a set of axes, and its
table has an entry for each combination of their nodes. Axes are eliminated in the order of their numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mnarformula.engine.autodiff.arrays import add_runs, log_dots, logsumexp, ramps, runs, starts
from mnarformula.engine.autodiff.trace import Vector
from mnarformula.engine.likelihood.factors import incidence

_MOST_ROUNDS = 400
# A table is left as the product of two smaller ones if it has this many times their entries.
_LEAST_SAVING = 2.0
EVERY = slice(None)
type Which = np.ndarray | slice


def _walk(dims: np.ndarray, steps: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each row, visit every combination of digits, the first fastest, and give ``first + digits @ steps``."""
    index, row = first, np.arange(len(dims))
    for column in range(dims.shape[1] - 1, -1, -1):
        repeats = dims[row, column]
        row = np.repeat(row, repeats)
        index = np.repeat(index, repeats) + ramps(repeats) * steps[:, column][row]
    return index


class Tables:
    """The tables of some scopes, laid end to end. Within each, the lowest axis varies fastest."""

    def __init__(self, scopes: sparse.csr_array, axis_size: np.ndarray):
        scopes.sort_indices()
        widths = np.diff(scopes.indptr)
        self.axes = np.full((widths.size, widths.max(initial=0)), axis_size.size)
        self.axes[np.repeat(np.arange(widths.size), widths), ramps(widths)] = scopes.indices
        self.dims = np.append(axis_size, 1)[self.axes]
        self.strides = np.cumprod(self.dims, axis=1) // self.dims
        self.size = self.dims.prod(axis=1)
        self.start = starts(self.size)
        self.total = int(self.size.sum())

    def entries(self, which: Which) -> np.ndarray:
        """List the entries of some tables."""
        return runs(self.start[which], self.size[which])

    def along(self, which: Which, axis: np.ndarray, first: np.ndarray) -> np.ndarray:
        """For each entry of some tables, add its node on that table's `axis` (0 if it has none) to `first`."""
        return _walk(self.dims[which], self.axes[which] == axis[:, None], first)

    def project(
        self, which: Which, smaller: "Tables", onto: Which, first: np.ndarray, skip: int = 0
    ) -> np.ndarray:
        """For each entry of some tables, add to `first` its place in a table over some of the same axes.

        With ``skip=1``, only for the entries at the first node of the lowest axis.
        """
        same = self.axes[which][:, skip:, None] == smaller.axes[onto][:, None, :]
        return _walk(
            self.dims[which][:, skip:], (same * smaller.strides[onto][:, None, :]).sum(axis=2), first
        )

    def at(self, node: np.ndarray) -> np.ndarray:
        """Find each table's entry for each row of `node`: a node of every axis, then a spare 0."""
        return self.start + (node[:, self.axes] * self.strides).sum(axis=2)


@dataclass(frozen=True)
class _Round:
    """The axes that can go now, the factors that hold them, and the scope of each axis's product."""

    axes: np.ndarray
    members: np.ndarray
    member_scopes: sparse.csr_array
    bucket: np.ndarray
    scopes: sparse.csr_array


def _rounds(scopes: sparse.csr_array) -> Iterator[_Round]:
    """Eliminate every axis. Each round's messages are numbered on from the factors, one for each of its axes."""
    n_axes, numbers, count = scopes.shape[1], np.arange(scopes.shape[0]), scopes.shape[0]
    while scopes.nnz:
        held = np.flatnonzero(np.diff(scopes.indptr))
        scopes, numbers = scopes[held], numbers[held]
        scopes.sort_indices()
        lowest = scopes.indices[scopes.indptr[:-1]]
        ready = (np.bincount(scopes.indices, minlength=n_axes) == np.bincount(lowest, minlength=n_axes))[
            lowest
        ]
        axes, bucket = np.unique(lowest[ready], return_inverse=True)
        members = scopes[ready]
        products = incidence(bucket, np.arange(bucket.size), (axes.size, bucket.size)) @ members
        products.sort_indices()
        yield _Round(axes, numbers[ready], members, bucket, products)
        messages = products.copy()
        messages.data[messages.indptr[:-1]] = False
        messages.eliminate_zeros()
        scopes = sparse.vstack([scopes[~ready], messages], format="csr")
        numbers = np.concatenate([numbers[~ready], count + np.arange(axes.size)])
        count += axes.size


def table_sizes(scopes: sparse.csr_array, axis_size: np.ndarray) -> np.ndarray:
    """Count the entries of each scope's table, as floats that stop at about 1e30."""
    return np.exp(np.minimum(scopes @ np.log(axis_size), 70.0))


def elimination_sizes(scopes: sparse.csr_array, axis_size: np.ndarray) -> np.ndarray:
    """Count the entries of the table from which each axis is summed; infinite if that takes too many rounds."""
    sizes = np.where(np.bincount(scopes.indices, minlength=axis_size.size) > 0, np.inf, 0.0)
    for step, _ in zip(_rounds(scopes), range(_MOST_ROUNDS), strict=False):
        sizes[step.axes] = table_sizes(step.scopes, axis_size)
    return sizes


@dataclass(frozen=True)
class Stage:
    """Some sums of one round, on the tape.

    Attributes
    ----------
    tables : Tables
        For each of `axes`, the table of all the factors that hold it. `sums` has the messages.
    products : Tables
        The same tables; or two smaller ones for each, all the first ones and then all the second, of which each
        is the product. `logs` has their entries.
    """

    axes: np.ndarray
    tables: Tables
    products: Tables
    logs: Vector
    sums: Vector


def _set_apart(step: _Round, axis_size: np.ndarray) -> np.ndarray:
    """Mark the factors that reach beyond the largest of their bucket, where a second product of those saves work."""
    sizes, count = table_sizes(step.member_scopes, axis_size), step.axes.size
    order = np.lexsort((-sizes, step.bucket))
    largest = order[np.searchsorted(step.bucket[order], np.arange(count))]
    apart = (step.member_scopes > step.member_scopes[largest[step.bucket]]).sum(axis=1) > 0
    second = incidence(step.bucket, np.where(apart, np.arange(apart.size), -1), (count, apart.size))
    both = sizes[largest] + table_sizes(second @ step.member_scopes, axis_size)
    return apart & (_LEAST_SAVING * both < table_sizes(step.scopes, axis_size))[step.bucket]


class _Eliminator:
    """Holds the factors and the messages so far: each is a stretch of one of `_sources`."""

    def __init__(
        self, factors: Sequence[tuple[Vector, sparse.csr_array]], log_weights: Vector, axis_size: np.ndarray
    ):
        self._log_weights, self._axis_size = log_weights, axis_size
        self._sources = [values for values, _ in factors]
        sizes = [np.rint(table_sizes(scopes, axis_size)).astype(int) for _, scopes in factors]
        self._source = np.repeat(np.arange(len(sizes)), [size.size for size in sizes])
        self._first = np.concatenate([starts(size) for size in sizes])

    def stages(self, step: _Round) -> Iterator[Stage]:
        """Record a round: first the sums over one product, and then those over two."""
        apart = _set_apart(step, self._axis_size)
        sides = 1 + (np.bincount(step.bucket, apart) > 0)
        source, first = np.empty((2, sides.size), int)
        for count in np.unique(sides):
            which = np.flatnonzero(sides == count)
            own = np.flatnonzero(sides[step.bucket] == count)
            product = np.searchsorted(which, step.bucket[own]) + which.size * apart[own]
            scopes = step.member_scopes[own]
            joint = incidence(product, np.arange(own.size), (count * which.size, own.size)) @ scopes
            products = Tables(joint, self._axis_size)
            logs, lengths = self._multiply(products, which.size, step.members[own], scopes, product)
            if count == 1:
                tables, sums = products, logsumexp(logs, lengths)
            else:
                tables = Tables(step.scopes[which], self._axis_size)
                origins = (
                    tables.project(EVERY, products, side, products.start[side], skip=1)
                    for side in (slice(which.size), slice(which.size, None))
                )
                sums = log_dots(logs, lengths, *(np.searchsorted(starts(lengths), at) for at in origins))
            source[which], first[which] = len(self._sources), starts(tables.size // tables.dims[:, 0])
            self._sources.append(sums)
            yield Stage(step.axes[which], tables, products, logs, sums)
        self._source, self._first = np.append(self._source, source), np.append(self._first, first)

    def _multiply(
        self,
        products: Tables,
        weighted: int,
        members: np.ndarray,
        scopes: sparse.csr_array,
        product: np.ndarray,
    ) -> tuple[Vector, np.ndarray]:
        """Add each member to its `product`, and the nodes' weights to the first few; give the runs' lengths too."""
        tables, segments = Tables(scopes, self._axis_size), products.size // products.dims[:, 0]
        lengths = np.repeat(products.dims[:, 0], segments)
        targets = starts(lengths)
        origins = np.repeat(starts(self._axis_size)[products.axes[:weighted, 0]], segments[:weighted])
        parts = [(self._log_weights, targets[: origins.size], origins, lengths[: origins.size])]
        for place in np.unique(self._source[members]):
            own = np.flatnonzero(self._source[members] == place)
            origins = products.project(product[own], tables, own, self._first[members[own]], skip=1)
            hit = runs(starts(segments)[product[own]], segments[product[own]])
            parts.append((self._sources[place], targets[hit], origins, lengths[hit]))
        return add_runs(products.total, parts), lengths


def eliminate(
    factors: Sequence[tuple[Vector, sparse.csr_array]], log_weights: Vector, axis_size: np.ndarray
) -> list[Stage]:
    """Sum out every axis.

    Parameters
    ----------
    factors : sequence of (Vector, sparse array)
        Log densities, laid out as the tables of their scopes.
    log_weights : Vector
        The log weight of each node of each axis.
    """
    eliminator = _Eliminator(factors, log_weights, axis_size)
    rounds = _rounds(sparse.vstack([scopes for _, scopes in factors], format="csr"))
    return [stage for step in rounds for stage in eliminator.stages(step)]
