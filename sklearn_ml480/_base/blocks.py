"""Work on large arrays in blocks of rows, so that temporaries stay small."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_CELLS = 2**19


def row_blocks(n_rows: int, cells_per_row: int) -> Iterator[slice]:
    """Yield consecutive slices of rows that hold about ``BLOCK_CELLS`` cells each."""
    size = max(1, BLOCK_CELLS // max(1, cells_per_row))
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))


def column_moments(
    X: NDArray[Any], index: NDArray[np.intp], weight: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's weighted mean and standard deviation over the rows ``X[index]``.

    Sums run in float64 around the first row, so an offset costs no accuracy and a constant
    column has a deviation of exactly zero.
    """
    share = weight / weight.sum()
    origin = X[index[0]].astype(np.float64)
    blocks = list(row_blocks(len(index), X.shape[1]))
    shift: Any = sum(share[rows] @ (X[index[rows]] - origin) for rows in blocks)
    variance = sum(share[rows] @ (X[index[rows]] - origin - shift) ** 2 for rows in blocks)
    deviation = np.sqrt(variance)
    # Squares may have underflowed in these columns, so they are read again in a smaller unit.
    if len(tiny := np.flatnonzero(deviation < 2.0**-450)):
        unit, squares = 2.0**-900, np.zeros(len(tiny))
        for rows in blocks:
            gaps = X[np.ix_(index[rows], tiny)] - origin[tiny] - shift[tiny]
            squares += np.square(np.sqrt(share[rows, None]) / unit * gaps).sum(axis=0)
        deviation[tiny] = unit * np.sqrt(squares)
    return origin + shift, deviation
