"""The lowest frequencies of a graph: eigenvectors of its normalised Laplacian."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from .._base.validation import refuse_oversized
from ._edges import Edges, Floats, undirected

MAX_COMPONENT_NODES = 20_000
MAX_BASIS_BYTES = 2**31
BYTES_PER_ENTRY = 100
# Up to this size a dense solver is the quicker.
MAX_DENSE_NODES = 600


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
        start = np.random.default_rng(0).random(size)
        values, vectors = eigsh(adjacency, count, which="LA", v0=start, tol=1e-9)
    top = np.argsort(-values)[:count]
    return 1 - values[top], vectors[:, top]


def _check_size(sizes: Any, n_eigenvectors: int) -> None:
    way_out = "convolution='chebyshev' is a spectral filter that needs no eigenvectors."
    if sizes.max() > MAX_COMPONENT_NODES:
        raise ValueError(
            f"convolution='spectral' takes connected components of up to {MAX_COMPONENT_NODES:,} "
            f"nodes, and the largest here has {sizes.max():,}. {way_out}"
        )
    n_bytes = BYTES_PER_ENTRY * float(sizes @ np.minimum(sizes, n_eigenvectors))
    refuse_oversized(
        "The spectral basis", n_bytes, MAX_BASIS_BYTES, f"Lower n_eigenvectors. {way_out}"
    )
