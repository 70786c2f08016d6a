"""Formula text to a checked, multiplied-out `Formula`. Nothing here needs data."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mnarformula.errors import MnarError
from mnarformula.formula.functions import FUNCTIONS
from mnarformula.formula.parser.algebra import Expander, Grouping, Product, is_offset
from mnarformula.formula.parser.calls import variables
from mnarformula.formula.parser.syntax import Parser
from mnarformula.formula.parser.tokens import Source
from mnarformula.formula.parser.tree import (
    ALGEBRA,
    Bar,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Prefix,
    quote,
    render,
)

BINOMIAL_SIDES = ("p", "prop", "proportion", "cbind")
MISSINGNESS_SIDES = ("observed", "missing", "dropout", "present", "reason")
LOOKING_BACK = ("level", "change")
_HISTORY = re.compile(r"present|(observed|missing)(?:\(`?(.+?)`?\))?", re.DOTALL)
FACTOR_CALLS = ("C", "factor")
_SAME_RANGE = ("lag", "first", "I")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Lists of names are in written order.

    Attributes
    ----------
    text : str
        The canonical text, which parses back to an equal formula.
    left : Node or None
        The left side: a `Name`, or a `Call` such as ``log(y)`` or ``observed(x)``.
    success : str or None
        The level in ``y['yes'] ~ x``.
    terms : tuple of tuple of Node
        The common terms, each a product. The intercept is the empty product, and comes first.
    offsets : tuple of Node
        The calls of ``offset``.
    groups : tuple of Grouping
        The group terms, one for each grouping factor.
    left_names : tuple of str
        The names on the left side; for a response, the first is the response.
    uses : tuple
        Each name on the right side, outside grouping factors, with the calls around it.
    """

    text: str
    left: Node | None = field(compare=False, repr=False)
    success: str | None = field(compare=False, repr=False)
    right: Node = field(compare=False, repr=False)
    terms: tuple[Product, ...] = field(compare=False, repr=False)
    offsets: tuple[Node, ...] = field(compare=False, repr=False)
    groups: tuple[Grouping, ...] = field(compare=False, repr=False)
    left_names: tuple[str, ...] = field(compare=False, repr=False)
    uses: tuple[tuple[Name, tuple[Call, ...]], ...] = field(compare=False, repr=False)
    source: Source = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    @property
    def names(self) -> tuple[str, ...]:
        """The names on the right side outside grouping factors, ``level`` and ``change`` included."""
        return _unique(name.name for name, _ in self.uses)

    @property
    def specials(self) -> tuple[str, ...]:
        """Which of ``level`` and ``change`` stand there without backticks."""
        return _unique(name.name for name, _ in self.uses if name.name in LOOKING_BACK and not name.quoted)

    @property
    def history(self) -> tuple[str, ...]:
        """The names such as ``observed`` and ``missing(x)`` that stand only inside ``lag``."""
        unlagged = {name.name for name, calls in self.uses if all(call.function != "lag" for call in calls)}
        return tuple(name for name in self.names if _HISTORY.fullmatch(name) and name not in unlagged)

    @property
    def group_names(self) -> tuple[str, ...]:
        """The columns used as grouping factors."""
        return _unique(name for group in self.groups for name in group.factor)

    @property
    def first_only(self) -> tuple[str, ...]:
        """The names that are used only inside ``first``."""
        elsewhere = {
            name.name for name, calls in self.uses if all(call.function != "first" for call in calls)
        }
        return tuple(name for name in self.names if name not in elsewhere)

    @property
    def as_factor(self) -> tuple[str, ...]:
        """The names directly under ``C`` or ``factor``."""
        return _unique(
            name.name
            for name, calls in self.uses
            if any(
                call.function in FACTOR_CALLS and _solved(name, call.children[0], 0) == 0 for call in calls
            )
        )

    @property
    def lower_bounds(self) -> dict[str, float]:
        """What each name must stay above: 0 for ``log(x)`` or ``sqrt(x)``, -1 for ``log(x + 1)``."""
        bounds: dict[str, float] = {}
        for name, calls in self.uses:
            for call in calls:
                lower = FUNCTIONS[call.function].lower
                if lower is not None and (bound := _solved(name, call.children[0], lower)) is not None:
                    bounds[name.name] = max(bound, bounds.get(name.name, bound))
        return bounds

    @property
    def rooted(self) -> tuple[str, ...]:
        """The names under a log or a root that is safe while they are positive, as in ``log(a / b)``."""
        inner = (_under_root(node) for _, calls in self.uses for call in calls[:1] for node in call.walk())
        return _unique(
            node.name
            for argument in inner
            if argument is not None
            and not any(isinstance(node, Chain) and "-" in node.operators for node in argument.walk())
            for node in argument.walk()
            if isinstance(node, Name)
        )

    def error(self, name: str, message: str) -> MnarError:
        """Make an error that points at the first use of `name`."""
        nodes = [*(self.left.walk() if self.left else ()), *self.right.walk()]
        places = [node.position for node in nodes if isinstance(node, Name) and node.name == name]
        return self.source.error(min(places, default=0), message)


