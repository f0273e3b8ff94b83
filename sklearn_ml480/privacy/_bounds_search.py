"""Find bounds privately: a centre for each column, and how far its rows reach on either side.

The centre is a median drawn by the exponential mechanism. Its candidates are floats cut to their
leading bits, so it needs no range. From there the sparse vector technique steps outwards until few
rows lie ahead, as in Durfee's "Unbounded Differentially Private Quantile and Maximum Estimation"
(2023).
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices, Mask
from .._data.partitions import Partitions, summed_over
from .._data.statistics import equal_up_to_rounding
from ._mechanisms import Mechanism
from ._samplers import bernoulli_exp, geometric

# Candidates for the centre are 0 and 2^-128 to 2^128 in size, so 9 bits give sign and exponent.
SMALLEST_CENTRE, LARGEST_CENTRE, EXPONENT_BITS = 2.0**-128, 2.0**128, 9
# The centre falls outside the data with probability at most 2^-SAFETY_BITS, and far less unless
# the data are as narrow as the centre's last bit.
SAFETY_BITS = 10
# The centre's bits of mantissa. With fewer than MIN_BITS it is left at zero. It gets up to an
# eighth of the cost to reach ALL_BITS, and more only to reach ENOUGH_BITS.
MIN_BITS, ENOUGH_BITS, ALL_BITS = 3, 28, 52
# With more rows than this, the centre gets at least an eighth of the cost, so that its median
# needs only a small sample of the rows.
LONG_TABLE = 2**16
# The most cells that one pass over a Dask table brings back for the centres.
GATHERED_CELLS = 2**24

# The radii tried are 2^-64 ... 1, 1.25, 1.5, 1.75, 2, 2.5 ... 2^64: two bits of mantissa.
RADIUS_SHIFT = 50
FIRST_RADIUS, LAST_RADIUS = (np.array([2.0**-64, 2.0**64]).view(np.int64) >> RADIUS_SHIFT).tolist()
RADII = (np.arange(FIRST_RADIUS, LAST_RADIUS + 1) << RADIUS_SHIFT).view(np.float64)

# The radii's part of the cost that the centre leaves. In a long tail, bias outweighs noise.
RADIUS_SHARE = Fraction(7, 10)
# The threshold, in scales of its own noise. A lower one would reach further into a tail, but noise
# would more often run a search past the data: with 7, tenfold less than once in 100,000 searches.
THRESHOLD_SCALES = 7
# Both count the rows above the threshold, in scales of a step's noise. A side with fewer than
# SCALES_TO_START gets no radius, since noise alone would stop one of its some e^6 steps. A table
# with fewer than SCALES_NEEDED is not searched at all.
SCALES_TO_START, SCALES_NEEDED = 6, 12
# From this many rows, divided by epsilon, each side gets a radius of its own. Two searches are
# noisier than one, and on fewer rows would often miss a distant group of 2% of the rows.
ROWS_FOR_TWO_SIDES = 2000
# A radius is widened by this factor, to take in some of the rows that it left out.
PADDING = 1.125
# A side with too few rows for a search gets this part of the other's radius.
SHORT_SIDE = 1 / 32
# Used where the search fails. It suits indicators and columns scaled to about 1.
FALLBACK_RADIUS = 1.0
# A mean beyond this share of the radius shows that the centre missed the data. Such values lie at
# 4/5 of the radius or more; the rest allows for one extra step, and for the noise on the mean.
OFF_CENTRE = 0.6


class FoundBounds(NamedTuple):
    """The outcome of a search for bounds."""

    bounds: tuple[Floats, Floats]
    centres: Floats
    found: Mask  # elsewhere the bounds are FALLBACK_RADIUS either side of the centre
    unspent: Mechanism


def search_bounds(
    X: Array | Partitions, columns: Indices, mechanism: Mechanism, rng: Random
) -> FoundBounds:
    """Find each column's bounds with a part of the cost of ``mechanism``, which is for one column.

    A step that too few rows would support is left out, and costs nothing.
    """
    centres, mechanism = _private_centres(X, columns, mechanism, rng)
    radii = np.zeros((2, len(columns)))
    if _supports_radius(len(X), mechanism):
        epsilon = mechanism.share(RADIUS_SHARE).pure_epsilon()
        beyond = summed_over(X, lambda part: count_beyond(part, columns, centres))
        if len(X) * epsilon < ROWS_FOR_TWO_SIDES:
            beyond = beyond.sum(axis=1, keepdims=True)
        radii[:] = np.transpose([private_radii(sides, epsilon, rng) for sides in beyond.tolist()])
        mechanism = mechanism.share(1 - RADIUS_SHARE)
    # This reads private figures only. A spread of mere rounding must not become a column's scale.
    longer = radii.max(axis=0)
    found = ~equal_up_to_rounding(centres, centres + longer, getattr(X, "dtype", np.float64))
    radii = np.where(found, PADDING * np.maximum(radii, SHORT_SIDE * longer), FALLBACK_RADIUS)
    below, above = np.maximum(radii, np.spacing(np.abs(centres)))
    return FoundBounds((centres - below, centres + above), centres, found, mechanism)


def off_centre(mean: Floats, centres: Floats, bounds: tuple[Floats, Floats]) -> Mask:
    """Say, from private means alone, where found bounds may be far wider than the data."""
    radius = np.maximum(centres - bounds[0], bounds[1] - centres) / PADDING
    return np.abs(mean - centres) > OFF_CENTRE * radius


def _supports_radius(n_rows: int, mechanism: Mechanism) -> bool:
    step_epsilon, threshold = plan_search(1, mechanism.share(RADIUS_SHARE).pure_epsilon())
    return (n_rows - threshold) * step_epsilon >= SCALES_NEEDED


def _private_centres(
    X: Array | Partitions, columns: Indices, mechanism: Mechanism, rng: Random
) -> tuple[Floats, Mechanism]:
    """Return each column's private median, or 0 on too few rows, and the cost left unspent."""
    bits, least = 0, 8 if len(X) > LONG_TABLE else 1
    for part in (Fraction(k, 64) for k in range(least, 64)):
        if not _supports_radius(len(X), mechanism.share(1 - part)):
            break
        share, epsilon = part, mechanism.share(part).pure_epsilon()
        n_rows, bits = plan_median(len(X), epsilon)
        if bits >= (ALL_BITS if share <= Fraction(1, 8) else ENOUGH_BITS):
            break
    if bits < MIN_BITS:
        return np.zeros(len(columns)), mechanism
    # Rows at fixed positions would all change when one person moves in a sorted table.
    rows = np.array(rng.sample(range(len(X)), n_rows))
    weights = depth_weights(n_rows, epsilon)
    samples = _sampled_columns(X, rows, columns)
    centres = np.array([private_median(values, weights, bits, rng) for values in samples])
    return centres, mechanism.share(1 - share)


