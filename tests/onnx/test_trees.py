import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sklearn_ml480 as ml
from sklearn_ml480.ensemble import NotTrees, tree_sum
from tests.onnx.runtime import assert_same_answers, fitted, queries, table

FEW = {"n_estimators": 7, "random_state": 0}
TREE, REGRESSION_TREE = DecisionTreeClassifier(max_depth=3), DecisionTreeRegressor(max_depth=3)
MODELS = [
    ml.AdaBoostHedge(),
    ml.AdaBoostHedge(algorithm="discrete", **FEW),
    ml.AdaBoostHedge(TREE, **FEW),
    ml.AdaBoostRegressor(**FEW),
    ml.AdaBoostRegressor(REGRESSION_TREE, **FEW),
    ml.LogitBoost(**FEW),
    ml.GradBoostClassifier(**FEW),
    ml.GradBoostClassifier(loss="exponential", **FEW),
    ml.GradBoostRegressor(**FEW),
    ml.GradBoostRegressor(loss="poisson", **FEW),
    ml.GradBoostRegressor(REGRESSION_TREE, loss="huber", **FEW),
    ml.L2Boost(**FEW),
    ml.RankBoost(**FEW),
    ml.RandomForestClassifier(10, random_state=0),  # with tied votes
    ml.RandomForestClassifier(min_samples_leaf=5, **FEW),
    ml.RandomForestRegressor(**FEW),
    ml.BaggingClassifier(TREE, max_features=2, **FEW),
    ml.BaggingClassifier(TREE, voting="hard", **FEW),
    ml.RandomForestClassifier(max_depth=2, voting="hard", **FEW),
    ml.BaggingRegressor(max_features=3, **FEW),
    ml.GradBoostRegressor(init="zero", ccp_alpha=0.01, **FEW),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_ensembles_with_gaps_offsets_and_tiny_units(model):
    X, signal = table()
    for n_classes in (2, 3) if is_classifier(model) else (2,):
        assert_same_answers(fitted(model, X, signal + 9, n_classes), queries(X))


@settings(max_examples=12)
@given(
    st.sampled_from([ml.RandomForestRegressor(3), ml.GradBoostRegressor(n_estimators=3)]),
    st.sampled_from([0, -1e4, 1.7e9]),
    st.sampled_from([1e-6, 1, 1e9]),
    st.integers(0, 99),
)
def test_rows_on_either_side_of_every_threshold(model, offset, unit, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 1)) + offset) * unit
    model = model.set_params(random_state=seed).fit(X, rng.normal(size=40))
    nodes = tree_sum(model).nodes
    for dtype in (np.float32, np.float64):
        at = nodes["threshold"][nodes["left"] > 0].astype(dtype)
        rows = np.concatenate(
            [np.nextafter(at, dtype(-np.inf)), at, np.nextafter(at, dtype(np.inf))]
        )
        assert_same_answers(model, rows[:, None], [dtype])


def test_targets_of_very_different_sizes_keep_their_digits():
    X, signal = table()
    y = np.column_stack([signal + 1e9, signal * 1e-60, 0 * signal])
    model = ml.RandomForestRegressor(**FEW).fit(X, y)
    assert_same_answers(model, X, [np.float64])
    assert_same_answers(ml.L2Boost(**FEW).fit(X, (signal + 9) * 1e-60), X, [np.float64])


def test_trees_that_are_one_leaf():
    X, signal = table()
    assert_same_answers(ml.GradBoostRegressor(**FEW).fit(X, 0 * signal + 3), X)
    assert_same_answers(ml.RandomForestClassifier(**FEW).fit(X, ["only"] * len(X)), X)


def test_a_booster_with_an_initial_estimator_is_no_sum_of_trees():
    with pytest.raises(NotTrees, match="init estimator"):
        tree_sum(ml.GradBoostRegressor(init=REGRESSION_TREE, **FEW).fit(np.eye(9), np.arange(9)))
