"""The chance of responding as one value changes and the rest are held: the paper's Figure 2."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mnarformula.display.naming import settings_text
from mnarformula.display.plots.cells import short
from mnarformula.display.plots.scales import bin_edges, checked_limits, typical
from mnarformula.display.plots.style import GREY, PALE, draw_lines, legend, literal, one_panel
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.inputs import finite_number
from mnarformula.results.conditional_means import code_of
from mnarformula.results.evaluate import Rows
from mnarformula.results.latent_draws import parameters_only, spaced_draws
from mnarformula.results.protocols import FitLike
from mnarformula.sensitivity.implied import delta_models, subject_models
from mnarformula.spec.assumptions import history_words
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

_POINTS, _DRAWS = 161, 4000


@dataclass(frozen=True, eq=False)
class _Scenario(Rows):
    """Imagined rows, on which every input is given."""

    given: Mapping[Ref, np.ndarray] = field(default_factory=dict)

    def read(self, ref: Ref) -> np.ndarray:
        return self.given[ref]


class _Inputs:
    """What a missingness model reads, under the names that its formula uses."""

    def __init__(self, spec: Spec, submodel: SubModel) -> None:
        self.spec, self.submodel, self.subject = spec, submodel, str(submodel.subject)
        self.refs = sorted({ref for predictor in submodel.predictors for ref in predictor.refs})
        self.looks_back = Ref(self.subject, lag=1) in self.refs and "level" not in spec.panel.variables
        of_response = self.subject == spec.interest.response
        self.changes = self.looks_back and of_response and "change" in history_words(submodel)
        current = [self.subject] * (Ref(self.subject) in self.refs)
        others = [ref for ref in self.refs if ref.name != self.subject]
        shared = [ref.name for ref in self.refs if ref.effect]
        own = ["change"] * self.changes + current + shared + ["level"] * self.looks_back
        self.names = list(dict.fromkeys([*own, *map(self._name, others)]))

    def _name(self, ref: Ref) -> str:
        """Name an input after its variable, unless the formula reads that variable at several waves."""
        if ref.name == self.subject or sum(other.name == ref.name for other in self.refs) == 1:
            return ref.name
        earlier = f"lag({ref.name})" if ref.lag == 1 else f"lag({ref.name}, {ref.lag})"
        return f"first({ref.name})" if ref.first else earlier if ref.lag else ref.name

    def variable(self, name: str) -> str | None:
        """Name the variable whose units or levels an input has, if any."""
        if name == "level" and self.looks_back:
            return self.subject
        name = next((ref.name for ref in self.refs if self._name(ref) == name), name)
        return name if name in self.spec.panel.variables else None

    def levels(self, name: str) -> tuple | None:
        variable = self.variable(name)
        return None if variable is None else self.spec.panel.variables[variable].levels

    def code(self, name: str, value: Any) -> float:
        if (variable := self.variable(name)) is not None:
            return code_of(self.spec, variable, value)
        return finite_number(value, name)

    def observed(self, name: str) -> np.ndarray:
        """Give an input's observed values on the rows at risk; none for a group effect."""
        panel, rows = self.spec.panel, self.submodel.rows
        if name == "level" and self.looks_back:
            values = panel.read(Ref(self.subject, lag=1), rows)
        elif name == "change" and self.changes:
            values = panel.read(Ref(self.subject), rows) - panel.read(Ref(self.subject, lag=1), rows)
        else:
            ref = next(ref for ref in self.refs if self._name(ref) == name)
            values = np.empty(0) if ref.effect else panel.read(ref, rows)
        return values[~np.isnan(values)]

    def held(self, against: str, at: Mapping[str, Any]) -> dict[str, float]:
        """Fix every input but one. Of the value, its level and its change, any two settle the third."""
        chosen = {against, *at}
        if self.changes and {"change", "level", self.subject} <= chosen:
            raise MnarError(f"change is {self.subject} minus level, so only two of the three can be set.")
        implied = next(name for name in (self.subject, "change", "level", "") if name not in chosen)
        return {
            name: self.code(name, at[name]) if name in at else self._usual(name)
            for name in self.names
            if name != against and not (self.changes and name == implied)
        }

    def _usual(self, name: str) -> float:
        seen = self.observed(name)
        return (
            0.0 if not len(seen) or (self.changes and name == "change") else typical(seen, self.levels(name))
        )

    def by_ref(self, values: dict[str, np.ndarray]) -> dict[Ref, np.ndarray]:
        if self.changes and self.subject not in values:
            values[self.subject] = values["level"] + values["change"]
        elif self.changes and "level" not in values:
            values["level"] = values[self.subject] - values["change"]
        variable = self.spec.panel.variables[self.subject]
        value = typical(variable.values[~np.isnan(variable.values)], variable.levels)
        usual = np.full_like(next(iter(values.values())), value)
        earlier = values.get("level", usual) if self.looks_back else usual
        return {
            ref: earlier if ref.name == self.subject and (ref.lag or ref.first) else values[self._name(ref)]
            for ref in self.refs
        }


