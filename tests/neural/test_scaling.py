import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_ml480.neural._scaling import MAX_DENSE_COLUMNS, fit_scaling


def scaled(X):
    return fit_scaling(X, np.arange(X.shape[0])).apply(X)


@given(st.sampled_from([1e-200, 1e-5, 1.0, 1e8, 1e200]), st.sampled_from([0, -50, 1.7e9]))
def test_units_and_offsets_do_not_matter(unit, offset):
    X = np.random.default_rng(0).integers(100, size=(41, 3)).astype(float)
    assert_allclose(scaled((X + offset) * unit), scaled(X), atol=1e-6)


def test_an_outlier_does_not_squeeze_the_other_rows():
    X = np.random.default_rng(0).normal(size=(1000, 1))
    X[0] = 1e12
    result = scaled(X)
    assert result[1:].std() > 0.4
    assert_array_equal(result.argsort(axis=0), X.argsort(axis=0))


@pytest.mark.parametrize("n_rows", [1, 2, 7, 30])
def test_wide_sparse_rows_stay_sparse_and_equal_dense_ones(n_rows):
    rng = np.random.default_rng(n_rows)
    X = rng.integers(-9, 9, size=(n_rows, MAX_DENSE_COLUMNS + 1)).astype(float)
    X[:, :5] += 1.7e9
    X *= rng.random(X.shape) < np.linspace(1, 0, X.shape[1]) ** 8
    result = scaled(sparse.csr_array(X))
    assert result.nnz <= 2 * np.count_nonzero(X)
    assert_allclose(result.toarray(), scaled(X), atol=1e-12)


def test_a_column_is_scaled_when_it_first_varies():
    first = np.array([[1.0, 7.0], [2.0, 7.0], [4.0, 7.0]])
    second = np.array([[9.0, 1e6], [3.0, -1e6]])
    earlier = fit_scaling(first, np.arange(3))
    later = fit_scaling(second, np.arange(2), earlier)
    assert not earlier.apply(second)[:, 1].any()
    assert_allclose(later.apply(second)[:, 1], [1, -1], rtol=0.5)
    assert_array_equal(later.apply(first), earlier.apply(first))
