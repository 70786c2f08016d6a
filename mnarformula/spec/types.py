"""The parts of a joint model. Integer arrays named for parameters index `Spec.parameters`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from mnarformula.data.panel import Panel
from mnarformula.data.survey import Survey
from mnarformula.families.base import Family
from mnarformula.formula.aliases import Aliases
from mnarformula.formula.refs import Ref, Values
from mnarformula.formula.response import Transform
from mnarformula.formula.terms import Term
from mnarformula.trials.events import Events

type Role = Literal["interest", "covariate", "auxiliary", "missingness"]
type Domain = Literal["real", "positive", "correlation"]

# The kinds of residuals that have a scale for each wave.
BY_WAVE = ("unstructured", "toeplitz")


@dataclass(frozen=True)
class Distribution:
    """A continuous PyMC distribution of one number, such as ``Normal`` with ``mu`` and ``sigma``."""

    name: str
    arguments: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One labelled number.

    Attributes
    ----------
    label, term : str
        Its own name, and the name under which `priors` reaches it together with its siblings.
    prior : Distribution, float or None
        A number fixes it. None means that a `Covariance` or a `JointPrior` holds its prior.
    domain : str
        The values that it can take, whatever its prior allows.
    start, unit : float
        A rough guess, and the size of a large change in a real parameter; both follow the data's units.
        An intercept's guess is for centred predictors.
    centred : bool
        For an intercept: whether its prior is for centred predictors.
    """

    label: str
    term: str
    prior: Distribution | float | None
    domain: Domain = "real"
    start: float = 0.0
    unit: float = 1.0
    centred: bool = False

    @property
    def fixed(self) -> bool:
        """Whether it is held at one value."""
        return isinstance(self.prior, float)


@dataclass(frozen=True, eq=False)
class JointPrior:
    """A multivariate normal prior on several coefficients, intercepts uncentred."""

    parameters: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class PriorCorrelation:
    """The correlation `matrix` of some coefficients' normal priors, which are then the margins of one prior."""

    parameters: np.ndarray
    matrix: np.ndarray


