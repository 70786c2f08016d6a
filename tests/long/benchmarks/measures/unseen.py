"""A formula and data set that are new: our MNAR fit, against Bambi on the complete cases."""

import bambi
import pandas as pd

from tests.long.benchmarks.agreement import describe, describe_fit
from tests.long.benchmarks.cases import unseen
from tests.long.benchmarks.measures.watch import cached_files, timed


def ours(job):
    data, formula, other = unseen.simulate(job.seed)
    settings = {"draws": 60 if job.quick else 1000, "cores": 2, "random_seed": job.seed, "progressbar": False}
    with timed() as record:
        fit = unseen.model(data, formula).fit(**settings)
    before = cached_files()
    with timed() as second:
        unseen.model(data, other).fit(**settings)
    second["compiled"] += len(cached_files() - before)
    # Bambi's posterior is that of the complete cases, so the two are compared there.
    complete = describe_fit(fit.model.complete_cases().fit(**settings))
    return record | {"formula": formula, "second": second, "summary": complete.to_dict()}


def peer(job):
    data, formula, _ = unseen.simulate(job.seed)
    settings = {"tune": 60, "draws": 60} if job.quick else {"tune": 400, "draws": 1000}
    with timed() as record:
        trace = bambi.Model(formula, data.dropna()).fit(
            inference_method="nutpie", chains=4, cores=2, random_seed=job.seed, progressbar=False, **settings
        )
    columns = {}
    for name, draws in trace.posterior.data_vars.items():
        if draws.ndim == 2:
            columns[name] = draws.values
        else:
            levels = draws[draws.dims[2]].values
            columns |= {f"{name}[{level}]": draws.values[..., place] for place, level in enumerate(levels)}
    chains = [pd.DataFrame({label: draws[chain] for label, draws in columns.items()}) for chain in range(4)]
    return record | {"formula": formula, "summary": describe(chains).to_dict()}
