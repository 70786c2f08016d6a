"""A paragraph for a paper's methods section, written from what the study did."""

from __future__ import annotations

import platform
from importlib.metadata import version
from numbers import Real

import numpy as np

from mnarformula.display.naming import SAMPLERS, fixed_values
from mnarformula.results.pooling import Analysed
from mnarformula.sensitivity.conclusions import quoted
from mnarformula.sensitivity.mar_fits import BASE, COMPLETE_CASES, FREE_DELTA, MAR, NO_DRAWS, NOT_TRIED
from mnarformula.sensitivity.protocols import StudyLike
from mnarformula.spec.assumptions import mechanism, residuals_text, row_counts, variable_assumptions
from mnarformula.version import __version__
from mnarformula.wording import counted, join_with_and

SOURCE = (
    "Mason, Richardson, Plewis and Best, “Strategy for modelling non-random missing data mechanisms in "
    "observational studies using Bayesian methods”"
)
_STANDARD = {COMPLETE_CASES: "a complete-case analysis", MAR: "the model under missingness at random"}
_LEFT_OUT = {
    FREE_DELTA: "We did not fit the models that estimate a delta: {}.",
    NOT_TRIED: "We could not try {}.",
    NO_DRAWS: "Sampling failed for {}, which the range leaves out.",
}
_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "numba",
    "pymc",
    "nutpie",
    "bambi",
    "formulae",
    "arviz",
    "matplotlib",
)


