"""Euclidean and cosine search by float32 matrix products, re-checked in float64.

A screen gives a lower bound on each distance at the cost of one dot product. Only rows whose
bound is within a query's k-th distance so far are measured, so the answer is exact.
"""

from typing import Any

import numpy as np

from ..threads import effective_threads, run_chunks
from ._distances import SAFETY, cosine, inverse_norms, minkowski
from ._heap import Array, inner_kernel, offer, sort_heaps
from ._index import CELLS_PER_CALL, Index, dense_queries, read_only
from ._scan import scan
from ._screens import NO_FACTORS, CentredScreen, ProjectedScreen, Screen, principal_axes
from ._simd import PANEL, TILE_ROWS, lowest_bit, screen_tile

# A block of screened rows stays in the second-level cache while the queries pass over it.
BLOCK_CELLS, BLOCK_ROWS = 2**16, 2048
CHUNK_CELLS, CHUNK_QUERIES = 2**19, 960
# With fewer queries, preparing a row costs more than measuring it.
FEW_QUERIES = 4
# Projecting repays its cost only on this many rows, columns and queries.
PROJECTED_ROWS, PROJECTED_COLUMNS, PROJECTED_QUERIES = 8192, 192, 512
GOLDEN_RATIO = (1 + 5**0.5) / 2


@inner_kernel
def _limit(worst: float, is_cosine: bool, scale: float, floor: float) -> float:
    """Return the most that f(x) / 2 - s(x) . s(q) can be for a row within ``worst``, rounded up."""
    reach = (np.sqrt(2 * worst) + 4e-15 if is_cosine else worst) * SAFETY * scale
    limit = (reach * reach - floor) / 2
    return limit + abs(limit) * 2.0**-22 + 1e-28


@inner_kernel
def _sweep(
    data: tuple[Array, Array, Array],
    queries: tuple[Array, Array, Array, float],
    block: tuple[Array, Array, Array],
    start: int,
    stop: int,
    best: Array,
    found: Array,
) -> None:
    """Screen one block of rows against every panel of queries, and measure those that pass."""
    X, factors, Q = data
    panels, limits, floors, scale = queries
    rows, offsets, hits = block
    is_cosine = len(factors) > 0
    for i in range(stop - start):
        offsets[i] /= 2
    for panel in range(len(panels)):
        for first in range(0, stop - start, TILE_ROWS):
            if not screen_tile(panels[panel], limits[panel], rows, offsets, first, hits):
                continue
            for i in range(min(TILE_ROWS, stop - start - first)):
                row, lanes = start + first + i, hits[i]
                while lanes:
                    lane = lowest_bit(lanes)
                    lanes &= lanes - 1
                    query = panel * PANEL + lane
                    if is_cosine:
                        distance = cosine(X, row, factors[row], Q, query)
                    else:
                        distance = minkowski(X, row, Q, query, np.float64(2))
                    if offer(best, found, query, distance, row):
                        limits[panel, lane] = _limit(
                            best[query, 0], is_cosine, scale, floors[query]
                        )


def _panels(queries: Array) -> tuple[Array, Array]:
    """Return the negated queries as (panel, column, lane), and limits that let every row pass."""
    n_queries, width = queries.shape
    n_panels = -(-n_queries // PANEL)
    # A vector that straddles two cache lines takes two loads.
    size = n_panels * width * PANEL
    memory = np.zeros(size + 16, np.float32)
    panels = memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(n_panels, width, PANEL)
    for panel, start in zip(panels, range(0, n_queries, PANEL), strict=True):
        np.negative(queries[start : start + PANEL].T, out=panel[:, : n_queries - start])
    limits = np.full(n_panels * PANEL, np.nan, np.float32)  # nothing passes a spare lane
    limits[:n_queries] = np.inf
    return panels, limits.reshape(n_panels, PANEL)


class TiledIndex(Index):
    """Reads X in place. Only wide data of low rank adds a projection, when it will pay."""

    def __init__(self, X: Any, *, is_cosine: bool = False) -> None:
        self.X = read_only(X)
        self.n_rows, self.n_columns = self.X.shape
        self.factors = inverse_norms(self.X) if is_cosine else NO_FACTORS
        self.centred = CentredScreen(self.X, self.factors)
        self.screen: Screen = self.centred
        self.may_project = self.n_rows >= PROJECTED_ROWS and self.n_columns >= PROJECTED_COLUMNS

    def _search(self, Q: Any, best: Array, found: Array, n_jobs: int | None) -> None:
        n_queries = len(best)
        if self.may_project and n_queries >= PROJECTED_QUERIES:
            axes = principal_axes(self.centred)
            if axes is not None:
                self.screen = ProjectedScreen(self.centred, axes, n_jobs)
            self.may_project = False
        few = n_queries <= FEW_QUERIES and self.X.size > BLOCK_CELLS

        def work(start: int, stop: int) -> None:
            heaps = best[start:stop], found[start:stop]
            if few:
                scan(self.X, self.factors, 2.0, False, self._prepare(Q[start:stop]), *heaps)
            else:
                self._fill_heaps(Q[start:stop], *heaps)
            sort_heaps(*heaps)

        run_chunks(work, n_queries, self._chunk_size(n_queries, n_jobs), n_jobs)

    def _chunk_size(self, n_queries: int, n_jobs: int | None) -> int:
        """Share the queries evenly among the threads. No result depends on how."""
        largest = max(PANEL, min(CHUNK_QUERIES, CHUNK_CELLS // self.n_columns))
        cells = n_queries * self.n_rows * self.n_columns
        n_threads = effective_threads(n_jobs) if cells > CELLS_PER_CALL // 8 else 1
        n_chunks = n_threads * -(-n_queries // (largest * n_threads))
        return PANEL * -(-n_queries // (PANEL * n_chunks))

    def _prepare(self, Q: Any) -> Array:
        Q = dense_queries(Q, self.n_columns)
        if len(self.factors):
            Q *= inverse_norms(read_only(Q))[:, None]
        return Q

    def _fill_heaps(self, Q: Any, best: Array, found: Array) -> None:
        screen, Q = self.screen, self._prepare(Q)
        screened, floors = screen.queries(read_only(Q))
        queries = *_panels(screened), floors, screen.scale
        del screened
        size = min(BLOCK_ROWS, BLOCK_CELLS // screen.width + 1, self.n_rows)
        size += -size % TILE_ROWS
        rows, offsets = np.zeros((size, screen.width), np.float32), np.zeros(size, np.float32)
        block = rows, offsets, np.zeros(TILE_ROWS, np.int64)
        # In a scattered order the limits tighten as quickly on sorted rows as on shuffled ones.
        turn = np.argsort(np.arange(-(-self.n_rows // size)) * GOLDEN_RATIO % 1)
        for start in (turn * size).tolist():
            stop = min(start + size, self.n_rows)
            screen.rows(start, stop, rows, offsets)
            _sweep((self.X, self.factors, Q), queries, block, start, stop, best, found)
