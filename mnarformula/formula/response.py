"""The left side of a formula: which variable is the response, and on what scale it is modelled."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mnarformula.formula import functions
from mnarformula.formula.binding import Binder, Constants, Levels
from mnarformula.formula.expressions import Apply, Constant, Expression, Fold, Misuse, Read
from mnarformula.formula.parser.parse import BINOMIAL_SIDES, Formula
from mnarformula.formula.parser.tree import Call, Chain, Name
from mnarformula.formula.refs import Lookup, Ref, Values
from mnarformula.formula.transforms import Affine, Monotone, Power, Range, Step
from mnarformula.wording import first_rows

_NOT_INVERTIBLE = (
    "The response must be one column, used once, inside a transform that can be undone, such as log(y), "
    "log(y + 1) or I(y / 100). Compute anything else as a column."
)


@dataclass(frozen=True)
class Transform:
    """An invertible function of the response. Two are equal if they take the same steps.

    Attributes
    ----------
    text : str
        For display, such as ``log(hpay)``.
    steps : tuple
        The functions applied to the raw value, innermost first.
    constants : mapping
        The means and standard deviations fixed for it, to pass back to `bind_response`.
    range : Range
        The raw values to which `inverse` keeps.
    """

    text: str = field(compare=False)
    steps: tuple[Step, ...] = ()
    constants: Constants = field(default_factory=dict, compare=False, repr=False)
    range: Range = field(default=Range(), compare=False, repr=False)

    def forward(self, raw: Values) -> Values:
        """Transform raw values."""
        for step in self.steps:
            raw = step(raw)
        return raw

    def inverse(self, z: Values) -> Values:
        """Give the raw values; beyond the transform's range, the nearest raw value that it accepts."""
        for step in reversed(self.steps):
            z = step.inverse(z)
        return self.range.clip(z)

    def log_jacobian(self, raw: Values) -> np.ndarray:
        """Give the log of the absolute slope of `forward`; 0 for a censored value, which has no density."""
        total, censored = 0.0 * np.asarray(raw, dtype=float), self.range.side(np.asarray(raw)) != 0
        with np.errstate(divide="ignore"):
            for step in self.steps:
                total, raw = total + step.log_slope(raw), step(raw)
        return np.where(censored, 0.0, total)

    @property
    def is_identity(self) -> bool:
        """Whether it changes nothing."""
        return not self.steps

    @property
    def is_log(self) -> bool:
        """Whether it is the plain natural log."""
        return self.steps == (functions.LOG,)

    @property
    def increasing(self) -> bool:
        """Whether it keeps order."""
        return sum(not step.increasing for step in self.steps) % 2 == 0


IDENTITY = Transform("identity")
LOG = Transform("log", (functions.LOG,))
LOGIT = Transform("logit", (functions.LOGIT,))


def bind_response(
    formula: Formula,
    observed: Lookup,
    constants: Constants | None = None,
    *,
    levels: Levels | None = None,
    rows: Any = None,
) -> tuple[str, Transform]:
    """Find a formula's response and its transform. The arguments are those of `design.bind`.

    For a binomial left side the response is the successes; `bind_trials` gives the trials.
    """
    left = formula.left
    if left is None:
        raise formula.source.error(0, "The formula needs a response before a ~, as in 'y ~ x'.")
    if isinstance(left, Call) and left.function in BINOMIAL_SIDES:
        left = left.arguments[0]
    if isinstance(left, Name):
        return left.name, Transform(left.name)
    binder = Binder(
        formula.source, dict.fromkeys(formula.left_names), observed, dict(constants or {}), rows=rows
    )
    with binder.blaming(left):
        if len(formula.left_names) != 1:
            raise Misuse(_NOT_INVERTIBLE)
        (name,) = formula.left_names
        if levels is not None and levels.get(name) is not None:
            raise Misuse(f"{name!r} is a factor, so it cannot be transformed. Write it alone.")
        expression = binder.meaning(left)
        if not isinstance(expression, Expression) or expression.refs != {Ref(name)}:
            raise Misuse(_NOT_INVERTIBLE)
        steps = [step for step in _steps(expression) if step not in (Affine(), Power(1.0))]
        binder.observe(expression)
        _check_powers(steps, binder.observe(Read(Ref(name))))
    return name, Transform(left.label, tuple(steps), binder.constants)


def bind_trials(formula: Formula, observed: Lookup, *, rows: Any = None) -> np.ndarray | None:
    """Give each row's number of trials, NaN where it is unknown; None unless the left side is binomial."""
    left = formula.left
    if not (isinstance(left, Call) and left.function in BINOMIAL_SIDES):
        return None
    successes, trials = left.arguments
    if left.function == "cbind":
        # In cbind(y, n - y) the trials are known even where y is missing.
        if isinstance(trials, Chain) and trials.operators == ("-",) and trials.operands[1] == successes:
            trials = trials.operands[0]
        else:
            trials = Chain(("+",), (successes, trials), position=trials.position)
    binder = Binder(formula.source, dict.fromkeys(formula.left_names), observed, rows=rows)
    with binder.blaming(left):
        counts, totals = np.broadcast_arrays(*(binder.observe(binder.number(x)) for x in (successes, trials)))
        if (bad := (totals < 0) | (totals % 1 > 0) | (counts > totals)).any():
            raise Misuse(
                "The trials must be a whole number, no less than the successes. They are not in "
                f"{first_rows(bad, rows)}."
            )
    return totals.copy()


def _steps(expression: Expression) -> list[Step]:
    """List what is done to the variable, innermost first."""
    if not isinstance(expression, Apply):
        return []
    varying = [place for place, argument in enumerate(expression.arguments) if argument.refs]
    if len(varying) != 1 or expression.indicator:
        raise Misuse(_NOT_INVERTIBLE)
    (place,) = varying
    steps, operation = _steps(expression.arguments[place]), expression.operation
    if isinstance(operation, Monotone | Affine):
        return [*steps, operation]
    if not isinstance(operation, Fold):
        raise Misuse(_NOT_INVERTIBLE)
    numbers = [argument.value for argument in expression.arguments if isinstance(argument, Constant)]
    if place:
        with np.errstate(all="ignore"):
            before = Fold(operation.operators[: place - 1])(*np.array(numbers[:place]))
        steps += _number_first(float(before), operation.operators[place - 1])
    for symbol, number in zip(operation.operators[place:], numbers[place:], strict=True):
        steps.append(_number_second(symbol, number))
    return steps


def _number_second(symbol: str, number: float) -> Step:
    if symbol in ("+", "-"):
        return Affine(origin=number if symbol == "-" else -number)
    if not number or not math.isfinite(number):
        raise Misuse(_NOT_INVERTIBLE)
    return Power(number) if symbol == "**" else Affine(slope=number if symbol == "*" else 1 / number)


def _number_first(number: float, symbol: str) -> list[Step]:
    if symbol == "-":
        return [Affine(number, -1.0)]
    if symbol == "/":
        return [Power(-1.0), _number_second("*", number)]
    if symbol == "**":
        return [_number_second("*", math.log(number) if number > 0 else 0.0), functions.EXP]
    return [_number_second(symbol, number)]


def _check_powers(steps: list[Step], values: np.ndarray) -> None:
    for step in steps:
        if isinstance(step, Power) and not step.odd and (values < 0).any():
            raise Misuse(
                "This power cannot be undone for negative values, which the response has. Use another."
            )
        values = step(values)
