"""The kinds of model. Each has a fixed design, and explicit priors that no simulated data set can change.

A prior for the intercept of the model of interest is for centred predictors. The mean of an incomplete covariate
differs between data sets, so models that have one take a mean for each group instead.
"""

import numpy as np
import pandas as pd
from bambi import Prior

import mnarformula as mf


def normal(mean, sd):
    return Prior("Normal", mu=mean, sigma=sd)


def around(median, log_sd=0.3):
    return Prior("LogNormal", mu=np.log(median), sigma=log_sd)


def _design(people, waves=1):
    """Lay out the rows. The y column is a placeholder, which `Model.simulate` overwrites."""
    rng, size = np.random.default_rng(0), people * waves
    person = np.arange(size) // waves
    frame = pd.DataFrame({"id": person, "wave": np.arange(size) % waves, "z": rng.standard_normal(size)})
    frame["group"] = np.array(["a", "b"])[person % 2]
    frame["y"] = np.where((person % 5 == 0) & (frame.wave >= waves // 2), np.nan, rng.standard_normal(size))
    return frame, rng


def cross_section():
    priors = {"Intercept": normal(0, 1), "z": normal(0, 1), "sigma": around(1)}
    priors |= {"observed_Intercept": normal(1, 0.5), "observed_y": normal(0, 1)}
    return mf.Model("y ~ z", _design(100)[0], missingness="observed ~ y", priors=priors)


def paper():
    data = _design(80, waves=2)[0]
    data["pay"], data["edu"] = np.exp(2 + 0.3 * data.y), (data.id % 7 < 2 + data.wave) * 1.0
    priors = {"group": normal(2, 0.2), "z": normal(0, 0.2), "edu": normal(0.2, 0.2), "nu": 4}
    priors |= {"sigma": around(0.2), "1|id_sigma": around(0.22), "edu_Intercept": normal(-1.5, 0.5)}
    priors |= {"observed_Intercept": normal(1.5, 0.5), "observed_pw(level, 8)": normal(0, 0.15)}
    priors |= {"observed_pw(change, 0)": normal(0, 0.3)}
    data.loc[data.pay.isna(), "edu"] = np.nan
    return mf.Model(
        "log(pay) ~ 0 + group + z + edu + (1|id)",
        data,
        family="t",
        missingness="observed ~ pw(level, 8) + pw(change, 0)",
        impute=mf.Impute("edu ~ 1", absorbing=1),
        id="id",
        time="wave",
        priors=priors,
    )


def dropout():
    priors = {"Intercept": normal(0, 0.5), "group": normal(0, 1), "wave": normal(0, 0.3), "sigma": around(1)}
    priors |= {"rho": Prior("Beta", alpha=4, beta=3), "dropout_Intercept": normal(-2, 0.4)}
    priors |= {"dropout_level": normal(0, 0.5), "dropout_change": normal(0, 0.7)}
    return mf.Model(
        "y ~ group + wave",
        _design(60, waves=4)[0],
        residuals="ar1",
        missingness="dropout ~ level + change",
        id="id",
        time="wave",
        priors=priors,
    )


def binary():
    data = _design(50, waves=3)[0]
    data["y"] = np.heaviside(data.y, 0)
    priors = {"Intercept": normal(0, 0.7), "group": normal(0, 0.7), "wave": normal(0, 0.4)}
    priors |= {"1|id_sigma": Prior("HalfNormal", sigma=1.2)}
    priors |= {"observed_Intercept": normal(1.2, 0.4), "observed_y": normal(0, 1)}
    return mf.Model(
        "y ~ group + wave + (1|id)",
        data,
        family="bernoulli",
        # Whether the first wave is at risk must not depend on the simulated gaps.
        missingness=mf.Missingness("observed ~ y", rows=lambda rows: rows.wave > 0),
        id="id",
        time="wave",
        priors=priors,
    )


def mixed_covariates():
    """A continuous covariate that is MNAR, and a binary and an ordinal one with gaps at fixed rows."""
    data, rng = _design(100)
    data["y"], data["x"] = rng.standard_normal(100), data.y
    data["b"] = np.where(data.id % 7 == 0, np.nan, rng.integers(2, size=100))
    data["o"] = pd.Categorical.from_codes(np.where(data.id % 6 == 0, -1, data.id % 4 % 3), list("lmh"), True)
    priors = dict.fromkeys(["group", "x", "b", "o"], normal(0, 1)) | {
        "sigma": around(1),
        "x_sigma": around(1),
    }
    priors |= dict.fromkeys(["x_Intercept", "x_z", "b_Intercept", "b_x", "o_b"], normal(0, 0.5))
    priors |= {"o_threshold[0]": normal(-0.7, 0.25), "o_threshold[1]": normal(0.7, 0.25)}
    priors |= {"observed(x)_Intercept": normal(1.3, 0.4), "observed(x)_x": normal(0, 0.7)}
    return mf.Model(
        "y ~ 0 + group + x + b + o",
        data,
        impute=["x ~ z", "b ~ x", "o ~ b"],
        missingness="observed(x) ~ x",
        priors=priors,
    )


def crossed_counts():
    """Crossed effects on a count cannot be integrated out, so they are sampled."""
    data, rng = _design(12, waves=6)
    data["y"] = np.where(data.y.isna(), np.nan, rng.poisson(2, len(data)))
    priors = {"Intercept": normal(0.7, 0.3), "z": normal(0, 0.3), "observed_Intercept": normal(1.7, 0.4)}
    priors |= dict.fromkeys(["1|id_sigma", "1|wave_sigma"], Prior("HalfNormal", sigma=0.4))
    priors |= {"observed_log1p(y)": normal(0, 0.5)}
    return mf.Model(
        "y ~ z + (1|id) + (1|wave)", data, family="poisson", missingness="observed ~ log1p(y)", priors=priors
    )


def many_gaps():
    """Four continuous covariates are often missing together."""
    (data, rng), names = _design(120), list("abcd")
    data[names] = np.where(rng.random((120, 4)) < 0.6, np.nan, rng.standard_normal((120, 4)))
    priors = dict.fromkeys(["group", *names, "observed_y"], normal(0, 0.5))
    priors |= {"sigma": around(1), "observed_Intercept": normal(1.5, 0.4)}
    pairs = list(zip(names, ["z", *names], strict=False))
    for name, before in pairs:
        priors |= {f"{name}_{before}": normal(0, 0.5), f"{name}_sigma": around(1)}
    return mf.Model(
        "y ~ 0 + group + a + b + c + d",
        data,
        impute=[f"{name} ~ 0 + {before}" for name, before in pairs],
        missingness="observed ~ y",
        priors=priors,
    )


def many_groups():
    """Two crossed factors leave so many effects to sample that the fit turns to NUTS."""
    data, rng = _design(40, waves=4)
    data["rater"] = rng.permutation(len(data)) % 32
    priors = {"Intercept": normal(0, 0.5), "z": normal(0, 0.5), "sigma": around(1)}
    priors |= dict.fromkeys(["1|id_sigma", "1|rater_sigma"], Prior("HalfNormal", sigma=0.7))
    priors |= {"observed_Intercept": normal(1.5, 0.4), "observed_y": normal(0, 0.7)}
    return mf.Model("y ~ z + (1|id) + (1|rater)", data, missingness="observed ~ y", priors=priors)


_MAKERS = (cross_section, paper, dropout, binary, mixed_covariates, crossed_counts, many_gaps, many_groups)
KINDS = {make.__name__: make for make in _MAKERS}
