"""A booster's members as the user meets them in ``estimators_``.

A booster stores plain arrays and dicts. These views of them can be indexed in the same way, and
can also predict on the user's own X. They are made on demand, and are no part of a saved model.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import RegressorMixin

from .._base.types import Array, Floats, Indices
from .._kernels.stumps import Trees

# What a round of AdaBoost has in common with a whole model.
ROUND_ATTRIBUTES = {
    "classes_",
    "decision_function",
    "feature_importances_",
    "n_classes_",
    "n_features_in_",
    "predict",
    "predict_log_proba",
    "predict_proba",
    "score",
}


def snapshot(model: Any, **changes: Any) -> Any:
    """Return a model that shares this one's state, and keeps it if this one is fitted again."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), _cache={}, **changes)
    return twin


class _Round:
    """Predicts as ``model``, a classifier of this round alone."""

    def __init__(self, stored: Any, model: Any) -> None:
        super().__init__(stored)  # type: ignore[call-arg]
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name not in ROUND_ATTRIBUTES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._model, name)


class Stump(_Round, dict[str, Any]):
    """A stump's fields by name, and the classifier that it is."""


class OneVsRest(_Round, list[Any]):
    """A fitted estimator for each class, and the classifier that they make together."""


class ScaledRegressor(RegressorMixin, dict[str, Any]):
    """A fitted ``"estimator"``, whose attributes it has, and the ``"step"`` that multiplies it."""

    def __init__(self, stored: dict[str, Any], rate: float) -> None:
        super().__init__(stored)
        self._rate = rate

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self["estimator"], name)

    def predict(self, X: Any) -> Floats:
        """Return the step along the estimator's predictions, before the learning rate."""
        return self["step"] / self._rate * self["estimator"].predict(X)


class TreeArrays(NamedTuple):
    """A tree's nodes, by the names of scikit-learn's ``tree_``."""

    children_left: Indices
    children_right: Indices
    feature: Indices
    threshold: Floats
    missing_go_to_left: Array
    value: Floats
    n_node_samples: Indices
    node_count: int
    n_leaves: int
    max_depth: int


class BoostedTree(RegressorMixin):
    """A built-in tree. It has its settings as attributes, and is indexed as its array of nodes."""

    def __init__(self, nodes: Array, booster: Any, rate: float, settings: dict[str, Any]) -> None:
        self.__dict__.update(settings)
        self._nodes, self._booster, self._rate = nodes, booster, rate
        self.n_features_in_ = booster.n_features_in_

    def __getitem__(self, key: Any) -> Any:
        return self._nodes[key]

    def __len__(self) -> int:
        return len(self._nodes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._nodes, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<BoostedTree of {self.get_n_leaves()} leaves>"

    def apply(self, X: Any) -> Indices:
        """Return the leaf at which each row ends."""
        X = self._booster._check_query(X)
        return Trees.join([self._nodes]).leaves(X, self._booster.n_jobs)[:, 0]

    def predict(self, X: Any) -> Floats:
        """Return the value of each row's leaf, before the learning rate."""
        return self._nodes["value"][self.apply(X)] / self._rate

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        left, depth = self._nodes["left"], np.zeros(len(self), dtype=np.intp)
        for at in np.flatnonzero(left):
            depth[left[at] : left[at] + 2] = depth[at] + 1
        return int(depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return (len(self) + 1) // 2

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gains."""
        return self._booster._shares_of_gain(self._nodes["feature"], self._nodes["gain"])

    @property
    def tree_(self) -> TreeArrays:
        """The nodes in scikit-learn's layout, in which only the leaves have values."""
        nodes, is_split = self._nodes, self._nodes["left"] > 0
        if nodes["categories"].any():
            raise AttributeError(
                "This tree splits a category into sets, which tree_ cannot describe. "
                "Read the booster's nodes_."
            )
        return TreeArrays(
            np.where(is_split, nodes["left"], -1),
            np.where(is_split, nodes["left"] + 1, -1),
            np.where(is_split, nodes["feature"], -2),
            np.where(is_split, nodes["threshold"], -2.0),
            is_split & ~nodes["missing_right"],
            nodes["value"][:, None, None] / self._rate,
            nodes["n_rows"].astype(np.intp),
            len(self),
            self.get_n_leaves(),
            self.get_depth(),
        )
