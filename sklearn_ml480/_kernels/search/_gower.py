"""Gower's distance between rows of numbers and category codes, with NaN for a missing cell.

Each column gives a term t = min(|x - q| / range, 1), and the distance is the weighted mean of the
terms over the columns that both rows have. Codes are whole numbers with a range of 1, so their
term is 1 for a mismatch and 0 for a match.

By that mean alone, a row with one cell would be at distance 0 from every query that matches it. So
the mean runs over at least a share ``coverage`` of the query's columns, and what the row lacks of
that share counts as a mismatch. Rows with no column in common are at distance 1.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array, Floats, Mask
from ._distances import MARGIN
from ._heap import heap_push, inner_kernel
from ._index import ChunkedIndex, dense_queries, queries_per_call
from ._tree import TreeIndex

# Rows are measured, or ruled out, this many at a time.
TILE = 64
MAX_CHUNK = 256
# Rows are grouped by at most this many columns, since a tree on sparse ones is as deep as wide.
GROUPING_COLUMNS = 32


class Gower(NamedTuple):
    """Gower's distance on the columns of one table."""

    scales: Floats  # 1 / range, or 0 for a constant column
    weights: Floats
    is_nominal: Mask
    coverage: float = 2 / 3

    @classmethod
    def of_table(cls, X: Array, is_nominal: Mask, weights: Floats) -> "Gower":
        """Take the ranges from X. A column with no value gets no weight."""
        low, high = (each.reduce(X).astype(np.float64) for each in (np.fmin, np.fmax))
        half_ranges = np.where(is_nominal, 0.5, high / 2 - low / 2)  # a whole one may overflow
        scales = np.where(half_ranges > 0, 0.5 / np.fmax(half_ranges, np.finfo(float).tiny), 0)
        return cls(scales, np.where(np.isnan(low), 0.0, weights), is_nominal)

    def offsets(self, column: int | slice, a: Array, b: Array) -> Floats:
        """Return t with the sign of a - b, for cells of these columns. It is NaN if either is."""
        with np.errstate(over="ignore"):
            return np.clip(np.subtract(a, b, dtype=np.float64) * self.scales[column], -1, 1)

    def pairwise(self, Q: Array, X: Array) -> Floats:
        """Return the distance from each query to each row: the plain version of the index."""
        total, shared = np.zeros((2, len(Q), len(X)))
        for column, weight in enumerate(self.weights):
            terms = np.abs(self.offsets(column, Q[:, column, None], X[:, column]))
            total += weight * np.fmax(terms, 0)
            shared += weight * ~np.isnan(terms)
        needed = self.coverage * (~np.isnan(Q) @ self.weights)[:, None]
        shortfall = np.maximum(needed - shared, 0)
        return np.divide(
            total + shortfall, shared + shortfall, out=np.ones_like(total), where=shared > 0
        )


@inner_kernel
def _lower_bounds(boxes: Array, gower: Gower, Q: Array, query: int, bounds: Array) -> float:
    """Bound each tile's sum of terms by its box. Return the weight of the query's columns."""
    present = 0.0
    for tile in range(len(bounds)):
        bounds[tile] = 0
    for column in range(Q.shape[1]):
        value, scale, weight = Q[query, column], gower.scales[column], gower.weights[column]
        if value == value:
            present += weight
            for tile in range(len(bounds)):
                below, above = boxes[0, column, tile] - value, value - boxes[1, column, tile]
                term = (below if below > above else above) * scale
                term = term if term > 0 else 0.0
                bounds[tile] += weight * (term if term < 1 else 1.0)
    return present


@inner_kernel
def _sum_terms(
    tiles: Array, has_gap: Array, tile: int, gower: Gower, Q: Array, query: int, sums: Array
) -> None:
    """Write each row's weighted sum of terms, and the weight of the columns that it shares."""
    shared_by_all = 0.0
    for row in range(tiles.shape[2]):
        sums[0, row] = sums[1, row] = 0
    for column in range(Q.shape[1]):
        value, scale, weight = Q[query, column], gower.scales[column], gower.weights[column]
        if value != value:
            continue
        if has_gap[tile, column]:
            for row in range(tiles.shape[2]):
                term = abs(tiles[tile, column, row] - value) * scale
                counted = weight if term == term else 0.0
                sums[0, row] += counted * (term if term < 1 else 1.0)
                sums[1, row] += counted
        else:
            shared_by_all += weight
            for row in range(tiles.shape[2]):
                term = abs(tiles[tile, column, row] - value) * scale
                sums[0, row] += weight * (term if term < 1 else 1.0)
    for row in range(tiles.shape[2]):
        sums[1, row] += shared_by_all


@inner_kernel
def _search_tiles(
    table: tuple[Array, Array, Array, Array],
    scratch: tuple[Array, Array],
    gower: Gower,
    Q: Array,
    heap: Array,
    heap_rows: Array,
) -> None:
    """Measure the tiles from the most promising outward, except those that a bound rules out."""
    (tiles, has_gap, boxes, order), (bounds, sums) = table, scratch
    for query in range(len(Q)):
        present = _lower_bounds(boxes, gower, Q, query, bounds)
        first = 0
        for tile in range(len(tiles)):
            first = tile if bounds[tile] < bounds[first] else first
        reach = np.inf  # no row with a larger sum of terms can come before the k-th
        for step in range(2 * len(tiles)):
            tile = first + step // 2 if step % 2 == 0 else first - 1 - step // 2
            if not 0 <= tile < len(tiles) or bounds[tile] > reach:
                continue
            _sum_terms(tiles, has_gap, tile, gower, Q, query, sums)
            for row in range(min(TILE, len(order) - tile * TILE)):
                if sums[0, row] > reach:
                    continue
                total, shared = sums[0, row], sums[1, row]
                shortfall = max(gower.coverage * present - shared, 0.0)
                distance = (total + shortfall) / (shared + shortfall) if shared else 1.0
                if heap_push(heap, heap_rows, query, distance, order[tile * TILE + row]):
                    reach = heap[query, 0] * MARGIN * present if present else np.inf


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
        # A gap makes the box NaN in its column, which then adds nothing to the bound.
        boxes = np.ascontiguousarray([tiles.min(axis=2).T, tiles.max(axis=2).T])
        self.table = tiles, np.isnan(boxes[0]).T.copy(), boxes, order

    def _fill_heaps(self, Q: Any, heap: Array, heap_rows: Array) -> None:
        scratch = np.empty(len(self.table[0])), np.empty((2, TILE))
        _search_tiles(self.table, scratch, self.gower, dense_queries(Q), heap, heap_rows)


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
