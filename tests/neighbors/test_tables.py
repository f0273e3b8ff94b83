"""KNN on raw frames: which distance it takes, and what it makes of gaps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import KNN, KNNRegressor

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 3)) * [1, 1000, 1], columns=list("abc"))
    X["city"] = rng.choice(["Oslo", "Rome", "Lima"], 400)
    return X, ((X["a"] > 0) ^ (X["city"] == "Rome")).to_numpy()


def test_each_kind_of_column_gives_its_term():
    X = pd.DataFrame(
        {
            "age": [20, 30, 60],
            "city": ["Lima", "Rome", "Oslo"],
            "size": pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True),
            "day": pd.to_datetime(["2024-01-01", "2024-01-02", None]),
            "empty": np.nan,
        }
    )
    distances, _ = KNN(3, metric="gower").fit(X, [0, 1, 2]).kneighbors(X[:1])
    assert_allclose(distances, [[0, (1 / 4 + 1 + 1 / 2 + 1) / 4, 1]])
    weights = pd.Series({"empty": 5, "day": 0, "size": 0, "city": 1, "age": 3})
    model = KNN(3, metric="gower", metric_params={"w": weights}).fit(X, [0, 1, 2])
    assert_allclose(model.kneighbors(X[:1])[0], [[0, (3 / 4 + 1) / 4, 1]])


def test_the_metric_follows_the_table(frame):
    X, y = frame
    numbers = X[list("abc")]
    gap = numbers.mask(np.eye(400, 3, dtype=bool))
    times = numbers.assign(a=pd.date_range("2024-01-01", periods=400))
    tables = [numbers, numbers.assign(empty=np.nan), X, gap, gap.to_numpy(), times]
    model = KNN()
    assert [model.fit(T, y).effective_metric_ for T in tables] == 2 * ["euclidean"] + 4 * ["gower"]
    assert model.fit(gap, y, np.arange(400) > 2).effective_metric_ == "euclidean"
    codes = KNN(categorical_features=[0]).fit([[0], [1], [9]] * 2, [0, 1, 2] * 2)
    assert_array_equal(codes.kneighbors([[0]])[0], [[0, 0, 1, 1, 1]])


@pytest.mark.parametrize("n_columns", [3, 40])
def test_a_gap_that_fit_never_saw_leaves_its_column_out(n_columns):
    rng = np.random.default_rng(0)
    X, Q, y = rng.normal(size=(200, n_columns)), rng.normal(size=(20, n_columns)), rng.random(200)
    Q[:10, 0] = Q[-1] = np.nan
    expected = [
        *KNNRegressor().fit(X[:, 1:], y).predict(Q[:10, 1:]),
        *KNNRegressor(metric="euclidean").fit(X, y).predict(Q[10:-1]),
        y.mean(),
    ]
    assert_allclose(KNNRegressor().fit(X, y).predict(Q), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_nearly_empty_rows_are_nobodys_neighbours(frame, weights):
    X, y = frame
    junk = X.assign(a=np.nan, b=np.nan, c=np.nan)
    junk.iloc[:50, 3] = None
    clean = KNN(weights=weights, metric="gower").fit(X[:300], y[:300])
    model = KNN(weights=weights, metric="gower").fit(pd.concat([X[:300], junk]), np.r_[y[:300], ~y])
    assert_allclose(model.predict_proba(X[300:]), clean.predict_proba(X[300:]))


def imputed_and_scaled(model):
    return make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), model)


@pytest.mark.parametrize("kind", ["number", "label", "one label"])
def test_a_gap_that_predicts_the_class_is_a_signal(kind):
    rng = np.random.default_rng(0)
    X, is_gap = (
        pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc")),
        rng.random(3000) < 0.3,
    )
    cells = {"number": rng.lognormal(size=3000), "label": rng.choice(list("uvw"), 3000)}
    X["d"] = pd.Series(cells.get(kind, ["yes"] * 3000)).mask(is_gap)
    y = X["a"] + 5 * is_gap - 2 > rng.logistic(size=3000)
    coded = pd.get_dummies(X, dtype=float)
    peer = imputed_and_scaled(KNeighborsClassifier()).fit(coded[:1000], y[:1000])
    score = KNN().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert score > peer.score(coded[1000:], y[1000:]) - 0.02


@pytest.mark.parametrize("metric", ["auto", "gower"])
def test_rows_with_random_gaps_do_not_crowd_out_the_rest(metric):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(5000, 4)), rng.normal(size=(500, 4))
    y, X = X.sum(axis=1), np.where(rng.random(X.shape) < 0.05, np.nan, X)
    model, has_gap = KNNRegressor(metric=metric).fit(X, y), np.isnan(X).any(axis=1)
    assert has_gap[model.kneighbors(Q)[1]].mean() < has_gap.mean()
    peer = imputed_and_scaled(KNeighborsRegressor()).fit(X, y)
    assert model.score(Q, Q.sum(axis=1)) > peer.score(Q, Q.sum(axis=1)) - 0.01


def test_a_nearly_empty_query_gets_the_frequencies_of_the_rows_that_match(frame):
    X, y = frame
    Q = X[:3].assign(a=np.nan, b=np.nan, c=np.nan, city=["Rome", "Bern", None])
    expected = [y[X["city"] == "Rome"].mean(), y.mean(), y.mean()]
    assert_allclose(KNN().fit(X, y).predict_proba(Q)[:, 1], expected)


def test_weights_are_copies_and_the_order_of_tied_rows_is_irrelevant(frame):
    X, y = frame
    rng = np.random.default_rng(1)
    X = X.round().assign(b=X["b"].round(-3)).mask(rng.random(X.shape) < 0.1)
    X.loc[0, "a"], weight = 1e6, np.r_[0, rng.integers(3, size=399)]
    rows = rng.permutation(np.repeat(np.arange(400), weight))
    expected = KNN().fit(X.iloc[rows], y[rows]).predict_proba(X)
    assert_allclose(KNN().fit(X, y, weight).predict_proba(X), expected, atol=1e-12)


def test_ten_thousand_labels_stay_apart_in_linear_memory():
    y = np.arange(20_000) // 2
    X = pd.DataFrame({"shop": [f"shop {code}" for code in y], "x": np.arange(20_000) % 2})
    KNNRegressor(1).fit(X[:8], y[:8]).predict(X[:8])
    tracemalloc.start()
    predicted = KNNRegressor(1).fit(X, y).predict(X[::10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted, y[::10])
    assert peak < 400 * X.size


def test_an_empty_column_is_missing_under_nan_euclidean(data):
    X, y, Q = data
    X[:, 0] = X[::3, 1] = np.nan
    ours, peer = (m(metric="nan_euclidean").fit(X, y) for m in (KNN, KNeighborsClassifier))
    assert_allclose(ours.kneighbors(Q), peer.kneighbors(Q))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "minkowski"}, r"\['city'\] hold categories.*gower"),
        ({"metric": "nan_euclidean"}, "'city'"),
        ({"p": 1}, "'manhattan'.*'city'"),
        ({"metric": "gower", "metric_params": {"w": [1, 1]}}, "4 finite weights"),
        ({"metric": "gower", "metric_params": {"w": [1, 1, 1, -1]}}, "not negative"),
        ({"metric": "gower", "metric_params": {"w": [0, 0, 0, 0]}}, "no weight"),
        ({"metric": "gower", "metric_params": {"ranges": [1, 0, 1, 1]}}, "4 positive"),
    ],
)
def test_a_metric_that_does_not_suit_the_table_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        KNN(**options).fit(*frame)


def test_a_sparse_matrix_takes_neither_gaps_nor_gowers_distance(data):
    X, y, Q = data
    with pytest.raises(ValueError, match="does not take sparse"):
        KNN(metric="gower").fit(sparse.csr_array(X), y)
    Q[3, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in column 2"):
        KNN().fit(sparse.csr_array(X), y).predict(Q)
    with pytest.raises(ValueError, match=r"NaN in column 2.*toarray"):
        KNN().fit(sparse.csr_array(Q), y[:40])
