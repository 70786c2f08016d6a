"""A formula rewritten so that Bambi reads it as we do, under the same term names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulae.transforms import TRANSFORMS

from mnarformula.formula.bases import Segments, quantile_knots
from mnarformula.formula.binding import Binder, Levels
from mnarformula.formula.expressions import Columns, Constant, Expression, Factor
from mnarformula.formula.functions import ELEMENTWISE
from mnarformula.formula.parser.algebra import Product
from mnarformula.formula.parser.calls import constant, split_call
from mnarformula.formula.parser.parse import BINOMIAL_SIDES, Formula
from mnarformula.formula.parser.tree import (
    ARITHMETIC,
    COMPARISONS,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Prefix,
    quote,
)
from mnarformula.formula.refs import Lookup
from mnarformula.formula.response import bind_trials


@dataclass
class BambiFormula:
    """The formula, the data and the ``extra_namespace`` for a `bambi.Model`."""

    text: str = ""
    columns: dict[str, Any] = field(default_factory=dict)
    namespace: dict[str, Any] = field(default_factory=dict)
    matrices: set[str] = field(default_factory=set)  # the parts that Bambi gets ready-made, inside I()

    def renamed(self, by_term: Mapping[str, Any]) -> dict[str, Any]:
        """Put Bambi's name for each term in place of ours."""
        if not self.matrices:
            return dict(by_term)
        part = re.compile(rf"(?<![^:])({'|'.join(map(re.escape, self.matrices))})(?![^:|])")
        return {part.sub(r"I(\1)", term): value for term, value in by_term.items()}


def for_bambi(
    formula: Formula, levels: Levels, observed: Lookup, *, ordered: Collection[str] = (), success: Any = None
) -> BambiFormula:
    """Rewrite a model of interest for Bambi, on rows where nothing is missing.

    Calls stay calls, so that Bambi can predict for new data. What it cannot read, such as ``lag(x)`` or
    arithmetic with brackets, becomes a column that is named by its label. `success` is the level of a factor
    response whose probability is modelled; the other arguments are those of `design.bind`.
    """
    writer = _Writer(Binder(formula.source, levels, observed, ordered=ordered))
    left = formula.left
    assert left is not None
    trials = bind_trials(formula, observed)
    if isinstance(left, Call) and left.function in BINOMIAL_SIDES:
        successes, second = left.arguments
        name = second.label if left.function != "cbind" else f"{successes.label} + {second.label}"
        response = f"p({writer.part(successes)}, {writer.column(name, np.asarray(trials).astype(int))})"
    else:
        response = writer.part(left)
    if success is not None:
        # Bambi takes a numeric response's 1 as success, whatever the levels are called.
        outcomes = writer.result.columns[left.label]
        if isinstance(success, str) and response == left.label:
            response += f"[{quote(success)}]"
        else:
            writer.column(left.label, np.asarray(outcomes == success).astype(int))

    terms = ["1" if () in formula.terms else "0"]
    terms += [writer.product(writer.aligned(term, formula.terms)) for term in formula.terms if term]
    terms += [writer.part(offset) for offset in formula.offsets]
    for group in formula.groups:
        effects = ["1" if () in group.terms else "0", *(writer.product(term) for term in group.terms if term)]
        factor = ":".join(writer.part(Name(name)) for name in group.factor)
        terms.append(f"({' + '.join(effects)}|{factor})")
    for name in (*writer.as_factor, *formula.group_names):
        values = writer.result.columns[name]
        if isinstance(values, np.ndarray) and (values % 1 == 0).all():
            writer.result.columns[name] = values.astype(int)  # So that a level is 2, not 2.0.
    return replace(writer.result, text=f"{response} ~ {' + '.join(terms)}")


def _piecewise(x: Any, *knots: Any) -> np.ndarray:
    return np.column_stack(Segments(tuple(np.hstack(knots).tolist()))(np.asarray(x, dtype=float)))


