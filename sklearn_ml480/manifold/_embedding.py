"""Locally linear embedding, from distinct points to coordinates, in three stages.

1. Find each point's k nearest neighbours.
2. Find the weights W that reconstruct each point from them best (``_reconstruction``).
3. Find the orthonormal Y that minimises |(I - W) Y|^2, an eigenproblem (``_spectrum``).

In a table with categories, only rows with the same labels lie on one manifold. Such a group has few
links to the others, so an eigenvector would be spent on moving it, and the other rows would
collapse. Each group is therefore embedded alone, and the groups are then laid out (``_layout``).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._base.types import Floats, Indices
from ._connectivity import neighbor_graph, open_closed_groups
from ._layout import arrange_pieces, join_pieces
from ._reconstruction import LEAST_REG, Options, Variant, standard_residuals
from ._spaces import MAX_DISTANCE, MixedRows, Space
from ._spectrum import Solver, bottom_eigenvectors

N_STAGES = 3
# A group of rows with the same labels is embedded by LLE only if it has this many times k rows.
NEIGHBORHOODS_PER_SURFACE = 5


class Embedding(NamedTuple):
    positions: Floats
    reconstruction_error: float
    n_iter: int
    n_pieces: int  # connected components of the neighbour graph
    repaired: bool  # whether links had to be added to that graph


class Piece(NamedTuple):
    """The embedding of a connected graph."""

    rows: Indices
    positions: Floats  # orthonormal
    scale: float  # the factor that gives its links their lengths in the input
    error: float
    n_iter: int
    repaired: bool


def locally_linear_embedding(
    space: Space,
    k: int,
    method: Variant,
    options: Options,
    solver: Solver,
    advance: Callable[[int], object],
) -> Embedding:
    """Embed the points. ``advance`` is told of each point once in each of the ``N_STAGES``."""

    def embed_connected(rows: Indices, distances: Floats, neighbors: Indices) -> Piece:
        points = space if len(rows) == len(space) else space.subset(rows)
        links, anchor, repaired = neighbors.copy(), None, False
        if method.one_equation_per_point:
            anchor, repaired = open_closed_groups(points, links)
        R = method.residuals(points, links, options)  # I - W
        advance(len(rows))
        if options.reg < LEAST_REG:
            anchor = None  # exact weights leave R with more null vectors than one anchor can pin
        Y, n_iter = bottom_eigenvectors(R, options.n_components, anchor, solver)  # of M = R'R
        advance(len(rows))
        scale = distances.mean() / np.linalg.norm(Y[neighbors] - Y[:, None], axis=2).mean()
        return Piece(rows, Y, scale, float(np.sum((R @ Y) ** 2)), n_iter, repaired)

    def embed_pieces(rows: Indices, distances: Floats, neighbors: Indices) -> Iterator[Piece]:
        """Embed each piece alone, or each would add a null vector to M and collapse to a point."""
        position = np.empty(len(rows), np.intp)  # of a point in its piece
        for own in _members(connected_components(neighbor_graph(neighbors), directed=False)[1]):
            position[own] = np.arange(len(own))
            yield embed_connected(rows[own], distances[own], position[neighbors[own]])

    distances, neighbors = _nearest_neighbors(space, k)
    advance(len(space))
    n_pieces, piece = connected_components(neighbor_graph(neighbors), directed=False)
    if isinstance(space, MixedRows) and (group := space.label_groups()).any():
        pieces = [
            each
            for rows in _members(group)
            if len(rows) >= NEIGHBORHOODS_PER_SURFACE * k
            for each in embed_pieces(rows, *_nearest_neighbors(space.subset(rows), k))
        ]
        R = standard_residuals(space, neighbors, options)
        shapes = [(each.rows, each.positions) for each in pieces]
        Y = arrange_pieces(space, shapes, options.n_components)
        advance((N_STAGES - 1) * (len(space) - sum(len(each.rows) for each in pieces)))
        n_iter = max((each.n_iter for each in pieces), default=1)
        return Embedding(Y, float(np.sum((R @ Y) ** 2)), n_iter, n_pieces, False)
    pieces = list(embed_pieces(np.arange(len(space)), distances, neighbors))
    Y = pieces[0].positions
    if n_pieces > 1:
        Y = np.empty((len(space), options.n_components))
        for each in pieces:
            Y[each.rows] = each.positions * each.scale
        Y = join_pieces(space, piece, [each.rows for each in pieces], Y)
    error, n_iter = sum(each.error for each in pieces), max(each.n_iter for each in pieces)
    return Embedding(Y, error, n_iter, n_pieces, n_pieces > 1 or pieces[0].repaired)


def _members(label: Indices) -> list[Indices]:
    return np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])


def _nearest_neighbors(space: Space, k: int) -> tuple[Floats, Indices]:
    """Return the distances to each point's k nearest other points, and those points."""
    distances, neighbors = space.nearest(space.points, k + 1)
    radius = distances[:, -1]
    if not (
        distances[:, 1].all() and 1 / MAX_DISTANCE < radius.min() <= radius.max() < MAX_DISTANCE
    ):
        raise ValueError(
            "Distances between distinct rows underflow or overflow when squared. Rescale the data."
        )
    return distances[:, 1:], neighbors[:, 1:].copy()  # the nearest is the point itself
