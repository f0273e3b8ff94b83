"""The map from a user's columns to a network's inputs: ``gain * asinh((x - center) / width)``.

It is nearly linear over the bulk of a column and logarithmic beyond, so an outlier or a heavy
tail neither swamps training nor squeezes the other rows together. The center is the median, so
a column that is mostly zeros stays so, and sparse rows stay sparse. Placeholders such as -999
set neither the center nor the scale, and are first clipped to ``low`` and ``high``. A gap
takes no part in the scale either, and becomes 0.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.blocks import BLOCK_CELLS, row_blocks
from .._base.types import Array, Floats, Indices
from .._data.placeholders import (
    SPARSE_DENSITY,
    no_limits,
    placeholder_limits,
    sparse_placeholder_limits,
)
from .._data.residues import without_residues
from .._data.statistics import equal_up_to_rounding

# A column's width is WIDTH times the BULK quantile of its non-zero absolute deviations from the
# center. For normal data that is about two standard deviations.
WIDTH, BULK = 1.5, 0.8
# The gain brings a column to unit mean square, in which no value counts as more than MAX_VALUE.
# It stops at MAX_GAIN, or it would blow up the few non-zero values of a rare indicator.
MAX_VALUE, MAX_GAIN = 4.0, 3.0
# Sparse rows up to this wide are quicker as dense batches.
MAX_DENSE_COLUMNS = 1024


class Scaling(NamedTuple):
    """One value per column. A column that has never varied has gain 0, and is ignored."""

    center: Floats
    width: Floats
    gain: Floats
    low: Floats
    high: Floats

    def apply(self, X: Any) -> Any:
        """Return a block of rows scaled, in float64; as CSR if it is sparse and wide."""
        if not stays_sparse(X):
            return _asinh_transform(X.toarray() if sparse.issparse(X) else X, *self)
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        # Only the columns whose center is not zero fill in.
        shifted = np.flatnonzero(self.center)
        dense = _asinh_transform(X[:, shifted].toarray(), *(part[shifted] for part in self))
        stored = _asinh_transform(X.data, *(part[X.indices] for part in self))
        X.data = np.where(self.center[X.indices] == 0, stored, 0)
        starts = np.arange(X.shape[0] + 1) * len(shifted)
        return X + sparse.csr_array((dense.ravel(), np.tile(shifted, len(dense)), starts), X.shape)


def stays_sparse(X: Any) -> bool:
    """Tell whether batches of X reach the network as sparse tensors."""
    return sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS


def fit_scaling(X: Any, rows: Indices, earlier: Scaling | None = None) -> Scaling:
    """Return the scaling of ``X[rows]``.

    An ``earlier`` scaling is kept, except for columns that vary only now. Those keep their
    center, unless it was a placeholder, so that predictions for the earlier rows do not change.
    """
    n_columns = X.shape[1]
    unscaled = np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns), *no_limits(n_columns)
    parts = np.array(earlier or unscaled)
    scaling = Scaling(*parts)
    needs_scale = scaling.gain == 0
    if sparse.issparse(X):
        # A column that is mostly zeros has center 0, and is scaled from its stored entries alone.
        counts = np.zeros(n_columns, np.intp)
        for block in row_blocks(len(rows), X.nnz // X.shape[0]):
            counts += np.bincount(X[rows[block]].indices, minlength=n_columns)
        is_mostly_zero = (scaling.center == 0) & (counts < SPARSE_DENSITY * len(rows))
        mostly_zero = np.flatnonzero(needs_scale & is_mostly_zero)
        needs_scale[mostly_zero] = False
        chunk = np.cumsum(counts[mostly_zero]) // (4 * BLOCK_CELLS)
        for columns in np.split(mostly_zero, np.flatnonzero(np.diff(chunk)) + 1):
            parts[:, columns] = _sparse_scaling(without_residues(X[:, columns][rows]))
    remaining = np.flatnonzero(needs_scale)
    for block in row_blocks(len(remaining), len(rows)):
        columns = remaining[block]
        values = X[:, columns][rows].toarray() if sparse.issparse(X) else X[np.ix_(rows, columns)]
        center = None if earlier is None else earlier.center[columns]
        parts[:, columns] = _dense_scaling(np.ascontiguousarray(without_residues(values).T), center)
    return Scaling(*(part.copy() for part in parts))


def _asinh_transform(
    x: Array, center: Any, width: Any, gain: Any, low: Any = -np.inf, high: Any = np.inf
) -> Floats:
    z = np.maximum(x, low, dtype=np.float64)
    np.minimum(z, high, out=z)
    with np.errstate(over="ignore"):
        z -= center
        z /= width
    np.arcsinh(z.clip(-1e300, 1e300, out=z), out=z)
    z *= gain
    z[np.isnan(z)] = 0
    return z


def _dense_scaling(values: Array, center: Floats | None) -> Scaling:
    """Return the scaling of the columns in ``values.T``, around ``center`` if it is given."""
    columns, dtype = np.arange(len(values)), values.dtype
    # A given center is the one value that the column has had so far, so it is judged with these.
    earlier = [] if center is None else [center.astype(np.result_type(dtype, np.float32))] * 2
    if (is_empty := np.isnan(values).all(axis=1, keepdims=True)).any():
        values = np.where(is_empty, earlier[0][:, None] if earlier else 0, values)
    low, high = placeholder_limits(np.column_stack([_gaps_as_median(values), *earlier]))
    is_kept = (low[:, None] <= values) & (values <= high[:, None])
    n_kept = is_kept.sum(axis=1)
    values = np.where(is_kept, values.astype(np.float64, copy=False), np.nan)  # NaN sorts last.
    median = np.sort(values, axis=1)[columns, (n_kept - 1) // 2]
    center = (
        median if center is None else np.where(center.clip(low, high) == center, center, median)
    )
    deviations = np.abs(values - center[:, None])
    deviations[equal_up_to_rounding(center[:, None], values, dtype)] = 0
    deviations.sort(axis=1)
    n_zeros = (deviations == 0).sum(axis=1)
    typical = deviations[columns, np.minimum(n_zeros + _bulk_rank(n_kept - n_zeros), n_kept - 1)]
    width = np.where(typical > 0, WIDTH * typical, 1.0)
    gain = _gain(np.nansum(_capped_squares(deviations, width[:, None]), axis=1) / n_kept)
    return Scaling(center, width, gain, low, high)


def _gaps_as_median(values: Array) -> Array:
    is_gap = np.isnan(values)
    if not is_gap.any():
        return values
    middle = ((~is_gap).sum(axis=1, keepdims=True) - 1) // 2
    return np.where(is_gap, np.take_along_axis(np.sort(values, axis=1), middle, axis=1), values)


def _sparse_scaling(X: Any) -> Scaling:
    """Return what ``_dense_scaling`` would for sparse columns whose center is zero."""
    X = sparse.csc_array(X, dtype=np.float64)
    X.sum_duplicates()
    X.data[np.isnan(X.data)] = 0
    X.eliminate_zeros()
    (n_rows, n_columns), (low, high) = X.shape, sparse_placeholder_limits(X)
    column, deviations = np.repeat(np.arange(n_columns), np.diff(X.indptr)), np.abs(X.data)
    order = np.lexsort([deviations, column])
    order = order[(deviations <= high[column])[order]]
    column, deviations = column[order], deviations[order]
    counts = np.bincount(column, minlength=n_columns)
    width = np.ones(n_columns)
    bulk = counts.cumsum() - counts + _bulk_rank(counts)
    width[counts > 0] = WIDTH * deviations[bulk[counts > 0]]
    sum_of_squares = np.bincount(column, _capped_squares(deviations, width[column]), n_columns)
    n_kept = n_rows - np.diff(X.indptr) + counts
    return Scaling(np.zeros(n_columns), width, _gain(sum_of_squares / n_kept), low, high)


def _bulk_rank(counts: Array) -> Indices:
    """Return the position of the BULK quantile among so many sorted values."""
    return (BULK * (counts - 1)).astype(np.intp)


def _capped_squares(deviations: Floats, width: Floats) -> Floats:
    return np.minimum(_asinh_transform(deviations, 0, width, 1), MAX_VALUE) ** 2


def _gain(mean_square: Array) -> Floats:
    return (mean_square > 0) / np.maximum(np.sqrt(mean_square), 1 / MAX_GAIN)
