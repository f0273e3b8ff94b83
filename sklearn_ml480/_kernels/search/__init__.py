"""Exact nearest-neighbour search.

``build_index(X).query(Q, k)`` gives what comparing every pair in float64 would. The methods
differ only in how they prove that a row is too far away to be worth measuring.
"""

from ._choose import METRICS, SPARSE_METRICS, build_index, resolve_metric
from ._index import STORED_DTYPES, Index

__all__ = ["METRICS", "SPARSE_METRICS", "STORED_DTYPES", "Index", "build_index", "resolve_metric"]
