"""influence_function against closed forms."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

from sklearn_ml480.privacy import influence_function


def mean(x, weights):
    return np.average(x, axis=0, weights=weights)


def variance(x, weights):
    return mean((x - mean(x, weights)) ** 2, weights)


def huber(x, weights):
    return brentq(lambda m: weights @ np.clip(x - m, -1.345, 1.345), -5, 5, xtol=1e-14)


def test_influence_is_unbounded_for_the_mean_and_bounded_for_hubers():
    x, points = np.random.default_rng(0).normal(size=200), np.array([-1e9, -2, 0.5, 40, 1e9])
    np.testing.assert_allclose(influence_function(mean, x, points), points - x.mean(), rtol=1e-6)
    centre = huber(x, np.ones(200))
    expected = np.clip(points - centre, -1.345, 1.345) / np.mean(np.abs(x - centre) < 1.345)
    np.testing.assert_allclose(influence_function(huber, x, points), expected, rtol=1e-4)


def test_influence_of_a_weighted_vector_statistic_at_the_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(30, 2)), rng.integers(4, size=30)
    expected = (X - mean(X, weights)) ** 2 - variance(X, weights)
    actual = influence_function(variance, X, sample_weight=weights)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_influence_of_the_median_with_a_wide_step():
    def median(x, weights):
        return np.quantile(x, 0.5, weights=weights, method="inverted_cdf")

    x = stats.norm.ppf(np.arange(1, 20_000) / 20_000)
    actual = influence_function(median, x, [-3, 3], step=0.02)
    np.testing.assert_allclose(actual, np.array([-0.5, 0.5]) / stats.norm.pdf(0), rtol=0.02)


def test_influence_names_bad_input():
    with pytest.raises(ValueError, match="does not match"):
        influence_function(mean, np.ones((4, 2)), [1, 2, 3])
    with pytest.raises(ValueError, match="returned NaN"):
        influence_function(lambda x, weights: np.nan, [1, 2])
