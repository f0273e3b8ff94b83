"""Euclidean and cosine search by float32 or int16 matrix products, re-checked in float64.

A screen gives a lower bound on each distance at the cost of one dot product. Only rows whose
bound is within a query's k-th distance so far are measured, so the answer is exact.

The loops nest to suit the caches. Each thread takes a chunk of queries, laid out in panels of
``PANEL``, and passes it over blocks of rows. A tile is one panel against ``TILE_ROWS`` rows.
"""

from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._base.types import Array
from ..simd.cpu import lowest_bit
from ..simd.products import PACKING_IS_FASTER, PANEL, TILE_ROWS, screen_tile
from ..threads import effective_threads, run_chunks, single_threaded_blas
from ._distances import MARGIN, NO_NORMS, cosine, euclidean, inverse_norms, unit_queries
from ._heap import heap_push, inner_kernel, sort_heaps
from ._index import CELLS_PER_CALL, Index, dense_queries, read_only
from ._scan import scan
from ._screens import CentredScreen, PackedScreen, ProjectedScreen, Screen, principal_axes

# A block of screened rows stays in the second-level cache while the queries pass over it.
BLOCK_CELLS, BLOCK_ROWS = 3 * 2**16, 2048
# The cells of a chunk's panels, and of its queries where those must be copied.
PANEL_CELLS, COPIED_CELLS, CHUNK_QUERIES = 2**19, 2**20, 4096
# A chunk's multiply-adds between two chances to interrupt the threads.
CELLS_PER_ROUND = 2**36
# With fewer queries, preparing a row costs more than measuring it. On a small table neither
# matters, and compiling a second kernel would.
FEW_QUERIES, SMALL_TABLE = 4, 2**16
# Projecting repays its cost only on this many rows, columns and queries in a chunk.
PROJECTED_ROWS, PROJECTED_COLUMNS, PROJECTED_QUERIES = 8192, 192, 384
# Packing repays its cost on this many queries in a chunk, and between these widths.
PACKED_QUERIES, PACKED_WIDTHS = 192, range(24, 2**16)
# It is given up once it has let this share of the pairs through in vain.
MAX_WASTED_SHARE = 0.02
GOLDEN_RATIO = (1 + 5**0.5) / 2


@inner_kernel
def _screen_limit(kth: float, is_cosine: bool, scale: float, floor: float) -> float:
    """Return the most that f(x) / 2 - s(x) . s(q) can be for a row within ``kth``, rounded up."""
    # A cosine distance is turned into its chord. The last line covers the rounding to float32.
    radius = (np.sqrt(2 * kth) + 4e-15 if is_cosine else kth) * MARGIN * scale
    limit = (radius * radius - floor) / 2
    return limit + abs(limit) * 2.0**-22 + 1e-28


@inner_kernel
def _search_block(
    data: tuple[Array, Array, Array],
    queries: tuple[Array, Array, Array, float],
    block: tuple[Array, Array, Array],
    start: int,
    stop: int,
    is_first: bool,
    heap: Array,
    heap_rows: Array,
) -> int:
    """Screen one block of rows against every panel of queries, and measure those that pass.

    The first block of a pass sets the limits from the heaps, which may hold earlier passes' rows.
    Return the number of pairs that were measured in vain.
    """
    X, inv_norms, Q = data
    panels, limits, floors, scale = queries
    rows, offsets, hits = block
    is_cosine, n_wasted = len(inv_norms) > 0, 0
    for i in range(stop - start):
        offsets[i] /= 2
    for panel in range(len(panels)):
        for query in range(panel * PANEL, min((panel + 1) * PANEL, len(Q)) if is_first else 0):
            limits[panel, query % PANEL] = _screen_limit(
                heap[query, 0], is_cosine, scale, floors[query]
            )
        for first in range(0, stop - start, TILE_ROWS):
            if not screen_tile(panels[panel], limits[panel], rows, offsets, first, hits):
                continue
            for i in range(min(TILE_ROWS, stop - start - first)):
                row, lanes = start + first + i, hits[i]
                while lanes:  # one bit for each query that the screen did not rule out
                    lane = lowest_bit(lanes)
                    lanes &= lanes - 1
                    query = panel * PANEL + lane
                    if is_cosine:
                        distance = cosine(X, row, inv_norms[row], Q, query)
                    else:
                        distance = euclidean(X, row, Q, query)
                    if heap_push(heap, heap_rows, query, distance, row):
                        limits[panel, lane] = _screen_limit(
                            heap[query, 0], is_cosine, scale, floors[query]
                        )
                    else:
                        n_wasted += 1
    return n_wasted


