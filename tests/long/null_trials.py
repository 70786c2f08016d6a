"""Count false positives in simulated trials with no effect and 30% drop-out at random.

    python -m tests.long.null_trials [--trials 1000] [--first 0]

Fails unless the MMRM rejects within `ALLOWED`, and jump to reference by Rubin's rules no more often. The band
is meant for 1,000 trials. Each trial's seed is its number, so runs with different `--first` can be added up.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import linalg, special

import mnarformula as mf

ALLOWED = (0.035, 0.065)
PATIENTS, VISITS = 150, 4
JUMP = mf.PatternMixture(reference=("arm", "control"), strategy="jump")
ANCOVA = mf.Analysis("change ~ arm + baseline", "arm[drug]", where=f"visit == {VISITS}", imputations=200)


def null_trial(seed):
    """Simulate two arms that are alike. Those who do badly at one visit are likelier to miss all the later ones."""
    rng, scales = np.random.default_rng(seed), np.linspace(4, 7, VISITS)
    baseline = rng.normal(20, 4, PATIENTS)
    errors = rng.multivariate_normal(np.zeros(VISITS), linalg.toeplitz(0.7 ** np.arange(VISITS)), PATIENTS)
    change = -1.5 * np.arange(1, VISITS + 1) - 0.3 * (baseline[:, None] - 20) + errors * scales
    leaves = rng.random((PATIENTS, VISITS - 1)) < special.expit(-2.2 + 0.8 * errors[:, :-1])
    change[:, 1:][np.logical_or.accumulate(leaves, axis=1)] = np.nan
    patient, visit = np.divmod(np.arange(change.size), VISITS)
    arm = np.array(["control", "drug"])[patient % 2]
    columns = {"id": patient, "visit": visit + 1, "arm": arm, "baseline": baseline[patient]}
    return pd.DataFrame(columns | {"change": change.ravel()})


def outcomes(seed):
    """Give the share who drop out, and whether the MMRM and jump to reference each reject at 5%."""
    data = null_trial(seed)
    formula = "change ~ 0 + visit + visit:baseline + visit:arm"
    model = mf.Model(formula, data, id="id", time="visit", categorical="visit", residuals="unstructured")
    fit = model.fit(random_seed=seed, progressbar=False, cores=1)
    lower, upper = fit.draws()[f"visit:arm[{VISITS}, drug]"].quantile([0.025, 0.975])
    p = fit.assuming(JUMP).estimate(ANCOVA)["p"].item()
    return data.change[data.visit == VISITS].isna().mean(), not lower < 0 < upper, p < 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    arguments, start = parser.parse_args(), time.process_time()
    seeds = range(arguments.first, arguments.first + arguments.trials)
    dropout, mmrm, jump = np.mean([outcomes(seed) for seed in seeds], axis=0)
    print(
        f"{len(seeds):,} trials, {dropout:.1%} drop-out. The MMRM rejects in {mmrm:.1%}, and jump to reference by "
        f"Rubin's rules in {jump:.1%}. {time.process_time() - start:.0f} CPU s."
    )
    return int(not (ALLOWED[0] <= mmrm <= ALLOWED[1] and jump <= mmrm))


if __name__ == "__main__":
    raise SystemExit(main())
