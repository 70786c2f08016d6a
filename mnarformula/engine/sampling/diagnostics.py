"""Convergence checks, in words that name the parameter and the remedy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.posterior import Settings
from mnarformula.engine.quadrature.error_check import TOLERANCE
from mnarformula.engine.sampling.chains import Chains
from mnarformula.engine.summary import summarise

MOST_R_HAT = 1.01
_TRAPPED_R_HAT, _LEAST_DRAWS = 1.2, 100
MOST_DIVERGENT = 0.0025


@dataclass
class Draws:
    """Draws of a target, and the evidence by which they are judged."""

    target: Target
    chains: Chains
    weights_ess: float = np.inf
    pareto_k: float = np.nan
    integration_error: float = 0.0
    method: str = ""  # if it is neither NUTS nor importance sampling

    @cached_property
    def _free(self) -> pd.DataFrame:
        parameters = self.target.factors.spec.parameters
        values = pd.DataFrame(
            self.target.natural(self.chains.flat, inputs=False), columns=[p.label for p in parameters]
        )
        return values.loc[:, [not parameter.fixed for parameter in parameters]]

    @cached_property
    def _table(self) -> pd.DataFrame:
        values = self._free.to_numpy().reshape(*self.chains.points.shape[:2], -1)
        return summarise(values, self._free.columns, self.weights_ess)

    def converged(self, settings: Settings) -> bool:
        """Say whether every parameter's R-hat and ESS pass."""
        return next(self._mixing_problems(settings, False), None) is None

    def problems(self, settings: Settings, unweighed_modes: bool) -> tuple[str, ...]:
        """Describe each failed check."""
        found, diverging = (
            list(self._mixing_problems(settings, unweighed_modes)),
            self.chains.stats["diverging"],
        )
        if diverging.mean() > MOST_DIVERGENT:
            label = str((self._free.rank(pct=True)[diverging.ravel()].mean() - 0.5).abs().idxmax())
            found.append(
                f"{diverging.sum()} of {diverging.size} draws diverged, most plainly at extreme values of "
                f"{label!r}, so the posterior's tails may be wrong. Give {label!r} a tighter prior, or "
                "simplify its sub-model."
            )
        found += self._trapped_values()
        if self.integration_error > TOLERANCE:
            found.append(
                "Integrating out the missing values and group effects may have moved posterior means by up to "
                f"{self.integration_error:.2g} SD, above the limit of {TOLERANCE}. Merge rare levels, or use "
                "fewer incomplete covariates, above all in curved terms and products."
            )
        return tuple(found)

    def _trapped_values(self) -> Iterator[str]:
        """Check the sampled missing values, in case one has separate modes that the search did not find."""
        target, unknowns = self.target, self.target.factors.unknowns
        values = self.chains.points[..., target.n_parameters :]
        if len(values) < 2 or values.shape[1] < _LEAST_DRAWS:
            return
        # The plain ratio of variances: ranking the draws of a hundred thousand values would take minutes.
        between = values.mean(axis=1).var(axis=0, ddof=1) * ~unknowns.is_effect[target.input_ids]
        r_hat = np.sqrt(1 + between / np.mean([chain.var(axis=0) for chain in values], axis=0))
        if trapped := (r_hat > _TRAPPED_R_HAT).sum():
            name = list(unknowns.cells)[unknowns.strand[target.input_ids[np.nanargmax(r_hat)]]].response
            yield (
                f"The chains disagree about {trapped} missing value(s), most of all one of {name!r}. Through a "
                "curved term, or beside another gap, quite different values can explain the same response. "
                f"Give {name!r} an `impute` model that predicts it better, or let it enter through a term that "
                "only rises or falls."
            )

    def _mixing_problems(self, settings: Settings, unweighed_modes: bool) -> Iterator[str]:
        r_hat, ess = self._table["r_hat"], self._table["ess_bulk"]
        if r_hat.isna().any():
            yield f"There are too few draws to check {r_hat.index[0]!r} or any other parameter. Raise `draws`."
        # The chains of importance sampling are slices of one sample, so their R-hat checks nothing.
        elif r_hat.max() > MOST_R_HAT and np.isinf(self.weights_ess):
            label = str(r_hat.idxmax())
            cause = (
                "The posterior seems to have separate modes, whose weights are unknown. "
                if unweighed_modes
                else ""
            )
            yield (
                f"The chains disagree about {(r_hat > MOST_R_HAT).sum()} parameter(s), most of all {label!r} "
                f"(R-hat {r_hat.max():.3f}, above {MOST_R_HAT}). {cause}{self._remedy(label, settings)}"
            )
        if ess.min() < settings.least_ess:
            label = str(ess.idxmin())
            yield (
                f"{label!r} has an effective sample size of only {ess.min():.0f}, below "
                f"{settings.least_ess:.0f}. {self._remedy(label, settings)}"
            )

    def _remedy(self, label: str, settings: Settings) -> str:
        if not settings.patient:
            return "Raise `draws`."
        if label in self.target.factors.spec.deltas:
            return "The data say little about a delta: fix it and run `sensitivity`, or give it an informative prior."
        return f"Raise `draws`, give {label!r} a tighter prior, or simplify its sub-model."
