"""Replicated data, missingness included, from the prior or the posterior."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from mnarformula.data.restore import row_labels
from mnarformula.engine.likelihood.coordinates import draw_prior
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.inputs import generator
from mnarformula.results.datatree import DRAWS, dataset, parameter_group, tree_names
from mnarformula.results.forward import blank
from mnarformula.results.latent_draws import chunks, draw_count, random_stream, states
from mnarformula.results.simulate import TRUTH, draw_everything, frame_order, redraw
from mnarformula.results.simulate_missingness import draw_losses
from mnarformula.spec.build import Built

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
    return xr.DataTree.from_dict(groups)


def posterior_predictive(built: Built, posterior: Posterior, draws: np.ndarray) -> xr.DataTree:
    """Replicate the responses and missingness for some flat draw numbers, given as chains by draws.

    ArviZ compares each observed value with its replicates, and takes a NaN on either side for a misfit. So its
    groups hold only the rows with a value, and replicates given that they have one there too.
    """
    spec, rng = built.spec, random_stream(posterior.seed, "posterior predictive")
    responses = [each for each in spec.submodels if each.response == spec.interest.response]
    # The auxiliary variables follow the replicated response, since missingness may depend on them.
    responses += spec.auxiliaries
    layout = _Layout(built)
    seen = {name: ~np.isnan(values) for name, values in layout.observed.items()}
    whole, given_seen = [], []
    for state in states(spec, posterior, draws.ravel(), "replicated inputs"):
        blanked = blank(spec, state, responses)
        whole.append(layout.replicate(redraw(built, blanked, rng), rng))
        filled = {name: whole[-1][name][:, rows] for name, rows in seen.items()}
        for _ in range(_REDRAWS):
            if any(np.isnan(values).any() for values in filled.values()):
                again = layout.replicate(redraw(built, blanked, rng), rng)
                for name, values in filled.items():
                    np.copyto(values, again[name][:, seen[name]], where=np.isnan(values))
        given_seen.append(filled)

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


class _Layout:
    """The response and each missingness model's outcome, on the rows of a completed frame."""

    def __init__(self, built: Built) -> None:
        spec, response = built.spec, built.spec.interest.response
        self._built, self._rows = built, frame_order(built)[0]
        self._name, self.truth, *self._outcomes = tree_names(
            [response, TRUTH.format(response), *(each.name for each in spec.missingness)], [*DRAWS, "row"]
        )
        labels = row_labels(built.definition.data, spec.panel, built.ledger, self._rows)
        self.labels = labels.to_flat_index().to_numpy()
        self.observed = {self._name: spec.panel.variables[response].by_row[self._rows]}
        for name, submodel in zip(self._outcomes, spec.missingness, strict=True):
            indicator = spec.panel.variables[submodel.response].by_row[self._rows]
            self.observed[name] = np.where(np.isin(self._rows, submodel.rows), indicator, np.nan)

    def replicate(self, state: State, rng: np.random.Generator) -> Replicates:
        """Draw the missingness that a finished state leads to."""
        spec, response = self._built.spec, self._built.spec.interest.response
        losses = draw_losses(spec, self._built.ledger, state, rng)
        slots = spec.panel.variables[response].slot[self._rows]
        truth = state.values[response][:, slots]
        outcomes = (each[:, self._rows] for each in losses.outcomes.values())
        return {
            self._name: np.where(losses.hidden[response][:, slots], np.nan, truth),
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
