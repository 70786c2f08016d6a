"""The quantities that a user can ask for, and their names. Nothing here knows of a model."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.inputs import is_finite, whole_number
from mnarformula.wording import listing

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
AVERAGE_MEDIAN = "average conditional median"


class _Arithmetic:
    """Quantities combine, draw by draw, with each other and with numbers, labels and functions."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the work to us

    def __add__(self, other: Any) -> Combination:
        return Combination("+", self, other)

    def __radd__(self, other: Any) -> Combination:
        return Combination("+", other, self)

    def __sub__(self, other: Any) -> Combination:
        return Combination("-", self, other)

    def __rsub__(self, other: Any) -> Combination:
        return Combination("-", other, self)

    def __mul__(self, other: Any) -> Combination:
        return Combination("*", self, other)

    def __rmul__(self, other: Any) -> Combination:
        return Combination("*", other, self)

    def __truediv__(self, other: Any) -> Combination:
        return Combination("/", self, other)

    def __rtruediv__(self, other: Any) -> Combination:
        return Combination("/", other, self)

    def __neg__(self) -> Combination:
        return Combination("*", -1, self)


@dataclass(frozen=True)
class Combination(_Arithmetic):
    """Two quantities, or one and a number, joined by ``+``, ``-``, ``*`` or ``/``."""

    symbol: str
    left: Any
    right: Any

    def __post_init__(self) -> None:
        for side in (self.left, self.right):
            if isinstance(side, Analysis):
                raise MnarError(
                    "An Analysis has no posterior draws to combine. Compute the whole estimate and its standard "
                    "error in one Analysis(function); to test against a margin, pass `null` to tipping_point."
                )
            if not (is_finite(side) or is_quantity(side)):
                raise MnarError(f"A quantity can be combined with another or with a number, not {side!r}.")


@dataclass(frozen=True)
class Mean(_Arithmetic):
    """The arithmetic mean, in the population that the sample stands for.

    Its interval allows for the people, or their clusters, being a sample. A binary or binomial response
    gives a probability.

    Parameters
    ----------
    at : dict, optional
        Covariates to set for everyone: what the model says the mean would then be. This is not a subgroup;
        for that use `where`. A value of the time column picks out that wave's rows.
    scale : {"response", "link"}
        The raw response, or the linear predictor.
    category : level, optional
        For a factor, the level whose probability is wanted.
    of : str, optional
        A variable of the model, or an expression such as ``"I(income < 10)"``. By default, the response.
    where : str, optional
        A condition that picks out a subgroup, such as ``"race == 'White'"``.
    by : str, optional
        A variable, each of whose levels is a subgroup with a row of its own.

    Examples
    --------
    >>> final = Mean(at={"arm": "drug", "week": 4})
    >>> poor = Mean(of="I(income < 10)", by="race")
    """

    at: Mapping[str, Any] | None = None
    scale: str = "response"
    category: Any = None
    _: KW_ONLY
    of: str | None = None
    where: str | None = None
    by: str | tuple[str, Any] | None = None  # `resolved` pairs the variable with each level

    def __post_init__(self) -> None:
        _check_arguments(self, ("response", "link"))


class AverageMedian(Mean):
    """The mean of the rows' conditional medians: a transformed response's `Mean`, in a version 1 file."""

    statistic: ClassVar[str] = AVERAGE_MEDIAN


@dataclass(frozen=True)
class Median(_Arithmetic):
    """The median, in the population that the sample stands for. The arguments are those of `Mean`.

    Examples
    --------
    >>> typical = Median(where="sweep == 2")
    """

    at: Mapping[str, Any] | None = None
    scale: str = "response"
    category: Any = None
    _: KW_ONLY
    of: str | None = None
    where: str | None = None
    by: str | tuple[str, Any] | None = None

    def __post_init__(self) -> None:
        _check_arguments(self, ("response", "link"))


