import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sklearn_ml480 as ml
from tests.onnx.runtime import assert_same_answers, fitted, queries, run, table


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "manhattan"},
        {"metric": "chebyshev"},
        {"metric": "euclidean"},
        {"metric": "sqeuclidean"},
        {"metric": "cosine"},
        {"p": 3},
        {"p": 1.5, "metric_params": {"w": [1, 0, 2, 3]}},
        {"metric": "seuclidean", "metric_params": {"V": [1, 1e-8, 2, 3]}},
    ],
    ids=str,
)
def test_metrics(options):
    X, signal = table(gaps=False)
    X = X - [0, 0, 1e5, 0] if options.get("metric") == "cosine" else X
    X[7] = 0
    model = fitted(ml.KNNRegressor(weights="distance", **options), X[:100], signal[:100])
    assert_same_answers(model, X, tolerance=1e-10)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("metric", "gaps"), [("auto", False), ("auto", True), ("nan_euclidean", True)]
)
def test_gaps_in_the_training_rows_or_the_queries(metric, gaps, weights):
    X, signal = table(gaps)
    model = fitted(ml.KNN(4, weights=weights, metric=metric), X, signal)
    assert_same_answers(model, queries(X))


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.integers(1, 6), st.sampled_from(["uniform", "distance"]))
def test_tied_distances_tied_votes_and_weights(seed, k, weights):
    rng = np.random.default_rng(seed)
    X, y, rows = (
        rng.integers(4, size=(30, 2)),
        rng.integers(3, size=30),
        rng.integers(8, size=(40, 2)),
    )
    weight = rng.choice([0, 0.5, 1, 3], 30) if seed % 2 else None
    model = ml.KNN(k, weights=weights, class_weight=None if seed % 3 else "balanced")
    assert_same_answers(model.fit(X, y, weight), rows / 2, [np.float64], target_opset=13)
    model = ml.KNNRegressor(k, weights=weights).fit(X, rng.normal(size=(30, 2)), weight)
    assert_same_answers(model, rows / 2, [np.float64])


def test_distances_that_differ_only_by_rounding_are_tied():
    model = ml.KNNRegressor(1).fit([[0.1], [0.3]], [0, 1])
    assert run(model, np.array([[0.2]]))[0] == 0.5


def test_a_gap_that_the_metric_refuses_gives_nan():
    X, signal = table(gaps=False)
    (found,) = run(ml.KNNRegressor(p=1).fit(X, signal), queries(X)[-11:])
    assert np.isnan(found[:, 0]).tolist() == [False] * 2 + [True] * 9
