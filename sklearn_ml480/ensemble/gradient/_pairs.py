"""Sums over all pairs of rows that share a query and differ in relevance, without listing them.

A row's *key* is its query's number and its level of relevance.
"""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numba import uintp
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, check_consistent_length

from ..._base.types import Array, Floats, Indices
from ..._data.labels import has_missing_labels, label_column
from ..._data.weights import check_weights
from ..._kernels.jit import kernel
from ._losses import Loss

# Within this range, exp(F) and exp(-F) are far from overflow, and one exponential a row will do.
MAX_SCORE_RANGE = 200.0


def in_stated_order(y: Any) -> Any:
    """Return ordered categories as their positions, NaN if missing, and any other y as it is."""
    if getattr(y, "ordered", False):  # what pandas.cut makes of an array: not a series
        return np.where(y.codes < 0, np.nan, y.codes)
    series = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = series[:, 0]
    if not isinstance(series, nw.Series):
        return y
    if isinstance(series.dtype, nw.Enum):  # the ordered types of pandas and polars
        order = list(series.dtype.categories)
    elif not series.implementation.is_polars() and nw.is_ordered_categorical(series):
        order = series.cat.get_categories().to_list()
    else:
        return y
    position = {label: i for i, label in enumerate(order)}
    return np.array([position.get(label, np.nan) for label in series.to_list()])


def ranking_keys(y: ArrayLike, qid: ArrayLike | None) -> Indices:
    """Return each row's query and level, as two columns of numbers from zero."""
    check_consistent_length(y, qid)
    labels, level = _encode(in_stated_order(y), "y")
    if len(labels) > 2 and any(isinstance(label, str | bytes) for label in labels.tolist()):
        raise ValueError(
            f"y has {len(labels)} text labels, whose order is unknown. Give relevance as numbers."
        )
    query = np.zeros_like(level) if qid is None else _encode(qid, "qid")[1]
    return np.column_stack([query, level])


def _encode(values: ArrayLike, name: str) -> tuple[Array, Indices]:
    column = label_column(values, input_name=name)
    try:
        if column.dtype == object and has_missing_labels(column):  # scikit-learn would not name it
            raise ValueError(f"{name} has missing values.")
        assert_all_finite(column, input_name=name)
        return np.unique(column, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} has missing values, or mixes text with numbers.") from error


class PairwiseExponential(Loss):
    """The mean of exp(F_j - F_i) over the pairs in which row i should rank above row j."""

    fit_is_step = True

    def __init__(self, y: Indices, share: Floats) -> None:
        super().__init__(y, share)
        self._order = np.lexsort(y.T[::-1])
        self._keys, self._ordered_share = y[self._order], share[self._order]
        self._n_pairs = float(self._weight_by_role(np.zeros(len(y)))[0].sum())
        if not self._n_pairs:
            raise ValueError(
                "Ranking needs two rows of positive weight with different y in one query, and "
                "each query here has only 1 sample or 1 class."
            )

    def _weight_by_role(self, scores: Floats) -> Floats:
        """Return the weight of the pairs in which each row should rank higher, and lower."""
        sides = np.empty((2, len(scores)))
        rows, least, most = (
            (self._order, self._keys, self._ordered_share),
            scores.min(),
            scores.max(),
        )
        if most - least < MAX_SCORE_RANGE:
            _pair_products(*rows, np.exp(scores - (least + most) / 2), sides)
        else:
            _pair_weights(*rows, scores, sides)
        return sides

    def best_constant(self) -> Floats:
        return np.zeros(1)

    def evaluate(self, scores: Floats) -> float:
        upper, lower = self._weight_by_role(scores[0]) / self._n_pairs
        self.negative_gradient[0], self._hessian = upper - lower, upper + lower
        return float(upper.sum())

    def fitting_weight(self, k: int) -> Floats:
        return self._hessian


