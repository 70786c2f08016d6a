"""Lines of mathematics, set as LaTeX for notebooks and papers or as MathML for the report."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from latex2mathml.converter import convert
from markupsafe import Markup

# LaTeX, MathJax and KaTeX disagree on escapes within \text, but agree on these outside it.
_SYMBOLS = {character: "\\" + character for character in "_$%#&{}"} | {
    "\\": r"\backslash{}",
    "^": r"{\wedge}",
    "~": r"{\sim}",
    "<": "{<}",
    ">": "{>}",
    "|": "{|}",
}
_SPECIAL = re.compile("([" + re.escape("".join(_SYMBOLS)) + "])")
_LINE_LENGTH = 62


def text(words: object) -> str:
    """Set users' text within mathematics, so that no character of it acts as a command."""
    runs = _SPECIAL.split(re.sub(r"[\s\x00-\x1f]", " ", str(words)))
    return "".join(_SYMBOLS.get(run, rf"\text{{{run}}}") for run in runs if run)


def number(value: float) -> str:
    """Set a number to four significant figures."""
    mantissa, _, exponent = f"{value:.4g}".replace("inf", r"\infty").partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa


@dataclass(frozen=True)
class Line:
    """One statement.

    Attributes
    ----------
    left, relation : str
        LaTeX.
    right : tuple of str
        LaTeX pieces, between which the line may break.
    note : str
        Plain text.
    """

    left: str
    relation: str
    right: tuple[str, ...]
    note: str = ""

    def mathml(self) -> tuple[Markup, Markup, Markup]:
        """Give the left side, the relation and the right side as HTML."""
        # The empty group makes a leading sign a binary operator, spaced as such.
        pieces = (convert("{}" + piece if piece.startswith(("+", "-")) else piece) for piece in self.right)
        relation = convert(self.relation).replace("&#x0007E;", "&#x0223C;")
        return Markup(convert(self.left)), Markup(relation), Markup("<wbr>".join(pieces))


@dataclass(frozen=True)
class Section:
    """A sub-model: its plain-text title, its equations and its priors."""

    title: str
    lines: tuple[Line, ...]
    priors: tuple[Line, ...] = ()


class Equations(str):
    """A model in LaTeX: a string that a notebook typesets. It needs only the ``amsmath`` package."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_latex_(self) -> str:
        return f"$$\n{self}\n$$"


def to_latex(sections: Sequence[Section], *, priors: bool) -> Equations:
    """Set the sections in one ``aligned`` environment."""
    blocks = []
    for section in sections:
        lines = (*section.lines, *section.priors) if priors else section.lines
        rows = [rf"& \underline{{{text(section.title)}}}", *(row for line in lines for row in _rows(line))]
        blocks.append(" \\\\\n".join(rows))
    return Equations("\\begin{aligned}\n" + " \\\\[1em]\n".join(blocks) + "\n\\end{aligned}")


def _rows(line: Line) -> Iterator[str]:
    row, used = f"{line.left} &{line.relation}", 0
    for piece in (*line.right, *([rf"\qquad {text(line.note)}"] if line.note else [])):
        length = len(re.sub(r"\\[a-zA-Z]+|[{}_^]", "", piece))
        if used and used + length > _LINE_LENGTH:
            yield row
            row, used = r"&\quad {}", 0
        row, used = f"{row} {piece}", used + length
    yield row
