"""Number everything that is neither data nor a parameter: missing values and group effects."""

from dataclasses import dataclass

import numpy as np

from mnarformula.formula.refs import Ref
from mnarformula.spec.types import GroupEffects, Predictor, Spec, SubModel


@dataclass(frozen=True, eq=False)
class State:
    """Several draws of the parameters and the unknowns.

    Attributes
    ----------
    parameters : ndarray
        Draws by `Spec.parameters`.
    values : dict of str to ndarray
        For each incomplete variable, draws by slots, as raw values or codes.
    effects : dict of str to ndarray
        For each label of a group effect, draws by groups.
    """

    parameters: np.ndarray
    values: dict[str, np.ndarray]
    effects: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Cells:
    """The missing responses of one sub-model: their numbers among the unknowns, and their rows."""

    submodel: SubModel
    ids: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Effects:
    """One predictor's effects for one factor; `ids` has a row for each label and a column for each group."""

    submodel: SubModel
    predictor: Predictor
    group: GroupEffects
    ids: np.ndarray


class Unknowns:
    """The numbering: each sub-model's missing responses, and then the group effects.

    Attributes
    ----------
    cells : dict of SubModel to Cells
    effects : dict of GroupEffects to Effects
    strands : list of ndarray
        Runs of numbers whose values are computed together: one for each of `cells`, then one an effect label.
    strand : ndarray
        Each unknown's place in `strands`.
    is_effect, discrete : ndarray of bool
    """

    def __init__(self, spec: Spec):
        self.panel = spec.panel
        self.size = 0
        self.strands: list[np.ndarray] = []
        self.cells: dict[SubModel, Cells] = {}
        self.effects: dict[GroupEffects, Effects] = {}
        self._by_slot: dict[str, np.ndarray] = {}
        self._by_label: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for submodel in spec.submodels:
            variable = spec.panel.variables[submodel.response]
            rows = submodel.rows[np.isnan(variable.values[variable.slot[submodel.rows]])]
            self.cells[submodel] = Cells(submodel, self._number(rows.size), rows)
            if rows.size:
                by_slot = self._by_slot.setdefault(submodel.response, np.full(variable.values.size, -1))
                by_slot[variable.slot[rows]] = self.cells[submodel].ids
        n_cells = self.size
        for submodel in spec.submodels:
            for predictor in submodel.all_predictors:
                for group in predictor.groups:
                    ids = np.array([self._number(len(group.levels)) for _ in group.labels])
                    self.effects[group] = Effects(submodel, predictor, group, ids)
                    self._by_label |= {label: (ids[j], group.index) for j, label in enumerate(group.labels)}
        self.strand = np.repeat(np.arange(len(self.strands)), [ids.size for ids in self.strands])
        self.is_effect = np.arange(self.size) >= n_cells
        self.discrete = np.zeros(self.size, bool)
        for cells in self.cells.values():
            self.discrete[cells.ids] = cells.submodel.family.support in ("count", "levels")

    def _number(self, count: int) -> np.ndarray:
        self.strands.append(np.arange(self.size, self.size + count))
        self.size += count
        return self.strands[-1]

    def find(self, ref: Ref, rows: np.ndarray) -> np.ndarray:
        """Give the unknown that `ref` reads from each row, or -1 where it reads a known value."""
        if ref.effect:
            ids, index = self._by_label[ref.name]
            return ids[index[rows]]
        if ref.name not in self._by_slot:
            return np.full(rows.size, -1)
        return self._by_slot[ref.name][self.panel.slots_of(ref, rows)]

    def state(self, parameters: np.ndarray, drawn: np.ndarray) -> State:
        """Lay out draws by unknowns, which hold missing values on their families' lines, by variable."""
        values = {name: np.tile(self.panel.variables[name].values, (len(drawn), 1)) for name in self._by_slot}
        for submodel, cells in self.cells.items():
            if cells.ids.size:
                slots = self.panel.variables[submodel.response].slot[cells.rows]
                raw = submodel.to_raw(drawn[:, cells.ids])
                values[submodel.response][:, slots] = submodel.transform.range.rounded(raw)
        return State(parameters, values, {label: drawn[:, ids] for label, (ids, _) in self._by_label.items()})
