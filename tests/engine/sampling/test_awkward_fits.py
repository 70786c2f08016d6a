"""Awkward inputs whose right outcome shows only in a fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarformula as mf

PANEL = {"id": "id", "time": "t"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((120, 4)), columns=["x", "b", "c", "noise"])
    frame = frame.assign(id=[f"p{row // 3}" for row in range(120)], t=np.arange(120) % 3)
    return frame.assign(y=frame.x + frame.noise, region=rng.choice(["east", "north", "west"], 120))


def fitted(*arguments, **options):
    return mf.Model(*arguments, **options).fit(random_seed=1, progressbar=False)


def hidden(frame, **rows):
    return frame.assign(**{name: frame[name].mask(frame.index.isin(own)) for name, own in rows.items()})


@pytest.mark.parametrize(
    ("terms", "mean"),
    [
        ("x + x:b + x:c", lambda d: d.x * (1 + 0.5 * d.b - 0.5 * d.c)),
        ("scale(x) + I(x**2)", lambda d: 2 * d.x + 0.2 * d.x**2),
        ("poly(x, 2)", lambda d: 2 * d.x + 0.2 * d.x**2),
        ("bs(x, df=4)", lambda d: d.x + 0.1 * d.x**3),
        ("x + I(x > 0.5)", lambda d: d.x + (d.x > 0.5)),
    ],
)
def test_every_term_follows_the_same_imputed_value(data, terms, mean):
    """The response is nearly a function of the covariates, so each completed row must nearly satisfy it."""
    data = hidden(data.assign(y=mean(data) + 0.2 * data.noise), x=range(0, 120, 10), c=[10, 11, 12])
    for frame in fitted(f"y ~ {terms}", data).complete(5):
        assert (frame.y - mean(frame)).abs().max(skipna=False) < 1


def test_every_imputation_of_a_logged_covariate_is_positive(data):
    data = hidden(data.assign(income=np.exp(2 * data.x)), income=range(0, 120, 4))
    assert all((frame.income > 0).all() for frame in fitted("y ~ log(income)", data).complete(50))


@pytest.mark.parametrize("gaps", [1, 2, 3, 4])
def test_every_level_can_be_drawn_at_every_gap(data, gaps):
    frames = fitted("y ~ region", hidden(data, region=range(gaps))).complete(60)
    for row in range(gaps):
        assert {frame.region[row] for frame in frames} == {"east", "north", "west"}


def test_a_fixed_delta_raises_no_alarm(data):
    data = hidden(data, y=range(0, 120, 4))
    fit = fitted("y ~ x", data, missingness="observed ~ y", priors={"observed_y": 0.5})
    assert not fit.diagnose().problems
    assert fit.summary().notna().all(axis=None)
    assert "observed_y" not in fit.summary().index
    assert (fit.draws().observed_y == 0.5).all()


def test_a_persons_missing_factor_has_one_value_a_draw(data):
    data = hidden(data.assign(region=data.groupby("id").region.transform("first")), region=[3, 4, 5])
    frames = fitted("y ~ region + (1|id)", data, **PANEL).complete(40)
    assert all(frame.region[3:6].nunique(dropna=False) == 1 for frame in frames)
    assert {frame.region[3] for frame in frames} == {"east", "north", "west"}


def test_a_person_with_only_the_middle_wave_is_completed(data):
    data = data.drop(index=[0, 2, 17, 29, 41, 52])
    fit = fitted("y ~ t + (1|id)", data, missingness="observed ~ change", entry="start", **PANEL)
    frame = fit.complete(1)[0]
    assert frame[frame.id == "p0"].dropna(subset="y").t.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "index", [[f"row {row}" for row in range(120)], [7] * 120], ids=["text", "duplicated"]
)
def test_results_map_to_shuffled_rows(data, index):
    data = hidden(data.assign(y=10 * data.x + 0.1 * data.noise), y=range(1, 120, 5))
    data = data.sample(frac=1, random_state=0).set_axis(index)
    fit = fitted("y ~ x", data, missingness="observed ~ y", priors={"observed_y": 0.1}, **PANEL)
    frame = fit.complete(1)[0]
    assert frame.index.equals(data.index)
    assert frame.y.to_numpy() == pytest.approx(10 * data.x.to_numpy(), abs=0.5)
    assert fit.predict()["mean"].to_numpy() == pytest.approx(10 * data.x.to_numpy(), abs=0.2)


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_loo_on_twenty_rows(data):
    data = hidden(data[:20], y=range(0, 20, 4))
    loo = fitted("y ~ x", data, missingness="observed ~ y").loo()
    assert loo.n_data_points == 20
    # No better than the true density of what was seen, give or take a little luck.
    truth = stats.norm.logpdf(data.y - data.x)[data.y.notna()].sum() + 15 * np.log(0.75) + 5 * np.log(0.25)
    assert truth - 10 < loo.elpd < truth + 3
