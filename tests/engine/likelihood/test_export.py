"""The exported PyMC models: their priors and nodes, Bambi's density on complete data, and `pm.sample`."""

import bambi as bmb
import numpy as np
import pymc as pm
import pytensor
import pytest

import mnarformula as mf
from mnarformula.engine.summary import summarise
from tests.engine.likelihood.cases import CASES
from tests.engine.likelihood.cross_sections import table

PYTHON = pytensor.compile.Mode(linker="py", optimizer="None")


def log_density(model, values):
    """Give the log density at the free variables' own values, without any transform's Jacobian."""
    point = {}
    for variable in model.free_RVs:
        value, transform = np.asarray(values[variable.name], float), model.rvs_to_transforms[variable]
        value = (
            value if transform is None else transform.forward(value, *variable.owner.inputs).eval(mode=PYTHON)
        )
        point[model.rvs_to_values[variable].name] = value
    return model.compile_fn(model.logp(jacobian=False), mode=PYTHON)(point)


@pytest.mark.parametrize(
    ("left", "kind", "family", "link"),
    [
        ("y", "real", "gaussian", "identity"),
        ("log(y)", "positive", "gaussian", "identity"),
        ("y", "real", "t", "identity"),
        ("y", "positive", "gamma", "log"),
        ("y", "unit", "beta", "logit"),
        ("y", "binary", "bernoulli", "logit"),
        ("y", "binary", "bernoulli", "probit"),
        ("y", "binary", "bernoulli", "cloglog"),
        ("p(y, n)", "count", "binomial", "logit"),
        ("y", "count", "poisson", "log"),
        ("y", "count", "negativebinomial", "log"),
    ],
)
def test_on_complete_data_the_density_is_bambis(left, kind, family, link):
    data = table(24, kinds={"y": kind}).assign(z=lambda rows: rows.z + 2)
    data["y"] = data.y.astype(int) if kind in ("binary", "count") else data.y
    priors = {
        "Intercept": bmb.Prior("Normal", mu=0.5, sigma=2),
        "z": bmb.Prior("StudentT", nu=4, mu=0, sigma=1),
        "1|h": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1)),
    }
    auxiliary = {"gaussian": ["sigma"], "t": ["sigma", "nu"], "beta": ["kappa"]}.get(family, [])
    auxiliary += ["alpha"] * (family in ("gamma", "negativebinomial"))
    priors |= dict.fromkeys(auxiliary, bmb.Prior("Gamma", alpha=3, beta=1))
    formula = f"{left} ~ z + (1|h)"
    theirs = bmb.Model(formula, data, family, link=link, priors=priors)
    theirs.build()
    values = {"z": 0.3, "1|h_sigma": 0.6, "1|h_offset": [0.5, -1, 0.2], "sigma": 0.8, "nu": 5, "kappa": 4}
    values |= {"alpha": 2.5, "Intercept": -0.4, "Intercept_centred": -0.4, "Intercept_centered": -0.4}
    ours = mf.Model(formula, data, family, link=link, priors=priors).to_pymc()
    assert log_density(ours, values) == pytest.approx(log_density(theirs.backend.model, values), abs=1e-7)


def evaluated(model, name, values):
    return model[name].eval({model[key]: value for key, value in values.items()}, mode=PYTHON)


@pytest.mark.parametrize(
    ("left", "family", "raw"),
    [
        ("log(y)", "t", np.exp),
        ("y", "beta", np.asarray),
        ("log1p(y)", "gaussian", np.expm1),
        ("sqrt(y)", "gaussian", np.square),
        ("cbrt(y)", "gaussian", lambda w: w**3),
        ("exp(y)", "gaussian", np.log),
        ("I(y ** 3)", "gaussian", np.cbrt),
        ("I(3 - y / 100)", "gaussian", lambda w: 100 * (3 - w)),
        ("I(1 / y)", "gamma", lambda y: 1 / y),
    ],
)
def test_imputations_are_recorded_on_the_raw_scale(left, family, raw):
    model, line = mf.Model(f"{left} ~ z", table(kinds={"y": "unit"}, y=[1, 4]), family).to_pymc(), [0.3, 0.9]
    assert evaluated(model, "y_imputed", {"y_unobserved": line}) == pytest.approx(raw(np.array(line)))


def test_standard_offsets_give_effects_with_the_stated_covariance():
    model, identity = CASES["slopes-gaussian"].model.to_pymc(), np.eye(5)
    values = {"1|id_offset": identity[0], "1|id_sigma": 2.0}
    first = evaluated(model, "1|id", values)
    values = {
        "1|id_offset": identity[0],
        "x|id_offset": identity[1],
        "x|id_sigma": 3.0,
        "corr(1|id, x|id)": 0.4,
    }
    factor = np.array([first, evaluated(model, "x|id", values)])
    assert factor @ factor.T == pytest.approx(np.array([[4, 2.4], [2.4, 9]]))


def test_no_vector_has_a_comma_in_its_name():
    """PyMC's default sampler could not store its draws."""
    model = mf.Model("y ~ z + (pw(z, 0)|g)", table(24)).to_pymc()
    vectors = [each.name for each in model.unobserved_RVs if each.ndim]
    assert any("pw(z; 0)" in name for name in vectors)
    assert not any("," in name for name in vectors)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", ["paper", "cumulative-logit", "dropout-unstructured-gaussian", "response-poisson"]
)
def test_pymc_samples_the_same_posterior_from_the_integrated_form(name):
    model = CASES[name].model
    ours = model.fit(random_seed=1, progressbar=False).summary()
    with model.to_pymc(integrate=True):
        draws = pm.sample(1500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False).posterior
    theirs = summarise(np.stack([draws[label].values for label in ours.index], axis=-1), list(ours.index))
    error = np.hypot(ours.mcse_mean, theirs.mcse_mean)
    assert ((ours["mean"] - theirs["mean"]).abs() < 4 * error).all()
    assert (theirs.sd / ours.sd).between(0.85, 1.15).all()
