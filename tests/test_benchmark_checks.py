"""The benchmarks' own judgements: these tests time nothing."""

import numpy as np
import pandas as pd
import pytest

from tests.long.benchmarks.agreement import compare, describe
from tests.long.benchmarks.cases import CASES
from tests.long.benchmarks.rates import Rate, rate


def posterior(seed, mean=0.0, sd=1.0, apart=0.0):
    draws = np.random.default_rng(seed).standard_normal((2, 2000, 2)) * [1, sd] + [0, mean]
    draws[0] += apart
    return describe([pd.DataFrame(chain, columns=["a", "b"]) for chain in draws])


def test_two_samples_of_one_posterior_agree():
    assert str(compare(posterior(1), posterior(2))).startswith("yes")


@pytest.mark.parametrize(("change", "worst"), [({"mean": 0.15}, "mean of b"), ({"sd": 1.12}, "sd of b")])
def test_a_small_change_is_found(change, worst):
    agreement = compare(posterior(1), posterior(2, **change))
    assert agreement.differs
    assert agreement.worst == worst


def test_a_peer_that_has_not_converged_confirms_nothing():
    assert str(compare(posterior(1), posterior(2, apart=3))) == "peer not converged"


def test_a_stopped_peer_gives_a_bound_in_its_own_favour():
    run = {"seconds": 50, "sampling": 10, "chains": 2, "draws": 2000, "lengths": [300, 100]}
    summary = {"summary": {"ess_bulk": {"a": 80, "b": 50}}}
    assert rate(run | summary) == Rate(1)
    assert rate(run | summary | {"stopped": True}) == Rate(10, bound=True)
    assert rate(run | {"stopped": True}) == Rate(80, bound=True)


@pytest.mark.parametrize("name", CASES)
def test_no_prior_on_our_side_is_left_to_its_default(name):
    case = CASES[name]
    model = case.model(case.data())
    given = model.definition.priors
    assert [each.label for each in model.spec.parameters if not {each.label, each.term} & set(given)] == []
