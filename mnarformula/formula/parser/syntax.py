"""Tokens to syntax trees. Every token must be accounted for."""

import math
from collections.abc import Mapping

from mnarformula.errors import MnarError
from mnarformula.formula.parser.tokens import Source, Token, name_end, tokenize
from mnarformula.formula.parser.tree import (
    ALGEBRA,
    ARITHMETIC,
    COMPARISONS,
    Bar,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Prefix,
)
from mnarformula.limits import MAX_FORMULA_NESTING

_TRUTH = {"True": True, "TRUE": True, "False": False, "FALSE": False}
# Backticks turn these into plain columns.
_RESERVED = {"level", "change", "observed", "missing", "dropout", "present", "reason", "sigma", ".", *_TRUTH}
_MISPLACED = {
    "~": "A formula has one ~, between its two sides.",
    ")": "This bracket closes nothing.",
    "|": "A group term needs brackets of its own, and has one bar, as in (1|g).",
    "||": "A group term needs brackets of its own, and has one bar, as in (x||g).",
    "=": "Write ~ between the two sides of a formula, and == for a comparison.",
    ":": "An interaction cannot stand here. For a product of numbers, use *.",
    ",": "Terms are joined with +, and decimals are written with a point.",
    "[": "Square brackets can only name the response's success, as in y['yes'] ~ x.",
    **dict.fromkeys((*COMPARISONS, "&"), "A comparison must be inside I(), as in I(x > 2)."),
}


def name_node(name: str, position: int = 0) -> Name:
    """Make the node that stands for a column, with backticks if its name needs them."""
    plain = name_end(name, 0) == len(name) and not (name[0] == "." and name[1:2].isdigit())
    return Name(name, quoted=not plain or name in _RESERVED, position=position)


