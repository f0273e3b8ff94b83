"""The scaler in front of the models that wrappers use when they are given none."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from .._base.estimator import atomic_fit, public
from .._base.types import Mask
from .encoding import MANY_LEVELS, NUMBER, TableEncoder
from .features import CATEGORICAL_FEATURES
from .outliers import inlier_ranges, largest_inliers
from .statistics import column_moments, equal_up_to_rounding
from .weights import check_weights


@public
class _InlierScaler(TransformerMixin, TableEncoder):
    """``StandardScaler`` on winsorised columns, so that no outlier sets a scale or passes through.

    A column that has outliers in ``fit`` is clipped to its ``inlier_range``. One that is constant
    up to rounding becomes zero. Sparse rows are scaled but not centred.

    A raw table is encoded first. Its indicators are not scaled, which would lift the penalty from
    rare labels, and they come last. ``indicators`` marks those of a table that is already encoded.
    """

    _parameter_constraints = {"indicators": ["array-like", None], **CATEGORICAL_FEATURES}
    _max_levels = MANY_LEVELS
    _is_inner_step = True

    def __init__(self, indicators: Any = None, categorical_features: Any = "from_dtype") -> None:
        self.indicators = indicators
        self.categorical_features = categorical_features

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        X = self._encode_table(X, sample_weight=sample_weight, accept_sparse="csr")
        given = self._encoding_["kind"] != NUMBER if self.indicators is None else self.indicators
        self._is_indicator: Mask = np.asarray(given)
        X = self._numbers(X)
        weight = check_weights(sample_weight, X)
        rows = np.flatnonzero(weight)
        if sparse.issparse(X):
            kept = sparse.csr_array(X[rows], dtype=np.float64)
            self.high_ = largest_inliers(kept)
            self.low_, self.mean_ = -self.high_, np.zeros(X.shape[1])
            kept = self._clip(kept)
            deviation = np.sqrt(mean_variance_axis(kept, 0, weight[rows])[1])
            least, most = min_max_axis(kept, 0)
            deviation[equal_up_to_rounding(least, most, X.dtype)] = 0
        else:
            self.low_, self.high_ = inlier_ranges(X, rows)
            self.mean_, deviation = column_moments(
                self._clip(X).astype(X.dtype), rows, weight[rows]
            )
        self.scale_ = np.where(deviation > 0, deviation, np.inf)
        return self

    def transform(self, X: Any) -> Any:
        X = self._encode_query(X, accept_sparse="csr")
        scaled = self._scale(self._clip(self._numbers(X)))
        if not self._is_indicator.any():
            return scaled
        indicators = X[:, self._is_indicator]
        if sparse.issparse(X):
            return sparse.hstack([sparse.csr_array(scaled), indicators], format="csr")
        return np.hstack([scaled, indicators])

    def _numbers(self, X: Any) -> Any:
        """Return the columns to scale. Beside indicators they are dense, and so can be centred."""
        if not self._is_indicator.any():
            return X
        numbers = X[:, ~self._is_indicator]
        return numbers.toarray() if sparse.issparse(X) else numbers

    def _scale(self, X: Any) -> Any:
        if sparse.issparse(X) and not self.mean_.any():
            X.data /= self.scale_[X.indices]
            return X
        return ((X.toarray() if sparse.issparse(X) else X) - self.mean_) / self.scale_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _clip(self, X: Any) -> Any:
        if not sparse.issparse(X):
            return X.clip(self.low_, self.high_)
        if (self.low_ > 0).any() or (self.high_ < 0).any():  # zeros move too
            return self._clip(X.toarray())
        X = X.astype(np.float64)
        X.sum_duplicates()
        X.data = X.data.clip(self.low_[X.indices], self.high_[X.indices])
        return X
