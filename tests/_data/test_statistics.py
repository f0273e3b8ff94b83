"""Column statistics at offsets, in extreme units, and beside rounding noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from sklearn_ml480._data.grids import grid_step
from sklearn_ml480._data.scaler import _InlierScaler
from sklearn_ml480._data.statistics import ColumnSummary, column_moments, merge_summaries

NORMAL = np.random.default_rng(0).normal(size=(500, 3))
ROWS, ONES = np.arange(500), np.ones(500)


def test_column_moments_survive_an_offset_and_a_constant():
    X = np.column_stack([1.7e9 + np.arange(5), np.full(5, 0.1)])
    mean, deviation = column_moments(X, np.arange(5), np.ones(5))
    assert_array_equal(mean, [1.7e9 + 2, 0.1])
    assert_allclose(deviation, [np.sqrt(2), 0], rtol=1e-14)


def test_column_moments_of_tiny_columns_ignore_rows_without_weight():
    X = np.array([[0, 5, 1], [4e-300, 5, 5], [1e100, 1e100, 9]])
    _, deviations = column_moments(X, np.arange(3), np.array([3.0, 1, 0]))
    assert_allclose(deviations, np.sqrt(3) * np.array([1e-300, 0, 1]))


def test_column_moments_survive_extreme_units():
    X = np.array([[1.0], [3.0]]) * [1e-200, 1e100]
    _, deviations = column_moments(X, np.arange(2), np.ones(2))
    assert_allclose(deviations, [1e-200, 1e100])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shares_that_sum_to_one_are_constant_and_large_codes_are_not(dtype):
    shares = np.random.default_rng(0).dirichlet(np.ones(50), 500).astype(dtype)
    X = np.c_[shares.cumsum(axis=1)[:, -1], (2**23 + ROWS % 2).astype(dtype)]
    assert np.ptp(X[:, 0]) > 0
    assert_allclose(column_moments(X, ROWS, ONES)[1], [0, 0.5])


@pytest.mark.parametrize(
    ("column", "step"),
    [
        (NORMAL[:, 0], 0),
        (np.round(NORMAL[:, 0] * 4) / 4, 0.25),
        (np.r_[np.nan, np.round(NORMAL[1:, 0], 1) + 0.2 - 0.2], 0.1),
        (np.where(ROWS % 2, 0.3, 0.1 + 0.2), 0),
        (np.where(ROWS % 3, 0.1 * 3, np.where(ROWS % 2, 0.3, 0.8)), 0.5),
    ],
)
def test_grid_step(column, step):
    assert grid_step(column, ONES) == pytest.approx(step)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_the_scaler_is_the_standard_one_on_clean_columns(hold):
    X, weight = hold(NORMAL * (NORMAL > -0.5) * [1, 10, 1e4]), ROWS % 3
    ours, theirs = _InlierScaler(), StandardScaler(with_mean=hold is np.asarray)
    found, expected = (s.fit(X, sample_weight=weight).transform(X) for s in (ours, theirs))
    assert abs(found - expected).max() < 1e-12


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_the_scaler_clips_a_huge_cell_and_ignores_rounding_noise(hold):
    X = np.c_[np.r_[1e12, NORMAL[1:, 0]], np.where(ROWS % 2, 0.3, 0.1 + 0.2)]
    scaled = _InlierScaler().fit(hold(X)).transform(hold(X + np.array([0, 0.01])))
    scaled = scaled[:, :2] @ np.eye(2)
    assert scaled[1:, 0].std() > 0.8
    assert scaled[0, 0] < 20
    assert not scaled[:, 1].any()


@given(st.integers(1, 499))
def test_merged_summaries_give_the_moments_of_the_whole(n_first):
    X = NORMAL * [1, 0, 1e-3] + [0, 0.1, 1e6]

    def summary(part):
        low, n = part.min(axis=0), np.full(3, len(part))
        shifted = part - low
        return ColumnSummary(low, part.max(axis=0), n, shifted.mean(0), n * shifted.var(0))

    merged = merge_summaries(map(summary, np.split(X, [n_first])))
    assert_allclose(merged.moments(), column_moments(X, ROWS, ONES), rtol=1e-10)
