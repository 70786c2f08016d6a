"""The ratio of two densities' normalising constants, by Meng and Wong's (1996) optimal bridge."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit


def bridge(at_first: np.ndarray, at_second: np.ndarray) -> tuple[float, np.ndarray]:
    """Estimate the log of the first density's constant over the second's, from draws of both.

    Parameters
    ----------
    at_first, at_second : ndarray
        The log ratio of the unnormalised densities, first over second, at the draws of each.

    Returns
    -------
    log_ratio : float
    log_odds : ndarray
        For all the draws in order, the log odds that a draw at that point came from the second density.
    """
    for_first = np.append(at_first, at_second).clip(min=-1e12) + np.log(at_first.size / at_second.size)
    ends = for_first.min() - 20, for_first.max() + 20
    log_ratio = brentq(lambda guess: expit(guess - for_first).sum() - at_second.size, *ends, maxiter=500)
    return log_ratio, log_ratio - for_first
