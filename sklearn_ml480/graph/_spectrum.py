"""The lowest frequencies of a graph: eigenvectors of its normalised Laplacian."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh

from .._base.errors import refuse_oversized
from .._base.types import Floats
from ._edges import Edges, undirected

MAX_COMPONENT_NODES = 20_000
MAX_BASIS_BYTES = 2**31
BYTES_PER_ENTRY = 100
# Up to this size a dense solver is the quicker.
MAX_DENSE_NODES = 600
TOLERANCE = 1e-9


class Spectrum(NamedTuple):
    """Every eigenpair whose frequency is below the cut-off."""

    basis: Any  # CSR, (nodes, frequencies). Each column lives on one connected component.
    frequencies: Floats
    cutoff: float


def low_spectrum(edges: Edges, n_eigenvectors: int) -> Spectrum:
    """Return up to ``n_eigenvectors`` pairs per component of ``I - D^(-1/2) (A + I) D^(-1/2)``."""
    ends = np.column_stack([edges.receivers, edges.senders])
    edges = undirected(edges.n_nodes, ends, edges.weights, edges.features[:, :0]).with_self_loops()
    _, component = csgraph.connected_components(edges.matrix(), directed=False)
    sizes = np.bincount(component)
    _check_size(sizes, n_eigenvectors)
    order = np.argsort(component, kind="stable")
    adjacency = edges.matrix(edges.normalised())[order][:, order]
    pairs = [
        _lowest(adjacency[stop - size : stop, stop - size : stop], n_eigenvectors + 1)
        for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
    ]
    cutoff = min((values[-1] for values, _ in pairs if len(values) > n_eigenvectors), default=2.0)
    blocks = [sparse.coo_array(vectors[:, values < cutoff]) for values, vectors in pairs]
    basis = sparse.csr_array(sparse.block_diag(blocks, format="csr"))[np.argsort(order)]
    return Spectrum(basis, np.concatenate([v[v < cutoff] for v, _ in pairs]), float(cutoff))


def _lowest(adjacency: Any, count: int) -> tuple[Floats, Floats]:
    size = adjacency.shape[0]
    if size <= max(MAX_DENSE_NODES, 3 * count):
        values, vectors = np.linalg.eigh(adjacency.toarray())
    else:
        values, vectors = _leading(adjacency, count)
    top = np.argsort(-values)[:count]
    return 1 - values[top], vectors[:, top]


def _leading(adjacency: Any, count: int) -> tuple[Floats, Floats]:
    """Return the largest eigenpairs, with every copy of a repeated eigenvalue.

    Lanczos's method can miss copies, which symmetric graphs such as trees have. So the pairs found
    are deflated to -1, and the largest remaining pair replaces the smallest found, while it is
    larger.
    """
    rng = np.random.default_rng(0)

    def solve(operator: Any, k: int, ncv: int | None = None) -> tuple[Floats, Floats]:
        start = rng.random(adjacency.shape[0])
        return eigsh(operator, k, which="LA", v0=start, ncv=ncv, tol=TOLERANCE, rng=rng)

    def deflated(x: Floats) -> Floats:
        return adjacency @ x - vectors @ ((values + 1) * (x @ vectors))

    values, vectors = solve(adjacency, count)
    rest = LinearOperator(adjacency.shape, deflated, dtype=np.float64)
    for _ in range(count):
        (value,), vector = solve(rest, 1, ncv=min(40, adjacency.shape[0]))
        least = values.argmin()
        if value <= values[least] + 10 * TOLERANCE:
            break
        values[least], vectors[:, least] = value, vector[:, 0]
    return values, vectors


def _check_size(sizes: Any, n_eigenvectors: int) -> None:
    way_out = "convolution='chebyshev' is a spectral filter that needs no eigenvectors."
    if sizes.max() > MAX_COMPONENT_NODES:
        raise ValueError(
            f"A filter on eigenvectors takes connected components of up to {MAX_COMPONENT_NODES:,} "
            f"nodes, and the largest here has {sizes.max():,}. {way_out}"
        )
    n_bytes = BYTES_PER_ENTRY * float(sizes @ np.minimum(sizes, n_eigenvectors))
    refuse_oversized(
        "The spectral basis", n_bytes, MAX_BASIS_BYTES, f"Lower n_eigenvectors. {way_out}"
    )
