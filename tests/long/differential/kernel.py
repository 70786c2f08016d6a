"""The reference's compiled densities and Metropolis moves.

A particle's state is one vector: the number 1, the parameters on unbounded scales, numbers derived from them,
and the *nodes* (gaps and group effects). The density is a product of *factors*. A factor is one *row* of a
regression, or a few rows summed over the levels of a discrete gap.

At inverse temperature `beta` the target is ``prior * base^(1 - beta) * factors^beta``, where a node's base is a
simple distribution given its parents. So the target at 0 can be drawn from exactly.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

GAUSSIAN, STUDENT, SKEWNORMAL, GAMMA, BETA, POISSON, NEGATIVE_BINOMIAL, LOGIT, PROBIT, ORDINAL, NOMINAL = (
    range(11)
)
FIXED, NORMAL, HALF_NORMAL, GAMMA_PRIOR, CORRELATION = range(5)
AR1, EXCHANGEABLE, UNSTRUCTURED = range(3)
ALONE, EXP, EXPIT, KINK, INDICATORS = range(5)  # what the slots after a node's own hold
# What `log_density` does with the nodes' standardised residuals. Numba would compile it anew for each Python int.
CENTRED, RECORD, RESTORE = np.arange(3)
CONTINUOUS, UNBOUNDED_COUNT = 0, -1  # in place of a node's number of levels
MOST_PINS = 8  # rows that may each pull a node to a hump of its own; among more, no single row does


def _record(integers, reals="", slots=""):
    fields = [(name, "f8") for name in reals.split()] + [(name, "i4") for name in integers.split()]
    return np.dtype(fields + [(name, "u4") for name in slots.split()], align=True)


TERM = _record("", "weight", "a b c")
ROW = _record("family node", "value trials", "start middle end response constants")
FACTOR = _record("summed dirty", "power", "start end")
NODE = _record("companions levels row start end pins_start pins_end", "knot mean", "slot")
PRIOR = _record("kind", "first second")
DISTRIBUTION = _record("family scale shape constants")
COVARIANCE = _record("kind size scales correlations matrix", "eta")
MOVE = _record("slots_start slots_end start end noncentred repeats")


class Tables(NamedTuple):
    """A model as record arrays. ``start`` and ``end`` of a factor, node or move point into `lists`."""

    terms: np.ndarray
    rows: np.ndarray
    factors: np.ndarray
    nodes: np.ndarray
    priors: np.ndarray
    distributions: np.ndarray
    covariances: np.ndarray
    moves: np.ndarray
    lists: np.ndarray


# Nothing here allocates, and counting references to the arrays would cost more than the arithmetic.
compiled = numba.njit(cache=True, error_model="numpy", _nrt=False)
inlined = numba.njit(cache=True, error_model="numpy", _nrt=False, forceinline=True)


@inlined
def softplus(x):
    return x if x > 35 else math.log(1 + math.exp(x))


@compiled
def log_normal_cdf(x):
    if x < -30:
        return -0.5 * x * x - math.log(-x) - 0.5 * math.log(2 * math.pi)
    return math.log(0.5 * math.erfc(-x / math.sqrt(2)))


@inlined
def linear(terms, state, start, end):
    total, index = 0.0, np.uint64(start)
    while index < end:  # a `range` would be unrolled, at a loss on so few terms
        term = terms[index]
        total += (term.weight * state[term.a]) * (state[term.b] * state[term.c])
        index += np.uint64(1)
    return total


@inlined
def place(state, node, value):
    slot = node.slot
    state[slot] = value
    if node.companions == EXP:
        state[slot + 1] = math.exp(value)
    elif node.companions == EXPIT:
        state[slot + 1] = 1 / (1 + math.exp(-value))
    elif node.companions == KINK:
        state[slot + 1] = value - node.knot if value < node.knot else 0.0
        state[slot + 2] = value - node.knot if value > node.knot else 0.0
    elif node.companions == INDICATORS:
        state[slot + 1] = value == 1
        state[slot + 2] = value == 2


@inlined
def row_density(row, terms, state, eta):
    """Give a row's log density, up to a constant; gamma responses are logs, and beta responses logits."""
    y, family, at = row.value * state[row.response], row.family, row.constants
    if family == LOGIT:
        density = y * eta - row.trials * softplus(eta)
        if row.response and row.trials > 1:
            density -= math.lgamma(y + 1) + math.lgamma(row.trials - y + 1)
        return density
    scale, shape, constant = state[at], state[at + 1], state[at + 2]
    if family <= SKEWNORMAL:
        z = (y - eta) / scale
        if family == GAUSSIAN:
            return constant - 0.5 * z * z
        if family == STUDENT:
            return constant - 0.5 * (shape + 1) * math.log(1 + z * z / shape)
        return constant - 0.5 * z * z + log_normal_cdf(shape * z)
    if family == PROBIT:
        return log_normal_cdf(eta if y else -eta)
    if family == GAMMA:
        return constant + shape * (y - eta - math.exp(y - eta))
    if family == BETA:
        a, b = shape / (1 + math.exp(-eta)), shape / (1 + math.exp(eta))
        return constant + a * y - shape * softplus(y) - math.lgamma(a) - math.lgamma(b)
    if family == ORDINAL:
        cut = at + int(y)
        if y == 0:
            return -softplus(eta - state[cut])
        if y == row.trials:
            return -softplus(state[cut - 1] - eta)
        low, high = math.exp(state[cut - 1] - eta), math.exp(state[cut] - eta)
        return math.log((high - low) / ((1 + low) * (1 + high)))
    if family == NOMINAL:
        second = linear(terms, state, row.middle, row.end)
        chosen = 0.0 if y == 0 else eta if y == 1 else second
        return chosen - math.log(1 + math.exp(eta) + math.exp(second))
    factorial = math.lgamma(y + 1) if row.response else 0.0
    if family == POISSON:
        return y * eta - math.exp(eta) - factorial
    return (
        constant
        + math.lgamma(y + shape)
        - factorial
        + y * eta
        - (y + shape) * math.log(shape + math.exp(eta))
    )


