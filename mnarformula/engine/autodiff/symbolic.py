"""Run traceable NumPy arithmetic on PyTensor variables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin

from mnarformula.formula.refs import Values

_RENAMED = {
    "absolute": "abs",
    "divide": "true_div",
    "less": "lt",
    "multiply": "mul",
    "negative": "neg",
    "subtract": "sub",
}


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, tensor: Any):
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "_Symbol":
        return _call(ufunc.__name__, inputs)

    def __array_function__(self, function: Callable, types: Any, inputs: tuple, options: dict) -> "_Symbol":
        return _call(function.__name__, inputs)


def _call(name: str, inputs: tuple) -> _Symbol:
    function = getattr(pt, _RENAMED.get(name, name))
    return _Symbol(function(*(each.tensor if isinstance(each, _Symbol) else each for each in inputs)))


def applied(function: Callable[[Values], Values], tensor: Any) -> Any:
    """Apply a transform, or its inverse, to a PyTensor variable."""
    return function(_Symbol(tensor)).tensor
