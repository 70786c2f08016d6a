"""Each public call on the simulated cohort, once, in the order in which a user might make them."""

import inspect
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import mnarformula as mf
from tests.long.benchmarks.measures.watch import timed

DEGREE = {"degree": mf.Contrast("edu", "degree", "no degree", scale="ratio")}
SCENARIOS = {
    "level": [5, 10, 20, 10, 10, 10],
    "change": [0, 0, 0, -3, 3, 0],
    "eth": ["white"] * 5 + ["non-white"],
    "lower": [0.55, 0.7, 0.8, 0.4, 0.6, 0.5],
    "best": [0.7, 0.85, 0.92, 0.6, 0.75, 0.7],
    "upper": [0.85, 0.95, 0.98, 0.8, 0.9, 0.85],
}


class Clock:
    """Times calls. One that fails is recorded as such, and the others go on."""

    def __init__(self):
        self.calls = {}

    def __call__(self, name, function, *arguments, **options):
        try:
            with timed() as record:
                result = function(*arguments, **options)
        except Exception as error:
            record, result = {"error": repr(error)}, None
        self.calls[name] = record
        # If the job runs out of time, its log shows how far it came.
        print(name, record, flush=True)
        return result

    def methods(self, owner, **calls):
        """Time an object's methods, each with its arguments; then its displays and every plot that it has."""
        kind = type(owner).__name__
        for name, arguments in calls.items():
            self(f"{kind}.{name}", getattr(owner, name), *arguments)
        for name in dir(owner):
            if name in ("__repr__", "_repr_html_"):
                self(f"{kind}.{name}", getattr(owner, name))
            elif name.startswith("plot"):
                self(f"{kind}.{name}", _draw, getattr(owner, name))


def _draw(plot):
    """Make a plot and render it."""
    needed = [name for name, each in inspect.signature(plot).parameters.items() if each.default is each.empty]
    known = {"quantity": "degree", "contrast": DEGREE["degree"]}
    plot(*(known[name] for name in needed if name in known)).figure.canvas.draw()
    plt.close("all")


def ours(job):
    matplotlib.use("agg")
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        _use(clock, job, Path(folder))
    records = clock.calls.values()
    return {"seconds": sum(record.get("seconds", 0) for record in records), "calls": clock.calls}


def _use(clock, job, folder):
    people = (150 if job.quick else 559) * job.size
    data, truth = clock("simulate_cohort", mf.simulate_cohort, people, job.seed, truth=True)
    recovered, quiet = truth.hpay[truth.reissued], {"random_seed": job.seed, "progressbar": False}
    clock("simulate_trial", mf.simulate_trial, 367 * job.size, job.seed)
    clock.methods(clock("patterns", mf.patterns, data, id="id", time="sweep"))
    model = clock(
        "Model",
        mf.Model,
        "log(hpay) ~ age + edu + (1|id) + (1|stratum)",
        data,
        family="t",
        missingness="observed ~ pw(level, 10) + pw(change, 0) + eth",
        id="id",
        time="sweep",
        priors={"nu": 4},
    )
    clock.methods(model, complete_cases=(), to_bambi=(), to_pymc=(), equations=(), prior_predictive=())
    clock.methods(clock("Model.graph", model.graph))
    clock("elicit", mf.elicit, model, pd.DataFrame(SCENARIOS))
    settings = quiet | ({"draws": 100} if job.quick else {})
    fit = clock("Model.fit", model.fit, **settings)
    if fit is None:
        return
    clock("Fit.idata", getattr, fit, "idata")
    clock.methods(
        fit,
        summary=(),
        draws=(),
        estimate=(DEGREE,),
        diagnose=(),
        imputations=(),
        compare_imputed=(),
        complete=(),
        predict=(),
        posterior_predictive=(),
        check=(),
        implied=(),
        validate=(recovered,),
        loo=(),
        dic=(),
        save=(folder / "fit.nc",),
    )
    clock("load (a fit)", mf.load, folder / "fit.nc")
    clock("Model.simulate", model.simulate, fit.draws().mean().to_dict(), job.seed)
    # Under t errors this model has no local index.
    normal = clock("Model.update", model.update, family="gaussian")
    at_zero = normal.update(priors=dict.fromkeys(model.deltas, 0)).fit(**settings)
    clock("Fit.local_sensitivity", at_zero.local_sensitivity)
    clock("compare", mf.compare, {"free": fit, "at zero": at_zero})
    clock("pool", mf.pool, np.linspace(0.2, 0.3, 20), np.full(20, 0.03))
    if job.size > 1:
        return

    if not job.quick:
        clock("Model.sensitivity (81 cells)", model.sensitivity, np.linspace(-1, 1, 9), DEGREE, **quiet)
    deltas = np.linspace(-1, 1, 2 if job.quick else 3)
    variants = {"normal errors": normal}
    run = partial(mf.study, model, variants, deltas, DEGREE, truth=recovered, **quiet)
    study = clock(f"study (4 models, {deltas.size**2} cells)", run)
    if study is None:
        return
    clock.methods(
        study.grid,
        summary=(),
        extremes=(),
        tipping_point=("degree", 1),
        fit_at=([1, 1],),
        implied=(),
        validate=(recovered,),
        save=(folder / "grid.nc",),
    )
    clock.methods(
        study, summary=(), compare=(), report=(folder / "report.html",), save=(folder / "study.nc",)
    )
    clock("load (a study)", mf.load, folder / "study.nc")
