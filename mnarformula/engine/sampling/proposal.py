"""A mixture of skewed, heavy-tailed components: one for each mode, and more where those fall short."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from mnarformula.engine.sampling.laplace import Mode, masses

# A share of the points comes from a t distribution, which keeps the weights bounded.
_HEAVY_SHARE, _HEAVY_DF = 0.15, 6.0
# A point with less than this share of the mean weight is left out of a fit.
_NEGLIGIBLE = 0.02


def _bend(x: np.ndarray, power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply Yeo and Johnson's transform; give it and its log slope."""
    side, size = np.where(x >= 0, power, 2 - power), np.log1p(np.abs(x))
    return np.sign(x) * np.expm1(side * size) / side, (side - 1) * size


def _unbend(y: np.ndarray, power: np.ndarray) -> np.ndarray:
    side = np.where(y >= 0, power, 2 - power)
    return np.sign(y) * np.expm1(np.log1p(side * np.abs(y)) / side)


@dataclass(frozen=True, eq=False)
class _Component:
    """After each coordinate is standardised and bent, they are jointly normal with this `mean` and `root`."""

    centre: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        widths = np.where(
            rng.random(count) < _HEAVY_SHARE, np.sqrt(_HEAVY_DF / rng.chisquare(_HEAVY_DF, count)), 1
        )
        bent = self.mean + widths[:, None] * rng.standard_normal((count, self.mean.size)) @ self.root.T
        return self.centre + self.scale * _unbend(bent, self.power)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self.root).T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        bent, log_slope = (points - self.centre) / self.scale, np.zeros(len(points))
        if (skewed := self.power != 1).any():
            bent[:, skewed], log_slopes = _bend(bent[:, skewed], self.power[skewed])
            log_slope = log_slopes.sum(axis=1)
        standard = (bent - self.mean) @ self._whitening
        squares, half = np.einsum("ij,ij->i", standard, standard), self.mean.size / 2
        normal = -0.5 * squares - half * np.log(2 * np.pi)
        heavy = (
            special.gammaln(_HEAVY_DF / 2 + half)
            - special.gammaln(_HEAVY_DF / 2)
            - half * np.log(np.pi * _HEAVY_DF)
        )
        heavy = heavy - (_HEAVY_DF / 2 + half) * np.log1p(squares / _HEAVY_DF)
        mixed = np.logaddexp(np.log1p(-_HEAVY_SHARE) + normal, np.log(_HEAVY_SHARE) + heavy)
        return mixed + log_slope - np.log(self.scale).sum() - np.linalg.slogdet(self.root)[1]

    def fitted(self, points: np.ndarray, weights: np.ndarray, fewest: float = 0.0) -> "_Component":
        """Fit to weighted points, keeping what the present fit has where they cannot tell better."""
        heavy = weights > _NEGLIGIBLE * weights.mean()
        points, weights = points[heavy], weights[heavy] / weights[heavy].sum()
        size, dimension = 1 / (weights @ weights), self.mean.size
        if size < fewest:
            return self
        trust = size / (size + 5)
        centre = self.centre + trust * (weights @ points - self.centre)
        scale = np.sqrt(trust * weights @ np.square(points - centre) + (1 - trust) * self.scale**2)
        standard = (points - centre) / scale
        skewness = _beyond_noise(weights @ (standard * standard * standard), np.sqrt(6 / size))
        power = 1 - 0.7 * np.tanh(0.75 * skewness)
        bent = _bend(standard, power)[0]
        mean = weights @ bent
        covariance = (weights * (bent - mean).T) @ (bent - mean)
        # Start from the present correlations, and move only in directions where the points clearly differ.
        sd = np.sqrt(trust * np.diag(covariance) + 1 - trust)
        root = self.root * (sd / np.linalg.norm(self.root, axis=1))[:, None]
        inverse = np.linalg.inv(root)
        values, vectors = np.linalg.eigh(inverse @ covariance @ inverse.T)
        values = np.maximum(1 + _beyond_noise(values - 1, 2 * np.sqrt(dimension / size)), 0.2)
        return _Component(centre, scale, power, mean, root @ (vectors * np.sqrt(values)))


def _beyond_noise(estimate: np.ndarray, noise: float) -> np.ndarray:
    return np.sign(estimate) * np.sqrt(np.maximum(estimate**2 - noise**2, 0))


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture of components, with their `shares`."""

    components: tuple[_Component, ...]
    shares: np.ndarray

    @classmethod
    def around(cls, modes: list[Mode]) -> "Proposal":
        """Start from the normal approximation at each mode."""
        components = []
        for mode in modes:
            scale, ones = np.linalg.norm(mode.metric.root, axis=1), np.ones(mode.point.size)
            components.append(
                _Component(mode.point, scale, ones, 0 * ones, mode.metric.root / scale[:, None])
            )
        return cls(tuple(components), _evened(np.sqrt(masses(modes))))

    @classmethod
    def summed(cls, proposals: Sequence["Proposal"]) -> "Proposal":
        """Add up the densities of some proposals, counting a component that they share once."""
        shares: defaultdict[_Component, float] = defaultdict(float)
        for proposal in proposals:
            for component, share in zip(proposal.components, proposal.shares, strict=True):
                shares[component] += share
        return cls(tuple(shares), np.array(list(shares.values())))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw independent points."""
        counts = rng.multinomial(count, self.shares)
        return rng.permutation(
            np.vstack([c.draw(n, rng) for c, n in zip(self.components, counts, strict=True)])
        )

    def _log_parts(self, points: np.ndarray) -> np.ndarray:
        return (
            np.array([component.log_density(points) for component in self.components])
            + np.log(self.shares)[:, None]
        )

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Give the normalised log density."""
        return special.logsumexp(self._log_parts(points), axis=0)

    def fitted(self, points: np.ndarray, weights: np.ndarray) -> "Proposal":
        """Take one step of EM towards weighted points."""
        matter = weights > _NEGLIGIBLE * weights.mean()
        points, weights = points[matter], weights[matter]
        parts = special.softmax(self._log_parts(points), axis=0) * weights + 1e-300
        # A lone component must move; one of several is better left alone than fitted to a handful of points.
        fewest = 6 * points.shape[1] * (len(self.components) > 1)
        components = (
            component.fitted(points, part, fewest)
            for component, part in zip(self.components, parts, strict=True)
        )
        return Proposal(tuple(components), _evened(parts.sum(axis=1)))

    def grown(self, points: np.ndarray, weights: np.ndarray, excess: np.ndarray) -> "Proposal":
        """Add a component where the target's log density most exceeds this one's, as `excess` says."""
        worst = np.argsort(-(excess + np.log(weights + 1e-300)))[: max(len(points) // 20, 2)]
        parent = self.components[int(np.argmax(self._log_parts(points[worst[:1]])))]
        # Only the side on which the very worst point lies: one component cannot mend two tails.
        steps = ((points[worst] - parent.centre) / parent.scale) @ np.linalg.inv(parent.root).T
        worst = worst[steps @ steps[0] >= 0]
        child = parent.fitted(points[worst], np.sqrt(weights[worst]))
        return Proposal((*self.components, child), np.append(0.8 * self.shares, 0.2))


def _evened(shares: np.ndarray) -> np.ndarray:
    evened = 0.95 * shares / shares.sum() + 0.05 / shares.size
    return evened / evened.sum()
