"""Write the files of format 1 in ``version_1/``, and what the version that wrote them made of each.

They stand for users' old files, so never write them with later code. From a folder outside the repository:

    PYTHONPATH=<a checkout of 1b094c6> python <this file>

All the data are simulated, and the runs are far too short for inference.
"""

import json
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import mnarformula as mf

FOLDER = Path(__file__).parent / "version_1"
DRAWS = 3  # at which densities are recorded


def survey(n=60):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    y = 1 + x + 0.5 * z + rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": y,
            "x": x,
            "z": z,
            "w": rng.normal(size=n) + y,
            "pay": np.exp(0.4 * y),
            "skewed": rng.lognormal(size=n),
            "rating": rng.integers(1, 6, n) * 1.0,
            "visits": rng.poisson(1.5, n) * 1.0,
            "event": (y > 1.5) * 1,
            "arm": np.array(["a", "b"])[np.arange(n) % 2],
            "site": np.arange(n) // 10,
            "answer": pd.Categorical.from_codes(
                np.array([0, 1, 3])[np.digitize(y, [0.3, 1.7])], ["no", "rarely", "often", "always"], True
            ),
        }
    )


def panel(people=24, waves=(0, 1, 2)):
    rng = np.random.default_rng(1)
    person, wave = np.repeat(np.arange(people), len(waves)), np.tile(waves, people)
    x = rng.normal(size=person.size)
    y = 2 + 0.3 * wave + 0.5 * x + rng.normal(size=people)[person] + rng.normal(size=person.size)
    degree = (wave >= rng.integers(0, 6, people)[person]) * 1.0
    return pd.DataFrame({"id": person, "t": wave, "y": y, "x": x, "arm": person % 2, "degree": degree})


def gaps(data, *names):
    rng = np.random.default_rng(2)
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < 0.12) for name in names})


def models():
    """Give a model for each default that has changed since."""
    timed = {"id": "id", "time": "t"}
    lost_wave = gaps(panel(waves=(0, 1, 3)), "y")
    as_factor = lost_wave.assign(t=pd.Categorical(lost_wave.t, [0, 1, 2, 3], ordered=True))
    empty_cell = survey().assign(high=lambda d: np.where((d.z > 0) & (d.arm == "a"), "yes", "no"))
    return {
        "coefficient_priors": mf.Model("event ~ x * arm + (1|site)", gaps(survey(), "event"), "bernoulli"),
        "group_slopes": mf.Model("y ~ t + (t|id)", gaps(panel(), "y"), **timed),
        "unstructured": mf.Model(
            "y ~ C(t) * arm",
            gaps(panel(), "y"),
            residuals="unstructured",
            missingness=mf.PatternMixture(shift=-1),
            **timed,
        ),
        "covariate_shapes": mf.Model("y ~ log(skewed) + rating + visits", gaps(survey(), "skewed", "rating")),
        "covariate_terms": mf.Model("y ~ x * arm + I(z**2) + (1|site)", gaps(survey(), "x")),
        "written_covariate": mf.Model("y ~ skewed + x", gaps(survey(), "skewed"), impute="skewed ~ x"),
        "transitions": mf.Model("y ~ x + lag(y)", gaps(panel(), "x", "y"), **timed),
        "only_in_missingness": mf.Model("y ~ x", gaps(survey(), "y", "x", "w"), missingness="observed ~ w"),
        "beside_a_delta": mf.Model(
            "y ~ x", gaps(survey(), "y", "x"), missingness="observed ~ y + z", priors={"observed_y": 0.5}
        ),
        "unused_answer": mf.Model("answer ~ x", gaps(survey(), "answer"), "cumulative"),
        "listed_wave": mf.Model("y ~ t", lost_wave, residuals="unstructured", waves=[0, 1, 2, 3], **timed),
        "declared_wave": mf.Model("y ~ x", as_factor, residuals="ar1", **timed),
        "declared_wave_lag": mf.Model("y ~ lag(y)", as_factor, **timed),
        "absorbing": mf.Model(
            "y ~ degree",
            gaps(panel(waves=(0, 1, 1.5, 2)), "degree"),
            waves=[0, 1, 2],
            impute=mf.Impute("degree ~ 1", absorbing=1),
            **timed,
        ),
        "spline": mf.Model("y ~ bs(x, df=4)", gaps(survey(), "x")),
        "empty_cell": mf.Model("y ~ arm * high", gaps(empty_cell, "y"), priors={"arm:high": 0}),
    }


