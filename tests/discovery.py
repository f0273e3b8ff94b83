"""Find every public estimator, and build and probe one without knowing which it is."""

import runpy
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.datasets import make_blobs
from sklearn.utils import get_tags

import sklearn_ml480

CONFIGURATIONS = {
    name: configurations
    for path in sorted(Path(__file__).parent.glob("*/contract.py"))
    for name, configurations in runpy.run_path(str(path))["CONFIGURATIONS"].items()
}
ESTIMATORS = sorted(CONFIGURATIONS)
METHODS = ["predict", "predict_proba", "decision_function", "transform", "score_samples"]


def exported_estimators():
    exported = {name: getattr(sklearn_ml480, name) for name in sklearn_ml480.__all__}
    return sorted(
        name
        for name, item in exported.items()
        if isinstance(item, type) and issubclass(item, BaseEstimator)
    )


def build(name, **overrides):
    """Return the estimator in its first configuration, seeded."""
    estimator = getattr(sklearn_ml480, name)(**CONFIGURATIONS[name][0])
    parameters = estimator.get_params()
    overrides = {"random_state": 0, **overrides}
    return estimator.set_params(**{k: v for k, v in overrides.items() if k in parameters})


def make_data(estimator, n_samples=90):
    """Return whole numbers, which every dtype holds exactly, and a target that suits."""
    tags = get_tags(estimator)
    n_classes = 2 if tags.classifier_tags and not tags.classifier_tags.multi_class else 3
    X, y = make_blobs(n_samples, n_features=4, centers=n_classes, cluster_std=3, random_state=0)
    X = np.round(4 * (X - X.min()))
    if tags.input_tags.categorical:
        X //= 40
    return X, X[:, 0] + y if is_regressor(estimator) else y


def outputs(model, X, y):
    """Return everything that a fitted model says about some rows."""
    said = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    return {"score": model.score(X, y), **said}


def assert_same_outputs(actual, expected, tolerance=0.0):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            np.asarray(actual[name], dtype=float),
            np.asarray(expected[name], dtype=float),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=False,
            err_msg=name,
        )
