"""Arithmetic that is tied to variables. It evaluates alike on arrays, numbers and traced vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mnarformula.formula.parser.tree import COMPARISONS
from mnarformula.formula.refs import Lookup, Ref, Values
from mnarformula.wording import first_rows


class Misuse(Exception):
    """A fault in one part of a formula; whoever knows where that part stands makes it a `MnarError`."""


def keep_missing(result: Values, *inputs: Values) -> Values:
    """Put NaN wherever an input has one, since a comparison would hide it."""
    for value in inputs:
        if isinstance(value, np.ndarray) or (isinstance(value, float) and value != value):
            result = result + 0 * value
    return result


def _power(base: Values, exponent: Values) -> Values:
    # NumPy takes NaN ** 0 and 1 ** NaN to be 1.
    safe = isinstance(exponent, float) and exponent != 0
    return base**exponent if safe else keep_missing(base**exponent, base, exponent)


_OPERATORS: dict[str, Callable[[Values, Values], Values]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": _power},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le},
    **{">": operator.gt, ">=": operator.ge, "&": operator.mul, "|": np.maximum},
}


@dataclass(frozen=True)
class Fold:
    """Binary operators applied from the left; the operands of ``&`` and ``|`` are 0 or 1."""

    operators: tuple[str, ...]

    def __call__(self, total: Values, *rest: Values) -> Values:
        """Combine the operands."""
        for symbol, operand in zip(self.operators, rest, strict=True):
            result = _OPERATORS[symbol](total, operand)
            total = keep_missing(result * 1.0, total, operand) if symbol in COMPARISONS else result
        return total


@dataclass(frozen=True)
class Expression:
    """One value a row."""

    def __call__(self, lookup: Lookup) -> Values:
        """Evaluate it."""
        raise NotImplementedError

    def walk(self) -> Iterator[Expression]:
        """Yield everything inside it, innermost first, and then itself."""
        yield self

    def moved(self, move: Callable[[Ref], Ref]) -> Expression:
        """Make it read other rows."""
        return self

    @property
    def refs(self) -> frozenset[Ref]:
        """Everything that it reads."""
        return frozenset(part.ref for part in self.walk() if isinstance(part, Read))

    @property
    def is_indicator(self) -> bool:
        """Whether it is the 0 or 1 of a comparison."""
        return False


@dataclass(frozen=True)
class Constant(Expression):
    """A number."""

    value: float

    def __call__(self, lookup: Lookup) -> Values:
        """Give the number, as one that divides by zero as arrays do."""
        return np.float64(self.value)


@dataclass(frozen=True)
class Read(Expression):
    """A variable or a group effect."""

    ref: Ref

    def __call__(self, lookup: Lookup) -> Values:
        """Look it up."""
        return lookup(self.ref)

    def moved(self, move: Callable[[Ref], Ref]) -> Expression:
        """Make it read other rows."""
        return Read(move(self.ref))


@dataclass(frozen=True)
class Apply(Expression):
    """An operation on other expressions.

    Attributes
    ----------
    switch : callable or None
        A function of the same arguments that is zero where the operation has a kink or a jump.
    """

    operation: Callable[..., Values]
    arguments: tuple[Expression, ...]
    switch: Callable[..., Values] | None = None
    indicator: bool = False
    text: str = field(default="", compare=False)

    def __call__(self, lookup: Lookup) -> Values:
        """Evaluate the arguments, then the operation."""
        return self.operation(*(argument(lookup) for argument in self.arguments))

    def walk(self) -> Iterator[Expression]:
        """Yield everything inside it, innermost first, and then itself."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def moved(self, move: Callable[[Ref], Ref]) -> Expression:
        """Make it read other rows."""
        return replace(self, arguments=tuple(argument.moved(move) for argument in self.arguments))

    @property
    def is_indicator(self) -> bool:
        """Whether it is the 0 or 1 of a comparison."""
        return self.indicator


@dataclass(frozen=True)
class Indicators:
    """One column for each of `values`: 1 where the argument equals it."""

    values: tuple[float, ...]

    def __call__(self, x: Values) -> list[Values]:
        """Compare `x` with each value."""
        one = keep_missing(1.0, x)
        return [(x == value) * one for value in self.values]


@dataclass(frozen=True)
class Factor:
    """An expression that takes one of `values`, each standing for the level in the same place."""

    argument: Expression
    values: tuple[float, ...]
    levels: tuple[Any, ...]
    ordered: bool = False
    reference: Any = None


@dataclass(frozen=True)
class Columns:
    """An expression spread over labelled columns; without `expand`, it is one column as it stands.

    Attributes
    ----------
    kinks : tuple of float
        The values of the argument at which the columns bend.
    domain : tuple of float or None
        For a factor, the values that the argument can take.
    """

    argument: Expression
    expand: Callable[[Values], list[Values]] | None = None
    labels: tuple[str, ...] = ()
    kinks: tuple[float, ...] = ()
    domain: tuple[float, ...] | None = None

    def __call__(self, lookup: Lookup) -> list[Values]:
        """Evaluate the columns."""
        x = self.argument(lookup)
        return [x] if self.expand is None else self.expand(x)

    def switches(self, lookup: Lookup) -> list[Values]:
        """Evaluate the expressions that are zero where a column has a kink or a jump."""
        found = [
            part.switch(*(argument(lookup) for argument in part.arguments))
            for part in self.argument.walk()
            if isinstance(part, Apply) and part.switch is not None
        ]
        if self.kinks:
            x = self.argument(lookup)
            found += [x - kink if kink else x for kink in self.kinks]
        return found


type Meaning = Expression | Factor | Columns


def observe(expression: Expression, lookup: Lookup, rows: Any = None) -> np.ndarray:
    """Evaluate on data, and refuse a value that is not finite where nothing is missing.

    `rows` holds the rows' names, for the message.
    """
    with np.errstate(all="ignore"):
        values = np.atleast_1d(np.asarray(expression(lookup), dtype=float))
        if not _undefined(expression, values, lookup).any():
            return values
        for part in expression.walk():
            bad = _undefined(part, np.atleast_1d(part(lookup)), lookup)
            if bad.any():
                break
    where = first_rows(bad, rows)
    if not isinstance(part, Apply):
        raise Misuse(
            f"{min(part.refs).name!r} is infinite in {where}. Correct those values, or set them to NaN."
        )
    inputs = " and ".join(
        f"{ref.name} is {np.ravel(lookup(ref))[np.argmax(bad)]:g}" for ref in sorted(part.refs)[:3]
    )
    raise Misuse(
        f"{part.text} is infinite or undefined in {where}; in the first, {inputs}. A log needs positive "
        "values, and a square root or a division has its own range. Set codes for missing values to NaN, "
        "or use a transform that suits these values, such as log1p or cbrt."
    )


def _undefined(expression: Expression, values: np.ndarray, lookup: Lookup) -> np.ndarray:
    bad = ~np.isfinite(values)
    if bad.any():
        for ref in expression.refs:
            bad = bad & ~np.isnan(lookup(ref))
    return bad
