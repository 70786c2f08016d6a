"""The reference against closed forms and brute-force integration, on simulated data."""

import numpy as np
import pytest
from scipy import special, stats

from tests.long.differential.cache import reference_of
from tests.long.differential.case import Case, SubModel, plain
from tests.long.differential.generator import draw_case
from tests.long.differential.smc import sample
from tests.long.differential.tables import target_of


def normal(mean, sd):
    return "Normal", {"mu": mean, "sigma": sd}


def half_normal(sd):
    return "HalfNormal", {"sigma": sd}


def regression(role, response, family, names, size, **options):
    return SubModel(role, response, family, [plain(name) for name in names], np.arange(size), **options)


def assert_matches(case, grids, log_posterior):
    """Compare with a posterior on a grid, whose axes are evenly spaced in each parameter or in its log."""
    reference = reference_of(case, effort=1)
    weights = special.softmax(log_posterior)
    for label, grid in grids.items():
        place = reference.labels.tolist().index(label)
        values = np.log(grid) if reference.logged[place] else grid
        mean = np.sum(weights * values)
        sd = np.sqrt(np.sum(weights * (values - mean) ** 2))
        # Well inside the errors that the reference must detect.
        assert reference.mean[place] == pytest.approx(mean, abs=0.12 * sd), label
        assert reference.sd[place] == pytest.approx(sd, rel=0.08), label