@dataclass(frozen=True, eq=False)
class Curve:
    """The chance of responding, as draws by `x`, with the other inputs at `held`."""

    x: np.ndarray
    chance: np.ndarray
    held: Mapping[str, float]


def missingness_model(spec: Spec, name: str | None = None) -> SubModel:
    """Find a missingness model by its name; by default, the first that holds a delta."""
    found = spec.missingness
    if not found:
        raise MnarError("This model has no missingness formula, so it gives no chance of responding.")
    if name is None:
        return (delta_models(spec) or found)[0]
    for submodel in found:
        if submodel.name == name:
            return submodel
    raise MnarError(f"`submodel` must be one of {listing([each.name for each in found])}, not {name!r}.")


def response_curve(
    fit: FitLike, submodel: SubModel, against: str, x: np.ndarray, at: Mapping[str, Any]
) -> Curve:
    """Evaluate the chance of responding along `x`, with any group effects at 0."""
    spec = fit.model.spec
    inputs = _Inputs(spec, submodel)
    held = inputs.held(against, {name: value for name, value in at.items() if name in inputs.names})
    values = {against: x, **{name: np.full(len(x), value) for name, value in held.items()}}
    state = parameters_only(
        fit.posterior.flat[spaced_draws(fit.posterior, min(_DRAWS, len(fit.posterior.flat)))]
    )
    view = _Scenario(spec, state, np.zeros(len(x), dtype=int), given=inputs.by_ref(values))
    # A large fall can lead to a value that the model rules out, where the curve then stops.
    with np.errstate(invalid="ignore", divide="ignore"):
        eta = [view.common(predictor) for predictor in submodel.predictors]
        chance = np.exp(submodel.family.logp(submodel.responding, eta, {}))
        if (now := view.given.get(Ref(inputs.subject))) is not None:
            chance[:, np.isnan(subject_models(spec, inputs.subject)[-1].to_line(now))] = np.nan
    return Curve(x, chance, held)


