"""The members in a booster's ``estimators_`` predict, and add up to the booster."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import AdaBoostHedge, AdaBoostRegressor, GradBoostRegressor
from tests.tables import shop_frame


@pytest.mark.parametrize("algorithm", ["real", "discrete"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_weighted_votes_of_the_stumps_are_the_scores(algorithm, n_classes):
    X, y = shop_frame(600, 70)
    y = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1][: n_classes - 1])]
    model = AdaBoostHedge(n_estimators=6, algorithm=algorithm).fit(X, y)
    votes = [stump.decision_function(X) for stump in model]
    assert_allclose(np.tensordot(model.estimator_weights_, votes, 1), model.decision_function(X))
    assert_array_equal(model[0].predict(X), next(model.staged_predict(X)))
    assert_array_equal(model[1].classes_[model[1].predict_proba(X).argmax(1)], model[1].predict(X))
    assert len(set(model.estimator_weights_)) == 6
    assert b"_boosted_members" not in pickle.dumps(model)


def test_a_round_of_estimators_predicts_a_class():
    X, y = load_iris(return_X_y=True)
    tree = DecisionTreeClassifier(max_depth=2)
    model = AdaBoostHedge(tree, n_estimators=2, calibrate=False, random_state=0).fit(X, y + 7)
    assert len(model[0]) == 3
    assert_array_equal(model[0].predict(X), next(model.staged_predict(X)))


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=str)
def test_the_median_of_the_regressors_is_the_prediction(estimator):
    X, y = shop_frame(600, 70) if estimator is None else make_friedman1(80, random_state=0)
    model = AdaBoostRegressor(estimator, n_estimators=5, random_state=0).fit(X, y)
    each, weights = [member.predict(X) for member in model], model.estimator_weights_
    median = np.quantile(each, 0.5, axis=0, weights=weights, method="inverted_cdf")
    assert_allclose(median, model.predict(X))
    assert list(model.staged_score(X, y))[-1] == model.score(X, y)


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=str)
def test_the_members_of_gradient_boosting_add_up_and_outlive_a_refit(estimator):
    X, y = make_friedman1(80, random_state=0)
    model = GradBoostRegressor(estimator, n_estimators=4, learning_rate=0.3).fit(X, y)
    start, members, expected = model.init_, model.estimators_[:, 0], model.predict(X)
    model.fit(X[:, :2], -y)
    assert_allclose(start.predict(X) + 0.3 * sum(each.predict(X) for each in members), expected)


def test_a_tree_has_the_layout_of_scikit_learns():
    X, y = make_friedman1(100, 5, random_state=0)
    ours, theirs = (
        kind(n_estimators=1, max_depth=2).fit(X, y).estimators_[0, 0]
        for kind in (GradBoostRegressor, GradientBoostingRegressor)
    )
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    for name in ("feature", "threshold", "n_node_samples"):
        assert_allclose(*(np.sort(getattr(t.tree_, name)) for t in (ours, theirs)), atol=0.02)
    assert ours.tree_.max_depth == ours.max_depth == 2
    assert_array_equal(np.asarray(ours)["left"], ours["left"])


def test_an_estimator_gets_rows_of_any_shape():
    X, y = make_friedman1(60, 6, random_state=0)
    flat = make_pipeline(FunctionTransformer(lambda X: X.reshape(len(X), -1)), Ridge())
    model = AdaBoostRegressor(flat, n_estimators=3, random_state=0)
    images = X.reshape(60, 2, 3)
    assert_array_equal(model.fit(images, y).predict(images), model.fit(X, y).predict(X))
