"""Hard posteriors, against closed-form likelihoods summed over a grid of all the parameters."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf

PROBIT = mf.Missingness("observed ~ y", link="probit")


def log_prior(model, label, value):
    prior = model.spec.parameters[model.spec.position[label]].prior
    arguments = dict(prior.arguments)
    assert prior.name in ("Normal", "HalfNormal", "HalfStudentT")
    return stats.t.logpdf(value, arguments.get("nu", np.inf), arguments.get("mu", 0), arguments["sigma"])


def marginals(log_density, ranges, sizes):
    """Zoom a midpoint grid in on the posterior; give each axis's cell edges and the CDF at them."""
    for fineness in (0.6, 0.6, 0.6, 1):
        edges = [
            np.linspace(*ends, int(size * fineness) + 1) for ends, size in zip(ranges, sizes, strict=True)
        ]
        axes = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), indexing="ij", sparse=True)
        weights = special.softmax(log_density(*axes))
        shares = [np.einsum(weights, range(weights.ndim), [axis]) for axis in range(weights.ndim)]
        cdfs = [np.append(0, share.cumsum()) for share in shares]
        ranges = [
            own[np.clip(np.searchsorted(cdf, [1e-5, 1 - 1e-5]) + np.array([-2, 1]), 0, own.size - 1)]
            for own, cdf in zip(edges, cdfs, strict=True)
        ]
    return list(zip(edges, cdfs, strict=True))


def assert_right(model, reference):
    """Compare each marginal's CDF with the draws'. The fit must pass its own checks."""
    with warnings.catch_warnings():
        # This one doubts the model, which is not in question here.
        warnings.filterwarnings("ignore", "The 95% interval")
        fit = model.fit(random_seed=1, progressbar=False)
    draws, summary = fit.draws(), fit.summary()
    assert fit.diagnose().ok
    for label, (edges, cdf) in reference.items():
        inside = (cdf > 0.01) & (cdf < 0.99)
        ours, exact = stats.ecdf(draws[label]).cdf.evaluate(edges[inside]), cdf[inside]
        # Four Monte Carlo errors, and a little for the reference's own grid.
        allowed = 4 * np.sqrt(exact * (1 - exact) / summary.ess_bulk[label]) + 0.002
        assert (np.abs(ours - exact) / allowed).max() < 1, label


def selection_reference(model):
    """For ``y ~ 1`` under probit selection, the chance of a gap has a closed form."""
    seen, gaps = model.data.y.dropna().to_numpy(), model.data.y.isna().sum()
    mean, sd = seen.mean(), seen.std()

    def log_density(mu, sigma, centred, delta):
        own = -seen.size * (np.log(sigma) + 0.5 * (sd**2 + (mean - mu) ** 2) / sigma**2)
        own = own + log_prior(model, "Intercept", mu) + log_prior(model, "sigma", sigma)
        answers = special.log_ndtr(centred[..., None] + delta[..., None] * (seen - mean)).sum(axis=-1)
        answers += log_prior(model, "observed_Intercept", centred) + log_prior(model, "observed_y", delta)
        return (
            own
            + answers
            + gaps * special.log_ndtr(-(centred + delta * (mu - mean)) / np.hypot(1, delta * sigma))
        )

    ranges = [(mean - 9 * sd, mean + 9 * sd), (0.3 * sd, 6 * sd), (-4, 22), (-14 / sd, 14 / sd)]
    mu, sigma, _, delta = marginals(log_density, ranges, (50, 44, 70, 80))
    return {"Intercept": mu, "sigma": sigma, "observed_y": delta}


def selected(n, intercept, delta):
    rng = np.random.default_rng(0)
    y = rng.standard_normal(n)
    return np.where(intercept + delta * y > rng.standard_normal(n), y, np.nan)


def cut_off(n):
    y = np.random.default_rng(0).standard_normal(n)
    return np.where(y > -0.5, y, np.nan)


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "y",
    [
        pytest.param(selected(300, 0.5, 0), id="a weakly identified delta"),
        pytest.param(selected(25, 0.8, 0.7), id="25 rows"),
        slow(selected(500, 2.5, 0.7), id="2% missing"),
        slow(selected(600, -1.55, 0.7), id="90% missing"),
        slow(cut_off(200), id="the response alone decides who is seen"),
        slow(np.append(selected(100, 0.8, 0.7), [9, -7, 12]), id="gross outliers"),
        slow(
            np.append(stats.beta.ppf(np.linspace(0.01, 0.99, 150), 0.7, 0.72), [np.nan] * 90),
            id="modes of delta",
        ),
    ],
)
def test_a_free_delta(y):
    model = mf.Model("y ~ 1", pd.DataFrame({"y": y}), missingness=PROBIT)
    assert_right(model, selection_reference(model))


