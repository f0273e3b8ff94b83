"""The local equations of each variant of LLE.

Each variant returns a sparse matrix R whose rows sum to zero, and which maps points to their
local residuals. In standard LLE, R = I - W. The embedding Y minimises |R Y|^2.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import helmert
from scipy.sparse.csgraph import connected_components

from .._base.blocks import BLOCK_CELLS
from .._base.types import Array, Floats, Indices
from .._kernels.threads import map_chunks
from ._spaces import MAX_DISTANCE, MixedRows, Space, sparse_rows

# An eigenvalue below this share of the largest, and a ridge below LEAST_REG, count as zero.
ZERO_EIGENVALUE, LEAST_REG = 1e-12, 1e-14


class Options(NamedTuple):
    """The settings of the local problems."""

    n_components: int
    reg: float
    hessian_tol: float
    modified_tol: float
    n_jobs: int | None


def barycenter_weights(gram: Floats, reg: float) -> Floats:
    """Return the w that minimises w'G w = |x - sum_j w_j x_j|^2 subject to sum(w) = 1.

    G is a local Gram matrix, G_jl = (x_j - x) . (x_l - x). It is singular when there are more
    neighbours than dimensions, so this solves (G + reg tr(G) I) w = 1 and scales w to sum to one.
    With no ridge the result is the limit of that: the shortest of the best weight vectors.
    """
    trace = np.trace(gram, axis1=1, axis2=2)
    system = gram / np.where(trace > 0, trace, 1)[:, None, None]  # a factor that cancels below
    if reg < LEAST_REG:
        values, vectors = np.linalg.eigh(system)
        values[values < ZERO_EIGENVALUE] = LEAST_REG**1.5
        weights = np.einsum("ijk,ik->ij", vectors, vectors.sum(axis=1) / values)
    else:
        weights = np.linalg.solve(system + reg * np.eye(gram.shape[1]), np.ones(gram.shape[1]))
    return weights / weights.sum(axis=1, keepdims=True)


def map_neighborhoods(
    work: Callable[[Floats], Any],
    space: Space,
    queries: Array,
    neighbors: Indices,
    n_jobs: int | None,
) -> Any:
    """Apply ``work`` to batches of local Gram matrices in threads, and stack the results."""
    k = neighbors.shape[1]

    def on_chunk(start: int, stop: int) -> Any:
        return work(space.local_gram(queries[start:stop], neighbors[start:stop]))

    chunk_size = max(1, BLOCK_CELLS // (2 * k * max(k, queries.shape[1])))
    return np.concatenate(list(map_chunks(on_chunk, len(queries), chunk_size, n_jobs)))


def interpolate(
    space: Space, values: Array, queries: Array, k: int, reg: float, n_jobs: int | None
) -> Floats:
    """Return sum_j w_j values[j], with the weights that reconstruct each query from k points."""
    distance, neighbors = space.nearest(queries, k)
    if not distance.max() < MAX_DISTANCE:
        raise ValueError("Some rows lie so far away that their squared distances overflow.")
    weights = map_neighborhoods(
        partial(barycenter_weights, reg=reg), space, queries, neighbors, n_jobs
    )
    # Regularised weights would move a query off the point that it coincides with.
    weights[distance[:, 0] == 0] = np.eye(1, k)
    placed = sparse_rows(weights, neighbors, len(space)) @ values
    if isinstance(space, MixedRows):
        # Neighbours with other labels may be embedded far apart, and negative weights on them
        # would throw a query out of the picture.
        around = values[neighbors]
        return placed.clip(around.min(axis=1), around.max(axis=1))
    return placed


def _residuals(weights: Floats, owners: Indices, neighbors: Indices) -> sparse.csr_array:
    """Return one row per weight vector: its owner minus the weighted neighbours."""
    values = np.column_stack([np.ones(len(weights)), -weights])
    return sparse_rows(values, np.column_stack([owners, neighbors[owners]]), len(neighbors))


def standard_residuals(space: Space, neighbors: Indices, options: Options) -> sparse.csr_array:
    """Return I - W, with one weight vector for each point (Roweis and Saul)."""
    weights = map_neighborhoods(
        partial(barycenter_weights, reg=options.reg), space, space.points, neighbors, options.n_jobs
    )
    return _residuals(weights, np.arange(len(space)), neighbors)


def modified_residuals(space: Space, neighbors: Indices, options: Options) -> sparse.csr_array:
    """Return a row for each of several nearly optimal weight vectors per point (Zhang and Wang).

    Weights can move along the eigenvectors of a local Gram matrix with the smallest eigenvalues
    at almost no cost. A point uses as many as keep its eigenvalue ratio below the median, eta.
    """

    def normal_to_tangent_ratio(gram: Floats) -> Floats:
        return _eigenvalue_ratios(np.linalg.eigvalsh(gram), options.n_components)[:, -1]

    def weight_vectors(gram: Floats) -> Floats:
        """Return (1 - alpha) w 1' + V H, transposed, with zeros for the unused eigenvectors."""
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        ratios = _eigenvalue_ratios(eigenvalues, options.n_components)
        used = (ratios < eta) | (ratios == 0)
        used[:, 0] = True
        V = eigenvectors[:, :, : used.shape[1]] * used[:, None]
        # The Householder reflection H = I - 2 h h' gives every column of V H the same sum, alpha.
        sums = V.sum(axis=1)
        alpha = np.linalg.norm(sums, axis=1, keepdims=True) / np.sqrt(used.sum(1, keepdims=True))
        h = alpha * used - sums
        length = np.linalg.norm(h, axis=1, keepdims=True)
        h = np.divide(h, length, out=np.zeros_like(h), where=length > options.modified_tol)
        V -= 2 * (V @ h[:, :, None]) * h[:, None]
        # The standard weights w supply the remaining 1 - alpha.
        V += ((1 - alpha) * barycenter_weights(gram, options.reg))[:, :, None] * used[:, None]
        return V.transpose(0, 2, 1)

    neighborhoods = (space, space.points, neighbors, options.n_jobs)
    eta = np.median(map_neighborhoods(normal_to_tangent_ratio, *neighborhoods))
    weights = map_neighborhoods(weight_vectors, *neighborhoods)
    owners, slots = np.nonzero(weights.any(axis=2))
    return _residuals(weights[owners, slots], owners, neighbors)


