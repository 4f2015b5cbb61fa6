import mpmath
import numpy as np
import pytest

from streamreg.learners.probit import (
    both_cdfs,
    log_normal_cdf,
    normal_cdf,
    probit_correction,
    probit_moments,
)

MARGINS = [*np.linspace(-12, 12, 49).tolist(), -3.999, -4.001, -38.5, -39, -1e3, -1e5, -1e12, 30.0]


@pytest.mark.parametrize("z", MARGINS)
def test_the_correction_keeps_its_digits_in_both_tails(z):
    with mpmath.workdps(120):
        cdf = mpmath.ncdf(z)
        v = mpmath.npdf(z) / cdf
        w = v * (v + z)
        exact = [float(value) for value in (v, w, v, v + z, 1 - w, cdf)]
        logarithm = float(mpmath.log(cdf))
    found = [*probit_correction(z), *probit_moments(z, normal_cdf(z)), both_cdfs(-z)[1]]
    assert found == pytest.approx(exact, rel=1e-11, abs=1e-320)
    assert log_normal_cdf(z) == pytest.approx(logarithm, rel=1e-13, abs=1e-15)


def test_margins_beyond_any_square_are_finite():
    assert probit_correction(-1e200) == (1e200, 1)
    assert probit_correction(1e200) == (0, 0)
