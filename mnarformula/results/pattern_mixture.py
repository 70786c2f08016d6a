"""Pattern mixtures: how the responses after drop-out depart from their MAR distribution.

The strategies are those of Carpenter, Roger and Kenward (2013), on the linear predictor's scale.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.results.conditional_means import code_of
from mnarformula.results.copy_reference import effect_change, person_groups
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows, reading
from mnarformula.results.forward import draw_rows
from mnarformula.results.latent_draws import bare, chunks, random_stream, sliced, states
from mnarformula.results.residuals import Pattern, group_by_pattern
from mnarformula.spec.build import Built
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.types import GroupEffects, Predictor, Spec

# The draws among which a response is ranked, if its family has no location to move.
_RANKS = 64


@dataclass(frozen=True, eq=False)
class Departure:
    """A pattern-mixture assumption, laid out on the rows of the people whom it touches.

    Attributes
    ----------
    rows : ndarray of int
        All those people's rows of the model of interest.
    after, shift : ndarray
        For each of `rows`: whether it comes after drop-out, and its shift.
    reference : mapping of str to float
        The reference column and its code; empty under the strategy ``"mar"``.
    """

    spec: Spec
    strategy: str
    rows: np.ndarray
    after: np.ndarray
    shift: np.ndarray
    reference: Mapping[str, float]

    @property
    def people(self) -> np.ndarray:
        """The people whom it touches."""
        return np.unique(self.spec.panel.person[self.rows])

    @cached_property
    def _patterns(self) -> list[Pattern]:
        return list(group_by_pattern(self.spec.panel, self.rows, ~self.after))

    @cached_property
    def _groups(self) -> list[GroupEffects]:
        return person_groups(self.spec)

    @property
    def needs_unknowns(self) -> bool:
        """Whether `offsets` reads imputed values or group effects."""
        submodel, parts, refs = self.spec.interest, self._arm_parts(), set[Ref]()
        if self.strategy == "copy":
            if self._groups and not submodel.family.normal:
                return True
            refs = {ref for group in self._groups for term in group.terms for ref in term.refs}
            if submodel.log_sigma is not None:
                parts.append(submodel.log_sigma)
        gaps = has_gaps(self.spec, refs | inputs(parts), self.rows)
        return any(part.groups for part in parts) or bool(gaps.any())

    def _arm_parts(self) -> list[Predictor]:
        return [reading(each, name) for name in self.reference for each in self.spec.interest.predictors]

    def offsets(
        self, state: State, rng: np.random.Generator, settings: Mapping[str, float] | None = None
    ) -> list[np.ndarray]:
        """Give what the assumption adds to each predictor on `rows`, with covariates at any `settings`."""
        own = Rows(self.spec, state, self.rows, settings or {})
        if not self.reference:
            return [np.broadcast_to(self.shift, own.shape) for _ in self.spec.interest.predictors]
        other = replace(own, settings={**own.settings, **self.reference})
        gaps = [other.predictor(part) - own.predictor(part) for part in self._arm_parts()]
        if self.strategy == "copy":
            if self._groups:
                actual = Rows(self.spec, state, self.rows)
                gaps[0] += effect_change(actual, self._groups, self._patterns, gaps[0], rng)
            return [gap + self.shift for gap in gaps]
        if self.strategy == "increments":
            person = self.spec.panel.person[self.rows]
            last = np.maximum.accumulate(np.where(self.after, 0, np.arange(len(person))))
            seen = (person[last] == person) & ~self.after[last]
            gaps = [gap - gap[:, last] * seen for gap in gaps]
        return [gap * self.after + self.shift for gap in gaps]

    def moves(
        self, state: State, rng: np.random.Generator, settings: Mapping[str, float]
    ) -> list[np.ndarray]:
        """Give how far each row after drop-out is expected to move, given the person's history."""
        offsets, submodel = self.offsets(state, rng, settings), self.spec.interest
        if self.strategy == "copy" and submodel.residuals is not None:
            # Moving the earlier means changes the residuals there, and so what they predict.
            sigma = Rows(self.spec, state, self.rows).aux(submodel)["sigma"]
            scaled = offsets[0] / sigma
            for pattern in self._patterns:
                whiten, carry, _ = pattern.factors(submodel, state.parameters)
                scaled[:, pattern.unknown] -= scaled[:, pattern.known] @ (whiten @ carry)
            offsets = [scaled * sigma]
        return [offset[:, self.after] for offset in offsets]

    def apply(self, state: State, rng: np.random.Generator) -> State:
        """Replace the responses after drop-out in a finished MAR state, so that nothing accumulates."""
        submodel, view = self.spec.interest, Rows(self.spec, state, self.rows)
        offsets = self.offsets(state, rng)
        if looks_back(self.spec) or self.spec.auxiliaries:
            # Later values were drawn given these, so fresh draws would break the link with them.
            moves = [offset[:, self.after] for offset in offsets]
            drawn = moved_responses(Rows(self.spec, state, self.rows[self.after]), moves, rng)
        else:
            eta = [own + offset for own, offset in zip(view.eta(submodel), offsets, strict=True)]
            drawn = draw_rows(view, submodel, rng, ~self.after, eta)
        values = np.array(state.values[submodel.response])
        values[:, self.spec.panel.variables[submodel.response].slot[self.rows[self.after]]] = drawn
        return replace(state, values={**state.values, submodel.response: values})


