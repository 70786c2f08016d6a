"""The joint model as a `pymc.Model`: PyMC's own priors and nodes, and our likelihood as one potential."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.pytensor_op import as_tensor
from mnarformula.engine.autodiff.arrays import dot
from mnarformula.engine.autodiff.symbolic import applied
from mnarformula.engine.likelihood.coordinates import (
    bounds,
    centrings,
    correlated_priors,
    free_part,
    normal_root,
    ordered_sets,
)
from mnarformula.engine.likelihood.covariance_priors import Variate, covariance_blocks
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.gaussian import effect_factor
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.prior_densities import UNTRANSFORMED, support
from mnarformula.engine.likelihood.unknowns import Cells
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, calibrate_people
from mnarformula.engine.quadrature.plan import INPUT, plan_given
from mnarformula.engine.sampling.modes import find_modes
from mnarformula.engine.sampling.sample import posterior_target
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.spec.types import Distribution, Parameter, Spec

_LARGEST_COUNT = 10**9


def to_pymc(spec: Spec, integrate: bool) -> pm.Model:
    """Build the model with a node for every unknown, or with only those that `sample` does not integrate."""
    with serial_blas(), np.errstate(all="ignore"):
        target, start = _integrated(spec) if integrate else _with_nodes(spec)
    count = len(spec.parameters)
    with pm.Model() as model:
        parameters = _parameters(spec, start[:count])
        initial = np.zeros(target.factors.unknowns.size)
        initial[target.input_ids] = start[count:]
        inputs = [*_cell_nodes(target, initial), *_effect_nodes(target, parameters)]
        constant = target.factors.log_jacobian(to_raw=False).sum()
        pm.Potential(
            "likelihood",
            as_tensor(target.program, pt.concatenate([pt.stack(parameters), *inputs])) + constant,
        )
    return model


def _with_nodes(spec: Spec) -> tuple[Target, np.ndarray]:
    factors = Factors(spec, everything=True)
    plan, guide = plan_given(factors, factors.live), posterior_target(Factors(spec), True)
    initial = np.zeros(factors.unknowns.size)
    for submodel, cells in factors.unknowns.cells.items():
        # Nobody leaves an absorbing level, so a chain of gaps is sure to be possible only outside it.
        raw = factors.typical[submodel.response][cells.rows]
        if submodel.absorbing is not None:
            levels = submodel.to_raw(np.arange(2.0))
            raw = np.full(raw.size, levels[levels != submodel.absorbing][0])
        initial[cells.ids] = submodel.to_line(raw)
    initial = np.where(factors.unknowns.discrete, np.round(initial), initial)
    start = np.append(guide.natural(guide.start[None], inputs=False), initial[plan.mode == INPUT])
    return Target(factors, plan, np.ones(spec.panel.people.size), start), start


def _integrated(spec: Spec) -> tuple[Target, np.ndarray]:
    rng = np.random.default_rng(0)
    with Work(None, False) as work:
        rules, modes = find_modes(posterior_target(Factors(spec), True), rng, work)
    guide = rules.target
    # The nodes are checked well beyond the bulk of the posterior, since the user's sampler may go anywhere in it.
    steps = 2 * rng.standard_normal((CHECK_POINTS, guide.size))
    points = guide.natural(np.vstack([mode.point + mode.metric.forward(steps) for mode in modes]))
    target = Target(guide.factors, guide.plan, guide.weights, guide.placement)
    return calibrate_people(target, points, 5e-4).finer, guide.natural(modes[0].point[None])[0]


def _name(label: str) -> str:
    """ArviZ takes a slash for a group, and PyMC a double colon for a nested model."""
    return label.replace("/", "∕").replace("::", "∷")


def _vector_name(label: str) -> str:
    """Nutpie names a vector's dimension after it, and splits that name at commas."""
    return _name(label).replace(",", ";")


def _variable(name: str, parameter: Parameter, start: float) -> Any:
    prior = parameter.prior
    assert isinstance(prior, Distribution)
    options: dict[str, Any] = dict(prior.arguments)
    if bounds(parameter) != support(prior) or prior.name in UNTRANSFORMED:
        low, high = (None if np.isinf(bound) else bound for bound in bounds(parameter))
        options["default_transform"] = pm.distributions.transforms.Interval(low, high)
    variable = getattr(pm, prior.name)(_name(name), **options)
    pm.modelcontext(None).set_initval(variable, start)
    return variable


def _variate(label: str, variate: Variate) -> Any:
    distribution = getattr(pm, variate.distribution)
    return distribution(_vector_name(f"{label}_{variate.name}"), *variate.arguments)


