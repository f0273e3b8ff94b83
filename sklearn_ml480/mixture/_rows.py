"""Weighted rows, in memory or in Dask, served to the kernels one chunk at a time."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from .._data.partitions import Block, Partitions, add_up
from .._kernels.gaussian.tiles import GROUP_ROWS, tile_values, to_tiles
from .._kernels.simd.lanes import padded
from .._kernels.threads import map_chunks

T = TypeVar("T")

# A chunk holds this many cells and responsibilities, so that its work stays in the CPU's cache.
CHUNK_CELLS = 2**18
# A table this small is cached as tiles; a larger one is read from X on each pass.
CACHED_CELLS = 2**20
# So are training rows this narrow, which take a third of a pass to read and little room to keep.
CACHED_COLUMNS = 4


class Chunk(NamedTuple):
    """Rows in the kernels' layout: a tile is WIDTH rows, one in each lane of a SIMD vector.

    The last tile is filled up with rows of zero weight.
    """

    rows: Indices  # (n,) positions in X
    tiles: Floats  # (n_tiles, d, WIDTH)
    weight: Floats  # (n_tiles, WIDTH)
    incomplete: bool  # whether these rows have missing numbers
    indicators: Any = None  # sparse (n_tiles * WIDTH, n_labels), if the table has categories

    def by_row(self, tiled: Floats) -> Floats:
        """Return an array of shape (n_tiles, m, WIDTH) as (n, m)."""
        return tiled.transpose(0, 2, 1).reshape(-1, tiled.shape[1])[: len(self.rows)]


def one_hot(labels: Indices, k: int, chunk: Chunk) -> Floats:
    """Return the responsibilities that give each of a chunk's rows wholly to one component."""
    return (tile_values(labels)[:, None] == np.arange(k)[:, None]) * chunk.weight[:, None]


