import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_ml480._kernels.simd.matmul import multiply


@settings(max_examples=200)
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 120), st.booleans())
def test_the_product_is_numpys_and_nothing_else_is_written(m, k, n, transposed):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.standard_normal(shape, np.float32) for shape in [(m, k), (k, n), n])
    padded = np.full((m + 2, n), 7, np.float32)
    multiply(a.T.copy() if transposed else a, b, bias, padded[1:-1], transposed)
    assert_allclose(padded[1:-1], a @ b + bias, atol=1e-5)
    assert_array_equal(padded[[0, -1]], 7)
