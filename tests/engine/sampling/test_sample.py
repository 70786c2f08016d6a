"""The sampler's routes, against posteriors that are known exactly. All data are simulated."""

import threading

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Settings
from mnarformula.engine.sampling.laplace import averaged
from mnarformula.engine.sampling.modes import find_modes
from mnarformula.engine.sampling.sample import posterior_target, sample
from mnarformula.engine.threads import Work

ROUTES = {"importance": {}, "nuts": {"method": "nuts"}, "nodes": {"integrate": False}}


def normal(mu, sigma):
    return bmb.Prior("Normal", mu=mu, sigma=sigma)


def selected(n, intercept, delta, seed, priors):
    rng = np.random.default_rng(seed)
    y = rng.standard_normal(n)
    y[rng.random(n) > special.expit(intercept + delta * y)] = np.nan
    priors = {"sigma": 1, "observed_Intercept": normal(0, 2), "observed_y": normal(0, 2), **priors}
    return mf.Model("y ~ 1", pd.DataFrame({"y": y}), missingness="observed ~ y", priors=priors)


def on_a_grid(model, means, intercepts, deltas):
    """The exact posterior of (mean, intercept, delta), as points and their probabilities."""
    y = model.data["y"].dropna().to_numpy()
    a, d = (each.ravel() for each in np.meshgrid(intercepts, deltas))
    z, weights = special.roots_hermitenorm(40)
    seen = np.array([special.log_expit(one + slope * y).sum() for one, slope in zip(a, d, strict=True)])
    prior = dict(model.spec.parameters[0].prior.arguments)
    logp = np.array(
        [
            stats.norm.logpdf(y, mean).sum()
            + stats.norm.logpdf(mean, prior["mu"], prior["sigma"])
            + (len(model.data) - y.size)
            * np.log(special.expit(-(a + d * mean)[:, None] - d[:, None] * z) @ weights)
            for mean in means
        ]
    )
    logp += seen - (a**2 + d**2) / 8
    points = np.column_stack([np.repeat(means, a.size), np.tile(a, means.size), np.tile(d, means.size)])
    return points, special.softmax(logp.ravel())


def draws_of(model, posterior):
    labels = ["Intercept", "observed_Intercept", "observed_y"]
    return posterior.flat[:, [model.spec.position[label] for label in labels]]


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_the_exact_posterior(route):
    model = selected(120, 0.8, 1.0, 0, {"Intercept": normal(0, 0.15)})
    points, chances = on_a_grid(
        model, np.linspace(-0.7, 0.9, 41), np.linspace(-1, 4, 61), np.linspace(-3, 5, 81)
    )
    mean = chances @ points
    sd = np.sqrt(chances @ (points - mean) ** 2)
    posterior = sample(model.spec, Settings(seed=1, progressbar=False, **ROUTES[route]))
    draws = draws_of(model, posterior)
    assert posterior.method == ("importance" if route == "importance" else "nuts")
    assert bool(posterior.node_ids.size) == (route == "nodes")
    assert not posterior.problems
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.1)


@pytest.mark.parametrize("route", ["importance", "nuts"])
def test_mirror_modes_are_weighed_by_their_mass(route):
    # (0, -0.5, 1) and (1, 0.5, -1) give the same observed data, so the prior of the mean decides between them.
    model = selected(6000, -0.5, 1.0, 0, {"Intercept": normal(0, 0.7)})
    grid = np.linspace(-0.2, 1.2, 141), np.linspace(-0.8, 0.9, 69), np.linspace(-1.5, 1.5, 101)
    points, chances = on_a_grid(model, *grid)
    share = chances[points[:, 2] > 0].sum()
    posterior = sample(model.spec, Settings(seed=1, progressbar=False, **ROUTES[route]))
    assert 0.6 < share < 0.9
    assert (draws_of(model, posterior)[:, 2] > 0).mean() == pytest.approx(share, abs=0.04)
    np.testing.assert_allclose(posterior.mode_masses, [share, 1 - share], atol=0.04)


@pytest.mark.parametrize("route", ROUTES)
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(route):
    spec = selected(80, 0.8, 1.0, 1, {}).spec
    one, two, other = (
        sample(spec, Settings(draws=100, seed=seed, cores=cores, progressbar=False, **ROUTES[route])).values
        for seed, cores in [(3, 1), (3, 2), (4, 2)]
    )
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize("route", ROUTES)
def test_an_interrupted_fit_gives_nothing(route):
    stop = threading.Event()
    threading.Timer(1.0, stop.set).start()
    settings = Settings(draws=500_000, progressbar=False, **ROUTES[route])
    with pytest.raises(KeyboardInterrupt):
        sample(selected(2000, 0.8, 1.0, 1, {}).spec.fixing({"observed_y": 1.0}), settings, stop=stop)


