"""Distances between ``X[i]`` and ``Q[j]``, in float64 and from differences.

Every distance that a dense index returns comes from here, so an offset costs no accuracy.
"""

from typing import Any

import numpy as np

from ..._base.types import Array
from ..jit import REASSOCIATE, kernel
from ._heap import inner_kernel
from ._index import dense_queries, read_only

summing_kernel = kernel(_nrt=False, fastmath=REASSOCIATE)

# A bound is widened by this factor before it prunes, to cover the rounding of float64 sums.
MARGIN = 1 + 2.0**-30
# A sum of powers below this may have lost terms to underflow.
TINY = 1e-280
# Unit vectors this close, squared, differ only by the rounding of their normalisation.
SAME_DIRECTION = 1e-30
# Kernels take the rows' inverse norms under the cosine metric, and this under any other.
NO_NORMS = np.empty(0)


@inner_kernel
def _scaled_length(X: Array, i: int, Q: Array, j: int) -> float:
    """Return the length of the gaps that are not NaN, with no square to overflow or underflow."""
    length = 0.0
    for column in range(X.shape[1]):
        gap = abs(np.float64(X[i, column]) - Q[j, column])
        if gap > 0:
            length = np.hypot(length, gap)
    return length


@summing_kernel
def euclidean(X: Array, i: int, Q: Array, j: int) -> float:
    """Return |x - q|, rescaling only where the plain sum leaves float64's range."""
    total = 0.0
    for column in range(X.shape[1]):
        gap = np.float64(X[i, column]) - Q[j, column]
        total += gap * gap
    return np.sqrt(total) if TINY < total < np.inf else _scaled_length(X, i, Q, j)


@inner_kernel
def _scaled_minkowski(X: Array, i: int, Q: Array, j: int, p: float) -> float:
    """Measure in units of the largest gap, so that no power overflows or underflows."""
    largest = 0.0
    for column in range(X.shape[1]):
        largest = max(largest, abs(np.float64(X[i, column]) - Q[j, column]))
    if p == np.inf or largest == 0 or largest == np.inf:
        return largest
    total = 0.0
    for column in range(X.shape[1]):
        total += (abs(np.float64(X[i, column]) - Q[j, column]) / largest) ** p
    return largest * total ** (1 / p)


@summing_kernel
def minkowski(X: Array, i: int, Q: Array, j: int, p: float) -> float:
    """Return (sum |x - q|^p)^(1/p), rescaled in the same way."""
    if p == 2:
        return euclidean(X, i, Q, j)
    total = 0.0
    if p == 1:
        for column in range(X.shape[1]):
            total += abs(np.float64(X[i, column]) - Q[j, column])
        return total
    if p < np.inf:
        for column in range(X.shape[1]):
            total += abs(np.float64(X[i, column]) - Q[j, column]) ** p
        if TINY < total < np.inf:
            return total ** (1 / p)
    return _scaled_minkowski(X, i, Q, j, p)


@summing_kernel
def cosine(X: Array, i: int, inverse_norm: float, Q: Array, j: int) -> float:
    """Return 1 - cos as |x / |x| - q|^2 / 2, which keeps its digits at small angles.

    ``Q[j]`` has unit length or is zero. A row of zeros is at distance 1 from every row.
    """
    chord, length = 0.0, 0.0
    for column in range(X.shape[1]):
        gap = X[i, column] * inverse_norm - Q[j, column]
        chord += gap * gap
        length += Q[j, column] * Q[j, column]
    if inverse_norm == 0 or length == 0:
        return 1.0
    return chord / 2 if chord > SAME_DIRECTION else 0.0


@summing_kernel
def nan_euclidean(X: Array, i: int, Q: Array, j: int) -> float:
    """Scale the distance over the columns that both rows have up to all the columns."""
    total, shared = 0.0, 0.0
    for column in range(X.shape[1]):
        gap = np.float64(X[i, column]) - Q[j, column]
        present = gap == gap
        total += gap * gap if present else 0.0
        shared += 1.0 if present else 0.0
    if not shared:
        return np.inf
    length = np.sqrt(total) if TINY < total < np.inf else _scaled_length(X, i, Q, j)
    return length * np.sqrt(X.shape[1] / shared)


@inner_kernel
def _fill_inverse_norms(X: Array, origin: Array, out: Array) -> None:
    for i in range(len(X)):
        norm = euclidean(X, i, origin, np.intp(0))
        out[i] = 1 / norm if norm > 1e-308 else 0.0


def inverse_norms(X: Array) -> Array:
    """Return 1 / length for each row, and 0 for a row of zeros."""
    out = np.empty(len(X))
    _fill_inverse_norms(X, np.zeros((1, X.shape[1])), out)
    return out


def unit_queries(Q: Any) -> Array:
    """Return a float64 copy of a chunk of queries, of unit length as ``cosine`` needs them."""
    Q = dense_queries(Q)
    Q *= inverse_norms(read_only(Q))[:, None]
    return Q
