"""The first few seeds of the differential test."""

from dataclasses import replace

import pytest

from tests.long.differential.cache import reference_of
from tests.long.differential.comparison import compare, compare_until_clear, model_of, off
from tests.long.differential.generator import draw_case


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("references")


def fit_of(case):
    return model_of(case).fit(random_seed=0, cores=1, progressbar=False)


@pytest.mark.parametrize("seed", [*range(5), 321])  # in the last, a climb once sank away from the main mode
def test_the_default_fit_agrees_with_the_reference(seed, cache):
    case = draw_case(seed)
    table = compare(fit_of(case), reference_of(case, cache))
    assert not off(table).any(), f"{case.description}\n{table.to_string()}"


def test_a_shifted_or_narrow_posterior_is_off(cache):
    case = draw_case(4)
    fit, reference = fit_of(case), reference_of(case, cache)
    assert off(compare(fit, replace(reference, mean=reference.mean + 0.35 * reference.sd))).all()
    assert off(compare(fit, replace(reference, sd=reference.sd / 0.75))).all()


def test_a_miss_is_confirmed_by_a_larger_reference(cache):
    case = draw_case(4)
    wrong = replace(case, priors=case.priors | {"z": ("Normal", {"mu": 0.0, "sigma": 0.01})})
    table, effort, clear = compare_until_clear(fit_of(wrong), case, cache)
    assert (off(table)["z"], effort, clear) == (True, 1, True)
