"""The ensembles of trees."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from .._data.statistics import TIE_MARGIN
from ..ensemble import NotTrees, TreeSum, is_tree_sum, tree_sum
from ._graph import Tensor
from ._outputs import Classes, NotExportable, from_margins, from_scores

# float32 holds every whole number up to twice this.
WHOLE_NUMBERS = 2**23


def tree_scores(model: Any, X: Tensor) -> Tensor:
    """Return the scores of a model's ``TreeSum``.

    ``TreeEnsembleRegressor`` compares in float64, but returns float32. So each leaf is split into
    a whole number of some unit, whose sum is exact, and a small remainder with a sum of its own.
    """
    try:
        trees = tree_sum(model)
    except NotTrees as reason:
        raise NotExportable(reason) from None
    nodes, n_scores, sizes = trees.nodes, len(trees.constant), np.diff(trees.roots)
    tree = np.arange(len(sizes)).repeat(sizes)
    node, is_leaf = np.arange(len(nodes)) - trees.roots[tree], nodes["left"] == 0
    values = trees.values * is_leaf[:, None]
    score = trees.first_score[tree, None] + np.arange(values.shape[1])
    unit = _units(trees, values)
    whole = np.round(values / unit[score])
    weights = np.hstack([whole, values / unit[score] - whole])
    is_listed = weights != 0
    is_listed[:, 0] = is_leaf  # the operator needs at least one
    at, which = np.nonzero(is_listed)
    sums = X.op(
        "TreeEnsembleRegressor",
        domain="ai.onnx.ml",
        n_targets=2 * n_scores,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=nodes["column"].tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(nodes["threshold"] * 1.0),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, nodes["right"]).tolist(),
        nodes_missing_value_tracks_true=np.where(nodes["missing_right"], 0, 1).tolist(),
        target_treeids=tree[at].tolist(),
        target_nodeids=node[at].tolist(),
        target_ids=np.hstack([score, n_scores + score])[at, which].tolist(),
        target_weights=weights[at, which].tolist(),
    ).astype(np.float64)
    first = np.arange(n_scores)
    total = (sums.take(first, axis=1) + sums.take(n_scores + first, axis=1)) * unit
    return total / trees.divisor + trees.constant


def _units(trees: TreeSum, values: Any) -> Any:
    """Return a power of two for each score, of which no sum of leaves holds too many."""
    largest = np.maximum.reduceat(np.abs(values), trees.roots[:-1])
    score = trees.first_score[:, None] + np.arange(values.shape[1])
    bounds = np.bincount(score.ravel(), largest.ravel(), len(trees.constant))
    return np.ldexp(1.0, np.frexp(bounds)[1]) / WHOLE_NUMBERS


def adaboost(model: Any, X: Tensor) -> Classes:
    return from_scores(tree_scores(model, X), model, 1 / model.temperatures_[-1])


def boosted_classifier(model: Any, X: Tensor) -> Classes:
    if callable(model._fitted_loss):
        raise NotExportable("its loss is a function, on which its probabilities depend")
    return from_margins(tree_scores(model, X), model, model._fitted_loss)


def bagged_classifier(model: Any, X: Tensor) -> Classes:
    shares = tree_scores(model, X).minimum(1.0)
    return Classes(shares, shares)


def tree_regressor(model: Any, X: Tensor) -> Tensor:
    scores = tree_scores(model, X)
    return scores if is_tree_sum(model, "predict") else scores.op("Exp")


def weighted_median(model: Any, X: Tensor) -> Tensor:
    weight = model.estimator_weights_
    ordered, members = tree_scores(model, X).smallest(len(weight))
    below = X.graph.constant(weight).take(members, axis=0).op("CumSum", 1)
    return (below >= weight.sum() / 2 * (1 - TIE_MARGIN)).where(ordered, np.inf).reduce("Min", 1)
