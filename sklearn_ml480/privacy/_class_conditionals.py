"""The private parameters of naive Bayes: class counts, and each column's law within a class.

Noisy differences between the classes are then shrunk, which is post-processing and costs nothing.
"""

from fractions import Fraction
from random import Random
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Floats, Indices, Mask
from ._bounds_search import off_centre, search_bounds
from ._column_selection import select_columns
from ._counts import private_class_counts, private_histogram, shrunk_shares
from ._mechanisms import Mechanism
from ._moments import NoisyMoments, private_moments
from ._totals import HISTOGRAM_SENSITIVITY, exact_totals

# The class counts need this many rows, divided by their epsilon, to tell the commonest class.
ROWS_FOR_COUNTS = 80
# How far a class is expected to lie from the pooled value: a mean by this many standard
# deviations, and a variance or a category's share by this fraction of itself.
EXPECTED_DIFFERENCE = 0.5


class NaiveBayesRelease(NamedTuple):
    """The private model. The last six are for the numeric columns, and NaN for one not used."""

    class_counts: Floats
    class_shares: Floats
    category_log_prob: dict[int, Floats]
    mean: Floats
    variance: Floats
    bounds: tuple[Floats, Floats]
    used: Mask
    found: Mask
    too_wide: Mask


def private_naive_bayes(
    X: Array,
    y: Indices,
    n_classes: int,
    n_categories: dict[int, int],
    numeric: Indices,
    bounds: tuple[Floats, Floats] | None,
    mechanism: Mechanism,
    rng: Random,
    *,
    skip_missing: bool,
) -> NaiveBayesRelease:
    """Release p(c) and every p(x_j | c), at the cost of ``mechanism`` for all of them together."""
    # The class counts cost as much as one column, or up to a quarter of the whole on few rows.
    needed = ROWS_FOR_COUNTS / (len(X) * mechanism.pure_epsilon())
    count_share = max(Fraction(1, X.shape[1] + 1), min(needed, Fraction(1, 4)))
    for_counts = mechanism.share(count_share)
    per_column = mechanism.share((1 - count_share) / X.shape[1])

    counts = private_class_counts(y, n_classes, for_counts, rng)
    tables = {
        column: private_category_log_prob(X[:, column], size, y, n_classes, per_column, rng)
        for column, size in n_categories.items()
    }

    used = found = np.ones(len(numeric), dtype=bool)
    centres = np.zeros(len(numeric))
    if bounds is None:
        pooled = per_column.share(Fraction(max(len(numeric), 1)))
        used, per_column = select_columns(X, numeric, y, counts / counts.sum(), pooled, rng)
        # Classes differ in the bulk of a column, not its tails, so the search is offered only half.
        half = per_column.share(Fraction(1, 2))
        bounds, centres, found, unspent = search_bounds(X, numeric[used], half, rng)
        per_column = half + unspent
    moments = private_moments(
        exact_totals(X, numeric[used], bounds, y, n_classes),
        bounds,
        per_column,
        rng,
        counts=None if skip_missing else counts[:, None],
        with_variance=True,
    )
    count_scale = for_counts.scale(HISTOGRAM_SENSITIVITY)
    mean, variance = shrink_moments(moments, bounds, per_column, count_scale)
    too_wide = _scatter(off_centre(counts @ mean / counts.sum(), centres, bounds), used, False)
    mean, variance, low, high = (_scatter(each, used, np.nan) for each in (mean, variance, *bounds))
    shares, found = shrunk_shares(counts, for_counts), _scatter(found, used, False)
    return NaiveBayesRelease(
        counts, shares, tables, mean, variance, (low, high), used, found, too_wide
    )


def private_category_log_prob(
    values: Array, size: int, y: Indices, n_classes: int, mechanism: Mechanism, rng: Random
) -> Floats:
    """Return log p(category | class), from a noisy histogram of the pairs."""
    observed = ~np.isnan(values)
    cells = y[observed] * size + values[observed].astype(np.intp)
    counts = private_histogram(cells, n_classes * size, mechanism, rng).reshape(-1, size)
    count_scale = mechanism.scale(HISTOGRAM_SENSITIVITY)
    # Add-one smoothing, after raising each count to at least the scale of its noise.
    counts = np.maximum(counts, count_scale) + 1
    totals = counts.sum(axis=1, keepdims=True)
    scale = np.broadcast_to(count_scale / totals, counts.shape)
    shares = shrink_to_pooled(counts / totals, scale, totals, mechanism)
    return np.log(shares / shares.sum(axis=1, keepdims=True))


def _scatter(values: Array, used: Mask, fill: Any) -> Array:
    """Return the used columns' values in their places among all the columns."""
    out = np.full((*values.shape[:-1], len(used)), fill)
    out[..., used] = values
    return out


def shrink_to_pooled(
    estimates: Floats,
    scale: Floats,
    counts: Floats,
    mechanism: Mechanism,
    unit: Floats | None = None,
) -> Floats:
    """Return each class's posterior mean, under a normal prior around the pooled value.

    Arrays have a row for each class, and ``scale`` is that of each estimate's noise. The prior's
    deviation is ``EXPECTED_DIFFERENCE`` times ``unit``, or else times the pooled value.
    """
    weights = counts / counts.sum(axis=0)
    pooled = (weights * estimates).sum(axis=0)
    own = mechanism.variance * (scale / (pooled if unit is None else unit)) ** 2
    # A class's own noise is also in the pooled value.
    noise_variance = (1 - 2 * weights) * own + (weights**2 * own).sum(axis=0)
    return pooled + (estimates - pooled) / (1 + noise_variance / EXPECTED_DIFFERENCE**2)


def shrink_moments(
    moments: NoisyMoments, bounds: tuple[Floats, Floats], mechanism: Mechanism, count_scale: float
) -> tuple[Floats, Floats]:
    """Return the classes' shrunk means and variances.

    ``count_scale`` is the noise on the class counts, unless the moments have counts of their own.
    """
    counts, mean = moments.counts, np.clip(moments.mean, *bounds)
    weights = counts / counts.sum(axis=0)
    # A mean is a ratio, so the noise on its count moves it too.
    offset = (weights * mean).sum(axis=0) - np.mean(bounds, axis=0)
    scale = np.hypot(moments.mean_scale, offset * (moments.count_scale or count_scale) / counts)
    deviation = np.sqrt((weights * moments.variance).sum(axis=0))
    return (
        shrink_to_pooled(mean, scale, counts, mechanism, deviation),
        shrink_to_pooled(moments.variance, moments.variance_scale, counts, mechanism),
    )
