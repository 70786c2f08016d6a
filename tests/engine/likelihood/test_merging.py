"""Letting one person stand for all who are identical changes nothing."""

import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.sample import posterior_target

PANEL = {"id": "id", "time": "t", "entry": "start"}


@pytest.fixture(scope="module")
def data():
    """Few distinct values, so that many people are identical and many more differ in one thing only."""
    rng, person = np.random.default_rng(0), np.arange(1200) // 3
    frame = pd.DataFrame({"id": person, "t": np.arange(1200) % 3, "g": person // 20, "h": person % 7})
    frame["n"] = 1 + (rng.random(1200) < 0.2)
    for name in "yxz":
        frame[name] = (rng.random(1200) < 0.25) * 1.0
    frame["c"] = np.where(frame.g % 5 == 0, np.nan, frame.g % 2)
    return frame.assign(y=frame.y.mask(rng.random(1200) < 0.15), x=frame.x.mask(rng.random(1200) < 0.1))


@pytest.mark.parametrize("integrate", [True, False])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x * z", "gaussian", {"missingness": ["observed ~ y", "missing(x) ~ x"]}),
        ("p(y, n) ~ z + offset(h)", "binomial", {"missingness": "observed ~ y"}),
        ("y ~ z + (1|h)", "bernoulli", {"missingness": "observed ~ y"}),
        ("y ~ z + (1|g)", "gaussian", {"missingness": "observed ~ y"}),
        ("y ~ lag(x)", "bernoulli", PANEL | {"missingness": ["dropout ~ change", "observed ~ z"]}),
        ("y ~ t + (1|id)", "bernoulli", PANEL | {"missingness": 'observed ~ ranef("1|id")'}),
        ("y ~ z + (t|id) + (1|h)", "gaussian", PANEL),
        ("y ~ 1", "gaussian", PANEL | {"residuals": "unstructured"}),
        ("y ~ c + z", "bernoulli", PANEL | {"missingness": "observed ~ y + (1|g)"}),
    ],
)
def test_merged_and_separate_people_give_one_density(data, formula, family, options, integrate):
    factors = Factors(mf.Model(formula, data, family, **options).spec)
    merged = posterior_target(factors, integrate)
    separate = Target(
        factors, merged.plan, np.ones(merged.weights.size), merged.placement, merged.coordinates
    )
    points = 0.3 * np.random.default_rng(0).standard_normal((3, merged.size))
    assert merged.weights.sum() == merged.weights.size
    for ours, theirs in zip(merged.gradients(points), separate.gradients(points), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-8)


def test_one_person_stands_for_each_pattern(data):
    model = mf.Model("y ~ x * z", data, "bernoulli", missingness="observed ~ y")
    weights = posterior_target(Factors(model.spec), True).weights
    assert sorted(weights[weights > 0]) == sorted(data[["y", "x", "z"]].value_counts(dropna=False))
