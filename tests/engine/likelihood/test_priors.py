"""Priors and their coordinates, against SciPy and closed forms."""

import numpy as np
import pymc as pm
import pytest
from bambi import Prior
from scipy import stats

import mnarformula as mf
from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape
from mnarformula.engine.likelihood.coordinates import Coordinates, draw_prior
from mnarformula.spec.definition import ElicitedPrior
from mnarformula.spec.distributions import DISTRIBUTIONS
from tests.engine.likelihood.cross_sections import table

LAWS = [
    ("Normal", {"mu": 1, "sigma": 2}, stats.norm(1, 2)),
    ("Normal", {"mu": 1, "tau": 4}, stats.norm(1, 0.5)),
    ("Normal", {}, stats.norm()),
    ("StudentT", {"nu": 3, "mu": 1, "sigma": 2}, stats.t(3, 1, 2)),
    ("Cauchy", {"alpha": 1, "beta": 2.5}, stats.cauchy(1, 2.5)),
    ("Laplace", {"mu": 1, "b": 2}, stats.laplace(1, 2)),
    ("Logistic", {"mu": 1, "s": 2}, stats.logistic(1, 2)),
    ("Gumbel", {"mu": 1, "beta": 2}, stats.gumbel_r(1, 2)),
    ("SkewNormal", {"mu": 1, "sigma": 2, "alpha": -3}, stats.skewnorm(-3, 1, 2)),
    ("ExGaussian", {"mu": 1, "sigma": 2, "nu": 3}, stats.exponnorm(1.5, 1, 2)),
    ("AsymmetricLaplace", {"kappa": 2, "mu": 1, "b": 0.5}, stats.laplace_asymmetric(2, 1, 2)),
    ("Uniform", {"lower": -1, "upper": 3}, stats.uniform(-1, 4)),
    ("Triangular", {"lower": -1, "c": 0.2, "upper": 3}, stats.triang(0.3, -1, 4)),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "lower": 0}, stats.truncnorm(-0.5, np.inf, 1, 2)),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "upper": 2}, stats.truncnorm(-np.inf, 0.5, 1, 2)),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "lower": -1, "upper": 2}, stats.truncnorm(-1, 0.5, 1, 2)),
    ("Beta", {"alpha": 2, "beta": 3}, stats.beta(2, 3)),
    ("Beta", {"mu": 0.4, "sigma": 0.2}, stats.beta(2, 3)),
    ("HalfNormal", {"sigma": 2}, stats.halfnorm(0, 2)),
    ("HalfCauchy", {"beta": 2}, stats.halfcauchy(0, 2)),
    ("HalfStudentT", {"nu": 1, "sigma": 2}, stats.halfcauchy(0, 2)),
    ("Exponential", {"lam": 2}, stats.expon(0, 0.5)),
    ("Exponential", {"scale": 2}, stats.expon(0, 2)),
    ("Gamma", {"alpha": 3, "beta": 2}, stats.gamma(3, 0, 0.5)),
    ("Gamma", {"mu": 2, "sigma": 1}, stats.gamma(4, 0, 0.5)),
    ("InverseGamma", {"alpha": 3, "beta": 2}, stats.invgamma(3, 0, 2)),
    ("LogNormal", {"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, 0, np.e)),
    ("Weibull", {"alpha": 3, "beta": 2}, stats.weibull_min(3, 0, 2)),
    ("Wald", {"mu": 2, "lam": 4}, stats.invgauss(0.5, 0, 4)),
    ("Pareto", {"alpha": 3, "m": 2}, stats.pareto(3, 0, 2)),
    ("ChiSquared", {"nu": 4}, stats.chi2(4)),
    ("Lognormal", {"mu": 1, "tau": 4}, stats.lognorm(0.5, 0, np.e)),
    ("LogitNormal", {"mu": 1, "sigma": 0.5}, stats.johnsonsb(-2, 2)),
    ("Kumaraswamy", {"a": 2, "b": 1}, stats.beta(2, 1)),
    ("Moyal", {"mu": 1, "sigma": 2}, stats.moyal(1, 2)),
    ("SkewStudentT", {"a": 2, "b": 3, "mu": 1, "sigma": 2}, stats.jf_skew_t(2, 3, 1, 2)),
    ("Wald", {"mu": 2, "lam": 4, "alpha": 1}, stats.invgauss(0.5, 1, 4)),
]


def test_every_distribution_that_a_model_accepts_is_checked_here():
    assert {name for name, _, _ in LAWS} | {"Flat", "HalfFlat"} == set(DISTRIBUTIONS)


@pytest.mark.parametrize("name", sorted({*pm.distributions.continuous.__all__} - {*DISTRIBUTIONS}))
def test_the_model_refuses_the_others(name):
    with pytest.raises(mf.MnarError, match=f"{name} distribution cannot be used as a prior. Choose one of"):
        mf.Model("y ~ z", table(), priors={"z": Prior(name)})


@pytest.mark.parametrize("prior", [Prior("LogitNormal", mu=0, sigma=1), Prior("HalfFlat")])
def test_an_unusual_prior_works_in_a_fit_and_in_pymc(prior):
    model = mf.Model("y ~ z", table(), priors={"z": prior})
    assert model.fit(random_seed=1, progressbar=False, cores=1).draws()["z"].min() > 0
    exported = model.to_pymc()
    assert exported.rvs_to_transforms[exported["z"]] is not None


def traced_prior(spec):
    """Give the coordinates, and the prior's density in them as the sampler computes it."""
    coordinates = Coordinates(spec)
    tape = Tape(coordinates.free.size)
    parameters, log_jacobian = coordinates.parameters(tape.inputs)
    tape.close_section(log_jacobian + coordinates.log_prior(parameters))
    return coordinates, Program(tape)


def assert_prior_is(spec, log_density, count=6, tolerance=1e-6):
    coordinates, program = traced_prior(spec)
    points = np.random.default_rng(0).standard_normal((count, coordinates.free.size))
    steps, gaps = 1e-5 * np.eye(coordinates.free.size), []
    for point, value, gradient in zip(points, *program.gradients(points), strict=True):
        natural = coordinates.parameters(point)[0]
        assert coordinates.of(natural) == pytest.approx(point)
        jacobian = [
            coordinates.parameters(point + s)[0] - coordinates.parameters(point - s)[0] for s in steps
        ]
        volume = np.linalg.slogdet(np.array(jacobian)[:, coordinates.free])[1]
        gaps.append(value - volume - log_density(dict(zip(spec.position, natural, strict=True))))
        slopes = (program.values(point + steps) - program.values(point - steps)) / 2e-5
        assert gradient == pytest.approx(slopes, rel=1e-5, abs=1e-6)
    assert np.ptp(gaps) < tolerance


@pytest.mark.parametrize("label", ["z", "sigma"])
@pytest.mark.parametrize(("name", "arguments", "law"), LAWS, ids=[each[0] for each in LAWS])
def test_a_prior_has_scipys_density_and_range(name, arguments, law, label):
    spec = mf.Model("y ~ 0 + z", table(), priors={"z": 1, "sigma": 1, label: Prior(name, **arguments)}).spec
    assert_prior_is(spec, lambda p: law.logpdf(p[label]))
    ends = [Coordinates(spec).parameters(np.array([x]))[0][spec.position[label]] for x in (-60.0, 60.0)]
    low, high = law.support()
    for end, limit in zip(sorted(ends), (max(low, 0) if label == "sigma" else low, high), strict=True):
        assert abs(end) > 20 if np.isinf(limit) else end == pytest.approx(limit, abs=1e-9)


def test_draws_of_a_scale_are_cut_off_at_zero():
    spec = mf.Model("y ~ 0 + z", table(), priors={"sigma": Prior("Normal", mu=1, sigma=2)}).spec
    draws = draw_prior(spec, 4000, np.random.default_rng(0))[:, spec.position["sigma"]]
    assert stats.kstest(draws, stats.truncnorm(-0.5, np.inf, 1, 2).cdf).pvalue > 0.001


def correlations_only(eta):
    priors = {"Intercept": 0, "sigma": 1, "rho": Prior("LKJCorr", eta=eta)}
    return mf.Model("y ~ 1", table(8, 4), residuals="unstructured", id="id", time="t", priors=priors)


def log_determinant(p):
    matrix = [[1 if i == j else p[f"rho[{min(i, j)}, {max(i, j)}]"] for j in range(4)] for i in range(4)]
    return np.log(np.linalg.det(matrix))


@pytest.mark.parametrize("eta", [0.7, 1, 3])
def test_lkj(eta):
    spec = correlations_only(eta).spec
    assert_prior_is(spec, lambda p: (eta - 1) * log_determinant(p))
    draws = draw_prior(spec, 4000, np.random.default_rng(0))[:, Coordinates(spec).free]
    marginal = stats.beta(eta + 1, eta + 1, -1, 2)
    assert min(stats.kstest(column, marginal.cdf).pvalue for column in draws.T) > 0.001


def test_only_the_intercept_of_interest_has_its_prior_on_centred_predictors():
    data = table(y=[1, 4]).assign(z=lambda rows: rows.z + 50)
    priors = dict.fromkeys(["Intercept", "z", "observed_Intercept", "observed_z"], Prior("Normal", sigma=30))
    spec = mf.Model("y ~ z", data, missingness="observed ~ z", priors=priors | {"sigma": 1}).spec

    def log_density(p):
        centred = p["Intercept"] + p["z"] * data.z.mean()
        return stats.norm.logpdf([centred, p["z"], p["observed_Intercept"], p["observed_z"]], 0, 30).sum()

    assert_prior_is(spec, log_density)


def ordinal(prior):
    data = table(kinds={"y": "ordinal"}).assign(z=lambda rows: rows.z + 1)
    return mf.Model("y ~ z", data, "cumulative", priors={"threshold": prior, "z": Prior("Normal")}).spec


def test_thresholds_increase():
    def log_density(p):
        assert p["threshold[0]"] < p["threshold[1]"]
        return stats.norm.logpdf([p["threshold[0]"], p["threshold[1]"], p["z"]], 0, [3, 3, 1]).sum()

    assert_prior_is(ordinal(Prior("Normal", sigma=3)), log_density)


def test_thresholds_have_no_density_beyond_a_bounded_prior():
    spec = ordinal(Prior("Uniform", lower=-1, upper=1))
    coordinates, program = traced_prior(spec)
    points = np.random.default_rng(0).standard_normal((30, 3))
    thresholds = np.array([coordinates.parameters(x)[0] for x in points])[
        :, spec.interest.auxiliary["threshold"]
    ]
    inside = (np.abs(thresholds) < 1).all(axis=1)
    assert 0 < inside.sum() < 30
    assert np.array_equal(program.values(points) > -1e20, inside)


def test_a_joint_prior_is_conditioned_on_its_fixed_members():
    mean, covariance = np.array([1, -1, 0.5]), np.array([[1, 0.5, -0.3], [0.5, 2, 0.6], [-0.3, 0.6, 1]])
    labels = ("observed_Intercept", "observed_z", "observed_y")
    priors = {**ElicitedPrior(labels, mean, covariance), "Intercept": 0, "sigma": 1}
    model = mf.Model("y ~ 1", table(y=[1, 4]), missingness="observed ~ z + y", priors=priors)
    spec = model.spec.fixing({"observed_y": 2})
    assert_prior_is(
        spec, lambda p: stats.multivariate_normal(mean, covariance).logpdf([p[k] for k in labels])
    )
    draws = draw_prior(spec, 20_000, np.random.default_rng(0))[:, [spec.position[k] for k in labels[:2]]]
    assert draws.mean(axis=0) == pytest.approx([0.55, -0.1], abs=0.04)
    assert np.cov(draws.T) == pytest.approx(np.array([[0.91, 0.68], [0.68, 1.64]]), abs=0.06)
