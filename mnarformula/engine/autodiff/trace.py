"""Record NumPy arithmetic on vectors whose values are not known yet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mnarformula.engine.autodiff import kernel
from mnarformula.formula.refs import Values


class Vector(NDArrayOperatorsMixin):
    """A traced vector. One of length 1 broadcasts; a slice is a view."""

    __slots__ = ("address", "maker", "size", "tape")

    def __init__(self, tape: Tape, address: int, size: int, maker: int = -1):
        self.tape, self.address, self.size, self.maker = tape, address, size, maker

    def __getitem__(self, key: int | slice) -> Vector:
        start, stop = key.indices(self.size)[:2] if isinstance(key, slice) else (key, key + 1)
        address = self.address + start if self.address >= 0 else self.address - start
        return Vector(self.tape, int(address), int(stop - start), self.maker)

    def __bool__(self) -> bool:
        raise TypeError("A traced vector has no value to branch on.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Values, out: Any = None) -> Values:
        if method != "__call__" or ufunc.__name__ not in _UFUNCS:
            raise TypeError(f"{ufunc.__name__} cannot be traced")
        # `x += y` passes `out`; a new vector is returned all the same.
        return _UFUNCS[ufunc.__name__](*inputs)

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict) -> Values:
        return _where(*args) if function is np.where else NotImplemented


class Tape:
    """A growing list of operations: a first section, and then blocks that reuse one stretch of workspace.

    Each section gives one number, and the tape computes their sum. A block may read the first section.
    """

    def __init__(self, n_inputs: int):
        self.inputs = Vector(self, 0, n_inputs)
        self.ops: list[tuple[int, ...]] = []
        self.reads: list[list[int]] = []
        self.constants: list[np.ndarray] = [np.zeros(1)]
        self.indices: list[np.ndarray] = [np.zeros(1, np.uint32)]
        self.n_constants = self.n_indices = 1
        self.top = n_inputs
        # For each section: its number of operations so far, its summand, and where its workspace ends.
        self.sections: list[tuple[int, Vector, int]] = []
        self.wanted: list[Vector] = []

    def constant(self, values: Values) -> Vector:
        """Hold values that the inputs do not change; `Program.with_constants` can replace them later."""
        array = np.asarray(values, dtype=float).ravel()
        self.constants.append(array)
        self.n_constants += array.size
        return Vector(self, ~(self.n_constants - array.size), array.size)

    def reserve(self, size: int) -> Vector:
        """Set aside a stretch of workspace."""
        self.top += size
        return Vector(self, self.top - size, size)

    def record(
        self,
        code: int,
        size: int,
        a: Vector | None = None,
        b: Vector | None = None,
        index: np.ndarray | None = None,
        count: int = 0,
        reads: Iterable[Vector] = (),
    ) -> Vector:
        """Add one operation; `reads` names the vectors that `index` points into."""
        out = self.reserve(int(size))
        out.maker = len(self.ops)
        addresses = (0 if a is None else a.address, -1 if b is None else b.address)
        self.ops.append((code, out.address, out.size, *addresses, self.n_indices - 1, count))
        self.reads.append([vector.maker for vector in (a, b, *reads) if vector is not None])
        if index is not None:
            self.ops[-1] = (*self.ops[-1][:5], self.n_indices, count)
            self.indices.append(index.astype(np.uint32))
            self.n_indices += index.size
        return out

    def in_workspace(self, values: Values) -> Vector:
        """Copy values into the workspace, unless they are there already."""
        vector = values if isinstance(values, Vector) else self.constant(values)
        return (
            vector
            if vector.address >= 0
            else self.record(kernel.SHIFT, vector.size, vector, self.constant(0))
        )

    def keep(self, values: Values) -> Vector:
        """Make sure that values are computed and can be read, even if the sum does not need them."""
        self.wanted.append(self.in_workspace(values))
        return self.wanted[-1]

    def close_section(self, summand: Values) -> None:
        """End the first section or a block, and add `summand` to the tape's sum."""
        kept = self.keep(summand)
        self.sections.append((len(self.ops), kept, self.top))
        self.top = self.sections[0][2]


def tape_of(values: Sequence[Values]) -> Tape | None:
    """Find the tape of the first traced vector, if there is one."""
    return next((value.tape for value in values if isinstance(value, Vector)), None)


def length(values: Values) -> int:
    """Count the elements of a traced vector, an array or a number."""
    return getattr(values, "size", 1)


def _unary(code: int) -> Callable[[Vector], Vector]:
    return lambda a: a.tape.record(code, a.size, a)


def _commutative(by_vector: int, by_number: int, neutral: float) -> Callable[[Values, Values], Vector]:
    def apply(a: Values, b: Values) -> Vector:
        if length(a) == 1 and (length(b) != 1 or not isinstance(a, Vector)):
            a, b = b, a
        if not isinstance(b, Vector) and length(b) == 1 and b == neutral:
            return a
        return _binary(by_number if length(b) == 1 else by_vector, a, b)

    return apply


