"""How many observations a weighted or repeated row stands for.

Weights and copies are the same thing to a fit, and either may be counts or not. In a coarse
table, such as a few yes/no columns, independent observations coincide, so totals are counts and
new rows repeat old ones. In any other table they are survey weights or duplicated records: they
say how much a row matters, but do not make the sample larger.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.types import Array, Floats, Indices, Mask
from .weights import distinct_rows

# A table is coarse if this share of its distinct rows coincide in X, or would by chance.
COARSE_SHARE = 0.1
PROBED_ROWS = 1000
# A coarse table of fewer distinct rows is a contingency table: its counts are never reduced.
FEW_CELLS = 50
# A row is a point mass, not a duplicated record, if it has this many times the copies of the median
# repeated row, or this share of all observations and at least this many.
POINT_MASS_RATIO, POINT_MASS_SHARE, POINT_MASS_COUNT = 3, 0.05, 10
MOST_COUNT = 2.0**52
# Whole weights are heavy, as survey weights are, if this share of them are at least this large.
HEAVY_SHARE, HEAVY_WEIGHT = 0.9, 5
# Near misses are sought among this many of the commonest rows. The columns in which they differ
# hold at most this many bits: a category of up to four levels, or two columns of a one-hot code.
COMMONEST_ROWS, NEAR_MISS_BITS = 128, 2


def is_coarse(X: Any, rows: Indices, *, by_columns: bool = True) -> bool:
    """Say whether independent observations are often equal in X.

    ``rows`` are distinct in X and y, and in canonical order. The evidence is rows that differ
    only in y and, if ``by_columns``, columns with so few values that rows must coincide.
    """
    if len(rows) < 2:
        return True
    at = np.linspace(1, len(rows) - 1, min(len(rows) - 1, PROBED_ROWS)).round().astype(np.intp)
    if _are_equal(X, rows[at - 1], rows[at]).mean() >= COARSE_SHARE:
        return True
    if not by_columns:
        return False
    expected_equals = float(len(rows))
    for column in _varying_columns(X[rows[np.append(0, at)]]):
        expected_equals *= _chance_of_a_tie(column)
        if expected_equals < COARSE_SHARE:
            return False
    return True


def _are_equal(X: Any, first: Indices, second: Indices) -> Mask:
    """Say which pairs of rows are equal. NaN equals NaN."""
    if sparse.issparse(X):
        return np.equal(*distinct_rows(X[np.append(first, second)])[1].reshape(2, -1))
    a, b = X[first], X[second]
    return ((a == b) | ((a != a) & (b != b))).all(axis=1)


def _varying_columns(X: Any) -> Iterator[Array]:
    if not sparse.issparse(X):
        yield from X.T[(X[0] != X).any(axis=0)]
        return
    X = sparse.csc_array(X)
    X.sum_duplicates()
    for j in np.flatnonzero(np.diff(X.indptr)):
        stored = X.data[X.indptr[j] : X.indptr[j + 1]]
        yield np.append(stored, np.zeros(X.shape[0] - len(stored)))


def _chance_of_a_tie(column: Array) -> float:
    """Return the share of pairs that are equal, or if more, that of uniform values on its grid."""
    values, counts = np.unique(column.astype(np.float64), return_counts=True)
    seen = counts @ (counts - 1) / (len(column) * (len(column) - 1))
    gaps = np.diff(values[np.isfinite(values)] / 4)  # quartered, so that no sum overflows
    return float(max(seen, gaps.min() / (gaps.sum() + gaps.min()) if gaps.any() else 0))


def _repeat_by_chance(X: Any, rows: Indices, totals: Floats) -> bool:
    """Say whether dependent categories make rows coincide, in a table too wide to be coarse.

    The rows that occur once, twice and three times then thin out no faster than under a Poisson
    law, and the commonest rows have near misses: rows that differ from them in one category.
    """
    once, twice, thrice = (np.isclose(totals, k * totals.min(), atol=0).mean() for k in (1, 2, 3))
    if not (once > twice > thrice and 3 * once * thrice >= 2 * twice**2):
        return False
    top = np.argsort(-totals, kind="stable")[:COMMONEST_ROWS]
    table = X[rows[top]]
    if sparse.issparse(table):
        table = table[:, np.unique(table.indices)].toarray()
    table = np.where(np.isnan(table), np.inf, table)
    ordered = np.sort(table, axis=0)
    bits = np.log2(1 + (ordered[1:] > ordered[:-1]).sum(axis=0))
    repeated = table[totals[top] > totals.min()]
    n_near = [np.count_nonzero((table != row) @ bits <= NEAR_MISS_BITS) for row in repeated]
    return bool(np.median(n_near) > 1)  # each row is near itself


def _point_masses(counts: Floats) -> Mask:
    usual = np.median(counts[counts > 1]) if counts.max() > 1 else 1
    large = max(POINT_MASS_COUNT, POINT_MASS_SHARE * counts.sum())
    return counts >= min(POINT_MASS_RATIO * usual, large)


def _whole(values: Floats) -> Floats | None:
    """Return the values as positive whole numbers, if that is what they are up to rounding."""
    rounded = np.maximum(np.round(values), 1)
    return rounded if np.abs(values - rounded).max() < 1e-6 else None


def are_heavy(weight: Floats) -> bool:
    """Say whether nearly all the positive weights are too large to be taken for copies."""
    return bool(np.mean(weight[weight > 0] >= HEAVY_WEIGHT) >= HEAVY_SHARE)


def _is_tally(y: Array, rows: Indices, weight: Floats) -> bool:
    """Say whether a coarse table lists each distinct row once, as a table of counts does."""
    n_targets = len(distinct_rows(y[rows].reshape(len(rows), -1))[0])
    return len(rows) == np.count_nonzero(weight) and 2 * n_targets <= len(rows)


def weight_unit(totals: Floats, mean_weight: float, coarse: bool) -> float:
    """Return the weight of one observation, given the total weight of each distinct row.

    Totals that are whole multiples of one number are counts in that unit, if the table is coarse or
    a row has fewer than two copies on average. Other whole totals are duplicated records, and the
    unit is their mean. For totals that are not whole it is ``mean_weight``, the mean over X's rows.
    """
    if coarse and len(totals) < FEW_CELLS:
        are_counts = not (totals % 1).any() and totals.max() <= MOST_COUNT
        return min(mean_weight, 1.0) if are_counts else mean_weight
    for step, most in ((1.0, MOST_COUNT), (float(totals.min()), len(totals))):
        if totals.max() / most <= step and (counts := _whole(totals / step)) is not None:
            common = int(np.gcd.reduce(counts.astype(np.int64)))
            ordinary = counts[~_point_masses(counts / common)]
            are_counts = coarse or ordinary.sum() < 2 * common * len(ordinary)
            return step * common if are_counts else float(totals.mean())
    return mean_weight


def count_observations(
    X: Any,
    y: Array,
    rows: Indices,
    totals: Floats,
    weight: Floats,
    *,
    by_columns: bool = True,
) -> tuple[float, Mask]:
    """Return the weight of one observation, and which distinct rows would recur in new data.

    ``rows`` and ``totals`` are from ``canonical_rows``, and ``weight`` is that of each row of X.
    X is None if its rows cannot be compared. To estimate the error on new data, hold out single
    observations of a row that recurs, and all the copies of any other row together.
    """
    with np.errstate(over="ignore"):
        total = totals.sum()
    if not 0 < total < np.inf:
        raise ValueError(f"The weights add up to {total}. Rescale them.")
    if (totals == totals[0]).all() and (totals[0] == 1 or len(rows) >= FEW_CELLS):
        return float(totals[0]), np.zeros(len(rows), dtype=bool)
    coarse = X is not None and is_coarse(X, rows, by_columns=by_columns)
    mean_weight = total / np.count_nonzero(weight)
    unit = weight_unit(totals, mean_weight, coarse)
    may_be_survey = coarse and len(rows) >= FEW_CELLS and are_heavy(weight / unit)
    if may_be_survey and not _is_tally(y, rows, weight):
        unit = mean_weight
    recur = coarse or (X is not None and by_columns and _repeat_by_chance(X, rows, totals))
    if recur or (counts := _whole(totals / unit)) is None:
        return unit, np.full(len(rows), recur)
    return unit, _point_masses(counts)


class DuplicateGroups(NamedTuple):
    """The groups of rows that are equal in X and y, in an order that ignores that of X."""

    of_row: Indices  # each row's group
    first: Indices  # the position in X of one row of each group
    totals: Floats  # each group's weight
    unit: float  # the weight of one observation
    recurs: Mask  # whether new data would hold the same row again

    @property
    def counts(self) -> Floats:
        """The observations that each group stands for."""
        return self.totals / self.unit


def group_duplicates(
    X: Any, y: Array, weight: Floats, *, by_columns: bool = True
) -> DuplicateGroups:
    """Group the copies of each row. X is None if its rows cannot be compared: each is a group."""
    first = of_row = np.arange(len(y))
    if X is not None:
        first, of_row = distinct_rows(np.column_stack([distinct_rows(X)[1], y]))
    totals: Array = np.bincount(of_row, weight)
    kept, recurs = totals > 0, np.zeros(len(totals), dtype=bool)
    unit, recurs[kept] = count_observations(
        X, y, first[kept], totals[kept], weight, by_columns=by_columns
    )
    return DuplicateGroups(of_row, first, totals, unit, recurs)
