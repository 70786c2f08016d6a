"""The account of what was done to the user's rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Ledger:
    """How a frame became a panel. Arrays have one entry for each row of the panel.

    Attributes
    ----------
    response, id, time, groups
        The columns in those roles.
    rows_given, rows_empty, rows_added, rows_unscheduled, rows_external : int
        The frame's rows; those ignored as empty; absent waves; visits outside `waves`; other studies' rows.
    completion : mapping of str to str
        How each covariate and group is completed, in words.
    notes : tuple of str
        Sentences on choices that the reader should know of.
    observed : mapping of str to ndarray of bool
        For each variable, the cells that held a value before any carrying or filling.
    present : ndarray of bool
        The waves that were answered at all.
    added : ndarray of bool
        The user's own people's absent waves.
    external_source : ndarray of int
        Which other study a row comes from, or -1.
    labels : mapping of str to tuple
        Each factor's levels as the frame writes them.
    first_wave_only : frozenset of str
        Covariates that can change, but of which the panel holds only each person's first value.
    declared_waves : tuple
        The panel's waves, and among them any that was declared but at which nobody is due.
    """

    response: str
    id: str | None
    time: str | None
    groups: tuple[str, ...]
    rows_given: int
    rows_empty: int
    rows_added: int
    rows_unscheduled: int
    rows_external: int
    completion: Mapping[str, str]
    notes: tuple[str, ...]
    observed: Mapping[str, np.ndarray]
    present: np.ndarray
    added: np.ndarray
    external_source: np.ndarray
    labels: Mapping[str, tuple[Any, ...]]
    first_wave_only: frozenset[str]
    declared_waves: tuple[Any, ...] = ()
