"""Automatic models follow the formula and the variable's shape. All data are simulated without the package."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import mnarformula as mf
from mnarformula.families.flexible import CensoredGaussian, SinhArcsinh
from mnarformula.families.links import LINKS
from tests.spec.sample import PANEL, checked, labels, part

SHAPES = {
    "item": lambda rng, z: np.clip(np.rint(4.5 + z + rng.normal(size=z.size)), 1, 6),
    "ratio": lambda rng, z: np.clip(2.5 + z + 1.7 * rng.normal(size=z.size), 0, 5).round(2),
    "assay": lambda rng, z: rng.lognormal(0.3 * z),
    "spending": lambda rng, z: (rng.random(z.size) < 0.4) * rng.gamma(2, 50, z.size).round(),
    "humps": lambda rng, z: 5 * (rng.random(z.size) < special.expit(z / 2)) + rng.normal(0, 0.7, z.size),
}


def frame(shape, n=400):
    """A covariate of one of the `SHAPES`, of which a third is missing completely at random."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=n)
    x = SHAPES[shape](rng, z)
    y = 0.5 * x / x.std() + 0.3 * z + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": np.where(rng.random(n) < 1 / 3, np.nan, x), "z": z})


def fitted(*arguments, **keywords):
    return mf.Model(*arguments, **keywords).fit(random_seed=1, progressbar=False)


def imputed(fit, data):
    return np.concatenate([each.x[data.x.isna()] for each in fit.complete(10)])


@pytest.mark.parametrize("shape", SHAPES)
def test_imputations_are_values_that_the_column_could_hold(shape):
    data = frame(shape)
    values, seen = imputed(fitted("y ~ x + z", data), data), data.x.dropna()
    assert {
        "item": np.isin(values, range(1, 7)).all(),
        "ratio": (values.min(), values.max()) == (0, 5) and np.allclose(values, values.round(2)),
        "assay": values.min() > 0,
        "spending": values.min() == 0 and not (values % 1).any(),
        "humps": np.mean(np.abs(values - 2.5) < 0.7) < 0.03,
    }[shape]
    # The gaps are completely at random, so the two distributions are the same.
    assert stats.ks_2samp(values, seen).statistic < 0.13


def test_an_auxiliary_follows_its_shape_too():
    data = frame("ratio")
    values = imputed(fitted("y ~ z", data, auxiliary=["x"]), data)
    assert (values.min(), values.max()) == (0, 5)


@pytest.mark.parametrize("family", [None, "gaussian"])
def test_bounds_keep_imputations_in_a_range(family):
    data = frame("assay").query("not x > 2")
    model = mf.Impute("x ~ z", family, bounds=(0, 2))
    values = imputed(fitted("y ~ x + z", data, impute=model), data)
    assert 0 <= values.min() < 0.2 and 1.8 < values.max() <= 2


