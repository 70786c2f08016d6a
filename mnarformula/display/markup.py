"""Tables of text, and the templates that turn them into HTML with everything escaped."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from mnarformula.display.export import comma_separated, latex_text, spreadsheet_text, tabular
from mnarformula.errors import MnarError
from mnarformula.files import as_path
from mnarformula.results.precision import estimate_decimals, estimate_style

BLANK = "–"
_PLAIN_NUMBERS = str.maketrans({"−": "-", ",": None, BLANK: None})


@dataclass(frozen=True)
class Cell:
    """A table's entry. Its `look` is any of the CSS classes ``number``, ``marked`` and ``failed``."""

    text: str
    look: str = ""
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".rstrip()


@dataclass(frozen=True)
class Table:
    """Rows of entries under `columns`, which may be empty; the first entry of each row names it."""

    columns: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]

    @classmethod
    def of(cls, columns: Sequence[Any], rows: Iterable[Iterable[Any]]) -> "Table":
        """Make a table from entries, numbers and text."""
        return cls(tuple(map(str, columns)), tuple(tuple(map(_cell, row)) for row in rows))

    @property
    def crowded(self) -> bool:
        """Whether a row has so many intervals that each should go beneath its estimate."""
        return any(sum(bool(cell.interval) for cell in row) > 5 for row in self.rows)

    def __repr__(self) -> str:
        lines = [self.columns] * bool(self.columns) + [tuple(map(str, row)) for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Give the table as CSV, with a column for each end of an interval; and write it to `path`, if given."""
        intervals = [any(cell.interval for cell in column) for column in zip(*self.rows, strict=True)]
        head = [
            spreadsheet_text(name + end)
            for name, has_interval in zip(self.columns, intervals, strict=False)
            for end in (("", ", lower", ", upper") if has_interval else ("",))
        ]
        rows = [
            [entry for pair in zip(row, intervals, strict=True) for entry in _csv_entries(*pair)]
            for row in self.rows
        ]
        return _written(comma_separated([head, *rows] if head else rows), path)

    def to_latex(self, path: str | PathLike[str] | None = None) -> str:
        """Give the table as a ``tabular`` for the booktabs package; and write it to `path`, if given."""
        alignment = "".join(
            "r" if any("number" in cell.look for cell in column) else "l"
            for column in zip(*self.rows, strict=True)
        )
        rows = [
            [
                rf"\textbf{{{latex_text(str(cell))}}}" if "marked" in cell.look else latex_text(str(cell))
                for cell in row
            ]
            for row in self.rows
        ]
        return _written(tabular([latex_text(name) for name in self.columns], rows, alignment), path)


def _csv_entries(cell: Cell, has_interval: bool) -> list[str]:
    if "number" not in cell.look:
        return [spreadsheet_text(cell.text), *[""] * 2 * has_interval]
    ends = re.match(r"\((\S+), (\S+)\)", cell.interval)
    texts = [
        cell.text + " (failed)" * ("failed" in cell.look),
        *(ends.groups() if ends else [""] * 2 * has_interval),
    ]
    return [text.translate(_PLAIN_NUMBERS) for text in texts]


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        try:
            as_path(path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise MnarError(f"Cannot write the table to {str(path)!r}: {error}") from error
    return text


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    return Cell(value) if isinstance(value, str) else figure(value)


def figure(value: Any, style: str | None = None) -> Cell:
    """Write a number in `style`, or else to three significant figures with no digit lost before the point."""
    if pd.isna(value):
        return Cell(BLANK, "number")
    style = style or (",.0f" if abs(value) >= 100 or value == round(value) else ".3g")
    return Cell(format(value + 0.0, "z" + style).replace("-", "−"), "number")


def estimate(row: Mapping[Any, Any] | pd.Series, keys: Sequence[str] = ("mean", "lower", "upper")) -> Cell:
    """Write an estimate and its interval, to the precision that the interval warrants."""
    values = [row[key] for key in keys]
    if pd.isna(values[0]):
        return Cell(BLANK, "number")
    style = estimate_style(*values)
    if (decimals := estimate_decimals(*values)) < 0:
        values = [round(value, decimals) for value in values]
    middle, lower, upper = (figure(value, style).text for value in values)
    failed, marked = (bool(row.get(flag, False)) for flag in ("failed", "differs"))
    look = "number" + (" failed" if failed else "") + (" marked" if marked else "")
    return Cell(middle, look, f"({lower}, {upper})" + (" (failed)" if failed else ""))


def render(template: str, **values: Any) -> str:
    """Fill in one of the package's templates."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    loader = PackageLoader("mnarformula.display")
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
