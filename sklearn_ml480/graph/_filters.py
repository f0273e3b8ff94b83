"""Graph filters. A convolution is ``sum_k S_k H W_k``, and a filter is its matrices ``S_k``."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from ._edges import Edges, ranges
from ._sparse import Constants, SparseMatrix
from ._spectrum import low_spectrum

Layout = Mapping[str, Any]


class Scene(NamedTuple):
    """A graph with features on its nodes, ready for a network."""

    features: Any
    edges: Edges
    # Nodes from this one on are guests: they hear the others, and nobody hears them.
    n_residents: int
    # Here a filter may keep what it has worked out about the residents.
    memo: dict[str, Any]
    ids: Any = None  # The user's id of each node, if there are any.


class Filter(ABC):
    """The matrices of a convolution on one graph."""

    @abstractmethod
    def __init__(self, scene: Scene, layout: Layout) -> None: ...

    @staticmethod
    @abstractmethod
    def n_terms(layout: Layout) -> int:
        """Return the number of matrices."""

    @abstractmethod
    def __call__(self, terms: Tensor) -> Tensor:
        """Return ``sum_k S_k terms[:, k]``, from (nodes, terms, width) to (nodes, width)."""


class Smoothing(Filter):
    """Kipf and Welling's one matrix, ``D^(-1/2) (A + I) D^(-1/2)``."""

    def __init__(self, scene: Scene, layout: Layout) -> None:
        edges = scene.edges.with_self_loops()
        self.matrix = SparseMatrix(edges.matrix(edges.normalised()))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return 1

    def __call__(self, terms: Tensor) -> Tensor:
        return self.matrix.times(terms.squeeze(1))


class Gated(Smoothing):
    """The same matrix, and each entry's edge features, for a layer that weighs the entries."""

    def __init__(self, scene: Scene, layout: Layout) -> None:
        edges = scene.edges.with_self_loops()
        entries = edges.normalised()
        self.matrix = SparseMatrix(edges.matrix(entries))
        incident = np.zeros((edges.n_nodes, edges.features.shape[1]))
        np.add.at(incident, edges.receivers, entries[:, None] * edges.features)
        is_loop = (edges.receivers == edges.senders).astype(np.float64)
        self.edge_features = Constants(edges.features, incident, is_loop)


class Chebyshev(Filter):
    """The Chebyshev polynomials of ``L - I = -D^(-1/2) A D^(-1/2)``, up to a degree."""

    def __init__(self, scene: Scene, layout: Layout) -> None:
        self.shifted = SparseMatrix(scene.edges.matrix(-scene.edges.normalised()))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return layout["degree"] + 1

    def __call__(self, terms: Tensor) -> Tensor:
        # Clenshaw's recurrence sums the series with one sparse product per degree.
        first, *middle, last = terms.unbind(1)
        near, far = last, last.new_zeros(())
        for term in reversed(middle):
            near, far = term + 2 * self.shifted.times(near) - far, near
        return first + self.shifted.times(near) - far


class Spectral(Filter):
    """The identity, and ``U g(frequencies) U'`` for each hat function g of a linear spline.

    The spline falls to zero at the cut-off. So the filter depends on neither the signs of the
    eigenvectors nor the basis chosen within a repeated eigenvalue.
    """

    N_KNOTS = 3

    def __init__(self, scene: Scene, layout: Layout) -> None:
        edges, n_residents = scene.edges, scene.n_residents
        if "spectrum" not in scene.memo:
            residents = edges.among(np.arange(n_residents))
            scene.memo["spectrum"] = low_spectrum(residents, layout["n_eigenvectors"])
        basis, frequencies, cutoff = scene.memo["spectrum"]
        place = self.N_KNOTS * frequencies / cutoff
        self.hats = Constants((1 - np.abs(place[:, None] - np.arange(self.N_KNOTS))).clip(min=0))
        self.analysis = SparseMatrix(basis.T.tocsr())
        # A guest's coordinates are the mean of its neighbours'.
        means = edges.matrix(edges.weights / edges.degrees()[edges.receivers])
        guests = means[n_residents:, :n_residents] @ basis
        self.synthesis = SparseMatrix(sparse.vstack([basis, guests], format="csr"))
        self.n_residents = n_residents

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return 1 + Spectral.N_KNOTS

    def __call__(self, terms: Tensor) -> Tensor:
        (hats,) = self.hats.like(terms)
        amplitudes = self.analysis.times(terms[: self.n_residents, 1:].flatten(1))
        filtered = (amplitudes.unflatten(1, (self.N_KNOTS, -1)) * hats[:, :, None]).sum(1)
        return terms[:, 0] / self.N_KNOTS + self.synthesis.times(filtered)


class Spatial(Filter):
    """A window of the node and its first neighbours, with a matrix for each place in it.

    Neighbours are ordered by falling weight, and then by rising number of neighbours. Those that
    tie share their places equally, so the numbering of the nodes does not matter. One more term
    takes the window's mean, through which the places learn from each other.
    """

    def __init__(self, scene: Scene, layout: Layout) -> None:
        edges, size, n_terms = scene.edges, layout["n_neighbors"], self.n_terms(layout)
        n_nodes, starts = edges.n_nodes, edges.starts()
        popularity = np.diff(starts)
        arcs = edges.take(np.lexsort([popularity[edges.senders], -edges.weights, edges.receivers]))
        keys = np.stack([arcs.receivers, arcs.weights, popularity[arcs.senders]])
        opens = np.diff(keys, axis=1, prepend=-1).any(axis=0)
        tie = np.cumsum(opens) - 1
        first_place = np.flatnonzero(opens)[tie] - starts[arcs.receivers]
        n_tied = np.bincount(tie)[tie]
        n_places = np.minimum(n_tied, size - first_place).clip(min=0)

        arc, nodes = np.repeat(np.arange(len(tie)), n_places), np.arange(n_nodes)
        rows, heard = np.r_[nodes, arcs.receivers[arc]], np.r_[nodes, arcs.senders[arc]]
        places = np.r_[np.zeros(n_nodes, np.intp), 1 + ranges(first_place, n_places)]
        shares = np.r_[np.ones(n_nodes), 1 / n_tied[arc]]
        in_mean = shares / (1 + np.minimum(popularity, size))[rows]
        cells = np.r_[rows, rows], np.r_[heard * n_terms, heard * n_terms + 1 + places]
        entries = np.r_[in_mean, shares / (1 + size)]
        self.matrix = SparseMatrix(sparse.csr_array((entries, cells), (n_nodes, n_nodes * n_terms)))

    @staticmethod
    def n_terms(layout: Layout) -> int:
        return layout["n_neighbors"] + 2

    def __call__(self, terms: Tensor) -> Tensor:
        return self.matrix.times(terms.flatten(0, 1))


FILTERS: dict[str, type[Filter]] = {
    "gcn": Smoothing,
    "chebyshev": Chebyshev,
    "spectral": Spectral,
    "spatial": Spatial,
    "recurrent": Gated,
}