def parse(text: str) -> Formula:
    """Parse a formula, or a right side alone.

    Raises
    ------
    MnarError
        If any of the text cannot be read, with a caret under the token at fault.
    """
    if not isinstance(text, str):
        raise MnarError(f"A formula must be text, such as 'y ~ x + (1|id)', not {type(text).__name__}.")
    source = Source(text)
    left, success, right = Parser(source).sides()
    right = _with_history_names(right)
    left_names = () if left is None else _left_names(left, source)
    list(variables(right, source))  # Calls in removed terms are checked too.

    expander = Expander(source)
    terms, offsets, groups = [], [], []
    for product in expander.terms(right):
        if product and isinstance(product[0], Bar):
            groups += expander.groupings(product[0])
        elif product and is_offset(product[0]):
            offsets.append(product[0])
        else:
            terms.append(product)

    products = [*terms, *(term for group in groups for term in group.terms)]
    parts = sorted(
        {*offsets, *(part for product in products for part in product)}, key=lambda part: part.position
    )
    for inner in (inner for part in parts for child in part.children for inner in child.walk()):
        if is_offset(inner):
            raise source.error(
                inner.position, "offset() must be a term of its own, as in y ~ x + offset(log(t))."
            )
    uses = tuple(use for part in parts for use in variables(part, source))

    written = render(right, ALGEBRA, exact=True)
    if left is not None:
        written = f"{left.text}{'' if success is None else f'[{quote(success)}]'} ~ {written}"
    return Formula(
        written, left, success, right, tuple(terms), tuple(offsets), tuple(groups), left_names, uses, source
    )


def history_parts(name: str, response: str) -> tuple[str, str]:
    """Give the event and the column that one of `Formula.history` is about."""
    match = _HISTORY.fullmatch(name)
    assert match is not None
    return match[1] or name, match[2] or response


def _with_history_names(node: Node, lagged: bool = False) -> Node:
    """Make one name of ``observed(x)`` or ``missing(x)`` inside ``lag``, since it stands for one variable."""
    match node:
        case Call("observed" | "missing", (Name(),), ()) if lagged:
            return Name(node.text, position=node.position)
        case Call(function, arguments):
            inner = (_with_history_names(each, lagged or function == "lag") for each in arguments)
            return replace(node, arguments=tuple(inner))
        case Chain(_, operands):
            return replace(node, operands=tuple(_with_history_names(each, lagged) for each in operands))
        case Prefix(_, operand):
            return replace(node, operand=_with_history_names(operand, lagged))
        case Bar(effects):
            return replace(node, effects=_with_history_names(effects, lagged))
    return node


def _left_names(left: Node, source: Source) -> tuple[str, ...]:
    parts: tuple[Node, ...] = (left,)
    if isinstance(left, Call) and left.function in BINOMIAL_SIDES:
        parts = left.children
        if len(parts) != 2 or left.keywords or not isinstance(parts[0], Name):
            second = "failures" if left.function == "cbind" else "trials"
            raise source.error(
                left.position,
                f"Write {left.function}(successes, {second}), where the successes are a column.",
            )
    elif isinstance(left, Call) and left.function in MISSINGNESS_SIDES:
        parts = left.children
        if len(parts) != 1 or left.keywords or not isinstance(parts[0], Name):
            raise source.error(left.position, f"Name one column, as in {left.function}(x).")
    return _unique(name.name for part in parts for name, _ in variables(part, source))


def _solved(name: Name, node: Node, value: float) -> float | None:
    """Find the `name` at which `node` equals `value`; None unless it is a rising linear function of that."""
    match node:
        case Name():
            return value if node == name else None
        case Call(function) if function in _SAME_RANGE:
            return _solved(name, node.children[0], value)
        case Chain(("+",), (Literal(float() as number), inner)):
            return _solved(name, inner, value - number)
        case Chain(("+" | "-" as sign,), (inner, Literal(float() as number))):
            return _solved(name, inner, value - number if sign == "+" else value + number)
        case Chain(("*",), (Literal(float() as number), inner)) if number:
            return _solved(name, inner, value / number)
        case Chain(("*" | "/" as sign,), (inner, Literal(float() as number))) if number:
            return _solved(name, inner, value / number if sign == "*" else value * number)
    return None


def _under_root(node: Node) -> Node | None:
    """Give what `node` takes a log or a root of, if it does."""
    match node:
        case Call(function) if function in FUNCTIONS and FUNCTIONS[function].root:
            return node.children[0]
        case Chain(("**",), (base, exponent)):
            size = exponent.operand if isinstance(exponent, Prefix) else exponent
            whole = isinstance(size, Literal) and isinstance(size.value, float) and size.value.is_integer()
            return None if whole else base
    return None


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
