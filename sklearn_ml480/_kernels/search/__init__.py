"""Exact nearest-neighbour search.

``build_index(X).query(Q, k)`` gives, up to the rounding of float64::

    distances = cdist(Q, X, metric)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows

The methods differ only in how they prove that a row is too far away to be worth measuring:

- ``_tree``: by its distance to a box of a k-d tree, in few dimensions.
- ``_tiles``: by a lower bound from a float32 or int16 dot product (``_screens``), in many.
- ``_shortlist``: by a lower bound from another device, such as a GPU.
- ``_sparse``: by a lower bound from the columns that two sparse rows share.
- ``_gower``: by its distance to the box of a tile of rows, under Gower's distance.
- ``_scan`` and ``_pairwise``: not at all. They measure every pair.

``_mapped`` turns further metrics into Minkowski distances, and ``_choose`` picks the method.
"""

from ._choose import METRICS, SPARSE_METRICS, build_index, resolve_metric
from ._gower import Gower, GowerIndex
from ._index import STORED_DTYPES, Index
from ._scan import GappedQueryIndex

__all__ = [
    "METRICS",
    "SPARSE_METRICS",
    "STORED_DTYPES",
    "GappedQueryIndex",
    "Gower",
    "GowerIndex",
    "Index",
    "build_index",
    "resolve_metric",
]
