"""Run traceable NumPy arithmetic on PyTensor variables."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin
from pytensor.graph.basic import Variable

from mnarformula.formula.refs import Values


def _log_ndtr(x: Any) -> Any:
    # Each branch sees only its own side, since an overflow in the other would spoil the gradient.
    far = x < -1
    left, right = (pt.switch(far, *sides) / np.sqrt(2) for sides in ((x, -1.0), (-1.0, x)))
    return pt.switch(far, pt.log(pt.erfcx(-left) / 2) - left**2, pt.log1p(-pt.erfc(right) / 2))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "absolute": pt.abs,
    "cbrt": lambda x: pt.sign(x) * pt.abs(x) ** (1 / 3),
    "divide": pt.true_div,
    "equal": pt.eq,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "less": pt.lt,
    "less_equal": pt.le,
    "log_expit": lambda x: -pt.softplus(-x),
    "log_ndtr": _log_ndtr,
    "logical_and": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "logical_not": lambda a: pt.eq(a, 0),
    "logical_or": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
    "ndtr": lambda x: pt.exp(_log_ndtr(x)),
    "multiply": pt.mul,
    "negative": pt.neg,
    "not_equal": pt.neq,
    "positive": lambda x: x,
    "subtract": pt.sub,
}


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, tensor: Any):
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "_Symbol":
        return _call(ufunc.__name__, inputs)

    def __array_function__(self, function: Callable, types: Any, inputs: tuple, options: dict) -> "_Symbol":
        return _call(function.__name__, inputs)


def _call(name: str, inputs: tuple) -> _Symbol:
    return _Symbol((_FUNCTIONS.get(name) or getattr(pt, name))(*_unwrapped(inputs)).astype("float64"))


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _each(convert, entry) for key, entry in value.items()}
    return [_each(convert, entry) for entry in value] if isinstance(value, list | tuple) else convert(value)


def _wrapped(value: Any) -> Any:
    return _each(lambda each: _Symbol(each) if isinstance(each, Variable) else each, value)


def _unwrapped(value: Any) -> Any:
    # Left to itself, PyTensor holds a number such as 0.5 in single precision.
    return _each(
        lambda each: each.tensor if isinstance(each, _Symbol) else pt.constant(np.asarray(each, float)), value
    )


def applied(function: Callable[..., Values], *arguments: Any) -> Any:
    """Call a traceable function on PyTensor variables, or on lists and dicts of them; likewise its result."""
    return _unwrapped(function(*_wrapped(arguments)))
