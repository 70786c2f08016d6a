"""A mean or a quantile over a population's rows, once for each posterior draw.

Each is taken twice: with the sample's weights, and with those of the Bayesian bootstrap. Under a survey
design, the second is the first moved by `NUDGE` times its sampling error.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.formula.refs import Ref
from mnarformula.results.bootstrap import COMMON_SEED, Bootstrap, Units, sampling_units
from mnarformula.results.conditional_means import (
    expected,
    expected_over_groups,
    is_linear,
    median,
    unstable_groups,
)
from mnarformula.results.counterfactual import kept_groups, reads_auxiliaries, simulated
from mnarformula.results.design_based import (
    NUDGE,
    PsuErrors,
    SurveyWeights,
    psu_deviations,
    sampling_errors,
    stretch,
)
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows
from mnarformula.results.latent_draws import (
    chunks,
    parameters_only,
    people_with_gaps,
    random_stream,
    states,
    with_slices,
)
from mnarformula.results.pattern_mixture import Departure, moved_responses
from mnarformula.results.population import Outcome, Population
from mnarformula.results.refit import Refit
from mnarformula.spec.types import GroupEffects, Predictor, Spec

# How much of a state must be drawn: nothing, the model of interest's inputs, all gaps, or all effects too.
type _Needs = Literal["nothing", "covariates", "gaps", "effects"]


@dataclass(frozen=True, eq=False)
class Average:
    """One statistic of one population.

    Attributes
    ----------
    source : str
        Each row's value: its `outcome` in the ``"completed"`` data; or, with the population's settings, its
        response's conditional ``"mean"`` or ``"median"``, its linear ``"predictor"``, or a ``"simulated"``
        outcome.
    quantile : float or None
        None for the mean.
    predictor : Predictor or None
        The part of a linear predictor that counts, group effects aside.
    category : int or None
        The level of the response whose expected probability is meant.
    refitted : bool
        Whether a pattern mixture acts on `predictor` through its coefficients, and not row by row.
    augmented : bool
        Whether the arm's completed values take the place of the model's, on the arm's own rows.
    """

    spec: Spec
    population: Population
    outcome: Outcome
    source: Literal["completed", "mean", "median", "predictor", "simulated"]
    quantile: float | None = None
    predictor: Predictor | None = None
    category: int | None = None
    refitted: bool = False
    augmented: bool = False

    @cached_property
    def units(self) -> list[Units]:
        """What was sampled to give its rows."""
        return sampling_units(self.spec, self.population.rows)

    @cached_property
    def refs(self) -> list[Ref]:
        """The inputs that each row's value takes from the data."""
        spec, refs = self.spec, set(self.outcome.expression.refs)
        if self.source == "completed":
            return sorted(refs)
        read = inputs(
            spec.interest.all_predictors if self.predictor is None else [replace(self.predictor, groups=())]
        )
        if self.source == "simulated":
            read |= refs - {Ref(spec.interest.response)}
        return sorted(ref for ref in read if ref.name not in self.population.settings)

    @cached_property
    def drawn_groups(self) -> list[GroupEffects]:
        """The groups whose own effects count."""
        if self.source == "simulated":
            return kept_groups(self.spec, self.outcome)
        return unstable_groups(self.spec.interest) if self.source == "mean" else []

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows whose expected values may differ, and which of them stands for each of the population's."""
        panel, rows = self.spec.panel, self.population.rows
        keys = [panel.read(ref, rows) for ref in self.refs] + [
            group.index[rows] for group in self.drawn_groups
        ]
        keys.append(panel.wave[rows] * (self.source == "mean" and self.spec.interest.residuals is not None))
        keys.append(np.where(has_gaps(self.spec, self.refs, rows), rows, -1))
        table = np.nan_to_num(np.column_stack(keys))
        _, first, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return (rows, np.arange(len(rows))) if len(first) == len(rows) else (rows[first], inverse.ravel())


