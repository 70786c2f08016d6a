"""The correlation of a person's residuals in the model of interest."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from mnarformula.errors import MnarError, warn
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import level_label
from mnarformula.limits import MAX_CORRELATED
from mnarformula.spec.columns import Columns
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.labels import label_pairs
from mnarformula.spec.priors import ParameterTable
from mnarformula.spec.types import BY_WAVE, Covariance, Distribution, Parameter, Residuals
from mnarformula.spec.unstructured import correlation_default, covariance_default

_MOST_ARMS = 10


def correlated_residuals(
    model_frame: ModelFrame,
    register: ParameterTable,
    draft: Draft,
    columns: Columns,
    kind: str,
    by: str | None,
    sigma: Parameter,
) -> Residuals:
    """Add a `kind` of covariance for each level of `by`; `columns` are the mean's, and `sigma` is a scale's default."""
    _check_residuals(model_frame, draft, kind)
    names, arm_of_person = _arms(model_frame, draft, by)
    covariances = []
    for arm, name in enumerate(names.values() or [None]):
        if kind not in BY_WAVE:
            covariances.append(_one_correlation(model_frame, register, draft, kind))
            continue
        waves, suffix = [level_label(wave) for wave in model_frame.panel.waves], f", {name}" if by else ""
        sd = register.add([replace(sigma, label=f"sigma[{wave}{suffix}]") for wave in waves])
        if kind == "toeplitz":
            covariances.append(_toeplitz(model_frame, register, sd, suffix))
            continue
        pairs = [f"rho[{a}, {b}{suffix}]" for a, b in label_pairs(waves, "waves")]
        block = Covariance(sd, *register.add_correlations(pairs, "rho"))
        if pairs and register.chosen.isdisjoint(block.correlation):
            if register.chosen.isdisjoint(sd):
                default = covariance_default(model_frame, draft, columns, sigma.start, arm_of_person == arm)
                block = register.under_default(block, default)
            else:
                block = replace(block, prior=correlation_default(sd.size))
        covariances.append(block)
    arm_of_row = arm_of_person[model_frame.panel.person]
    return Residuals(
        kind, tuple(covariances), arm_of_row, arm_of_person, by, tuple(names), model_frame.wave_places()
    )


def _arms(model_frame: ModelFrame, draft: Draft, by: str | None) -> tuple[dict[float, str], np.ndarray]:
    """Name each value of `by`, and give each person's place among them."""
    panel = model_frame.panel
    arm_of_person = np.zeros(len(panel.people), dtype=int)
    if by is None:
        return {}, arm_of_person
    if Ref(by) not in draft.design.refs:
        raise MnarError(f"The residuals differ by {by!r}, so the formula must hold it too.")
    values, person, levels = (
        model_frame.values(by, draft.rows),
        panel.person[draft.rows],
        panel.variables[by].levels,
    )
    codes, arm = np.unique(values, return_inverse=True)
    arm_of_person[person] = arm
    if np.isnan(values).any() or (arm_of_person[person] != arm).any():
        raise MnarError(f"The residuals differ by {by!r}, so it needs one known value for each person.")
    if codes.size > _MOST_ARMS:
        raise MnarError(
            f"Residuals can differ between at most {_MOST_ARMS} groups, but {by!r} has {codes.size:,}."
        )
    return {
        code: level_label(code if levels is None else levels[int(code)]) for code in codes.tolist()
    }, arm_of_person


def _toeplitz(model_frame: ModelFrame, register: ParameterTable, sd: np.ndarray, suffix: str) -> Covariance:
    """Add a correlation for each distance between waves."""
    places = model_frame.wave_places()
    places = np.arange(sd.size) if places is None else places
    if np.ptp(places) >= MAX_CORRELATED:
        raise MnarError(f"Toeplitz residuals can span at most {MAX_CORRELATED} waves. Use ar1 residuals.")
    labels = [f"rho[lag {lag}{suffix}]" for lag in range(1, np.ptp(places) + 1)]
    lags = register.add([Parameter(label, "rho", None, "correlation") for label in labels])
    priors = [register.parameters[number].prior for number in lags]
    if len(priors) > 1 and any(prior is not None for prior in priors):
        fixed = all(isinstance(prior, float) for prior in priors)
        if not fixed or np.linalg.eigvalsh(linalg.toeplitz([1.0, *priors]))[0] <= 0:
            raise MnarError(
                "Toeplitz correlations constrain one another. Leave them all to the default prior, or fix them "
                "all at values that form a correlation matrix."
            )
    later, earlier = np.tril_indices(sd.size, -1)
    return Covariance(sd, lags[places[later] - places[earlier] - 1], lags=lags)


def _one_correlation(
    model_frame: ModelFrame, register: ParameterTable, draft: Draft, kind: str
) -> Covariance:
    panel, ledger = model_frame.panel, model_frame.ledger
    most = int(np.bincount(panel.person[draft.rows]).max())
    if most < 2:
        raise MnarError(f"No {ledger.id!r} has two rows, so residuals cannot be correlated.")
    lowest = -1.0 if kind == "ar1" else -1 / (most - 1)
    prior = Distribution("Uniform", (("lower", lowest), ("upper", 1.0)))
    rho = register.add([Parameter("rho", "rho", prior, "correlation", 0.3)])
    given = register.parameters[rho[0]]
    if isinstance(given.prior, float) and given.prior <= lowest:
        raise MnarError(f"With up to {most} rows a person, 'rho' must be above {lowest:.3g}.")
    return Covariance(np.zeros(0, dtype=int), rho)


def _check_residuals(model_frame: ModelFrame, draft: Draft, kind: str) -> None:
    ledger, family = model_frame.ledger, draft.family
    if not family.elliptical:
        raise MnarError(f"{kind} residuals need the gaussian, lognormal or t family, with the identity link.")
    if ledger.id is None or (kind != "cs" and ledger.time is None):
        raise MnarError(f"{kind} residuals are correlated within a person. Pass id= and time= as well.")
    if kind != "cs" and (off := model_frame.panel.wave[draft.rows] < 0).any():
        raise MnarError(
            f"{kind} residuals go by wave, but {model_frame.names(draft.rows).first(off)} lie outside `waves`. "
            "Add their times to `waves`, or use cs residuals or group terms."
        )
    if kind in BY_WAVE and draft.sigma is not None:
        raise MnarError(
            f"{kind.capitalize()} residuals have one sigma a wave, so they cannot have a formula for sigma."
        )
    own_intercepts = any(
        group.factor == (ledger.id,) and group.terms[0].name == "Intercept" for group in draft.design.groups
    )
    if kind != "ar1" and own_intercepts:
        warn(
            f"{kind} residuals already hold what (1|{ledger.id}) adds, so only the priors can divide the "
            "variance between them. Use one or the other."
        )
