"""Take the user's table, and find its columns and its empty rows."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.codes import without_stata_missing
from mnarformula.errors import MnarError
from mnarformula.wording import listing, nearest


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """Give `as_given_frame`, with NaN for Stata's kinds of missing value."""
    frame = as_given_frame(data, argument)
    for place, (_, column) in enumerate(list(frame.items())):
        if (cleaned := without_stata_missing(column)) is not column:
            frame.isetitem(place, cleaned.array)
    return frame


def as_given_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """Give a pandas or Polars table as a pandas frame that later changes to `data` do not reach."""
    if type(data).__module__.startswith("polars.") and hasattr(data, "lazy"):
        data = pd.DataFrame({column.name: _from_polars(column) for column in data.lazy().collect()})
    if not isinstance(data, pd.DataFrame):
        raise MnarError(
            f"`{argument}` must be a pandas or Polars DataFrame, not {type(data).__name__}. "
            "Read a file with pandas first, as in pd.read_csv(path)."
        )
    if isinstance(data.columns, pd.MultiIndex):
        raise MnarError(f"`{argument}` has {data.columns.nlevels} header rows. Give each column one name.")
    if not len(data):
        raise MnarError(f"`{argument}` has no rows.")
    return data.copy()


def _from_polars(column: Any) -> Any:
    # Polars' own to_pandas would declare a Categorical's levels in the order in which they first appear.
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
    return column.to_numpy()


def require_columns(frame: pd.DataFrame, names: Iterable[str], what: str = "the data") -> None:
    """Check that each name is exactly one column of `frame`."""
    for name in names:
        if not pd.api.types.is_hashable(name):
            raise MnarError(f"Expected the name of a column, not a {type(name).__name__}.")
        if name not in frame.columns:
            raise unknown_column(frame, name, what)
        if isinstance(frame[name], pd.DataFrame):
            raise MnarError(
                f"{frame[name].shape[1]} columns of {what} are called {name!r}. Rename or drop one."
            )


def unknown_column(frame: pd.DataFrame, name: str, what: str = "the data") -> MnarError:
    """Make the error for a column that is not there, with the likeliest cause."""
    return MnarError(f"There is no column {name!r} in {what}. {_likeliest_cause(frame, str(name))}")


def _likeliest_cause(frame: pd.DataFrame, name: str) -> str:
    columns = [str(column) for column in frame.columns]
    plain = {_plain(column): column for column in columns}
    if name in frame.index.names:
        return "It is in the index: call data.reset_index() first."
    if name in columns and name not in frame.columns:
        return "Its name is not text: call data.rename(columns=str) first."
    if (same := plain.get(_plain(name))) is not None:
        if same != same.strip():
            return f"Did you mean {same!r}? Trim the names with data.rename(columns=str.strip)."
        return _suggest(same)
    if len(wide := _one_a_wave(columns, name)) > 1:
        return (
            f"The columns {listing(wide)} look like wide data, one column a wave. "
            "Reshape to one row a person and wave with data.melt(...) or pd.wide_to_long(...)."
        )
    for separator in ";\t|,":
        if any(separator in column and name in _fields(column) for column in columns):
            return f"The header was read as one name: read the file again with sep={separator!r}."
    # Under a one-cell title, pandas puts all but the last column in the index.
    top = frame.head(20)
    cells = [*top.to_numpy(dtype=object).ravel(), *top.index.to_frame().to_numpy(dtype=object).ravel()]
    if any(isinstance(cell, str) and name in _fields(cell) for cell in cells):
        return (
            "It stands in one of the first rows, so the file has lines above its header: "
            "read it again with skiprows= or header=."
        )
    if close := nearest(_plain(name), plain):
        return _suggest(plain[close])
    return (
        f"The columns are {listing(columns, 12)}. "
        "If the data are wide, with one column a wave, reshape them with data.melt(...) first."
    )


def _fields(line: str) -> list[str]:
    return [field.strip(' "') for field in re.split(r"[;\t|,]", line)]


def _plain(name: str) -> str:
    return re.sub(r"[\s_.\ufeff]+", "", name).casefold()


def _suggest(column: str) -> str:
    typed = column.replace(".", "_").isidentifier()
    return f"Did you mean {column!r}?" + ("" if typed else f" In a formula, write it as `{column}`.")


def _one_a_wave(columns: Sequence[str], name: str) -> list[str]:
    wave = r"[\W_]*(?:[a-z]{0,6}[\W_]*\d+[a-z]?|pre|post|baseline)[\W_]*"
    pattern = re.compile(f"{re.escape(name)}{wave}|{wave}{re.escape(name)}", re.IGNORECASE)
    return [column for column in columns if pattern.fullmatch(column)]


def is_blank(column: pd.Series) -> np.ndarray:
    """Find the cells that are missing, or hold nothing but white space."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.isna().to_numpy()
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # cells such as lists
        return column.isna().to_numpy()
    blank = [isinstance(value, str) and not value.strip() for value in distinct.tolist()]
    return np.array([*blank, True])[codes]


def empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """Find the rows that are blank in every column."""
    rows = np.arange(len(frame))
    numbers_first = np.argsort([not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes])
    for position in numbers_first:
        rows = rows[is_blank(frame.iloc[rows, position])]
        if not len(rows):
            break
    empty = np.zeros(len(frame), bool)
    empty[rows] = True
    return empty


def kept_rows(frame: pd.DataFrame, id: str | None) -> np.ndarray:
    """Find the rows that stand for someone: all but the empty ones, unless those can be people too."""
    filled = ~empty_rows(frame)
    if id is not None and not filled.any():
        raise MnarError("Every row of the data is empty.")
    if id is not None or filled.all():
        return filled
    # Only a column that everyone else has shows that an empty row is nobody. Without one, the empty rows can
    # be people who answered nothing, and dropping them would bias the missingness model.
    if (
        frame.shape[1] > 1
        and filled.any()
        and any(not is_blank(column)[filled].any() for _, column in frame.items())
    ):
        return filled
    return np.ones(len(frame), bool)
