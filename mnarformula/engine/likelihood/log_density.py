"""A joint model's log density as one program, with nodes that adapt."""

from collections.abc import Iterator

import numpy as np

from mnarformula.engine.autodiff.arrays import join, total
from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape
from mnarformula.engine.likelihood.block import Block
from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.elimination import table_sizes
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.predictors import Reader, follows_parameters
from mnarformula.engine.likelihood.reparameterisation import Anchors
from mnarformula.engine.quadrature.backward_sampling import Trace
from mnarformula.engine.quadrature.plan import CLOSED, INPUT, NODES, Plan, bundles, finer_plan, units, widened
from mnarformula.engine.quadrature.rules import Rule, Shapes
from mnarformula.formula.refs import Values

# A block's workspace should stay in the processor's cache.
BLOCK_ENTRIES = 40_000
EFFECT_TAIL = 0.1


class Target:
    """The log posterior in standardised coordinates, or the log likelihood in the model's own.

    Parameters
    ----------
    weights : ndarray
        How many times each person counts.
    near : ndarray or Shapes
        The start of a point (the rest is 0) at which the first nodes are placed, or the shapes of an earlier target.
    coordinates : Coordinates, optional
        If given, a point is the free parameters' coordinates and then the standardised inputs, and the prior is
        included. Otherwise it is all the parameters and then the inputs' own values.
    drawing : bool
        Whether to keep what is needed to draw the integrated unknowns.

    Attributes
    ----------
    tilt : ndarray
        A linear term that stands for the small difference between this rule and a finer one.
    first_cost : int
        What its program cost before any refinement.
    unit : ndarray
        For each person, the set of people with whom they are integrated.
    """

    def __init__(
        self,
        factors: Factors,
        plan: Plan,
        weights: np.ndarray,
        near: np.ndarray | Shapes,
        coordinates: Coordinates | None = None,
        drawing: bool = False,
    ):
        self.factors, self.plan, self.weights, self.coordinates = factors, plan, weights, coordinates
        self.input_ids = np.flatnonzero(plan.mode == INPUT)
        self.n_parameters = len(factors.spec.parameters) if coordinates is None else coordinates.free.size
        self.size = self.n_parameters + self.input_ids.size
        self._finer: Target | None = None
        self.tilt = np.zeros(self.size)
        self.unit, self.unit_of_unknown = units(factors, (plan.mode == NODES) | (plan.mode == CLOSED))
        counted = np.bincount(self.unit, weights) > 0
        self.rule = Rule(plan, (plan.mode == NODES) & np.append(counted, False)[self.unit_of_unknown])
        self.start = np.zeros(self.size)
        if not isinstance(near, Shapes):
            self.start[: near.size] = near
        self.shapes = near if isinstance(near, Shapes) else self._first_shapes(self.start)
        self._nodes, log_weights = self.rule.nodes(self.shapes)

        tape = Tape(self.size)
        anchors, log_density = self._first_section(tape.inputs)
        self._natural = tape.keep(join([anchors.parameters, *anchors.values.values()]))
        tape.close_section(log_density)
        self.blocks: list[Block] = []
        self.traces: list[Trace] = []
        bundle = bundles(factors, plan.mode)
        self._scopes = widened(plan.scopes(factors), bundle)
        for own, members in self._partition():
            reader = Reader(tape, factors, self.rule, self._nodes, anchors, members)
            block = Block(tape, reader, plan, own, self._scopes[own], bundle[own])
            if drawing:
                self.traces.append(Trace(tape, block))
            tape.close_section(
                sum(total(part * _uniform(weights[people])) for part, people in block.summands)
            )
            self.blocks.append(block)
        self.program = Program(tape)
        self.first_cost = self.program.cost
        self.assign(self._nodes, log_weights)

    def _first_section(self, point: Values) -> tuple[Anchors, Values]:
        own, inputs = point[: self.n_parameters], point[self.n_parameters :]
        if self.coordinates is None:
            return Anchors(self.factors, self.plan, own, inputs), 0.0
        parameters, log_jacobian = self.coordinates.parameters(own)
        anchors = Anchors(self.factors, self.plan, parameters, inputs, self.coordinates.unbounded)
        return anchors, log_jacobian + anchors.log_density + self.coordinates.log_prior(anchors.parameters)

    def _first_shapes(self, point: np.ndarray) -> Shapes:
        factors, size = self.factors, self.factors.unknowns.size
        centre, spread, tail = np.zeros(size), np.ones(size), np.full(size, EFFECT_TAIL)
        levels, largest, anchors = np.zeros(size, bool), np.full(size, np.nan), self._first_section(point)[0]
        least_spread, centre_range = np.zeros(size), np.tile([[-np.inf], [np.inf]], size)
        for submodel, span in factors.span.items():
            missing = factors.response[span] >= 0
            ids, support = factors.response[span][missing], submodel.family.support
            tail[ids], levels[ids] = max(0.6 * submodel.family.tail, 0.01), support == "levels"
            if submodel in anchors.cells and not follows_parameters(factors, self.rule, submodel):
                centre[ids], spread[ids] = anchors.cells[submodel]
            if support == "count":
                largest[ids] = (
                    np.inf if submodel.trials is None else submodel.trials[factors.row[span][missing]]
                )
                spread[ids], least_spread[ids] = np.maximum(spread[ids], 1.0), 1.0
        wide = self.plan.humped
        least_spread[wide] = np.maximum(least_spread[wide], 0.6 * spread[wide])
        centre_range[:, wide] = (centre - spread)[wide], (centre + spread)[wide]
        count = np.where(levels, self.plan.count, 1)[:, None]
        chances = (np.arange(count.max(initial=1)) < count) / count
        return Shapes(centre, spread, tail, levels, chances, largest, least_spread, centre_range)

    def entries(self, plan: Plan) -> np.ndarray:
        """Count each unit's table entries under a plan that differs from this one only in its numbers of nodes."""
        person, sizes = self.factors.person, table_sizes(self._scopes, plan.axis_sizes()[0])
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

    def assign(self, nodes: np.ndarray, log_weights: np.ndarray) -> None:
        """Put nodes and weights, laid out as by `Rule.nodes`, into the program."""
        self._nodes = nodes
        for block in self.blocks:
            self.program.assign(block.reader.weights[0], log_weights[block.reader.weights[1]])
            for constant, places in block.reader.assigned:
                self.program.assign(constant, nodes[places])

    def with_plan(self, plan: Plan, drawing: bool = False) -> "Target":
        """Build the same density with other numbers of nodes."""
        target = Target(self.factors, plan, self.weights, self.shapes, self.coordinates, drawing)
        target.start, target.first_cost = self.start, self.first_cost
        return target

    def finer(self) -> "Target":
        """Give the same density with about half as many nodes again on every axis, placed as these are."""
        if self._finer is None:
            self._finer = self.with_plan(finer_plan(self.factors, self.plan))
        elif self._finer.shapes is not self.shapes:
            self._finer.use_shapes(self.shapes)
        return self._finer

    def use_shapes(self, shapes: Shapes, rng: np.random.Generator | None = None) -> None:
        """Place the nodes anew; see `Rule.nodes`."""
        self.shapes = shapes
        self.assign(*self.rule.nodes(shapes, rng))

    def node_posterior(self, points: np.ndarray) -> np.ndarray:
        """Sum each node's posterior probability over `points`, and over the people for whom it stands."""
        posterior = np.zeros(self.rule.axis_size.sum())
        for point in points:
            for number in self.program.blocks(point, adjoints=True):
                reader = self.blocks[number].reader
                posterior[reader.weights[1]] += np.nan_to_num(self.program.read_adjoint(reader.log_weights))
        return posterior

    def lumpiest(self, point: np.ndarray) -> np.ndarray:
        """Give, for each person, the largest probability that any one node of a continuous unknown has."""
        owner, chances = self.rule.owner, self.node_posterior(point[None])[self.rule.axis_node]
        chances /= np.bincount(owner, chances)[owner] + 1e-300
        smooth = ~self.factors.unknowns.discrete[owner] & ~self.rule.scattered
        largest = np.zeros(self.unit.max() + 1)
        np.maximum.at(largest, self.unit_of_unknown[owner[smooth]], chances[smooth])
        return largest[self.unit]

    def adapt(self, points: np.ndarray, tolerance: float = 0.15, rounds: int = 8) -> float:
        """Move the nodes to the unknowns' posteriors at `points`, and say how far they moved at first."""
        moves = [0.0]
        for _ in range(rounds if self.rule.adapts(self.shapes) else 0):
            shapes, moved = self.rule.adapted(self.shapes, self._nodes, self.node_posterior(points))
            self.use_shapes(shapes)
            moves.append(moved)
            if moved < tolerance:
                break
        return max(moves)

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
            for part, people in self.blocks[number].summands:
                np.add.at(result, people, self.program.read(part))
        return result


def _uniform(weights: np.ndarray) -> np.ndarray | float:
    return 1.0 if (weights == 1).all() else weights