@dataclass(frozen=True)
class Quantile(_Arithmetic):
    """The value that a share `q` of the population lies below. The other arguments are those of `Mean`.

    Examples
    --------
    >>> spread = Quantile(0.9) / Quantile(0.1)
    """

    q: float
    at: Mapping[str, Any] | None = None
    scale: str = "response"
    category: Any = None
    _: KW_ONLY
    of: str | None = None
    where: str | None = None
    by: str | tuple[str, Any] | None = None

    def __post_init__(self) -> None:
        if not is_finite(self.q) or not 0 < self.q < 1:
            raise MnarError(f"`q` must be one number between 0 and 1, such as 0.9, not {self.q!r}.")
        object.__setattr__(self, "q", float(self.q))
        _check_arguments(self, ("response", "link"))


@dataclass(frozen=True)
class Contrast(_Arithmetic):
    """The effect, in the population, of setting a covariate to one value for everyone rather than another.

    Parameters
    ----------
    column : str
    level, baseline
        Two levels of a factor, or two numbers.
    at : dict, optional
        Other covariates to set for everyone. A value of the time column picks out that wave's rows.
    scale : {"link", "difference", "ratio"}, optional
        The difference in the linear predictor, or the difference or ratio of the two means or medians.
        By default ``"link"``; or ``"difference"`` if `of` or `statistic` is given.
    category, of, where, by : optional
        As for `Mean`. The effect on an auxiliary variable includes that through the response.
    statistic : {"mean", "median"}, optional
        By default the mean, if there is one.

    Examples
    --------
    >>> premium = Contrast("edu", "degree", "no degree", scale="ratio")
    """

    column: str
    level: Any
    baseline: Any
    at: Mapping[str, Any] | None = None
    scale: str | None = None
    category: Any = None
    _: KW_ONLY
    of: str | None = None
    where: str | None = None
    by: str | tuple[str, Any] | None = None
    statistic: str | None = None

    def __post_init__(self) -> None:
        statistics = (None, "mean", "median", AVERAGE_MEDIAN)
        if not isinstance(self.statistic, str | None) or self.statistic not in statistics:
            raise MnarError(f"`statistic` must be 'mean' or 'median', not {self.statistic!r}.")
        if self.scale is None:
            plain = self.of is None and self.statistic is None
            object.__setattr__(self, "scale", "link" if plain else "difference")
        _check_arguments(self, ("link", "difference", "ratio"))
        if self.scale == "link" and self.statistic == "median":
            raise MnarError('To compare medians, use scale="difference" or scale="ratio".')
        if not isinstance(self.column, str):
            raise MnarError(f"A contrast's `column` must be a column's name, not {self.column!r}.")
        if self.column in (self.at or {}):
            raise MnarError(f"{self.column!r} is the column being contrasted, so it cannot also be in `at`.")


