"""Euclidean and cosine search among candidates that another device proposes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..._base.types import Array
from ._distances import MARGIN, NO_NORMS, cosine, euclidean, inverse_norms, unit_queries
from ._heap import heap_push, inner_kernel, sort_heaps
from ._index import Index, dense_queries, queries_per_call, read_only

# propose(Q, m) gives each query's m candidates, and a lower bound on every other row's distance.
Propose = Callable[[Array, int], tuple[Array, Array]]
# It is made from the rows, and from their inverse norms, which are empty unless for cosine.
Proposer = Callable[[Array, Array], Propose]

# Candidates beyond k, so that the bound on the other rows usually clears the k-th distance.
SPARE_CANDIDATES = 16
CHUNK_QUERIES = 4096


@inner_kernel
def _measure(
    X: Array, inv_norms: Array, Q: Array, rows: Array, heap: Array, heap_rows: Array
) -> None:
    for query in range(len(Q)):
        for row in rows[query]:
            if len(inv_norms):
                distance = cosine(X, row, inv_norms[row], Q, query)
            else:
                distance = euclidean(X, row, Q, query)
            heap_push(heap, heap_rows, query, distance, row)


class ShortlistIndex(Index):
    """Measures the candidates as every index does, so the result is the same.

    A query for which the bound does not rule out all other rows, as among many ties, goes to the
    index that ``build`` returns.
    """

    def __init__(
        self, X: Any, proposer: Proposer, build: Callable[[], Index], *, is_cosine: bool = False
    ) -> None:
        self.X, self.build = read_only(X), build
        self.n_rows, self.n_columns = self.X.shape
        self.inv_norms = inverse_norms(self.X) if is_cosine else NO_NORMS
        self.propose = proposer(self.X, self.inv_norms)
        self.chunk_size = min(CHUNK_QUERIES, queries_per_call(1, self.n_columns))

    @cached_property
    def fallback(self) -> Index:
        return self.build()

    def _search(self, Q: Any, heap: Array, heap_rows: Array, n_jobs: int | None) -> None:
        k, is_cosine = heap.shape[1], len(self.inv_norms) > 0
        unsure = np.empty(len(heap), dtype=bool)
        for start in range(0, len(heap), self.chunk_size):
            chunk = slice(start, start + self.chunk_size)
            queries = unit_queries(Q[chunk]) if is_cosine else dense_queries(Q[chunk])
            rows, lower_bound = self.propose(queries, k + SPARE_CANDIDATES)
            _measure(
                self.X, self.inv_norms, read_only(queries), rows, heap[chunk], heap_rows[chunk]
            )
            sort_heaps(heap[chunk], heap_rows[chunk])
            # The bound is Euclidean, so a cosine distance is turned into its chord.
            radius = np.sqrt(2 * heap[chunk, -1]) + 4e-15 if is_cosine else heap[chunk, -1]
            unsure[chunk] = ~(lower_bound / MARGIN > radius)
        if unsure.any():
            heap[unsure], heap_rows[unsure] = self.fallback.query(
                Q[np.flatnonzero(unsure)], k, n_jobs
            )
