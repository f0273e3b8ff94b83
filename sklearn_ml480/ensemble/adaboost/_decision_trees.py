"""Fits of scikit-learn's decision tree to one table, under ever new weights.

Each fit by itself would check the table, and sort every column at every node. Here the table is
checked once. For Gini trees that only their depth and leaf size restrain, it is also sorted once,
and a kernel grows the nodes. The trees are those of a plain ``fit``, up to ties between splits.
"""

from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from ..._base.saved_trees import pack_trees, unpack_trees
from ..._base.seeds import draw_seed
from ..._base.types import Array, Floats, Mask
from ..._data.frames import holds_only_numbers
from ..._data.validation import validate_data
from ..._kernels.jit import kernel

# scikit-learn's trees do not cut between values that are closer than this, or split a purer node.
MIN_GAP, MIN_IMPURITY = np.float32(1e-7), np.finfo(np.float64).eps
# Smaller shares of the weight are lost in the rounding of its sums.
ROUNDING = 1e-12


def tree_table(tree: Any, X: Any, *, reset: bool = False) -> Array | None:
    """Return X as a tree reads it, if the tree is plain and X a dense table of finite numbers."""
    if type(tree) is not DecisionTreeClassifier or not holds_only_numbers(X):
        return None
    if tree.class_weight is not None or getattr(tree, "categorical_features", None) is not None:
        return None
    # Checking an array takes longer than many trees take to read it.
    is_known = not reset and type(X) is np.ndarray and not hasattr(tree, "feature_names_in_")
    with np.errstate(over="ignore"):
        if is_known and X.shape[1:] == (tree.n_features_in_,):
            table = X.astype(np.float32)
        else:
            options = {"dtype": np.float32, "accept_sparse": True, "ensure_all_finite": False}
            table = validate_data(tree, X, reset=reset, **options)
    return table if isinstance(table, np.ndarray) and np.isfinite(table).all() else None


class TreeFitter:
    """Holds X as the trees read it, in ``table``."""

    def __init__(self, tree: DecisionTreeClassifier, table: Array) -> None:
        self._tree, self.table, self._is_validated = tree, table, False
        self._packed: dict[str, Any] = {}  # a fitted tree, whose nodes each new one replaces
        free = {n: getattr(tree, n) for n in ("max_depth", "min_samples_leaf", "random_state")}
        self._is_sorted = (
            tree.monotonic_cst is None
            and isinstance(tree.min_samples_leaf, Integral)
            and tree.get_params() == DecisionTreeClassifier(**free).get_params()
        )
        if self._is_sorted:
            self._columns = np.array(table.T, order="C")
            self._order = np.argsort(self._columns, axis=1).astype(np.uint32)

    @classmethod
    def of(cls, estimator: Any, X: Any) -> "TreeFitter | None":
        """Return a fitter if there is a ``tree_table``."""
        tree = clone(estimator)  # it learns the columns' names here, and its copies keep them
        table = tree_table(tree, X, reset=True)
        return None if table is None else cls(tree, table)

    def fit(self, labels: Array, y: Mask, weight: Floats, rng: np.random.Generator) -> Any:
        """Return a new tree, fitted to two ``labels``, of which ``y`` marks the greater."""
        if not self._is_sorted:
            return self._plain_fit(self.table, labels, weight, draw_seed(rng))
        if not self._packed:
            pair = [y.argmin(), y.argmax()]
            self._packed = pack_trees(self._plain_fit(self.table[pair], labels[pair], None, 0))
        max_depth = min(int(self._tree.max_depth or len(y)), len(y))
        room = 2 * min(len(y), 2 ** min(max_depth, 31))
        nodes, shares = np.zeros(room, self._packed["nodes"].dtype), np.empty((room, 1, 2))
        rows = self._columns, self._order, np.ascontiguousarray(y), weight
        limits = max_depth, int(self._tree.min_samples_leaf)
        n_nodes, depth = _grow(*rows, rng.permutation(len(self._columns)), *limits, nodes, shares)
        grown = {"nodes": nodes[:n_nodes], "values": shares[:n_nodes], "max_depth": depth}
        tree = unpack_trees(self._packed | grown)
        tree.random_state = draw_seed(rng)
        return tree

    def _plain_fit(self, table: Array, labels: Array, weight: Floats | None, seed: int) -> Any:
        tree = copy(self._tree)
        tree.random_state = seed
        with config_context(skip_parameter_validation=self._is_validated):
            tree.fit(table, labels, weight, check_input=False)
        self._is_validated = True
        return tree


