"""Trees fitted to a table that is checked and sorted once, against scikit-learn's plain fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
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
