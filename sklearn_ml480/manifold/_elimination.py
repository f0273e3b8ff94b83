"""LU factors of a sparse matrix that fills in, as that of a graph of high dimension does.

SuperLU works through the dense part of such factors at a few per cent of a matrix product's rate.
Here the unknowns with few entries are eliminated while that is cheap, and what is left, the Schur
complement, is factored as a dense matrix. Every step is short, so Ctrl-C is heard between them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from .._base.types import Array, Floats, Mask
from .._kernels.threads import run_chunks

# A round of sparse elimination takes as long, for each entry, as this many dense operations.
OPERATIONS_PER_ENTRY = 3000
# Columns that the dense factorisation takes at a time.
BLOCK = 256


class Round(NamedTuple):
    """The blocks of [[D, B], [C, E]], where D is diagonal. What is left is E - C inv(D) B."""

    is_pivot: Mask
    D: Floats
    B: sparse.csr_array
    C: sparse.csr_array


def eliminate(matrix: sparse.csr_array, threshold: float) -> tuple[list[Round], sparse.csr_array]:
    """Return the rounds of elimination that save time, and the matrix that they leave."""
    rounds: list[Round] = []
    while True:
        n, is_pivot = matrix.shape[0], _independent_pivots(matrix, threshold)
        if is_pivot.all() or 2 * n**2 * int(is_pivot.sum()) <= OPERATIONS_PER_ENTRY * matrix.nnz:
            return rounds, matrix
        top, bottom = matrix[is_pivot], matrix[~is_pivot]
        D, B, C = matrix.diagonal()[is_pivot], top[:, ~is_pivot], bottom[:, is_pivot]
        rounds.append(Round(is_pivot, D, B, C))
        matrix = bottom[:, ~is_pivot] - C @ (sparse.diags_array(1 / D) @ B)


def _independent_pivots(matrix: sparse.csr_array, threshold: float) -> Mask:
    """Choose diagonal entries that no other entry links, greedily by Markowitz's count of fill.

    For stability, a pivot must exceed ``threshold`` times the largest entry in its column.
    """
    columns = matrix.tocsc()
    fill = np.diff(matrix.indptr).astype(np.int64) * np.diff(columns.indptr)
    largest = np.maximum.reduceat(np.abs(columns.data), columns.indptr[:-1])
    is_free, is_pivot = np.abs(matrix.diagonal()) > threshold * largest, np.zeros(len(fill), bool)
    for i in np.argsort(fill, kind="stable")[: len(fill) // 2].tolist():
        if is_free[i]:
            is_pivot[i] = True
            for side in (matrix, columns):
                is_free[side.indices[side.indptr[i] : side.indptr[i + 1]]] = False
    return is_pivot


def blocked_lu(A: Floats, n_jobs: int | None) -> tuple[Floats, Array]:
    """Return ``linalg.lu_factor(A)``, overwriting A, which is in Fortran order."""
    n = len(A)
    pivots = np.empty(n, np.int32)

    def update(first: int, panel: Floats, start: int, stop: int) -> None:
        """Apply a factored panel's swaps of rows to a block of columns, and its elimination."""
        last, block = first + panel.shape[1], A[:, start:stop]
        if start == first:
            block[first:] = panel
            return
        lapack.dlaswp(block, pivots, first, last - 1, overwrite_a=True)
        if start > first:
            U = block[first:last] = blas.dtrsm(1, panel[:BLOCK], block[first:last], lower=1, diag=1)
            block[last:] -= (U.T @ panel[BLOCK:].T).T

    for first in range(0, n, BLOCK):
        panel, swaps, _ = lapack.dgetrf(A[first:, first : first + BLOCK])
        pivots[first : first + BLOCK] = first + swaps
        run_chunks(partial(update, first, panel), n, BLOCK, n_jobs)
    return A, pivots


class Factors(NamedTuple):
    """Solves systems as SciPy's ``SuperLU`` object does."""

    rounds: list[Round]
    dense: tuple[Floats, Array]

    def solve(self, b: Floats, trans: str = "N") -> Floats:
        """Return the x for which A x = b, or A'x = b if ``trans`` is "T"."""
        is_transposed, eliminated = trans == "T", []
        for is_pivot, D, B, C in self.rounds:
            eliminated.append(b[is_pivot] / D)
            b = b[~is_pivot] - (B.T if is_transposed else C) @ eliminated[-1]
        rest = linalg.lu_solve(self.dense, b, int(is_transposed), check_finite=False)
        for is_pivot, D, B, C in reversed(self.rounds):
            x = np.empty(len(is_pivot))
            x[is_pivot] = eliminated.pop() - (C.T if is_transposed else B) @ rest / D
            x[~is_pivot] = rest
            rest = x
        return rest
