"""The explainers on models that read a raw frame for themselves."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import sklearn_ml480 as ml
from sklearn_ml480.explain import input_jacobian, maximize_activation, neuron_shapley
from sklearn_ml480.model_selection import bias_variance_decomposition
from tests.explain.oracle import by_definition
from tests.test_frames import N, raw_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, CLASSES = raw_frame()
AMOUNTS = CLASSES + np.sin(np.arange(N))
CLOSED = {
    "linear": ml.LinearClassifier(),
    "ridge": ml.LinearRegressor(),
    "adaboost": ml.AdaBoostHedge(n_estimators=20),
    "stumps": ml.GradBoostRegressor(n_estimators=20, max_depth=1),
    "deeper": ml.GradBoostRegressor(n_estimators=5, max_depth=3),
}
OTHERS = {"median": ml.AdaBoostRegressor(n_estimators=5, random_state=0)}


def target_of(model):
    return CLASSES if is_classifier(model) else AMOUNTS


@pytest.mark.parametrize("name", [*CLOSED, *OTHERS])
def test_shapley_values_equal_the_definition_on_the_users_columns(name):
    model = clone((CLOSED | OTHERS)[name])
    model.fit(X, target_of(model))
    options = {"output": "decision_function", "target": 1} if is_classifier(model) else {}
    background, row = X[:12], X[40:41].assign(city="Bern", amount=np.nan)
    found = ml.ShapleyExplainer(FrozenEstimator(model), **options).fit(background).explain(row)

    def worth(mask):
        mixed = background.assign(**row.iloc[0][mask].to_dict())
        return (model.decision_function(mixed)[:, 1] if options else model.predict(mixed)).mean()

    assert_allclose(found.shapley_values[0], by_definition(worth, X.shape[1]), atol=1e-9)
    assert (found.n_evaluations[0] < 10) == (name in CLOSED)


def test_a_linear_model_that_saw_no_gap_is_explained_at_one():
    rows = X[["amount", "score"]].fillna(0)
    explainer = ml.ShapleyExplainer().fit(rows[:50], AMOUNTS[:50])
    values = explainer.transform(rows[:1].assign(amount=np.nan))
    assert_allclose(values, [[0, explainer.transform(rows[:1])[0, 1]]], atol=1e-12)


@pytest.mark.parametrize("model", [CLOSED["deeper"], OTHERS["median"]])
def test_a_new_label_may_fill_a_batch_but_a_misspelt_one_is_refused(model):
    table = X[["amount", "city"]]
    explainer = ml.ShapleyExplainer(model, batch_size=40).fit(table, AMOUNTS)
    new, missing = (table[:1].assign(city=label) for label in ("Bern", None))
    assert_allclose(explainer.transform(new), explainer.transform(missing), atol=1e-12)
    with pytest.raises(ValueError, match="'city'"):
        explainer.transform(table[:1].assign(city=" Oslo"))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_the_waterfall_names_gaps_and_dates(convert):
    explainer = ml.ShapleyExplainer().fit(convert(X), CLASSES)
    row = convert(X[:1].assign(score=np.nan, joined=pd.Timestamp("2025-03-04")))
    labels = ml.ShapleyDisplay.from_estimator(explainer, row).labels
    assert {"score = missing", "joined = 2025-03-04"} <= set(labels)
    assert b"example.org" not in pickle.dumps(explainer)
    plt.close("all")


def test_the_values_of_neighbours_add_up_to_their_votes():
    explainer = ml.DataShapley().fit(X[:100], CLASSES[:100], X_val=X[100:], y_val=CLASSES[100:])
    assert explainer.n_evaluations_ == 0
    votes = explainer.estimator_.predict_proba(X[100:])[np.arange(50), CLASSES[100:]]
    assert explainer.values_.sum() == pytest.approx(votes.mean())


def test_refits_find_a_wrong_target():
    y = np.where(np.arange(N) == 5, 30, AMOUNTS)
    explainer = ml.DataShapley(max_evaluations=200, random_state=0)
    explainer.fit(X[:12], y[:12], X_val=X[50:], y_val=y[50:])
    assert explainer.values_.argmin() == 5


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [ml.LinearRegressor(), ml.LinearClassifier(tol=1e-12)])
def test_influence_is_the_derivative_of_refits(model):
    table, y = X.drop(columns="joined"), target_of(model)
    test = table[100:], y[100:]

    def loss(rows, weight=None):
        fitted = clone(model).fit(rows, y[:100], sample_weight=weight)
        if is_classifier(model):
            return -np.log(fitted.predict_proba(test[0])[np.arange(50), test[1]]).mean()
        return np.mean((fitted.predict(test[0]) - test[1]) ** 2) / 2

    explainer, step = ml.InfluenceExplainer(model).fit(table[:100], y[:100]), 1e-3 * np.eye(100)[7]
    slope = (loss(table[:100], 1 + step) - loss(table[:100], 1 - step)) / 2e-3
    assert explainer.removal_effect(*test)[7] == pytest.approx(-slope, rel=0.01)
    effect = pd.DataFrame(explainer.perturbation_effect(*test), columns=table.columns)
    up, down = (table[:100].assign(amount=table["amount"][:100] + s * step) for s in (1, -1))
    assert effect["amount"][7] == pytest.approx((loss(up) - loss(down)) / 2e-3, rel=0.01)
    assert not effect[["city", "size", "mail"]].any(axis=None)
    assert not effect["score"][table["score"][:100].isna()].any()


@pytest.fixture(scope="module")
def network():
    return ml.MLPClassifier((6,), activation="tanh", max_iter=40, random_state=0).fit(X, CLASSES)


def test_a_network_blames_a_wrong_label(network):
    y = np.where(np.arange(N) == 3, 2, CLASSES)
    explainer = ml.InfluenceExplainer(network).fit(X[:100], y[:100])
    assert 3 in explainer.removal_effect(X[100:], y[100:]).argsort()[:3]
    effect = explainer.perturbation_effect(X[100:], y[100:])
    assert effect.any(axis=0).tolist() == [name in ("amount", "member", "score") for name in X]


def test_the_jacobian_follows_the_numbers(network):
    rows = X[:20]
    jacobian = input_jacobian(network, rows.assign(score=rows["score"] + 1e-3))
    shifted = [rows.assign(score=rows["score"] + 1e-3 + h) for h in (1e-7, -1e-7)]
    up, down = map(network.predict_proba, shifted)
    assert_allclose(jacobian[:, :, 5], (up - down) / 2e-7, atol=1e-6)
    assert not jacobian[:, :, [1, 2, 4, 6]].any()


def test_units_are_valued_and_a_search_among_labels_is_refused(network):
    assert np.isfinite(neuron_shapley(network, X, CLASSES)).all()
    with pytest.raises(ValueError, match="column 'city'"):
        maximize_activation(network, X[:1], 0)


def test_text_that_a_users_member_reads_is_kept():
    table = X[["mail", "amount"]].assign(mail=X["mail"] + np.where(CLASSES, " yes", " no"))
    words = make_column_transformer((CountVectorizer(vocabulary=["yes"]), "mail"))
    model = ml.BaggingRegressor(make_pipeline(words, LinearRegression()), n_estimators=2)
    y = (CLASSES > 0).astype(float)
    values = ml.ShapleyExplainer(model).fit(table[:60], y[:60]).transform(table[:2])
    assert_allclose(values, [[-2 / 3, 0], [1 / 3, 0]], atol=1e-9)
    assert bias_variance_decomposition(model, table, y, table, y, n_rounds=2).error < 1e-12


def test_gaps_are_not_blamed_for_one_odd_label_beside_them():
    X, y = pd.DataFrame({"city": ["Oslo", "Rome"] * 25}), np.arange(50.0) % 2
    explainer = ml.ShapleyExplainer(ml.LinearRegressor()).fit(X, y)
    values = explainer.transform(pd.DataFrame({"city": [None] * 48 + ["Oslo", "oslo"]}))
    assert (values[:48] == values[-1]).all()
