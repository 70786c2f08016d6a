import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.engine.posterior import Posterior


@pytest.fixture(scope="session")
def fit_at():
    """Make a Fit whose every draw is at the given values; other parameters are fixed, 0 or 1."""

    def make(model, values, draws=2000):
        parameters = model.spec.parameters
        assert set(values) <= set(model.spec.position), list(model.spec.position)
        point = [
            values.get(each.label, each.prior if each.fixed else float(each.domain == "positive"))
            for each in parameters
        ]
        posterior = Posterior(
            values=np.tile(np.array(point, float), (2, draws // 2, 1)),
            nodes=np.zeros((2, draws // 2, 0)),
            node_ids=np.zeros(0, int),
            stats={"diverging": np.zeros((2, draws // 2), bool)},
            method="nuts",
            weights_ess=np.inf,
            pareto_k=np.nan,
            integration_error=0.0,
            modes=np.array([point], float),
            mode_masses=np.ones(1),
            problems=(),
            seed=1,
        )
        return mf.Fit(model, posterior)

    return make


@pytest.fixture(scope="session")
def make_trial():
    """Make a simulated trial of four weeks. In each arm, a fifth is last seen at each of weeks 0, 1 and 2."""

    def make(people=40):
        rng = np.random.default_rng(0)
        person, week = np.divmod(np.arange(4 * people), 4)
        y = rng.normal(size=people)[person] + rng.normal(size=person.size)
        y[week > person // 2 % 5] = np.nan
        arm = np.array(["control", "drug"])[person % 2]
        return pd.DataFrame(
            {"id": person, "week": week, "arm": arm, "x": rng.normal(size=people)[person], "y": y}
        )

    return make
