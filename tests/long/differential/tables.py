"""Turn a case into the tables that the reference's kernel reads.

A linear form is a dict from a sorted tuple of slots to a weight: the sum of weight times the slots' product.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tests.long.differential import kernel
from tests.long.differential.case import INTERCEPT, LEVELS, LKJ_ETA, THRESHOLDS, Reading, on_line

FAMILIES = {
    "gaussian": kernel.GAUSSIAN,
    "lognormal": kernel.GAUSSIAN,
    "t": kernel.STUDENT,
    "skewnormal": kernel.SKEWNORMAL,
    "gamma": kernel.GAMMA,
    "beta": kernel.BETA,
    "poisson": kernel.POISSON,
    "negativebinomial": kernel.NEGATIVE_BINOMIAL,
    "bernoulli": kernel.LOGIT,
    "binomial": kernel.LOGIT,
    "cumulative": kernel.ORDINAL,
    "categorical": kernel.NOMINAL,
}
SHAPES = {"t": "nu", "skewnormal": "alpha", "gamma": "alpha", "negativebinomial": "alpha", "beta": "kappa"}
COMPANIONS = {
    "lognormal": kernel.EXP,
    "gamma": kernel.EXP,
    "beta": kernel.EXPIT,
    "categorical": kernel.INDICATORS,
}
RESIDUALS = {"ar1": kernel.AR1, "cs": kernel.EXCHANGEABLE, "unstructured": kernel.UNSTRUCTURED}
FEW_ROWS = 12  # a block with no more rows is so cheap that it is moved several times as often


@dataclass(eq=False)
class Node:
    slot: int
    companions: int = kernel.ALONE
    levels: int = kernel.CONTINUOUS
    knot: float = 0.0
    mean: float = 1.0

    @property
    def slots(self):
        return range(
            self.slot, self.slot + {kernel.ALONE: 1, kernel.EXP: 2, kernel.EXPIT: 2}.get(self.companions, 3)
        )


@dataclass(eq=False)
class Row:
    block: str
    family: int
    predictors: list
    response: float | Node
    constants: int = 0
    trials: float = 1.0
    dirty: bool = False  # whether heavy tails could explain it away, in a mode of their own

    @property
    def node(self):
        return self.response if isinstance(self.response, Node) else None

    @property
    def reads(self):
        return {slot for form in self.predictors for slots in form for slot in slots}


@dataclass
class Target:
    """A posterior as the kernel sees it.

    The parameter ``labels[i]`` is in slot ``i + 1`` of a state of `size` slots. `uncentre` (labels by labels)
    takes the sampled coordinates to those whose intercepts are uncentred.
    """

    tables: kernel.Tables
    labels: list
    size: int
    uncentre: np.ndarray


def times(first, second):
    return add(*({tuple(sorted(a + b)): u * v} for a, u in first.items() for b, v in second.items()))


def add(*forms):
    total = defaultdict(float)
    for form in forms:
        for slots, weight in form.items():
            total[slots] += weight
    return {slots: weight for slots, weight in total.items() if weight}


def form_of(response):
    return {(response.slot,): 1.0} if isinstance(response, Node) else {(): response}


def target_of(case):
    builder = _Builder(case)
    for submodel in case.submodels:
        builder.add_submodel(submodel)
    return Target(builder.tables(), builder.labels, builder.size, builder.uncentre)


class _Builder:
    def __init__(self, case):
        self.case, self.labels = case, list(case.priors)
        self.slot = {label: place + 1 for place, label in enumerate(self.labels)}
        self.size = len(self.labels) + 1
        self.uncentre = np.eye(len(self.labels))
        self.rows, self.distributions, self.covariances, self.few_groups = [], [], [], []
        self.gaps = {}  # by variable and row
        self.sources = {slot: {slot} for slot in self.slot.values()}  # the parameters behind each slot

    def allocate(self, count, sources=()):
        first, self.size = self.size, self.size + count
        behind = {parameter for slot in sources for parameter in self.sources.get(slot, ())}
        self.sources |= dict.fromkeys(range(first, self.size), behind)
        return first

    def distribution(self, family, scale=0, shape=0):
        constants = self.allocate(3, [scale, shape])
        self.distributions.append({"family": family, "scale": scale, "shape": shape, "constants": constants})
        return constants

    def covariance(self, kind, size, scales, correlations):
        """Give, for each of `size` correlated normals, its constants and its slopes on the earlier ones."""
        scales, correlations = ([self.slot[label] for label in each] for each in (scales, correlations))
        assert all((np.diff(each) == 1).all() for each in (scales, correlations))
        matrix = self.allocate(size * size, scales + correlations)
        self.covariances.append(
            {"kind": kind, "size": size, "scales": scales[0], "correlations": correlations[0]}
            | {"matrix": matrix, "eta": LKJ_ETA}
        )
        starts = [matrix + row * size for row in range(size)]
        return [
            (self.distribution(kernel.GAUSSIAN, start + row), range(start, start + row))
            for row, start in enumerate(starts)
        ]

    def add_correlated(self, block, conditionals, responses, means):
        residuals = [
            add(form_of(y), times(mean, {(): -1.0})) for y, mean in zip(responses, means, strict=True)
        ]
        for (constants, slopes), response, mean in zip(conditionals, responses, means, strict=True):
            earlier = [times({(slope,): 1.0}, residuals[j]) for j, slope in enumerate(slopes)]
            self.rows.append(Row(block, kernel.GAUSSIAN, [add(mean, *earlier)], response, constants))

    def read(self, reading, row):
        row -= reading.lag
        if reading.variable in self.case.person_level:
            row -= row % self.case.waves
        node = self.gaps.get((reading.variable, row))
        if node is None:
            return {(): float(reading.of(self.case.variables[reading.variable][row]))}
        raw = int(node.companions in (kernel.EXP, kernel.EXPIT))
        offset = {"raw": raw, "log": 0, "level": reading.at, "below": 1, "above": 2}[reading.view]
        return {(node.slot + offset,): 1.0}

    def column(self, column, row):
        forms = []
        for weight, readings in column.products:
            forms.append({(): weight})
            for reading in readings:
                forms[-1] = times(forms[-1], self.read(reading, row))
        return add(*forms)

    def response(self, submodel, row, trials):
        values = self.case.variables[submodel.response]
        if not np.isnan(values[row]):
            return float(on_line(submodel.family, values[row]))
        node = Node(0, COMPANIONS.get(submodel.family, kernel.ALONE))
        family = FAMILIES[submodel.family]
        if family in (kernel.POISSON, kernel.NEGATIVE_BINOMIAL):
            node.levels, node.mean = kernel.UNBOUNDED_COUNT, np.nanmean(values) + 1
        elif family >= kernel.LOGIT:
            node.levels = len(LEVELS) if family == kernel.NOMINAL else int(trials) + 1
        for column in (column for each in self.case.submodels for column in each.columns):
            reading = column.products[0][1][0]
            if reading.variable == submodel.response and reading.view == "below":
                node.companions, node.knot = kernel.KINK, reading.at
        node.slot = self.allocate(len(node.slots))
        self.gaps[submodel.response, row] = node
        return node

    def predictor_parts(self, submodel, coefficients):
        """Give each coefficient's part of the predictor, as a form for each row."""
        parts = {}
        intercept = next((label for label, column in coefficients.items() if column is INTERCEPT), None)
        for label, column in coefficients.items():
            centre = 0.0
            if submodel.role == "interest" and intercept not in (None, label):
                centre = float(np.nanmean(column.values(self.case.variables)))
                self.uncentre[self.slot[intercept] - 1, self.slot[label] - 1] = -centre
            parts[label] = [
                times({(self.slot[label],): 1.0}, add(self.column(column, row), {(): -centre}))
                for row in submodel.rows
            ]
        return parts

    def add_groups(self, submodel, parts):
        """Add the group effects to `parts`, centred hierarchically: a node takes in what its group shares.

        Moves that hold these nodes then complement those that hold their residuals, so funnels mix. Groups
        are nested, and the coarsest comes first, so that its nodes are in turn taken in by the finer ones.
        """
        for group, slope in reversed(submodel.groups.items()):
            index = self.case.variables[group][submodel.rows].astype(int)
            scales, correlation = submodel.group_labels(group)
            nodes = [[Node(self.allocate(1)) for _ in scales] for _ in range(index.max() + 1)]
            slope_means = []
            if slope:
                conditionals = self.covariance(kernel.UNSTRUCTURED, 2, scales, correlation)
                slope_means = [{(self.slot[slope],): 1.0}]
                # Of this coefficient's part, only the centring stays.
                centring = (
                    self.uncentre[self.slot["Intercept"] - 1, self.slot[slope] - 1]
                    if "Intercept" in parts
                    else 0
                )
                parts[slope] = [times(slope_means[0], {(): centring})] * len(index)
            else:
                conditionals = [(self.distribution(kernel.GAUSSIAN, self.slot[scales[0]]), ())]
            first = np.unique(index, return_index=True)[1]
            shared = [
                parts.pop(label)
                for label, forms in list(parts.items())
                if all(form == forms[first[g]] for form, g in zip(forms, index, strict=True))
            ]
            for own, row in zip(nodes, first, strict=True):
                means = [add(*(forms[row] for forms in shared)), *slope_means]
                self.add_correlated(submodel.prefix + group, conditionals, own, means)
            parts[f"1|{group}"] = [form_of(nodes[g][0]) for g in index]
            if slope:
                parts[f"{slope}|{group}"] = [
                    times(form_of(nodes[g][1]), self.read(Reading(slope), row))
                    for g, row in zip(index, submodel.rows, strict=True)
                ]
            if len(nodes) <= FEW_ROWS:
                self.few_groups += [node.slot for own in nodes for node in own]

    def add_submodel(self, submodel):
        predictors = [self.predictor_parts(submodel, each) for each in submodel.coefficients()]
        self.add_groups(submodel, predictors[0])
        forms = [[add(*row) for row in zip(*parts.values(), strict=True)] for parts in predictors]
        trials = np.full(len(submodel.rows), THRESHOLDS if submodel.family == "cumulative" else 1)
        if submodel.family == "binomial":
            trials = self.case.variables["trials"]
        responses = [self.response(submodel, *each) for each in zip(submodel.rows, trials, strict=True)]
        waves = self.case.waves
        if submodel.residuals != "independent":
            conditionals = self.covariance(
                RESIDUALS[submodel.residuals], waves, *submodel.residual_labels(waves)
            )
            for start in range(0, len(responses), waves):
                person = slice(start, start + waves)
                self.add_correlated("y", conditionals, responses[person], forms[0][person])
            return
        family, constants = kernel.PROBIT if submodel.probit else FAMILIES[submodel.family], 0
        scale, shape = (
            self.slot.get(f"{submodel.prefix}{name}", 0) for name in ("sigma", SHAPES.get(submodel.family))
        )
        if family == kernel.ORDINAL:
            constants = self.slot["threshold[0]"]
            self.distribution(family, shape=constants)
        elif scale or shape:
            constants = self.distribution(family, scale, shape)
        for row, response, count, *each in zip(submodel.rows, responses, trials, *forms, strict=True):
            dirty = family == kernel.STUDENT and row in self.case.dirty and not isinstance(response, Node)
            self.rows.append(Row(submodel.response, family, each, response, constants, count, dirty))

    def needed_rows(self):
        """Leave out each node that nothing observed depends on, since it integrates to 1."""
        kept, read = [], set()
        for row in reversed(self.rows):
            if row.node is None or read.intersection(row.node.slots):
                kept.append(row)
                read |= row.reads
        return kept[::-1]

    def parameters_of(self, row):
        constants = range(row.constants, row.constants + THRESHOLDS) if row.constants else ()
        return {parameter for slot in (*row.reads, *constants) for parameter in self.sources.get(slot, ())}

    def tables(self):
        rows, lists = self.needed_rows(), []

        def listed(items, prefix=""):
            lists.extend(items)
            return {f"{prefix}start": len(lists) - len(items), f"{prefix}end": len(lists)}

        owners = [number for number, row in enumerate(rows) if row.node]
        reads = [row.reads for row in rows]
        readers = {
            owner: [number for number, read in enumerate(reads) if read.intersection(rows[owner].node.slots)]
            for owner in owners
        }
        # Sum over a discrete gap where that involves no other, so that it cannot pin the parameters to a mode.
        summed, taken = {}, set()
        for owner in owners:
            if rows[owner].node.levels > 0 and not any(rows[n].node or n in taken for n in readers[owner]):
                summed[owner] = [owner, *readers[owner]]
                taken.update(summed[owner])
        members = [[number] for number in range(len(rows)) if number not in taken] + list(summed.values())
        factor_of = {number: factor for factor, each in enumerate(members) for number in each}
        factors = [
            listed(each)
            | {"summed": owners.index(each[0]) if each[0] in summed else -1}
            | {"dirty": any(rows[number].dirty for number in each), "power": 1.0}
            for each in members
        ]

        def factors_of(numbers):
            return listed(sorted({factor_of[number] for number in numbers}))

        nodes = []
        for owner in owners:
            pins = [
                number
                for number in readers[owner]
                if rows[number].family <= kernel.SKEWNORMAL and not rows[number].node and number not in taken
            ]
            nodes.append(
                vars(rows[owner].node)
                | {"row": owner}
                | factors_of([] if owner in summed else [owner, *readers[owner]])
                | listed(pins if len(pins) <= kernel.MOST_PINS else [], "pins_")
            )

        terms, records = [], []
        for number, row in enumerate(rows):
            bounds = [len(terms)]
            for form in row.predictors:
                for slots, weight in form.items():
                    terms.append(
                        dict(zip("abc", slots + (0,) * (3 - len(slots)), strict=True), weight=weight)
                    )
                bounds.append(len(terms))
            records.append(
                {"family": row.family, "constants": row.constants, "trials": row.trials}
                | {"start": bounds[0], "middle": bounds[1], "end": bounds[-1]}
                | {"node": owners.index(number) if row.node else -1}
                | ({"value": 1.0, "response": row.node.slot} if row.node else {"value": row.response})
            )

        continuous = {rows[owner].block for owner in owners if rows[owner].node.levels == kernel.CONTINUOUS}
        moves = [
            listed(slots, "slots_") | factors_of(numbers) | {"noncentred": noncentred, "repeats": repeats}
            for slots, numbers, noncentred, repeats in self.moves(rows, continuous)
        ]
        priors = [_prior_record(label, self.case.priors[label]) for label in self.labels]
        return kernel.Tables(
            _array(terms, kernel.TERM),
            _array(records, kernel.ROW),
            _array(factors, kernel.FACTOR),
            _array(nodes, kernel.NODE),
            _array(priors, kernel.PRIOR),
            _array(self.distributions, kernel.DISTRIBUTION),
            _array(self.covariances, kernel.COVARIANCE),
            _array(moves, kernel.MOVE),
            np.array(lists, dtype=np.uint32),
        )

    def moves(self, rows, continuous):
        """Give each move's slots, rows, whether it is non-centred, and repeats. The first moves everything."""
        free = [self.slot[label] for label in self.labels if not isinstance(self.case.priors[label], float)]
        everything, used = range(len(rows)), [self.parameters_of(row) for row in rows]
        yield free, everything, True, max(3, len(free) // 2)
        blocks = defaultdict(list)
        for slot in free:
            blocks[frozenset(row.block for row, each in zip(rows, used, strict=True) if slot in each)].append(
                slot
            )
        for names, slots in blocks.items():
            numbers = [number for number, row in enumerate(rows) if row.block in names]
            yield slots, numbers, False, len(slots) * (3 if len(numbers) <= FEW_ROWS else 1)
            if names & continuous:
                yield slots, _with_descendants(rows, names), True, max(2, len(slots) // 2)
        if self.few_groups and self.case.interest.family == "cumulative":
            # Thresholds cannot be centred hierarchically, so they move along with the effects.
            yield free + self.few_groups, everything, False, len(free)


def _with_descendants(rows, blocks):
    """Give the rows of some blocks, and those that change when the blocks' nodes follow their parameters."""
    numbers, moved = [], set()
    for number, row in enumerate(rows):
        if row.block in blocks or moved & row.reads:
            numbers.append(number)
            moved.update(row.node.slots if row.node else ())
    return numbers


def _prior_record(label, prior):
    if isinstance(prior, float):
        return {"kind": kernel.FIXED, "first": np.log(prior) if label.endswith(("sigma", "nu")) else prior}
    name, arguments = prior
    if name in ("Uniform", "LKJCorr"):  # flat where the matrix is positive definite, before LKJ's joint part
        return {"kind": kernel.CORRELATION}
    kind = {"Normal": kernel.NORMAL, "HalfNormal": kernel.HALF_NORMAL, "Gamma": kernel.GAMMA_PRIOR}[name]
    return {"kind": kind} | dict(zip(("first", "second"), arguments.values(), strict=False))


def _array(records, dtype):
    array = np.zeros(len(records), dtype)
    for name in dtype.names:
        array[name] = [record.get(name, 0) for record in records]
    return array
