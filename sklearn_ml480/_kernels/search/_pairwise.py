"""Search among distances that are given, or that scikit-learn computes a block at a time."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import DistanceMetric, pairwise_distances

from ..._base.types import Array
from ._heap import heap_push, inner_kernel
from ._index import ChunkedIndex, dense_queries

# The distances of one chunk of queries.
CHUNK_CELLS = 2**21


@inner_kernel
def _select(distances: Array, heap: Array, heap_rows: Array) -> None:
    for query in range(len(distances)):
        for row in range(distances.shape[1]):
            if distances[query, row] <= heap[query, 0]:
                heap_push(heap, heap_rows, query, distances[query, row], row)


@inner_kernel
def _select_stored(
    starts: Array, rows: Array, distances: Array, heap: Array, heap_rows: Array
) -> None:
    for query in range(len(heap)):
        for at in range(starts[query], starts[query + 1]):
            heap_push(heap, heap_rows, query, distances[at], rows[at])


class PrecomputedIndex(ChunkedIndex):
    """Each query is its own row of distances to the training rows.

    In a sparse row only the stored entries are neighbours. Places that they cannot fill come
    back with an infinite distance and the position ``n_rows``.
    """

    has_infinity = True

    def __init__(self, n_rows: int) -> None:
        self.n_rows = self.n_columns = n_rows
        self.chunk_size = max(1, CHUNK_CELLS // n_rows)

    def _fill_heaps(self, Q: Any, heap: Array, heap_rows: Array) -> None:
        if sparse.issparse(Q):
            Q = sparse.csr_array(Q, dtype=np.float64, copy=True)
            Q.sum_duplicates()  # or a row stored twice would vote twice
            starts, rows = Q.indptr.astype(np.intp), Q.indices.astype(np.intp)
            _select_stored(starts, rows, Q.data, heap, heap_rows)
        else:
            _select(dense_queries(Q), heap, heap_rows)


class PairwiseIndex(ChunkedIndex):
    """Any metric of ``pairwise_distances``, a callable or a DistanceMetric."""

    has_infinity = True

    def __init__(self, X: Any, metric: Any, params: dict[str, Any]) -> None:
        self.X = X if sparse.issparse(X) else np.asarray(X, np.float64)
        self.metric, self.params = metric, params
        self.n_rows, self.n_columns = X.shape
        self.chunk_size = max(1, CHUNK_CELLS // max(X.shape))
        self._distances(self.X[:1], self.X[-1:])  # bad parameters fail now

    def _distances(self, Q: Any, X: Any) -> Array:
        Q = sparse.csr_array(Q) if sparse.issparse(X) else dense_queries(Q)
        if isinstance(self.metric, DistanceMetric):
            distances = self.metric.pairwise(Q, X)
        else:
            distances = pairwise_distances(Q, X, metric=self.metric, **self.params)
        if not (distances >= 0).all():
            raise ValueError(
                f"metric={self.metric!r} gave a NaN or negative distance. "
                "Remove the rows on which it is not defined, or choose another metric."
            )
        return np.ascontiguousarray(distances, np.float64)

    def _fill_heaps(self, Q: Any, heap: Array, heap_rows: Array) -> None:
        _select(self._distances(Q, self.X), heap, heap_rows)
