"""The means and covariances of Carpenter, Roger and Kenward's (2013) strategies, as rbmi implements them."""

import numpy as np

from mnarformula.trials.events import NEED_REFERENCE


def mean_offsets(
    strategy: np.ndarray,
    after: np.ndarray,
    person: np.ndarray,
    to_reference: np.ndarray,
    own_mean: np.ndarray,
) -> np.ndarray:
    """Give what each person's strategy adds to their mean, as draws by rows.

    Parameters
    ----------
    strategy, after, person : ndarray, (rows,)
        Sorted by person and time. `after` marks the rows that the event affects.
    to_reference, own_mean : ndarray, (draws, rows)
        The reference arm's mean less the person's own, and the latter. Only ``"lmcf"`` reads `own_mean`.
    """
    last = np.maximum.accumulate(np.where(after, 0, np.arange(len(person))))
    has_last = (person[last] == person) & ~after[last]
    offsets = to_reference * ((strategy == "copy") | (after & np.isin(strategy, NEED_REFERENCE)))
    increments, carried = (after & has_last & (strategy == name) for name in ("increments", "lmcf"))
    offsets[:, increments] -= to_reference[:, last[increments]]
    offsets[:, carried] = own_mean[:, last[carried]] - own_mean[:, carried]
    return offsets


def spliced_covariance(own: np.ndarray, reference: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Keep one's own covariance on the rows `before` the event, and the reference's for the rest given those.

    The covariances are draws by rows by rows.
    """
    early, late = np.flatnonzero(before)[:, None], np.flatnonzero(~before)[:, None]
    own_early, reference_early = own[:, early, early.T], reference[:, early, early.T]
    slopes = np.linalg.solve(reference_early, reference[:, early, late.T])
    spliced = own.copy()
    spliced[:, early, late.T] = own_early @ slopes
    spliced[:, late, early.T] = slopes.mT @ own_early
    spliced[:, late, late.T] = reference[:, late, late.T] - slopes.mT @ (reference_early - own_early) @ slopes
    return spliced
