import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier

from sklearn_ml480 import KNN, DataShapley, LinearRegressor
from tests.explain.oracle import by_definition, knn_shapley

MSE = "neg_mean_squared_error"


def votes(distances, is_right, k):
    """The share of k places that go to the right class, with tied rows sharing what is left."""
    left, won = k, 0.0
    for distance in np.unique(distances):
        tied = is_right[distances == distance]
        won, left = won + min(left, len(tied)) * tied.mean(), max(0, left - len(tied))
    return won / k


def knn_values(x, y, query, label, k):
    return by_definition(lambda S: votes(np.abs(x[S] - query), y[S] == label, k), len(x))


@given(st.integers(1, 6), st.integers(0, 1000), st.sampled_from([KNN, KNeighborsClassifier]))
def test_the_closed_form_equals_the_enumeration_with_ties(k, seed, kind):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(5, size=6), rng.permutation([0, 0, 0, 1, 1, 2])
    valued = DataShapley(kind(k)).fit(x[:, None], y, X_val=[[2], [0.3]], y_val=[0, 1])
    expected = (knn_values(x, y, 2, 0, k) + knn_values(x, y, 0.3, 1, k)) / 2
    assert_allclose(valued.values_, expected, atol=1e-12)


@pytest.mark.parametrize("k", [1, 5])
def test_the_kernel_equals_the_plain_version(k):
    x, y = np.arange(40.0), np.random.default_rng(0).integers(3, size=40)
    valued = DataShapley(KNN(k)).fit(x[:, None], y, X_val=[[-1]], y_val=[1])
    assert_allclose(valued.values_, knn_shapley(y == 1, k), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_without_validation_rows_each_row_is_left_out_in_turn(form):
    x, y = np.array([0.0, 1, 1, 3, 4, 7]), np.array([0, 1, 0, 1, 1, 0])
    expected = np.zeros(6)
    for row, others in enumerate(~np.eye(6, dtype=bool)):
        expected[others] += knn_values(x[others], y[others], x[row], y[row], 2) / 6
    assert_allclose(DataShapley(KNN(2)).fit(form(x[:, None]), y).values_, expected, atol=1e-12)


def test_refits_equal_the_definition():
    X, X_val = np.random.default_rng(0).normal(size=(2, 5, 2))
    y, y_val = X[:, 0], X_val[:, 0]

    def worth(S):
        predicted = Ridge().fit(X[S], y[S]).predict(X_val) if S.any() else y.mean()
        return -np.mean((predicted - y_val) ** 2)

    valued = DataShapley(Ridge(), scoring="neg_mean_squared_error")
    valued.fit(X, y, X_val=X_val, y_val=y_val)
    assert_allclose(valued.values_, by_definition(worth, 5), atol=1e-12)
    assert valued.n_evaluations_ == 32


@pytest.mark.parametrize("y_val", [None, [1.5, -2, 0.25], [3, 3, 3]])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e7, 1, 1e-4]])
def test_the_default_regressor_gives_the_values_of_real_refits(units, y_val):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9, 3)) * units + [0, 1e6, 0], rng.normal(size=6)
    X[1] = X[0]
    held = {} if y_val is None else {"X_val": X[6:], "y_val": y_val}
    bare, real = (
        DataShapley(model, random_state=0).fit(X[:6], y, **held).values_
        for model in (None, LinearRegressor(tol=1e-14))
    )
    assert_allclose(bare, real, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("scoring", "refit"), [(MSE, True), (["r2", MSE], MSE), ({"a": "r2", "b": MSE}, "b")]
)
def test_a_search_and_the_stand_in_for_tiny_sets_share_one_score(scoring, refit):
    X, y = np.arange(4.0)[:, None], np.array([0.0, 100, 200, 400])
    search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring=scoring, refit=refit, cv=2)
    values = DataShapley(search).fit(X, y, X_val=X, y_val=y).values_
    assert values.sum() == pytest.approx(search.fit(X, y).score(X, y) + y.var())


