"""Draw parameters from the prior and a data set from them, fit it, and find where the truth falls."""

import time
import warnings
from functools import cache

import numpy as np
import pandas as pd

from tests.long.calibration.kinds import KINDS

# The draws are thinned to this many, so that they are nearly independent and a rank is one of 200 values.
KEPT_DRAWS = 199
_PRIOR_DRAWS = 200


@cache
def _template(kind):
    return KINDS[kind]()


@cache
def _prior_draws(kind, batch):
    model = _template(kind)
    prior = model.prior_predictive(_PRIOR_DRAWS, random_seed=_seed(kind, batch, 0))["prior"]
    free = [each.label for each in model.spec.parameters if not each.fixed]
    return pd.DataFrame({label: prior[label].values.ravel() for label in free})


def _seed(kind, number, step):
    return int(np.random.SeedSequence([list(KINDS).index(kind), number, step]).generate_state(1)[0])


def simulated(kind, number):
    """Give the true parameters of a numbered data set, and the data."""
    truth = _prior_draws(kind, number // _PRIOR_DRAWS).iloc[number % _PRIOR_DRAWS]
    data = _template(kind).simulate(truth, seed=_seed(kind, number, 1))
    if kind == "paper":
        # As in the paper, education is unseen exactly where pay is.
        data["edu"] = data.edu_true.mask(data.pay.isna())
    return truth, data


def run(kind, number):
    """Give one data set's record. A fit that warns keeps its ranks; one that fails has none."""
    truth, data = simulated(kind, number)
    record, start = {"kind": kind, "number": number, "error": None, "parameters": {}}, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = _template(kind).update(data=data)
            fit = model.fit(cores=1, random_seed=_seed(kind, number, 2), progressbar=False)
            record |= {"method": fit.posterior.method, "parameters": _compare(kind, fit.draws(), truth)}
        except Exception as error:
            record["error"] = f"{type(error).__name__}: {error}"
    return record | {
        "warnings": [str(each.message) for each in caught],
        "seconds": time.process_time() - start,
    }


def _compare(kind, draws, truth):
    draws = draws[truth.index]
    thinned = draws.iloc[np.linspace(0, len(draws) - 1, KEPT_DRAWS).astype(int)]
    table = {
        "rank": (thinned < truth).sum(),
        "covered": (draws.quantile(0.025) <= truth) & (truth <= draws.quantile(0.975)),
        "shrinkage": draws.std() / _prior_draws(kind, 0).std(),
    }
    return pd.DataFrame(table).to_dict("index")
