import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC

import sklearn_ml480 as ml
from sklearn_ml480 import ShapleyExplainer
from tests.explain.oracle import explainer_of, normal, of_model, tangled

IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize("n_rows", [200, 5000])
@pytest.mark.parametrize("budget", ["auto", 50])
def test_the_whole_background_is_used(n_rows, budget):
    squares = np.arange(n_rows) ** 2.0
    background = np.column_stack([squares, normal(n_rows, 2)])
    explainer = explainer_of(lambda X: X[:, 0], background, max_evaluations=budget)
    assert explainer.base_value_ == pytest.approx((n_rows - 1) * (2 * n_rows - 1) / 6, rel=1e-13)
    assert_allclose(explainer.transform([[0.5, 1, 1]]), [[0.5 - squares.mean(), 0, 0]], atol=1e-6)


def test_by_default_every_row_of_a_large_background_is_played_against():
    background = normal(9000, 8)
    values = explainer_of(lambda X: (X**2).sum(axis=1), background).transform(np.ones((1, 8)))
    assert_allclose(values[0], 1 - (background**2).mean(axis=0), atol=1e-10)


@pytest.mark.parametrize(("width", "budget"), [(12, "auto"), (12, 50), (200, 800)])
def test_no_weight_of_a_linear_model_is_dropped(width, budget):
    weights = np.arange(1.0, width + 1)
    explainer = explainer_of(lambda X: X @ weights, np.zeros((1, width)), max_evaluations=budget)
    assert_allclose(explainer.transform(np.ones((1, width))), [weights])


@given(st.integers(1, 6), st.integers(0, 1000), st.integers(1, 70))
def test_exact_values_with_ties_and_weights_for_any_batch_size(width, seed, batch_size):
    rng = np.random.default_rng(seed)
    X, weight = rng.integers(3, size=(7, width)), rng.integers(1, 4, size=5)

    def function(X):
        return np.sin(X @ np.arange(1, width + 1))

    found = explainer_of(function, X[:5], weight, batch_size=batch_size).explain(X[4:])
    expected = [of_model(function, X[:5].repeat(weight, axis=0), x) for x in X[4:]]
    assert_allclose(found.shapley_values, expected, atol=1e-12)
    assert not found.standard_errors.any()


@given(st.integers(1, 200), st.integers(80, 3000), st.integers(0, 1000))
def test_any_budget_is_kept_and_the_values_add_up(n_background, budget, seed):
    X = normal(n_background + 2, 9, seed=seed).round(seed % 2)
    weight = np.random.default_rng(seed).exponential(size=n_background) ** 4
    explainer = explainer_of(tangled, X[2:], weight, max_evaluations=budget, batch_size=500)
    calls = explainer.estimator_.calls_
    calls.clear()
    found = explainer.explain(X[:3])
    assert_allclose(found.shapley_values.sum(1) + found.base_values, tangled(X[:3]), atol=1e-12)
    assert_allclose(found.shapley_values[:, -1], 0, atol=1e-12)
    assert np.isfinite(found.standard_errors).all()
    assert found.n_evaluations.max() <= budget
    assert sum(calls) == found.n_evaluations.sum()
    assert max(calls) <= 500


@pytest.mark.parametrize(
    ("n_background", "budget"),
    [(1, 400), (20, 2500), (150, 4500), (400, 2000)],
    ids=["one row", "several permutations", "one or two permutations", "sampled background"],
)
def test_permutations_are_unbiased_and_their_errors_cover(n_background, budget):
    background, x = normal(n_background, 10) / 2, normal(1, 10, seed=1) / 2
    exact = of_model(tangled, background, x[0])[:-1]
    runs = [
        explainer_of(tangled, background, max_evaluations=budget, random_state=seed).explain(x)
        for seed in range(60)
    ]
    misses = np.array([run.shapley_values[0, :-1] for run in runs]) - exact
    errors = np.array([run.standard_errors[0, :-1] for run in runs])
    assert (np.abs(misses.mean(axis=0)) < 4 * misses.std(axis=0) / 60**0.5).all()
    assert np.mean(np.abs(misses) <= 2 * errors) > 0.92
    # Many herded permutations of one background row beat what their errors claim.
    highest = 2.5 if n_background == 1 else 2
    assert 0.85 < np.sqrt(np.mean(errors**2) / np.mean(misses**2)) < highest


