"""Find people whose likelihoods are identical, so that one can stand for all."""

import numpy as np
import pandas as pd

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.quadrature.plan import INPUT, Plan, shared_unknowns


def multiplicities(factors: Factors, plan: Plan) -> np.ndarray:
    """Give the first of each set of identical people the set's size, or its survey weight, and the others 0."""
    survey, stand_in = factors.spec.survey, representatives(factors, plan)
    return np.bincount(stand_in, None if survey is None else survey.weights, stand_in.size) * 1.0


def representatives(factors: Factors, plan: Plan) -> np.ndarray:
    """Give for each person the first who is identical."""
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
    _, first, inverse = np.unique(signature, return_index=True, return_inverse=True)
    stand_in = first[inverse]
    # People who are integrated together cannot be counted apart.
    tied = factors.person[factors.reads @ (itself[:-1] & (plan.mode != INPUT))]
    stand_in[tied] = tied
    return stand_in
