"""The steps of a pipeline before its last: applying them, and differentiating the affine ones."""

from typing import Any

import numpy as np
from sklearn import decomposition, preprocessing

from .._base.types import Array


def defensive_copy(X: Any) -> Any:
    """Return rows that a model may overwrite, as a scaler with ``copy=False`` does."""
    return X.copy() if hasattr(X, "copy") else X


def apply_steps(steps: list[Any], X: Any) -> Any:
    """Return X as the model after these steps sees it."""
    X = defensive_copy(X) if steps else X
    for step in steps:
        X = step.transform(X)
    return X


def pull_back(steps: list[Any], gradients: Array) -> Array | None:
    """Turn gradients in the steps' outputs into gradients in their inputs, if all are affine."""
    for step in reversed(steps):
        kind = type(step)
        if getattr(step, "clip", False):
            return None
        if kind in (preprocessing.StandardScaler, preprocessing.RobustScaler):
            gradients = gradients if step.scale_ is None else gradients / step.scale_
        elif kind is preprocessing.MaxAbsScaler:
            gradients = gradients / step.scale_
        elif kind is preprocessing.MinMaxScaler:
            gradients = gradients * step.scale_
        elif kind in (decomposition.PCA, decomposition.TruncatedSVD):
            if getattr(step, "whiten", False):
                spread = np.sqrt(step.explained_variance_)
                gradients = gradients / np.maximum(spread, np.finfo(spread.dtype).eps)
            gradients = gradients @ step.components_
        else:
            return None
    return gradients
