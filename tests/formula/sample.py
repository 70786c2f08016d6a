"""A small simulated frame, and formulas evaluated on it without the rest of the package."""

import numpy as np
import pandas as pd

from mnarformula.formula.parser.parse import parse
from mnarformula.formula.terms import bind

N = 120


def make_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: rng.uniform(0.5, 4, N) for name in ["y", "x", "z", "u", "v", "my x", "größe"]}
    )
    return frame.assign(
        k=rng.integers(1, 4, N),
        a=rng.choice(["p", "q"], N),
        b=rng.choice(["r", "s", "t"], N),
        g=rng.choice(["A", "B", "C"], N),
        h=rng.choice(["D", "E"], N),
    )


FRAME = make_frame()


def encode(frame):
    """Give the levels and a lookup; the frame is one person, so a lag is the row above."""
    levels, values = {}, {}
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            levels[name], values[name] = None, column.astype(float)
        else:
            factor = column.astype("category").cat
            levels[name], values[name] = (
                tuple(factor.categories),
                factor.codes.where(column.notna()).astype(float),
            )

    def lookup(ref):
        if ref.effect:
            return np.full(len(frame), np.nan)
        column = values[ref.name]
        return np.full(len(frame), column.iloc[0]) if ref.first else column.shift(ref.lag).to_numpy()

    return levels, lookup


def design_of(text, frame=FRAME, **options):
    return bind(parse(text), *encode(frame), **options)


def evaluate(terms, frame=FRAME):
    _, lookup = encode(frame)
    pairs = [pair for term in terms for pair in zip(term.labels, term.columns(lookup), strict=True)]
    return pd.DataFrame(dict(pairs), index=frame.index)


def matrix(text, frame=FRAME, **options):
    return evaluate(design_of(text, frame, **options).terms, frame)


def labels(text, frame=FRAME, **options):
    return list(matrix(text, frame, **options))
