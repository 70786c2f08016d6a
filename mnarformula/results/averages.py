"""The model of interest averaged over the sample, once for each posterior draw.

Rows whose inputs were all observed need no imputation, and those with equal inputs are merged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.formula.refs import Ref
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows
from mnarformula.results.expected import expected, expected_over_groups, is_transformed
from mnarformula.results.latent_draws import bare, chunks, placed, random_stream, states
from mnarformula.results.pattern_mixture import Departure
from mnarformula.spec.types import Predictor, Spec


@dataclass(frozen=True, eq=False)
class Average:
    """One average over rows.

    Attributes
    ----------
    settings : mapping of str to float
        The covariates that are set on every row.
    subgroup : mapping of str to float
        Under a pattern mixture, the values that pick out whose drop-out counts.
    predictor : Predictor or None
        What to average, group effects aside; None for the expected raw response.
    place : int
        Which of the sub-model's predictors that is, or is a part of.
    category : int or None
        The level of the response whose probability is meant.
    """

    rows: np.ndarray
    settings: Mapping[str, float]
    subgroup: Mapping[str, float]
    predictor: Predictor | None = None
    place: int = 0
    category: int | None = None

    def refs(self, spec: Spec) -> list[Ref]:
        """List the inputs that it takes from the data."""
        read = (
            spec.interest.all_predictors if self.predictor is None else [replace(self.predictor, groups=())]
        )
        return sorted(ref for ref in inputs(read) if ref.name not in self.settings)

    def total(self, spec: Spec, state: State, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sum over some rows with weights."""
        view = Rows(spec, state, rows, self.settings)
        if self.predictor is None:
            return expected_over_groups(view, self.category) @ weights
        columns = view.columns((*self.predictor.terms, *self.predictor.offsets))
        slopes = [*state.parameters[:, self.predictor.coefficients].T, *[1.0] * len(self.predictor.offsets)]
        total = np.zeros(len(state.parameters))
        for slope, column in zip(slopes, columns, strict=True):
            total += slope * (column @ weights if np.ndim(column) else column * weights.sum())
        return total


def average_draws(
    spec: Spec, posterior: Posterior, averages: Sequence[Average], departure: Departure | None
) -> np.ndarray:
    """Evaluate each average at every draw, as an array of averages by flat draws."""
    result = np.zeros((len(averages), len(posterior.flat)))
    incomplete = []
    for line, average in zip(result, averages, strict=True):
        gaps = has_gaps(spec, average.refs(spec), average.rows)
        if not gaps.all():
            line += _observed_total(spec, posterior, average, average.rows[~gaps]) / len(average.rows)
        if gaps.any():
            incomplete.append((line, average, average.rows[gaps]))
    if incomplete:
        _add_imputed(spec, posterior, incomplete)
    if departure is not None and averages:
        result += _departures(spec, posterior, averages, departure)
    return result


def _observed_total(spec: Spec, posterior: Posterior, average: Average, rows: np.ndarray) -> np.ndarray:
    if average.predictor is not None:
        return average.total(spec, bare(posterior.flat), rows, np.ones(len(rows)))
    keys = [spec.panel.read(ref, rows) for ref in average.refs(spec)]
    keys.append(spec.panel.wave[rows] * (spec.interest.residuals is not None))
    _, first, counts = np.unique(np.column_stack(keys), axis=0, return_index=True, return_counts=True)
    parts = chunks(len(posterior.flat), len(first) * _levels(spec))
    return np.concatenate(
        [average.total(spec, bare(posterior.flat[part]), rows[first], counts) for part in parts]
    )


def _levels(spec: Spec) -> int:
    return len(spec.panel.variables[spec.interest.response].levels or (0,))


