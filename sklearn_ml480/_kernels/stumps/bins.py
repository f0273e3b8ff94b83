"""Columns cut once into at most 255 bins, dense or sparse.

Every bin of every column has a *slot*, its row in a table of sums. Column j owns the slots
``offsets[j]:offsets[j + 1]``: its bins in increasing order, then one for missing values.
A *code* is a slot counted from the column's first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numba import uintp
from numpy.typing import NDArray
from scipy import sparse

from ..._base.types import Array, Floats, Indices, Mask
from ..jit import kernel
from ..threads import map_chunks, run_chunks
from .sums import (
    TILE,
    Entries,
    RowStatistics,
    Tiles,
    add_stored_entries,
    add_tile_prefixes,
    add_tile_values,
    fill_zero_bins,
    inner_kernel,
    plain_kernel,
)

# With the code for missing values, this fills one byte.
MAX_BINS = 255
# A column that is mostly one value gets bins in proportion to the rest, which keeps the sums for
# sparse data small. Up to about this many rows, that still leaves a bin for each value.
BINS_PER_DENSITY = 1024
# About a millisecond of additions: less than this is not worth a thread.
WORK_PER_CHUNK = 2**21
# Columns are sorted and binned in blocks of about this size, which stay in the cache.
CELLS_PER_BLOCK = 2**16
# Up to this many blocks take less time than threads lose in starting and waiting for each other.
THREADED_BLOCKS = 8

Codes = NDArray[np.uint8]


def split_work(
    work: Callable[[int, int], None], n_items: int, work_per_item: int, n_jobs: int | None
) -> None:
    """Call ``work(start, stop)`` over all items, in threads if there is enough to do."""
    if n_items * work_per_item <= WORK_PER_CHUNK:
        work(0, n_items)
    else:
        run_chunks(work, n_items, -(-WORK_PER_CHUNK // work_per_item), n_jobs)


class BinnedColumns(ABC):
    """The rows ``X[rows]`` by bin. Row numbers given to the methods count within ``rows``."""

    n_rows: int
    features: Indices  # the column of X behind each binned column
    offsets: Indices
    low: Floats  # the least and greatest value in each slot
    high: Floats
    has_missing: Mask
    # One of these is None, so that kernels compile only the code for the other.
    tiles: Tiles | None = None
    entries: Entries | None = None

    @abstractmethod
    def codes(self, column: int) -> Codes:
        """Return every row's code in a column."""

    @abstractmethod
    def values(self, column: int, rows: Indices) -> Floats:
        """Return the original values of some rows in a column."""

    @abstractmethod
    def add(
        self, sums: Floats, statistics: RowStatistics, rows: Indices, scale: Floats, total: Floats
    ) -> None:
        """Add the statistics of ``rows``, times ``scale`` by channel, to the table ``sums``.

        ``total`` is what the slots of any one column add up to afterwards.
        """

    def slots(self, column: int) -> tuple[int, int]:
        """Return a column's first slot, and its slot for missing values."""
        return int(self.offsets[column]), int(self.offsets[column + 1]) - 1

    def empty_sums(self, n_channels: int) -> Floats:
        """Return a table of zeros with a row for each slot, and spare rows for padding."""
        return np.zeros((self.offsets[-1] + TILE, n_channels))


def bin_columns(X: Any, rows: Indices, n_jobs: int | None) -> BinnedColumns:
    """Bin the rows ``X[rows]`` of an array or a CSR matrix. Both get the same bins."""
    return SparseColumns(X, rows) if sparse.issparse(X) else DenseColumns(X, rows, n_jobs)