class ArrayRows:
    """The rows ``X[index]``: complete ones first, then the others by their gaps' number and places.

    Weights are held as shares that sum to one, so their size cannot overflow a sum. Rows that
    are only queried have none, and each counts as one. For a part of a larger table, shares are
    of that table's ``total_weight``. X holds the numeric columns, and ``indicators`` is a sparse
    matrix that marks the labels in each of its rows, if the table has categories.
    """

    def __init__(
        self,
        X: Array,
        index: Indices,
        weight: Floats | None,
        n_jobs: int | None,
        total_weight: float | None = None,
        indicators: Any = None,
    ) -> None:
        order, n_complete = _group_by_pattern(X, index)
        self.X, self.index, self.n_jobs = X, index[order], n_jobs
        self.n_columns, self.indicators = X.shape[1], indicators
        self.total_weight = total_weight or float(len(index) if weight is None else weight.sum())
        self.share = (
            np.broadcast_to(1.0, len(index))
            if weight is None
            else weight[order] / self.total_weight
        )
        self.n_complete, self.incomplete = n_complete, n_complete < len(index)
        self._parts = [(0, n_complete, False), (n_complete, len(index), True)]
        self._cached: dict[tuple[int, int], Chunk] = {}
        self._cached_size = 0
        self._keeps_tiles = len(index) * self.n_columns <= CACHED_CELLS or (
            weight is not None and self.n_columns <= CACHED_COLUMNS
        )

    def __len__(self) -> int:
        return len(self.index)

    def part(self, index: Indices, weight: Floats | None) -> "ArrayRows":
        """Return other rows of the same table."""
        return ArrayRows(self.X, index, weight, self.n_jobs, indicators=self.indicators)

    def indicators_of(self, index: Indices) -> Any:
        """Return some rows of ``indicators``, or None if the table has no categories."""
        return None if self.indicators is None else self.indicators[index]

    def map(self, work: Callable[[Chunk], T], n_components: int, min_rows: int = 1) -> Iterator[T]:
        """Yield ``work(chunk)`` in order, on threads, for chunks of ``min_rows`` or more."""
        size = max(CHUNK_CELLS // (self.n_columns + n_components), min_rows)
        size = padded(size, GROUP_ROWS)
        if size != self._cached_size:
            self._cached, self._cached_size = {}, size
        spans = []
        for begin, end, incomplete in self._parts:
            spans += [(at, min(at + size, end), incomplete) for at in range(begin, end, size)]
        if len(spans) == 1:
            return iter([work(self._chunk(*spans[0]))])
        return map_chunks(lambda i, _: work(self._chunk(*spans[i])), len(spans), 1, self.n_jobs)

    def reduce(
        self,
        work: Callable[[Chunk], T],
        n_components: int,
        min_rows: int = 1,
        combine: Callable[[Iterable[T]], T] = add_up,
    ) -> T:
        """Return the results of ``map`` combined."""
        return combine(self.map(work, n_components, min_rows))

    def collect(self, work: Callable[[Chunk], Array], n_components: int, out: Array) -> Array:
        """Write each chunk's result into its rows of ``out``, and return ``out``."""

        def write(chunk: Chunk) -> None:
            out[chunk.rows] = work(chunk)

        deque(self.map(write, n_components), maxlen=0)
        return out

    def _chunk(self, start: int, stop: int, incomplete: bool) -> Chunk:
        if (start, stop) in self._cached:
            return self._cached[start, stop]
        index = self.index[start:stop]
        weight = tile_values(self.share[start:stop])
        if (indicators := self.indicators_of(index)) is not None:
            indicators.resize(weight.size, indicators.shape[1])
        chunk = Chunk(index, to_tiles(self.X, index), weight, incomplete, indicators)
        if self._keeps_tiles:
            self._cached[start, stop] = chunk
        return chunk


class DaskRows:
    """The rows of a Dask table. Each pass makes ``ArrayRows`` of a partition on its worker."""

    indicators = None

    def __init__(self, table: Partitions, n_jobs: int | None) -> None:
        self.table, self.n_jobs, self.n_columns = table, n_jobs, table.shape[1]
        n_rows, total_weight, n_incomplete = table.reduce(_totals)
        self.n_rows, self.total_weight = int(n_rows), float(total_weight)
        self.incomplete = bool(n_incomplete)

    def __len__(self) -> int:
        return self.n_rows

    def reduce(
        self,
        work: Callable[[Chunk], T],
        n_components: int,
        min_rows: int = 1,
        combine: Callable[[Iterable[T]], T] = add_up,
    ) -> T:
        """Return ``work(chunk)`` combined over the chunks of every partition."""
        rows_of = functools.partial(partition_rows, self.total_weight)
        return self.table.reduce(
            lambda block: rows_of(block).reduce(work, n_components, min_rows, combine), combine
        )


AnyRows = ArrayRows | DaskRows


def count_rows(X: Any, weight: Floats | None) -> float:
    """Return the number of rows that have weight, or their total weight if that is more."""
    return len(X) if weight is None else max(int((weight > 0).sum()), float(weight.sum()))


def check_row_count(k: int, n_samples: float) -> None:
    """Refuse more components than rows."""
    if n_samples < k:
        raise ValueError(
            f"n_components={k} needs at least as many rows, but n_samples={n_samples:g}."
        )


def partition_rows(total_weight: float, block: Block) -> ArrayRows:
    """Return one partition's rows. They get one thread, since Dask runs a partition on each."""
    return ArrayRows(block.X, np.arange(len(block.X)), block.weight, 1, total_weight)


def _totals(block: Block) -> Floats:
    """Return a partition's row count, its weight, and whether it has a missing cell."""
    return np.array([len(block.X), block.weight.sum(), np.isnan(block.X.min())])


def _group_by_pattern(X: Array, index: Indices) -> tuple[Indices | slice, int]:
    """Return a stable order by pattern of missing cells, and the number of complete rows."""
    if not np.isnan(X.min(initial=0)):
        return slice(None), len(index)
    blocks = row_blocks(len(index), X.shape[1])
    gaps = (np.isnan(X[index[rows]]) for rows in blocks)
    parts = [(np.packbits(part, axis=1), part.sum(axis=1)) for part in gaps]
    patterns, n_gaps = map(np.concatenate, zip(*parts, strict=True))
    # Among rows with equally many gaps, the kernels' branches are predictable.
    return np.lexsort([*patterns.T, n_gaps]), int((n_gaps == 0).sum())
