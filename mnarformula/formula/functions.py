"""The built-in functions of a formula. To add one, add it here and nowhere else.

A function takes a `Context`, the variable `x`, and then constants, which the formula gives by position or by
name. `x` arrives as a number unless the function is registered with ``takes="anything"``. It returns an
`Expression`, a `Factor` or several `Columns`, and raises `Misuse` to refuse its arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from mnarformula.formula.bases import (
    Orthogonal,
    Powers,
    Segments,
    Spline,
    knots_fit,
    quantile_knots,
    spread_knots,
)
from mnarformula.formula.expressions import Apply, Columns, Expression, Factor, Meaning, Misuse, Read
from mnarformula.formula.refs import Ref, Values
from mnarformula.formula.transforms import LARGEST_EXPONENT, Affine, Monotone, capped, positive
from mnarformula.limits import MAX_DEGREE, MAX_DESIGN_COLUMNS, MAX_KNOTS, MAX_LAG
from mnarformula.wording import listing, suggestion


class Context(Protocol):
    """What a function can ask about the data."""

    def seen(self, x: Expression) -> np.ndarray:
        """List the observed values of `x`; there is at least one."""

    def fix(self, x: Expression, compute: Callable[[np.ndarray], Iterable[float]]) -> tuple[float, ...]:
        """Compute this call's constants from the observed values of `x`, unless they are already fixed."""


@dataclass(frozen=True)
class Function:
    """A function of the language.

    Attributes
    ----------
    takes : str
        What its first argument is: a ``"number"``, ``"anything"``, or a ``"constant"``.
    lower : float or None
        The bound that its argument must stay above, imputed values included.
    upper : float or None
        The largest observed argument for which it is exact.
    root : bool
        Whether it is a log or a root, which suggests that its argument is positive.
    """

    build: Callable[..., Meaning]
    takes: str = "number"
    lower: float | None = None
    upper: float | None = None
    root: bool = False


FUNCTIONS: dict[str, Function] = {}


def _function[F: Callable[..., Meaning]](*names: str, takes: str = "number") -> Callable[[F], F]:
    def register(build: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, Function(build, takes)))
        return build

    return register


def _invertible(step: Monotone, **limits: Any) -> Monotone:
    """Register an increasing function, which can then transform a response too."""
    FUNCTIONS[step.name] = Function(lambda context, x: Apply(step, (x,)), **limits)
    return step


# Steps are pickled with the model, so their parts need names.
def _exp(z: Values) -> Values:
    return np.exp(capped(z))


def _expm1(z: Values) -> Values:
    return np.expm1(capped(z))


def _log(z: Values) -> Values:
    return np.log(positive(z))


def _square(z: Values) -> Values:
    return np.square(positive(z))


def _cube(z: Values) -> Values:
    # A wild draw from the prior must not overflow.
    z = np.where(np.abs(z) > 1e100, 1e100 * np.sign(z), z)
    return np.square(z) * z


def _same(x: Values) -> Values:
    return x


def _log_slope(x: Values) -> Values:
    return -np.log(x)


def _log1p_slope(x: Values) -> Values:
    return -np.log1p(x)


def _sqrt_slope(x: Values) -> Values:
    return -np.log(4 * x) / 2


def _cbrt_slope(x: Values) -> Values:
    return -np.log(3) - 2 / 3 * np.log(np.abs(x))


def _logit(x: Values) -> Values:
    return np.log(x) - np.log1p(-x)


def _logit_slope(x: Values) -> Values:
    return -np.log(x) - np.log1p(-x)


LOGIT = _invertible(Monotone("logit", _logit, expit, _logit_slope))
LOG = _invertible(Monotone("log", np.log, _exp, _log_slope), lower=0.0, root=True)
EXP = _invertible(Monotone("exp", _exp, _log, _same), upper=LARGEST_EXPONENT)
_invertible(Monotone("log1p", np.log1p, _expm1, _log1p_slope), lower=-1.0, root=True)
_invertible(Monotone("sqrt", np.sqrt, _square, _sqrt_slope), lower=0.0, root=True)
_invertible(Monotone("cbrt", np.cbrt, _cube, _cbrt_slope), root=True)