@dataclass(eq=False)
class Draws:
    """An average at every draw.

    Attributes
    ----------
    plain, weighted : ndarray
        Simulations by flat draws, with the sample's and the bootstrap's weights. There are two independent
        simulations if the outcome is simulated, and otherwise one.
    influence : ndarray
        What each row of the panel adds to the statistic's sampling error, up to a factor for a quantile
        without a design.
    shares : ndarray
        Each row's share of the statistic's weight.
    imputed : bool
        Whether draws with the same parameters would differ.
    low, high : float
        The least and greatest value on any row.
    whole : bool
        For a quantile, whether every value was a whole number.
    """

    plain: np.ndarray
    weighted: np.ndarray
    influence: np.ndarray
    shares: np.ndarray
    imputed: bool
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True


class _Moved(NamedTuple):
    """What a pattern mixture does to an arm: `before` and `after` are draws by the rows at `places`."""

    members: np.ndarray
    places: np.ndarray
    before: np.ndarray
    after: np.ndarray


@dataclass(eq=False)
class _Run:
    """Consecutive draws, and the work on them that averages share."""

    spec: Spec
    state: State
    part: slice
    seed: int
    bootstrap: Bootstrap | SurveyWeights
    departure: Departure | None
    refit: Refit | None
    _moves: dict[tuple, list[np.ndarray]] = field(default_factory=dict)

    def stream(self, purpose: str) -> np.random.Generator:
        return random_stream(self.seed, f"{purpose} from {self.part.start}")

    @cached_property
    def completed(self) -> State:
        if self.departure is None or self.spec.interest.response not in self.state.values:
            return self.state
        return self.departure.apply(self.state, self.stream("completed"))

    @cached_property
    def refitted(self) -> list[State]:
        assert self.refit is not None
        weights = self.bootstrap.weights(sampling_units(self.spec, self.refit.rows), self.refit.rows)
        return self.refit.states(self.state, weights, self.stream("refitted"))

    def moves(self, population: Population, realised: bool) -> list[np.ndarray]:
        assert self.departure is not None
        settings = {name: code for name, code in population.settings.items() if name not in population.arm}
        if (key := (realised, *sorted(settings.items()))) not in self._moves:
            self._moves[key] = self.departure.moves(self.state, self.stream("moves"), settings, realised)
        return self._moves[key]


def average_draws(
    spec: Spec, posterior: Posterior, averages: Sequence[Average], departure: Departure | None
) -> list[Draws]:
    """Evaluate each average at every draw. None depends on which others were asked for."""
    refit = None if departure is None else Refit(spec, posterior, departure)
    results, passes = {}, defaultdict(list)
    for average in averages:
        plain, weighted = np.empty((2, 2 if average.source == "simulated" else 1, len(posterior.flat)))
        needs, (influence, shares) = _needs(average, departure, refit), np.zeros((2, len(spec.panel.person)))
        imputed = needs != "nothing" or average.source == "simulated"
        results[average] = Draws(plain, weighted, influence, shares, imputed)
        passes[needs].append(average)
    refitted = [average for average in averages if average.refitted and refit is not None]
    for needs, together in passes.items():
        bootstrap: Bootstrap | SurveyWeights = Bootstrap()
        if spec.survey is not None:
            errors = PsuErrors(posterior.design) if refitted and posterior.design else None
            bootstrap = SurveyWeights(spec.survey, spec.panel.person, errors)
        for part, state in with_slices(_states(spec, posterior, needs)):
            bootstrap.advance(len(state.parameters))
            run = _Run(spec, state, part, posterior.seed, bootstrap, departure, refit)
            for average in together:
                _evaluate(average, run, results[average])
    if posterior.design is not None and averages:
        _add_design_errors(spec, posterior, results, refitted)
    return [results[average] for average in averages]


def _add_design_errors(
    spec: Spec, posterior: Posterior, results: dict[Average, Draws], refitted: Sequence[Average]
) -> None:
    """Move each average's `weighted` draws by its sampling error. Those of the `refitted` have moved already."""
    survey, person = spec.survey, spec.panel.person
    assert survey is not None
    deviations = np.column_stack(
        [psu_deviations(survey, person, each.influence) for each in results.values()]
    )
    for (average, draws), errors in zip(
        results.items(), sampling_errors(posterior, deviations).T, strict=True
    ):
        moves = draws.weighted - draws.plain if average in refitted else NUDGE * errors
        if moves.any() and np.isfinite(moves).all():
            shares = draws.shares if draws.shares.any() else spec.weights(np.arange(len(person)))
            moves = (moves - moves.mean()) * stretch(survey, person, shares)
        draws.weighted = draws.plain + moves


