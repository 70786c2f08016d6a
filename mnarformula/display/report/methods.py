"""A paragraph for a paper's methods section, written from what the study did."""

from __future__ import annotations

import platform
from importlib.metadata import version
from numbers import Real
from typing import TYPE_CHECKING

from mnarformula.display.naming import SAMPLERS, fixed_values
from mnarformula.sensitivity.variants import BASE, COMPLETE_CASES, MAR
from mnarformula.spec.assumptions import mechanism, row_counts
from mnarformula.version import __version__
from mnarformula.wording import counted

if TYPE_CHECKING:
    from mnarformula.study import Study

SOURCE = (
    "Mason, Richardson, Plewis and Best, “Strategy for modelling non-random missing data mechanisms in "
    "observational studies using Bayesian methods”"
)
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


def methods_paragraph(study: Study) -> str:
    """Describe the data, the base model, the sensitivity analyses and the computation."""
    sentences = [*_base_model(study), *_sensitivity(study)]
    methods = {SAMPLERS[fit.posterior.method] for fit in study.fits.values()}
    sentences.append(
        f"Models were fitted by {' or '.join(sorted(methods))} in mnarformula {__version__} (seed "
        f"{study.seed}), and we report posterior means with 95% equal-tailed credible intervals."
    )
    failed = sum(
        bool(each.problems)
        for each in (*study.outcomes.values(), *(study.grid.outcomes if study.grid else ()))
    )
    sentences.append(
        f"{counted(failed, 'fit')} failed the checks of convergence or numerical accuracy, and the range "
        f"leaves {'it' if failed == 1 else 'them'} out."
        if failed
        else "Every fit passed the checks of convergence and numerical accuracy."
    )
    sentences.append(
        "The observed data cannot establish why values are missing, so each result is conditional on its "
        "assumptions."
    )
    return " ".join(sentences)


def _base_model(study: Study) -> list[str]:
    model = study.model
    spec, counts = model.spec, row_counts(model.built)
    interest, missing = spec.interest, counts["responses missing"]
    total = missing + counts["responses observed"]
    people = f" from {counted(counts['people'], 'person', 'people')}" if "people" in counts else ""
    people += f" at {counted(counts['waves'], 'wave')}" if "waves" in counts else ""
    residuals = "" if interest.residuals is None else f", {interest.residuals.kind} residual correlation"
    sentences = [
        f"Of {total:,} responses ({interest.response}){people}, {missing:,} ({missing / total:.0%}) "
        "were missing.",
        f"We followed the Bayesian strategy of {SOURCE}.",
        f"The model of interest was {interest.formula} ({interest.family.name} family, "
        f"{interest.family.link.name} link{residuals}).",
    ]
    if imputed := list(dict.fromkeys(each.response for each in spec.submodels if each.role == "covariate")):
        sentences.append(f"Missing values of {_joined(imputed)} were imputed within the same joint model.")
    rules = {"carry": "by its previous value", "shift": "by its previous value plus the mean observed change"}
    if filled := [f"{name} {rules[rule]}" for name, rule in model.definition.fill.items()]:
        sentences.append(f"Before fitting, we filled {_joined(filled)}.")
    selection = [f"{each.formula} ({each.family.link.name} link)" for each in spec.missingness]
    if selection:
        sentences.append(f"Missingness was described by a selection model, {_joined(selection)}.")
    elif (mixture := model.pattern_mixture) is not None:
        reasons = [reason for reason in mechanism(spec, mixture).reasons if not reason.startswith("Contrast")]
        sentences += ["Missing responses were described by a pattern-mixture model.", *reasons]
    else:
        sentences.append("Missing values were assumed to be missing at random.")
    if fixed := fixed_values(spec):
        sentences.append(f"We fixed {_joined(fixed)} [give the reasons].")
    if chosen := [key for key, prior in model.definition.priors.items() if not isinstance(prior, Real)]:
        sentences.append(
            f"We set the priors of {_joined(chosen)} [give the reasons]; the "
            "others were weakly informative and scaled to the data."
        )
    else:
        sentences.append("Priors were weakly informative and scaled to the data.")
    return sentences


def _sensitivity(study: Study) -> list[str]:
    others = ["a complete-case analysis"] * (COMPLETE_CASES in study.fits)
    others += ["the model under missingness at random"] * (MAR in study.fits)
    if variants := [name for name in study.fits if name not in (BASE, MAR, COMPLETE_CASES)]:
        others.append(f"{counted(len(variants), 'variant')} of its assumptions ({', '.join(variants)})")
    sentences = [f"We compared this base model with {_joined(others)}."] if others else []
    if study.grid is not None and study.plausible is not None:
        spans = [
            f"{label} from {values.min():g} to {values.max():g}" for label, values in study.grid.cells.items()
        ]
        sentences.append(
            "We then fixed the departure from missingness at random at "
            f"{counted(len(study.grid), 'setting')}, with {_joined(spans)}."
        )
        kept = "all" if len(study.plausible) == len(study.grid) else f"{len(study.plausible):,}"
        sentences.append(
            f"We took {kept} of these as plausible [give the reasons], and state the range of results "
            "over them and over the models that use all the data."
        )
    return sentences


def _joined(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
