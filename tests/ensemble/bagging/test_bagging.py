"""Bags and forests against the theory of the bootstrap, and against scikit-learn's."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_iris, make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_ml480 import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


class Recorder(BaseEstimator):
    """Keeps what it was shown. X holds row numbers, and it predicts which of them it saw."""

    def fit(self, X, y):
        self.rows_, self.y_ = X[:, 0].astype(int), y
        return self

    def predict(self, X):
        return np.isin(X[:, 0], self.rows_).astype(int)


class ClassRecorder(ClassifierMixin, Recorder):
    pass


class NumberRecorder(RegressorMixin, Recorder):
    pass


def numbered(n_rows):
    return np.arange(n_rows)[:, None]


def test_variance_falls_for_trees_and_hardly_for_nearest_neighbours():
    Q = make_friedman1(200, 5, random_state=99)[0]
    samples = [make_friedman1(150, 5, noise=1, random_state=seed) for seed in range(10)]

    def variance(model):
        return np.var([clone(model).fit(*sample).predict(Q) for sample in samples], axis=0).mean()

    tree, near = DecisionTreeRegressor(random_state=0), KNeighborsRegressor(10)
    assert variance(BaggingRegressor(tree, 20, random_state=0)) < 0.4 * variance(tree)
    assert variance(BaggingRegressor(near, 20, random_state=0)) > 0.7 * variance(near)
    noisy = BaggingRegressor(n_estimators=20, bootstrap=False, target_noise=0.7, random_state=0)
    assert variance(noisy) < 0.6 * variance(tree)


def test_a_bootstrap_draws_by_weight_and_misses_one_row_in_e():
    model = BaggingRegressor(NumberRecorder(), 20, random_state=0)
    bags = [m.rows_ for m in model.fit(numbered(1000), np.zeros(1000)).estimators_]
    assert {len(bag) for bag in bags} == {1000}
    assert np.mean([len(set(bag)) for bag in bags]) == pytest.approx(1000 * (1 - 1 / np.e), abs=8)
    model.set_params(max_samples=1000).fit(numbered(3), np.zeros(3), [0, 0.25, 0.75])
    drawn = np.bincount(np.concatenate([m.rows_ for m in model.estimators_]))
    assert_allclose(drawn / 20_000, [0, 0.25, 0.75], rtol=0.04)


def test_without_replacement_no_row_comes_twice():
    model = BaggingRegressor(NumberRecorder(), 2, bootstrap=False, max_samples=0.29)
    first, second = (m.rows_ for m in model.fit(numbered(100), np.zeros(100)).estimators_)
    assert len(first) == len(set(first)) == 29
    assert set(first) != set(second)


def test_a_member_gets_shuffled_rows_with_copies_side_by_side():
    model = BaggingRegressor(NumberRecorder(), 1, random_state=0)
    rows = model.fit(numbered(500), np.zeros(500), np.arange(500) % 2 * 2 + 1).estimators_[0].rows_
    assert abs(np.corrcoef(rows, np.arange(1000))[0, 1]) < 0.2
    assert np.count_nonzero(np.diff(rows)) == len(set(rows)) - 1


@pytest.mark.parametrize("member", [DecisionTreeRegressor(), KNeighborsRegressor()], ids=str)
def test_a_member_that_tunes_itself_is_not_misled_by_the_order_of_its_rows(member):
    X = np.random.default_rng(0).normal(size=(300, 1))
    name, poor, good = (
        ("max_depth", 1, 6) if "max_depth" in vars(member) else ("n_neighbors", 90, 3)
    )
    search = GridSearchCV(member, {name: [poor, good]}, cv=3)
    model = BaggingRegressor(search, 3, random_state=0).fit(X, np.sin(4 * X[:, 0]))
    assert [m.best_params_[name] for m in model.estimators_] == [good] * 3


@pytest.mark.parametrize("weight", [0.5, 1.9, 2, 2.9])
def test_a_share_of_the_rows_ignores_the_unit_of_even_weights(weight):
    X, y = numbered(100), np.arange(100)
    model = RandomForestRegressor(1, min_samples_leaf=0.25, bootstrap=False)
    assert_array_equal(model.fit(X, y, np.full(100, weight)).predict(X).round(), y // 25 * 25 + 12)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_the_unit_of_the_target_changes_nothing(unit, noise):
    X, y = make_friedman1(50, 5, random_state=0)
    model = RandomForestRegressor(2, max_depth=2, target_noise=noise, random_state=0)
    assert_allclose(model.fit(X, y * unit).predict(X) / unit, model.fit(X, y).predict(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_columns_can_be_drawn_twice(frame):
    X, y = make_friedman1(50, 5, random_state=0)
    table = frame(dict(zip("abcde", X.T, strict=True)))
    model = BaggingRegressor(Ridge(), 3, bootstrap_features=True, random_state=0)
    assert_allclose(model.fit(table, y).predict(table), model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("labels", "dtype"), [([2**60, 2**60 + 1], "Int64"), ([False, True], "boolean")]
)
def test_nullable_labels_come_back_as_given(labels, dtype):
    model = RandomForestClassifier(1, bootstrap=False)
    predicted = model.fit(numbered(2), pd.Series(labels, dtype=dtype)).predict(numbered(2))
    assert_array_equal(predicted, np.array(labels), strict=True)


def test_labels_flip_evenly_and_afresh_for_each_member():
    y = np.arange(6000) % 3
    model = BaggingClassifier(
        ClassRecorder(), 2, bootstrap=False, flip_probability=0.3, random_state=0
    )
    first, second = ((m.y_ - y[m.rows_]) % 3 for m in model.fit(numbered(6000), y).estimators_)
    assert_allclose(np.bincount(first) / 6000, [0.7, 0.15, 0.15], atol=0.02)
    assert np.mean((first > 0) & (second > 0)) == pytest.approx(0.09, abs=0.02)


def test_target_noise_is_in_units_of_the_targets_spread():
    y = 1e9 + 50 * (np.arange(6000) % 2)
    model = BaggingRegressor(NumberRecorder(), 1, bootstrap=False, target_noise=0.4, random_state=0)
    member = model.fit(numbered(6000), y).estimators_[0]
    noise = member.y_ - y[member.rows_]
    assert_allclose([noise.mean(), noise.std()], [0, 10], atol=0.4)


@pytest.mark.parametrize("weight", [None, np.arange(60) % 3])
def test_no_member_predicts_a_row_that_it_saw_whatever_the_row_weighs(weight):
    def metric(y_true, y_pred, **params):
        return mean_absolute_error(y_true, y_pred, **params)

    model = BaggingRegressor(NumberRecorder(), 80, oob_score=metric, random_state=0)
    model.fit(numbered(60), np.arange(60), weight)
    assert_array_equal(model.oob_prediction_, 0)
    assert model.oob_score_ == pytest.approx(np.average(np.arange(60), weights=weight))


def test_rows_in_every_bag_are_left_out_of_the_score():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="in every bag") as caught:
        model = RandomForestClassifier(2, oob_score=True, random_state=0).fit(X, y)
    assert caught[0].filename == __file__
    scored = ~np.isnan(model.oob_decision_function_[:, 0])
    assert 60 < scored.sum() < 120
    assert model.oob_score_ == np.mean((model.oob_decision_function_.argmax(axis=1) == y)[scored])


def test_the_classifier_and_its_out_of_bag_score_are_level_with_scikit_learns():
    X, y = load_digits(return_X_y=True)
    ours, peer = (
        forest(60, oob_score=True, random_state=0).fit(X[::2], y[::2])
        for forest in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert ours.score(X[1::2], y[1::2]) > peer.score(X[1::2], y[1::2]) - 0.015
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.02)
    assert np.corrcoef(ours.feature_importances_, peer.feature_importances_)[0, 1] > 0.9


@pytest.mark.parametrize(
    "options",
    [{}, {"min_samples_leaf": 7}, {"min_samples_split": 30}, {"min_samples_leaf": 0.05}],
    ids=str,
)
def test_data_of_few_distinct_rows_is_treated_as_scikit_learn_treats_it(options):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1500, 3))
    y = X @ [1, 2, 4] + (rng.random(1500) < 0.2)
    ours, peer = (
        forest(40, oob_score=True, random_state=0, **options).fit(X, y)
        for forest in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    assert_allclose(ours.predict(X), peer.predict(X), atol=0.03)
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.002)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 9, "criterion": "absolute_error"},
        {"max_leaf_nodes": 7, "criterion": "poisson"},
        {"ccp_alpha": 0.5},
        {"max_depth": 3, "monotonic_cst": [0, 0, 0, -1, 0]},
    ],
    ids=str,
)
def test_with_no_randomness_a_forest_is_one_tree(options):
    X, y = make_friedman1(200, 5, random_state=0)
    X[::7, 0] = X[0, 0] if "monotonic_cst" in options or "criterion" in options else np.nan
    forest = RandomForestRegressor(2, bootstrap=False, random_state=0, **options).fit(X, y)
    tree = DecisionTreeRegressor(random_state=0, **options).fit(X, y)
    assert_allclose(forest.predict(X), tree.predict(X))
    assert_array_equal(forest.apply(X)[:, 1], tree.apply(X))


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (-1.7e9, 1), (0, 2.0**-40)])
def test_offsets_and_units_cost_no_accuracy(offset, unit, hold):
    values = offset + unit * np.arange(40.0)
    X = hold(values[:, None])
    model = RandomForestRegressor(1, bootstrap=False).fit(X, values)
    assert_array_equal(model.predict(X), values)
    assert model.predict(hold([[0.0]])) == values[np.abs(values).argmin()]
    assert_array_equal(model.predict([[-1e300], [1e300]]), values[[0, -1]])


@pytest.mark.parametrize(
    "model",
    [
        BaggingClassifier(LogisticRegression(), 3),
        BaggingClassifier(KNeighborsClassifier(), 3, bootstrap=False, max_samples=0.5),
        BaggingClassifier(SVC(), 3, max_features=3, bootstrap_features=True),
        RandomForestClassifier(3, min_samples_leaf=0.1, class_weight="balanced"),
        RandomForestClassifier(3, min_samples_split=9, class_weight="balanced_subsample"),
    ],
    ids=str,
)
def test_weights_are_copies_for_any_member(model):
    X, y = load_iris(return_X_y=True)
    X, weight = X - X.mean(axis=0), np.arange(150) % 4
    model = clone(model).set_params(random_state=0)
    expected = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict_proba(X)
    assert_array_equal(model.fit(X[::-1], y[::-1], weight[::-1]).predict_proba(X), expected)


def test_weights_that_sum_to_one_are_not_one_row():
    X, y = load_iris(return_X_y=True)
    model = RandomForestClassifier(3, min_samples_leaf=0.03, random_state=0)
    expected = model.fit(X[:128], y[:128]).predict_proba(X)
    assert_array_equal(
        model.fit(X[:128], y[:128], np.full(128, 1 / 128)).predict_proba(X), expected
    )


@pytest.mark.parametrize(
    ("class_weight", "share"), [("balanced", 0.5), ("balanced_subsample", 0.5), ({"b": 3}, 0.25)]
)
def test_class_weight_sets_the_prior(class_weight, share):
    X, y = np.zeros((1000, 1)), np.repeat(["a", "b"], [900, 100])
    model = RandomForestClassifier(20, class_weight=class_weight, random_state=0).fit(X, y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("member", [None, LogisticRegression(), DecisionTreeClassifier()], ids=str)
def test_a_bag_may_lack_a_class_or_hold_only_one(member):
    X, y = 9.0 * numbered(3), ["a", "b", "c"]
    model = BaggingClassifier(member, 40, flip_probability=0.05, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_several_outputs_of_different_sizes():
    X, y = load_iris(return_X_y=True)
    Y = np.column_stack([np.where(X[:, 1] > 3, 7, -1), y])
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, Y)
    assert [proba.shape[1] for proba in model.predict_proba(X)] == [2, 3]
    assert (model.predict(X) == Y).mean() > 0.99
    assert 0.88 < model.oob_score_ < 0.98


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_reaches_the_member_with_its_text(frame):
    X, y = frame({"colour": ["red", "blue"] * 20, "size": np.arange(40)}), [0, 1] * 20
    member = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), SVC())
    model = BaggingClassifier(member, 25, oob_score=True, random_state=0).fit(X, y)
    assert model.oob_score_ == model.score(X, y) == 1


@pytest.mark.system
def test_each_member_reads_its_own_columns_in_any_process():
    X, y = make_friedman1(60, 6, random_state=0)
    model = BaggingRegressor(Ridge(), 4, max_features=2, random_state=0).fit(X, y)
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    expected = np.mean([member.predict(X[:, columns]) for member, columns in members], axis=0)
    assert len({tuple(columns) for columns in model.estimators_features_}) > 1
    assert_allclose(model.set_params(n_jobs=2).fit(X, y).predict(X), expected)


@pytest.mark.parametrize(
    ("model", "weight", "message"),
    [
        (BaggingClassifier(oob_score=True, bootstrap=False), None, "needs bootstrap"),
        (BaggingClassifier(max_samples=151, bootstrap=False), None, "more than the 150 rows"),
        (BaggingClassifier(max_features=5), None, "n_features=4"),
        (BaggingClassifier(Ridge()), None, "not a classifier"),
        (BaggingClassifier(SVC(kernel="precomputed")), None, "precomputed"),
        (BaggingClassifier(SVC()), np.r_[1e12, np.ones(149)], "divide them"),
        (RandomForestClassifier(), 1e307, "add up to inf"),
        (RandomForestClassifier(class_weight={0: -1}), None, "negative"),
        (RandomForestClassifier(class_weight={0: 0, 1: 0, 2: 0}), None, "add up to 0"),
        (RandomForestClassifier(class_weight=[{}, {}]), None, "one dict for each"),
        (RandomForestRegressor(criterion="poisson", target_noise=1), None, "target_noise"),
    ],
    ids=str,
)
def test_bad_requests_are_named(model, weight, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*load_iris(return_X_y=True), weight)


def test_values_that_trees_cannot_hold_are_refused():
    with pytest.raises(ValueError, match=r"Columns \[1\].*float32"):
        RandomForestRegressor().fit([[0, 0], [1, 1e300]], [0, 1])
    with pytest.raises(ValueError, match="not negative"):
        RandomForestRegressor(criterion="poisson").fit([[0], [1]], [-1, 2])


def test_more_draws_than_can_be_counted_are_refused():
    with pytest.raises(ValueError, match="max_samples"):
        BaggingRegressor(max_samples=1e30).fit(np.eye(4), np.arange(4))


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("weight", [None, np.arange(40) % 3])
def test_the_samples_are_the_rows_that_each_member_saw(bootstrap, weight):
    X = numbered(40) % 33
    model = BaggingRegressor(NumberRecorder(), 3, bootstrap=bootstrap, warm_start=True)
    model.fit(X, np.zeros(40), weight).set_params(n_estimators=5).fit(X, np.zeros(40), weight)
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        assert_array_equal(X[rows, 0], member.rows_)
        assert weight is None or weight[rows].all()
        assert bootstrap or weight is not None or sorted(rows) == list(range(40))


def test_the_samples_give_the_out_of_bag_predictions():
    X, y = make_friedman1(60, 5, random_state=0)
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y)
    is_out = [~np.isin(np.arange(60), rows) for rows in forest.estimators_samples_]
    each = [tree.predict(X) for tree in forest]
    assert_allclose(np.average(each, axis=0, weights=is_out), forest.oob_prediction_)


@pytest.mark.parametrize("kind", [RandomForestClassifier, BaggingClassifier])
def test_a_warm_start_gives_the_model_and_the_score_of_one_fit(kind):
    X, y = load_iris(return_X_y=True)
    whole = kind(n_estimators=25, oob_score=True, random_state=0).fit(X, y)
    warm = kind(n_estimators=4, warm_start=True, random_state=0).fit(X, y)
    first = warm[0]
    warm.set_params(n_estimators=25, oob_score=True).fit(X, y)
    assert warm[0] is first
    assert_array_equal(warm.predict_proba(X), whole.predict_proba(X))
    assert_array_equal(warm.oob_decision_function_, whole.oob_decision_function_)


def test_a_warm_start_takes_other_rows_but_no_other_problem():
    X, y = load_iris(return_X_y=True)
    forest = RandomForestClassifier(3, warm_start=True, random_state=0).fit(X, y + 5)
    forest.set_params(n_estimators=4).fit(X[50:], y[50:] + 5)
    assert_array_equal(forest.classes_, [5, 6, 7])
    assert forest.score(X, y + 5) > 0.95
    forest.set_params(n_estimators=5)
    with pytest.raises(ValueError, match="label 0"):
        forest.fit(X, y)
    with pytest.raises(ValueError, match="y of 1 columns"):
        forest.fit(X, np.column_stack([y, y]) + 5)
    with pytest.raises(ValueError, match="rows that the earlier members drew from"):
        forest.set_params(oob_score=True).fit(X, y + 5)
    assert len(forest) == len(forest.estimators_samples_) == 4


@pytest.mark.parametrize("member", [None, LogisticRegression()], ids=str)
def test_the_majority_vote_counts_the_members_predictions(member):
    X, y = load_iris(return_X_y=True)
    X = X - X.mean(axis=0)
    soft = BaggingClassifier(member, 7, max_samples=20, random_state=0)
    if member is None:
        soft = RandomForestClassifier(7, max_depth=1, random_state=0)
    hard = clone(soft).set_params(voting="hard").fit(X, y)
    shares = np.mean([np.eye(3)[each.predict(X)] for each in soft.fit(X, y)], axis=0)
    assert_allclose(hard.predict_proba(X), shares)
    assert_array_equal(hard.predict(X), shares.argmax(axis=1))
    assert not np.allclose(soft.predict_proba(X), shares)


def test_the_decision_function_is_the_mean_of_the_members_that_saw_every_class():
    X, y = load_iris(return_X_y=True)
    bag = BaggingClassifier(RidgeClassifier(), 9, max_samples=5, max_features=3, random_state=0)
    members = zip(bag.fit(X, y), bag.estimators_features_, strict=True)
    scores = [m.decision_function(X[:, c]) for m, c in members if len(m.classes_) == 3]
    assert 0 < len(scores) < 9
    assert_allclose(bag.decision_function(X), np.mean(scores, axis=0))
    with pytest.raises(ValueError, match="No member saw every class"):
        bag.set_params(max_samples=2).fit(X, y).decision_function(X)


class Tagged(NumberRecorder):
    def fit(self, X, y, tags=None):
        self.tags_ = tags
        return super().fit(X, y)

    def predict(self, X, level=0):
        return np.full(len(X), level)


def test_further_arguments_reach_the_members_with_their_rows():
    X, y, tags = numbered(30), np.zeros(30), -np.arange(30)
    bag = BaggingRegressor(Tagged(), 2).fit(X, y, tags=tags)
    assert_array_equal(bag[1].tags_, -bag[1].rows_)
    assert_array_equal(bag.predict(X, level=3), 3)
    with config_context(enable_metadata_routing=True):
        bag = BaggingRegressor(Tagged().set_fit_request(tags="marks"), 2).fit(X, y, marks=tags)
    assert_array_equal(bag[0].tags_, -bag[0].rows_)
    with pytest.raises(TypeError, match="unexpected"):
        RandomForestRegressor(1).fit(X, y, tags=tags)


def test_a_search_routes_to_the_members_what_they_request():
    X, y, tags = numbered(30), np.arange(30.0), -np.arange(30)
    with config_context(enable_metadata_routing=True):
        member = Tagged().set_fit_request(tags="marks").set_predict_request(level=True)
        bag = BaggingRegressor(make_pipeline(member), 2)
        search = GridSearchCV(bag, {"n_estimators": [2]}, cv=2, error_score="raise")
        fitted = search.fit(X, y, marks=tags).best_estimator_
        assert_array_equal(fitted[0][-1].tags_, -fitted[0][-1].rows_)
        assert_array_equal(make_pipeline(fitted).predict(X, level=3), 3)


@pytest.mark.parametrize(
    ("of_bag", "of_member", "name"),
    [(True, None, "sample_weight"), (None, True, "sample_weight"), (None, "w", "w")],
)
def test_routed_weights_count_whether_the_bag_or_its_member_asks(of_bag, of_member, name):
    X, y = numbered(40), np.arange(40) % 2
    with config_context(enable_metadata_routing=True):
        member = DummyRegressor().set_fit_request(sample_weight=of_member)
        bag = BaggingRegressor(member, 2, random_state=0).set_fit_request(sample_weight=of_bag)
        assert_allclose(make_pipeline(bag).fit(X, y, **{name: y}).predict(X), 1)