def test_too_few_draws_warn_with_a_parameter_and_a_remedy():
    with pytest.warns(mf.MnarWarning) as caught:
        selected(80, 0.8, 1.0, 1, {}).fit(draws=30, random_seed=1, progressbar=False)
    assert any("effective sample size" in str(each.message) for each in caught)
    assert all("Raise `draws`" in str(each.message) for each in caught)
    assert all("Intercept'" in str(each.message) or "'observed_y'" in str(each.message) for each in caught)


def test_progress_is_shown_unless_it_is_turned_off(capsys):
    model = selected(80, 0.8, 1.0, 1, {})
    model.fit(random_seed=1, progressbar=False)
    assert capsys.readouterr().err == ""
    model.fit(random_seed=1)
    assert "Importance sampling" in capsys.readouterr().err


def test_with_deltas_at_zero_the_model_of_interest_is_the_mar_fit():
    data = mf.simulate_cohort(200, seed=2)
    mar = mf.Model("log(hpay) ~ age + (1|id)", data, family="t", id="id", time="sweep", priors={"nu": 4})
    zero = mar.update(missingness="observed ~ hpay + eth", priors={"observed_hpay": 0})
    expected, found = (model.fit(random_seed=1, progressbar=False).summary() for model in (mar, zero))
    found = found.loc[expected.index]
    np.testing.assert_allclose((found["mean"] - expected["mean"]) / expected["sd"], 0, atol=0.1)
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.1)


def test_averaging_moves_the_approximation_from_the_peak_to_the_bulk():
    """Under flat priors, RSS / sigma^2 is chi-squared on n - p - 1 degrees of freedom; its peak is at n - 1."""
    n, p, rng = 60, 24, np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((n, p + 1))).add_prefix("x")
    terms = list(data.columns[1:])
    priors = dict.fromkeys(terms, normal(0, 100)) | {"sigma": bmb.Prior("HalfNormal", sigma=100)}
    spec = mf.Model(f"x0 ~ 0 + {' + '.join(terms)}", data, priors=priors).spec
    squares, half = np.linalg.lstsq(data[terms], data.x0)[1][0], (n - p - 1) / 2
    mean, sd = 0.5 * (np.log(squares / 2) - special.digamma(half)), 0.5 * special.polygamma(1, half) ** 0.5

    with Work(1, False) as work:
        rules, (peak,) = find_modes(posterior_target(Factors(spec), True), rng, work)
        target = rules.target
        bulk = averaged(target, peak, rng, work)
    at_peak, at_bulk = np.log(target.natural(np.array([peak.point, bulk.point]))[:, spec.position["sigma"]])
    assert abs(at_peak - mean) > 2 * sd
    assert abs(at_bulk - mean) < 0.5 * sd


def test_the_funnel_of_four_groups_is_covered_in_many_dimensions():
    """With sigma known and nearly flat priors on the coefficients, the group SD's posterior has a closed form."""
    rng, group = np.random.default_rng(0), np.arange(80) % 4
    data = pd.DataFrame(rng.standard_normal((80, 16))).add_prefix("x")
    design, terms = np.column_stack([np.ones(80), data]), list(data.columns)
    y = rng.normal(0.5 * rng.standard_normal(4)[group])
    priors = dict.fromkeys(["Intercept", *terms], normal(0, 100))
    priors |= {"sigma": 1, "1|g_sigma": bmb.Prior("HalfNormal", sigma=3)}
    model = mf.Model(f"y ~ {' + '.join(terms)} + (1|g)", data.assign(y=y, g=group), priors=priors)

    sds, rest = np.linspace(0.01, 12, 300), np.eye(80) + 100**2 * design @ design.T
    logp = [stats.multivariate_normal.logpdf(y, cov=rest + sd**2 * (group == group[:, None])) for sd in sds]
    chances = special.softmax(logp - sds**2 / 18)
    exact = np.sqrt(chances @ sds**2 - (chances @ sds) ** 2)
    fits = [model.fit(random_seed=seed, progressbar=False) for seed in range(4)]
    assert np.mean([fit.draws()["1|g_sigma"].std() for fit in fits]) == pytest.approx(exact, rel=0.05)
