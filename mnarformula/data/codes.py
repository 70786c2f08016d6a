"""Recognise the numbers and labels that surveys use for missing values. They are named, never guessed away."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from mnarformula.errors import MnarError, warn
from mnarformula.inputs import is_number
from mnarformula.wording import counted, listing, show

_SURVEY_CODES = np.array(
    [
        *range(-9, 0),
        *(sign * (10**digits - less) for sign in (1, -1) for digits in range(2, 10) for less in (1, 2, 3, 4)),
        *(sign * int(digit * digits) for sign in (1, -1) for digits in range(2, 8) for digit in "678"),
        *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, -99.9, -99.99, -999.9),
    ]
)
# Household panels use these too, beside the single digits. Alone they are as likely to be real.
_FURTHER_CODES = (-10, -11, -20, -21)
# A gap of more than this many of a column's usual steps sets a value apart from the rest.
_APART = 3
# A natural tail dwindles: its last value is seldom on this many rows.
_HEAP = 10
# This many negative whole numbers in a row, from -1 down, are a real scale.
_LONG_RUN = 4

_SYMBOL = r"\.[a-z]?|[-–—?*.]+|n[/.]a\.?|nan|<na>|null|#[a-z/0]+[!?]?"
_PHRASE = (
    r"(system |user |item )?missing( (data|values?|or wild))?|sysmis|unknown|invalid|skipped|proxy"
    r"|(legitimate|valid) skip|refus(ed|al)( to (answer|say))?|declined( to (answer|say|state))?"
    r"|(i )?(do not|don['’]?t|does not|doesn['’]?t) (know|apply|(wish|want) to (answer|say))"
    r"|(i |i['’]d |would )*(prefers?|preferred|rather|choose) not( to)? (say|answer|disclose|respond)"
    r"|no (answer|response|reply|data|information)|non-?response|(in|non-?)applicable|iap|niu"
    r"|not (applicable|answered|asked|ascertained|available|known|stated|reported|recorded|provided|specified"
    r"|disclosed|collected|in universe)"
)
# Several may share a level, as in "Don't know/Refused", and a remark may follow in brackets. "NA" and "DK"
# alone may be North America and Denmark.
_MARKER = re.compile(
    rf"{_SYMBOL}|({_PHRASE}|(dk|na)(?=.))(( ?[/,;] ?| or )({_PHRASE}|dk|n/?a))*\.?( ?\(.*\))?"
)
_MARKER_AMONG_NUMBERS = re.compile(r"na|nd|dk")
# A label that starts with its code, as in "-9. Refused" or "[-1] keine Angabe".
_NUMBERED = re.compile(r"[(\[]?(?P<code>[-−]?\d+)(?: ?[)\].:=]+ ?| - | |$)(?P<words>\D*)")


def is_marker(text: str, among_numbers: bool = False) -> bool:
    """Whether a label usually stands for a missing value."""
    text = " ".join(text.casefold().replace("_", " ").split())
    if (numbered := _NUMBERED.fullmatch(text)) and numbered["words"]:
        text = numbered["words"]
    return bool(_MARKER.fullmatch(text) or (among_numbers and _MARKER_AMONG_NUMBERS.fullmatch(text)))


def missing_markers(levels: Sequence[Any]) -> list[Any]:
    """Find a factor's levels that usually stand for a missing value."""
    if {"+", "-"} <= set(levels):
        return []
    numbered = {level: _NUMBERED.fullmatch(str(level)) for level in levels}
    codes = {level: int(found["code"].replace("−", "-")) for level, found in numbered.items() if found}
    # In any language, a negative code is for a missing value, unless the scale runs as far the other way.
    negative = {code for code in codes.values() if code < 0}
    mirrored = len(negative) > 1 and {-code for code in negative} == {
        code for code in codes.values() if code > 0
    }
    is_scale = mirrored or set(codes.values()) in ({-1, 1}, {-1, 0, 1}) or len(codes) == len(negative) > 1
    worded = any(found is None or found["words"] for found in numbered.values())
    letters = extended_missing(levels)
    return [
        level
        for level in levels
        if (isinstance(level, str) and is_marker(level))
        or level in letters
        or (worded and not is_scale and codes.get(level, 0) < 0 and codes[level] in _SURVEY_CODES)
    ]


