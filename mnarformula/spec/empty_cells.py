"""Leave out the columns of interactions that no row can have, as for an empty cell or nested factors."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from mnarformula.errors import warn
from mnarformula.formula.aliases import Alias, Aliases
from mnarformula.formula.bases import Spline
from mnarformula.formula.refs import Lookup, Ref
from mnarformula.formula.terms import INTERCEPT, Design, Term
from mnarformula.spec.checks import where
from mnarformula.spec.columns import dependencies, evaluate, observed_on
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.wording import counted, listing

_SPLINE_ROUNDING = 1e-12  # what is left of a B-spline, whose height is about 1, beyond its last knot
_LISTED = 60  # the most labels that the printout names


def without_empty_cells(
    model_frame: ModelFrame, draft: Draft, design: Design, stays: Callable[[Term, str], bool]
) -> tuple[Design, Aliases]:
    """Drop each column of an interaction that earlier columns determine, unless `stays(term, label)`.

    Rows count even if their response is missing: they have to be imputed, so their cell is not empty.
    Main effects that repeat one another are a mistake in the formula, and are left for `check_columns`.
    """
    if all(len(term.parts) < 2 for term in design.terms):
        return design, Aliases()
    # An ordinal model's thresholds do the intercept's work.
    terms = (INTERCEPT, *design.terms) if draft.family.ordinal else design.terms
    owners = [(term, label) for term in terms for label in term.labels]
    matrix = evaluate(terms, _with_numbers_filled(model_frame, draft.rows), draft.rows.size)
    splines = [any(isinstance(part.expand, Spline) for part in term.parts) for term, _ in owners]
    matrix[(np.abs(matrix) < _SPLINE_ROUNDING) & splines] = 0.0

    first = int(terms[0] == INTERCEPT)
    left_out = tuple(
        _alias(owners[column + first][1], matrix, column + first, [*range(first), *np.add(others, first)])
        for column, others in dependencies(matrix[:, first:], bool(first)).items()
        if len(owners[column + first][0].parts) > 1 and not stays(*owners[column + first])
    )
    if not left_out:
        return design, Aliases()
    _announce(model_frame, draft, left_out, [label for _, label in owners], np.isnan(matrix).any(axis=0))
    labels = {alias.label for alias in left_out}
    kept = (term.without(labels) for term in design.terms)
    return replace(design, terms=tuple(term for term in kept if term.labels)), Aliases(terms, left_out)


def _with_numbers_filled(model_frame: ModelFrame, rows: np.ndarray) -> Lookup:
    """Read the data with arbitrary observed values in a number's gaps, which could hold any of them.

    The gaps of factors and two-valued columns stay, so that only observed cells count as filled.
    """
    observed = observed_on(model_frame.panel, rows)

    @cache
    def lookup(ref: Ref) -> np.ndarray:
        values = observed(ref)
        gaps = np.isnan(values)
        if ref.effect or not gaps.any() or model_frame.panel.variables[ref.name].levels is not None:
            return values
        distinct = np.unique(values[~gaps])
        if distinct.size <= 2:
            return values
        return np.where(
            gaps, np.random.default_rng(list(ref.name.encode())).choice(distinct, gaps.size), values
        )

    return lookup


def _alias(label: str, matrix: np.ndarray, column: int, others: list[int]) -> Alias:
    """Find the weights by which the columns `others` of `matrix` give `column`."""
    involved = matrix[:, [*others, column]]
    involved = involved[~np.isnan(involved).any(axis=1)]
    if not involved[:, -1].any():
        return Alias(label, column)
    sizes = np.abs(involved).max(axis=0)
    scaled = np.linalg.lstsq(involved[:, :-1] / sizes[:-1], involved[:, -1] / sizes[-1])[0]
    used = np.flatnonzero(scaled.round(9))
    weights = scaled[used] * sizes[-1] / sizes[used]
    return Alias(label, column, tuple(int(others[place]) for place in used), tuple(weights.tolist()))


def _announce(
    model_frame: ModelFrame, draft: Draft, left_out: tuple[Alias, ...], labels: list[str], gaps: np.ndarray
) -> None:
    """List the columns in the printout; warn too if leaving them out changes what other results mean."""
    note = (
        f"Left out of {where(draft)}, because no row has the combination that would identify them: "
        f"{counted(len(left_out), 'column')}, {listing((alias.label for alias in left_out), _LISTED)}."
    )
    effects = ""
    if partners := sorted({place for alias in left_out for place in alias.partners}):
        shown = listing(labels[place] for place in partners)
        effects += f" The coefficients of {shown} take up their effect, so read those with care."
    if any(gaps[alias.column] for alias in left_out):
        effects += " A row that is imputed into such a combination is predicted without them."
    model_frame.note(note + effects)
    if effects:
        warn(note + effects)
