"""LinearClassifier and LinearRegressor."""

from typing import Any

import numpy as np

from .._data.encoding import GAP
from ._graph import Tensor
from ._outputs import Classes, from_margins


def linear_scores(model: Any, X: Tensor) -> Tensor:
    if (encoding := model._encoding) is not None:
        X = X.take(encoding.source, axis=1)
        X = X.op("IsNaN").where(encoding.fill, X * (encoding.kind != GAP).astype(np.float64))
    return X @ np.atleast_2d(model.coef_).T.astype(np.float64) + np.float64(model.intercept_)


def linear_classifier(model: Any, X: Tensor) -> Classes:
    classes = from_margins(linear_scores(model, X), model, model._loss)
    return classes if hasattr(model, "predict_proba") else classes._replace(probabilities=None)
