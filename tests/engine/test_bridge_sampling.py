import numpy as np
import pytest

from mnarformula.engine.bridge_sampling import bridge


def test_the_bridge_finds_a_ratio_of_constants_from_unequal_samples_and_supports():
    rng = np.random.default_rng(0)
    half_normal, wide_normal = np.abs(rng.normal(size=5000)), rng.normal(0, 2, 20_000)

    def log_ratio(x):
        return np.where(x > 0, -(x**2) / 2 + x**2 / 8, -np.inf)

    assert bridge(log_ratio(half_normal), log_ratio(wide_normal))[0] == pytest.approx(np.log(0.25), abs=0.04)
