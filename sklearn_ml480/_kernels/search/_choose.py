"""Pick a search method from the metric and the data."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS

from . import _mapped
from ._index import Index
from ._pairwise import PairwiseIndex, PrecomputedIndex
from ._scan import ScanIndex
from ._shortlist import Proposer, ShortlistIndex
from ._sparse import SparseIndex
from ._tiles import TiledIndex
from ._tree import TreeIndex

Metric: TypeAlias = str | Callable[..., float] | DistanceMetric

# A k-d tree always wins up to the first number of columns, and is never tried above the second.
ALWAYS_TREE_COLUMNS, MAX_TREE_COLUMNS = 4, 16
# Between the two, a trial decides, if there are enough rows to repay it.
MIN_TRIAL_ROWS = 2**15
# The cost of each row that the trial visits, in rows that the tiles or a scan get through.
TILED_ROWS_PER_VISIT, SCANNED_ROWS_PER_VISIT = 150, 16
# Up to this many cells, measuring every pair takes less time than preparing tiles.
TINY_TABLE = 2**12

_POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": np.inf}
_ALIASES = {
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "l1": "manhattan",
    "l2": "euclidean",
    "p": "minkowski",
}
_MAPPINGS = {
    "haversine": _mapped.haversine,
    "mahalanobis": _mapped.mahalanobis,
    "minkowski": _mapped.weighted_minkowski,
    "seuclidean": _mapped.seuclidean,
    "sqeuclidean": _mapped.sqeuclidean,
}
# The parameters of the metrics that are computed here. The others check their own.
_PARAMETERS = {
    **dict.fromkeys([*_POWERS, *_MAPPINGS, "cosine", "nan_euclidean", "precomputed"], ()),
    "gower": ("w", "ranges"),
    "mahalanobis": ("VI", "V"),
    "minkowski": ("p", "w"),
    "seuclidean": ("V",),
}
METRICS = {*VALID_METRICS["brute"], *_ALIASES, *_PARAMETERS}
SPARSE_METRICS = (*_POWERS, *_ALIASES, "minkowski", "cosine", "precomputed")


def resolve_metric(
    metric: Metric, p: float = 2, params: dict[str, Any] | None = None
) -> tuple[Metric, dict[str, Any]]:
    """Return a metric under its one standard name, with its checked parameters."""
    params = {name: value for name, value in (params or {}).items() if value is not None}
    if callable(metric):
        return metric, params
    if isinstance(metric, DistanceMetric):
        if params:
            raise ValueError("A DistanceMetric holds its own parameters. Drop metric_params.")
        return metric, params
    metric = _ALIASES.get(metric, metric)
    if metric in _PARAMETERS and (unknown := params.keys() - _PARAMETERS[metric]):
        raise ValueError(f"metric={metric!r} takes no {sorted(unknown)} in metric_params.")
    if metric in ("mahalanobis", "seuclidean") and not params:
        raise ValueError(f"metric={metric!r} needs {_PARAMETERS[metric][0]!r} in metric_params.")
    if metric == "minkowski":
        p = params.get("p", p)
        if p is None or not p > 0:
            raise ValueError(f"metric='minkowski' needs a positive p, not {p}.")
        names = [name for name, power in _POWERS.items() if power == p]
        if names and "w" not in params:
            return names[0], {}
        params["p"] = float(p)
    return metric, params


def build_index(
    X: Any,
    metric: Metric = "euclidean",
    params: dict[str, Any] | None = None,
    *,
    algorithm: str = "auto",
    leaf_size: int = 30,
    proposer: Proposer | None = None,
) -> Index:
    """Return an exact index of the rows of X, a checked array or CSR matrix.

    The index may read X in place, so X must not change afterwards. With
    ``metric="precomputed"`` only the number of rows is used. ``algorithm`` may insist on a tree
    or on none, for the metrics that have the choice. It never changes a result, nor does
    ``proposer``, which serves dense rows under the cosine and the Euclidean family of metrics.
    Gower's distance depends on the kinds of the columns, so its callers build a ``GowerIndex``.
    """
    metric, params = resolve_metric(metric, params=params)
    if metric == "precomputed":
        return PrecomputedIndex(X.shape[0])
    if isinstance(metric, DistanceMetric):
        # Those without parameters are known by their class, and get the fast methods.
        name = type(metric).__name__.partition("Distance")[0].lower()
        metric = name if name in (*_POWERS, "haversine") else metric
    if not isinstance(metric, str):
        return PairwiseIndex(X, metric, params)
    p = _POWERS.get(metric, params.get("p", 2.0))
    is_minkowski = metric in _POWERS or (metric == "minkowski" and "w" not in params)
    if sparse.issparse(X):
        if is_minkowski or metric == "cosine":
            return SparseIndex(X, p, is_cosine=metric == "cosine")
        raise ValueError(
            f"metric={metric!r} does not take sparse input. Use an unweighted Minkowski metric, "
            "'cosine' or a callable, or pass X.toarray()."
        )
    build = partial(
        _minkowski_index, p=p, algorithm=algorithm, leaf_size=leaf_size, proposer=proposer
    )
    if is_minkowski:
        return build(X)
    if metric == "cosine":
        tiles = partial(TiledIndex, X, is_cosine=True)
        return tiles() if proposer is None else ShortlistIndex(X, proposer, tiles, is_cosine=True)
    if metric == "nan_euclidean":
        return ScanIndex(X, skip_nan=True)
    if metric in _MAPPINGS:
        # Rows are mapped relative to their median, so that an offset loses no digits.
        origin = np.quantile(X, 0.5, axis=0, method="lower").astype(np.float64)
        return _mapped.MappedIndex(X, _MAPPINGS[metric](origin, params), build)
    return PairwiseIndex(X, metric, params)


def _minkowski_index(
    X: Any, p: float, algorithm: str, leaf_size: int, proposer: Proposer | None
) -> Index:
    if proposer is not None and p == 2:
        return ShortlistIndex(
            X, proposer, partial(_minkowski_index, X, p, algorithm, leaf_size, None)
        )
    use_tree = _tree_is_faster(X, p) if algorithm == "auto" else algorithm != "brute"
    if use_tree:
        return TreeIndex(X, p, leaf_size)
    return TiledIndex(X) if p == 2 and X.size > TINY_TABLE else ScanIndex(X, p)


def _tree_is_faster(X: Any, p: float) -> bool:
    """Decide by the shape, and where that is not enough, by a trial on a sample of the rows.

    A tree prunes well in few dimensions, and the data may have fewer than it has columns.
    """
    n_rows, n_columns = X.shape
    if n_columns <= ALWAYS_TREE_COLUMNS or n_columns > MAX_TREE_COLUMNS:
        return n_columns <= ALWAYS_TREE_COLUMNS
    if n_rows < MIN_TRIAL_ROWS:
        return p not in (1, 2, np.inf)  # other powers are slow to measure
    # A tree on every 16th row, queried with 32 rows that are not in it.
    probes = X[np.linspace(0, n_rows // 16 - 1, 32).astype(int) * 16 + 8]
    visited = TreeIndex(X[::16], p).mean_rows_visited(probes, 10)
    return visited * (TILED_ROWS_PER_VISIT if p == 2 else SCANNED_ROWS_PER_VISIT) < n_rows
