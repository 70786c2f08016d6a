"""Row order, names, labels, types and units change no conclusion under the default priors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mnarformula as mf


@pytest.fixture(scope="module")
def data():
    rng, person = np.random.default_rng(0), np.arange(160) // 2
    frame = pd.DataFrame({"id": person, "year": np.arange(160) % 2, "age": rng.uniform(20, 50, 160)})
    arm = rng.integers(2, size=80)[person]
    frame["arm"] = pd.Series(np.array(["control", "drug"])[arm]).mask(person % 9 == 0)
    frame["pay"] = 6 + 0.1 * frame.age + arm + rng.standard_normal(80)[person] + rng.standard_normal(160)
    lost = (frame.year == 1) & (1 + 0.5 * frame.pay.diff() < rng.logistic(size=160))
    return frame.assign(pay=frame.pay.mask(lost))


def conclusions(frame, seed=1):
    model = mf.Model(
        "pay ~ age + year + arm + (1|id)", frame, missingness="observed ~ change + age", id="id", time="year"
    )
    summary = model.fit(random_seed=seed, progressbar=False).summary()
    summary = summary.rename(lambda label: "arm" if label.startswith("arm[") else label)
    return summary.loc[["age", "year", "arm", "sigma", "1|id_sigma", "observed_change", "observed_age"]]


@pytest.fixture(scope="module")
def expected(data):
    return conclusions(data, seed=2)


# Each change, and the factors by which it multiplies some parameters.
CHANGES = {
    "shuffled": (lambda d: d.sample(frac=1, random_state=0).set_axis(["k"] * len(d)), {}),
    "text ids": (lambda d: d.assign(id=[f"p{(37 * each) % 101}" for each in d.id]), {}),
    "renamed levels": (lambda d: d.assign(arm=d.arm.replace({"control": "usual care"})), {"arm": -1}),
    "nullable": (lambda d: d.convert_dtypes(), {}),
    "polars": (lambda d: pl.DataFrame(d.astype(object).where(d.notna(), None).to_dict("list")), {}),
    "days": (lambda d: d.assign(age=365 * d.age), {"age": 1 / 365, "observed_age": 1 / 365}),
    "calendar years": (
        lambda d: d.assign(year=d.year + 2001, age=1990 - d.age),
        {"age": -1, "observed_age": -1},
    ),
    "pence": (
        lambda d: d.assign(pay=100 * d.pay + 5000),
        dict.fromkeys(["age", "year", "arm", "sigma", "1|id_sigma"], 100) | {"observed_change": 0.01},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_posterior_is_the_same(data, expected, change):
    restyle, factors = CHANGES[change]
    found = conclusions(restyle(data))
    factor = pd.Series(factors, dtype=float).reindex(found.index, fill_value=1)
    error = np.hypot(found.mcse_mean / factor, expected.mcse_mean)
    assert ((found["mean"] / factor - expected["mean"]).abs() < 4 * error).all()
    assert (found.sd / factor.abs() / expected.sd).between(0.88, 1.14).all()