def _panels(screen: Screen, Q: Array) -> tuple[Array, Array, Array, float]:
    """Return the queries as (panel, column, lane), room for their limits, and floors."""
    n_panels = -(-len(Q) // PANEL)
    # A vector that straddles two cache lines takes two loads.
    size = n_panels * screen.width * PANEL
    memory = np.empty(size + 16, screen.dtype)
    panels = memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(n_panels, -1, PANEL)
    floors = np.empty((n_panels, PANEL), np.float32)
    for i in range(n_panels):
        screened, floors[i] = screen(Q[i * PANEL : (i + 1) * PANEL], NO_NORMS, PANEL)
        panels[i] = screened.T
    limits = np.full((n_panels, PANEL), np.nan, np.float32)  # nothing passes a spare lane
    return panels, limits, floors.ravel(), screen.scale


class TiledIndex(Index):
    """Reads X in place: each block of rows is screened afresh for each chunk of queries."""

    def __init__(self, X: Any, *, is_cosine: bool = False) -> None:
        self.X = read_only(X)
        self.n_rows, self.n_columns = self.X.shape
        self.inv_norms = inverse_norms(self.X) if is_cosine else NO_NORMS
        self.centred = CentredScreen(self.X, self.inv_norms)
        self.block_size = 16 * max(2, min(BLOCK_ROWS, BLOCK_CELLS // self.n_columns) // 16)
        # In a scattered order the limits tighten as quickly on sorted rows as on shuffled ones.
        starts = np.arange(0, self.n_rows, self.block_size)
        self.starts = starts[np.argsort(np.arange(len(starts)) * GOLDEN_RATIO % 1)].tolist()

    @cached_property
    def projected(self) -> ProjectedScreen | None:
        """The cheaper screen that wide data of low rank allows."""
        if self.n_rows < PROJECTED_ROWS or self.n_columns < PROJECTED_COLUMNS:
            return None
        with single_threaded_blas():
            axes = principal_axes(self.X, self.inv_norms, self.centred)
        return None if axes is None else ProjectedScreen(self.centred, axes)

    def _search(self, Q: Any, heap: Array, heap_rows: Array, n_jobs: int | None) -> None:
        if len(heap) <= FEW_QUERIES and self.X.size > SMALL_TABLE:
            scan(self.X, self.inv_norms, 2.0, False, self._prepare(Q), heap, heap_rows)
            sort_heaps(heap, heap_rows)
            return
        screen, chunk_size = self._plan(Q, n_jobs)
        n_blocks = max(1, CELLS_PER_ROUND // (chunk_size * self.block_size * screen.width))

        def work(starts: list[int], first: int, last: int) -> None:
            heaps = heap[first:last], heap_rows[first:last]
            self._search_blocks(screen, starts, self._prepare(Q[first:last]), *heaps)
            if starts[-1] == self.starts[-1]:
                sort_heaps(*heaps)

        inner = screen.inner if isinstance(screen, PackedScreen) else screen
        with nullcontext() if inner is self.centred else single_threaded_blas():
            for i in range(0, len(self.starts), n_blocks):
                this_round = partial(work, self.starts[i : i + n_blocks])
                run_chunks(this_round, len(heap), chunk_size, n_jobs)

    def _plan(self, Q: Any, n_jobs: int | None) -> tuple[Screen, int]:
        """Pick a screen, and share the queries evenly among the threads. Only speed is at stake."""
        n_queries = Q.shape[0]
        n_threads = (
            effective_threads(n_jobs) if n_queries * self.X.size > CELLS_PER_CALL // 8 else 1
        )
        max_chunk = CHUNK_QUERIES
        if len(self.inv_norms) or sparse.issparse(Q) or not Q.flags.c_contiguous:
            max_chunk = min(max_chunk, COPIED_CELLS // self.n_columns)
        per_thread = min(max_chunk, n_queries // n_threads)
        inner = (per_thread >= PROJECTED_QUERIES and self.projected) or self.centred
        packs = PACKING_IS_FASTER and per_thread >= PACKED_QUERIES and inner.width in PACKED_WIDTHS
        screen: Screen = PackedScreen(inner) if packs else inner
        max_chunk = max(PANEL, min(max_chunk, PANEL_CELLS // screen.width))
        n_chunks = n_threads * -(-n_queries // (max_chunk * n_threads))
        return screen, PANEL * -(-n_queries // (PANEL * n_chunks))

    def _prepare(self, Q: Any) -> Array:
        if len(self.inv_norms):
            return read_only(unit_queries(Q))
        return read_only(dense_queries(Q) if sparse.issparse(Q) else Q)

    def _search_blocks(
        self, screen: Screen, starts: list[int], Q: Array, heap: Array, heap_rows: Array
    ) -> None:
        """Take a chunk of queries past the blocks of rows that begin at ``starts``."""
        data, queries = (self.X, self.inv_norms, Q), _panels(screen, Q)
        hits, n_wasted = np.zeros(TILE_ROWS, np.int64), 0
        for i, start in enumerate(starts):
            stop = min(start + self.block_size, self.n_rows)
            n_padded = stop - start + (start - stop) % TILE_ROWS
            block = *screen(self.X[start:stop], self.inv_norms[start:stop], n_padded), hits
            wasted = _search_block(data, queries, block, start, stop, i == 0, heap, heap_rows)
            n_wasted += wasted if i else 0  # at first the limits fall faster than a tile can tell
            is_coarse = n_wasted > MAX_WASTED_SHARE * i * self.block_size * len(Q)
            if is_coarse and isinstance(screen, PackedScreen):
                self._search_blocks(screen.inner, starts[i + 1 :], Q, heap, heap_rows)
                return
