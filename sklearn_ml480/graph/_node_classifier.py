"""The ``GraphNodeClassifier`` estimator."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import networkx as nx
import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import Tags, assert_all_finite, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch.nn import functional

from .._base.errors import refuse_oversized
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Floats, Indices
from .._data.encoding import TableEncoder
from .._data.features import CATEGORICAL_FEATURES
from .._data.labels import label_column
from .._data.validation import refuse_lazy
from .._data.weights import check_weights
from .._torch import Recipe, tensor_like
from .._torch.options import AUTO, COUNT, NON_NEGATIVE, RATE, hidden_sizes, resolve
from ._filters import FILTERS, AttributedGraph
from ._node_network import NetworkInputs, NodeNetwork
from ._placement import PLACEMENTS, NodeIds, Placement, choose_placement
from ._training import GraphNetworkClassifier

MAX_NETWORK_BYTES = 2**33
# A value, its gradient, and the optimiser's or the layer's temporaries.
BYTES_PER_CELL = 20


@public
class GraphNodeClassifier(TableEncoder, GraphNetworkClassifier):
    r"""A graph neural network that classifies the nodes of one graph.

    Each layer mixes the states :math:`H` of neighbouring nodes through matrices :math:`S_k`, which
    ``convolution`` chooses, and learns the weights :math:`W_k` and :math:`b`:

    .. math::

        H \leftarrow \operatorname{relu}\Big(\sum_k S_k H W_k + b\Big)

    The default has one matrix, :math:`S = D^{-1/2} (A + I) D^{-1/2}`, where :math:`A` is the
    adjacency matrix and :math:`D` holds the row sums of :math:`A + I`. The last layer has no ReLU
    and gives the logits. The loss is the cross-entropy on the labelled nodes.

    Labels reach the model through y alone, so cross-validation cannot leak them. X is one of:

    - **Node ids**, given ``graph``. All the nodes and their ``node_features`` take part in
      training, whether or not X names them.
    - **Ids and features**, given ``graph`` and ``node_id``. The nodes that take part are those
      with a row: the training rows, and in prediction the rows asked about too.
    - **Plain rows**, with no graph. Each row is joined to its ``n_neighbors`` nearest training
      rows, so its prediction does not depend on the other rows asked about.

    A graph is read as undirected and simple: self-loops are dropped, and a pair that is joined
    several times counts once, with its largest weight. Features are scaled inside, and a frame of
    them may hold text, dates and gaps.

    Parameters
    ----------
    graph : networkx graph, adjacency matrix, edge list or None, default=None
        The nodes of a matrix are 0, 1, and so on; other ids may be anything hashable. An edge
        list holds ``(u, v)``, ``(u, v, weight)`` or ``(u, v, attributes)``, or is a frame whose
        first two columns are the ends. Clones share the graph, which is never changed.
    node_features : matrix, pandas frame, dict, str, list of str or None, default=None
        The features of all the nodes: a dense or sparse matrix whose row i belongs to node i, a
        frame or dict indexed by id, or the names of networkx attributes. With ``None``, and ids
        alone in X, each node has an indicator of its own.
    node_id : str, int or None, default=None
        The name or position of the column of X that holds the ids, or "index" for a pandas
        index. The other columns are then the features.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categories among the columns of X or ``node_features``. See :doc:`/guide/tables`.
    edge_weight : str or None, default="weight"
        The attribute that holds the edges' weights, which for a matrix are its entries. Only
        their ratios matter. ``None`` weighs all edges alike.
    edge_features : str, list of str or None, default=None
        Attributes of the edges that hold numbers or vectors. Only "recurrent" reads them.
    convolution : str, default="gcn"
        The matrices. "gcn" is the normalised adjacency with self-loops, and "chebyshev" the
        Chebyshev polynomials of the Laplacian. "spectral" has smooth filters on its lowest
        eigenvectors, and "eigenvector" a free weight for each of those. "spatial" has a matrix for
        each place in an ordered window of neighbours. "recurrent" runs a contraction to its fixed
        point.
    hidden_layer_sizes : array-like of int, default=(64,)
        The width of each hidden layer. One more convolution gives the classes' scores.
    degree : int, default=2
        The degree of "chebyshev", which is how many hops each layer sees.
    n_eigenvectors : int, default=64
        The most eigenvectors that the two spectral filters keep for each connected component.
    n_neighbors : int, default=5
        The neighbours in the window of "spatial" and, with no graph, those joined to a row.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        With no graph, the distance between scaled rows.
    unlabeled : int, str or None, default=None
        A value of y, such as -1, that marks a row as having no label. Its features are used, and
        ``score`` skips it. A ``scoring`` such as "accuracy" does not.
    alpha : float or "auto", default="auto"
        The L2 penalty on the first layer, divided by the batch size as in ``MLPClassifier``.
        "auto" is 2 for features like a text's, which are mostly zeros but have 8 or more entries
        per node, and otherwise 0.1.
    input_dropout : float or "auto", default="auto"
        The share of the features' entries dropped at each step. "auto" is 0.8 for such features,
        and otherwise 0.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped. "auto" is 0.8 for such features, and otherwise 0.2.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weight of each class's nodes.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum, clip_norm
        As in ``MLPClassifier``. A batch is a set of labelled nodes, and "auto" is all of them:
        each step runs over the whole graph. The "auto" rate is 0.02, and up to 0.08 on a small
        graph. The decay is 0.
    max_iter, tol, early_stopping, validation_fraction, n_iter_no_change
        As in ``MLPClassifier``. "auto" is 40 to 100 epochs, by the number of nodes. Early
        stopping withholds labels, and their nodes stay in the graph.
    callbacks, device, verbose, random_state
        As in ``MLPClassifier``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    nodes_ : ndarray of shape (n_nodes,)
        The ids of all the nodes, sorted. Only with a graph.
    loss_curve_ : list of float
        The training loss of each epoch.
    loss_ : float
        The last of those.
    validation_loss_curve_ : list of float or None
        The loss on the withheld labels after each epoch, under early stopping.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
        The number of columns of X, unless it held ids alone.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    See Also
    --------
    GraphClassifier : Classifies whole graphs.
    edge_robustness_curve : Measures the harm that changed edges do to a fitted model.

    References
    ----------
    - Kipf and Welling (2017), *Semi-Supervised Classification with Graph Convolutional Networks*,
      ICLR.
    - Defferrard, Bresson and Vandergheynst (2016), *Convolutional Neural Networks on Graphs with
      Fast Localized Spectral Filtering*, NIPS.

    Examples
    --------
    >>> import networkx as nx
    >>> from sklearn_ml480 import GraphNodeClassifier
    >>> model = GraphNodeClassifier(nx.karate_club_graph(), random_state=0)
    >>> model.fit([0, 33], ["instructor", "officer"]).predict([4, 29]).tolist()
    ['instructor', 'officer']
    """

    _parameter_constraints = {
        **GraphNetworkClassifier._parameter_constraints,
        **CATEGORICAL_FEATURES,
        "graph": [None, Iterable, "array-like"],
        "node_features": [None, str, dict, "array-like", "sparse matrix"],
        "node_id": [None, str, Interval(Integral, None, None, closed="neither")],
        "convolution": [StrOptions(set(FILTERS))],
        "hidden_layer_sizes": ["array-like", COUNT],
        "degree": [COUNT],
        "n_eigenvectors": [COUNT],
        "n_neighbors": [COUNT],
        "metric": [StrOptions({"euclidean", "manhattan", "cosine"})],
        "unlabeled": [None, str, Integral],
        "alpha": [AUTO, NON_NEGATIVE],
        "input_dropout": [AUTO, RATE],
        "dropout": [AUTO, RATE],
    }

    def __init__(
        self,
        graph: Any = None,
        *,
        node_features: Any = None,
        node_id: str | int | None = None,
        categorical_features: Any = "from_dtype",
        edge_weight: str | None = "weight",
        edge_features: str | Sequence[str] | None = None,
        convolution: str = "gcn",
        hidden_layer_sizes: Sequence[int] | int = (64,),
        degree: int = 2,
        n_eigenvectors: int = 64,
        n_neighbors: int = 5,
        metric: str = "euclidean",
        unlabeled: int | str | None = None,
        alpha: float | str = "auto",
        input_dropout: float | str = "auto",
        dropout: float | str = "auto",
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
        self.graph = graph
        self.node_features = node_features
        self.node_id = node_id
        self.categorical_features = categorical_features
        self.edge_weight = edge_weight
        self.edge_features = edge_features
        self.convolution = convolution
        self.hidden_layer_sizes = hidden_layer_sizes
        self.degree = degree
        self.n_eigenvectors = n_eigenvectors
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.unlabeled = unlabeled
        self.alpha = alpha
        self.input_dropout = input_dropout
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
        X : array-like of shape (n_samples,) or (n_samples, n_features)
            Node ids, rows of ids and features, or plain rows. Rows may be sparse.
        y : array-like of shape (n_samples,)
            The classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: weight 2 is the row twice.

        Returns
        -------
        GraphNodeClassifier
            This estimator.
        """
        refuse_lazy(self, X, y, self.graph, self.node_features)
        rng, generator = self._generators()
        nodes, labels, weight = self._learn_graph(X, y, sample_weight)
        codes, rows = self._learn_classes(nodes, labels, weight)
        graph = self._placement().training_graph()
        self._layout = self._make_layout(graph)
        inputs = NetworkInputs(graph, self._layout)
        alpha, *dropouts = self._regularization(graph.features)
        network = NodeNetwork(self._layout, generator, *dropouts)

        def losses(batch: Indices) -> torch.Tensor:
            logits = network(inputs)
            logits = logits.index_select(0, tensor_like(nodes[batch], logits))
            targets = tensor_like(codes[batch], logits)
            nll = functional.cross_entropy(logits, targets, reduction="none")
            if not (network.training and alpha):
                return nll
            return nll + alpha / (2 * len(batch)) * network.penalty()

        recipe = self._recipe_for(graph.edges.n_nodes)
        # One batch holds everything. Rows of large weight repeat, which at most doubles it.
        batch_size = resolve(self.batch_size, 2 * len(rows.rows))
        self._train(network, losses, rows, recipe, batch_size, rng, generator, codes)
        return self

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the rows that have a label, weighted by ``sample_weight``."""
        predicted = self.predict(X)
        check_consistent_length(predicted, y)
        known, labels = self._labelled(y)
        weight = check_weights(sample_weight, predicted)
        return float(accuracy_score(labels, predicted[known], sample_weight=weight[known]))

    def _learn_graph(self, X: Any, y: Any, sample_weight: Any) -> tuple[Indices, Array, Floats]:
        """Fit the placement, and return the node, label and weight of each labelled row."""
        if y is None:
            raise ValueError(
                "GraphNodeClassifier requires y to be passed, but the target y is None."
            )
        self._reading: dict[str, Any] = {
            "placement": choose_placement(self),
            "node_id": self.node_id,
            "unlabeled": self.unlabeled,
        }
        kind = PLACEMENTS[self._reading["placement"]]
        parts = kind.read(self, X, self.node_id, sample_weight, reset=True)
        y = label_column(y, warn=True)
        check_consistent_length(*parts, y)
        weight = check_weights(sample_weight, y)
        present = np.flatnonzero(weight)
        known, labels = self._labelled(y[present])
        ids, features = (None if part is None else part[present] for part in parts)
        self._graph_state, nodes = kind.learn(self, ids, features)
        if "nodes" in self._graph_state:
            self.nodes_ = self._graph_state["nodes"]
        return nodes[known], labels, weight[present][known]

    @property
    def _lists_categories(self) -> bool:
        return (listed := self._listed()) is not None and len(listed) > 0

    def _labelled(self, y: Any) -> tuple[Indices, Array]:
        """Return the rows that have a label, and their labels."""
        y, mark = label_column(y), self._reading["unlabeled"]
        assert_all_finite(y, input_name="y")
        if mark is None:
            return np.arange(len(y)), y
        # Among text labels, NumPy and a CSV file both turn -1 into "-1".
        known = np.flatnonzero((y != mark) & (y.astype(str) != str(mark)))
        if not len(known):
            raise ValueError(f"No row has a class: every value of y is {mark!r}.")
        return known, np.array(y[known].tolist()) if y.dtype == object else y[known]

    def _make_layout(self, graph: AttributedGraph) -> dict[str, Any]:
        hidden = hidden_sizes(self.hidden_layer_sizes)
        if self.convolution == "recurrent" and not hidden:
            raise ValueError("convolution='recurrent' needs a layer in hidden_layer_sizes.")
        n_nodes, n_columns = map(int, graph.features.shape)
        sizes = [n_columns, *hidden, len(self.classes_)]
        layout = {
            "convolution": self.convolution,
            "sizes": sizes,
            "degree": int(self.degree),
            "n_eigenvectors": int(self.n_eigenvectors),
            "n_neighbors": int(self.n_neighbors),
            "n_edge_features": graph.edges.features.shape[1],
        }
        layout |= FILTERS[self.convolution].learn(graph, layout)
        n_cells = sum((n_nodes + n_in) * n_out for n_in, n_out in pairwise(sizes))
        refuse_oversized(
            f"Layers of sizes {sizes} on {n_nodes:,} nodes",
            BYTES_PER_CELL * n_cells * FILTERS[self.convolution].n_terms(layout),
            MAX_NETWORK_BYTES,
            "Use smaller hidden_layer_sizes, fewer classes, or convolution='gcn'.",
        )
        return layout

    def _regularization(self, features: Any) -> list[float]:
        """Return ``alpha``, ``input_dropout`` and ``dropout``, with "auto" resolved."""
        # Bags of words have many more columns than there are labels, so they overfit most.
        like_text = sparse.issparse(features) and features.nnz >= 8 * features.shape[0]
        automatic = (2.0, 0.8, 0.8) if like_text else (0.1, 0.0, 0.2)
        given = self.alpha, self.input_dropout, self.dropout
        return [float(resolve(*pair)) for pair in zip(given, automatic, strict=True)]

    def _recipe_for(self, n_nodes: int) -> Recipe:
        epochs = int(np.clip(n_nodes // 10, 40, 100))
        recipe = self._auto_recipe(epochs=epochs, rate=0.02, weight_decay=0.0)
        # A small graph gets fewer epochs, so it needs a larger learning rate.
        rate = recipe.learning_rate * (100 / epochs) ** 1.5
        return replace(recipe, learning_rate=resolve(self.learning_rate_init, rate))

    def _placement(self) -> Placement:
        kind = PLACEMENTS[self._reading["placement"]]
        return self._cached("placement", lambda: kind(self._graph_state))

    def _place(self, X: Any) -> tuple[AttributedGraph, Indices]:
        """Return the graph in which the rows are classified, and each one's node in it."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        placement = self._placement()
        return placement.place(
            *placement.read(self, X, self._reading["node_id"], None, reset=False)
        )

    def _make_module(self, generator: torch.Generator) -> NodeNetwork:
        return NodeNetwork(self._layout, generator)

    def _scores_in(self, graph: AttributedGraph) -> Floats:
        """Return the logits of every node."""
        return self._module()(NetworkInputs(graph, self._layout)).numpy()

    def _class_scores(self, X: Any) -> Floats:
        graph, nodes = self._place(X)
        if isinstance(self._placement(), NodeIds):  # Its graph is the same for every query.
            return self._cached("scores", lambda: self._scores_in(graph))[nodes]
        return self._scores_in(graph)[nodes]

    def _baseline(self) -> Any:
        if self.graph is None and self.unlabeled is None:
            return KNeighborsClassifier(self.n_neighbors, metric=self.metric)
        raise ValueError(
            "scikit-learn has no counterpart that reads a graph or skips unlabelled rows. "
            "Pass baselines= to compare, such as GraphNodeClassifier with other settings."
        )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if not isinstance(self.graph, nx.Graph):
            return state
        # networkx caches views that point back at their graph, and skops cannot save a cycle.
        graph = copy.copy(self.graph)
        for name in list(vars(graph)):
            if isinstance(getattr(type(graph), name, None), cached_property):
                delattr(graph, name)
        return state | {"graph": graph}

    def __sklearn_clone__(self) -> Self:
        # A deep copy of a large graph is slow, and ids that are objects would no longer match.
        shared = {"graph": self.graph, "node_features": self.node_features}
        bare = copy.copy(self).set_params(**dict.fromkeys(shared))
        return super(GraphNodeClassifier, bare).__sklearn_clone__().set_params(**shared)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