@dataclass(frozen=True)
class Analysis(_Arithmetic):
    """An analysis of each completed data set, pooled by Rubin's rules.

    Its row of a summary has the pooled standard error as ``sd``, a t interval, and three more columns:
    Barnard and Rubin's ``df``, the two-sided ``p`` and the fraction of ``missing_information``.

    Parameters
    ----------
    formula : str, callable or Contrast
        A regression without group terms, whose left side may be derived, as in ``I(change <= -7)``. Or a
        function from a completed frame to an estimate, its standard error and optionally its degrees of
        freedom. Or a `Contrast`, which is estimated by a regression on the terms of the model of interest.
    term : str
        For a formula, the label of the coefficient that is wanted.
    where : str, optional
        For a formula, a condition that picks the rows, such as ``"visit == 7"``. If a person has several of
        them, the standard error is cluster-robust.
    family : {"gaussian", "bernoulli", "poisson"}
        For a formula: least squares, logistic regression or log-linear regression.
    imputations : int, optional
        By default 1,000; or as few as 100, for data with over 33,000 rows.

    Examples
    --------
    >>> ancova = Analysis("change ~ arm + baseline", "arm[drug]", where="visit == 7")
    >>> responders = Analysis("I(change <= -7) ~ arm", "arm[drug]", where="visit == 7", family="bernoulli")
    """

    formula: str | Contrast | Callable[[pd.DataFrame], Any]
    term: str | None = None
    where: str | None = None
    family: str = "gaussian"
    _: KW_ONLY
    imputations: int | None = None

    def __post_init__(self) -> None:
        if self.imputations is not None:
            object.__setattr__(self, "imputations", whole_number(self.imputations, "imputations", least=2))
        if not isinstance(self.formula, str):
            if not (isinstance(self.formula, Contrast) or callable(self.formula)):
                raise MnarError(
                    f"An Analysis takes a formula, a function or a Contrast, not {self.formula!r}."
                )
            if (self.term, self.where, self.family) != (None, None, "gaussian"):
                raise MnarError("`term`, `where` and `family` go with an Analysis that is a formula.")
            return
        if not all(side.strip() for side in self.formula.partition("~")):
            raise MnarError(f'An Analysis needs a formula such as "change ~ arm", not {self.formula!r}.')
        if not isinstance(self.term, str):
            raise MnarError('`term` must name the coefficient that is wanted, such as "arm[drug]".')
        if not isinstance(self.where, str | None):
            raise MnarError(f'`where` must be text, such as "visit == 7", not {self.where!r}.')
        if self.family == "binomial":
            object.__setattr__(self, "family", "bernoulli")
        if self.family not in ("gaussian", "bernoulli", "poisson"):
            raise MnarError(
                f"The `family` of an Analysis must be 'gaussian', 'bernoulli' or 'poisson', not {self.family!r}. "
                "For another regression, pass a function."
            )


Estimand = Mean | Median | Quantile | Contrast  # a plain union, so that `isinstance` takes it
type Quantity = str | Estimand | Analysis | Combination | Callable[[pd.DataFrame], Any]
type Quantities = Mapping[str, Quantity] | Sequence[Quantity] | Quantity


def _check_arguments(quantity: Estimand, scales: tuple[str, ...]) -> None:
    if not isinstance(quantity.scale, str) or quantity.scale not in scales:
        raise MnarError(f"`scale` must be one of {listing(scales)}, not {quantity.scale!r}.")
    if quantity.at is not None:
        if not isinstance(quantity.at, Mapping):
            raise MnarError(f"`at` must map columns to values, as in {{'week': 4}}, not {quantity.at!r}.")
        object.__setattr__(quantity, "at", dict(quantity.at))
    by = quantity.by[0] if isinstance(quantity.by, tuple) and len(quantity.by) == 2 else quantity.by
    for name, text, example in (
        ("of", quantity.of, "income"),
        ("where", quantity.where, "race == 'White'"),
        ("by", by, "race"),
    ):
        if not isinstance(text, str | None):
            raise MnarError(f'`{name}` must be text, such as "{example}", not {text!r}.')


def is_quantity(value: Any) -> bool:
    """Whether a value is a label, a function of the draws, an estimand or a combination of them."""
    return not isinstance(value, type) and (isinstance(value, str | _Arithmetic) or callable(value))


def parts_of(quantity: Any) -> Iterator[Any]:
    """Yield the quantities that a combination is made of, or else the quantity itself."""
    if isinstance(quantity, Combination):
        yield from parts_of(quantity.left)
        yield from parts_of(quantity.right)
    elif not is_finite(quantity):
        yield quantity


def with_parts(quantity: Any, change: Callable[[Estimand], Estimand]) -> Any:
    """Change each estimand in a quantity."""
    if isinstance(quantity, Combination):
        left, right = (with_parts(side, change) for side in (quantity.left, quantity.right))
        return Combination(quantity.symbol, left, right)
    if isinstance(quantity, Analysis) and isinstance(quantity.formula, Contrast):
        return replace(quantity, formula=with_parts(quantity.formula, change))
    return change(quantity) if isinstance(quantity, Estimand) else quantity


def reflects_mixture(quantity: Any) -> bool:
    """Whether a quantity follows a pattern mixture. The parameters, and functions of them, stay MAR."""
    return all(isinstance(part, Estimand | Analysis) for part in parts_of(quantity))


