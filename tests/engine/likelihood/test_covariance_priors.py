"""The default priors of covariance matrices against SciPy, in the sampler, in prior draws and in PyMC."""

import numpy as np
import pymc as pm
import pytest
from bambi import Prior
from scipy import stats

import mnarformula as mf
from mnarformula.engine.likelihood.coordinates import draw_prior
from tests.engine.likelihood.test_priors import assert_prior_is
from tests.spec.sample import PANEL, panel

DATA = panel(waves=3)


def unstructured(data=DATA, **priors):
    return mf.Model("y ~ 1", data, residuals="unstructured", priors={"Intercept": 0} | priors, **PANEL)


def matrices(spec, block, p):
    """Give the SDs and the correlation matrix among the labelled values `p`."""
    values, lower = np.array([p[label] for label in spec.position]), np.zeros((block.sd.size,) * 2)
    lower[np.tril_indices(block.sd.size, -1)] = values[block.correlation]
    return values[block.sd], lower + lower.T + np.eye(block.sd.size)


def test_complete_data_have_an_inverse_wishart_with_as_many_degrees_of_freedom_as_waves():
    spec = unstructured().spec
    (block,) = spec.interest.covariances
    law = stats.invwishart(3, block.prior.root @ block.prior.root.T)

    def log_density(p):
        sd, correlation = matrices(spec, block, p)
        return law.logpdf(correlation * np.outer(sd, sd)) + 3 * np.log(sd).sum()

    assert_prior_is(spec, log_density)
    ours, theirs = draw_prior(spec, 4000, np.random.default_rng(0)), law.rvs(4000, random_state=0)
    sd = np.sqrt(np.einsum("nii->ni", theirs))
    assert stats.ks_2samp(ours[:, block.sd[2]], sd[:, 2]).pvalue > 0.001
    assert stats.ks_2samp(ours[:, block.correlation[1]], theirs[:, 2, 0] / sd[:, 2] / sd[:, 0]).pvalue > 0.001


def test_drop_out_takes_degrees_of_freedom_from_the_later_waves():
    data = DATA.assign(y=DATA.y.mask((DATA.t == 2) & (DATA.id < 20)))
    assert unstructured(data).spec.interest.covariances[0].prior.df.tolist() == [1, 2, 2]


def test_beside_a_users_scales_each_correlation_is_uniform():
    spec = unstructured(sigma=Prior("Exponential", lam=1)).spec
    (block,) = spec.interest.covariances

    def log_density(p):
        """Barnard, McCulloch and Meng's, with 4 degrees of freedom."""
        sd, correlation = matrices(spec, block, p)
        return (
            -4 * np.log(np.linalg.det(correlation))
            - 2 * np.log(np.diag(np.linalg.inv(correlation))).sum()
            - sd.sum()
        )

    assert_prior_is(spec, log_density)
    for column in draw_prior(spec, 4000, np.random.default_rng(0))[:, block.correlation].T:
        assert stats.kstest(column, stats.uniform(-1, 2).cdf).pvalue > 0.001


def test_group_effects_have_half_normal_sds_and_lkj_for_standardised_columns():
    data = DATA.assign(x=50 + 4 * DATA.x)
    spec = mf.Model("y ~ 1 + (x|id)", data, priors={"Intercept": 0, "sigma": 1}).spec
    (block,) = spec.interest.covariances
    standardising = np.array([[1, data.x.mean()], [0, data.x.std(ddof=0)]])

    def log_density(p):
        sd, correlation = matrices(spec, block, p)
        standard = np.sqrt(np.diag(standardising @ (correlation * np.outer(sd, sd)) @ standardising.T))
        jacobian = 2 * np.log(sd / standard).sum()
        return stats.halfnorm.logpdf(standard, scale=2.5 * data.y.std(ddof=0)).sum() + jacobian

    assert_prior_is(spec, log_density, tolerance=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * arm", {"residuals": "unstructured"}),
        ("y ~ 1", {"residuals": "unstructured", "priors": {"sigma": 1}}),
        ("y ~ 0 + arm + t + (t|id)", {}),
    ],
)
def test_pymc_has_the_same_prior(formula, options):
    model = mf.Model(formula, DATA, **options, **PANEL)
    exported, free = model.to_pymc(), [each.label for each in model.spec.parameters if not each.fixed]
    together = pm.math.stack([exported[label] for label in free])
    theirs = pm.draw(together, 400, random_seed=0, mode="FAST_COMPILE")
    ours = draw_prior(model.spec, 4000, np.random.default_rng(0))[:, [model.spec.position[k] for k in free]]
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.0001
    assert stats.spearmanr(theirs).statistic == pytest.approx(stats.spearmanr(ours).statistic, abs=0.2)
