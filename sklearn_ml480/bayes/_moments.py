"""The mean and scatter matrix of weighted rows, merged exactly across blocks and batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.linalg.lapack import dgeqrt

from .._base.types import Array, Floats, Mask
from .._data.partitions import Block, Partitions
from .._data.statistics import equal_up_to_rounding
from ._given import whiten

# The most bytes in one matrix of side n_features.
MEMORY_LIMIT = 2**29
# A block of this many cells stays in the cache while it is centred and multiplied.
CACHED_CELLS = 2**15
# The columns that a QR factorisation takes at a time.
QR_PANEL = 32


class MeanAndScatter(ABC):
    """The total weight, mean and scatter of the rows of X, with any y as a last column.

    The mean is ``origin + shift``, where ``origin`` is one of the rows, so that a column's offset
    costs no digits. Subclasses say how ``matrix`` holds the scatter.
    """

    def __init__(self, count: float, origin: Floats, shift: Floats, matrix: Floats) -> None:
        self.count, self.origin, self.shift, self.matrix = count, origin, shift, matrix

    @classmethod
    def of(cls, table: Partitions | Block, earlier: Self | None = None) -> Self:
        """Return the moments of a table's rows together with any earlier ones."""
        if isinstance(table, Partitions):
            found = table.reduce(cls.of)
            return found if earlier is None else earlier + found
        tables = [table.X] if table.y is None else [table.X, table.y.astype(float)[:, None]]
        if earlier is None:
            first = np.hstack([part[table.weight.argmax()] for part in tables], dtype=np.float64)
            moments = cls(0.0, first, np.zeros_like(first), cls.empty(len(first)))
        else:
            moments = cls(earlier.count, earlier.origin, earlier.shift, earlier.matrix.copy())
        with np.errstate(over="ignore", invalid="ignore"):
            for block in moments._absorb(tables, table.weight):
                moments.matrix = cls.extended(moments.matrix, block)
        return moments

    def is_constant(self, squares: Floats, table: Partitions | Block) -> Mask:
        """Return which columns vary only by rounding, given their sums of squared deviations."""
        mean, deviation = self.origin + self.shift, np.sqrt(squares / self.count)
        dtype = table.X.dtype if isinstance(table, Block) else np.float64
        return equal_up_to_rounding(mean, mean + 2 * deviation, dtype)

    def __add__(self, other: Self) -> Self:
        """Pool two sets of rows: both scatters, plus the scatter between the two means."""
        total = self.count + other.count
        with np.errstate(over="ignore", invalid="ignore"):
            gap = (other.origin - self.origin) + (other.shift - self.shift)
            between = np.sqrt(self.count * other.count / total) * gap[None]
            matrix = self.extended(self.joined(self.matrix, other.matrix), between)
            return type(self)(total, self.origin, self.shift + other.count / total * gap, matrix)

    @staticmethod
    @abstractmethod
    def empty(width: int) -> Floats:
        """Return the matrix of no rows."""

    @staticmethod
    @abstractmethod
    def extended(matrix: Floats, deviations: Floats) -> Floats:
        """Return the matrix with ``deviations' deviations`` added. It may be overwritten."""

    @staticmethod
    @abstractmethod
    def joined(first: Floats, second: Floats) -> Floats:
        """Return a new matrix for the sum of two scatters."""

    def _absorb(self, tables: list[Array], weight: Floats) -> Iterator[Floats]:
        """Add the rows to the count and the mean, and yield what they add to the scatter.

        That is ``sum(D' D)`` over the yielded blocks D. The last row of each accounts for the gap
        between its mean and the earlier one.
        """
        width = len(self.origin)
        size = max(CACHED_CELLS // width, 4 * width)
        for start in range(0, len(weight), size):
            block_weight = weight[start : start + size]
            if not (added := block_weight.sum()):
                continue
            block = np.empty((len(block_weight) + 1, width), order="F")
            rows = block[:-1]
            np.concatenate([table[start : start + size] for table in tables], axis=1, out=rows)
            rows -= self.origin
            block_mean = block_weight @ rows / added
            rows -= block_mean
            if (block_weight != 1).any():
                rows *= np.sqrt(block_weight)[:, None]
            total = self.count + added
            block[-1] = np.sqrt(self.count * added / total) * (block_mean - self.shift)
            self.count, self.shift = total, self.shift + added / total * (block_mean - self.shift)
            yield block


class Scatter(MeanAndScatter):
    """The matrix is the scatter itself."""

    @staticmethod
    def empty(width: int) -> Floats:
        return np.zeros((width, width))

    @staticmethod
    def extended(matrix: Floats, deviations: Floats) -> Floats:
        matrix += deviations.T @ deviations
        return matrix

    @staticmethod
    def joined(first: Floats, second: Floats) -> Floats:
        return first + second


class ScatterRoot(MeanAndScatter):
    """The matrix is a triangular R with ``R' R`` the scatter, which keeps twice the digits."""

    @classmethod
    def of_correlated(cls, rows: Floats, noise_root: Floats) -> Self:
        """Return the moments of generalised least squares, under a noise covariance ``C = L L'``.

        The count is ``1' C^-1 1``, the mean ``1' C^-1 rows / count``, and the scatter ``D' C^-1 D``
        for the deviations D from that mean.
        """
        white = whiten(noise_root, np.column_stack([np.ones(len(rows)), rows - rows[0]]))
        ones, white = white[:, 0], white[:, 1:]
        shift = ones @ white / (count := ones @ ones)
        root = cls.extended(cls.empty(len(shift)), white - np.outer(ones, shift))
        return cls(float(count), rows[0].copy(), shift, root)

    @staticmethod
    def empty(width: int) -> Floats:
        return np.empty((0, width))

    @staticmethod
    def extended(matrix: Floats, deviations: Floats) -> Floats:
        stacked = np.empty((len(matrix) + len(deviations), matrix.shape[1]), order="F")
        np.concatenate([matrix, deviations], out=stacked)
        rank = min(stacked.shape)
        return np.triu(dgeqrt(min(rank, QR_PANEL), stacked, overwrite_a=True)[0][:rank])

    @staticmethod
    def joined(first: Floats, second: Floats) -> Floats:
        return np.vstack([first, second])


def refuse_overflow(moments: Floats) -> None:
    if not (np.abs(moments) < 1e300).all():
        raise ValueError("The squares of the data overflow. Rescale it.")
