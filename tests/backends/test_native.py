"""The native PyMC model, for what the brute-force cases lack, and under PyMC's own tools."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import mnarformula as mf
from mnarformula.backends.pymc import export
from mnarformula.engine.conditional.likelihood import likelihood_given
from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.families import continuous, lookup
from tests.engine.likelihood.cases import CASES
from tests.spec.sample import PANEL, panel, survey

PYTHON = pytensor.compile.Mode(linker="py", optimizer="None")
pytestmark = pytest.mark.filterwarnings("ignore::mnarformula.errors.MnarWarning")


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def shaped(values):
    """Make a model whose incomplete covariate has these values, given a standard normal variable."""
    rng = np.random.default_rng(0)
    x = values(rng.normal(size=600))
    data = pd.DataFrame({"x": np.where(rng.random(600) < 0.1, np.nan, x), "y": x + rng.normal(0, 3, 600)})
    return mf.Model("y ~ x + I(x > 1)", data)


def graduates(lowest):
    data = panel(20, gaps=["y"])
    data["degree"] = lowest + (data.t >= data.id % 5)
    data.loc[(data.id % 3 == 0) & (data.t > 0), "degree"] = np.nan
    return mf.Model("y ~ degree", data, impute=mf.Impute("degree ~ x", absorbing=lowest + 1), **PANEL)


ELICITED = mf.ElicitedPrior(["observed_Intercept", "observed_y"], [1, 0], np.eye(2) + 0.5)
MODELS = {
    "censored": lambda: shaped(lambda z: np.minimum(z, 1.25)),
    "sinh_arcsinh": lambda: shaped(lambda z: np.sinh(2 * np.arcsinh(z))),
    "heaped and skewed": lambda: shaped(lambda z: np.clip(np.sinh(2 * np.arcsinh(z) + 1), -0.5, None)),
    "two humps": lambda: shaped(lambda z: z + 4 * np.sign(np.sin(1000 * z))),
    "two parts": lambda: shaped(lambda z: np.exp(z) * (np.sin(1000 * z) > 0.3)),
    "absorbing codes": lambda: graduates(1.0),
    "auxiliaries": lambda: mf.Model(
        "y ~ x + (t|id)", panel(20, gaps=["y", "w", "job"]), auxiliary=["w", "job"], **PANEL
    ),
    "extra data": lambda: mf.Model(
        "y ~ x + z",
        survey(40, gaps=["x", "y"]),
        missingness="observed ~ y + smoker",
        extra_data=survey(20, 1, gaps=["x"])[["x", "y", "z"]],
    ),
    "fixed and cut priors": lambda: mf.Model(
        "log(income) ~ poly(x, 2) + z",
        survey(40, gaps=["income", "x"]),
        priors={"z": 0, "sigma": bmb.Prior("Normal", mu=0, sigma=1)},
    ),
    "elicited": lambda: mf.Model(
        "y ~ x", survey(40, gaps=["y"]), missingness="observed ~ y", priors={**ELICITED}
    ),
    "unstructured": lambda: mf.Model(
        "y ~ base + arm * C(t)", panel(30, gaps=["y", "base"]), residuals="unstructured", **PANEL
    ),
    "lognormal ar1": lambda: mf.Model("y ~ x", panel(20, gaps=["y"]), "lognormal", residuals="ar1", **PANEL),
    "thresholds": lambda: mf.Model("grade ~ x", survey(40, gaps=["grade"]), "cumulative"),
    "inverse link": lambda: mf.Model("age ~ x", survey(40, gaps=["age"]), "gamma"),
    "identity link": lambda: mf.Model("smoker ~ z", survey(40), "bernoulli", link="identity"),
}
QUICK = ("censored", "two parts", "absorbing codes")


def assert_has_the_engines_likelihood(model):
    spec, rng = model.spec, np.random.default_rng(0)
    factors, coordinates = Factors(spec, everything=True), Coordinates(spec)
    exported, ids = export(model.built, factors), np.arange(factors.unknowns.size)
    plain = remove_value_transforms(exported.model)
    own = [plain[node.name] for node in exported.nodes if plain[node.name] in plain.free_RVs]
    logp = plain.compile_fn(
        plain.logp([*plain.observed_RVs, *own]),
        inputs=plain.value_vars,
        mode=PYTHON,
        on_unused_input="ignore",
    )
    parameters = coordinates.parameters(0.02 * rng.standard_normal(coordinates.free.size))[0]
    values, jacobian = 0.1 * rng.standard_normal(ids.size), factors.log_jacobian(to_raw=False).sum()
    for submodel, cells in factors.unknowns.cells.items():
        seen = spec.responses(submodel)
        line = submodel.to_line(rng.choice(seen[~np.isnan(seen)], cells.ids.size))
        values[cells.ids] = line + 0.01 if submodel.family.continuous else line * (submodel.absorbing is None)
        jacobian += submodel.family.line.log_jacobian(submodel.family.line.inverse(values[cells.ids])).sum()
    point = np.append(parameters, values)
    ours = likelihood_given(factors, ids, lambda _: point[None]).values(point[None])[0] + jacobian
    assert logp(exported.point(parameters, values)) == pytest.approx(ours, abs=1e-6)
    return exported.model


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODELS]
)
def test_the_likelihood_is_the_engines_and_pymc_can_start(name):
    exported = assert_has_the_engines_likelihood(MODELS[name]())
    assert not exported.potentials
    assert np.isfinite(
        np.sum(
            [each.sum() for each in exported.compile_logp(sum=False, mode=PYTHON)(exported.initial_point())]
        )
    )


@pytest.mark.parametrize("lowest", [0.0, 1.0])
def test_nobody_leaves_an_absorbing_level_whatever_its_code(lowest):
    model = graduates(lowest).to_pymc()
    degree = pm.draw(model["degree_complete"], 20, random_seed=0).reshape(-1, 4)
    assert set(degree.ravel()) == {lowest, lowest + 1}
    assert set(np.diff(degree).ravel()) == {0, 1}


def test_the_shapes_reach_each_kind_of_distribution():
    names = ("censored", "sinh_arcsinh", "two parts", "two humps")
    families = [MODELS[name]().spec.submodels[0].family.name for name in names]
    assert families == ["censored_gaussian", "sinh_arcsinh", "two_part", "cumulative"]


def test_a_subclass_of_a_family_keeps_its_own_density_and_draws(monkeypatch):
    class Logistic(continuous._Gaussian):
        name, support, tail = "loglogistic", "positive", 0.3

        def logp(self, w, eta, aux):
            z = self._standardised(w, eta, aux)
            return special.log_expit(z) + special.log_expit(-z) - np.log(aux["sigma"])

        def _noise(self, rng, aux, size):
            return rng.logistic(size=size)

    monkeypatch.setitem(lookup.FAMILIES, Logistic.name, Logistic)
    data = survey(400, gaps=["income"])
    model = mf.Model("income ~ 1", data, Logistic.name, priors={"Intercept": 10, "sigma": 0.5}).to_pymc()
    law, seen = stats.fisk(2, scale=np.exp(10)), data.income.dropna().to_numpy()
    assert pm.logp(model["income_observed"], seen).eval(mode=PYTHON) == pytest.approx(law.logpdf(seen))
    assert (
        stats.kstest(pm.draw(model["income_unobserved"], 10, random_seed=0).ravel(), law.cdf).pvalue > 0.001
    )


def test_forward_draws_pass_from_wave_to_wave_and_into_the_missingness():
    priors = {"Intercept": 0, "sigma": 2, "rho": 0.6, "observed_Intercept": 0, "observed_y": 50}
    options = {"residuals": "ar1", "missingness": "observed ~ y", "priors": priors}
    data = panel(500, 3, gaps=["y"])
    model = mf.Model("y ~ 1", data, **options, **PANEL).to_pymc()
    y, observed = pm.draw([model["y_complete"], model["observed"]], 10, random_seed=0)
    expected = 4 * 0.6 ** np.abs(np.subtract.outer(range(3), range(3)))
    assert np.cov(y.reshape(-1, 3).T) == pytest.approx(expected, abs=0.3)
    rows = list(model.coords[model.named_vars_to_dims["observed"][0]])
    assert np.mean(observed == (y[:, rows] > 0)) > 0.98


def test_forward_draws_keep_to_the_parameters_ranges_and_order():
    model = MODELS["thresholds"]().to_pymc()
    low, high = pm.draw([model["threshold[0]"], model["threshold[1]"]], 50, random_seed=0)
    assert (low < high).all() and np.unique(low).size > 40
    sigma = pm.draw(MODELS["fixed and cut priors"]().to_pymc()["sigma"], 200, random_seed=0)
    assert stats.kstest(sigma, stats.halfnorm.cdf).pvalue > 0.001


def test_coordinates_name_the_rows_groups_and_levels():
    data = survey(40, gaps=["region"]).rename(index=lambda row: f"p{row}")
    model = mf.Model("region ~ x + (1|arm)", data, "categorical").to_pymc()

    def coords(name):
        return [list(model.coords[dim]) for dim in model.named_vars_to_dims[name]]

    assert coords("region_unobserved") == coords("region_imputed") == [list(data.index[data.region.isna()])]
    assert coords("region_eta") == [list(data.index), ["north", "west"]]
    assert coords("1|arm[north]") == [["drug", "placebo"]]


def test_an_intervention_reaches_the_response():
    model = CASES["covariate-gaussian"].model.to_pymc()
    changed = pm.do(model, {"x_complete": np.ones(12), "z_data": np.zeros(12), "Intercept": 2.0, "x": 3.0})
    assert pm.draw(changed["y_eta"]) == pytest.approx(5)


@pytest.mark.parametrize("integrate", [False, True])
def test_a_pattern_mixture_is_not_dropped_in_silence(integrate):
    model = mf.Model("y ~ x", survey(40, gaps=["y"]), missingness=mf.PatternMixture(shift=1))
    with pytest.warns(mf.MnarWarning, match="is the MAR model"):
        model.to_pymc(integrate)