def _log_to_base(base: float) -> Function:
    """Describe another log as a multiple of the natural one, so that a response's transform is seen as such."""
    rescale = Affine(slope=1 / math.log(base))
    return replace(
        FUNCTIONS["log"], build=lambda context, x: Apply(rescale, (Apply(LOG, (x,), text="The log"),))
    )


FUNCTIONS.update(log2=_log_to_base(2), log10=_log_to_base(10))


@_function("I", "offset")
def _as_is(context: Context, x: Expression) -> Meaning:
    return x


@_function("abs")
def _absolute(context: Context, x: Expression) -> Meaning:
    return Apply(np.abs, (x,), switch=_same)


# NumPy's spellings, which Bambi's and patsy's users write. Labels keep them, as Bambi's do.
ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "cbrt", "abs")
MODULES = ("np", "numpy", "math")
FUNCTIONS.update({f"{module}.{name}": FUNCTIONS[name] for module in MODULES for name in ELEMENTWISE})


@_function("center")
def _center(context: Context, x: Expression) -> Meaning:
    return Apply(Affine(*context.fix(x, lambda seen: [seen.mean()])), (x,))


@_function("scale")
def _scale(context: Context, x: Expression) -> Meaning:
    def standardisation(seen: np.ndarray) -> list[float]:
        _require_distinct(seen, 2)
        return [seen.mean(), 1 / seen.std()]

    return Apply(Affine(*context.fix(x, standardisation)), (x,))


@_function("pw")
def _piecewise(context: Context, x: Expression, *knots: Any) -> Meaning:
    segments = Segments(_knots(knots))
    if not segments.knots or any(low >= high for low, high in pairwise(segments.knots)):
        raise Misuse("It needs one or more knots, in increasing order, as in pw(x, 5, 10).")
    return Columns(x, segments, segments.labels, kinks=segments.knots)


@_function("poly")
def _polynomial(context: Context, x: Expression, degree: Any = 1, raw: Any = False) -> Meaning:
    degree = _whole(degree, "degree", 1, MAX_DEGREE)

    def recurrence(seen: np.ndarray) -> list[float]:
        _require_distinct(seen, degree + 1)
        return Orthogonal.recurrence_for(seen, degree)

    expand = Powers(degree) if _flag(raw, "raw") else Orthogonal(context.fix(x, recurrence))
    return Columns(x, expand, _numbered(degree))


