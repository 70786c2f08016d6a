"""A fitted model: a thin front on the results stage."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData

from mnarformula.display.fit_views import FitViews
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import summarise
from mnarformula.errors import MnarError
from mnarformula.inputs import flag, whole_number
from mnarformula.results import diagnosis, holdout, loo, predict, predictive, predictive_checks
from mnarformula.results.alternatives import Alternative, find_alternatives
from mnarformula.results.group_effects import effect_draws
from mnarformula.results.idata import inference_data, with_unknowns
from mnarformula.results.impute import completed_data, imputation_table, imputed_against_observed
from mnarformula.results.latent_draws import draw_count, joined, spaced_draws, thinned
from mnarformula.results.marginal_means import marginal_means
from mnarformula.results.pattern_mixture import completed_states, with_shifts_of
from mnarformula.results.pooling import Analysed
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import (
    Quantities,
    draws_frame,
    flat_draws,
    ignoring_mixture,
    quantity_results,
    resolved,
    summarise_results,
    warn_of_ignored_columns,
    warn_of_mar,
    with_follow_up_notes,
    with_notes,
)
from mnarformula.sensitivity.implied import implied_differences
from mnarformula.sensitivity.local import local_sensitivity
from mnarformula.spec.definition import PatternMixture
from mnarformula.storage.saving import save_fit


class Fit[M: ModelLike](FitViews):
    """A model and its posterior, as `Model.fit` returns them.

    Missing values and group effects are drawn when a method needs them. The fit's seed fixes those draws
    too, so each call gives the same result every time.

    Attributes
    ----------
    model : Model
    posterior : Posterior
        The parameters' draws, and the evidence that they can be trusted.
    """

    def __init__(self, model: M, posterior: Posterior) -> None:
        self.model = model
        self.posterior = posterior

    def summary(self, group_effects: bool = False) -> pd.DataFrame:
        """Summarise the free parameters, one row a label.

        Parameters
        ----------
        group_effects : bool
            Whether to add a row for each group's effect, such as ``1|id[17]``.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper`` (95%, equal tails), ``mcse_mean``, ``ess_bulk``
            and ``r_hat``. Under a pattern mixture a ``note`` says that the parameters are those under MAR.
        """
        table = self._summary.copy()
        if flag(group_effects, "group_effects"):
            labels, draws = effect_draws(self.model.spec, self.posterior, thin=True)
            table = pd.concat([table, summarise(draws, labels, self.posterior.weights_ess)])
        return with_notes(table, ignoring_mixture(self.model.built, {label: label for label in table.index}))

    @cached_property
    def _summary(self) -> pd.DataFrame:
        free = {each.label: place for place, each in enumerate(self.model.spec.parameters) if not each.fixed}
        return summarise(
            self.posterior.values[..., list(free.values())], list(free), self.posterior.weights_ess
        )

    def draws(self, quantities: Quantities | None = None, group_effects: bool = False) -> pd.DataFrame:
        """Give the draws, one column a quantity, with the chains laid end to end.

        Parameters
        ----------
        quantities : dict, list or one quantity, optional
            As for `estimate`. By default every parameter, fixed ones included. An `Analysis` gives draws
            from its pooled t distribution, which are independent of the other columns.
        group_effects : bool
            Whether to add a column for each group's effect.
        """
        if quantities is None:
            frame = draws_frame(self.model.spec, self.posterior)
        else:
            by_name, _ = self._results(quantities)
            frame = pd.DataFrame(
                {name: flat_draws(name, each, self.posterior) for name, each in by_name.items()}
            )
        if not flag(group_effects, "group_effects"):
            return frame
        labels, draws = effect_draws(self.model.spec, self.posterior, thin=False)
        return pd.concat([frame, pd.DataFrame(draws.reshape(len(frame), -1), columns=labels)], axis=1)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The fit as ArviZ reads it, with a factor's levels as a dim.

        Its prior, likelihood and replicates are computed when they are first read.
        """
        return inference_data(self.model.built, self.posterior)

    def to_idata(
        self, group_effects: bool = False, imputed: bool | str | Sequence[str] = False
    ) -> xr.DataTree:
        """Give `idata` with more in its posterior. If that would be very large, the draws are thinned.

        Parameters
        ----------
        group_effects : bool
            Whether to add the group effects, such as ``1|id`` along ``id__factor_dim``.
        imputed : bool, str or list of str
            Whether to add each variable's missing values, as ``<name>_unobserved``; or which variables'. They
            are on the raw scale, by row. A factor's are positions in its attribute ``levels``.
        """
        columns = imputed if isinstance(imputed, str | Sequence) else flag(imputed, "imputed")
        effects = flag(group_effects, "group_effects")
        return with_unknowns(self.idata, self.model.built, self.posterior, effects, columns)

    def estimate(self, quantities: Quantities) -> pd.DataFrame:
        """Summarise some quantities, one row each.

        Parameters
        ----------
        quantities : dict, list or one quantity
            Each is a label, a function of the `draws` frame, a `Mean`, `Median`, `Quantile` or `Contrast`, or
            arithmetic of these; or an `Analysis`, which is pooled by Rubin's rules. A dict names them.

        Returns
        -------
        DataFrame
            A summary. Labels and functions ignore a pattern mixture; a warning and a ``note`` then say so.

        Examples
        --------
        >>> fit.estimate({"degree": Contrast("edu", "degree", "no degree", scale="ratio")})  # doctest: +SKIP
        """
        results, under_mar = self._results(quantities)
        table = with_notes(summarise_results(results, self.posterior.weights_ess), under_mar)
        return with_follow_up_notes(table, self.model.built, quantities)

    def _results(self, quantities: Quantities) -> tuple[dict[str, np.ndarray | Analysed], list[str]]:
        """Give `quantity_results`, and the names of the quantities that ignore a pattern mixture."""
        built = self.model.built
        wanted = resolved(built, quantities)
        results, under_mar = quantity_results(built, self.posterior, wanted), ignoring_mixture(built, wanted)
        warn_of_mar(under_mar)
        warn_of_ignored_columns(built, wanted)
        return results, under_mar

    def marginal_means(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Give least-squares means of the linear predictor, as emmeans does.

        The other factors' levels get equal weights, each number is held at its mean over the rows with a
        response, and group effects are 0. Under a pattern mixture, the coefficients are those of the same
        regression on the completed data.

        Parameters
        ----------
        by : str or list of str, optional
            Covariates of the formula. By default there is one overall mean.

        Returns
        -------
        DataFrame
            A summary, indexed by the levels of `by`.

        Examples
        --------
        >>> fit.marginal_means(by=["arm", "visit"])  # doctest: +SKIP
        """
        return marginal_means(self.model.built, self.posterior, by)

    def assuming(self, mixture: PatternMixture | None) -> Fit[M]:
        """Give this fit under another `PatternMixture`, or under MAR for None, without sampling again."""
        if self.model.definition.selection:
            raise MnarError(
                "A pattern mixture starts from the MAR fit, but this model has a missingness formula. "
                "Use model.update(missingness=PatternMixture(...)).fit()."
            )
        if mixture is not None and not isinstance(mixture, PatternMixture):
            raise MnarError(f"Expected a PatternMixture or None, not {mixture!r}. A formula needs a new fit.")
        model = self.model.update(missingness=mixture)
        old, new = self.model.spec, model.spec
        if not np.array_equal(old.responses(old.interest), new.responses(new.interest), equal_nan=True):
            raise MnarError(
                "Responses observed after an event are left out of the fit, and that assumption leaves out others "
                "than this fit did. Use model.update(missingness=...).fit()."
            )
        if new.parameters != tuple(each for each in old.parameters if each.label not in old.shifts):
            raise MnarError(
                "That mixture's columns change the covariate models, so it needs a fit of its own."
            )
        return Fit(model, with_shifts_of(new, old, self.posterior))

    def imputations(self, columns: str | Sequence[str] | None = None, by_level: bool = False) -> pd.DataFrame:
        """Summarise each missing cell, on the raw scale.

        Parameters
        ----------
        columns : str or list of str, optional
            By default, the response and every imputed covariate.
        by_level : bool
            Whether a factor's cell gets a row for every level.

        Returns
        -------
        DataFrame
            A summary indexed by ``variable``, ``row`` (its label in `complete`'s frames) and any id and time.
            The column ``statistic`` says what ``mean`` holds. It is the median where no mean exists, as under
            log-t errors; ``sd`` is then the quartile range over 1.349. For a factor it is the probability of
            the second of two levels, or of the likeliest of several.
        """
        return imputation_table(self.model.built, self.posterior, columns, flag(by_level, "by_level"))

    def compare_imputed(self) -> pd.DataFrame:
        """Set each incomplete variable's imputed values beside its observed ones, wave by wave.

        Returns
        -------
        DataFrame
            One row a variable, wave and statistic (a level's share, the mean or the median): its ``observed``
            value, and its posterior mean (``imputed``) and 95% interval among the imputed cells. They may
            rightly differ, even under MAR; the question is whether the difference is believable.
        """
        return imputed_against_observed(self.model.built, self.posterior)

    def complete(self, m: int = 20) -> list[pd.DataFrame]:
        """Give `m` completed copies of the data, each from its own posterior draw.

        Observed cells, the index and dtypes are unchanged, except that integers widen when they must.
        Rows added for absent waves come last, with new index labels.
        """
        draws = spaced_draws(self.posterior, draw_count(self.model.spec, m, "m"))
        return list(completed_data(self.model.built, self.posterior, draws))

    def predict(self, data: Any = None, kind: str | None = None, group_effects: bool = True) -> pd.DataFrame:
        """Summarise the model of interest's prediction for each row.

        Parameters
        ----------
        data : DataFrame, optional
            New rows, with no gaps. By default, the model's own, with their covariates imputed.
        kind : {"mean", "median", "response", "link"}, optional
            The raw response's mean or median, a new raw response, or the linear predictor. By default the
            mean, if there is one. An ordinal or nominal response gets a row for each level's probability.
        group_effects : bool
            Whether to use each row's own groups; a new group's effect is drawn from the population. If not,
            the prediction is for the population of groups.

        Returns
        -------
        DataFrame
            A summary indexed like the data; NaN for a row whose ``lag`` lies before its first wave. If
            ``mean`` holds a median of any kind, a column ``statistic`` says so.
        """
        return predict.predict(
            self.model.built, self.posterior, data, kind, flag(group_effects, "group_effects")
        )

    def posterior_predictive(self, draws: int | None = None) -> xr.DataTree:
        """Replicate the responses, and then which of them go missing, keeping covariates and group effects.

        Parameters
        ----------
        draws : int, optional
            About how many posterior draws to use; by default all, or fewer for large data.

        Returns
        -------
        DataTree
            ``posterior_predictive`` and ``observed_data`` are for ArviZ. They hold the response where it was
            seen, and each missingness model's outcome where the row was at risk, replicated given the same.
            ``replicates`` holds them on every ``row``, NaN where the replicate hid the value or was not at
            risk, and the response with nothing hidden, as ``<response>_true``.
        """
        count = None if draws is None else draw_count(self.model.spec, draws, "draws")
        width = len(self.model.spec.panel.person) * (3 + 2 * len(self.model.definition.selection))
        return predictive.posterior_predictive(
            self.model.built, self.posterior, thinned(self.posterior, width, count)
        )

    def check(self, draws: int = 400) -> pd.DataFrame:
        """Check each sub-model's fit by comparing the completed data with replicates.

        Returns
        -------
        DataFrame
            One row a sub-model and statistic: its mean in the ``data``, its ``replicated`` mean and 95%
            interval, and the ``p_value``, which is near 0 or 1 where the sub-model misses. Passing says
            nothing about whether the assumption on the missing values is true.
        """
        return predictive_checks.check_fit(
            self.model.spec, self.posterior, whole_number(draws, "draws", most=100_000)
        )

    def diagnose(self) -> diagnosis.Diagnosis:
        """Report on convergence, integration error, other modes, and what the data say about each delta."""
        return diagnosis.diagnose(self.model.spec, self.posterior, self._summary, self.alternatives)

    @cached_property
    def alternatives(self) -> tuple[Alternative, ...]:
        """How well other error distributions explain the observed data without the deltas that exclude 0."""
        return find_alternatives(self.model.spec, self.posterior)

    def implied(self) -> pd.DataFrame:
        """Say how much non-responders are implied to differ from comparable responders.

        Comparable people have the same observed values. This is what the deltas mean, in plain units.

        Returns
        -------
        DataFrame
            One row a missingness model, and a ``group`` if it has reasons, or its deltas or shifts differ by arm
            or another factor. ``difference`` is non-responders minus responders on the raw scale,
            with an approximate 95% interval from ``lower`` to ``upper``; ``ratio`` is given for a variable
            modelled on the log scale; ``standardised`` is in SDs among comparable people; and ``words`` is
            a sentence.
        """
        return implied_differences(self.model.built, self.posterior, interval=True)

    def local_sensitivity(self, quantities: Quantities | None = None) -> pd.DataFrame:
        """Give the derivative of each posterior mean in each delta, for a fit with its deltas fixed at 0.

        Parameters
        ----------
        quantities : dict, list or one quantity, optional
            By default, every free parameter.

        Returns
        -------
        DataFrame
            One row a label or quantity, and one column a delta.

        Raises
        ------
        MnarError
            If the derivative does not exist, as for a raw-scale term under log-t errors.
        """
        return local_sensitivity(self.model, self.posterior, quantities)

    def validate(self, truth: pd.Series) -> holdout.Validation:
        """Score the imputations against responses that were recovered later: p-values, MSE and CRPS.

        Parameters
        ----------
        truth : Series
            Raw responses, indexed like the data or by id and time. NaNs, and entries for responses that the
            model has seen, are ignored.
        """
        return holdout.score_truth(
            self.model.built, self.posterior, holdout.locate_truth(self.model.built, truth)
        )

    def loo(self, part: str = "joint", *, refit: int | None = None) -> ELPDData:
        """Estimate how well each person's observed data are predicted from everyone else's.

        Missing values and person effects are integrated out, and densities are on the raw scale.

        Parameters
        ----------
        part : {"joint", "response", "missingness"}
            All of a person's data; their observed responses, given their covariates; or which of their
            values are missing, given those observed.
        refit : int, optional
            The most people, of those whose Pareto k is too high, to score by fitting again without them.
            By default up to 10, and fewer if the model is slow to fit.

        Returns
        -------
        ELPDData
            ArviZ's record: ``elpd``, ``se``, ``p``, and for each person ``elpd_i`` and ``pareto_k``.
            That is 0 after a refit; ``influence_pareto_k`` keeps the first value.
        """
        count = None if refit is None else whole_number(refit, "refit", least=0)
        return loo.loo(self.model.spec, self.posterior, part, count)

    def dic(self, part: str = "joint", *, conditional: bool = False) -> pd.Series:
        """Compute the deviance information criterion, on the same likelihood as `loo`.

        Parameters
        ----------
        part : {"joint", "response", "missingness"}
        conditional : bool
            For the missingness part: score the indicators given the imputed values, after Mason, Richardson
            and Best (2012). Use it only to compare missingness formulas under one model of interest.

        Returns
        -------
        Series
            ``dic``; ``p_d``, the effective number of parameters; ``mean_deviance``; ``deviance_at_mean``.
        """
        return loo.dic(self.model.spec, self.posterior, part, flag(conditional, "conditional"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with the model's columns of the data, to one netCDF file for `load` or ArviZ."""
        save_fit(self, path)

    def state(self, n: int, people: np.ndarray | None = None) -> State:
        """Draw every missing value and group effect for `n` posterior draws, as arrays on the model's panel.

        With `people`, which are positions in ``model.spec.panel.people``, only theirs are sure to be drawn.
        """
        draws = spaced_draws(self.posterior, whole_number(n, "n"))
        return joined(completed_states(self.model.built, self.posterior, draws, "state", people))
