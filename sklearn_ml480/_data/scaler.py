"""The scaler in front of the models that wrappers use when they are given none."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from .._base.estimator import atomic_fit, public
from .._base.types import Array, Floats, Indices, Mask
from .encoding import MANY_LEVELS, NUMBER, TableEncoder
from .features import CATEGORICAL_FEATURES
from .outliers import inlier_moments, inlier_ranges, largest_inliers
from .placeholders import MAX_PLACEHOLDERS
from .statistics import column_moments, equal_up_to_rounding
from .weights import check_weights


@public
class _InlierScaler(TransformerMixin, TableEncoder):
    """``StandardScaler`` on winsorised columns, so that no outlier sets a scale or passes through.

    If a column has outliers in ``fit``, a cell beyond its ``inlier_range`` is replaced and sets an
    indicator, so that a linear model can give it an effect of its own. Sparse rows are only
    clipped, and scaled but not centred. A column that is constant up to rounding becomes zero.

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
            self._fills = None
            kept = sparse.csr_array(X[rows], dtype=np.float64)
            self.high_ = largest_inliers(kept)
            self.low_, self.mean_ = -self.high_, np.zeros(X.shape[1])
            kept = self._clip(kept)
            deviation = np.sqrt(mean_variance_axis(kept, 0, weight[rows])[1])
            least, most = min_max_axis(kept, 0)
            deviation[equal_up_to_rounding(least, most, X.dtype)] = 0
        else:
            self.low_, self.high_ = inlier_ranges(X, rows)
            self._fills = self._learn_fills(X, rows, weight[rows])
            X = self._winsorise(X)[0].astype(X.dtype)
            self.mean_, deviation = column_moments(X, rows, weight[rows])
        self.scale_ = np.where(deviation > 0, deviation, np.inf)
        return self

    def transform(self, X: Any) -> Any:
        X = self._encode_query(X, accept_sparse="csr")
        numbers, is_outlier = self._winsorise(self._numbers(X))
        scaled = self._scale(numbers)
        if not (is_outlier.shape[1] or self._is_indicator.any()):
            return scaled
        parts = [scaled, is_outlier, X[:, self._is_indicator]]
        if sparse.issparse(X):
            return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        return np.hstack(parts)

    def _learn_fills(self, X: Array, rows: Indices, weight: Floats) -> Floats | None:
        """Return what replaces each column's low and high outliers, or None if there are none.

        A few far values are placeholders or slips, and become the mean, as a gap does. More are a
        tail, and become the nearest inlier.
        """
        limits = np.array([self.low_, self.high_])
        if np.isinf(limits).all():
            return None
        fills = np.tile(inlier_moments(X, rows, weight, limits)[0], (2, 1))
        for side, j in np.argwhere(np.isfinite(limits)):
            sign = 2 * side - 1
            values = np.unique(sign * X[rows, j])
            n_inliers = np.count_nonzero(values <= sign * limits[side, j])
            if len(values) - n_inliers > MAX_PLACEHOLDERS:
                fills[side, j] = sign * values[n_inliers - 1]
        return fills

    def _winsorise(self, X: Any) -> tuple[Any, Mask]:
        """Return the numbers, and an indicator for each side of a column that had outliers."""
        if self._fills is None:
            return self._clip(X), np.zeros((X.shape[0], 0), dtype=bool)
        X = X.toarray() if sparse.issparse(X) else X
        below, above = self.low_ > X, self.high_ < X
        is_outlier = np.hstack([below[:, self.low_ > -np.inf], above[:, self.high_ < np.inf]])
        return np.select([below, above], list(self._fills), X), is_outlier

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
        X = X.astype(np.float64)
        X.sum_duplicates()
        X.data = X.data.clip(self.low_[X.indices], self.high_[X.indices])
        return X
