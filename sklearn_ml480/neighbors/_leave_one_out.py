"""Leave-one-out among weighted and repeated rows, and the weight that counts as one row.

A duplicate left in the vote would predict its twin perfectly and always favour k = 1, so rows
that are equal in X and y leave together. The exception is a row that would recur in new data, as
in a table of a few yes/no columns: it leaves one observation at a time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._base.types import Array
from .._data.copies import MOST_COUNT, are_heavy, group_duplicates

# Leave-one-out predicts at most this many rows, which measures an accuracy to about 0.005.
MAX_LEFT_OUT = 10_000
# A distance that is fitted to y is fitted again without each of this many folds.
N_FOLDS = 4


class LeftOut(NamedTuple):
    """Training rows used as queries, and what leaves the vote with each."""

    rows: Array
    group: Array  # for every training row, a number that it shares with its duplicates
    share: Array  # for every training row, the share of its group's weight that leaves with it

    def subset(self, queries: Array | slice) -> "LeftOut":
        return self._replace(rows=self.rows[queries])

    def remaining_share(self, neighbors: Array) -> Array:
        """Return the share of each neighbour's weight that stays in its query's vote."""
        is_duplicate = self.group[neighbors] == self.group[self.rows, None]
        return 1 - is_duplicate * self.share[self.rows, None]


class Duplicates(NamedTuple):
    """The groups of rows that are equal in X and y and have weight, in canonical order."""

    left_out: LeftOut  # one row of each group
    weight: Array  # of each group
    unit: float  # the weight of one observation

    def sample(self, size: int | None = None) -> tuple[LeftOut, Array]:
        """Return the rows that leave-one-out predicts, and what each counts for in the score.

        Past ``size`` groups, this is a systematic sample in proportion to weight.
        """
        size = size or MAX_LEFT_OUT
        if len(self.weight) <= size:
            return self.left_out, self.weight
        # An offset of exactly 0.5 can land on the border of two rows, and rounding would then pick.
        marks = (np.arange(size) + 0.499999) * (self.weight.sum() / size)
        picked, counts = np.unique(np.searchsorted(self.weight.cumsum(), marks), return_counts=True)
        return self.left_out.subset(picked), counts

    def folds(self) -> Iterator[tuple[Array, "Duplicates"]]:
        """Deal the groups into folds. Yield each one's mask of training rows, and the rest."""
        rows, group, _ = self.left_out
        fold_of_group = np.zeros(len(group), np.intp)
        fold_of_group[group[rows]] = np.arange(len(rows)) % N_FOLDS
        for fold in range(N_FOLDS):
            in_fold = fold_of_group[group] == fold
            rest = ~in_fold[rows]
            yield in_fold, Duplicates(self.left_out.subset(rest), self.weight[rest], self.unit)


def find_duplicates(X: Any, y: Array, weight: Array, precomputed: bool) -> Duplicates:
    """Group equal rows, and decide how much of each group leaves the vote at a time."""
    if precomputed:
        X = _at_distance_zero(X)[:, None]
    group, first, totals, unit, recurs = group_duplicates(X, y, weight, by_columns=not precomputed)
    # A group that would recur leaves one observation, and any other leaves whole.
    share = np.where(recurs, unit / np.maximum(totals, unit), 1.0)
    kept = totals > 0
    return Duplicates(LeftOut(first[kept], group, share[group]), totals[kept], unit)


def _at_distance_zero(distances: Any) -> Array:
    """Number the sets of rows that a matrix of distances says are one point."""
    if not sparse.issparse(distances):
        return connected_components(sparse.csr_array(distances == 0), directed=False)[1]
    stored = distances.data == 0, distances.indices, distances.indptr
    zeros = sparse.csr_array(stored, shape=distances.shape, copy=True)
    zeros.eliminate_zeros()
    return connected_components(zeros, directed=False)[1]


def weight_per_place(X: Any, y: Array, weight: Array, precomputed: bool, k: int | None) -> float:
    """Return the sample weight that fills one place in the vote. ``k`` is None if it is "auto".

    With a given k, small whole weights count as copies of their rows. Other weights are rescaled,
    or one row with a survey weight would fill all k places.
    """
    positive = weight[weight > 0]
    if (positive % 1).any():  # fractions are no counts: take their mean, without overflow
        unit = float(positive.max() * np.mean(positive / positive.max()))
    elif k and not are_heavy(positive):
        unit = 1.0
    else:  # heavy whole weights, or "auto": one place is one observation
        unit = find_duplicates(X, y, weight, precomputed).unit
        if k and positive.max() <= MOST_COUNT:  # perhaps small counts times a common factor
            factor = float(np.gcd.reduce(positive.astype(np.int64)))
            if not are_heavy(positive / factor):
                unit = min(factor, unit)
    if k and weight.sum() >= k:  # a few heavy rows must still be able to fill k places
        unit = min(unit, weight.sum() / k)
    return unit
