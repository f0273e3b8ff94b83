"""Fitted models as torch modules."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_ml480 import LinearClassifier, MLPClassifier, MLPRegressor
from sklearn_ml480._torch.models import as_module

rng = np.random.default_rng(0)
y = np.arange(60) % 3
X = pd.DataFrame((rng.normal(size=(60, 4)) + y[:, None]) * [1, 10, 0.1, 1], columns=list("abcd"))
X["d"] += 1e6


def outputs(model):
    return as_module(model)(torch.tensor(X.to_numpy())).numpy()


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(copy=False), "passthrough"],
        [SimpleImputer(), MinMaxScaler().set_output(transform="pandas"), PCA(3, whiten=True)],
        [make_pipeline("passthrough", StandardScaler(), SelectKBest(k=2))],
        [make_column_transformer((StandardScaler(), ["d", "b"]), remainder="passthrough")],
        [make_column_transformer((StandardScaler(), slice("b", "d")), ("drop", [0]))],
    ],
)
def test_affine_steps_are_followed(steps):
    model = make_pipeline(*steps, LogisticRegression()).fit(X.copy(), y)
    assert_allclose(outputs(model), model.decision_function(X.copy()), atol=1e-7)


@pytest.mark.parametrize("unit", [1e3, 1e9, 1e13])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_tiny_slope_on_a_column_in_large_units_is_kept(unit, order):
    rows = (X[["a", "c"]].to_numpy() * [unit, 1])[:, order]
    model = make_pipeline(PCA(whiten=True, svd_solver="full"), LogisticRegression()).fit(rows, y)
    assert_allclose(as_module(model)(torch.tensor(rows)), model.decision_function(rows), atol=1e-7)


def test_a_scaler_of_any_width_needs_no_matrix():
    rows = np.random.default_rng(0).normal(size=(3, 12_000))
    model = make_pipeline(StandardScaler(), Ridge()).fit(rows, y[:3])
    assert_allclose(as_module(model)(torch.tensor(rows))[:, 0], model.predict(rows), atol=1e-9)


def test_clipping_is_refused_even_where_probes_miss_it():
    rows = X[["a", "b"]].to_numpy() * [1, 100] + [0, 1.7e12]
    clipped = make_column_transformer((MinMaxScaler(clip=True), [1]), remainder="passthrough")
    mixed = make_column_transformer((make_pipeline(clipped, PCA()), [0, 1]))
    with pytest.raises(TypeError, match="clip=True"):
        as_module(make_pipeline(mixed, LogisticRegression()).fit(rows, y))


@pytest.mark.parametrize(
    "model",
    [RidgeClassifier(), LinearDiscriminantAnalysis(), LinearClassifier(), SVC(kernel="linear")],
)
def test_two_classes_get_a_logit_each(model):
    model = make_pipeline(StandardScaler(), model).fit(X, y > 0)
    assert_allclose(outputs(model), np.c_[np.zeros(60), model.decision_function(X)], atol=1e-7)


@pytest.mark.parametrize("labels", [y, y > 0])
def test_networks_inside_wrappers(labels):
    search = GridSearchCV(MLPClassifier((8,), random_state=0), {"activation": ["relu"]}, cv=2)
    model = FrozenEstimator(search.fit(X, labels))
    assert_allclose(torch.tensor(outputs(model)).softmax(1), model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("model", [Ridge(), MLPRegressor((8,), random_state=0)])
def test_regressors_give_predictions(model):
    assert_allclose(outputs(model.fit(X, y))[:, 0], model.predict(X), atol=1e-7)


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([DecisionTreeClassifier()], "DecisionTreeClassifier"),
        ([SVC()], "SVC"),
        ([SVC(kernel="linear", decision_function_shape="ovo")], "SVC"),
        ([PoissonRegressor()], "PoissonRegressor"),
        ([Normalizer(), Ridge()], "Normalizer"),
        ([MinMaxScaler(clip=True), Ridge()], "MinMaxScaler"),
        ([SimpleImputer(missing_values=-1), Ridge()], "SimpleImputer"),
        ([FunctionTransformer(np.round), Ridge()], "FunctionTransformer"),
    ],
)
def test_anything_else_is_refused_by_name(steps, name):
    with pytest.raises(TypeError, match=name):
        as_module(make_pipeline(StandardScaler(), *steps).fit(X, y))


def test_a_step_with_no_fit_method_is_not_passed_over():
    class Cube:
        def fit_transform(self, X, y):
            return self.transform(X)

        def transform(self, X):
            return X**3

    with pytest.raises(TypeError, match="Cube"):
        as_module(make_pipeline(Cube(), Ridge()).fit(X[["a"]], y))


@pytest.mark.parametrize(
    "model", [Ridge(), make_pipeline(StandardScaler(), Ridge()), GridSearchCV(Ridge(), {})]
)
def test_unfitted_models_are_refused(model):
    with pytest.raises(NotFittedError):
        as_module(model)
