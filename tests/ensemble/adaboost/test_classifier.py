"""AdaBoostHedge on data as users hold it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import (
    load_breast_cancer,
    load_iris,
    load_wine,
    make_blobs,
    make_classification,
)
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import AdaBoostHedge

both_algorithms = pytest.mark.parametrize("algorithm", ["real", "discrete"])


def halves(X, y):
    return train_test_split(X, y, test_size=0.5, random_state=0, stratify=y)


def noisy(n_rows=600, **options):
    return make_classification(n_rows, 8, n_informative=4, flip_y=0.15, random_state=0, **options)


@both_algorithms
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("y", [[0, 0, 1, 1], [0, 0, 0, 1], [1, 1, 0, 1]])
def test_missing_values_go_where_they_belong(algorithm, container, y):
    X = container([[1], [2], [np.nan], [8]])
    assert_array_equal(AdaBoostHedge(algorithm=algorithm).fit(X, y).predict(X), y)


def test_missingness_alone_can_be_the_signal():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
    X[y == 1, 1] = np.nan
    X[:, 0] = np.nan
    model = AdaBoostHedge().fit(X, y)
    assert_array_equal(model.predict([[0, 1e300, 0], [0, -1e300, 0], [0, np.nan, 0]]), [0, 0, 1])
    assert_array_equal(model.feature_importances_, [0, 1, 0])


@pytest.mark.parametrize("n_low", [2, 8])
def test_a_value_first_missing_at_prediction_follows_most_rows(n_low):
    X = np.arange(10.0)[:, None]
    assert AdaBoostHedge().fit(X, X[:, 0] >= n_low).predict([[np.nan]]) == [n_low < 5]


@both_algorithms
@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (-1e15, 1), (0, 1e-300), (0, 1e300)])
def test_offsets_and_units_change_nothing(algorithm, offset, unit):
    X, y = noisy(n_classes=3)
    X = (X * 200).round()
    plain = AdaBoostHedge(algorithm=algorithm).fit(X, y).predict_proba(X)
    moved = X * unit + offset
    model = AdaBoostHedge(algorithm=algorithm).fit(moved, y)
    assert_array_equal(model.predict(moved), plain.argmax(axis=1))
    assert_allclose(model.predict_proba(moved), plain, atol=0.01 if unit != 1 else 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 1.0000001, -1.7e9, 3e38])
def test_neighbouring_floats_are_told_apart(dtype, value):
    X = np.array([[value], [np.nextafter(dtype(value), dtype(np.inf))]], dtype=dtype)
    assert_array_equal(AdaBoostHedge().fit(X, [0, 1]).predict(X), [0, 1])


@pytest.mark.parametrize(
    "X", [np.ones((40, 2)), np.full((40, 2), np.nan), sparse.csr_array((40, 2))]
)
def test_columns_without_information_give_the_class_shares(X):
    y = np.arange(40) < 10
    assert_allclose(AdaBoostHedge().fit(X, y).predict_proba(X)[:, 1], 0.25, atol=0.02)


def test_a_rare_class_in_a_column_s_tail_is_found_exactly():
    X = np.random.default_rng(0).normal(size=(20_000, 5))
    y = X[:, 3] > np.sort(X[:, 3])[-8]
    assert_array_equal(AdaBoostHedge().fit(X, y).predict(X), y)


@both_algorithms
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_dense_model(algorithm, n_classes, container):
    X, y = noisy(1500, n_classes=n_classes)
    X[np.abs(X) < 0.7] = 0
    X[::17, 2], X[:, 5] = np.nan, 0
    expected = AdaBoostHedge(algorithm=algorithm).fit(X, y).predict_proba(X)
    model = AdaBoostHedge(algorithm=algorithm).fit(container(X), y)
    assert_allclose(model.predict_proba(container(X)), expected)


def test_sparse_input_is_never_made_dense_or_changed():
    n_rows, n_columns = 3000, 5_000_000
    y = np.arange(n_rows) % 2
    # Each row stores a stray entry, an explicit zero, and its class twice over, unsorted.
    columns = np.column_stack([np.arange(n_rows) * 1000 + 9, 0 * y, 7 + y, 7 + y]).ravel()
    data = np.tile([1.0, 0.0, 0.5, 0.5], n_rows)
    X = sparse.csr_array(
        (data.copy(), columns.copy(), np.arange(n_rows + 1) * 4), (n_rows, n_columns)
    )
    model = AdaBoostHedge().fit(X, y)
    assert model.score(X, y) == 1
    assert model.estimators_[0]["threshold"] == 0.5
    assert_array_equal(X.data, data)
    assert_array_equal(X.indices, columns)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint64, np.float16, bool])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_any_real_type_gives_the_same_model(dtype, container):
    X, y = noisy()
    X = np.clip(X * 20, 0, 255).round().astype(dtype)
    expected = AdaBoostHedge().fit(X.astype(float), y).predict_proba(X.astype(float))
    assert_array_equal(AdaBoostHedge().fit(container(X), y).predict_proba(container(X)), expected)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.array([1, 2, None, 8], dtype="Int64"), "b": [0, 0, 0, 0]}),
        pl.DataFrame({"a": [1, 2, None, 8]}),
        [[1], [2], [None], [8]],
    ],
)
def test_nulls_are_missing_values(frame):
    y = ["no", "no", "yes", "yes"]
    assert_array_equal(AdaBoostHedge().fit(frame, y).predict(frame), y)


@both_algorithms
@pytest.mark.parametrize("n_classes", [2, 10, 26])
def test_a_full_tree_on_separable_classes_is_confident(algorithm, n_classes):
    X, y = make_blobs(20 * n_classes, centers=10 * np.arange(n_classes)[:, None], random_state=0)
    model = AdaBoostHedge(DecisionTreeClassifier(), algorithm=algorithm, random_state=0).fit(X, y)
    assert model.predict_proba(X)[np.arange(len(y)), y].min() > 0.98


def test_one_row_a_class_cannot_be_calibrated_but_fits():
    X = np.arange(10.0)[:, None]
    model = AdaBoostHedge(DecisionTreeClassifier()).fit(X, np.arange(10))
    assert_allclose(model.predict_proba(X), np.eye(10), atol=0.02)
    assert_array_equal(AdaBoostHedge().fit(X[:3], list("abc")).predict(X[:3]), list("abc"))


@both_algorithms
@pytest.mark.parametrize(
    "data",
    [noisy(300), *(load(return_X_y=True) for load in (load_iris, load_wine, load_breast_cancer))],
    ids=["noisy", "iris", "wine", "cancer"],
)
def test_log_loss_is_below_the_counterpart_s(algorithm, data):
    X, X_test, y, y_test = halves(*data)
    ours, theirs = AdaBoostHedge(algorithm=algorithm), AdaBoostClassifier(random_state=0)
    losses = [log_loss(y_test, model.fit(X, y).predict_proba(X_test)) for model in (ours, theirs)]
    assert losses[0] < losses[1]


@pytest.mark.parametrize(
    "model",
    [AdaBoostHedge(n_estimators=500), AdaBoostHedge(DecisionTreeClassifier(), random_state=0)],
)
def test_memorised_noise_is_not_believed(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 20)), np.arange(300) % 2
    assert model.fit(X, y).score(X, y) == 1
    assert np.abs(model.predict_proba(rng.normal(size=(300, 20))) - 0.5).mean() < 0.1


@pytest.mark.parametrize("rounded", [False, True], ids=["distinct", "repeated"])
def test_probabilities_are_calibrated_against_a_known_posterior(rounded):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 2))
    X = np.sign(X) if rounded else X
    posterior = expit(2 * X[:, 0] - X[:, 1] - 1)
    model = AdaBoostHedge().fit(X, rng.random(len(X)) < posterior)
    predicted = model.predict_proba(X)[:, 1]
    fifths = np.array_split(np.argsort(predicted), 5)
    assert np.mean([abs((predicted - posterior)[rows].mean()) for rows in fifths]) < 0.02


def test_calibration_sharpens_an_underfitted_model():
    X, X_test, y, y_test = halves(*noisy(6000))
    plain, calibrated = (
        log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        for model in (AdaBoostHedge(learning_rate=0.01, calibrate=on) for on in (False, True))
    )
    assert calibrated < plain - 0.02


def test_calibration_changes_only_the_probabilities():
    X, y = noisy()
    plain = AdaBoostHedge(calibrate=False).fit(X, y)
    assert_array_equal(AdaBoostHedge().fit(X, y).decision_function(X), plain.decision_function(X))
    assert_allclose(plain.predict_proba(X)[:, 1], expit(2 * plain.decision_function(X)))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("learner", [None, RidgeClassifier()])
def test_each_stage_is_the_shorter_model(n_classes, learner):
    X, y = noisy(150, n_classes=n_classes)
    long, short = (
        AdaBoostHedge(learner, n_estimators=n, learning_rate=0.2).fit(X, y) for n in (8, 4)
    )
    for method in ("decision_function", "predict", "predict_proba"):
        stages = list(getattr(long, f"staged_{method}")(X))
        assert len(stages) == 8
        assert_allclose(stages[-1], getattr(long, method)(X))
        assert_allclose(stages[3], getattr(short, method)(X), atol=0.01)


def test_class_weight_votes_as_sample_weight_does():
    X, y = noisy()
    labels = np.array(["1", "2"])[y]
    by_class = AdaBoostHedge(class_weight={"2": 3}).fit(X, labels)
    by_row = AdaBoostHedge().fit(X, labels, sample_weight=1 + 2 * y)
    assert_allclose(by_class.decision_function(X), by_row.decision_function(X))


@both_algorithms
def test_balanced_classes_raise_the_rare_one_s_recall(algorithm):
    X, X_test, y, y_test = halves(*noisy(4000, weights=[0.95]))
    plain, balanced = (
        recall_score(
            y_test,
            AdaBoostHedge(algorithm=algorithm, class_weight=weights).fit(X, y).predict(X_test),
        )
        for weights in (None, "balanced")
    )
    assert balanced > plain + 0.2


@both_algorithms
def test_rows_of_negligible_weight_win_no_region(algorithm):
    x = np.arange(100.0)[:, None]
    model = AdaBoostHedge(algorithm=algorithm, n_estimators=1, class_weight={False: 1e-6})
    assert model.fit(x, x[:, 0] < 90).predict(x).all()


def test_shares_that_sum_to_one_count_as_the_rows_they_weigh():
    X, y = noisy()
    shares = AdaBoostHedge().fit(X, y, np.full(len(y), 1 / len(y)))
    assert_allclose(shares.predict_proba(X), AdaBoostHedge().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_of_zero_weight_is_removed(class_weight):
    X, y = load_iris(return_X_y=True)
    weighted = AdaBoostHedge(class_weight=class_weight).fit(X, y, sample_weight=y != 0)
    removed = AdaBoostHedge(class_weight=class_weight).fit(X[y != 0], y[y != 0])
    assert_array_equal(weighted.classes_, [1, 2])
    assert_array_equal(weighted.predict_proba(X), removed.predict_proba(X))


@pytest.mark.parametrize("learner", [None, DecisionTreeClassifier(max_depth=2)])
def test_early_stopping_keeps_the_best_round(learner):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 10))  # one cut is all there is to learn, under 20% label noise
    X, X_test, y, y_test = halves(X, (X[:, 0] > 0) ^ (rng.random(1200) < 0.2))
    model = AdaBoostHedge(
        learner, n_estimators=2000, early_stopping=True, validation_fraction=0.25, random_state=0
    ).fit(X, y)
    assert len(model.validation_scores_) == model.n_iter_ < 200
    assert len(model.estimators_) == model.validation_scores_.argmax() + 1 < model.n_iter_
    assert len(model.estimator_weights_) == len(model.temperatures_) == len(model.estimators_)
    overfitted = AdaBoostHedge(n_estimators=2000, calibrate=False).fit(X, y)
    assert model.score(X_test, y_test) > overfitted.score(X_test, y_test) + 0.03


@both_algorithms
@pytest.mark.parametrize(
    "learner",
    [KNeighborsClassifier(), RidgeClassifier(), LogisticRegression()],
    ids=["no sample_weight", "no predict_proba", "penalised"],
)
def test_any_classifier_can_be_boosted(algorithm, learner):
    X, X_test, y, y_test = halves(*load_iris(return_X_y=True))
    model = AdaBoostHedge(learner, algorithm=algorithm, n_estimators=5, random_state=0).fit(X, y)
    assert model.score(X_test, y_test) > clone(learner).fit(X, y).score(X_test, y_test) - 0.05
    assert model.training_error_bounds_[-1] < model.training_error_bounds_[0]
    assert not hasattr(model, "feature_importances_")
    assert not hasattr(learner, "classes_")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_gets_the_frame_with_its_text(frame):
    colour = np.random.default_rng(0).choice(["red", "green", "blue"], 60)
    X, y = frame({"colour": colour, "size": np.arange(60.0)}), colour == "red"
    encode = make_column_transformer((OneHotEncoder(), ["colour"]))
    learner = make_pipeline(encode, DecisionTreeClassifier())
    assert AdaBoostHedge(learner, random_state=0).fit(X, y).score(X, y) == 1


def test_importances_find_the_columns_that_matter():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    importances = AdaBoostHedge().fit(X, 2 * X[:, 4] + X[:, 1] > 0).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[4] > importances[1] > 10 * np.delete(importances, [1, 4]).max()


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, [0.5, 1.5, 2.5, 3.1], "continuous"),
        ({"class_weight": {0: 0}}, [0, 0, 1, 1], "at least two classes"),
        ({"class_weight": {0: -1}}, [0, 0, 1, 1], "not negative"),
        ({"class_weight": {0: np.nan}}, [0, 0, 1, 1], "finite"),
        ({"class_weight": {"spam": 2}}, [0, 0, 1, 1], "names \\['spam'\\]"),
        ({"early_stopping": True}, [0, 0, 1, 1], "sets aside none"),
        ({"estimator": KNeighborsClassifier(1, metric="precomputed")}, [0, 0, 1, 1], "precomputed"),
    ],
)
def test_bad_input_names_its_cause(options, y, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostHedge(**options).fit([[0], [1], [2], [3]], y)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_oversized_work_is_refused():
    with pytest.raises(ValueError, match=r"30000 rows and 30000 classes.*regressor"):
        AdaBoostHedge().fit(np.arange(30_000.0)[:, None], np.arange(30_000))
    wide = sparse.random_array((2000, 200_000), density=1e-3, rng=0)
    with pytest.raises(ValueError, match=r"bins and 1000 classes.*fewer columns"):
        AdaBoostHedge().fit(wide, np.arange(2000) // 2)


def test_heavy_rows_do_not_calibrate_on_themselves():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(300, 4)), rng.integers(2, size=300)
    model = AdaBoostHedge(n_estimators=200).fit(X, noise, rng.uniform(20, 30, 300))
    assert np.abs(model.predict_proba(rng.normal(size=(300, 4))) - 0.5).mean() < 0.1


def test_one_class_is_predicted_with_certainty():
    model = AdaBoostHedge().fit(np.eye(3), ["a", "a", "b"], [1, 2, 0])
    assert model.predict(np.eye(3)).tolist() == ["a"] * 3
    assert model.predict_proba(np.eye(3)).tolist() == [[1]] * 3


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier(max_depth=1)])
def test_stumps_on_xor_warn_and_give_even_odds(estimator):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(ConvergenceWarning, match="no better than chance"):
        model = AdaBoostHedge(estimator).fit(X, y)
    assert_allclose(model.predict_proba(X), 0.5)
