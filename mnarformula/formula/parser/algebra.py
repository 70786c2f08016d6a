"""lme4's algebra: the right side of a formula, multiplied out into terms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from mnarformula.formula.parser.tokens import Source
from mnarformula.formula.parser.tree import Bar, Call, Chain, Literal, Name, Node, Prefix
from mnarformula.limits import MAX_EXPANSION_STEPS, MAX_INTERACTION_ORDER, MAX_TERMS

# The variables and calls that a term multiplies, in written order. The intercept has none.
type Product = tuple[Node, ...]


@dataclass(frozen=True)
class Grouping:
    """Terms whose coefficients vary by the combinations of some columns."""

    factor: tuple[str, ...]
    terms: tuple[Product, ...]
    correlated: bool
    position: int = field(default=0, compare=False, repr=False)


@dataclass
class _Sum:
    """Terms keyed so that ``a:b`` and ``b:a`` are one, and what was last said about the intercept."""

    terms: dict[frozenset[Node], Product] = field(default_factory=dict)
    intercept: bool | None = None

    @property
    def products(self) -> list[Product]:
        return [()] * bool(self.intercept) + list(self.terms.values())


def is_offset(node: Node) -> bool:
    """Tell whether a node is a call of ``offset``."""
    return isinstance(node, Call) and node.function == "offset"


class Expander:
    """Multiplies out one formula, and stops as soon as it grows past the limits."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.steps = 0
        self.parts: dict[Node, Node] = {}

    def terms(self, node: Node) -> tuple[Product, ...]:
        """List the intercept unless it was removed, then the main effects, then the interactions by order."""
        total = self._expand(node)
        total.intercept = total.intercept is not False
        return tuple(sorted(total.products, key=len))

    def groupings(self, bar: Bar) -> list[Grouping]:
        """Split a group term into one for each of its grouping factors."""
        terms = self.terms(bar.effects)
        if not terms:
            raise self.source.error(
                bar.position, "This group term has no effects. For intercepts, write (1|g)."
            )
        for node in (node for term in terms for node in term):
            if isinstance(node, Bar) or is_offset(node):
                raise self.source.error(
                    node.position, "A group term cannot hold an offset or another group term."
                )
        factors = self._expand(bar.factors)
        if factors.intercept is not None or not factors.terms:
            raise self.source.error(
                bar.factors.position, "After the bar, name the column that holds the groups."
            )
        self._count(len(terms) * len(factors.terms), bar)
        return [
            Grouping(tuple(dict.fromkeys(map(self._group_name, factor))), terms, bar.correlated, bar.position)
            for factor in factors.terms.values()
        ]

    def _group_name(self, node: Node) -> str:
        match node:
            case Name(name) | Call("C" | "factor", (Name(name),), ()):
                return name
        raise self.source.error(
            node.position, "Groups must be plain columns, as in (1|g), (1|a/b) or (1|a:b)."
        )

    def _expand(self, node: Node) -> _Sum:
        match node:
            case Literal(float() as value) if value in (0, 1):
                return _Sum(intercept=value == 1)
            case Literal():
                raise self.source.error(
                    node.position,
                    f"{node.label} is not a term. Put arithmetic inside I(), as in I(2 * x), "
                    "and an unusual column name in backticks.",
                )
            case Prefix(_, operand):
                return self._combine(_Sum(), "-", operand)
            case Chain(("**",), (base, exponent)):
                return self._power(self._expand(base), exponent)
            case Chain(operators, (head, *rest)):
                total = self._expand(head)
                for operator, operand in zip(operators, rest, strict=True):
                    total = self._combine(total, operator, operand)
                return total
        # One object for equal parts, so that sets of them compare by identity.
        node = self.parts.setdefault(node, node)
        return _Sum({frozenset([node]): (node,)})

    def _combine(self, left: _Sum, operator: str, node: Node) -> _Sum:
        if operator == "+" and isinstance(node, Prefix):
            return self._combine(left, "-", node.operand)
        right = self._expand(node)
        if operator in "+-" and right.intercept is not None:
            left.intercept = right.intercept == (operator == "+")
        if operator == "+":
            return self._add(left, right.terms.values(), node)
        if operator == "-":
            for key in right.terms:
                left.terms.pop(key, None)
            return left
        self._check_multipliable(left, node)
        self._check_multipliable(right, node)
        outer = left.products
        if operator == "/":
            outer = [tuple(dict.fromkeys(part for product in outer for part in product))]
        crossed = (a + b for a in outer for b in right.products)
        if operator == "*":
            self._add(left, right.products, node)
        return self._add(_Sum() if operator == ":" else left, crossed, node)

    def _power(self, base: _Sum, exponent: Node) -> _Sum:
        order = exponent.value if isinstance(exponent, Literal) else None
        whole = isinstance(order, float) and order >= 1 and order.is_integer()
        if not whole or (len(base.terms) < 2 and order != 1):
            raise self.source.error(
                exponent.position,
                "Between terms, ^ gives the interactions of a sum up to a whole order, as in (a + b + c)^2. "
                "For a power of a variable, write I(x^2).",
            )
        assert isinstance(order, float)
        self._check_multipliable(base, exponent)
        single = base.products
        for _ in range(int(order) - 1):
            so_far = base.products
            self._add(base, (a + b for a in so_far for b in single), exponent)
            if len(base.products) == len(so_far):
                break
        return base

    def _check_multipliable(self, total: _Sum, node: Node) -> None:
        if total.intercept is False or not total.products:
            raise self.source.error(
                node.position, "Remove a term or the intercept outside the interaction, as in a * b - 1."
            )
        for part, *_ in total.terms.values():
            if isinstance(part, Bar) or is_offset(part):
                raise self.source.error(
                    part.position,
                    "A group term or an offset cannot be part of an interaction. Add it with +.",
                )

    def _add(self, total: _Sum, products: Iterable[Product], node: Node) -> _Sum:
        for product in products:
            self._count(1, node)
            key = frozenset(product)
            if not key:
                total.intercept = True
            elif key not in total.terms:
                total.terms[key] = tuple(dict.fromkeys(product))
            if len(key) > MAX_INTERACTION_ORDER:
                message = f"An interaction can join at most {MAX_INTERACTION_ORDER} variables."
            elif len(total.terms) > MAX_TERMS:
                message = f"The formula expands to more than {MAX_TERMS:,} terms."
            else:
                continue
            raise self.source.error(node.position, f"{message} Limit the order, as in (a + b + c)^2.")
        return total

    def _count(self, steps: int, node: Node) -> None:
        self.steps += steps
        if self.steps > MAX_EXPANSION_STEPS:
            raise self.source.error(
                node.position,
                f"Multiplying out the formula takes more than {MAX_EXPANSION_STEPS:,} steps. "
                "Use fewer interactions.",
            )
