"""How the rows of X become nodes: by nearest neighbours, by id, or by id with features.

None of the three sees a label. Each is rebuilt from a state of NumPy arrays and plain values.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from .._base.types import Array, Floats, Indices
from .._data.coder import TableCoder, blank_columns, is_raw
from .._data.encoding import learn_encoding
from .._data.features import warn_of_identifiers
from .._data.validation import check_array, validate_data
from .._data.weights import distinct_rows
from .._kernels.search import Index, build_index
from ._edges import Edges, typical_weight, undirected
from ._filters import AttributedGraph
from ._reading import (
    RawGraph,
    as_frame,
    as_python,
    read_graph,
    read_numbers,
    read_weights,
    sorted_distinct,
)
from ._scaling import fit_scaling, scale

State = dict[str, Any]
# The node ids of some rows, and their features. Either may be None.
IdsAndFeatures = tuple[Any, Any]


class Placement(ABC):
    """A graph of nodes with scaled features, into which rows are placed."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.features = _unpacked(state["features"])
        self.edges = Edges(**state["edges"])
        self.cache: dict[str, Any] = {}

    @staticmethod
    @abstractmethod
    def read(estimator: Any, X: Any, node_id: Any, weight: Any, reset: bool) -> IdsAndFeatures:
        """Return the checked rows, encoded. With ``reset``, learn the encoding."""

    @staticmethod
    @abstractmethod
    def learn(estimator: Any, ids: Any, features: Any) -> tuple[State, Indices]:
        """Return the state, and each row's node in the training graph."""

    @abstractmethod
    def place(self, ids: Any, features: Any) -> tuple[AttributedGraph, Indices]:
        """Return the graph in which to classify some rows, and each one's node in it."""

    @cached_property
    def numbers(self) -> dict[Hashable, int]:
        """The position of each node id, where the user gave a graph."""
        return _numbered(self.state["nodes"])

    def training_graph(self) -> AttributedGraph:
        return AttributedGraph(
            self.features, self.edges, self.edges.n_nodes, self.cache, self.state.get("nodes")
        )


def _encoded(estimator: Any, X: Any, weight: Any, reset: bool) -> Any:
    options = {"accept_sparse": "csr" if sparse.issparse(X) else False}
    if reset:
        return estimator._encode_table(X, sample_weight=weight, **options)
    return estimator._encode_query(X, **options)


def _scaled(features: Any, is_plain: bool) -> State:
    """Return a fitted scaling and the scaled features, as plain arrays if they are sparse.

    The indicators of a raw table stay dense, or they would be regularised as words are.
    """
    scaling = fit_scaling(features, may_be_sparse=is_plain)
    X = scale(features, scaling)
    if sparse.issparse(X):
        X = X.data, X.indices, X.indptr, tuple(map(int, X.shape))
    return {"scaling": scaling, "features": X}


def _unpacked(stored: Any) -> Any:
    return sparse.csr_array(stored[:3], stored[3]) if isinstance(stored, tuple) else stored


def _stack(top: Any, bottom: Any) -> Any:
    if sparse.issparse(top):
        return sparse.vstack([top, bottom], format="csr")
    return np.vstack([top, bottom])


class NeighborGraph(Placement):
    """There is no graph. Every row receives messages from its nearest training rows."""

    @staticmethod
    def read(estimator: Any, X: Any, node_id: Any, weight: Any, reset: bool) -> IdsAndFeatures:
        return None, _encoded(estimator, X, weight, reset)

    @staticmethod
    def learn(estimator: Any, ids: Any, features: Any) -> tuple[State, Indices]:
        distinct, nodes = distinct_rows(features)
        state, n_nodes = _scaled(features[distinct], estimator._is_plain), len(distinct)
        k = min(int(estimator.n_neighbors), n_nodes - 1)
        scaled = _unpacked(state["features"])
        distances, found = build_index(scaled, estimator.metric).query(scaled, k + 1)
        others = found != np.arange(n_nodes)[:, None]
        others[others.all(axis=1), -1] = False  # A row missed itself among ties at distance 0.
        edges = _neighbor_arcs(0, distances[others].reshape(n_nodes, k), found[others])
        return state | {"edges": edges._asdict(), "k": k, "metric": estimator.metric}, nodes

    @cached_property
    def index(self) -> Index:
        return build_index(self.features, self.state["metric"])

    def place(self, ids: Any, features: Any) -> tuple[AttributedGraph, Indices]:
        queries, n_training = scale(features, self.state["scaling"]), self.edges.n_nodes
        k = self.state["k"]
        distances, found = self.index.query(queries, max(k, 1))
        arcs = _neighbor_arcs(n_training, distances[:, :k], found[:, :k].ravel())
        edges = self.edges.joined(arcs)
        graph = AttributedGraph(_stack(self.features, queries), edges, n_training, self.cache)
        return graph, np.arange(n_training, edges.n_nodes)


