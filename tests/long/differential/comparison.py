"""Fit a case with the package, and measure how far it lies from the reference."""

import warnings

import bambi
import numpy as np
import pandas as pd

import mnarformula as mf
from tests.long.differential.cache import reference_of
from tests.long.differential.generator import draw_case

MEAN_TOLERANCE, SD_TOLERANCE = 0.2, 0.12  # in posterior SDs, and as a share of the SD
STANDARD_ERRORS = 2  # how many of the reference's are its own error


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


def model_and_reference(seed, cache=None):
    """Give a seed's `Model` and `Reference`; `cache` is the folder of references."""
    case = draw_case(seed)
    return model_of(case), reference_of(case, cache)


def compare(fit, reference):
    """Set a fit beside the reference, one row a parameter.

    ``mean_off`` (in SDs) and ``sd_off`` (relative) are signed, and are what lies beyond the reference's own error.
    """
    labels = reference.labels.tolist()
    if unmatched := set(labels) ^ set(fit.summary().index):
        raise ValueError(f"The fit and the reference are of different models: see {sorted(unmatched)}.")
    draws = fit.draws()[labels].to_numpy(copy=True)
    draws[:, reference.logged] = np.log(draws[:, reference.logged])
    mean, sd = draws.mean(axis=0), draws.std(axis=0)

    def beyond(difference, error):
        return np.sign(difference) * np.maximum(np.abs(difference) - STANDARD_ERRORS * error, 0)

    columns = {
        "mean": mean,
        "reference_mean": reference.mean,
        "sd": sd,
        "reference_sd": reference.sd,
        "mean_off": beyond((mean - reference.mean) / reference.sd, reference.mean_error),
        "sd_off": beyond(sd / reference.sd - 1, reference.sd_error),
    }
    names = [
        f"log {label}" if logged else label for label, logged in zip(labels, reference.logged, strict=True)
    ]
    return pd.DataFrame(columns, index=names)


def agrees(table):
    """Say whether a table from `compare` is within the tolerances; a NaN is not."""
    return bool(((table.mean_off.abs() <= MEAN_TOLERANCE) & (table.sd_off.abs() <= SD_TOLERANCE)).all())
