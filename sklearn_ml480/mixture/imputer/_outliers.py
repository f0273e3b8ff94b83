"""Cells that would set a column's scale by themselves: slips, and placeholders such as -999."""

import numpy as np

from ..._base.types import Array, Floats, Mask
from ..._data.outliers import inlier_range, unexplained_outliers
from ..._data.placeholders import no_limits
from ..._data.weights import canonical_rows

# Cells far from the median are masked only if they are at most this share of their column, and
# make its standard deviation this many times as large. A real tail rarely does.
MAX_SHARE, INFLATION = 0.25, 3
# Fewer outliers than this are masked even if they are real: no component could be fitted to them.
MIN_CLUSTER_ROWS = 6


def outlier_limits(X: Floats, is_numeric: Mask) -> Floats:
    """Return the limits beyond which each column's cells are masked, as lows and then highs.

    Outliers whose rows also differ in other columns are a distant cluster, and are kept.
    """
    ranges, numerous = no_limits(X.shape[1]), []
    for j in np.flatnonzero(is_numeric).tolist():
        column = X[:, j]
        low, high = inlier_range(column)
        outside, inside = (column < low) | (column > high), (low <= column) & (column <= high)
        if outside.any() and _are_gross(column[outside], column[inside]):
            ranges[:, j] = low, high
            if outside.sum() >= MIN_CLUSTER_ROWS:
                numerous.append(j)
    if numerous:
        rows, weight = canonical_rows(X)
        slips = unexplained_outliers(X[rows], weight, numerous)
        ranges[:, [j for j in numerous if j not in slips]] = no_limits(1)
    return ranges


def mask_outliers(X: Array, ranges: Floats) -> Array:
    """Return X with NaN in place of the cells beyond the limits. Infinite limits spare the copy."""
    low, high = ranges
    if np.isinf(ranges).all():
        return X
    return np.where((low > X) | (high < X), np.nan, X)


def _are_gross(outliers: Floats, inliers: Floats) -> bool:
    cells = np.append(outliers, inliers)
    with np.errstate(over="ignore", invalid="ignore"):
        return len(outliers) <= MAX_SHARE * len(cells) and cells.std() > INFLATION * inliers.std()
