"""A model as its arguments and what was resolved, and a posterior by label, so that files outlive the code."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.frames import kept_rows
from mnarformula.engine.likelihood.unknowns import Unknowns
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.results.protocols import ModelLike
from mnarformula.spec.definition import Definition
from mnarformula.spec.extensions import fingerprints
from mnarformula.spec.types import Spec
from mnarformula.storage.frames import frame_from, frame_record

# Stands in for the columns that are left out, if only they show which rows are people.
ROW_MARKER = "row in use"


def model_record(model: ModelLike) -> dict[str, Any]:
    """Describe a model, with only the columns that it uses."""
    definition = model.definition
    wanted = {*model.spec.panel.variables, definition.until, *definition.design_columns}

    def used(frame: pd.DataFrame | None) -> dict[str, Any] | None:
        if frame is None:
            return None
        kept = frame.loc[:, [name in wanted for name in frame.columns]]
        rows = kept_rows(frame, definition.id)
        if not np.array_equal(kept_rows(kept, definition.id), rows):
            kept = kept.assign(**{ROW_MARKER: np.where(rows, 1.0, np.nan)})
        return frame_record(kept)

    arguments = vars(definition) | {
        "data": used(definition.data),
        "extra_data": used(definition.extra_data),
        "impute": tuple(replace(each, extra_data=used(each.extra_data)) for each in definition.impute),
        "auxiliary": tuple(
            each if isinstance(each, str) else replace(each, extra_data=used(each.extra_data))
            for each in definition.auxiliary
        ),
        "categorical": tuple(name for name in definition.categorical if name in model.columns),
        "varying": tuple(name for name in definition.varying if name in model.columns),
        "covariate_models": model.built.covariate_models,
        "resolved": model.built.resolved,
    }
    if (mixture := definition.pattern_mixture) is not None and mixture.events is not None:
        read = (definition.id, definition.time, "strategy", "shift", mixture.shift_column)
        arguments["missingness"] = replace(
            mixture, events={key: mixture.events[key] for key in read if key in mixture.events}
        )
    return {
        "arguments": arguments,
        "rows": len(model.spec.panel.person),
        "registered": fingerprints(model.spec),
    }


def definition_from(arguments: dict[str, Any]) -> Definition:
    """Put the frames among a record's arguments together again."""

    def frame(saved: dict[str, Any] | None) -> pd.DataFrame | None:
        return None if saved is None else frame_from(saved)

    frames = {name: frame(arguments[name]) for name in ("data", "extra_data")}
    formulas = {
        name: tuple(
            each if isinstance(each, str) else replace(each, extra_data=frame(each.extra_data))
            for each in arguments[name]
        )
        for name in ("impute", "auxiliary")
    }
    whole: dict[str, Any] = arguments | frames | formulas
    return Definition(**whole)


def unknown_names(spec: Spec) -> pd.MultiIndex:
    """Name the unknowns in order: each a variable and its row, or an effect and its group."""
    unknowns = Unknowns(spec)
    kinds, places = np.empty((2, unknowns.size), dtype=object)
    for cells in unknowns.cells.values():
        kinds[cells.ids], places[cells.ids] = f"value {cells.submodel.response}", cells.rows.astype(str)
    for effects in unknowns.effects.values():
        for label, ids in zip(effects.group.labels, effects.ids, strict=True):
            # Levels such as 1 and "1" can share their text.
            texts = pd.Series([str(level) for level in effects.group.levels])
            kinds[ids], places[ids] = (
                f"effect {label}",
                texts + " " + texts.groupby(texts).cumcount().astype(str),
            )
    return pd.MultiIndex.from_arrays([kinds, places])


def posterior_record(spec: Spec, posterior: Posterior) -> dict[str, Any]:
    """Describe a posterior, naming its parameters and its sampled unknowns."""
    fields = {name: value for name, value in vars(posterior).items() if name != "node_ids"}
    names = list(unknown_names(spec)[posterior.node_ids]) if posterior.node_ids.size else []
    return fields | {"labels": list(spec.position), "node_names": names}


def posterior_from(spec: Spec, record: dict[str, Any]) -> Posterior:
    """Undo `posterior_record`, putting everything into this spec's order."""
    fields = dict(record)
    order, names = pd.Index(fields.pop("labels")).get_indexer(list(spec.position)), fields.pop("node_names")
    ids = unknown_names(spec).get_indexer(names) if names else np.zeros(0, int)
    if (ids < 0).any():
        raise MnarError(
            "This version of mnarformula finds other missing values in the saved data. Fit again."
        )
    fields |= {name: np.take(fields[name], order, axis=-1) for name in ("values", "modes")}
    fields |= {"nodes": np.take(fields["nodes"], np.argsort(ids), axis=-1), "node_ids": np.sort(ids)}
    return Posterior(**fields)
