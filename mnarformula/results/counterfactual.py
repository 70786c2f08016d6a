"""The outcomes of the same people with some covariates set, simulated where no closed form serves."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.formula.refs import Ref
from mnarformula.results.conditional_means import predictor_with, unstable_groups
from mnarformula.results.evaluate import Rows
from mnarformula.results.forward import blank, draw_effects, finish
from mnarformula.results.population import Outcome, Population, outcomes_of
from mnarformula.results.residuals import draw_correlated
from mnarformula.spec.types import GroupEffects, Spec


def reads_auxiliaries(spec: Spec, outcome: Outcome) -> bool:
    """Whether an outcome holds an auxiliary variable."""
    return bool({ref.name for ref in outcome.expression.refs} & {each.response for each in spec.auxiliaries})


def kept_groups(spec: Spec, outcome: Outcome) -> list[GroupEffects]:
    """Find the groups that keep their own effects in a simulation."""
    models = outcomes_of(spec) if reads_auxiliaries(spec, outcome) else [spec.interest]
    return [group for submodel in models for group in unstable_groups(submodel)]


def simulated(
    spec: Spec, state: State, population: Population, outcome: Outcome, rng: np.random.Generator
) -> np.ndarray:
    """Simulate the outcome twice on each of the population's rows, as draws by twice the rows."""
    interest, settings = spec.interest, population.settings
    further = reads_auxiliaries(spec, outcome)
    alone = not further and all(ref == Ref(ref.name) for ref in outcome.expression.refs)
    rows = population.rows if alone else interest.rows
    variable, values = spec.panel.variables[interest.response], []
    for effects, responses in _responses(Rows(spec, state, rows, settings), kept_groups(spec, outcome), rng):
        held = np.empty((len(responses), len(variable.values)))
        if not alone:
            held[:] = state.values.get(interest.response, variable.values)
        held[:, variable.slot[rows]] = responses
        new = State(state.parameters, {**state.values, interest.response: held}, effects)
        if further:
            new = blank(spec, _with_settings(spec, new, settings), spec.auxiliaries)
            new = finish(spec, new, rng, submodels=spec.auxiliaries)
        shown = {name: code for name, code in settings.items() if name != interest.response}
        values.append(outcome(Rows(spec, new, population.rows, shown)))
    return np.hstack(values)


def _responses(
    view: Rows, kept: list[GroupEffects], rng: np.random.Generator
) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
    """Yield two sets of new group effects and raw responses: mirror images, if the errors are symmetric."""
    spec, interest = view.spec, view.spec.interest
    own = {label: view.state.effects[label] for group in kept for label in group.labels}
    for _ in range(2):
        effects = draw_effects(spec, view.state.parameters, rng)
        fresh = replace(view, state=replace(view.state, effects=effects | own))
        eta = fresh.eta(interest)
        if interest.residuals is None:
            line = interest.family.draw(rng, eta, fresh.aux(interest))
        else:
            line = draw_correlated(fresh, interest, eta[0], np.zeros(len(view.rows), dtype=bool), rng)
        yield effects | own, interest.to_raw(line)
        if interest.family.elliptical:
            centre = predictor_with(view, interest.predictors[0], kept)
            mirrored = {label: -effect for label, effect in effects.items()}
            yield mirrored | own, interest.to_raw(2 * centre - line)
            return


def _with_settings(spec: Spec, state: State, settings: Mapping[str, float]) -> State:
    count = len(state.parameters)
    constant = {
        name: np.broadcast_to(code, (count, len(spec.panel.variables[name].values)))
        for name, code in settings.items()
        if name != spec.interest.response
    }
    return replace(state, values={**state.values, **constant})
