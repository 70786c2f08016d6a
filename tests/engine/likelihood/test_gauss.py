import numpy as np
import pytest
from scipy import integrate

from mnarformula.engine.quadrature.gauss import gauss_rules


@pytest.mark.parametrize("kinks", [[np.nan, np.nan], [0.37, np.nan], [-2.9, np.nan], [-0.8, 1.3], [9.0, 0.1]])
@pytest.mark.parametrize("count", [21, 150])
def test_piecewise_polynomials_are_integrated(kinks, count):
    places = [kink for kink in kinks if np.isfinite(kink)]

    def integrand(t):
        return (1 + t**2 + sum(np.maximum(t - kink, 0) ** 3 + (t > kink) for kink in places)) * np.exp(
            -t * t / 2
        )

    t, log_weights = gauss_rules(np.array([kinks]), np.array([count]))
    exact = integrate.quad(integrand, -15, 15, points=places or None)[0]
    assert integrand(t) @ np.exp(log_weights) == pytest.approx(exact, rel=1e-5)
