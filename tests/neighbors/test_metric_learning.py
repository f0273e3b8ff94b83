"""The ranges and weights that the default fits to a mixed table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from sklearn_ml480 import KNN, KNNRegressor
from sklearn_ml480.neighbors._metric_learning import SoftVote, _ridge

pytestmark = pytest.mark.filterwarnings("error")


def table(n_rows, seed=0):
    """Return two numbers and six categories. Only ``a`` and ``c0`` matter, and only together."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    X = X.assign(**{f"c{i}": rng.choice(["u", "v"], n_rows) for i in range(6)})
    return X, X["a"].to_numpy() * np.where(X["c0"] == "u", 1, -1)


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_the_errors_and_their_derivatives_are_those_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    terms, differences = rng.random((9, 6, 4)), rng.uniform(-1, 1, (9, 6, 2))
    mass, log_weights = rng.random((9, 6)), rng.normal(size=4)
    mass[:, 0], differences[0, 0] = 0, 1

    def naive(log_weights):
        distances = terms @ np.exp(log_weights)
        own = (terms[:, 1:] * np.exp(log_weights)).var(axis=1).sum(axis=1)
        variance = np.mean(distances[:, 1:].var(axis=1) + 0.01 * own) * 5 / 6
        p = mass * np.exp(-distances / np.sqrt(variance))
        return np.einsum("iv,ivo->io", p / p.sum(axis=1, keepdims=True), differences).ravel()

    errors, J = SoftVote(terms, mass, differences, np.ones(9)).errors(np.exp(log_weights))
    assert_allclose(errors.ravel(), naive(log_weights), atol=1e-12)
    assert_allclose(J.reshape(-1, 4), approx_fprime(log_weights, naive), atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_ridge_solves_the_stacked_problem(shape):
    A, b = np.random.default_rng(0).normal(size=shape), np.arange(shape[0])
    expected = np.linalg.lstsq(np.r_[A, np.eye(shape[1])], np.r_[b, np.zeros(shape[1])])[0]
    assert_allclose(_ridge(A, b), expected)


@pytest.mark.parametrize("gap_share", [0, 0.03])
@pytest.mark.parametrize("estimator", [KNN, KNNRegressor])
def test_the_columns_that_matter_get_the_weight(estimator, gap_share):
    X, y = table(900)
    X = X.mask(np.random.default_rng(1).random(X.shape) < gap_share)
    y = y > 0 if estimator is KNN else y
    model, plain = (estimator(metric=m).fit(X[:600], y[:600]) for m in ("auto", "gower"))
    assert set(np.argsort(model.effective_metric_params_["w"])[-2:]) == {0, 2}
    assert 1 - model.score(X[600:], y[600:]) < 0.6 * (1 - plain.score(X[600:], y[600:]))


def test_a_wild_value_does_not_silence_its_column():
    X, y = table(600)
    X.loc[0, "a"] = 1e9
    model = KNNRegressor().fit(X, y)
    assert model.effective_metric_params_["ranges"][0] == pytest.approx(4 * X["a"][1:].std(ddof=0))
    assert model.score(*table(200, seed=1)) > 0.95


@pytest.mark.parametrize("gap_share", [0, 0.1])
def test_the_values_of_a_long_tail_stay_apart(gap_share):
    (X, _), (Q, _) = table(2000), table(3, seed=1)
    X["a"] = y = np.exp(1.5 * X["a"])
    X["a"] = X["a"].mask(np.random.default_rng(1).random(2000) < gap_share)
    Q["a"] = X["a"].max() * np.array([1.2, 2, 5])
    assert (KNNRegressor(1).fit(X, y).predict(Q) >= X["a"].nlargest(3).min()).all()


@pytest.mark.parametrize("has_tail", [False, True])
def test_placeholders_do_not_set_a_range(has_tail):
    X, y = table(600)
    X["a"] = np.exp(1.5 * X["a"]) if has_tail else X["a"]
    marked = X.assign(a=X["a"].mask(X.index < 60, -99999))
    ranges = [
        KNNRegressor().fit(*data).effective_metric_params_["ranges"][0]
        for data in [(marked, y), (X[60:], y[60:])]
    ]
    assert ranges[0] == pytest.approx(ranges[1])


def test_the_fitted_parameters_give_the_same_distance():
    X, y = table(200)
    X = X.assign(constant=1.0, empty=np.nan, b=np.exp(2 * X["b"]).mask(X.index < 20))
    model = KNNRegressor().fit(X, y)
    named = KNNRegressor(metric="gower", metric_params=model.effective_metric_params_).fit(X, y)
    assert_allclose(named.kneighbors(), model.kneighbors())


def test_samples_ignore_the_order_of_rows_and_the_units_of_weights_and_targets():
    X, y = table(1024)
    expected = KNNRegressor().fit(X, y).effective_metric_params_["w"]
    moved = KNNRegressor().fit(X[::-1], 1e200 * (y[::-1] + 3), np.full(1024, 0.1))
    assert_allclose(moved.effective_metric_params_["w"], expected)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 50])