@compiled
def derive(tables, state):
    """Fill in what follows from the parameters, and give the log prior's joint part, which is at most 0."""
    joint = 0.0
    for block in tables.covariances:
        size, matrix = block.size, block.matrix
        for i in range(size):
            for j in range(i + 1):
                if block.kind == UNSTRUCTURED:
                    entry = math.exp(state[block.scales + i] + state[block.scales + j])
                    if j < i:
                        entry *= math.tanh(state[block.correlations + i * (i - 1) // 2 + j])
                else:
                    entry = math.exp(2 * state[block.scales])
                    for _ in range(i - j if block.kind == AR1 or i == j else 1):
                        entry *= math.tanh(state[block.correlations])
                state[matrix + i * size + j] = state[matrix + j * size + i] = entry
        # Elimination leaves in each row its regression on the earlier ones, and then its log residual SD.
        for k in range(size):
            variance = state[matrix + k * size + k]
            if not variance > 0:
                return -math.inf
            for i in range(k + 1, size):
                slope = state[matrix + i * size + k] / variance
                for j in range(size):
                    state[matrix + i * size + j] -= slope * state[matrix + k * size + j]
                state[matrix + i * size + k] = slope
            state[matrix + k * size + k] = 0.5 * math.log(variance)
            if block.kind == UNSTRUCTURED:
                joint += (block.eta - 1) * (math.log(variance) - 2 * state[block.scales + k])
    for each in tables.distributions:
        if each.family == ORDINAL:
            if not state[each.shape] < state[each.shape + 1] < state[each.shape + 2]:
                return -math.inf
            continue
        scale, constant = math.exp(state[each.scale]), -state[each.scale]
        shape = state[each.shape] if each.family == SKEWNORMAL else math.exp(state[each.shape])
        if each.family == STUDENT:
            constant += math.lgamma(0.5 * (shape + 1)) - math.lgamma(0.5 * shape) - 0.5 * state[each.shape]
        elif each.family == BETA:
            scale, constant = 2 / math.sqrt(shape), math.lgamma(shape)
        elif each.family >= GAMMA:
            scale, constant = 1 / math.sqrt(shape), shape * state[each.shape] - math.lgamma(shape)
        state[each.constants], state[each.constants + 1], state[each.constants + 2] = scale, shape, constant
    return joint


@compiled
def log_prior(priors, state):
    """Give the independent priors' log density, Jacobians included."""
    total = 0.0
    for index in range(len(priors)):
        prior, value = priors[index], state[index + 1]
        if prior.kind == NORMAL:
            z = (value - prior.first) / prior.second
            total -= 0.5 * z * z
        elif prior.kind == HALF_NORMAL:
            total += value - 0.5 * math.exp(2 * value) / (prior.first * prior.first)
        elif prior.kind == GAMMA_PRIOR:
            total += prior.first * value - prior.second * math.exp(value)
        elif prior.kind == CORRELATION:
            total += 2 * value - 2 * softplus(2 * value)
    return total


@compiled
def log_density(tables, state, start, end, beta, residuals, mode):
    """Give the tempered log density of the factors ``lists[start:end]``.

    Unless `mode` is CENTRED it is the density of the continuous nodes' standardised `residuals`, which are
    either recorded from the state or restored to it.
    """
    terms, rows, lists = tables.terms, tables.rows, tables.lists
    total = 0.0
    for position in range(start, end):
        factor = tables.factors[lists[position]]
        if factor.summed >= 0:
            node, summed = tables.nodes[factor.summed], -math.inf
            for level in range(node.levels):
                place(state, node, float(level))
                joint = 0.0
                for member in range(factor.start, factor.end):
                    row = rows[lists[member]]
                    joint += row_density(row, terms, state, linear(terms, state, row.start, row.middle))
                if summed == -math.inf:
                    summed = joint
                elif joint > -math.inf:
                    summed += softplus(joint - summed)
            total += beta * factor.power * summed
            continue
        row = rows[lists[factor.start]]
        eta = linear(terms, state, row.start, row.middle)
        if row.node >= 0:
            node = tables.nodes[row.node]
            if node.levels == CONTINUOUS:
                scale = state[row.constants]
                if mode == RESTORE:
                    place(state, node, eta + scale * residuals[row.node])
                z = (state[node.slot] - eta) / scale
                if mode == RECORD:
                    residuals[row.node] = z
                log_scale = -state[row.constants + 2] if row.family == GAUSSIAN else math.log(scale)
                total -= (1 - beta) * (0.5 * z * z + log_scale)
                if mode != CENTRED:
                    total += log_scale
            elif node.levels == UNBOUNDED_COUNT:
                total -= (1 - beta) * state[node.slot] / node.mean
        if beta > 0:
            total += beta * factor.power * row_density(row, terms, state, eta)
    return total


@compiled
def random_below(count):
    return int(np.random.random() * count)


@compiled
def two_others(count, own):
    first, second = random_below(count - 1), random_below(count - 2)
    second += second >= first
    return first + (first >= own), second + (second >= own)


@compiled
def accepted(log_ratio):
    return log_ratio > 0 or np.random.random() < math.exp(log_ratio)


@compiled
def move_parameters(tables, states, own, beta, steps, acceptances, work):
    """Make differential-evolution moves, holding the nodes or else their standardised residuals."""
    state, trial, residuals, lists = states[own], work[0], work[1], tables.lists
    for index in range(len(tables.moves)):
        move = tables.moves[index]
        record, restore = (RECORD, RESTORE) if move.noncentred else (CENTRED, CENTRED)
        current = derive(tables, state) + log_prior(tables.priors, state)
        current += log_density(tables, state, move.start, move.end, beta, residuals, record)
        for _ in range(move.repeats):
            for slot in range(len(state)):
                trial[slot] = state[slot]
            first, second = two_others(len(states), own)
            start, end, choice = move.slots_start, move.slots_end, np.random.random()
            step = steps[index] * math.exp(2 * np.random.random() - 1)
            if choice < 0.15:  # one coordinate alone, which frees a particle from a tail
                start += random_below(end - start)
                end, step = start + 1, 2 * np.random.random()
            elif choice < 0.25:  # the whole difference, which leads from one mode to another
                step = 1.0
            for position in range(start, end):
                slot = lists[position]
                trial[slot] += step * (states[first, slot] - states[second, slot])
            proposed = derive(tables, trial) + log_prior(tables.priors, trial)
            if proposed > -math.inf:
                proposed += log_density(tables, trial, move.start, move.end, beta, residuals, restore)
            if accepted(proposed - current):
                current = proposed
                for slot in range(len(state)):
                    state[slot] = trial[slot]
                if choice >= 0.25:
                    acceptances[index] += 1 / (0.75 * move.repeats * len(states))


@compiled
def find_humps(tables, state, node, centres, widths):
    """List the values at which a node fits its own row or another exactly, without regard to where it is."""
    terms, row = tables.terms, tables.rows[node.row]
    centre, scale = linear(terms, state, row.start, row.middle), state[row.constants]
    centres[0], widths[0], count = centre, 0.8 * scale, 1
    for position in range(node.pins_start, node.pins_end):
        row = tables.rows[tables.lists[position]]
        place(state, node, centre - scale)
        left = linear(terms, state, row.start, row.middle)
        place(state, node, centre + scale)
        right = linear(terms, state, row.start, row.middle)
        place(state, node, centre)
        middle = linear(terms, state, row.start, row.middle)
        # The row's residual is a t^2 + b t + c at centre + t scale.
        a, b, c = 0.5 * (left + right) - middle, 0.5 * (right - left), middle - row.value
        slope = math.sqrt(b * b - 4 * a * c)
        if slope > state[row.constants]:  # otherwise the hump is no narrower than the node's own
            q = -0.5 * (b + math.copysign(slope, b))
            for root in (c / q, q / a):
                if abs(root) < 100:
                    centres[count], widths[count] = (
                        centre + root * scale,
                        scale * state[row.constants] / slope,
                    )
                    count += 1
    return count


@compiled
def cauchy_mixture(value, centres, widths, count):
    total = 0.0
    for index in range(count):
        z = (value - centres[index]) / widths[index]
        total += 1 / (widths[index] * (1 + z * z))
    return total


@compiled
def move_nodes(tables, states, own, beta, work):
    """Give each node a jump that can reach any of its humps, and a step."""
    state, residuals, centres, widths = states[own], work[1], work[2], work[3]
    for node in tables.nodes:
        if node.start == node.end:  # it is summed out
            continue
        value = state[node.slot]
        current = log_density(tables, state, node.start, node.end, beta, residuals, CENTRED)
        for attempt in range(2):
            correction = 0.0
            if node.levels == UNBOUNDED_COUNT:
                length = 1 + random_below(int(node.mean * math.exp(4 * np.random.random() - 2.5)) + 1)
                proposal = value + (length if np.random.random() < 0.5 else -length)
                if proposal < 0:
                    continue
            elif node.levels != CONTINUOUS:
                proposal = float(random_below(node.levels))
            elif attempt == 0:
                count = find_humps(tables, state, node, centres, widths)
                hump = random_below(count)
                proposal = centres[hump] + widths[hump] * math.tan(math.pi * (np.random.random() - 0.5))
                correction = math.log(
                    cauchy_mixture(value, centres, widths, count)
                    / cauchy_mixture(proposal, centres, widths, count)
                )
            else:
                first, second = two_others(len(states), own)
                spread = states[first, node.slot] - states[second, node.slot]
                proposal = value + spread * math.exp(1 - 2.5 * np.random.random())
            place(state, node, proposal)
            proposed = log_density(tables, state, node.start, node.end, beta, residuals, CENTRED)
            if accepted(proposed - current + correction):
                value, current = proposal, proposed
        place(state, node, value)


@compiled
def sweep(tables, states, beta, steps, acceptances, work, seed):
    """Move every particle once; `states` is particles by slots, and `work` is four rows of scratch space."""
    np.random.seed(seed)
    for own in range(len(states)):
        move_parameters(tables, states, own, beta, steps, acceptances, work)
        move_nodes(tables, states, own, beta, work)


@compiled
def start_particles(tables, states, residuals, joint):
    """Complete states from their parameters, discrete nodes and `residuals`; note the prior's `joint` part."""
    whole = tables.moves[0]
    for own in range(len(states)):
        state = states[own]
        joint[own] = derive(tables, state)
        for node in tables.nodes:
            place(state, node, state[node.slot])
        log_density(tables, state, whole.start, whole.end, 0.0, residuals[own], RESTORE)


@compiled
def log_ratios(tables, states, work, ratios):
    """Give each particle's derivative of the log target with respect to `beta`."""
    whole = tables.moves[0]
    for own in range(len(states)):
        ratios[own] = log_density(tables, states[own], whole.start, whole.end, 1.0, work[1], CENTRED)
        ratios[own] -= log_density(tables, states[own], whole.start, whole.end, 0.0, work[1], CENTRED)
