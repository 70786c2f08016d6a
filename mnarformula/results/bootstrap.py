"""The uncertainty that comes of the people being a sample: Rubin's (1981) Bayesian bootstrap, by cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from mnarformula.engine.summary import FEWEST_DF, t_over_normal
from mnarformula.results.latent_draws import random_stream
from mnarformula.spec.types import Spec

# Every fit gets the same weights, so that the cells of a grid differ by their assumptions alone.
COMMON_SEED = 0
# One outlier looks like 2 degrees of freedom, which would double the interval on no other evidence.
_FEWEST_DF_FROM_TAILS = 4.0


@dataclass(frozen=True, eq=False)
class Units:
    """People, or one kind of cluster. `index` gives the unit of every row of the panel."""

    name: str
    index: np.ndarray


def sampling_units(spec: Spec, rows: np.ndarray) -> list[Units]:
    """Find what was sampled to give `rows`: PSUs; the outermost clusters, several if crossed; or people."""
    if spec.survey is not None:
        return [Units("PSU", spec.survey.psu[spec.panel.person])]
    modelled = [submodel for submodel in spec.interest_first if submodel.role != "missingness"]
    candidates = [Units(group.factor, group.index) for submodel in modelled for group in submodel.groups]
    kept: list[Units] = []
    for units in (Units("", spec.panel.person), *candidates):
        index = units.index[rows]
        if index.min() < 0 or not np.ptp(index) or any(_nested(index, other.index[rows]) for other in kept):
            continue
        kept = [*(other for other in kept if not _nested(other.index[rows], index)), units]
    return kept


def _nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    owner = np.empty(inner.max() + 1, dtype=outer.dtype)
    owner[inner] = outer
    return bool((owner[inner] == outer).all())


class Bootstrap:
    """Weights for consecutive runs of draws. A unit's weight in a draw is the same for every quantity."""

    def __init__(self) -> None:
        self._streams: dict[str, np.random.Generator] = {}
        self._drawn: dict[str, np.ndarray] = {}
        self._count = 0

    def advance(self, count: int) -> None:
        """Move on to the next `count` draws."""
        self._count, self._drawn = count, {}

    def weights(self, sampled: Sequence[Units], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows' weights in the sample (one draw by rows), and in each resample (draws by rows).

        Every average takes its weights from here. Crossed clusters multiply theirs (Owen and Eckles 2012).
        """
        own = np.ones((1, len(rows)))
        product = np.repeat(own, self._count, axis=0)
        for units in sampled:
            name, index = units.name, units.index
            if name not in self._drawn:
                rng = self._streams.setdefault(name, random_stream(COMMON_SEED, f"weights of {name}"))
                self._drawn[name] = rng.standard_exponential((self._count, index.max() + 1))
            product *= np.take(self._drawn[name], index[rows], axis=1)
        return own, product


def widening(sampled: Sequence[Units], rows: np.ndarray, influence: np.ndarray) -> float:
    """Give the factor that stretches the bootstrap's interval to a cluster-robust t interval.

    The bootstrap is too narrow if there are few units, or if a few dominate. Each unit's squared total is
    corrected for its leverage, and Satterthwaite's degrees of freedom allow for heavy tails.

    Parameters
    ----------
    influence : ndarray
        What each of `rows` adds to the statistic's error, on any scale; zeros if that is not known.
    """
    if not sampled:
        return 1.0
    indices = [np.unique(units.index[rows], return_inverse=True)[1] for units in sampled]
    known = bool(np.any(influence))
    scaled = influence / np.abs(influence).max() if known else influence
    plain, corrected, freedom = [], [], []
    for index in indices:
        leverage = np.bincount(index) / len(rows)
        squares = np.square(np.bincount(index, scaled)) if known else leverage * (1 - leverage)
        plain.append(squares.sum() * len(squares) / (len(squares) + 1))
        squares = squares / (1 - leverage)
        corrected.append(squares.sum())
        from_tails = 2 * len(squares) * squares.mean() ** 2 / max(squares.var(), 1e-300)
        freedom.append(min(1 / np.square(leverage).sum() - 1, max(from_tails, _FEWEST_DF_FROM_TAILS)))
    if not sum(plain):
        return 1.0
    # The cells of two crossed factors are counted in both (Cameron, Gelbach and Miller 2011).
    shared = sum(
        np.square(np.bincount(np.unique(a * len(rows) + b, return_inverse=True)[1], scaled)).sum()
        for a, b in combinations(indices, 2)
    )
    variance = max(sum(corrected) - shared, *corrected)
    df = sum(corrected) ** 2 / np.sum(np.square(corrected) / freedom)
    return float(np.sqrt(variance / (sum(plain) + shared)) * t_over_normal(df))


def lognormal_spread(units: Units, rows: np.ndarray, variance: float) -> float:
    """Give the SD, stretched as in `widening`, of the log of a mean over clusters whose logs have a `variance`.

    This is Cox's formula for a lognormal mean. A few clusters seldom include a large one, so their own
    spread understates it.
    """
    count = 1 / np.square(np.bincount(units.index[rows]) / len(rows)).sum()
    df = max(count - 1, FEWEST_DF)
    return float(np.sqrt(variance / count + variance**2 / (2 * df)) * t_over_normal(df))


def widened(plain: np.ndarray, weighted: np.ndarray, factor: float, low: float, high: float) -> np.ndarray:
    """Stretch each draw's move from `plain` to `weighted`, keeping the draws' mean and their sign.

    `low` and `high` bound the values that were averaged. Shares are stretched as log odds, and positive
    values as logs.
    """
    inside = low >= 0 and min(plain.min(), weighted.min()) > 0
    if inside and high <= 1 and max(plain.max(), weighted.max()) < 1:
        forward, inverse = special.logit, special.expit
    elif inside:
        forward, inverse = np.log, np.exp
    else:
        stretched = plain + factor * (weighted - plain)
        return np.clip(stretched, 0, 1 if high <= 1 else None) if low >= 0 else stretched
    stretched = forward(plain) + factor * (forward(weighted) - forward(plain))
    # Stretching a log raises the mean. One shift restores it; log odds need a few.
    for _ in range(3):
        stretched += forward(weighted.mean()) - forward(inverse(stretched).mean())
    return inverse(stretched)


def unseen_share(sampled: Sequence[Units], rows: np.ndarray, count: int) -> np.ndarray:
    """Draw the share of something that nobody on `rows` has: Jeffreys's posterior, where weights give 0."""
    size = min((len(np.unique(units.index[rows])) for units in sampled), default=1)
    return random_stream(COMMON_SEED, "unseen share").beta(0.5, size + 0.5, count)