def _needs(average: Average, departure: Departure | None, refit: Refit | None) -> _Needs:
    spec, population = average.spec, average.population
    gaps = has_gaps(spec, average.refs, population.rows).any()
    if average.drawn_groups:
        return "effects"
    if (
        average.augmented
        or population.condition is not None
        or (gaps and average.source in ("completed", "simulated"))
    ):
        return "gaps"
    if average.source == "simulated" and (departure is not None or reads_auxiliaries(spec, average.outcome)):
        return "gaps"
    if departure is None or refit is None:
        return "covariates" if gaps else "nothing"
    if average.refitted:
        return "gaps" if refit.needs_unknowns else "nothing"
    if average.source == "completed":
        return "nothing"
    interest = spec.interest
    personal = not is_linear(interest) and (
        interest.residuals is not None or bool(interest.groups) or departure.reads_responses
    )
    read = {*inputs(interest.all_predictors), *map(Ref, population.arm)}
    unknown = personal or departure.needs_unknowns or has_gaps(spec, read, population.rows).any()
    return "gaps" if unknown else "nothing"


def _states(spec: Spec, posterior: Posterior, needs: _Needs) -> Iterator[State]:
    draws = np.arange(len(posterior.flat))
    if needs == "nothing":
        return (parameters_only(posterior.flat[part]) for part in chunks(len(draws), len(spec.panel.person)))
    if needs != "covariates":
        return states(
            spec, posterior, draws, "quantities", people_with_gaps(spec) if needs == "gaps" else None
        )
    rows = own_rows(spec, spec.interest)
    people = np.unique(spec.panel.person[rows[has_gaps(spec, inputs(spec.interest.all_predictors), rows)]])
    modelled = [each for each in spec.submodels if each.role in ("covariate", "interest")]
    read = {ref.name for each in modelled for ref in inputs(each.all_predictors)}
    return states(
        spec, posterior, draws, "quantities", people, [each for each in modelled if each.response in read]
    )


def _evaluate(average: Average, run: _Run, draws: Draws) -> None:
    """Fill in one run of an average's draws."""
    rows, condition = average.population.rows, average.population.condition
    refitted = average.refitted and run.refit is not None
    moved = None
    if average.augmented:
        moved = _completed_in_arm(average, run)
    elif not refitted and average.source != "completed":
        moved = _moved(average, run)
    state = run.completed if average.source == "completed" else run.state
    for number in range(len(draws.plain)):
        if refitted:
            values, reweighted = (_values(average, each, run, number) for each in run.refitted)
        else:
            values = reweighted = _values(average, state, run, number)
        if moved is not None and average.augmented and average.source == "simulated":
            moved = moved._replace(before=values[:, moved.places])
        draws.low, draws.high = min(draws.low, values.min()), max(draws.high, values.max())
        draws.whole = draws.whole and average.quantile is not None and (values == np.round(values)).all()
        if values.shape[1] == 1 and moved is None:
            draws.plain[number, run.part], draws.weighted[number, run.part] = values[:, 0], reweighted[:, 0]
            continue
        if values.shape[1] == 1:
            values = reweighted = np.broadcast_to(values, (len(values), len(rows)))
        own, resampled = run.bootstrap.weights(average.units, rows)
        if condition is not None:
            members = condition(Rows(average.spec, state, rows).read)
            own, resampled = own * members, resampled * members
        points, shares = _distribution(values, own, moved)
        again, resampled_shares = _distribution(reweighted, resampled, moved)
        if average.quantile is None:
            plain, weighted = np.vecdot(points, shares), np.vecdot(again, resampled_shares)
        else:
            order = np.argsort(points, axis=1)
            plain = _quantile(points, order, shares, average.quantile)
            order = order if reweighted is values else np.argsort(again, axis=1)
            weighted = _quantile(again, order, resampled_shares, average.quantile)
        draws.plain[number, run.part], draws.weighted[number, run.part] = plain, weighted
        # One run tells well enough which units matter.
        if not run.part.start and not refitted:
            influence = _influence(average, points - plain[:, None], shares, own, moved)
            draws.shares[rows] = (own / own.sum(axis=1, keepdims=True)).mean(axis=0)
            if average.quantile is not None and average.spec.survey is not None:
                influence -= influence.sum() * draws.shares[rows]  # ties leave it off centre
                influence *= _inverse_density(average, influence, points, shares)
            draws.influence[rows] += influence / len(draws.plain)


