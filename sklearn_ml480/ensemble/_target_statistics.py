"""Turn a category of many levels into numbers: the shrunken mean of the target at each level.

A search over the sets of so many levels would fit their noise. A threshold on the mean also picks
a set, and cannot overfit if no training row's mean includes its own target. So the rows are
shuffled, and each gets the mean of those before it: CatBoost's *ordered target statistics*.
A second statistic is the mean of what the other columns leave unexplained.
"""

from typing import Any

import numpy as np

from .._base.types import Array, Floats, Indices
from .._kernels.stumps import Limits, TreeGrower, bin_columns
from ._sample import WeightedSample

# A statistic is a dict of the ``"column"`` that it reads, and its ``"values"`` by category code.
# The last value is that of a missing or unseen label.
Statistic = dict[str, Any]

# Beyond this many classes, the statistics are means of random scores for the classes.
MAX_TARGETS = 12
# Levels that differ by fewer standard errors than this, taken together, are left out as noise.
MIN_EVIDENCE = 2.0
# The chance that any one of a column's levels stands out though none differs.
SIGNIFICANCE = 0.05
# Enough boosting to take out the main effects of the other columns, and too little to fit noise.
RESIDUAL_ROUNDS, RESIDUAL_RATE, RESIDUAL_DEPTH, RESIDUAL_LEAF_ROWS = 30, 0.25, 3, 20.0


def class_targets(sample: WeightedSample, rng: np.random.Generator) -> Floats:
    """Return a few columns of numbers that stand for the rows' classes."""
    if sample.n_classes > MAX_TARGETS:
        return rng.normal(size=(sample.n_classes, MAX_TARGETS))[sample.labels]
    return np.eye(sample.n_classes)[sample.labels, int(sample.n_classes == 2) :]


def unexplained(X: Array, targets: Floats, sample: WeightedSample, sets: list[int]) -> Floats:
    """Return what a short run of boosting on X leaves of the targets.

    A level's own effect shows in that, even if other columns move the target far more.
    """
    n_rows, n_columns = X.shape
    limits = Limits(RESIDUAL_DEPTH, 0, RESIDUAL_LEAF_ROWS, 0.0, n_columns, 0)
    kinds = np.isin(np.arange(n_columns), sets), np.zeros(n_columns)
    grower = TreeGrower(bin_columns(X, np.arange(n_rows), 1), sample.copies, limits, *kinds, 1)
    share = sample.share
    residuals = (targets - share @ targets).T
    for residual in residuals:
        for _ in range(RESIDUAL_ROUNDS):
            nodes, leaf = grower.grow(share, share * residual)
            residual -= RESIDUAL_RATE * nodes["value"][leaf]
    return residuals.T


def prior_weight(level: Indices, target: Floats, sample: WeightedSample) -> float:
    """Return the variance within levels over that between them, or infinity if they are alike.

    This many rows at the overall mean make a level's mean its posterior mean. The target has mean
    0 and variance 1, and the variances are estimated by the method of moments.
    """
    variance = np.bincount(level, sample.weight**2 / sample.copies)
    seen = variance > 0
    total, size = (np.bincount(level, sample.weight * x)[seen] for x in (target, 1.0))
    excess = np.sum(total**2 / variance[seen]) - seen.sum()  # chi-squared, less its expectation
    most = np.sum(size**2 / variance[seen]) - seen.sum()
    if excess <= MIN_EVIDENCE * np.sqrt(2 * seen.sum()):
        return np.inf
    return max(most / excess - 1, 1e-3)


def level_priors(level: Indices, target: Floats, sample: WeightedSample, n_levels: int) -> Floats:
    """Return each level's ``prior_weight``, which is lower for one that stands out by itself.

    Thousands of small levels that are alike would otherwise hide a large one that is not.
    Bernstein's inequality bounds the chance of a level's total, however skewed the target is.
    """
    terms = sample.weight * target, sample.weight, sample.weight**2 / sample.copies
    total, size, variance = (np.bincount(level, term, n_levels) for term in terms)
    largest = np.abs(terms[0] / sample.copies).max()
    needed = np.log(2 * np.count_nonzero(size) / SIGNIFICANCE)
    stands_out = total**2 > 2 * needed * (variance + largest * np.abs(total) / 3)
    own = np.divide(size**2, total**2, out=np.full(n_levels, np.inf), where=stands_out)
    return np.minimum(own, prior_weight(level, target, sample))


def _sum_before(level: Indices, amount: Floats, order: Indices) -> Floats:
    """Return each row's sum over the earlier rows of its level. ``order`` is sorted by level."""
    before = np.cumsum(amount[order]) - amount[order]
    sums = np.empty(len(order))
    sums[order] = before - before[np.searchsorted(level[order], level[order])]
    return sums


def ordered_statistics(
    X: Array,
    n_levels: dict[int, int],
    targets: Floats,
    sample: WeightedSample,
    rng: np.random.Generator,
) -> tuple[list[Statistic], list[Floats]]:
    """Return a statistic for each column in ``n_levels`` and each target, and its training values.

    X and ``targets`` hold the sample's rows.
    """
    targets = targets - sample.share @ targets
    targets /= np.maximum(np.sqrt(sample.share @ targets**2), 1e-300)
    statistics, columns = [], []
    for column, n_codes in n_levels.items():
        level = np.nan_to_num(X[:, column], nan=n_codes).astype(np.intp)
        order = np.lexsort([rng.permutation(len(level)), level])
        size = np.bincount(level, sample.weight, n_codes + 1)
        size_before = _sum_before(level, sample.weight, order)
        for target in targets.T:
            prior, amount = level_priors(level, target, sample, n_codes + 1), sample.weight * target
            values = np.bincount(level, amount, n_codes + 1) / (size + prior)
            statistics.append({"column": column, "values": values})
            columns.append(_sum_before(level, amount, order) / (size_before + prior[level]))
    return statistics, columns


def with_statistics(X: Any, statistics: list[Statistic]) -> Any:
    """Return a coded matrix with a further column for each statistic."""
    looked_up = [
        statistic["values"][np.nan_to_num(X[:, statistic["column"]], nan=-1).astype(np.intp)]
        for statistic in statistics
    ]
    return np.column_stack([X, *looked_up]) if statistics else X
