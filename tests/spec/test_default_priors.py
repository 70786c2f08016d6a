"""Default priors describe the linear predictor, whatever its coding, and leave ordinary effects alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mnarformula as mf
from mnarformula.engine.likelihood.coordinates import Coordinates, draw_prior
from mnarformula.spec.columns import evaluate, observed_on
from tests.spec.sample import part, prior, survey

DATA = survey().assign(treated=lambda d: (d.arm == "placebo") * 1)
FAMILIES = {
    "gaussian": "y",
    "bernoulli": "smoker",
    "binomial": "p(wins, trials)",
    "negativebinomial": "visits",
    "beta": "share",
    "gamma": "income",
    "cumulative": "grade",
}


def design(model, terms, rows):
    return evaluate(terms, observed_on(model.spec.panel, rows), rows.size)


def predictor_prior(model, name="", which=0):
    """Give the prior mean and covariance of a linear predictor on some rows, from the sampler's own density."""
    spec, submodel = model.spec, part(model, name)
    predictor, coordinates = submodel.all_predictors[which], Coordinates(spec)
    places, at = predictor.coefficients, coordinates.parameters(np.zeros(coordinates.free.size))[0]
    steps = np.eye(at.size)[places] * [[prior(model, spec.parameters[j].label)["sigma"]] for j in places]
    if submodel.family.ordinal:  # The centred thresholds stay where they are.
        steps[:, submodel.auxiliary["threshold"]] = (steps[:, places] @ predictor.centres)[:, None]
    density = coordinates.log_prior
    slope = np.array([density(at + a) - density(at - a) for a in steps]) / 2
    precision = [
        [density(at + a) + density(at + b) - density(at + a + b) - density(at) for b in steps] for a in steps
    ]
    covariance = np.linalg.inv(precision)
    matrix = design(model, predictor.terms, submodel.rows[:40])
    if submodel.family.ordinal:
        matrix = matrix - predictor.centres
    scaled = matrix @ steps[:, places]
    return matrix @ at[places] + scaled @ covariance @ slope, scaled @ covariance @ scaled.T


def assert_same(one, other):
    size = np.sqrt(np.diag(one[1]).max())
    assert_allclose(one[0], other[0], atol=1e-4 * size)
    assert_allclose(one[1], other[1], atol=1e-4 * size**2)


RECODINGS = {
    "0/1": DATA.assign(arm=DATA.treated),
    "1/2": DATA.assign(arm=2 - DATA.treated),
    "bool": DATA.assign(arm=DATA.treated > 0),
    "reference": DATA.assign(region=DATA.region.replace({"east": "z east"})),
    "units and origin": DATA.assign(x=2000 + 12 * DATA.x),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_no_coding_changes_the_prior_of_the_predictor(family):
    formula = f"{FAMILIES[family]} ~ x * arm + region"
    expected = predictor_prior(mf.Model(formula, DATA, family))
    for data in RECODINGS.values():
        assert_same(expected, predictor_prior(mf.Model(formula, data, family)))


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "negativebinomial"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("region + x", "0 + region + x"),
        ("region * arm", "0 + region:arm"),
        ("region * x", "0 + region + region:x"),
        ("x + I(x**2)", "poly(x, 2)"),
    ],
)
def test_nor_does_another_way_to_write_the_model(family, one, other):
    models = (mf.Model(f"{FAMILIES[family]} ~ {right}", DATA, family) for right in (one, other))
    assert_same(*map(predictor_prior, models))


def test_nor_in_the_other_predictors():
    def model(data):
        data = data.assign(y=data.y.mask(DATA.z > 1), income=data.income.mask(DATA.z < -1))
        right = "x * arm + region"
        formulas = ["y ~ income + x + arm + region", f"sigma ~ {right}"]
        return mf.Model(formulas, data, missingness=f"observed ~ {right}", impute=f"log(income) ~ {right}")

    plain = model(DATA)
    for other in map(model, RECODINGS.values()):
        for name, which in [("", 1), ("observed", 0), ("income", 0)]:
            assert_same(predictor_prior(plain, name, which), predictor_prior(other, name, which))


