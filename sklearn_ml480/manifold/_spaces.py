"""The training rows as LLE sees them: as coordinates, as a mixed table, or as distances."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from .._data.weights import distinct_rows
from .._kernels.search import GappedQueryIndex, Gower, GowerIndex, build_index

# Beyond this distance, or within its inverse, a local Gram matrix loses its digits.
MAX_DISTANCE = 1e150


class Space(Protocol):
    """Distinct points. ``queries`` are rows of coordinates, or of distances to the points."""

    def __len__(self) -> int: ...

    @property
    def points(self) -> Array:
        """The points, in the form that queries have."""

    def subset(self, rows: Indices) -> Self: ...

    def nearest(self, queries: Array, k: int) -> tuple[Floats, Indices]:
        """Return the distances to each query's k nearest points, and those points."""

    def nearest_among(self, rows: Indices, candidates: Indices) -> tuple[Floats, Indices]:
        """Return the distance from each of some points to its nearest candidate, and that one."""

    def local_gram(self, queries: Array, neighbors: Indices) -> Floats:
        """Return the (n, k, k) inner products of the offsets from queries to their neighbours."""


class Coordinates:
    """Points given as rows of coordinates."""

    def __init__(self, points: Array, n_jobs: int | None, algorithm: str = "auto") -> None:
        self.points, self.n_jobs, self.algorithm = points, n_jobs, algorithm

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def _index(self) -> Any:
        return GappedQueryIndex(build_index(self.points, algorithm=self.algorithm), self.points)

    def subset(self, rows: Indices) -> "Coordinates":
        return Coordinates(self.points[rows], self.n_jobs, self.algorithm)

    def nearest(self, queries: Array, k: int) -> tuple[Floats, Indices]:
        return self._index.query(queries, k, n_jobs=self.n_jobs)

    def nearest_among(self, rows: Indices, candidates: Indices) -> tuple[Floats, Indices]:
        distance, found = self.subset(candidates).nearest(self.points[rows], 1)
        return distance[:, 0], candidates[found[:, 0]]

    def local_gram(self, queries: Array, neighbors: Indices) -> Floats:
        offsets = np.subtract(self.points[neighbors], queries[:, None], dtype=np.float64)
        offsets[np.isnan(offsets)] = 0  # a query is reconstructed in the columns that it has
        return offsets @ offsets.transpose(0, 2, 1).copy()


class MixedRows(Coordinates):
    """Points given as rows of a coded table, under Gower's distance."""

    def __init__(self, points: Array, gower: Gower, n_jobs: int | None) -> None:
        super().__init__(points, n_jobs)
        # It has no medians: a cell that a neighbour lacks cannot be reconstructed, and mismatches.
        self.gower = gower

    @cached_property
    def _index(self) -> Any:
        return GowerIndex(self.points, self.gower)

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {key: position for position, key in enumerate(_row_keys(self.points))}

    def subset(self, rows: Indices) -> "MixedRows":
        return MixedRows(self.points[rows], self.gower, self.n_jobs)

    def label_groups(self) -> Indices:
        """Number the combinations of labels. A column of two values is one of labels too."""
        X = self.points
        is_between = (np.fmin.reduce(X) < X) & (np.fmax.reduce(X) > X)
        return distinct_rows(X[:, self.gower.is_nominal | ~is_between.any(axis=0)])[1]

    def nearest(self, queries: Array, k: int) -> tuple[Floats, Indices]:
        """Put a query's own point first, and alone at distance 0: gaps can put others at 0 too."""
        distances, rows = super().nearest(queries, k)
        own = np.array([self._positions.get(key, -1) for key in _row_keys(queries)])
        distances = np.maximum(distances, np.finfo(float).eps)
        unlisted = (own >= 0) & (rows != own[:, None]).all(axis=1)
        rows[unlisted, -1] = own[unlisted]
        distances[rows == own[:, None]] = 0
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)

    def local_gram(self, queries: Array, neighbors: Indices) -> Floats:
        """Return the G in which each offset's length along a column is Gower's term there.

        A number moves along a line, labels are the corners of a simplex with sides of 1, and a
        neighbour's gap is a unit step in a direction of its own. The query's gaps add nothing.
        """
        k = neighbors.shape[1]
        gram = np.zeros((len(queries), k, k))
        for column in np.flatnonzero(self.gower.weights).tolist():
            cell, cells = queries[:, column, None], self.points[neighbors, column]
            offsets = np.nan_to_num(self.gower.offsets(column, cells, cell))
            products = offsets[:, :, None] * offsets[:, None]
            if self.gower.is_nominal[column]:
                products = np.abs(products) * np.where(cells[:, :, None] == cells[:, None], 1, 0.5)
            gram += products
            gram[:, np.arange(k), np.arange(k)] += np.isnan(cells) & ~np.isnan(cell)
        return gram


