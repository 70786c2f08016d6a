"""Fit a case with the package, and measure how far it lies from the reference."""

import warnings

import bambi
import numpy as np
import pandas as pd

import mnarformula as mf
from tests.long.differential.cache import reference_of
from tests.long.differential.smc import EFFORTS

MEAN_TOLERANCE, SD_TOLERANCE = 0.2, 0.12  # in posterior SDs, and as a share of the SD
STANDARD_ERRORS = 2  # how many of the reference's are its own error
DECISIVE = 4  # standard errors beyond a tolerance, at which more particles would change no verdict
MOST_EFFORT = len(EFFORTS) - 1
MOST_DRIFT = 0.25  # SDs between the halves of a reference's run; more means that it had not settled


def model_of(case):
    """Build the package's model. Warnings about the dirt in the data are expected, and are silenced."""
    interest, priors = case.interest, {}
    for label, prior in case.priors.items():
        if label.startswith("rho["):
            label = "rho"
        priors[label] = prior if isinstance(prior, float) else bambi.Prior(prior[0], **prior[1])
    impute = [mf.Impute(each.formula, each.family) for each in case.submodels if each.role == "covariate"]
    missingness = [
        mf.Missingness(each.formula, link="probit" if each.probit else "logit")
        for each in case.submodels
        if each.role == "missingness"
    ]
    with warnings.catch_warnings(action="ignore", category=mf.MnarWarning):
        return mf.Model(
            interest.formula,
            case.frame(),
            interest.family,
            link="probit" if interest.probit else "log" if interest.family == "gamma" else None,
            impute=impute or None,
            missingness=missingness or None,
            priors=priors,
            residuals=interest.residuals,
            **({"id": "id", "time": "week"} if case.waves else {}),
        )


def compare(fit, reference):
    """Set a fit beside a reference, one row a parameter.

    ``mean_off`` (in SDs) and ``sd_off`` (relative) are the signed differences. ``mean_error`` and ``sd_error`` are
    the reference's standard errors, in the same units.
    """
    labels = reference.labels.tolist()
    if unmatched := set(labels) ^ set(fit.summary().index):
        raise ValueError(f"The fit and the reference are of different models: see {sorted(unmatched)}.")
    draws = fit.draws()[labels].to_numpy(copy=True)
    draws[:, reference.logged] = np.log(draws[:, reference.logged])
    mean, sd = draws.mean(axis=0), draws.std(axis=0)
    columns = {
        "mean": mean,
        "sd": sd,
        "reference_mean": reference.mean,
        "reference_sd": reference.sd,
        "mean_off": (mean - reference.mean) / reference.sd,
        "mean_error": reference.mean_error,
        "sd_off": sd / reference.sd - 1,
        "sd_error": reference.sd_error,
    }
    names = [
        f"log {label}" if logged else label for label, logged in zip(labels, reference.logged, strict=True)
    ]
    return pd.DataFrame(columns, index=names)


def off(table, standard_errors=STANDARD_ERRORS):
    """Mark the parameters that miss a tolerance by more than some of the reference's errors. A NaN is off."""
    return ~(
        (table.mean_off.abs() <= MEAN_TOLERANCE + standard_errors * table.mean_error)
        & (table.sd_off.abs() <= SD_TOLERANCE + standard_errors * table.sd_error)
    )


def compare_until_clear(fit, case, cache=None, most_effort=MOST_EFFORT):
    """Compare with ever larger references, and give the last table, its effort, and whether it is clear.

    Agreement is clear if every difference is a standard error inside its tolerance, so an imprecise reference
    cannot excuse a fit. Too few particles can bias all of a reference's runs alike, which its standard errors do not
    show. So a miss is clear only beyond the change from the last, smaller reference.
    """
    previous = None
    for effort in range(most_effort + 1):
        reference = reference_of(case, cache, effort)
        table = compare(fit, reference)
        agrees = not off(table, -1).any()
        misses = previous is not None and off(_less_change(table, previous), DECISIVE).any()
        clear = bool((agrees or misses) and reference.drift.max() <= MOST_DRIFT)
        if clear:
            break
        previous = table
    return table, effort, clear


def _less_change(table, previous):
    names = ["mean_off", "sd_off"]
    change = np.abs(table[names].to_numpy() - previous[names].to_numpy())
    return table.assign(**(table[names].abs() - change).clip(lower=0))
