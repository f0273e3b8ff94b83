"""Gower's distance against its definition, and its index against a comparison of every pair."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from sklearn_ml480._kernels.search import Gower, GowerIndex


def table(rng, n_rows, is_nominal, gap_share):
    shape = n_rows, len(is_nominal)
    X = np.where(is_nominal, rng.integers(4, size=shape), rng.normal(size=shape).round(1))
    return np.where(rng.random(shape) < gap_share, np.nan, X)


def test_it_is_the_definition_on_complete_rows():
    rng, is_nominal = np.random.default_rng(0), np.arange(9) % 3 == 0
    X, weights = table(rng, 40, is_nominal, 0.1), rng.uniform(1, 2, 9)
    ranges, rows = np.nanmax(X, axis=0) - np.nanmin(X, axis=0), X[~np.isnan(X).any(axis=1)]
    terms = np.where(is_nominal, rows[:, None] != rows, np.abs(rows[:, None] - rows) / ranges)
    gower = Gower.of_table(X, is_nominal, weights).with_gaps_of(X, np.arange(40))
    assert_allclose(gower.pairwise(rows, rows), np.average(terms, axis=2, weights=weights))


def test_it_is_hammings_on_labels_and_manhattans_on_scaled_numbers():
    X = np.random.default_rng(0).integers(7, size=(30, 5)).astype(float)
    labels, numbers = (Gower.of_table(X, np.full(5, each), np.ones(5)) for each in (True, False))
    assert_allclose(labels.pairwise(X, X), cdist(X, X, "hamming"))
    scaled = X / np.ptp(X, axis=0)
    assert_allclose(numbers.pairwise(X, X), cdist(scaled, scaled, "cityblock") / 5)


def test_a_gap_matches_a_gap_and_is_a_typical_difference_from_a_number():
    values = np.random.default_rng(0).lognormal(size=31)
    X, spread = np.r_[values, np.nan][:, None], np.median(pdist(values[:, None]))
    gower = Gower.of_table(X, np.zeros(1, bool), np.ones(1)).with_gaps_of(X, np.arange(32))
    distances = gower.pairwise(X, X) * np.ptp(values)
    assert_allclose(distances[-1], [*np.full(31, spread), 0])
    assert_allclose(distances[:-1, -1], np.maximum(spread, np.abs(values - np.median(values))))


@pytest.mark.parametrize(("cells", "is_nominal"), [([0, 1, 5], True), ([7, 7, 7], False)])
def test_a_gap_mismatches_a_label_or_a_constant(cells, is_nominal):
    X = np.r_[cells, np.nan][:, None]
    gower = Gower.of_table(X, np.array([is_nominal]), np.ones(1)).with_gaps_of(X, np.arange(4))
    assert_array_equal([gower.pairwise(X, X)[-1], gower.pairwise(X, X)[:, -1]], [[1, 1, 1, 0]] * 2)


def test_with_no_medians_a_row_s_gap_mismatches_and_a_query_s_is_left_out():
    X = np.where(np.tri(4, 3, -1), 0.0, np.nan)  # row i has i cells
    distances = Gower.of_table(X, np.zeros(3, bool), np.ones(3)).pairwise(X, X)
    assert_allclose(distances, [[1, 1, 1, 1], [1, 0, 0, 0], [1, 1 / 2, 0, 0], [1, 2 / 3, 1 / 3, 0]])


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 63, 64, 65, 900]),
    st.sampled_from([1, 2, 5, 40]),
    st.sampled_from([0, 0.02, 0.6]),
    st.booleans(),
)
def test_the_index_finds_the_nearest_rows(seed, n_rows, n_columns, gap_share, gaps_are_values):
    rng = np.random.default_rng(seed)
    is_nominal, weights = rng.random(n_columns) < 0.5, rng.choice([0, 0.3, 1, 1], n_columns)
    X, Q = table(rng, n_rows, is_nominal, gap_share), table(rng, 30, is_nominal, 0.2)
    Q[:3] *= 10
    gower = Gower.of_table(X, is_nominal, weights)
    if gaps_are_values:
        gower = gower.with_gaps_of(X, np.arange(n_rows))
    k, expected = rng.integers(min(n_rows, 20)) + 1, gower.pairwise(Q, X)
    index = GowerIndex(X, gower)
    distances, rows = index.query(Q, k)
    assert_allclose(distances, np.sort(expected, axis=1)[:, :k], atol=1e-14)
    assert_allclose(distances, np.take_along_axis(expected, rows, axis=1), atol=1e-14)
    assert_array_equal(rows, index.query(Q, n_rows)[1][:, :k])  # pruning changes no tie


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("offset", "unit"), [(4e15, 1), (0, 1e-300), (0, 2e307)])
def test_offsets_and_units_change_nothing(offset, unit):
    X = offset + unit * np.array([[-5.0], [-4], [0], [5]])
    distances, _ = GowerIndex(X, Gower.of_table(X, np.zeros(1, bool), np.ones(1))).query(X[:1], 4)
    assert_allclose(distances, [[0, 0.1, 0.5, 1]])
