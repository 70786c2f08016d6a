"""What a model assumes, in words and counts, for printouts and reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mnarformula.formula.parser.parse import parse
from mnarformula.formula.terms import Term
from mnarformula.spec.build import Built
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.distributions import describe
from mnarformula.spec.pattern_mixture import departure_sentences, shifted_gaps_sentence
from mnarformula.spec.types import Covariance, Distribution, Parameter, Residuals, Spec, SubModel
from mnarformula.wording import counted


@dataclass(frozen=True)
class Mechanism:
    """Whether a model takes the gaps to be missing at random, and the sentences that say why."""

    kind: Literal["MAR", "MNAR", "complete"]
    reasons: tuple[str, ...]


def mechanism(spec: Spec, pattern_mixture: PatternMixture | None = None) -> Mechanism:
    """Call a model MNAR if any missingness term that is not fixed at 0 holds an unobserved value."""
    if pattern_mixture is not None:
        return _pattern_mixture(spec, pattern_mixture)
    models = spec.missingness
    if not models:
        gaps = any(np.isnan(spec.responses(each)).any() for each in spec.submodels)
        if not gaps:
            return Mechanism("complete", ("No value has to be imputed.",))
        return Mechanism(
            "MAR", ("There is no missingness formula, so every gap is assumed missing at random.",)
        )
    reasons = tuple(
        f"The formula for {submodel.name} reads {unobserved}."
        for submodel in models
        for term in _active_terms(spec, submodel)
        if (unobserved := _unobserved(spec, submodel, term))
    )
    if reasons:
        return Mechanism("MNAR", reasons)
    start = "The deltas are fixed at 0, and no other" if spec.deltas else "No"
    return Mechanism("MAR", (f"{start} missingness term holds an unobserved value.",))


def _pattern_mixture(spec: Spec, mixture: PatternMixture) -> Mechanism:
    reasons, gaps = departure_sentences(spec, mixture), shifted_gaps_sentence(spec, mixture)
    if not reasons:
        return Mechanism("MAR", ("The pattern-mixture shift is 0.", gaps))
    reflected = "Contrast, Mean, Median and Analysis reflect this; the coefficients are those under MAR."
    return Mechanism("MNAR", (*reasons, gaps, reflected))


def _active_terms(spec: Spec, submodel: SubModel) -> list[Term]:
    """List the terms that are not switched off by coefficients fixed at 0."""
    active = []
    for predictor in submodel.predictors:
        priors = iter(spec.parameters[number].prior for number in predictor.coefficients)
        active += [
            term
            for term in predictor.terms
            if [next(priors) for _ in term.labels].count(0.0) < len(term.labels)
        ]
        active += [*predictor.offsets, *(term for group in predictor.groups for term in group.terms)]
    return list({term.name: term for term in active}.values())


def _unobserved(spec: Spec, submodel: SubModel, term: Term) -> str:
    parts = []
    for ref in sorted(term.refs):
        if ref.effect:
            parts.append(f"the group effect {ref.name}, which is never observed")
        elif gaps := int(np.isnan(spec.panel.read(ref, submodel.rows)).sum()):
            which = (
                "first" if ref.first else "previous" if ref.lag == 1 else "earlier" if ref.lag else "current"
            )
            name = f"the {which} {ref.name}" if len(spec.panel.waves) > 1 else ref.name
            parts.append(f"{name}, which is unobserved on {counted(gaps, 'row')} at risk")
    bare = all(ref.name == term.name for ref in term.refs)
    return ", and ".join(parts) + (f", in the term {term.name}" if parts and not bare else "")


def variable_assumptions(built: Built) -> list[str]:
    """Say what is assumed of each variable that the model uses outside the model of interest."""
    roles, response = built.roles, built.spec.interest.response
    sentences = []
    if roles.auxiliaries:
        sentences.append(
            f"{_are(roles.auxiliaries, 'an auxiliary variable', 'auxiliary variables')}, modelled given "
            f"{response} and the covariates. Auxiliary variables inform the imputations, and do not change "
            "what the coefficients of the model of interest mean."
        )
    if roles.exclusions:
        sentences.append(
            f"{_are(roles.exclusions, 'an exclusion restriction', 'exclusion restrictions')}: assumed "
            f"unrelated to {response} given the covariates, and to bear only on whether values are missing."
        )
    if others := [name for name in roles.unrelated if name not in roles.exclusions]:
        sentences.append(
            f"{_are(others, 'assumed', 'assumed')} unrelated to {response} given the covariates of the model "
            "of interest."
        )
    return sentences


def _are(names: Sequence[str], singular: str, plural: str) -> str:
    if len(names) == 1:
        return f"{names[0]} is {singular}"
    return f"{', '.join(names[:-1])} and {names[-1]} are {plural}"


def row_counts(built: Built) -> dict[str, int]:
    """Count people, waves and rows by what became of them; counts that do not apply are left out."""
    panel, ledger = built.spec.panel, built.ledger
    own, seen = ~panel.external, ledger.observed[ledger.response]
    counts = {
        "people": int(np.count_nonzero(np.bincount(panel.person[own]))) if ledger.id else 0,
        "waves": len(panel.waves) if ledger.time else 0,
        "rows given": ledger.rows_given,
        "empty rows ignored": ledger.rows_empty,
        "rows added for absent waves": ledger.rows_added,
        "rows outside the waves": ledger.rows_unscheduled,
        "rows from other studies": ledger.rows_external,
    }
    counts = {name: count for name, count in counts.items() if count}
    return counts | {
        "responses observed": int((own & seen).sum()),
        "responses missing": int((own & ~seen).sum()),
    }


def title(submodel: SubModel) -> str:
    """Name a sub-model in a heading."""
    if submodel.role == "interest":
        return "Model of interest"
    if submodel.role == "missingness":
        return f"Missingness model: {submodel.name}"
    notes = ["first wave"] * submodel.name.startswith(f"{submodel.response}_first") + [
        "automatic"
    ] * submodel.automatic
    kind = "Auxiliary variable" if submodel.role == "auxiliary" else "Covariate model"
    return f"{kind}: {submodel.response}" + (f" ({', '.join(notes)})" if notes else "")


def history_words(submodel: SubModel) -> tuple[str, ...]:
    """Say which of ``level`` and ``change`` a sub-model uses for the response's history, not for columns."""
    return parse(submodel.formula).specials if submodel.role == "missingness" else ()


