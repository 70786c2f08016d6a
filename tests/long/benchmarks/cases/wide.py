"""Twenty correlated, incomplete covariates of mixed type, under the automatic models and default priors."""

import numpy as np
import pandas as pd

import mnarformula as mf

_KINDS = {"continuous": 8, "positive": 2, "count": 2, "binary": 4, "ordinal": 2, "nominal": 2}


def simulate(n=5000, seed=1):
    """Leave out about a tenth of each covariate, at random given age."""
    rng = np.random.default_rng(seed)
    age, shared = rng.standard_normal((2, n))
    y, columns = 0.3 * age + rng.standard_normal(n), {}
    for kind, count in _KINDS.items():
        for number in range(1, count + 1):
            score = 0.3 * age + 0.5 * shared + 0.8 * rng.standard_normal(n)
            values, effect = _covariate(kind, score, rng)
            y += rng.normal(0, 0.3) * effect
            columns[f"{kind}{number}"] = pd.Series(values).mask(rng.random(n) < np.where(age > 0, 0.13, 0.07))
    return pd.DataFrame({"y": y, "age": age} | columns)


def _covariate(kind, score, rng):
    """Give a covariate, and the number through which it acts on the response."""
    if kind in ("continuous", "positive"):
        return np.exp(score) if kind == "positive" else score, score
    if kind in ("count", "binary"):
        values = rng.poisson(np.exp(0.4 * score)) if kind == "count" else 1 * (score > 0.3)
        return values, values
    codes = np.digitize(score, [-0.5, 0.5])
    return pd.Categorical.from_codes(codes, ["low", "middle", "high"], ordered=kind == "ordinal"), codes


def model(data):
    terms = [f"log({name})" if name.startswith("positive") else name for name in data.columns.drop("y")]
    return mf.Model(f"y ~ {' + '.join(terms)}", data)
