"""Fit a model with PyMC's samplers.

They cannot cross between separate modes, nor weigh them. So a short run of our own sampler, which searches for
the modes, starts the chains in each, gives each its share of the draws, and is compared with the result.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.transform.optimization import freeze_dims_and_data

from mnarformula.backends.export import Export, Node
from mnarformula.backends.pymc import export
from mnarformula.engine.conditional.draws import draw_all
from mnarformula.engine.conditional.likelihood import likelihood_given
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.sampling.chains import Chains
from mnarformula.engine.sampling.diagnostics import Draws
from mnarformula.engine.sampling.importance_weights import resample
from mnarformula.engine.sampling.sample import sample
from mnarformula.engine.summary import summarise
from mnarformula.errors import MnarError
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec
from mnarformula.wording import listing

METHODS = ("pymc", "nutpie", "numpyro", "blackjax")
_OURS = ("model", "nuts_sampler", "var_names", "return_inferencedata")
_STATS = ("lp", "diverging", "energy", "n_steps", "step_size")
_PILOT_DRAWS = 350
# A mode with a smaller share gets no run of its own.
_LEAST_SHARE = 0.005
# Two means disagree if they are further apart than this many standard errors and this many posterior SDs.
_MOST_ERRORS, _MOST_SDS = 4.5, 0.1
_UNWEIGHED_R_HAT = 1.1


def sample_with_pymc(built: Built, settings: Settings, method: str, options: Mapping[str, Any]) -> Posterior:
    """Draw from the posterior by `pm.sample`, which takes `options`."""
    spec, count = built.spec, len(built.spec.parameters)
    factors = Factors(spec)
    discrete = [
        submodel.response
        for submodel, cells in factors.unknowns.cells.items()
        if (factors.live & factors.unknowns.discrete)[cells.ids].any()
    ]
    _check(method, options, discrete)
    pilot = sample(
        spec,
        Settings(_PILOT_DRAWS, cores=settings.cores, seed=settings.seed, progressbar=settings.progressbar),
    )
    rng, regions = np.random.default_rng(pilot.seed), _Regions(spec, pilot)
    # Nutpie has no step for a discrete variable, so it gets the form in which those are summed out.
    exported = export(built, None if discrete and method == "nutpie" else factors)
    with exported.model:
        pm.Deterministic(name := exported.name("parameters"), pt.stack(exported.parameters))
    # As in our own fits, the other unknowns are drawn again, given the parameters, when a result needs them.
    nodes = [
        node
        for node in exported.nodes
        if "likelihood" in exported.model or np.isin(node.ids, pilot.node_ids).any()
    ]
    ids = np.concatenate([np.zeros(0, int), *(node.ids for node in nodes)])
    model, runs = freeze_dims_and_data(exported.model), []
    for mode in np.flatnonzero(regions.shares):
        starts = _starts(
            spec, exported, pilot, np.flatnonzero(regions.of(pilot.flat) == mode), settings.chains, rng
        )
        trace = pm.sample(
            settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=settings.cores,
            random_seed=rng,
            progressbar=settings.progressbar,
            model=model,
            nuts_sampler=method,  # type: ignore[call-overload]
            var_names=[name, *(node.name for node in nodes)],
            **_keywords(method, starts, options, settings),
        )
        runs.append(_chains(trace, name, nodes, np.argsort(ids)))
        # After Ctrl-C the samplers return what they have, cut short or padded with NaN.
        if runs[-1].points.shape[:2] != (settings.chains, settings.draws) or np.isnan(runs[-1].points).any():
            raise KeyboardInterrupt
    chains = regions.mixed(runs, count, rng)
    kept = np.isin(ids := np.sort(ids), pilot.node_ids) & factors.live[ids]
    error = exported.integration_error(chains.flat)
    chains = Chains(chains.points[..., np.append(np.ones(count, bool), kept)], chains.stats)
    with np.errstate(all="ignore"):
        target = likelihood_given(factors, ids[kept], lambda _: chains.flat, people=np.zeros(0, int))
        problems = Draws(target, chains, integration_error=error).problems(settings, unweighed_modes=False)
    values = chains.points[..., :count].copy()
    return replace(
        pilot,
        values=values,
        nodes=chains.points[..., count:],
        node_ids=ids[kept],
        stats=chains.stats,
        method=method,
        weights_ess=np.inf,
        pareto_k=np.nan,
        integration_error=error,
        problems=(*problems, *_disagreements(spec, pilot, values, method)),
    )


def _check(method: Any, options: Mapping[str, Any], discrete: list[str]) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise MnarError(f"`inference_method` must be None or one of {listing(METHODS)}, not {method!r}.")
    if taken := [key for key in _OURS if key in options]:
        raise MnarError(f"`fit` sets {listing(taken)} itself. For full control, use pm.sample on to_pymc().")
    if method in ("numpyro", "blackjax"):
        if discrete:
            raise MnarError(
                f"{method} cannot sample the discrete missing values of {listing(dict.fromkeys(discrete))}. "
                'Use inference_method="pymc" or "nutpie".'
            )
        if find_spec(method) is None:
            raise MnarError(f"{method} is not installed. Run: pip install {method}")


def _starts(
    spec: Spec, exported: Export, pilot: Posterior, draws: np.ndarray, chains: int, rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    """Start each chain at one of some of the pilot's draws."""
    draws = rng.choice(draws, chains)
    return list(map(exported.point, pilot.flat[draws], draw_all(spec, pilot, draws, rng, None)))


