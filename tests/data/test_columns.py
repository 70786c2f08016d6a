from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from mnarformula import MnarError, MnarWarning
from mnarformula.data.codes import warn_of_survey_codes
from mnarformula.data.columns import read_column


def read(values, dtype=None, use="guess"):
    return read_column(pd.Series(values, dtype=dtype, name="x"), use)


@pytest.mark.parametrize(
    "values", [[1, None, 0], [True, None, False], [Decimal(1), pd.NA, Decimal(0)], [1, " ", 0.0]], ids=str
)
def test_numbers_stored_as_objects(values):
    column = read(values, object)
    assert column.levels is None
    assert_array_equal(column.values, [1, nan, 0])


def test_levels_are_the_same_however_they_are_stored():
    assert read([" b", "a ", " b"]).levels == ("a", "b")
    assert [repr(level) for level in read([10.0, nan, 2.0], use="factor").levels] == ["2", "10"]


def test_a_categorical_keeps_its_order_and_loses_unused_and_blank_levels():
    column = read(pd.Categorical(["hi", None, "lo", ""], ["", "lo", "mid", "hi"], ordered=True))
    assert (column.levels, column.ordered) == (("lo", "hi"), True)
    assert_array_equal(column.values, [1, nan, 0, nan])


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3"],
        [f"{site:03}" for site in range(30)],
        ["0", "1", "2", "3+"],
        ["0", "1-2", "3-5"],
        ["<1", ">=1"],
        ["EU", "NA"],
        ["+", "-"],
        ["0", "none"],
    ],
    ids=str,
)
def test_real_factors_pass(levels):
    assert set(read(levels).levels) == set(levels)


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "."],
        ["0", "1", " "],
        ["1", "2", "NA"],
        ["1.5", "2.5"],
        ["1,200", "3,400"],
        ["5%", "7%"],
        ["−1", "−2"],
    ],
    ids=str,
)
def test_numbers_read_as_text_are_refused_unless_declared(values):
    with pytest.raises(MnarError, match="'x' looks like numbers"):
        read(values)
    assert read(values[:2], use="factor").levels is not None


def test_value_labels_on_a_few_codes_do_not_make_a_factor():
    with pytest.raises(MnarError, match=r"'Refused'.*convert_categoricals=False"):
        read(pd.Categorical(["Refused", *range(18, 60)]))
    assert len(read(pd.Categorical(["disagree", 2, 3, 4, "agree"])).levels) == 5


def test_free_text_and_dates_are_refused():
    with pytest.raises(MnarError, match="200 different values"):
        read([f"person {number}" for number in range(200)])
    with pytest.raises(MnarError, match="dates"):
        read(pd.date_range("2020", periods=3))
    with pytest.raises(MnarError, match="lists"):
        read([[1], [2]])


@pytest.mark.parametrize("marker", [".", "n/a", "nan", "Refused", "#N/A"])
def test_a_marker_among_levels_draws_a_warning(marker):
    with pytest.warns(MnarWarning, match=marker):
        read(["north", "south", marker])


@pytest.mark.parametrize(
    ("ordinary", "codes"),
    [
        (range(18, 70), [-9, -8, -1]),
        (range(18, 100), [999]),
        (range(6), [-9, 99]),
        ([0, 1], [-9]),
        ([1, 2], [98, 99]),
        (np.linspace(1.01, 56, 500), [-9]),
        (np.linspace(-3.01, 3, 500), [-999]),
        (np.linspace(15.1, 45, 500), [99.9]),
    ],
)
def test_survey_codes_are_named(ordinary, codes):
    with pytest.warns(MnarWarning, match=f"holds {', '.join(map(str, codes))} in"):
        warn_of_survey_codes("x", np.array([*ordinary, *codes, nan]))


@pytest.mark.parametrize(
    "values",
    [
        range(-9, 10),
        [-1, 0, 1],
        [-1, 1],
        range(100),
        [1, 50, 99],
        [*range(60), 77],
        [-9, -6, -4, *range(-3, 12)],
    ],
)
def test_ordinary_values_are_not_codes(values, recwarn):
    warn_of_survey_codes("x", np.array(values, float))
    assert not recwarn.list
