"""Replicated data, missingness included, from the prior or the posterior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mnarformula.data.restore import row_labels
from mnarformula.engine.likelihood.coordinates import draw_prior
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.unknowns import State, Unknowns
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.plan import shared_unknowns
from mnarformula.inputs import generator
from mnarformula.results.datatree import DRAWS, LabelledTree, dataset, parameter_group, tree_names
from mnarformula.results.forward import blank, draw_effects
from mnarformula.results.latent_draws import chunks, draw_count, random_stream, states
from mnarformula.results.simulate import TRUTH, draw_everything, frame_order, redraw
from mnarformula.results.simulate_missingness import draw_missingness
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec

# How often a replicate is drawn again, from the same parameters, to fill the rows that it hid.
_REDRAWS = 3

type Replicates = dict[str, np.ndarray]  # by name, draws by rows, NaN where unseen or not at risk


def prior_predictive(built: Built, draws: int = 500, random_seed: Any = None) -> xr.DataTree:
    """Draw parameters from the prior, and a data set from each; see `Model.prior_predictive`."""
    spec, rng, size = built.spec, generator(random_seed, "random_seed"), len(built.spec.panel.person)
    parameters = draw_prior(spec, draw_count(spec, draws, "draws"), rng)
    layout = _Layout(built)
    replicates = _joined(
        [layout.replicate(draw_everything(built, parameters[part], rng), rng) for part in chunks(draws, size)]
    )
    observed = {name: (("row",), values) for name, values in layout.observed.items()}
    groups: dict[str, Any] = {
        "prior": parameter_group(spec, parameters[None]),
        "prior_predictive": dataset(_by_row(replicates, 1), row=layout.labels),
        "observed_data": dataset(observed, row=layout.labels),
    }
    return LabelledTree.from_dict(groups)


def posterior_predictive(built: Built, posterior: Posterior, draws: np.ndarray) -> xr.DataTree:
    """Replicate the responses and missingness for some flat draw numbers, given as chains by draws.

    ArviZ compares each observed value with its replicates, and takes a NaN on either side for a misfit. So its
    groups hold only the rows with a value, and replicates given that they have one there too.
    """
    spec, rng = built.spec, random_stream(posterior.seed, "posterior predictive")
    layout = _Layout(built)
    seen = {name: ~np.isnan(values) for name, values in layout.observed.items()}
    whole, given_seen = [], []
    for state in states(spec, posterior, draws.ravel(), "replicated inputs"):
        blanked = _without_responses(spec, state)
        attempts = (layout.replicate(redraw(built, blanked, rng), rng) for _ in count())
        whole.append(next(attempts))
        given_seen.append(_given_seen(whole[-1], attempts, seen))

    replicates, chains = _by_row(_joined(whole), len(draws)), len(draws)
    taken = [*DRAWS, "row", *replicates]
    dims = dict(zip(seen, tree_names((f"{name}_row" for name in seen), taken), strict=True))
    coords = {dims[name]: layout.labels[rows] for name, rows in seen.items()}
    coords |= {"row": layout.labels, "draw": draws[0]}
    predictive = {
        name: ((*DRAWS, dims[name]), _borrowing(values, rng).reshape(chains, -1, values.shape[1]))
        for name, values in _joined(given_seen).items()
    }
    observed = {name: ((dims[name],), layout.observed[name][rows]) for name, rows in seen.items()}
    groups: dict[str, Any] = {
        "posterior_predictive": predictive | {layout.truth: replicates[layout.truth]},
        "observed_data": observed,
        "replicates": replicates,
    }
    return xr.DataTree.from_dict({name: dataset(group, **coords) for name, group in groups.items()})


def new_people_predictive(built: Built, posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    """Give draws by `rows`: the response, given that it is seen, of new people with the same observed covariates.

    A person's own effects and imputed values were fitted to their responses. Leaving the person out, as LOO-PIT
    does, must leave those out too.
    """
    spec, rng = built.spec, random_stream(posterior.seed, "new people")
    layout, shared = _Layout(built), shared_unknowns(Factors(spec))
    wanted = {layout.response: pd.Index(layout.rows).get_indexer(rows)}
    parts = []
    for state in states(spec, posterior, np.arange(len(posterior.flat)), "replicated inputs"):
        blanked = _without_responses(spec, state)
        people = (_as_new_people(spec, blanked, shared, rng) for _ in count())
        attempts = (layout.replicate(redraw(built, each, rng), rng) for each in people)
        parts.append(_given_seen(next(attempts), attempts, wanted))
    return _borrowing(_joined(parts)[layout.response], rng)


def _without_responses(spec: Spec, state: State) -> State:
    responses = [each for each in spec.submodels if each.response == spec.interest.response]
    # The auxiliary variables follow the replicated response, since missingness may depend on them.
    return blank(spec, state, [*responses, *spec.auxiliaries])


def _as_new_people(spec: Spec, state: State, shared: np.ndarray, rng: np.random.Generator) -> State:
    """Draw afresh the effects that are not `shared` between people, and blank such imputed values."""
    unknowns, effects = Unknowns(spec), draw_effects(spec, state.parameters, rng)
    for group, own in unknowns.effects.items():
        for label, ids in zip(group.labels, own.ids, strict=True):
            effects[label] = np.where(shared[ids], state.effects[label], effects[label])
    values = {name: each.copy() for name, each in state.values.items()}
    for cells in unknowns.cells.values():
        if (name := cells.submodel.response) in values:
            values[name][:, spec.panel.variables[name].slot[cells.rows[~shared[cells.ids]]]] = np.nan
    return replace(state, values=values, effects=effects)


def _given_seen(first: Replicates, others: Iterator[Replicates], seen: dict[str, np.ndarray]) -> Replicates:
    """Take the `seen` rows of a replicate, filling those that it hid from a few `others` of the same parameters."""
    filled = {name: first[name][:, rows] for name, rows in seen.items()}
    for _ in range(_REDRAWS):
        if any(np.isnan(values).any() for values in filled.values()):
            again = next(others)
            for name, values in filled.items():
                np.copyto(values, again[name][:, seen[name]], where=np.isnan(values))
    return filled


class _Layout:
    """The response and each missingness model's outcome, on the rows of a completed frame."""

    def __init__(self, built: Built) -> None:
        spec, response = built.spec, built.spec.interest.response
        self._built, self.rows = built, frame_order(built)[0]
        self.response, self.truth, *self._outcomes = tree_names(
            [response, TRUTH.format(response), *(each.name for each in spec.missingness)], [*DRAWS, "row"]
        )
        labels = row_labels(built.definition.data, spec.panel, built.ledger, self.rows)
        self.labels = labels.to_flat_index().to_numpy()
        self.observed = {self.response: spec.panel.variables[response].by_row[self.rows]}
        for name, submodel in zip(self._outcomes, spec.missingness, strict=True):
            indicator = spec.panel.variables[submodel.response].by_row[self.rows]
            self.observed[name] = np.where(np.isin(self.rows, submodel.rows), indicator, np.nan)

    def replicate(self, state: State, rng: np.random.Generator) -> Replicates:
        """Draw the missingness that a finished state leads to."""
        spec, response = self._built.spec, self._built.spec.interest.response
        missingness = draw_missingness(spec, self._built.ledger, state, rng)
        slots = spec.panel.variables[response].slot[self.rows]
        truth = state.values[response][:, slots]
        outcomes = (each[:, self.rows] for each in missingness.outcomes.values())
        return {
            self.response: np.where(missingness.hidden[response][:, slots], np.nan, truth),
            self.truth: truth,
            **dict(zip(self._outcomes, outcomes, strict=True)),
        }


def _joined(parts: list[Replicates]) -> Replicates:
    """Join chunks of draws, and let go of them as that is done."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _by_row(replicates: Replicates, chains: int) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    return {
        name: ((*DRAWS, "row"), values.reshape(chains, -1, values.shape[1]))
        for name, values in replicates.items()
    }


def _borrowing(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the gaps in draws by rows from the same row's other draws, or if it has none, from any row's."""
    gaps = np.isnan(values)
    for row in np.flatnonzero(gaps.any(axis=0)):
        donors = values[~gaps] if gaps[:, row].all() else values[~gaps[:, row], row]
        if donors.size:
            values[gaps[:, row], row] = rng.choice(donors, gaps[:, row].sum())
    return values
