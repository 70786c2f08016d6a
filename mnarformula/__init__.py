"""Bayesian selection models and sensitivity analysis for data missing not at random."""

from mnarformula.data.recode import recode
from mnarformula.datasets import simulate_cohort, simulate_trial
from mnarformula.display.plots.patterns import patterns
from mnarformula.errors import MnarError, MnarWarning
from mnarformula.extending import register_family, register_function
from mnarformula.families.custom import CustomFamily
from mnarformula.fit import Fit
from mnarformula.grid import Grid
from mnarformula.loading import load
from mnarformula.model import Model
from mnarformula.results.compare import compare
from mnarformula.results.diagnosis import Diagnosis
from mnarformula.results.holdout import Validation
from mnarformula.results.pooling import pool
from mnarformula.results.quantities import Analysis, Contrast, Mean, Median, Quantile
from mnarformula.sensitivity.elicit import elicit
from mnarformula.spec.definition import Design, ElicitedPrior, Impute, Missingness, PatternMixture, Residuals
from mnarformula.study import Study, study
from mnarformula.version import __version__

__all__ = [
    "Analysis",
    "Contrast",
    "CustomFamily",
    "Design",
    "Diagnosis",
    "ElicitedPrior",
    "Fit",
    "Grid",
    "Impute",
    "Mean",
    "Median",
    "Missingness",
    "MnarError",
    "MnarWarning",
    "Model",
    "PatternMixture",
    "Quantile",
    "Residuals",
    "Study",
    "Validation",
    "__version__",
    "compare",
    "elicit",
    "load",
    "patterns",
    "pool",
    "recode",
    "register_family",
    "register_function",
    "simulate_cohort",
    "simulate_trial",
    "study",
]