def _inverse_density(
    average: Average, influence: np.ndarray, points: np.ndarray, shares: np.ndarray
) -> float:
    """Give how fast a quantile grows with its level, over the interval of the share below it (Woodruff 1952)."""
    spec, level = average.spec, average.quantile
    assert spec.survey is not None and level is not None
    margin = 2 * np.linalg.norm(
        psu_deviations(spec.survey, spec.panel.person[average.population.rows], influence)
    )
    if not margin > 0:
        return 1.0
    ends, order = np.clip([level - margin, level + margin], 1e-9, 1 - 1e-9), np.argsort(points, axis=1)
    low, high = (_quantile(points, order, shares, end).mean() for end in ends)
    return (high - low) / np.ptp(ends)


def _influence(
    average: Average, deviations: np.ndarray, shares: np.ndarray, weights: np.ndarray, moved: _Moved | None
) -> np.ndarray:
    """Give each row's part in the sampling error, from the `_distribution`'s deviations from the statistic."""
    scores = deviations if average.quantile is None else (deviations > 0) - (1 - average.quantile)
    by_point = (scores * shares).mean(axis=0)
    if moved is None:
        return by_point.reshape(-1, weights.shape[1]).sum(axis=0)
    unmoved, after, before = np.split(by_point, [-2 * len(moved.places), -len(moved.places)])
    arm = (weights * moved.members).mean(axis=0)
    influence = unmoved.reshape(-1, len(arm)).sum(axis=0) - (after + before).sum() * arm / arm.sum()
    influence[moved.places] += after + before
    return influence


def _values(average: Average, state: State, run: _Run, simulation: int) -> np.ndarray:
    """Give draws by rows; or one draw if all are alike, one row if all are, or two values for each row."""
    spec, population = average.spec, average.population
    if average.source == "completed":
        return average.outcome(Rows(spec, state, population.rows))
    if average.source == "simulated":
        # Both sides of a contrast, and all cells of a grid, use the same random numbers.
        rng = random_stream(COMMON_SEED, f"simulation {simulation} from {run.part.start}")
        return simulated(spec, state, population, average.outcome, rng)
    rows, inverse = average.distinct
    view = Rows(spec, state, rows, population.settings)
    if average.source == "median":
        values = _median(view)
    elif average.predictor is None:
        values = expected_over_groups(view, average.category, average.drawn_groups)
    else:
        values = view.common(average.predictor)
    return values if len(rows) in (1, len(inverse)) else np.take(values, inverse, axis=1)


def _median(view: Rows, move: np.ndarray | float = 0.0) -> np.ndarray:
    """Give the response's conditional median, with group effects at 0."""
    submodel = view.spec.interest
    return median(view.spec, [view.common(submodel.predictors[0]) + move], view.aux(submodel, effects=False))


def _distribution(
    values: np.ndarray, weights: np.ndarray, moved: _Moved | None
) -> tuple[np.ndarray, np.ndarray]:
    """Give values and their shares, each as draws by points.

    A pattern mixture takes shares from its arm's values under MAR, and gives them to the moved values.
    """
    copies = values.shape[1] // weights.shape[1]
    shares = weights / (copies * weights.sum(axis=1, keepdims=True))
    shares = shares if copies == 1 else np.tile(shares, copies)
    if moved is None:
        return values, shares
    in_arm = weights * moved.members
    passed = in_arm[:, moved.places] / in_arm.sum(axis=1, keepdims=True)
    shares = np.broadcast_to(shares, (len(passed), shares.shape[1]))
    return np.hstack([values, moved.after, moved.before]), np.hstack([shares, passed, -passed])


