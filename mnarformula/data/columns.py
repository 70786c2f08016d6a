"""Read one column of any dtype as numbers, or as the codes of its levels."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from mnarformula.data import entry_errors
from mnarformula.data.codes import missing_markers, refuse_extended_missing, warn_of_missing_markers
from mnarformula.errors import MnarError
from mnarformula.inputs import is_number
from mnarformula.wording import listing, rows_text

# "guess" leaves it to the dtype; "factor" was asked for; "scale" is a factor whose declared levels all count,
# chosen or not; "label" names people, groups, waves or reasons.
type Use = Literal["guess", "factor", "scale", "label"]

_SINGLE_DIGITS = 6  # the significant digits that always survive single precision


@dataclass(frozen=True, eq=False)
class Column:
    """Floats with NaN in the gaps. A factor has `levels`, and `labels`: the same as the frame writes them."""

    values: np.ndarray
    levels: tuple[Any, ...] | None = None
    labels: tuple[Any, ...] | None = None
    ordered: bool = False


def tidy(label: Any) -> Any:
    """Name a level the same however it was stored: no outer spaces, and 4 for 4.0."""
    if isinstance(label, str):
        return label.strip()
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    return int(label) if isinstance(label, float) and label.is_integer() else label


def read_column(column: pd.Series, use: Use = "guess") -> Column:
    """Read a column, and refuse one that would be misread."""
    name = column.name
    if pd.api.types.is_complex_dtype(column.dtype):
        raise MnarError(f"Column {name!r} holds complex numbers. Use real ones.")
    if use == "guess" and pd.api.types.is_numeric_dtype(column.dtype):
        return _numbers(column, _as_typed(column).to_numpy(dtype=float, na_value=np.nan, copy=True))

    codes, labels, had_blanks = distinct_values(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if use == "guess" and not declared:
        if all(is_number(label) for label in labels):
            return _numbers(column, np.array([*labels, np.nan], float)[codes])
        entry_errors.refuse_other_objects(name, [label for label in labels if not is_number(label)])
    if use == "scale" and declared:
        codes, labels = _with_unused_levels(codes, labels, column.dtype.categories.tolist())
    levels = tuple(map(tidy, labels))
    if use == "guess":
        refuse_extended_missing(name, levels)
        entry_errors.refuse_numbers_as_text(name, levels, declared, had_blanks)
    entry_errors.refuse_respellings(name, labels)
    if use != "label":
        warn_of_missing_markers(name, levels)
    ordered = declared and bool(column.dtype.ordered)
    return Column(np.where(codes < 0, np.nan, codes), levels, tuple(labels), ordered)


def _with_unused_levels(
    codes: np.ndarray, labels: list[Any], categories: list[Any]
) -> tuple[np.ndarray, list[Any]]:
    """Put back the answers that nobody chose, but not a code for missing values that was set to NaN."""
    unused = [each for each in categories if each not in labels and str(each).strip()]
    codes_of_gaps = missing_markers([*labels, *unused])
    scale = [each for each in categories if each in labels or (each in unused and each not in codes_of_gaps)]
    return np.array([*map(scale.index, labels), -1])[codes], scale


def _as_typed(column: pd.Series) -> pd.Series:
    """Widen single precision, which is Stata's default, so that 5.7 is 5.7 and not 5.6999998."""
    if getattr(column.dtype, "numpy_dtype", column.dtype) != np.float32:
        return column
    values = column.to_numpy(dtype=float, na_value=np.nan)
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(_SINGLE_DIGITS - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        short = np.round(values * scale) / scale
    return pd.Series(
        np.where(short.astype(np.float32) == values, short, values), column.index, name=column.name
    )


def _numbers(column: pd.Series, values: np.ndarray) -> Column:
    if (infinite := np.isinf(values)).any():
        raise MnarError(
            f"Column {column.name!r} is infinite in {rows_text(column.index, infinite)}. "
            "Correct those values, or set them to NaN if they are unknown."
        )
    return Column(values)


def distinct_values(column: pd.Series) -> tuple[np.ndarray, list[Any], bool]:
    """Give the cells' codes (-1 if missing), the values in their order, and whether any text was blank."""
    try:
        codes, distinct = pd.factorize(_as_typed(column))
    except (TypeError, NotImplementedError):
        raise MnarError(
            f"Column {column.name!r} holds lists or the like. Give each cell one value."
        ) from None
    labels = distinct.tolist()
    # Arrow keeps NaN apart from null, so it can be among the values.
    gaps = [not label.strip() if isinstance(label, str) else label != label for label in labels]
    kept = np.flatnonzero(~np.array(gaps, bool)).tolist()
    if isinstance(column.dtype, pd.CategoricalDtype):
        keys = distinct.codes.tolist()
    else:
        keys = [label.strip() if isinstance(label, str) else label for label in labels]
    try:
        kept.sort(key=keys.__getitem__)
    except TypeError:
        kept.sort(key=lambda place: str(keys[place]))
    recode = np.full(len(labels) + 1, -1)
    recode[kept] = np.arange(len(kept))
    return recode[codes], [labels[place] for place in kept], any(gaps)


def read_like(
    column: pd.Series, levels: tuple[Any, ...] | None, what: str, strict: bool = True
) -> np.ndarray:
    """Read a column of another frame as the model's own was read; unless `strict`, new levels are NaN."""
    if levels is None:
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        read = read_column(column)
        if read.levels is not None:
            raise MnarError(
                f"Column {column.name!r} holds numbers in the model's data, but {listing(read.levels)} in "
                f"{what}."
            )
        return read.values
    codes, labels, _ = distinct_values(column)
    code_of = {level: code for code, level in enumerate(levels)}
    if strict and (unknown := [label for label in labels if tidy(label) not in code_of]):
        raise MnarError(
            f"Column {column.name!r} holds {listing(unknown)} in {what}, but its levels in the model's data "
            f"are {listing(levels, 12)}. Recode it to those."
        )
    return np.array([*(code_of.get(tidy(label), np.nan) for label in labels), np.nan], float)[codes]
