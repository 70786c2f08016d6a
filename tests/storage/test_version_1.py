"""Files of format 1 open with the model that they were fitted under; `write_version_1` made them."""

import json
import warnings

import h5netcdf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnarformula as mf
from mnarformula.engine.likelihood.coordinates import Coordinates
from tests.storage.write_version_1 import FOLDER, described

RECORDED = json.loads((FOLDER / "recorded.json").read_text())
FITS = [name for name in RECORDED if name not in ("grid", "study")]


def opened(name):
    return mf.load(FOLDER / f"{name}.nc")


def saved_again(result, folder):
    result.save(folder / "again.nc")
    with h5netcdf.File(folder / "again.nc", "r") as file:
        assert file.attrs["format_version"] == 2
    return mf.load(folder / "again.nc")


def assert_as_recorded(fit, recorded):
    found = described(fit, Coordinates)
    assert found["submodels"] == recorded["submodels"]
    assert list(found["priors"].items()) == list(recorded["priors"].items())
    assert list(found["summary"]) == list(recorded["summary"])
    assert_allclose(list(found["summary"].values()), list(recorded["summary"].values()), rtol=1e-9)
    assert_allclose(found["log_prior"], recorded["log_prior"], atol=1e-8)
    # Missing values are integrated out, to about this accuracy.
    assert_allclose(found["log_likelihood"], recorded["log_likelihood"], atol=0.01)


def priors(model):
    return {each.label: (each.prior, each.centred) for each in model.spec.parameters}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_is_as_it_was_and_stays_so_in_format_2(name, tmp_path):
    fit = opened(name)
    assert_as_recorded(fit, RECORDED[name])
    assert_as_recorded(saved_again(fit, tmp_path), RECORDED[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_a_fit_can_be_used(name):
    fit = opened(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of the few draws
        assert fit.complete(1)[0][fit.model.columns].notna().all(axis=None)
        assert np.isfinite(fit.loo(refit=0).elpd)
        assert fit.summary().index[0] in fit._repr_html_()


@pytest.mark.parametrize("name", ["grid", "study"])
def test_a_grid_or_a_study_is_as_it_was(name, tmp_path):
    first = opened(name)
    for result in (first, saved_again(first, tmp_path)):
        for column, values in RECORDED[name]["estimates"].items():
            assert_allclose(result.summary()[column], values, rtol=1e-9)
        fits = result.fits if name == "study" else {"1": result.fit_at(1)}
        assert list(fits) == list(RECORDED[name]["fits"])
        for key, fit in fits.items():
            assert_as_recorded(fit, RECORDED[name]["fits"][key])


def test_quantities_keep_their_meaning():
    grid = opened("grid")
    again = grid.fit_at(1).draws(grid.quantities)
    for name in ("x", "ratio"):
        assert_allclose(again[name], grid.outcomes[1].draws[name].ravel())
    # Today's draws also allow for the rows being a sample, which adds noise about the same centre.
    noise = again["pay"] - grid.outcomes[1].draws["pay"].ravel()
    assert abs(noise.mean()) < 3 * noise.sem()


def test_a_study_calls_no_cell_plausible_unless_the_user_did():
    study = opened("study")
    assert not study.cells_chosen
    assert "plausible" not in " ".join(study.conclusions())


@pytest.mark.slow
def test_a_study_makes_its_report(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        opened("study").report(tmp_path / "report.html")
    assert "log pay" in (tmp_path / "report.html").read_text()


def test_another_assumption_about_the_gaps_keeps_the_model():
    fit = opened("transitions")
    shifted = fit.assuming(mf.PatternMixture(shift=1))
    assert priors(shifted.model) == priors(fit.model)
    assert_array_equal(shifted.posterior.values, fit.posterior.values)


def test_a_new_prior_changes_only_its_own_parameter():
    model = opened("beside_a_delta").model
    assert priors(model.update(priors={"x": 1})) == priors(model) | {"x": (1.0, False)}
    fixed = model.with_deltas({"observed_y": 2}).update()
    assert priors(fixed) == priors(model) | {"observed_y": (2.0, False)}


@pytest.mark.parametrize("name", ["unstructured", "group_slopes", "coefficient_priors"])
def test_todays_priors_can_be_asked_for(name):
    model = opened(name).model
    assert priors(model.update(priors=None)) == priors(model.update(data=model.data)) != priors(model)
