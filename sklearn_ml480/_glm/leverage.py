"""Rows of extreme leverage: those with a cell so far out that it sets its column's variance.

Standardising by that variance shrinks the other rows to a point, where a solver sees neither a
gradient nor a gain. Such a column is therefore standardised by its inliers. The objective stays
the same: only the solver's coordinates change.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._base.types import Array, Floats, Indices, Mask
from .._data.outliers import OUTLIER_MADS, inlier_range
from .._data.statistics import column_moments, densest_stretch, distinct_values

# Outliers matter once they make a column's standard deviation this many times its inliers'.
INFLATION = 30.0
# A method with no test of optimality, such as the perceptron, is misled from this ratio on.
MILD_INFLATION = 12.0
# A tight cluster holds an eighth of a column's distinct values, packed 1,000 times as densely
# as the whole. It is then taken for the inliers.
CLUSTER_PARTS, CLUSTER_GAP = 8, 1e3
# A sample of this many rows rules out most columns cheaply, this many columns at a time.
SCREENED_ROWS, SCREENED_COLUMNS = 256, 128
# Up to this many standard deviations out, a row's margin keeps half of its digits.
MAX_DISTANCE = 1e7


class Leverage(NamedTuple):
    """The columns that outliers dominate, with their inliers' moments.

    ``distance`` is how many of those deviations out each row's farthest outlying cell lies, or 0
    if it has none.
    """

    columns: Indices
    mean: Floats
    deviation: Floats
    distance: Floats


def find_leverage(
    X: Any, weight: Floats, deviation: Floats, inflation: float = INFLATION
) -> Leverage | None:
    """Return None unless outliers inflate a column's ``deviation``. X is an array or CSR."""
    threshold = deviation / inflation  # inliers must have a smaller deviation than this
    candidates = (_screen_sparse if sparse.issparse(X) else _screen_dense)(X, threshold)
    if not len(candidates):
        return None
    stored = sparse.csc_array(X[:, candidates]) if sparse.issparse(X) else None
    found, distance = [], np.zeros(X.shape[0])
    for k, j in enumerate(candidates):
        column = np.ascontiguousarray(X[:, j]) if stored is None else stored[:, [k]].toarray()[:, 0]
        low, high = _inlier_or_cluster_range(column)
        if (low, high) == (-np.inf, np.inf):
            continue
        is_inlier = (low <= column) & (column <= high)
        if not len(inliers := np.flatnonzero(is_inlier & (weight > 0))):
            continue
        (mean,), (spread,) = column_moments(column[:, None], inliers, weight[inliers])
        if 0 < spread < threshold[j]:
            found.append((j, mean, spread))
            distance = np.maximum(distance, ~is_inlier * np.abs(column - mean) / spread)
    if not found:
        return None
    columns, means, spreads = map(np.array, zip(*found, strict=True))
    return Leverage(columns, means, spreads, distance)


def _inlier_or_cluster_range(column: Array) -> tuple[float, float]:
    """Return ``inlier_range``, or the range of a far tighter cluster within it.

    Hampel's rule breaks down where half of the distinct values are outliers, as in a column of
    zeros and ones with two huge cells. The shortest run of an eighth of them does not.
    """
    low, high = inlier_range(values := distinct_values(column))
    values = values[(low <= values) & (values <= high)]
    if len(values) > 2:
        start, width = densest_stretch(values, max(1, len(values) // CLUSTER_PARTS))
        width *= CLUSTER_PARTS
        if CLUSTER_GAP * width < values[-1] - values[0]:
            return start - OUTLIER_MADS * width, start + OUTLIER_MADS * width
    return low, high


def _sample(X: Any) -> Any:
    return X[:: -(-X.shape[0] // SCREENED_ROWS)]


def _screen_dense(X: Any, threshold: Floats) -> Indices:
    """Return the columns whose inliers may have a deviation under ``threshold``."""
    sample = _sample(X).toarray() if sparse.issparse(X) else _sample(X)
    parts = [slice(j, j + SCREENED_COLUMNS) for j in range(0, len(threshold), SCREENED_COLUMNS)]
    is_crowded = np.concatenate([_is_crowded(sample[:, part], threshold[part]) for part in parts])
    return np.flatnonzero(is_crowded & (threshold > 0))


def _is_crowded(sample: Array, threshold: Floats) -> Mask:
    """Tell in which columns half of the distinct values lie close, or a part very close."""
    values = sample.T.astype(np.float64, order="C")
    values.sort()
    gaps = values[:, 1:] - values[:, :-1]

    def count(mask: Mask) -> NDArray[np.uint16]:
        return mask.sum(axis=1, dtype=np.uint16)

    # A gap times their number is the range that the values would have at that spacing.
    n_gaps = count(gaps > 0)
    threshold = threshold[:, None] / np.maximum(n_gaps, 1)[:, None]
    n_wide, n_loose = count(gaps > 4 * threshold), count(gaps >= threshold / INFLATION)
    return (2 * n_wide <= n_gaps) | (2 * CLUSTER_PARTS * (n_gaps - n_loose) > n_gaps)


def _screen_sparse(X: Any, threshold: Floats) -> Indices:
    """The inliers of a column that is mostly zero lie around zero, so its small entries tell."""
    sample, n_columns = _sample(X), X.shape[1]
    filled = np.flatnonzero(2 * np.bincount(sample.indices, minlength=n_columns) > sample.shape[0])
    candidates = (
        filled[_screen_dense(sample[:, filled], threshold[filled])] if len(filled) else filled
    )
    small = np.flatnonzero(np.abs(X.data) < 2 * threshold.max())
    small = X.indices[small[np.abs(X.data[small]) < 2 * threshold[X.indices[small]]]]
    if not len(small):
        return candidates
    n_small, n_stored = (np.bincount(each, minlength=n_columns) for each in (small, X.indices))
    return np.union1d(candidates, np.flatnonzero(5 * n_small > n_stored))


def centre_filled_columns(X: Any, centre: Floats) -> tuple[Any, Floats]:
    """Return CSR rows less ``centre`` in their mostly stored columns, and what was subtracted.

    Only those columns can have a large offset, and centring them at most doubles their entries.
    """
    shift = centre * (2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0])
    if not shift.any():
        return X, shift
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(shift[None]), shift
