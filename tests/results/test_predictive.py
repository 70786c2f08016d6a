"""ArviZ's checks of `posterior_predictive` pass a true model whose data have gaps, and catch a wrong one."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf


def replicated(errors, **options):
    rng, size = np.random.default_rng(0), 900
    x = rng.normal(size=size)
    y = 0.5 * x + errors(rng, size)
    lost = rng.random(size) < special.expit(2 * y - 1 if options else x - 1)
    if "time" in options:
        lost = np.maximum.accumulate(lost.reshape(-1, 3) & [False, True, True], axis=1).ravel()
    data = pd.DataFrame(
        {"x": x, "y": np.where(lost, np.nan, y), "id": np.arange(size) // 3, "t": [0, 1, 2] * 300}
    )
    return (
        mf.Model("y ~ x", data, **options)
        .fit(cores=1, random_seed=1, progressbar=False)
        .posterior_predictive(400)
    )


def uniformity(tree, name="y"):
    below = tree["posterior_predictive"][name] < tree["observed_data"][name]
    return stats.kstest(below.mean(("chain", "draw")), "uniform").pvalue


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missingness": "missing ~ y", "priors": {"missing_y": 2}},
        {"missingness": "dropout ~ y", "priors": {"dropout_y": 2}, "id": "id", "time": "t"},
    ],
    ids=["MAR", "selection", "drop-out"],
)
@pytest.mark.filterwarnings("ignore:Variable.*binary")
def test_a_true_model_passes(options):
    tree = replicated(lambda rng, size: rng.normal(size=size), **options)
    assert uniformity(tree) > 0.05
    az.plot_ppc_pit(tree)
    texts = [text.get_text() for axes in plt.gcf().axes for text in axes.texts]
    plt.close("all")
    p_values = [float(text.split("=")[1].split("(")[0]) for text in texts if text.startswith("p")]
    assert len(p_values) == len(tree["observed_data"].data_vars) and min(p_values) > 0.01


def test_a_wrong_model_is_caught():
    assert uniformity(replicated(lambda rng, size: rng.exponential(size=size))) < 0.001
