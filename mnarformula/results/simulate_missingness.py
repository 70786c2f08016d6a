"""Draw which values go missing, from the coarsest event down: drop-out, absent waves, single items.

What no formula describes keeps the data's own pattern, which is ignorable because no drawn value affects it.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from mnarformula.data.ledger import Ledger
from mnarformula.data.panel import Panel
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.formula.parser.parse import history_parts, parse
from mnarformula.results.evaluate import Rows
from mnarformula.results.forward import draw_rows
from mnarformula.spec.types import Spec, SubModel


@dataclass(frozen=True, eq=False)
class SimulatedMissingness:
    """What goes unseen in each draw.

    Attributes
    ----------
    hidden : dict of str to ndarray of bool
        For each variable that can go missing, draws by slots.
    outcomes : dict of str to ndarray
        For each missingness model by name, its indicator as draws by the panel's rows; NaN where not at risk.
    unanswered : ndarray of bool
        Draws by rows: the waves that are not answered at all.
    """

    hidden: dict[str, np.ndarray]
    outcomes: dict[str, np.ndarray]
    unanswered: np.ndarray


def draw_missingness(
    spec: Spec, ledger: Ledger, state: State, rng: np.random.Generator
) -> SimulatedMissingness:
    """Draw the missingness that a finished state leads to."""
    words = {name for each in spec.missingness for name in parse(each.formula).history}
    history = {name: history_parts(name, ledger.response) for name in words - ledger.observed.keys()}
    # With the same random numbers, each pass settles one more wave from the history that the last one drew.
    for _ in range(len(spec.panel.waves) - 1 if history else 0):
        losses, values = _draw_given_history(spec, ledger, state, copy.deepcopy(rng)), dict(state.values)
        for name, (event, column) in history.items():
            if event == "present":
                values[name] = 1.0 - losses.unanswered
            elif column in losses.hidden:
                hidden = losses.hidden[column][:, spec.panel.variables[column].slot]
                values[name] = (hidden == (event == "missing")) * 1.0
        state = replace(state, values=values)
    return _draw_given_history(spec, ledger, state, rng)


def _draw_given_history(
    spec: Spec, ledger: Ledger, state: State, rng: np.random.Generator
) -> SimulatedMissingness:
    panel, response, count = spec.panel, spec.interest.response, len(state.parameters)
    models = spec.missingness
    outcomes = {}
    for submodel in models:
        outcomes[submodel.name] = np.full((count, len(panel.person)), np.nan)
        rows = eligible_rows(submodel)
        outcomes[submodel.name][:, rows] = draw_rows(Rows(spec, state, rows), submodel, rng)

    def lost(submodel: SubModel) -> np.ndarray:
        return (outcomes[submodel.name] != submodel.responding) & ~np.isnan(outcomes[submodel.name])

    def layer(event: str) -> tuple[np.ndarray, np.ndarray]:
        covered, happens = (
            np.zeros(len(panel.person), dtype=bool),
            np.zeros((count, len(panel.person)), dtype=bool),
        )
        for submodel in (each for each in models if each.event == event):
            covered[eligible_rows(submodel)] = True
            happens |= lost(submodel)
        return covered, happens

    def spare(events: tuple[str, ...], rows: np.ndarray, subject: str | None = None) -> None:
        for each in models:
            varies = panel.variables[each.subject or response].varies_by == "row"
            if each.event in events and varies and subject in (None, each.subject):
                outcomes[each.name][rows] = np.nan

    items = ("observed", "missing", "reason")
    gone, later, last, was_gone = _dropout(panel, ledger.observed[response], *layer("dropout"))
    spare(("dropout",), later)
    spare(("present", *items), gone)
    spare(("present", *items), last, response)
    surveyed, absent = layer("present")
    spare(items, absent)

    hidden, auxiliaries = {}, {each.response for each in spec.auxiliaries}
    for name in _losable(spec, ledger, bool(surveyed.any())):
        variable = panel.variables[name]
        missing = np.tile(np.isnan(variable.values), (count, 1))
        if variable.varies_by == "row":
            modelled = np.zeros(len(panel.person), dtype=bool)
            for submodel in (each for each in spec.submodels if each.response == name):
                modelled[submodel.rows] = True
            freed = modelled & (was_gone | (surveyed & ~ledger.present) | (last & (name == response)))
            missing[:, variable.slot] &= ~freed
        for submodel in (each for each in models if each.subject == name and each.event in items):
            rows = eligible_rows(submodel)
            missing[:, variable.slot[rows]] = lost(submodel)[:, rows]
        if variable.varies_by == "row":
            # An auxiliary variable with no gaps, as from a register, outlasts drop-out.
            outlasts = name in auxiliaries and not np.isnan(variable.by_row[modelled]).any()
            missing[:, variable.slot] |= absent | (gone & ((modelled & (not outlasts)) | (name == response)))
        hidden[name] = missing
    _keep_answered(spec, hidden, surveyed & ~absent & ~gone)
    answers = [
        ~hidden[name][:, variable.slot] if name in hidden else ledger.observed[name] & ~absent & ~gone
        for name in (response, *ledger.completion)
        if (variable := panel.variables[name]).varies_by == "row" and name not in ledger.groups
    ]
    return SimulatedMissingness(hidden, outcomes, ~np.any(answers, axis=0))


def eligible_rows(submodel: SubModel) -> np.ndarray:
    """Give the rows that a missingness model can come to cover."""
    return submodel.rows if submodel.eligible is None else submodel.eligible


def _losable(spec: Spec, ledger: Ledger, whole_waves: bool) -> list[str]:
    """List the variables with a sub-model and, if whole waves go missing, every other answer."""
    names = [each.response for each in spec.submodels if each.role != "missingness"]
    names += [each.subject for each in spec.submodels if each.subject is not None]
    if whole_waves:
        answers = (name for name in ledger.completion if name not in ledger.groups)
        names += [name for name in answers if spec.panel.variables[name].varies_by == "row"]
    return list(dict.fromkeys(names))


def _dropout(
    panel: Panel, seen: np.ndarray, covered: np.ndarray, leaves: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Turn a hazard's events on the `covered` rows into masks.

    Returns
    -------
    gone, later, last : ndarray of bool
        Draws by rows: from the first event on, after it, and the last scheduled wave before it.
    was_gone : ndarray of bool
        The rows of the final missing run in the data, for the people whom the hazard covers.
    """
    scheduled, rows = panel.wave >= 0, np.arange(len(panel.person))
    followed = np.isin(panel.person, panel.person[covered])
    final = panel.highest(rows, seen & scheduled)
    was_gone = followed & scheduled & (rows > final[panel.person])
    # Leaving at a wave that the hazard does not cover, such as the first, stays as it was.
    left = was_gone & ((panel.previous < 0) | ~was_gone[panel.previous]) & ~covered
    events = leaves | left
    so_far = np.cumsum(events, axis=1)
    so_far -= (so_far - events)[:, np.searchsorted(panel.person, panel.person)]
    gone = so_far > 0
    last = followed & scheduled & ~gone
    following = np.flatnonzero(scheduled & (panel.previous >= 0))
    last[:, panel.previous[following]] &= gone[:, following]
    return gone, so_far - events > 0, last, was_gone


def _keep_answered(spec: Spec, hidden: dict[str, np.ndarray], answered: np.ndarray) -> None:
    """Reveal the ignorable gaps of an answered wave that would otherwise hold nothing, and so look absent."""
    slots = {name: each.slot for name in hidden if (each := spec.panel.variables[name]).varies_by == "row"}
    empty = answered & np.all([hidden[name][:, slot] for name, slot in slots.items()], axis=0)
    described = {each.subject for each in spec.submodels if each.event not in ("dropout", "present")}
    for name in slots.keys() - described:
        hidden[name][:, slots[name]] &= ~empty
