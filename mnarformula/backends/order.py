"""Put a model's rows in an order in which each reads only what comes before it, as PyMC's graph needs."""

from collections.abc import Iterator

import numpy as np

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.spec.types import SubModel


def in_order(factors: Factors) -> Iterator[tuple[SubModel, np.ndarray]]:
    """Give sub-models with some of their rows: all at once if possible, and otherwise a wave at a time."""
    panel = factors.panel
    left = {each: factors.row[span] for each, span in factors.span.items() if span.stop > span.start}
    pending = {each.response: np.zeros(panel.variables[each.response].values.size, bool) for each in left}
    for submodel, rows in left.items():
        pending[submodel.response][panel.slots_of(Ref(submodel.response), rows)] = True
    inputs = {each: [ref for ref in factors.refs(each) if ref != Ref(each.response)] for each in left}

    def ready(submodel: SubModel, rows: np.ndarray) -> np.ndarray:
        mask = np.ones(rows.size, bool)
        for ref in inputs[submodel]:
            if not ref.effect and ref.name in pending:
                mask &= (panel.rows_of(ref, rows) < 0) | ~pending[ref.name][panel.slots_of(ref, rows)]
        if submodel.residuals is not None:
            mask[1:] &= np.diff(panel.person[rows]) > 0
        return mask

    while left:
        masks = {submodel: ready(submodel, rows) for submodel, rows in left.items()}
        whole = [submodel for submodel, mask in masks.items() if mask.all()]
        candidates = whole or [submodel for submodel, mask in masks.items() if mask.any()]
        if not candidates:
            # An observed value that helps to predict itself can only be read as a constant.
            stuck = {name: slots & ~np.isnan(panel.variables[name].values) for name, slots in pending.items()}
            if not any(slots.any() for slots in stuck.values()):
                raise MnarError(
                    "Some missing values depend on each other in a circle, which PyMC cannot express."
                )
            pending = {name: slots & ~stuck[name] for name, slots in pending.items()}
            continue
        submodel = candidates[0]
        rows, mask = left[submodel], masks[submodel]
        if not whole:
            mask &= panel.wave[rows] == panel.wave[rows[mask]].min()
        yield submodel, rows[mask]
        pending[submodel.response][panel.slots_of(Ref(submodel.response), rows[mask])] = False
        left[submodel] = rows[~mask]
        if mask.all():
            del left[submodel]
