"""How messages show values, count things and suggest names."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd


def show(value: Any) -> str:
    """Show one value as the user would type it."""
    if isinstance(value, str):
        return repr(str(value) if len(value) <= 60 else value[:57] + "...")
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def listing(values: Iterable[Any], limit: int = 5) -> str:
    """Show the first few values, text in quotes."""
    values = list(values)
    shown = ", ".join(show(value) for value in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def join_with_and(items: Iterable[str]) -> str:
    """Write ``a, b and c``."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write ``1 row`` or ``1,200 rows``."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def rows_text(index: pd.Index, mask: np.ndarray) -> str:
    """Count a frame's rows in `mask`, and give the first of their index labels."""
    count = int(mask.sum())
    return f"{counted(count, 'row')} (index {listing(index[mask][:5])}{', ...' if count > 5 else ''})"


def first_rows(mask: np.ndarray, names: Any = None) -> str:
    """Count a sub-model's rows in `mask`, and give the first few by their `names`, or else their places."""
    places = np.flatnonzero(mask)
    first = dict.fromkeys(str(place if names is None else names[place]) for place in places[:5])
    return f"{counted(places.size, 'row')} (first: {', '.join(first)})"


def wave_text(wave: Any) -> str:
    """Write a wave; a date has no time of day."""
    return str(wave.date() if isinstance(wave, pd.Timestamp) and wave == wave.normalize() else wave)


def squeeze(label: Any) -> str:
    """Drop a label's spaces, which never matter when one is matched."""
    return "".join(str(label).split())


def nearest(name: Any, known: Iterable[Any], cutoff: float = 0.6) -> Any:
    """Find the one of `known` that is spelt most like `name`, whatever the capitals; None if none is near."""
    by_folded = {squeeze(candidate).casefold(): candidate for candidate in known}
    close = get_close_matches(squeeze(name).casefold()[:200], by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def suggestion(name: Any, known: Iterable[Any], cutoff: float = 0.6) -> str:
    """Ask, after a space, whether the nearest of `known` was meant; empty if none is near."""
    found = nearest(name, known, cutoff)
    return "" if found is None else f" Did you mean {found!r}?"
