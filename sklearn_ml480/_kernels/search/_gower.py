"""Gower's distance between rows of numbers and category codes, with NaN for a missing cell.

Each column gives a term t = min(|x - q| / range, 1), and the distance is the weighted mean of the
terms. Codes are whole numbers with a range of 1, so their term is 1 for a mismatch and 0 for a
match.

Leaving gaps out of the mean, as Gower does, would bring the rows with most gaps nearest to every
query, and would hide what a gap says. So a gap is a value of its own. It matches a gap, and differs
from a value by the column's spread: the median difference between two unequal cells. A row's gap is
also no nearer than the column's median, or it would be the neighbour of every query in a tail.

In a column with no median, a query's gap is left out of the mean and a row's gap is a mismatch.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array, Floats, Indices, Mask
from ._distances import MARGIN
from ._heap import heap_push, inner_kernel
from ._index import ChunkedIndex, dense_queries, queries_per_call
from ._tree import TreeIndex

# Rows are measured, or ruled out, this many at a time.
TILE = 64
MAX_CHUNK = 256
# Rows are grouped by at most this many columns, since a tree on sparse ones is as deep as wide.
GROUPING_COLUMNS = 32
# A column's median and spread are those of this many quantiles.
N_QUANTILES = 31


class Gower(NamedTuple):
    """Gower's distance on the columns of one table."""

    scales: Floats  # 1 / range, or 0 for a constant column
    weights: Floats
    is_nominal: Mask
    medians: Floats  # NaN unless ``with_gaps_of`` found a gap in the column
    spreads: Floats  # NaN there too, and in a constant column, where a gap is a mismatch

    @classmethod
    def of_table(cls, X: Array, is_nominal: Mask, weights: Floats) -> "Gower":
        """Take the ranges from X. A column with no value gets no weight."""
        low, high = (each.reduce(X).astype(np.float64) for each in (np.fmin, np.fmax))
        half_ranges = np.where(is_nominal, 0.5, high / 2 - low / 2)  # a whole one may overflow
        scales = np.where(half_ranges > 0, 0.5 / np.fmax(half_ranges, np.finfo(float).tiny), 0)
        unknown = np.full((2, len(scales)), np.nan)
        return cls(scales, np.where(np.isnan(low), 0.0, weights), is_nominal, *unknown)

    @np.errstate(over="ignore")
    def with_gaps_of(self, X: Array, rows: Indices) -> "Gower":
        """Make a gap a value of its own in each column where ``X[rows]`` has one."""
        medians, spreads = np.full((2, X.shape[1]), np.nan)
        for column, cells in enumerate(X.T):
            values = np.sort(cells[rows][~np.isnan(cells[rows])]).astype(np.float64)
            if 0 < len(values) < len(rows):
                values = values[(2 * np.arange(N_QUANTILES) + 1) * len(values) // (2 * N_QUANTILES)]
                medians[column], differences = values[N_QUANTILES // 2], values[:, None] - values
                if differences.any():
                    spreads[column] = np.median(differences[differences > 0])
        return self._replace(medians=medians, spreads=spreads)

    @property
    @np.errstate(over="ignore", invalid="ignore")
    def gap_terms(self) -> Floats:
        """The least t between a gap and a value, in each column."""
        return np.fmin(self.spreads * self.scales, 1)

    def offsets(self, column: int | slice, a: Array, b: Array) -> Floats:
        """Return t with the sign of a - b, for cells of these columns. It is NaN if either is."""
        with np.errstate(over="ignore"):
            return np.clip(np.subtract(a, b, dtype=np.float64) * self.scales[column], -1, 1)

    def terms(self, column: int | slice, q: Array, x: Array) -> Floats:
        """Return t for cells of these columns in queries and rows. It is 0 if it is left out."""
        gap_term, median = self.gap_terms[column], self.medians[column]
        to_gap = np.fmax(np.abs(self.offsets(column, q, median)), gap_term)
        terms = np.where(np.isnan(x), to_gap, np.abs(self.offsets(column, q, x)))
        return np.where(np.isnan(q), gap_term * ~np.isnan(median) * ~np.isnan(x), terms)

    def pairwise(self, Q: Array, X: Array) -> Floats:
        """Return the distance from each query to each row: the plain version of the index."""
        total = np.zeros((len(Q), len(X)))
        for column, weight in enumerate(self.weights):
            total += weight * self.terms(column, Q[:, column, None], X[:, column])
        counted = (~(np.isnan(Q) & np.isnan(self.medians)) @ self.weights)[:, None]
        return np.divide(total, counted, out=np.ones_like(total), where=counted > 0)


@inner_kernel
def _lower_bounds(
    boxes: Array, gower: Gower, Q: Array, query: int, to_gap: Array, bounds: Array
) -> float:
    """Bound each tile's sum of terms by its box. Return the weight of the columns that count."""
    counted = 0.0
    for tile in range(len(bounds)):
        bounds[tile] = 0
    for column in range(Q.shape[1]):
        value, scale, weight = Q[query, column], gower.scales[column], gower.weights[column]
        gap_term = to_gap[query, column]
        if value == value:
            counted += weight
            for tile in range(len(bounds)):
                below, above = boxes[0, column, tile] - value, value - boxes[1, column, tile]
                term = (below if below > above else above) * scale
                term = 0.0 if term < 0 else term
                most = gap_term if boxes[2, column, tile] else 1.0
                bounds[tile] += weight * (term if term < most else most)
        elif not np.isnan(gower.medians[column]):
            counted += weight
            for tile in range(len(bounds)):
                bounds[tile] += 0.0 if boxes[2, column, tile] else weight * gap_term
    return counted


@inner_kernel
def _sum_terms(
    tiles: Array, tile: int, gower: Gower, Q: Array, query: int, to_gap: Array, sums: Array
) -> None:
    """Write each row's weighted sum of terms."""
    for row in range(len(sums)):
        sums[row] = 0
    for column in range(Q.shape[1]):
        value, scale, weight = Q[query, column], gower.scales[column], gower.weights[column]
        gap_term = to_gap[query, column]
        if value == value:
            for row in range(len(sums)):
                cell = tiles[tile, column, row]
                term = abs(cell - value) * scale
                sums[row] += weight * ((term if term < 1 else 1.0) if cell == cell else gap_term)
        else:
            for row in range(len(sums)):
                sums[row] += 0.0 if np.isnan(tiles[tile, column, row]) else weight * gap_term


@inner_kernel
def _search_tiles(
    table: tuple[Array, Array, Array],
    scratch: tuple[Array, Array],
    gower: Gower,
    Q: Array,
    to_gap: Array,
    heap: Array,
    heap_rows: Array,
) -> None:
    """Measure the tiles from the most promising outward, except those that a bound rules out.

    ``to_gap`` holds each query cell's term with a gap or, if it is a gap, with a value.
    """
    (tiles, boxes, order), (bounds, sums) = table, scratch
    for query in range(len(Q)):
        counted = _lower_bounds(boxes, gower, Q, query, to_gap, bounds)
        first = 0
        for tile in range(len(tiles)):
            first = tile if bounds[tile] < bounds[first] else first
        reach = np.inf  # no row with a larger sum of terms can come before the k-th
        for step in range(2 * len(tiles)):
            tile = first + step // 2 if step % 2 == 0 else first - 1 - step // 2
            if not 0 <= tile < len(tiles) or bounds[tile] > reach:
                continue
            _sum_terms(tiles, tile, gower, Q, query, to_gap, sums)
            for row in range(min(TILE, len(order) - tile * TILE)):
                if sums[row] > reach:
                    continue
                distance = sums[row] / counted if counted else 1.0
                if heap_push(heap, heap_rows, query, distance, order[tile * TILE + row]):
                    reach = heap[query, 0] * MARGIN * counted if counted else np.inf


class GowerIndex(ChunkedIndex):
    """Holds a copy of the rows, in tiles of similar rows, each stored column by column."""

    def __init__(self, X: Array, gower: Gower) -> None:
        self.gower = gower
        self.n_rows, self.n_columns = X.shape
        self.chunk_size = min(MAX_CHUNK, queries_per_call(X.size, self.n_columns))
        order = _similar_rows_together(X, gower.weights)
        padded = X[np.pad(order, (0, -len(order) % TILE), mode="edge")]
        by_column = padded.reshape(-1, TILE, self.n_columns).transpose(0, 2, 1)
        tiles = np.ascontiguousarray(by_column, np.float64)
        # A box holds the least and the largest value, which are NaN if there is none, and any gap.
        boxes = np.fmin.reduce(tiles, 2).T, np.fmax.reduce(tiles, 2).T, np.isnan(tiles).any(2).T
        self.table = tiles, np.ascontiguousarray(boxes), order

    def _fill_heaps(self, Q: Any, heap: Array, heap_rows: Array) -> None:
        Q, scratch = dense_queries(Q), (np.empty(len(self.table[0])), np.empty(TILE))
        to_gap = self.gower.terms(slice(None), Q, np.where(np.isnan(Q), 0, np.nan))
        _search_tiles(self.table, scratch, self.gower, Q, to_gap, heap, heap_rows)


def _similar_rows_together(X: Array, weights: Floats) -> Array:
    """Return the order of a k-d tree's leaves, with gaps set apart. It affects speed alone."""
    scales = Gower.of_table(X, np.zeros(X.shape[1], bool), weights).scales
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.subtract(X, np.fmin.reduce(X), dtype=np.float64)
        unit *= scales
    np.fmin(unit, 2, out=unit)
    unit *= weights
    widest = np.argsort(-unit.var(axis=0))[:GROUPING_COLUMNS]
    return TreeIndex(unit[:, widest], leaf_size=TILE // 2).order
