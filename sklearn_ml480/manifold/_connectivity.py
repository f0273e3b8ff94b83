"""Repair a neighbour graph for which I - W has more null vectors than the constant one.

That happens if the graph has several connected components (pieces), or several closed groups:
sets of points whose neighbours all lie within the set. Plain LLE collapses each to a point.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .._base.types import Floats, Indices
from ._spaces import Space, sparse_rows


def neighbor_graph(neighbors: Indices) -> sparse.csr_array:
    return sparse_rows(np.ones(neighbors.shape), neighbors, len(neighbors))


def closed_groups(neighbors: Indices) -> Indices:
    """Label the strongly connected components that no edge leaves. Other points get -1."""
    _, group = csgraph.connected_components(neighbor_graph(neighbors), connection="strong")
    has_outside_neighbor = (group[neighbors] != group[:, None]).any(axis=1)
    return np.where(np.isin(group, group[has_outside_neighbor]), -1, group)


def rows_to_embed(space: Space, k: int) -> Indices:
    """Return the points to embed. The others have gaps, and are to be placed among these.

    A row with a gap can be near rows that are far from each other, and would tie them together. So
    it is kept only if it has no more gaps than the median row, lies in a closed group, or is a
    neighbour of a row that is kept.
    """
    n_gaps = np.isnan(space.points).sum(axis=1)
    neighbors = space.nearest(space.points, k + 1)[1][:, 1:]
    seeds = np.flatnonzero((n_gaps <= np.median(n_gaps)) | (closed_groups(neighbors) >= 0))
    hops = csgraph.dijkstra(neighbor_graph(neighbors), indices=seeds, min_only=True)
    return np.flatnonzero(np.isfinite(hops))


def open_closed_groups(space: Space, neighbors: Indices) -> tuple[int, bool]:
    """Edit ``neighbors`` until one closed group is left. Return a point of it, and if any changed.

    The graph must be connected. In every group but the largest, one point trades its farthest
    neighbour for the group's shortest link to a point that depends on another group.
    """
    opened = False
    while True:
        group = closed_groups(neighbors)
        inside = np.flatnonzero(group >= 0)
        sizes = np.bincount(group[inside])
        if np.count_nonzero(sizes) == 1:
            return int(inside[0]), opened
        # For every point, the fewest edges lead to this point of a closed group.
        *_, source = csgraph.dijkstra(
            neighbor_graph(neighbors).T, indices=inside, min_only=True, return_predecessors=True
        )
        leaving = inside[group[inside] != sizes.argmax()]
        _, starts, ends = shortest_links(space, group[source], leaving)
        neighbors[starts, -1] = ends
        opened = True


def shortest_links(space: Space, label: Indices, rows: Indices) -> tuple[Floats, Indices, Indices]:
    """For each label among ``rows``, return its shortest link from those rows to another label."""
    label = np.unique_inverse(label).inverse_indices
    length, end = np.full(len(rows), np.inf), np.zeros_like(rows)
    # Two labels differ in some bit, so two searches for each bit try every pair of labels.
    for bit in range(int(label.max()).bit_length()):
        side = (label >> bit) & 1
        for value in np.unique(side[rows]):
            queries = np.flatnonzero(side[rows] == value)
            distance, found = space.nearest_among(rows[queries], np.flatnonzero(side != value))
            better = distance < length[queries]
            length[queries[better]], end[queries[better]] = distance[better], found[better]
    order = np.lexsort((length, label[rows]))
    best = order[np.unique(label[rows][order], return_index=True)[1]]
    return length[best], rows[best], end[best]