def test_separate_modes_get_their_weights():
    y = np.concatenate([np.linspace(-5.5, -4.5, 10), np.linspace(4.45, 5.55, 10)])
    model = mf.Model("y ~ 1", pd.DataFrame({"y": y}), "t", priors={"nu": 1, "sigma": 0.5})

    def log_density(mu):
        return stats.cauchy.logpdf(y[:, None], mu, 0.5).sum(axis=0) + log_prior(model, "Intercept", mu)

    ((edges, cdf),) = marginals(log_density, [(-10, 10)], [2000])
    assert 0.1 < np.interp(0, edges, cdf) < 0.9
    assert_right(model, {"Intercept": (edges, cdf)})


def test_separation_in_the_missingness_model():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(80)
    data = pd.DataFrame({"z": z - z.mean(), "y": np.where(z > -0.6, rng.standard_normal(80), np.nan)})
    model, sign = mf.Model("y ~ 1", data, missingness="observed ~ z"), 2 * data.y.notna().to_numpy() - 1

    def log_density(intercept, slope):
        own = special.log_expit(sign * (intercept[..., None] + slope[..., None] * data.z.to_numpy())).sum(
            axis=-1
        )
        return own + log_prior(model, "observed_Intercept", intercept) + log_prior(model, "observed_z", slope)

    found = marginals(log_density, [(-10, 30), (-5, 40)], (150, 150))
    assert_right(model, dict(zip(["observed_Intercept", "observed_z"], found, strict=True)))


@pytest.mark.filterwarnings("ignore:.*far (from|outside|beyond)")
def test_gross_outliers_under_t_errors():
    y = np.append(np.random.default_rng(0).standard_normal(60), [250.3, -130.7, 4000.1])
    model = mf.Model("y ~ 1", pd.DataFrame({"y": y}), "t", priors={"nu": 4})

    def log_density(mu, sigma):
        own = stats.t.logpdf(y, 4, mu[..., None], sigma[..., None]).sum(axis=-1)
        return own + log_prior(model, "Intercept", mu) + log_prior(model, "sigma", sigma)

    found = marginals(log_density, [(-5, 5), (0.1, 10)], (80, 80))
    assert_right(model, dict(zip(["Intercept", "sigma"], found, strict=True)))


@pytest.mark.parametrize("person_sd", [0, 10])
def test_a_person_sd_near_zero_or_far_above_the_residual_sd(person_sd):
    """The second of two waves is lost by a known probit rule, so its chance given the first is a probit too."""
    rng = np.random.default_rng(0)
    first, second = person_sd * rng.standard_normal(60) + rng.standard_normal((2, 60))
    lost = 0.7 + 0.8 * (second - first) < rng.standard_normal(60)
    y = np.column_stack([first, np.where(lost, np.nan, second)]).ravel()
    model = mf.Model(
        "y ~ 1 + (1|id)",
        pd.DataFrame({"id": np.arange(120) // 2, "t": np.arange(120) % 2, "y": y}),
        missingness=mf.Missingness("observed ~ change", link="probit"),
        id="id",
        time="t",
        priors={"observed_Intercept": 0.7, "observed_change": 0.8},
    )

    def log_density(mu, sigma, tau):
        total = log_prior(model, "Intercept", mu) + log_prior(model, "sigma", sigma)
        total, variance = total + log_prior(model, "1|id_sigma", tau), sigma**2 + tau**2
        spread = np.sqrt(variance - tau**4 / variance)
        for before, after, gone in zip(first, second, lost, strict=True):
            expected = mu + tau**2 / variance * (before - mu)
            total += stats.norm.logpdf(before, mu, np.sqrt(variance))
            if gone:
                total += special.log_ndtr(-(0.7 + 0.8 * (expected - before)) / np.hypot(1, 0.8 * spread))
            else:
                total += stats.norm.logpdf(after, expected, spread)
        return total

    found = marginals(log_density, [(-10, 10), (0.2, 4), (0, 25)], (44, 44, 50))
    assert_right(model, dict(zip(["Intercept", "sigma", "1|id_sigma"], found, strict=True)))