def _neighbor_arcs(first: int, distances: Floats, senders: Indices) -> Edges:
    """Return arcs into nodes from ``first`` on, weighted ``exp(-(distance / farthest)^2)``."""
    n_rows, k = distances.shape
    bandwidth = distances[:, -1:]
    weights = np.exp(-((distances / np.where(bandwidth > 0, bandwidth, 1)) ** 2)).ravel()
    receivers = np.repeat(first + np.arange(n_rows), k)
    return Edges(first + n_rows, receivers, senders, weights, np.empty((len(weights), 0)))


class NodeIds(Placement):
    """X holds ids alone, and the features of every node come with the graph."""

    @staticmethod
    def read(estimator: Any, X: Any, node_id: Any, weight: Any, reset: bool) -> IdsAndFeatures:
        if isinstance(X, str) or not np.iterable(X):
            raise TypeError(f"X must be a sequence of node ids, not one {type(X).__name__}.")
        if isinstance(X, set | frozenset):
            raise TypeError("X is a set, whose ids have no order to match y's. Pass a list.")
        if not hasattr(X, "shape"):
            X = list(X)
            X = np.array(X, object) if X and isinstance(X[0], list) else np.fromiter(X, object)
        if len(X.shape) > 1 and X.shape[1:] != (1,):
            raise ValueError(
                f"With a graph, X holds one node id per row, but its shape is {X.shape}. Pass the "
                "features as node_features, or say with node_id where X has the ids."
            )
        return _checked_ids(np.asarray(X).ravel()), None

    @staticmethod
    def learn(estimator: Any, ids: Any, features: Any) -> tuple[State, Indices]:
        raw = read_graph(estimator.graph)
        holders, table, is_plain = _node_table(estimator, raw)
        nodes, rows = sorted_distinct(holders), _numbered(holders)
        if len(nodes) < len(holders):
            raise ValueError("The index of node_features repeats a node id.")
        _look_up(rows, raw.nodes, "graph", "node_features")
        numbers = _numbered(nodes)
        edges = _given_edges(estimator, raw, numbers)
        if table is None:
            table = sparse.eye_array(len(nodes), format="csr")
        else:
            table = table[_look_up(rows, nodes)]
        state = _scaled(table, is_plain) | {
            "edges": edges._asdict(),
            "nodes": np.fromiter(nodes, object),
        }
        return state, _look_up(numbers, ids)

    def place(self, ids: Any, features: Any) -> tuple[AttributedGraph, Indices]:
        return self.training_graph(), _look_up(self.numbers, ids)


