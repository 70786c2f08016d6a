"""Hand a model to PyMC."""

import numpy as np
import pymc as pm

from mnarformula.backends.export import Export
from mnarformula.backends.integrated import integrated
from mnarformula.backends.native import native
from mnarformula.data.restore import row_labels
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.errors import warn
from mnarformula.spec.build import Built


def to_pymc(built: Built, integrate: bool) -> pm.Model:
    """Build the model with a node for every unknown, or with only those that `sample` does not integrate."""
    model = export(built, None if integrate else Factors(built.spec, everything=True)).model
    if built.pattern_mixture is not None:
        warn(
            "The PyMC model is the MAR model: a PatternMixture changes the imputations after the fit, and has no "
            'nodes. To sample in PyMC and keep the mixture, use fit(inference_method="pymc").'
        )
    return model


def export(built: Built, factors: Factors | None) -> Export:
    """Build the native model of some `factors`, or for None the integrated one."""
    return integrated(built.spec) if factors is None else native(factors, _row_labels(built))


def _row_labels(built: Built) -> np.ndarray:
    """Name each row of the panel as a completed frame does, and number those of another study."""
    panel = built.spec.panel
    labels, own = np.empty(panel.person.size, object), np.flatnonzero(~panel.external)
    labels[own] = row_labels(built.definition.data, panel, built.ledger, own).to_flat_index()
    labels[panel.external] = [f"extra {number}" for number in range(panel.external.sum())]
    return labels
