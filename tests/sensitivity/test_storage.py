import datetime
import decimal
from dataclasses import replace
from pathlib import Path

import arviz as az
import bambi as bmb
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mnarformula as mf
from mnarformula.sensitivity.serialisation import pack, unpack
from mnarformula.spec import defaults
from mnarformula.storage import netcdf
from mnarformula.storage.frames import frame_from, frame_record
from mnarformula.storage.models import unknown_names

DAYS = pd.to_datetime(["2020-01-01", None, "2020-06-01"])
COLUMNS = {
    "float32": pd.Series([1.5, np.nan, 3], dtype="float32"),
    "int8": pd.Series([1, 2, 3], dtype="int8"),
    "Int64": pd.Series([2**60 + 1, None, 3], dtype="Int64"),
    "Float64": pd.Series([0.1, None, 3], dtype="Float64"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "str": pd.Series(["<b>ö\0", None, ""], dtype="str"),
    "string": pd.Series(["a", None, "b"], dtype="string[python]"),
    "arrow": pd.Series([1, None, 3], dtype="int64[pyarrow]"),
    "arrow text": pd.Series(["a", None, "b"], dtype="large_string[pyarrow]"),
    "mixed": pd.Series([1, "1", None], dtype=object),
    "odd": pd.Series([datetime.date(2020, 1, 1), decimal.Decimal("1.10"), (1, "a")], dtype=object),
    "ordered": pd.Series(pd.Categorical(["hi", None, "lo"], ["lo", "mid", "hi"], ordered=True)),
    "cut": pd.Series(pd.cut([1, 5, 9], [0, 3, 10])),
    "dates": pd.Series(DAYS),
    "zoned": pd.Series(DAYS.tz_localize("Europe/London")),
    "utc": pd.Series(DAYS.tz_localize("UTC")),
    "stamps": pd.Series(list(DAYS.tz_localize("+02:00")), dtype=object),
    "periods": pd.Series(DAYS.to_period("M")),
    "spans": pd.Series(DAYS - DAYS[0]),
    "sparse": pd.Series([0, 0, 1.5], dtype="Sparse[float]"),
}


def round_trip(frame):
    return frame_from(unpack(pack(frame_record(frame))))


def reloaded(result, folder):
    result.save(folder / "saved.nc")
    return mf.load(folder / "saved.nc")


def test_every_dtype_survives():
    frame = pd.DataFrame(COLUMNS)
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_exact=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 4, -2, name="n"),
        pd.Index(["a", "a", "b"]),
        pd.Index([1, 2, 3], dtype=object),
        pd.date_range("2020-01-01", periods=3),
        pd.CategoricalIndex(["a", "b", "a"]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS], names=["id", None]),
    ],
)
def test_every_index_survives(index):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=index)
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_index_type=True)


def test_times_survive_a_zone_or_frequency_that_has_no_name():
    index = pd.bdate_range("2020-01-06", periods=3, freq="C", holidays=["2020-01-07"])
    frame = pd.DataFrame({"x": index.tz_localize("dateutil/Europe/Paris")}, index=index)
    found = round_trip(frame)
    assert found.index.equals(index)
    assert found.x.astype(str).equals(frame.x.astype(str))


def test_a_fit_keeps_its_model_and_only_the_models_columns(fit_of, tmp_path):
    data = mf.simulate_cohort(80, seed=1).assign(address="17 Private Road").rename(index="row {}".format)
    data.attrs["secret"] = "17 Private Road"
    elicited = mf.ElicitedPrior(["observed_Intercept", "observed_change"], [1, 0], [[1, 0.1], [0.1, 1]])
    model = mf.Model(
        "log(hpay) ~ scale(age) + edu + (age|id)",
        data,
        "t",
        id="id",
        time="sweep",
        missingness=mf.Missingness("observed ~ change", rows=lambda frame: frame.ctry == frame.ctry.iloc[0]),
        impute=mf.Impute("edu ~ 1", absorbing="degree", extra_data=data.iloc[:20]),
        priors={"nu": 4, "edu": bmb.Prior("Normal", mu=0, sigma=1), **elicited},
        fill={"age": "shift"},
    )
    fit = fit_of(model, {}, 1e-3)
    loaded = reloaded(fit, tmp_path)
    assert b"Private" not in (tmp_path / "saved.nc").read_bytes()
    pd.testing.assert_frame_equal(loaded.model.data, data[model.columns])
    pd.testing.assert_frame_equal(loaded.draws(), fit.draws(), check_exact=True)
    assert repr(loaded.model) == repr(model)
    assert loaded.model.spec.parameters == model.spec.parameters


