"""Whether a fit can be trusted, and how much of each delta comes from its prior."""

import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import INTERVAL
from mnarformula.results.alternatives import Alternative
from mnarformula.results.delta_priors import prior_intervals
from mnarformula.spec.types import Spec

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
        ``"importance"``, ``"nuts"``, ``"laplace"`` (for a large survey), or the fit's `inference_method`.
    convergence : DataFrame
        ``ess_bulk`` and ``r_hat`` for each free parameter. Under importance sampling the chains are slices of one
        sample, so R-hat checks nothing.
    weights_ess, pareto_k : float
        The importance weights' effective size and tail index; infinity and NaN under NUTS.
    integration_error : float
        An estimated bound, in posterior SDs, on how far the quadrature moved any posterior mean.
    modes : DataFrame
        One row a mode, heaviest first: its ``mass`` and its parameters.
    deltas : DataFrame
        One row a delta: its prior's and posterior's 95% intervals, ``width_ratio`` (the posterior's width
        over the prior's) and, in ``information``, what that amounts to.
    alternatives : tuple of Alternative
        For each variable with a free delta whose interval excludes 0, how well another error distribution
        explains the observed data without it. These concern the model, and so are not among `problems`.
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
    alternatives: tuple[Alternative, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every check of the computation passed."""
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
        doubts = [str(alternative) for alternative in self.alternatives if alternative.warns]
        passed = "The computation passed its checks, but:" if doubts else "Every check passed."
        lines = [passed if self.ok else "Do not rely on this fit yet:"]
        lines += [
            textwrap.fill(text, 100, initial_indent="  - ", subsequent_indent="    ")
            for text in (*self.problems, *doubts)
        ]
        error = (
            f"estimated at {self.integration_error:.2g} posterior SDs" if self.integration_error else "none"
        )
        lines += ["", *self._sampling(), f"Integration error: {error}."]
        if len(self.modes) > 1:
            shown = ["mass", *self.deltas.index.intersection(self.modes.columns)]
            table = self.modes[shown] if len(shown) > 1 else self.modes.iloc[:, :7]
            lines += [f"Modes: {len(self.modes)} were found.", table.to_string(float_format="{:.3g}".format)]
        else:
            lines.append("Modes: a search from scattered starts found no other.")
        if len(self.deltas):
            lines += ["", "Deltas, prior against posterior:", *map(_delta_line, self.deltas.itertuples())]
            for text in (
                *(str(alternative) for alternative in self.alternatives if not alternative.warns),
                _CAVEAT,
            ):
                lines += ["", textwrap.fill(text, 100)]
        return "\n".join(lines)

    def _sampling(self) -> list[str]:
        size = f"{self.chains} x {self.draws:,} draws"
        if self.method == "laplace":
            return [f"Sampling: {size} from the normal approximation at the mode."]
        if self.method != "importance":
            sampler = "NUTS" if self.method == "nuts" else self.method
            lines = [f"Sampling: {sampler}, {size}, {self.divergences} divergent."]
        else:
            lines = [
                f"Sampling: importance, {size}; weights' ESS {self.weights_ess:,.0f}, "
                f"Pareto k {self.pareto_k:.2f}."
            ]
        if len(known := self.convergence.dropna()):
            ess = f"least bulk ESS {self.least_ess:,.0f} ({known['ess_bulk'].idxmin()})"
            if self.method == "importance":
                r_hat = ". R-hat is no check here: the chains are slices of one sample"
            else:
                r_hat = f", largest R-hat {self.max_r_hat:.3f} ({known['r_hat'].idxmax()})"
            lines.append(f"Convergence: {ess}{r_hat}.")
        return lines


def _delta_line(row: pd.Series) -> str:
    if row.information == "fixed":
        return f"  {row.Index}: fixed at {row.mean:.3g}."
    prior = "flat" if np.isinf(row.prior_upper) else f"{row.prior_lower:.3g} to {row.prior_upper:.3g}"
    return f"  {row.Index}: prior {prior}, posterior {row.lower:.3g} to {row.upper:.3g}; {row.information}."


def diagnose(
    spec: Spec, posterior: Posterior, summary: pd.DataFrame, alternatives: tuple[Alternative, ...] = ()
) -> Diagnosis:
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
        alternatives=alternatives,
    )


def _deltas(spec: Spec, posterior: Posterior) -> pd.DataFrame:
    lines, priors = [], prior_intervals(spec, posterior.seed)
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
