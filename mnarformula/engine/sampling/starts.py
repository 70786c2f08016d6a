"""Starts for the search for modes that owe nothing to least squares, or to each other."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from mnarformula.engine.likelihood.gaussian import family_parameters
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.laplace import two_sided
from mnarformula.formula.refs import Ref
from mnarformula.spec.types import SubModel

# Coordinates are in units of a large change, so this is well beyond most effects.
_FAR = 1.5
# With a fifth of the rows astray and five columns, one subset in ten is clean.
_MOST_SUBSETS, _SUBSET_ROWS, _SUBSET_WORK = 40, 400, 2e7
_REWEIGHTINGS, _MOST_SUBSET_STARTS = 8, 3


class Start(NamedTuple):
    """A point, and the coordinates to hold there until the others have settled around them."""

    point: np.ndarray
    held: np.ndarray


def sign_starts(target: Target, base: np.ndarray, found: np.ndarray) -> Iterator[Start]:
    """Move the deltas and skewness parameters from `base` to the signs that the mode `found` does not have."""
    places, zeros, _ = two_sided(target.factors.spec)
    if places.size <= 3:
        patterns = np.array(list(product((1.0, -1.0), repeat=places.size)))
    else:
        patterns = np.vstack([np.ones(places.size), np.eye(places.size)])
        patterns = np.vstack([patterns, -patterns])
    for signs in patterns:
        if ((found[places] - zeros) * signs < 0).any():
            point = base.copy()
            point[places[signs != 0]] = (zeros + _FAR * signs)[signs != 0]
            yield Start(point, places[signs != 0])


def random_starts(target: Target, rng: np.random.Generator) -> Iterator[Start]:
    """Scatter the parameters about their first guesses, without end, in opposite pairs.

    The coefficients of values that are often missing go furthest, since the missing values can follow them.
    """
    factors, spec = target.factors, target.factors.spec
    width, often_missing = np.ones(len(spec.parameters)), np.zeros(len(spec.parameters), bool)
    for submodel, span in factors.span.items():
        rows = factors.row[span]
        for predictor in submodel.all_predictors:
            width[predictor.coefficients] = 1 / np.sqrt(max(predictor.coefficients.size, 1))
            for term, columns in factors.terms(predictor):
                gaps = np.any([factors.unknowns.find(ref, rows) >= 0 for ref in term.refs], axis=0)
                if np.mean(gaps) > 0.2:
                    often_missing[predictor.coefficients[columns]] = True
    free = np.array([not parameter.fixed for parameter in spec.parameters])
    positive = np.array([parameter.domain == "positive" for parameter in spec.parameters])[free]
    width = np.where(often_missing, _FAR, width)[free]
    while True:
        step = width * rng.standard_normal(width.size)
        for sign in (1, -1):
            # The first guess at a scale explains nothing, so any mode has a smaller one.
            parameters = np.where(positive, -np.abs(step), sign * step)
            yield Start(
                np.append(parameters, np.zeros(target.input_ids.size)), np.flatnonzero(often_missing[free])
            )


def subset_starts(target: Target, rng: np.random.Generator) -> Iterator[Start]:
    """Fit each regression with errors other than normal ones to small subsets of its rows, and keep the best fits.

    Least squares bends towards a cluster of outliers, and t errors can then stay there. Some subset avoids them.
    """
    spec, coordinates = target.factors.spec, target.coordinates
    assert coordinates is not None
    guess = target.natural(np.zeros((1, target.size)), inputs=False)[0]
    for submodel in target.factors.span:
        places = submodel.predictors[0].coefficients
        free = np.array([not spec.parameters[place].fixed for place in places], bool)
        if submodel.family.support != "real" or submodel.family.normal or not free.any():
            continue
        for coefficients in _resistant_fits(*_regression(target, submodel, guess, free), rng):
            parameters = guess.copy()
            parameters[places[free]] = coefficients
            # A prior with bounds may rule a coefficient out, which then stays at its guess.
            point = np.nan_to_num(coordinates.of(parameters), posinf=0.0, neginf=0.0)
            yield Start(
                np.append(point, np.zeros(target.input_ids.size)),
                np.searchsorted(coordinates.free, places[free]),
            )


def _regression(
    target: Target, submodel: SubModel, guess: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the `free` columns, and the response on the predictor's scale, on complete rows if there are enough."""
    factors, predictor, span = target.factors, submodel.predictors[0], target.factors.span[submodel]
    used = factors.response[span] < 0
    complete = ~(factors.reads[span] @ ~factors.unknowns.is_effect)
    used = complete if complete.sum() > 3 * free.sum() else used
    rows, matrix = factors.row[span][used], factors.typical_design(submodel, predictor)[used]
    aux = {"sigma": 1.0, **family_parameters(submodel, guess, rows, factors.panel.wave)}
    response = submodel.family.working_response(
        submodel.to_line(factors.panel.read(Ref(submodel.response), rows)), aux
    )[0]
    common, offsets = matrix[:, : free.size], matrix[:, free.size :].sum(axis=1)
    return common[:, free], response - offsets - common[:, ~free] @ guess[predictor.coefficients[~free]]


def _resistant_fits(design: np.ndarray, response: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Reweight fits to random subsets as if the errors were Cauchy; give the distinct ones with least residuals."""
    rows = rng.permutation(response.size)[: max(_SUBSET_ROWS, 10 * design.shape[1])]
    if not rows.size:
        return []
    units = np.linalg.norm(design[rows], axis=0) + 1e-300
    design, response, width = design[rows] / units, response[rows], design.shape[1]
    subsets = int(np.clip(_SUBSET_WORK / (rows.size * width**2), 2, _MOST_SUBSETS))
    weights = rng.permuted(np.tile(np.arange(rows.size) < 2 * width, (subsets, 1)), axis=1) * 1.0
    for _ in range(_REWEIGHTINGS):
        weighted = design.T * weights[:, None, :]
        # The ridge is for columns that a subset cannot tell apart.
        fits = np.linalg.solve(weighted @ design + 1e-12 * np.eye(width), (weighted @ response)[..., None])[
            ..., 0
        ]
        residuals = response - fits @ design.T
        # Below the median, so that a fit to just under half of the rows can compete.
        scales = np.quantile(np.abs(residuals), 0.4, axis=1) + 1e-300
        weights = 1 / (1 + np.square(residuals / scales[:, None]))
    kept: list[int] = []
    for best in np.argsort(scales):
        distinct = all(
            np.median(np.abs(residuals[best] - residuals[other])) > 2 * scales[other] for other in kept
        )
        if distinct and scales[best] < 3 * scales.min():
            kept.append(best)
    return list(fits[kept[:_MOST_SUBSET_STARTS]] / units)