def _row_keys(X: Array) -> Iterator[bytes]:
    """Yield bytes that are equal for equal rows, whatever the sign of a zero or a NaN."""
    return (row.tobytes() for row in np.where(np.isnan(X), np.inf, X.astype(np.float64) + 0.0))


class Distances:
    """Points given as rows of a square matrix of distances."""

    def __init__(self, matrix: Array) -> None:
        self.points = matrix

    def __len__(self) -> int:
        return len(self.points)

    def subset(self, rows: Indices) -> "Distances":
        return Distances(self.points[np.ix_(rows, rows)])

    def nearest(self, queries: Array, k: int) -> tuple[Floats, Indices]:
        return build_index(self.points, "precomputed").query(queries, k, n_jobs=1)

    def nearest_among(self, rows: Indices, candidates: Indices) -> tuple[Floats, Indices]:
        between = self.points[np.ix_(rows, candidates)]
        return between.min(axis=1), candidates[between.argmin(axis=1)]

    def local_gram(self, queries: Array, neighbors: Indices) -> Floats:
        to_query = np.take_along_axis(queries, neighbors, axis=1).astype(np.float64) ** 2
        between = self.points[neighbors[:, :, None], neighbors[:, None]].astype(np.float64)
        gram = (to_query[:, :, None] + to_query[:, None] - between**2) / 2  # the law of cosines
        # Non-Euclidean distances give negative eigenvalues, which a Gram matrix cannot have.
        values, vectors = np.linalg.eigh(gram)
        return (vectors * np.maximum(values, 0)[:, None]) @ vectors.transpose(0, 2, 1)


def sparse_rows(values: Floats, columns: Indices, n_columns: int) -> sparse.csr_array:
    """Return the matrix whose row i holds ``values[i]`` in the columns ``columns[i]``."""
    # SciPy's graph routines take 32-bit positions only.
    dtype = np.int32 if max(values.size, n_columns) < 2**31 else np.int64
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=dtype)
    entries = values.ravel(), columns.astype(dtype).ravel(), starts
    return sparse.csr_array(entries, (len(values), n_columns))


def distinct_by_distance(matrix: Array) -> tuple[Indices, Indices]:
    """Check a distance matrix. Return its distinct points, and which of them each row is."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Precomputed distances must be square in fit, not {matrix.shape}.")
    if matrix.diagonal().any():
        raise ValueError(
            "Precomputed distances must be zero on the diagonal. Is this a matrix of "
            "similarities? If it is only rounding, call numpy.fill_diagonal(X, 0)."
        )
    tolerance = 1e-5 * matrix.max()
    for rows in row_blocks(*matrix.shape):
        if np.abs(matrix[rows] - matrix[:, rows].T).max() > tolerance:
            raise ValueError("Precomputed distances must be symmetric.")
    _, group = connected_components(sparse.csr_array(matrix == 0), directed=False)
    _, first, which = np.unique(group, return_index=True, return_inverse=True)
    return first, which