def _keywords(
    method: str, starts: list[dict[str, np.ndarray]], options: Mapping[str, Any], settings: Settings
) -> dict[str, Any]:
    """Add our defaults to the user's options. Jitter is off, since it can throw a chain into another mode."""
    keywords = {
        "initvals": starts[0] if method == "nutpie" else starts,
        "compute_convergence_checks": False,
        "quiet": not settings.progressbar,
        **options,
    }
    if method == "pymc":
        keywords.setdefault("init", "adapt_diag")
    elif method == "nutpie":
        keywords["compile_kwargs"] = {"jitter_rvs": set(), **(options.get("compile_kwargs") or {})}
    else:
        keywords["nuts"] = {"jitter": False, **(options.get("nuts") or {})}
    return keywords


def _chains(trace: Any, parameters: str, nodes: list[Node], order: np.ndarray) -> Chains:
    """Read the parameters and then the nodes' unknowns, in the given order."""
    values, found = trace.posterior[parameters].values, trace.sample_stats
    unknowns = [values[..., :0], *(node.to_line(trace.posterior[node.name].values * 1.0) for node in nodes)]
    points = np.concatenate([values, np.concatenate(unknowns, axis=-1)[..., order]], axis=-1)
    stats = {"lp": np.full(values.shape[:2], np.nan), "diverging": np.zeros(values.shape[:2], bool)}
    for name in _STATS:
        theirs = "logp" if name == "lp" and name not in found else name
        if theirs in found:  # With several steps, a statistic may have a column for each.
            stats[name] = found[theirs].values.reshape(*values.shape[:2], -1).max(axis=-1)
    return Chains(points, stats)


class _Regions:
    """Gives each point to the nearest of the pilot's modes. `shares` are the pilot's, or 0 if negligible."""

    def __init__(self, spec: Spec, pilot: Posterior):
        self._free = np.flatnonzero([not parameter.fixed for parameter in spec.parameters])
        self._modes, draws = pilot.modes[:, self._free], pilot.flat[:, self._free]
        self._scale = draws.std(axis=0)
        self._precision = np.linalg.pinv(np.atleast_2d(np.corrcoef(draws, rowvar=False)))
        shares = np.bincount(self.of(pilot.flat), minlength=len(self._modes)) / len(draws)
        self.shares = np.where(shares >= _LEAST_SHARE, shares, 0.0)

    def of(self, parameters: np.ndarray) -> np.ndarray:
        """Number each row's mode."""
        steps = (parameters[:, None, self._free] - self._modes) / self._scale
        return ((steps @ self._precision) * steps).sum(axis=-1).argmin(axis=1)

    def mixed(self, runs: list[Chains], count: int, rng: np.random.Generator) -> Chains:
        """Resample one run for each mode into one in which each region has its share."""
        if len(runs) == 1:
            return runs[0]
        pooled, (chains, draws) = sum(runs[1:], runs[0]), runs[0].points.shape[:2]
        picks = np.empty((chains, draws), int)
        for chain, points in enumerate(pooled.points):
            region = self.of(points[:, :count])
            visited = np.bincount(region, minlength=self.shares.size) > 0
            wanted = rng.permutation(resample(self.shares * visited, draws, rng))
            for mode in np.unique(wanted):
                picks[chain, wanted == mode] = resample((region == mode) * 1.0, (wanted == mode).sum(), rng)
        return pooled[np.arange(chains)[:, None], picks]


def _disagreements(spec: Spec, pilot: Posterior, values: np.ndarray, method: str) -> Iterator[str]:
    free = {each.label: place for place, each in enumerate(spec.parameters) if not each.fixed}
    ours = summarise(pilot.values[..., list(free.values())], list(free), pilot.weights_ess)
    theirs = summarise(values[..., list(free.values())], list(free))
    if len(pilot.modes) > 1 and pilot.method == "nuts" and ours["r_hat"].max() > _UNWEIGHED_R_HAT:
        yield (
            f"The posterior seems to have separate modes, most of all in {ours['r_hat'].idxmax()!r}, whose weights "
            "are unknown. Fix that parameter, or give it an informative prior."
        )
    apart = (ours["mean"] - theirs["mean"]).abs()
    beyond = apart > _MOST_ERRORS * np.hypot(ours["mcse_mean"], theirs["mcse_mean"])
    if (sds := (apart / ours["sd"])[beyond]).max() > _MOST_SDS:
        yield (
            f"The {method} chains and a short run of the default sampler disagree about the mean of "
            f"{sds.idxmax()!r} by {sds.max():.2g} SD, which is more than their Monte Carlo error. The chains may be "
            "stuck in part of the posterior. Raise `tune` and `draws`, or use the default sampler."
        )