def _sampled_columns(X: Array | Partitions, rows: Indices, columns: Indices) -> Iterator[Array]:
    """Yield each column's values in some rows."""
    if isinstance(X, Partitions):
        for batch in gen_batches(len(columns), max(1, GATHERED_CELLS // len(rows))):
            yield from X.take(rows, columns[batch]).T
    else:
        yield from (X[rows, j] for j in columns)


def plan_median(n_rows: int, epsilon: Fraction) -> tuple[int, int]:
    """Return how many rows the median needs, and how many bits of mantissa they support."""
    # The median of n rows outweighs a candidate outside the data by growth^(n / 2), which must
    # make up for the number of candidates.
    bits_per_row = math.log1p(_growth(epsilon) - 1) / math.log(2) / 2
    overhead = EXPONENT_BITS + SAFETY_BITS
    # A few hundred rows, where there are that many, also put the centre near the middle.
    n_rows = min(n_rows, max(256, math.ceil((ALL_BITS + 1 + overhead) / bits_per_row)))
    return n_rows, min(ALL_BITS, math.floor(n_rows * bits_per_row) - overhead)


def _growth(epsilon: Fraction) -> Fraction:
    """Return the first terms of the series of exp(epsilon / 2), which fall short of it."""
    half = min(epsilon / 2, Fraction(10))  # more would only make the weights longer
    return 1 + half + half**2 / 2 + half**3 / 6


def depth_weights(n_rows: int, epsilon: Fraction) -> list[int]:
    """Return integer weights for depths 0 to n_rows that grow by at most exp(epsilon / 2) each."""
    growth = math.floor(_growth(epsilon) * 2**64)
    return list(accumulate(range(n_rows), lambda weight, _: weight * growth >> 64, initial=2**64))


def private_median(values: Array, weights: list[int], bits: int, rng: Random) -> float:
    """Draw a float with ``bits`` bits of mantissa by the exponential mechanism, exactly.

    A candidate's depth is the smaller of the counts of values at or below it and at or above it.
    NaN counts as zero, so that the depth of the median does not depend on what is missing.
    """
    shift = ALL_BITS - bits
    values = np.nan_to_num(values.astype(np.float64))
    # The bit patterns of positive floats are in the order of the floats. Key 0 stands for zero.
    zero, limit = (np.array([SMALLEST_CENTRE, LARGEST_CENTRE]).view(np.int64) >> shift).tolist()
    nearest = (np.minimum(np.abs(values), LARGEST_CENTRE).view(np.int64) + 2**shift // 2) >> shift
    keys = np.sort(np.maximum(nearest - zero, 0) * np.where(values < 0, -1, 1))

    # The candidates of depth k or more form nested ranges, from the k-th smallest key to the k-th
    # largest. Pick a range by its size times the weight that depth k adds, then a key uniformly in
    # it: each key's total is its own weight.
    firsts, lasts = np.append(zero - limit, keys), np.append(limit - zero, keys[::-1])
    sizes = (lasts - firsts + 1)[firsts <= lasts].tolist()
    steps = zip(sizes, weights, [0, *weights], strict=False)
    mass = list(accumulate(size * (new - old) for size, new, old in steps))
    depth = bisect_right(mass, rng.randrange(mass[-1]))
    key = rng.randint(int(firsts[depth]), int(lasts[depth]))
    size = np.int64((abs(key) + zero) << shift).view(np.float64)
    return math.copysign(size, key) if key else 0.0


def count_beyond(X: Array, columns: Indices, centres: Floats) -> NDArray[np.int64]:
    """Return how many values lie further out, by column, side (below, above) and each of RADII."""
    size = len(RADII) + 1
    histogram = np.zeros(len(columns) * 2 * size, dtype=np.int64)
    for rows in row_blocks(*X.shape):
        offsets = X[rows][:, columns] - centres
        starts = (2 * np.arange(len(columns)) + (offsets > 0)) * size
        distances = np.fmax(np.abs(offsets), 0.0)  # NaN becomes 0
        # A float's leading bits give its place among RADII, with no search.
        last_exceeded = (distances.view(np.int64) - 1) >> RADIUS_SHIFT
        cells = np.clip(last_exceeded - FIRST_RADIUS + 1, 0, size - 1) + starts
        np.add.at(histogram, cells.ravel(order="K"), 1)
    return np.cumsum(histogram.reshape(-1, 2, size)[..., :0:-1], axis=2)[..., ::-1]


def plan_search(n_sides: int, epsilon: Fraction) -> tuple[Fraction, int]:
    """Return the epsilon of a step's noise, and the threshold, whose noise has twice that epsilon.

    A replaced row lowers the counts of at most one side, so only one threshold's noise is paid for.
    """
    step_epsilon = epsilon / (2 + n_sides)
    return step_epsilon, THRESHOLD_SCALES // (2 * step_epsilon)


def private_radii(sides: list[list[int]], epsilon: Fraction, rng: Random) -> list[float]:
    """Return a radius for each side's counts, at a cost of ``epsilon`` for all of them."""
    return [_sparse_vector(beyond, *plan_search(len(sides), epsilon), rng) for beyond in sides]


def _sparse_vector(beyond: list[int], epsilon: Fraction, threshold: int, rng: Random) -> float:
    """Return the radius at which the search stops: 0 if that is at once, or never."""
    noisy_threshold = threshold - geometric(1 / (2 * epsilon), rng)
    for step, count in enumerate(beyond):
        margin = 0 if step else SCALES_TO_START // epsilon
        excess = max(count - margin - noisy_threshold, 0)
        # This is the chance that the count's own noise, which is one-sided, covers the excess.
        if bernoulli_exp(excess * epsilon.numerator, epsilon.denominator, rng):
            return RADII[step] if step else 0.0
    return 0.0
