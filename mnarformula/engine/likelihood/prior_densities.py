"""Borrow PyMC's own log densities for priors, by evaluating their graphs with NumPy's functions."""

import threading
from collections.abc import Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from scipy import special

from mnarformula.formula.refs import Values
from mnarformula.spec.types import Distribution

_OPERATIONS = {
    "Add": lambda *parts: reduce(np.add, parts),
    "Mul": lambda *parts: reduce(np.multiply, parts),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "Invert": np.logical_not,
    "IsNan": lambda _: 0.0,  # which PyMC asks only of values outside the support
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    "Sigmoid": special.expit,
    "Softplus": lambda x: -special.log_expit(-x),
    "Log1mexp": lambda x: np.log(-np.expm1(x)),
    "Erf": lambda x: 2 * np.exp(special.log_ndtr(np.sqrt(2) * x)) - 1,
    "Erfc": lambda x: 2 * np.exp(special.log_ndtr(-np.sqrt(2) * x)),
    "Erfcx": lambda x: 2 * np.exp(x * x + special.log_ndtr(-np.sqrt(2) * x)),
    "Sign": lambda x: (x > 0) * 1.0 - (x < 0) * 1.0,
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
# PyMC's default transform does not keep to the support of these.
UNTRANSFORMED = ("LogitNormal", "Wald")
# PyMC builds graphs through global state, and the cells of a grid run in threads.
_lock = threading.Lock()


@cache
def _graph(name: str, keys: tuple[str, ...]) -> tuple[dict[str, Any], Any, tuple[Any, Any]]:
    """Give a distribution's symbolic inputs, log density and bounds."""
    with _lock:
        inputs = {key: pt.dscalar(key) for key in keys}
        variable, value = getattr(pm, name).dist(**inputs), pt.dscalar()
        model = pm.Model(model=None)  # apart from any model that the user has open
        transform = model.rvs_to_transforms[model.register_rv(variable, "prior")]
        bounds: tuple[Any, Any] = (None, None)
        if name == "LogitNormal":
            bounds = (0.0, 1.0)
        elif name == "Wald" and "alpha" in inputs:
            bounds = (inputs["alpha"], None)
        elif isinstance(transform, IntervalTransform):
            bounds = transform.args_fn(*variable.owner.inputs)
        elif isinstance(transform, LogTransform | LogOddsTransform):
            bounds = (0.0, 1.0 if isinstance(transform, LogOddsTransform) else None)
        return {**inputs, "": value}, pm.logp(variable, value), bounds


def _evaluate(output: Any, known: dict[Any, Values]) -> Values:
    if isinstance(output, Constant):
        return output.data[()] * 1.0
    if output not in known:
        op, inputs = output.owner.op, output.owner.inputs
        if isinstance(op, CheckAndRaise | Alloc):
            known[output] = _evaluate(inputs[0], known)
        elif isinstance(op, OpFromGraph):
            inner = {
                slot: _evaluate(given, known) for slot, given in zip(op.inner_inputs, inputs, strict=True)
            }
            known[output] = _evaluate(op.inner_outputs[output.index], inner)
        else:
            kind = type(op.scalar_op).__name__
            name = None if kind in _OPERATIONS else op.scalar_op.nfunc_spec[0]
            function = (
                _OPERATIONS[kind]
                if name is None
                else getattr(special if "." in name else np, name.split(".")[-1])
            )
            known[output] = function(*(_evaluate(given, known) for given in inputs)) * 1.0
    return known[output]


def log_density(name: str, arguments: Mapping[str, np.ndarray], value: Values) -> Values:
    """Evaluate PyMC's log density of a distribution, element by element."""
    inputs, logp, _ = _graph(name, tuple(arguments))
    with np.errstate(all="ignore"):
        return _evaluate(logp, {inputs[key]: given for key, given in {**arguments, "": value}.items()})


@cache
def support(distribution: Distribution) -> tuple[float, float]:
    """Give the least and greatest values that a distribution allows."""
    arguments = dict(distribution.arguments)
    inputs, _, bounds = _graph(distribution.name, tuple(arguments))
    known = {inputs[key]: given for key, given in arguments.items()}
    low, high = (
        default if bound is None else float(_evaluate(pt.as_tensor(bound), known))
        for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    return low, high
