"""The syntax tree of a formula, and its canonical text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

# How tightly operators bind, between terms and inside a call. "neg" is a leading minus.
ALGEBRA = {"+": 1, "-": 1, "neg": 1, "*": 2, "/": 2, ":": 3, "**": 4}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ARITHMETIC = {
    **{"|": 1, "&": 2, "!": 3},
    **dict.fromkeys(COMPARISONS, 4),
    **{"+": 5, "-": 5, "*": 6, "/": 6, "neg": 7, "**": 8},
}


@dataclass(frozen=True)
class Node:
    """A part of a formula. Two are equal if they mean the same, wherever they were typed."""

    position: int = field(default=0, compare=False, kw_only=True, repr=False)

    @property
    def children(self) -> tuple[Node, ...]:
        """The parts directly inside it."""
        return ()

    @cached_property
    def height(self) -> int:
        """How many parts lie inside one another, itself included."""
        return 1 + max((child.height for child in self.children), default=0)

    def walk(self) -> Iterator[Node]:
        """Yield itself and everything inside it, in written order."""
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def label(self) -> str:
        """Its text as labels show it: no backticks, and numbers as ``%g``."""
        return render(self, ARITHMETIC, exact=False)

    @cached_property
    def text(self) -> str:
        """Its text in a form that parses back to itself."""
        return render(self, ARITHMETIC, exact=True)


@dataclass(frozen=True)
class Name(Node):
    """A column or a special name; `quoted` if it has backticks and they matter."""

    name: str
    quoted: bool = False


@dataclass(frozen=True)
class Literal(Node):
    """A number, a piece of text, True or False."""

    value: float | str | bool


@dataclass(frozen=True)
class Call(Node):
    """A function with its arguments."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    def __hash__(self) -> int:
        # Multiplying out hashes a call many times, and it can be long.
        return hash(self.text)

    @property
    def children(self) -> tuple[Node, ...]:
        """The arguments, those with keywords last."""
        return (*self.arguments, *(value for _, value in self.keywords))


@dataclass(frozen=True)
class Prefix(Node):
    """A leading minus (``neg``) or ``!``."""

    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        """The operand."""
        return (self.operand,)


@dataclass(frozen=True)
class Chain(Node):
    """Operators that bind equally, applied from the left. It is flat, so that a long sum is not deep."""

    operators: tuple[str, ...]
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        """The operands."""
        return self.operands


@dataclass(frozen=True)
class Bar(Node):
    """A group term, ``(effects|factors)``."""

    effects: Node
    factors: Node
    correlated: bool

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def children(self) -> tuple[Node, ...]:
        """Both sides of the bar."""
        return (self.effects, self.factors)


def exact_number(value: float) -> str:
    """Write a number in its shortest exact form."""
    return repr(float(value)).removesuffix(".0")


def quote(text: str) -> str:
    """Put text in quotation marks that it does not hold."""
    return f"'{text}'" if '"' in text else f'"{text}"'


def render(node: Node, binding: Mapping[str, int], *, exact: bool) -> str:
    """Write a tree with the brackets that it needs under `binding`, and no others."""

    def operand(inner: Node, least: int) -> str:
        text = render(inner, binding, exact=exact)
        if isinstance(inner, Chain | Prefix):
            operator = inner.operators[0] if isinstance(inner, Chain) else inner.operator
            return f"({text})" if binding[operator] < least else text
        return text

    match node:
        case Name(name, quoted):
            return f"`{name}`" if quoted and exact else name
        case Literal(str() as value):
            return quote(value)
        case Literal(bool() as value):
            return str(value)
        case Literal(float() as value):
            return exact_number(value) if exact else f"{value:g}"
        case Call(function, arguments, keywords):
            written = [render(argument, ARITHMETIC, exact=exact) for argument in arguments]
            written += [f"{key}={render(value, ARITHMETIC, exact=exact)}" for key, value in keywords]
            return f"{function}({', '.join(written)})"
        case Prefix(operator, inner):
            return operator.replace("neg", "-") + operand(inner, binding[operator] + 1)
        case Chain(operators, (head, *rest)):
            level = binding[operators[0]]
            from_left = operators[0] not in ("**", *COMPARISONS)
            parts = [operand(head, level if from_left else level + 1)]
            for operator, inner in zip(operators, rest, strict=True):
                tight = binding is ALGEBRA and operator in (":", "/", "**")
                parts.append(operator.replace("**", "^") if tight else f" {operator} ")
                parts.append(operand(inner, level + 1))
            return "".join(parts)
    assert isinstance(node, Bar)
    bar = "|" if node.correlated else "||"
    return f"({render(node.effects, ALGEBRA, exact=exact)}{bar}{render(node.factors, ALGEBRA, exact=exact)})"