def _eigenvalue_ratios(eigenvalues: Array, n_components: int) -> Floats:
    """Return the sum of the s smallest eigenvalues over the rest, for s up to k - n_components."""
    significant = np.where(eigenvalues > ZERO_EIGENVALUE * eigenvalues[:, -1:], eigenvalues, 0)
    smallest = np.cumsum(significant, axis=1)
    part, rest = smallest[:, :-n_components], smallest[:, -1:] - smallest[:, :-n_components]
    # A row with gaps can equal all its neighbours, in the columns that it has.
    return np.divide(part, rest, out=np.zeros_like(part), where=rest > 0)


def ltsa_residuals(space: Space, neighbors: Indices, options: Options) -> sparse.csr_array:
    """Return what no affine function of a patch's tangent coordinates explains (Zhang and Zha)."""

    def normals(gram: Floats) -> Floats:
        return _principal_coordinates(gram)[:, options.n_components :]

    return _patch_residuals(normals, space, neighbors, options.n_jobs)


def hessian_residuals(space: Space, neighbors: Indices, options: Options) -> sparse.csr_array:
    """Return each patch's estimator of a function's second derivatives (Donoho and Grimes).

    It is the products of pairs of tangent coordinates, made orthonormal to the affine functions.
    As in scikit-learn, the residual of the quadratic fit follows it, since a spike on a few points
    can have no fitted curvature. Together they span LTSA's equations, less any that are dropped.
    """
    d = options.n_components
    first, second = np.triu_indices(d)

    def hessian_estimator(gram: Floats) -> Floats:
        coordinates = _principal_coordinates(gram)
        tangents, normals = coordinates[:, :d], coordinates[:, d:]
        products = tangents[:, first] * tangents[:, second]
        _, lengths, directions = np.linalg.svd(products @ normals.mT)
        # On points that lie on a conic, some quadratic is affine, and says nothing of curvature.
        directions[:, : len(first)][lengths < min(options.hessian_tol, 1) * lengths[:, :1]] = 0
        return directions @ normals

    return _patch_residuals(hessian_estimator, space, neighbors, options.n_jobs)


def _principal_coordinates(gram: Floats) -> Floats:
    """Return each patch's k - 1 principal coordinates, largest first, as orthonormal rows."""
    centring = helmert(gram.shape[1])  # keeps the constant out, even of a flat patch's null space
    return np.linalg.eigh(centring @ gram @ centring.T)[1].mT[:, ::-1] @ centring


def _patch_residuals(
    equations: Callable[[Floats], Floats], space: Space, neighbors: Indices, n_jobs: int | None
) -> sparse.csr_array:
    """Stack the equations of the patches. A point's patch is its neighbours, without itself.

    A point that no chain of patches links to its neighbours, such as one that is in no patch, would
    add a null vector. It gets a second patch, with itself in place of its farthest neighbour.
    """
    n = len(space)
    membership = sparse_rows(np.ones(neighbors.shape), neighbors, n)
    group = connected_components(membership.T @ membership, directed=False)[1]
    free = np.flatnonzero(group != group[neighbors[:, 0]])
    patches = np.r_[neighbors, np.c_[free, neighbors[free, :-1]]]
    rows = map_neighborhoods(equations, space, space.points[np.r_[:n, free]], patches, n_jobs)
    return sparse_rows(np.concatenate(rows), patches.repeat(rows.shape[1], axis=0), n)


class Variant(NamedTuple):
    """A variant of LLE, which is its way to build R."""

    residuals: Callable[[Space, Indices, Options], sparse.csr_array]
    # The neighbours must outnumber this function of the dimension, which error messages quote.
    too_few: Callable[[int], int]
    too_few_text: str
    # If so, a group of points with no neighbour outside itself adds a null vector to R.
    one_equation_per_point: bool = False


VARIANTS = {
    "standard": Variant(standard_residuals, lambda d: 0, "0", one_equation_per_point=True),
    "modified": Variant(modified_residuals, lambda d: d, "n_components"),
    "ltsa": Variant(ltsa_residuals, lambda d: d + 1, "n_components + 1"),
    "hessian": Variant(
        hessian_residuals, lambda d: d * (d + 3) // 2, "n_components * (n_components + 3) / 2"
    ),
}
