"""The names of a study's models, and the MAR fit that each is measured from."""

from collections.abc import Collection, Mapping

import pandas as pd

from mnarformula.spec.assumptions import mechanism
from mnarformula.spec.build import Built

COMPLETE_CASES, MAR, BASE = "complete cases", "MAR", "base"
# Why a model has no fit.
NOT_TRIED, NO_DRAWS, FREE_DELTA = "not tried", "gave no draws", "has a free delta, and was not fitted"


def mar_name(name: str) -> str:
    """Name the model that differs from the base model or a variant only in assuming MAR."""
    return MAR if name == BASE else f"{name}, {MAR}"


def assumes_mar(built: Built) -> bool:
    """Whether a model makes no departure from MAR."""
    return mechanism(built.spec, built.pattern_mixture).kind != "MNAR"


def mar_rows(models: Mapping[str, Built]) -> dict[str, str | None]:
    """Take the base model and each variant to the name of its MAR fit, which may be its own.

    A study from an older file has none for its variants.
    """
    companions = {mar_name(name) for name in models}
    return {
        name: mar_name(name) if mar_name(name) in models else name if assumes_mar(built) else None
        for name, built in models.items()
        if name != COMPLETE_CASES and name not in companions
    }


def against_mar(
    summary: pd.DataFrame, mar: Mapping[str, str | None], quantities: Collection[str]
) -> pd.DataFrame:
    """Split each estimate's distance from the MAR model's in two; see `Study.against_mar`."""
    means = summary.set_index(["model", "quantity"])["mean"].to_dict()
    failed = set(summary.loc[summary["failed"], "model"])
    rows = []
    for quantity in quantities:
        origin = means.get((mar[BASE], quantity), float("nan"))
        for name, companion in mar.items():
            if (name, quantity) in means or (companion, quantity) in means:
                own, at_random = (means.get((each, quantity), float("nan")) for each in (name, companion))
                doubtful = bool(failed & {name, companion, mar[BASE]})
                rows.append((name, quantity, own, at_random, own - at_random, at_random - origin, doubtful))
    return pd.DataFrame(
        rows, columns=["model", "quantity", "mean", "mar", "missingness", "estimator", "failed"]
    )
