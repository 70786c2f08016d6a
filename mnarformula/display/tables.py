"""The tables that notebooks and the report show. None holds a row of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.display.markup import BLANK, Cell, Table, estimate, figure
from mnarformula.display.naming import SAMPLERS, definition, describe
from mnarformula.display.plots.cells import FAILED
from mnarformula.display.text.printout import completions
from mnarformula.results.compare import side_by_side
from mnarformula.results.precision import estimate_style
from mnarformula.results.protocols import FitLike, ModelLike
from mnarformula.results.quantities import UNDER_MAR, follow_up_text, interval_end_error
from mnarformula.sensitivity.implied import implied_differences
from mnarformula.sensitivity.mar_fits import BASE, COMPLETE_CASES, MAR
from mnarformula.sensitivity.protocols import GridLike, StudyLike
from mnarformula.spec.assumptions import prior_lines, row_counts, title
from mnarformula.spec.pattern_mixture import departure_sentences, shifted_gaps_sentence
from mnarformula.spec.priors import prior_keys
from mnarformula.wording import squeeze

ESTIMATE = "mean (95% interval)"
# A statistic of fewer values than this says too much about the people behind it.
FEWEST = 5


def counts(model: ModelLike) -> Table:
    """Count the people and rows."""
    return Table.of((), row_counts(model.built).items())


def completion(model: ModelLike) -> Table:
    """Say how the covariates are carried, filled or imputed."""
    return Table.of(("covariate", "how it is handled"), completions(model.built))


def parameters(fit: FitLike) -> Table:
    """Summarise a fit's free parameters."""
    summary = fit.summary()
    if fit.posterior.method == "importance":  # Its chains are slices of one sample, so R-hat checks nothing.
        summary = summary.assign(r_hat=np.nan)
    rows = [
        (label, estimate(row), row["sd"], figure(row["ess_bulk"], ",.0f"), figure(row["r_hat"], ".3f"))
        for label, row in summary.iterrows()
    ]
    return Table.of(("parameter", ESTIMATE, "SD", "bulk ESS", "R-hat (NUTS)"), rows)


def grid_values(grid: GridLike) -> Table:
    """List the values that each delta takes."""
    rows = []
    for label, column in grid.cells.items():
        values = [figure(value).text for value in sorted(column.round(12).unique())]
        listed = ", ".join(values) if len(values) <= 12 else f"{len(values)} from {values[0]} to {values[-1]}"
        rows.append((label, listed))
    return Table.of(("delta", "values"), rows)


def extremes(table: pd.DataFrame, deltas: Sequence[str]) -> Table:
    """Lay out `Grid.extremes` or `Study.extremes`: the paper's Table 5."""
    rows = [
        (row["quantity"], row["extreme"], estimate(row), *(round(row[label], 12) for label in deltas))
        for row in table.to_dict("records")
    ]
    return Table.of(("quantity", "fit", ESTIMATE, *deltas), rows)


def definitions(study: StudyLike) -> Table:
    """Define the quantities, but for the parameters that go by their own labels."""
    rows = [
        (
            name,
            ", ".join(
                filter(
                    None,
                    (definition(quantity, study.model.spec), follow_up_text(study.model.built, quantity)),
                )
            ),
        )
        for name, quantity in study.quantities.items()
        if not (isinstance(quantity, str) and quantity == name)
    ]
    return Table.of(("quantity", "definition"), rows)


def by_model(study: StudyLike) -> Table:
    """Give every quantity under every model; the longer of the two lists runs down the page."""
    found = {(row["model"], row["quantity"]): estimate(row) for row in study.summary().to_dict("records")}
    names = {name: describe(name, each, study.model.spec) for name, each in study.quantities.items()}
    blank = Cell(BLANK, "number")
    if len(names) <= len(study.fits):
        rows = [(model, *(found.get((model, name), blank) for name in names)) for model in study.fits]
        return Table.of(("model", *names.values()), rows)
    rows = [(names[name], *(found.get((model, name), blank) for model in study.fits)) for name in names]
    return Table.of(("quantity", *study.fits), rows)


def pooled(study: StudyLike) -> Table:
    """Give each model's analyses by Rubin's rules in full."""
    rows = [
        (
            row["quantity"],
            row["model"],
            estimate(row),
            row["sd"],
            figure(row["df"], ",.0f") if row["df"] < 10_000 else Cell("large", "number"),
            Cell("< 0.001" if row["p"] < 0.001 else f"{row['p']:.3f}", "number"),
            figure(row["missing_information"], ".0%"),
        )
        for row in study.summary().to_dict("records")
        if pd.notna(row.get("df"))
    ]
    columns = (
        "quantity",
        "model",
        "estimate (95% interval)",
        "standard error",
        "df",
        "p-value",
        "missing information",
    )
    return Table.of(columns, sorted(rows, key=lambda row: list(study.quantities).index(row[0])))


