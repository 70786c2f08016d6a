"""Summarise draws with ArviZ, and judge whether two posteriors agree within Monte Carlo error."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import stats

# The chance of a false alarm in one comparison, however many parameters it has.
FALSE_ALARM = 0.001
# Short of these, a peer's own estimate of its Monte Carlo error cannot be trusted.
LEAST_ESS, MOST_R_HAT = 100, 1.05


def describe(chains):
    """Summarise frames of draws, one a chain, cut to the same length; give one row a column."""
    length = min(map(len, chains))
    draws = np.stack([chain.to_numpy()[:length].T for chain in chains], axis=1)
    axes = {"chain_axis": 1, "draw_axis": 2}
    columns = {
        "mean": draws.mean(axis=(1, 2)),
        "sd": draws.std(axis=(1, 2), ddof=1),
        "mcse_mean": array_stats.mcse(draws, **axes, method="mean"),
        "mcse_sd": array_stats.mcse(draws, **axes, method="sd"),
        "ess_bulk": array_stats.ess(draws, **axes, method="bulk"),
        "r_hat": array_stats.rhat(draws, **axes),
    }
    return pd.DataFrame(columns, index=chains[0].columns)


def describe_fit(fit):
    """Summarise our fit, taking the more cautious of ArviZ's figures and its own, which know of weights."""
    own = fit.summary()
    draws, chains = fit.draws()[own.index], fit.posterior.values.shape[0]
    table = describe([draws.iloc[rows] for rows in np.array_split(np.arange(len(draws)), chains)])
    table["mcse_sd"] *= np.sqrt(np.maximum(table.ess_bulk / own.ess_bulk, 1))
    return table.assign(
        mcse_mean=np.maximum(table.mcse_mean, own.mcse_mean),
        ess_bulk=np.minimum(table.ess_bulk, own.ess_bulk),
    )


@dataclass(frozen=True)
class Agreement:
    """The largest gap in a mean or an SD, in Monte Carlo errors, over the parameters that could be judged."""

    judged: int
    total: int
    worst: str = ""
    gap: float = 0.0
    allowed: float = 0.0

    @property
    def differs(self):
        return not self.gap <= self.allowed

    def __str__(self):
        if not self.judged:
            return "peer not converged"
        scope = "" if self.judged == self.total else f", on the {self.judged} of {self.total} that converged"
        verdict = f"NO: {self.worst}" if self.differs else "yes"
        return f"{verdict} ({self.gap:.1f}{scope})"


def compare(ours, peer):
    """Compare two tables from `describe` on every row of ours for which the peer has converged."""
    peer = peer.loc[ours.index]
    sound = (peer.ess_bulk >= LEAST_ESS) & (peer.r_hat <= MOST_R_HAT)
    if not sound.any():
        return Agreement(0, len(ours))
    gaps = pd.concat(
        {
            name: ((ours[name] - peer[name]).abs() / np.hypot(ours[f"mcse_{name}"], peer[f"mcse_{name}"]))[
                sound
            ]
            for name in ("mean", "sd")
            if f"mcse_{name}" in ours
        }
    ).fillna(np.inf)
    # The errors are themselves estimates, hence a t distribution.
    allowed = stats.t.isf(FALSE_ALARM / 2 / len(gaps), df=LEAST_ESS)
    return Agreement(int(sound.sum()), len(ours), " of ".join(gaps.idxmax()), gaps.max(), allowed)
