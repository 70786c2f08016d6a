"""Diggle and Kenward's model of a trial with drop-out and unstructured residuals.

The simulated data have the size and columns of the DIA working group's antidepressant trial (R package rbmi),
so every function here takes that too.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, with_metrics

VISITS = [4, 5, 6, 7]
MEANS = [f"VISIT[{visit}]" for visit in VISITS]
BASELINE = [f"VISIT:BASVAL[{visit}]" for visit in VISITS]
PLACEBO = [f"VISIT:THERAPY[{visit}, PLACEBO]" for visit in VISITS]
SCALES = [f"sigma[{visit}]" for visit in VISITS]
_BELOW = np.tril_indices(len(VISITS), -1)
CORRELATIONS = [f"rho[{VISITS[column]}, {VISITS[row]}]" for row, column in zip(*_BELOW, strict=True)]
_SCALE, _ETA = 10.0, 1.0
PRIORS = (
    p.normal(MEANS + PLACEBO, 20)
    | p.normal(BASELINE, 2)
    | p.half_normal(SCALES, _SCALE)
    | p.normal(["dropout_Intercept"], 5)
    | p.normal(["dropout_level", "dropout_change"], 0.25)
    | {"rho": Prior("LKJCorr", eta=_ETA)}
)
FIXED_PRIORS = PRIORS | {"dropout_change": 0.1}


def simulate(n=172, seed=1):
    """Simulate changes in a depression score; missed visits are absent rows."""
    rng = np.random.default_rng(seed)
    baseline, placebo = np.clip(rng.normal(18, 5.5, n), 4, 34).round(), rng.permutation(n) % 2
    steps, scale = np.arange(4), np.array([4.4, 5.8, 6.2, 6.7])
    correlation = 0.35 + 0.65 * 0.6 ** np.abs(steps[:, None] - steps)
    change = rng.multivariate_normal([-1.7, -4.1, -6.4, -7.6], correlation * np.outer(scale, scale), n)
    change += np.outer(placebo, [0, 1.4, 2.2, 2.8]) - 0.3 * (baseline[:, None] - 18)
    leaves = rng.random((n, 3)) < expit(-2.1 + 0.06 * change[:, :-1] + 0.08 * np.diff(change))
    kept = np.c_[np.ones(n, bool), ~np.logical_or.accumulate(leaves, axis=1)]
    patient, step = np.nonzero(kept)
    return pd.DataFrame(
        {
            "PATIENT": patient,
            "VISIT": np.array(VISITS)[step],
            "THERAPY": np.array(["DRUG", "PLACEBO"])[placebo[patient]],
            "BASVAL": baseline[patient],
            "CHANGE": change[kept],
        }
    )


def model(data, priors=PRIORS):
    return mf.Model(
        "CHANGE ~ 0 + VISIT + VISIT:BASVAL + VISIT:THERAPY",
        data,
        missingness="dropout ~ level + change",
        id="PATIENT",
        time="VISIT",
        categorical=["VISIT"],
        residuals="unstructured",
        priors=priors,
    )


def latent(data, priors=PRIORS):
    """Sample a node for each gap, and a standardised one for the value at each drop-out."""
    scores = data.pivot(index="VISIT", columns="PATIENT", values="CHANGE").to_numpy(float)
    patients = data.groupby("PATIENT").first()
    baseline, placebo = patients.BASVAL.to_numpy(float), (patients.THERAPY == "PLACEBO").to_numpy(float)
    step = np.arange(len(VISITS))[:, None]
    last = np.where(np.isnan(scores), -1, step).max(axis=0)
    in_study = step <= last
    gaps, (exit_step, leaver) = np.nonzero(in_study & np.isnan(scores)), np.nonzero(step == last + 1)
    with pm.Model() as built:
        slope, effect = p.vector(priors, "baseline", BASELINE), p.vector(priors, "placebo", PLACEBO)
        # Each visit's mean is sampled at the average patient, which leaves its prior as it is.
        shift = slope * baseline.mean() + effect * placebo.mean()
        centred = pm.Normal("centred", shift, float(priors[MEANS[0]].args["sigma"]))
        means = pm.Deterministic("means", centred - shift, dims=p.labelled("means", MEANS))
        mu = means[:, None] + slope[:, None] * baseline + effect[:, None] * placebo
        root, correlation, scale = pm.LKJCholeskyCov(
            "root", n=len(VISITS), eta=_ETA, sd_dist=pm.HalfNormal.dist(_SCALE), store_in_trace=False
        )
        pm.Deterministic("scales", scale, dims=p.labelled("scales", SCALES))
        pm.Deterministic("correlations", correlation[_BELOW], dims=p.labelled("correlations", CORRELATIONS))

        y = pt.as_tensor(np.nan_to_num(scores))
        if gaps[0].size:
            y = y[gaps].set(pm.Flat("gaps", shape=gaps[0].size))
        errors = pt.linalg.solve_triangular(root, y - mu, lower=True) * in_study
        pm.Potential("scores", -0.5 * (errors**2).sum() - in_study.sum(axis=1) @ pt.log(pt.diag(root)))
        unseen = mu[exit_step, leaver] + (root[exit_step] * errors.T[leaver]).sum(axis=1)
        unseen += pt.diag(root)[exit_step] * pm.Normal("exit_errors", shape=leaver.size)

        level, delta = p.scalar(priors, "dropout_level"), p.scalar(priors, "dropout_change")
        first = p.intercept(priors, "dropout_Intercept", level * np.nanmean(scores[:-1]))
        stays, previous = first + level * y[:-1] + delta * (y[1:] - y[:-1]), y[exit_step - 1, leaver]
        leaves = first + level * previous + delta * (unseen - previous)
        pm.Potential("hazard", -(pt.softplus(stays) * in_study[1:]).sum() - pt.softplus(-leaves).sum())
    return built


def _case(title, priors, best):
    peers = with_metrics("latent", partial(latent, priors=priors))
    return Case(title, 172, simulate, partial(model, priors=priors), peers, best, dict.fromkeys(peers, 5))


CASE = _case("Trial with drop-out", PRIORS, {1: ["latent-low-rank"], 10: ["latent"]})
FIXED_CASE = _case("Trial with drop-out, delta fixed", FIXED_PRIORS, {1: ["latent-low-rank"]})
