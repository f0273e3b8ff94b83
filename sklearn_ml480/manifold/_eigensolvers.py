"""Solvers for the bottom eigenvectors of M = R'R, after the constant one.

This file also runs as a script, for long solves, and so imports only NumPy and SciPy.
"""

import ctypes
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

Solve = Callable[[np.ndarray], np.ndarray]
# Takes a matrix and a threshold for its pivots, and returns what solves systems as SuperLU does.
Factorize = Callable[[sparse.csr_array, float], Any]

# The option of Linux's prctl that names the signal which a process gets when its parent dies.
PR_SET_PDEATHSIG = 1


def dense(residuals: sparse.csr_array, count: int) -> tuple[np.ndarray, int]:
    """Decompose M in full, which counts as one iteration."""
    matrix = (residuals.T @ residuals).toarray()
    # Lift the constant vector above the rest of the spectrum, so that nothing mixes with it.
    matrix += 2 * np.linalg.norm(matrix, 1) / len(matrix)
    return linalg.eigh(matrix, subset_by_index=(0, count - 1), overwrite_a=True)[1], 1


def superlu(matrix: sparse.csr_array, pivot_threshold: float) -> Any:
    return splu(
        matrix.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=pivot_threshold,
        options={"SymmetricMode": True},
    )


def shift_invert(
    matrix: sparse.csr_array,
    anchor: int | None,
    count: int,
    tol: float,
    max_iter: int | None,
    rng: np.random.Generator,
    factorize: Factorize = superlu,
) -> tuple[np.ndarray, int]:
    """Run Lanczos' method on the pseudo-inverse of M, whose top eigenvectors are M's bottom ones.

    ``matrix`` is a square R if there is an ``anchor``, and otherwise M itself. Return the vectors
    that converged, and how many times the basis was filled.
    """
    n, n_solves = matrix.shape[1], 0
    if anchor is None:
        # A flat manifold gives M further null vectors. A shift changes no eigenvector.
        shift = 1e-14 * matrix.diagonal().max()
        solve = factorize(matrix + shift * sparse.eye_array(n, format="csr"), 0).solve
    else:
        solve = _solver_from_square_factor(matrix, anchor, factorize)

    def pseudo_inverse(x: np.ndarray) -> np.ndarray:
        nonlocal n_solves
        n_solves += 1
        y = solve(x - x.mean())  # centring projects out the null vector, which is constant
        return y - y.mean()

    operator = LinearOperator((n, n), matvec=pseudo_inverse, dtype=np.float64)
    start, basis_size = rng.normal(size=n), min(n - 1, 2 * count + 6)
    try:
        _, vectors = eigsh(
            operator, count, v0=start, ncv=basis_size, tol=tol, maxiter=max_iter, rng=rng
        )
    except ArpackNoConvergence as error:
        vectors = error.eigenvectors
    return vectors[:, ::-1], -(-(n_solves - 1) // basis_size)


def _solver_from_square_factor(
    residuals: sparse.csr_array, anchor: int, factorize: Factorize
) -> Solve:
    """Solve R'R y = x through R itself, which is sparser and better conditioned than R'R.

    Adding 1 to the anchor's diagonal entry makes R invertible. Of the solutions of R y = z, which
    differ by a constant, it picks the one that is zero at the anchor. R'z = x has a line of
    solutions too. The one in R's range is orthogonal to R's left null vector.
    """
    for _ in range(2):  # the second try is with a better anchor
        pin = sparse.csr_array(([1.0], ([anchor], [anchor])), residuals.shape)
        factor = factorize(residuals + pin, 1e-3)
        # The left null vector is 1 at the anchor. Entries far above that would cost digits.
        null = factor.solve(np.eye(1, residuals.shape[0], anchor)[0], "T")
        if np.abs(null).max() < 1e5:
            break
        anchor = int(np.abs(null).argmax())  # few points depend on the old one: a poor pivot
    null /= np.linalg.norm(null)

    def solve(x: np.ndarray) -> np.ndarray:
        z = factor.solve(x, "T")
        return factor.solve(z - null * (null @ z))

    return solve


if __name__ == "__main__":
    if sys.platform == "linux":  # die with the parent, which cannot see to that if it is killed
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    solver = globals()[sys.argv[1]]
    pickle.dump(solver(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
