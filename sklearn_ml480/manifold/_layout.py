"""Put pieces that were embedded separately into one picture.

The pieces of a disconnected graph are joined by their shortest links (``join_pieces``). The groups
of a table with labels are placed by multidimensional scaling (``arrange_pieces``).
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices
from ._connectivity import shortest_links
from ._spaces import MixedRows, Space

# Scaling measures each row against these landmarks alone, so it takes linear time.
N_LANDMARKS = 256
N_STEPS = 30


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


def _spanning_links(space: Space, piece: Indices) -> Iterator[tuple[float, int, int]]:
    """Yield the pieces' spanning tree from piece 0, as (length, placed point, new point)."""
    n_pieces = int(piece.max()) + 1
    links: dict[tuple[int, int], tuple[float, int, int]] = {}
    merged = piece
    while merged.any():  # Boruvka's algorithm
        for length, a, b in zip(*shortest_links(space, merged, np.arange(len(piece))), strict=True):
            links[piece[a], piece[b]] = (length, a, b)
            links[piece[b], piece[a]] = (length, b, a)
        pairs = np.array(list(links), dtype=np.int32).T
        graph = sparse.csr_array((np.ones(len(links)), tuple(pairs)), (n_pieces, n_pieces))
        merged = csgraph.connected_components(graph)[1][piece]
    order, parent = csgraph.breadth_first_order(graph, 0)
    return (links[parent[child], child] for child in order[1:])


def _unit_vector(vector: Floats) -> Floats:
    """Return a unit vector along ``vector``, or along the first axis if it is zero."""
    length = np.linalg.norm(vector)
    return vector / length if length else np.eye(len(vector))[0]


def arrange_pieces(space: MixedRows, pieces: list[tuple[Indices, Floats]], d: int) -> Floats:
    """Lay a table out by its distances. Move, turn and scale the pieces' embeddings to fit in.

    Many pieces are about equally near, so a spanning tree of their shortest links would be
    arbitrary. A row in no piece keeps its place in the layout.
    """
    layout = landmark_mds(space.gower.pairwise, space.points, d)
    for rows, shape in pieces:
        centre = layout[rows].mean(axis=0)
        rotation, agreement = orthogonal_procrustes(shape, layout[rows] - centre)
        layout[rows] = centre + shape @ rotation * agreement / np.sum(shape**2)
    return _normalised(layout)


def landmark_mds(pairwise: Callable[[Array, Array], Floats], X: Array, d: int) -> Floats:
    """Return positions in d dimensions whose distances are near the ``pairwise`` ones.

    Classical scaling gives a start. It is blind to all but d directions, so groups that differ in
    others coincide until steps on the stress, sum (|y_i - y_j| - distance_ij)^2, part them.
    """
    landmarks = X[np.linspace(0, len(X) - 1, min(len(X), N_LANDMARKS)).astype(np.intp)]
    among = pairwise(landmarks, landmarks)
    among = (among + among.T) / 2  # gaps can make it asymmetric
    means = (among**2).mean(axis=0)
    values, vectors = np.linalg.eigh((means + means[:, None] - means.mean() - among**2) / 2)
    kept = np.flatnonzero(values > 1e-9 * values[-1])[::-1][:d]
    axes = np.pad(vectors[:, kept] / np.sqrt(values[kept]), ((0, 0), (0, d - len(kept))))

    placed = classical = (means - among**2) @ axes / 2
    for _ in range(N_STEPS):
        placed = _guttman_transform(placed, placed, among)
    positions = np.empty((len(X), d))
    for rows in row_blocks(len(X), len(landmarks)):
        distances = pairwise(X[rows], landmarks)
        # A row starts as far from its classical place as its nearest landmark has moved.
        moved = (placed - classical)[distances.argmin(axis=1)]
        positions[rows] = (means - distances**2) @ axes / 2 + moved
        for _ in range(N_STEPS):
            positions[rows] = _guttman_transform(positions[rows], placed, distances)
    return positions


def _guttman_transform(positions: Floats, landmarks: Floats, distances: Floats) -> Floats:
    """Move each position to the mean of the places where each landmark would have it."""
    lengths = cdist(positions, landmarks)
    ratios = np.divide(distances, lengths, out=np.zeros_like(lengths), where=lengths > 1e-12)
    pushes = ratios.sum(axis=1, keepdims=True) * positions - ratios @ landmarks
    return landmarks.mean(axis=0) + pushes / len(landmarks)


def _normalised(positions: Floats) -> Floats:
    """Return centred positions, at the scale of orthonormal columns."""
    centred = positions - positions.mean(axis=0)
    return centred * np.sqrt(centred.shape[1]) / np.linalg.norm(centred)
