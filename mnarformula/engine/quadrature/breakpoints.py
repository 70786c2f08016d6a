"""Find where an integrand bends or jumps, so that its integral can be split there."""

from functools import partial

import numpy as np

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.unknowns import Cells
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Term

MOST_KINKS = 6
# In SDs of the observed values: close together near the data, and far out in the tails.
_PROBES = 1.5 * np.sinh(np.linspace(-3.5, 3.5, 24))


def find_kinks(factors: Factors, wanted: np.ndarray) -> np.ndarray:
    """Give, for each `wanted` continuous missing value, the places on its line where a term has a kink.

    A kink whose place depends on a second unknown is not found; the accuracy check covers its effect.
    """
    unknowns, found = factors.unknowns, [np.zeros((2, 0))]
    continuous = np.append(wanted & ~unknowns.discrete & ~unknowns.is_effect, False)
    owners = list(unknowns.cells.values())
    for submodel, span in factors.span.items():
        rows = factors.row[span]
        for term in factors.all_terms(submodel):
            if not term.refs or not term.switches(lambda ref: np.ones(1)):
                continue
            ids = np.array([unknowns.find(ref, rows) for ref in term.refs])
            only = ids.max(axis=0)
            alone = continuous[only] & ((ids == only) | (ids < 0)).all(axis=0)
            for strand in np.unique(unknowns.strand[only[alone]]):
                own = alone & (unknowns.strand[only] == strand)
                found += _roots(factors, term, owners[strand], rows[own], only[own])
    for cells in owners:
        censorable = cells.ids[continuous[cells.ids]]
        for end in cells.submodel.to_line(np.array(cells.submodel.transform.range.censored_ends)):
            found.append(np.array([censorable, np.full(censorable.size, end)]))
    ids, places = np.unique(np.concatenate(found, axis=1), axis=1)
    rank = np.arange(ids.size) - np.searchsorted(ids, ids)
    kinks = np.full((unknowns.size, min(rank.max(initial=-1) + 1, MOST_KINKS)), np.nan)
    kinks[ids[rank < MOST_KINKS].astype(int), rank[rank < MOST_KINKS]] = places[rank < MOST_KINKS]
    return kinks


def _roots(factors: Factors, term: Term, cells: Cells, rows: np.ndarray, ids: np.ndarray) -> list[np.ndarray]:
    """Bisect each change of sign of a term's switches, as the one unknown of each row moves."""
    submodel = cells.submodel
    known = {ref: factors.panel.read(ref, rows) for ref in term.refs}

    def signs(line: np.ndarray, which: np.ndarray, switch: int) -> np.ndarray:
        raw = submodel.to_raw(line)

        def lookup(ref: Ref) -> np.ndarray:
            return np.where(np.isnan(known[ref][which]), raw, known[ref][which])

        with np.errstate(all="ignore"):
            return term.switches(lookup)[switch] + 0 * line > 0

    observed = submodel.to_line(factors.panel.variables[submodel.response].values)
    probes = np.nanmean(observed) + (np.nanstd(observed) or 1.0) * _PROBES
    found = []
    for switch in range(len(term.switches(lambda ref: np.ones(1)))):
        sign = partial(signs, switch=switch)
        above = sign(probes[:, None], np.arange(rows.size)[None])
        step, which = np.nonzero(above[1:] != above[:-1])
        low, high = probes[step], probes[step + 1]
        for _ in range(30):
            middle = 0.5 * (low + high)
            same = sign(middle, which) == above[step, which]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found.append(np.array([ids[which], high]))
    return found
