"""Spot the slips in a column that would otherwise give a wrong model without a word."""

import datetime
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.codes import is_marker
from mnarformula.errors import MnarError, warn
from mnarformula.limits import MAX_TEXT_LEVELS
from mnarformula.wording import listing, rows_text

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"[-+]?\d+")
_PADDED_CODE = re.compile(r"0\d+")
_TYPED_NUMBER = re.compile(r"[-+−–('\s£$€¥₹]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)%\s£$€¥₹]*")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d][\w/]*)")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,(\d{1,2}|\d{4,})")
_OTHER_NEGATIVE = re.compile(r"[−–].*|\(.*\)|.*\d-")
_PLAIN_MARKS = str.maketrans("‘’“”–—", "''\"\"--", "\u200b\ufeff")

# Up to this many whole numbers written as text pass for a factor's codes.
_FEW_CODES = 12


def refuse_repeated_header(frame: pd.DataFrame) -> None:
    """Refuse rows that repeat the columns' names, as when files were joined end to end."""
    if any(pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes):
        return
    header = np.all([column.astype(str).eq(str(name)) for name, column in frame.items()], axis=0)
    if header.any() and frame.shape[1] > 1:
        raise MnarError(
            f"The header is repeated in {rows_text(frame.index, header)}, so every column was read as text. "
            "Remove those lines and read the file again, or read each part and join them with pd.concat."
        )


def refuse_other_objects(name: str, labels: Sequence[Any]) -> None:
    """Refuse dates, durations and other values that are neither numbers nor text."""
    others = [label for label in labels if not isinstance(label, str)]
    if not others:
        return
    if isinstance(others[0], datetime.date | datetime.time | datetime.timedelta | pd.Period):
        raise MnarError(
            f"Column {name!r} holds dates or times, such as {others[0]}. Turn them into numbers, as in "
            f"(data[{name!r}] - start).dt.days, or pass categorical=[{name!r}] for one level each."
        )
    raise MnarError(
        f"Column {name!r} holds {type(others[0]).__name__} values, such as {listing(others, 2)}. "
        "Turn them into numbers or text."
    )


def refuse_numbers_as_text(name: str, levels: Sequence[Any], declared: bool, had_blanks: bool) -> None:
    """Refuse a column of numbers that was read as text; a Categorical (`declared`) gets more trust."""
    texts = [str(level) for level in levels]
    numbers = [text for text in texts if _TYPED_NUMBER.fullmatch(text)]
    words = [text for text in texts if not _TYPED_NUMBER.fullmatch(text)]
    odd = [text for text in numbers if not _PLAIN_NUMBER.fullmatch(text)]
    many = len(numbers) > max(_FEW_CODES, len(words))
    only_markers = bool(words) and all(is_marker(word, among_numbers=True) for word in words)
    if all(map(str.isdigit, texts)) and any(_PADDED_CODE.fullmatch(text) for text in texts):
        misread = False
    elif declared:
        misread = (many and bool(words or odd)) or only_markers
    else:
        fractions = [text for text in numbers if not _WHOLE_NUMBER.fullmatch(text)]
        misread = many or only_markers or len(fractions) > len(words) or (had_blanks and not words)
    if numbers and misread:
        raise MnarError(
            f"Column {name!r} looks like numbers but was read as {'a factor' if declared else 'text'}: "
            f"it holds {listing([*words[:5], *odd] or numbers, 8)}. {_remedy(name, words, odd, declared)} "
            f"If it really is a factor, pass categorical=[{name!r}]."
        )
    units = Counter(found[1] for text in texts if (found := _WITH_UNIT.fullmatch(text)))
    if not declared and max(units.values(), default=0) > max(2 * _FEW_CODES, len(texts) / 2):
        raise MnarError(
            f"Column {name!r} looks like numbers with their units: it holds {listing(texts)}. Remove the units, "
            f"and convert it with pd.to_numeric. If it really is a factor, pass categorical=[{name!r}]."
        )
    if not declared and len(levels) > MAX_TEXT_LEVELS:
        raise MnarError(
            f"Column {name!r} is text with {len(levels):,} different values, such as {listing(levels[:3])}. "
            f"Turn it into numbers, use it as a group, as in (1|{name}), or pass categorical=[{name!r}] "
            "if each value should have its own coefficient."
        )


def _remedy(name: str, words: Sequence[str], odd: Sequence[str], declared: bool) -> str:
    if declared:
        return (
            "If those are labels for missing values, mf.recode makes them NaN. For other value labels from Stata "
            "or SPSS, read the file with convert_categoricals=False."
        )
    options = [f"na_values={list(words[:5])!r}"] if words else []
    if any(_OTHER_NEGATIVE.fullmatch(text) for text in odd):
        return "Write negative numbers with a plain minus in front, as in -12, and convert it with pd.to_numeric."
    if any(_DECIMAL_COMMA.fullmatch(text) for text in odd):
        options.append("decimal=','")
    elif odd:
        return "Remove the symbols and separators, and convert it with pd.to_numeric."
    if options:
        return f"Correct those values, or read the file again with {' and '.join(options)}."
    return f"Convert it with pd.to_numeric(data[{name!r}], errors='coerce')."


def refuse_respellings(name: str, labels: Sequence[Any]) -> None:
    """Refuse levels that differ only in spaces or, unless there are as many as ids, in how they were typed."""
    if not any(isinstance(label, str) for label in labels):
        return
    if len(labels) > MAX_TEXT_LEVELS:
        keys = [str(label).strip() for label in labels]
    else:
        keys = [_as_read(str(label)) for label in labels]
    refuse_same_keys(name, labels, keys)


def _as_read(text: str) -> str:
    """Leave out what a reader would not notice: capitals, spaces, the style of a mark, a final full stop."""
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
    return re.sub(r"(?<=\w)\.$", "", " ".join(text.split()).casefold())


def refuse_same_keys(name: str, labels: Sequence[Any], keys: Sequence[str]) -> None:
    """Refuse different labels that have one key."""
    if len(set(keys)) == len(keys):
        return
    spellings = defaultdict(list)
    for key, label in zip(keys, labels, strict=True):
        spellings[key].append(label)
    clashes = [same for same in spellings.values() if len(same) > 1]
    # Escapes show the differences that the eye cannot see.
    mended = {other: same[0] for same in clashes[:3] for other in same[1:]}
    raise MnarError(
        f"Column {name!r} has values that differ only in capitals, spaces, punctuation or type: "
        f"{'; '.join(map(listing, clashes[:3]))}. Spell them one way, as in data[{name!r}].replace({mended!a}), "
        "or rename them if they do differ."
    )


def warn_of_total_row(name: str, values: np.ndarray) -> None:
    """Warn if the last value is the sum of the others, as at the foot of a spreadsheet."""
    others = values[:-1][~np.isnan(values[:-1])]
    if np.count_nonzero(others) < 5 or values[-1] < 2 * np.abs(others).max():
        return
    if np.isclose(values[-1], others.sum(), rtol=1e-9, atol=0):
        warn(
            f"The last value of {name!r}, {values[-1]:g}, is the sum of all the others. If that row holds "
            "totals, drop it with data.iloc[:-1]."
        )