def on_raw_scale(quantity: Any) -> bool:
    """Whether a quantity means the same under any transform or link."""
    if isinstance(quantity, Analysis):
        return not isinstance(quantity.formula, Contrast) or on_raw_scale(quantity.formula)
    return all(isinstance(part, Estimand) and part.scale != "link" for part in parts_of(quantity))


def quantile_of(quantity: Estimand) -> float | None:
    """Give the share below the statistic; None for a mean."""
    if isinstance(quantity, Quantile):
        return quantity.q
    return 0.5 if statistic_name(quantity) == "median" else None


def statistic_name(quantity: Estimand) -> str:
    """Name the statistic, as in ``mean`` or ``0.9 quantile``."""
    if isinstance(quantity, Quantile):
        return f"{quantity.q:g} quantile"
    return "median" if isinstance(quantity, Median) else getattr(quantity, "statistic", None) or "mean"


def subgroup_text(quantity: Estimand) -> str:
    """Say whom a quantity describes; empty for everyone."""
    conditions = [quantity.where] if quantity.where else []
    if isinstance(quantity.by, tuple):
        conditions.append(f"{quantity.by[0]} = {quantity.by[1]}")
    return f"among those with {' and '.join(conditions)}" if conditions else ""


def default_name(quantity: Any) -> str:
    """Name a quantity that came alone or in a list."""
    if isinstance(quantity, Combination):
        left, right = (
            f"({default_name(side)})" if isinstance(side, _Arithmetic) else default_name(side)
            for side in (quantity.left, quantity.right)
        )
        return f"{left} {quantity.symbol} {right}"
    if isinstance(quantity, Analysis):
        if isinstance(quantity.formula, str):
            return f"{quantity.term} in {quantity.formula}" + (
                f" where {quantity.where}" if quantity.where else ""
            )
        return pooled_name(default_name(quantity.formula))
    if not isinstance(quantity, Estimand):
        return getattr(quantity, "__name__", str(quantity))
    name = statistic_name(quantity) if quantity.category is None else f"P({quantity.category})"
    if quantity.of is not None:
        name += f" of {quantity.of}"
    at = ", ".join(f"{column} = {value}" for column, value in (quantity.at or {}).items())
    if isinstance(quantity, Contrast):
        sign = "/" if quantity.scale == "ratio" else "-"
        compared = f"{quantity.column}: {quantity.level} {sign} {quantity.baseline}"
        words = [compared, at and f"at {at}", subgroup_text(quantity)]
        if quantity.scale != "link":
            words.append(f"({name})")
    else:
        link = "linear predictor" if quantity.scale == "link" else ""
        words = [name, link, subgroup_text(quantity), at and f"with everyone at {at}"]
    return " ".join(filter(None, words))


def pooled_name(name: str) -> str:
    """Name the estimate of a quantity by Rubin's rules."""
    return f"{name} (Rubin's rules)"


def entries(quantities: Quantities) -> list[tuple[str | None, Quantity]]:
    """Pair each quantity with the name that it was given, if any."""
    pairs: list[tuple[Any, Any]]
    if isinstance(quantities, Mapping):
        pairs = list(quantities.items())
    elif isinstance(quantities, list | tuple | pd.Index):
        pairs = [(None, quantity) for quantity in quantities]
    else:
        pairs = [(None, quantities)]
    for name, quantity in pairs:
        if not is_quantity(quantity):
            raise MnarError(
                f"The quantity {name or default_name(quantity)!r} must be a label, a function of the draws, "
                f"Mean(...), Median(...), Quantile(...), Contrast(...) or Analysis(...), not {quantity!r}."
            )
    return pairs


def with_names(pairs: Sequence[tuple[str | None, Quantity]]) -> dict[str, Quantity]:
    """Give each quantity a distinct name."""
    named: dict[str, Quantity] = {}
    for given, quantity in pairs:
        name = default_name(quantity) if given is None else given
        named[f"{name} ({len(named) + 1})" if name in named else name] = quantity
    return named
