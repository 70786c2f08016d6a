"""Drawing forwards: each value from its sub-model, once everything that it reads is known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.results.evaluate import Rows, group_factor, inputs
from mnarformula.results.residuals import draw_correlated
from mnarformula.spec.types import Spec, SubModel


def draw_rows(
    view: Rows,
    submodel: SubModel,
    rng: np.random.Generator,
    known: np.ndarray | None = None,
    eta: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """Draw raw responses for the rows of `view` that are not `known` (by default, all).

    The known rows matter only where residuals are correlated. `eta` replaces the sub-model's own predictors.
    """
    known = np.zeros(len(view.rows), dtype=bool) if known is None else known
    eta = view.eta(submodel) if eta is None else eta
    if submodel.residuals is not None:
        return submodel.to_raw(draw_correlated(view, submodel, eta[0], known, rng))
    raw = submodel.transform.range.rounded(
        submodel.to_raw(submodel.family.draw(rng, eta, view.aux(submodel)))
    )
    if submodel.absorbing is not None:
        raw[view.absorbed(submodel)] = submodel.absorbing
    return raw[:, ~known] if known.any() else raw


def finish(
    spec: Spec,
    state: State,
    rng: np.random.Generator,
    people: np.ndarray | None = None,
    submodels: Iterable[SubModel] | None = None,
) -> State:
    """Draw the values that are still NaN, for some people (or all) and some sub-models (or all)."""
    panel = spec.panel
    chosen = [
        each for each in (spec.submodels if submodels is None else submodels) if each.response in state.values
    ]
    copies = {each.response: np.array(state.values[each.response]) for each in chosen}
    state = replace(state, values={**state.values, **copies})
    pending = {name: np.isnan(values).any(axis=0) for name, values in state.values.items()}
    wanted = np.ones(len(panel.person), dtype=bool) if people is None else np.isin(panel.person, people)
    # A cluster's value is modelled on a single row, which may be someone else's.
    jobs = [
        (
            each,
            each.rows
            if panel.variables[each.response].varies_by == "cluster"
            else each.rows[wanted[each.rows]],
        )
        for each in chosen
    ]
    # In effect one pass a wave. Going by what is ready also suits values that belong to no one wave.
    while sum(_draw_ready(spec, state, submodel, rows, pending, rng) for submodel, rows in jobs):
        pass
    return state


def _draw_ready(
    spec: Spec,
    state: State,
    submodel: SubModel,
    rows: np.ndarray,
    pending: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> bool:
    """Draw those pending rows whose inputs are all known, and say whether there were any."""
    panel, name = spec.panel, submodel.response
    slot = panel.variables[name].slot
    unknown = pending[name][slot[rows]]
    ready = rows[unknown]
    refs = inputs(submodel.all_predictors) | (
        {panel.preceding(name)} if submodel.absorbing is not None else set()
    )
    for ref in refs:
        if ref.name in pending:
            found = panel.rows_of(ref, ready)
            ready = ready[(found < 0) | ~pending[ref.name][panel.variables[ref.name].slot[found]]]
    level, follows = _absorbing_steps(spec, name)
    ready = ready[~(follows[ready] & pending[name][slot[ready - 1]])]
    if not len(ready):
        return False
    used = ready
    if submodel.residuals is not None:
        used = np.union1d(ready, rows[~unknown & np.isin(panel.person[rows], panel.person[ready])])
    drawn = draw_rows(Rows(spec, state, used), submodel, rng, known=~pending[name][slot[used]])
    if level is not None:
        drawn[follows[ready] & (state.values[name][:, slot[ready - 1]] == level)] = level
    state.values[name][:, slot[ready]] = drawn
    pending[name][slot[ready]] = False
    return True


def _absorbing_steps(spec: Spec, name: str) -> tuple[int | None, np.ndarray]:
    """Give a variable's absorbing level, if any, and mark the rows that it passes to from the row before.

    A lag skips visits outside the waves, but a level that is reached at one is never left either.
    """
    panel, own = spec.panel, [each for each in spec.submodels if each.response == name]
    level = next((each.absorbing for each in own if each.absorbing is not None), None)
    follows = np.zeros(len(panel.person), dtype=bool)
    if level is not None:
        available = ~np.isnan(panel.variables[name].by_row)
        available[np.concatenate([each.rows for each in own])] = True
        follows[1:] = available[:-1] & (np.diff(panel.person) == 0)
    return level, follows


def blank(spec: Spec, state: State, submodels: Iterable[SubModel]) -> State:
    """Forget the responses of some sub-models, observed or not, so that `finish` draws them afresh."""
    values = dict(state.values)
    for submodel in submodels:
        variable = spec.panel.variables[submodel.response]
        before = values.get(submodel.response, variable.values)
        after = np.array(np.broadcast_to(before, (len(state.parameters), len(variable.values))))
        after[:, variable.slot[submodel.rows]] = np.nan
        values[submodel.response] = after
    return replace(state, values=values)


def draw_effects(spec: Spec, parameters: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw every group effect from its population."""
    effects: dict[str, np.ndarray] = {}
    for group in spec.groups:
        noise = rng.standard_normal((len(parameters), len(group.labels), len(group.levels)))
        effects.update(
            zip(group.labels, (group_factor(group, parameters) @ noise).swapaxes(0, 1), strict=True)
        )
    return effects
