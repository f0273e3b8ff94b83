"""The ``WeisfeilerLehman`` transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._base.blocks import row_blocks
from .._base.errors import refuse_oversized
from .._base.estimator import Estimator, atomic_fit, public
from .._base.sklearn_private import Interval
from .._base.types import Floats, Indices
from .._data.labels import encode_labels, label_column
from ._color_refinement import color_rounds
from ._graph_batch import learn_schema, make_batch, read_graph_list

MAX_DENSE_BYTES = 2**31


@public
class WeisfeilerLehman(TransformerMixin, Estimator):
    r"""Turn whole graphs into counts of their nodes' colours under colour refinement.

    A node's first colour :math:`c_v` is its label. Each of ``n_rounds`` rounds hashes it with the
    multiset of its neighbours' colours and the labels :math:`e_{uv}` of the edges to them:

    .. math::

        c_v \leftarrow \operatorname{hash}\big(c_v, \{\!\{(c_u, e_{uv}) : u \in N(v)\}\!\}\big)

    There is a column for each colour that ``fit`` saw, and other colours are not counted. The
    inner product of two rows is the Weisfeiler-Lehman subtree kernel. The order of the nodes
    never matters. Directions, weights, repeated edges and self-loops are ignored.

    Parameters
    ----------
    n_rounds : int, default=3
        The rounds of refinement, which is the depth of the subtrees that are counted.
    node_labels : str or None, default=None
        The attribute that holds each node's label. Without one, all nodes start alike.
    edge_labels : str or None, default=None
        The attribute that holds each edge's label.
    sparse_output : bool, default=True
        Whether ``transform`` returns a CSR array or a dense one.

    Attributes
    ----------
    colors_ : list of ndarray
        The colours of each round, the first colours included, in the order of the columns.

    See Also
    --------
    GraphClassifier : A network that learns its features, and also reads numeric attributes.

    References
    ----------
    - Shervashidze, Schweitzer, van Leeuwen, Mehlhorn and Borgwardt (2011), *Weisfeiler-Lehman
      Graph Kernels*, JMLR 12; as described in the manual of the R package graphkernels.

    Examples
    --------
    >>> import networkx as nx
    >>> from sklearn_ml480 import WeisfeilerLehman
    >>> counts = WeisfeilerLehman(1).fit_transform([nx.path_graph(3), nx.cycle_graph(3)])
    >>> (counts @ counts.T).toarray()
    array([[14., 12.],
           [12., 18.]])
    """

    _parameter_constraints = {
        "n_rounds": [Interval(Integral, 0, None, closed="left")],
        "node_labels": [None, str],
        "edge_labels": [None, str],
        "sparse_output": ["boolean"],
    }

    def __init__(
        self,
        n_rounds: int = 3,
        *,
        node_labels: str | None = None,
        edge_labels: str | None = None,
        sparse_output: bool = True,
    ) -> None:
        self.n_rounds = n_rounds
        self.node_labels = node_labels
        self.edge_labels = edge_labels
        self.sparse_output = sparse_output

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn which colours occur in a list of graphs. y is ignored.

        They are networkx graphs, adjacency matrices, or pairs (adjacency, dict of node attributes).
        """
        raw_graphs = read_graph_list(self, X)
        self._schema = learn_schema(raw_graphs, self.get_params())
        rounds = color_rounds(make_batch(raw_graphs, self._schema), int(self.n_rounds))
        self.colors_ = [np.unique(colors) for colors in rounds]
        return self

    def transform(self, X: Any) -> Any:
        """Return a row for each graph: its number of nodes of each colour, round after round."""
        counts = self._count(X)
        if self.sparse_output:
            return counts
        n_bytes = 8 * counts.shape[0] * counts.shape[1]
        refuse_oversized("Dense counts", n_bytes, MAX_DENSE_BYTES, "Use sparse_output=True.")
        return counts.toarray()

    def score(self, X: Any, y: ArrayLike) -> float:
        """Return how well the kernel agrees with the classes y: their centred alignment.

        That is the cosine, from 0 to 1, between the centred kernel and the centred matrix that
        tells which graphs share a class. It is 0 if either is constant.
        """
        counts = self._count(X)
        check_consistent_length(counts, labels := label_column(y))
        return _alignment(counts, encode_labels(labels.tolist())[1])

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return names such as ``round2_color17``. ``input_features`` is ignored."""
        check_is_fitted(self)
        sizes = enumerate(map(len, self.colors_))
        return np.array([f"round{r}_color{c}" for r, size in sizes for c in range(size)], object)

    def _count(self, X: Any) -> Any:
        check_is_fitted(self)
        graphs = make_batch(read_graph_list(self, X), self._schema)
        graph_index, n_graphs = graphs.graph_index(), len(graphs.sizes)
        rounds = color_rounds(graphs, len(self.colors_) - 1)
        blocks = []
        for known, colors in zip(self.colors_, rounds, strict=True):
            columns = np.searchsorted(known, colors).clip(max=len(known) - 1)
            seen = known[columns] == colors
            # scikit-learn's support vector machines take only 32-bit indices.
            cells = graph_index[seen].astype(np.int32), columns[seen].astype(np.int32)
            blocks.append(sparse.csr_array((np.ones(seen.sum()), cells), (n_graphs, len(known))))
        return sparse.hstack(blocks, format="csr")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


def _alignment(counts: Any, codes: Indices) -> float:
    """Return the cosine between two centred Gram matrices, which are formed by blocks."""
    n_graphs = len(codes)
    indicators = sparse.csr_array((np.ones(n_graphs), (np.arange(n_graphs), codes)))

    def centred(table: Any, rows: slice) -> Floats:
        means = table @ table.sum(axis=0) / n_graphs
        return (table[rows] @ table.T).toarray() - means - means[rows, None] + means.mean()

    products = np.zeros((2, 2))
    for rows in row_blocks(n_graphs, n_graphs):
        pair = np.stack([centred(table, rows).ravel() for table in (counts, indicators)])
        products += pair @ pair.T
    norms = np.sqrt(products[0, 0] * products[1, 1])
    return float(products[0, 1] / norms) if norms else 0.0
