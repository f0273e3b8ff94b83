import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

from sklearn_ml480 import DPMean, PrivacyBudget
from sklearn_ml480.privacy import influence_function, laplace_mechanism

pytestmark = pytest.mark.filterwarnings("ignore:.*was given a random_state")


@pytest.mark.parametrize("sensitivity", [1, 0.3, 1e-200, np.float32(7e9)])
def test_laplace_mechanism_adds_laplace_noise(sensitivity):
    value = np.arange(3000).reshape(-1, 3) * float(sensitivity)
    noise = laplace_mechanism(value, sensitivity, 0.5, random_state=0) - value
    assert noise.shape == value.shape
    assert stats.kstest(noise.ravel() / float(sensitivity), "laplace", (0, 2)).pvalue > 1e-3


@pytest.mark.parametrize(
    "release",
    [
        lambda value, seed: laplace_mechanism(value, 1, random_state=seed),
        lambda value, seed: DPMean(bounds=(0, 1), random_state=seed).fit([[value]]).mean_[0],
    ],
    ids=["laplace_mechanism", "DPMean"],
)
def test_all_inputs_have_the_same_possible_outputs(release):
    for value in (0, 1, 0.1, 1e-20):
        steps = np.array([release(value, seed) for seed in range(100)]) * 2**40
        np.testing.assert_array_equal(steps, np.round(steps))
        assert set(steps % 4) == {0, 1, 2, 3}


def test_large_integers_are_not_rounded_before_the_noise():
    # The two neighbours round to floats 256 apart, which noise of scale 1 could not hide.
    middle = 2**60 + 128
    for value in (middle, middle + 1):
        assert len({laplace_mechanism(value, 1, random_state=seed) for seed in range(40)}) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.nan, 1), "finite"),
        (([1, np.inf], 1), "finite"),
        ((["1"], 1), "numbers"),
        (([], 1), "one or more"),
        ((1, 0), "sensitivity"),
        ((1, 1, -1), "epsilon"),
    ],
)
def test_laplace_mechanism_refuses_before_spending(arguments, message):
    budget = PrivacyBudget(5)
    with pytest.raises(ValueError, match=message):
        laplace_mechanism(*arguments, budget=budget)
    assert budget.spent == 0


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
