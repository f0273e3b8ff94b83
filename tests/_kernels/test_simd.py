"""The vector code of the tiled search, against the NumPy in its docstring."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_ml480._kernels.simd.products import PANEL, TILE_ROWS, screen_tile


@numba.njit
def compiled_tile(panel, limits, rows, offsets, first, hits):
    return screen_tile(panel, limits, rows, offsets, first, hits)


@pytest.mark.parametrize("limit", [-1000, -40, 0, np.nan])
def test_a_tile_marks_the_products_within_their_limits(limit):
    rng = np.random.default_rng(0)
    shapes = (7, PANEL), PANEL, (2 * TILE_ROWS, 7), 2 * TILE_ROWS
    # Small whole numbers, so that float32 is exact in any order.
    panel, limits, rows, offsets = (rng.integers(-5, 6, s).astype(np.float32) for s in shapes)
    limits += limit
    passes = (offsets[:, None] - rows @ panel <= limits)[TILE_ROWS:]
    hits = np.zeros(TILE_ROWS, np.int64)
    assert compiled_tile(panel, limits, rows, offsets, TILE_ROWS, hits) == passes.any()
    assert_array_equal(hits, passes @ 2 ** np.arange(PANEL))


def test_a_packed_tile_multiplies_pairs_of_int16_and_their_steps():
    rng = np.random.default_rng(0)
    multiples = [rng.integers(-500, 500, (n, 8), np.int16) for n in (TILE_ROWS, PANEL)]
    steps = [2 ** rng.integers(3, size=(n, 1)).astype(np.float32) for n in (TILE_ROWS, PANEL)]
    rows, queries = (
        np.c_[step.view(np.int32), pairs.view(np.int32)]
        for step, pairs in zip(steps, multiples, strict=True)
    )
    offsets, limits = (rng.integers(10**5, size=n).astype(np.float32) for n in (TILE_ROWS, PANEL))
    passes = offsets[:, None] - (steps[0] * multiples[0]) @ (steps[1] * multiples[1]).T <= limits
    hits = np.zeros(TILE_ROWS, np.int64)
    assert compiled_tile(queries.T.copy(), limits, rows, offsets, 0, hits)
    assert_array_equal(hits, passes @ 2 ** np.arange(PANEL))