def _node_table(estimator: Any, raw: RawGraph) -> tuple[Sequence[Hashable], Any, bool]:
    """Return the nodes that have features, a row for each, and whether those needed no encoding."""
    given = estimator.node_features
    is_named = isinstance(given, str) or (isinstance(given, list | tuple) and _are_names(given))
    if given is None or is_named:
        if estimator._lists_categories:
            raise ValueError("categorical_features needs a table of features, as node_features.")
        table = read_numbers(raw.node_values, given, len(raw.nodes), "nodes") if is_named else None
        return raw.nodes, table, True
    holders = None
    if isinstance(given, Mapping):
        holders, given = list(given), [np.ravel(values) for values in given.values()]
    elif (frame := as_frame(given)) is not None and nw.maybe_get_index(frame) is not None:
        holders = given.index.tolist()
    if is_plain := not (is_raw(given) or estimator._lists_categories):
        table = check_array(given, accept_sparse="csr", input_name="node_features")
    else:
        coder = TableCoder(estimator.categorical_features, estimator._max_levels)
        try:
            table = coder.fit_transform(given)
        except ValueError as error:
            error.add_note("Here, X is node_features.")
            raise
        warn_of_identifiers(estimator, coder._features or [])
        table = learn_encoding(table, coder._features, np.ones(len(table))).apply(table)
    if holders is None and not all(isinstance(node, Real) for node in raw.nodes):
        raise ValueError(
            "Row i of a matrix of node_features belongs to node i, but the graph's ids are not "
            "numbers. Pass a dict, or a pandas frame whose index holds the ids."
        )
    is_adjacency = isinstance(raw.nodes, range)
    if holders is None and is_adjacency and table.shape[0] != len(raw.nodes):
        raise ValueError(
            f"The adjacency matrix has {len(raw.nodes)} rows, and node_features has "
            f"{table.shape[0]}. Each needs one per node, in the same order."
        )
    return range(table.shape[0]) if holders is None else holders, table, is_plain


def _are_names(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) for value in values)


class NodeIdsWithFeatures(Placement):
    """X holds ids and features. The graph is cut down to the nodes whose rows have been seen."""

    @staticmethod
    def read(estimator: Any, X: Any, node_id: Any, weight: Any, reset: bool) -> IdsAndFeatures:
        if isinstance(X, list | tuple):
            X = np.array(X, object)
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        ids, at = _find_ids(X, node_id)
        if not len(others := np.delete(np.arange(X.shape[1]), at)):
            raise ValueError("X has no feature beside its ids. For ids alone, use node_id=None.")
        ids = _checked_ids(ids)
        features = _safe_indexing(X.tocsr() if sparse.issparse(X) else X, others, axis=1)
        if not reset:
            encodes = estimator._encoding is not None
        else:
            encodes = estimator._lists_categories or is_raw(features)
        if encodes:  # the reader ignores an empty column
            return ids, _encoded(estimator, blank_columns(X, at), weight, reset)
        return ids, check_array(features, accept_sparse="csr", input_name="X")

    @staticmethod
    def learn(estimator: Any, ids: Any, features: Any) -> tuple[State, Indices]:
        raw = read_graph(estimator.graph)
        nodes = sorted_distinct(raw.nodes)
        numbers = _numbered(nodes)
        known, rows, places = _distinct_nodes(_look_up(numbers, ids), features)
        edges = _given_edges(estimator, raw, numbers)
        state = {"edges": edges._asdict(), "nodes": np.fromiter(nodes, object), "known": known}
        return state | _scaled(features[rows], estimator._is_plain), places

    def training_graph(self) -> AttributedGraph:
        known = self.state["known"]
        return AttributedGraph(self.features, self.edges.among(known), len(known), {})

    def place(self, ids: Any, features: Any) -> tuple[AttributedGraph, Indices]:
        asked, rows, places = _distinct_nodes(_look_up(self.numbers, ids), features)
        table = _stack(scale(features[rows], self.state["scaling"]), self.features)
        # A training node that is also queried takes its features from the query.
        nodes, latest = np.unique(np.r_[asked, self.state["known"]], return_index=True)
        graph = AttributedGraph(
            table[latest], self.edges.among(nodes), len(nodes), {}, self.state["nodes"][nodes]
        )
        return graph, np.searchsorted(nodes, asked)[places]


