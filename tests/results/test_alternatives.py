"""A free delta against other error distributions, on data simulated here."""

import warnings

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

import mnarformula as mf
from mnarformula.engine.conditional.pointwise import total_log_likelihood
from mnarformula.families.lookup import get_family
from mnarformula.families.sinh_arcsinh import SinhArcsinh, from_normal, to_normal
from mnarformula.results import alternatives

ERRORS = {
    "right-skewed": lambda rng, n: (rng.gamma(3, size=n) - 3) / np.sqrt(3),
    "left-skewed": lambda rng, n: (3 - rng.gamma(3, size=n)) / np.sqrt(3),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n) / 1.5,
    "normal": lambda rng, n: rng.normal(size=n),
}


def hidden(rng, values, delta=0.0):
    """Hide about 30% of the values, with `delta` the log odds of being seen for each SD."""
    return np.where(rng.random(len(values)) < expit(0.85 + delta * stats.zscore(values)), values, np.nan)


def cross_section(errors, n=300, seed=0, delta=0.0, missingness="observed ~ y + x", **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    data = pd.DataFrame({"x": x, "y": hidden(rng, 6 + x + 3 * ERRORS[errors](rng, n), delta)})
    return mf.Model("y ~ x", data, missingness=missingness, **options)


def fit_and_warnings(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", mf.MnarWarning)
        fit = model.fit(draws=300, chains=2, cores=1, random_seed=1, progressbar=False)
    return fit, [text for each in caught if "no delta for" in (text := str(each.message))]


@pytest.mark.parametrize(("skew", "tails"), [(0, 1), (1.5, 0.7), (-0.5, 1.6)])
def test_the_density_is_that_of_the_draws(skew, tails):
    normal = get_family("gaussian")
    family, aux = SinhArcsinh(normal.link, normal), {"sigma": 2.0, "skew": skew, "tails": tails}
    draws = family.draw(np.random.default_rng(0), [np.full(40_000, 3.0)], aux)
    for point in (1, 3, 6, np.inf):
        mass = integrate.quad(lambda w: np.exp(family.logp(w, [3.0], aux)), -np.inf, point)[0]
        assert mass == pytest.approx((draws < point).mean(), abs=0.01)
    x = np.linspace(-4, 4, 9)
    assert from_normal(to_normal(x, skew, tails)[0], skew, tails) == pytest.approx(x)


def test_skewed_values_missing_at_random_are_flagged_wherever_the_fit_is_read(tmp_path):
    model = cross_section("right-skewed")
    fit, (message,) = fit_and_warnings(model)
    assert "right-skewed" in message and 'family="skewnormal"' in message and "MNAR" not in message
    (alternative,) = fit.diagnose().alternatives
    other, fitted = map(float, alternative.estimates[0].split(" is ")[1].split(" instead of "))
    assert other == pytest.approx(model.data.y.mean(), abs=0.2) and fitted < other - 1
    assert not any("delta" in problem for problem in fit.posterior.problems)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, mf.load(tmp_path / "fit.nc")):
        for text in (repr(each), repr(each.diagnose())):
            assert message in " ".join(text.split()).replace("- ", "-") and "Every check passed" not in text
        assert "right-skewed" in each._repr_html_()


def test_the_aic_difference_agrees_with_likelihoods_worked_by_hand():
    rng = np.random.default_rng(1)
    y = hidden(rng, 6 + 3 * ERRORS["left-skewed"](rng, 600))
    fit, _ = fit_and_warnings(mf.Model("y ~ 1", pd.DataFrame({"y": y}), missingness="observed ~ y"))
    seen, lost, at = y[~np.isnan(y)], np.isnan(y).sum(), fit.draws().mean()
    density = stats.norm(at["Intercept"], at["sigma"]).pdf

    def chance(value):
        return expit(at["observed_Intercept"] + at["observed_y"] * value)

    unseen = integrate.quad(lambda value: density(value) * (1 - chance(value)), -30, 45, limit=200)[0]
    fitted = np.log(density(seen) * chance(seen)).sum() + lost * np.log(unseen)

    def misfit(point):
        """Give minus the log likelihood in Jones and Pewsey's own parameters."""
        location, scale, epsilon, delta = point[0], np.exp(point[1]), point[2], np.exp(point[3])
        z = (seen - location) / scale
        inner = delta * np.arcsinh(z) - epsilon
        return -(
            stats.norm.logpdf(np.sinh(inner)) + np.log(delta * np.cosh(inner) / np.hypot(1, z) / scale)
        ).sum()

    other = (
        -optimize.minimize(misfit, [6, 1, 0, 0]).fun + stats.bernoulli.logpmf(np.isnan(y), lost / 600).sum()
    )
    # The alternative has one parameter more, and its priors hold it a little off the maximum.
    assert fit.alternatives[0].aic_difference == pytest.approx(2 * (fitted - other + 1), abs=1)


@pytest.mark.slow
def test_the_quick_total_is_the_sum_over_people():
    """A steep delta makes the integrand nearly a step, on which coarse rules agree with each other."""
    fit, _ = fit_and_warnings(cross_section("right-skewed", 1000))
    arguments = fit.model.spec, fit.posterior, np.arange(600)
    at, data = fit.draws().mean(), fit.model.data
    seen, grid = data.y.notna().to_numpy(), np.linspace(-25, 35, 3001)
    x, y = data.x.to_numpy()[:, None], np.where(seen[:, None], data.y.to_numpy()[:, None], grid)
    chance = expit(at["observed_Intercept"] + at["observed_y"] * y + at["observed_x"] * x)
    density = stats.norm.pdf(y, at["Intercept"] + at["x"] * x, at["sigma"])
    each = np.where(seen, (density * chance)[:, 0], integrate.trapezoid(density * (1 - chance), grid))
    assert total_log_likelihood(*arguments) == pytest.approx(np.log(each).sum(), abs=0.5)


@pytest.mark.slow
def test_heavy_tails_are_flagged():
    model = cross_section("heavy-tailed", 500, missingness="observed ~ y + I((y - 6)**2)")
    assert 'family="t"' in fit_and_warnings(model)[1][0]


@pytest.mark.slow
def test_a_covariate_is_flagged():
    rng = np.random.default_rng(0)
    x = ERRORS["right-skewed"](rng, 400)
    data = pd.DataFrame({"x": hidden(rng, x), "y": 0.2 * x + rng.normal(size=400)})
    model = mf.Model(
        "y ~ x", data, missingness="observed(x) ~ x", impute=mf.Impute("x ~ 1", family="gaussian")
    )
    (message,) = fit_and_warnings(model)[1]
    assert "right-skewed errors" in message and "Impute for x" in message


@pytest.mark.parametrize(
    ("formula", "residuals"), [("y ~ t + (1|id)", "independent"), ("y ~ t", "unstructured")]
)
def test_a_panel_is_flagged(formula, residuals):
    rng = np.random.default_rng(0)
    person, t = np.divmod(np.arange(800), 2)
    y = rng.normal(size=400)[person] + 3 * ERRORS["left-skewed"](rng, 800)
    data = pd.DataFrame({"id": person, "t": t, "y": np.where(t == 0, y, hidden(rng, y))})
    model = mf.Model(
        formula, data, missingness="dropout ~ level + change", id="id", time="t", residuals=residuals
    )
    assert "left-skewed" in fit_and_warnings(model)[1][0]


def test_normal_values_missing_not_at_random_get_the_comparison_and_no_warning():
    fit, messages = fit_and_warnings(cross_section("normal", 1000, delta=1, missingness="observed ~ y"))
    assert not messages and fit.alternatives[0].deltas == ("observed_y",)
    assert "no delta for y" in " ".join(repr(fit.diagnose()).split())


@pytest.mark.parametrize("prior", [0.5, bmb.Prior("Normal", mu=0.5, sigma=0.05)])
def test_a_delta_that_the_user_set_has_no_alternative(prior):
    assert fit_and_warnings(cross_section("right-skewed", priors={"observed_y": prior}))[0].alternatives == ()


def test_a_comparison_that_fails_does_not_lose_the_fit(monkeypatch):
    def failing(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(alternatives, "posterior_mode", failing)
    fit, messages = fit_and_warnings(cross_section("right-skewed"))
    assert not messages and "could not be compared" in str(fit.alternatives[0])


@pytest.mark.slow
@pytest.mark.parametrize("n", [300, 2000])
def test_how_often_it_warns(n):
    for errors in ("right-skewed", "left-skewed"):
        results = [fit_and_warnings(cross_section(errors, n, seed)) for seed in range(20)]
        flagged = [bool(messages) for fit, messages in results if fit.alternatives]
        assert len(flagged) >= 10 and np.mean(flagged) >= 0.9
    for missingness in ("observed ~ y", "observed ~ y + x"):
        models = (cross_section("normal", n, seed, 1, missingness) for seed in range(20))
        assert sum(bool(fit_and_warnings(model)[1]) for model in models) <= 2
