"""A column of reasons by which a pattern mixture shifts: it is needed only after drop-out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mnarformula.errors import warn
from mnarformula.spec.drafts import ModelFrame


def carry_reasons(model_frame: ModelFrame, name: str, after: np.ndarray) -> None:
    """Give each row `after` an event the nearest reason among those rows, or else that of the last answer."""
    panel, variable = model_frame.panel, model_frame.panel.variables[name]
    response = model_frame.ledger.response
    given, answered = pd.Series(variable.by_row), ~np.isnan(panel.variables[response].by_row)
    # The reason for a gap from which the person came back says nothing about why they left.
    reasons = given.where(after).groupby(panel.person).ffill().groupby(panel.person).bfill()
    reasons = reasons.fillna(given.where(answered).groupby(panel.person).transform("last"))
    values = given.where(~after, reasons).to_numpy()
    model_frame.put(name, replace(variable, values=values, slot=np.arange(values.size), varies_by="row"))
    if (unknown := after & ~model_frame.ledger.observed[response] & np.isnan(values)).any():
        rows = model_frame.names(np.arange(values.size)).first(unknown)
        warn(
            f"{name!r} is blank in {rows} where {response!r} is missing, so no shift applies there. To shift "
            f"them too, give them a level, such as 'unknown'."
        )
