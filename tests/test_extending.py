"""Families and functions from outside the package, against the built-in ones and SciPy."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from pytensor.compile import Mode
from scipy import special, stats

import mnarformula as mf
from mnarformula.backends.symbolic import applied
from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape
from mnarformula.families.lookup import REGISTERED, get_family
from mnarformula.formula.custom import custom_functions
from mnarformula.formula.functions import FUNCTIONS

QUICK = {"draws": 500, "random_seed": 1, "progressbar": False}


class Gumbel(mf.CustomFamily):
    name = "gumbel"
    parameters: ClassVar = {"beta": "scale"}

    def logp(self, y, mu, beta):
        z = (y - mu) / beta
        return -z - np.exp(-z) - np.log(beta)

    def draw(self, rng, mu, beta):
        return rng.gumbel(mu, beta)

    def mean(self, mu, beta):
        return mu + np.euler_gamma * beta


class Normal(mf.CustomFamily):
    name = "my_gaussian"
    parameters: ClassVar = {"sigma": "scale"}

    def logp(self, y, mu, sigma):
        return -0.5 * ((y - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))

    def draw(self, rng, mu, sigma):
        return rng.normal(mu, sigma)


class Gamma(mf.CustomFamily):
    name, support = "my_gamma", "positive"
    parameters: ClassVar = {"alpha": "positive"}

    def logp(self, y, mu, alpha):
        return alpha * np.log(alpha * y / mu) - alpha * y / mu - np.log(y) - special.gammaln(alpha)

    def draw(self, rng, mu, alpha):
        return rng.gamma(alpha, mu / alpha)


class Beta(mf.CustomFamily):
    name, support = "my_beta", "unit"
    parameters: ClassVar = {"kappa": "positive"}

    def logp(self, y, mu, kappa):
        a, b = mu * kappa, (1 - mu) * kappa
        constant = special.gammaln(kappa) - special.gammaln(a) - special.gammaln(b)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) + constant

    def draw(self, rng, mu, kappa):
        return rng.beta(mu * kappa, (1 - mu) * kappa)


class Poisson(mf.CustomFamily):
    name, support = "my_poisson", "count"

    def logp(self, y, mu):
        return y * np.log(mu) - mu - special.gammaln(y + 1)

    def draw(self, rng, mu):
        return rng.poisson(mu)


class Wald(mf.CustomFamily):
    name, support = "inverse_gaussian", "positive"
    parameters: ClassVar = {"lam": "positive"}

    def logp(self, y, mu, lam):
        return 0.5 * np.log(lam / (2 * np.pi * y**3)) - lam * (y - mu) ** 2 / (2 * mu**2 * y)

    def draw(self, rng, mu, lam):
        return rng.wald(mu, lam)


class ExtraZeros(Poisson):
    name = "extra_zeros"
    parameters: ClassVar = {"psi": "probability"}

    def logp(self, y, mu, psi):
        counted = np.log(psi) + super().logp(y, mu)
        return np.where(y == 0, np.logaddexp(np.log1p(-psi), counted), counted)

    def draw(self, rng, mu, psi):
        return rng.poisson(mu) * (rng.random(mu.shape) < psi)

    def mean(self, mu, psi):
        return psi * mu


def forget():
    REGISTERED.clear()
    for name in custom_functions():
        del FUNCTIONS[name]


@pytest.fixture(autouse=True)
def nothing_stays_registered():
    yield
    forget()


def simulated(family, n=250, **parameters):
    """Give `v` from the family, with a fifth missing, and `y`, which depends on it."""
    rng = np.random.default_rng(3)
    z = rng.normal(size=n)
    eta = 0.6 + 0.4 * z
    mu = {"real": eta, "unit": special.expit(eta)}.get(family.support, np.exp(eta))
    v = family().draw(rng, mu, **parameters) * 1.0
    y = (v - v.mean()) / v.std() + rng.normal(size=n)
    return pd.DataFrame({"z": z, "v": np.where(rng.random(n) < 0.2, np.nan, v), "y": y})


def assert_agree(fit, other):
    ours, theirs = fit.summary(), other.summary()
    error = np.hypot(ours["mcse_mean"].to_numpy(), theirs["mcse_mean"].to_numpy())
    np.testing.assert_array_less(np.abs(ours["mean"].to_numpy() - theirs["mean"].to_numpy()), 4 * error)
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.12)


COPIES = [
    pytest.param(Normal, {"sigma": 300.0}, id="real"),
    pytest.param(Gamma, {"alpha": 200.0}, id="positive", marks=pytest.mark.slow),
    pytest.param(Beta, {"kappa": 9.0}, id="unit", marks=pytest.mark.slow),
    pytest.param(Poisson, {}, id="count", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("family", "parameters"), COPIES)
@pytest.mark.parametrize("role", ["response", "covariate"])
def test_a_copy_of_a_built_in_family_has_its_posterior(family, parameters, role):
    mf.register_family(family)
    data = simulated(family, **parameters)

    def fit(name):
        if role == "covariate":
            return mf.Model("y ~ v", data, impute=mf.Impute("v ~ z", name)).fit(**QUICK)
        link = "log" if family.support == "positive" else None
        priors = {"observed_v": 0.5 / data["v"].std()}
        return mf.Model("v ~ z", data, name, link=link, missingness="observed ~ v", priors=priors).fit(
            **QUICK
        )

    assert_agree(fit(family.name), fit(family.name.removeprefix("my_")))


def test_a_density_is_moved_to_the_line_and_shortcuts_follow_its_form():
    for family in (Gumbel, Wald, Gamma, Normal):
        mf.register_family(family)
    y = np.array([0.2, 1.0, 6.0])
    wald = get_family("inverse_gaussian").logp(np.log(y), [np.log(2.0)], {"lam": 3.0})
    np.testing.assert_allclose(wald, stats.invgauss.logpdf(y, 2 / 3, scale=3) + np.log(y))
    forms = [(each.equivariant, each.is_symmetric) for each in REGISTERED.values()]
    assert forms == [(True, False), (False, False), (True, False), (True, True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "parameters"), [(Gumbel, {"beta": 2.0}), (Wald, {"lam": 8.0}), (ExtraZeros, {"psi": 0.7})]
)
def test_a_new_family_recovers_its_parameters_and_gives_every_result(family, parameters):
    mf.register_family(family)
    data = simulated(family, 600, **parameters)
    model = mf.Model("v ~ z", data, family.name, missingness="observed ~ v", priors={"observed_v": 0})
    fit = model.fit(**QUICK)
    truth = pd.Series({"Intercept": 0.6, "z": 0.4, **parameters})
    table = fit.summary().loc[truth.index]
    assert (np.abs(table["mean"] - truth) < 3.5 * table["sd"]).all()
    assert fit.predict()["mean"].mean() == pytest.approx(data["v"].mean(), abs=0.2)
    assert fit.estimate(mf.Median())["mean"].item() == pytest.approx(data["v"].median(), abs=0.5)
    assert fit.complete(2)[0]["v"].notna().all()
    assert np.isfinite(fit.loo().elpd)
    assert fit.check()["p_value"].between(0.001, 0.999).all()
    assert family.name.replace("_", "-") in str(model.equations())
    with pytest.raises(mf.MnarError, match="Add a `median` method"):
        fit.predict(kind="median")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "gaussian"}, "already has a meaning"),
        ({"name": "<b>"}, "letters, digits"),
        ({"support": "levels"}, "`support` must be"),
        ({"parameters": ("beta",)}, "`parameters` must give"),
        ({"parameters": {"scale": "scale"}}, "by name"),
        ({"mean": mf.CustomFamily.mean}, "Give it a `mean` method"),
        ({"logp": lambda self, y, mu, beta: Gumbel.logp(self, y, mu, beta) + np.log(beta)}, "normalising"),
        ({"draw": lambda self, rng, mu, beta: rng.gumbel(mu, 1 / beta)}, "not the density"),
        ({"draw": lambda self, rng, mu, beta: rng.gumbel()}, "for each element"),
        ({"logp": lambda self, y, mu, beta: stats.gumbel_r.logpdf(y, mu, beta)}, "cannot be differentiated"),
    ],
)
def test_a_faulty_family_is_refused(changes, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.register_family(type("Faulty", (Gumbel,), changes))
    assert not REGISTERED


def test_a_function_equals_the_arithmetic_that_it_stands_for():
    mf.register_function("bent", lambda x, at=0: np.maximum(x - at, 0), kinks=[1])
    mf.register_function(
        "root", lambda y, k: y ** (1 / k), inverse=lambda z, k: np.maximum(z, 0) ** k, lower=0
    )
    data = simulated(Normal, sigma=1.0).assign(y=lambda frame: (frame["y"] + 9) ** 2)
    impute = mf.Impute("v ~ z", "gaussian")
    ours, theirs = (
        mf.Model(formula, data, impute=impute).fit(**QUICK)
        for formula in ("root(y, 2) ~ bent(v, at=1)", "sqrt(y) ~ I((v - 1) * (v > 1))")
    )
    assert_agree(ours, theirs)
    transforms = [fit.model.spec.interest.transform for fit in (ours, theirs)]
    np.testing.assert_allclose(*(each.log_jacobian(data["y"].to_numpy()) for each in transforms))


def test_functions_are_refused_where_they_would_mislead():
    data = simulated(Normal, sigma=1.0)
    with pytest.raises(mf.MnarError, match="register_function"):
        mf.Model("y ~ sine(z)", data)
    for name in ("log", "cbind", "a.b"):
        with pytest.raises(mf.MnarError, match="name"):
            mf.register_function(name, np.sin)
    mf.register_function("sine", np.sin)
    mf.register_function("demeaned", lambda x: x - x.mean())
    mf.register_function("asinh", np.arcsinh, inverse=np.exp)
    assert "sine(z)" in mf.Model("y ~ sine(z)", data).spec.position
    for formula, message in {
        "y ~ sine(v)": "'sine' is applied to missing values",
        "y ~ sine(z, 2)": "arguments do not fit",
        "y ~ demeaned(z)": "from that value alone",
        "asinh(y) ~ z": "must undo it",
        "sine(y) ~ z": "undo|invert",
    }.items():
        with pytest.raises(mf.MnarError, match=message):
            mf.Model(formula, data).fit(**QUICK)


def test_a_saved_fit_names_what_it_needs_and_notices_a_change(tmp_path):
    def register(function=np.tanh):
        mf.register_family(Gumbel)
        mf.register_function("squash", function)

    register()
    fit = mf.Model("v ~ squash(z)", simulated(Gumbel, beta=1.0), "gumbel").fit(**QUICK)
    fit.save(path := tmp_path / "fit.nc")
    forget()
    with pytest.raises(mf.MnarError, match="needs the family 'gumbel' and the function 'squash'"):
        mf.load(path)
    register(np.arcsinh)
    with pytest.raises(mf.MnarError, match="'squash' gives other values"):
        mf.load(path)
    register()
    pd.testing.assert_frame_equal(mf.load(path).imputations(), fit.imputations())


@pytest.mark.slow
def test_a_grid_sends_what_is_registered_to_fresh_processes():
    mf.register_family(type("Local", (Gumbel,), {"name": "local", "__module__": "__main__"}))
    mf.register_function("squash", lambda x: np.tanh(x))
    model = mf.Model("v ~ squash(z)", simulated(Gumbel, beta=1.0), "local", missingness="observed ~ v")
    options = {"quantities": mf.Mean(of="squash(v)"), "random_seed": 1, "progressbar": False}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = model.sensitivity([0, 0.5], executor=pool, **options)
    pd.testing.assert_frame_equal(there.summary(), model.sensitivity([0, 0.5], **options).summary())


@pytest.mark.parametrize(
    "function",
    [
        *(np.abs, np.sign, np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt),
        *(np.square, np.tanh, np.sinh, np.cosh, np.arcsinh),
        *(special.gammaln, special.expit, special.log_expit, special.ndtr, special.log_ndtr),
    ],
    ids=lambda function: function.__name__,
)
def test_each_function_that_the_manual_lists_runs_on_the_tape_and_in_pytensor(function):
    for x in (-3.0, 0.0, 0.4, 6.0):
        with np.errstate(all="ignore"):
            value, slope = function(x), (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
        if np.isfinite([value, slope]).all() and (x or function is np.arcsinh):
            tape = Tape(1)
            tape.close_section(function(tape.inputs))
            found, gradient = Program(tape).gradients(np.array([[x]]))
            np.testing.assert_allclose([found.item(), gradient.item()], [value, slope], rtol=1e-6, atol=1e-8)
    symbolic = applied(function, pt.constant(0.4, dtype="float64"))
    assert symbolic.eval(mode=Mode("py", "None")) == pytest.approx(function(0.4))


@pytest.mark.slow
@pytest.mark.parametrize("role", ["response", "covariate"])
def test_pymc_samples_a_registered_family_and_function_as_we_do(role):
    mf.register_family(Gumbel)
    mf.register_function("asinh", np.arcsinh)
    data = simulated(Gumbel, 120, beta=1.0)
    if role == "response":
        priors = {"observed_asinh(v)": 0.7}
        model = mf.Model("v ~ z", data, "gumbel", missingness="observed ~ asinh(v)", priors=priors)
    else:
        model = mf.Model("y ~ asinh(v)", data, impute=mf.Impute("v ~ z", "gumbel"))
    options = QUICK | {"chains": 2, "cores": 1, "draws": 1000}
    assert_agree(model.fit(**options), model.fit(inference_method="pymc", **options))


def test_bambi_does_not_swap_in_its_own_family_of_the_same_name():
    mf.register_family(type("Namesake", (Gumbel,), {"name": "vonmises"}))
    with pytest.raises(mf.MnarError, match="registered vonmises family"):
        mf.Model("y ~ z", simulated(Gumbel, beta=1.0), "vonmises").to_bambi()
