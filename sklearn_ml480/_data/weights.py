"""Sample weights as frequencies: weight 2 is the row twice, weight 0 the row removed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._base.sklearn_private import check_sample_weight
from .._base.types import Array, Floats, Indices, Mask
from .validation import refuse_lazy

SortKey = Callable[[Indices], Array]


class WeightedRows(NamedTuple):
    """Distinct rows, as positions in X, with the total weight of each one's copies."""

    rows: Indices
    weight: Floats


def check_weights(sample_weight: ArrayLike | None, X: Any) -> Floats:
    """Return finite, non-negative weights that are not all zero. Never write into them."""
    if type(X) is np.ndarray and X.ndim and len(X):  # the usual cases, without the slow checks
        if sample_weight is None:
            return np.ones(len(X))
        is_plain = type(sample_weight) is np.ndarray and sample_weight.dtype == np.float64
        given: Any = sample_weight
        if is_plain and given.shape == (len(X),) and given.min() >= 0 and 0 < given.max() < np.inf:
            return np.ascontiguousarray(given)
    refuse_lazy("sample_weight for data in memory", sample_weight)
    weight = check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
    if not np.isfinite(weight[:1]).all():  # scikit-learn checks arrays, but not a single number
        raise ValueError(f"sample_weight must be finite, not {weight[0]}.")
    return weight


def canonical_rows(X: Any, y: Array | None = None, weight: Floats | None = None) -> WeightedRows:
    """Drop rows of zero weight, sort the rest, and merge those equal in both X and y.

    A fit that reads only ``X[rows]`` and ``weight`` cannot tell repeated rows from weighted
    ones, or one row order from another. The order is lexicographic, so it does not depend on
    a column's offset or unit, or on whether X is dense or CSR. NaN sorts last and equals NaN.
    X is not copied, and a column is read only for the rows that are still tied.
    """
    order = np.arange(X.shape[0]) if weight is None else np.flatnonzero(weight)
    order, starts_group = _sort_into_groups(X, y, order)
    starts = np.flatnonzero(starts_group)
    copies = np.ones(len(order)) if weight is None else weight[order]
    return WeightedRows(order[starts], np.add.reduceat(copies, starts))


def distinct_rows(X: Any) -> tuple[Indices, Indices]:
    """Return the distinct rows in canonical order, and which of them each row of X is."""
    order, starts_group = _sort_into_groups(X, None, np.arange(X.shape[0]))
    which = np.empty_like(order)
    which[order] = np.cumsum(starts_group) - 1
    return order[starts_group], which


def _sort_into_groups(X: Any, y: Array | None, order: Indices) -> tuple[Indices, Mask]:
    """Sort ``order`` in place, and mark where each run of equal rows starts."""
    starts_group = np.zeros(len(order), dtype=bool)
    starts_group[0] = True
    tied = np.arange(len(order))
    for key in _sort_keys(X, y):
        values = key(order[tied])
        if not (_differs_from_previous(values) & ~starts_group[tied[1:]]).any():
            continue
        within = np.argsort(values)
        group = np.cumsum(starts_group[tied])
        if group[-1] > 1:
            group = group.astype(np.min_scalar_type(group[-1]))  # 16 bits get a radix sort
            within = within[np.argsort(group[within], kind="stable")]
        order[tied] = order[tied[within]]
        starts_group[tied[1:]] |= _differs_from_previous(values[within])
        first = starts_group[tied]
        tied = tied[~(first & np.append(first[1:], True))]
        if not len(tied):
            break
    return order, starts_group


def _differs_from_previous(values: Array) -> Mask:
    missing = values != values
    return (values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1])


def _sort_keys(X: Any, y: Array | None) -> Iterator[SortKey]:
    yield from _sparse_keys(X) if sparse.issparse(X) else _dense_keys(X)
    if y is not None:
        yield from _dense_keys(y.reshape(len(y), -1))


def _dense_keys(X: Array) -> Iterator[SortKey]:
    return (column.__getitem__ for column in X.T)


def _sparse_keys(X: Any) -> Iterator[SortKey]:
    """Yield keys on each row's k-th stored entry that sort as the dense columns would."""
    if X.format != "csr" or not X.has_canonical_format or not X.data.all():
        X = X.tocsr(copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
    lengths = np.diff(X.indptr)

    def entry(k: int, rows: Indices) -> Indices:
        return np.minimum(X.indptr[rows] + k, X.nnz - 1)

    def position(k: int, rows: Indices) -> Array:
        # An earlier positive entry makes a row larger, and an earlier negative one smaller.
        at = entry(k, rows)
        signed = np.where(X.data[at] < 0, -1, 1) * (X.shape[1] - X.indices[at])
        return np.where(k < lengths[rows], signed, 0)

    def value(k: int, rows: Indices) -> Array:
        return np.where(k < lengths[rows], X.data[entry(k, rows)], 0)

    for k in range(lengths.max()):
        yield partial(position, k)
        yield partial(value, k)
