from fractions import Fraction
from random import Random

import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from sklearn_ml480.privacy._mechanisms import (
    GRID,
    ROUNDING_VARIANCE,
    GaussianDP,
    largest_mu,
    largest_rho,
)


def exact_delta(epsilon, mu):
    with mpmath.workdps(80):
        epsilon, mu = mpmath.mpf(epsilon), mpmath.mpf(mu)
        first, second = (mpmath.ncdf(sign * mu / 2 - epsilon / mu) for sign in (1, -1))
        return first - mpmath.exp(epsilon) * second


@pytest.mark.parametrize("epsilon", [1e-12, 1e-3, 0.1, 1, 10, 1e4, 1e15])
@pytest.mark.parametrize("delta", [1e-100, 1e-12, 1e-6, 0.5])
def test_mu_is_valid_and_at_ordinary_settings_tight(epsilon, delta):
    mu = largest_mu(epsilon, delta)
    assert exact_delta(epsilon, mu) < delta
    if 1e-3 <= epsilon <= 1e4:
        assert exact_delta(epsilon, mu * 1.0001) > delta
        assert mu**2 > 2 * largest_rho(epsilon, delta)


def test_the_discrete_gaussian_is_a_rounded_continuous_one():
    def discrete(k, centre, variance):
        weights = np.exp(-((k - centre) ** 2) / (2 * variance))
        return weights / weights.sum(axis=-1, keepdims=True)

    k, (y, step) = np.arange(-150, 151), np.linspace(-20, 20, 801, retstep=True)
    rounded = step * stats.norm.pdf(y, scale=2) @ discrete(k, y[:, None], ROUNDING_VARIANCE)
    np.testing.assert_allclose(rounded, discrete(k, 0, 4 + ROUNDING_VARIANCE), atol=1e-14)


@pytest.mark.parametrize("mu", [1e-4, 0.1, 1, 8])
def test_the_worst_pure_step_fits_in_its_cost(mu):
    epsilon = float(GaussianDP(Fraction(mu) ** 2).pure_epsilon())
    # Randomised response errs with this chance on each side; a Gaussian test, with Phi(-mu / 2).
    assert expit(-epsilon) >= stats.norm.cdf(-mu / 2)


def test_the_noise_has_the_stated_scale():
    mechanism, rng = GaussianDP(Fraction(1, 8)), Random(0)
    draws = [mechanism.draw(2, rng) / GRID for _ in range(2000)]
    assert mechanism.scale(2) == 4
    assert stats.kstest(draws, stats.norm(scale=4).cdf).pvalue > 0.01
