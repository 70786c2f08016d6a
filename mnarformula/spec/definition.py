"""What the user asked for, as frozen records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.formula.transforms import Range
from mnarformula.spec.resolved import Resolved
from mnarformula.trials.events import as_table


@dataclass(frozen=True, eq=False)
class Missingness:
    """A model of why values are missing.

    Parameters
    ----------
    formula : str
        Its left side is ``observed``, ``missing``, ``dropout``, ``present``, ``observed(x)``,
        ``missing(x)`` or ``reason(column)``.
    link : {"logit", "probit", "cloglog"}
    rows : callable or array of bool, optional
        Narrows the rows at risk. A function gets the frame, added rows included, and returns a mask.
        An array has one entry for each row of the data, and then one for each added row. A Series is
        matched by its index.
    name : str, optional
        The prefix of its labels, in place of the left side.

    Examples
    --------
    >>> treated = Missingness("dropout ~ change", rows=lambda d: d.arm == "drug", name="drug")
    """

    formula: str
    link: str = "logit"
    rows: Callable[[pd.DataFrame], Any] | np.ndarray | pd.Series | None = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Impute:
    """A model of an incomplete covariate or of an auxiliary variable, in place of the automatic one.

    Parameters
    ----------
    formula : str
        The variable is on the left. For a covariate that changes over time, the formula covers the waves
        after the first.
    family : str, optional
        By default it follows the variable's type and shape.
    absorbing : level, optional
        A level that nobody leaves. The formula then describes those who have not yet reached it.
    extra_data : DataFrame, optional
        Another study's rows, which inform this sub-model alone.
    bounds : tuple, optional
        The least and the greatest value that an imputation may take; None for an open end.

    Examples
    --------
    >>> degree = Impute("edu ~ 1", absorbing="degree")
    """

    formula: str
    family: str | None = None
    absorbing: Any = None
    extra_data: Any = field(default=None, repr=False)
    bounds: tuple[Any, Any] | None = None


@dataclass(frozen=True)
class Design:
    """A survey's sampling design. It names columns that have one value a person.

    Parameters
    ----------
    weights : str
        How many people each stands for, on any scale. Someone with a weight of 0 counts in no estimate.
    strata : str, optional
        By default there is one stratum.
    psu : str, optional
        The primary sampling units, which may be numbered afresh in each stratum. By default each person is one.

    Examples
    --------
    >>> nhanes = Design("WTMEC2YR", strata="SDMVSTRA", psu="SDMVPSU")
    """

    weights: str
    strata: str | None = None
    psu: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that it names."""
        return [name for name in (self.weights, self.strata, self.psu) if name is not None]


@dataclass(frozen=True)
class CovariateModel:
    """All that was chosen for the model of a covariate or an auxiliary variable, so that it can be built again.

    Attributes
    ----------
    family, left : str
        The family's name, and the left side as formula text.
    terms, sigma_terms : tuple of str
        For an automatic model, the terms of its mean and of its log sigma, as formula text. Columns that the
        observed rows cannot estimate are left out when it is built.
    values : tuple of float
        For numbers on a short scale, those that it holds.
    range : Range
        The values that imputations can take.
    """

    family: str
    left: str
    terms: tuple[str, ...] = ()
    sigma_terms: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    range: Range = field(default_factory=Range)

    @property
    def as_predictor(self) -> str:
        """The variable as formula text, on the scale of this model's linear predictor."""
        if self.family in ("poisson", "negativebinomial"):
            return f"log1p({self.left})"
        return f"log({self.left})" if self.family in ("lognormal", "gamma") else self.left


@dataclass(frozen=True)
class Residuals:
    """The covariance of a person's residuals, estimated apart for each arm.

    Parameters
    ----------
    kind : {"unstructured", "toeplitz"}
    by : str, optional
        A column of the formula with one value a person. Each of its levels has a covariance of its own.

    Examples
    --------
    >>> by_arm = Residuals("unstructured", by="arm")
    """

    kind: str
    by: str | None = None


