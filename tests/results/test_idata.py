"""`Fit.idata` as ArviZ and Bambi's users read it."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from bambi import Prior
from scipy import stats

import mnarformula as mf
from mnarformula.engine.conditional.log_prior import log_prior_terms

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own use of xarray
QUICK = {"draws": 400, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def panel():
    rng, n = np.random.default_rng(2), 150
    people = pd.DataFrame(
        {"id": np.arange(n), "g": rng.choice(["a", "b/c", "d"], n), "x": rng.normal(size=n)}
    )
    data = people.merge(pd.DataFrame({"wave": [1, 2]}), how="cross")
    data["y"] = data.x + (data.g == "d") + rng.normal(size=n)[data.id] + 0.5 * rng.normal(size=2 * n)
    data.loc[(data.wave == 2) & (rng.random(2 * n) < 0.3), "y"] = np.nan
    data.loc[data.id < 15, "x"] = np.nan
    return data


@pytest.fixture(scope="module")
def fit(panel):
    return mf.Model("y ~ x + g + (1|id)", panel, id="id", time="wave").fit(**QUICK)


def test_a_factor_is_a_dim_and_its_labels_still_select(fit):
    posterior = fit.idata.posterior
    assert list(posterior["g"]["g_dim"]) == ["b/c", "d"]
    assert "g[d]" in posterior and "g[a]" not in posterior
    for label in fit.summary().index:
        np.testing.assert_array_equal(posterior[label.replace("/", "∕")].values.ravel(), fit.draws()[label])
    assert list(az.summary(fit.idata).index) == list(fit.summary().index)


def test_group_effects_and_imputed_values_come_on_request(fit, panel):
    posterior = fit.to_idata(group_effects=True, imputed=True).posterior
    assert posterior["1|id"].dims == ("chain", "draw", "id__factor_dim")
    effects = fit.summary(group_effects=True).filter(like="1|id[", axis=0)["mean"]
    np.testing.assert_allclose(posterior["1|id"].mean(("chain", "draw")), effects, atol=0.15)
    imputed = posterior["y_unobserved"].mean(("chain", "draw"))
    assert list(imputed["y_unobserved_dim"]) == list(panel.index[panel.y.isna()])
    np.testing.assert_allclose(imputed, fit.imputations("y")["mean"], atol=0.15)
    assert "x_unobserved" in posterior and "1|id" not in fit.idata.posterior
    assert "y_unobserved" not in fit.to_idata(imputed="x").posterior


def test_loo_pit_is_uniform_under_the_true_model_although_people_have_their_own_effects(fit):
    pit = az.loo_pit(fit.idata)["y"].values
    assert pit.size == fit.model.data.y.count()
    # Replicates that kept each person's fitted effect would give an SD near 0.24.
    assert pit.std() == pytest.approx(12**-0.5, abs=0.02)


def test_the_log_prior_is_on_the_scale_of_the_parameters(panel):
    priors = {"x": Prior("Normal", mu=1, sigma=2), "corr(id)": Prior("LKJCorr", eta=3)}
    spec = mf.Model("y ~ x + (wave|id)", panel.dropna(), priors=priors).spec
    values = np.array([-0.6, 0.1, 0.8])
    draws = np.tile([parameter.start for parameter in spec.parameters], (3, 1))
    x, corr = spec.position["x"], spec.position["corr(1|id, wave|id)"]
    draws[:, [x, corr]] = values[:, None]
    terms = log_prior_terms(spec, draws)
    np.testing.assert_allclose(terms[:, x], stats.norm.logpdf(values, 1, 2))
    np.testing.assert_allclose(np.diff(terms[:, corr]), np.diff(2 * np.log1p(-(values**2))), atol=1e-4)


def test_prior_sensitivity_finds_a_prior_that_fights_the_data(panel):
    model = mf.Model(
        "y ~ x + g", panel.query("wave == 1").dropna(), priors={"x": Prior("Normal", mu=0, sigma=0.1)}
    )
    idata = model.fit(**QUICK).idata
    assert idata.prior["x"].std().item() == pytest.approx(0.1, rel=0.1)
    table = az.psense_summary(idata)
    assert table.loc["x", "prior"] > 0.2 > table.loc["g[d]", "prior"]


def test_an_improper_prior_leaves_out_only_the_prior_draws(panel):
    idata = mf.Model("y ~ g", panel.dropna(), priors={"g": Prior("Flat")}).fit(**QUICK).idata
    assert "prior" not in idata and np.isfinite(idata.log_prior["g"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "plot", ["plot_prior_posterior", "plot_psense_dist", "plot_loo_pit", "plot_ppc_dist"]
)
def test_arviz_draws_its_plots(fit, plot):
    figure = getattr(az, plot)(fit.idata, backend="matplotlib").viz["figure"].item()
    assert any(axes.lines for axes in figure.axes)
