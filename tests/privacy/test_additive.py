import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from sklearn_ml480.privacy._additive import (
    LOG_SIZES,
    RESIDUAL_GRID,
    SETTINGS,
    posterior_mean,
    residual_sums,
    scaled_residuals,
)
from sklearn_ml480.privacy._mechanisms import GRID
from sklearn_ml480.privacy._totals import HISTOGRAM_SENSITIVITY


@pytest.mark.parametrize("norm", [1, 2])
@given(st.data(), st.sampled_from([1, 3, 7]))
def test_a_replaced_row_moves_the_sums_by_no_more_than_the_sensitivity(norm, data, n_scores):
    scores = data.draw(arrays(float, (n_scores, 4), elements=st.floats(-800, 800)))
    y = data.draw(arrays(int, 4, elements=st.integers(0, max(n_scores, 2) - 1)))
    codes = data.draw(arrays(np.uint16, 4, elements=st.integers(0, 1)))
    before, after = (
        residual_sums(scaled_residuals(scores[:, rows], y[rows], norm), codes[rows], 2)
        for rows in ([0, 1, 2], [0, 1, 3])
    )
    assert np.sum(np.abs(before - after) ** norm) <= HISTOGRAM_SENSITIVITY * GRID**norm


@pytest.mark.parametrize("norm", [1, 2])
def test_the_true_probabilities_leave_no_expected_residual_and_the_bound_is_reached(norm):
    scores = np.array([2.0, -1.0, 0.3])
    residuals = scaled_residuals(np.tile(scores[:, None], 3), np.arange(3), norm) / RESIDUAL_GRID
    np.testing.assert_allclose(residuals @ softmax(scores), 0, atol=1e-5)
    assert np.linalg.norm(residuals, norm, axis=0).max() == pytest.approx(1, abs=1e-5)


def test_the_smoother_is_a_mixture_of_gaussian_process_regressions():
    rng = np.random.default_rng(0)
    observed, variance, root = rng.normal(size=(2, 5)), rng.random((2, 5)), rng.normal(size=(5, 5))
    means, log_weights = [], []
    for z in LOG_SIZES:
        prior = root @ root.T * np.exp(2 * z)
        totals = prior + variance[:, None] * np.eye(5)
        solved = np.linalg.solve(totals, observed[..., None])[..., 0]
        means.append(solved @ prior)
        deviance = np.sum(solved * observed) + np.linalg.slogdet(totals)[1].sum()
        log_weights.append(-deviance - (z / SETTINGS.log_size_deviation) ** 2)
    expected = np.tensordot(softmax(np.array(log_weights) / 2), means, 1)
    np.testing.assert_allclose(posterior_mean(observed, variance, root @ root.T), expected)
