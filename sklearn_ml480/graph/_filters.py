"""Graph filters. A convolution is ``sum_k S_k H W_k``, and a filter is its matrices ``S_k``."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from ._edges import Edges, ranges
from ._sparse import SparseMatrix, TensorCache
from ._spectrum import Spectrum, low_spectrum

Layout = Mapping[str, Any]


class AttributedGraph(NamedTuple):
    """A graph with features on its nodes, ready for a network."""

    features: Any
    edges: Edges
    # Nodes from this one on are queries, which receive messages and send none.
    n_training: int
    # What a filter has computed from the training nodes alone, such as their spectrum.
    cache: dict[str, Any]
    ids: Any = None  # The user's id of each node, if there are any.


class Filter(ABC):
    """The matrices of a convolution on one graph."""

    @abstractmethod
    def __init__(self, graph: AttributedGraph, layout: Layout) -> None: ...

    @staticmethod
    @abstractmethod
    def n_terms(layout: Layout) -> int:
        """Return the number of matrices."""

    @staticmethod
    def learn(graph: AttributedGraph, layout: Layout) -> dict[str, Any]:
        """Return what the training graph adds to the layout."""
        return {}

    @abstractmethod
    def __call__(self, terms: Tensor) -> Tensor:
        """Return ``sum_k S_k terms[:, k]``, from (nodes, terms, width) to (nodes, width)."""


class GCNFilter(Filter):
    """Kipf and Welling's one matrix, ``D^(-1/2) (A + I) D^(-1/2)``."""

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        edges = graph.edges.with_self_loops()
        self.matrix = SparseMatrix(edges.matrix(edges.normalised()))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return 1

    def __call__(self, terms: Tensor) -> Tensor:
        return self.matrix.times(terms.squeeze(1))


class GatedFilter(GCNFilter):
    """The same matrix, and each entry's edge features, for a layer that weighs the entries."""

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        edges = graph.edges.with_self_loops()
        entries = edges.normalised()
        self.matrix = SparseMatrix(edges.matrix(entries))
        incident = np.zeros((edges.n_nodes, edges.features.shape[1]))
        np.add.at(incident, edges.receivers, entries[:, None] * edges.features)
        is_loop = (edges.receivers == edges.senders).astype(np.float64)
        self.edge_features = TensorCache(edges.features, incident, is_loop)


class ChebyshevFilter(Filter):
    """The Chebyshev polynomials of ``L - I = -D^(-1/2) A D^(-1/2)``, up to a degree."""

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        self.shifted = SparseMatrix(graph.edges.matrix(-graph.edges.normalised()))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return layout["degree"] + 1

    def __call__(self, terms: Tensor) -> Tensor:
        # Clenshaw's recurrence sums the series with one sparse product per degree.
        first, *middle, last = terms.unbind(1)
        b1, b2 = last, last.new_zeros(())
        for term in reversed(middle):
            b1, b2 = term + 2 * self.shifted.times(b1) - b2, b1
        return first + self.shifted.times(b1) - b2


def _training_spectrum(graph: AttributedGraph, layout: Layout) -> Spectrum:
    if "spectrum" not in graph.cache:
        edges = graph.edges.among(np.arange(graph.n_training))
        graph.cache["spectrum"] = low_spectrum(edges, layout["n_eigenvectors"])
    return graph.cache["spectrum"]


class FourierFilter(Filter):
    """A filter that acts on the amplitudes of the Laplacian's lowest eigenvectors, U."""

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        edges, n_training = graph.edges, graph.n_training
        basis, self.frequencies, self.cutoff = _training_spectrum(graph, layout)
        # The graph Fourier transform, U', and below it its inverse, U.
        self.analysis = SparseMatrix(basis.T.tocsr())
        # A query's entries in the eigenvectors are the mean of its neighbours'.
        means = edges.matrix(edges.weights / edges.degrees()[edges.receivers])
        queries = means[n_training:, :n_training] @ basis
        self.synthesis = SparseMatrix(sparse.vstack([basis, queries], format="csr"))
        self.n_training = n_training


class SpectralFilter(FourierFilter):
    """The identity, and ``U g(frequencies) U'`` for each hat function g of a linear spline.

    The spline falls to zero at the cut-off. So the filter depends on neither the signs of the
    eigenvectors nor the basis chosen within a repeated eigenvalue.
    """

    N_KNOTS = 3

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        super().__init__(graph, layout)
        place = self.N_KNOTS * self.frequencies / self.cutoff
        self.hats = TensorCache((1 - np.abs(place[:, None] - np.arange(self.N_KNOTS))).clip(min=0))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return 1 + SpectralFilter.N_KNOTS

    def __call__(self, terms: Tensor) -> Tensor:
        (hats,) = self.hats.like(terms)
        amplitudes = self.analysis.times(terms[: self.n_training, 1:].flatten(1))
        filtered = (amplitudes.unflatten(1, (self.N_KNOTS, -1)) * hats[:, :, None]).sum(1)
        return terms[:, 0] / self.N_KNOTS + self.synthesis.times(filtered)


