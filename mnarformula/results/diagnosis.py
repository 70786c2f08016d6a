"""Whether a fit can be trusted, and how much of each delta comes from its prior."""

import textwrap
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mnarformula.engine.likelihood.coordinates import draw_prior
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import INTERVAL
from mnarformula.results.latent_draws import random_stream
from mnarformula.spec.types import Distribution, Spec

_PRIOR_DRAWS = 20_000
_CAVEAT = (
    "Whatever is learnt about a delta comes through assumptions that the data cannot check: the error "
    "distribution, the functional forms, and the covariates left out of each formula. An interval that "
    "excludes 0 is therefore no test of MAR. Refit with other errors, and vary the deltas with sensitivity()."
)


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The checks on a fit. Print it for an account in words.

    Attributes
    ----------
    problems : tuple of str
        Each failed check, with its remedy.
    method : str
        ``"importance"`` or ``"nuts"``.
    convergence : DataFrame
        ``ess_bulk`` and ``r_hat`` for each free parameter.
    weights_ess, pareto_k : float
        The importance weights' effective size and tail index; infinity and NaN under NUTS.
    integration_error : float
        A bound, in posterior SDs, on how far a finer rule would move any posterior mean.
    modes : DataFrame
        One row a mode, heaviest first: its ``mass`` and its parameters.
    deltas : DataFrame
        One row a delta: its prior's and posterior's 95% intervals, ``width_ratio`` (the posterior's width
        over the prior's) and, in ``information``, what that amounts to.
    """

    problems: tuple[str, ...]
    method: str
    chains: int
    draws: int
    convergence: pd.DataFrame
    divergences: int
    weights_ess: float
    pareto_k: float
    integration_error: float
    modes: pd.DataFrame
    deltas: pd.DataFrame

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def least_ess(self) -> float:
        """The least bulk ESS of any parameter."""
        return float(self.convergence["ess_bulk"].min())

    @property
    def max_r_hat(self) -> float:
        """The largest R-hat of any parameter."""
        return float(self.convergence["r_hat"].max())

    def __repr__(self) -> str:
        lines = ["Every check passed." if self.ok else "Do not rely on this fit yet:"]
        lines += [
            textwrap.fill(text, 100, initial_indent="  - ", subsequent_indent="    ")
            for text in self.problems
        ]
        error = f"at most {self.integration_error:.2g} posterior SDs" if self.integration_error else "none"
        lines += ["", *self._sampling(), f"Integration error: {error}."]
        if len(self.modes) > 1:
            shown = ["mass", *self.deltas.index.intersection(self.modes.columns)]
            table = self.modes[shown] if len(shown) > 1 else self.modes.iloc[:, :7]
            lines += [f"Modes: {len(self.modes)} were found.", table.to_string(float_format="{:.3g}".format)]
        else:
            lines.append("Modes: no other was found.")
        if len(self.deltas):
            lines += ["", "Deltas, prior against posterior:", *map(_delta_line, self.deltas.itertuples())]
            lines += ["", textwrap.fill(_CAVEAT, 100)]
        return "\n".join(lines)

    def _sampling(self) -> list[str]:
        size = f"{self.chains} x {self.draws:,} draws"
        if self.method == "nuts":
            lines = [f"Sampling: NUTS, {size}, {self.divergences} divergent."]
        else:
            lines = [
                f"Sampling: importance, {size}; weights' ESS {self.weights_ess:,.0f}, "
                f"Pareto k {self.pareto_k:.2f}."
            ]
        if len(known := self.convergence.dropna()):
            lines.append(
                f"Convergence: least bulk ESS {self.least_ess:,.0f} ({known['ess_bulk'].idxmin()}), "
                f"largest R-hat {self.max_r_hat:.3f} ({known['r_hat'].idxmax()})."
            )
        return lines


def _delta_line(row: pd.Series) -> str:
    if row.information == "fixed":
        return f"  {row.Index}: fixed at {row.mean:.3g}."
    prior = "flat" if np.isinf(row.prior_upper) else f"{row.prior_lower:.3g} to {row.prior_upper:.3g}"
    return f"  {row.Index}: prior {prior}, posterior {row.lower:.3g} to {row.upper:.3g}; {row.information}."


def diagnose(spec: Spec, posterior: Posterior, summary: pd.DataFrame) -> Diagnosis:
    """Gather the checks on a posterior whose free parameters are summarised in `summary`."""
    modes = pd.DataFrame(posterior.modes.reshape(-1, len(spec.parameters)), columns=list(spec.position))
    modes = modes[summary.index].rename(columns={"mass": "`mass`"})
    modes.insert(0, "mass", posterior.mode_masses)
    return Diagnosis(
        problems=posterior.problems,
        method=posterior.method,
        chains=posterior.values.shape[0],
        draws=posterior.values.shape[1],
        convergence=summary[["ess_bulk", "r_hat"]],
        divergences=int(np.sum(posterior.stats.get("diverging", 0))),
        weights_ess=posterior.weights_ess,
        pareto_k=posterior.pareto_k,
        integration_error=posterior.integration_error,
        modes=modes,
        deltas=_deltas(spec, posterior),
    )


def _deltas(spec: Spec, posterior: Posterior) -> pd.DataFrame:
    lines, priors = [], _prior_intervals(spec, random_stream(posterior.seed, "delta priors"))
    for label, prior in zip(spec.deltas, priors, strict=True):
        draws = posterior.flat[:, spec.position[label]]
        lower, upper = np.quantile(draws, INTERVAL)
        if spec.parameter(label).fixed:
            lines.append((*prior, lower, lower, upper, np.nan, "fixed"))
            continue
        ratio = (upper - lower) / (prior[1] - prior[0])
        if ratio < 0.5:
            words = "mostly from the data, through the model's assumptions"
        elif ratio < 0.8 or not lower <= prior.mean() <= upper:
            words = "partly from the prior, partly from the data through the model's assumptions"
        else:
            words = "mostly from the prior"
        lines.append((*prior, draws.mean(), lower, upper, ratio, words))
    columns = ["prior_lower", "prior_upper", "mean", "lower", "upper", "width_ratio", "information"]
    return pd.DataFrame(lines, index=list(spec.deltas), columns=columns)


def _prior_intervals(spec: Spec, rng: np.random.Generator) -> np.ndarray:
    """Give each delta's 95% prior interval, without drawing the parameters on which it does not depend."""
    places = spec.delta_places
    priors = {place: spec.parameters[place].prior for place in places}
    flat = [
        place for place, prior in priors.items() if isinstance(prior, Distribution) and "Flat" in prior.name
    ]
    needed = {*places, *(place for joint in spec.joint_priors for place in joint.parameters)} - set(flat)
    unused = {each.label: 0.0 for place, each in enumerate(spec.parameters) if place not in needed}
    draws = draw_prior(replace(spec.fixing(unused), submodels=()), _PRIOR_DRAWS, rng)
    intervals = np.quantile(draws[:, places], INTERVAL, axis=0).T
    intervals[np.isin(places, flat)] = -np.inf, np.inf
    return intervals
