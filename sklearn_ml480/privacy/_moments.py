"""Private means and variances: clip each value, add up, and add noise to the totals."""

from fractions import Fraction
from random import Random
from typing import NamedTuple

import numpy as np

from .._base.types import Array, Floats, Mask
from .._data.partitions import Partitions, summed_over
from ._bounds_search import off_centre, search_bounds
from ._clipping import clipped_columns, mostly_inside, shows_clipping
from ._mechanisms import GRID, Mechanism
from ._totals import HISTOGRAM_SENSITIVITY, SUM_SENSITIVITY, Totals, exact_totals, split_at_bounds

# The largest variance that values between 0 and 1 can have.
MAX_UNIT_VARIANCE = 0.25


class NoisyMoments(NamedTuple):
    """Private statistics of shape (groups, columns), and the scales of the noise on them."""

    counts: Floats
    mean: Floats
    mean_scale: Floats  # from the noise on the sum alone
    count_scale: float
    variance: Floats
    variance_scale: Floats
    clipped: Floats | None  # the rows below and above the bounds, stacked, if they were counted


class ColumnRelease(NamedTuple):
    """Each column's private moments, and how well its bounds suit it. All may be published."""

    moments: NoisyMoments
    mechanism: str
    bounds: tuple[Floats, Floats]
    found: Mask  # the bounds were given, or the search succeeded
    located: Mask  # the bounds were given, or hold most of the rows
    truncated: Mask  # the bounds were searched for, and clip more rows than noise explains
    too_wide: Mask  # the bounds were searched for, and may be far wider than the data


def private_column_moments(
    X: Array | Partitions,
    bounds: tuple[Floats, Floats] | None,
    mechanism: Mechanism,
    rng: Random,
    *,
    skip_missing: bool,
    with_variance: bool,
) -> ColumnRelease:
    """Release every column's moments, at the cost of ``mechanism`` for all of them together."""
    columns = np.arange(X.shape[1])
    mechanism = mechanism.share(Fraction(1, len(columns)))
    search = bounds is None
    centres, found = np.zeros(len(columns)), np.ones(len(columns), dtype=bool)
    if bounds is None:
        bounds, centres, found, mechanism = search_bounds(X, columns, mechanism, rng)

    # Integer totals are the same however the rows are partitioned.
    totals = summed_over(
        X, lambda rows: np.array(exact_totals(rows, columns, bounds, count_clipped=search))
    )
    moments = private_moments(
        Totals(*totals),
        bounds,
        mechanism,
        rng,
        counts=None if skip_missing else np.array(float(len(X))),
        with_variance=with_variance,
        count_clipped=search,
    )
    located, truncated, too_wide = found, ~found, ~found  # given bounds are taken on trust
    if moments.clipped is not None:
        clipped, counts = moments.clipped[:, 0], moments.counts[0]
        # A clipped row adds 1/2 to a sum, so a count has twice the sum's noise.
        scale = 2 * counts * moments.mean_scale[0] / (bounds[1] - bounds[0])
        located = mostly_inside(clipped, scale, counts, found)
        truncated = clipped_columns(clipped, scale, type(mechanism))
        too_wide = off_centre(moments.mean[0], centres, bounds)
    return ColumnRelease(moments, mechanism.name, bounds, found, located, truncated, too_wide)


def private_moments(
    totals: Totals,
    bounds: tuple[Floats, Floats],
    mechanism: Mechanism,
    rng: Random,
    *,
    counts: Floats | None,
    with_variance: bool,
    count_clipped: bool = False,
) -> NoisyMoments:
    """Release means, and variances if asked, at the cost of ``mechanism`` for each column.

    With ``u = (clip(x, low, high) - low) / width`` and n values::

        offset   = (sum(u - 1/2) + noise) / n
        mean     = low + width * (offset + 1/2)
        variance = width^2 * (((sum((2u - 1)^2 - 1/2) + noise) / n + 1/2) / 4 - offset^2)

    ``counts`` gives each group's n, which must be public or already private. With None it is
    released too. A column's cost goes to its sums, squares and counts in the ratio 2 : 2 : 1.
    Without ``with_variance``, the variance returned is the largest that the bounds allow.
    """
    parts = 2 + 2 * with_variance + (counts is None)
    sum_mechanism = mechanism.share(Fraction(2, parts))
    count_scale = 0.0
    if counts is None:
        count_mechanism = mechanism.share(Fraction(1, parts))
        # With one group, a replaced row can only turn a value into NaN, or back.
        sensitivity = HISTOGRAM_SENSITIVITY if len(totals.counts) > 1 else 1
        counts = count_mechanism.release(totals.counts, sensitivity, rng)
        count_scale = count_mechanism.scale(sensitivity)
    counts = np.maximum(np.broadcast_to(counts, totals.sums.shape), 1.0)

    if count_clipped:
        sums, clipped = _sums_and_clipped_counts(totals, sum_mechanism, rng)
    else:
        sums, clipped = sum_mechanism.release(totals.sums, SUM_SENSITIVITY, rng), None
    offset = sums / counts  # of the mean from the middle of the bounds, in widths
    scale = sum_mechanism.scale(SUM_SENSITIVITY) / counts

    variance = np.full_like(offset, MAX_UNIT_VARIANCE)
    variance_scale = scale * np.hypot(1 / 4, 2 * offset)  # the two sums' noise, to first order
    if with_variance:
        squares = sum_mechanism.release(totals.squares, SUM_SENSITIVITY, rng)
        second_moment = (squares / counts + 0.5) / 4
        # A variance below its own noise is unknown, and taking it as zero would blow up scales.
        floor = np.maximum(variance_scale, 1 / GRID)
        variance = np.minimum(np.maximum(second_moment - offset**2, floor), MAX_UNIT_VARIANCE)

    low, high = bounds
    width = high - low
    mean = low + width * (offset + 0.5)
    variance, variance_scale = width**2 * variance, width**2 * variance_scale
    return NoisyMoments(counts, mean, width * scale, count_scale, variance, variance_scale, clipped)


def _sums_and_clipped_counts(
    totals: Totals, mechanism: Mechanism, rng: Random
) -> tuple[Floats, Floats]:
    """Release the sums and the counts of clipped rows, for the cost of the sums alone."""
    parts = mechanism.release(split_at_bounds(totals), SUM_SENSITIVITY, rng)
    inside, clipped = parts[0], 2 * parts[1:]  # a clipped row adds 1/2 to its part
    shown = shows_clipping(clipped, 2 * mechanism.scale(SUM_SENSITIVITY), type(mechanism))
    # A count that noise can explain would only add its noise to the sum.
    below, above = np.where(shown, clipped, 0)
    return inside + (above - below) / 2, clipped