def _add_imputed(
    spec: Spec, posterior: Posterior, incomplete: Sequence[tuple[np.ndarray, Average, np.ndarray]]
) -> None:
    # These follow from the model alone, so a quantity's draws do not depend on which others were asked for.
    rows = own_rows(spec, spec.interest)
    people = np.unique(spec.panel.person[rows[has_gaps(spec, inputs(spec.interest.all_predictors), rows)]])
    modelled = [each for each in spec.submodels if each.role != "missingness"]
    read = {ref.name for each in modelled for ref in inputs(each.all_predictors)}
    needed = [each for each in modelled if each.response in read]
    for part, state in placed(
        states(spec, posterior, np.arange(len(posterior.flat)), "quantities", people, needed)
    ):
        for line, average, gaps in incomplete:
            line[part] += average.total(spec, state, gaps, np.full(len(gaps), 1 / len(average.rows)))


def _departures(
    spec: Spec, posterior: Posterior, averages: Sequence[Average], departure: Departure
) -> np.ndarray:
    """Average the move after drop-out over each subgroup, whose pattern shares get a Bayesian bootstrap."""
    panel, count = spec.panel, len(posterior.flat)
    moved = departure.rows[departure.after]
    matched = {Ref(name) for average in averages for name in average.subgroup}
    mixed = has_gaps(spec, matched, own_rows(spec, spec.interest)).any()
    if mixed or departure.needs_unknowns or any(_reads_unknowns(spec, each, moved) for each in averages):
        run = states(spec, posterior, np.arange(count), "departures", None if mixed else departure.people)
    else:
        run = (
            bare(posterior.flat[part]) for part in chunks(count, max(len(departure.rows), len(panel.people)))
        )
    rng, bootstrap = random_stream(posterior.seed, "moves"), random_stream(posterior.seed, "shares")
    subgroups = [_subgroup(spec, average, moved) for average in averages]
    result = np.empty((len(averages), count))
    for part, state in placed(run):
        weights = bootstrap.standard_exponential((len(state.parameters), len(panel.people)))
        moves: dict[tuple, list[np.ndarray]] = {}
        for line, average, (rows, among, of_moved) in zip(result, averages, subgroups, strict=True):
            settings = {name: code for name, code in average.settings.items() if name not in average.subgroup}
            if (key := tuple(sorted(settings.items()))) not in moves:
                moves[key] = departure.moves(state, rng, settings)
            share = np.take(weights, panel.person[rows], axis=1)
            for name, code in average.subgroup.items() if mixed else ():
                share *= Rows(spec, state, rows).read(Ref(name)) == code
            view = Rows(spec, state, moved[of_moved], settings)
            change = _change(view, average, [move[:, of_moved] for move in moves[key]])
            line[part] = (share[:, among] * change).sum(axis=1) / share.sum(axis=1)
    return result


def _subgroup(spec: Spec, average: Average, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the rows that may be in an average's subgroup, and where those that move lie in each list."""
    rows = average.rows
    for name, code in average.subgroup.items():
        values = spec.panel.read(Ref(name), rows)
        rows = rows[(values == code) | np.isnan(values)]
    _, among, of_moved = np.intersect1d(rows, moved, assume_unique=True, return_indices=True)
    return rows, among, of_moved


def _reads_unknowns(spec: Spec, average: Average, moved: np.ndarray) -> bool:
    submodel = spec.interest
    if average.predictor is not None:
        return False
    personal = submodel.residuals is not None or bool(submodel.groups)
    gaps = has_gaps(spec, inputs(submodel.all_predictors), moved).any()
    return bool(gaps) or (personal and not is_transformed(submodel))


def _change(view: Rows, average: Average, moves: Sequence[np.ndarray]) -> np.ndarray:
    """Take the moves in the predictors of some rows to the average's scale."""
    spec, submodel = view.spec, view.spec.interest
    if average.predictor is not None:
        return moves[average.place]
    if is_transformed(submodel):
        eta, aux = [view.common(each) for each in submodel.predictors], view.aux(submodel, effects=False)
    elif submodel.residuals is not None and submodel.family.logged:
        # The person's earlier residuals bear on the mean, and the MAR imputation has taken them in.
        line = submodel.to_line(view.response(submodel))
        return submodel.to_raw(line + moves[0]) - submodel.to_raw(line)
    else:
        eta, aux = view.eta(submodel), view.aux(submodel)
    after = [own + move for own, move in zip(eta, moves, strict=True)]
    return expected(spec, after, aux, average.category) - expected(spec, eta, aux, average.category)