@dataclass(frozen=True)
class PatternMixture:
    """An assumption about the missing responses, stated as a departure from MAR.

    Parameters
    ----------
    shift : float or dict
        Added to the missing responses' linear predictor: a number, or one for each of some levels of a
        column of the data or of `events`, such as ``{"THERAPY": {"DRUG": 2}}``. A column of reasons may be
        blank for those who answered. The model's `priors` can give ``shift`` or ``shift[DRUG]`` a prior instead.
    reference : tuple, optional
        A column and its reference level, such as ``("THERAPY", "PLACEBO")``.
    strategy : {"mar", "jump", "copy", "increments", "lmcf"}
        After the event: stay MAR, jump to the reference, copy it, copy its increments, or carry the last
        mean forward. With `events`, it serves those who have no strategy there.
    events : DataFrame, optional
        One row for each person who has an intercurrent event: the model's id column, its time column at the
        first wave affected, ``strategy``, and optionally a ``shift`` that adds to the one above. Under any
        strategy but ``"mar"``, responses observed from that wave on are left out of the fit, and kept in
        completed data. People with no row stay MAR. By default, the event is drop-out.
    gaps : {"after", "all"}
        Whether a shift moves the missing responses from the event on, or every missing response.
    cumulative : bool
        Whether a shift is added once at the first wave affected, twice at the second, and so on.

    Examples
    --------
    >>> jump = PatternMixture(reference=("arm", "placebo"), strategy="jump")
    >>> worsening = PatternMixture(shift={"arm": {"drug": 0.5}}, cumulative=True)
    """

    shift: float | Mapping[str, Mapping[Any, float]] = 0
    reference: tuple[str, Any] | None = None
    strategy: str = "mar"
    _: KW_ONLY
    events: Any = field(default=None, repr=False, hash=False)
    gaps: str = "after"
    cumulative: bool = False

    def __post_init__(self) -> None:
        if self.events is not None:
            object.__setattr__(self, "events", as_table(self.events))

    @property
    def strategies(self) -> set[str]:
        """The strategies that it names."""
        return {self.strategy, *(self.events or {}).get("strategy", ())} - {None}

    @property
    def shifts_by_event(self) -> bool:
        """Whether the column by which the shift differs is one of `events`."""
        return self.shift_column in (self.events or ())

    def with_shifts(self, values: Mapping[str, float]) -> PatternMixture:
        """Change some of `shifts`."""
        sizes = list((self.shifts | dict(values)).values())
        if not isinstance(self.shift, Mapping):
            return replace(self, shift=sizes[0])
        return replace(
            self, shift={name: dict(zip(by, sizes, strict=True)) for name, by in self.shift.items()}
        )

    @property
    def shift_column(self) -> str | None:
        """The column by which the shift differs, if it does."""
        return next(iter(self.shift)) if isinstance(self.shift, Mapping) else None

    @property
    def shifts(self) -> dict[str, float]:
        """Each shift by its label, in the order given."""
        if not isinstance(self.shift, Mapping):
            return {"shift": float(self.shift)}
        (by_level,) = self.shift.values()
        return {f"shift[{level}]": float(size) for level, size in by_level.items()}


