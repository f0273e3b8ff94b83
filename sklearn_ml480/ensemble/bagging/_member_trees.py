"""A bag's trees as the user meets them in ``estimators_``: they read X as the bag itself does.

A tree is grown on columns that may be shifted, scaled or ranked. If any is, the tree is given a
subclass that converts its input first. A saved bag holds the plain trees.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ..._base.types import Array
from ..._data.frames import Frame
from ..._data.schema import Feature
from ..._data.validation import FLOATS, check_array
from ._categories import Categories
from ._trees import to_tree_input


class TreeInput(NamedTuple):
    """How the user's columns become the trees'."""

    features: list[Feature] | None
    categories: Categories | None
    offsets: Array
    scales: Array

    @property
    def changes_nothing(self) -> bool:
        return self.features is None and not self.offsets.any() and bool((self.scales == 1).all())

    def read(self, X: Any, columns: Array, tree: Any) -> Any:
        """Return X, which holds only the tree's ``columns``, as the tree was grown on it."""
        if self.features is None:
            X = check_array(X, accept_sparse="csr", dtype=FLOATS, ensure_all_finite="allow-nan")
            _check_width(X.shape[1], columns)
            return to_tree_input(X, self.offsets[columns], self.scales[columns])
        frame = Frame(X)
        _check_width(len(frame.names), columns)
        coded = np.zeros((frame.n_rows, len(self.features)))
        for j, column in zip(columns, frame.columns(), strict=True):
            coded[:, j] = self.features[j].encode(column)
        if self.categories:
            self.categories.number_cells(coded)
        table = to_tree_input(coded, self.offsets, self.scales)
        if self.categories:
            table = self.categories.ranked(table, tree.category_ranks_)
        return table[:, columns]


def _check_width(n_columns: int, columns: Array) -> None:
    if n_columns != len(columns):
        raise ValueError(f"X has {n_columns} features, but this tree reads {len(columns)}.")


class _Converting:
    """Converts the queries of a tree, until that is fitted anew."""

    _input: tuple[TreeInput, Array] | None = None

    def _answer(self, method: Callable[..., Any], X: Any, check_input: bool) -> Any:
        if self._input is None:
            return method(X, check_input)
        reader, columns = self._input
        return method(reader.read(X, columns, self), False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Any:
        self._input = None
        return super().fit(X, y, sample_weight, check_input)  # type: ignore[misc]

    def predict(self, X: Any, check_input: bool = True) -> Array:
        return self._answer(super().predict, X, check_input)  # type: ignore[misc]

    def apply(self, X: Any, check_input: bool = True) -> Array:
        return self._answer(super().apply, X, check_input)  # type: ignore[misc]

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        return self._answer(super().decision_path, X, check_input)  # type: ignore[misc]


class BaggedTreeClassifier(_Converting, DecisionTreeClassifier):
    """A ``DecisionTreeClassifier`` that reads X as its bag does."""

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        return self._answer(super().predict_proba, X, check_input)


class BaggedTreeRegressor(_Converting, DecisionTreeRegressor):
    """A ``DecisionTreeRegressor`` that reads X as its bag does."""


def _recast(tree: Any, kind: type) -> Any:
    recast: Any = object.__new__(kind)
    vars(recast).update({name: value for name, value in vars(tree).items() if name != "_input"})
    return recast


def converting_tree(tree: Any, reader: TreeInput, columns: Array | None) -> Any:
    """Return a tree with the same nodes that takes the user's own X."""
    if reader.changes_nothing or isinstance(tree, _Converting):
        return tree
    tree = _recast(tree, BaggedTreeClassifier if is_classifier(tree) else BaggedTreeRegressor)
    tree._input = reader, np.arange(len(reader.offsets)) if columns is None else columns
    return tree


def plain_tree(tree: Any) -> Any:
    """Undo :func:`converting_tree`."""
    return _recast(tree, type(tree).__bases__[1]) if isinstance(tree, _Converting) else tree
