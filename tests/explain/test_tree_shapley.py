"""Exact values of tree ensembles, against the enumeration of the model's own answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

import sklearn_ml480 as ml
from sklearn_ml480.explain import _tree_shapley
from tests.explain.oracle import by_definition, coalitions, normal, of_model

N = 400
FOREST = {"n_estimators": 4, "random_state": 0}
BOOSTER = {"n_estimators": 6, "random_state": 0}
OWN_TREES = {
    "stumps": (ml.AdaBoostHedge(n_estimators=25), "decision_function"),
    "logitboost": (ml.LogitBoost(max_depth=2, **BOOSTER), "decision_function"),
    "gradient": (ml.GradBoostClassifier(max_depth=5, **BOOSTER), "decision_function"),
    "regressor": (ml.GradBoostRegressor(max_depth=None, **BOOSTER), "predict"),
    "ranker": (ml.RankBoost(**BOOSTER), "auto"),
    "forest": (ml.RandomForestClassifier(**FOREST), "auto"),
    "majority": (ml.RandomForestClassifier(voting="hard", min_samples_leaf=9, **FOREST), "auto"),
    "regression forest": (ml.RandomForestRegressor(**FOREST), "auto"),
    "bag": (ml.BaggingClassifier(max_features=4, bootstrap_features=True, **FOREST), "auto"),
}
TREE, REGRESSION_TREE = DecisionTreeClassifier(max_depth=3), DecisionTreeRegressor(max_depth=3)
ON_NUMBERS = OWN_TREES | {
    "real": (ml.AdaBoostHedge(TREE, **BOOSTER), "decision_function"),
    "discrete": (ml.AdaBoostHedge(TREE, algorithm="discrete", **BOOSTER), "decision_function"),
    "clipped": (ml.AdaBoostHedge(REGRESSION_TREE, **BOOSTER), "decision_function"),
    "members": (ml.GradBoostClassifier(REGRESSION_TREE, **BOOSTER), "decision_function"),
    "extra": (ml.BaggingClassifier(ExtraTreeClassifier(), max_features=3, **FOREST), "auto"),
    "tiny bags": (ml.BaggingClassifier(TREE, 12, max_samples=3, random_state=0), "auto"),
    "hard bag": (ml.BaggingClassifier(TREE, voting="hard", **FOREST), "auto"),
    "regression bag": (ml.BaggingRegressor(REGRESSION_TREE, **FOREST), "auto"),
    "pipeline": (
        make_pipeline(SimpleImputer(), StandardScaler(), ml.RandomForestRegressor(**FOREST)),
        "auto",
    ),
}


@pytest.fixture(params=["patterns", "descent", "both"])
def route(request, monkeypatch):
    monkeypatch.setattr(_tree_shapley, "PATTERNS_PER_DESCENT", 10**6)
    room = {"patterns": 2**28, "descent": 0, "both": 4000}[request.param]
    monkeypatch.setattr(_tree_shapley, "MAX_PATTERN_BYTES", room)


def numbers():
    X = normal(N, 5)
    signal = X[:, 0] * X[:, 1] + X[:, 2] + (X[:, 3] > 0)
    X[::7, 2] = X[3::11, 0] = np.nan
    return X * [1, 1e-5, 1, 1, 1] + [0, 0, 0, 1e9, 0], signal


def frame():
    rng = np.random.default_rng(0)
    few, many, size, amount = *rng.integers([7, 90, 3], size=(N, 3)).T, rng.normal(size=N)
    X = pd.DataFrame(
        {
            "few": pd.Series([f"f{k}" for k in few]).mask(rng.random(N) < 0.1),
            "amount": pd.Series(amount).mask(rng.random(N) < 0.1),
            "many": pd.Series([f"m{k}" for k in many]).mask(rng.random(N) < 0.1),
            "size": pd.Categorical.from_codes(size, ["S", "M", "L"], ordered=True),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=N), "D"),
        }
    )
    return X, (few % 3 == 1) * (1 + amount) + 2 * (many % 2) + size / 2


def fitted(model, X, signal, n_classes):
    edges = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    labels = np.array(["a", "b", "c"])[np.digitize(signal, edges)]
    return clone(model).fit(X, labels if is_classifier(model) else signal)


def assert_exact(model, output, background, rows, **options):
    weight = 1 + np.arange(len(background)) % 3
    explainer = ml.ShapleyExplainer(FrozenEstimator(model), output=output, **options)
    found = explainer.fit(background, sample_weight=weight).explain(rows)
    assert (found.n_evaluations == 1).all()
    assert not found.standard_errors.any()
    d, n = rows.shape[1], len(background)
    masks = coalitions(d).repeat(n, axis=0)
    for i, target in enumerate(found.targets):
        holders = np.where(masks, n + i, np.tile(np.arange(n), 2**d)[:, None])
        if isinstance(rows, pd.DataFrame):
            both = pd.concat([background, rows])
            cells = {name: both[name].array[holders[:, j]] for j, name in enumerate(both)}
            hybrids = pd.DataFrame(cells)
        else:
            hybrids = np.take_along_axis(np.vstack([background, rows]), holders, axis=0)
        answers = getattr(model, explainer.output_)(hybrids)
        if is_classifier(model):
            answers = np.column_stack([-answers, answers]) if answers.ndim == 1 else answers
            target = model.classes_.tolist().index(target)
        worth = answers.reshape(2**d, n, -1)[:, :, target] @ weight / weight.sum()
        expected = by_definition(lambda mask, w=worth: w[mask @ 2 ** np.arange(d)], d)
        assert_allclose(found.shapley_values[i], expected, atol=1e-11)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ON_NUMBERS)
def test_numbers_with_gaps_offsets_and_tiny_units(name, n_classes, route):
    (model, output), (X, signal) = ON_NUMBERS[name], numbers()
    rows = X[40:44].copy()
    rows[1, 1] = np.nan  # in a column that had no gap
    assert_exact(fitted(model, X, signal, n_classes), output, X[:25], rows)


@pytest.mark.parametrize("name", OWN_TREES)
def test_frames_with_sets_of_labels_and_target_statistics(name, route):
    (model, output), (X, signal) = OWN_TREES[name], frame()
    rows = X[40:44].assign(few=["f1", None, "new", "f3"], many=["m1", "m2", None, "new"])
    assert_exact(fitted(model, X, signal, 3), output, X[:25], rows)


def test_the_first_of_two_classes_and_one_of_several_targets():
    X, signal = numbers()
    for name in ("gradient", "forest"):
        model, output = OWN_TREES[name]
        assert_exact(fitted(model, X, signal, 2), output, X[:9], X[9:11], target="a")
    forest = ml.RandomForestRegressor(**FOREST).fit(X, np.column_stack([signal, signal**2]))
    assert_exact(forest, "auto", X[:9], X[9:11], target=1)


@given(st.integers(0, 2**31), st.integers(1, 6), st.integers(1, 40))
def test_random_forests_on_tied_cells(seed, n_columns, n_background):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 1, 2, 3, np.nan], (60, n_columns))
    model = ml.RandomForestRegressor(2, random_state=seed).fit(X, rng.normal(size=60))
    assert_exact(model, "auto", X[:n_background], X[-2:] + 0.5)  # on the thresholds


def test_a_path_with_more_columns_than_a_pattern_holds():
    X = np.eye(41, 40)
    model = ml.RandomForestRegressor(1, bootstrap=False).fit(X, 3.0 ** -np.arange(41).clip(0, 12))
    chain = ml.RandomForestRegressor(1, bootstrap=False).fit(X, np.arange(41) == 40)
    for forest in (model, chain):
        found = ml.ShapleyExplainer(FrozenEstimator(forest)).fit(X).explain(X[[3, 40]])
        # A subclass is enumerated, which is exact since rows differ in at most two columns.
        general = pickle.loads(pickle.dumps(forest))
        general.__class__ = type("Subclass", (ml.RandomForestRegressor,), {})
        expected = ml.ShapleyExplainer(FrozenEstimator(general)).fit(X).explain(X[[3, 40]])
        assert found.n_evaluations.max() == 1 < expected.n_evaluations.max()
        assert_allclose(found.shapley_values, expected.shapley_values, atol=1e-13)


@pytest.mark.parametrize(
    ("model", "output"),
    [
        (ml.GradBoostClassifier(**BOOSTER), "auto"),
        (ml.AdaBoostHedge(**BOOSTER), "predict_log_proba"),
        (ml.RandomForestClassifier(**FOREST), "predict"),
        (ml.GradBoostRegressor(loss="gamma", **BOOSTER), "auto"),
        (ml.GradBoostRegressor(init=ml.KNNRegressor(), **BOOSTER), "auto"),
        (ml.AdaBoostRegressor(**BOOSTER), "auto"),
        (ml.BaggingClassifier(GaussianNB(), **FOREST), "auto"),
        (make_pipeline(PCA(), ml.RandomForestRegressor(**FOREST)), "auto"),
    ],
)
def test_outputs_that_are_no_sum_of_trees_are_evaluated(model, output):
    X = normal(80, 3)
    model = fitted(model, X, np.exp(X[:, 0] * X[:, 1] + X[:, 2]), 2)
    explainer = ml.ShapleyExplainer(FrozenEstimator(model), output=output).fit(X[:9])
    found = explainer.explain(X[9:10])

    def function(rows):
        answers = getattr(model, explainer.output_)(rows)
        if not is_classifier(model):
            return answers
        return answers == "b" if answers.ndim == 1 else answers[:, 1]

    assert found.n_evaluations[0] > 1
    assert output != "auto" or explainer.output_ in ("predict", "predict_proba")
    assert_allclose(found.shapley_values[0], of_model(function, X[:9], X[9]), atol=1e-12)


def test_values_do_not_depend_on_the_other_rows_threads_or_saving(route, monkeypatch):
    X, signal = numbers()
    explainer = ml.ShapleyExplainer(ml.RandomForestRegressor(**FOREST)).fit(X, signal)
    together = explainer.transform(X[:9])
    monkeypatch.setattr(_tree_shapley, "WORK_PER_CALL", 1)
    reopened = pickle.loads(pickle.dumps(explainer)).set_params(n_jobs=2)
    assert_array_equal(reopened.transform(X[8::-1])[::-1], together)


def test_a_small_budget_is_kept_where_the_cost_grows_with_the_background(monkeypatch):
    X, signal = numbers()
    explainer = ml.ShapleyExplainer(ml.RandomForestRegressor(**FOREST), max_evaluations=200)
    assert explainer.fit(X, signal).explain(X[:1]).n_evaluations[0] == 1
    monkeypatch.setattr(_tree_shapley, "MAX_PATTERN_BYTES", 0)
    assert 1 < explainer.fit(X, signal).explain(X[:1]).n_evaluations[0] <= 200