class EigenvectorFilter(FourierFilter):
    """The identity, and ``U diag(theta) U'`` with a free weight for each training frequency.

    Eigenvectors of one eigenvalue share a weight, since their basis is arbitrary. On a changed
    graph, theta is interpolated between the training frequencies, down to zero at the cut-off.
    """

    # Frequencies that are closer than this are one.
    RESOLUTION = 1e-6

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        super().__init__(graph, layout)
        knots, rows = layout["frequencies"], np.arange(len(self.frequencies))
        left, fraction = np.divmod(np.interp(self.frequencies, knots, np.arange(len(knots))), 1)
        cells = np.r_[rows, rows], np.r_[left, left + 1].astype(np.intp)
        hats = sparse.csr_array((np.r_[1 - fraction, fraction], cells), (len(rows), len(knots) + 1))
        self.interpolation = SparseMatrix(hats[:, : len(knots) - 1])

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return 2

    @staticmethod
    def learn(graph: AttributedGraph, layout: Layout) -> dict[str, Any]:
        """Return the distinct frequencies, of which the last is the cut-off."""
        _, frequencies, cutoff = _training_spectrum(graph, layout)
        knots = np.sort(np.append(frequencies, cutoff))
        return {"frequencies": knots[np.diff(knots, prepend=-1) > EigenvectorFilter.RESOLUTION]}

    def __call__(self, terms: Tensor, theta: Tensor | None = None) -> Tensor:
        amplitudes = self.analysis.times(terms[: self.n_training, 1])
        if theta is None:
            theta = terms.new_ones(self.interpolation.matrix.shape[1], 1)
        amplitudes = amplitudes * self.interpolation.times(theta)
        return terms[:, 0] / SpectralFilter.N_KNOTS + self.synthesis.times(amplitudes)


class SpatialFilter(Filter):
    """A window of the node and its first neighbours, with a matrix for each place in it.

    Neighbours are ordered by falling weight, and then by rising number of neighbours. Those that
    tie share their places equally, so the numbering of the nodes does not matter. One more term
    takes the window's mean, so that part of the weights is shared by all the places.
    """

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        edges, size, n_terms = graph.edges, layout["n_neighbors"], self.n_terms(layout)
        n_nodes, starts = edges.n_nodes, edges.starts()
        degrees = np.diff(starts)
        arcs = edges.take(np.lexsort([degrees[edges.senders], -edges.weights, edges.receivers]))
        # Each run of tied neighbours covers some consecutive places in its receiver's window.
        keys = np.stack([arcs.receivers, arcs.weights, degrees[arcs.senders]])
        starts_tie = np.diff(keys, axis=1, prepend=-1).any(axis=0)
        tie = np.cumsum(starts_tie) - 1
        first_place = np.flatnonzero(starts_tie)[tie] - starts[arcs.receivers]
        n_tied = np.bincount(tie)[tie]
        n_places = np.minimum(n_tied, size - first_place).clip(min=0)

        # Column sender * n_terms + k holds S_k. Term 0 is the mean, and term 1 the node itself.
        arc, nodes = np.repeat(np.arange(len(tie)), n_places), np.arange(n_nodes)
        rows, senders = np.r_[nodes, arcs.receivers[arc]], np.r_[nodes, arcs.senders[arc]]
        places = np.r_[np.zeros(n_nodes, np.intp), 1 + ranges(first_place, n_places)]
        shares = np.r_[np.ones(n_nodes), 1 / n_tied[arc]]
        in_mean = shares / (1 + np.minimum(degrees, size))[rows]
        cells = np.r_[rows, rows], np.r_[senders * n_terms, senders * n_terms + 1 + places]
        entries = np.r_[in_mean, shares / (1 + size)]
        self.matrix = SparseMatrix(sparse.csr_array((entries, cells), (n_nodes, n_nodes * n_terms)))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return layout["n_neighbors"] + 2

    def __call__(self, terms: Tensor) -> Tensor:
        return self.matrix.times(terms.flatten(0, 1))


FILTERS: dict[str, type[Filter]] = {
    "gcn": GCNFilter,
    "chebyshev": ChebyshevFilter,
    "spectral": SpectralFilter,
    "eigenvector": EigenvectorFilter,
    "spatial": SpatialFilter,
    "recurrent": GatedFilter,
}