@_function("bs")
def _b_spline(
    context: Context,
    x: Expression,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Meaning:
    degree = _whole(degree, "degree", 1, MAX_DEGREE)
    return _spline(context, x, df, knots, degree, intercept, (lower_bound, upper_bound), natural=False)


@_function("ns")
def _natural_spline(
    context: Context,
    x: Expression,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Meaning:
    return _spline(context, x, df, knots, 3, intercept, (lower_bound, upper_bound), natural=True)


def _spline(
    context: Context,
    x: Expression,
    df: Any,
    knots: Any,
    degree: int,
    intercept: Any,
    bounds: tuple[Any, Any],
    natural: bool,
) -> Columns:
    least = (1 if natural else degree) + _flag(intercept, "intercept")
    given = None if knots is None else sorted(_knots([knots]))
    count = len(given or ()) if df is None else _whole(df, "df", least, least + MAX_KNOTS) - least
    if given is not None and len(given) != count:
        raise Misuse(f"This df needs {count} knots, not {len(given)}. Give df or knots, not both.")

    def place_knots(seen: np.ndarray) -> list[float]:
        low = seen.min() if bounds[0] is None else _number(bounds[0], "lower_bound")
        high = seen.max() if bounds[1] is None else _number(bounds[1], "upper_bound")
        inner = spread_knots(seen, count, low, high, degree) if given is None else given
        if not knots_fit(inner, low, high, degree):
            raise Misuse(
                f"Its knots ({', '.join(f'{knot:g}' for knot in inner)}) must be spread strictly between "
                f"the bounds, {low:g} and {high:g}. Use a smaller df, or give knots=c(...) in that range."
            )
        if given is None and inner != quantile_knots(seen, count):
            _require_distinct(seen, least + count + (not intercept), " Use a smaller df.")
        return [low, *inner, high]

    spline = Spline.through(context.fix(x, place_knots), degree, intercept, natural)
    return Columns(x, spline, _numbered(least + count))


@_function("C", "factor", takes="anything")
def _categorical(context: Context, x: Meaning, contrast: Any = None, levels: Any = None) -> Meaning:
    if isinstance(x, Columns):
        raise Misuse("It needs one column, not several.")
    if isinstance(x, Expression):
        values = tuple(np.unique(context.seen(x)).tolist())
        if len(values) > MAX_DESIGN_COLUMNS:
            raise Misuse(
                f"It has {len(values):,} levels, and the limit is {MAX_DESIGN_COLUMNS:,} columns. "
                "Use it as a number, or as a group, as in (1|g)."
            )
        x = Factor(x, values, tuple(map(bool, values)) if x.is_indicator else values, ordered=True)
    if levels is not None:
        places = [find_level(x, level) for level in (levels if isinstance(levels, tuple) else [levels])]
        if sorted(places) != list(range(len(x.levels))):
            raise Misuse(f"levels must list each level once: {listing(x.levels, 12)}.")
        x = Factor(x.argument, tuple(x.values[i] for i in places), tuple(x.levels[i] for i in places))
    if contrast is None:
        return x
    if not isinstance(contrast, Treatment):
        raise Misuse("To choose the reference level, write C(x, Treatment('level')).")
    return replace(x, reference=x.levels[find_level(x, contrast.reference)])


@_function("lag", takes="anything")
def _lag(context: Context, x: Meaning, k: Any = 1) -> Meaning:
    waves = _whole(k, "k", 1, MAX_LAG)
    return _move(x, lambda ref: ref if ref.first else replace(ref, lag=ref.lag + waves))


@_function("first", takes="anything")
def _first(context: Context, x: Meaning) -> Meaning:
    def at_first_wave(ref: Ref) -> Ref:
        if ref.lag:
            raise Misuse(
                "Nothing comes before a person's first wave, so it cannot hold a term that looks back."
            )
        return replace(ref, first=True)

    return _move(x, at_first_wave)


@_function("ranef", takes="constant")
def _group_effect(context: Context, effect: Any) -> Meaning:
    if not isinstance(effect, str) or "|" not in effect:
        raise Misuse('Name a group effect of the model of interest, as in ranef("1|id").')
    return Read(Ref(effect, effect=True))


@dataclass(frozen=True)
class Treatment:
    """The choice of a factor's reference level."""

    reference: Any


def find_level(factor: Factor, level: Any) -> int:
    """Find a level's place in a factor."""
    if level not in factor.levels:
        shown = f"{level:g}" if isinstance(level, float) else repr(level)
        hint = suggestion(level, factor.levels)
        raise Misuse(f"There is no level {shown}; the levels are {listing(factor.levels, 12)}.{hint}")
    return factor.levels.index(level)


def _move(x: Meaning, move: Callable[[Ref], Ref]) -> Meaning:
    if any(ref.effect for ref in (x if isinstance(x, Expression) else x.argument).refs):
        raise Misuse("A group effect is the same at every wave. Use ranef() alone.")
    return x.moved(move) if isinstance(x, Expression) else replace(x, argument=x.argument.moved(move))


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count))) if count > 1 else ()


def _number(value: Any, name: str) -> float:
    if not isinstance(value, float):
        raise Misuse(f"{name} must be a number, not {value!r}.")
    return value


def _whole(value: Any, name: str, least: int, most: int) -> int:
    if isinstance(value, bool) or value not in range(least, most + 1):
        raise Misuse(f"{name} must be a whole number from {least} to {most:,}.")
    return int(value)


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise Misuse(f"{name} must be True or False.")
    return value


def _knots(given: Iterable[Any]) -> tuple[float, ...]:
    flat = [knot for item in given for knot in (item if isinstance(item, tuple) else [item])]
    if len(flat) > MAX_KNOTS:
        raise Misuse(f"It has {len(flat):,} knots, and the limit is {MAX_KNOTS}.")
    return tuple(_number(knot, "A knot") + 0.0 for knot in flat)


def _require_distinct(seen: np.ndarray, least: int, remedy: str = "") -> None:
    if (count := len(np.unique(seen))) < least:
        raise Misuse(
            f"It needs at least {least} different observed values, and there are only {count}.{remedy}"
        )
