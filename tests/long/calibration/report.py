"""Test the ranks for uniformity and the intervals for coverage, and plot the ranks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from tests.long.calibration.trial import KEPT_DRAWS

LEVEL = 0.01


def long_frame(records):
    """Give one row a data set and parameter; `share` is the rank on a scale from 0 to 1."""
    rows = [
        {"kind": record["kind"], "number": record["number"], "parameter": label, **values}
        for record in records
        for label, values in record["parameters"].items()
    ]
    return pd.DataFrame(rows).assign(share=lambda frame: (frame["rank"] + 0.5) / (KEPT_DRAWS + 1))


def by_parameter(ranks):
    """Test the ranks (for bias), their distances from the middle (for width), and the coverage."""

    def tests(own):
        return pd.Series(
            {
                "coverage": own.covered.mean(),
                "coverage error": np.sqrt(0.95 * 0.05 / len(own)),
                "p ranks": stats.cramervonmises(own.share, "uniform").pvalue,
                "p folded": stats.cramervonmises(np.abs(2 * own.share - 1), "uniform").pvalue,
                "p coverage": stats.binomtest(own.covered.sum(), len(own), 0.95).pvalue,
                "posterior/prior SD": own.shrinkage.median(),
            }
        )

    return ranks.groupby(["kind", "parameter"], sort=False).apply(tests)


def by_kind(records):
    """Summarise each kind. The parameters of one data set are dependent, so errors go by data set."""
    fits, ranks = pd.DataFrame(records).groupby("kind", sort=False), long_frame(records)
    p_values = by_parameter(ranks).filter(regex="^p ").stack().groupby("kind")
    coverage = ranks.groupby(["kind", "number"]).covered.mean().groupby("kind")
    table = {
        "data sets": fits.size(),
        "failed": fits.error.count(),
        "warned": fits.warnings.agg(lambda each: each.map(bool).sum()),
        "by NUTS": fits.method.agg(lambda each: (each == "nuts").sum()),
        "parameters": ranks.groupby("kind").parameter.nunique(),
        "coverage": coverage.mean(),
        "coverage error": coverage.sem(),
        "least p": p_values.min(),
        "adjusted p": (p_values.min() * p_values.size()).clip(upper=1),
        "CPU seconds": fits.seconds.sum(),
    }
    return pd.DataFrame(table).loc[fits.size().index]


def passes(table):
    """Say whether no test rejects, at `LEVEL` for all of them together."""
    return bool(table["adjusted p"].min() * len(table) > LEVEL)


def plot(records):
    """Draw each parameter's rank ECDF minus the uniform one, with a band that holds 95% of uniform curves."""
    kinds, grid = long_frame(records).groupby("kind", sort=False), np.linspace(0, 1, KEPT_DRAWS + 2)
    rows, columns = -(-kinds.ngroups // 4), min(kinds.ngroups, 4)
    figure = Figure(figsize=(2.2 * columns + 0.6, 2.3 * rows + 0.3), layout="constrained")
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for ax in axes[kinds.ngroups :]:
        ax.remove()
    for ax, (kind, ranks) in zip(axes, kinds, strict=False):
        count, sd = ranks.number.nunique(), np.sqrt(grid * (1 - grid))
        uniform = np.random.default_rng(0).multinomial(count, np.diff(grid), 4000).cumsum(axis=1) / count
        band = np.quantile(np.abs((uniform[:, :-1] - grid[1:-1]) / sd[1:-1]).max(axis=1), 0.95) * sd
        ax.fill_between(grid, -band, band, color="0.88")
        for _, own in ranks.groupby("parameter"):
            ax.plot(grid, stats.ecdf(own.share).cdf.evaluate(grid) - grid, linewidth=0.7, color="C0")
        ax.set(title=kind.replace("_", " "), xticks=[0, 0.5, 1])
    figure.supxlabel("Rank of the truth among the draws", fontsize="medium")
    figure.supylabel("ECDF minus uniform", fontsize="medium")
    return figure