def test_a_target_that_says_nothing_leaves_the_weights_equal(n_rows):
    X, _ = table(n_rows)
    model = KNNRegressor(1).fit(X, np.ones((n_rows, 20)))
    assert_array_equal(model.effective_metric_params_["w"], 1)


@pytest.mark.parametrize(
    ("shape", "unit", "dtype"),
    [((40, 600), 1, "f4"), ((200, 3), 1e307, "f8"), ((200, 3), 1e-300, "f8")],
)
def test_wide_tables_and_extreme_units_give_finite_weights(shape, unit, dtype):
    X = (np.random.default_rng(0).normal(size=shape) * unit).astype(dtype)
    X[0, 1] = np.nan
    model = KNN().fit(X, X[:, [0, 2]] > 0)
    assert (model.effective_metric_params_["w"] > 0).all()
    assert model.score(X, X[:, [0, 2]] > 0) > 0.5


def noise(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X.assign(**{c: rng.choice(["u", "v", "w"], n_rows) for c in X.columns[::2]}), rng


def test_leave_one_out_finds_nothing_in_noise():
    found = []
    for seed in range(4):
        X, rng = noise(150, 40, seed)
        y = rng.normal(size=150)
        model = KNN("auto").fit(X, y > 0)
        correlation = np.corrcoef(KNNRegressor().fit(X, y).predict(None), y)[0, 1]
        found.append([model.bayes_error_bracket()[1], model.loo_scores_[:5].mean(), correlation])
    error, accuracy, correlation = np.mean(found, axis=0)
    assert error > 0.46
    assert accuracy < 0.54
    assert correlation < 0.08


def test_a_row_s_target_plays_no_part_in_its_own_left_out_prediction():
    X, y = table(80)
    expected = KNNRegressor().fit(X, y).predict(None)
    assert np.corrcoef(expected, y)[0, 1] > 0.8
    for row in range(0, 80, 16):
        changed = np.where(np.arange(80) == row, 50, y)
        assert KNNRegressor().fit(X, changed).predict(None)[row] == expected[row]


@pytest.mark.parametrize("k", [5, "auto"])
def test_whole_weights_are_copies_in_the_fit_and_in_its_folds(k):
    X, y = table(120)
    counts = np.random.default_rng(0).integers(4, size=120)
    rows = np.random.default_rng(1).permutation(np.arange(120).repeat(counts))
    weighted, repeated = KNN(k).fit(X, y > 0, counts), KNN(k).fit(X.iloc[rows], y[rows] > 0)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))
    assert_allclose(weighted.bayes_error_bracket(), repeated.bayes_error_bracket())
    assert weighted.n_neighbors_ == repeated.n_neighbors_


@pytest.mark.parametrize("n_rows", [2, 3, 5])
def test_fewer_rows_than_folds_can_be_left_out(n_rows):
    X, y = table(n_rows)
    assert np.isfinite(KNNRegressor("auto").fit(X, y).predict(None)).all()
