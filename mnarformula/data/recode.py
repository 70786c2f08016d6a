"""Turn codes and labels for missing values into gaps, and keep the reason for each."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from mnarformula.data.codes import extended_missing
from mnarformula.data.columns import distinct_values, tidy
from mnarformula.data.frames import as_given_frame, is_blank, require_columns
from mnarformula.errors import MnarError, warn
from mnarformula.inputs import is_number, name_list
from mnarformula.wording import listing


def recode(
    data: Any, codes: Mapping[Any, str] | Iterable[Any], columns: str | Iterable[str] | None = None
) -> pd.DataFrame:
    """Make codes or labels missing, and record why each value is.

    Parameters
    ----------
    data : DataFrame
        pandas or Polars. It is not changed.
    codes : dict or list
        From each code or label to its reason; in a list, each is its own reason. A number also matches the
        same number as text, capitals do not matter, and ``".a"`` matches Stata's missing value of that name.
    columns : str or list of str, optional
        By default all of them, so name them if a code is a real value elsewhere, such as an id of 99.

    Returns
    -------
    DataFrame
        A pandas frame, with a factor ``<column>_reason`` after each column that had any of the codes. It is
        blank on the other rows, and suits ``reason(column)`` and the `shift` of a `PatternMixture`. A column
        that was text or a factor only because of its codes becomes numeric.

    Examples
    --------
    >>> recode(pd.DataFrame({"pay": [12.5, -9, -8]}), {-9: "refused", -8: "don't know"})
        pay  pay_reason
    0  12.5         NaN
    1   NaN     refused
    2   NaN  don't know
    """
    frame, reasons = as_given_frame(data), _reasons(codes)
    names = list(frame.columns) if columns is None else name_list(columns, "columns")
    require_columns(frame, names)
    found = False
    for name in dict.fromkeys(names):
        is_reason = columns is None and any(name == f"{other}_reason" for other in names)
        if is_reason or (recoded := _recoded(frame[name], reasons)) is None:
            continue
        frame[name], found = recoded[0].array, True
        _add_reasons(frame, name, recoded[1])
    if not found:
        warn(f"None of {listing(codes, 12)} is in {'the data' if columns is None else listing(names)}.")
    return frame


def _key(value: Any) -> Any:
    """Write a code the same way however it was stored."""
    if not isinstance(value, str):
        return str(value) if isinstance(value, bool | np.bool_) else tidy(value)
    text = " ".join(value.casefold().replace("’", "'").replace("−", "-").split())
    try:
        return tidy(float(text)) if text != "nan" else text
    except ValueError:
        return text


def _reasons(codes: Any) -> dict[Any, str]:
    if isinstance(codes, str) or not isinstance(codes, Iterable):
        raise MnarError(
            f"`codes` must be a dict such as {{-9: 'refused'}}, or a list of codes, not {codes!r}."
        )
    pairs = codes.items() if isinstance(codes, Mapping) else ((code, str(tidy(code))) for code in codes)
    reasons = {}
    for code, reason in pairs:
        if not (isinstance(code, str) or is_number(code)) or code != code:
            raise MnarError(f"A code must be a number or text, not {code!r}.")
        if not isinstance(reason, str) or not reason.strip():
            raise MnarError(f"The reason for {code!r} must be text, as in {{-9: 'refused'}}, not {reason!r}.")
        reasons[_key(code)] = reason.strip()
    return reasons


def _recoded(column: pd.Series, reasons: Mapping[Any, str]) -> tuple[pd.Series, pd.Categorical] | None:
    """Give the column with gaps, and each row's reason; None if it has none of the codes."""
    cells = column
    if column.dtype == object:
        named = [cell.string if isinstance(cell, StataMissingValue) else cell for cell in column.to_numpy()]
        cells = pd.Series(named, column.index, object, column.name)
    try:
        places, labels, _ = distinct_values(cells)
    except MnarError:  # cells such as lists
        return None
    letters = extended_missing(labels)
    why = [
        reasons.get(_key(label)) or (reasons.get(f".{label.lower()}") if label in letters else None)
        for label in labels
    ]
    if not any(why):
        return None
    levels = [reason for reason in dict.fromkeys(reasons.values()) if reason in why]
    reason = pd.Categorical(np.array([*why, None], object)[places], levels)
    coded = [label for label, found in zip(labels, why, strict=True) if found]
    rest = [label for label, found in zip(labels, why, strict=True) if not found]
    if isinstance(column.dtype, pd.CategoricalDtype):
        cleaned = column.cat.remove_categories(coded)
    else:
        cleaned = column.mask(reason.notna())
    only_codes_were_words = not all(is_number(_key(label)) for label in coded)
    if rest and only_codes_were_words and all(map(_is_plain_number, rest)):
        numbers = [np.nan if found else float(label) for label, found in zip(labels, why, strict=True)]
        cleaned = pd.Series(np.array([*numbers, np.nan])[places])
    return cleaned, reason


def _is_plain_number(label: Any) -> bool:
    """Whether a label is a number, and not a name with leading zeros such as 007."""
    text = str(label).strip()
    return is_number(_key(label)) and not (text[0] == "0" and text[1:2].isdigit())


def _add_reasons(frame: pd.DataFrame, name: str, reason: pd.Categorical) -> None:
    """Put the reasons after their column, or add them to those of an earlier call."""
    title = f"{name}_reason"
    if title not in frame.columns:
        frame.insert(frame.columns.get_loc(name) + 1, title, reason)
        return
    earlier = frame[title]
    stated = ~is_blank(earlier)
    if (stated & (reason.notna() | ~is_blank(frame[name]))).any():
        raise MnarError(f"The data already have a column {title!r} that holds something else. Rename it.")
    levels = list(dict.fromkeys([*distinct_values(earlier)[1], *reason.categories]))
    frame[title] = pd.Categorical(np.where(stated, earlier.astype(object), reason.astype(object)), levels)
