"""Pattern mixtures: how the responses after an event, such as drop-out, depart from their MAR distribution.

The strategies are those of Carpenter, Roger and Kenward (2013), on the linear predictor's scale. Where the
family allows, each MAR imputation is moved and not drawn again, so that assumptions differ by no new noise.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mnarformula.engine.conditional.cache import cache_for
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.results.conditional_means import code_of, is_additive
from mnarformula.results.copy_reference import effect_change, person_groups
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows, terms_with
from mnarformula.results.forward import draw_rows
from mnarformula.results.latent_draws import chunks, parameters_only, random_stream, sliced, states
from mnarformula.results.residuals import Pattern, conditional_factors, group_by_pattern
from mnarformula.spec.build import Built
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.pattern_mixture import shift_members, shift_multiples, uncertain_shifts
from mnarformula.spec.types import GroupEffects, Predictor, Spec, SubModel
from mnarformula.trials.events import NEED_REFERENCE, STRATEGIES
from mnarformula.trials.reference_based import mean_offsets, spliced_covariance

# The draws among which a response is ranked, if its family has no location to move.
_RANKS = 64
# The most draws times rows of imputations that the cells of a grid share.
_MOST_SHARED = 2**22


def has_location(submodel: SubModel) -> bool:
    """Whether adding to the predictor adds the same to the response, on the family's line."""
    return is_additive(submodel) or submodel.family.logged