def plot_response(
    fits: Mapping[str, FitLike],
    against: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    limits: tuple[float, float] | None = None,
    submodel: str | None = None,
    band: bool = True,
    key: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw each fit's curve over a histogram of the observed values.

    `band` adds the first one's interval, and `key` heads the legend.
    """
    first = next(iter(fits.values()))
    inputs = _Inputs(first.model.spec, missingness_model(first.model.spec, submodel))
    if not inputs.names:
        raise MnarError("The missingness formula has no predictor, so the chance of responding is constant.")
    against = inputs.names[0] if against is None else against
    if at is not None and not isinstance(at, Mapping):
        raise MnarError(f"`at` must map inputs to values, as in {{'level': 10}}, not {at!r}.")
    for name in (against, *(at or {})):
        if name not in inputs.names:
            raise MnarError(
                f"The missingness formula does not read {name!r}. It reads {listing(inputs.names, 12)}."
            )
    seen, levels = inputs.observed(against), inputs.levels(against)
    x = _positions(first, inputs, against, limits)
    curves = {}
    for name, fit in fits.items():
        own = [each for each in fit.model.spec.submodels if each.name == inputs.submodel.name]
        match = own[0] if own else missingness_model(fit.model.spec)
        curves[name] = response_curve(fit, match, against, x, at or {})
    leading = next(iter(curves.values()))

    ax = one_panel(ax, 7.6, 4.4)
    discrete = len(x) < _POINTS
    entries = draw_lines(ax, x, {name: curve.chance.mean(axis=0) for name, curve in curves.items()})
    if band:
        name = "95% interval" if len(fits) == 1 else f"95% interval, {next(iter(fits))}"
        interval = np.quantile(leading.chance, INTERVAL, axis=0)
        shade: dict[str, Any] = {"color": GREY, "alpha": 0.22, "linewidth": 0}
        entries[name] = (
            ax.bar(x, interval[1] - interval[0], 0.2 * np.diff(x).min(initial=1), interval[0], **shade)
            if discrete
            else ax.fill_between(x, *interval, **shade)
        )
    if discrete:
        ax.margins(x=0.12)
        ax.set_xticks(x, [literal(levels[int(code)] if levels else short(code), 14) for code in x])
    elif len(seen):
        counts, edges = np.histogram(seen, bin_edges(x[0], x[-1], 30, seen))
        ax.stairs(
            0.2 * counts / counts.max(initial=1), edges, fill=True, fc="white", ec=GREY, hatch="....", lw=0.8
        )
        entries["histogram of observed values"] = Patch(fc="white", ec=GREY, hatch="....")
        ax.set_xlim(x[0], x[-1])
    ax.set_ylim(0, 1.02)
    ax.grid(axis="y", color=PALE, linewidth=0.5)
    ax.set_axisbelow(True)
    _label(ax, inputs, against, leading.held)
    legend(ax, entries, key)
    return ax


def _positions(fit: FitLike, inputs: _Inputs, against: str, limits: tuple[float, float] | None) -> np.ndarray:
    seen = inputs.observed(against)
    if inputs.levels(against) or (limits is None and 0 < len(np.unique(seen)) <= 7):
        return np.unique(seen)
    if limits is not None:
        limits = checked_limits(limits, f"value of {against}")
    elif len(seen):
        low, high = np.quantile(seen, [0.01, 0.99])
        # Non-responders' changes may well lie beyond those that were seen.
        beyond = 0.2 * (high - low) * (against == "change")
        edges = bin_edges(low - beyond, high + beyond, 30)
        limits = edges[0], edges[-1]
    else:
        spreads = {
            label: fit.posterior.flat[:, parameter].mean()
            for group in inputs.spec.interest.groups
            for label, parameter in zip(
                group.labels, np.concatenate([b.sd for b in group.blocks]), strict=True
            )
        }
        if against not in spreads:
            raise MnarError(f"No value of {against} was observed on the rows at risk. Pass `limits`.")
        limits = -2.5 * spreads[against], 2.5 * spreads[against]
    return np.linspace(*limits, _POINTS)


def _label(ax: Axes, inputs: _Inputs, against: str, held: Mapping[str, float]) -> None:
    subject = inputs.subject
    meanings = {ref.name: f"group effect {ref.name}" for ref in inputs.refs if ref.effect}
    if inputs.looks_back:
        meanings["level"] = f"{subject} at the previous wave"
    if inputs.changes:
        meanings["change"] = f"change in {subject} since the previous wave"
    event = {"dropout": "of staying in", "present": "of answering the wave"}
    ax.set_xlabel(literal(meanings.get(against, against)))
    ax.set_ylabel(
        literal("probability " + event.get(str(inputs.submodel.event), f"that {subject} is observed"), 40)
    )
    settings = {
        name: levels[int(value)] if (levels := inputs.levels(name)) else short(value)
        for name, value in held.items()
    }
    if settings:
        ax.set_title(literal(settings_text(settings), 64), size="small")
