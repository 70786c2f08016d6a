"""Climb to a peak of the posterior, and measure its curvature."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import numpy as np
from scipy import optimize, special

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.plan import shared_unknowns
from mnarformula.engine.quadrature.rules import Placement
from mnarformula.engine.threads import Work
from mnarformula.spec.types import Spec

# Up to this many inputs join the parameters in the dense part of the metric.
DENSE_INPUTS = 80
# Coordinates have priors of about unit scale, so nothing is much flatter than this.
_LEAST_CURVATURE = 0.04
# Two peaks fewer than this many posterior SDs apart are one.
SAME_MODE = 2.0
# A climb that has sunk this far below its best, as the nodes moved, goes back there.
_LOST_GROUND = 3.0
# How steeply a climb is held back, once a delta has moved by more than a unit.
_WALL = 1e3
# Averaging gives up beyond this change of scale, and stops below this squared change of the approximation.
_MOST_RESCALING, _SETTLED = 3.0, 0.2


@dataclass(frozen=True, eq=False)
class Metric:
    """A linear map from roughly standard normal variables: a matrix on the `dense` coordinates, 1 on the others."""

    dense: np.ndarray
    root: np.ndarray

    def forward(self, y: np.ndarray) -> np.ndarray:
        """Map a standardised step to the target's coordinates."""
        return self._times(y, self.root.T)

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        """Map a gradient to the standardised coordinates."""
        return self._times(gradient, self.root)

    def standardise(self, step: np.ndarray) -> np.ndarray:
        """Undo `forward`."""
        return self._times(step, self._inverse.T)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    def _times(self, vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        if self.dense.size == vectors.shape[-1]:
            return vectors @ matrix
        result = vectors.copy()
        result[..., self.dense] = vectors[..., self.dense] @ matrix
        return result

    def holding(self, places: np.ndarray) -> "Metric":
        """Condition on the dense coordinates at `places`, which then cannot move."""
        held = np.linalg.qr(self.root[places].T)[0]
        return Metric(self.dense, self.root - self.root @ held @ held.T)


@dataclass(frozen=True, eq=False)
class Mode:
    """A peak, the normal approximation there, and the nodes that suit it."""

    point: np.ndarray
    logp: float
    metric: Metric
    placement: Placement

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the mass around it, up to a constant."""
        return self.logp + np.linalg.slogdet(self.metric.root)[1]

    @property
    def complete(self) -> bool:
        """Whether the approximation covers every coordinate, so that `log_mass` means something."""
        return self.metric.dense.size == self.point.size

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Measure how far points lie, in posterior SDs of the dense coordinates."""
        return np.linalg.norm(self.metric.standardise(points - self.point)[..., self.metric.dense], axis=-1)


def typical_draws(
    target: Target, modes: list[Mode], count: int, rng: np.random.Generator, width: float = 1.0
) -> np.ndarray:
    """Draw from each mode's normal approximation, `width` times as wide, drawing in any point that lies too low."""
    owners = [mode for mode, _ in zip(cycle(modes), range(count))]
    centres = np.array([mode.point for mode in owners])
    steps = width * np.array([mode.metric.forward(rng.standard_normal(target.size)) for mode in owners])
    lowest = target.values(centres) - 2 * target.size - 10
    for _ in range(5):
        if not (low := target.values(centres + steps) < lowest).any():
            break
        steps[low] *= 0.4
    return centres + steps


def masses(modes: list[Mode]) -> np.ndarray:
    """Estimate each mode's share of the posterior."""
    return special.softmax([mode.log_mass for mode in modes])


def dense_coordinates(target: Target) -> np.ndarray:
    """Choose the parameters, with all the inputs if they are few, or else those that people share."""
    inputs = np.arange(target.input_ids.size)
    if inputs.size > DENSE_INPUTS:
        inputs = inputs[shared_unknowns(target.factors)[target.input_ids]]
    return np.append(
        np.arange(target.n_parameters),
        target.n_parameters + inputs[: inputs.size * (inputs.size <= DENSE_INPUTS)],
    )


def hessian(target: Target, point: np.ndarray, dense: np.ndarray, work: Work) -> np.ndarray:
    """Give minus the Hessian of the dense coordinates, by differences of gradients."""
    step, points = 1e-6, np.tile(point, (dense.size + 1, 1))
    points[np.arange(dense.size), dense] += step
    gradients = work.gradients(target, points)[:, dense]
    slopes = np.nan_to_num((gradients[-1] - gradients[:-1]) / step, posinf=0.0, neginf=0.0)
    return 0.5 * (slopes + slopes.T)


def covariance_root(precision: np.ndarray) -> np.ndarray:
    """Give a square root of the inverse, treating negative curvature as positive."""
    values, vectors = np.linalg.eigh(precision)
    return vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))


def curvature(target: Target, point: np.ndarray, dense: np.ndarray, work: Work) -> Metric:
    """Make a metric from the Hessian."""
    return Metric(dense, covariance_root(hessian(target, point, dense, work)))


