"""Multiple imputation by R's mice with its defaults, analysed as the complete cases are."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from tests.long.coverage.estimators import analyse, pool
from tests.long.coverage.methods import ALL_SCENARIOS, MICE, record, summaries


def is_installed(rscript):
    if not shutil.which(rscript):
        return False
    return subprocess.run([rscript, "-e", "library(mice)"], capture_output=True).returncode == 0


def _for_imputing(data):
    """Give a panel one row a person, as mice's users do. A cluster's label is no predictor."""
    if "visit" not in data:
        return data.drop(columns="id", errors="ignore")
    people = data.drop(columns="visit").groupby("id")
    varies = people.nunique().max() > 1
    wide = data.pivot(index="id", columns="visit", values=list(varies.index[varies]))
    wide.columns = [f"{name}_{visit}" for name, visit in wide.columns]
    return wide.join(people.first().loc[:, ~varies])


def _filled(data, completed):
    """Undo `_for_imputing`. The rows of a simulated panel are sorted by person and visit."""
    if "visit" not in data:
        return data.assign(**{name: completed[name].to_numpy() for name in data if name != "id"})
    visits, columns = data.visit.unique(), {}
    for name in data.columns[data.isna().any()]:
        wide = [name if name in completed else f"{name}_{visit}" for visit in visits]
        columns[name] = completed[wide].to_numpy().ravel()
    return data.assign(**columns)


def _pooled(stem, scenario, number):
    if stem.with_suffix(".error").exists():
        raise RuntimeError(stem.with_suffix(".error").read_text().strip())
    data = scenario.data_set(number)[1]
    frames = [_filled(data, rows) for _, rows in pd.read_csv(stem.with_suffix(".completed")).groupby(".imp")]
    if any(frame.isna().any(axis=None) for frame in frames):
        raise RuntimeError("mice left gaps")
    analyses = [analyse(scenario, frame) for frame in frames]
    return summaries({target: pool([each[target] for each in analyses]) for target in analyses[0]})


def run(rscript, data_sets, limit):
    """Give a record for each (scenario's name, number), from one R process."""
    with tempfile.TemporaryDirectory() as folder:
        stems = [Path(folder, f"{name}-{number}") for name, number in data_sets]
        seeds = [ALL_SCENARIOS[name].fit_seed(number) for name, number in data_sets]
        pd.DataFrame({"file": [stem.name for stem in stems], "seed": seeds}).to_csv(Path(folder, "jobs.csv"))
        for stem, (name, number) in zip(stems, data_sets, strict=True):
            data = _for_imputing(ALL_SCENARIOS[name].data_set(number)[1])
            data.to_csv(stem.with_suffix(".csv"), index=False, na_rep="NA")
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), folder], check=True)

        records = []
        for stem, (name, number) in zip(stems, data_sets, strict=True):
            result = record(MICE, name, number, limit, partial(_pooled, stem))
            seconds, *warned = stem.with_suffix(".log").read_text().splitlines()
            result["seconds"] += float(seconds)
            result["warnings"] += warned
            records.append(result)
        return records