def _quantile(points: np.ndarray, order: np.ndarray, shares: np.ndarray, level: float) -> np.ndarray:
    """Find the point at which the shares reach `level`; midway to the next, if they reach it exactly."""
    below = np.cumsum(np.take_along_axis(shares, order, axis=1), axis=1)
    ends = np.column_stack([(below < level + slack).sum(axis=1) for slack in (-1e-10, 1e-10)])
    places = np.take_along_axis(order, np.minimum(ends, points.shape[1] - 1), axis=1)
    return np.where(np.isnan(below[:, -1]), np.nan, np.take_along_axis(points, places, axis=1).mean(axis=1))


def _members(average: Average, state: State) -> np.ndarray:
    """Mark the population's rows that are really in its arm, as draws by rows."""
    everyone = Rows(average.spec, state, average.population.rows)
    members = np.ones((1, len(everyone.rows)), dtype=bool)
    for name, code in average.population.arm.items():
        members = members & (everyone.read(Ref(name)) == code)
    return members


def _completed_in_arm(average: Average, run: _Run) -> _Moved:
    """Move the arm's rows from the model's values to their completed ones, whose residuals need not average 0."""
    submodel, members = average.spec.interest, _members(average, run.state)
    places = np.flatnonzero(members.any(axis=0))
    view = Rows(average.spec, run.completed, average.population.rows[places])
    if average.predictor is not None:
        change = submodel.to_line(view.response(submodel)) - view.common(submodel.predictors[0])
    elif average.source == "mean":
        change = average.outcome(view) - expected_over_groups(view, average.category, average.drawn_groups)
    else:
        change = np.broadcast_to(average.outcome(view), view.shape)  # each simulation supplies `before`
    return _Moved(members, places, np.zeros(view.shape), change)


def _moved(average: Average, run: _Run) -> _Moved | None:
    """Work out what drop-out does to the values of those who really have the population's settings."""
    if (departure := run.departure) is None:
        return None
    spec, population, submodel = average.spec, average.population, average.spec.interest
    members = _members(average, run.state)
    changed = departure.rows[departure.changed]
    places = np.flatnonzero(members.any(axis=0) & np.isin(population.rows, changed))
    if not len(places):
        return None
    # Only a straight line in the response can take the expected move for the one that each imputation makes.
    realised = average.predictor is None and (submodel.residuals is not None or departure.reads_responses)
    moves = run.moves(population, realised)
    view = Rows(spec, run.state, population.rows[places], population.settings)
    if average.source == "simulated":
        before, after = _moved_outcomes(average, run, view, moves)
        return _Moved(members, places, before, after)
    moves = [move[:, np.searchsorted(changed, view.rows)] for move in moves]
    if average.predictor is not None:
        change = moves[0]
    elif average.source == "median":
        change = _median(view, moves[0]) - _median(view)
    elif realised:
        # The person's earlier residuals bear on the mean, and the MAR imputation has taken them in.
        line = submodel.to_line(replace(view, settings={}).response(submodel))
        line = line + view.eta(submodel)[0] - replace(view, settings={}).eta(submodel)[0]
        change = submodel.to_raw(line + moves[0]) - submodel.to_raw(line)
    else:
        eta, aux = view.eta(submodel), view.aux(submodel)
        moved = [own + move for own, move in zip(eta, moves, strict=True)]
        change = expected(spec, moved, aux, average.category) - expected(spec, eta, aux, average.category)
    return _Moved(members, places, np.zeros(change.shape), change)


def _moved_outcomes(average: Average, run: _Run, view: Rows, moves: list[np.ndarray]) -> list[np.ndarray]:
    """Give the outcome on some rows after drop-out: as imputed under MAR, and after the moves."""
    assert run.departure is not None
    spec, submodel = view.spec, view.spec.interest
    actual = Rows(spec, run.state, run.departure.rows[run.departure.changed])
    pairs = zip(replace(actual, settings=view.settings).eta(submodel), actual.eta(submodel), strict=True)
    from_settings = [new - old for new, old in pairs]
    outcomes = []
    for offsets in (from_settings, [a + b for a, b in zip(from_settings, moves, strict=True)]):
        responses = np.array(run.state.values[submodel.response])
        slots = spec.panel.variables[submodel.response].slot[actual.rows]
        responses[:, slots] = moved_responses(actual, offsets, run.stream("ranks"))
        state = replace(run.state, values={**run.state.values, submodel.response: responses})
        outcomes.append(np.broadcast_to(average.outcome(replace(view, state=state)), view.shape))
    return outcomes
