"""LOO and DIC on the observed-data likelihood, with one unit a person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import expit, log_expit, logsumexp

from mnarformula.engine.bridge_sampling import bridge
from mnarformula.engine.conditional.pointwise import affordable_refits, held_out_likelihood, log_likelihood
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError, warn
from mnarformula.results.evaluate import Rows
from mnarformula.results.latent_draws import states, thinned
from mnarformula.spec.survey import refuse_design
from mnarformula.spec.types import Role, Spec
from mnarformula.wording import listing

type Roles = tuple[Role, ...]

FEWEST_DRAWS = 25  # to which a Pareto tail can be fitted
MOST_REFITS = 10
# The variance of a bridged log density is at most about the inverse of the overlap, in draws.
LEAST_OVERLAP = 10

VALUES: Roles = ("covariate", "interest", "auxiliary")
JOINT: Roles = (*VALUES, "missingness")
# Each part is the density of the data of the first roles, given those of the second. Auxiliary variables
# count with the response, since without them the observed responses are a selected sample.
PARTS: dict[str, tuple[Roles, Roles]] = {
    "joint": (JOINT, ()),
    "response": (VALUES, ("covariate",)),
    "missingness": (JOINT, VALUES),
}


def roles_of(spec: Spec, part: str) -> tuple[Roles, Roles]:
    """Give the roles that a part covers and those that it conditions on, as far as the model has them."""
    refuse_design(
        spec,
        "LOO and DIC take people as independent and equally weighted, and so",
        "Compare the fits' estimates instead.",
    )
    if not isinstance(part, str) or part not in PARTS:
        raise MnarError(f"`part` must be one of {list(PARTS)}, not {part!r}.")
    present = {submodel.role for submodel in spec.submodels}
    if part == "missingness" and part not in present:
        raise MnarError("This model has no missingness formula, so it has no missingness part.")
    covered, given = (tuple(role for role in roles if role in present) for roles in PARTS[part])
    return covered, given


def own_people(spec: Spec) -> np.ndarray:
    """Find the people of this study, as opposed to those of `extra_data`."""
    return np.unique(spec.panel.person[~spec.panel.external])


def loo(spec: Spec, posterior: Posterior, part: str = "joint", refit: int | None = None) -> ELPDDataLOO:
    """Estimate how well each person's data are predicted from everyone else's; see `Fit.loo`."""
    covered, given = roles_of(spec, part)
    everything, _ = roles_of(spec, "joint")
    people = own_people(spec)
    draws = thinned(posterior, len(people))
    if draws.size < FEWEST_DRAWS:
        raise MnarError(
            f"LOO needs at least {FEWEST_DRAWS} draws, but this fit has {draws.size}. Raise `draws`."
        )
    parts = list(dict.fromkeys(roles for roles in (everything, covered, given) if roles))
    pointwise = [log_likelihood(spec, posterior, draws.ravel(), roles).T[people] for roles in parts]

    def score(weights: np.ndarray | float, own: Sequence[np.ndarray]) -> float:
        totals = {roles: logsumexp(weights + each) for roles, each in zip(parts, own, strict=True)}
        return totals[covered] - totals.get(given, 0.0)

    left_out, within, shapes = np.zeros((3, len(people)))
    for place, own in enumerate(zip(*pointwise, strict=True)):
        # Whatever the part, the whole person is left out, so that the parts add up.
        weights, shapes[place] = _leave_out(own[0])
        left_out[place], within[place] = score(weights, own), score(-np.log(draws.size), own)

    good_k, influence = min(1 - 1 / np.log10(draws.size), 0.7), shapes.copy()
    flagged = np.argsort(-shapes)[: np.count_nonzero(shapes > good_k)]
    if refit is None and flagged.size:
        refit = min(affordable_refits(spec, posterior), MOST_REFITS)
    for place in flagged[:refit]:
        held_out = held_out_likelihood(spec, posterior, people[place], parts)
        if held_out is not None and (pooled := _bridge(pointwise[0][place], held_out[0])) is not None:
            both = [np.append(old[place], new) for old, new in zip(pointwise, held_out, strict=True)]
            left_out[place], shapes[place] = score(pooled, both), 0.0

    labels = spec.panel.people[people]
    doubtful = labels[shapes > good_k]
    if doubtful.size:
        untried = flagged.size > (refit or 0)
        remedy = f" `loo(refit={flagged.size})` fits again without each in turn."
        warn(
            f"LOO is unreliable for {doubtful.size} of {len(people)} people, such as "
            f"{listing(doubtful[:5].tolist())}: their Pareto k is above {good_k:.2f}, so the fit leans heavily "
            f"on them. Check their data, or try heavier-tailed errors.{remedy if untried else ''}"
        )
    return ELPDDataLOO(
        elpd=float(left_out.sum()),
        se=float(np.sqrt(len(people) * left_out.var())),
        p=float((within - left_out).sum()),
        n_samples=draws.size,
        n_data_points=len(people),
        scale="log",
        warning=bool(doubtful.size),
        good_k=good_k,
        elpd_i=xr.DataArray(left_out, coords={"person": labels}, dims="person"),
        pareto_k=xr.DataArray(shapes, coords={"person": labels}, dims="person"),
        influence_pareto_k=xr.DataArray(influence, coords={"person": labels}, dims="person"),
    )


def _leave_out(pointwise: np.ndarray) -> tuple[np.ndarray, float]:
    """Give the normalised log weights that remove one person from the posterior, and their Pareto k."""
    if np.ptp(pointwise) < 1e-6:
        # Nothing of this person was observed, so there is no tail to smooth.
        return np.full(pointwise.size, -np.log(pointwise.size)), 0.0
    # ArviZ takes the log-likelihood, and negates it itself.
    weights, shape = array_stats.psislw(pointwise)
    return weights, np.inf if np.isnan(shape) else float(shape)


def _bridge(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray | None:
    """Weigh the draws of a fit and of a refit together, as draws of the refit; None if they barely overlap.

    The arguments are the left-out person's log likelihood at each. The refit alone seldom visits the
    parameters that explain an outlier, and the fit seldom leaves them (Meng and Wong's bridge sampling).
    """
    if np.isnan(fitted).any() or np.isnan(held_out).any():
        return None
    _, log_odds = bridge(fitted, held_out)
    if expit(log_odds) @ expit(-log_odds) < LEAST_OVERLAP:
        return None
    return log_expit(log_odds) - np.log(held_out.size)


def dic(spec: Spec, posterior: Posterior, part: str = "joint", imputed: bool = False) -> pd.Series:
    """Compute the deviance information criterion; see `Fit.dic`."""
    covered, given = roles_of(spec, part)
    people = own_people(spec)
    draws = thinned(posterior, len(people)).ravel()
    if imputed and part != "missingness":
        raise MnarError(
            'Only part="missingness" can be conditional: imputed values are not data by which to judge the '
            "model that imputed them."
        )
    if imputed:
        mean, at_mean = _conditional_deviances(spec, posterior, draws)
    else:
        mean = at_mean = 0.0
        for roles, factor in ((covered, -2), (given, 2)):
            if roles:
                mean += factor * log_likelihood(spec, posterior, draws, roles).mean(axis=0)[people].sum()
                at_mean += factor * log_likelihood(spec, posterior, draws, roles, at="mean")[0, people].sum()
    if mean - at_mean < -0.5:
        warn(
            f"The effective number of parameters is negative ({mean - at_mean:.1f}), so the posterior mean "
            "describes this posterior badly and DIC is unreliable. Use `loo()`."
        )
    return pd.Series(
        {
            "dic": 2 * mean - at_mean,
            "p_d": mean - at_mean,
            "mean_deviance": mean,
            "deviance_at_mean": at_mean,
        },
        name=part,
    )


def _conditional_deviances(spec: Spec, posterior: Posterior, draws: np.ndarray) -> tuple[float, float]:
    """Score the indicators given the imputed values: on average, and at their mean linear predictors."""
    submodels = spec.missingness
    indicators = [spec.responses(each) for each in submodels]
    mean_etas = [np.zeros((len(each.predictors), len(each.rows))) for each in submodels]
    mean = 0.0
    for state in states(spec, posterior, draws, "deviance"):
        for submodel, indicator, mean_eta in zip(submodels, indicators, mean_etas, strict=True):
            eta = Rows(spec, state, submodel.rows).eta(submodel)
            mean -= 2 * submodel.family.logp(indicator, eta, {}).sum() / len(draws)
            mean_eta += np.sum(eta, axis=1) / len(draws)
    at_mean = -2 * sum(
        submodel.family.logp(indicator, list(mean_eta), {}).sum()
        for submodel, indicator, mean_eta in zip(submodels, indicators, mean_etas, strict=True)
    )
    return float(mean), float(at_mean)
