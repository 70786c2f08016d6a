"""Functions from outside the package, as functions of the formula language."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.formula.expressions import Apply, Expression, Misuse, keep_missing
from mnarformula.formula.functions import FUNCTIONS, Context, Function
from mnarformula.formula.refs import Values
from mnarformula.formula.transforms import Monotone

DIFFERENTIABLE = (
    "Use arithmetic, comparisons, np.where and the functions that the manual lists under Extending, "
    "and no `if`, indexing or sums over rows."
)


@dataclass(frozen=True)
class Elementwise:
    """A user's function of one value, with the constants of one call."""

    name: str
    function: Callable[..., Values]
    arguments: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()

    def __call__(self, x: Values) -> Values:
        """Apply it; a missing value stays missing."""
        try:
            result = self.function(x, *self.arguments, **dict(self.keywords))
        except (TypeError, AttributeError, ValueError, IndexError) as error:
            if isinstance(x, np.ndarray | Real):
                raise MnarError(
                    f"The function {self.name!r} fails on an array of numbers: {error}"
                ) from error
            raise MnarError(
                f"The function {self.name!r} is applied to missing values, so it must be differentiated, and "
                f"that fails: {error}. {DIFFERENTIABLE}"
            ) from error
        return keep_missing(result * 1.0, x)

    def log_slope(self, x: Values) -> Values:
        """Give the log of its slope, by a central difference. It enters scores, but no posterior."""
        step = 1e-5 * (np.abs(x) + 1e-3)
        return np.log((self(x + step) - self(x - step)) / (2 * step))


@dataclass(frozen=True)
class CustomFunction:
    """What `register_function` was given. Called as a `Function.build`, it binds one call in a formula."""

    name: str
    function: Callable[..., Values]
    inverse: Callable[..., Values] | None = None
    lower: float | None = None
    kinks: tuple[float, ...] = ()

    @property
    def __signature__(self) -> inspect.Signature:
        # A ufunc's further arguments, such as `out`, are not for formulas.
        own = inspect.signature((lambda x: x) if isinstance(self.function, np.ufunc) else self.function)
        context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
        return inspect.Signature([context, *own.parameters.values()])

    def __call__(self, context: Context, x: Expression, /, *arguments: Any, **keywords: Any) -> Expression:
        """Bind one call, and check it on the observed values."""
        forward = Elementwise(self.name, self.function, arguments, tuple(keywords.items()))
        switch = partial(_zero_at, self.kinks) if self.kinks else None
        seen = np.unique(context.seen(x))
        with np.errstate(all="ignore"):
            values = forward(seen)
            # Otherwise a term would change its meaning with the rows at hand, as in a prediction.
            ends = [forward(seen[[place]]) for place in (0, -1)]
            if np.shape(values) != seen.shape or not np.allclose(
                np.ravel(ends), values[[0, -1]], equal_nan=True
            ):
                raise Misuse("It must give one number for each value, from that value alone.")
            if self.inverse is None or not np.isfinite(values).all():
                return Apply(forward, (x,), switch=switch)
            inverse = replace(forward, function=self.inverse)
            undone = np.allclose(inverse(values), seen, rtol=1e-6, atol=1e-9 * np.abs(seen).max())
        if not undone or (np.diff(values) < -1e-12 * np.abs(values).max()).any():
            raise Misuse("It has an `inverse`, so it must be increasing, and that inverse must undo it.")
        step = Monotone(f"{self.name}{(*arguments, *keywords.items())}", forward, inverse, forward.log_slope)
        return Apply(step, (x,), switch=switch)

    def install(self) -> None:
        """Let formulas call it."""
        FUNCTIONS[self.name] = Function(self, lower=self.lower)


def _zero_at(kinks: tuple[float, ...], x: Values) -> Values:
    return prod(x - kink for kink in kinks)


def custom_functions() -> dict[str, CustomFunction]:
    """Give the functions that have been registered."""
    return {name: each.build for name, each in FUNCTIONS.items() if isinstance(each.build, CustomFunction)}