def _parameters(spec: Spec, start: np.ndarray) -> list[Any]:
    """Make one variable a label."""
    centring = {
        place: (coefficients, weights)
        for places, coefficients, weights in centrings(spec)
        for place in places
        if spec.parameters[place].centred and not spec.parameters[place].fixed and weights.any()
    }
    values: list[Any] = [None] * len(spec.parameters)
    derived: dict[int, Any] = {}
    centred_start = start.copy()
    for place, (coefficients, weights) in centring.items():
        centred_start[place] += start[coefficients] @ weights
    # Each intercept is made for centred predictors first, and shifted once its slopes exist.
    made = {}
    for places, mean, covariance in correlated_priors(spec):
        name, root = _vector_name(f"{spec.parameters[places[0]].label}_standardised"), normal_root(covariance)
        standard = pm.Normal(name, shape=places.size)
        pm.modelcontext(None).set_initval(standard, np.linalg.solve(root, centred_start[places] - mean))
        joint = mean + pt.dot(root, standard)
        made |= {place: joint[i] for i, place in enumerate(places)}
    derived |= {place: value for place, value in made.items() if place not in centring}
    for place, parameter in enumerate(spec.parameters):
        if parameter.fixed:
            values[place] = pt.constant(parameter.prior, dtype="float64")
        elif parameter.prior is not None and place not in centring and place not in made:
            values[place] = _variable(parameter.label, parameter, start[place])
    for number, prior in enumerate(spec.joint_priors):
        places, mean, covariance = free_part(spec, prior.parameters, prior.mean, prior.covariance)
        if places.size:
            joint = pm.MvNormal(f"elicited_{number}", mean, covariance)
            derived |= {place: joint[i] for i, place in enumerate(places)}
    for block in covariance_blocks(spec):
        label = spec.parameters[block.places[0]].label
        entries = block.entries([_variate(label, variate) for variate in block.variates])
        derived |= dict(zip(block.places, entries, strict=True))
    for place, value in derived.items():
        values[place] = pm.Deterministic(_name(spec.parameters[place].label), value)
    for place, (coefficients, weights) in centring.items():
        parameter = spec.parameters[place]
        if place not in made:
            made[place] = _variable(f"{parameter.label}_centred", parameter, centred_start[place])
        shift = pt.stack([values[each] for each in coefficients]) @ weights
        values[place] = pm.Deterministic(_name(parameter.label), made[place] - shift)
    for places in ordered_sets(spec):
        increasing = pt.all(pt.diff(pt.stack([values[place] for place in places])) > 0)
        pm.Potential(_name(f"{spec.parameters[places[0]].term}_order"), pt.switch(increasing, 0.0, -np.inf))
    return values


def _cell_nodes(target: Target, initial: np.ndarray) -> list[Any]:
    """Make a flat node for each sub-model's missing values, and record each variable's on its raw scale."""
    nodes = []
    raw: dict[str, list[Any]] = {}
    for submodel, cells in target.factors.unknowns.cells.items():
        own = target.plan.mode[cells.ids] == INPUT
        if own.any():
            name = _vector_name(f"{submodel.name or submodel.response}_unobserved")
            node = _cell_node(
                name + "_" * (name in pm.modelcontext(None).named_vars), target, cells, own, initial
            )
            nodes.append(node.astype("float64"))
            raw.setdefault(submodel.response, []).append(applied(submodel.to_raw, nodes[-1]))
    for name, parts in raw.items():
        pm.Deterministic(_vector_name(f"{name}_imputed"), pt.concatenate(parts))
    return nodes


def _cell_node(name: str, target: Target, cells: Cells, own: np.ndarray, initial: np.ndarray) -> Any:
    submodel, ids = cells.submodel, cells.ids[own]
    if submodel.family.support == "levels":
        node = pm.Categorical(name, logit_p=np.zeros(target.plan.count[ids[0]]), shape=ids.size)
    elif submodel.family.support == "count":
        node = pm.DiscreteUniform(name, 0, _LARGEST_COUNT, shape=ids.size)
    else:
        node = pm.Flat(name, shape=ids.size)
    pm.modelcontext(None).set_initval(node, initial[ids].astype(node.dtype))
    return node


def _effect_nodes(target: Target, parameters: list[Any]) -> list[Any]:
    nodes = []
    for group, effects in target.factors.unknowns.effects.items():
        if count := int((target.plan.mode[effects.ids[0]] == INPUT).sum()):
            offsets = [pm.Normal(_vector_name(f"{label}_offset"), shape=count) for label in group.labels]
            rows = zip(group.labels, effect_factor(group, parameters), strict=True)
            nodes += [pm.Deterministic(_vector_name(label), dot(row, offsets)) for label, row in rows]
    return nodes
