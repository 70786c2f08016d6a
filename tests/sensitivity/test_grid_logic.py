"""The grid's bookkeeping, with a sampler whose answers are known."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mnarformula as mf
from mnarformula.limits import MAX_GRID_CELLS
from mnarformula.sensitivity import cells, task

LOW, HIGH = "observed_pw(y, 1)[<1]", "observed_pw(y, 1)[>=1]"
SD = 0.1


@pytest.fixture(scope="module")
def two(data):
    return mf.Model("y ~ x", data, missingness="observed ~ x + pw(y, 1)")


@pytest.fixture
def sampler(monkeypatch, posterior_of):
    """The slope is Normal(0.5 - sum of deltas, SD). Each call is logged, and `trouble` can spoil it."""

    def sample(spec, settings, near=None, stop=None):
        at = tuple(spec.parameters[spec.position[label]].prior for label in spec.deltas)
        start = near and tuple(near.flat[0, [spec.position[label] for label in spec.deltas]])
        sample.calls.append((at, settings.method, start))
        problems = sample.trouble(at, settings) or ()
        return posterior_of(
            spec, {"x": 0.5 - sum(at), "sigma": 1}, SD, settings.seed, settings.draws, problems=problems
        )

    sample.calls, sample.trouble = [], lambda at, settings: None
    monkeypatch.setattr(task, "sample", sample)
    return sample


def run(model, deltas, quantities=None, **keywords):
    return model.sensitivity(deltas, quantities, **{"random_seed": 1, "progressbar": False} | keywords)


def test_three_ways_to_give_cells():
    labels = [LOW, HIGH]
    assert cells.cell_table(labels, [0, 1]).to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    by_label = cells.cell_table(labels, {"observed_pw(y,1)[>=1]": [1, 2, 2], LOW: 0})
    assert by_label.to_dict("list") == {HIGH: [1, 2], LOW: [0, 0]}
    listed = pd.DataFrame({LOW: [0, 1], HIGH: [0, 1]}, index=["a", "b"])
    assert cells.cell_table(labels, listed).to_numpy().tolist() == [[0, 0], [1, 1]]
    assert 0 in cells.cell_table(["d"], np.arange(-1, 1, 0.1))["d"].to_list()


@pytest.mark.parametrize(
    ("deltas", "message"),
    [
        ([], "one or more"),
        ([0, np.nan], "finite"),
        (["low"], "numbers"),
        ([[0, 1], [1, 0]], "DataFrame"),
        ({"observed_pw(y, 1)[<0]": [0]}, "Did you mean"),
        ({"x": [0]}, "not one of the deltas"),
        ({}, "at least one"),
        (np.arange(int(MAX_GRID_CELLS**0.5) + 1), "limit"),
    ],
)
def test_bad_cells_are_refused_before_sampling(two, sampler, deltas, message):
    with pytest.raises(mf.MnarError, match=message):
        run(two, deltas)
    assert not sampler.calls


def test_other_bad_arguments_are_refused_before_sampling(model, sampler):
    for keywords, message in [
        ({"quantities": {"slope": "X"}}, "no parameter"),
        ({"executor": 4}, "executor"),
        ({"random_seed": -1}, "random_seed"),
        ({"checkpoint": True}, "folder"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            run(model, [0], **keywords)
    with pytest.raises(mf.MnarError, match="no deltas"):
        run(model.update(missingness=None), [0])
    assert not sampler.calls


def test_each_cell_starts_from_a_neighbour_nearer_to_mar(two, sampler):
    run(two, [-2, -1, 0, 1, 2])
    assert sampler.calls[0] == ((0, 0), "auto", None)
    for at, _, start in sampler.calls[1:]:
        assert np.abs(np.subtract(at, start)).max() == 1
        assert np.abs(start).max() < np.abs(at).max()


def test_a_long_line_has_few_generations():
    starts = cells.starting_cells(pd.DataFrame({"d": np.linspace(0, 1, 500)}))

    def depth(cell):
        return 0 if starts[cell] is None else 1 + depth(starts[cell])

    assert max(map(depth, range(500))) == cells.GENERATIONS


def test_timing_changes_nothing(two, sampler):
    first, calls = run(two, [-1, 0, 1, 2]).summary(), set(sampler.calls)
    sampler.calls.clear()
    sampler.trouble = lambda at, settings: time.sleep(0.02 * (hash(at) % 3))
    with ThreadPoolExecutor(7) as executor:
        pd.testing.assert_frame_equal(run(two, [-1, 0, 1, 2], executor=executor).summary(), first)
    assert set(sampler.calls) == calls


def test_summary_extremes_and_fit_at(two, sampler):
    grid = run(two, {LOW: [-1, 0], HIGH: [0, 0.5]}, {"slope": "x", "twice": lambda draws: 2 * draws["x"]})
    table = grid.summary()
    assert list(table.columns[:4]) == [LOW, HIGH, "quantity", "mean"]
    expected = (0.5 - table[LOW] - table[HIGH]) * np.where(table.quantity == "twice", 2, 1)
    np.testing.assert_allclose(table["mean"], expected, atol=0.03)
    extremes = grid.extremes().query("quantity == 'slope'").set_index("extreme")[[LOW, HIGH]]
    assert extremes.T.to_dict("list") == {"minimum": [0, 0.5], "maximum": [-1, 0], "MAR": [0, 0]}
    fit = grid.fit_at({HIGH: 0.5, LOW: -1})
    assert fit.summary().loc["x", "mean"] == grid.fit_at([-1, 0.5]).summary().loc["x", "mean"]
    assert LOW not in fit.summary().index
    assert set(fit.draws()[LOW]) == {-1}
    with pytest.raises(mf.MnarError, match=r"nearest is \[0.0, 0.5\]"):
        grid.fit_at([0, 0.4])
    with pytest.raises(mf.MnarError, match="one value for each"):
        grid.fit_at(0)


def test_a_cells_model_is_the_one_that_update_would_build(two):
    elicited = two.update(priors=mf.ElicitedPrior(["observed_x", LOW], [0, 1], np.eye(2)))
    for model in (two, elicited, two.update(priors={LOW.replace(" ", ""): 3})):
        quick, rebuilt = model.with_deltas({LOW: 1}), model.update(priors={LOW: 1})
        assert quick.spec.parameters == rebuilt.spec.parameters == quick.update().spec.parameters
        assert repr(quick) == repr(rebuilt)


def test_a_real_interrupt_stops_the_running_cells(model, monkeypatch):
    stops = []

    def endless(spec, settings, near, stop):
        stops.append(stop)
        _thread.interrupt_main()
        stop.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr(task, "sample", endless)
    with pytest.raises(KeyboardInterrupt):
        run(model, [0, 1])
    assert [stop.is_set() for stop in stops] == [True]


def test_where_takes_a_frame_function_a_row_function_ranges_or_a_mask(two, sampler):
    grid = run(two, [-1, 0, 1])
    wanted = [[0, 0], [0, 1], [1, 0], [1, 1]]
    for predicate in (
        lambda frame: (frame >= 0).all(axis=1),
        lambda cell: cell[LOW] >= 0 and cell[HIGH] >= 0,
        lambda cell: cell.min() >= 0,
        {LOW: (0, 1), HIGH: (0, 5)},
        grid.cells.min(axis=1) >= 0,
    ):
        assert grid.where(predicate).cells.to_numpy().tolist() == wanted
    with pytest.raises(mf.MnarError, match="No cell"):
        grid.where({LOW: (5, 6)})
    with pytest.raises(mf.MnarError, match="only the deltas"):
        grid.where(lambda cell: cell["delta"] > 0)
    with pytest.raises(mf.MnarError, match="only the deltas"):
        grid.where(lambda cells: cells.typo > 0)


def test_tipping_point_and_its_error_match_the_closed_form(model, sampler):
    found = [run(model, [-0.5, 0, 0.25, 0.5], random_seed=seed).tipping_point("x") for seed in range(40)]
    points = pd.concat(found)
    assert len(points) == 40
    assert set(zip(points.event, points.bound, strict=True)) == {("starts to hold", "lower")}
    error = points.mcse.mean()
    assert points.observed_y.mean() == pytest.approx(0.5 - norm.ppf(0.975) * SD, abs=4 * error / 40**0.5)
    assert points.observed_y.std() == pytest.approx(error, rel=0.35)


def test_tipping_point_when_the_interval_jumps_holds_at_mar_or_never_does(model, sampler):
    grid = run(model, [-1, 0, 1])
    assert grid.tipping_point("x").observed_y.item() == pytest.approx(0.304, abs=0.03)
    assert grid.tipping_point("x", null=10).empty
    assert grid.tipping_point("x", null=0.5).event.to_list() == ["already holds", *["ceases to hold"] * 2]
    with pytest.raises(mf.MnarError, match="no quantity"):
        grid.tipping_point("z")


@pytest.mark.parametrize("deltas", [[0, 0.2, 0.4], pd.DataFrame({LOW: [0, 0.1, 0.2], HIGH: [0, 0.1, 0.2]})])
def test_tipping_points_in_two_deltas_lie_on_the_boundary(two, sampler, deltas):
    points = run(two, deltas).tipping_point("x").query("event == 'starts to hold'")
    assert len(points) == (1 if isinstance(deltas, pd.DataFrame) else 4)
    np.testing.assert_allclose(points[LOW] + points[HIGH], 0.304, atol=0.03)


def test_a_failing_cell_is_rerun_and_then_marked(model, sampler):
    def trouble(at, settings):
        if at == (-1,):
            raise mf.MnarError("no probability")
        return ("R-hat is high.",) if at == (2,) or (at == (1,) and settings.method == "auto") else ()

    sampler.trouble = trouble
    with pytest.warns(mf.MnarWarning, match="2 of 5 cells failed"):
        grid = run(model, [-1, 0, 1, 2, 3], ["x"])
    assert grid.diagnose()[["attempts", "failed"]].to_dict("list") == {
        "attempts": [2, 1, 2, 2, 1],
        "failed": [True, False, False, True, False],
    }
    assert grid.summary().failed.to_list() == [True, False, False, True, False]
    assert ((1,), "nuts", None) in sampler.calls
    assert ((3,), "auto", (1,)) in sampler.calls
    with pytest.warns(mf.MnarWarning, match="left out"):
        assert grid.extremes().observed_y.to_list() == [3, 0, 0]
    with pytest.warns(mf.MnarWarning, match="R-hat"):
        grid.fit_at(2)
    with pytest.raises(mf.MnarError, match="no probability"):
        grid.fit_at(-1)


def test_a_quantity_that_mixes_slowly_gets_more_draws(model, sampler):
    def sticky(draws):
        return draws["x"].rolling(3, min_periods=1).mean()

    table = run(model, [0], {"sticky": sticky}).summary()
    assert len(sampler.calls) == 2
    assert table.ess_bulk.item() >= 1000


def test_ctrl_c_cancels_the_rest_and_the_checkpoint_resumes(two, sampler, tmp_path):
    whole = run(two, [-2, -1, 0, 1, 2]).summary()
    sampler.calls.clear()

    def interrupt(at, settings):
        if len(sampler.calls) >= 12:
            raise KeyboardInterrupt

    sampler.trouble = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(two, [-2, -1, 0, 1, 2], checkpoint=tmp_path / "kept")
    for thread in threading.enumerate():
        if thread.name.startswith("mnarformula"):
            thread.join()
    kept = sorted((tmp_path / "kept").glob("*.npz"))
    assert 5 < len(kept) < 12
    kept[0].write_bytes(kept[0].read_bytes()[:500])

    sampler.calls.clear()
    sampler.trouble = lambda at, settings: None
    resumed = run(two, [-2, -1, 0, 1, 2], checkpoint=tmp_path / "kept", random_seed=None)
    pd.testing.assert_frame_equal(resumed.summary(), whole, check_exact=True)
    assert len(sampler.calls) == 25 - len(kept) + 1


def test_a_checkpoint_refuses_other_data_models_and_seeds(model, data, sampler, tmp_path):
    run(model, [0, 1], checkpoint=tmp_path)
    changed = data.assign(x=data.x.where(data.index != 7, 0.0))
    for other, message in [
        (model.update(data=changed), "other data"),
        (model.update(family="t"), "another model"),
        (model.update(priors={"sigma": 1}), "another model"),
        (model.update(missingness=mf.Missingness("observed ~ x + y", link="probit")), "another model"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            run(other, [0, 1], checkpoint=tmp_path)
    with pytest.raises(mf.MnarError, match="random_seed=1"):
        run(model, [0, 1], checkpoint=tmp_path, random_seed=2)
    # New quantities, and a column that the model does not read, need no new fit.
    sampler.calls.clear()
    run(model.update(data=data.assign(note="a")), [0, 1], {"mean": mf.Mean()}, checkpoint=tmp_path)
    assert not sampler.calls


def test_a_checkpoint_never_overwrites_a_file(model, sampler, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(mf.MnarError, match="folder"):
        run(model, [0], checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_shifts_need_one_fit(model, data, sampler):
    mixture = model.update(missingness=mf.PatternMixture())
    with pytest.raises(mf.MnarError, match="ignore a PatternMixture"):
        run(mixture, [0, 1])
    grid = run(mixture, [-2, 0, 2], {"mean": mf.Mean()})
    assert len(sampler.calls) == 1
    np.testing.assert_allclose(np.diff(grid.summary()["mean"]), 2 * data.y.isna().mean(), atol=0.01)
    assert grid.fit_at(2).estimate(mf.Mean())["mean"].item() == pytest.approx(grid.summary()["mean"].iloc[2])
