"""Check that each term still means something when the values in it are imputed."""

from collections.abc import Mapping, Sequence

import numpy as np

from mnarformula.errors import MnarError, warn
from mnarformula.formula.expressions import Apply, Columns, Constant, Expression, Fold, Read
from mnarformula.formula.refs import Ref
from mnarformula.spec.checks import where
from mnarformula.spec.drafts import Draft, ModelFrame

# How many SDs from the observed mean an imputation may well lie.
_REACH = 4.0
# In SDs from that mean: a value with nothing special about it, and one just beside it.
_ORDINARY, _BESIDE = 0.0123, 0.0123 + 1e-7
_EQUALITIES = (Fold(("==",)), Fold(("!=",)))


def check_imputed_terms(model_frame: ModelFrame, drafts: Sequence[Draft]) -> None:
    """Refuse a term that imputations would leave undefined; warn of one whose values they never equal."""
    continuous = {draft.response: draft for draft in drafts if draft.family.continuous}
    for draft in drafts:
        terms = (term for design in draft.designs for term in design.all_terms)
        parts = {name: part for term in terms for name, part in zip(term.part_names, term.parts, strict=True)}
        for name, part in parts.items():
            if isinstance(part.argument, Apply) or part.domain is not None:
                _check_part(_Probe(model_frame, draft, part.argument, continuous), name, part, where(draft))


class _Probe:
    """Tries values for the gaps that an expression reads."""

    def __init__(
        self, model_frame: ModelFrame, draft: Draft, x: Expression, models: Mapping[str, Draft]
    ) -> None:
        self.given = {ref: model_frame.panel.read(ref, draft.rows) for ref in x.refs if not ref.effect}
        self.open = [
            ref for ref in sorted(self.given) if ref.name in models and np.isnan(self.given[ref]).any()
        ]
        self.models = models
        self.moments = {}
        for ref in self.open:
            model = models[ref.name]
            line = model.family.line.forward(
                model.transform.forward(model_frame.values(ref.name, model.rows))
            )
            self.moments[ref] = np.nanmean(line), np.nanstd(line)
        self.known = np.ones(draft.rows.size, dtype=bool)
        for ref in x.refs.difference(self.open):
            self.known &= False if ref.effect else ~np.isnan(self.given[ref])

    def imputation(self, ref: Ref, distance: float) -> float:
        """Give the raw value that lies `distance` SDs from the mean, on the scale of its model."""
        model, (mean, sd) = self.models[ref.name], self.moments[ref]
        return float(model.transform.inverse(model.family.line.inverse(mean + distance * sd)))

    def meets_a_heap(self, equality: Apply) -> bool:
        """Say whether it compares a variable with a censored end of its range, which imputations do equal."""
        ends = [
            {Read(ref), Constant(end)}
            for ref in self.open
            for end in self.models[ref.name].transform.range.censored_ends
        ]
        return set(equality.arguments) in ends

    def __call__(self, x: Expression, moved: Ref, distance: float) -> np.ndarray:
        """Evaluate `x` with the gaps of `moved` at `distance`, and the others at an ordinary value."""

        def lookup(ref: Ref) -> np.ndarray:
            values = self.given[ref][self.known]
            if ref not in self.moments:
                return values
            return np.where(
                np.isnan(values), self.imputation(ref, distance if ref == moved else _ORDINARY), values
            )

        with np.errstate(all="ignore"):
            return np.asarray(x(lookup))


def _check_part(probe: _Probe, name: str, part: Columns, place: str) -> None:
    exact = [part.argument] * (part.domain is not None)
    for inner in part.argument.walk():
        if isinstance(inner, Apply) and inner.operation in _EQUALITIES and not probe.meets_a_heap(inner):
            exact += inner.arguments
    for ref in probe.open if probe.known.any() else ():
        for distance in (-_REACH, _REACH):
            if np.isnan(probe(part.argument, ref, distance)).any():
                raise MnarError(
                    f"In {place}, {name} is undefined for values of {ref.name!r} that could be imputed, such "
                    f"as {probe.imputation(ref, distance):.3g}. Model {ref.name!r} on a scale that rules those "
                    "out, such as the log scale, or compute the term as a column of its own."
                )
        if any((probe(x, ref, _ORDINARY) != probe(x, ref, _BESIDE)).any() for x in exact):
            warn(
                f"In {place}, {name} looks for exact values of {ref.name!r}, but that is imputed as a "
                "continuous number, which never equals them. If it holds codes, list it in `categorical`; "
                "otherwise compare with < or >, or model it with a family for counts."
            )
            return
