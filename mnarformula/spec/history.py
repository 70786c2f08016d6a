"""Response history: whether a value was seen, or a wave answered, at an earlier wave."""

from collections.abc import Container, Iterable

import numpy as np

from mnarformula.data.panel import Variable
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import history_parts, parse
from mnarformula.formula.parser.syntax import name_node
from mnarformula.spec.drafts import ModelFrame
from mnarformula.spec.types import Spec, SubModel

# Gaps come in runs if one makes the next this much likelier, by at least this many standard errors.
MARKED, _CLEAR = 0.1, 4.0


def add_history(model_frame: ModelFrame, names: Iterable[str]) -> None:
    """Make the indicators that `names`, such as ``observed`` or ``missing(x)``, stand for inside ``lag``."""
    ledger, variables = model_frame.ledger, model_frame.panel.variables
    for name in names:
        event, column = history_parts(name, ledger.response)
        if column not in ledger.observed:
            raise MnarError(
                f"lag({name}) asks whether {column!r} was seen, but that is no variable of the model. Use it "
                "in a formula, or list it in `auxiliary`."
            )
        if variables[column].varies_by != "row":
            raise MnarError(f"{column!r} does not change between waves, so lag({name}) has no meaning.")
        seen = ledger.present if event == "present" else ledger.observed[column]
        model_frame.offer(name, Variable((seen != (event == "missing")) * 1.0, np.arange(seen.size)))


def history_term(spec: Spec, submodel: SubModel, columns: Container[str]) -> str:
    """Write the term for a missingness model's own outcome at the previous wave, in data with `columns`."""
    if submodel.event == "present":
        return "lag(present)"
    if submodel.subject == spec.interest.response and "observed" not in columns:
        return "lag(observed)"
    return f"lag(observed({name_node(str(submodel.subject)).text}))"


def follows_gap(spec: Spec, submodel: SubModel, rows: np.ndarray) -> np.ndarray:
    """Mark those of a missingness model's `rows` that come straight after one on which it lost a value."""
    lost = np.zeros(len(spec.panel.person) + 1, bool)  # The last stands for no previous row.
    lost[submodel.rows] = spec.responses(submodel) != submodel.responding
    return lost[spec.panel.previous[rows]]


def without_history(spec: Spec) -> list[SubModel]:
    """Find the missingness models whose gaps come in marked runs, but which have no term for that."""
    return [
        submodel
        for submodel in spec.missingness
        if not parse(submodel.formula).history and _has_runs(spec, submodel)
    ]


def _has_runs(spec: Spec, submodel: SubModel) -> bool:
    after_gap = follows_gap(spec, submodel, submodel.rows)
    lost = spec.responses(submodel) != submodel.responding
    if not after_gap.any() or after_gap.all():
        return False
    error = lost.std() * np.sqrt(1 / after_gap.sum() + 1 / (~after_gap).sum())
    return bool(lost[after_gap].mean() - lost[~after_gap].mean() > max(MARKED, _CLEAR * error))