@dataclass(frozen=True, eq=False)
class CovariancePrior:
    """A prior on a covariance matrix ``root @ S @ root.T``.

    Attributes
    ----------
    root : ndarray, (n, n)
    df : ndarray, (n,), or None
        If given, S is inverse Wishart with an identity scale, and these are the degrees of freedom of each
        variable's variance given those before it. Otherwise S has HalfNormal(1) SDs and LKJ correlations.
    """

    root: np.ndarray
    df: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Covariance:
    """Standard deviations, and their correlations in the order of ``np.tril_indices(n, -1)``.

    The correlations are all fixed, or all free under an LKJ prior with concentration `eta`.
    A lone correlation may have a prior of its own instead. Where there is a `prior`, it covers the
    correlations, and the SDs unless they have their own.

    A Toeplitz matrix has `lags`, the correlations of waves 1, 2, ... apart, which `correlation` repeats.
    """

    sd: np.ndarray
    correlation: np.ndarray
    eta: float = 1.0
    prior: CovariancePrior | None = None
    lags: np.ndarray | None = None

    @property
    def distinct_correlations(self) -> np.ndarray:
        """Each of the correlations' parameters, once."""
        return self.correlation if self.lags is None else self.lags


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """All the normal effects of one predictor that vary by one factor.

    Attributes
    ----------
    factor : str
        Such as ``id`` or ``school:class``.
    levels : tuple
        The groups' names.
    index : ndarray of int
        The group of every row of the panel; -1 only on rows outside the sub-model.
    terms : tuple of Term
        What the effects multiply.
    labels : tuple of str
        One for each column of `terms`, with the sub-model's prefix, such as ``1|id``. No two in a spec agree.
    blocks : tuple of Covariance
        Consecutive runs of those columns, correlated within a run and independent between runs.
    columns : tuple of str
        The variables whose combinations make up `factor`.
    """

    factor: str
    levels: tuple
    index: np.ndarray
    terms: tuple[Term, ...]
    labels: tuple[str, ...]
    blocks: tuple[Covariance, ...]
    columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear predictor.

    Attributes
    ----------
    terms : tuple of Term
        The common terms; the intercept, if any, is the first.
    coefficients : ndarray of int
        One parameter for each column of `terms`.
    centres : ndarray of float
        Each column's mean over its observed values, and 0 for the intercept.
    offsets : tuple of Term
        One-column terms whose coefficient is 1.
    aliases : Aliases
        The columns that were left out of `terms` because no row can have them.
    """

    terms: tuple[Term, ...]
    coefficients: np.ndarray
    centres: np.ndarray
    groups: tuple[GroupEffects, ...] = ()
    offsets: tuple[Term, ...] = ()
    aliases: Aliases = field(default_factory=Aliases)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.terms) and self.terms[0].name == "Intercept"

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """Its common terms, its offsets, and the terms of its group effects."""
        return (*self.terms, *self.offsets, *(term for group in self.groups for term in group.terms))

    @property
    def refs(self) -> frozenset[Ref]:
        """Everything that its columns read."""
        return frozenset(ref for term in self.all_terms for ref in term.refs)


@dataclass(frozen=True, eq=False)
class Residuals:
    """The correlation of a person's residuals.

    Attributes
    ----------
    covariances : tuple of Covariance
        One for each arm. If `by_wave`, each has one scale a wave, and the sub-model has no ``sigma`` of its
        own. For ``ar1`` and ``cs`` there is one, with no scale and one correlation, which has its own prior.
    arm_of_row, arm_of_person : ndarray of int
        Which of them applies to each of the panel's rows, and to each person.
    by, codes : str or None, and tuple of float
        The variable whose levels are the arms, and its value in each, in increasing order.
    places : ndarray or None
        Each wave's place among the declared waves, if some of those have no rows.
    """

    kind: str
    covariances: tuple[Covariance, ...]
    arm_of_row: np.ndarray
    arm_of_person: np.ndarray
    by: str | None = None
    codes: tuple[float, ...] = ()
    places: np.ndarray | None = None

    @property
    def by_wave(self) -> bool:
        """Whether each wave has a scale, and each pair of waves a correlation."""
        return self.kind in BY_WAVE

    @property
    def rho(self) -> int:
        """The one correlation of ``ar1`` or ``cs``."""
        return int(self.covariances[0].correlation[0])

    @property
    def sd(self) -> np.ndarray:
        """The scales, as arms by waves."""
        return np.stack([covariance.sd for covariance in self.covariances])

    def distance(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Count the steps between waves, as ``ar1`` does."""
        return np.abs(later - earlier if self.places is None else self.places[later] - self.places[earlier])

    def correlation_terms(
        self, arm: np.ndarray | int, one: np.ndarray, other: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the correlation of two different rows at waves `one` and `other`: a parameter's place, and its power."""
        later, earlier = np.maximum(one, other), np.minimum(one, other)
        if not self.by_wave:
            powers = (
                np.maximum(self.distance(earlier, later), 1) if self.kind == "ar1" else np.ones_like(later)
            )
            return np.full(later.shape, self.rho), powers
        by_arm = np.stack([covariance.correlation for covariance in self.covariances])
        if not by_arm.size:  # With one wave there is no pair, and any place will do.
            return np.zeros_like(later), np.zeros_like(later)
        pair = np.where(later > earlier, later * (later - 1) // 2 + earlier, 0)
        return by_arm[arm, pair], np.ones_like(later)


@dataclass(frozen=True, eq=False)
class SubModel:
    """A response, a family and linear predictors: one regression of the joint model.

    Attributes
    ----------
    name : str
        The prefix of its labels; empty for the model of interest.
    formula : str
        For display.
    response : str
        A variable of the panel. A missingness model's is a derived indicator, known on all its rows.
    rows : ndarray of int
        The rows that it covers, in increasing order, each with a different slot of the response.
    predictors : tuple of Predictor
        One; or for the categorical family, one for each level after the reference.
    auxiliary : mapping of str to ndarray of int
        The family's other parameters: one each, except for the increasing ``threshold``.
    log_sigma : Predictor or None
        Takes the place of the auxiliary ``sigma``.
    trials : ndarray or None
        For the binomial family, the number of trials on every row of the panel.
    absorbing : int or None
        The code of a level that nobody leaves: a row whose previous value is that level has it for certain.
    subject : str or None
        For a missingness model, the variable whose absence it describes.
    event : str or None
        For a missingness model, its kind: observed, missing, dropout, present or reason.
    automatic : bool
        Whether it is a model of a covariate or an auxiliary variable that the user did not write.
    eligible : ndarray of int or None
        For a missingness model, the rows that it would cover if nobody had yet left or been absent.
    prior_correlations : tuple of PriorCorrelation
        Those of its coefficients' default priors.
    """

    name: str
    role: Role
    formula: str
    response: str
    transform: Transform
    family: Family
    rows: np.ndarray
    predictors: tuple[Predictor, ...]
    auxiliary: Mapping[str, np.ndarray] = field(default_factory=dict)
    log_sigma: Predictor | None = None
    trials: np.ndarray | None = None
    absorbing: int | None = None
    residuals: Residuals | None = None
    subject: str | None = None
    event: str | None = None
    automatic: bool = False
    eligible: np.ndarray | None = None
    prior_correlations: tuple[PriorCorrelation, ...] = ()

    @property
    def all_predictors(self) -> tuple[Predictor, ...]:
        """`predictors`, and then `log_sigma` if there is one."""
        return self.predictors if self.log_sigma is None else (*self.predictors, self.log_sigma)

    @property
    def groups(self) -> tuple[GroupEffects, ...]:
        """The group effects of all its predictors."""
        return tuple(group for predictor in self.all_predictors for group in predictor.groups)

    @property
    def covariances(self) -> list[Covariance]:
        """Those of its group effects, and then of its residuals."""
        blocks = [block for group in self.groups for block in group.blocks]
        return blocks if self.residuals is None else [*blocks, *self.residuals.covariances]

    @property
    def parameters(self) -> list[int]:
        """The numbers of all its parameters."""
        runs = [predictor.coefficients for predictor in self.all_predictors] + list(self.auxiliary.values())
        runs += [
            run
            for covariance in self.covariances
            for run in (covariance.sd, covariance.distinct_correlations)
        ]
        return [int(number) for run in runs for number in run]

    @property
    def responding(self) -> float:
        """For a missingness model, the value of its indicator that means a response."""
        return float(self.event in ("observed", "present"))

    def to_line(self, raw: Values) -> Values:
        """Take raw values to the scale on which the family's density is written."""
        return self.family.line.forward(self.transform.forward(raw))

    def to_raw(self, line: Values) -> Values:
        """Undo `to_line`."""
        return self.transform.inverse(self.family.line.inverse(line))


@dataclass(frozen=True, eq=False)
class Spec:
    """A whole joint model.

    Every missing slot that a sub-model reads is the response of exactly one row of one sub-model, and no
    such row reads a lag that lies before the person's first row.

    Attributes
    ----------
    submodels : tuple of SubModel
        Covariate models, the model of interest, auxiliary variables' models, and then missingness models.
        Within a wave, each reads only complete variables and the responses of those before it. An auxiliary
        variable's model may also read the response and the covariates at later waves.
    deltas : tuple of str
        The labels of the coefficients that make the missingness not at random.
    events : Events or None
        Under a pattern mixture, whose responses depart from MAR, and from when.
    shifts : tuple of str
        The labels of those of its shifts that are parameters, which belong to no sub-model.
    survey : Survey or None
        The design. Under one, no two people share an unknown.
    """

    panel: Panel
    submodels: tuple[SubModel, ...]
    parameters: tuple[Parameter, ...]
    deltas: tuple[str, ...] = ()
    joint_priors: tuple[JointPrior, ...] = ()
    survey: Survey | None = None

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Give the survey weights of some of the panel's rows; all 1 without a design."""
        return np.ones(len(rows)) if self.survey is None else self.survey.weights[self.panel.person[rows]]

    events: Events | None = None
    shifts: tuple[str, ...] = ()

    @property
    def interest(self) -> SubModel:
        """The model of interest."""
        return next(submodel for submodel in self.submodels if submodel.role == "interest")

    @property
    def auxiliaries(self) -> tuple[SubModel, ...]:
        """The models of the auxiliary variables."""
        return tuple(submodel for submodel in self.submodels if submodel.role == "auxiliary")

    @property
    def missingness(self) -> tuple[SubModel, ...]:
        """The missingness models."""
        return tuple(submodel for submodel in self.submodels if submodel.role == "missingness")

    @property
    def interest_first(self) -> tuple[SubModel, ...]:
        """The sub-models in the order in which they are shown."""
        return tuple(sorted(self.submodels, key=lambda submodel: submodel.role != "interest"))

    @property
    def groups(self) -> tuple[GroupEffects, ...]:
        """The group effects of all the sub-models."""
        return tuple(group for submodel in self.submodels for group in submodel.groups)

    @cached_property
    def position(self) -> dict[str, int]:
        """Each label's place in `parameters`."""
        return {parameter.label: place for place, parameter in enumerate(self.parameters)}

    @property
    def delta_places(self) -> list[int]:
        """The deltas' places in `parameters`."""
        return [self.position[label] for label in self.deltas]

    def parameter(self, label: str) -> Parameter:
        """Find a parameter by its exact label."""
        return self.parameters[self.position[label]]

    def responses(self, submodel: SubModel) -> np.ndarray:
        """Give a sub-model's raw response on each of its rows; NaN where it is missing."""
        return self.panel.variables[submodel.response].by_row[submodel.rows]

    def fixing(self, values: Mapping[str, float]) -> Spec:
        """Hold some parameters at the given values; a joint prior is conditioned on them."""
        parameters = tuple(
            replace(parameter, prior=float(values[parameter.label]))
            if parameter.label in values
            else parameter
            for parameter in self.parameters
        )
        return replace(self, parameters=parameters)
