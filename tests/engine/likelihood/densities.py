"""Pieces of the hand-written densities, from SciPy alone."""

import numpy as np
from scipy import special, stats

normal = stats.norm.logpdf
CHANCES = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}


def line(p, prefix="", suffix="", **columns):
    """Give an intercept plus a slope times each column."""
    slopes = sum(p[f"{prefix}{name}{suffix}"] * column for name, column in columns.items())
    return p[f"{prefix}Intercept{suffix}"] + slopes


def event(happened, eta, link="logit"):
    chance = CHANCES[link](eta)
    return np.log(np.where(happened == 1, chance, 1 - chance))


def ordinal(code, eta, p, prefix="", link="logit"):
    low, high = (CHANCES[link](p[f"{prefix}threshold[{k}]"] - eta) for k in range(2))
    return np.log(np.where(code == 0, low, np.where(code == 1, high - low, 1 - high)))


def nominal(code, second, third):
    picked = np.where(code == 0, 0, np.where(code == 1, second, third))
    return picked - np.logaddexp(0, np.logaddexp(second, third))


def lognormal(y, mu, sigma):
    return stats.lognorm.logpdf(y, sigma, scale=np.exp(mu))


def gamma(y, mean, alpha):
    return stats.gamma.logpdf(y, alpha, scale=mean / alpha)


def beta(y, mean, kappa):
    return stats.beta.logpdf(y, mean * kappa, (1 - mean) * kappa)


def negative_binomial(y, mean, alpha):
    return stats.nbinom.logpmf(y, alpha, alpha / (alpha + mean))


def only(mask, logp):
    return np.where(mask == 1, logp, 0.0)


def indicators(name, code):
    return {f"{name}[b]": code == 1, f"{name}[c]": code == 2}


def pieces(name, x, knot):
    label = f"pw({name}, {knot:g})"
    return {f"{label}[<{knot:g}]": np.minimum(x - knot, 0), f"{label}[>={knot:g}]": np.maximum(x - knot, 0)}
