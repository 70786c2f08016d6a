"""Copy reference with person effects: what a person's history says of them, had they been in that arm."""

from collections.abc import Callable

import numpy as np

from mnarformula.results.evaluate import Rows, group_factor
from mnarformula.results.residuals import Pattern
from mnarformula.spec.types import GroupEffects, Spec

_STEPS = 40


def person_groups(spec: Spec) -> list[GroupEffects]:
    """Find the groups of the model of interest that have exactly one level for each person."""
    rows, found = spec.interest.rows, []
    person = spec.panel.person[rows]
    same_person = np.diff(person) == 0
    for group in (group for each in spec.interest.predictors for group in each.groups):
        index = group.index[rows]
        if not np.diff(index)[same_person].any() and len(np.unique(index)) == len(np.unique(person)):
            found.append(group)
    return found


def effect_change(
    view: Rows,
    groups: list[GroupEffects],
    patterns: list[Pattern],
    gap: np.ndarray,
    excess: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give the change in each row's predictor from its person's effects, once their mean has moved by `gap`.

    `excess` is `gap` plus any amount by which the MAR imputation exceeded a response that is now known.
    For a normal response it has a closed form. Otherwise that form, for a normal stand-in, starts a short
    Metropolis run from the effects that were drawn under MAR.
    """
    submodel, change = view.spec.interest, np.zeros(view.shape)
    family, aux = submodel.family, view.aux(submodel)
    loadings = np.stack([column for group in groups for column in view.loadings(group)], axis=-2)
    if family.normal or submodel.residuals is not None:
        weight = np.broadcast_to(1 / aux["sigma"], view.shape)
    else:
        # A stand-in needs some value on the rows that it does not use.
        line = np.nan_to_num(submodel.to_line(view.response(submodel)))
        weight = np.broadcast_to(np.sqrt(family.working_response(line, aux)[1]), view.shape)
    for pattern in patterns:
        if not pattern.known.size:
            continue
        whiten = pattern.factors(submodel, view.state.parameters)[0]
        history = np.moveaxis(loadings[:, :, pattern.known], 1, 2)  # draws, people, effects, rows
        design = (history * weight[:, pattern.known][:, :, None]) @ whiten[:, None]
        covariance = np.linalg.inv(np.eye(design.shape[2]) + design @ design.mT)
        step = -np.matvec(covariance, np.matvec(design, (excess * weight)[:, pattern.known] @ whiten))
        if not family.normal:
            density = _log_density(view, groups, pattern, gap, history, whiten)
            step = _metropolis(density, step, np.linalg.cholesky(covariance), rng)
        for rows in (pattern.known, pattern.unknown):
            change[:, rows] = np.einsum("depr,dpe->dpr", loadings[:, :, rows], step)
    return change


def _log_density(
    view: Rows,
    groups: list[GroupEffects],
    pattern: Pattern,
    gap: np.ndarray,
    history: np.ndarray,
    whiten: np.ndarray,
) -> Callable[[np.ndarray], np.ndarray]:
    """Make the log posterior, under the moved mean, of a step in each person's standardised effects."""
    submodel, state = view.spec.interest, view.state
    past = Rows(view.spec, state, view.rows[pattern.known.ravel()])
    eta = past.eta(submodel)[0] + gap[:, pattern.known.ravel()]
    line, aux = submodel.to_line(past.response(submodel)), past.aux(submodel)
    shape = (len(eta), *pattern.known.shape)
    drawn = []
    for group in groups:
        index = group.index[view.rows[pattern.known[:, 0]]]
        effects = np.stack([state.effects[label][:, index] for label in group.labels], axis=-1)
        drawn.append(effects @ np.linalg.pinv(group_factor(group, state.parameters)).mT)
    start = np.concatenate(drawn, axis=-1)

    def density(step: np.ndarray) -> np.ndarray:
        moved = eta + np.einsum("dpe,dper->dpr", step, history).reshape(eta.shape)
        if submodel.residuals is None:
            likelihood = submodel.family.logp(line, [moved], aux).reshape(shape).sum(axis=-1)
        else:
            distance = np.square(((line - moved) / aux["sigma"]).reshape(shape) @ whiten).sum(axis=-1)
            likelihood = -0.5 * (aux["nu"] + shape[-1]) * np.log1p(distance / aux["nu"])
        return likelihood - 0.5 * np.square(start + step).sum(axis=-1)

    return density


def _metropolis(
    density: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    height = density(point)
    for _ in range(_STEPS * point.shape[-1]):
        proposal = point + (2.4 / np.sqrt(point.shape[-1])) * np.matvec(
            scale, rng.standard_normal(point.shape)
        )
        proposed = density(proposal)
        accept = proposed - height > -rng.standard_exponential(height.shape)
        point, height = np.where(accept[..., None], proposal, point), np.where(accept, proposed, height)
    return point
