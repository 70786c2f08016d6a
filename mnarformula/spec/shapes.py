"""Choose the scale, the errors and the range with which a measured covariate is modelled.

Scales are compared as Box and Cox did, by the likelihood of a regression, so that skew which the predictors
explain is not mistaken for the errors'. Missingness can distort the observed shape. So a model that is not
normal on its scale has a skew and a tail weight that the joint model estimates, from all the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import optimize, stats

from mnarformula.families.flexible import CensoredGaussian, SinhArcsinh, TwoPart
from mnarformula.families.links import LINKS
from mnarformula.formula.parser.tree import exact_number
from mnarformula.formula.response import Transform
from mnarformula.formula.transforms import Range
from mnarformula.spec.covariate_types import (
    ENOUGH_TO_TELL,
    bimodality,
    heaped_ends,
    recording_step,
    representative_values,
)
from mnarformula.spec.definition import CovariateModel
from mnarformula.spec.screening import Regression, fit_normal

# With fewer residual degrees of freedom, only the normal and the lognormal can be told apart.
_ENOUGH_FOR_A_SHAPE = 40
# What a constant or a parameter must add to the log likelihood: in all, and for each row.
_PRICE, _PRICE_PER_ROW = 2.5, 0.002
# In SDs, how far beyond the observed values a scale may end. A tail that only thins out fits none of these.
_MARGINS = (0.003, 0.01, 0.03, 0.1, 0.3)
# For the distances from a heap: where their scale turns logarithmic, in medians.
_TURNS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
# In SDs from the mean: a normal model would cross a bound that is this near, and never one that is this far.
_NEAR, _FAR = 3.0, 6.0
# In observed ranges beyond the observed values. It stops a long tail from giving wild imputations.
_FARTHEST = 4.0
# Shares and percentages stay below these, if a tenth of the values come at least this close.
_CEILINGS, _CLOSE_TO_CEILING = (1.0, 100.0), 0.4
# A heap that holds this share of the values may be more than the censored tail of the rest.
_LARGE_HEAP = 0.15
# In standard errors, the dip that shows two humps: among the values, and among their residuals.
_CLEAR_DIP, _RESIDUAL_DIP = 2.5, 1.5


@dataclass(frozen=True)
class _Scale:
    """A left side, with how many of its fitted constants need evidence, and whether it ends below and above."""

    left: str
    constants: int = 0
    ends: tuple[bool, bool] = (False, False)


@dataclass(frozen=True, eq=False)
class _Fitted:
    """A normal regression on one scale. `line`, `fitted` and `limits` are in units of its sigma."""

    scale: _Scale
    line: np.ndarray
    fitted: np.ndarray
    limits: tuple[float, float]
    log_jacobian: float

    def normal(self) -> float:
        """Give its log likelihood."""
        family = CensoredGaussian(LINKS["identity"], self.limits)
        return float(family.logp(self.line, [self.fitted], {"sigma": 1.0}).sum()) + self.log_jacobian

    def flexible(self) -> float:
        """Give the greatest log likelihood with sinh-arcsinh errors."""
        family = SinhArcsinh(LINKS["identity"], self.limits)

        def loss(point: np.ndarray) -> float:
            shift, slope, log_sigma, skew, log_weight = point
            aux = {"sigma": np.exp(log_sigma), "skew": skew, "tailweight": np.exp(log_weight)}
            return -float(family.logp(self.line, [shift + slope * self.fitted], aux).mean())

        bounds = [(-3, 3), (0, 2), (-4, 2), (-1.5, 1.5), (-1.2, 1.2)]
        best = optimize.minimize(loss, [0, 1, 0, 0, 0], method="SLSQP", bounds=bounds, tol=1e-5)
        return max(self.log_jacobian - np.nan_to_num(best.fun, nan=np.inf) * self.line.size, self.normal())


def choose_shape(
    text: str,
    seen: np.ndarray,
    sample: np.ndarray,
    regression: Regression,
    bind: Callable[[str], Transform],
    floor: float | None,
    bounds: tuple[float, float],
) -> CovariateModel:
    """Choose a family, a left side and a range for the variable that formulas write as `text`.

    Parameters
    ----------
    seen, sample : ndarray
        All its observed values, and those on the rows of `regression`.
    bind : callable
        Gives the transform of a left side.
    floor : float or None
        What it must not fall below, since a formula takes a log or a root of it.
    bounds : tuple of float
        The user's, infinite where there is none.
    """
    least, greatest = float(seen.min()), float(seen.max())
    floor = floor if floor is not None and floor <= least else None
    heaps = heaped_ends(seen)
    censored = (heaps[0] or least == bounds[0], heaps[1] or greatest == bounds[1])
    if seen.size < ENOUGH_TO_TELL and floor is None and not any(censored):
        # So few values can all be positive, or whole, by accident.
        return CovariateModel("gaussian", text, range=Range(*bounds))
    ends = Range(least, greatest, censored, recording_step(seen), least)
    if not any(censored) and _has_humps(sample, ends.step, regression):
        # No scale makes two humps normal, but an ordinal regression on narrow classes can take any shape.
        return CovariateModel("cumulative", text, values=representative_values(seen))
    heap_sizes = [np.count_nonzero(ends.side(seen) == side) for side in (-1, 1)]
    if max(heap_sizes) > _LARGE_HEAP * seen.size and seen.size - sum(heap_sizes) >= ENOUGH_TO_TELL:
        scale = _two_part_scale(text, seen, ends, int(np.argmax(heap_sizes)))
        held = _range(seen, ends, scale, floor, bounds, normal=False, logged=False)
        return CovariateModel(TwoPart.name, scale.left, range=held)
    price = max(_PRICE, _PRICE_PER_ROW * sample.size)

    def best_of(scales: Sequence[_Scale]) -> _Fitted:
        return max(_fit(scales, sample, ends, regression, bind), key=_Fitted.normal)

    origin = floor or 0.0
    identity, log = _Scale(text), _Scale(f"log({_minus(text, origin)})")
    costs = {identity: 0.0}
    if least > origin:
        # The log needs no evidence if the user takes it, or if a normal model would go below 0.
        costs[log] = 0.0 if seen.mean() < _NEAR * seen.std() else price
        if floor is not None:
            costs = {log: 0.0, identity: price}
    scale, flexible = next(iter(costs)), False
    if regression.degrees_of_freedom > 1 and regression.residuals(sample[:, None]).std() > 1e-7 * seen.std():
        fits = [best_of([each]) for each in costs]
        scores = {(fit.scale, False): fit.normal() - costs[fit.scale] for fit in fits}
        if regression.degrees_of_freedom >= _ENOUGH_FOR_A_SHAPE:
            scores |= {(fit.scale, True): fit.flexible() - costs[fit.scale] - 2 * price for fit in fits}
            if max(scores, key=scores.__getitem__)[1] or any(censored):
                for fit in map(best_of, _fitted_scales(text, seen, ends)):
                    scores[fit.scale, True] = fit.flexible() - (2 + 2 * fit.scale.constants) * price
        scale, flexible = max(scores, key=scores.__getitem__)

    plain = not flexible and not any(censored)
    held = _range(seen, ends, scale, floor, bounds, normal=plain and scale == identity, logged=scale == log)
    if plain and scale == log and not origin:
        return CovariateModel("lognormal", text, range=held)
    family = SinhArcsinh.name if flexible else "gaussian" if plain else CensoredGaussian.name
    return CovariateModel(family, scale.left, range=held)


def _two_part_scale(text: str, seen: np.ndarray, ends: Range, end: int) -> _Scale:
    """Take the log1p of the distance from the heap at one `end`, in the unit that leaves it least skewed."""
    distances = np.abs(seen[ends.side(seen) == 0] - (ends.low, ends.high)[end])
    units = np.median(distances) * np.array(_TURNS)
    unit = units[np.argmin(np.abs(stats.skew(np.log1p(distances[:, None] / units))))]
    distance = f"{exact_number(ends.high)} - {text}" if end else _minus(text, ends.low)
    return _Scale(f"log1p(({distance}) / {unit:.3g})")


def _has_humps(sample: np.ndarray, step: float, regression: Regression) -> bool:
    """Say whether the values have several humps that the predictors do not explain."""
    residuals = regression.residuals(sample[:, None])[:, 0]
    return bimodality(sample, step) > _CLEAR_DIP and bimodality(residuals) > _RESIDUAL_DIP


def _fit(
    scales: Sequence[_Scale],
    sample: np.ndarray,
    ends: Range,
    regression: Regression,
    bind: Callable[[str], Transform],
) -> Iterator[_Fitted]:
    transforms, side = [bind(scale.left) for scale in scales], ends.side(sample)
    lines = np.column_stack([transform.forward(sample) for transform in transforms])
    fit = fit_normal(regression, lines, side)
    for place, (scale, transform) in enumerate(zip(scales, transforms, strict=True)):
        centre, sigma = fit.fitted[:, place].mean(), fit.sigma[place]
        line, fitted = ((values[:, place] - centre) / sigma for values in (lines, fit.fitted))
        low, high = line[side < 0].max(initial=-np.inf), line[side > 0].min(initial=np.inf)
        log_jacobian = (transform.log_jacobian(sample[side == 0]) - np.log(sigma)).sum()
        yield _Fitted(scale, line, fitted, (low, high), float(log_jacobian))


def _fitted_scales(text: str, seen: np.ndarray, ends: Range) -> Iterator[list[_Scale]]:
    """Give each kind of scale that has constants, over a grid of them."""
    margins = np.unique(np.maximum(seen.std() * np.array(_MARGINS), ends.step / 2))
    lows = [_short(ends.low - margin, margin) for margin in margins]
    highs = [_short(ends.high + margin, margin) for margin in margins]
    # Johnson's system: bounded below, above, or on both sides.
    yield [_Scale(f"log({_minus(text, low)})", 1, (True, False)) for low in lows]
    yield [_Scale(f"I(-log({exact_number(high)} - {text}))", 1, (False, True)) for high in highs]
    yield [
        _Scale(f"logit(({_minus(text, low)}) / {high - low:.14g})", 2, (True, True))
        for low, high in product(lows, highs)
    ]
    yield from _heap_scales(text, seen, ends)


def _heap_scales(text: str, seen: np.ndarray, ends: Range) -> Iterator[list[_Scale]]:
    """Give, for each heap, scales that are linear near it and logarithmic far from it."""
    inside = np.median(seen[ends.side(seen) == 0])
    heaps = [
        ("log1p({})", _minus(text, ends.low), inside - ends.low),
        ("I(-log1p({}))", f"{exact_number(ends.high)} - {text}", ends.high - inside),
    ]
    for (outer, distance, median), censored in zip(heaps, ends.censored, strict=True):
        if censored:
            yield [_Scale(outer.format(f"({distance}) / {turn * median:.3g}")) for turn in _TURNS]


def _minus(text: str, number: float) -> str:
    return f"{text} {'-' if number > 0 else '+'} {exact_number(abs(number))}" if number else text


def _short(number: float, margin: float) -> float:
    """Round to the third digit of `margin`, so that a formula is easy to read."""
    return round(float(number), 2 - int(np.floor(np.log10(margin))))


def _range(
    seen: np.ndarray,
    ends: Range,
    scale: _Scale,
    floor: float | None,
    bounds: tuple[float, float],
    normal: bool,
    logged: bool,
) -> Range:
    """Find the values that imputations may take. A `normal` model keeps only the bounds that it could reach."""
    lows, highs = [], []
    for origin in {each for each in (0.0 if ends.low >= 0 else None, floor) if each is not None}:
        if not logged or origin != (floor or 0.0):
            lows.append((origin + ends.low) / 2)
        elif ends.step:
            lows.append(origin + min(ends.step / 2, ends.low - origin))
    if ends.low >= 0:
        top = np.quantile(seen, 0.9)
        highs += [each for each in _CEILINGS if ends.high <= each < top / _CLOSE_TO_CEILING]
    if not normal:
        lows += [] if logged else [ends.low - _FARTHEST * (ends.high - ends.low)]
        highs.append(ends.high + _FARTHEST * (ends.high - ends.low))
    elif floor is None:
        reach = _FAR * seen.std()
        lows, highs = ([end for end in side if abs(end - seen.mean()) < reach] for side in (lows, highs))
    low = ends.low if scale.ends[0] or ends.censored[0] else max([bounds[0], *lows])
    high = ends.high if scale.ends[1] or ends.censored[1] else min([bounds[1], *highs])
    return replace(ends, low=float(low), high=float(high))
