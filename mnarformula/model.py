"""A joint model: a thin front on the stages that check, sample and show it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import bambi
import pandas as pd
import pymc
import xarray
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnarformula.backends.bambi import to_bambi
from mnarformula.backends.pymc import to_pymc
from mnarformula.backends.sampling import sample_with_pymc
from mnarformula.data.ledger import Ledger
from mnarformula.display import notebook
from mnarformula.display.page import in_html
from mnarformula.display.plots import paths
from mnarformula.display.plots.diagram import Diagram
from mnarformula.display.text.dag import boxes_of
from mnarformula.display.text.equations import sections_of
from mnarformula.display.text.latex import Equations, to_latex
from mnarformula.display.text.printout import account, printout
from mnarformula.engine.posterior import Settings
from mnarformula.engine.sampling.sample import sample
from mnarformula.engine.threads import serial_blas
from mnarformula.errors import MnarError, warn
from mnarformula.fit import Fit
from mnarformula.grid import Grid, run_grid
from mnarformula.inputs import flag, seed_number, whole_number
from mnarformula.results.pattern_mixture import departure_of
from mnarformula.results.predictive import prior_predictive
from mnarformula.results.predictive_checks import unexplained_runs
from mnarformula.results.simulate import simulate
from mnarformula.spec import updates
from mnarformula.spec.arguments import define
from mnarformula.spec.build import Built, Inherited, build
from mnarformula.spec.definition import Definition, Design, Impute, Missingness, PatternMixture, Residuals
from mnarformula.spec.independence_checks import contradictions
from mnarformula.spec.survey import refuse_design
from mnarformula.spec.types import Spec
from mnarformula.wording import listing

_WITHOUT_DESIGN = "Use fit(), or update(design=None) for the unweighted model."


class Model:
    """A model of interest, joined to models of its incomplete covariates and of why values are missing.

    A model is immutable, compiles nothing, and never changes `data`. Print it to see every sub-model and
    prior, the row counts, and whether it assumes MAR.

    Parameters
    ----------
    formula : str, list of str or bambi.Formula
        The model of interest in lme4's language, and optionally a second formula ``"sigma ~ ..."``.
    data : DataFrame
        pandas or Polars, with one row a person, or one a person and wave. Gaps are NaN or absent rows.
    family : str or bambi.Family
        gaussian, t, skewnormal, lognormal, gamma, beta, bernoulli, binomial, poisson, negativebinomial,
        cumulative or categorical. A `bambi.Family` must be one of Bambi's own, and brings its link.
    missingness : str, Missingness, list of them, or PatternMixture, optional
        Why values are missing, such as ``"observed ~ y + x"``. Without it the model assumes MAR.
    impute : str, Impute or list of them, optional
        Models of incomplete covariates, in place of the automatic ones.
    auxiliary : str, Impute or list of them, optional
        Variables that inform the imputations without entering the model of interest, as names or formulas.
        By default each is regressed on the response, the covariates and the earlier ones.
    id, time : str, optional
        The columns that hold the person and the wave. With both, an absent wave counts as missing.
    waves : sequence, optional
        The scheduled waves in order; by default every value of `time`. Other visits are never at risk.
    entry : {"start", "first_seen"}, optional
        Whether the waves before a person's first row count as missing.
    until : str, optional
        A column with the time after which a person has no values, as at death; blank if there is none. Later
        waves are neither added, imputed nor at risk, and quantities describe those who remain.
    priors : dict, optional
        From a term or a label to a `bambi.Prior`, or to a number that fixes it.
    link : str, optional
        By default Bambi's, which for gamma is the inverse.
    residuals : {"independent", "unstructured", "toeplitz", "ar1", "cs"} or Residuals
        The correlation of a person's residuals. `Residuals` gives each arm its own.
    categorical : str or list of str, optional
        Numeric columns to read as factors.
    varying : str or list of str, optional
        Covariates that can differ between a person's (or a cluster's) rows, however seldom they do.
    fill : dict, optional
        From a covariate to ``"carry"`` (its previous value) or ``"shift"`` (that plus the mean change).
    extra_data : DataFrame, optional
        Another study's rows, which inform the model of interest alone.
    design : Design, optional
        A survey's weights, strata and PSUs. Estimates are then weighted, and intervals design-based.

    Raises
    ------
    MnarError
        If the formulas, the data or the arguments have a fault.

    Examples
    --------
    >>> model = Model(
    ...     "log(hpay) ~ age + edu + (1|id)",
    ...     simulate_cohort(seed=1),
    ...     missingness="observed ~ level + change + eth",
    ...     id="id",
    ...     time="sweep",
    ... )
    >>> model.deltas
    ['observed_change']
    """

    def __init__(
        self,
        formula: str | Sequence[str] | bambi.Formula,
        data: Any,
        family: str | bambi.Family = "gaussian",
        *,
        missingness: str | Missingness | Sequence[str | Missingness] | PatternMixture | None = None,
        impute: str | Impute | Sequence[str | Impute] | None = None,
        auxiliary: str | Impute | Sequence[str | Impute] | None = None,
        id: str | None = None,
        time: str | None = None,
        waves: Iterable[Any] | None = None,
        entry: str | None = None,
        until: str | None = None,
        priors: Mapping[str, Any] | None = None,
        link: str | None = None,
        residuals: str | Residuals = "independent",
        categorical: str | Sequence[str] | None = None,
        varying: str | Sequence[str] | None = None,
        fill: Mapping[str, str] | None = None,
        extra_data: Any = None,
        design: Design | None = None,
    ) -> None:
        arguments = dict(locals())
        del arguments["self"]
        self._build(define(arguments), None)

    @classmethod
    def from_definition(cls, definition: Definition, inherited: Inherited | None = None) -> Self:
        """Make the model that another's `definition` describes."""
        model = cls.__new__(cls)
        model._build(definition, inherited)
        return model

    def _build(self, definition: Definition, inherited: Inherited | None) -> None:
        with serial_blas():
            self._built = build(definition, inherited)
        departure_of(self.spec, definition.pattern_mixture)  # refuses a strategy that cannot be used
        # The definition holds `rows` as arrays. The functions are kept so that `update` can change the data.
        self._missingness = definition.missingness

    def __getstate__(self) -> dict[str, Any]:
        return {"_built": self._built, "_missingness": self.definition.missingness}

    def __repr__(self) -> str:
        return printout(self._built)

    def describe(self) -> str:
        """Write out every sub-model and prior. Printing a model does so only if that fits on two screens."""
        return account(self._built)

    def _repr_html_(self) -> str:
        return in_html(*notebook.of_model(self))

    @property
    def built(self) -> Built:
        """The joint model, with the account of how it came from the arguments."""
        return self._built

    @property
    def spec(self) -> Spec:
        """The sub-models, their parameters and the checked data."""
        return self._built.spec

    @property
    def ledger(self) -> Ledger:
        """What was done to the rows of the data."""
        return self._built.ledger

    @property
    def definition(self) -> Definition:
        """The model's arguments."""
        return self._built.definition

    @property
    def data(self) -> pd.DataFrame:
        """The data as they were given. Changing this frame does not change the model."""
        return self.definition.data.copy(deep=False)

    @property
    def columns(self) -> list[str]:
        """The columns of the data that the model uses."""
        used = {*self._built.columns, *self.definition.design_columns, self.definition.until}
        return [name for name in self.definition.data.columns if name in used]

    @property
    def pattern_mixture(self) -> PatternMixture | None:
        """The pattern-mixture assumption, if `missingness` is one."""
        return self._built.pattern_mixture

    @property
    def deltas(self) -> list[str]:
        """The labels of the parameters that make the missingness not at random.

        They are the coefficients of missingness terms that hold the value whose absence is modelled, or a
        ``ranef``; or the shifts of a `PatternMixture`.
        """
        return self._built.deltas

    @property
    def auxiliaries(self) -> list[str]:
        """The auxiliary variables: those listed, and those that only a formula without deltas names."""
        return list(self._built.roles.auxiliaries)

    @property
    def exclusion_restrictions(self) -> list[str]:
        """The variables that only a missingness formula with deltas names.

        Each is assumed unrelated to the response given the covariates, unless `auxiliary` lists it.
        """
        return list(self._built.roles.exclusions)

    def update(self, **changes: Any) -> Self:
        """Make a new model with some arguments changed.

        `priors` are merged with this model's, and an entry of None goes back to the default. Inherited
        `priors`, `impute` and `fill` entries that no longer apply are dropped. A new `family` starts from its
        default link. ``update(missingness=None)`` is the MAR model, with the same `auxiliaries`.
        """
        parent = replace(self.definition, missingness=self._missingness)
        return self.from_definition(*updates.updated(self._built, parent, changes))

    def with_deltas(self, values: Mapping[str, float]) -> Self:
        """Fix some of `deltas` by their exact labels. Unlike `update`, it does not reread the data."""
        model = copy.copy(self)
        model._built = updates.with_deltas(self._built, values)
        model._missingness = model.pattern_mixture or self._missingness
        return model

    def complete_cases(self, rows: bool = False) -> Self:
        """Make the model of interest alone, on the people (rows, without `id`) complete in its variables.

        Values from `fill` do not count as observed. The constants of ``scale``, ``bs`` and the like stay
        those of this model, so that coefficients compare; it warns if a factor's reference level is lost.

        Parameters
        ----------
        rows : bool
            Whether to keep every complete row, even of people who have gaps, as lme4 and Stata do.
        """
        definition, inherited = updates.complete_cases(self._built, flag(rows, "rows"))
        try:
            return self.from_definition(definition, inherited)
        except MnarError as error:
            raise MnarError(
                f"The {len(definition.data):,} complete rows cannot support the model. {error}"
            ) from None

    def to_bambi(self) -> bambi.Model:
        """Make a Bambi model of the model of interest, with the same priors, on every row that has no gap in it.

        When only responses are missing, that is the MAR model.
        """
        refuse_design(self.spec, "A Bambi model", _WITHOUT_DESIGN)
        return to_bambi(self.spec, self.definition, updates.usable_rows(self._built))

    def to_pymc(self, integrate: bool = False) -> pymc.Model:
        """Make the joint model in PyMC.

        Parameters
        ----------
        integrate : bool
            If false, it is an ordinary PyMC model, in which each sub-model has observed and unobserved
            variables. If true, it has the form that `fit` samples, with the likelihood as one potential.
        """
        refuse_design(self.spec, "A PyMC model", _WITHOUT_DESIGN)
        return to_pymc(self._built, bool(integrate))

    def fit(
        self,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: int | None = None,
        progressbar: bool = True,
        integrate: bool = True,
        inference_method: str | None = None,
        **options: Any,
    ) -> Fit[Self]:
        """Draw from the posterior, and warn of any check that fails.

        It also warns if another error distribution explains the data without a delta that excludes 0, or if
        the observed rows contradict that a variable is unrelated to the response.

        Parameters
        ----------
        draws, chains : int
            The draws in each chain, and the number of chains.
        tune : int, optional
            Warm-up steps in each chain, if NUTS is used. By default they follow the model.
        cores : int, optional
            By default all of them.
        random_seed : int, optional
            The same seed gives the same fit.
        progressbar : bool
        integrate : bool
            Whether to integrate out missing values and group effects where that pays. The posterior is the
            same either way. Under a `design` they are always integrated out.
        inference_method : {"pymc", "nutpie", "numpyro", "blackjax"}, optional
            Sample `to_pymc` in this way, which is far slower than the default. `integrate` then has no effect.
        **options
            With an `inference_method`, further arguments of `pymc.sample`, such as ``target_accept``.
        """
        settings = Settings(
            draws=whole_number(draws, "draws"),
            tune=None if tune is None else whole_number(tune, "tune", least=0),
            chains=whole_number(chains, "chains"),
            cores=None if cores is None else whole_number(cores, "cores"),
            seed=seed_number(random_seed),
            progressbar=bool(progressbar),
            integrate=bool(integrate),
        )
        if all(parameter.fixed for parameter in self.spec.parameters):
            raise MnarError(
                "Every parameter is fixed, so there is nothing to fit. Use simulate() to draw data."
            )
        if inference_method is not None:
            refuse_design(self.spec, "A PyMC sampler", "Leave out `inference_method`.")
            posterior = sample_with_pymc(self._built, settings, inference_method, options)
        elif options:
            raise MnarError(
                f"`fit` has no argument {listing(options)}. Those of pymc.sample need an `inference_method`."
            )
        else:
            posterior = sample(self.spec, settings)
        for problem in (
            *posterior.problems,
            *contradictions(self._built),
            *unexplained_runs(self._built, posterior),
        ):
            warn(problem)
        fit = Fit(self, posterior)
        for alternative in fit.alternatives:
            if alternative.warns:
                warn(str(alternative))
        return fit

    def sensitivity(
        self,
        deltas: Any = None,
        quantities: Any = None,
        *,
        random_seed: int | None = None,
        progressbar: bool = True,
        checkpoint: str | PathLike[str] | None = None,
        executor: Any = None,
    ) -> Grid[Self]:
        """Fit the model with its deltas fixed at each of many values.

        Parameters
        ----------
        deltas : sequence, dict or DataFrame, optional
            Values to cross over all of `deltas`; or a sequence for each label, crossed; or one row a cell.
            By default a range is chosen from what the deltas imply about the missing responses.
        quantities : dict, optional
            From names to labels, functions of the draws, `Mean` or `Contrast`. By default the coefficients
            of the model of interest.
        random_seed : int, optional
        progressbar : bool
        checkpoint : str or path, optional
            Where to keep finished cells, so that the same call resumes after an interruption.
        executor : concurrent.futures.Executor or dask Client, optional
            Where to run the cells. By default they use this machine's cores.
        """
        return run_grid(
            self,
            deltas,
            quantities,
            random_seed=random_seed,
            progressbar=progressbar,
            checkpoint=checkpoint,
            executor=executor,
        )

    def simulate(self, parameters: Any, seed: int | None = None) -> pd.DataFrame:
        """Draw a data set from the model, missingness included, for the same people, waves and covariates.

        Group effects, the response and every imputed covariate are drawn afresh. Gaps that no missingness
        formula describes stay where they are in the data.

        Parameters
        ----------
        parameters : dict or Series
            A value for each label, such as ``fit.summary()["mean"]``. Fixed parameters may be left out.
        seed : int, optional

        Returns
        -------
        DataFrame
            Laid out like a completed frame, with NaN where a value went unseen. Beside each drawn column is
            ``<name>_true``, in which nothing is hidden.
        """
        return simulate(self.built, parameters, seed)

    def prior_predictive(self, draws: int = 500, random_seed: int | None = None) -> xarray.DataTree:
        """Draw parameters from the prior, and responses and missingness from each draw.

        Returns
        -------
        DataTree
            Groups ``prior``, ``prior_predictive`` and ``observed_data``; see `Fit.posterior_predictive`.
        """
        return prior_predictive(self.built, draws, random_seed)

    def graph(self) -> Diagram:
        """Draw the model's directed acyclic graph, with sub-models boxed and incomplete nodes marked."""
        return Diagram(boxes_of(self.spec))

    def equations(self, priors: bool = True) -> Equations:
        """Write the model in LaTeX, with or without its `priors`."""
        return to_latex(sections_of(self.spec, self.pattern_mixture), priors=priors)

    def plot_profiles(
        self, by: str | None = None, *, min_people: int = 1, ax: Axes | None = None
    ) -> Axes | Figure:
        """Plot the observed mean response over the waves by drop-out pattern; see `Fit.plot_profiles`."""
        return paths.plot_profiles(self.built, None, by, min_people=min_people, ax=ax)
