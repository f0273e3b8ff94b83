"""What the graph generators share: their input, their scores and their draws."""

from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import networkx as nx
import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_scalar

from .._base.errors import refuse_oversized
from .._base.estimator import atomic_fit
from .._base.seeds import Seed, make_rng
from .._base.types import Floats, Mask
from .._data.weights import WeightedRows, canonical_rows, check_weights
from .._torch.options import resolve
from ._color_refinement import canonical_order
from ._graph_batch import learn_schema, make_batch, read_graph_list
from ._training import GraphNetwork

# A generator decides on pairs of nodes, so its work grows with their square.
MAX_NODES = 500
# The automatic batch size keeps a batch to about this many entries of adjacency matrices.
PAIRS_PER_BATCH = 2**18
MAX_BATCH_BYTES = 2**33
BYTES_PER_PAIR = 2000
# A graph's score averages over this many orders or codes, drawn from a fixed seed.
N_DRAWS = 8


class GraphGenerator(DensityMixin, GraphNetwork):
    """A distribution over simple undirected graphs."""

    @abstractmethod
    def _fit(
        self,
        graphs: list[Mask],
        rows: WeightedRows,
        batch_size: int,
        rng: np.random.Generator,
        generator: torch.Generator,
    ) -> None:
        """Fit distinct graphs, whose nodes are in canonical order."""

    @abstractmethod
    def _lower_bounds(self, graphs: list[Mask]) -> Floats:
        """Return a lower bound on the log-probability of each graph."""

    @abstractmethod
    def _draw(self, n_samples: int, rng: np.random.Generator) -> list[Mask]:
        """Return new graphs."""

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the distribution of the graphs.

        Parameters
        ----------
        X : list of graphs
            networkx graphs or adjacency matrices, of up to 500 nodes each.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_graphs,), default=None
            Frequencies: weight 2 is the graph twice.

        Returns
        -------
        self
            This estimator.
        """
        rng, generator = self._generators()
        graphs = self._read(X)
        # Isomorphic graphs now have equal matrices, so they merge as repeated rows do.
        _, shapes = np.unique(np.array([_key(g) for g in graphs], object), return_inverse=True)
        rows = canonical_rows(shapes[:, None], None, check_weights(sample_weight, shapes))
        graphs = [graphs[row] for row in rows.rows]
        self.max_nodes_ = max(map(len, graphs))
        batch_size = resolve(self.batch_size, min(32, graphs_per_batch(self.max_nodes_)))
        refuse_oversized(
            f"A batch of graphs with {self.max_nodes_} nodes",
            BYTES_PER_PAIR * min(batch_size, len(graphs)) * self.max_nodes_**2 / 2,
            MAX_BATCH_BYTES,
            "Lower batch_size.",
        )
        self._fit(graphs, rows._replace(rows=np.arange(len(graphs))), batch_size, rng, generator)
        return self

    def score_samples(self, X: Any) -> Floats:
        """Return a lower bound on the log-probability of each graph, in nats.

        It does not depend on how the nodes are numbered, except in rare graphs such as some
        strongly regular ones.
        """
        check_is_fitted(self)
        return self._lower_bounds(self._read(X))

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of ``score_samples``, weighted by ``sample_weight``. y is ignored."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, scores)))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> list[nx.Graph]:
        """Draw simple undirected graphs on the nodes 0, 1, and so on, as a list of networkx graphs.

        Without ``random_state``, each call gives fresh ones.
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng, size = make_rng(random_state), 16 * graphs_per_batch(self.max_nodes_)
        return [
            nx.from_numpy_array(adjacency, edge_attr=None)
            for done in range(0, n_samples, size)
            for adjacency in self._draw(min(size, n_samples - done), rng)
        ]

    def _read(self, X: Any) -> list[Mask]:
        """Return each graph's adjacency matrix, with its nodes in canonical order."""
        raw_graphs = read_graph_list(self, X)
        if (largest := max(len(raw.nodes) for raw in raw_graphs)) > MAX_NODES:
            raise ValueError(
                f"{type(self).__name__} decides on every pair of nodes, so its limit is graphs of "
                f"up to {MAX_NODES} nodes, not {largest:,}. Use subgraphs, such as ego networks."
            )
        graphs, matrices = make_batch(raw_graphs, learn_schema(raw_graphs, {})), []
        for number in range(len(raw_graphs)):
            edges = graphs.take(np.array([number])).edges
            place = np.argsort(canonical_order(edges))
            matrices.append(np.zeros((edges.n_nodes,) * 2, bool))
            matrices[-1][place[edges.receivers], place[edges.senders]] = True
        return matrices

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


def _key(graph: Mask) -> bytes:
    return len(graph).to_bytes(2) + np.packbits(graph).tobytes()


def graphs_per_batch(n_nodes: int) -> int:
    return max(1, PAIRS_PER_BATCH // n_nodes**2)


def auto_epochs(n_graphs: int, batch_size: int) -> int:
    """Return 5 epochs per distinct graph up to 150, and fewer where that is over 3,000 steps."""
    return int(np.clip(min(5 * n_graphs, 3000 // -(-n_graphs // batch_size)), 20, 150))


def padded(graphs: Sequence[Mask]) -> tuple[Mask, Mask]:
    """Return the matrices as (graphs, nodes, nodes), and a mask that is false on padding."""
    sizes = np.array([len(graph) for graph in graphs])
    adjacency = np.zeros((len(graphs), sizes.max(), sizes.max()), bool)
    for place, graph in zip(adjacency, graphs, strict=True):
        place[: len(graph), : len(graph)] = graph
    return adjacency, np.arange(sizes.max()) < sizes[:, None]
