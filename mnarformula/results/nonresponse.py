"""Who did not respond, and how much information that cost."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.results.analysis import analysed
from mnarformula.results.estimands import Analysis, Contrast, Mean
from mnarformula.spec.build import Built

_MOST_LEVELS = 12
_IMPUTATIONS = 300
_COLUMNS = ["variable", "level", "respondents", "non_respondents", "standardised", "fewest"]


def by_response(built: Built) -> pd.DataFrame:
    """Compare the other variables' observed values between those with and without a missing response.

    In a panel, a respondent is someone who misses no wave, and each person counts once, at their first wave.

    Returns
    -------
    DataFrame
        One row a number or a factor's level: its weighted mean or share on each side, the difference in pooled
        SDs, and the ``fewest`` values on either side.
    """
    spec, ledger, panel = built.spec, built.ledger, built.spec.panel
    own = np.flatnonzero(~panel.external)
    people, first = np.unique(panel.person[own], return_index=True)
    rows, responds = own[first], np.bincount(panel.person, ~ledger.observed[ledger.response])[people] == 0
    skipped = {ledger.id, ledger.time, *ledger.groups, *([] if ledger.time else [ledger.response])}
    lines = []
    for name in (name for name in built.columns if name not in skipped):
        variable, weights = panel.variables[name], spec.weights(rows)
        values = variable.by_row[rows]
        sides = [side & ~np.isnan(values) & (weights > 0) for side in (responds, ~responds)]
        if not all(side.any() for side in sides) or len(variable.levels or ()) > _MOST_LEVELS:
            continue
        measures = {str(level): values == code for code, level in enumerate(variable.levels or ())}
        for level, measure in (measures or {"": values}).items():
            means = [np.average(measure[side], weights=weights[side]) for side in sides]
            variances = [
                np.average(np.square(measure[side] - mean), weights=weights[side])
                for side, mean in zip(sides, means, strict=True)
            ]
            standardised = (means[1] - means[0]) / (np.sqrt(np.mean(variances)) or np.nan)
            lines.append((name, level, *means, standardised, min(side.sum() for side in sides)))
    return pd.DataFrame(lines, columns=_COLUMNS)


def missing_information(
    built: Built, posterior: Posterior, quantities: Mapping[str, Any]
) -> dict[str, float]:
    """Give Rubin's fraction of missing information for each quantity that has a matching regression."""
    fractions = {}
    for name, quantity in quantities.items():
        with suppress(MnarError):
            for analysis in _matching(built, quantity):
                fractions[name] = float(
                    analysed(built, posterior, name, analysis).pooled()["missing_information"]
                )
    return fractions


def _matching(built: Built, quantity: Any) -> Iterator[Analysis]:
    interest, formula = built.spec.interest, parse(built.definition.formula)
    if isinstance(quantity, Analysis):
        yield quantity
    elif isinstance(quantity, Contrast):
        yield Analysis(quantity, imputations=_IMPUTATIONS)
    elif isinstance(quantity, Mean) and not quantity.at and quantity.category is None:
        conditions = [quantity.where, quantity.by and "`{}` == {!r}".format(*quantity.by)]
        where = " & ".join(f"({each})" for each in conditions if each) or None
        yield Analysis(
            f"{quantity.of or f'`{interest.response}`'} ~ 1", "Intercept", where, imputations=_IMPUTATIONS
        )
    elif isinstance(quantity, str) and formula.left is not None:
        family = "gaussian" if interest.family.support == "real" else interest.family.name
        terms = [":".join(part.text for part in term) for term in formula.terms if term]
        right = " + ".join(
            ["1" if () in formula.terms else "0", *terms, *(each.text for each in formula.offsets)]
        )
        yield Analysis(f"{formula.left.text} ~ {right}", quantity, family=family, imputations=_IMPUTATIONS)