def _binary(code: int, a: Values, b: Values) -> Vector:
    tape = a.tape if isinstance(a, Vector) else b.tape
    a, b = (value if isinstance(value, Vector) else tape.constant(value) for value in (a, b))
    if code not in (kernel.SHIFT, kernel.SCALE) and a.size != b.size:
        raise ValueError(f"Vectors of lengths {a.size} and {b.size} do not broadcast.")
    return tape.record(code, a.size, a, b)


def _subtract(a: Values, b: Values) -> Vector:
    return (
        _binary(kernel.SUBTRACT, a, b) if length(a) == length(b) and isinstance(b, Vector) else a + b * -1.0
    )


def _power(base: Values, exponent: Values) -> Values:
    if isinstance(exponent, Vector) or np.ptp(exponent) > 0:
        return np.exp(np.log(base) * exponent)
    exponent = float(np.ravel(exponent)[0])
    if exponent < 0:
        return np.reciprocal(_power(base, -exponent))
    if exponent in (0, 1):
        return base if exponent else base * 0.0 + 1
    if exponent % 1:
        return np.sqrt(base) if exponent == 0.5 else np.exp(np.log(base) * exponent)
    return np.square(_power(base, exponent // 2)) * (base if exponent % 2 else 1.0)


def _where(condition: Values, a: Values, b: Values) -> Values:
    size = max(length(condition), length(a), length(b))

    def masked(values: Values, mask: Values) -> Values:
        if not isinstance(values, Vector) and (not isinstance(mask, Vector) or not np.any(values)):
            return 0.0 if isinstance(mask, Vector) else np.where(mask, values, 0.0)
        values, mask = (x if length(x) == size else x + np.zeros(size) for x in (values, mask))
        return _binary(kernel.MASK, values, mask)

    return masked(a, condition) + masked(b, 1.0 - condition)


def _maximum(a: Values, b: Values) -> Values:
    a, b = (a, b) if isinstance(a, Vector) else (b, a)
    if not isinstance(b, Vector) and length(b) == 1 and b == 0:
        return _unary(kernel.POSITIVE_PART)(a)
    return _where(b > a, b, a)


def _logaddexp(a: Values, b: Values) -> Values:
    gap = a - b
    return _maximum(a, b) - _unary(kernel.LOG_EXPIT)(np.abs(gap))


def _arcsinh(a: Values) -> Values:
    side = 2 * (a > 0) - 1  # np.sign would lose the slope at 0
    return side * np.log(side * a + np.sqrt(np.square(a) + 1))


def _differs(a: Values, b: Values) -> Values:
    return np.greater(a, b) + np.less(a, b)


_UFUNCS: dict[str, Callable[..., Values]] = {
    "add": _commutative(kernel.ADD, kernel.SHIFT, 0.0),
    "multiply": _commutative(kernel.MULTIPLY, kernel.SCALE, 1.0),
    "subtract": _subtract,
    "divide": lambda a, b: a * (np.reciprocal(b) if isinstance(b, Vector) else 1 / b),
    "power": _power,
    "negative": lambda a: a * -1.0,
    "positive": lambda a: a,
    "exp": _unary(kernel.EXP),
    "log": _unary(kernel.LOG),
    "log1p": _unary(kernel.LOG1P),
    "expm1": _unary(kernel.EXPM1),
    "square": _unary(kernel.SQUARE),
    "sqrt": _unary(kernel.SQRT),
    "reciprocal": _unary(kernel.RECIPROCAL),
    "log_expit": _unary(kernel.LOG_EXPIT),
    "log_ndtr": _unary(kernel.LOG_NDTR),
    "gammaln": _unary(kernel.GAMMALN),
    "expit": lambda a: np.exp(_unary(kernel.LOG_EXPIT)(a)),
    "tanh": lambda a: 2 * np.exp(_unary(kernel.LOG_EXPIT)(2 * a)) - 1,
    "sinh": lambda a: 0.5 * (np.expm1(a) - np.expm1(-a)),
    "cosh": lambda a: 0.5 * (np.exp(a) + np.exp(-a)),
    "arcsinh": _arcsinh,
    "log2": lambda a: np.log(a) / np.log(2),
    "log10": lambda a: np.log(a) / np.log(10),
    "ndtr": lambda a: np.exp(_unary(kernel.LOG_NDTR)(a)),
    "sign": lambda a: (a > 0) - (a < 0),
    "absolute": lambda a: a * np.sign(a),
    "cbrt": lambda a: np.sign(a) * np.abs(a) ** (1 / 3),
    "maximum": _maximum,
    "minimum": lambda a, b: (
        -_maximum(-a, 0.0) if length(b) == 1 and np.isscalar(b) and b == 0 else _where(a > b, b, a)
    ),
    "logaddexp": _logaddexp,
    "greater": lambda a, b: _unary(kernel.STEP)(a - b),
    "less": lambda a, b: _unary(kernel.STEP)(b - a),
    "greater_equal": lambda a, b: 1.0 - np.less(a, b),
    "less_equal": lambda a, b: 1.0 - np.greater(a, b),
    "not_equal": _differs,
    "equal": lambda a, b: 1.0 - _differs(a, b),
    "logical_and": lambda a, b: (a != 0) * (b != 0),
    "logical_or": lambda a, b: 1.0 - (a == 0) * (b == 0),
    "logical_not": lambda a: a == 0,
}
