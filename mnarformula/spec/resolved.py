"""What was decided for a model beyond its arguments, so that it can be built again after defaults change."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mnarformula.spec.types import (
    Covariance,
    CovariancePrior,
    Distribution,
    Predictor,
    PriorCorrelation,
    Spec,
    SubModel,
)


@dataclass(frozen=True)
class Roles:
    """What each variable other than the response is to the joint model.

    Attributes
    ----------
    covariates : tuple of str
        Those of the model of interest, what their `impute` formulas read, and the wave.
    outside : tuple of str
        The others that come before the response. None enters the automatic model of one of `covariates`.
    auxiliaries : tuple of str
        Those that come after the response.
    unasked : tuple of str
        Those of `auxiliaries` that `auxiliary` does not list.
    exclusions : tuple of str
        Those of `outside` that a missingness formula with deltas reads.
    unmodelled : tuple of str
        Those of `outside` that would be auxiliaries unasked, if they could be regressed on the response.
    unrelated : tuple of str
        All that are assumed unrelated to the response given its covariates: those that come before it but are
        not in the model of interest, and auxiliaries whose formulas leave it out.
    """

    covariates: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
    auxiliaries: tuple[str, ...] = ()
    unasked: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    unmodelled: tuple[str, ...] = ()
    unrelated: tuple[str, ...] = ()

    @property
    def before_response(self) -> tuple[str, ...]:
        """The variables that get a covariate model if they have gaps."""
        return (*self.covariates, *self.outside)

    def may_predict(self, name: str) -> tuple[str, ...]:
        """List what the automatic model of a variable before the response may read, order permitting."""
        return self.before_response if name in self.outside else self.covariates


@dataclass(frozen=True)
class Reading:
    """How the data were read, where the arguments leave a choice.

    Attributes
    ----------
    keeps_unused_answers : bool
        Whether the response keeps the declared levels that no row has.
    skips_empty_waves : bool
        Whether nobody is due at one of `waves` that has no rows.
    adds_empty_waves : bool
        Whether everyone is due at a category of the time column that has no rows.
    counts_empty_waves : bool
        Whether a wave at which nobody is due is a step for ar1 residuals.
    absorbs_between_waves : bool
        Whether an absorbing level can be reached at an unscheduled visit.
    shift_covariate : str or None
        A column of a pattern mixture's shifts that was read as a covariate, and not as reasons.
    """

    keeps_unused_answers: bool
    skips_empty_waves: bool
    adds_empty_waves: bool
    counts_empty_waves: bool
    absorbs_between_waves: bool
    shift_covariate: str | None


@dataclass(frozen=True, eq=False)
class Priors:
    """A spec's priors, by label.

    Attributes
    ----------
    margins : mapping
        Each parameter's `Parameter.prior` and `Parameter.centred`.
    correlations : tuple
        The labels and the matrix of each `PriorCorrelation`.
    covariances : mapping
        `Covariance.eta` and `Covariance.prior`, under the label of any of its correlations.
    """

    margins: Mapping[str, tuple[Distribution | float | None, bool]] = field(default_factory=dict)
    correlations: tuple[tuple[tuple[str, ...], np.ndarray], ...] = ()
    covariances: Mapping[str, tuple[float, CovariancePrior | None]] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec) -> Priors:
        """Take those of `spec`."""
        labels = list(spec.position)
        return cls(
            {each.label: (each.prior, each.centred) for each in spec.parameters},
            tuple(
                (tuple(labels[place] for place in joint.parameters), joint.matrix)
                for submodel in spec.submodels
                for joint in submodel.prior_correlations
            ),
            {
                labels[block.correlation[0]]: (block.eta, block.prior)
                for submodel in spec.submodels
                for block in submodel.covariances
                if block.correlation.size
            },
        )

    def without(self, labels: Collection[str]) -> Priors:
        """Leave some parameters to the user's priors and today's defaults."""
        return replace(self, margins={key: each for key, each in self.margins.items() if key not in labels})

    def put_into(self, spec: Spec) -> Spec:
        """Give them to the parameters of `spec` that have these labels."""
        held = np.array([label in self.margins for label in spec.position])
        if not held.any():
            return spec
        for block in (block for submodel in spec.submodels for block in submodel.covariances):
            members = np.append(block.sd, block.correlation)
            held[members] = held[members].all()  # One prior may cover the whole matrix.
        parameters = list(spec.parameters)
        for place in np.flatnonzero(held):
            prior, centred = self.margins[parameters[place].label]
            parameters[place] = replace(parameters[place], prior=prior, centred=centred)
        submodels = tuple(self._put_jointly(spec, submodel, held) for submodel in spec.submodels)
        return replace(spec, parameters=tuple(parameters), submodels=submodels)

    def _put_jointly(self, spec: Spec, submodel: SubModel, held: np.ndarray) -> SubModel:
        def with_prior(block: Covariance) -> Covariance:
            for place in block.correlation[held[block.correlation]]:
                if found := self.covariances.get(spec.parameters[place].label):
                    return replace(block, eta=found[0], prior=found[1])
            return block

        def with_priors(predictor: Predictor) -> Predictor:
            groups = (replace(each, blocks=tuple(map(with_prior, each.blocks))) for each in predictor.groups)
            return replace(predictor, groups=tuple(groups))

        joints = [
            (each.parameters, each.matrix, ~held[each.parameters]) for each in submodel.prior_correlations
        ]
        own = [place for place in submodel.parameters if held[place]]
        for labels, matrix in self.correlations:
            places = np.array([spec.position.get(label, -1) for label in labels])
            joints.append((places, matrix, np.isin(places, own)))
        residuals = submodel.residuals
        return replace(
            submodel,
            predictors=tuple(map(with_priors, submodel.predictors)),
            log_sigma=submodel.log_sigma and with_priors(submodel.log_sigma),
            residuals=residuals
            and replace(residuals, covariances=tuple(map(with_prior, residuals.covariances))),
            prior_correlations=tuple(
                PriorCorrelation(places[kept], matrix[np.ix_(kept, kept)])
                for places, matrix, kept in joints
                if kept.any()
            ),
        )


@dataclass(frozen=True, eq=False)
class Resolved:
    """Decisions to take as they stand. A saved model has them all; whatever is empty follows the defaults.

    Attributes
    ----------
    labels : tuple of str
        Those of its parameters, none of which is left out as an empty cell.
    constants : mapping
        The knots, means and SDs of the model of interest's transforms, as in `Definition.constants`.
    """

    labels: tuple[str, ...] = ()
    reading: Reading | None = None
    roles: Roles | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    priors: Priors = field(default_factory=Priors)
