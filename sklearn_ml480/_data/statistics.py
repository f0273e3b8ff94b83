"""Statistics of columns that neither offsets nor rounding noise can spoil."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices, Mask

# A sum of a few hundred terms is off by about this many units in the last place.
ROUNDING_ULPS = 16
# A cumulative weight this close to a quantile's level reaches it, so rounding settles no tie.
TIE_MARGIN = 1e-12


def equal_up_to_rounding(a: ArrayLike, b: ArrayLike, dtype: Any = np.float64) -> Any:
    """Return where two values differ only as ``0.3`` and ``0.1 + 0.2`` do.

    ``dtype`` is that of the user's table. A difference of 1 or more is never rounding, so long
    identifiers and timestamps stay distinct.
    """
    precision = np.finfo(dtype if np.dtype(dtype).kind == "f" else np.float64).eps
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    with np.errstate(over="ignore"):
        difference = np.abs(a - b)
    return (difference <= ROUNDING_ULPS * float(precision) * np.abs(a)) & (difference < 1)


def distinct_values(column: Array) -> Floats:
    """Return a column's sorted values, without NaN or any that repeats one up to rounding."""
    values = np.unique(column[column == column]).astype(np.float64)
    return values[_is_new(values, column.dtype)]


def distinct_values_by_column(X: Floats) -> list[Floats]:
    """Return each column's ``distinct_values``, with one sort for all."""
    ordered = np.sort(X.T, axis=1)
    return [column[new] for column, new in zip(ordered, _is_new(ordered, X.dtype), strict=True)]


def _is_new(ordered: Floats, dtype: Any) -> Mask:
    is_new = ordered == ordered
    is_new[..., 1:] &= ~equal_up_to_rounding(ordered[..., :-1], ordered[..., 1:], dtype)
    return is_new


def densest_stretch(values: Floats, n_gaps: int) -> tuple[float, float]:
    """Return the start and the width of the shortest run of sorted values that spans ``n_gaps``."""
    widths = values[n_gaps:] - values[:-n_gaps]
    first = widths.argmin()
    return values[first], widths[first]


def weighted_quantile(values: Floats, weight: Floats, levels: Any) -> Any:
    """Return the least value with a share ``levels`` of the weight at or below it.

    A vector of values takes any number of levels. A matrix takes one, and has a weight for each
    column and a quantile for each row.
    """
    order = values.argsort()
    below = weight[order].cumsum(axis=-1)
    wanted = levels * below[..., -1] * (1 - TIE_MARGIN)
    if values.ndim == 1:
        return values[order[np.minimum(below.searchsorted(wanted), len(values) - 1)]]
    rows = np.arange(len(values))
    return values[rows, order[rows, (below >= wanted[:, None]).argmax(axis=1)]]


def weighted_median(values: Floats, weight: Floats) -> float:
    """Return ``np.median`` of the values repeated by their weights, which are positive."""
    # If the weight splits evenly, these are the values on the two sides of the split.
    lower, upper = weighted_quantile(values, weight, np.array([0.5, 0.5 + TIE_MARGIN]))
    return lower / 2 + upper / 2


def column_moments(X: Array, index: Indices, weight: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted mean and standard deviation over the rows ``X[index]``.

    Sums run in float64 around the first row, so an offset costs no accuracy. A column that is
    constant up to rounding has a deviation of exactly zero.
    """
    share = weight / weight.sum()
    origin = X[index[0]].astype(np.float64)
    blocks = list(row_blocks(len(index), X.shape[1]))
    shift, farthest = np.zeros((2, X.shape[1]))
    for rows in blocks:
        gaps = X[index[rows]] - origin
        shift += share[rows] @ gaps
        farthest = np.maximum(farthest, np.abs(gaps, out=gaps).max(axis=0))
    variance = sum(share[rows] @ (X[index[rows]] - origin - shift) ** 2 for rows in blocks)
    varies = ~equal_up_to_rounding(origin, origin + farthest, X.dtype)
    deviation = np.where(varies, np.sqrt(variance), 0.0)
    # Squares may have underflowed in these columns, so they are read again in a smaller unit.
    if len(tiny := np.flatnonzero(varies & (deviation < 2.0**-450))):
        unit, squares = 2.0**-900, np.zeros(len(tiny))
        for rows in blocks:
            gaps = X[np.ix_(index[rows], tiny)] - origin[tiny] - shift[tiny]
            squares += np.square(np.sqrt(share[rows, None]) / unit * gaps).sum(axis=0)
        deviation[tiny] = unit * np.sqrt(squares)
    return origin + shift, deviation


class ColumnSummary(NamedTuple):
    """Moments of each column's observed cells, for a table that is read one part at a time."""

    low: Floats
    high: Floats
    mass: Floats  # the cells' total weight
    offset: Floats  # the mean less ``low``, so that a large value costs it no digits
    square: Floats  # the weighted sum of squared deviations

    def moments(self, dtype: Any = np.float64) -> tuple[Floats, Floats]:
        """Return what ``column_moments`` does. ``dtype`` is that of the user's table."""
        is_constant = equal_up_to_rounding(self.low, self.high, dtype)
        return self.low + self.offset, np.where(is_constant, 0, np.sqrt(self.square / self.mass))


@np.errstate(all="ignore")  # empty columns and extreme values show in the result
def merge_summaries(parts: Iterable[ColumnSummary]) -> ColumnSummary:
    """Return the summary of all the rows from those of their parts."""
    lows, highs, masses, offsets, squares = np.array(list(parts)).swapaxes(0, 1)
    low, high, mass = lows.min(axis=0), highs.max(axis=0), masses.sum(axis=0)
    offsets = np.where(masses > 0, offsets + (lows - low), 0)
    offset = np.where(mass > 0, (masses * offsets).sum(axis=0) / mass, 0)
    square = (squares + masses * (offsets - offset) ** 2).sum(axis=0)
    return ColumnSummary(low, high, mass, offset, square)


def local_scales(levels: list[Floats], deviations: Floats) -> tuple[Floats, Floats]:
    """Return each column's scale, and the smallest gap between two of its ``distinct_values``.

    The scale is the standard deviation, or less if the values crowd together: the range that the
    column would span if all of it were as dense as its densest stretch. That does not grow when
    tight clusters move apart. The scale is at least the gap, for the sake of rare indicators.
    """
    scales, gaps = deviations.copy(), np.zeros(len(levels))
    for j, values in enumerate(levels):
        if len(values) > 1:
            # A stretch is 2% of the values, at least 8 of them, and at most a quarter.
            window = max(1, min(len(values) // 4, max(8, len(values) // 50)))
            densest = densest_stretch(values, window)[1] * len(values) / window
            # A finer gap than this would make squares overflow.
            gaps[j] = max(densest_stretch(values, 1)[1], 1e-50 * deviations[j])
            scales[j] = max(min(scales[j], densest), gaps[j])
    varying = scales > 0
    scales[~varying] = np.median(scales[varying]) if varying.any() else 1.0
    return scales, gaps
