"""Measure every pair of dense rows: for the metrics and sizes where nothing can be skipped."""

from typing import Any

import numpy as np

from ._distances import cosine, minkowski, nan_euclidean
from ._heap import Array, inner_kernel, offer
from ._index import Index, dense_queries, queries_per_call, read_only

# Rows are taken in blocks that stay in cache while a chunk of queries passes over them.
CACHED_CELLS = 2**14


@inner_kernel
def scan(
    X: Array, factors: Array, p: float, skip_nan: bool, Q: Array, best: Array, found: Array
) -> None:
    """Offer every row to every query. ``factors`` are inverse norms for cosine, else empty."""
    step = max(1, CACHED_CELLS // X.shape[1])
    for start in range(0, len(X), step):
        for query in range(len(Q)):
            for row in range(start, min(start + step, len(X))):
                if skip_nan:
                    distance = nan_euclidean(X, row, Q, query)
                elif len(factors):
                    distance = cosine(X, row, factors[row], Q, query)
                else:
                    distance = minkowski(X, row, Q, query, p)
                if distance <= best[query, 0]:
                    offer(best, found, query, distance, row)


class ScanIndex(Index):
    """Minkowski distances of any power, or Euclidean distances that skip NaN."""

    def __init__(self, X: Any, p: float = 2.0, *, skip_nan: bool = False) -> None:
        self.X, self.p, self.skip_nan = read_only(X), p, skip_nan
        self.n_rows = len(self.X)
        self.chunk_size = queries_per_call(self.X.size, self.X.shape[1])

    def _fill_heaps(self, Q: Any, best: Array, found: Array) -> None:
        Q = dense_queries(Q, self.X.shape[1])
        scan(self.X, np.empty(0), self.p, self.skip_nan, Q, best, found)
