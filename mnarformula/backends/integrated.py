"""The joint model in the form that `fit` samples: PyMC's own priors, and our likelihood as one potential."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.export import Export, Node
from mnarformula.backends.priors import add_parameters
from mnarformula.backends.pytensor_op import as_tensor
from mnarformula.backends.symbolic import applied
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.unknowns import Cells
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, Rules, calibrate_people
from mnarformula.engine.quadrature.plan import INPUT
from mnarformula.engine.sampling.laplace import typical_draws
from mnarformula.engine.sampling.modes import find_modes
from mnarformula.engine.sampling.sample import posterior_target
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.spec.types import Spec

_LARGEST_COUNT = 10**9


def integrated(spec: Spec) -> Export:
    """Build the model with a node for only those unknowns that `sample` does not integrate."""
    with serial_blas(), np.errstate(all="ignore"):
        rules, start = _tuned(spec)
    export, target, count = Export(), rules.finer, len(spec.parameters)
    sampled = target.plan.mode == INPUT
    with export.model as model:
        add_parameters(export, spec, generative=False)
        inputs = _cell_nodes(export, target)
        for effects in target.factors.unknowns.effects.values():
            if (own := sampled[effects.ids[0]]).any():
                inputs += export.add_effects(effects, own)
        point = pt.concatenate([pt.stack(export.parameters), *inputs])
        constant = target.factors.log_jacobian(to_raw=False).sum()
        pm.Potential("likelihood", as_tensor(target.program, point) + constant)
    unknowns = np.zeros(sampled.size)
    unknowns[target.input_ids] = start[count:]
    for name, value in export.point(start[:count], unknowns).items():
        model.set_initval(model[name], value)

    def error(points: np.ndarray) -> float:
        with serial_blas(), Work(None, False) as work, np.errstate(all="ignore"):
            return rules.error(points, work)

    export.integration_error = error
    return export


def _tuned(spec: Spec) -> tuple[Rules, np.ndarray]:
    """Give rules for the likelihood, and the heaviest mode."""
    rng = np.random.default_rng(0)
    with Work(None, False) as work:
        rules, modes = find_modes(posterior_target(Factors(spec), True), rng, work)
    guide = rules.target
    # The nodes are checked well beyond the bulk of the posterior, since the user's sampler may go anywhere in it.
    points = guide.natural(typical_draws(guide, modes, CHECK_POINTS * len(modes), rng, width=2))
    target = Target(guide.factors, guide.plan, guide.weights, guide.placement)
    return calibrate_people(target, points, 5e-4), guide.natural(modes[0].point[None])[0]


def _cell_nodes(export: Export, target: Target) -> list[Any]:
    """Make a flat node for each sub-model's missing values, and record each variable's on its raw scale."""
    nodes = []
    raw: dict[str, list[Any]] = {}
    for submodel, cells in target.factors.unknowns.cells.items():
        own = target.plan.mode[cells.ids] == INPUT
        if own.any():
            nodes.append(_cell_node(export, target, cells, cells.ids[own]).astype("float64"))
            raw.setdefault(submodel.response, []).append(applied(submodel.to_raw, nodes[-1]))
    for name, parts in raw.items():
        pm.Deterministic(export.name(f"{name}_imputed"), pt.concatenate(parts))
    return nodes


def _cell_node(export: Export, target: Target, cells: Cells, ids: np.ndarray) -> Any:
    submodel = cells.submodel
    name = export.name(f"{submodel.name or submodel.response}_unobserved")
    export.nodes.append(Node(name, ids))
    export.starts[name] = lambda _, unknowns: unknowns[ids]
    if submodel.family.support == "levels":
        return pm.Categorical(name, logit_p=np.zeros(target.plan.count[ids[0]]), shape=ids.size)
    if submodel.family.support == "count":
        return pm.DiscreteUniform(name, 0, _LARGEST_COUNT, shape=ids.size)
    return pm.Flat(name, shape=ids.size)
