"""One plain description of any fitted ensemble of trees, for exact Shapley values and for export.

It reads the coded matrix in float64. Whatever an ensemble does to a column before its trees see it,
such as shifting it, rounding it to float32 or ranking its labels, is folded into the splits.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn import tree as sklearn_trees
from sklearn.dummy import DummyClassifier

from .._base.types import Array, Floats, Indices
from .._data.labels import label_codes
from .._kernels.stumps import MAX_SET_LEVELS, Stumps
from .._kernels.stumps.models import NODE
from ._weak_regressors import RegressorBooster
from .adaboost._classifier import AdaBoostHedge
from .adaboost._learners import clones_of, weighted_stumps
from .adaboost._regressor import AdaBoostRegressor
from .bagging._base import Bagger
from .bagging._member_trees import plain_tree
from .bagging._trees import FLOAT32_MAX
from .gradient._regressors import LOG_LINK

# A row goes to ``right`` if its cell in ``column`` exceeds ``threshold``, or is NaN and
# ``missing_right``. If ``table`` is not -1, the cell is a category's code, and is first replaced
# by ``lookup[table + 1 + code]``, or by ``lookup[table]`` if it is NaN. A leaf has left = 0.
SPLIT = np.dtype(
    [
        ("column", np.int32),
        ("left", np.int32),
        ("right", np.int32),
        ("missing_right", np.bool_),
        ("threshold", np.float64),
        ("table", np.int64),
    ],
    align=True,
)
MEMBER_TREES = {
    sklearn_trees.DecisionTreeClassifier,
    sklearn_trees.DecisionTreeRegressor,
    sklearn_trees.ExtraTreeClassifier,
    sklearn_trees.ExtraTreeRegressor,
}


class NotTrees(ValueError):
    """A model is not one that ``TreeSum`` can describe."""


class TreeSum(NamedTuple):
    """The scores are ``constant`` plus the sum of a row's leaves, over ``divisor``.

    Tree t is ``nodes[roots[t]:roots[t + 1]]``. Its children count from its root, and follow their
    parents. A leaf's row of ``values`` adds to the scores from ``first_score[t]`` on.
    """

    nodes: Array
    values: Floats
    roots: Indices
    first_score: Indices
    lookup: Floats
    constant: Floats
    divisor: float


class Tree(NamedTuple):
    """One tree of a ``TreeSum``, whose ``table`` counts within its own ``lookup``."""

    nodes: Array
    values: Floats
    first_score: int = 0
    lookup: Floats = np.empty(0)


def tree_sum(model: Any) -> TreeSum:
    """Describe a fitted ensemble, or raise ``NotTrees``."""
    if type(model).__module__ == "sklearn_ml480":  # a subclass may predict in another way
        if isinstance(model, AdaBoostHedge):
            return _adaboost(model)
        if isinstance(model, RegressorBooster):
            return _regressor_booster(model)
        if isinstance(model, Bagger):
            return _bag(model)
    raise NotTrees("it is not an ensemble of trees")


def is_tree_sum(model: Any, method: str) -> bool:
    """Tell whether a method of a model that has a ``TreeSum`` returns those very scores."""
    if hasattr(model, "classes_"):
        return method == ("predict_proba" if isinstance(model, Bagger) else "decision_function")
    is_median = isinstance(model, AdaBoostRegressor)  # it has a score for each member
    return not is_median and getattr(model, "_fitted_loss", None) not in LOG_LINK


def _join(trees: Iterable[Tree], constant: Floats, divisor: float = 1.0) -> TreeSum:
    nodes, values, first_score, lookups = zip(*trees, strict=True)
    sizes = [len(each) for each in nodes]
    joined = np.frombuffer(bytearray().join(each.tobytes() for each in nodes), SPLIT)
    starts = np.cumsum([0, *map(len, lookups)])[:-1].repeat(sizes)
    joined["table"] += starts * (joined["table"] >= 0)
    roots, lookup = np.cumsum([0, *sizes]), np.concatenate(lookups)
    return TreeSum(
        joined, np.vstack(values), roots, np.array(first_score), lookup, constant, divisor
    )


def _adaboost(model: Any) -> TreeSum:
    if model.n_classes_ == 1:
        raise NotTrees("it saw only one class, and has no trees")
    zeros = np.zeros(1 if model.n_classes_ == 2 else model.n_classes_)
    if model._response is None:
        stumps = weighted_stumps(model._hypotheses, model.estimator_weights_)
        return _boosted(model, *_stumps_as_trees(stumps), zeros)

    def trees() -> Iterator[Tree]:
        for hypothesis, alpha in zip(model._hypotheses, model.estimator_weights_, strict=True):
            for k, member in enumerate(clones_of(hypothesis)):
                nodes, values = _member(member)
                h = values[:, -1]
                if model._response == "predict" and hasattr(member, "classes_"):
                    h = member.classes_[values.argmax(axis=1)]
                    h = h if model._positive is None else h == model._positive
                yield Tree(nodes, alpha * (h.astype(np.float64).clip(0, 1)[:, None] - 0.5), k)

    return _in_float64(_join(trees(), zeros))


def _stumps_as_trees(stumps: Stumps) -> tuple[Array, Floats, Indices]:
    nodes = np.zeros((len(stumps.feature), 3), NODE)
    nodes["left"][:, 0] = 1
    for field in ("feature", "threshold", "missing_right", "categories"):
        nodes[field][:, 0] = getattr(stumps, field)
    values = np.pad(stumps.outputs, [(0, 0), (1, 0), (0, 0)]).reshape(nodes.size, -1)
    return nodes.ravel(), values, np.arange(0, nodes.size + 1, 3)


def _regressor_booster(model: Any) -> TreeSum:
    if getattr(model, "_init", None) is not None:
        raise NotTrees("its scores start from those of an init estimator")
    is_median = isinstance(model, AdaBoostRegressor)
    constant = np.zeros(len(model.estimator_weights_)) if is_median else model.init_score_
    trees, clones = model._sum
    if trees:
        return _boosted(model, trees.nodes, trees.nodes["value"][:, None], trees.roots, constant)
    members = (_member(clone["estimator"]) for clone in clones)
    scaled = (
        Tree(nodes, clone["step"] * values, i % len(constant))
        for i, (clone, (nodes, values)) in enumerate(zip(clones, members, strict=True))
    )
    return _in_float64(_join(scaled, constant))


def _boosted(model: Any, grown: Array, values: Floats, roots: Indices, constant: Floats) -> TreeSum:
    """Describe the built-in trees, which are arrays of ``NODE``."""
    nodes = np.zeros(len(grown), SPLIT)
    nodes["column"], nodes["left"], nodes["right"] = (
        grown["feature"],
        grown["left"],
        grown["left"] + 1,
    )
    nodes["threshold"], nodes["missing_right"] = grown["threshold"], grown["missing_right"]
    nodes["table"] = -1
    # A set of labels is a table of zeros and ones.
    on_sets = np.flatnonzero((grown["categories"] != 0) & (grown["left"] > 0))
    is_in = grown["categories"][on_sets, None] >> np.arange(MAX_SET_LEVELS, dtype=np.uint64) & 1
    tables = [np.column_stack([grown["missing_right"][on_sets], is_in]).ravel().astype(np.float64)]
    nodes["table"][on_sets] = (1 + MAX_SET_LEVELS) * np.arange(len(on_sets))
    nodes["threshold"][on_sets] = 0.5
    for j, statistic in enumerate(model.target_statistics_, model.n_features_in_):
        at = grown["feature"] == j
        nodes["column"][at], nodes["table"][at] = statistic["column"], sum(map(len, tables))
        tables.append(np.roll(statistic["values"], 1))
    first_score = np.arange(len(roots) - 1) * values.shape[1] % len(constant)
    return TreeSum(nodes, np.array(values), roots, first_score, np.hstack(tables), constant, 1.0)


def _bag(model: Any) -> TreeSum:
    if isinstance(getattr(model, "classes_", None), list):
        raise NotTrees("it has several class targets")
    categories = model._categories if model._own_trees else None

    def trees() -> Iterator[Tree]:
        for member, columns in zip(model.estimators_, model._columns, strict=True):
            nodes, values = _member(plain_tree(member))
            if columns is not None:
                nodes["column"] = columns[nodes["column"]]
            if hasattr(model, "classes_"):
                shares, values = values, np.zeros((len(values), len(model.classes_)))
                if not model._is_soft:
                    shares = shares.argmax(axis=1, keepdims=True) == np.arange(shares.shape[1])
                seen = member.classes_
                values[:, seen if model._own_trees else label_codes(seen, model.classes_)] = shares
            if not categories:
                yield Tree(nodes, values)
                continue
            ends = np.cumsum(categories.n_levels + 1)
            tables = np.full(model.n_features_in_, -1)
            tables[categories.columns] = ends - categories.n_levels - 1
            nodes["table"] = tables[nodes["column"]]
            ranks = [np.roll(each, 1) for each in np.split(member.category_ranks_, ends[:-1])]
            yield Tree(nodes, values, 0, np.concatenate(ranks, dtype=np.float64))

    joined = _join(trees(), np.zeros(model._vote_width()), float(len(model.estimators_)))
    if not model._own_trees:
        return _in_float64(joined)
    columns = joined.nodes["column"]
    return _in_float64(joined, model.feature_offsets_[columns], model.feature_scales_[columns])


def _member(member: Any) -> tuple[Array, Floats]:
    """Return the nodes of one of scikit-learn's trees, and its shares of classes or its targets."""
    if type(member) is DummyClassifier and len(member.classes_) == 1:  # it drew rows of one class
        return np.array([(0, 0, 0, False, 0, -1)], SPLIT), np.ones((1, 1))
    if type(member) not in MEMBER_TREES:
        raise NotTrees(f"its estimator is a {type(member).__name__}, and not a decision tree")
    if getattr(member, "is_categorical_", None) is not None:
        raise NotTrees("its estimator has categorical_features")
    tree = member.tree_
    nodes = np.zeros(tree.node_count, SPLIT)
    nodes["column"], nodes["threshold"] = tree.feature.clip(0), tree.threshold
    nodes["left"], nodes["right"] = tree.children_left.clip(0), tree.children_right.clip(0)
    nodes["missing_right"], nodes["table"] = tree.missing_go_to_left == 0, -1
    return nodes, tree.value.reshape(len(nodes), -1)