def looks_back(spec: Spec) -> bool:
    """Whether the model of interest reads an earlier response."""
    return any(ref.name == spec.interest.response and ref.lag for ref in inputs(spec.interest.all_predictors))


def moved_responses(view: Rows, offsets: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Move each drawn response to the same place in its distribution once the predictors have moved."""
    submodel = view.spec.interest
    if submodel.family.support == "real" or submodel.family.logged:
        return _moved_responses(view, offsets, rng)
    return np.concatenate(
        [
            _moved_responses(
                replace(view, state=sliced(view.state, part)), [each[part] for each in offsets], rng
            )
            for part in chunks(view.shape[0], len(view.rows) * _RANKS)
        ]
    )


def _moved_responses(view: Rows, offsets: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    submodel = view.spec.interest
    family, eta, aux = submodel.family, view.eta(submodel), view.aux(submodel)
    moved = [own + offset for own, offset in zip(eta, offsets, strict=True)]
    line = submodel.to_line(view.response(submodel))
    if (family.support == "real" and family.equivariant) or family.logged:
        return submodel.to_raw(line + family.anchor(moved, aux)[0] - family.anchor(eta, aux)[0])
    # Its rank among further draws is uniform, so the moved draw of that rank has the right distribution.
    rank, ties = np.zeros((2, *view.shape), int)
    for _ in range(_RANKS - 1):
        other = submodel.to_line(submodel.to_raw(family.draw(rng, eta, aux)))
        rank, ties = rank + (other < line), ties + (other == line)
    candidates = np.stack([family.draw(rng, moved, aux) for _ in range(_RANKS)], axis=-1)
    candidates.sort(axis=-1)
    place = rank + rng.integers(ties + 1)
    return submodel.to_raw(np.take_along_axis(candidates, place[..., None], axis=-1)[..., 0])


def departure_of(
    spec: Spec, mixture: PatternMixture | None, people: np.ndarray | None = None
) -> Departure | None:
    """Lay out an assumption for some people (or all); None if it changes nothing."""
    if mixture is None:
        return None
    panel, rows = spec.panel, own_rows(spec, spec.interest)
    after = panel.after_dropout(spec.interest.response)[rows]
    shift = np.zeros(len(rows))
    if isinstance(mixture.shift, Mapping):
        for name, by_level in mixture.shift.items():
            for level, size in by_level.items():
                shift[panel.read(Ref(name), rows) == code_of(spec, name, level)] = size
    else:
        shift += mixture.shift
    touched, reference = shift != 0, {}
    if mixture.strategy != "mar" and mixture.reference is not None:
        name, level = mixture.reference
        reference = {name: code_of(spec, name, level)}
        _check_strategy(spec, mixture.strategy, name)
        touched |= panel.read(Ref(name), rows) != reference[name]
    chosen = panel.person[rows[touched & after]]
    kept = np.isin(panel.person[rows], chosen if people is None else np.intersect1d(chosen, people))
    if not kept.any():
        return None
    if reference:
        copied = rows[kept & (after | (mixture.strategy != "jump"))]
        for predictor in spec.interest.predictors:
            predictor.aliases.check(Rows(spec, bare(np.zeros((1, 0))), copied, reference).read)
    return Departure(spec, mixture.strategy, rows[kept], after[kept], (shift * after)[kept], reference)


def moves_responses(built: Built) -> bool:
    """Whether a pattern mixture takes any response away from MAR."""
    return departure_of(built.spec, built.pattern_mixture) is not None


def _check_strategy(spec: Spec, strategy: str, name: str) -> None:
    submodel = spec.interest
    obstacle = None
    if submodel.log_sigma is not None and any(ref.name == name for ref in submodel.log_sigma.refs):
        obstacle = f"the formula for sigma holds {name!r}, and all arms must share one covariance"
    elif looks_back(spec):
        obstacle = "the model of interest holds an earlier response; use `residuals` for that dependence"
    elif strategy == "copy" and len(submodel.predictors) > 1 and person_groups(spec):
        obstacle = "a categorical response has person effects"
    if obstacle:
        raise MnarError(f"The strategy {strategy!r} cannot be used when {obstacle}. A `shift` still can.")


def completed_states(
    built: Built, posterior: Posterior, draws: np.ndarray, purpose: str, people: np.ndarray | None = None
) -> Iterator[State]:
    """Yield what `states` does, with the model's pattern mixture applied if it has one."""
    departure = departure_of(built.spec, built.pattern_mixture, people)
    rng = random_stream(posterior.seed, f"{purpose} after drop-out")
    for state in states(built.spec, posterior, draws, purpose, people):
        yield state if departure is None else departure.apply(state, rng)