def test_a_normal_mean_with_a_known_scale():
    y = np.random.default_rng(0).normal(3, 2, 20)
    case = Case(
        {"y": y}, [regression("interest", "y", "gaussian", [], 20)], {"Intercept": normal(0, 1), "sigma": 2.0}
    )
    reference, precision = reference_of(case), 1 + 20 / 4
    assert reference.mean[0] == pytest.approx(y.sum() / 4 / precision, abs=0.06 / np.sqrt(precision))
    assert reference.sd[0] == pytest.approx(precision**-0.5, rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("slips", [2, 3, 4])
def test_slips_of_unit_give_a_t_regression_two_modes(slips):
    """The narrow mode ignores the slips, and the wide one passes through them."""
    rng = np.random.default_rng(0)
    x = rng.normal(170, 9, 60)
    y = 70 + 0.9 * (x - 170) + rng.normal(0, 4.5, 60)
    x[:slips] /= 100
    priors = {"Intercept": normal(70, 25), "x": normal(0, 1), "sigma": half_normal(15), "nu": 3.0}
    case = Case(
        {"x": x, "y": y}, [regression("interest", "y", "t", ["x"], 60)], priors, dirty=tuple(range(slips))
    )
    level, slope, sigma = np.ix_(
        np.linspace(64, 78, 36), np.linspace(-0.15, 1.3, 120), np.geomspace(2, 16, 30)
    )
    density = stats.norm.logpdf(slope) + stats.halfnorm.logpdf(sigma, 0, 15) + np.log(sigma)
    density = density + stats.norm.logpdf(level + slope * (x.mean() - 170), 70, 25)
    for height, weight in zip(x, y, strict=True):
        density += stats.t.logpdf(weight, 3, level + slope * (height - 170), sigma)
    assert_matches(case, {"Intercept": level - 170 * slope, "x": slope, "sigma": sigma}, density)


@pytest.mark.slow
def test_t_errors_give_each_gap_a_narrow_distant_hump():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y, lost = x + 0.02 * rng.standard_t(3, 60), rng.random(60) < 0.4
    y[lost & (np.arange(60) % 2 == 0)] += 5
    x[lost] = np.nan
    priors = {"x_Intercept": normal(0, 1), "x_sigma": 1.0, "Intercept": float(np.nanmean(x))}
    priors |= {"x": 1.0, "sigma": 0.02, "nu": 3.0}
    submodels = [
        regression("covariate", "x", "gaussian", [], 60),
        regression("interest", "y", "t", ["x"], 60),
    ]
    nodes, mean = np.linspace(-12, 12, 12001), np.linspace(-1, 2.5, 141)
    gaps = np.log(stats.t.pdf(y[lost, None], 3, nodes, 0.02) @ stats.norm.pdf(nodes[:, None], mean)).sum(
        axis=0
    )
    density = gaps + stats.norm.logpdf(x[~lost, None], mean).sum(axis=0) + stats.norm.logpdf(mean)
    assert_matches(Case({"x": x, "y": y}, submodels, priors), {"x_Intercept": mean}, density)


@pytest.mark.slow
def test_a_mostly_missing_binary_covariate_can_explain_either_hump():
    rng = np.random.default_rng(0)
    b = np.arange(100) % 2.0
    y = 5 * b + rng.normal(size=100)
    b[2:], y[:2] = np.nan, [2.4, 2.6]
    priors = {"b_Intercept": 0.0, "Intercept": normal(2, 5), "b": normal(0, 5), "sigma": half_normal(4)}
    submodels = [
        regression("covariate", "b", "bernoulli", [], 100),
        regression("interest", "y", "gaussian", ["b"], 100),
    ]
    centre, slope, sigma = np.ix_(
        np.linspace(2, 3, 25), np.linspace(-6.5, 6.5, 200), np.geomspace(0.6, 1.5, 25)
    )
    density = stats.norm.logpdf(centre, 2, 5) + stats.norm.logpdf(slope, 0, 5) - sigma**2 / 32 + np.log(sigma)
    for level, value in zip(b, y, strict=True):
        either = [stats.norm.logpdf(value, centre + slope * side, sigma) for side in (-0.5, 0.5)]
        density += np.logaddexp(*either) if np.isnan(level) else either[int(level)]
    assert_matches(Case({"b": b, "y": y}, submodels, priors), {"b": slope, "sigma": sigma}, density)


@pytest.mark.slow
def test_the_funnel_of_five_poisson_groups():
    rng = np.random.default_rng(0)
    site = np.arange(60) % 5
    w = np.array([0.0, 0, 1, 1, 1])[site]
    y = rng.poisson(np.exp(1.5 + 0.3 * w + rng.normal(0, 0.3, 5)[site])) * 1.0
    priors = {"Intercept": normal(1.5, 2.5), "w": normal(0, 2.5), "1|site_sigma": half_normal(2.5)}
    case = Case(
        {"y": y, "w": w, "site": site},
        [regression("interest", "y", "poisson", ["w"], 60, groups={"site": None})],
        priors,
    )
    step, sds = 0.02, np.geomspace(0.002, 12, 60)
    means = np.arange(-7, 10, step)  # of the sites with w = 0 on the first axis, and w = 1 on the second
    edges = np.subtract.outer(means + step / 2, means)
    sites = [stats.poisson.logpmf(y[site == g, None], np.exp(means)).sum(axis=0) for g in range(5)]
    likelihoods = special.softmax(sites, axis=1)
    marginal = np.stack(
        [likelihoods @ (special.ndtr(edges / sd) - special.ndtr((edges - step) / sd)) for sd in sds], axis=-1
    )
    marginal = np.log(marginal + 1e-300)[:, ::2]
    low, high, sd = np.ix_(means[::2], means[::2], sds)
    density = marginal[:2].sum(axis=0)[:, None] + marginal[2:].sum(axis=0) - sd**2 / 12.5 + np.log(sd)
    density += stats.norm.logpdf(0.4 * low + 0.6 * high, 1.5, 2.5) + stats.norm.logpdf(high - low, 0, 2.5)
    assert_matches(case, {"Intercept": low, "w": high - low, "1|site_sigma": sd}, density)


@pytest.mark.slow
def test_a_free_delta_under_the_probit_link():
    rng = np.random.default_rng(0)
    y = rng.normal(size=80)
    seen = 0.5 + y + rng.normal(size=80) > 0
    y[~seen] = np.nan
    priors = {"Intercept": normal(0, 2), "sigma": half_normal(2)}
    priors |= {"observed_Intercept": normal(0, 1), "observed_y": normal(0, 1)}
    submodels = [
        regression("interest", "y", "gaussian", [], 80),
        regression("missingness", "observed", "bernoulli", ["y"], 80, probit=True),
    ]
    axes = (
        np.linspace(-1, 1.8, 50),
        np.geomspace(0.5, 2.2, 36),
        np.linspace(-1, 5, 50),
        np.linspace(-4, 4, 50),
    )
    mean, sigma, intercept, delta = grids = np.ix_(*axes)
    density = np.log(sigma) - (mean**2 + sigma**2) / 8 - (intercept**2 + delta**2) / 2
    density += (~seen).sum() * special.log_ndtr(-(intercept + delta * mean) / np.hypot(1, delta * sigma))
    density += sum(stats.norm.logpdf(value, mean, sigma) for value in y[seen])
    density += sum(special.log_ndtr(intercept + delta * value) for value in y[seen])
    case = Case({"y": y, "observed": seen * 1.0}, submodels, priors)
    assert_matches(case, dict(zip(priors, grids, strict=True)), density)


@pytest.mark.slow
def test_discordant_repeats_give_a_person_effect_two_humps():
    rng = np.random.default_rng(0)
    person = np.arange(40) // 2
    y = rng.normal(size=20)[person] + 0.05 * rng.standard_t(3, 40)
    y[:12:2] += 3
    priors = {"Intercept": normal(0, 3), "1|id_sigma": half_normal(3), "sigma": 0.05, "nu": 3.0}
    case = Case(
        {"y": y, "id": person}, [regression("interest", "y", "t", [], 40, groups={"id": None})], priors
    )
    nodes, (mean, sd) = np.linspace(-6, 8, 1401), np.ix_(np.linspace(-2, 2.5, 60), np.geomspace(0.4, 4, 60))
    people = stats.t.pdf(y[:, None], 3, nodes, 0.05).reshape(20, 2, -1).prod(axis=1)
    density = np.log(stats.norm.pdf(nodes, mean[..., None], sd[..., None]) @ people.T).sum(axis=-1)
    assert_matches(case, {"Intercept": mean, "1|id_sigma": sd}, density - (mean**2 + sd**2) / 18 + np.log(sd))


@pytest.mark.slow
def test_a_skew_normal_shape_of_either_sign():
    y = np.random.default_rng(0).normal(size=50)
    priors = {"Intercept": normal(0, 2.5), "sigma": half_normal(1.5), "alpha": normal(0, 4)}
    axes = np.linspace(-2.5, 2.5, 70), np.geomspace(0.5, 2.6, 40), np.linspace(-12, 12, 97)
    location, sigma, alpha = grids = np.ix_(*axes)
    density = np.log(sigma) - location**2 / 12.5 - sigma**2 / 4.5 - alpha**2 / 32
    density += sum(stats.skewnorm.logpdf(value, alpha, location, sigma) for value in y)
    case = Case({"y": y}, [regression("interest", "y", "skewnormal", [], 50)], priors)
    assert_matches(case, dict(zip(priors, grids, strict=True)), density)


@pytest.mark.slow
def test_the_standard_errors_are_the_spread_of_independent_runs():
    target = target_of(draw_case(7))  # five groups and a cluster of outliers
    runs = [sample(target, seed=seed) for seed in range(30)]
    for place, label in enumerate(runs[0].labels):
        # Runs can differ in whether they summarise a scale by its log, so those of the commoner choice are used.
        logged = np.mean([run.logged[place] for run in runs]) > 0.5
        alike = [run for run in runs if run.logged[place] == logged]
        mean, sd, mean_error, sd_error = (
            np.array([getattr(run, name)[place] for run in alike])
            for name in ("mean", "sd", "mean_error", "sd_error")
        )
        for estimates, errors in ((mean, mean_error * sd), (sd, sd_error * sd)):
            ratio = estimates.std(ddof=1) / np.sqrt(np.square(errors).mean())
            assert ratio == pytest.approx(1, abs=0.45), label  # three standard errors of an SD from 30 runs
