"""The trees in ``estimators_`` take the X that their bag takes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.tree import DecisionTreeRegressor, export_text

from sklearn_ml480 import BaggingRegressor, RandomForestClassifier, RandomForestRegressor
from tests.tables import shop_frame


def table(kind):
    if kind == "frame":
        return shop_frame()
    X, y = make_friedman1(100, 5, random_state=0)
    X = X * [1, 1e-9, 1, 1, 1] + [1e4, 0, 0, 0, 0]
    return sparse.csr_array(X) if kind == "sparse" else X, y


@pytest.mark.parametrize("kind", ["array", "sparse", "frame"])
def test_the_mean_of_the_trees_is_the_forest_also_after_saving(kind):
    X, y = table(kind)
    saved = pickle.dumps(RandomForestRegressor(4, random_state=0).fit(X, y))
    assert b"_member_trees" not in saved
    forest = pickle.loads(saved)
    assert_allclose(np.mean([tree.predict(X) for tree in forest], axis=0), forest.predict(X))
    assert_array_equal(forest[1].apply(X), forest.apply(X)[:, 1])
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[1] : starts[2]] != forest[1].decision_path(X)).nnz == 0
    assert paths.toarray()[np.arange(len(y))[:, None], forest.apply(X) + starts[:-1]].all()
    forest = RandomForestClassifier(4, random_state=0).fit(X, y > np.median(y))
    assert_allclose(np.mean([t.predict_proba(X) for t in forest], axis=0), forest.predict_proba(X))


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_bagged_tree_takes_its_own_columns(kind):
    X, y = table(kind)
    bag = BaggingRegressor(n_estimators=5, max_features=2, random_state=0).fit(X, y)
    cells = getattr(X, "iloc", X)
    each = [t.predict(cells[:, c]) for t, c in zip(bag, bag.estimators_features_, strict=True)]
    assert_allclose(np.mean(each, axis=0), bag.predict(X))
    with pytest.raises(ValueError, match="this tree reads 2"):
        bag[0].predict(X)


def test_a_tree_is_still_one_of_scikit_learns():
    X, y = table("array")
    tree = RandomForestRegressor(1, random_state=0).fit(X, y)[0]
    assert isinstance(tree, DecisionTreeRegressor)
    assert "feature_" in export_text(tree)
    assert clone(tree).fit(X[:, 2:], y).score(X[:, 2:], y) == 1
    assert tree.fit(X[:, 2:], y).score(X[:, 2:], y) == 1