@dataclass(frozen=True, eq=False)
class Departure:
    """A pattern-mixture assumption, laid out on the rows of the people whom it touches.

    Attributes
    ----------
    rows : ndarray of int
        All those people's rows of the model of interest. The other arrays have an entry for each.
    strategy, after, withheld : ndarray
        As in `Events`.
    conditioned : ndarray of bool
        Whether the person's observed responses say something else of their missing ones than under MAR.
    changed : ndarray of bool
        Whether the response differs from its MAR imputation.
    shift : ndarray
        The sum of the shifts that are known.
    uncertain : mapping of int to ndarray
        For each shift with a prior, its place among the parameters, and how many times it is added.
    reference : mapping of str to float
        The reference column and its code, if a strategy needs one.
    """

    spec: Spec
    rows: np.ndarray
    strategy: np.ndarray
    after: np.ndarray
    withheld: np.ndarray
    conditioned: np.ndarray
    changed: np.ndarray
    shift: np.ndarray
    uncertain: Mapping[int, np.ndarray]
    reference: Mapping[str, float]

    @property
    def people(self) -> np.ndarray:
        """The people whom it touches."""
        return np.unique(self.spec.panel.person[self.rows])

    @property
    def at_random(self) -> Departure:
        """MAR, laid out on the same rows, so that it uses the same random numbers."""
        return replace(
            self,
            strategy=np.full(len(self.rows), "mar"),
            withheld=np.full(len(self.rows), np.nan),
            conditioned=np.zeros(len(self.rows), dtype=bool),
            shift=np.zeros(len(self.rows)),
            uncertain={},
            reference={},
        )

    @property
    def in_replicates(self) -> Departure:
        """The same for new data, in which the withheld responses are drawn like the missing ones."""
        return replace(self, withheld=np.full(len(self.rows), np.nan))

    @cached_property
    def _is_withheld(self) -> np.ndarray:
        return ~np.isnan(self.withheld)

    @cached_property
    def _in_fit(self) -> np.ndarray:
        return ~np.isnan(self.spec.panel.read(Ref(self.spec.interest.response), self.rows))

    def _patterns_given(self, known: np.ndarray) -> list[Pattern]:
        """Group the `conditioned` people by all that decides their covariance and what is known of them."""
        number = np.argmax(self.strategy[:, None] == np.array(STRATEGIES), axis=1)
        kinds = self.conditioned * (1 + 2 * number + self.after)
        patterns = group_by_pattern(
            Rows(self.spec, parameters_only(np.zeros((1, 0))), self.rows), known, kinds
        )
        return [pattern for pattern in patterns if self.conditioned[pattern.rows[0, 0]]]

    @cached_property
    def _patterns(self) -> list[Pattern]:
        return self._patterns_given(self._in_fit | self._is_withheld)

    @cached_property
    def _groups(self) -> list[GroupEffects]:
        return person_groups(self.spec)

    @cached_property
    def reads_responses(self) -> bool:
        """Whether the expected moves depend on the observed responses, and not only on when they were seen."""
        return bool(
            self._is_withheld.any()
            or (self.conditioned.any() and _reference_arm(self.spec, self.reference) >= 0)
        )

    @property
    def needs_unknowns(self) -> bool:
        """Whether `moves` reads imputed values or group effects."""
        submodel, parts, refs = self.spec.interest, self._arm_parts(), set[Ref]()
        if self.conditioned.any():
            if self._groups and not submodel.family.normal:
                return True
            refs = {ref for group in self._groups for term in group.terms for ref in term.refs}
            if submodel.log_sigma is not None:
                parts.append(submodel.log_sigma)
        if self.reads_responses:
            parts += submodel.predictors
        if (self.strategy == "lmcf").any():
            refs |= inputs(submodel.predictors)
        gaps = has_gaps(self.spec, refs | inputs(parts), self.rows)
        return any(part.groups for part in parts) or bool(gaps.any())

    def _arm_parts(self) -> list[Predictor]:
        return [terms_with(each, name) for name in self.reference for each in self.spec.interest.predictors]

    def _shifts(self, state: State) -> np.ndarray:
        """Give the total shift, as draws by rows; one draw if all are alike."""
        return self.shift[None] + sum(
            state.parameters[:, [place]] * times for place, times in self.uncertain.items()
        )

    def _offsets(
        self, state: State, rng: np.random.Generator, settings: Mapping[str, float]
    ) -> list[np.ndarray]:
        """Give what the strategies add to each predictor on `rows`, with some covariates at `settings`."""
        submodel, own = self.spec.interest, Rows(self.spec, state, self.rows, settings)
        other, zeros = replace(own, settings={**settings, **self.reference}), np.zeros(own.shape)
        gaps = [other.predictor(part) - own.predictor(part) for part in self._arm_parts()]
        carries, person = (self.strategy == "lmcf").any(), self.spec.panel.person[self.rows]
        offsets = [
            mean_offsets(self.strategy, self.after, person, gap, own.common(each) if carries else zeros)
            for each, gap in zip(submodel.predictors, gaps or [zeros] * len(submodel.predictors), strict=True)
        ]
        if self._groups and self._patterns:
            actual, excess = Rows(self.spec, state, self.rows), offsets[0]
            if self._is_withheld.any():
                restored = self._with_responses(state, self._is_withheld, self.withheld[self._is_withheld])
                if has_location(submodel):
                    excess = excess - self._surprises(actual)
                actual = replace(actual, state=restored)
            offsets[0] = offsets[0] + effect_change(
                actual, self._groups, self._patterns, offsets[0], excess, rng
            )
        return offsets

    def _surprises(self, view: Rows, expected: np.ndarray | None = None) -> np.ndarray:
        """Give each withheld response less its `expected` value, by default its MAR imputation; 0 elsewhere."""
        submodel = self.spec.interest
        expected = submodel.to_line(view.response(submodel)) if expected is None else expected
        return np.where(self._is_withheld, submodel.to_line(self.withheld) - expected, 0.0)

    def moves(
        self, state: State, rng: np.random.Generator, settings: Mapping[str, float], realised: bool = False
    ) -> list[np.ndarray]:
        """Give how far each `changed` row is expected to move, given the person's observed responses.

        If `realised`, give instead how far this state's own imputation moves.
        """
        moves = self._strategy_moves(state, rng, settings, realised)
        return [(move + self._shifts(state))[:, self.changed] for move in moves]

    def _strategy_moves(
        self, state: State, rng: np.random.Generator, settings: Mapping[str, float], realised: bool
    ) -> list[np.ndarray]:
        submodel, view = self.spec.interest, Rows(self.spec, state, self.rows)
        offsets = self._offsets(state, rng, settings)
        if submodel.residuals is not None and self._patterns:
            return [self._correlated_moves(view, offsets[0], realised)]
        if self._is_withheld.any() and has_location(submodel):
            surprises = self._surprises(view, None if realised else view.eta(submodel)[0])
            return [np.where(self._is_withheld, surprises, offsets[0])]
        return offsets

    def _correlated_moves(self, view: Rows, offsets: np.ndarray, realised: bool) -> np.ndarray:
        """Condition on the observed responses under the strategy's mean and covariance, in units of sigma."""
        submodel, parameters = self.spec.interest, view.state.parameters
        aux = view.aux(submodel)
        offsets, at_random, observed = offsets / aux["sigma"], np.zeros(view.shape), np.zeros(view.shape)
        # Otherwise the residuals' own part is the same under MAR, and cancels.
        if realised or self.reads_responses:
            eta = view.eta(submodel)[0]
            at_random = (submodel.to_line(view.response(submodel)) - eta) / aux["sigma"]
            observed = np.where(self._is_withheld, self._surprises(view, eta) / aux["sigma"], at_random)
        moved = observed.copy()
        for pattern in self._patterns:
            own = pattern.correlation(submodel, parameters)
            count, covariance = pattern.known.shape[1], self._covariance(pattern, own, parameters)
            whiten, carry, spread = conditional_factors(covariance, count)
            white = (observed - offsets)[:, pattern.known] @ whiten
            moved[:, pattern.unknown] = offsets[:, pattern.unknown] + white @ carry
            if not realised:
                continue
            if covariance is not own:
                whiten, carry, own_spread = conditional_factors(own, count)
            own_white = at_random[:, pattern.known] @ whiten
            # What the observed rows leave unexplained of the MAR imputation is independent of them.
            noise = at_random[:, pattern.unknown] - own_white @ carry
            if covariance is not own:
                noise = noise @ np.linalg.solve(own_spread, spread)
            if "nu" in aux:
                new, old = (aux["nu"] + np.square(each).sum(axis=-1) for each in (white, own_white))
                noise *= np.sqrt(new / old)[..., None]
            moved[:, pattern.unknown] += noise
        if self.reads_responses and not realised:
            for pattern in self._patterns_given(self._in_fit):
                whiten, carry, _ = pattern.factors(submodel, parameters)
                at_random[:, pattern.unknown] = at_random[:, pattern.known] @ (whiten @ carry)
        return np.where(self.conditioned, moved - at_random, offsets) * aux["sigma"]

    def _covariance(self, pattern: Pattern, own: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Give the strategy's covariance, in units of the own arm's sigmas; `own` itself if it is that."""
        submodel, arm, rows = self.spec.interest, _reference_arm(self.spec, self.reference), pattern.rows[0]
        strategy = self.strategy[rows[0]]
        if submodel.residuals is None or arm in (-1, pattern.arm) or strategy not in NEED_REFERENCE:
            return own
        theirs, ours = (
            parameters[:, submodel.residuals.covariances[each].sd[pattern.waves]]
            for each in (arm, pattern.arm)
        )
        scales = (theirs / ours)[:, None]
        reference = replace(pattern, arm=arm).correlation(submodel, parameters) * scales * scales.mT
        return spliced_covariance(own, reference, ~self.after[rows] & (strategy != "copy"))

    def apply(self, state: State, rng: np.random.Generator) -> State:
        """Change the responses of a finished MAR state."""
        submodel = self.spec.interest
        if has_location(submodel):
            return self.shifted(self.under_strategies(state, rng))
        view, moves = Rows(self.spec, state, self.rows[self.changed]), self.moves(state, rng, {})
        if looks_back(self.spec) or self.spec.auxiliaries:
            # Later values were drawn given these, so fresh draws would break the link with them.
            drawn = moved_responses(view, moves, rng)
        else:
            eta = [own + move for own, move in zip(view.eta(submodel), moves, strict=True)]
            drawn = draw_rows(view, submodel, rng, eta=eta)
        return self._with_responses(state, self.changed, drawn)

    def under_strategies(self, state: State, rng: np.random.Generator) -> State:
        """Do the first half of `apply`, for a family that `has_location`."""
        if (self.strategy == "mar").all():
            return state
        return self._moved(state, self._strategy_moves(state, rng, {}, realised=True)[0])

    def shifted(self, state: State) -> State:
        """Do the second half."""
        return self._moved(state, self._shifts(state))

    def _moved(self, state: State, moves: np.ndarray) -> State:
        submodel, where = self.spec.interest, self.changed & moves.any(axis=0)
        line = submodel.to_line(Rows(self.spec, state, self.rows[where]).response(submodel))
        return self._with_responses(state, where, submodel.to_raw(line + moves[:, where]))

    def _with_responses(self, state: State, where: np.ndarray, responses: np.ndarray) -> State:
        """Set the responses on some of `rows`, except that a withheld one takes the value that was observed."""
        name = self.spec.interest.response
        values, slots = np.array(state.values[name]), self.spec.panel.variables[name].slot[self.rows[where]]
        values[:, slots] = np.where(self._is_withheld[where], self.withheld[where], responses)
        return replace(state, values={**state.values, name: values})


def _reference_arm(spec: Spec, reference: Mapping[str, float]) -> int:
    """Find which residual covariance is the reference's; -1 if that is each person's own."""
    residuals = spec.interest.residuals
    if residuals is None or residuals.by is None or residuals.by not in reference:
        return -1
    return residuals.codes.index(reference[residuals.by])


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
        return submodel.to_raw(
            line + family.location_and_scale(moved, aux)[0] - family.location_and_scale(eta, aux)[0]
        )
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
    panel, events, rows = spec.panel, spec.events, own_rows(spec, spec.interest)
    assert events is not None
    multiples, members = shift_multiples(spec, mixture)[rows], shift_members(spec, mixture)
    uncertain = {
        spec.position[label]: multiples * members.pop(label)[rows] for label in uncertain_shifts(spec)
    }
    shift = (
        multiples
        * (events.shift + sum(mixture.shifts[label] * each for label, each in members.items()))[rows]
    )

    def people_with(mask: np.ndarray) -> np.ndarray:
        return np.isin(panel.person[rows], panel.person[rows[mask]])

    after, withheld = events.after[rows], events.withheld[rows]
    strategy = np.where(people_with(after), events.strategy[rows], "mar")
    for name in STRATEGIES[1:]:
        if name == mixture.strategy or (strategy == name).any():
            _check_strategy(spec, name, mixture)
    departs, reference = strategy == "lmcf", {}
    if mixture.reference is not None and (borrows := np.isin(strategy, NEED_REFERENCE)).any():
        name, level = mixture.reference
        reference = {name: code_of(spec, name, level)}
        departs |= borrows & people_with(after & (panel.read(Ref(name), rows) != reference[name]))
        copied = rows[departs & borrows & (after | (strategy != "jump"))]
        for predictor in spec.interest.predictors:
            predictor.aliases.check(Rows(spec, parameters_only(np.zeros((1, 0))), copied, reference).read)
    other_covariance = np.isin(strategy, NEED_REFERENCE) & (_reference_arm(spec, reference) >= 0)
    conditioned = people_with(~np.isnan(withheld)) | (departs & ((strategy == "copy") | other_covariance))
    unseen = np.isnan(panel.read(Ref(spec.interest.response), rows))
    changed = (unseen & (conditioned | (departs & after))) | np.any([shift, *uncertain.values()], axis=0)

    kept = people_with(changed) & (True if people is None else np.isin(panel.person[rows], people))
    if not kept.any():
        return None
    return Departure(
        spec,
        rows[kept],
        strategy[kept],
        after[kept],
        withheld[kept],
        conditioned[kept],
        changed[kept],
        shift[kept],
        {place: times[kept] for place, times in uncertain.items()},
        reference,
    )


def moves_responses(built: Built) -> bool:
    """Whether a pattern mixture takes any response away from MAR."""
    return departure_of(built.spec, built.pattern_mixture) is not None


def _check_strategy(spec: Spec, strategy: str, mixture: PatternMixture) -> None:
    submodel, events = spec.interest, spec.events
    assert events is not None
    name = mixture.reference[0] if mixture.reference is not None and strategy in NEED_REFERENCE else None
    withholds = not np.isnan(events.withheld[events.strategy == strategy]).all()
    obstacle = None
    if submodel.log_sigma is not None and any(ref.name == name for ref in submodel.log_sigma.refs):
        obstacle = f"the formula for sigma holds {name!r}; without Residuals(by=), all arms must share one covariance"
    elif looks_back(spec):
        obstacle = "the model of interest holds an earlier response; use `residuals` for that dependence"
    elif (strategy == "copy" or withholds) and len(submodel.predictors) > 1 and person_groups(spec):
        obstacle = "a categorical response has person effects"
    elif name is not None and submodel.residuals and submodel.residuals.by == name and person_groups(spec):
        obstacle = "there are person effects as well as a covariance for each arm"
    elif withholds and any(
        spec.panel.variables[each.response].varies_by == "row" for each in spec.auxiliaries
    ):
        obstacle = "a repeated auxiliary variable would tell the fit of the responses after an event"
    if obstacle:
        raise MnarError(f"The strategy {strategy!r} cannot be used when {obstacle}. A `shift` still can.")


def completed_states(
    built: Built, posterior: Posterior, draws: np.ndarray, purpose: str, people: np.ndarray | None = None
) -> Iterator[State]:
    """Yield what `states` does, with the model's pattern mixture applied if it has one."""
    spec = built.spec
    departure, run = (
        departure_of(spec, built.pattern_mixture, people),
        states(spec, posterior, draws, purpose, people),
    )
    rng = random_stream(posterior.seed, f"{purpose} after drop-out")
    if departure is None:
        yield from run
    elif has_location(spec.interest) and len(draws) * len(spec.panel.person) <= _MOST_SHARED:
        # The cells of a grid share their spec and their posterior, and differ only in the shifts.
        kept = cache_for(spec, posterior)
        key = (purpose, draws.tobytes(), None if people is None else people.tobytes())
        if kept.get("unshifted", (None,))[0] != key:
            unshifted = [departure.under_strategies(state, rng) for state in run]
            kept["unshifted"] = key, unshifted
        yield from map(departure.shifted, kept["unshifted"][1])
    else:
        yield from (departure.apply(state, rng) for state in run)


def with_shifts_of(spec: Spec, fitted: Spec, posterior: Posterior) -> Posterior:
    """Suit the posterior of `fitted` to a `spec` that lacks or fixes some of the shifts that had priors."""
    if not fitted.shifts:
        return posterior
    places = [fitted.position[label] for label in spec.position]
    values, modes = posterior.values[..., places], posterior.modes[..., places]
    for label in set(spec.shifts) - set(uncertain_shifts(spec)):
        values[..., spec.position[label]] = modes[..., spec.position[label]] = spec.parameter(label).prior
    return replace(posterior, values=values, modes=modes)


def shift_means(spec: Spec, mixture: PatternMixture, posterior: Posterior) -> dict[str, float]:
    """Give each shift's value, or its mean if it has a prior."""
    return mixture.shifts | {
        label: float(posterior.flat[:, spec.position[label]].mean()) for label in uncertain_shifts(spec)
    }
