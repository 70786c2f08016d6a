"""Coverage in repeated informative, clustered samples from one simulated finite population.

    python -m tests.long.survey --samples 200 --unweighted 50

Nothing here is simulated by the package. The targets are the population's own mean, share and least-squares slope.
"""

import argparse
import warnings
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import mnarformula as mf

STRATA, CLUSTERS, CLUSTER_SIZE = 5, 400, 100
DESIGN = mf.Design("weight", strata="stratum", psu="cluster")
DELTAS = {"MAR": 0.0, "MNAR": -0.8}
QUANTITIES = {"mean": mf.Mean(), "share": mf.Mean(of="I(y > 1)", where="group == 1"), "slope": "x"}


@cache
def population() -> pd.DataFrame:
    """Make people in clusters and strata, with the sizes to which their chances of selection are proportional."""
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(STRATA * CLUSTERS), CLUSTER_SIZE)
    stratum, size = cluster // CLUSTERS, cluster.size
    in_x, in_y, in_group = rng.standard_normal((3, STRATA * CLUSTERS))[:, cluster]
    x = 0.2 * (stratum - 2) + 0.4 * in_x + rng.standard_normal(size)
    group = (rng.random(size) < expit(-0.4 + 0.5 * in_group)).astype(int)
    own = rng.standard_normal(size)
    return pd.DataFrame(
        {
            "stratum": stratum,
            "cluster": cluster,
            "x": x,
            "group": group,
            "y": 0.5 * x + 0.4 * group + 0.4 * in_y + own,
            # Low responses are oversampled at both stages, and the more so where x is high.
            "cluster_size": np.exp(-0.25 * in_y),
            "person_size": 0.15 + expit(-own * (1 + np.tanh(x))),
        }
    )


def truths() -> pd.Series:
    people = population()
    columns = np.column_stack([people["x"], people["group"], np.ones(len(people))])
    share = (people["y"][people["group"] == 1] > 1).mean()
    return pd.Series(
        [people["y"].mean(), share, np.linalg.lstsq(columns, people["y"])[0][0]], list(QUANTITIES)
    )


def sample(psus: int, each: int, delta: float, rng: np.random.Generator) -> pd.DataFrame:
    """Draw clusters in each stratum and then `each` people in them, with replacement, and hide some responses."""
    people, parts, count = population(), [], psus // STRATA
    for stratum, sizes in enumerate(people["cluster_size"].to_numpy()[::CLUSTER_SIZE].reshape(STRATA, -1)):
        for number, cluster in enumerate(rng.choice(CLUSTERS, count, p=sizes / sizes.sum())):
            start = (stratum * CLUSTERS + cluster) * CLUSTER_SIZE
            members = people.iloc[start : start + CLUSTER_SIZE]
            chances = (members["person_size"] / members["person_size"].sum()).to_numpy()
            picked = rng.choice(CLUSTER_SIZE, each, p=chances)
            expected = count * sizes[cluster] / sizes.sum() * each * chances[picked]
            parts.append(members.iloc[picked].assign(cluster=number, weight=1 / expected))
    data = pd.concat(parts, ignore_index=True)
    seen = rng.random(len(data)) < expit(1.1 - 0.5 * data["x"] + delta * data["y"])
    return data.assign(y=data["y"].where(seen), y_true=data["y"])


def model(data: pd.DataFrame, delta: float, design: mf.Design | None) -> mf.Model:
    selection = {"missingness": "observed ~ x + y", "priors": {"observed_y": delta}} if delta else {}
    return mf.Model("y ~ x + group", data, design=design, **selection)


def trial(psus: int, mechanism: str, number: int, weighted: bool) -> pd.DataFrame:
    """Fit one sample of about 600 people, and give each quantity's error and whether its interval covers."""
    delta = DELTAS[mechanism]
    data = sample(psus, 600 // psus, delta, np.random.default_rng([psus, bool(delta), number]))
    fit = model(data, delta, DESIGN if weighted else None).fit(
        400, chains=2, random_seed=number, progressbar=False
    )
    table, truth = fit.estimate(QUANTITIES), truths()
    covers = (table["lower"] <= truth) & (truth <= table["upper"])
    return pd.DataFrame({"error": table["mean"] - truth, "sd": table["sd"], "covers": covers})


def coverage(psus: int, mechanism: str, samples: int, weighted: bool) -> pd.DataFrame:
    trials = pd.concat(trial(psus, mechanism, number, weighted) for number in range(samples))
    return trials.groupby(level=0, sort=False).agg(
        samples=("covers", "size"),
        coverage=("covers", "mean"),
        bias=("error", "mean"),
        spread=("error", "std"),
        sd=("sd", "mean"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1000, help="for each row with a design")
    parser.add_argument("--unweighted", type=int, default=100, help="for each row without one")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mf.MnarWarning)
    for weighted, psus, mechanism in product((True, False), (15, 60), DELTAS):
        if samples := arguments.samples if weighted else arguments.unweighted:
            print(f"\n{'Design' if weighted else 'Unweighted'}, {psus} PSUs, {mechanism}")
            print(coverage(psus, mechanism, samples, weighted).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
