"""What KNN and KNNRegressor share: input, the search methods, memory and options."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import BallTree, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

from sklearn_ml480 import KNN, KNNRegressor


@pytest.mark.parametrize("n_columns", [1, 3, 16, 200])
@pytest.mark.parametrize("offset", [1.7e9, -4e15])
@pytest.mark.parametrize("metric", ["euclidean", "nan_euclidean"])
def test_each_row_finds_itself_despite_an_offset(n_columns, offset, metric):
    X = np.zeros((4, n_columns))
    X[:, 0] = offset + np.array([0, 3, 6, 9])
    assert KNN(1, metric=metric).fit(X, [0, 1, 2, 3]).predict(X).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("unit", [1e-5, 1e12])
def test_units_change_nothing(data, unit):
    X, y, Q = data
    model = KNN(weights="distance")
    expected = model.fit(X, y).predict_proba(Q)
    assert_allclose(model.fit(X * unit, y).predict_proba(Q * unit), expected)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_neighbours_and_graph_equal_scikit_learns(data, mode, interface):
    X, y, Q = data
    model, peer = KNN().fit(X, y), KNeighborsClassifier().fit(X, y)
    for queries in (Q, None):
        assert_allclose(model.kneighbors(queries, 7), peer.kneighbors(queries, 7))
        with config_context(sparse_interface=interface):
            ours, theirs = (m.kneighbors_graph(queries, mode=mode) for m in (model, peer))
        assert type(ours) is type(theirs)
        assert_allclose(ours.toarray(), theirs.toarray())


def test_a_row_is_never_its_own_neighbour_among_copies():
    distances, rows = KNN(2).fit(np.ones((9, 2)), np.arange(9) % 2).kneighbors()
    assert_array_equal(distances, 0)
    assert (rows != np.arange(9)[:, None]).all()


def test_missing_values():
    X = [[0, np.nan], [np.nan, 1], [5, 5], [6, np.nan]]
    for weights in ("uniform", "distance"):
        model = KNN(1, metric="nan_euclidean", weights=weights).fit(X, [0, 1, 2, 2])
        proba = model.predict_proba([[np.nan, 0], [np.nan, np.nan]])
        assert_allclose(proba, [[0, 1, 0], [0.25, 0.25, 0.5]])
    with pytest.raises(ValueError, match=r"contains NaN in column 0.*gower"):
        KNN(1, metric="euclidean").fit(X, [0, 1, 2, 2])


def test_wide_sparse_rows_stay_sparse_and_are_saved():
    X = sparse.random_array((300, 10**6), density=1e-5, rng=0, format="csr")
    y = np.arange(300) % 7
    model = pickle.loads(pickle.dumps(KNN(1, metric="cosine").fit(X, y)))
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_memory_does_not_grow_with_queries_times_rows(metric):
    X = np.random.default_rng(0).normal(size=(4000, 8))
    model = KNN(metric=metric, n_jobs=1).fit(X, np.arange(4000) % 2)
    model.kneighbors(X[:9])
    tracemalloc.start()
    model.kneighbors(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 4


def test_an_oversized_result_is_refused():
    X = np.arange(50_000.0)[:, None]
    with pytest.raises(ValueError, match="in batches"):
        KNNRegressor().fit(X, X[:, 0]).kneighbors(X, 50_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 151}, "at least 151 training rows"),
        ({"metric": "precomputed"}, "Negative"),
        ({"metric": "mahalanobis"}, "needs 'VI'"),
        ({"metric": "mahalanobis", "metric_params": {"VI": -np.eye(6)}}, "semi-definite"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.ones((6, 6))}}, "'V'. is singular"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 2]}}, "shape"),
        ({"metric": "haversine"}, "2 columns"),
        ({"metric_params": {"weights": 1}}, "takes no"),
        ({"metric": DistanceMetric.get_metric("l1"), "metric_params": {"w": 1}}, "its own"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"class_weight": {0: 0}}, "positive"),
        ({"class_weight": {0: 1e300, 1: 1e-300}}, "ratios"),
        ({"class_weight": {"0": 2}}, "the classes in y are"),
        ({"class_weight": [{}, {}]}, "one dict for each"),
        ({"metric": lambda a, b: np.nan}, "NaN or negative"),
        ({"weights": lambda distances: -distances}, "not negative"),
        ({"weights": lambda distances: 1}, "shape"),
    ],
)
def test_bad_options_are_named(data, options, message):
    X, y, Q = data
    with pytest.raises(ValueError, match=message):
        KNN(**options).fit(X, y).predict(Q)


def test_a_bad_weighting_set_after_the_fit_is_refused(data):
    X, y, Q = data
    with pytest.raises(ValueError, match="weights must be"):
        KNN().fit(X, y).set_params(weights="near").predict(Q)


def test_the_baseline_of_auto_keeps_its_own_default():
    baseline = KNNRegressor("auto", p=1)._baseline()
    assert baseline.get_params() == KNeighborsRegressor(p=1).get_params()


def test_only_k_and_the_weighting_can_change_after_the_fit(data):
    X, y, Q = data
    expected = (model := KNN().fit(X, y)).predict_proba(Q)
    model.set_params(n_neighbors="auto", metric="precomputed", p=1, class_weight={0: 9})
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(Q), expected)


def test_a_metric_s_parameters_are_matched_by_label(data):
    X, y, _ = data
    X = pd.DataFrame(X * np.arange(1, 7), columns=list("abcdef"))
    for metric, value in [("seuclidean", X.var()), ("mahalanobis", X.cov())]:
        backwards = value.iloc[::-1, ::-1] if value.ndim == 2 else value.iloc[::-1]
        plain, labelled = (
            KNN(metric=metric, metric_params={"V": V}).fit(X, y).kneighbors()[0]
            for V in (value.to_numpy(), backwards)
        )
        assert_allclose(labelled, plain)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("manhattan", {}),
        ("canberra", {}),
        ("minkowski", {"p": 3}),
        ("seuclidean", {"V": range(1, 7)}),
    ],
)
def test_a_distance_metric_is_the_metric_of_its_name(data, name, params, dtype):
    X, y, Q = data
    model = KNN(metric=DistanceMetric.get_metric(name, dtype, **params)).fit(X, y)
    named = KNN(metric=name, p=None, metric_params=params).fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(model)).kneighbors(Q), named.kneighbors(Q), rtol=1e-5)


def test_k_can_be_left_until_after_the_fit(data):
    X, y, Q = data
    model, expected = KNN(None).fit(X, y), KNN(3).fit(X, y)
    assert_array_equal(model.kneighbors(Q, 3), expected.kneighbors(Q))
    for call in (model.predict, model.kneighbors):
        with pytest.raises(TypeError, match="n_neighbors is None"):
            call(Q)
    assert_array_equal(model.set_params(n_neighbors=3).predict(Q), expected.predict(Q))


def test_a_search_of_scikit_learns_stands_for_its_rows(data):
    X, y, Q = data
    expected = KNN(p=1).fit(X, y).predict_proba(Q)
    for search in (BallTree(X, metric="manhattan"), NearestNeighbors(p=1).fit(X)):
        assert_array_equal(KNN(p=1).fit(search, y).predict_proba(Q), expected)
        with pytest.raises(ValueError, match="the same metric"):
            KNN().fit(search, y)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("k", [1, 15])
@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "ball_tree", "leaf_size": 5},
        {"algorithm": "kd_tree", "p": 1},
        {"algorithm": "brute", "p": 3, "n_jobs": -1},
        {"metric": "cosine"},
        {"metric": "chebyshev"},
        {"metric": "correlation"},
    ],
    ids=str,
)
def test_common_settings_give_scikit_learns_predictions(data, options, k, weights):
    X, y, Q = data
    for method, *models in [
        ("predict_proba", KNN, KNeighborsClassifier),
        ("predict", KNNRegressor, KNeighborsRegressor),
    ]:
        fits = (model(k, weights=weights, **options).fit(X, y) for model in models)
        assert_allclose(*(getattr(fit, method)(Q) for fit in fits))