@pytest.mark.parametrize(("model", "n_rows"), [(None, 600), (GaussianNB(var_smoothing=1), 24)])
def test_flipped_labels_are_found(model, n_rows):
    X, y = make_blobs(n_rows, centers=[[0, 0], [4, 4]], random_state=0)
    flipped = np.arange(n_rows) % 8 == 0
    valued = DataShapley(model, max_evaluations=400, random_state=0).fit(X, y ^ flipped)
    assert roc_auc_score(flipped, -valued.values_) > 0.9
    assert valued.n_evaluations_ <= 400


def test_documents_are_players_and_sets_of_one_class_have_a_log_loss():
    texts = ["good fine", "bad awful", "good nice", "awful poor", "good fine nice"]
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    valued = DataShapley(model, scoring="neg_log_loss")
    valued.fit(texts, list("pnpnn"), X_val=["good", "awful"], y_val=["p", "n"])
    assert valued.values_.argmin() == 4


def test_a_random_model_is_seeded_for_any_n_jobs():
    X, y = make_blobs(8, centers=2, cluster_std=9, random_state=0)
    valued = [DataShapley(ExtraTreeClassifier(), n_jobs=n, random_state=0) for n in (1, 2)]
    with parallel_config("threading"):
        assert_allclose(valued[0].fit(X, y).values_, valued[1].fit(X, y).values_)


@pytest.mark.parametrize(
    ("explainer", "n_rows", "options", "message"),
    [
        (DataShapley(FrozenEstimator(Ridge())), 10, {}, "FrozenEstimator"),
        (DataShapley(make_pipeline(FrozenEstimator(Ridge()))), 10, {}, "FrozenEstimator"),
        (DataShapley(Ridge()), 4, {"X_val": [[0]], "y_val": [1]}, "one validation row"),
        (DataShapley(), 10, {"X_val": [[0]]}, "both"),
        (DataShapley(), 10, {"X_val": [[0]], "y_val": [5]}, "y_val has the label 5"),
        (DataShapley(Ridge()), 3000, {}, "Set max_evaluations"),
        (DataShapley(Ridge(), max_evaluations=50), 100, {}, "at least 396"),
        (DataShapley(), 70_000, {}, "smaller X_val"),
    ],
)
def test_bad_requests_are_refused(explainer, n_rows, options, message):
    with pytest.raises(ValueError, match=message):
        explainer.fit(np.arange(n_rows)[:, None], np.arange(n_rows) % 2, **options)


def test_errors_cover_for_rows_that_start_no_permutation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 3))
    y = X @ [1, 2, 0] + rng.normal(size=160)
    runs = [
        DataShapley(random_state=seed).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
        for seed in range(6)
    ]
    misses = np.array([run.values_ for run in runs])
    misses = (misses - misses.mean(axis=0)) * np.sqrt(6 / 5)
    assert np.mean(np.abs(misses) <= 1.96 * np.array([run.standard_errors_ for run in runs])) > 0.87


def test_a_wrong_label_is_not_vouched_for_by_its_copies():
    X, y = make_blobs(100, 4, centers=2, random_state=0)
    y[:5] = 1 - y[:5]
    values = DataShapley().fit(X.repeat(5, axis=0), y.repeat(5)).values_
    assert roc_auc_score(np.arange(500) >= 25, values) > 0.9
    assert values[:25].mean() < -values[25:].mean()


def test_many_small_classes_are_not_taken_for_copies():
    X, y = make_blobs(300, 10, centers=30, random_state=0)
    assert DataShapley(KNN(5)).fit(X, y).values_.sum() == pytest.approx(1)


def test_class_weight_keeps_its_meaning_in_sets_that_lack_the_class():
    X, y = make_blobs(6, centers=3, random_state=0)
    values = [
        DataShapley(ExtraTreeClassifier(class_weight=weights), random_state=0)
        .fit(X, y, X_val=X, y_val=y)
        .values_
        for weights in ({2: 3}, {0: 1, 1: 1, 2: 3})
    ]
    assert_allclose(*values)


def test_a_distance_fitted_to_random_labels_gives_the_rows_no_more_than_chance():
    totals = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(100, 30))).add_prefix("x")
        X = X.assign(**{f"c{j}": rng.choice(list("abc"), 100) for j in range(10)})
        totals.append(DataShapley(KNN()).fit(X, np.arange(100) % 2).values_.sum())
    assert np.mean(totals) == pytest.approx(0.5, abs=0.03)
