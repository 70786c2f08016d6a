from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mnarformula as mf
from mnarformula.engine.posterior import Posterior


@pytest.fixture(scope="session")
def data():
    """A simulated cross-section whose high responses go missing."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 1 + 0.3 * x + rng.normal(size=200)
    seen = rng.random(200) < expit(1.5 - 0.6 * y + 0.8 * x)
    return pd.DataFrame({"y": np.where(seen, y, np.nan), "x": x, "unseen": np.where(seen, np.nan, y)})


@pytest.fixture(scope="session")
def model(data):
    return mf.Model("y ~ x", data, missingness="observed ~ x + y")


@pytest.fixture(scope="session")
def grid(model):
    return model.sensitivity([-1, -0.5, 0, 0.5, 1], random_seed=1, progressbar=False)


def _posterior(spec, means, sd=0.0, seed=0, draws=500, **fields):
    rng = np.random.default_rng(seed)
    centre = [means.get(each.label, each.prior if each.fixed else each.start) for each in spec.parameters]
    free = np.array([not each.fixed for each in spec.parameters])
    values = np.array(centre) + sd * free * rng.standard_normal((4, draws, len(centre)))
    stats = {"lp": np.zeros((4, draws)), "diverging": np.zeros((4, draws), bool)}
    nodes, modes = np.zeros((4, draws, 0)), np.array([centre])
    made = Posterior(
        values, nodes, np.zeros(0, int), stats, "nuts", np.inf, np.nan, 0.0, modes, np.ones(1), (), seed
    )
    return replace(made, **fields)


@pytest.fixture(scope="session")
def posterior_of():
    """Make independent normal draws around given means, in place of sampling."""
    return _posterior


@pytest.fixture(scope="session")
def fit_of():
    return lambda model, *arguments, **keywords: mf.Fit(model, _posterior(model.spec, *arguments, **keywords))
