"""Dense and sparse rows behind one interface: blocks, weighted squares and Gram matrices.

Columns are centred after a product, by correcting its sums, so X need not be copied. That loses
digits where a mean is huge, so such a column has an ``origin`` subtracted from its cells first.
``mean`` is what is left to subtract, and is zero unless ``centre`` is set.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from scipy import sparse

from .._base.types import Array, Floats, Indices
from .._kernels.jit import kernel
from .leverage import centre_filled_columns

RowIndex = slice | Indices

# Small enough for a block to stay in cache between its two uses in a pass.
CACHED_CELLS = 2**15
# Matrix products are slow on fewer rows, so a wide block may outgrow the cache, up to 16 MiB.
MIN_BLOCK_ROWS, MAX_BLOCK_CELLS = 512, 2**21
# A mean of more standard deviations than this is subtracted from the cells.
LARGE_OFFSET = 16


class DenseRows:
    """The rows of an array, read in float64 blocks."""

    def __init__(self, X: Array, share: Floats, centre: bool) -> None:
        self.X, self.cells_per_row = X, float(X.shape[1])
        # Sums around one of the rows are accurate, and exactly zero for a constant column.
        self.origin: Floats | None = X[share.argmax()].astype(np.float64) if centre else None
        first, second = np.zeros((2, X.shape[1]))
        for rows in self.slices():
            block = self.take(rows)
            first += share[rows] @ block
            second += share[rows] @ np.square(block, out=block if centre else None)
        self.mean = first if centre else np.zeros_like(first)
        self.variance = np.maximum(second - self.mean**2, 0)
        if self.origin is not None:
            whole_mean = self.origin + self.mean
            has_offset = whole_mean**2 > LARGE_OFFSET**2 * self.variance
            if has_offset[self.variance > 0].any():
                self.mean, self.origin = self.origin - whole_mean + self.mean, whole_mean
            else:
                self.mean, self.origin = whole_mean, None

    def recentre(self, columns: Indices, centre: Floats) -> None:
        """Centre these columns at values of ``self.X``."""
        origin = np.zeros_like(self.mean) if self.origin is None else self.origin
        origin[columns], self.mean[columns] = centre, 0
        self.origin = origin

    def slices(self, extra_cells: int = 1, read_only: bool = False) -> Iterator[slice]:
        """Yield blocks of rows that fit in the cache with ``extra_cells`` beside each row."""
        n_rows, width = self.X.shape
        if read_only and self.origin is None and self.X.dtype == np.float64:
            width = -(-width // 4)  # the block is a view, so a longer one costs no memory
        least = min(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // max(width, 1))
        size = max(CACHED_CELLS // (width + extra_cells), least, 1)
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def take(self, rows: RowIndex) -> Any:
        # ``take`` is quicker than indexing, but would first copy an X that is not contiguous.
        is_quick = not isinstance(rows, slice) and self.X.flags.c_contiguous
        block = self.X.take(cast(Indices, rows), axis=0) if is_quick else self.X[rows]
        if self.origin is None:
            return block.astype(np.float64, copy=False)
        if not block.flags.c_contiguous:
            return block - self.origin
        origins = self.origin[None].repeat(len(block), axis=0)  # short rows broadcast slowly
        return np.subtract(block, origins, out=origins)

    def take_dense(self, rows: RowIndex, columns: Indices) -> Floats:
        return self.take(rows)[:, columns]

    def squares(self, weight: Floats) -> Any:
        """Return ``weight @ X**2``."""
        return sum(weight[:, rows] @ self.take(rows) ** 2 for rows in self.slices())

    def gram(self, weight: Floats, columns: Indices) -> tuple[Floats, Floats]:
        """Return ``X' W X`` and ``X' w`` over some columns. Rows of no weight cost nothing."""
        gram, sums = np.zeros((len(columns), len(columns))), np.zeros(len(columns))
        is_whole, is_uniform = len(columns) == self.X.shape[1], weight.min() == weight.max()
        for rows in self.slices():
            part = weight[rows]
            chosen: RowIndex = rows
            if np.count_nonzero(part > 0) < len(part) / 2:
                chosen = rows.start + np.flatnonzero(part)
                part = weight[chosen]
            block = self.take(chosen) if is_whole else self.take_dense(chosen, columns)
            sums += part @ block
            if not is_uniform:
                block = block * np.sqrt(part)[:, None]
            gram += block.T @ block
        return (gram * weight[0] if is_uniform else gram), sums


class SparseRows:
    """The rows of a CSR matrix. Only a column with every entry stored can have a large offset."""

    def __init__(self, X: Any, share: Floats, centre: bool) -> None:
        X = sparse.csr_array(X, dtype=np.float64)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        self.X, self.cells_per_row = X, X.nnz / X.shape[0]
        self.origin: Floats | None = None
        self._measure(share, centre)
        has_offset = self.mean**2 > LARGE_OFFSET**2 * self.variance
        if has_offset.any():
            is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
            self.origin = np.where(has_offset & is_full, X[[share.argmax()]].toarray()[0], 0.0)
            shifted = X.data - self.origin[X.indices]
            self.X = sparse.csr_array((shifted, X.indices, X.indptr), shape=X.shape)
            self._measure(share, centre)

    def _measure(self, share: Floats, centre: bool) -> None:
        self.mean = share @ self.X if centre else np.zeros(self.X.shape[1])
        self.variance = np.maximum(self.squares(share[None])[0] - self.mean**2, 0)

    def recentre(self, columns: Indices, centre: Floats) -> None:
        """Centre these columns at values of ``self.X``."""
        wanted = np.zeros_like(self.mean)
        wanted[columns] = centre
        self.X, shift = centre_filled_columns(self.X, wanted)
        self.X.sort_indices()
        self.origin = shift if self.origin is None else self.origin + shift
        self.mean[columns] = centre - shift[columns]

    def slices(self, extra_cells: int = 1, read_only: bool = False) -> Iterator[slice]:
        yield slice(None)  # slicing would copy the rows

    def take(self, rows: RowIndex) -> Any:
        return self.X if isinstance(rows, slice) and rows == slice(None) else self.X[rows]

    def take_dense(self, rows: RowIndex, columns: Indices) -> Floats:
        return self.X[rows][:, columns].toarray()

    def squares(self, weight: Floats) -> Floats:
        """Return ``weight @ X**2``, squaring only a block of X at a time."""
        X, total = self.X, np.zeros((len(weight), self.X.shape[1]))
        size = max(1, int(max(4 * CACHED_CELLS, X.shape[1]) / (self.cells_per_row + 1)))
        for start in range(0, X.shape[0], size):
            bounds = X.indptr[start : start + size + 1]
            stored = slice(bounds[0], bounds[-1])
            parts = X.data[stored] ** 2, X.indices[stored], bounds - bounds[0]
            transposed = sparse.csc_array(parts, shape=(X.shape[1], len(bounds) - 1))
            total += (transposed @ weight[:, start : start + size].T).T
        return total

    def gram(self, weight: Floats, columns: Indices) -> tuple[Floats, Floats]:
        """Return ``X' W X`` and ``X' w`` over some columns, given in increasing order."""
        X, lower = self.X, np.zeros((len(columns), len(columns)))
        position = np.full(X.shape[1], -1)
        position[columns] = np.arange(len(columns))
        _add_sparse_gram(X.data, X.indices, X.indptr, weight, position, lower)
        return lower + np.tril(lower, -1).T, (weight @ X)[columns]


@kernel()
def _add_sparse_gram(
    data: Floats, indices: Any, indptr: Any, weight: Floats, position: Indices, gram: Floats
) -> None:
    """``gram += np.tril((A.T * weight) @ A)``, where ``A = X[:, position >= 0]``."""
    places, values = np.empty(len(gram), np.intp), np.empty(len(gram))
    for row in range(len(weight)):
        if weight[row] == 0:
            continue
        count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            place = position[indices[entry]]
            if place >= 0:
                places[count], values[count] = place, data[entry]
                count += 1
                scaled = weight[row] * data[entry]
                for other in range(count):
                    gram[place, places[other]] += scaled * values[other]
