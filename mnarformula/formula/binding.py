"""Syntax trees to expressions: what each name and call means for these data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from mnarformula.formula.expressions import (
    Apply,
    Columns,
    Constant,
    Expression,
    Factor,
    Fold,
    Indicators,
    Meaning,
    Misuse,
    Read,
    observe,
)
from mnarformula.formula.functions import FUNCTIONS, find_level
from mnarformula.formula.parser.calls import split_call
from mnarformula.formula.parser.parse import LOOKING_BACK
from mnarformula.formula.parser.tokens import Source
from mnarformula.formula.parser.tree import COMPARISONS, Call, Chain, Literal, Name, Node, Prefix
from mnarformula.formula.refs import Lookup, Ref, Values
from mnarformula.formula.transforms import Affine
from mnarformula.wording import suggestion

type Constants = Mapping[str, tuple[float, ...]]
type Levels = Mapping[str, tuple[Any, ...] | None]


@dataclass(frozen=True)
class _Decode:
    """The numbers that a factor's levels are."""

    indicators: Indicators
    numbers: tuple[float, ...]

    def __call__(self, x: Values) -> Values:
        return sum(column * number for column, number in zip(self.indicators(x), self.numbers, strict=True))


@dataclass
class Binder:
    """Gives meaning to the parts of one formula, and collects the constants that they fix."""

    source: Source
    levels: Levels
    observed: Lookup
    constants: dict[str, tuple[float, ...]] = field(default_factory=dict)
    response: str | None = None
    columns: Collection[Any] = ()
    ordered: Collection[str] = ()
    rows: Any = None

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        """Turn a `Misuse` into an error that points at `node`."""
        try:
            yield
        except Misuse as misuse:
            message = str(misuse)
            named = message.startswith((node.label, repr(node.label)))
            raise self.source.error(
                node.position, message if named else f"In {node.label}: {message}"
            ) from None

    def observe(self, x: Expression) -> np.ndarray:
        """Evaluate on the data; NaN where an input is missing."""
        return observe(x, self.observed, self.rows)

    def meaning(self, node: Node) -> Meaning:
        """Work out what a part of a formula stands for."""
        with self.blaming(node):
            meaning = self._dispatch(node)
            if not isinstance(meaning, Apply):
                return meaning
            if meaning.refs:
                return meaning if meaning.text else replace(meaning, text=node.label)
            with np.errstate(all="ignore"):
                value = meaning(self.observed)
            if not np.isfinite(value):
                raise Misuse(f"{node.label} is infinite or undefined.")
            return Constant(float(value))

    def number(self, node: Node) -> Expression:
        """Work out a part that must be one number a row."""
        return self._as_number(self.meaning(node), node)

    def _as_number(self, meaning: Meaning, node: Node) -> Expression:
        if isinstance(meaning, Expression):
            return meaning
        if isinstance(meaning, Columns):
            message = (
                f"{node.label} gives several columns, so it can only be a term or part of an interaction."
            )
        elif _is_numeric(meaning):
            if meaning.levels == meaning.values:
                return meaning.argument
            decode = _Decode(Indicators(meaning.values), tuple(map(float, meaning.levels)))
            return Apply(decode, (meaning.argument,), text=node.label)
        else:
            message = (
                f"{node.label} is a factor, and a number is needed here. Convert the column to numbers, or "
                f"compare it with a level, as in I({node.text} == {str(meaning.levels[-1])!r})."
            )
        raise self.source.error(node.position, message)

    def _dispatch(self, node: Node) -> Meaning:
        match node:
            case Name():
                return self._name(node)
            case Literal(str()):
                raise Misuse("Text can only be compared with a factor. Put a column's name in backticks.")
            case Literal(value):
                return Constant(float(value))
            case Call():
                return self._call(node)
            case Prefix("neg", operand):
                return Apply(Affine(slope=-1.0), (self.number(operand),))
            case Prefix(_, operand):
                return Apply(Affine(1.0, -1.0), (self._truth(operand),), indicator=True)
            case Chain((symbol,), (left, right)) if symbol in COMPARISONS:
                return self._comparison(symbol, left, right)
        assert isinstance(node, Chain)
        logical = node.operators[0] in ("&", "|")
        operands = tuple(map(self._truth if logical else self.number, node.operands))
        indicator = logical or (set(node.operators) == {"*"} and all(x.is_indicator for x in operands))
        return Apply(Fold(node.operators), operands, indicator=indicator)

    def _name(self, node: Name) -> Meaning:
        name = node.name
        special = name in LOOKING_BACK and not node.quoted
        if special and self.response is not None:
            return self._looking_back(node, self.response)
        if name in self.levels:
            return self._variable(Ref(name))
        if special:
            hint = (
                f" As a word for the response's history, {name} belongs in a missingness formula; use lag()."
            )
        else:
            hint = suggestion(name, [*self.levels, *self.columns, *(LOOKING_BACK if self.response else ())])
        raise self.source.error(node.position, f"The data have no column {name!r}.{hint}")

    def _variable(self, ref: Ref) -> Expression | Factor:
        levels = self.levels.get(ref.name)
        if levels is None:
            return Read(ref)
        return Factor(
            Read(ref), tuple(map(float, range(len(levels)))), tuple(levels), ref.name in self.ordered
        )

    def _looking_back(self, node: Name, response: str) -> Meaning:
        if node.name in self.columns or node.name in self.levels:
            spelt_out = f"lag({response})" if node.name == "level" else f"I({response} - lag({response}))"
            raise self.source.error(
                node.position,
                f"{node.name!r} is ambiguous: it is a column of the data, and in a missingness formula it "
                f"also means {spelt_out}. Write `{node.name}` in backticks for the column, or else "
                f"{spelt_out}.",
            )
        now, before = self._variable(Ref(response)), self._variable(Ref(response, lag=1))
        if node.name == "level":
            return before
        if isinstance(now, Factor) and isinstance(before, Factor) and not _is_numeric(now):
            if len(now.levels) > 2:
                raise Misuse(
                    f"{response!r} is a factor, so it has no difference. Try I({response} != level)."
                )
            now, before = now.argument, before.argument
        return Apply(Fold(("-",)), (self._as_number(now, node), self._as_number(before, node)))

    def _call(self, node: Call) -> Meaning:
        variable, arguments, keywords = split_call(node, self.source)
        function = FUNCTIONS[node.function]
        if variable is not None:
            arguments.insert(
                0, self.number(variable) if function.takes == "number" else self.meaning(variable)
            )
        if function.upper is not None and (self.observe(arguments[0]) > function.upper).any():
            raise Misuse(f"Values above {function.upper:g} are too large for it. Change their units.")
        meaning = function.build(_Context(self, node.text), *arguments, **keywords)
        if self.response is None and isinstance(meaning, Read) and meaning.ref.effect:
            raise Misuse("A group effect can only be used in a missingness formula.")
        return meaning

    def _truth(self, node: Node) -> Expression:
        x = self.number(node)
        return (
            x if x.is_indicator else Apply(Fold(("!=",)), (x, Constant(0.0)), indicator=True, text=node.label)
        )

    def _comparison(self, symbol: str, *nodes: Node) -> Expression:
        sides = [
            node.value if isinstance(node, Literal) and isinstance(node.value, str) else self.meaning(node)
            for node in nodes
        ]
        factor = next((side for side in sides if isinstance(side, Factor)), None)
        by_level = factor is not None and all(
            isinstance(side, str) or (isinstance(side, Factor) and side.levels == factor.levels)
            for side in sides
        )
        if factor is None or not by_level:
            numbers = tuple(
                self.number(node) if isinstance(side, str) else self._as_number(side, node)
                for side, node in zip(sides, nodes, strict=True)
            )
            return Apply(Fold((symbol,)), numbers, switch=operator.sub, indicator=True)
        if symbol not in ("==", "!=") and not factor.ordered:
            raise Misuse(f"{symbol} needs levels that have an order. Make the column an ordered Categorical.")
        codes = tuple(
            side.argument if isinstance(side, Factor) else Constant(factor.values[find_level(factor, side)])
            for side in sides
        )
        return Apply(Fold((symbol,)), codes, indicator=True)


def _is_numeric(factor: Factor) -> bool:
    return all(isinstance(level, Real | np.bool_) for level in factor.levels)


@dataclass(frozen=True)
class _Context:
    """The data as one call sees them."""

    binder: Binder
    key: str

    def seen(self, x: Expression) -> np.ndarray:
        values = self.binder.observe(x)
        if np.isnan(values).all():
            raise Misuse(
                "It needs observed values, and there are none. Use the variable as it is, or in I()."
            )
        return values[~np.isnan(values)]

    def fix(self, x: Expression, compute: Callable[[np.ndarray], Iterable[float]]) -> tuple[float, ...]:
        constants = self.binder.constants
        if self.key not in constants:
            with np.errstate(all="ignore"):
                constants[self.key] = tuple(map(float, compute(self.seen(x))))
            if not np.isfinite(constants[self.key]).all():
                raise Misuse("Its values are too large or too small to work with. Change their units.")
        return tuple(constants[self.key])
