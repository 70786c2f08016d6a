"""Columns that were left out of a design because its rows cannot tell them from the others."""

from dataclasses import dataclass

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.refs import Lookup
from mnarformula.formula.terms import Term
from mnarformula.wording import listing

# Rounding error in an exact linear relation, as a share of the size of its terms and as a floor.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-6, 1e-9


@dataclass(frozen=True)
class Alias:
    """A column that equals a weighted sum of others on every row of the data; with no others, it is 0.

    `column` and `partners` are places among the columns of `Aliases.terms`.
    """

    label: str
    column: int
    partners: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()


@dataclass(frozen=True)
class Aliases:
    """The columns that are `left_out` of `terms`, which are the design's terms in full."""

    terms: tuple[Term, ...] = ()
    left_out: tuple[Alias, ...] = ()

    def check(self, lookup: Lookup) -> None:
        """Refuse rows whose prediction needs a coefficient that was left out; rows with gaps pass."""
        with np.errstate(all="ignore"):
            columns = [column for term in self.terms for column in term.columns(lookup)]
        needed = []
        for alias in self.left_out:
            parts = [w * columns[place] for w, place in zip(alias.weights, alias.partners, strict=True)]
            error = _RELATIVE_ERROR * sum(map(np.abs, parts)) + _ABSOLUTE_ERROR
            if np.any(np.abs(columns[alias.column] - sum(parts)) > error):
                needed.append(alias.label)
        if needed:
            raise MnarError(
                f"This needs a combination of values that no row of the data has, for which {listing(needed)} "
                "was left out of the model, so it cannot be estimated. Set the other variables of that term "
                "to values that do occur together, or remove the interaction."
            )
