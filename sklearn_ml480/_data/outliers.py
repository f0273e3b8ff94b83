"""Find a column's outliers, and whether the rest of their rows explains them.

``placeholders.py`` picks out the far values that belong to no tail, and ``compression.py`` moves
far values closer.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.types import Array, Floats, Indices, Mask
from .statistics import column_moments, distinct_values, equal_up_to_rounding

# Hampel's identifier at 13.5 standard deviations of a normal column: no real tail of that kind
# reaches it, and a typing slip or a placeholder such as -999 usually does.
OUTLIER_MADS = 20
# A z-score that chance does not give, even among thousands of columns.
Z_THRESHOLD = 5.0


def inlier_range(column: Array) -> tuple[float, float]:
    """Return the limits beyond which a cell is an outlier or a placeholder.

    This is Hampel's identifier, median ± ``OUTLIER_MADS`` median absolute deviations, taken over
    the distinct values. A placeholder therefore counts once, however many rows hold it, and
    weights and copies of rows change nothing. A side with no cell beyond it is infinite.
    """
    values = distinct_values(column)
    if len(values) < 3:
        return -np.inf, np.inf
    middle = (len(values) - 1) // 2
    with np.errstate(over="ignore"):
        deviations = np.abs(np.delete(values, middle) - values[middle])
        reach = OUTLIER_MADS * np.quantile(deviations, 0.5, method="lower")
        low, high = values[middle] - reach, values[middle] + reach
    return (low if values[0] < low else -np.inf), (high if values[-1] > high else np.inf)


def inlier_ranges(X: Array, index: Indices) -> Floats:
    """Return each column's ``inlier_range`` over ``X[index]``, as a row of lows, then highs."""
    return np.reshape([inlier_range(column[index]) for column in X.T], (-1, 2)).T


def inlier_moments(
    X: Array, index: Indices, weight: Floats, ranges: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return ``column_moments`` of the cells within ``inlier_ranges``, which may be given."""
    means, deviations = np.empty((2, X.shape[1]))
    for j, (low, high) in enumerate((inlier_ranges(X, index) if ranges is None else ranges).T):
        values = X[:, j][index]
        kept = np.flatnonzero((low <= values) & (values <= high))
        (means[j],), (deviations[j],) = column_moments(values[:, None], kept, weight[kept])
    return means, deviations


def largest_inliers(X: Any) -> Floats:
    """Return the size beyond which a CSR entry is an outlier: ``inlier_range`` around zero."""
    X.sum_duplicates()
    X.eliminate_zeros()
    order = np.lexsort([np.abs(X.data), X.indices])
    columns, sizes = X.indices[order], np.abs(X.data[order])
    is_new = (np.diff(columns, prepend=-1) != 0) | (np.diff(sizes, prepend=-1) != 0)
    filled, starts, counts = np.unique(columns[is_new], return_index=True, return_counts=True)
    limits, sizes = np.full(X.shape[1], np.inf), sizes[is_new]
    reach = OUTLIER_MADS * sizes[starts + (counts - 1) // 2]
    limits[filled] = np.where(sizes[starts + counts - 1] > reach, reach, np.inf)
    return limits


def unexplained_outliers(X: Floats, weight: Floats, columns: Iterable[int]) -> dict[int, Mask]:
    """Return the outliers of each listed column whose rows are like the rest in every other.

    They are typos or placeholders, as good as missing completely at random. A real extreme value
    shows in its causes or effects too. The rows of X are distinct, and may have gaps.
    """
    outliers = {}
    for j in columns:
        low, high = inlier_range(X[:, j])
        if (far := (X[:, j] < low) | (X[:, j] > high)).any():
            outliers[j] = far
    if not outliers:
        return outliers
    # Placeholders often come in the same rows, so one column's must not explain another's.
    observed, is_repeated = ~np.isnan(X), np.zeros(X.shape, bool)
    for j, far in outliers.items():
        is_repeated[far, j] = far.sum() > 1 and not np.ptp(X[far, j])

    def is_explained(j: int, far: Mask) -> bool:
        known = observed & ~is_repeated if is_repeated[:, j].any() else observed
        return bool(np.delete(_means_differ(X, weight, known, far), j).any())

    return {j: far for j, far in outliers.items() if not is_explained(j, far)}


@np.errstate(all="ignore")  # a column with no cell on one side compares as NaN
def _means_differ(X: Floats, weight: Floats, known: Mask, chosen: Mask) -> Mask:
    """Compare the chosen rows with the rest, by a z-test on each column's known cells."""
    own, rest = known & chosen[:, None], known & ~chosen[:, None]
    low = X.min(axis=0, where=rest, initial=np.inf)
    span = X.max(axis=0, where=rest, initial=-np.inf) - low
    shifted = X - low

    def mean(values: Floats, cells: Mask) -> Floats:
        return weight @ np.where(cells, values, 0) / (weight @ cells)

    a, b, n_own = mean(shifted, own), mean(shifted, rest), own.sum(axis=0)
    # Distinct rows are counted, since copies of an error are no further evidence about it.
    error = np.sqrt(mean((shifted - b) ** 2, rest) * (1 / n_own + 1 / rest.sum(axis=0)))
    # The mean of a few rows is far from normal: one of them may hold a rare value by chance.
    margin = Z_THRESHOLD * error + span / n_own
    return (np.abs(a - b) > margin) & ~equal_up_to_rounding(low + a, low + b)
