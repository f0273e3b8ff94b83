"""Private feature selection for the classifiers, when the budget cannot cover every column."""

from fractions import Fraction
from random import Random

import numpy as np

from .._base.types import Array, Floats, Indices, Mask
from ._mechanisms import Mechanism
from ._samplers import bernoulli_exp

# A column needs this many rows, divided by its epsilon, for its bounds and its classes' moments.
ROWS_PER_COLUMN = 400
# The part of the cost that chooses the columns. Most is kept for fitting them.
SELECTION_SHARE = Fraction(1, 5)
# Scores are integers, in units of 1 / SCORE_GRID of a row.
SCORE_GRID = 2**16


def select_columns(
    X: Array,
    columns: Indices,
    groups: Indices,
    shares: Floats,
    mechanism: Mechanism,
    rng: Random,
    rows_per_column: int = ROWS_PER_COLUMN,
) -> tuple[Mask, Mechanism]:
    """Return which of ``columns`` to fit, and the mechanism for each, out of the cost for all.

    ``shares`` are the classes' shares of the rows, and must already be private.
    """

    def affordable(mechanism: Mechanism) -> int:
        """Return the most columns that get rows_per_column / epsilon rows each, and at least 1."""
        for size in range(len(columns), 1, -1):
            if len(X) * mechanism.share(Fraction(1, size)).pure_epsilon() >= rows_per_column:
                return size
        return 1

    if affordable(mechanism) >= len(columns):
        return np.ones(len(columns), dtype=bool), mechanism.share(Fraction(1, max(len(columns), 1)))
    size = affordable(mechanism.share(1 - SELECTION_SHARE))
    epsilon = mechanism.share(SELECTION_SHARE / size).pure_epsilon()
    scores = [ks_statistic(X[:, column], groups, shares) for column in columns]
    chosen = np.zeros(len(columns), dtype=bool)
    for _ in range(size):
        left = np.flatnonzero(~chosen)
        chosen[left[exponential_mechanism([scores[j] for j in left], epsilon, rng)]] = True
    return chosen, mechanism.share((1 - SELECTION_SHARE) / size)


def ks_statistic(values: Array, groups: Indices, shares: Floats) -> int:
    """Return the most by which a class's rows below a threshold differ from its share of them.

    This is a Kolmogorov-Smirnov statistic, so it needs no bounds. For each class and threshold a
    row adds 1 - share, -share or 0, so a replaced row moves it by at most one row.
    """
    order = np.argsort(values)[: np.count_nonzero(values == values)]  # NaN sorts last
    values, groups = values[order], groups[order]
    ends = np.flatnonzero(np.r_[values[1:] != values[:-1], len(values) > 0])
    return max(
        int(np.abs(np.cumsum(SCORE_GRID * (groups == group) - share)[ends]).max(initial=0))
        for group, share in enumerate(np.round(SCORE_GRID * shares).astype(np.int64))
    )


def exponential_mechanism(scores: list[int], epsilon: Fraction, rng: Random) -> int:
    """Draw a position with probability proportional to exp(epsilon * score / 2), in rows."""
    best = max(scores)
    while True:
        at = rng.randrange(len(scores))
        gap = epsilon * (best - scores[at]) / (2 * SCORE_GRID)
        if bernoulli_exp(gap.numerator, gap.denominator, rng):
            return at