class DenseColumns(BinnedColumns):
    """One byte for each cell. X itself is not copied."""

    def __init__(self, X: Array, rows: Indices, n_jobs: int | None) -> None:
        self._X, self._rows, self._n_jobs = X, rows, n_jobs
        self.n_rows, n_columns = len(rows), X.shape[1]
        n_tiles = -(-n_columns // TILE)
        self._tiles = np.zeros((n_tiles, self.n_rows, TILE), dtype=np.uint8)
        n_threads = n_jobs if self.n_rows * n_columns > THREADED_BLOCKS * CELLS_PER_BLOCK else 1
        blocks = map_chunks(self._bin, n_columns, max(1, CELLS_PER_BLOCK // len(rows)), n_threads)
        n_slots, self.low, self.high, self.has_missing = map(
            np.concatenate, zip(*blocks, strict=True)
        )
        self.features = np.arange(n_columns)
        self.offsets = np.append(0, np.cumsum(n_slots))
        # Each column of padding has a slot of its own: additions to one slot wait for each other.
        padding = self.offsets[-1] + np.arange(n_tiles * TILE - n_columns)
        self._first_slot = (
            np.append(self.offsets[:-1], padding).astype(np.uintp).reshape(n_tiles, TILE)
        )
        self.tiles = Tiles(self._tiles, self._first_slot)

    def _bin(self, start: int, stop: int) -> tuple[Array, ...]:
        values = np.ascontiguousarray(self._X[self._rows, start:stop].T, dtype=np.float64)
        bounds = np.arange(len(values) + 1) * self.n_rows
        offsets, low, high, has_missing, codes = _bin_values(
            values.ravel(), np.sort(values).ravel(), bounds, self.n_rows
        )
        for j, column in enumerate(codes.reshape(values.shape), start):
            self._tiles[j // TILE, :, j % TILE] = column
        return np.diff(offsets), low, high, has_missing

    def codes(self, column: int) -> Codes:
        codes = np.empty(self.n_rows, dtype=np.uint8)
        _read_column(self._tiles[column // TILE].reshape(-1)[column % TILE :], codes)
        return codes

    def values(self, column: int, rows: Indices) -> Floats:
        return self._X[self._rows[rows], column].astype(np.float64, copy=False)

    def add(
        self, sums: Floats, statistics: RowStatistics, rows: Indices, scale: Floats, total: Floats
    ) -> None:
        prefix, value, channel, _ = statistics

        def add_tiles(start: int, stop: int) -> None:
            tiles, slots = self._tiles[start:stop], self._first_slot[start:stop]
            n_columns = len(self.features) - start * TILE
            add_tile_values(tiles, slots, rows, value, channel, scale, sums)
            if prefix.shape[1]:
                add_tile_prefixes(tiles, slots, n_columns, rows, prefix, scale, sums)

        work = len(rows) * TILE * (1 + prefix.shape[1])
        split_work(add_tiles, len(self._tiles), work, self._n_jobs)


class SparseColumns(BinnedColumns):
    """Only stored entries are binned and visited; zeros are found by subtraction."""

    def __init__(self, X: Any, rows: Indices) -> None:
        stored = sparse.csc_array(X[rows], dtype=np.float64)
        stored.sum_duplicates()
        stored.eliminate_zeros()
        self.n_rows = len(rows)
        # Empty columns get no slots. One is kept if need be, as a stump must name a column.
        self.features = np.flatnonzero(np.diff(stored.indptr)) if stored.nnz else np.arange(1)
        self._bounds = np.append(stored.indptr[self.features], stored.nnz).astype(np.intp)
        self._values, self._entry_rows = stored.data, stored.indices
        ordered = stored.data.copy()
        for start, stop in pairwise(self._bounds.tolist()):
            ordered[start:stop].sort()
        self.offsets, self.low, self.high, self.has_missing, self._codes = _bin_values(
            self._values, ordered, self._bounds, self.n_rows
        )
        first = self.offsets[:-1]
        self._zero_slot = first + np.add.reduceat(self.high < 0, first, dtype=np.intp)
        slots = np.repeat(first.astype(np.uint32), np.diff(self._bounds)) + self._codes
        by_row = sparse.csc_array(
            (slots, self._entry_rows, self._bounds), shape=(self.n_rows, len(first))
        ).tocsr()
        self._indptr, self._slots = by_row.indptr.astype(np.intp), by_row.data
        self.entries = Entries(self._indptr, self._slots, self._zero_slot)

    def _expand(self, column: int, entries: Array, fill: int) -> Array:
        stored = slice(self._bounds[column], self._bounds[column + 1])
        dense = np.full(self.n_rows, fill, dtype=entries.dtype)
        dense[self._entry_rows[stored]] = entries[stored]
        return dense

    def codes(self, column: int) -> Codes:
        return self._expand(column, self._codes, self._zero_slot[column] - self.offsets[column])

    def values(self, column: int, rows: Indices) -> Floats:
        return self._expand(column, self._values, 0)[rows]

    def add(
        self, sums: Floats, statistics: RowStatistics, rows: Indices, scale: Floats, total: Floats
    ) -> None:
        prefix, value, channel, _ = statistics
        add_stored_entries(self._indptr, self._slots, rows, prefix, value, channel, scale, sums)
        fill_zero_bins(self.offsets, self._zero_slot, total, sums)


def _bin_values(
    values: Floats, ordered: Floats, bounds: Indices, n_rows: int
) -> tuple[Indices, Floats, Floats, Mask, Codes]:
    """Bin the columns ``values[bounds[j]:bounds[j + 1]]``, whose other rows are zero.

    ``ordered`` holds each column sorted. Return offsets, low, high, has_missing and codes.
    """
    n_columns = len(bounds) - 1
    max_slots = min(len(values) + 2 * n_columns, (MAX_BINS + 1) * n_columns)
    low, high = np.full(max_slots, np.nan), np.full(max_slots, np.nan)
    offsets = np.zeros(n_columns + 1, dtype=np.intp)
    has_missing = np.zeros(n_columns, dtype=bool)
    _find_bins(ordered, bounds, n_rows, offsets, low, high, has_missing)
    codes = np.empty(len(values), dtype=np.uint8)
    _encode(values, bounds, offsets, high, codes)
    return offsets, low[: offsets[-1]].copy(), high[: offsets[-1]].copy(), has_missing, codes


@plain_kernel
def _read_column(interleaved: Codes, codes: Codes) -> None:
    """Copy every ``TILE``-th code. With the stride a constant, this vectorises."""
    for i in range(len(codes)):
        codes[i] = interleaved[uintp(i * TILE)]


@inner_kernel
def _next_run(ordered: Floats, at: int, stop: int, n_zeros: int) -> tuple[float, int, int, int]:
    """Return the next distinct value, its count, and the new ``at`` and ``n_zeros``."""
    if n_zeros and (at == stop or ordered[at] > 0):
        return 0.0, n_zeros, at, 0
    end = at + 1
    while end < stop and ordered[end] == ordered[at]:
        end += 1
    return ordered[at], end - at, end, n_zeros


@plain_kernel
def _find_bins(
    ordered: Floats,
    bounds: Indices,
    n_rows: int,
    offsets: Indices,
    low: Floats,
    high: Floats,
    has_missing: Mask,
) -> None:
    """Give each distinct value a bin if there is room, else each bin about as many rows.

    Three passes go over a column's runs of equal values: to count them, to add up their rows,
    and to cut them at even quantiles of that total.
    """
    for j in range(len(bounds) - 1):
        start, stop = bounds[j], bounds[j + 1]
        all_zeros = n_rows - (stop - start)
        while stop > start and np.isnan(ordered[stop - 1]):
            stop -= 1
            has_missing[j] = True
        n_present = stop - start + all_zeros
        at, n_zeros, n_distinct, majority = start, all_zeros, 0, 0
        while at < stop or n_zeros:
            _, count, at, n_zeros = _next_run(ordered, at, stop, n_zeros)
            n_distinct += 1
            majority = count if 2 * count > n_present else majority
        n_others = n_present - majority
        room = min(MAX_BINS, 3 + BINS_PER_DENSITY * n_others // (n_present + 1))
        # A frequent value counts as three bins' worth: enough for a bin to itself, and no more.
        max_count = 3 * n_others // room + 1
        at, n_zeros, mass = start, all_zeros, 0
        while at < stop or n_zeros:
            _, count, at, n_zeros = _next_run(ordered, at, stop, n_zeros)
            mass += 0 if count == majority else min(count, max_count)
        # The majority's value has a bin apart, which may also cut another in two.
        bins_per_row = (room - 2) / max(mass, 1)
        at, n_zeros, seen, slot, previous = start, all_zeros, 0, offsets[j] - 1, -2
        while at < stop or n_zeros:
            value, count, at, n_zeros = _next_run(ordered, at, stop, n_zeros)
            share = 0 if count == majority else min(count, max_count)
            quantile = int((seen + share / 2) * bins_per_row) if share else -1
            seen += share
            if quantile != previous or n_distinct <= room:
                slot += 1
                low[slot] = value
            high[slot] = value
            previous = quantile
        offsets[j + 1] = slot + 2


@kernel()
def _encode(values: Floats, bounds: Indices, offsets: Indices, high: Floats, codes: Codes) -> None:
    """Find each value's bin by a bisection of fixed depth, which needs no branches."""
    edges = np.empty(MAX_BINS + 1)
    for j in range(len(bounds) - 1):
        n_bins = offsets[j + 1] - offsets[j] - 1
        for b in range(len(edges)):
            edges[b] = high[offsets[j] + b] if b < n_bins else np.inf
        for entry in range(bounds[j], bounds[j + 1]):
            value = values[uintp(entry)]
            code = uintp(0)
            for depth in range(8):
                step = uintp(128 >> depth)
                code += step * uintp(edges[code + step - uintp(1)] < value)
            codes[uintp(entry)] = uintp(n_bins) if np.isnan(value) else code
