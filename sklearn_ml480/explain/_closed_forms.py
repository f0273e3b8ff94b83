"""Models whose Shapley values follow from their parameters, with no hybrid row to evaluate.

A linear score is a sum of one term g_j(x_j) for each column, and the value of column j is g_j(x_j)
less its mean over the background. On plain numbers the terms are read from the weights. Where the
model first encodes labels, times or gaps, they are read from its answers. A sum of trees is solved
by ``_tree_shapley``. Types are matched exactly, since a subclass may predict in another way.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import impute, linear_model, preprocessing, svm

from .. import linear
from .._base.blocks import BLOCK_CELLS, row_blocks
from .._base.types import Array
from .._base.wrappers import flatten
from .._data.coder import is_raw, is_reader
from .._data.missing import missing_as_nan
from .._data.schema import trusting_labels
from .._data.statistics import column_moments
from ..ensemble import NotTrees, is_tree_sum, tree_sum
from ._pipelines import apply_steps, pull_back
from ._tree_shapley import TreeShapley

LINEAR_MODELS = {
    linear.LinearClassifier,
    linear.LinearRegressor,
    linear_model.BayesianRidge,
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.HuberRegressor,
    linear_model.Lasso,
    linear_model.LassoCV,
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.Perceptron,
    linear_model.QuantileRegressor,
    linear_model.Ridge,
    linear_model.RidgeClassifier,
    linear_model.RidgeCV,
    linear_model.SGDClassifier,
    linear_model.SGDRegressor,
    svm.LinearSVC,
    svm.LinearSVR,
}
# Each output column of these is a function of one input column, so they keep hybrid rows hybrid.
COLUMNWISE_STEPS = {
    impute.SimpleImputer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
}
# A descent with one background row takes about as long as so many evaluations of the model.
EVALUATIONS_PER_DESCENT = 8


class LinearForm(NamedTuple):
    """phi_j = w_j (x_j - mean_j), with a row of w for each score."""

    coef: Array
    mean: Array

    @property
    def n_scores(self) -> int:
        return len(self.coef)

    @property
    def rows_per_call(self) -> int:
        return max(1, BLOCK_CELLS // len(self.mean))

    def read(self, X: Any) -> Array | None:
        return None if is_raw(X) else as_numbers(X)

    def values(self, X: Array, score: Array) -> Array:
        return self.coef[score] * (X - self.mean)


class TreeForm(NamedTuple):
    """The same interface, for a sum of trees."""

    n_scores: int
    rows_per_call: int
    read: Callable[[Any], Array]
    values: Callable[[Array, Array], Array]


def additive_terms(
    evaluate: Callable[[Array], Array], reference: Array, rows: Array
) -> Iterator[Array]:
    """Yield each column's term for each row, up to a constant: the outputs with that cell alone."""
    for j, cells in enumerate(rows.T):
        distinct, which = np.unique(cells, return_inverse=True)
        outputs = []
        for block in row_blocks(len(distinct), len(reference)):
            hybrid = np.tile(reference, (block.stop - block.start, 1))
            hybrid[:, j] = distinct[block]
            outputs.append(evaluate(hybrid))
        yield np.vstack(outputs)[which]


def is_additive(model: Any, output: str) -> bool:
    """Tell whether this output of a model is a sum of terms, whatever its columns hold."""
    *steps, last = flatten(model)
    return not steps and _is_linear_score(last, output)


def _is_linear_score(model: Any, output: str) -> bool:
    raw_score = "decision_function" if hasattr(model, "classes_") else "predict"
    return type(model) in LINEAR_MODELS and output == raw_score


def closed_form(
    model: Any, output: str, background: Any, weight: Array, most_evaluations: int
) -> LinearForm | TreeForm | None:
    """Return the model's closed form, if it has one that costs no more than the evaluations."""
    *steps, last = flatten(model)
    if _is_linear_score(last, output):
        return _linear_form(steps, last, background, weight)
    if is_tree_sum(last, output) and all(map(_is_columnwise, steps)):
        return _tree_form(steps, last, background, weight, most_evaluations)
    return None


def _linear_form(steps: list[Any], last: Any, background: Any, weight: Array) -> LinearForm | None:
    if getattr(last, "_features", None) or not getattr(last, "_is_plain", True):
        return None
    coef = last.coef_.toarray() if sparse.issparse(last.coef_) else last.coef_
    if coef.shape[-1] != last.n_features_in_ or is_raw(background):  # it fills and marks gaps
        return None
    coef = pull_back(steps, np.atleast_2d(coef))
    if coef is None:
        return None
    mean, _ = column_moments(as_numbers(background), np.arange(len(weight)), weight)
    return LinearForm(coef, mean)


def _is_columnwise(step: Any) -> bool:
    if type(step) not in COLUMNWISE_STEPS or getattr(step, "add_indicator", False):
        return False
    return len(step.get_feature_names_out()) == step.n_features_in_  # an imputer may drop columns


def _tree_form(
    steps: list[Any], last: Any, background: Any, weight: Array, most_evaluations: int
) -> TreeForm | None:
    try:
        trees = tree_sum(last)
    except NotTrees:
        return None

    def read(X: Any) -> Array:
        X = apply_steps(steps, X)
        return last._read_query(X) if is_reader(last) else as_numbers(X)

    with trusting_labels():
        solver = TreeShapley(trees, read(background), weight)
    if solver.needs_descent and EVALUATIONS_PER_DESCENT * len(weight) > most_evaluations:
        return None
    return TreeForm(len(trees.constant), solver.rows_per_call, read, solver.values)


def as_numbers(X: Any) -> Array:
    """Return an array as it is, and anything else as floats."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "iuf":
        return X
    X = missing_as_nan(X)
    return np.asarray(X.astype(np.float64) if hasattr(X, "astype") else X, dtype=np.float64)
