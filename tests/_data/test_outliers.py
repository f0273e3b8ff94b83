"""Far values, and whether their rows explain them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_ml480._data.outliers import inlier_moments, inlier_range, unexplained_outliers

NORMAL = np.random.default_rng(0).normal(size=(500, 3))
ROWS, ONES = np.arange(500), np.ones(500)


@given(st.integers(1, 450), st.sampled_from([-999, 9999, 1e15, -1e300]))
def test_a_placeholder_in_any_share_of_the_rows_is_left_out(n_cells, value):
    X = NORMAL.copy()
    X[:n_cells, 0] = value
    mean, deviation = inlier_moments(X, ROWS, ONES)
    assert_allclose([mean[0], deviation[0]], [X[n_cells:, 0].mean(), X[n_cells:, 0].std()])
    assert_allclose(deviation[1:], X[:, 1:].std(axis=0))


@pytest.mark.parametrize(
    "column", [NORMAL[:, 0], ROWS == 0, ROWS % 7, [0.3, 0.1 + 0.2, 5], [np.nan, 1, 2, 3]]
)
def test_ordinary_columns_have_no_outliers(column):
    assert inlier_range(np.asarray(column, dtype=float)) == (-np.inf, np.inf)


@pytest.mark.parametrize("n_rows", [2, 40])
def test_placeholders_in_the_same_rows_do_not_explain_each_other(n_rows):
    X = NORMAL.copy()
    X[:n_rows, :2], X[::3, 2] = [-999, 9999], np.nan
    found = unexplained_outliers(X, ONES, range(3))
    assert list(found) == [0, 1]
    assert_array_equal(found[0], n_rows > ROWS)


@pytest.mark.parametrize("n_rows", [1, 40])
def test_far_values_that_show_in_another_column_are_explained(n_rows):
    X = NORMAL.copy()
    X[:n_rows, :2] += [1000, 30]
    assert not unexplained_outliers(X, ONES, [0])