def _in_float64(trees: TreeSum, offsets: Any = 0.0, scales: Any = 1.0) -> TreeSum:
    """Turn thresholds on ``float32((x - offset) * scale)`` into thresholds on x itself.

    That map never falls, so bisection over all floats finds the largest x that goes left.
    """
    at = np.flatnonzero((trees.nodes["left"] > 0) & (trees.nodes["table"] < 0))
    limit = trees.nodes["threshold"][at]
    offsets, scales = (np.broadcast_to(each, len(trees.nodes))[at] for each in (offsets, scales))

    def goes_left(x: Floats) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            read = ((x - offsets) * scales).clip(-FLOAT32_MAX, FLOAT32_MAX)
            return read.astype(np.float32) <= limit

    # Sizes are ordered as their bits are. On the negative side, find the last that goes right.
    is_positive = goes_left(np.zeros(len(at)))
    sign, bits = np.where(is_positive, 1.0, -1.0), np.zeros(len(at), np.int64)
    largest = np.float64(np.finfo(np.float64).max).view(np.int64)
    for bit in range(62, -1, -1):
        trial = np.minimum(bits | 1 << bit, largest)
        bits = np.where(goes_left(sign * trial.view(np.float64)) == is_positive, trial, bits)
    trees.nodes["threshold"][at] = sign * (bits + ~is_positive).view(np.float64)
    return trees
