"""The variance of sampled Shapley values, widened so that 1.96 standard errors cover 95%.

Marginal contributions have heavy tails: a few background rows, in a few permutations, make most of
the error. A sample that misses those has both a large error and a small sample variance, so the
sample variance alone is too low.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from .._base.types import Array
from ._allocation import Allocation

# With this many permutations, a background row's own sample variance is reliable.
AMPLE_PERMUTATIONS = 8
# An outcome that did not occur in n draws can still have a probability of about this over n.
UNSEEN_DRAWS = 4
# Variances below this share of the largest are rounding.
ROUNDING = 1e-24


class ContributionMoments(NamedTuple):
    """Running moments of the contributions, by background row and then by player."""

    # The permutations seen so far.
    counts: Array
    means: Array
    # The sum of squared deviations from the mean.
    squares: Array
    # The sum of squared differences between a permutation's contribution and its reverse's.
    gaps: Array

    @classmethod
    def zeros(cls, n_rows: int, n_players: int) -> Self:
        return cls(np.zeros(n_rows), *np.zeros((3, n_rows, n_players)))


def permutation_variance(
    allocation: Allocation, moments: ContributionMoments, variance_ratio: Array
) -> Array:
    """Return the variance that comes from sampling the permutations.

    The direct estimate needs two permutations of a background row. But even one shows, by the gap
    between its two directions, how strong the row's interactions are, and the rows with several
    give the ratio of variance to gap. With few permutations, that ratio estimate is a floor.
    """
    counts, _, squares, gaps = moments
    variances = squares / np.where(counts > 1, counts * (1 - variance_ratio), np.inf)[:, None]
    weight, replicated = allocation.inclusion * allocation.weight**2, allocation.replication
    # A row with several permutations also stands for the rows that chance left with one.
    direct = (weight * (variance_ratio + (1 - replicated) / replicated)) @ variances
    varies = direct > ROUNDING * direct.max()
    if not varies.any():
        return direct
    variances = variances[:, varies]
    spreads = gaps[:, varies] / np.maximum(counts, 1)[:, None] + variances
    parts = (weight * variance_ratio)[:, None] * spreads
    factor = _student_factor(parts, np.maximum(counts, 1))
    if counts[counts > 0].min() >= AMPLE_PERMUTATIONS:
        direct[varies] *= factor
        return direct
    ratio = variances.sum(axis=0) / spreads[counts > 1].sum(axis=0)
    by_ratio = np.maximum(ratio, ratio.mean()) * parts.sum(axis=0)
    direct[varies] = factor * np.maximum(direct[varies], by_ratio)
    return allow_for_unseen(direct, counts.sum())


def background_variance(allocation: Allocation, means: Array) -> Array:
    """Return the variance of a systematic sample of the background, by successive differences."""
    steps = np.diff(means, axis=0) ** 2 / 2
    if not len(steps):
        return np.zeros(means.shape[1])
    weight = (1 - allocation.inclusion) * allocation.weight**2
    parts = weight[:, None] * (np.r_[steps[:1], steps] + np.r_[steps, steps[-1:]]) / 2
    variance = parts.sum(axis=0) * _student_factor(parts, np.full(len(parts), 1 / 3))
    return allow_for_unseen(variance, len(means))


def allow_for_unseen(variance: Array, n_draws: float) -> Array:
    """Add a share of the players' mean variance to each, for large draws that did not occur."""
    varies = variance > ROUNDING * variance.max()
    return variance + varies * variance.sum() / max(varies.sum(), 1) * UNSEEN_DRAWS / n_draws


def _student_factor(parts: Array, freedom: Array) -> Array:
    """Return (Student's quantile / the normal one)^2, at Satterthwaite's degrees of freedom.

    Two more are counted, since the estimate also draws on the other rows and players.
    """
    total = parts.sum(axis=0)
    shares = np.divide(parts, total, out=np.zeros(parts.shape), where=total > 0)
    degrees = 2 + 1 / np.maximum((1 / freedom) @ shares**2, 1e-9)
    return (stdtrit(degrees, 0.975) / ndtri(0.975)) ** 2
