"""A file holds what the defaults decided, so it opens with the same model after they change."""

import warnings

import numpy as np
import pytest

from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.errors import MnarWarning
from mnarformula.loading import model_from
from mnarformula.sensitivity.serialisation import pack, unpack
from mnarformula.spec import build, defaults, residuals
from mnarformula.spec.automatic import AutomaticModels
from mnarformula.storage.models import model_record
from tests.storage.write_version_1 import models

with warnings.catch_warnings():
    warnings.simplefilter("ignore", MnarWarning)  # of the waves that have no rows
    MODELS = models()


def log_prior(model):
    """Give its difference between two points."""
    coordinates = Coordinates(model.spec)
    points = (coordinates.parameters(wave(np.arange(coordinates.free.size))) for wave in (np.sin, np.cos))
    one, other = (density + coordinates.log_prior(parameters) for parameters, density in points)
    return one - other


@pytest.mark.filterwarnings("ignore:The waves include")
@pytest.mark.parametrize("name", MODELS)
def test_no_default_is_consulted(name, monkeypatch):
    model = MODELS[name]
    record, usual = pack(model_record(model)), defaults.standardise
    monkeypatch.setattr(defaults, "standardise", lambda matrix, discrete: usual(matrix**3, discrete))
    monkeypatch.setattr(residuals, "covariance_default", lambda *_: None)
    for owner, default in [(build, "assign_roles"), (build, "_default_reading"), (AutomaticModels, "_shape")]:
        monkeypatch.setattr(owner, default, None)
    loaded = model_from(unpack(record))
    assert [each.formula for each in loaded.spec.submodels] == [each.formula for each in model.spec.submodels]
    assert log_prior(loaded) == pytest.approx(log_prior(model), rel=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {"priors": {"t": 1}},
        {"priors": {"t|id_sigma": 1}},
        {"priors": {"arm": None}},
        {"priors": {"common": 0}},
        {"missingness": "observed ~ y + t"},
        {"family": "t"},
    ],
)
def test_a_loaded_model_is_updated_as_the_original_is(changes):
    model = MODELS["group_slopes"].update(formula="y ~ t * arm + (t|id)", priors={"arm": 0.5})
    loaded = model_from(unpack(pack(model_record(model))))
    assert log_prior(loaded.update(**changes)) == pytest.approx(log_prior(model.update(**changes)), rel=1e-12)


def test_a_column_that_is_only_declared_to_vary_is_not_needed():
    model = MODELS["group_slopes"].update(varying="x")
    assert model_from(model_record(model)).columns == model.columns