def extended_missing(labels: Sequence[Any]) -> list[str]:
    """Find the single letters among numbers that pyreadstat makes of Stata's and SAS's ``.a`` to ``.z``."""
    letters = [label for label in labels if isinstance(label, str) and re.fullmatch("[a-zA-Z_]", label)]
    return letters if any(map(is_number, labels)) else []


def refuse_extended_missing(name: str, labels: Sequence[Any]) -> None:
    """Refuse a column that is numbers but for such letters."""
    letters = extended_missing(labels)
    if letters and all(is_number(label) or label in letters for label in labels):
        raise MnarError(
            f"Column {name!r} holds {listing(letters, 27)} among numbers, which is how Stata's missing values "
            f".a to .z can be read. If so, use {_recode_call(name, letters)}. If they are real levels, pass "
            f"categorical=[{name!r}]."
        )


def without_stata_missing(column: pd.Series) -> pd.Series:
    """Turn the objects that ``read_stata(convert_missing=True)`` gives into NaN."""
    if column.dtype != object or not pd.api.types.infer_dtype(column).startswith("mixed"):
        return column
    gaps = np.array([isinstance(cell, StataMissingValue) for cell in column.to_numpy()])
    return column.mask(gaps).infer_objects() if gaps.any() else column


def warn_of_missing_markers(name: str, levels: Sequence[Any]) -> None:
    """Warn of a factor's levels that usually stand for a missing value."""
    if markers := missing_markers(levels):
        warn(
            f"Column {name!r} has {listing(markers, 30)} among its levels, where it counts as an answer. If it "
            f"means a missing value, use {_recode_call(name, markers)}."
        )


