"""What a covariate's observed values say about those that it can hold."""

import numpy as np
from scipy import special, stats
from scipy.cluster.vq import vq

from mnarformula.data.panel import Variable
from mnarformula.formula.response import Transform
from mnarformula.formula.terms import level_label
from mnarformula.formula.transforms import MOST_DECIMALS, Affine

# With fewer observed values than this, a continuous column may have ties by accident.
ENOUGH_TO_TELL = 10
# A scale from 0 to 10. Each value costs a parameter, and a term in the sum over each gap.
_LONGEST_SCALE = 11
# A count reaches at least this far, unlike most ratings; beyond the greater mean it is nearly continuous.
_LEAST_TOP_COUNT, _LARGEST_MEAN_COUNT = 6, 6.0
# A count's top value is rare: it is held by no more than this many rows, or this share of them.
_RARE_ROWS, _RARE_SHARE = 2, 0.005
# A heap holds at least this many rows and this share, and this many times what its neighbours hold.
_HEAP_ROWS, _HEAP_SHARE, _HEAP_RATIO = 3, 0.01, 1.5
# Between two humps, a window this many SDs wide holds less than this share of what it holds on either.
_WINDOW, _DIP = 0.5, 0.7
# Values that stand for a humped distribution: one for this many rows, within these limits.
_ROWS_PER_CLASS, _CLASSES = 20, (8, 16)


def observed_values(variable: Variable) -> np.ndarray:
    """Give a variable's observed values, one a slot."""
    return variable.values[~np.isnan(variable.values)]


def factor_family(variable: Variable) -> str:
    """Name the family of a variable that has levels."""
    family = "cumulative" if variable.ordered else "categorical"
    return "bernoulli" if len(variable.levels or ()) <= 2 else family


def discrete_family(variable: Variable, bounded: bool) -> str | None:
    """Name the family of a factor, a short scale or a count (unless it is `bounded`); None for the rest."""
    if variable.levels is not None:
        return factor_family(variable)
    seen = observed_values(variable)
    distinct = np.unique(seen)
    tied = seen.size >= max(ENOUGH_TO_TELL, 2 * distinct.size)
    if np.isin(distinct, (0, 1)).all() or (distinct.size == 2 and tied):
        return "bernoulli"
    if not bounded and _is_plainly_a_count(seen):
        return "negativebinomial" if seen.var() > 1.25 * seen.mean() else "poisson"
    return "cumulative" if tied and 2 < distinct.size <= _LONGEST_SCALE else None


def _is_plainly_a_count(seen: np.ndarray) -> bool:
    """Say whether whole numbers from 0 thin out as a negative binomial distribution does."""
    top, mean = seen.max(), seen.mean()
    if seen.min() != 0 or (seen % 1).any() or top < _LEAST_TOP_COUNT or mean > _LARGEST_MEAN_COUNT:
        return False
    if (seen == top).sum() > max(_RARE_ROWS, _RARE_SHARE * seen.size):
        return False
    variance = max(seen.var(), 1.001 * mean)
    fitted = stats.nbinom(mean**2 / (variance - mean), mean / variance)
    # A chi-squared test on classes that hold about a tenth each, which excess zeros fail.
    edges = np.unique(fitted.ppf(np.linspace(0.1, 0.9, 9)))
    found = np.bincount(np.searchsorted(edges, seen), minlength=edges.size + 1)
    expected = seen.size * np.diff(fitted.cdf(edges), prepend=0.0, append=1.0)
    return bool(special.chdtrc(edges.size, (np.square(found - expected) / expected).sum()) > 0.01)


def heaped_ends(seen: np.ndarray) -> tuple[bool, bool]:
    """Say whether values pile up at the least and at the greatest, as zeros and top-coded values do."""
    counts = np.unique(seen, return_counts=True)[1]

    def heaped(from_end: np.ndarray) -> bool:
        least = max(_HEAP_ROWS, _HEAP_SHARE * seen.size)
        return bool(from_end.size > 3 and from_end[0] >= max(least, _HEAP_RATIO * from_end[1:4].mean()))

    return heaped(counts), heaped(counts[::-1])


def bimodality(values: np.ndarray, step: float = 0.0) -> float:
    """Give, in standard errors, how far the count in a moving window falls between two humps; 0 for one hump."""
    ordered, width = np.sort(values), _WINDOW * values.std()
    if step:  # Every window must span as many possible values.
        width = step * (np.floor(width / step) + 0.5)
    starts = np.linspace(ordered[0] - width, ordered[-1], 200)
    starts = ordered[0] + step * (np.rint((starts - ordered[0]) / step) - 0.25) if step else starts
    counts = np.searchsorted(ordered, starts + width) - np.searchsorted(ordered, starts)
    humps = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return float(((humps - counts) / np.sqrt(humps + counts + 1))[counts < _DIP * humps].max(initial=0.0))


def representative_values(seen: np.ndarray) -> tuple[float, ...]:
    """Pick a few observed values, each near the mean of those to which it is the nearest (k-means)."""
    count, distinct = int(np.clip(seen.size // _ROWS_PER_CLASS, *_CLASSES)), np.unique(seen)
    shares = (np.arange(count) + 0.5) / count
    centres = (np.quantile(seen, shares) + distinct[0] + shares * np.ptp(distinct)) / 2
    for _ in range(20):
        nearest = np.unique(vq(seen, centres)[0], return_inverse=True)[1]
        centres = np.bincount(nearest, seen) / np.bincount(nearest)
    return tuple(np.unique(distinct[vq(centres, distinct)[0]]).tolist())


def recording_step(seen: np.ndarray) -> float:
    """Find the step in which values are recorded, such as 1 or 0.5; 0 if they have many decimals."""
    for decimals in range(MOST_DECIMALS + 1):
        scaled = seen * 10**decimals
        whole = np.rint(scaled)
        if np.abs(whole).max() < 2**53 and np.allclose(scaled, whole, rtol=2e-7, atol=0):
            # A few values can all be even by accident.
            common = np.gcd.reduce((whole - whole[0]).astype(np.int64)) if seen.size >= ENOUGH_TO_TELL else 1
            return float(common) / 10**decimals
    return 0.0


def binary_transform(name: str, variable: Variable, event: float | None) -> Transform:
    """Code a two-valued variable as 0 and 1, the 1 for `event` or else for the later value."""
    distinct = np.unique(observed_values(variable))
    failure, success = (0.0, 1.0) if distinct.size != 2 else map(float, distinct)
    if event == failure:
        failure, success = success, failure
    if (failure, success) == (0, 1):
        return Transform(name)
    level = success if variable.levels is None else variable.levels[int(success)]
    return Transform(f"{name} == {level_label(level)}", (Affine(failure, 1 / (success - failure)),))
