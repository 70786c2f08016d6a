"""Replicated data, missingness included, from the prior or the posterior."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
from mnarformula.results.latent_draws import chunks, draw_count, placed, random_stream, states
from mnarformula.results.simulate import TRUTH, draw_everything, frame_order, redraw
from mnarformula.results.simulate_missingness import draw_losses
from mnarformula.spec.build import Built


def prior_predictive(built: Built, draws: int = 500, random_seed: Any = None) -> xr.DataTree:
    """Draw parameters from the prior, and a data set from each; see `Model.prior_predictive`."""
    spec, rng, size = built.spec, generator(random_seed, "random_seed"), len(built.spec.panel.person)
    parameters = draw_prior(spec, draw_count(spec, draws, "draws"), rng)
    run = (draw_everything(built, parameters[part], rng) for part in chunks(draws, size))
    replicated, observed = _groups(built, run, rng, 1, np.arange(draws))
    prior = parameter_group(spec, parameters[None])
    return xr.DataTree.from_dict({"prior": prior, "prior_predictive": replicated, "observed_data": observed})


def posterior_predictive(built: Built, posterior: Posterior, draws: np.ndarray) -> xr.DataTree:
    """Replicate the responses and missingness for some flat draw numbers, given as chains by draws."""
    spec, rng = built.spec, random_stream(posterior.seed, "posterior predictive")
    responses = [each for each in spec.submodels if each.response == spec.interest.response]
    # The auxiliary variables follow the replicated response, since missingness may depend on them.
    responses += spec.auxiliaries
    completed = states(spec, posterior, draws.ravel(), "replicated inputs")
    run = (redraw(built, blank(spec, state, responses), rng) for state in completed)
    replicated, observed = _groups(built, run, rng, len(draws), draws[0])
    return xr.DataTree.from_dict({"posterior_predictive": replicated, "observed_data": observed})


def _groups(
    built: Built,
    run: Iterable[State],
    rng: np.random.Generator,
    chains: int,
    draws: Sequence[int] | np.ndarray,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Draw each state's missingness, and lay out the replicates and the data as in a completed frame."""
    spec, rows = built.spec, frame_order(built)[0]
    response, variable = spec.interest.response, spec.panel.variables[spec.interest.response]
    models = spec.missingness
    names = tree_names([response, TRUTH.format(response), *(each.name for each in models)], [*DRAWS, "row"])
    drawn: dict[str, np.ndarray] = defaultdict(lambda: np.empty((chains * len(draws), len(rows))))
    for part, state in placed(run):
        losses = draw_losses(spec, built.ledger, state, rng)
        truth = state.values[response][:, variable.slot[rows]]
        seen = np.where(losses.hidden[response][:, variable.slot[rows]], np.nan, truth)
        for name, values in zip(
            names, [seen, truth, *(each[:, rows] for each in losses.outcomes.values())], strict=True
        ):
            drawn[name][part] = values

    observed = {names[0]: variable.by_row[rows]}
    for name, submodel in zip(names[2:], models, strict=True):
        indicator = spec.panel.variables[submodel.response].by_row[rows]
        observed[name] = np.where(np.isin(rows, submodel.rows), indicator, np.nan)
    labels = row_labels(built.definition.data, spec.panel, built.ledger, rows).to_flat_index().to_numpy()
    shape = (chains, len(draws), len(rows))
    replicated = {name: ((*DRAWS, "row"), values.reshape(shape)) for name, values in drawn.items()}
    return (
        dataset(replicated, row=labels, draw=np.asarray(draws)),
        dataset({name: (("row",), values) for name, values in observed.items()}, row=labels),
    )
