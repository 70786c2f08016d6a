"""Compare intervals under unstructured residuals with the exact t interval, on complete simulated trials.

    python -m tests.long.mmrm

Fails unless every ratio of widths lies in `ALLOWED`.
"""

import time
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

import mnarformula as mf

ALLOWED = (0.97, 1.06)
VISITS, PATIENTS = (4, 8, 12), (40, 100, 300)
CORRELATIONS = (("ar1", 0.0), ("ar1", 0.9), ("cs", 0.5), ("cs", 0.9))


def trial(visits, patients, structure, rho, seed=0):
    """Simulate two arms whose outcomes drift and fan out: the outcomes (patients, visits), and the arms."""
    rng, visit, arm = np.random.default_rng(seed), np.arange(visits), np.arange(patients) % 2
    lags = np.abs(visit[:, None] - visit)
    correlation = rho ** (lags if structure == "ar1" else lags > 0)
    errors = rng.multivariate_normal(np.zeros(visits), correlation, patients) * np.linspace(2, 6, visits)
    return 50 + 2 * visit + 0.4 * np.outer(arm, visit) + errors, arm


def width_ratios(outcomes, arm, draws=4000, priors=None):
    """Give our 95% interval's width over the exact one's, for the effect at the last visit and for its change."""
    visits = outcomes.shape[1]
    patient, visit = np.divmod(np.arange(outcomes.size), visits)
    data = pd.DataFrame({"y": outcomes.ravel(), "id": patient, "visit": visit, "arm": arm[patient]})
    model = mf.Model(
        "y ~ 0 + C(visit) + C(visit):arm",
        data,
        id="id",
        time="visit",
        residuals="unstructured",
        priors=priors,
    )
    fit = model.fit(draws=draws, random_seed=1, progressbar=False, cores=1)
    first, last = (fit.draws()[f"C(visit):arm[{each}]"] for each in (0, visits - 1))
    ratios = {}
    for name, ours, y in [
        ("last", last, outcomes[:, -1]),
        ("change", last - first, outcomes[:, -1] - outcomes[:, 0]),
    ]:
        exact = stats.ttest_ind(y[arm == 1], y[arm == 0]).confidence_interval()
        ratios[name] = float(np.ptp(ours.quantile([0.025, 0.975])) / (exact.high - exact.low))
    return ratios, fit.posterior.method


def main():
    found = []
    print("visits patients correlation   last change  sampler    CPU s")
    for seed, (visits, patients, (structure, rho)) in enumerate(product(VISITS, PATIENTS, CORRELATIONS)):
        start = time.process_time()
        ratios, method = width_ratios(*trial(visits, patients, structure, rho, seed))
        found += ratios.values()
        print(
            f"{visits:6} {patients:8} {structure:>7} {rho:3} {ratios['last']:6.3f} {ratios['change']:6.3f}  "
            f"{method:10} {time.process_time() - start:5.1f}",
            flush=True,
        )
    print(f"From {min(found):.3f} to {max(found):.3f}; mean {np.mean(found):.3f}.")
    return int(min(found) < ALLOWED[0] or max(found) > ALLOWED[1])


if __name__ == "__main__":
    raise SystemExit(main())