@pytest.mark.parametrize(("unit", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_sampled_values_follow_the_outputs_unit(unit, offset):
    X, options = normal(2, 12), {"max_evaluations": 500, "random_state": 0}
    scaled = explainer_of(lambda X: unit * tangled(X) + offset, X[:1], **options).transform(X[1:])
    plain = explainer_of(tangled, X[:1], **options).transform(X[1:])
    assert_allclose(scaled / unit, plain, atol=1e-7)


@pytest.mark.parametrize("n_background", [2, 40])
def test_a_row_is_explained_alike_alone_in_any_batch_and_in_threads(n_background):
    X, options = normal(40, 12), {"max_evaluations": 3000, "random_state": 0}
    explainer = explainer_of(tangled, X[:n_background], **options)
    together = explainer.transform(X[:5])
    assert_allclose(explainer.transform(X[3:4]), together[3:4], atol=1e-13)
    other = explainer_of(tangled, X[:n_background][::-1], batch_size=97, n_jobs=2, **options)
    assert_allclose(other.transform(X[4::-1])[::-1], together, atol=1e-13)


def test_an_offset_in_the_output_costs_little_accuracy():
    X = normal(6, 8)
    shifted = explainer_of(lambda X: tangled(X) + 1.7e9, X).transform(X[:1])
    assert_allclose(shifted, explainer_of(tangled, X).transform(X[:1]), atol=1e-6)


CLOSED = {
    "ours": ml.LinearClassifier(),
    "scaled": make_pipeline(StandardScaler(), "passthrough", LogisticRegression()),
    "chain": make_pipeline(RobustScaler(), MinMaxScaler(), PCA(3, whiten=True), Ridge()),
    "search": GridSearchCV(make_pipeline(MaxAbsScaler(), Ridge()), {"ridge__alpha": [1]}, cv=2),
    "adaboost": ml.AdaBoostHedge(n_estimators=8),
    "discrete": ml.AdaBoostHedge(n_estimators=8, algorithm="discrete"),
    "logitboost": ml.LogitBoost(n_estimators=8),
    "l2boost": ml.L2Boost(n_estimators=8),
    "deeper": ml.GradBoostRegressor(n_estimators=5, max_depth=2),
}
OPEN = {
    "clipped": make_pipeline(MinMaxScaler(clip=True), Ridge()),
    "link": PoissonRegressor(),
    "log link": ml.GradBoostRegressor(loss="poisson", n_estimators=5, max_depth=1),
}


@pytest.mark.parametrize("name", [*CLOSED, *OPEN])
@pytest.mark.parametrize(("n_classes", "target"), [(2, 0), (2, 1), (3, 2)])
def test_closed_forms_equal_the_enumeration_or_are_not_used(name, n_classes, target):
    X, y = IRIS[0][::5].copy(), IRIS[1][::5] % n_classes
    if name.endswith(("boost", "discrete")):
        X[::4, 2] = np.nan
    model, rows = {**CLOSED, **OPEN}[name].fit(X, y), 1.1 * X[::12]
    classifies = hasattr(model, "classes_")
    options = {"output": "decision_function", "target": target} if classifies else {}
    found = ShapleyExplainer(FrozenEstimator(model), **options).fit(X).explain(rows)

    def function(X):
        if not classifies:
            return model.predict(X)
        scores = model.decision_function(X)
        return scores[:, target] if scores.ndim == 2 else (2 * target - 1) * scores

    assert_allclose(found.shapley_values, [of_model(function, X, x) for x in rows], atol=1e-10)
    assert (found.n_evaluations == 1).all() == (name in CLOSED)


@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize("target", [0, 1])
def test_each_label_of_a_multilabel_model_has_its_own_score(n_labels, target):
    X, labels = IRIS[0][::5], IRIS[1][::5, None] == np.arange(n_labels)
    explainer = ShapleyExplainer(RidgeClassifier(), target=target).fit(X, labels)
    expected = explainer.estimator_.coef_[target] * (X[:3] - X.mean(axis=0))
    assert_allclose(explainer.transform(X[:3]), expected, atol=1e-12)


def test_probabilities_of_each_rows_own_class():
    X, y = IRIS[0][::10], np.array(["a", "b", "c"])[IRIS[1][::10]]
    explainer = ShapleyExplainer(ml.LinearClassifier()).fit(X, y)
    model, found = explainer.estimator_, explainer.explain(X[::5])
    assert found.targets.tolist() == ["a", "b", "c"]
    assert_allclose(explainer.base_value_, model.predict_proba(X).mean(axis=0))
    for k, x in enumerate(X[::5]):
        expected = of_model(lambda X, k=k: model.predict_proba(X)[:, k], X, x)
        assert_allclose(found.shapley_values[k], expected, atol=1e-12)
    votes = ShapleyExplainer(FrozenEstimator(model), output="predict", target="b").fit(X)
    assert_array_equal(votes.explain(X).outputs, model.predict(X) == "b")


def test_a_density_and_one_of_several_targets():
    X = IRIS[0][::10]
    density = ShapleyExplainer(ml.GMMEM(1)).fit(X)
    assert_allclose(density.explain(X).outputs, density.estimator_.score_samples(X))
    second = ShapleyExplainer(LinearRegression(), target=1).fit(X, X[:, 2:])
    assert_allclose(second.transform(X), (X - X.mean(axis=0)) * [0, 0, 0, 1], atol=1e-12)


def test_weights_reach_every_step_of_a_pipeline():
    (X, y), weight = IRIS, np.arange(150) % 3
    explainer = ShapleyExplainer(make_pipeline(StandardScaler(), Ridge(30)))
    repeated = explainer.fit(X.repeat(weight, axis=0), y.repeat(weight)).transform(X)
    assert_allclose(explainer.fit(X, y, weight).transform(X), repeated, atol=1e-10)
    with config_context(enable_metadata_routing=True):
        for _, step in explainer.estimator.steps:
            step.set_fit_request(sample_weight=True)
        assert_allclose(explainer.fit(X, y, weight).transform(X), repeated, atol=1e-10)


@pytest.mark.parametrize(
    ("explainer", "y", "message"),
    [
        (ShapleyExplainer(Ridge()), None, "FrozenEstimator"),
        (ShapleyExplainer(Ridge(), output="predict_proba"), IRIS[1], "has no predict_proba"),
        (ShapleyExplainer(output="predict_proba"), np.arange(150), "Pass a classifier"),
        (ShapleyExplainer(Ridge()), IRIS[0], "target must be a position"),
        (ShapleyExplainer(target="rose"), IRIS[1], "target has the label 'rose'"),
        (ShapleyExplainer(max_evaluations=10), IRIS[1], "at least 25"),
        (ShapleyExplainer(SVC(decision_function_shape="ovo")), IRIS[1], "pairs"),
        (ShapleyExplainer(SVC(kernel="precomputed")), IRIS[1], "precomputed"),
    ],
)
def test_bad_requests_are_refused(explainer, y, message):
    with pytest.raises(ValueError, match=message):
        explainer.fit(IRIS[0], y)


def test_an_output_that_is_not_finite_on_mixed_rows_is_an_error():
    explainer = explainer_of(lambda X: np.where(X[:, 0] == X[:, 1], 1, np.nan), [[0, 0]])
    with pytest.raises(ValueError, match="mixes"):
        explainer.transform([[1, 1]])


def test_models_that_are_not_networks_need_no_torch():
    program = """
import sys, sklearn_ml480 as ml
X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 0], [5, 3]], [0, 0, 1, 0, 1, 1]
ml.ShapleyExplainer().fit_transform(X, y), ml.explain.shapley_values, ml.DataShapley
ml.InfluenceExplainer().fit(X, y).perturbation_effect(X, y)
print("torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr


@pytest.mark.parametrize(
    ("n_background", "budget"), [(500, "auto"), (50, 8000), (5000, 60_000)], ids=str
)
def test_errors_cover_where_gains_have_heavy_tails(n_background, budget):
    def products(X):
        return X.reshape(len(X), -1, 4).prod(axis=2).sum(axis=1)

    misses, errors = [], []
    for seed in range(8):
        x, *background = np.exp(normal(n_background + 1, 60, seed=seed))
        terms = zip(np.hsplit(np.array(background), 15), np.split(x, 15), strict=True)
        exact = np.concatenate([of_model(products, *term) for term in terms])
        explainer = explainer_of(products, background, max_evaluations=budget, random_state=seed)
        found = explainer.explain([x])
        misses.append(np.abs(found.shapley_values - exact))
        errors.append(found.standard_errors)
    assert np.mean(np.divide(misses, errors) <= 1.96) > 0.88
    assert np.median(np.divide(misses, errors)) > 0.674 / 3