def _find_ids(X: Any, node_id: Any) -> tuple[Array, list[int]]:
    """Return the ids, and their column unless they are the index."""
    frame = as_frame(X)
    if frame is not None and isinstance(node_id, str):
        if node_id in frame.columns:
            return frame.get_column(node_id).to_numpy(), [frame.columns.index(node_id)]
        if node_id == "index" and nw.maybe_get_index(frame) is not None:
            return X.index.to_numpy(), []
    if isinstance(node_id, str):
        raise ValueError(
            f"node_id={node_id!r}, but X, a {type(X).__name__}, has no such column or index. In a "
            "pipeline, set_output(transform='pandas') keeps both."
        )
    if len(X.shape) != 2 or not -X.shape[1] <= node_id < X.shape[1]:
        raise ValueError(f"node_id={node_id} is not a column of X, whose shape is {X.shape}.")
    at = [int(node_id) % X.shape[1]]
    if frame is not None:
        return frame.get_column(frame.columns[node_id]).to_numpy(), at
    return X.tocsr()[:, at].toarray().ravel() if sparse.issparse(X) else X[:, node_id], at


def _distinct_nodes(nodes: Indices, features: Any) -> tuple[Indices, Indices, Indices]:
    """Return the distinct nodes, a row for each, and each row's place among them."""
    distinct, rows, places = np.unique(nodes, return_index=True, return_inverse=True)
    if len(distinct) < len(nodes) and (features != features[rows[places]]).sum():
        raise ValueError("X has rows with the same node id and different features.")
    return distinct, rows, places


def _given_edges(estimator: Any, raw: RawGraph, numbers: Mapping[Hashable, int]) -> Edges:
    if not raw.nodes:
        raise ValueError("The graph is empty: it has no nodes.")
    n_edges = len(raw.ends)
    edges = undirected(
        len(numbers),
        _look_up(numbers, raw.nodes)[raw.ends],
        read_weights(raw.edge_values, estimator.edge_weight, n_edges),
        read_numbers(raw.edge_values, estimator.edge_features, n_edges, "edges"),
    )
    features = scale(edges.features, fit_scaling(edges.features, may_be_sparse=False))
    return edges._replace(weights=edges.weights / typical_weight(edges), features=features)


def _checked_ids(ids: Array) -> Array:
    if not len(ids):
        raise ValueError("X is empty: it holds 0 samples, and at least one node is needed.")
    if isinstance(ids[0], bool | np.bool_):
        raise ValueError("X holds booleans, not node ids. np.flatnonzero turns a mask into ids.")
    if ids.dtype.kind == "f" and (np.spacing(np.abs(ids)) > 1).any():
        raise ValueError(
            f"X holds node ids that are too large for {ids.dtype}, which rounds them to other "
            "ids. Keep them as integers, in a frame's column or index."
        )
    return ids


def _numbered(nodes: Any) -> dict[Hashable, int]:
    return {node: number for number, node in enumerate(nodes)}


def _look_up(
    numbers: Mapping[Hashable, int], ids: Any, asker: str = "X", holder: str = "the graph"
) -> Indices:
    found = np.array([numbers.get(node, -1) for node in ids], np.intp)
    if len(unknown := np.flatnonzero(found < 0)):
        examples = [as_python(ids[row]) for row in unknown[:3]]
        known = [node for node, _ in zip(numbers, range(3), strict=False)]
        raise ValueError(
            f"{asker} has {len(unknown)} unknown node id(s), such as {examples}. Those of {holder} "
            f"are like {known}. Ids must reach the estimator unchanged, and an edge list knows "
            "only the nodes that have an edge."
        )
    return found


PLACEMENTS: dict[str, type[Placement]] = {
    "nearest rows": NeighborGraph,
    "node ids": NodeIds,
    "described nodes": NodeIdsWithFeatures,
}


def choose_placement(estimator: Any) -> str:
    """Return the name of the placement that an estimator's parameters ask for."""
    if estimator.graph is None:
        for name in ("node_id", "node_features", "edge_features"):
            if getattr(estimator, name) is not None:
                raise ValueError(f"{name} describes a graph, but graph is None.")
        return "nearest rows"
    if estimator.node_id is None:
        return "node ids"
    if estimator.node_features is not None:
        raise ValueError(
            "Features come either from X, with node_id, or from node_features, not from both: a "
            "pipeline would transform the one and not the other."
        )
    return "described nodes"
