"""The usual analyses of a frame without gaps, none of which uses the package.

Each takes a scenario's formula and a frame, and gives an `Estimate` by label.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

from tests.long.coverage.scenario import MEAN

_FUNCTIONS = patsy.EvalEnvironment([{"log": np.log}])
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(25)


class Estimate(NamedTuple):
    value: float
    error: float
    df: float = np.inf

    def summary(self):
        margin = stats.t.ppf(0.975, self.df) * self.error
        return {
            "mean": self.value,
            "sd": self.error,
            "lower": self.value - margin,
            "upper": self.value + margin,
        }


def analyse(scenario, frame):
    """Give an estimate of each of the scenario's targets."""
    estimates = scenario.estimator(scenario.formula, frame)
    return {label: estimates[label] for label in scenario.coefficients} | {MEAN: sample_mean(frame)}


def pool(estimates):
    """Apply Rubin's rules, with Barnard and Rubin's degrees of freedom."""
    values, errors, dfs = np.transpose(estimates)
    m, complete_df = len(values), dfs[0]
    between = (1 + 1 / m) * values.var(ddof=1)
    total = np.mean(errors**2) + between
    share = between / total
    inverse_df = share**2 / (m - 1)
    if np.isfinite(complete_df):
        inverse_df += (complete_df + 3) / ((complete_df + 1) * complete_df * (1 - share))
    return Estimate(values.mean(), np.sqrt(total), 1 / inverse_df if inverse_df else np.inf)


def sample_mean(frame):
    """The response's mean, with a standard error that allows for clusters."""
    y = frame.y.to_numpy(float)
    totals = np.bincount(pd.factorize(frame.id)[0], y - y.mean()) if "id" in frame else y - y.mean()
    return Estimate(y.mean(), np.sqrt(totals.size) * totals.std(ddof=1) / y.size, totals.size - 1)


def _design(formula, frame):
    """Give the response (rows), the fixed effects' columns (rows, columns) and their labels."""
    y, columns = patsy.dmatrices(formula.removesuffix(" + (1|id)"), frame, _FUNCTIONS)
    labels = [label.replace("[T.", "[") for label in columns.design_info.column_names]
    return np.asarray(y)[:, 0], np.asarray(columns), labels


def _by_label(labels, values, errors, df=np.inf):
    """Name the leading parameters; any others are scales or thresholds."""
    return {label: Estimate(values[k], errors[k], df) for k, label in enumerate(labels)}


def least_squares(formula, frame):
    y, columns, labels = _design(formula, frame)
    fit = sm.OLS(y, columns).fit()
    return _by_label(labels, fit.params, fit.bse, fit.df_resid)


def logistic(formula, frame):
    y, columns, labels = _design(formula, frame)
    fit = sm.Logit(y, columns).fit(disp=False)
    return _by_label(labels, fit.params, fit.bse)


def poisson(formula, frame):
    y, columns, labels = _design(formula, frame)
    fit = sm.Poisson(y, columns).fit(disp=False)
    return _by_label(labels, fit.params, fit.bse)


def negative_binomial(formula, frame):
    y, columns, labels = _design(formula, frame)
    fit = sm.NegativeBinomial(y, columns).fit(method="newton", disp=False)
    return _by_label(labels, fit.params, fit.bse)


def proportional_odds(formula, frame):
    y, columns, labels = _design(formula, frame)
    fit = OrderedModel(y, columns[:, 1:], distr="logit").fit(method="bfgs", disp=False)
    return _by_label(labels[1:], fit.params, fit.bse)


def random_intercepts(formula, frame):
    """A linear mixed model by REML, profiled over the intraclass correlation."""
    y, columns, labels = _design(formula, frame)
    group = pd.factorize(frame.id)[0]
    sizes, both = np.bincount(group), np.column_stack([y, columns])
    means = pd.DataFrame(both).groupby(group).transform("mean").to_numpy()

    def inflation(correlation):
        return 1 + sizes * correlation / (1 - correlation)

    def whitened(correlation):
        rows = both - (1 - inflation(correlation) ** -0.5)[group, None] * means
        return rows[:, 0], rows[:, 1:]

    def deviance(correlation):
        response, design = whitened(correlation)
        squares = np.linalg.lstsq(design, response)[1][0]
        determinants = np.log(inflation(correlation)).sum() + np.linalg.slogdet(design.T @ design)[1]
        return (y.size - len(labels)) * np.log(squares) + determinants

    fit = sm.OLS(*whitened(optimize.minimize_scalar(deviance, bounds=(0, 0.999)).x)).fit()
    between = np.isclose(columns, means[:, 1:]).all(0)
    dfs = np.where(between, sizes.size - between.sum(), y.size - sizes.size - (~between).sum())
    return dict(zip(labels, map(Estimate, fit.params, fit.bse, dfs.astype(float)), strict=True))


def logistic_random_intercepts(formula, frame):
    """A logistic mixed model by maximum likelihood, with Gauss-Hermite quadrature."""
    y, columns, labels = _design(formula, frame)
    group = pd.factorize(frame.id)[0]
    starts = np.flatnonzero(np.diff(group, prepend=-1))  # a person's rows are adjacent

    def loss_and_gradient(parameters):
        predictor = (columns @ parameters[:-1])[:, None] + parameters[-1] * _HERMITE_NODES  # (rows, nodes)
        rows = y[:, None] * predictor - np.logaddexp(0, predictor)
        people = np.add.reduceat(rows, starts) + np.log(_HERMITE_WEIGHTS)  # (people, nodes)
        scores = special.softmax(people, axis=1)[group] * (y[:, None] - special.expit(predictor))
        gradient = np.append(scores.sum(1) @ columns, scores.sum(0) @ _HERMITE_NODES)
        return -special.logsumexp(people, axis=1).sum(), -gradient

    best = optimize.minimize(loss_and_gradient, np.append(np.zeros(len(labels)), 1), jac=True).x
    information = approx_fprime(best, lambda parameters: loss_and_gradient(parameters)[1])
    return _by_label(labels, best, np.sqrt(np.diag(np.linalg.inv(information))))


def completers_slopes(_formula, frame):
    """Each completer's own slope in time, regressed on arm. With every visit seen, this is the mixed model."""
    visits = frame.pivot(index="id", columns="visit", values="y").dropna()
    slopes = np.polyfit(visits.columns.to_numpy(float), visits.to_numpy().T, 1)[0]
    people = pd.DataFrame({"y": slopes, "arm": frame.groupby("id").arm.first()[visits.index]})
    estimates = least_squares("y ~ arm", people)
    return {"visit": estimates["Intercept"], "visit:arm": estimates["arm"]}


def last_visit_ancova(_formula, frame):
    """The last visit on baseline and arm. With every visit seen, this is the MMRM."""
    last = frame.visit.max()
    estimates = least_squares("y ~ baseline + arm", frame[frame.visit == last])
    return {f"C(visit):{label}[{last}]": estimates[label] for label in ("baseline", "arm")}
