"""An effect in the response's own units, under each of several models: the paper's Figure 6."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mnarformula.display.naming import settings_text
from mnarformula.display.plots.scales import bin_edges, checked_limits
from mnarformula.display.plots.style import GREY, draw_lines, legend, literal, one_panel
from mnarformula.display.responses import chance_text, has_units, is_chance, predicts_log
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.results.conditional_means import is_transformed
from mnarformula.results.estimands import subgroup_text
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import Contrast, quantity_draws


def changes(fit: FitLike, contrast: Contrast, baseline: np.ndarray) -> np.ndarray:
    """Give, as draws by `baseline`, the change for someone whose typical response is otherwise that."""
    submodel = fit.model.spec.interest
    if not has_units(submodel):
        raise MnarError(
            f"A {submodel.family.name} response has no units to show an effect in. Use plot_forest with "
            "Contrast(..., scale='difference', category=...)."
        )
    if contrast.of not in (None, submodel.response) or isinstance(contrast.by, str):
        raise MnarError(
            "This plot shows one effect on the response, so its Contrast can have no `of` or `by`."
        )
    on_link = replace(contrast, scale="link", statistic=None)
    (shift,) = quantity_draws(fit.model.built, fit.posterior, on_link).values()
    link, logged = submodel.family.link, predicts_log(submodel)
    with np.errstate(invalid="ignore", divide="ignore"):
        start = submodel.transform.forward(baseline)
        moved = link.inverse(link.forward(np.log(start) if logged else start) + shift.reshape(-1, 1))
        return submodel.transform.inverse(np.exp(moved) if logged else moved) - baseline


def _typical_response(fits: Mapping[str, FitLike]) -> str:
    """Name what the predictor locates: one person's chance, mean or, under a transform, median."""
    specs = [fit.model.spec for fit in fits.values()]
    if is_chance(specs[0].interest):
        return f"a person's {chance_text(specs[0], specs[0].interest)}"
    medians = {is_transformed(spec.interest) or predicts_log(spec.interest) for spec in specs}
    statistic = "typical" if len(medians) > 1 else "median" if medians.pop() else "expected"
    return f"a person's {statistic} {specs[0].interest.response}"


def baselines(fit: FitLike, limits: tuple[float, float] | None = None) -> np.ndarray:
    """Cover the given range, or else most of the observed responses."""
    submodel = fit.model.spec.interest
    if limits is not None:
        limits = checked_limits(limits, "response to start from")
    elif is_chance(submodel):
        limits = 0.01, 0.99
    else:
        low, high = np.nanquantile(fit.model.spec.panel.variables[submodel.response].values, [0.02, 0.98])
        edges = bin_edges(low, high, 40)
        limits = edges[1], edges[-2]
    return np.linspace(*limits, 81)


def plot_effect(
    fits: Mapping[str, FitLike],
    contrast: Any,
    *,
    limits: tuple[float, float] | None = None,
    under_mar: Mapping[str, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each fit's posterior mean change against the baseline response, and the first one's interval.

    `under_mar` takes a fit to the one whose MAR version it is, and whose colour and marker it then shares.
    """
    if not isinstance(contrast, Contrast):
        raise MnarError(
            f"An effect in the response's units needs a Contrast(column, level, baseline), not {contrast!r}."
        )
    (leader, first), *_ = fits.items()
    x = baselines(first, limits)
    interval = np.quantile(changes(first, contrast, x), INTERVAL, axis=0)
    means = {name: changes(fit, contrast, x).mean(axis=0) for name, fit in fits.items()}
    ax = one_panel(ax, 7.6, 4.6)
    paired = {name: model for name, model in (under_mar or {}).items() if {name, model} <= means.keys()}
    entries = draw_lines(ax, x, {name: line for name, line in means.items() if name not in paired})
    for name, model in paired.items():
        (entries[name],) = ax.plot(x, means[name])
        entries[name].update_from(entries[model])
        entries[name].set(markerfacecolor="white", linewidth=0.6, markevery=entries[model].get_markevery())
    entries = {name: entries[name] for name in means}
    for name, line in entries.items():
        line.set_label(name)
    name = "95% interval" if len(fits) == 1 else f"95% interval, {leader}"
    entries[name] = ax.fill_between(x, *interval, color=GREY, alpha=0.2, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    response = _typical_response(fits)
    ax.set_xlabel(literal(f"{response} when {contrast.column} is {contrast.baseline}"))
    ax.set_ylabel(literal(f"change in {response}\nwhen {contrast.column} is {contrast.level}", 44))
    settings = settings_text(contrast.at) if contrast.at else ""
    if title := f"{subgroup_text(contrast)} {settings}".strip():
        ax.set_title(literal(title, 64), size="small")
    ax.margins(x=0)
    legend(ax, entries)
    return ax
