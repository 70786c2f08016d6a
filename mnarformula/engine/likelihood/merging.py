"""Find people whose likelihoods are identical, so that one can stand for all."""

import numpy as np
import pandas as pd

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.quadrature.plan import INPUT, Plan, shared_unknowns


def multiplicities(factors: Factors, plan: Plan) -> np.ndarray:
    """Give the first of each set of identical people the size of the set, and the others 0."""
    panel, unknowns = factors.panel, factors.unknowns
    # An unknown of one's own is like anyone else's in the same place; an input or a shared one is only itself.
    itself = np.append((plan.mode == INPUT) | shared_unknowns(factors), False)
    signature = np.zeros(panel.people.size, np.uint64)
    for place, (submodel, span) in enumerate(factors.span.items()):
        rows, person = factors.row[span], factors.person[span]
        first = np.searchsorted(person, person)
        columns = [np.full(rows.size, place), rows - np.searchsorted(panel.person, person), panel.wave[rows]]
        columns += [] if submodel.trials is None else [submodel.trials[rows]]
        for ref in factors.refs(submodel):
            ids = unknowns.find(ref, rows)
            columns += [
                np.where(itself[ids], ids, -1),
                ids - ids[first] if ref.effect else panel.read(ref, rows),
            ]
        hashes = np.zeros(rows.size, np.uint64)
        for column in columns:
            hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(np.nan_to_num(column * 1.0, nan=np.inf)))
        np.add.at(signature, person, hashes)
    _, first, counts = np.unique(signature, return_index=True, return_counts=True)
    weights = np.bincount(first, counts, signature.size)
    # People who are integrated together cannot be counted apart.
    tied = factors.reads @ (itself[:-1] & (plan.mode != INPUT))
    weights[factors.person[tied]] = 1.0
    return weights