class _Writer:
    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.result = BambiFormula()
        self.as_factor: set[str] = set()

    def column(self, name: str, values: Any) -> str:
        self.result.columns[name] = values
        return name if name.isascii() and name.isidentifier() and name[0].isalpha() else f"`{name}`"

    def aligned(self, term: Product, terms: tuple[Product, ...]) -> Product:
        """Order a term's numbers as in the term that has them alone, or Bambi would span that one twice."""
        numbers = [node for node in term if not isinstance(self.binder.meaning(node), Factor)]
        order = iter(next((other for other in terms if set(other) == set(numbers)), numbers))
        return tuple(next(order) if node in numbers else node for node in term)

    def product(self, term: Product) -> str:
        return ":".join(map(self.part, term))

    def part(self, node: Node) -> str:
        meaning = self.binder.meaning(node)
        if isinstance(node, Call) and (call := self._call(node, meaning)):
            return call
        if isinstance(meaning, Columns):
            # A frame's column cannot hold a matrix, but a call can find one in the namespace.
            self.result.namespace[node.label] = np.column_stack(meaning(self.binder.observed))
            self.result.matrices.add(node.label)
            return f"I(`{node.label}`)"
        return self.column(node.label, self._values(meaning))

    def _call(self, node: Call, meaning: Expression | Factor | Columns) -> str | None:
        """Write a call that Bambi can evaluate for itself; None if it cannot."""
        variable, _, _ = split_call(node, self.binder.source)
        if variable is None or node.arguments[:1] != (variable,):
            return None
        if isinstance(meaning, Factor):
            if node.function != "C" or not isinstance(variable, Name) or len(node.children) > 1:
                return None
            self.as_factor.add(variable.name)
            return f"C({self.part(variable)})"
        module, _, name = node.function.rpartition(".")
        if name == "pw":
            self.result.namespace["pw"] = _piecewise
        elif module:
            self.result.namespace[module] = np
        elif name in ELEMENTWISE:
            self.result.namespace[name] = getattr(np, name)
        native = name in (*TRANSFORMS, *ELEMENTWISE, "pw")
        if (
            not native
            or not self._is_number(variable)
            or (name == "bs" and not self._is_bambis(node, meaning))
        ):
            return None
        arguments = [self._argument(variable), *map(self._constant, node.arguments[1:])]
        arguments += [f"{key}={self._constant(value)}" for key, value in node.keywords]
        return f"{node.function}({', '.join(arguments)})"

    def _is_bambis(self, node: Call, spline: Expression | Columns) -> bool:
        """Tell whether Bambi would choose the same knots, as it does unless ties moved ours."""
        assert isinstance(spline, Columns)
        if len(node.children) == 1:
            return False
        inner = list(self.binder.constants[node.text][1:-1])
        at_quantiles = inner == quantile_knots(self.binder.observe(spline.argument), len(inner))
        return at_quantiles or "knots" in dict(node.keywords)

    def _is_number(self, node: Node) -> bool:
        meaning = self.binder.meaning(node)
        return isinstance(meaning, Expression) and not isinstance(meaning, Constant)

    def _argument(self, node: Node, least: int = 0) -> str:
        if isinstance(node, Literal):
            return self._constant(node)
        if not isinstance(node, Chain) or not self._is_plain(node, least):
            return self.part(node)
        level = ARITHMETIC[node.operators[0]]
        head, *rest = (self._argument(operand, level + 1) for operand in node.operands)
        return head + "".join(f" {symbol} {text}" for symbol, text in zip(node.operators, rest, strict=True))

    def _is_plain(self, node: Chain, least: int) -> bool:
        """Tell whether it is arithmetic without brackets, which Bambi's term names would lose."""
        symbol = node.operators[0]
        level = ARITHMETIC[symbol]
        if level < max(least, ARITHMETIC["=="]):
            return False
        if (
            symbol in COMPARISONS
            and isinstance(text := node.operands[1], Literal)
            and isinstance(text.value, str)
        ):
            return symbol in ("==", "!=")
        for operand in node.operands:
            if isinstance(operand, Chain) and ARITHMETIC[operand.operators[0]] <= level:
                return False
            if isinstance(operand, Literal) and not isinstance(operand.value, float):
                return False
            if not isinstance(operand, Literal) and not self._is_arithmetic(operand):
                return False
            if isinstance(operand, Prefix) and symbol == "**":
                return False
        return True

    def _is_arithmetic(self, node: Node) -> bool:
        # Bambi's comparisons are booleans, which do not add as numbers do.
        meaning = self.binder.meaning(node)
        return isinstance(meaning, Expression) and not meaning.is_indicator

    def _constant(self, node: Node) -> str:
        value = constant(node, self.binder.source)
        if isinstance(value, str | bool):
            return node.label
        if isinstance(value, float) and value.is_integer():
            value = int(value) if 0 <= value < 2**31 else value
        if isinstance(node, Literal) and node.label == str(value) and "e" not in node.label:
            return node.label
        # Bambi cannot read signs or exponents here, but it looks up any name in backticks.
        self.result.namespace[node.label] = value
        return f"`{node.label}`"

    def _values(self, meaning: Expression | Factor) -> Any:
        if isinstance(meaning, Expression):
            values = self.binder.observe(meaning)
            return values if meaning.refs else values[0]
        codes = pd.Index(meaning.values).get_indexer(self.binder.observe(meaning.argument))
        whole = all(isinstance(level, float) and level.is_integer() for level in meaning.levels)
        levels = [int(level) if whole else level for level in meaning.levels]
        factor = pd.Categorical.from_codes(codes, levels, ordered=True).remove_unused_categories()
        return factor.reorder_categories(
            sorted(factor.categories, key=lambda level: level != meaning.reference)
        )
