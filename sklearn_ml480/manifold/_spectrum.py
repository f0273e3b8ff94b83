"""The bottom eigenvectors of R'R, after the constant one, for a sparse R with R 1 = 0."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from .._base.errors import refuse_oversized
from .._base.types import Floats
from . import _eigensolvers
from ._elimination import Factors, blocked_lu, eliminate

# eigen_solver="auto" is dense up to this many points, where sparse factors save no time.
DENSE_UP_TO = 150
MEMORY_LIMIT = 8 * 2**30
# An entry of a sparse factor is a float64 and its int32 position.
BYTES_PER_ENTRY = 12
WAY_OUT = "Fit on a sample of the rows, and call transform on the rest."
# A solve takes over a second with a dense block of this width, or on this many rows. Only then is
# it worth the third of a second that a child process takes to start.
SLOW_WIDTH, SLOW_ROWS = 2000, 200_000
# ``_elimination`` beats SuperLU if that block spans this share of more than FEW_ROWS points.
FILLED_SHARE, FEW_ROWS = 0.25, 1000


class Solver(NamedTuple):
    """How to solve the eigenproblem."""

    name: str
    tol: float
    max_iter: int | None
    rng: np.random.Generator
    n_jobs: int | None


def bottom_eigenvectors(
    residuals: sparse.csr_array, count: int, anchor: int | None, solver: Solver
) -> tuple[Floats, int]:
    """Return ``count`` orthonormal columns, each with its largest entry positive, and iterations.

    A square R with no other null vector is factored in place of R'R. That needs an ``anchor``: a
    point that every other reaches by a chain of neighbours. Of n points there are n - 1
    eigenvectors: further columns are zero.
    """
    n = residuals.shape[1]
    n_found = min(count, n - 1)
    too_many = 2 * n_found >= n - 2  # Lanczos' method needs a basis over twice as large
    if solver.name == "dense" or too_many or (solver.name == "auto" and n <= DENSE_UP_TO):
        refuse_oversized(f"A dense solve on {n} rows", 16 * n**2, MEMORY_LIMIT, WAY_OUT)
        vectors, n_iter = _solve(_eigensolvers.dense, residuals, n_found, is_slow=n > SLOW_WIDTH)
    else:
        vectors, n_iter = _sparse_solve(residuals, n_found, anchor, solver)
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(n_found)])
    return np.pad(vectors, [(0, 0), (0, count - n_found)]), n_iter


def _sparse_solve(
    residuals: sparse.csr_array, count: int, anchor: int | None, solver: Solver
) -> tuple[Floats, int]:
    """Run shift-invert on the factors that suit the graph."""
    matrix = (residuals.T @ residuals).tocsr() if anchor is None else residuals
    n = matrix.shape[0]
    width = _fill_in_width(matrix, anchor or 0) if n > FEW_ROWS else n
    _refuse_fill(n, BYTES_PER_ENTRY * width**2)
    arguments = matrix, anchor, count, solver.tol, solver.max_iter, solver.rng
    if n > FEW_ROWS and width > FILLED_SHARE * n:
        factorize = partial(_filled_factors, n_jobs=solver.n_jobs)
        vectors, n_iter = _eigensolvers.shift_invert(*arguments, factorize)
    else:
        is_slow = width > SLOW_WIDTH or n > SLOW_ROWS
        vectors, n_iter = _solve(_eigensolvers.shift_invert, *arguments, is_slow=is_slow)
    if vectors.shape[1] < count:
        raise ValueError(
            f"ARPACK did not reach tol={solver.tol:g} within max_iter={solver.max_iter}. "
            "Raise either, or pass eigen_solver='dense'."
        )
    return vectors, n_iter


def _fill_in_width(matrix: Any, start: int) -> int:
    """Estimate the width of the dense block in a sparse matrix's LU factors.

    It is about the size of a separator of the graph: the widest layer of a breadth-first search.
    """
    hops = dijkstra(abs(matrix), directed=False, indices=start, unweighted=True)
    return int(np.unique_counts(hops).counts.max())


def _filled_factors(matrix: sparse.csr_array, threshold: float, n_jobs: int | None) -> Factors:
    rounds, rest = eliminate(matrix, threshold)
    _refuse_fill(matrix.shape[0], 8 * rest.shape[0] ** 2)
    return Factors(rounds, blocked_lu(rest.toarray(order="F"), n_jobs))


def _refuse_fill(n_rows: int, n_bytes: int) -> None:
    what = f"These {n_rows} rows lie near no low-dimensional surface, so factoring their graph"
    refuse_oversized(what, n_bytes, MEMORY_LIMIT, WAY_OUT)


def _solve(solver: Callable[..., Any], *arguments: Any, is_slow: bool) -> Any:
    """Call a solver. A slow one runs in a child process, which Ctrl-C can end.

    LAPACK and SuperLU cannot be interrupted, and a thread left inside SuperLU crashes Python's
    exit. A frozen program has no interpreter to start: its ``sys.executable`` is itself.
    """
    if not is_slow or not sys.executable or getattr(sys, "frozen", False):
        return solver(*arguments)
    # One thread, as in this process, so that the result does not depend on the machine's cores.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    env = {**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", _eigensolvers.__file__, solver.__name__]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env) as child:
        try:
            reply, errors = child.communicate(pickle.dumps(arguments))
        finally:
            child.kill()
            child.wait()
    if child.returncode:
        cause = errors.decode(errors="replace").strip() or "Perhaps it ran out of memory."
        raise RuntimeError(f"The eigensolver failed. {WAY_OUT}\n{cause}")
    return pickle.loads(reply)