def family_text(submodel: SubModel) -> str:
    """Name a sub-model's family, its link and any correlation of its residuals."""
    text = f"{submodel.family.name}, {submodel.family.link.name} link"
    return text if submodel.residuals is None else f"{text}, {residuals_text(submodel.residuals)}"


def residuals_text(residuals: Residuals) -> str:
    """Name the structure of correlated residuals."""
    return f"{residuals.kind} residuals" + (f" for each {residuals.by}" if residuals.by else "")


def coverage(spec: Spec, submodel: SubModel) -> str:
    """Say which rows a sub-model covers, and what is missing on them."""
    panel, rows = spec.panel, submodel.rows
    variable = panel.variables[submodel.subject or submodel.response]
    nouns = {"person": ("person", "people"), "cluster": ("cluster", None), "wave": ("wave", None)}
    text = counted(rows.size, *nouns.get(variable.varies_by, ("row", None)))
    values = spec.responses(submodel)
    if submodel.role == "missingness":
        lost = int((values != submodel.responding).sum())
        outcome = {"dropout": "dropping out", "present": "unanswered"}.get(submodel.event or "", "missing")
        skipped = len(panel.waves) > 1 and variable.varies_by == "row" and (panel.previous[rows] >= 0).all()
        return f"{text} at risk, {lost:,} {outcome}" + ("; the first wave is not at risk" if skipped else "")
    withheld = (
        0 if spec.events is None or submodel.role != "interest" else (~np.isnan(spec.events.withheld)).sum()
    )
    parts = [f"{text}, {int(np.isnan(values).sum() - withheld):,} imputed"]
    if withheld:
        parts.append(f"{withheld:,} observed after an event and left out of the fit")
    if extra := int(panel.external[rows].sum()):
        parts.append(f"{extra:,} of them from another study")
    left_out = int((~panel.external).sum()) - (rows.size - extra)
    if submodel.role == "interest" and left_out:
        looks_back = any(ref.lag for predictor in submodel.all_predictors for ref in predictor.refs)
        why = "a lag lies before the person's first wave" if looks_back else "the trials are unknown"
        parts.append(f"not {counted(left_out, 'row')} on which {why}")
    if submodel.absorbing is not None:
        level = submodel.absorbing if variable.levels is None else variable.levels[submodel.absorbing]
        parts.append(f"nobody leaves the level {level!r}")
    return "; ".join(parts)


def prior_lines(spec: Spec, submodel: SubModel) -> list[tuple[str, str]]:
    """Give each of a sub-model's labels with its prior; free correlations share one line."""
    numbers = [number for predictor in submodel.all_predictors for number in predictor.coefficients]
    correlated = {number for joint in submodel.prior_correlations for number in joint.parameters}
    lines = [_line(spec.parameters[number], number in correlated) for number in numbers]
    for block in (block for group in submodel.groups for block in group.blocks):
        lines += _covariance_lines(spec, block)
    lines += [_line(spec.parameters[number]) for numbers in submodel.auxiliary.values() for number in numbers]
    if submodel.residuals is not None:
        lines += [line for each in submodel.residuals.covariances for line in _covariance_lines(spec, each)]
    return lines


def _covariance_lines(spec: Spec, covariance: Covariance) -> list[tuple[str, str]]:
    correlations = [spec.parameters[number] for number in covariance.distinct_correlations]
    if not correlations or correlations[0].prior is not None:
        return [
            _line(spec.parameters[number]) for number in (*covariance.sd, *covariance.distinct_correlations)
        ]
    name = correlations[0].label if len(correlations) == 1 else correlations[0].term
    scales, prior = [spec.parameters[number] for number in covariance.sd], covariance.prior
    if covariance.lags is not None:
        return [*map(_line, scales), (name, "each partial autocorrelation uniform")]
    if prior is None or scales[0].prior is not None:
        text = (
            f"LKJ(eta={covariance.eta:g})" if prior is None else "each uniform, as under an inverse Wishart"
        )
        return [*map(_line, scales), (name, text)]
    if prior.df is None:
        joint = f"LKJ(eta={covariance.eta:g}) and half-normal SDs, for standardised predictors"
    else:
        joint = "weak inverse Wishart, scaled to the least-squares residuals"
    sizes = np.linalg.norm(prior.root, axis=1)
    lines = [
        (each.label, f"joint with {name}; scale {size:.4g}") for each, size in zip(scales, sizes, strict=True)
    ]
    return [*lines, (name, joint)]


def _line(parameter: Parameter, correlated: bool = False) -> tuple[str, str]:
    prior = parameter.prior
    if isinstance(prior, Distribution):
        notes = (", for centred predictors" if parameter.centred else "") + (
            ", correlated" if correlated else ""
        )
        return parameter.label, describe(prior) + notes
    return parameter.label, "part of the elicited joint prior" if prior is None else f"fixed at {prior:g}"
