"""Tell placeholders such as -999, and stray huge cells, from the real tail of a column.

Cells beyond a column's limits take no part in a network's scaling, and are clipped to them.
Clipping merges values, so clipping to ``inlier_range`` would blur a heavy tail or a second cluster.
A placeholder must also be one of a few extreme values that a wide gap sets apart.
"""

from typing import Any

import numpy as np

from .._base.types import Array, Floats, Mask
from .outliers import OUTLIER_MADS, inlier_range
from .statistics import distinct_values

# The most distinct values that are cut off on one side of a column.
MAX_PLACEHOLDERS = 8
# The gap before them, as a ratio of distances from the median.
GAP_RATIO = 20
# A limit lies this many times as far from the median as the last value that is kept.
MARGIN = 2
# With this many distinct values, a repeated extreme can be a placeholder even if it is no outlier.
CONTINUOUS = 20
# Below this share of non-zero cells, a column is sparse and its zeros are never placeholders.
SPARSE_DENSITY = 0.25


@np.errstate(over="ignore", invalid="ignore")
def placeholder_limits(columns: Array) -> Floats:
    """Return the lower and the upper limits of each row of ``columns``, infinite if it has none."""
    limits = no_limits(len(columns))
    for j in np.flatnonzero(_may_have_placeholders(columns)):
        column = columns[j]
        is_sparse = np.count_nonzero(column) < SPARSE_DENSITY * len(column)
        limits[:, j] = _limits_around_zero(column) if is_sparse else placeholder_range(column)
    return limits


@np.errstate(over="ignore", invalid="ignore")
def sparse_placeholder_limits(X: Any) -> Floats:
    """Return ``placeholder_limits`` of sparse columns, given as CSC with no stored zeros."""
    limits, filled = no_limits(X.shape[1]), np.flatnonzero(np.diff(X.indptr))
    sizes, starts = np.abs(X.data), X.indptr[filled]
    spans = np.maximum.reduceat(sizes, starts) / np.minimum.reduceat(sizes, starts)
    for j in filled[spans > OUTLIER_MADS]:
        limits[:, j] = _limits_around_zero(X.data[X.indptr[j] : X.indptr[j + 1]])
    return limits


def no_limits(n_columns: int) -> Floats:
    """Return lower and upper limits that clip nothing."""
    return np.repeat([[-np.inf], [np.inf]], n_columns, axis=1)


def _may_have_placeholders(columns: Array) -> Mask:
    """Screen all the columns at once: ``placeholder_range`` can find nothing in the others."""
    ordered = np.sort(columns, axis=1).astype(np.float64, copy=False)
    ranks = (np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0).cumsum(axis=1)
    last, span = ranks[:, -1], ordered[:, -1] - ordered[:, 0]

    def value(rank: Array) -> Floats:
        return ordered[np.arange(len(ranks)), (ranks >= rank[:, None]).argmax(axis=1)]

    # The median absolute deviation is at least the distance to the nearer quartile.
    lower, median, upper = (value(last // 2 + side * ((last + 3) // 4)) for side in (-1, 0, 1))
    has_outlier = span > OUTLIER_MADS * np.minimum(median - lower, upper - median)
    inner_span = value(last - 1) - value(np.ones_like(last))
    has_gap = (last + 1 >= CONTINUOUS) & (2 * span > (1 + MARGIN) * inner_span)
    return (last > 1) & (has_outlier | has_gap)


def _limits_around_zero(column: Array) -> tuple[float, float]:
    stored = column[column != 0].astype(np.result_type(column, np.float32))
    return placeholder_range(np.concatenate([stored, -stored, np.zeros_like(stored[:1])]))


@np.errstate(over="ignore", invalid="ignore")
def placeholder_range(column: Array) -> tuple[float, float]:
    """Return the limits beyond which a cell of one column is a placeholder."""
    values = distinct_values(column)
    low, high = inlier_range(values)
    repeated = np.sum(column <= values[0]) > 1, np.sum(column >= values[-1]) > 1
    if len(values) >= CONTINUOUS:
        low, high = max(low, values[int(repeated[0])]), min(high, values[-1 - int(repeated[1])])
    median = values[(len(values) - 1) // 2]
    reach = np.abs(values[(low <= values) & (values <= high)] - median).max()
    below = _cut(median - values[values < low][::-1], reach, repeated[0])
    above = _cut(values[values > high] - median, reach, repeated[1])
    return median - below, median + above


def _cut(outliers: Floats, reach: float, last_is_repeated: bool) -> float:
    """Return one side's limit. All are distances from the median; ``reach`` is the inliers'."""
    previous = np.r_[reach, outliers][:-1]
    ratios = np.full(len(outliers), np.inf)
    ratios[-MAX_PLACEHOLDERS:] = GAP_RATIO
    if last_is_repeated:
        # Clipping the last value alone merges no values, so a small gap is enough.
        ratios[-1:] = MARGIN
    return MARGIN * previous[outliers > ratios * previous].min(initial=np.inf)
