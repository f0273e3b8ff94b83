"""Trees fitted to a table that is checked and sorted once, against scikit-learn's plain fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import AdaBoostHedge
from sklearn_ml480._base.saved_trees import NODE_FIELDS
from sklearn_ml480.ensemble.adaboost._decision_trees import TreeFitter


@pytest.mark.parametrize("settings", [{}, {"criterion": "entropy"}, {"min_samples_leaf": 20}])
def test_each_stump_is_that_of_a_plain_fit(settings):
    rng, stump = np.random.default_rng(0), DecisionTreeClassifier(max_depth=1, **settings)
    X = rng.normal(size=(80, 6)) * [1, 1, 1, 1, 0, 1e-9]
    X[:, :2] = X[:, :2].round()
    fitter = TreeFitter.of(stump, X)
    for _ in range(20):
        y, weight = rng.random(80) < 0.4, rng.lognormal(size=80)
        ours, plain = fitter.fit(y, y, weight, rng), clone(stump).fit(X, y, weight)
        assert_allclose(ours.predict_proba(X), plain.predict_proba(X))
        for field in NODE_FIELDS[2:]:
            assert_allclose(getattr(ours.tree_, field), getattr(plain.tree_, field), atol=1e-12)


@pytest.mark.parametrize("min_samples_leaf", [1, 7, 0.1])
@pytest.mark.parametrize("max_depth", [2, 4, None])
def test_each_deeper_tree_is_that_of_a_plain_fit_up_to_ties(max_depth, min_samples_leaf):
    rng = np.random.default_rng(0)
    tree = DecisionTreeClassifier(max_depth=max_depth, min_samples_leaf=min_samples_leaf)
    X = rng.normal(size=(200, 4))
    X[:, 0] = X[:, 0].round()
    fitter = TreeFitter.of(tree, X)
    for _ in range(10):
        y, weight = X[:, 0] * X[:, 1] > rng.normal(size=200), rng.lognormal(size=200)
        ours, plain = fitter.fit(y, y, weight, rng), clone(tree).fit(X, y, weight)
        assert_allclose(ours.predict_proba(X), plain.predict_proba(X), atol=1e-12)
        assert ours.get_depth() == ours.decision_path(X).sum(axis=1).max() - 1
        assert_array_equal(ours.tree_.n_node_samples, ours.decision_path(X).toarray().sum(axis=0))
        assert_allclose(ours.tree_.weighted_n_node_samples, weight @ ours.decision_path(X))


def test_equal_columns_are_chosen_alike():
    rng, x = np.random.default_rng(0), np.arange(10.0)
    fitter = TreeFitter.of(DecisionTreeClassifier(), np.column_stack([x, x, -x]))
    roots = [fitter.fit(x > 3, x > 3, np.ones(10), rng).tree_.feature[0] for _ in range(300)]
    assert np.bincount(roots, minlength=3).min() > 60


@pytest.mark.parametrize("algorithm", ["real", "discrete"])
@pytest.mark.parametrize("with_gaps", [False, True])
def test_the_scores_are_the_votes_of_the_trees_own_methods(algorithm, with_gaps):
    X, y = load_iris(return_X_y=True)
    tree = DecisionTreeClassifier(max_depth=2)
    model = AdaBoostHedge(tree, n_estimators=4, algorithm=algorithm, random_state=0).fit(X, y)
    X[::3, 2:] = np.nan if with_gaps else 2.0
    h = [
        [one.predict_proba(X)[:, 1] if algorithm == "real" else one.predict(X) for one in trees]
        for trees in model
    ]
    assert_allclose(model.decision_function(X), np.subtract(h, 0.5).T @ model.estimator_weights_)


def test_the_trees_know_the_names_of_the_columns():
    X = pd.DataFrame({"a": [0, 1, 0, 1], "b": [1.0, 2, 3, 4]})
    model = AdaBoostHedge(DecisionTreeClassifier(max_depth=1)).fit(X, list("nnyy"))
    assert_array_equal(model[0].feature_names_in_, ["a", "b"])
    assert_array_equal(model[0].predict(X), list("nnyy"))


@pytest.mark.parametrize("X", [np.array([[np.nan], [1]]), sparse.eye_array(2, format="csr")])
def test_gaps_and_sparse_tables_are_left_to_the_tree(X):
    assert TreeFitter.of(DecisionTreeClassifier(), X) is None


def test_a_bad_parameter_is_still_refused():
    with pytest.raises(ValueError, match="max_depth"):
        AdaBoostHedge(DecisionTreeClassifier(max_depth=0)).fit(np.eye(2), [0, 1])
