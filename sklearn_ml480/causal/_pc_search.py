"""The PC algorithm's search for a graph. Nodes are column positions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, groupby, islice
from math import comb

import networkx as nx
import numpy as np

from .._base.types import Floats, Indices, Mask
from ._independence import IndependenceTest
from ._orientation import PDAG

Triple = tuple[int, int, int]

# A round of the search is refused if its tests would take more operations than this.
MAX_OPERATIONS = 2e10
# p-values are compared to this many decimals. Later ones depend on the order of the columns.
DECIMALS = 9


class PCSearch:
    """One run of PC. ``required[a, b]`` and ``forbidden[a, b]`` refer to the arrow a -> b.

    ``track`` wraps each list of steps, to show progress.
    """

    def __init__(
        self,
        test: IndependenceTest,
        alpha: float,
        max_depth: int | None,
        required: Mask,
        forbidden: Mask,
        track: Callable[[list], Iterable],
    ) -> None:
        self.test, self.alpha, self.track = test, alpha, track
        self.max_depth = len(required) if max_depth is None else max_depth
        self.required, self.forbidden = required, forbidden
        self.n_tests = 0

    def skeleton(self) -> nx.Graph:
        """PC-stable: drop each edge whose ends are independent given some neighbours of either.

        Round ``depth`` tries the sets of that many neighbours. Edges go only at the end of a
        round, which makes the result independent of the order of the columns.
        """
        required = self.required | self.required.T
        graph, stalled = self._marginal_dependences(required), False
        for depth in range(1, self.max_depth + 1):
            edges = [
                (a, b)
                for a, b in graph.edges
                if not required[a, b] and max(len(graph[a]), len(graph[b])) > depth
            ]
            if not edges:
                break
            self._refuse_long_rounds(graph, edges, depth, look_ahead=stalled)
            separated = [
                (a, b) for a, b in self.track(edges) if self._separable(graph, a, b, depth)
            ]
            graph.remove_edges_from(separated)
            stalled = depth > 1 and not separated
        return graph

    def _marginal_dependences(self, required: Mask) -> nx.Graph:
        """Return the graph after round 0, which tests each allowed pair given nothing."""
        pairs = np.argwhere(np.triu(~(self.forbidden & self.forbidden.T), 1))
        batches = [pairs[start : start + 1024] for start in range(0, len(pairs), 1024)]
        p_values = np.concatenate([[], *map(self._p_values, self.track(batches))])
        graph = nx.empty_graph(len(required))
        graph.add_edges_from(pairs[(p_values <= self.alpha) | required[tuple(pairs.T)]].tolist())
        return graph

    def orient(self, skeleton: nx.Graph) -> PDAG:
        """Add the arrows of prior knowledge, the colliders by their evidence, then the rest."""
        pdag = PDAG(skeleton)
        known = np.argwhere(self.required | self.forbidden.T).tolist()
        pdag.arrows.add_edges_from((a, b) for a, b in known if skeleton.has_edge(a, b))
        if not nx.is_directed_acyclic_graph(pdag.arrows):
            raise ValueError(
                "The prior knowledge directs edges that the data supports into a cycle, through "
                f"the columns at positions {[a for a, _ in nx.find_cycle(pdag.arrows)]}."
            )
        evidence = dict(self._collider_evidence(skeleton))
        pdag.ambiguous = {triple for triple, margin in evidence.items() if margin >= 0}
        colliders = sorted((t for t in evidence if evidence[t] > 0), key=lambda t: -evidence[t])
        for _, tied in groupby(colliders, key=evidence.__getitem__):
            pdag.orient(
                (end, middle)
                for a, middle, b in tied
                if not {a, b} & set(pdag.arrows[middle])
                for end in (a, b)
            )
        pdag.apply_meek_rules()
        return pdag

    def _collider_evidence(self, graph: nx.Graph) -> Iterator[tuple[Triple, float]]:
        """Yield, for each unshielded a - middle - b, how much better a and b separate without it.

        That is the largest p-value of a separating set without the middle, less the largest of one
        with it, and a positive margin means a collider. It is capped at 0 if one of the smallest
        separating sets has the middle, because a larger set with a near copy of a or b separates
        them whatever the middle is. The sets are sought afresh, so a forbidden pair, which the
        skeleton never tested, is judged like any other.
        """
        middles = defaultdict(list)
        for middle in graph:
            for a, b in combinations(sorted(graph[middle]), 2):
                if not graph.has_edge(a, b):
                    middles[a, b].append(middle)

        def depths(a: int, b: int) -> range:
            return range(min(self.max_depth, max(len(graph[a]), len(graph[b]))) + 1)

        n_tests = sum(_count_subsets(graph, *pair, k) for pair in middles for k in depths(*pair))
        self._refuse_long(n_tests, max((depths(*pair)[-1] for pair in middles), default=0))
        for a, b in self.track(list(middles)):
            best_with, best_without = np.zeros((2, len(middles[a, b])))
            in_smallest = None
            for depth in depths(a, b):
                for tests in _test_batches(graph, a, b, depth, 4096):
                    p_values = self._p_values(tests)[:, None]
                    separating = np.where(p_values > self.alpha, p_values, 0)
                    has_middle = (tests[:, 2:, None] == middles[a, b]).any(axis=1)
                    best_with = np.maximum(best_with, (separating * has_middle).max(axis=0))
                    best_without = np.maximum(best_without, (separating * ~has_middle).max(axis=0))
                if in_smallest is None and (best_with + best_without).any():
                    in_smallest = best_with > 0
            margins = np.round(best_without - best_with, DECIMALS)
            if in_smallest is not None:
                margins[in_smallest & (margins > 0)] = 0
            yield from zip(((a, m, b) for m in middles[a, b]), margins.tolist(), strict=True)

    def _separable(self, graph: nx.Graph, a: int, b: int, depth: int) -> bool:
        batches = _test_batches(graph, a, b, depth, self.test.batch_size)
        return any((self._p_values(tests) > self.alpha).any() for tests in batches)

    def _p_values(self, tests: Indices) -> Floats:
        self.n_tests += len(tests)
        return self.test.p_values(tests)

    def _refuse_long_rounds(
        self, graph: nx.Graph, edges: list[tuple[int, int]], depth: int, look_ahead: bool
    ) -> None:
        """Refuse a long round, or with ``look_ahead``, a later one on the graph as it stands."""
        last = min(self.max_depth, max(map(len, graph.adj.values()))) if look_ahead else depth
        for size in range(depth, last + 1):
            self._refuse_long(sum(_count_subsets(graph, *edge, size) for edge in edges), size)

    def _refuse_long(self, n_tests: int, depth: int) -> None:
        limit = MAX_OPERATIONS / self.test.cost
        if n_tests > limit:
            raise ValueError(
                f"The graph is too dense: sets of up to {depth} neighbours could take {n_tests:,} "
                f"tests, over the limit of {limit:,.0f} a round. Set max_depth below {depth}, "
                "lower alpha, forbid edges or select fewer columns."
            )


def _count_subsets(graph: nx.Graph, a: int, b: int, depth: int) -> int:
    of_a, of_b = graph[a].keys() - {b}, graph[b].keys() - {a}
    return comb(len(of_a), depth) + comb(len(of_b), depth) - comb(len(of_a & of_b), depth)


def _test_batches(graph: nx.Graph, a: int, b: int, depth: int, size: int) -> Iterator[Indices]:
    """Yield the tests of a and b given each set of ``depth`` neighbours of either, once."""
    of_a, of_b = set(graph[a]) - {b}, set(graph[b]) - {a}
    subsets = chain(
        combinations(sorted(of_a), depth),
        (subset for subset in combinations(sorted(of_b), depth) if not of_a.issuperset(subset)),
    )
    while batch := [(a, b, *subset) for subset in islice(subsets, size)]:
        yield np.array(batch, dtype=np.intp)