def monte_carlo_errors(study: StudyLike) -> Table:
    """Give the Monte Carlo errors of the reference model's estimates, and of the ends of their intervals."""
    outcome = study.outcomes[study.reference]
    rows = [
        (
            name,
            estimate(row),
            figure(row["mcse_mean"], ".2g"),
            *(figure(interval_end_error(outcome.draws[name], side), ".2g") for side in ("lower", "upper")),
        )
        for name, row in outcome.summary.iterrows()
        if row["sd"] > 0
    ]
    return Table.of(
        ("quantity", ESTIMATE, "error of the estimate", "of the lower end", "of the upper end"), rows
    )


def against_mar(study: StudyLike) -> Table:
    """Lay out `Study.against_mar`, to the precision of each MAR fit's interval. One model alone needs no table."""
    found = {(row["model"], row["quantity"]): row for row in study.summary().to_dict("records")}
    rows, mar_rows = [], study.mar_rows
    for row in study.against_mar().to_dict("records"):
        own, mar = (found.get((name, row["quantity"])) for name in (row["model"], mar_rows[row["model"]]))
        if mar is not None:
            style = estimate_style(mar["mean"], mar["lower"], mar["upper"])
            steps = [_signed(row[part], style) for part in ("estimator", "missingness")]
            steps = [Cell(step.text, "number failed") for step in steps] if row["failed"] else steps
            last = figure(None) if own is None else estimate(own)
            rows.append((row["quantity"], row["model"], steps[0], estimate(mar), steps[1], last))
    columns = (
        "quantity",
        "model",
        "change of estimator",
        "under MAR",
        "effect of the missing data",
        "as stated",
    )
    return Table.of(columns, rows if len(study.fits.keys() - {COMPLETE_CASES}) > 1 else [])


def _signed(change: float, style: str) -> Cell:
    cell = figure(change, style)
    return Cell(f"+{cell.text}", cell.look) if change > 0 and cell != figure(0, style) else cell


def comparison(study: StudyLike, names: Sequence[str], reference: str) -> Table:
    """Set some models' parameters side by side, marking differences from one of them: the paper's Table 2."""
    table = side_by_side({name: study.fits[name] for name in names}, reference)
    rows = [(label, *(estimate(row[name]) for name in names)) for label, row in table.iterrows()]
    headings = [
        flagged(name, study.fits[name]) + (f" ({UNDER_MAR})" if (name, "note") in table else "")
        for name in names
    ]
    return Table.of(("parameter", *headings), rows)


def flagged(name: str, fit: FitLike) -> str:
    """Name a fit, saying so if it failed its checks."""
    return f"{name} ({FAILED})" if fit.posterior.problems else name


def differences(study: StudyLike) -> Table:
    """Say how each model departs from the base model: the paper's Table 3."""
    variants = {mar: name for name, mar in study.mar_rows.items() if mar not in (name, MAR)}
    rows, repeats = [], study.repeats
    for name, model in study.models.items():
        if name == COMPLETE_CASES:
            text = f"The model of interest alone, on {len(model.spec.interest.rows):,} rows"
        elif name in repeats:
            text = f"The same fit as “{repeats[name]}”"
        elif name in variants:
            text = f"As “{variants[name]}”, but assuming MAR"
        else:
            text = "; ".join(_departures(model, study.model)) or "The same formulas and priors"
        if name != BASE:
            rows.append((name, text + (f". It {study.left_out[name]}." if name in study.left_out else "")))
    return Table.of(("model", "difference from the base model"), rows)


def _departures(model: ModelLike, base: ModelLike) -> list[str]:
    own, theirs = _assumptions(model), _assumptions(base)
    found = [f"{key.partition(': ')[0]}: {text}" for key, text in own.items() if theirs.get(key) != text]
    found += [
        f"{key.partition(': ')[0]} left out: {text}" for key, text in _parts(base).items() if key not in own
    ]
    # Default priors move with the formula and the data, so only those that were set are differences.
    if model.definition.priors != base.definition.priors:
        named = {squeeze(key) for each in (model, base) for key in each.definition.priors}
        chosen = {
            each.label
            for each in model.spec.parameters
            if named & {squeeze(name) for name in prior_keys(each)}
        }
        before = _priors(base)
        found += [
            f"{label}: {prior}"
            for label, prior in _priors(model).items()
            if before.get(label) != prior and (label in chosen or own == theirs)
        ]
    return found


def _parts(model: ModelLike) -> dict[str, str]:
    parts = {}
    for submodel in model.spec.submodels:
        link = submodel.family.link.name
        parts[title(submodel)] = submodel.formula + (
            "" if link == submodel.family.links[0] else f" ({link} link)"
        )
    if (mixture := model.pattern_mixture) is not None:
        parts["Pattern mixture"] = (
            " ".join(departure_sentences(model.spec, mixture)).rstrip(".") or "no departure"
        )
        if mixture.gaps == "all" or mixture.cumulative:
            parts["Shifted gaps"] = shifted_gaps_sentence(model.spec, mixture).rstrip(".")
    return parts