@pytest.mark.parametrize(
    ("bounds", "message"),
    [((0, 4), "outside its `bounds`"), ((5, 0), "least value and then"), (5, "bounds"), ((0, "5"), "bounds")],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ x", frame("ratio"), impute=mf.Impute("x ~ z", bounds=bounds))


@pytest.mark.parametrize(
    ("family", "shape"), [(CensoredGaussian, {}), (SinhArcsinh, {"skew": 0.6, "tailweight": 1.4})]
)
def test_a_censored_density_and_its_heaps_sum_to_one_and_match_its_draws(family, shape):
    family, eta, aux = family(LINKS["identity"], (-1.0, 2.0)), [np.array(0.3)], {"sigma": 1.2} | shape
    heaps = np.exp(family.logp(np.array([-1.0, 2.0]), eta, aux))
    inside = integrate.quad(lambda w: np.exp(family.logp(np.array(w), eta, aux)), -1, 2)[0]
    assert inside + heaps.sum() == pytest.approx(1)
    draws = family.draw(np.random.default_rng(0), [np.full(100_000, 0.3)], aux)
    assert [np.mean(draws < -1), np.mean(draws > 2)] == pytest.approx(heaps, abs=0.005)


def test_the_formulas_terms_are_kept_without_evidence():
    data = frame("item").assign(w=np.arange(400) % 7, arm=np.arange(400) % 2, g=np.arange(400) // 20)
    formula = part(checked("y ~ x + I(z**2) + bs(w, df=4) + z:arm + (1|g)", data), "x").formula
    assert formula == "x ~ I(z ** 2) + bs(w, df=4) + z + z:arm + (1|g)"  # z is on evidence


def test_a_persons_level_enters_a_time_varying_covariates_model():
    rng, person = np.random.default_rng(0), np.arange(1500) // 5
    x = rng.normal(size=300)[person] + rng.normal(size=1500)
    data = pd.DataFrame({"id": person, "t": np.arange(1500) % 5, "y": x + rng.normal(size=1500)})
    model = checked("y ~ x + (1|id)", data.assign(x=np.where(rng.random(1500) < 0.2, np.nan, x)), **PANEL)
    assert part(model, "x").formula == "x ~ lag(x) + first(x) + (1|id)"


def test_a_survey_of_normal_covariates_gets_only_linear_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1000, 13)) + 0.5 * rng.normal(size=(1000, 1))).add_prefix("x")
    model = checked(f"x0 ~ {' + '.join(data.columns[1:])}", data.mask(rng.random(data.shape) < 0.08))
    assert len(labels(model)) <= 1.05 * sum(range(2, 15))


def test_priors_on_a_covariates_model_keep_its_units():
    model = checked("y ~ x + z", frame("assay"))
    assert part(model, "x").family.name == "lognormal"
    assert part(model.update(priors={"x_z": 0.3}), "x").family.name == "lognormal"
    assert part(checked("y ~ x + z", frame("assay"), priors={"x_z": 0.3}), "x").family.name == "gaussian"


@pytest.mark.parametrize("shape", ["spending", "humps"])
def test_a_saved_fit_keeps_its_models_when_the_rules_change(shape, tmp_path, monkeypatch):
    data = frame(shape, 200)
    fit = fitted("y ~ x + z", data)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.delattr("mnarformula.spec.automatic.choose_shape")
    loaded = mf.load(tmp_path / "fit.nc")
    assert repr(loaded.model) == repr(fit.model)
    pd.testing.assert_frame_equal(loaded.imputations(), fit.imputations())


def square(rng):
    z = rng.normal(size=2000)
    x = 0.3 * z - 0.5 * z**2 + 0.8 * rng.normal(size=2000)
    data = {"y": 0.6 * x + rng.normal(size=2000), "x": np.where(rng.random(2000) < 0.6, x, np.nan), "z": z}
    return ("y ~ x + z + I(z**2)", pd.DataFrame(data)), "I(z ** 2)", 0


def groups(rng):
    g = np.arange(2000) // 10
    x = 0.7 * rng.normal(size=200)[g] + 0.7 * rng.normal(size=2000)
    y = x + 0.5 * rng.normal(size=200)[g] + rng.normal(size=2000)
    data = {"y": y, "x": np.where(rng.random(2000) < 0.6, x, np.nan), "g": g}
    return ("y ~ x + (1|g)", pd.DataFrame(data)), "x", 1


def skew(rng):
    x = rng.lognormal(size=5000)
    y = (rng.random(5000) < special.expit(0.3 * x - 1.5)) * 1
    data = {"y": y, "x": np.where(rng.random(5000) < np.where(y, 0.25, 0.75), x, np.nan)}
    return ("y ~ x", pd.DataFrame(data), "bernoulli"), "x", 0.3


@pytest.mark.parametrize(
    "case", [square, *(pytest.param(each, marks=pytest.mark.slow) for each in (groups, skew))]
)
def test_the_interval_holds_the_truth_where_a_linear_normal_model_is_biased(case):
    arguments, label, truth = case(np.random.default_rng(0))
    row = fitted(*arguments).estimate({label: label}).iloc[0]
    assert row["lower"] < truth < row["upper"]
