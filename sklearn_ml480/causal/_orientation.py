"""Partly directed graphs. Arrows are added in batches, so the order of nodes decides nothing."""

from collections.abc import Hashable, Iterable
from itertools import combinations, permutations

import networkx as nx

Edge = tuple[Hashable, Hashable]


class Pattern:
    """A skeleton, some of whose edges are arrows. The arrows never form a cycle.

    ``unsure`` holds the triples (a, middle, b) for which it is not known whether the middle is
    a collider. No rule leans on them.
    """

    def __init__(self, skeleton: nx.Graph) -> None:
        self.skeleton = skeleton
        self.arrows = nx.DiGraph()
        self.arrows.add_nodes_from(skeleton)
        self.unsure: set[tuple[Hashable, Hashable, Hashable]] = set()

    def is_open(self, a: Hashable, b: Hashable) -> bool:
        """Tell whether an edge has no direction yet."""
        directed = self.arrows.has_edge(a, b) or self.arrows.has_edge(b, a)
        return self.skeleton.has_edge(a, b) and not directed

    def open_edges(self) -> list[Edge]:
        return [edge for edge in self.skeleton.edges if self.is_open(*edge)]

    def orient(self, proposed: Iterable[Edge]) -> int:
        """Add arrows to open edges, except those that close a cycle or oppose each other."""
        new = {edge for edge in proposed if self.is_open(*edge)}
        self.arrows.add_edges_from(new)
        circular = [(a, b) for a, b in new if nx.has_path(self.arrows, b, a)]
        self.arrows.remove_edges_from(circular)
        return len(new) - len(circular)

    def complete(self) -> None:
        """Apply Meek's four rules until they give nothing new."""
        while self.orient(edge for edge in self._both_ways() if self._follows(*edge)):
            pass

    def as_graph(self) -> nx.DiGraph:
        """Return the arrows, and each open edge in both directions."""
        graph = self.arrows.copy()
        graph.add_edges_from(self._both_ways())
        return graph

    def extension(self) -> list[Edge]:
        """Return a DAG with these arrows, and no new collider if there is one (Dor and Tarsi)."""
        left, edges = self.skeleton.copy(), list[Edge]()

        def adds_no_collider(sink: Hashable) -> bool:
            pairs = permutations(left[sink], 2)
            return all(left.has_edge(a, b) for a, b in pairs if self.is_open(a, sink))

        while left:
            sinks = [v for v in left if not any(child in left for child in self.arrows[v])]
            sink = next(filter(adds_no_collider, reversed(sinks)), sinks[-1])
            edges += [(neighbor, sink) for neighbor in left[sink]]
            left.remove_node(sink)
        return edges

    def _both_ways(self) -> list[Edge]:
        return [edge for a, b in self.open_edges() for edge in [(a, b), (b, a)]]

    def _follows(self, a: Hashable, b: Hashable) -> bool:
        """Tell whether b -> a would make a cycle or a collider that is known to be absent."""
        parents = self.arrows.pred

        def passes_through_a(c: Hashable, d: Hashable) -> bool:
            unshielded = c != d and not self.skeleton.has_edge(c, d)
            collides = c in parents[a] and d in parents[a]
            return unshielded and not collides and not {(c, a, d), (d, a, c)} & self.unsure

        if any(passes_through_a(c, b) for c in parents[a]):
            return True
        if any(self.arrows.has_edge(a, c) for c in parents[b]):
            return True
        beside = [c for c in parents[b] if self.skeleton.has_edge(a, c)]
        if any(passes_through_a(c, d) for c, d in combinations(beside, 2)):
            return True
        return any(
            self.skeleton.has_edge(a, d) and passes_through_a(d, b)
            for c in beside
            for d in parents[c]
        )