def ascend(
    target: Target,
    point: np.ndarray,
    metric: Metric,
    iterations: int,
    precision: float,
    known: tuple[Mode, ...] = (),
) -> tuple[np.ndarray, float]:
    """Climb with the nodes as they are, or until at a `known` mode; give the new point, and how much higher it is."""
    start = target.values(point[None])[0]
    fenced = two_sided(target.factors.spec)[0]

    def descent(y: np.ndarray) -> tuple[float, np.ndarray]:
        step = metric.forward(y)
        values, gradients = target.gradients((point + step)[None])
        # Far from where its nodes were placed a rule is wrong, and a long step could also leap a valley.
        beyond = step[fenced] - np.clip(step[fenced], -1.0, 1.0)
        values[0] -= 0.5 * _WALL * beyond @ beyond
        gradients[0, fenced] -= _WALL * beyond
        if np.isfinite(values[0] + gradients.sum()):
            return start - values[0], -metric.backward(gradients[0])
        # A steep bowl, from which the line search steps back.
        return 1e3 * (1 + y @ y), 2e3 * y

    def stop_if_known(y: np.ndarray) -> None:
        if _is_known(point + metric.forward(y), known):
            raise StopIteration

    options = {"maxiter": iterations, "gtol": precision, "ftol": 0.0, "maxcor": 20}
    result = optimize.minimize(
        descent,
        np.zeros(point.size),
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_known if known else None,
        options=options,
    )
    return point + metric.forward(result.x), -result.fun


def _is_known(point: np.ndarray, modes: tuple[Mode, ...]) -> bool:
    return any(mode.distance(point) < SAME_MODE for mode in modes)


def climb(
    target: Target, point: np.ndarray, work: Work, metric: Metric | None = None, known: tuple[Mode, ...] = ()
) -> Mode | None:
    """Climb to a mode, moving the nodes along. Give None on reaching a `known` one, or if the density is undefined."""
    dense = dense_coordinates(target) if metric is None else metric.dense
    highest = -np.inf
    for attempt in range(20):
        before, target = target.placement, target.adapted(point[None], tolerance=0.5)
        if not np.isfinite(height := target.values(point[None])[0]):
            return None
        if height > highest:
            highest, best = height, (point, target)
        elif height < highest - _LOST_GROUND:
            # In very heavy tails the nodes can run away from the mass, and the climb would follow their errors.
            (point, target), gain = best, np.inf
            break
        current = curvature(target, point, dense, work) if metric is None or attempt else metric
        point, gain = ascend(target, point, current, min(25 + 15 * attempt, 100), 0.02, known)
        if _is_known(point, known):
            return None
        if gain < 0.3 and attempt and before.distance(target.placement) < 1.0:
            break
    return Mode(
        point,
        target.values(point[None])[0],
        curvature(target, point, dense, work) if gain > 0.02 else current,
        target.placement,
    )


def averaged(target: Target, mode: Mode, rng: np.random.Generator, work: Work) -> Mode:
    """Fit the normal approximation to the mean slope and curvature around a mode, in place of those at its peak.

    In many dimensions a posterior's bulk lies well off its peak, and gradients find it far sooner than weights do.
    """
    size = mode.point.size
    for sets in (1, 2, 2, 2):
        axes = np.vstack([np.linalg.qr(rng.standard_normal((size, size)))[0] for _ in range(sets)])
        steps = np.sqrt(size) * np.vstack([axes, -axes])
        slopes = mode.metric.backward(work.gradients(target, mode.point + mode.metric.forward(steps)))
        precision = -(steps.T @ slopes + slopes.T @ steps) / (2 * len(steps))
        if not np.isfinite(precision).all():
            break
        root = covariance_root(precision)
        # Far from normal, a mean slope or curvature can point anywhere.
        rescaling = np.log(np.linalg.norm(root, axis=0))
        if np.abs(rescaling).max() > np.log(_MOST_RESCALING):
            break
        shift, metric = root.T @ slopes.mean(axis=0), Metric(mode.metric.dense, mode.metric.root @ root)
        mode = replace(mode, point=mode.point + metric.forward(shift), metric=metric)
        if shift @ shift + rescaling @ rescaling < _SETTLED:
            break
    return mode


def settled(target: Target, parameters: np.ndarray, work: Work) -> Mode:
    """Hold the parameters' coordinates, and let the inputs find their most probable values."""
    point, dense = np.append(parameters, np.zeros(target.input_ids.size)), dense_coordinates(target)
    target = target.adapted(point[None])
    point = ascend(target, point, Metric(dense, np.diag(dense >= parameters.size) * 1.0), 30, 0.1)[0]
    return Mode(point, target.values(point[None])[0], curvature(target, point, dense, work), target.placement)


def two_sided(spec: Spec) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the coordinates whose sign can tell modes apart, where each is 0, and which of them are deltas."""
    free = [parameter for parameter in spec.parameters if not parameter.fixed]
    shapes = {
        spec.parameters[places[0]].label
        for sub in spec.submodels
        for name, places in sub.auxiliary.items()
        if name != "threshold"
    }
    found = [
        (place, -parameter.start / parameter.unit, parameter.label in spec.deltas)
        for place, parameter in enumerate(free)
        if parameter.label in spec.deltas or (parameter.label in shapes and parameter.domain == "real")
    ]
    places, zeros, deltas = np.array(found).reshape(-1, 3).T
    return places.astype(int), zeros, deltas > 0


def ascend_holding(target: Target, point: np.ndarray, metric: Metric, places: np.ndarray) -> np.ndarray:
    """Let the other coordinates settle around those at `places`, which would otherwise slide straight back."""
    if not np.isfinite(target.values(point[None])[0]):
        return point
    return ascend(target, point, metric.holding(places), 20, 0.5)[0]