def test_awkward_names_and_arviz(fit_of, tmp_path):
    name = "a/b <script>$'_\""
    data = pd.DataFrame(
        {"y/z": [1, 2, np.nan, 4, 2, 7.0], name: ["x/y", "</td>"] * 3, "chain": [1, 3, 2, 5, 4, 9]}
    )
    fit = fit_of(mf.Model(f"`y/z` ~ `{name}` + chain", data), {}, 0.01)
    pd.testing.assert_frame_equal(reloaded(fit, tmp_path).summary(), fit.summary())
    table = az.summary(az.from_netcdf(tmp_path / "saved.nc"), round_to="none")
    np.testing.assert_allclose(table["mean"], fit.summary()["mean"])


@pytest.mark.parametrize("blank_line", [False, True])
def test_people_known_only_by_columns_that_are_left_out_still_count(fit_of, tmp_path, blank_line):
    data = pd.DataFrame(
        {"y": [1, 2, np.nan, 4, np.nan, 3, np.nan], "number": [*range(6), np.nan if blank_line else 6]}
    )
    model = mf.Model("y ~ 1", data, missingness="observed ~ y")
    assert len(reloaded(fit_of(model, {}), tmp_path).model.spec.panel.person) == 7 - blank_line


def test_saved_priors_outlive_a_change_of_defaults(model, fit_of, tmp_path, monkeypatch):
    fit_of(model, {}).save(tmp_path / "old.nc")
    usual = defaults.normal
    monkeypatch.setattr(defaults, "normal", lambda mean, sd: usual(mean, 10 * sd))

    def priors(each):
        return [(parameter.prior, parameter.centred) for parameter in each.spec.parameters]

    assert priors(model.update()) != priors(model)
    assert priors(mf.load(tmp_path / "old.nc").model.update()) == priors(model)


def test_parameters_and_nodes_are_found_by_name(model, posterior_of, tmp_path):
    nodes = np.random.default_rng(0).normal(size=(4, 500, 2))
    posterior = posterior_of(model.spec, {}, 0.1, nodes=nodes, node_ids=np.array([3, 5]))
    mf.Fit(model, posterior).save(tmp_path / "fit.nc")
    kind, contents = netcdf.read(tmp_path / "fit.nc")
    record = contents["posteriors"][0]
    assert record["node_names"] == list(unknown_names(model.spec)[[3, 5]])
    record |= {name: record[name][..., ::-1] for name in ("values", "modes", "nodes")}
    record |= {name: record[name][::-1] for name in ("labels", "node_names")}
    netcdf.write(tmp_path / "fit.nc", kind, contents)
    loaded = mf.load(tmp_path / "fit.nc").posterior
    for name in ("values", "modes", "nodes", "node_ids"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(posterior, name))

    contents["models"][0]["arguments"]["formula"] = "y ~ 1"
    netcdf.write(tmp_path / "fit.nc", kind, contents)
    with pytest.raises(mf.MnarError, match="differs in 'x'"):
        mf.load(tmp_path / "fit.nc")


def test_files_that_cannot_be_read(model, fit_of, tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(mf.MnarError, match="no file"):
        mf.load(path)
    fit = fit_of(model, {}, 0.1)
    fit.save(path)
    whole = path.read_bytes()
    place = whole.index(fit.posterior.values.tobytes()[:64])
    for damaged in (
        b"",
        b"y,x\n1,2\n",
        whole[:100],
        whole[:-10],
        whole[:place] + bytes(8) + whole[place + 8 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(mf.MnarError, match="truncated or damaged"):
            mf.load(path)
    path.write_bytes(whole)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = netcdf.FORMAT_VERSION + 1
    with pytest.raises(mf.MnarError, match="newer"):
        mf.load(path)
    fit.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(mf.MnarError, match="not saved by mnarformula"):
        mf.load(path)


def test_a_failed_save_leaves_the_old_file(model, fit_of, tmp_path, monkeypatch):
    path, fit = tmp_path / "fit.nc", fit_of(model, {}, 0.1)
    fit.save(path)
    path.chmod(0o600)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    before = path.read_bytes()

    def fill_the_disk(self, draft, **keywords):
        Path(draft).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(mf.MnarError, match="No space"):
        mf.Fit(model, replace(fit.posterior, seed=9)).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(mf.MnarError, match="Could not write"):
        fit.save(tmp_path / "absent" / "fit.nc")


def test_files_of_version_1_still_load():
    """Both hold short runs on simulated data. Never rewrite them: they stand for users' old files."""
    folder = Path(__file__).parent / "files"
    fit = mf.load(folder / "fit_version_1.nc")
    assert fit.summary()["mean"][["edu[degree]", "sigma"]].to_list() == pytest.approx(
        [0.242008, 0.188787], abs=1e-6
    )
    assert fit.posterior.nodes.shape == (2, 20, 44)
    assert len(fit.imputations()) == 24
    study = mf.load(folder / "study_version_1.nc")
    assert study.ranges().minimum.to_list() == pytest.approx([1.228954, 0.353236], abs=1e-6)
    assert study.plausible.cells.observed_change.to_list() == [0.2]
    assert np.isfinite(study.validate()).all(axis=None)