def test_every_pair_of_a_categorical_responses_levels_has_the_same_prior():
    model = mf.Model("region ~ x", DATA, "categorical")
    draws = draw_prior(model.spec, 40_000, np.random.default_rng(0))
    north, west = (draws[:, model.spec.position[f"x[{level}]"]] for level in ("north", "west"))
    assert [west.std(), (north - west).std()] == pytest.approx([north.std()] * 2, rel=0.02)


@pytest.mark.parametrize(
    ("one", "other", "data"),
    [
        ("x", "x", RECODINGS["units and origin"]),
        ("arm", "arm", RECODINGS["1/2"]),
        ("region", "0 + region", DATA),
    ],
)
def test_nor_the_prior_of_correlated_group_effects(one, other, data):
    def variances(right, data):
        model = mf.Model(f"y ~ 1 + ({right}|school)", data)
        (group,) = model.spec.groups
        (block,), size = group.blocks, len(group.labels)
        draws = draw_prior(model.spec, 20_000, np.random.default_rng(0))
        matrix, (i, j) = design(model, group.terms, np.arange(10)), np.tril_indices(size, -1)
        sd, products = draws[:, block.sd], 2 * matrix[:, i] * matrix[:, j]
        found = sd**2 @ matrix.T**2 + (draws[:, block.correlation] * sd[:, i] * sd[:, j]) @ products.T
        return np.quantile(np.sqrt(found), [0.25, 0.5, 0.9], axis=0)

    assert_allclose(variances(one, DATA), variances(other, data), rtol=0.05)


def test_a_rare_level_has_the_prior_of_a_common_one():
    data = DATA.assign(g=np.where(np.arange(200) < 3, "rare", DATA.arm))
    model = mf.Model("smoker ~ g", data, "bernoulli")
    assert prior(model, "g[rare]")["sigma"] == pytest.approx(prior(model, "g[placebo]")["sigma"])


