"""The map from a user's columns to a network's inputs: ``gain * asinh((x - center) / width)``.

It is nearly linear over the bulk of a column and logarithmic beyond, so an outlier or a heavy
tail neither swamps training nor squeezes the other rows together. The center is the median, so
a column that is mostly zeros stays so, and sparse rows stay sparse.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._base.blocks import BLOCK_CELLS, row_blocks

Vector = NDArray[np.float64]

# The width is this many times the deviation that this share of the non-zero deviations are within:
# for normal data, about two standard deviations.
WIDTH = 1.5
BULK = 0.8
# Unit variance would blow up the few non-zero values of a rare indicator.
MAX_GAIN = 3.0
# The most that one value counts for when a column is brought to unit mean square.
MAX_PULL = 4.0
# Sparse rows up to this wide are quicker as dense batches.
MAX_DENSE_COLUMNS = 1024


class Scaling(NamedTuple):
    """One value per column. A column that has never varied has gain 0, and is ignored."""

    center: Vector
    width: Vector
    gain: Vector

    def apply(self, X: Any) -> Any:
        """Return a block of rows scaled, in float64; as CSR if it is sparse and wide."""
        if not stays_sparse(X):
            return _squash(X.toarray() if sparse.issparse(X) else X, *self)
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        filled = np.flatnonzero(self.center)
        dense = _squash(X[:, filled].toarray(), *(part[filled] for part in self))
        stored = _squash(X.data, *(part[X.indices] for part in self))
        X.data = np.where(self.center[X.indices] == 0, stored, 0)
        starts = np.arange(X.shape[0] + 1) * len(filled)
        return X + sparse.csr_array((dense.ravel(), np.tile(filled, len(dense)), starts), X.shape)


def stays_sparse(X: Any) -> bool:
    """Tell whether batches of X reach the network as sparse tensors."""
    return sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS


def fit_scaling(X: Any, rows: NDArray[np.intp], earlier: Scaling | None = None) -> Scaling:
    """Return the scaling of ``X[rows]``.

    An ``earlier`` scaling is kept, except for columns that vary only now. Those keep their
    center, so the network's answers on the earlier rows do not move.
    """
    n_columns = X.shape[1]
    if earlier is None:
        center, width, gain = np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns)
    else:
        center, width, gain = (part.copy() for part in earlier)
    is_open = gain == 0
    if sparse.issparse(X):
        # Hollow columns are mostly zeros, so their stored entries say everything.
        counts = np.zeros(n_columns, np.intp)
        for block in row_blocks(len(rows), X.nnz // X.shape[0]):
            counts += np.bincount(X[rows[block]].indices, minlength=n_columns)
        hollow = np.flatnonzero(is_open & (center == 0) & (2 * counts < len(rows)))
        is_open[hollow] = False
        chunk = np.cumsum(counts[hollow]) // (4 * BLOCK_CELLS)
        for columns in np.split(hollow, np.flatnonzero(np.diff(chunk)) + 1):
            width[columns], gain[columns] = _hollow_spread(X[:, columns][rows])
    remaining = np.flatnonzero(is_open)
    for block in row_blocks(len(remaining), len(rows)):
        columns = remaining[block]
        values = X[:, columns][rows].toarray() if sparse.issparse(X) else X[np.ix_(rows, columns)]
        values = np.ascontiguousarray(values.T, np.float64)
        if earlier is None:
            center[columns] = np.quantile(values, 0.5, axis=1, method="lower")
        width[columns], gain[columns] = _dense_spread(values - center[columns, None])
    return Scaling(center, width, gain)


def _squash(x: NDArray[Any], center: Any, width: Any, gain: Any) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        z = np.subtract(x, center, dtype=np.float64)
        z /= width
    np.arcsinh(z.clip(-1e300, 1e300, out=z), out=z)
    z *= gain
    return z


def _dense_spread(deviations: NDArray[np.float64]) -> tuple[Vector, Vector]:
    """Return widths and gains from one row of deviations per column."""
    sizes = np.sort(np.abs(deviations), axis=1)
    n_zeros = (sizes == 0).sum(axis=1)
    last = sizes.shape[1] - 1
    place = np.minimum(n_zeros + _bulk_place(sizes.shape[1] - n_zeros), last)
    typical = sizes[np.arange(len(sizes)), place]
    width = np.where(typical > 0, WIDTH * typical, 1.0)
    return width, _gain(_power(sizes, width[:, None]).mean(axis=1))


def _hollow_spread(X: Any) -> tuple[Vector, Vector]:
    """Return what ``_dense_spread`` would for sparse columns whose center is zero."""
    X = sparse.csc_array(X, dtype=np.float64)
    X.sum_duplicates()
    X.eliminate_zeros()
    counts = np.diff(X.indptr)
    column = np.repeat(np.arange(X.shape[1]), counts)
    sizes = np.abs(X.data)
    sizes = sizes[np.lexsort([sizes, column])]
    width = np.ones(X.shape[1])
    width[counts > 0] = WIDTH * sizes[(X.indptr[:-1] + _bulk_place(counts))[counts > 0]]
    power = np.bincount(column, _power(sizes, width[column]), X.shape[1])
    return width, _gain(power / X.shape[0])


def _bulk_place(counts: NDArray[Any]) -> NDArray[np.intp]:
    return (BULK * (counts - 1)).astype(np.intp)


def _power(sizes: NDArray[np.float64], width: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.minimum(_squash(sizes, 0, width, 1), MAX_PULL) ** 2


def _gain(mean_square: NDArray[Any]) -> Vector:
    return (mean_square > 0) / np.maximum(np.sqrt(mean_square), 1 / MAX_GAIN)
