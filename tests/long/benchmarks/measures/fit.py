"""One whole fit, from the frame to the draws. Making the data and summarising the draws are not timed."""

from contextlib import redirect_stderr
from dataclasses import replace

import pandas as pd

from tests.long.benchmarks import peers
from tests.long.benchmarks.agreement import describe, describe_fit
from tests.long.benchmarks.cases import CASES, paper, wide
from tests.long.benchmarks.cases.case import Case, Jags
from tests.long.benchmarks.measures.watch import Screen, cached_files, timed

_CASES = CASES | {
    "cold": paper.CASE,
    "national": replace(paper.CASE, people=100_000),
    "wide": Case("", 5000, wide.simulate, wide.model, {}, {}),
}
QUICK = {"tune": 60, "draws": 60}
# With fewer draws a chain than this, a stopped run has no ESS to speak of.
_FEWEST = 50


def _data(job):
    case = _CASES[job.name]
    if job.data:
        return pd.read_csv(job.data)
    return case.simulate(min(case.people, 1000) * job.size) if job.quick else case.data(job.size)


def ours(job):
    data, screen = _data(job), Screen()
    settings = {"draws": QUICK["draws"]} if job.quick else {}
    with redirect_stderr(screen), timed() as record:
        fit = _CASES[job.name].model(data).fit(random_seed=job.seed, cores=2, **settings)
    table = describe_fit(fit)
    return record | {
        "people": len(fit.model.spec.panel.people),
        "method": fit.posterior.method,
        "shown": screen.first,
        "ess": table.ess_bulk.min(),
        "summary": table.to_dict(),
    }


def peer(job):
    data, settings = _data(job), _CASES[job.name].peers[job.side]
    if job.quick:
        settings = replace(settings, **QUICK)
    if isinstance(settings, Jags):
        return _record(peers.run_jags(settings, data, job.seed, job.limit))
    if job.size > 1:
        # All chains must run at once, to have draws when the limit comes.
        settings = replace(settings, chains=2, draws=settings.chains * settings.draws // 2)
    before = cached_files()
    with timed() as building:
        compiled = peers.compile_model(settings, settings.build(data))
    if job.may_restart and cached_files() - before:
        return {"restart": True}
    with timed() as sampling:
        run = peers.sample_nutpie(settings, compiled, job.seed, max(job.limit - building["seconds"], 1))
    return _record(replace(run, seconds=building["seconds"] + run.seconds)) | {
        "building": building["seconds"],
        "cpu_seconds": building["cpu_seconds"] + sampling["cpu_seconds"],
    }


def _record(run):
    lengths = [len(chain) for chain in run.chains]
    record = run.details | {"seconds": run.seconds, "sampling": run.sampling, "stopped": run.stopped}
    record["lengths"] = lengths
    if len(lengths) == run.details["chains"] and min(lengths) >= _FEWEST:
        record["summary"] = describe(run.chains).to_dict()
    return record