def described(fit, coordinates):
    """Give what must not change about a fit. `coordinates` is the class that holds the prior's density."""
    spec = fit.model.spec
    mapping, draws = coordinates(spec), fit.posterior.flat[:DRAWS]
    # The second part holds the densities of the correlations.
    prior = np.array([mapping.log_prior(draw) + mapping.parameters(mapping.of(draw))[1] for draw in draws])
    (likelihood,) = fit.idata["log_likelihood"].data_vars.values()
    return {
        "submodels": [[each.name, each.formula, each.family.name, len(each.rows)] for each in spec.submodels],
        "priors": {each.label: f"{each.prior}, centred={each.centred}" for each in spec.parameters},
        "summary": fit.summary()[["mean", "sd", "lower", "upper"]].T.to_dict("list"),
        "log_prior": (prior - prior[0]).tolist(),
        "log_likelihood": likelihood.to_numpy()[0, :DRAWS].sum(axis=-1).tolist(),
    }


def thinned(outcome):
    """Keep a few draws, so that the file is small."""
    posterior, kept = outcome.posterior, np.s_[:2, :300:15]
    stats = {name: values[kept] for name, values in posterior.stats.items()}
    return replace(
        outcome,
        posterior=replace(posterior, values=posterior.values[kept], nodes=posterior.nodes[kept], stats=stats),
        draws={name: values[kept] for name, values in outcome.draws.items()},
    )


def grid_and_study():
    model = mf.Model(
        "log(pay) ~ x + arm",
        gaps(survey(), "pay"),
        missingness="observed ~ log(pay) + z",
        priors={"observed_log(pay)": 0.5},
    )
    quantities = {
        "x": "x",
        "pay": mf.Mean(),
        "log pay": mf.Mean(scale="link"),
        "ratio": mf.Contrast("arm", "b", "a", scale="ratio"),
    }
    whole = mf.study(
        model,
        variants={"t errors": model.update(family="t")},
        deltas={"observed_log(pay)": [0, 1]},
        quantities=quantities,
        random_seed=1,
        progressbar=False,
    )
    grid = mf.Grid(model, whole.grid.cells, [*map(thinned, whole.grid.outcomes)], quantities, whole.grid.seed)
    fitted = {name: fit.model for name, fit in whole.fits.items()}
    outcomes = {name: thinned(outcome) for name, outcome in whole.outcomes.items()}
    return grid, mf.Study(fitted, outcomes, grid, grid, quantities, None, whole.seed, whole.notes)


def main():
    warnings.simplefilter("ignore", mf.MnarWarning)
    coordinates, recorded = import_module("mnarformula.graph.priors").Coordinates, {}
    refused_since = {"letters": mf.Model("y ~ kind", survey().assign(kind=[1, 2, "a"] * 20))}
    for name, model in (models() | refused_since).items():
        fit = model.fit(draws=15, tune=100, chains=2, cores=1, random_seed=1, progressbar=False)
        fit.save(FOLDER / f"{name}.nc")
        recorded[name] = described(fit, coordinates)
    grid, study = grid_and_study()
    for name, result in {"grid": grid, "study": study}.items():
        result.save(FOLDER / f"{name}.nc")
        fits = study.fits if result is study else {"1": grid.fit_at(1)}
        recorded[name] = {
            "estimates": result.summary()[["mean", "lower", "upper"]].to_dict("list"),
            "fits": {key: described(fit, coordinates) for key, fit in fits.items()},
        }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(values)}" for name, values in recorded.items())
    (FOLDER / "recorded.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
