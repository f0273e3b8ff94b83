"""The ``GraphClassifier`` estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch.nn import functional

from .._base.blocks import BLOCK_CELLS
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.sklearn_private import StrOptions
from .._base.types import Floats, Indices
from .._data.labels import label_column
from .._data.weights import check_weights
from .._torch import tensor_like
from .._torch.options import COUNT, hidden_sizes, resolve
from ._color_refinement import sort_by_color
from ._edges import typical_weight
from ._graph_batch import GraphBatch, learn_schema, make_batch, read_graph_list
from ._pooling_network import PoolingNetwork
from ._scaling import fit_scaling, scale
from ._training import GraphNetworkClassifier
from ._weisfeiler_lehman import WeisfeilerLehman


@public
class GraphClassifier(GraphNetworkClassifier):
    r"""A graph neural network that classifies whole graphs.

    A node's state :math:`h_v` starts from its label, its features, its degree and the sum of its
    edges' features. The default layer is that of the graph isomorphism network, extended to edges
    with weights :math:`w_{uv}` and features :math:`e_{uv}`:

    .. math::

        m_v &= \sum_{u \in N(v)} w_{uv} \operatorname{relu}(h_u + V e_{uv}) \\
        h_v &\leftarrow \operatorname{relu}(\operatorname{LayerNorm}(\operatorname{MLP}(h_v + m_v)))

    The states of every layer are pooled over the graph, and a perceptron gives the classes.
    Neither the fit nor a prediction depends on the order of the nodes. Graphs are read as
    undirected and simple: self-loops are dropped, and a pair that is joined twice counts once.

    Parameters
    ----------
    node_labels : str or None, default=None
        The attribute that holds each node's category. One that ``fit`` never saw adds nothing.
    node_features : str, list of str or None, default=None
        Attributes of the nodes that hold numbers or vectors. They are scaled inside.
    edge_labels : str or None, default=None
        The attribute that holds each edge's category.
    edge_features : str, list of str or None, default=None
        Attributes of the edges that hold numbers or vectors.
    edge_weight : str or None, default="weight"
        The attribute that holds the edges' weights, which for a matrix are its entries. ``None``
        weighs all edges alike.
    convolution : {"gin", "gcn", "chebyshev"}, default="gin"
        The graph isomorphism layer above, or those of ``GraphNodeClassifier``.
    pooling : {"sum", "mean", "max"}, default="sum"
        How nodes make up a graph. Only the sum tells the network how large the graph is.
    hidden_layer_sizes : array-like of int, default=(32, 32, 32)
        The width of each convolution.
    degree : int, default=2
        The degree of "chebyshev".
    dropout : float, default=0.2
        The share of the perceptron's hidden units dropped at each step.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weight of each class's graphs.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum, clip_norm
        As in ``MLPClassifier``. "auto" is 32 graphs, a rate of 0.01 and a decay of 0.05.
    max_iter, tol, early_stopping, validation_fraction, n_iter_no_change
        As in ``MLPClassifier``. "auto" is 60 epochs, and down to 10 beyond 10,000 graphs.
    callbacks, device, verbose, random_state
        As in ``MLPClassifier``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    loss_curve_, loss_, validation_loss_curve_, n_iter_
        As in ``GraphNodeClassifier``.

    See Also
    --------
    WeisfeilerLehman : Counts subtrees for any classifier, and needs no training.
    GraphNodeClassifier : Classifies the nodes of one graph.

    References
    ----------
    - Xu, Hu, Leskovec and Jegelka (2018), *How Powerful are Graph Neural Networks?*,
      arXiv:1810.00826.

    Examples
    --------
    >>> import networkx as nx
    >>> from sklearn_ml480 import GraphClassifier
    >>> graphs = [make(n) for n in range(4, 10) for make in (nx.path_graph, nx.star_graph)]
    >>> model = GraphClassifier(random_state=0).fit(graphs, ["path", "star"] * 6)
    >>> model.predict([nx.star_graph(12), nx.path_graph(12)]).tolist()
    ['star', 'path']
    """

    _parameter_constraints = {
        **GraphNetworkClassifier._parameter_constraints,
        "node_labels": [None, str],
        "node_features": [None, str, list, tuple],
        "edge_labels": [None, str],
        "convolution": [StrOptions({"gin", "gcn", "chebyshev"})],
        "pooling": [StrOptions({"sum", "mean", "max"})],
        "hidden_layer_sizes": ["array-like", COUNT],
        "degree": [COUNT],
    }

    def __init__(
        self,
        *,
        node_labels: str | None = None,
        node_features: str | Sequence[str] | None = None,
        edge_labels: str | None = None,
        edge_features: str | Sequence[str] | None = None,
        edge_weight: str | None = "weight",
        convolution: str = "gin",
        pooling: str = "sum",
        hidden_layer_sizes: Sequence[int] | int = (32, 32, 32),
        degree: int = 2,
        dropout: float = 0.2,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "adamw",
        batch_size: int | str = "auto",
        learning_rate: str = "one_cycle",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        clip_norm: float | None = None,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.node_labels = node_labels
        self.node_features = node_features
        self.edge_labels = edge_labels
        self.edge_features = edge_features
        self.edge_weight = edge_weight
        self.convolution = convolution
        self.pooling = pooling
        self.hidden_layer_sizes = hidden_layer_sizes
        self.degree = degree
        self.dropout = dropout
        self.class_weight = class_weight
        self.solver = solver
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.clip_norm = clip_norm
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : list of graphs
            networkx graphs, adjacency matrices, or pairs (adjacency, dict of node attributes).
        y : array-like of shape (n_graphs,)
            The classes.
        sample_weight : array-like of shape (n_graphs,), default=None
            Frequencies: weight 2 is the graph twice.

        Returns
        -------
        GraphClassifier
            This estimator.
        """
        rng, generator = self._generators()
        hidden = hidden_sizes(self.hidden_layer_sizes, allow_empty=False)
        raw_graphs, labels = read_graph_list(self, X), label_column(y, warn=True)
        check_consistent_length(raw_graphs, labels)
        weight = check_weights(sample_weight, labels)
        present = np.flatnonzero(weight)
        raw_graphs, weight = [raw_graphs[i] for i in present], weight[present]

        self._schema = learn_schema(raw_graphs, self.get_params())
        # Graphs that the network cannot tell apart are merged, as repeated rows are elsewhere.
        # Normalising by the degrees looks one hop further than the convolutions do.
        reach = len(hidden) * int(self.degree) + 1
        graphs, fingerprints = sort_by_color(make_batch(raw_graphs, self._schema), reach)
        codes, rows = self._learn_classes(fingerprints, labels[present], weight)
        graphs, codes = graphs.take(rows.rows), codes[rows.rows]
        rows = rows._replace(rows=np.arange(len(codes)))
        graphs = self._learn_scales(graphs)
        graphs = graphs._replace(features=graphs.features.astype(np.float32))  # Once, for speed.
        self._layout = self._make_layout(graphs, hidden)
        network = PoolingNetwork(self._layout, generator, float(self.dropout))

        def losses(batch: Indices) -> torch.Tensor:
            logits = network(graphs.take(batch))
            targets = tensor_like(codes[batch], logits)
            return functional.cross_entropy(logits, targets, reduction="none")

        epochs = int(np.clip(600_000 // len(codes), 10, 60))
        recipe = self._auto_recipe(epochs=epochs, rate=0.01, weight_decay=0.05)
        batch_size = resolve(self.batch_size, 32)
        self._train(network, losses, rows, recipe, batch_size, rng, generator, codes)
        return self

    def _learn_scales(self, graphs: GraphBatch) -> GraphBatch:
        """Fit the units of weights and features, and return the graphs in those."""
        self._scales: dict[str, Any] = {
            "weight": typical_weight(graphs.edges),
            "edges": fit_scaling(graphs.edges.features, may_be_sparse=False),
        }
        features = self._with_edge_summaries(graphs).features
        self._scales["nodes"] = fit_scaling(features, may_be_sparse=False)
        return self._scaled(graphs)

    def _with_edge_summaries(self, graphs: GraphBatch) -> GraphBatch:
        """Scale the edges, and add each node's log-degree and summed edge features to its own."""
        edges, scaling = graphs.edges, self._scales["edges"]
        # Graphs with no edge at all do not show how wide their edges' vectors would be.
        on_arcs = np.zeros((0, len(scaling["gain"])))
        if len(edges.weights):
            _check_width(edges.features, len(scaling["gain"]), "edges")
            on_arcs = scale(edges.features, scaling)
        edges = edges._replace(weights=edges.weights / self._scales["weight"], features=on_arcs)
        incident = np.zeros((edges.n_nodes, on_arcs.shape[1]))
        np.add.at(incident, edges.receivers, on_arcs)
        features = np.column_stack([graphs.features, np.log1p(edges.degrees()), incident])
        return graphs._replace(edges=edges, features=features)

    def _scaled(self, graphs: GraphBatch) -> GraphBatch:
        scaling, n_summaries = self._scales["nodes"], 1 + len(self._scales["edges"]["gain"])
        _check_width(graphs.features, len(scaling["gain"]) - n_summaries, "nodes")
        graphs = self._with_edge_summaries(graphs)
        return graphs._replace(features=scale(graphs.features, scaling))

    def _make_layout(self, graphs: GraphBatch, hidden: list[int]) -> dict[str, Any]:
        return {
            "convolution": self.convolution,
            "pooling": self.pooling,
            "hidden": hidden,
            "degree": int(self.degree),
            "n_classes": len(self.classes_),
            "n_labels": len(self._schema["node_vocabulary"]),
            "n_features": graphs.features.shape[1],
            "n_edge_features": graphs.edges.features.shape[1],
            "mean_size": float(graphs.sizes.mean()),
            "mean_degree": max(1.0, float(graphs.edges.degrees().mean())),
        }

    def _make_module(self, generator: torch.Generator) -> PoolingNetwork:
        return PoolingNetwork(self._layout, generator)

    def _class_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        graphs = self._scaled(make_batch(read_graph_list(self, X), self._schema))
        # Blocks of graphs, each with a bounded number of states on its nodes and arcs.
        ends = np.cumsum(graphs.sizes)
        cells = (ends + graphs.edges.starts()[ends]) * max(self._layout["hidden"])
        blocks = np.split(np.arange(len(ends)), np.flatnonzero(np.diff(cells // BLOCK_CELLS)) + 1)
        return np.vstack([self._module()(graphs.take(block)).numpy() for block in blocks])

    def _baseline(self) -> Pipeline:
        counts = WeisfeilerLehman(node_labels=self.node_labels, edge_labels=self.edge_labels)
        return make_pipeline(
            counts, LogisticRegression(max_iter=1000, class_weight=self.class_weight)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


def _check_width(features: Floats, expected: int, holders: str) -> None:
    if features.shape[1] != expected:
        raise ValueError(
            f"The {holders} have {features.shape[1]} feature(s), but those in fit had {expected}."
        )
