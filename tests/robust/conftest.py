"""Small fitted models of every kind that attacks and certificates take."""

import functools
import warnings

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_ml480 as ml

ACTIVATIONS = ["relu", "leaky_relu", "gelu", "silu", "tanh", "logistic", "elu", "identity"]
QUICK = {"max_iter": 20, "random_state": 0}


def table(n_classes=3):
    rng = np.random.default_rng(0)
    y = np.arange(120) % n_classes
    X = rng.normal(size=(120, 4)) + 2 * np.eye(4)[y]
    return X * [1, 2, 0.5, 1] + [0, 0, 0, 1e6], y


def images():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    return rng.normal(size=(60, 7, 6, 3)) + np.eye(3)[y, None, None], y


def mlp(activation, **options):
    return ml.MLPClassifier((12, 10), activation=activation, **QUICK, **options)


KINDS = {
    **{name: (functools.partial(mlp, name), table) for name in ACTIVATIONS},
    "batch norm, two classes": (lambda: mlp("relu", batch_norm=True), lambda: table(2)),
    "linear": (lambda: make_pipeline(StandardScaler(), PCA(3), LogisticRegression()), table),
    "pca": (lambda: make_pipeline(PCA(3), ml.RobustClassifier((8, 8), **QUICK)), table),
    "strided": (
        lambda: ml.RobustClassifier((16,), n_filters=(8, 6), batch_size=30, **QUICK),
        images,
    ),
    "pooled": (lambda: ml.CNNClassifier("vgg", n_filters=4, **QUICK), images),
    "averaged": (
        lambda: ml.CNNClassifier("lenet", pooling="average", n_filters=4, **QUICK),
        images,
    ),
}


@functools.cache
def fit(kind):
    build, make_data = KINDS[kind]
    X, y = make_data()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return build().fit(X, y), X, y


@pytest.fixture(scope="session")
def fitted():
    """Give a function from a kind's name to its model, X and y."""
    return fit


@pytest.fixture(params=KINDS)
def any_fitted(request):
    return fit(request.param)
