"""The bottom eigenvectors of R'R, after the constant one, for a sparse R with R 1 = 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from .._base.validation import refuse_oversized
from ._spaces import Floats

DENSE_UP_TO = 150
MEMORY_LIMIT = 8 * 2**30
BYTES_PER_ENTRY = 12
WAY_OUT = "Fit on a sample of the rows, and call transform on the rest."

Solve = Callable[[Floats], Floats]


def bottom_eigenvectors(
    residuals: sparse.csr_array, count: int, anchor: int, solver: str, rng: np.random.Generator
) -> Floats:
    """Return ``count`` orthonormal columns, each with its largest entry positive.

    ``anchor`` is a point that every other point depends on, directly or not. Columns beyond the
    number that so few points can fill are zero.
    """
    n = residuals.shape[1]
    found = min(count, n - 1)
    if solver == "dense" or 2 * found >= n - 2 or (solver == "auto" and n <= DENSE_UP_TO):
        vectors = _dense(residuals, found)
    else:
        vectors = _shift_invert(residuals, found, anchor, rng)
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(found)])
    return np.pad(vectors, [(0, 0), (0, count - found)])


def _dense(residuals: sparse.csr_array, count: int) -> Floats:
    n = residuals.shape[1]
    refuse_oversized(f"A dense solve on {n} rows", 16 * n**2, MEMORY_LIMIT, WAY_OUT)
    matrix = (residuals.T @ residuals).toarray()
    # Lift the constant vector above the rest of the spectrum, so that nothing mixes with it.
    matrix += 2 * np.linalg.norm(matrix, 1) / n
    return linalg.eigh(matrix, subset_by_index=(0, count - 1), overwrite_a=True)[1]


def _shift_invert(
    residuals: sparse.csr_array, count: int, anchor: int, rng: np.random.Generator
) -> Floats:
    n = residuals.shape[1]
    if residuals.shape[0] == n:
        solve = _solver_from_square_factor(residuals, anchor)
    else:
        solve = _factor(residuals.T @ residuals, anchor, pivot_threshold=0).solve

    def pseudo_inverse(x: Floats) -> Floats:
        y = solve(x - x.mean())
        return y - y.mean()

    operator = LinearOperator((n, n), matvec=pseudo_inverse, dtype=np.float64)
    basis_size = min(n - 1, 2 * count + 6)
    _, vectors = eigsh(operator, count, v0=rng.normal(size=n), ncv=basis_size, tol=1e-10, rng=rng)
    return vectors[:, ::-1]


def _solver_from_square_factor(residuals: sparse.csr_array, anchor: int) -> Solve:
    """Solve R'R y = x through R itself, which has less fill and the root of the condition number.

    R'z = x has a line of solutions. The one in R's range is orthogonal to R's left null vector.
    """
    for _ in range(2):
        factor = _factor(residuals, anchor, pivot_threshold=1e-3)
        null = factor.solve(np.eye(1, residuals.shape[0], anchor)[0], "T")
        if np.abs(null).max() < 1e5:
            break
        anchor = int(np.abs(null).argmax())  # a weakly held anchor would cost digits
    null /= np.linalg.norm(null)

    def solve(x: Floats) -> Floats:
        z = factor.solve(x, "T")
        return factor.solve(z - null * (null @ z))

    return solve


def _factor(matrix: Any, anchor: int, pivot_threshold: float) -> Any:
    """Return the LU factors of a matrix, made invertible by pinning the anchor to zero."""
    _refuse_heavy_fill(matrix, anchor)
    pin = sparse.csr_array(([1.0], ([anchor], [anchor])), matrix.shape)
    return splu(
        (matrix + pin).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=pivot_threshold,
        options={"SymmetricMode": True},
    )


def _refuse_heavy_fill(matrix: Any, start: int) -> None:
    """Estimate the factors' dense core from the widest layer of a breadth-first search."""
    n = matrix.shape[0]
    if BYTES_PER_ENTRY * n**2 > MEMORY_LIMIT:
        hops = dijkstra(abs(matrix), directed=False, indices=start, unweighted=True)
        width = int(np.unique_counts(hops).counts.max())
        what = f"These {n} rows lie near no low-dimensional surface, so factoring their graph"
        refuse_oversized(what, BYTES_PER_ENTRY * width**2, MEMORY_LIMIT, WAY_OUT)
