"""Rebuild a fit, a grid or a study from the plain values in its file."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NoReturn

import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError, MnarWarning
from mnarformula.fit import Fit
from mnarformula.grid import Grid
from mnarformula.model import Model
from mnarformula.results.estimands import Analysis
from mnarformula.sensitivity.task import Outcome
from mnarformula.spec.extensions import require_registered, require_unchanged
from mnarformula.storage import netcdf
from mnarformula.storage.frames import frame_from
from mnarformula.storage.models import definition_from, posterior_from
from mnarformula.study import Study
from mnarformula.wording import listing


def load(path: str | PathLike[str]) -> Any:
    """Read a file that `Fit.save`, `Grid.save` or `Study.save` wrote.

    Nothing in the file is run as code. The model is rebuilt from its formulas and its columns of the data,
    with the priors and the covariate models that it had when it was saved.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit, Grid or Study
    """
    with warnings.catch_warnings():
        # Whatever was odd about the data was said when the model was first made.
        warnings.simplefilter("ignore", MnarWarning)
        kind, contents = netcdf.read(path)
        reader = Reader(contents)
    return {"fit": reader.fit, "grid": reader.grid, "study": reader.study}[kind](contents["result"])


def model_from(record: dict[str, Any]) -> Model:
    """Rebuild a model, and refuse if this version reads its formulas or data differently."""
    definition = definition_from(record["arguments"])
    registered = record.get("registered", {})
    require_registered(registered)
    model = Model.from_definition(definition)
    require_unchanged(registered, model.spec)
    changed = sorted(model.spec.position.keys() ^ definition.resolved.labels)
    if changed or len(model.spec.panel.person) != record["rows"]:
        raise MnarError(
            "This version of mnarformula builds another model from the saved formulas and "
            f"data: it differs in {listing(changed) or 'its rows'}. Load the file with the version in its "
            "`written_by` attribute, or fit again."
        )
    return model


@dataclass(frozen=True)
class SavedFunction:
    """Stands for a quantity that was a function. Its results were saved, but code never is."""

    name: str

    def __call__(self, draws: pd.DataFrame) -> NoReturn:
        """Refuse, since the code is gone."""
        raise MnarError(f"The function for {self.name!r} was not saved, only its results. Define it again.")


class Reader:
    """Undoes `storage.saving.Writer`."""

    def __init__(self, contents: Mapping[str, Any]) -> None:
        self._models = [model_from(record) for record in contents["models"]]
        self._records = contents["posteriors"]
        self._posteriors: dict[int, Posterior] = {}

    def fit(self, record: Mapping[str, Any]) -> Fit:
        """Rebuild a fit."""
        model = self._models[record["model"]]
        return Fit(model, self._posterior(model, record["posterior"]))

    def grid(self, record: Mapping[str, Any]) -> Grid:
        """Rebuild a grid."""
        model = self._models[record["model"]]
        outcomes = [self._outcome(model, each) for each in record["outcomes"]]
        return Grid(model, frame_from(record["cells"]), outcomes, _quantities(record), record["seed"])

    def study(self, record: Mapping[str, Any]) -> Study:
        """Rebuild a study."""
        models = {name: self._models[number] for name, number in record["models"].items()}
        outcomes = {name: self._outcome(models[name], each) for name, each in record["outcomes"].items()}
        grid = None if record["grid"] is None else self.grid(record["grid"])
        plausible = None if grid is None or record["plausible"] is None else grid.where(record["plausible"])
        truth = None if record["truth"] is None else frame_from(record["truth"]).iloc[:, 0]
        return Study(
            models,
            outcomes,
            grid,
            plausible,
            _quantities(record),
            truth,
            record["seed"],
            record["notes"],
            record["left_out"],
        )

    def _posterior(self, model: Model, number: int) -> Posterior:
        if number not in self._posteriors:
            self._posteriors[number] = posterior_from(model.spec, self._records[number])
        return self._posteriors[number]

    def _outcome(self, model: Model, record: Mapping[str, Any]) -> Outcome:
        outcome, number = Outcome(**record), record["posterior"]
        return replace(outcome, posterior=None if number is None else self._posterior(model, number))


def _quantities(record: Mapping[str, Any]) -> dict[str, Any]:
    def loaded(name: str, saved: Any) -> Any:
        if isinstance(saved, dict):
            return Analysis(SavedFunction(name), **saved)
        return SavedFunction(name) if saved is None else saved

    return {name: loaded(name, saved) for name, saved in record["quantities"].items()}