@kernel()
def _pair_weights(
    order: Indices, keys: Indices, share: Floats, scores: Floats, sides: Floats
) -> None:
    """Write the row sums and the column sums of the matrix of pair weights into ``sides``.

    That matrix is D[i, j] = share[i] share[j] exp(F[j] - F[i]), where i should rank above j.
    One sweep up the levels and one down carry the sum of share * exp(+-F) over the levels passed.
    Each sum is held relative to its largest exponent, so scores of any size are safe.
    """
    n_rows = len(order)
    for side in range(2):
        query = level = -1
        passed = passed_max = running = running_max = 0.0
        for step in range(n_rows):
            at = n_rows - 1 - step if side else step
            score = -scores[order[at]] if side else scores[order[at]]
            if keys[at, 0] != query:
                query, level, running, running_max = keys[at, 0], -1, 0.0, score
            if keys[at, 1] != level:
                level, passed, passed_max = keys[at, 1], running, running_max
            pairs = share[at] * passed * math.exp(passed_max - score) if passed else 0.0
            sides[side, order[at]] = pairs
            if score > running_max:
                running, running_max = running * math.exp(running_max - score), score
            running += share[at] * math.exp(score - running_max)


@kernel()
def _pair_products(
    order: Indices, keys: Indices, share: Floats, growth: Floats, sides: Floats
) -> None:
    """Do as ``_pair_weights`` does, given exp(F) up to a factor."""
    for side in range(2):
        query = level = -1
        passed = running = 0.0
        for step in range(len(order)):
            at = uintp(len(order) - 1 - step if side else step)
            row = uintp(order[at])
            if keys[at, 0] != query:
                query, level, running = keys[at, 0], -1, 0.0
            if keys[at, 1] != level:
                level, passed = keys[at, 1], running
            up, down = share[at] * growth[row], share[at] / growth[row]
            sides[side, row] = passed * (up if side else down)
            running += down if side else up


def ranking_score(
    y: ArrayLike, scores: Floats, sample_weight: ArrayLike | None, qid: ArrayLike | None
) -> float:
    """Return the weighted share of pairs that the scores put in order, a tie counting half."""
    check_consistent_length(y, scores)
    keys, weight = ranking_keys(y, qid), check_weights(sample_weight, scores)
    order = np.lexsort(keys.T[::-1])
    keys, scores = keys[order], scores[order]
    # Each query's scores are ranked apart, after those of the queries before it.
    _, rank = np.unique(scores, return_inverse=True)
    _, rank = np.unique(keys[:, 0] * len(rank) + rank, return_inverse=True)
    in_order, n_pairs = _count_pairs(keys, rank, weight[order] / weight.max())
    if not n_pairs:
        raise ValueError("No two rows of one query differ in y, so there is no ranking to score.")
    return min(max(in_order / n_pairs, 0.0), 1.0)


@kernel()
def _count_pairs(keys: Indices, rank: Indices, weight: Floats) -> tuple[float, float]:
    """Return the weight of the concordant pairs, a tie counting half, and that of all pairs.

    The rows are sorted by key. A Fenwick tree holds the weight of the lower levels by rank.
    """
    in_order = n_pairs = 0.0
    start = 0
    while start < len(rank):
        stop, least = start, rank[start]
        while stop < len(rank) and keys[stop, 0] == keys[start, 0]:
            stop, least = stop + 1, min(least, rank[stop])
        tree, lower, entered = np.zeros(stop - start + 1), 0.0, start
        for i in range(start, stop):
            while keys[entered, 1] != keys[i, 1]:
                at = rank[entered] - least + 1
                while at < len(tree):
                    tree[at] += weight[entered]
                    at += at & -at
                lower += weight[entered]
                entered += 1
            n_pairs += weight[i] * lower
            # The mean of the weight below this score, and of that at or below it.
            for tied in range(2):
                at = rank[i] - least + tied
                while at:
                    in_order += weight[i] * tree[at] / 2
                    at -= at & -at
        start = stop
    return in_order, n_pairs