@kernel()
def _grow(
    columns: Array,
    order: Array,
    y: Mask,
    weight: Floats,
    features: Array,
    max_depth: int,
    min_leaf: int,
    nodes: Array,
    shares: Floats,
) -> tuple[int, int]:
    """Write a tree's nodes and their classes' shares. Return their number, and the depth.

    ``order[j]`` sorts the rows by column j. A node's rows are the same run in each of these lists,
    which a split partitions in order. Of equal splits, the first in ``features`` wins.
    """
    parted, spare = np.empty(order.shape, np.uint32), np.empty(len(y), np.uint32)
    statistics, goes_right = np.empty((len(y), 2)), np.empty(len(y), np.uint32)
    n_nodes, deepest, waiting = 0, 0, [(0, len(y), 0, -1)]
    while len(waiting):
        start, stop, depth, right_of = waiting.pop()
        if right_of >= 0:
            nodes[right_of].right_child = n_nodes
        lists, node, n_rows = parted if depth else order, nodes[n_nodes], stop - start
        negative = positive = 0.0
        for row in lists[0, start:stop]:
            negative, positive = (
                negative + weight[row] * (not y[row]),
                positive + weight[row] * y[row],
            )
        total = negative + positive
        shares[n_nodes, 0, 0], shares[n_nodes, 0, 1] = negative / total, positive / total
        node.impurity = 2 * (negative / total) * (positive / total)
        node.n_node_samples, node.weighted_n_node_samples = n_rows, total
        node.left_child, node.right_child, node.feature, node.threshold = -1, -1, -2, -2.0
        n_nodes, deepest = n_nodes + 1, max(deepest, depth)
        if depth == max_depth or node.impurity <= MIN_IMPURITY:
            continue
        for row in lists[0, start:stop]:
            statistics[row, 0] = weight[row] / total
            statistics[row, 1] = statistics[row, 0] * (negative if y[row] else -positive) / total
        to_beat, n_left = -1.0, 0
        for j in features:
            gain, cut = _best_cut(columns[j], lists[j, start:stop], statistics, min_leaf, to_beat)
            if cut:
                to_beat, node.feature, n_left = gain + ROUNDING * node.impurity, j, cut
        if not n_left:
            continue
        x, rows, middle = columns[node.feature], lists[node.feature, start:stop], start + n_left
        node.threshold = np.float64(x[rows[n_left - 1]]) / 2 + np.float64(x[rows[n_left]]) / 2
        node.left_child, node.missing_go_to_left = n_nodes, 2 * n_left > n_rows
        for at in range(n_rows):
            goes_right[rows[at]] = at >= n_left
        for j in range(len(order) if depth + 1 < max_depth else 1):  # a leaf needs one list
            _partition(lists[j, start:stop], goes_right, parted[j, start:stop], spare)
        waiting.append((middle, stop, depth + 1, n_nodes - 1))
        waiting.append((start, middle, depth + 1, -1))
    return n_nodes, deepest


@kernel(forceinline=True)
def _best_cut(
    x: Array, rows: Array, statistics: Floats, min_leaf: int, to_beat: float
) -> tuple[float, int]:
    """Return half the greatest fall in Gini impurity and the rows to its left, or 0 if too small.

    ``rows`` are in order of ``x``. ``statistics`` holds each one's share of their weight, and that
    times ``y - mean of y``.
    """
    left = residual = 0.0
    n_left = 0
    for at in range(len(rows) - min_leaf):
        left, residual = left + statistics[rows[at], 0], residual + statistics[rows[at], 1]
        balance = max(left * (1 - left), ROUNDING)
        is_better = residual * residual > to_beat * balance
        if is_better and at + 1 >= min_leaf and x[rows[at + 1]] > x[rows[at]] + MIN_GAP:
            to_beat, n_left = residual * residual / balance, at + 1
    return to_beat, n_left


@kernel(forceinline=True)
def _partition(rows: Array, goes_right: Array, parted: Array, spare: Array) -> None:
    """Write the left rows and then the right ones, each in order. ``parted`` may be ``rows``."""
    n_left = n_right = np.uintp(0)
    for row in rows:
        parted[n_left] = spare[n_right] = row
        n_left, n_right = n_left + np.uintp(1) - goes_right[row], n_right + goes_right[row]
    for at in range(n_right):
        parted[n_left + at] = spare[at]
