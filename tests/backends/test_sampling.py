"""Fits by PyMC's samplers, against the default fit and against exact posteriors."""

from dataclasses import replace

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf
from mnarformula.backends import sampling
from tests.engine.likelihood.cases import CASES

QUIET = {"progressbar": False, "cores": 1, "random_seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_agrees_with_the_default(fit):
    ours, theirs = fit.model.fit(progressbar=False, cores=1, random_seed=2).summary(), fit.summary()
    assert ((ours["mean"] - theirs["mean"]).abs() < 4 * np.hypot(ours.mcse_mean, theirs.mcse_mean)).all()
    assert (theirs.sd / ours.sd).between(0.85, 1.15).all()
    assert not any("default sampler" in problem for problem in fit.posterior.problems)


def test_a_small_fit_agrees_with_the_default_and_is_a_whole_fit(tmp_path):
    fit = CASES["response-gaussian"].model.fit(500, 300, 2, inference_method="nutpie", **QUIET)
    assert_agrees_with_the_default(fit)
    assert "nutpie" in repr(fit.diagnose())
    assert len(fit.imputations()) == 3
    assert np.isfinite(fit.loo().elpd)
    fit.save(tmp_path / "fit.nc")
    again = mf.load(tmp_path / "fit.nc")
    assert again.posterior.method == "nutpie"
    pd.testing.assert_frame_equal(again.summary(), fit.summary())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("paper", "pymc"),
        ("cumulative-probit", "pymc"),
        ("groups-poisson-g", "pymc"),
        ("dropout-unstructured-t", "nutpie"),
        ("covariate-bernoulli", "nutpie"),
    ],
)
def test_varied_fits_agree_with_the_default(name, method):
    fit = CASES[name].model.fit(1500, 500, 2, inference_method=method, target_accept=0.85, **QUIET)
    assert_agrees_with_the_default(fit)
    assert np.isfinite(fit.imputations()["mean"]).all()
    assert np.isfinite(fit.summary(group_effects=True)["mean"]).all()


@pytest.mark.slow
def test_separate_modes_get_their_exact_shares():
    y, grid = np.r_[np.full(6, -5.0), np.full(6, 5.0)], np.linspace(-10, 10, 20_001)
    priors = {"Intercept": bmb.Prior("Normal", mu=2, sigma=5), "sigma": 0.3, "nu": 2}
    exact = special.softmax(stats.t.logpdf(y[:, None], 2, grid, 0.3).sum(0) + stats.norm.logpdf(grid, 2, 5))
    model = mf.Model("y ~ 1", pd.DataFrame({"y": y}), "t", priors=priors)
    fit = model.fit(500, 300, 2, inference_method="pymc", **QUIET)
    assert (fit.draws()["Intercept"] > 0).mean() == pytest.approx(exact[grid > 0].sum(), abs=0.04)


def test_an_interrupted_run_gives_no_fit(monkeypatch):
    def cut_short(draws, chains, var_names, **_):
        posterior = {var_names[0]: np.full((chains, draws, 5), np.nan)}
        return az.from_dict({"posterior": posterior, "sample_stats": {"lp": np.zeros((chains, draws))}})

    monkeypatch.setattr(sampling.pm, "sample", cut_short)
    with pytest.raises(KeyboardInterrupt):
        CASES["response-gaussian"].model.fit(inference_method="nutpie", **QUIET)


def test_draws_far_from_the_default_samplers_are_a_problem():
    model = CASES["response-gaussian"].model
    pilot, other = (model.fit(350, random_seed=seed, progressbar=False).posterior for seed in (1, 2))
    assert not list(sampling._disagreements(model.spec, pilot, other.values, "pymc"))
    moved = replace(other, values=other.values + 0.1 * (np.array(list(model.spec.position)) == "z"))
    (problem,) = sampling._disagreements(model.spec, pilot, moved.values, "pymc")
    assert "mean of 'z'" in problem


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference_method": "vi"}, "must be None or one of"),
        ({"target_accept": 0.9}, "need an `inference_method`"),
        ({"inference_method": "pymc", "var_names": ["z"]}, "sets 'var_names' itself"),
        ({"inference_method": "numpyro"}, "discrete missing values of 'y'"),
    ],
)
def test_what_cannot_be_done_is_refused_before_sampling(options, message):
    with pytest.raises(mf.MnarError, match=message):
        CASES["response-bernoulli"].model.fit(**options)
