"""A table of text as CSV or LaTeX, in which users' text can act as no command."""

import csv
import io
import re
from collections.abc import Sequence

_LATEX = str.maketrans(
    {character: "\\" + character for character in "_$%#&{}"}
    # A bracket or a star at the start of a row would be read as an option of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "×": r"$\times$",
        "δ": r"$\delta$",
    }
)


def latex_text(text: str) -> str:
    """Escape text for a LaTeX table."""
    return re.sub(r"[\s\x00-\x1f]", " ", text).translate(_LATEX)


def tabular(columns: Sequence[str], rows: Sequence[Sequence[str]], alignment: str) -> str:
    """Lay out escaped entries, with the rules of the booktabs package."""

    def line(entries: Sequence[str]) -> str:
        return " & ".join(entries) + r" \\"

    head = [line(columns), r"\midrule"] if columns else []
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, *map(line, rows), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def comma_separated(rows: Sequence[Sequence[str]]) -> str:
    """Join entries as CSV."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
