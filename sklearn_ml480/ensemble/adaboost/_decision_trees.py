"""Fits of scikit-learn's decision tree to one table, under ever new weights.

Each fit by itself would check the table and sort every column. Here the table is checked once. For
a stump it is also sorted once, and the best split is written into a copy of an earlier stump.
The trees are those of a plain ``fit``, up to ties between splits.
"""

from copy import copy
from typing import Any

import numpy as np
from numba import uintp
from sklearn import config_context
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from ..._base.saved_trees import pack_trees, unpack_trees
from ..._base.seeds import draw_seed
from ..._base.types import Array, Floats, Indices, Mask
from ..._data.frames import holds_only_numbers
from ..._data.validation import validate_data
from ..._kernels.jit import kernel

# scikit-learn's trees do not cut between values that are closer than this.
MIN_GAP = np.float32(1e-7)
# Smaller shares of the weight are lost in the rounding of its sums.
ROUNDING = 1e-12


class TreeFitter:
    """Holds X as the trees read it, in ``table``."""

    def __init__(self, tree: DecisionTreeClassifier, table: Array) -> None:
        self._tree, self.table, self._is_validated = tree, table, False
        self._stump: dict[str, Any] | None = None  # a fitted one, as plain arrays
        gini_stump = DecisionTreeClassifier(max_depth=1, random_state=tree.random_state)
        self._is_stump = tree.monotonic_cst is None and tree.get_params() == gini_stump.get_params()
        if self._is_stump:
            self._order = np.argsort(table.T, axis=1).astype(np.uint32)
            ordered = np.take_along_axis(table.T, self._order, axis=1)
            self._can_cut = ordered[:, 1:] > ordered[:, :-1] + MIN_GAP

    @classmethod
    def of(cls, estimator: Any, X: Any) -> "TreeFitter | None":
        """Return a fitter if this is a plain tree, and X a dense table of finite numbers."""
        if type(estimator) is not DecisionTreeClassifier or not holds_only_numbers(X):
            return None
        names = "class_weight", "categorical_features"
        if any(getattr(estimator, name, None) is not None for name in names):
            return None
        tree = clone(estimator)  # it learns the columns' names here, and its copies keep them
        with np.errstate(over="ignore"):
            table = validate_data(
                tree, X, dtype=np.float32, accept_sparse=True, ensure_all_finite=False
            )
        is_plain = isinstance(table, np.ndarray) and np.isfinite(table).all()
        return cls(tree, table) if is_plain else None

    def fit(self, labels: Array, y: Mask, weight: Floats, rng: np.random.Generator) -> Any:
        """Return a new tree, fitted to two ``labels``, of which ``y`` marks the greater."""
        seed = draw_seed(rng)
        if self._stump:
            share = weight / weight.sum()
            gains, cuts = best_cuts(self._order, self._can_cut, share, share * (y - share @ y))
            if gains.max() > ROUNDING:
                ties = np.flatnonzero(gains >= gains.max() - ROUNDING)
                column = ties[seed % len(ties)]
                tree = unpack_trees(self._split(self._stump, column, cuts[column], y, weight))
                tree.random_state = seed
                return tree
        tree = copy(self._tree)
        tree.random_state = seed
        with config_context(skip_parameter_validation=self._is_validated):
            tree.fit(self.table, labels, weight, check_input=False)
        self._is_validated = True
        if self._is_stump and tree.tree_.node_count > 1:
            self._stump = pack_trees(tree)
        return tree

    def _split(
        self, stump: dict[str, Any], column: int, n_left: int, y: Mask, weight: Floats
    ) -> dict[str, Any]:
        """Return a packed stump that sends left the first ``n_left`` rows in a column's order."""
        rows, nodes = self._order[column], stump["nodes"].copy()
        left, right = (np.bincount(y[side], weight[side], 2) for side in np.split(rows, [n_left]))
        sums = np.array([left + right, left, right])
        shares = sums / sums.sum(axis=1, keepdims=True)
        nodes["feature"][0] = column
        nodes["threshold"][0] = self.table[rows[n_left - 1 : n_left + 1], column].mean(dtype=float)
        nodes["missing_go_to_left"][0] = 2 * n_left > len(rows)
        nodes["impurity"] = 2 * shares.prod(axis=1)
        nodes["n_node_samples"] = len(rows), n_left, len(rows) - n_left
        nodes["weighted_n_node_samples"] = sums.sum(axis=1)
        return stump | {"nodes": nodes, "values": shares[:, None]}


@kernel()
def best_cuts(
    order: Array, can_cut: Mask, share: Floats, residual: Floats
) -> tuple[Floats, Indices]:
    """Return half the fall in Gini impurity at each column's best cut, and the rows to its left.

    ``order[j]`` sorts the rows by column j, and ``can_cut[j, i]`` says that the value rises after
    the i-th of them. ``share`` sums to one, and ``residual`` is ``share * (y - mean of y)``.
    """
    gains, cuts = np.zeros(len(order)), np.zeros(len(order), np.intp)
    for j in range(len(order)):
        left = total = 0.0
        for i in range(can_cut.shape[1]):
            row = uintp(order[j, i])
            left += share[row]
            total += residual[row]
            if can_cut[j, i]:
                gain = total * total / max(left * (1 - left), ROUNDING)
                if gain > gains[j]:
                    gains[j], cuts[j] = gain, i + 1
    return gains, cuts
