"""The scale of features. Columns that are mostly zeros are not centred, so they stay sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from .._data.placeholders import (
    SPARSE_DENSITY,
    no_limits,
    placeholder_limits,
    sparse_placeholder_limits,
)
from .._data.residues import without_residues
from .._data.statistics import equal_up_to_rounding


def _float64_copy(X: Any, as_sparse: bool) -> Any:
    if not as_sparse:
        return np.array(X.toarray() if sparse.issparse(X) else X, np.float64, order="C")
    X = sparse.csr_array(
        X if sparse.issparse(X) else X.astype(np.result_type(X, np.float32), copy=False)
    )
    X = X.astype(np.float64)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def fit_scaling(X: Any, *, may_be_sparse: bool = True) -> dict[str, Any]:
    """Return each column's center, gain and limits, and whether the result is sparse.

    A column that is mostly non-zero is standardised, and any other is divided by the mean size of
    its non-zero values. One more factor brings the rows to a mean squared length of 1.
    Placeholders such as -999 are left out of these statistics, and are clipped to the limits.
    """
    X = without_residues(X)
    n_rows, n_columns = X.shape
    counts = X.count_nonzero(axis=0) if sparse.issparse(X) else np.count_nonzero(X, axis=0)
    center, spread, mean_square = np.zeros((3, n_columns))
    limits = no_limits(n_columns)
    is_dense = counts >= SPARSE_DENSITY * n_rows
    if len(at := np.flatnonzero(~is_dense)):
        columns = _float64_copy(X[:, at], as_sparse=True).tocsc()
        spread[at], mean_square[at], limits[:, at] = _sparse_column_statistics(columns)
    if len(at := np.flatnonzero(is_dense & (counts > 0))):
        columns = X[:, at].toarray() if sparse.issparse(X) else X[:, at]
        center[at], spread[at], mean_square[at], limits[:, at] = _dense_column_statistics(columns)
    length = np.sqrt(mean_square.sum())
    return {
        "center": center,
        "gain": np.divide(1, spread * length, out=np.zeros(n_columns), where=spread > 0),
        "low": limits[0],
        "high": limits[1],
        "is_sparse": bool(may_be_sparse and counts.sum() < SPARSE_DENSITY * n_rows * n_columns),
    }


def _sparse_column_statistics(X: Any) -> Any:
    """Return the mean size of the non-zeros, the mean square in that unit, and the limits."""
    (n_rows, n_columns), limits = X.shape, sparse_placeholder_limits(X)
    column, sizes = np.repeat(np.arange(n_columns), np.diff(X.indptr)), np.abs(X.data)
    is_kept = sizes <= limits[1, column]
    column, sizes = column[is_kept], sizes[is_kept]
    counts = np.bincount(column, minlength=n_columns)
    spread = np.bincount(column, sizes, n_columns) / np.maximum(counts, 1)
    return spread, np.bincount(column, (sizes / spread[column]) ** 2, n_columns) / n_rows, limits


def _dense_column_statistics(X: Any) -> Any:
    """Return the centers, the spreads, the mean squares in those units, and the limits."""
    limits, precision = placeholder_limits(X.T), X.dtype
    X = _float64_copy(X, as_sparse=False)
    is_kept = (limits[0] <= X) & (limits[1] >= X)
    n_kept = is_kept.sum(axis=0)
    highest = X.max(0, where=is_kept, initial=-np.inf)
    lowest = X.min(0, where=is_kept, initial=np.inf)
    counts = np.count_nonzero(X * is_kept, axis=0)
    is_centred = 2 * counts > n_kept
    # In units of their own size, squares neither overflow nor vanish.
    unit = np.ldexp(1.0, np.frexp(np.maximum(highest, -lowest))[1])
    X = X * is_kept / unit
    center = is_centred * X.sum(axis=0) / n_kept
    mean_square = ((X - center) ** 2).sum(axis=0, where=is_kept) / n_kept
    spread = np.where(
        is_centred, np.sqrt(mean_square), np.abs(X).sum(axis=0) / np.maximum(counts, 1)
    )
    spread[equal_up_to_rounding(lowest, highest, precision)] = 0
    scaled_square = np.divide(mean_square, spread**2, out=np.zeros_like(spread), where=spread > 0)
    return center * unit, spread * unit, scaled_square, limits


def scale(X: Any, scaling: dict[str, Any]) -> Any:
    """Return the scaled rows in float64."""
    center, gain, low, high = (scaling[name] for name in ("center", "gain", "low", "high"))
    X = _float64_copy(X, scaling["is_sparse"])
    if not scaling["is_sparse"]:
        X.clip(low, high, out=X)
        X -= center
        X *= gain
        return X
    if center.any():
        X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(center[None])
        X.sort_indices()
    X.data = X.data.clip((low - center)[X.indices], (high - center)[X.indices]) * gain[X.indices]
    return X
