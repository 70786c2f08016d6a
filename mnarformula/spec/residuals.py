"""The correlation of a person's residuals in the model of interest."""

from dataclasses import replace
from typing import Literal, cast

import numpy as np

from mnarformula.errors import MnarError, warn
from mnarformula.formula.terms import level_label
from mnarformula.spec.columns import Columns
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.labels import label_pairs
from mnarformula.spec.priors import Register
from mnarformula.spec.types import Covariance, Distribution, Parameter, Residuals
from mnarformula.spec.unstructured import correlation_default, covariance_default


def correlated_residuals(
    model_frame: ModelFrame, register: Register, draft: Draft, columns: Columns, kind: str, sigma: Parameter
) -> Residuals:
    """Add a `kind` of correlation; `columns` are the mean's, and `sigma` is a scale's default."""
    panel, ledger = model_frame.panel, model_frame.ledger
    _check_residuals(model_frame, draft, kind)
    if kind == "unstructured":
        waves = [level_label(wave) for wave in panel.waves]
        sd = register.add([replace(sigma, label=f"sigma[{wave}]") for wave in waves])
        pairs = [f"rho[{a}, {b}]" for a, b in label_pairs(waves, "waves")]
        block = Covariance(sd, *register.add_correlations(pairs, "rho"))
        if not pairs or not register.chosen.isdisjoint(block.correlation):
            return Residuals("unstructured", block)
        if not register.chosen.isdisjoint(sd):
            return Residuals("unstructured", replace(block, prior=correlation_default(sd.size)))
        default = covariance_default(model_frame, draft, columns, sigma.start)
        return Residuals("unstructured", register.under_default(block, default))
    most = int(np.bincount(panel.person[draft.rows]).max())
    if most < 2:
        raise MnarError(f"No {ledger.id!r} has two rows, so residuals cannot be correlated.")
    lowest = -1.0 if kind == "ar1" else -1 / (most - 1)
    prior = Distribution("Uniform", (("lower", lowest), ("upper", 1.0)))
    rho = register.add([Parameter("rho", "rho", prior, "correlation", 0.3)])
    given = register.parameters[rho[0]]
    if isinstance(given.prior, float) and given.prior <= lowest:
        raise MnarError(f"With up to {most} rows a person, 'rho' must be above {lowest:.3g}.")
    return Residuals(cast(Literal["ar1", "cs"], kind), Covariance(np.zeros(0, dtype=int), rho))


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
    if kind == "unstructured" and draft.sigma is not None:
        raise MnarError(
            "Unstructured residuals have one sigma a wave, so they cannot have a formula for sigma."
        )
    own_intercepts = any(
        group.factor == (ledger.id,) and group.terms[0].name == "Intercept" for group in draft.design.groups
    )
    if kind != "ar1" and own_intercepts:
        warn(
            f"{kind} residuals already hold what (1|{ledger.id}) adds, so only the priors can divide the "
            "variance between them. Use one or the other."
        )
