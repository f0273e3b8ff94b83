"""The factors of a matrix that fills in, against LAPACK's."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from sklearn_ml480.manifold import _elimination
from sklearn_ml480.manifold._elimination import Factors, blocked_lu, eliminate


@pytest.mark.parametrize("n", [1, 256, 257, 600])
def test_blocked_lu_is_lapacks_with_any_threads(n):
    A = np.random.default_rng(0).normal(size=(n, n))
    one, two = (blocked_lu(A.copy("F"), n_jobs) for n_jobs in (1, 2))
    for ours, threaded, expected in zip(one, two, linalg.lu_factor(A), strict=True):
        assert_allclose(ours, expected, atol=1e-9)
        assert_array_equal(threaded, ours)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_systems_are_solved_though_some_pivots_are_tiny(seed, n_links):
    rng, n = np.random.default_rng(seed), 60
    A = np.diag(rng.choice([1, 1, 1e-12], n)) + np.roll(np.eye(n), 1, axis=1)
    A[np.arange(n).repeat(n_links), rng.integers(n, size=n * n_links)] += rng.normal(
        size=n * n_links
    )
    with mock.patch.object(_elimination, "OPERATIONS_PER_ENTRY", 5):
        rounds, rest = eliminate(sparse.csr_array(A), 1e-3)
    assert len(rounds) > 1
    factors, b = Factors(rounds, blocked_lu(rest.toarray(order="F"), 1)), rng.normal(size=n)
    for trans, matrix in [("N", A), ("T", A.T)]:
        x = factors.solve(b, trans)
        assert_allclose(matrix @ x, b, atol=1e-9 * np.abs(x).max())
