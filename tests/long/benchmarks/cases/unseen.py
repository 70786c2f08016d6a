"""A 200-row data set and formulas that follow from a seed, so that no cache can have seen them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import mnarformula as mf


def simulate(seed, n=200):
    """Give the data, a formula, and a second formula with other terms."""
    rng = np.random.default_rng(seed)
    names = [f"x{number}" for number in rng.choice(10_000, rng.integers(3, 7), replace=False)]
    data = pd.DataFrame(rng.standard_normal((n, len(names))), columns=names)
    y = data @ np.r_[1, rng.normal(0, 0.4, len(names) - 1)] + 0.8 * rng.standard_normal(n)
    data["group"] = rng.choice(list("abcde")[: rng.integers(2, 6)], n)
    data["y"] = y.mask(rng.random(n) < expit(rng.uniform(-1.6, -0.8) + 0.8 * y))
    a, b, c = names[:3]
    return data, f"y ~ {' + '.join(names)} + group", f"y ~ {a} + {b} * {c} + I({b} ** 2)"


def model(data, formula):
    return mf.Model(formula, data, missingness="missing ~ y + group")
