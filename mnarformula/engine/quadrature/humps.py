"""Find the variables whose missing values may have several narrow, separate explanations.

Given ``y ~ I(x**2)``, a missing x lies near the root of y or near minus that; given ``y ~ a:b``, two gaps can
both change sign. Nodes that closed in on one hump would never see the other, and nor would the finer rule that
checks them. Humps that come from a missing level depend on the parameters, and are left to `covering`.
"""

import numpy as np

from mnarformula.engine.likelihood.factors import Factors, design
from mnarformula.formula.refs import Ref
from mnarformula.spec.types import SubModel

_PROBES = 25


def humped(factors: Factors) -> np.ndarray:
    """Mark the missing values, other than levels, that may have several humps."""
    marked = np.zeros(factors.unknowns.size, bool)
    for submodel, cells in factors.unknowns.cells.items():
        if cells.ids.size and submodel.family.support != "levels":
            marked[cells.ids] = _may_have_humps(factors, submodel.response)
    numbers = np.append(~factors.unknowns.discrete & ~factors.unknowns.is_effect, False)
    for submodel in _measured(factors):
        rows = factors.row[factors.span[submodel]]
        for term in (each for each in factors.all_terms(submodel) if len(each.refs) > 1):
            ids = np.array([factors.unknowns.find(ref, rows) for ref in term.refs])
            marked[ids[numbers[ids] & (numbers[ids].sum(axis=0) > 1)]] = True
    return marked


def beside_levels(factors: Factors) -> np.ndarray:
    """Mark the continuous missing values that share a factor with a discrete one, and so may have a hump for each."""
    unknowns = factors.unknowns
    return factors.reads.T @ (factors.reads @ unknowns.discrete) & ~unknowns.discrete & ~unknowns.is_effect


def _measured(factors: Factors) -> list[SubModel]:
    """Leave out the chances of being missing, which say too little about a value to make a narrow hump."""
    return [each for each in factors.submodels if each.role != "missingness"]


def _may_have_humps(factors: Factors, name: str) -> bool:
    """Say whether a predictor of some measured variable can rise and fall as the variable `name` grows."""
    probes = np.unique(np.nanquantile(factors.panel.variables[name].values, np.linspace(0, 1, _PROBES)))
    for submodel in _measured(factors):
        for ref in (each for each in factors.refs(submodel) if each.name == name and not each.effect):

            def lookup(other: Ref, moving: Ref = ref) -> np.ndarray:
                return probes if other == moving else np.ones(probes.size)

            terms = [term for term in factors.all_terms(submodel) if ref in term.refs]
            steps = np.nan_to_num(np.diff(design(terms, lookup, probes.size), axis=0))
            steps = steps[:, steps.any(axis=0)]
            steps /= np.linalg.norm(steps, axis=0)
            turns = ((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).any()
            if turns or (steps.size and np.linalg.matrix_rank(steps, tol=1e-6) > 1):
                return True
    return False