def _assumptions(model: ModelLike) -> dict[str, str]:
    interest, residuals, by = model.spec.interest, model.definition.residuals, model.definition.residuals_by
    general = {"Family": interest.family.name, "Residuals": residuals + (f" for each {by}" if by else "")}
    return _parts(model) | general | {"Rows": f"{len(interest.rows):,}"}


def _priors(model: ModelLike) -> dict[str, str]:
    return dict(line for submodel in model.spec.submodels for line in prior_lines(model.spec, submodel))


def deltas(study: StudyLike) -> Table:
    """Give each model's estimated deltas."""
    rows = [
        (row["model"], row["family"], row["delta"], estimate(row))
        for row in study.deltas().to_dict("records")
    ]
    return Table.of(("model", "family", "delta", ESTIMATE), rows)


def implied(fits: Mapping[str, FitLike], heading: str) -> Table:
    """Say how far non-responders differ from comparable responders, under each fit that has deltas."""
    rows = []
    for name, fit in fits.items():
        if fit.model.deltas:
            words = implied_differences(fit.model.built, fit.posterior)["words"]
            several = words.index.nunique() > 1
            rows += [
                (flagged(name, fit), f"{submodel}: {text}" if several else text)
                for submodel, text in words.items()
            ]
    return Table.of((heading, "what it implies"), rows)


def validation(study: StudyLike) -> Table:
    """Lay out `Study.validate`: the paper's Table 4."""
    rows = [
        (
            flagged(model, study.fits[model]),
            estimate(row, ("mse", "mse_lower", "mse_upper")),
            row["crps"],
            Cell(BLANK if pd.isna(row["p_min"]) else f"{row['p_min']:.2f} to {row['p_max']:.2f}", "number"),
        )
        for model, row in study.validate().iterrows()
    ]
    return Table.of(("model", "MSE: median (95% interval)", "CRPS", "Bayesian p-values"), rows)


def ranges(study: StudyLike) -> Table:
    """Lay out `Study.ranges`."""
    rows = []
    for name, row in study.ranges().dropna(subset="minimum").iterrows():
        for end in ("minimum", "maximum"):
            rows.append(
                (name, end, estimate(row, (end, f"{end}_lower", f"{end}_upper")), row[f"{end}_source"])
            )
    return Table.of(("quantity", "", ESTIMATE, "under"), rows)


def diagnostics(table: pd.DataFrame, names: Sequence[str], heading: str) -> Table:
    """Lay out rows of `Study.diagnose` or `Grid.diagnose`."""
    rows = [
        (
            name,
            BLANK if pd.isna(row["method"]) else SAMPLERS.get(row["method"], row["method"]),
            figure(row["ess_bulk"], ",.0f"),
            figure(np.nan if row["method"] == "importance" else row["r_hat"], ".3f"),
            None if row["method"] == "importance" else row["divergences"],
            figure(row["pareto_k"], ".2f"),
            figure(row["integration_error"], ".3f"),
            Cell(row["problems"], "failed") if row["failed"] else "passed",
        )
        for name, row in zip(names, table.to_dict("records"), strict=True)
    ]
    checks = (
        "least bulk ESS",
        "largest R-hat (NUTS)",
        "divergences",
        "Pareto k",
        "integration error (SDs)",
        "checks",
    )
    return Table.of((heading, "method", *checks), rows)


def checks(fit: FitLike) -> Table:
    """Lay out `Fit.check`, marking the statistics that the replicates miss."""
    rows = []
    for row in fit.check().reset_index().to_dict("records"):
        look = "number" if 0.025 <= row["p_value"] <= 0.975 else "number marked"
        replicated = estimate(row, ("replicated", "lower", "upper"))
        if row["statistic"] != "largest residual":  # It is one person's.
            rows.append(
                (
                    row["submodel"],
                    row["statistic"],
                    figure(row["data"], estimate_style(row["replicated"], row["lower"], row["upper"])),
                    replicated,
                    Cell(f"{row['p_value']:.2f}", look),
                )
            )
    return Table.of(
        ("sub-model", "statistic", "completed data", "replicated (95% interval)", "p-value"), rows
    )


def imputed(fit: FitLike) -> Table:
    """Lay out `Fit.compare_imputed`, without the statistics that rest on very few values."""
    rows: list[tuple[Any, ...]] = [
        (
            *(str(row[key]) for key in ("variable", "wave", "statistic")),
            row["n_observed"],
            row["observed"],
            row["n_imputed"],
            estimate(row, ("imputed", "lower", "upper")),
        )
        for row in fit.compare_imputed().reset_index().to_dict("records")
        if min(row["n_observed"], row["n_imputed"]) >= FEWEST
    ]
    columns = (
        "variable",
        "wave",
        "statistic",
        "values observed",
        "observed",
        "values imputed",
        "imputed (95% interval)",
    )
    return Table.of(columns, rows)