def warn_of_survey_codes(name: str, values: np.ndarray) -> None:
    """Warn of values such as -1, -9 or 999 that do not belong with the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes = _outlying_codes(distinct)
    rest = ~np.isin(distinct, codes)
    if rest.sum() > 2:
        codes += _negative_codes(distinct[rest], counts[rest], any(code < 0 for code in codes))
        rest = ~np.isin(distinct, codes)
        codes += _high_codes(distinct[rest], counts[rest])
    if codes := sorted(codes):
        ordinary = np.setdiff1d(distinct, codes)
        warn(
            f"Column {name!r} holds {listing(codes, 30)} in "
            f"{counted(int(np.isin(values, codes).sum()), 'row')}, outside its other values "
            f"({ordinary[0]:g} to {ordinary[-1]:g}), and they count as numbers. If they are codes for missing "
            f"values, use {_recode_call(name, codes)}."
        )


def _recode_call(name: str, codes: Sequence[Any]) -> str:
    return f"data = mf.recode(data, [{', '.join(map(show, codes))}], columns={name!r})"


def _outlying_codes(distinct: np.ndarray) -> list[float]:
    """Find the usual codes that lie far from the other values, however few rows have them."""
    is_code = np.isin(distinct, _SURVEY_CODES)
    # Single digits are too often real to pass for codes, except beside a yes and a no.
    if (rest := distinct[~is_code & ~np.isin(distinct, (8, 9))].tolist()) in ([0, 1], [1, 2]):
        is_code = ~np.isin(distinct, rest)
    ordinary = np.flatnonzero(~is_code)
    if not len(ordinary):
        return []
    # Walk outwards from the ordinary values, through codes that merely continue them.
    low, high = ordinary[0], ordinary[-1]
    width = distinct[high] - distinct[low]
    near = _APART * np.median(np.diff(distinct[low : high + 1])) if high > low else np.inf
    while low > 0 and (
        (gap := distinct[low] - distinct[low - 1]) <= near
        or (gap <= width / 2 and not distinct[low - 1] < 0 <= distinct[low])
    ):
        low -= 1
    while high < len(distinct) - 1 and distinct[high + 1] - distinct[high] <= max(near, width / 2):
        high += 1
    return [*distinct[:low].tolist(), *distinct[high + 1 :].tolist()]


def _negative_codes(distinct: np.ndarray, counts: np.ndarray, has_others: bool) -> list[float]:
    """Find negative codes just below values that are never negative, by how many rows have each.

    `has_others` says that the column has negative codes further out.
    """
    below = distinct < 0
    negative, others = distinct[below], distinct[~below]
    if not negative.size or others.size < 2 or not np.isin(negative, [*_SURVEY_CODES, *_FURTHER_CODES]).all():
        return []
    count = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    if distinct.tolist() == [-1, 0, 1]:
        # Worse, same and better, or a contrast, has about as many on each side. A 0/1 column has not.
        fewer, more = sorted([count[-1], count[1]])
        suspect = has_others or more > 2 * fewer or _clearly_more(more, fewer)
    elif np.array_equal(-negative[::-1], others[others > 0]):
        suspect = has_others and others[0] > 0  # A scale such as -3 to 3; or a yes and a no beside -1 and -2.
    elif (others % 1 > 0).mean() >= 0.5:
        suspect = has_others or counts[below].sum() > 2  # Real negative values would have decimals too.
    elif np.isin(range(-_LONG_RUN, 0), negative).all():
        suspect = False
    else:
        suspect = has_others or not _continues_below_zero(count, negative, others)
    return negative.tolist() if suspect else []


def _continues_below_zero(count: dict[float, int], negative: np.ndarray, others: np.ndarray) -> bool:
    """Whether whole negative values look like the start of an even design, or like a dwindling tail."""
    outermost, at_zero = count[negative[0]], count.get(0, 0)
    if others[0] > 0 and count[others[0]] >= _HEAP:
        return False  # A real scale would not jump over 0.
    lowest = [count[value] for value in (*negative, *others[:2])]
    step = np.median(np.diff(others))
    gaps = np.diff([*negative, 0])
    if max(lowest) <= 1.25 * min(lowest) or (
        gaps.max() <= step and not _clearly_more(max(lowest), min(lowest))
    ):
        return True
    heaped = any(
        count[value] >= _HEAP or (gap > _APART * step and count[value] > 2)
        for value, gap in zip(negative, gaps, strict=True)
        if gap > step or value == negative[0]
    )
    spike = any(_clearly_more(count[value], 2 * count.get(value + step, 0)) for value in negative)
    cliff = negative.size == 1 and at_zero > _HEAP * outermost and 2 * at_zero > max(count.values())
    return not (heaped or spike or cliff)


def _high_codes(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """Find 7 to 9 above a short scale, and codes such as 99 on several rows just above a long one."""
    scale = distinct[distinct <= 5]
    if scale.size > 1 and scale[0] in (0, 1) and (np.diff(scale) == 1).all():
        above = distinct[scale.size :]
        apart = above.size and np.isin(above, (7, 8, 9)).all() and above[0] > scale[-1] + 1
        if apart and counts[scale.size - 1] >= _HEAP:
            return above.tolist()
    ordinary = np.flatnonzero(~np.isin(distinct, _SURVEY_CODES))
    if ordinary.size < _HEAP:
        return []
    step = max(np.median(np.diff(distinct[ordinary])), 1)
    for place in range(ordinary[-1] + 1, distinct.size):
        if distinct[place] - distinct[place - 1] > _APART * step and counts[place:].sum() >= _HEAP:
            return distinct[place:].tolist()
    return []


def _clearly_more(count: float, other: float) -> bool:
    """Whether one count exceeds another by three standard errors."""
    return count - other > 3 * np.sqrt(count + other)
