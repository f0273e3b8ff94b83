"""Choosing, fitting and looking inside the model that is explained."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import decomposition, get_config, preprocessing
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from .._base.estimator import Estimator
from .._base.sklearn_private import BaseSearchCV, HasMethods
from .._base.validation import refuse_lazy
from ..linear import LinearClassifier, LinearRegressor

Array = NDArray[Any]

MOST_WHOLE_NUMBER_CLASSES = 20


class Explainer(MetaEstimatorMixin, Estimator):
    """Holds a model, which ``fit`` fits unless it is frozen."""

    _parameter_constraints: dict[str, list[Any]] = {
        "estimator": [HasMethods(["fit"]), None],
        "verbose": ["verbose"],
    }

    estimator: Any
    estimator_: Any

    def score(self, X: Any, y: ArrayLike | None = None) -> float:
        """Return the explained model's own score."""
        self._check_columns(X)
        return self.estimator_.score(X, y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _choose_model(self, X: Any, y: Any) -> Any:
        """Return the unfitted or frozen model to explain."""
        refuse_lazy(self, X, y)
        name = type(self).__name__
        if y is None and get_tags(self).target_tags.required:
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None."
                + self._advice_without_y()
            )
        if self.estimator is None:
            return self._default_classifier() if holds_classes(y) else LinearRegressor()
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(f"{name} needs features, not a precomputed kernel or distances.")
        return self.estimator

    def _advice_without_y(self) -> str:
        return ""

    def _default_classifier(self) -> Any:
        return LinearClassifier()

    def _fit_model(self, model: Any, X: Any, y: Any, weight: Array | None = None) -> None:
        weighted = weight is not None and not isinstance(model, FrozenEstimator)
        names = _weight_arguments(model) if weighted else []
        if weighted and not names:
            raise ValueError(
                f"sample_weight was given, but {type(model).__name__} does not take it. "
                "Fit the model first, and wrap it in FrozenEstimator."
            )
        self.estimator_ = clone(model).fit(X, y, **dict.fromkeys(names, weight))

    def _copy_columns(self) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))

    def _check_columns(self, X: Any) -> None:
        check_is_fitted(self)
        refuse_lazy(self, X)
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)


def holds_classes(y: Any) -> bool:
    """Say whether y is text, booleans or a few whole numbers."""
    values = np.asarray(y)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind not in "iuf":
        return True
    distinct = np.unique(values)
    few = len(distinct) <= MOST_WHOLE_NUMBER_CLASSES and np.array_equal(distinct, distinct.round())
    return few and values.size == len(np.atleast_1d(values))


def _weight_arguments(model: Any) -> list[str]:
    if isinstance(model, BaseSearchCV):
        return _weight_arguments(model.estimator)
    if not isinstance(model, Pipeline):
        return ["sample_weight"] if has_fit_parameter(model, "sample_weight") else []
    if get_config()["enable_metadata_routing"]:
        return ["sample_weight"]
    inner = {name: _weight_arguments(step) for name, step in model.steps if hasattr(step, "fit")}
    names = [f"{name}__{argument}" for name in inner for argument in inner[name]]
    return names if inner[model.steps[-1][0]] else []


def flatten(model: Any) -> list[Any]:
    """Return a fitted model's steps, out of any pipelines, searches and frozen wrappers."""
    if isinstance(model, FrozenEstimator):
        return flatten(model.estimator)
    if isinstance(model, BaseSearchCV) and hasattr(model, "best_estimator_"):
        return flatten(model.best_estimator_)
    if isinstance(model, Pipeline):
        return [part for _, step in model.steps if hasattr(step, "fit") for part in flatten(step)]
    return [model]


def transform_by(steps: list[Any], X: Any) -> Any:
    """Return X as the model after these steps sees it."""
    for step in steps:
        X = step.transform(X)
    return X


def pull_back(steps: list[Any], slopes: Array) -> Array | None:
    """Turn slopes along the steps' outputs into slopes along their inputs, if all are affine."""
    for step in reversed(steps):
        kind = type(step)
        if getattr(step, "clip", False):
            return None
        if kind in (preprocessing.StandardScaler, preprocessing.RobustScaler):
            slopes = slopes if step.scale_ is None else slopes / step.scale_
        elif kind is preprocessing.MaxAbsScaler:
            slopes = slopes / step.scale_
        elif kind is preprocessing.MinMaxScaler:
            slopes = slopes * step.scale_
        elif kind in (decomposition.PCA, decomposition.TruncatedSVD):
            if getattr(step, "whiten", False):
                spread = np.sqrt(step.explained_variance_)
                slopes = slopes / np.maximum(spread, np.finfo(spread.dtype).eps)
            slopes = slopes @ step.components_
        else:
            return None
    return slopes


def class_codes(classes: Array, y: Any) -> Array:
    """Return each label's position among the model's classes."""
    position = {label: code for code, label in enumerate(classes.tolist())}
    labels = np.ravel(np.asarray(y)).tolist()
    unknown = [label for label in labels if label not in position]
    if unknown:
        raise ValueError(f"{unknown[0]!r} is not among the model's classes, {classes}.")
    return np.array([position[label] for label in labels])