def test_a_few_slips_of_units_do_not_narrow_a_slopes_prior():
    slipped = DATA.assign(x=DATA.x * np.where(np.arange(200) < 6, 1000, 1))
    widths = [prior(mf.Model("y ~ x", data, "t"), "x")["sigma"] for data in (DATA, slipped)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_nor_that_of_a_delta_or_of_group_slopes():
    def widths(data):
        data = data.assign(y=data.y.mask(DATA.z > 1))
        selection = mf.Model("y ~ 1", data, "t", missingness="observed ~ y")
        apart, together = (mf.Model(f"z ~ (x{bar}school)", data, "t") for bar in ("||", "|"))
        (block,) = together.spec.groups[0].blocks
        slopes = [prior(apart, "x|school_sigma")["sigma"], block.prior.root[1, 1]]
        return [prior(selection, "observed_y")["sigma"], *slopes]

    slips = np.where(np.arange(200) < 6, 1000, 1)
    assert widths(DATA.assign(x=DATA.x * slips, y=DATA.y * slips)) == pytest.approx(widths(DATA), rel=0.1)


def test_a_users_prior_for_one_coefficient_leaves_the_others_as_they_were():
    model = mf.Model("y ~ x * arm", DATA)
    fixed = model.update(priors={"x": 1})
    for spec in (fixed.spec, model.spec.fixing({"x": 1})):
        draws = draw_prior(spec, 20_000, np.random.default_rng(0))[:, spec.position["arm[placebo]"]]
        assert stats.kstest(draws, stats.norm(0, prior(model, "arm[placebo]")["sigma"]).cdf).pvalue > 0.001


def fitted(*arguments):
    fit = mf.Model(*arguments).fit(random_seed=1, progressbar=False, cores=1)
    assert not fit.posterior.problems
    return fit.draws()


def test_a_large_odds_ratio_is_left_alone():
    data = pd.DataFrame({"arm": np.repeat(["a", "b"], 100), "y": np.repeat([1, 0, 1, 0], [18, 82, 82, 18])})
    draws, error = fitted("y ~ arm", data, "bernoulli")["arm[b]"], np.sqrt(2 / 18 + 2 / 82)
    assert draws.mean() == pytest.approx(2 * np.log(82 / 18), abs=0.15 * error)
    assert draws.std() == pytest.approx(error, rel=0.06)


@pytest.mark.slow
def test_so_is_one_in_a_binary_panel():
    rng, person = np.random.default_rng(0), np.arange(400) // 4
    arm = person % 2
    y = rng.random(400) < special.expit(3 * arm - 1.5 + 2 * rng.normal(size=100)[person])
    nodes, weights = special.roots_hermitenorm(60)
    events, treated = np.bincount(person, y)[:, None], arm[::4, None]

    def deviance(at):
        chance = special.expit(at[0] + at[1] * treated + np.exp(at[2]) * nodes)
        return -np.log(stats.binom.pmf(events, 4, chance) @ weights).sum()

    likeliest = optimize.minimize(deviance, [0.0, 1.0, 0.0]).x[1]
    for coded, label in [(arm, "arm"), (np.where(arm, "b", "a"), "arm[b]")]:
        data = pd.DataFrame({"y": y * 1, "arm": coded, "id": person})
        draws = fitted("y ~ arm + (1|id)", data, "bernoulli")[label]
        assert draws.mean() == pytest.approx(likeliest, abs=0.3 * draws.std())


def test_slips_in_the_response_leave_a_t_fit_where_it_was():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 10 + 2 * x + rng.normal(size=200)
    slipped = y * np.where(np.arange(200) < 4, 1000, 1)
    draws, clean = fitted("y ~ x", pd.DataFrame({"x": x, "y": slipped}), "t")["x"], stats.linregress(x, y)
    assert draws.mean() == pytest.approx(clean.slope, abs=1.5 * clean.stderr)
    assert draws.std() < 1.5 * clean.stderr


def test_six_rows_give_about_the_t_interval():
    x, y = np.arange(6.0), np.array([1.2, 0.4, 2.9, 2.2, 4.8, 3.6])
    draws, exact = fitted("y ~ x", pd.DataFrame({"x": x, "y": y}))["x"], stats.linregress(x, y)
    assert draws.median() == pytest.approx(exact.slope, abs=0.15 * exact.stderr)
    width = np.ptp(draws.quantile([0.025, 0.975]))
    assert width == pytest.approx(2 * stats.t.ppf(0.975, 4) * exact.stderr, rel=0.15)


def test_rare_events_are_left_alone_in_cell_means():
    data = pd.DataFrame({"g": np.arange(2000) % 4, "y": (np.arange(2000) < 40) * 1})
    draws = fitted("y ~ 0 + C(g)", data, "bernoulli")
    assert draws.mean().to_numpy() == pytest.approx(special.logit(0.02), abs=0.25 * np.sqrt(1 / 10))


def test_large_counts_are_left_alone():
    rng, site = np.random.default_rng(0), np.arange(80) % 4
    steps = rng.poisson(8000 * np.exp(0.2 * site - 0.3) * rng.gamma(10, 0.1, 80))
    draws = fitted("steps ~ 1 + (1|site)", pd.DataFrame({"steps": steps, "site": site}), "negativebinomial")
    assert draws["Intercept"].median() == pytest.approx(np.log(steps.mean()), abs=0.1)
    assert draws["1|site_sigma"].median() < 0.5


def test_a_steep_ordinal_slope_is_left_alone():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    data = pd.DataFrame({"x": x, "y": np.digitize(2 * x + rng.logistic(size=150), [-4, -1, 2, 4])})
    theirs = OrderedModel(data.y, data[["x"]], distr="logit").fit(method="bfgs", disp=False)
    ours = fitted("y ~ x", data, "cumulative")["x"]
    assert ours.mean() == pytest.approx(theirs.params["x"], abs=0.3 * theirs.bse["x"])


@pytest.mark.parametrize("x", [np.linspace(-1.7, 1.7, 12), np.repeat([0, 1], 6)])
def test_separation_gives_a_finite_effect_of_the_right_sign(x):
    draws = fitted("y ~ x", pd.DataFrame({"x": x, "y": np.repeat([0, 1], 6)}), "bernoulli")["x"]
    assert 0 < draws.quantile(0.025) < draws.quantile(0.975) < 15
