"""What a study adds under a reference-based strategy: Rubin's intervals, and a shift for each arm."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mnarformula.errors import MnarError
from mnarformula.results.analysis import check_analysis
from mnarformula.results.estimands import Analysis, Contrast, pooled_name
from mnarformula.results.population import levels_of
from mnarformula.results.protocols import ModelLike
from mnarformula.spec.build import Built


def is_reference_based(built: Built) -> bool:
    """Whether anyone's missing responses borrow a mean from another arm, or from an earlier wave."""
    events = built.spec.events
    return events is not None and bool((events.strategy[events.after] != "mar").any())


def with_shift_by_arm[M: ModelLike](model: M, deltas: Any, plausible: Any) -> M:
    """State a common shift as one for each arm, unless the grid was asked for in terms of the common one.

    Shifting both arms alike hardly moves their difference, so it cannot threaten a trial's result.
    """
    mixture = model.pattern_mixture
    if mixture is None or mixture.reference is None or mixture.shift_column is not None or model.spec.shifts:
        return model
    names_arms = (isinstance(deltas, Mapping) or hasattr(deltas, "columns")) and "shift" not in deltas
    if not (deltas is None or names_arms) or (isinstance(plausible, Mapping) and "shift" in plausible):
        return model
    arm = mixture.reference[0]
    shift = {arm: dict.fromkeys(levels_of(model.built, arm), mixture.shifts["shift"])}
    return model.update(missingness=replace(mixture, shift=shift))


def with_rubins_rules(base: Built, models: Iterable[Built], quantities: Mapping[str, Any]) -> dict[str, Any]:
    """If any model is reference-based, follow each contrast with its estimate by Rubin's rules, where it has one."""
    if not any(map(is_reference_based, models)):
        return dict(quantities)
    both = {}
    for name, quantity in quantities.items():
        both[name] = quantity
        if isinstance(quantity, Contrast) and pooled_name(name) not in quantities:
            try:
                check_analysis(base, Analysis(quantity))
            except MnarError:
                continue  # The conclusions then say that the interval is the posterior's alone.
            both[pooled_name(name)] = Analysis(quantity)
    return both


def pairs(quantities: Mapping[str, Any]) -> dict[str, str]:
    """Take the name of each contrast that is also estimated by Rubin's rules to the name of that estimate."""
    return {
        name: pooled_name(name)
        for name, quantity in quantities.items()
        if isinstance(other := quantities.get(pooled_name(name)), Analysis) and other.formula == quantity
    }
