"""The utility of a set of training rows: the score, on held-out rows, of a fit to the set."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import _safe_indexing, column_or_1d

from .._base.types import Array
from .._data.coder import is_raw
from .._data.schema import trusting_labels
from .._data.validation import check_array
from ._pipelines import defensive_copy

# If a fit fails on more than this share of the rows, the error is real and is raised.
SMALL_SET = 0.5
# Beyond this many columns a fit's arithmetic outweighs its checks, so RidgeRefits saves little.
MAX_RIDGE_COLUMNS = 32


class Refits:
    """Scores the model on held-out rows after a fit on each set of training rows."""

    def __init__(self, model: Any, scorer: Any, X: Any, y: Array, X_val: Any, y_val: Any) -> None:
        self.model, self.scorer, self.X, self.y = model, scorer, X, y
        self.X_val, self.y_val = X_val, y_val

    def __call__(self, coalitions: Array) -> Array:
        # Tiny sets warn about their size, as they are bound to.
        with (
            warnings.catch_warnings(action="ignore"),
            config_context(skip_parameter_validation=True),
            trusting_labels(),
        ):
            scores = np.array([self._utility(np.flatnonzero(chosen)) for chosen in coalitions])
        if not np.isfinite(scores).all():
            raise ValueError(
                "The score is NaN or inf for some set of rows, as R2 is on one validation row. "
                "Pass more validation rows, or another scoring."
            )
        return scores

    def _utility(self, rows: Array) -> float:
        classify = is_classifier(self.model)
        if len(rows):
            X, y = _safe_indexing(self.X, rows), self.y[rows]
            try:
                return self._score(clone(self.model).fit(X, y))
            except ValueError:
                lacks_class = classify and len(np.unique(y)) < len(np.unique(self.y))
                if len(rows) > max(SMALL_SET * len(self.y), 10) and not lacks_class:
                    raise
        # A set too small to fit predicts its commonest class or its mean. The other rows keep a
        # tiny weight, so that the probabilities have every class and the empty set has an answer.
        weight = np.full(len(self.y), 1e-9)
        weight[rows] = 1
        dummy = DummyClassifier() if classify else DummyRegressor()
        return self._score(dummy.fit(self.X, self.y, sample_weight=weight))

    def _score(self, fitted: Any) -> float:
        return self.scorer(fitted, defensive_copy(self.X_val), self.y_val)


class RidgeRefits(Refits):
    """A fast path for the default regressor and R2: ridge by SVD, with the input checked once."""

    def __init__(self, model: Any, scorer: Any, X: Any, y: Array, X_val: Any, y_val: Any) -> None:
        X, X_val = (check_array(rows, dtype=np.float64) for rows in (X, X_val))
        y, y_val = (
            check_array(column_or_1d(v), dtype=np.float64, ensure_2d=False) for v in (y, y_val)
        )
        super().__init__(model, scorer, X, y, X_val, y_val)
        self.variance = y_val.var()

    @staticmethod
    def suits(model: Any, X: Any, X_val: Any) -> bool:
        """Tell whether a fitted default model regresses one target on a narrow table of numbers."""
        if is_classifier(model) or sparse.issparse(X) or sparse.issparse(X_val):
            return False
        if is_raw(X) or is_raw(X_val):
            return False
        return model.coef_.ndim == 1 and len(model.coef_) <= MAX_RIDGE_COLUMNS

    def _utility(self, rows: Array) -> float:
        if not len(rows) or not self.variance > 0:
            return super()._utility(rows)
        X, y = self.X[rows], self.y[rows]
        centre, mean = np.full(len(X), 1 / len(X)) @ X, y.mean()
        left, singular, right = np.linalg.svd(X - centre, full_matrices=False)
        coef = ((y - mean) @ left * singular / (singular**2 + self.model.alpha)) @ right
        errors = (self.X_val - centre) @ coef + mean - self.y_val
        return 1 - errors @ errors / (len(errors) * self.variance)
