import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from mnarformula.engine.summary import summarise


@pytest.fixture
def draws():
    smooth = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((4, 501, 3)), axis=1)
    return np.dstack([smooth, np.round(smooth[..., 0]), smooth[..., 1] > 1, np.exp(smooth[..., 2])])


def test_agrees_with_arviz_and_numpy_ties_included(draws):
    table = summarise(draws, list("abcdef"))
    columns = np.moveaxis(draws, -1, 0)
    assert list(table) == ["mean", "sd", "lower", "upper", "mcse_mean", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(table["ess_bulk"], array_stats.ess(columns, method="bulk"))
    np.testing.assert_allclose(table["r_hat"], array_stats.rhat(columns))
    np.testing.assert_allclose(table["mcse_mean"], array_stats.mcse(columns))
    np.testing.assert_allclose(table["upper"], np.quantile(draws, 0.975, axis=(0, 1)))


def test_weights_cap_the_ess_and_set_the_error(draws):
    table = summarise(draws, list("abcdef"), weights_ess=100.0)
    assert (table["ess_bulk"] == 100).all()
    np.testing.assert_allclose(table["mcse_mean"], table["sd"] / 10)


def test_units_do_not_matter(draws):
    plain, tiny = (summarise(draws * unit, list("abcdef")) for unit in (1, 2.0**-70))
    np.testing.assert_allclose(tiny["mcse_mean"] * 2.0**70, plain["mcse_mean"])


@pytest.mark.filterwarnings("error")
def test_constants_gaps_and_short_runs(draws):
    draws[..., 0], draws[0, 0, 1] = 0.1, np.nan
    table = summarise(draws, list("abcdef"))
    assert table.loc["a", ["mean", "sd", "mcse_mean", "r_hat"]].tolist() == [0.1, 0, 0, 1]
    assert table.loc["b"].isna().all()
    assert summarise(draws[:1, :3], list("abcdef"))["ess_bulk"].isna()["c"]
    assert summarise(draws[..., :0], []).empty
