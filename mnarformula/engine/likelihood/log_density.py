"""A joint model's log density as one program, with nodes that adapt."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mnarformula.engine.autodiff.arrays import join, total
from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape, Vector
from mnarformula.engine.likelihood.block import Block
from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.elimination import table_sizes
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.predictors import BlockValues, follows_parameters
from mnarformula.engine.likelihood.reparameterisation import Reparameterisation
from mnarformula.engine.quadrature.backward_sampling import Trace
from mnarformula.engine.quadrature.plan import CLOSED, INPUT, NODES, Plan, bundles, units, widened
from mnarformula.engine.quadrature.rules import Placement, Rule
from mnarformula.formula.refs import Values

# A block's workspace should stay in the processor's cache.
BLOCK_ENTRIES = 40_000
EFFECT_TAIL = 0.1


class Target:
    """The log posterior in standardised coordinates, or the log likelihood in the model's own.

    A target never changes. Moving its nodes gives a new one, which shares its tape.

    Parameters
    ----------
    weights : ndarray
        How many times each person counts.
    near : ndarray or Placement
        The start of a point (the rest is 0) at which the first nodes are placed, or the placement of an earlier target.
    coordinates : Coordinates, optional
        If given, a point is the free parameters' coordinates and then the standardised inputs, and the prior is
        included. Otherwise it is all the parameters and then the inputs' own values.
    drawing : bool
        Whether to keep what is needed to draw the integrated unknowns.
    tempered : bool
        Whether `placed` may raise the likelihood to a power.

    Attributes
    ----------
    tilt : ndarray
        A linear term that stands for the small difference between this rule and a finer one.
    first_cost : int
        What its program cost before any refinement.
    unit : ndarray
        For each person, the set of people with whom they are integrated.
    unit_weights : ndarray
        How many times each of those sets counts.
    """

    def __init__(
        self,
        factors: Factors,
        plan: Plan,
        weights: np.ndarray,
        near: np.ndarray | Placement,
        coordinates: Coordinates | None = None,
        drawing: bool = False,
        tempered: bool = False,
    ):
        self.factors, self.plan, self.weights, self.coordinates = factors, plan, weights, coordinates
        self.input_ids = np.flatnonzero(plan.mode == INPUT)
        self.n_parameters = len(factors.spec.parameters) if coordinates is None else coordinates.free.size
        self.size = self.n_parameters + self.input_ids.size
        self.tilt = np.zeros(self.size)
        self.unit, self.unit_of_unknown = units(factors, (plan.mode == NODES) | (plan.mode == CLOSED))
        self.unit_weights = np.bincount(self.unit, weights) / np.bincount(self.unit)
        self.rule = Rule(
            plan, (plan.mode == NODES) & np.append(self.unit_weights > 0, False)[self.unit_of_unknown]
        )
        self.start = np.zeros(self.size)
        if not isinstance(near, Placement):
            self.start[: near.size] = near
        self.placement = near if isinstance(near, Placement) else self._first_placement(self.start)
        self._nodes, log_weights = self.rule.nodes(self.placement)

        tape = Tape(self.size)
        reparameterised, log_density = self._first_section(tape.inputs)
        self._natural = tape.keep(join([reparameterised.parameters, *reparameterised.values.values()]))
        tape.close_section(log_density)
        self._power = tape.constant(1.0)
        self.blocks: list[Block] = []
        self.traces: list[Trace] = []
        bundle = bundles(factors, plan.mode)
        self.scopes = widened(plan.scopes(factors), bundle)
        for own, members in self._partition():
            reader = BlockValues(tape, factors, self.rule, self._nodes, reparameterised, members)
            block = Block(
                tape, reader, plan, own, self.scopes[own], bundle[own], self._power if tempered else 1.0
            )
            if drawing:
                self.traces.append(Trace(tape, block))
            tape.close_section(
                sum(total(part * _uniform(weights[people])) for part, people in block.summands)
            )
            self.blocks.append(block)
        self.program = Program(tape)
        self.first_cost = self.program.cost
        self.program = self._program_with(self._nodes, log_weights, 1.0)

    def _first_section(self, point: Values) -> tuple[Reparameterisation, Values]:
        own, inputs = point[: self.n_parameters], point[self.n_parameters :]
        if self.coordinates is None:
            return Reparameterisation(self.factors, self.plan, own, inputs), 0.0
        parameters, log_jacobian = self.coordinates.parameters(own)
        reparameterised = Reparameterisation(
            self.factors, self.plan, parameters, inputs, self.coordinates.unbounded
        )
        return reparameterised, log_jacobian + reparameterised.log_density + self.coordinates.log_prior(
            reparameterised.parameters
        )

    def _first_placement(self, point: np.ndarray) -> Placement:
        """Put missing values where their sub-models expect them, and effects at their approximate posterior."""
        predictive, is_effect = self.predictive(point)[0], self.factors.unknowns.is_effect
        return replace(
            predictive,
            centre=np.where(is_effect, 0.0, predictive.centre),
            spread=np.where(is_effect, 1.0, predictive.spread),
        )

    def predictive(self, point: np.ndarray) -> tuple[Placement, np.ndarray]:
        """Place each unknown's nodes by its own sub-model or prior alone, whatever else is known of it.

        Also give unknowns by two: the least and the greatest observed value of its variable, on the scale of its
        nodes; NaN for effects.
        """
        factors, size = self.factors, self.factors.unknowns.size
        centre, spread, tail = np.zeros(size), np.ones(size), np.full(size, EFFECT_TAIL)
        levels, largest, observed = np.zeros(size, bool), np.full(size, np.nan), np.full((size, 2), np.nan)
        reparameterised = self._first_section(point)[0]
        for submodel, span in factors.span.items():
            missing = factors.response[span] >= 0
            ids, support = factors.response[span][missing], submodel.family.support
            tail[ids], levels[ids] = max(0.6 * submodel.family.tail, 0.01), support == "levels"
            if submodel not in reparameterised.cells:
                continue
            seen = submodel.to_line(factors.panel.variables[submodel.response].values)
            observed[ids] = np.fmin.reduce(seen), np.fmax.reduce(seen)
            location, scale = reparameterised.cells[submodel]
            if follows_parameters(factors, self.rule, submodel):
                observed[ids] = (observed[ids] - location[:, None]) / scale[:, None]
            else:
                centre[ids], spread[ids] = location, scale
            if support == "count":
                largest[ids] = (
                    np.inf if submodel.trials is None else submodel.trials[factors.row[span][missing]]
                )
                spread[ids] = np.maximum(spread[ids], 1.0)
        for group, (_, update) in reparameterised.effects.items():
            for column, ids in enumerate(factors.unknowns.effects[group].ids):
                centre[ids] = -update.pull[column]
                spread[ids] = np.sqrt(sum(np.square(row[column]) for row in update.lower[column:]))
        count = np.where(levels, self.plan.count, 1)[:, None]
        chances = (np.arange(count.max(initial=1)) < count) / count
        return Placement(centre, spread, tail, levels, chances, largest), observed

    def entries(self, plan: Plan) -> np.ndarray:
        """Count each unit's table entries under a plan that differs from this one only in its numbers of nodes."""
        person, sizes = self.factors.person, table_sizes(self.scopes, plan.axis_sizes()[0])
        return np.bincount(self.unit[person], sizes * (self.weights[person] > 0), self.unit.max() + 1)

    def _partition(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Give each block's factors, and its unknowns that have nodes."""
        own = np.flatnonzero(self.weights[self.factors.person] > 0)
        unit, sizes = self.unit[self.factors.person[own]], self.entries(self.plan)
        size = max(BLOCK_ENTRIES, sizes.sum() / 200)
        block = ((np.cumsum(sizes) - sizes) * max(round(sizes.sum() / size), 1) // (sizes.sum() + 1)).astype(
            int
        )
        of_factor, of_member = block[unit], block[self.unit_of_unknown[self.rule.members]]
        for number in np.unique(of_factor):
            yield own[of_factor == number], self.rule.members[of_member == number]

    def _program_with(self, nodes: np.ndarray, log_weights: np.ndarray, power: float) -> Program:
        changes: list[tuple[Vector, np.ndarray | float]] = [(self._power, power)]
        for block in self.blocks:
            changes.append((block.reader.weights[0], log_weights[block.reader.weights[1]]))
            changes += [(constant, nodes[places]) for constant, places in block.reader.assigned]
        return self.program.with_constants(changes)

    def placed(
        self,
        placement: Placement,
        rng: np.random.Generator | None = None,
        counts: np.ndarray | None = None,
        power: float = 1.0,
    ) -> "Target":
        """Give the same density with its nodes elsewhere, and no tilt; see `Rule.nodes`."""
        target = copy.copy(self)
        target.placement, target.tilt = placement, np.zeros(self.size)
        target._nodes, log_weights = self.rule.nodes(placement, rng, counts)
        target.program = self._program_with(target._nodes, log_weights, power)
        return target

    def tilted(self, tilt: np.ndarray) -> "Target":
        """Give the same density with another `tilt`."""
        target = copy.copy(self)
        target.tilt = tilt
        return target

    def with_plan(
        self,
        plan: Plan,
        weights: np.ndarray | None = None,
        placement: Placement | None = None,
        drawing: bool = False,
        tempered: bool = False,
    ) -> "Target":
        """Build the same density with other numbers of nodes, for everyone or for the people with `weights`."""
        weights, placement = self.weights if weights is None else weights, placement or self.placement
        target = Target(self.factors, plan, weights, placement, self.coordinates, drawing, tempered)
        target.start, target.first_cost = self.start, self.first_cost
        return target

    def adapted(self, points: np.ndarray, tolerance: float = 0.15, rounds: int = 8) -> "Target":
        """Move the nodes to the unknowns' posteriors at `points`, until they move by less than `tolerance` SDs."""
        target = self
        for _ in range(rounds if self.rule.adapts(self.placement) else 0):
            posterior = sum(target.node_posterior(point)[0] for point in points)
            before = target.placement
            target = target.placed(self.rule.adapted(before, target._nodes, np.asarray(posterior)))
            if before.distance(target.placement) < tolerance:
                break
        return target

    def node_posterior(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each node's posterior probability, times the people for whom it stands; and `by_unit` there."""
        posterior, likelihood = np.zeros(self.rule.axis_size.sum()), np.zeros(self.weights.size)
        for number in self.program.blocks(point, adjoints=True):
            reader = self.blocks[number].reader
            posterior[reader.weights[1]] = self.program.read_adjoint(reader.log_weights)
            self._add_likelihood(number, likelihood)
        return np.where(np.isfinite(posterior), posterior, 0.0), np.bincount(self.unit, likelihood)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Give the log density at each row of `points`; minus infinity where it is undefined."""
        values = self.program.values(points) + points @ self.tilt
        return np.where(np.isfinite(values), values, -np.inf)

    def gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the log density and its gradient at each row of `points`."""
        values, gradients = self.program.gradients(points)
        return values + points @ self.tilt, gradients + self.tilt

    def natural(self, points: np.ndarray, inputs: bool = True) -> np.ndarray:
        """Give all the parameters, and then the inputs' own values, at each row of `points`."""
        wanted = self._natural if inputs else self._natural[: len(self.factors.spec.parameters)]
        return self.program.first_section(points, wanted)

    def by_person(self, point: np.ndarray) -> np.ndarray:
        """Give each person's log likelihood; that of people who are integrated together goes to one of them."""
        result = np.zeros(self.weights.size)
        for number in self.program.blocks(point):
            self._add_likelihood(number, result)
        return result

    def by_unit(self, points: np.ndarray) -> np.ndarray:
        """Give points by units: the log likelihood of each set of people who are integrated together."""
        return np.array([np.bincount(self.unit, self.by_person(point)) for point in points])

    def _add_likelihood(self, block: int, by_person: np.ndarray) -> None:
        for part, people in self.blocks[block].summands:
            np.add.at(by_person, people, self.program.read(part))


def _uniform(weights: np.ndarray) -> np.ndarray | float:
    return 1.0 if (weights == 1).all() else weights
