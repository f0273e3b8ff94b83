"""Repair a neighbour graph for which I - W has more null vectors than the constant one.

That happens if the graph has several connected components (pieces), or several closed groups:
sets of points whose neighbours all lie within the set. Plain LLE collapses each to a point.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csgraph

from .._base.types import Floats, Indices
from ._scaling import scale_distances
from ._spaces import MixedRows, Space, sparse_rows


def neighbor_graph(neighbors: Indices) -> sparse.csr_array:
    return sparse_rows(np.ones(neighbors.shape), neighbors, len(neighbors))


def closed_groups(neighbors: Indices) -> Indices:
    """Label the strongly connected components that no edge leaves. Other points get -1."""
    _, group = csgraph.connected_components(neighbor_graph(neighbors), connection="strong")
    has_outside_neighbor = (group[neighbors] != group[:, None]).any(axis=1)
    return np.where(np.isin(group, group[has_outside_neighbor]), -1, group)


def anchor_points(space: Space, k: int) -> Indices:
    """Return the points to embed. The others have gaps, and are to be placed among these.

    A row with a gap can be near rows that are far from each other, and would tie them together. So
    it is kept only if it is as full as the median row, lies in a closed group, or is needed as a
    neighbour by a row that is kept.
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
        _, starts, ends = _shortest_links(space, group[source], leaving)
        neighbors[starts, -1] = ends
        opened = True


def _shortest_links(space: Space, label: Indices, rows: Indices) -> tuple[Floats, Indices, Indices]:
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


def _spanning_links(space: Space, piece: Indices) -> Iterator[tuple[float, int, int]]:
    """Yield the pieces' spanning tree from piece 0, as (length, placed point, new point)."""
    n_pieces = int(piece.max()) + 1
    links: dict[tuple[int, int], tuple[float, int, int]] = {}
    merged = piece
    while merged.any():  # Boruvka's algorithm
        for length, a, b in zip(
            *_shortest_links(space, merged, np.arange(len(piece))), strict=True
        ):
            links[piece[a], piece[b]] = (length, a, b)
            links[piece[b], piece[a]] = (length, b, a)
        pairs = np.array(list(links), dtype=np.int32).T
        graph = sparse.csr_array((np.ones(len(links)), tuple(pairs)), (n_pieces, n_pieces))
        merged = csgraph.connected_components(graph)[1][piece]
    order, parent = csgraph.breadth_first_order(graph, 0)
    return (links[parent[child], child] for child in order[1:])


def join_pieces(space: Space, piece: Indices, members: list[Indices], embedding: Floats) -> Floats:
    """Move centred embeddings of the pieces, rigidly, so that the shortest links join them.

    A link keeps its length unless the pieces would overlap. The result has the scale of
    orthonormal columns.
    """
    joined = embedding.copy()
    radii = np.array([np.linalg.norm(embedding[rows], axis=1).max() for rows in members])
    centers = np.zeros((len(members), embedding.shape[1]))
    placed = np.arange(len(members)) == 0
    for length, start, end in _spanning_links(space, piece):
        new = piece[end]
        outward = _unit_vector(joined[start] - centers[piece[start]])
        normal = _unit_vector(embedding[end]) + outward
        shape = embedding[members[new]]
        if np.linalg.norm(normal) > 1e-8:  # reflect, so that the link's end faces its start
            shape = shape - 2 * np.outer(shape @ normal, normal) / (normal @ normal)
        # Put the piece at the end of its link, and push it outward until no bounding balls overlap.
        offset = length + np.linalg.norm(embedding[end])
        clearance = radii[placed] + radii[new]
        while True:
            centers[new] = joined[start] + offset * outward
            overlap = (clearance - np.linalg.norm(centers[placed] - centers[new], axis=1)).max()
            if overlap <= 0:
                break
            offset += overlap + radii[new] / 4
        joined[members[new]] = shape + centers[new]
        placed[new] = True
    return _normalised(joined)


def arrange_pieces(space: MixedRows, pieces: list[tuple[Indices, Floats]], d: int) -> Floats:
    """Lay a table out by its distances. Move, turn and scale the pieces' embeddings to fit in.

    Many pieces are about equally near, so a spanning tree of their shortest links would be
    arbitrary. A row in no piece keeps its place in the layout.
    """
    layout = scale_distances(space.gower.pairwise, space.points, d)
    for rows, shape in pieces:
        centre = layout[rows].mean(axis=0)
        rotation, agreement = orthogonal_procrustes(shape, layout[rows] - centre)
        layout[rows] = centre + shape @ rotation * agreement / np.sum(shape**2)
    return _normalised(layout)


def _normalised(positions: Floats) -> Floats:
    """Return centred positions, at the scale of orthonormal columns."""
    centred = positions - positions.mean(axis=0)
    return centred * np.sqrt(centred.shape[1]) / np.linalg.norm(centred)


def _unit_vector(vector: Floats) -> Floats:
    """Return a unit vector along ``vector``, or along the first axis if it is zero."""
    length = np.linalg.norm(vector)
    return vector / length if length else np.eye(len(vector))[0]
