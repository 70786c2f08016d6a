"""Check that the reported Monte Carlo error of a posterior mean is the spread that other seeds give.

Each model is fitted to one simulated data set under many seeds. A parameter's ratio is the SD of its posterior
means over the root mean square of its ``mcse_mean``. The exit status is 1 if a ratio is above 1.5.
"""

import argparse
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import special

import mnarformula as mf

LARGEST_RATIO = 1.5


def readme():
    return mf.Model(
        "log(hpay) ~ age + edu + (1|id) + (1|stratum)",
        mf.simulate_cohort(seed=1),
        family="t",
        missingness="observed ~ pw(level, 10) + pw(change, 0) + eth",
        id="id",
        time="sweep",
    )


def five_groups():
    rng = np.random.default_rng(1)
    site, x = np.arange(100) % 5, rng.normal(size=100)
    w = rng.normal(size=5)[site]
    y = rng.poisson(np.exp(1 + 0.3 * x + 0.3 * w + rng.normal(0, 0.4, 5)[site]))
    data = pd.DataFrame({"y": np.where(rng.random(100) < 0.15, np.nan, y), "x": x, "w": w, "site": site})
    return mf.Model("y ~ x + w + (1|site)", data, "poisson")


def logistic():
    rng = np.random.default_rng(2)
    z = rng.normal(size=200)
    x = 0.5 * z + rng.normal(size=200)
    y = rng.binomial(1, special.expit(x - 0.5 * z))
    x[rng.random(200) < special.expit(z - 1)] = np.nan
    data = pd.DataFrame({"y": y, "x": x, "z": z})
    return mf.Model("y ~ x + z", data, "bernoulli", impute=mf.Impute("x ~ z"))


def free_delta():
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, 300))
    y = 1 + x + rng.normal(size=300)
    y[rng.random(300) > special.expit(0.5 + 0.8 * y + z)] = np.nan
    return mf.Model("y ~ x", pd.DataFrame({"y": y, "x": x, "z": z}), missingness="observed ~ y + z")


def trial():
    rng = np.random.default_rng(4)
    person, week = np.divmod(np.arange(240), 4)
    arm = person % 2
    y = 0.3 * week * arm + rng.normal(size=60)[person] + rng.normal(size=240)
    y[week > rng.geometric(0.15, 60)[person]] = np.nan
    data = pd.DataFrame({"y": y, "id": person, "week": week, "arm": arm})
    return mf.Model("y ~ week * arm + (1|id)", data, id="id", time="week")


MODELS = {each.__name__: each for each in (readme, five_groups, logistic, free_delta, trial)}
BY_NUTS = {"trial"}  # `integrate=False` always uses NUTS


def ratios(summaries):
    """Give each parameter's spread of means over its reported error, from one summary a seed."""
    stacked = pd.concat(summaries)
    spread = stacked["mean"].groupby(level=0).std(skipna=False)
    return spread / np.sqrt(stacked["mcse_mean"].pow(2).groupby(level=0).mean(skipna=False))


def check(name, seeds, cores):
    """Print one model's line, and say whether it passes. A fit that warns counts like any other."""
    model, started = MODELS[name](), time.process_time()
    summaries, methods, warned = [], Counter(), 0
    for seed in range(seeds):
        with warnings.catch_warnings(action="ignore", category=mf.MnarWarning):
            fit = model.fit(random_seed=seed, cores=cores, progressbar=False, integrate=name not in BY_NUTS)
        summaries.append(fit.summary())
        methods[fit.posterior.method] += 1
        warned += bool(fit.posterior.problems)
    found = ratios(summaries).fillna(np.inf)
    print(
        f"{name:12} largest ratio {found.max():.2f} ({found.idxmax()}), median {found.median():.2f} "
        f"of {len(found)}; {', '.join(f'{count} by {method}' for method, count in methods.items())}; "
        f"{warned} warned; {(time.process_time() - started) / seeds:.1f} CPU s a fit",
        flush=True,
    )
    return found.max() <= LARGEST_RATIO


def main():
    parser = argparse.ArgumentParser("python -m tests.long.monte_carlo_error", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of {', '.join(MODELS)}")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    if options.seeds < 2 or not set(options.models) <= set(MODELS):
        parser.error(f"Give at least two seeds, and models among {', '.join(MODELS)}.")
    passes = [check(name, options.seeds, options.cores) for name in options.models or MODELS]
    return int(not all(passes))


if __name__ == "__main__":
    raise SystemExit(main())
