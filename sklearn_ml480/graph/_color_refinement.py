"""Weisfeiler-Lehman colour refinement, and the node orders that follow from it.

A colour is a 64-bit hash, so it means the same in every graph.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from .._base.seeds import splitmix64
from .._base.types import Array, Indices
from ._edges import Edges
from ._graph_batch import GraphBatch

Colors = NDArray[np.uint64]


def _hash_rows(*blocks: Array) -> Colors:
    table = np.column_stack(blocks).astype(np.float64) + 0.0  # -0.0 becomes 0.0
    colors = np.zeros(len(table), np.uint64)
    for column in table.view(np.uint64).T:
        colors = splitmix64(splitmix64(colors) ^ column)
    return colors


def _hash_multisets(colors: Colors, groups: Indices, n_groups: int) -> Colors:
    """Return a hash of each group's multiset of colours."""
    totals = np.zeros(n_groups, np.uint64)
    np.add.at(totals, groups, splitmix64(colors))
    return totals


def _refine(edges: Edges, colors: Colors) -> Iterator[Colors]:
    """Yield the colours, then after each round of ``c(v) <- hash(c(v), {c(u), edge(u, v)})``."""
    edge_colors = _hash_rows(edges.weights, edges.features)
    while True:
        yield colors
        messages = colors[edges.senders] + edge_colors
        neighborhoods = _hash_multisets(messages, edges.receivers, edges.n_nodes)
        colors = splitmix64(splitmix64(colors) + splitmix64(~neighborhoods))


def color_rounds(graphs: GraphBatch, n_rounds: int) -> Iterator[Colors]:
    """Yield the nodes' first colours, and those after each round."""
    return islice(_refine(graphs.edges, _hash_rows(graphs.labels, graphs.features)), n_rounds + 1)


def sort_by_color(graphs: GraphBatch, n_rounds: int) -> tuple[GraphBatch, Colors]:
    """Return the graphs with their nodes in order of colour, and a fingerprint of each.

    A network that sees no further than ``n_rounds`` hops then adds the same numbers in the same
    order however the nodes were numbered, and cannot tell apart graphs of one fingerprint.
    """
    *_, colors = color_rounds(graphs, n_rounds)
    graph_index = graphs.graph_index()
    order = np.lexsort([colors, graph_index])
    edges = graphs.edges.among(order)
    edge_colors = _hash_rows(edges.weights, edges.features)
    edges = edges.take(np.lexsort([edge_colors, colors[order][edges.senders], edges.receivers]))
    ordered = GraphBatch(graphs.sizes, edges, graphs.labels[order], graphs.features[order])
    return ordered, _hash_multisets(colors, graph_index, len(graphs.sizes))


def canonical_order(edges: Edges) -> Indices:
    """Return the nodes by falling degree, in an order that follows from the structure alone.

    This is individualisation and refinement, without backtracking: where colours and distances
    leave a tie, one tied node gets a new colour and refinement goes on. The choice does not matter
    if the tied nodes are symmetric, as in all but rare graphs, such as some strongly regular ones.
    """
    colors, n_colors = _refine_until_stable(edges, np.zeros(edges.n_nodes, np.uint64), 0)
    if n_colors < edges.n_nodes:
        finer = _distance_colors(edges, colors)
        if len(np.unique(finer)) > n_colors:
            colors, n_colors = _refine_until_stable(edges, finer, n_colors)
    while n_colors < edges.n_nodes:
        _, first, counts = np.unique(colors, return_index=True, return_counts=True)
        colors = splitmix64(colors)
        colors[first[counts > 1][0]] ^= np.uint64(1)
        colors, n_colors = _refine_until_stable(edges, colors, n_colors)
    return np.lexsort([splitmix64(colors), -edges.degrees()])


def _refine_until_stable(edges: Edges, colors: Colors, n_colors: int) -> tuple[Colors, int]:
    """Refine until the number of colours stops rising from ``n_colors``, and return both."""
    for refined in _refine(edges, colors):
        n_before, n_colors = n_colors, len(np.unique(refined))
        if n_colors == n_before:
            break
    return refined, n_colors


def _distance_colors(edges: Edges, colors: Colors) -> Colors:
    """Colour each node by its distance to every other, and its walks there of 2 and 3 steps.

    That tells apart the nodes of a regular graph, which refinement cannot.
    """
    A = edges.matrix().toarray()
    two_steps = A @ A
    tables = csgraph.shortest_path(edges.matrix()), two_steps, two_steps @ A
    pairs = _hash_rows(*map(np.ravel, tables)).reshape(A.shape)
    return splitmix64(colors) + splitmix64(pairs + colors).sum(axis=1)
