"""Every search method against a float64 comparison of every pair."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances, haversine_distances, nan_euclidean_distances

from sklearn_ml480._kernels.search import _tiles, build_index
from sklearn_ml480._kernels.search._screens import CentredScreen, PackedScreen, ProjectedScreen
from sklearn_ml480._kernels.search._tiles import TiledIndex
from sklearn_ml480._kernels.search._tree import TreeIndex

quick = settings(max_examples=25)
seeds = st.integers(0, 2**32)


def with_outliers(rng, X):
    X[rng.integers(len(X), size=3)] *= 10.0 ** rng.integers(5, 30, size=(3, 1))
    return X


KINDS = {
    "normal": lambda rng, X: X,
    "offset": lambda rng, X: X + 1.7e9 * (rng.random(X.shape[1]) < 0.5),
    "distant groups": lambda rng, X: X + 10.0 ** rng.integers(2, 10) * rng.choice(3, (len(X), 1)),
    "duplicates": lambda rng, X: X[rng.integers(1 + len(X) // 9, size=len(X))],
    "near duplicates": lambda rng, X: X[rng.integers(2, size=len(X))] + 1e-7 * X,
    "ties": lambda rng, X: X.round(),
    "nearly equidistant": lambda rng, X: np.sign(X) + 1e-8 * X,
    "mixed units": lambda rng, X: X * 10.0 ** rng.integers(-8, 8, size=X.shape[1]),
    "outliers": with_outliers,
    "sorted": lambda rng, X: np.sort(X, axis=0),
    "constant": lambda rng, X: np.full_like(X, 7),
}


def assert_nearest(found, everything, atol=0.0):
    """Rows may swap only where their distances agree to rounding."""
    distances, rows = found
    expected = np.sort(everything, axis=1)[:, : rows.shape[1]]
    assert_allclose(distances, expected, rtol=1e-12, atol=atol)
    assert_allclose(np.take_along_axis(everything, rows, 1), expected, rtol=1e-12, atol=atol)
    steps = np.diff(distances.clip(max=1e308)), np.diff(rows)
    assert ((steps[0] > 0) | ((steps[0] == 0) & (steps[1] > 0))).all()


def unpacked(screen):
    return getattr(screen, "inner", screen)


def draw(kind, seed, n_columns, dtype=np.float64):
    rng = np.random.default_rng(seed)
    n_rows, n_queries = rng.integers(1, 400), rng.integers(1, 70)
    both = KINDS[kind](rng, rng.normal(size=(n_rows + n_queries, n_columns))).astype(dtype)
    X = both[:n_rows]
    return X, np.r_[X[:2], both[n_rows:]], int(rng.integers(1, min(n_rows, 20) + 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@quick
@given(seed=seeds, n_columns=st.integers(1, 70), dtype=st.sampled_from([np.float64, np.float32]))
def test_euclidean_equals_brute_force(kind, algorithm, seed, n_columns, dtype):
    X, Q, k = draw(kind, seed, n_columns, dtype)
    index = TreeIndex(X, leaf_size=1 + seed % 40) if algorithm == "kd_tree" else TiledIndex(X)
    assert_nearest(index.query(Q, k), cdist(Q, X))


@pytest.mark.parametrize("form", ["kd_tree", "brute", "sparse"])
@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
@quick
@given(seed=seeds, kind=st.sampled_from(list(KINDS)), n_columns=st.integers(1, 12))
def test_minkowski_equals_brute_force(form, p, seed, kind, n_columns):
    X, Q, k = draw(kind, seed, n_columns)
    if form == "sparse":
        X = X * (np.random.default_rng(seed).random(X.shape) < 0.6)
        index = build_index(sparse.csr_array(X), "minkowski", {"p": p})
    else:
        index = build_index(X, "minkowski", {"p": p}, algorithm=form)
    assert_nearest(index.query(Q, k), cdist(Q, X, "minkowski", p=p))


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@quick
@given(seed=seeds, kind=st.sampled_from(list(KINDS)), n_columns=st.integers(1, 40))
def test_cosine_equals_brute_force(hold, seed, kind, n_columns):
    X, Q, k = draw(kind, seed, n_columns)
    X[-1] = Q[-1] = 0
    assert_nearest(build_index(hold(X), "cosine").query(Q, k), cosine_distances(Q, X), atol=1e-14)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_cosine_is_zero_along_a_direction(hold):
    X = np.random.default_rng(0).normal(size=(50, 9))
    distances, rows = build_index(hold(X), "cosine").query(3 * X, 1)
    assert_array_equal(distances, 0)
    assert_array_equal(rows[:, 0], np.arange(50))


@pytest.mark.parametrize("form", ["kd_tree", "brute", "sparse"])
@pytest.mark.parametrize("n_queries", [2, 100])
def test_exact_ties_come_in_row_order(form, n_queries):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(15_000, 5)).astype(float)
    Q = rng.integers(3, size=(n_queries, 5)) / 2
    index = build_index(sparse.csr_array(X)) if form == "sparse" else build_index(X, algorithm=form)
    expected = np.argsort(cdist(Q, X), axis=1, kind="stable")[:, :12]
    assert_array_equal(index.query(Q, 12)[1], expected)


@pytest.mark.parametrize("form", ["kd_tree", "brute", "sparse"])
@pytest.mark.parametrize("unit", [2.0**-700, 2.0**-80, 2.0**80, 2.0**700])
def test_units_whose_squares_overflow_or_vanish(form, unit):
    X, Q, k = draw("normal", 1, 60)
    held = sparse.csr_array(X * unit) if form == "sparse" else X * unit
    distances, rows = build_index(held, algorithm=form).query(Q * unit, k)
    assert_nearest((distances / unit, rows), cdist(Q, X))


@pytest.mark.parametrize("n_queries", [3, 40])
@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_missing_values_in_such_units(unit, n_queries):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((90, 5)) < 0.2, np.nan, rng.normal(size=(90, 5)))
    expected = build_index(X, "nan_euclidean").query(X[:n_queries], 6)
    distances, rows = build_index(X * unit, "nan_euclidean").query(X[:n_queries] * unit, 6)
    assert_allclose(distances / unit, expected[0], rtol=1e-12)
    assert_array_equal(rows, expected[1])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("metric", "params", "unit"), [("minkowski", {"p": 1e-3}, 1), ("sqeuclidean", {}, 1e200)]
)
def test_distances_that_overflow_are_refused(metric, params, unit):
    X = unit * np.random.default_rng(0).normal(size=(30, 3))
    with pytest.raises(ValueError, match="overflow"):
        build_index(X, metric, params).query(X, 2)


def test_a_distance_stored_in_two_parts_is_one_neighbour():
    Q = sparse.csr_array(([1.0, 3, 1, 0], [2, 0, 2, 1], [0, 4]), shape=(1, 3))
    distances, rows = build_index(np.zeros((3, 3)), "precomputed").query(Q, 3)
    assert (distances.tolist(), rows.tolist(), Q.nnz) == ([[0, 2, 3]], [[1, 2, 0]], 4)


@pytest.mark.parametrize("n_rows", [1, 7, 33, 2049])
@pytest.mark.parametrize("n_queries", [1, 47, 49])
def test_every_row_is_found_across_the_edges_of_tiles_and_dtypes(n_rows, n_queries):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(n_rows, 17)).astype(np.float32), rng.normal(size=(n_queries, 17))
    for index in (TiledIndex(X), TreeIndex(X)):
        assert_nearest(index.query(Q, n_rows), cdist(Q, X))


def test_a_large_power_does_not_overflow():
    X, Q, k = draw("normal", 2, 4)
    distances, rows = build_index(X * 1e9, "minkowski", {"p": 60}).query(Q[2:] * 1e9, k)
    assert_nearest((distances / 1e9, rows), cdist(Q[2:], X, "minkowski", p=60))


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=8)
@given(seed=seeds, n_axes=st.integers(1, 24))
def test_a_projection_on_any_axes_loses_no_neighbour(kind, seed, n_axes):
    X, Q, k = draw(kind, seed, 24)
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(24, n_axes)))[0]
    index = TiledIndex(X)
    index.projected = ProjectedScreen(index.centred, axes.astype(np.float32))
    Q = Q[np.arange(400) % len(Q)]
    assert unpacked(index._plan(Q, 1)[0]) is index.projected
    assert_nearest(index.query(Q, k, 1), cdist(Q, X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("rank", "screen"), [(12, ProjectedScreen), (200, CentredScreen)])
def test_only_wide_data_of_low_rank_is_projected(metric, rank, screen):
    rng = np.random.default_rng(0)
    both = rng.normal(size=(9800, rank)) @ np.linalg.qr(rng.normal(size=(200, rank)))[0].T
    both = (both + 0.01 * rng.normal(size=both.shape) + 50).astype(np.float32)
    X, Q = both[:9000], both[9000:]
    index = build_index(X, metric)
    distances, rows = index.query(Q, 5, n_jobs=2)
    assert isinstance(unpacked(index._plan(Q, 2)[0]), screen)
    assert_nearest((distances[::15], rows[::15]), cdist(Q[::15], X, metric), atol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=8)
@given(seed=seeds, n_columns=st.integers(24, 70), most_waste=st.sampled_from([0, 1]))
def test_packing_loses_no_neighbour_even_if_it_is_given_up(kind, seed, n_columns, most_waste):
    X, Q, k = draw(kind, seed, n_columns)
    forced = {"PACKING_IS_FASTER": True, "PACKED_QUERIES": 1, "MAX_WASTED_SHARE": most_waste}
    with mock.patch.multiple(_tiles, BLOCK_ROWS=32, **forced):
        index = TiledIndex(X)
        assert isinstance(index._plan(Q, 1)[0], PackedScreen)
        assert_nearest(index.query(Q, k), cdist(Q, X))


@pytest.mark.parametrize("width", [25, 784])
def test_the_packed_bound_holds_when_every_entry_is_rounded_the_same_way(width):
    # Each row has one long entry, which sets its step, and others that are all nearly halves.
    levels = np.arange(int(32000 / width**0.5))[:, None] + 0.49
    X = np.c_[np.sqrt(32000**2 - (width - 1) * levels**2), levels.repeat(width - 1, axis=1)]
    centred = CentredScreen(np.r_[X[:1], 0 * X[:1], -X[:1]], np.empty(0))
    packed, floors = PackedScreen(centred)(X, np.empty(0), len(X))
    rows = packed.view(np.float32)[:, :1].astype(float) * packed.view(np.int16)[:, 2:]
    lengths = np.square(rows).sum(axis=1)
    assert (floors <= lengths).all()  # a row's bound on its distance to itself
    assert (floors > 0.997 * lengths).all()


@pytest.mark.parametrize("k", [1, 40, 41])
def test_a_tree_finds_more_tied_rows_than_can_wait(k):
    X = np.sign(np.random.default_rng(0).normal(size=(900, 10)))
    Q = np.r_[np.zeros((1, 10)), X[:5]]
    expected = np.argsort(cdist(Q, X), axis=1, kind="stable")[:, :k]
    assert_array_equal(TreeIndex(X).query(Q, k)[1], expected)


def test_a_search_in_several_rounds_resumes_where_it_stopped(monkeypatch):
    monkeypatch.setattr(_tiles, "CELLS_PER_ROUND", 1)
    X = np.random.default_rng(0).normal(size=(7001, 20))
    assert_nearest(build_index(X).query(X[:60], 9), cdist(X[:60], X))


def test_bytes_are_searched_in_place():
    X = np.random.default_rng(0).integers(256, size=(300, 40), dtype=np.uint8)
    index = build_index(X)
    assert np.shares_memory(index.X, X)
    assert_nearest(index.query(X[:50], 4), cdist(X[:50], X))


def test_the_method_follows_the_dimension():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 20))
    assert isinstance(build_index(X[:, :3]), TreeIndex)
    assert isinstance(build_index(X[:, :10]), TiledIndex)
    assert isinstance(build_index(X[:, :2] @ rng.normal(size=(2, 10))), TreeIndex)
    assert isinstance(build_index(X), TiledIndex)


@pytest.mark.parametrize("n_columns", [3, 20])
def test_any_thread_count_gives_the_same_bits(n_columns):
    X = np.random.default_rng(0).normal(size=(5000, n_columns))
    index = build_index(X)
    assert_array_equal(index.query(X[:2500], 3, 1), index.query(X[:2500], 3, 3))


def test_nan_euclidean_equals_scikit_learns():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 5)) < 0.5, np.nan, rng.normal(size=(200, 5)))
    expected = np.nan_to_num(nan_euclidean_distances(X[:40], X), nan=np.inf)
    assert_nearest(build_index(X, "nan_euclidean").query(X[:40], 6), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("sqeuclidean", {}),
        ("seuclidean", {"V": np.array([1e-6, 2, 3e5])}),
        ("mahalanobis", {"VI": np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1e-9]])}),
        ("minkowski", {"p": 3, "w": np.array([0, 1, 5])}),
        ("minkowski", {"p": np.inf, "w": np.array([0, 1, 5])}),
        ("canberra", {}),
        ("hamming", {}),
        (lambda a, b, power: np.abs(a - b).sum() ** power, {"power": 0.5}),
    ],
)
@pytest.mark.parametrize("kind", ["offset", "duplicates"])
def test_other_metrics_equal_scipys(metric, params, kind):
    X, Q, k = draw(kind, 3, 3)
    assert_nearest(build_index(X, metric, params).query(Q, k), cdist(Q, X, metric, **params))


def test_haversine_across_the_date_line_and_poles():
    X = np.random.default_rng(0).uniform(-1, 1, size=(500, 2)) * [np.pi / 2, np.pi]
    assert_nearest(build_index(X, "haversine").query(X, 5), haversine_distances(X), atol=1e-14)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_columns", [2, 20])
def test_queries_that_do_not_fit_are_refused(hold, n_columns):
    index = build_index(hold(np.ones((5, n_columns))))
    with pytest.raises(ValueError, match="columns"):
        index.query(np.ones((1, 3)), 1)
    with pytest.raises(ValueError, match="6 neighbours among 5"):
        index.query(np.ones((1, n_columns)), 6)


@pytest.mark.system
def test_tiles_are_exact_without_wide_vectors():
    script = """
import numpy as np
from sklearn_ml480._kernels.simd.products import LANES
from sklearn_ml480._kernels.search import build_index
X = np.random.default_rng(0).normal(size=(301, 19))
expected = np.argsort(((X[:, None] - X) ** 2).sum(axis=2))[:, :5]
assert LANES == 4 and (build_index(X).query(X, 5)[1] == expected).all()
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
