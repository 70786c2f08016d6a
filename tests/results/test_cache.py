"""Work that is kept between calls, shared among cores or put off, none of which may change a result."""

import gc
import pickle
import weakref
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.engine import threads as work
from mnarformula.engine.conditional import cache as kept
from mnarformula.engine.conditional import draws as conditional
from mnarformula.engine.conditional import pointwise


@pytest.fixture(scope="module")
def fit(make_trial):
    model = mf.Model(
        "y ~ arm + week + (1|id)",
        make_trial(),
        missingness="dropout ~ y",
        id="id",
        time="week",
        priors={"dropout_y": 0.5},
    )
    return model.fit(draws=200, random_seed=1, cores=1, progressbar=False)


def afresh(fit):
    return mf.Fit(fit.model, replace(fit.posterior))


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


def test_unknowns_are_drawn_once_and_the_order_of_calls_is_irrelevant(fit, monkeypatch):
    alone = afresh(fit).imputations(), afresh(fit).predict()
    shared, calls = afresh(fit), counted(monkeypatch, conditional, "draw_run")
    pd.testing.assert_frame_equal(shared.predict(), alone[1])
    calls.clear()
    pd.testing.assert_frame_equal(shared.imputations(), alone[0])
    shared.posterior_predictive()
    shared.summary(group_effects=True)
    assert not calls


def test_draws_do_not_depend_on_the_number_of_cores(fit, monkeypatch):
    monkeypatch.setattr(conditional, "_THREAD_COST", 1)
    found = []
    for cores in (1, 2):
        monkeypatch.setattr(work, "usable_cores", lambda cores=cores: cores)
        found.append(afresh(fit).draws(group_effects=True))
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_what_is_kept_goes_with_the_fit(fit):
    brief = afresh(fit)
    brief.imputations()
    drawn = weakref.ref(kept.cache_for(brief.model.spec, brief.posterior)["first"])
    del brief
    gc.collect()
    assert drawn() is None


def test_the_log_likelihood_is_computed_only_when_read(fit, monkeypatch, tmp_path):
    lazy, calls = afresh(fit), counted(monkeypatch, pointwise, "_by_person")
    az.summary(lazy.idata)
    repr(lazy.idata), lazy.idata._repr_html_()
    lazy.save(tmp_path / "fit.nc")
    copies = [pickle.loads(pickle.dumps(lazy)), mf.load(tmp_path / "fit.nc")]
    assert not calls
    values = lazy.idata.log_likelihood["joint"]
    assert values.dims == ("chain", "draw", "person")
    assert -2 * values.sum("person").mean().item() == pytest.approx(lazy.dic().mean_deviance)
    for copy in copies:
        np.testing.assert_array_equal(copy.idata.log_likelihood["joint"], values)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own use of xarray
def test_arviz_scores_and_ranks_fits_with_people_who_have_nothing_observed(make_trial, tmp_path):
    data = make_trial(100).query("week == 2")
    fits = {
        formula: mf.Model(formula, data).fit(random_seed=1, cores=1, progressbar=False)
        for formula in ("y ~ 1", "y ~ x")
    }
    table = az.compare({name: each.idata for name, each in fits.items()}, round_to="none")
    for name, each in fits.items():
        assert table.elpd[name] == pytest.approx(each.loo().elpd, abs=0.01)
    each.idata.to_netcdf(tmp_path / "tree.nc")
    assert az.loo(az.from_netcdf(tmp_path / "tree.nc")).n_data_points == data.y.count()