def versions() -> dict[str, str]:
    """Give the versions of this package, of Python, and of the libraries on which the numbers depend."""
    own = {"mnarformula": __version__, "Python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


def methods_paragraph(study: StudyLike) -> str:
    """Describe the data, the base model, the sensitivity analyses and the computation."""
    sentences = [*_base_model(study), *_other_models(study), *_grid(study), *_computation(study)]
    sentences.append(
        "The observed data cannot establish why values are missing, so each result is conditional on its "
        "assumptions."
    )
    return " ".join(sentences)


def _base_model(study: StudyLike) -> list[str]:
    model = study.model
    spec, counts = model.spec, row_counts(model.built)
    interest, missing = spec.interest, counts["responses missing"]
    total = missing + counts["responses observed"]
    people = f" from {counted(counts['people'], 'person', 'people')}" if "people" in counts else ""
    people += f" at {counted(counts['waves'], 'wave')}" if "waves" in counts else ""
    residuals = "" if interest.residuals is None else f", {residuals_text(interest.residuals)}"
    sentences = [
        f"Of {total:,} responses ({interest.response}){people}, {missing:,} ({missing / total:.0%}) "
        "were missing.",
        f"We followed the Bayesian strategy of {SOURCE}.",
        f"The model of interest was {interest.formula} ({interest.family.name} family, "
        f"{interest.family.link.name} link{residuals}).",
    ]
    if (survey := spec.survey) is not None:
        strata = counted(survey.psus_by_stratum.size, "stratum", "strata")
        sentences.append(
            "Each person's likelihood was weighted by their survey weight, and the posterior was rescaled to the "
            f"design-based covariance for {survey.stratum.size:,} primary sampling units in {strata} (Williams "
            "and Savitsky 2020)."
        )
    others = [each for each in spec.submodels if each.role not in ("interest", "missingness")]
    if imputed := list(
        dict.fromkeys(each.response for each in others if np.isnan(spec.responses(each)).any())
    ):
        sentences.append(
            f"Missing values of {join_with_and(imputed)} were imputed within the same joint model."
        )
    rules = {"carry": "by its previous value", "shift": "by its previous value plus the mean observed change"}
    if filled := [f"{name} {rules[rule]}" for name, rule in model.definition.fill.items()]:
        sentences.append(f"Before fitting, we filled {join_with_and(filled)}.")
    selection = [f"{each.formula} ({each.family.link.name} link)" for each in spec.missingness]
    if selection:
        sentences.append(f"Missingness was described by a selection model, {join_with_and(selection)}.")
        described = {each.subject for each in spec.missingness}
        if rest := [name for name in [interest.response] * bool(missing) + imputed if name not in described]:
            sentences.append(
                f"Why {join_with_and(rest)} went missing was not modelled separately, and was taken to be ignorable."
            )
    elif (mixture := model.pattern_mixture) is not None:
        reasons = [reason for reason in mechanism(spec, mixture).reasons if not reason.startswith("Contrast")]
        sentences += ["Missing responses were described by a pattern-mixture model.", *reasons]
    else:
        sentences.append("Missing values were assumed to be missing at random.")
    sentences += variable_assumptions(model.built)
    if fixed := fixed_values(spec):
        sentences.append(f"We fixed {join_with_and(fixed)} [give the reasons].")
    if chosen := [key for key, prior in model.definition.priors.items() if not isinstance(prior, Real)]:
        sentences.append(
            f"We set the priors of {join_with_and(chosen)} [give the reasons]; the "
            "others were weakly informative and scaled to the data."
        )
    else:
        sentences.append("Priors were weakly informative and scaled to the data.")
    return sentences


def _other_models(study: StudyLike) -> list[str]:
    fits, mar_rows = study.fits, study.mar_rows
    others = [text for name, text in _STANDARD.items() if name in fits]
    variants = [name for name, mar in mar_rows.items() if name != BASE and (name in fits or mar in fits)]
    if variants:
        others.append(f"{counted(len(variants), 'variant')} of its assumptions ({quoted(variants)})")
    verb = "compared this base model with" if BASE in fits else "also fitted"
    sentences = [f"We {verb} {join_with_and(others)}."] if others else []
    if paired := [name for name in variants if name in fits and mar_rows[name] in fits.keys() - {name}]:
        which = "each variant" if paired == variants else quoted(paired)
        sentences.append(
            f"To tell the effect of the missing data from a change of estimator, we also fitted {which} under "
            "missingness at random."
        )
    if unfitted := [name for name in variants if name not in fits]:
        which = "The variants" if unfitted == variants and variants[1:] else quoted(unfitted)
        sentences.append(f"{which} gave results under missingness at random only.")
    for why, template in _LEFT_OUT.items():
        if names := [name for name, reason in study.left_out.items() if reason == why]:
            sentences.append(template.format(quoted(names)))
    for alternative in fits[study.reference].alternatives:
        if alternative.warns:
            sentences.append(
                f"A model with {alternative.distribution} and no delta for {alternative.variable} explained "
                f"the observed data {alternative.verdict}, so the estimated departure may reflect only the "
                "error distribution."
            )
    return sentences


def _grid(study: StudyLike) -> list[str]:
    grid, spec = study.grid, study.model.spec
    if grid is None or study.plausible is None:
        return []
    spans = [
        f"{label} from {values.min():g} to {values.max():g}"
        if values.nunique() > 1
        else f"{label} at {values.min():g}"
        for label, values in grid.cells.items()
    ]
    text = f"We then fixed the departure from missingness at random at {counted(len(grid), 'setting')}"
    text += f", with {join_with_and(spans)}"
    free = [label for label in spec.deltas if label not in grid.deltas and not spec.parameter(label).fixed]
    text += f", while still estimating {join_with_and(free)}." if free else "."
    models = "the models other than the complete-case analysis"
    if not study.cells_chosen:
        return [text, f"We state the range of results over all these [justify their span] and over {models}."]
    kept = "all" if len(study.plausible) == len(grid) else f"{len(study.plausible):,}"
    return [
        text,
        f"We took {kept} of these as plausible [give the reasons], and state the range of results over them "
        f"and over {models}.",
    ]


def _pooling(study: StudyLike) -> list[str]:
    results = study.outcomes[study.reference].draws
    return [
        f"For “{name}” we instead analysed {len(result.estimates):,} completed data sets, and pooled the results by "
        "Rubin's rules"
        + (", with Barnard and Rubin's degrees of freedom." if np.isfinite(result.df) else ".")
        for name, result in results.items()
        if isinstance(result, Analysed)
    ]


def _computation(study: StudyLike) -> list[str]:
    repeats = study.repeats
    outcomes = [outcome for name, outcome in study.outcomes.items() if name not in repeats]
    outcomes += () if study.grid is None else study.grid.outcomes
    methods = {SAMPLERS[each.posterior.method] for each in outcomes if each.posterior}
    failed = sum(bool(each.problems) for each in outcomes)
    if failed:
        checks = (
            f"{counted(failed, 'fit')} failed the checks of convergence or numerical accuracy, and the range "
            f"leaves {'it' if failed == 1 else 'them'} out."
        )
    else:
        every = "Every other fit" if NO_DRAWS in study.left_out.values() else "Every fit"
        checks = f"{every} passed the checks of convergence and numerical accuracy."
    return [
        f"Models were fitted by {' or '.join(sorted(methods))} in mnarformula {__version__} (seed "
        f"{study.seed}), and we report posterior means with 95% equal-tailed credible intervals.",
        *_pooling(study),
        checks,
    ]