class ElicitedPrior(Mapping[str, "ElicitedPrior"]):
    """A multivariate normal prior on several coefficients, intercepts uncentred.

    Pass it as ``priors``, alone or merged with others: ``{**elicited, "nu": 4}``. As a mapping, it takes
    each of its labels to itself. If one of them is then fixed, the rest are conditioned on that value.

    Parameters
    ----------
    labels : sequence of str
    mean : array
    covariance : array
    """

    def __init__(self, labels: Sequence[str], mean: Any, covariance: Any) -> None:
        try:
            self.labels = tuple(labels)
            self.mean = np.array(mean, dtype=float)
            self.covariance = np.array(covariance, dtype=float)
        except (TypeError, ValueError):
            raise MnarError("An elicited prior needs a list of labels, and two arrays of numbers.") from None
        self.mean.flags.writeable = self.covariance.flags.writeable = False

    def __getitem__(self, label: str) -> ElicitedPrior:
        if label not in self.labels:
            raise KeyError(label)
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ElicitedPrior)
            and self.labels == other.labels
            and np.array_equal(self.mean, other.mean)
            and np.array_equal(self.covariance, other.covariance)
        )

    def __hash__(self) -> int:
        return hash(self.labels)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return f"Multivariate normal prior\n{self.summary().to_string(float_format='{:.3g}'.format)}"

    def summary(self) -> pd.DataFrame:
        """Tabulate each coefficient's prior mean and standard deviation."""
        return pd.DataFrame({"mean": self.mean, "sd": np.sqrt(np.diag(self.covariance))}, index=self.labels)


@dataclass(frozen=True)
class GivenPrior:
    """A frozen copy of a `bambi.Prior`, which `priors` accepts in its place.

    Attributes
    ----------
    name : str
        A PyMC distribution.
    args : mapping
        Each argument: a number, a tuple with one number a label, or for a group term a `GivenPrior`.
    centred : bool or None
        For an intercept in a saved model, whether the prior is for centred predictors.
    """

    name: str
    args: Mapping[str, float | tuple[float, ...] | GivenPrior]
    centred: bool | None = None


type PriorEntry = GivenPrior | ElicitedPrior | float | tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Definition:
    """Every argument of `Model`, checked for its type and copied.

    Attributes
    ----------
    formula, sigma_formula : str
        The model of interest, and the formula for its ``sigma`` if there is one.
    missingness : tuple of Missingness, or PatternMixture
        Empty under MAR.
    auxiliary : tuple of str or Impute
        Names, and models written out.
    constants : mapping
        Transform constants to use instead of working them out from `data`, by the part of the model of
        interest that they belong to. Only a complete-case model has any.
    covariate_models : mapping of str to CovariateModel
        Models to use instead of choosing them from `data`, in order, by the prefix of their labels. Only a
        saved model, or one whose priors alone were updated, has any.
    resolved : Resolved
        The other decisions that a saved model was built with.
    """

    formula: str
    data: pd.DataFrame
    family: str = "gaussian"
    sigma_formula: str | None = None
    missingness: tuple[Missingness, ...] | PatternMixture = ()
    impute: tuple[Impute, ...] = ()
    auxiliary: tuple[str | Impute, ...] = ()
    id: str | None = None
    time: str | None = None
    waves: tuple[Any, ...] | None = None
    entry: str | None = None
    priors: Mapping[str, PriorEntry] = field(default_factory=dict)
    link: str | None = None
    residuals: str = "independent"
    residuals_by: str | None = None
    until: str | None = None
    categorical: tuple[str, ...] = ()
    varying: tuple[str, ...] = ()
    fill: Mapping[str, str] = field(default_factory=dict)
    extra_data: pd.DataFrame | None = None
    design: Design | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    covariate_models: Mapping[str, CovariateModel] = field(default_factory=dict)
    resolved: Resolved = field(default_factory=Resolved)

    @property
    def design_columns(self) -> list[str]:
        """The columns that the design names, if there is one."""
        return [] if self.design is None else self.design.columns

    @property
    def is_complete_cases(self) -> bool:
        """Whether it comes from `Model.complete_cases`."""
        return bool(self.constants)

    @property
    def selection(self) -> tuple[Missingness, ...]:
        """The missingness formulas; none under MAR or a pattern-mixture assumption."""
        return () if isinstance(self.missingness, PatternMixture) else self.missingness

    @property
    def pattern_mixture(self) -> PatternMixture | None:
        """The pattern-mixture assumption, if that is what `missingness` holds."""
        return self.missingness if isinstance(self.missingness, PatternMixture) else None
