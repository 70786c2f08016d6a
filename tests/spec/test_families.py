import pickle

import numpy as np
import pytest
from scipy import special, stats

from mnarformula.errors import MnarError
from mnarformula.families.lookup import FAMILIES, get_family

ETA, CUTS = 0.4, [-0.7, 0.2, 1.5]
INVERSE = {
    "identity": lambda x: x,
    "log": np.exp,
    "inverse": lambda x: 1 / x,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
}
AUX = {"sigma": 0.7, "nu": 4.5, "alpha": 2.5, "kappa": 6.0, "trials": 9, "threshold": CUTS}
PAIRS = [(name, link) for name, family in FAMILIES.items() for link in family.links]


def levels(chances):
    return stats.rv_discrete(values=(range(len(chances)), chances))


def case(name, link):
    """Give the family, its predictors and the same distribution in SciPy."""
    if name == "categorical":
        return get_family(name), [ETA, -1.0], levels(special.softmax([0, ETA, -1]))
    mu = INVERSE[link](ETA)
    law = {
        "gaussian": lambda: stats.norm(mu, 0.7),
        "t": lambda: stats.t(4.5, mu, 0.7),
        "skewnormal": lambda: stats.skewnorm(2.5, mu, 0.7),
        "lognormal": lambda: stats.lognorm(0.7, scale=np.exp(mu)),
        "gamma": lambda: stats.gamma(2.5, scale=mu / 2.5),
        "beta": lambda: stats.beta(6 * mu, 6 * (1 - mu)),
        "bernoulli": lambda: stats.bernoulli(mu),
        "binomial": lambda: stats.binom(9, mu),
        "poisson": lambda: stats.poisson(mu),
        "negativebinomial": lambda: stats.nbinom(2.5, 2.5 / (2.5 + mu)),
        "cumulative": lambda: levels(np.diff([0, *INVERSE[link](np.array(CUTS) - ETA), 1])),
    }[name]()
    return get_family(name, link), [ETA], law


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_density_mean_and_median_are_scipys(name, link):
    family, eta, law = case(name, link)
    y = law.ppf([0.001, 0.2, 0.5, 0.8, 0.999]).astype(float)
    found = family.logp(family.line.forward(y), eta, AUX) + family.line.log_jacobian(y)
    np.testing.assert_allclose(found, law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y))
    assert family.mean(eta, AUX) == pytest.approx(law.mean())
    assert family.median(eta, AUX) == pytest.approx(law.median())
    assert np.isnan(family.logp(np.array([np.nan]), eta, AUX)).all()
    assert pickle.loads(pickle.dumps(family)) == family


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_draws_follow_the_distribution(name, link):
    family, eta, law = case(name, link)
    w = family.draw(np.random.default_rng(0), [np.full(40_000, each) for each in eta], AUX)
    points = law.ppf(np.linspace(0.02, 0.98, 25))
    np.testing.assert_allclose(
        (family.line.inverse(w)[:, None] <= points).mean(0), law.cdf(points), atol=0.01
    )
    if family.support != "levels":
        location, scale = family.location_and_scale(eta, AUX)
        assert abs(location - w.mean()) < 0.25 * w.std()
        assert scale == pytest.approx(w.std(), rel=0.3)
    centre, precision = family.working_response(w, AUX)
    assert np.isfinite(centre).all() and (np.asarray(precision) > 0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_densities_stay_finite_far_in_the_tails(name, link):
    family, eta, _ = case(name, link)
    far = [np.array([[-800.0], [-40], [40], [800]])] * len(eta)
    assert np.isfinite(family.logp(np.array([0.0, 1.0]), far, AUX)).all()


def test_far_tails_are_accurate():
    probit = get_family("cumulative", "probit")
    assert probit.logp(3.0, [-60.0], AUX) == pytest.approx(stats.norm.logsf(61.5))
    assert probit.logp(1.0, [-60.0], AUX) == pytest.approx(stats.norm.logsf(59.3))
    assert get_family("bernoulli", "cloglog").logp(1.0, [-900.0], {}) == pytest.approx(-900)


def test_only_exactly_normal_families_say_so():
    assert [pair for pair in PAIRS if get_family(*pair).normal] == [
        ("gaussian", "identity"),
        ("lognormal", "identity"),
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("gamma", 0), ("beta", 1), ("poisson", 1.5), ("poisson", -1), ("bernoulli", 2)]
)
def test_values_outside_the_support_are_refused(name, value):
    with pytest.raises(MnarError, match=f"'pay' has 1 other value.*{value}"):
        get_family(name).check(np.array([np.nan, value]), "pay")


def test_unknown_names_are_refused():
    with pytest.raises(MnarError, match="Did you mean 'gaussian'"):
        get_family("Normal")
    with pytest.raises(MnarError, match="Use log or identity"):
        get_family("poisson", "logit")