class Parser:
    """A precedence-climbing parser for one formula."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = tokenize(source)
        self.place = 0
        self.depth = 0

    def sides(self) -> tuple[Node | None, str | None, Node]:
        """Read the left side, the level that it names as success, and the right side."""
        left = success = None
        has_tilde = any(token.text == "~" for token in self.tokens)
        if has_tilde and not self._accept("~"):
            left = self._expression(ARITHMETIC)
            if isinstance(left, Name) and self._accept("["):
                success = self._level()
            self._close("~")
        right = self._expression(ALGEBRA)
        if self._next.kind != "end":
            raise self._unexpected()
        return left, success, right

    @property
    def _next(self) -> Token:
        return self.tokens[self.place]

    def _take(self) -> Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def _accept(self, symbol: str) -> bool:
        found = self._next.text == symbol
        self.place += found
        return found

    def _close(self, symbol: str, opening: Token | None = None) -> None:
        if self._accept(symbol):
            return
        if opening is not None and self._next.kind == "end":
            raise self.source.error(opening.position, "This bracket is never closed.")
        raise self._unexpected()

    def _unexpected(self) -> MnarError:
        token = self._next
        if token.kind == "symbol" and token.text != "(":
            message = _MISPLACED.get(token.text, f"{token.text!r} cannot stand here.")
        else:
            message = (
                f"An operator is missing before {token.text[:40]!r}. Join terms with +, and put a name "
                "in backticks if it holds spaces or starts with a digit."
            )
        return self.source.error(token.position, message)

    def _level(self) -> str:
        opening, token = self.tokens[self.place - 1], self._next
        if token.kind in ("symbol", "end"):
            raise self.source.error(token.position, "Name one level here, as in y['yes'].")
        self._take()
        self._close("]", opening)
        return token.text[1:-1] if token.kind in ("text", "quoted") else token.text

    def _operator(self, binding: Mapping[str, int]) -> str | None:
        operator = self._next.text.replace("^", "**")
        return operator if self._next.kind == "symbol" and operator in binding and operator != "!" else None

    def _expression(self, binding: Mapping[str, int], least: int = 0) -> Node:
        self.depth += 1
        self._limit_nesting(self.depth)
        node = self._prefixed(binding, least)
        while (operator := self._operator(binding)) and binding[operator] >= least:
            node = self._chain(node, binding, binding[operator])
            self._limit_nesting(node.height)
        self.depth -= 1
        return node

    def _limit_nesting(self, depth: int) -> None:
        if depth > MAX_FORMULA_NESTING:
            raise self.source.error(
                self._next.position,
                f"The formula is nested more than {MAX_FORMULA_NESTING} deep. Compute this part as a column.",
            )

    def _chain(self, head: Node, binding: Mapping[str, int], level: int) -> Node:
        operators: list[str] = []
        operands = [head]
        while (operator := self._operator(binding)) and binding[operator] == level:
            if operators and operator in COMPARISONS:
                raise self.source.error(
                    self._next.position, "Comparisons cannot be chained. Join them with &: I(1 < x & x < 2)."
                )
            self._take()
            operators.append(operator)
            operands.append(self._expression(binding, level if operator == "**" else level + 1))
        from_left = operators[0] not in ("**", *COMPARISONS)
        if from_left and isinstance(head, Chain) and binding[head.operators[0]] == level:
            operators[:0], operands[:1] = head.operators, head.operands
        return Chain(tuple(operators), tuple(operands), position=head.position)

    def _prefixed(self, binding: Mapping[str, int], least: int) -> Node:
        token = self._next
        operator = {"-": "neg", "+": "neg", "!": "!"}.get(token.text)
        if operator is None or operator not in binding:
            return self._primary(binding)
        self._take()
        tightest = binding["**"]
        operand = self._expression(binding, min(max(binding[operator] + 1, least), tightest))
        return operand if token.text == "+" else Prefix(operator, operand, position=token.position)

    def _primary(self, binding: Mapping[str, int]) -> Node:
        token = self._next
        position = token.position
        if token.kind == "end":
            raise self.source.error(
                position, "The formula ends where a term should follow. For none, write 1."
            )
        self._take()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                raise self.source.error(position, "This number is too large.")
            return Literal(float(token.text), position=position)
        if token.kind == "text":
            return Literal(token.text[1:-1], position=position)
        if token.kind == "quoted":
            if token.text == "``":
                raise self.source.error(position, "There is no name between these backticks.")
            return name_node(token.text[1:-1], position)
        if token.kind == "name":
            return self._named(token)
        if token.text == "(":
            return self._bracketed(token, binding)
        if token.text == "{":
            inner = self._expression(ARITHMETIC)
            self._close("}", token)
            return Call("I", (inner,), position=position)
        if token.text == "[" and binding is ARITHMETIC:
            return self._call("c", token, "]", position)
        raise self.source.error(position, f"A name or a number is missing before {token.text!r}.")

    def _named(self, token: Token) -> Node:
        if self._next.text == "(":
            return self._call(token.text, self._take(), ")", token.position)
        if token.text in _TRUTH:
            return Literal(_TRUTH[token.text], position=token.position)
        if token.text == ".":
            raise self.source.error(token.position, "A dot cannot stand for the other columns. List them.")
        return Name(token.text, position=token.position)

    def _bracketed(self, opening: Token, binding: Mapping[str, int]) -> Node:
        node = self._expression(binding)
        if binding is ALGEBRA and self._next.text in ("|", "||"):
            correlated = self._take().text == "|"
            node = Bar(node, self._expression(ALGEBRA), correlated, position=opening.position)
        self._close(")", opening)
        return node

    def _call(self, function: str, opening: Token, closing: str, position: int) -> Call:
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self._accept(closing):
            token = self._next
            if token.kind == "name" and self.tokens[self.place + 1].text == "=":
                if token.text in keywords:
                    raise self.source.error(token.position, f"{token.text!r} is given twice.")
                self.place += 2
                keywords[token.text] = self._expression(ARITHMETIC)
            elif keywords and token.kind != "end":
                raise self.source.error(token.position, "Arguments without a name must come first.")
            else:
                arguments.append(self._expression(ARITHMETIC))
            if not self._accept(","):
                self._close(closing, opening)
                break
        if function == "ranef" and len(arguments) == 1:
            arguments = [_tidy_effect(arguments[0])]
        return Call(function, tuple(arguments), tuple(keywords.items()), position=position)


def _tidy_effect(node: Node) -> Node:
    """Write ``"1 | id"``, ``"(1|id)"`` and a bare ``1|id`` alike."""
    if isinstance(node, Chain) and node.operators == ("|",):
        written = node.label
    elif isinstance(node, Literal) and isinstance(node.value, str):
        written = node.value.strip()
    else:
        return node
    if written.startswith("(") and written.endswith(")"):
        written = written[1:-1]
    return Literal("|".join(part.strip() for part in written.split("|")), position=node.position)
