"""Terms that read a person's other waves, and follow the imputed values there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mnarformula.formula.expressions import Apply, Columns, Expression, Fold
from mnarformula.formula.refs import Ref, Values
from mnarformula.formula.terms import Term, level_label


@dataclass(frozen=True)
class _Column:
    """One of the columns over which a part of a term spreads its argument."""

    expand: Callable[[Values], list[Values]]
    place: int

    def __call__(self, x: Values) -> Values:
        return self.expand(x)[self.place]


@dataclass(frozen=True)
class _WeightedSum:
    weights: tuple[float, ...]

    def __call__(self, *values: Values) -> Values:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))


def one_column(label: str, expression: Expression) -> Term:
    """Make a term of one column."""
    return Term(label, (label,), (Columns(expression),), (label,))


def column_expressions(term: Term) -> Iterator[tuple[str, Expression]]:
    """Give each of a term's labels with an expression for its column."""
    widths = [max(len(part.labels), 1) for part in term.parts]
    for label, places in zip(term.labels, np.ndindex(*widths), strict=True):
        factors = [
            part.argument
            if part.expand is None
            else Apply(_Column(part.expand, place), (part.argument,), indicator=part.domain is not None)
            for part, place in zip(term.parts, places, strict=True)
        ]
        product = Apply(Fold(("*",) * (len(factors) - 1)), tuple(factors))
        yield label, factors[0] if len(factors) == 1 else product


def at_each_wave(term: Term, waves: Sequence[object]) -> list[Term]:
    """Give a term's value at each wave, labelled ``at(y, 2)``."""
    return [
        one_column(f"at({label}, {level_label(wave)})", _at(column, place))
        for place, wave in enumerate(waves)
        for label, column in column_expressions(term)
    ]


def at_neighbour(term: Term, function: str) -> list[Term]:
    """Give a term's ``lag`` or ``lead``. A person's last wave is its own lead."""
    step = {"lag": 1, "lead": -1}[function]
    return [
        one_column(f"{function}({label})", column.moved(lambda ref: replace(ref, lag=step)))
        for label, column in column_expressions(term)
    ]


def over_waves(term: Term, count: int, function: str) -> list[Term]:
    """Give a term's ``mean`` over `count` waves, or its ``trend``: the least-squares slope a wave."""
    centred = np.arange(count) - (count - 1) / 2
    weights = np.full(count, 1 / count) if function == "mean" else centred / (centred @ centred)
    total = _WeightedSum(tuple(weights.tolist()))
    return [
        one_column(f"{function}({label})", Apply(total, tuple(_at(column, wave) for wave in range(count))))
        for label, column in column_expressions(term)
    ]


def _at(column: Expression, wave: int) -> Expression:
    def move(ref: Ref) -> Ref:
        return ref if ref.effect or ref.first else Ref(ref.name, wave=max(wave - ref.lag, 0))

    return column.moved(move)
