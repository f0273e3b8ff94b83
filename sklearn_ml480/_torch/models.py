"""A fitted scikit-learn model as a differentiable torch module."""

import copy
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn import decomposition, preprocessing, random_projection
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.blocks import row_blocks
from .._base.sklearn_private import BaseSearchCV
from .._base.validation import refuse_oversized
from .state import load_weights

Matrix = NDArray[np.float64]
Function = Callable[[Matrix], Matrix]

# Probes cannot prove that a step is affine everywhere, so it must also be of one of these types.
AFFINE_STEPS = {
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    decomposition.PCA,
    decomposition.IncrementalPCA,
    decomposition.TruncatedSVD,
    decomposition.FastICA,
    decomposition.FactorAnalysis,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
    LinearDiscriminantAnalysis,
}
# Slopes are read this far out, where a column's offset costs them no digits.
REACH = 2.0**60
TOLERANCE = 1e-6
# Scores just either side of a boundary, relative to the intercept.
BESIDE = np.outer([-1, 1], [1e-12, 1e-9, 1e-6]).ravel()
MAX_MATRIX_BYTES = 2**30


class ColumnAffine(nn.Module):
    """``scale * x + shift``, column by column."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: NDArray[Any], shift: NDArray[Any]) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.shift


def as_module(model: Any) -> nn.Sequential:
    """Return a fitted model as a frozen float64 module on flat rows in the user's units.

    A classifier's gives one logit per class of ``classes_`` (for two classes, the first is zero),
    or one per label if it is multilabel. A regressor's gives one column per target.

    It takes a model with ``to_torch``, a linear model, and either of them inside a
    ``FrozenEstimator``, a fitted search or a pipeline of affine steps. Anything else is a
    ``TypeError`` that names it. The layers are copies, first to last, with no nesting added.
    """
    return nn.Sequential(*_layers(model)).eval().requires_grad_(False)


def linear_layer(weight: NDArray[Any], bias: NDArray[Any]) -> nn.Linear:
    """Return the float64 layer ``x @ weight.T + bias``."""
    n_out, n_in = weight.shape
    layer = nn.Linear(n_in, n_out, device="meta", dtype=torch.float64)
    return load_weights(layer.to_empty(device="cpu"), {"weight": weight, "bias": bias})


def _layers(model: Any) -> list[nn.Module]:
    model = _unwrap(model)
    if isinstance(model, Pipeline):
        *steps, last = _single_steps(model)
        return [*(_affine_layer(step) for step in steps if not _does_nothing(step)), *_layers(last)]
    if not hasattr(model, "fit"):
        raise TypeError(f"Expected a fitted estimator; got {type(model).__name__}.")
    check_is_fitted(model)
    if hasattr(model, "to_torch"):
        layers = list(model.to_torch())[: -1 if is_classifier(model) else None]
    elif hasattr(model, "coef_") and (is_classifier(model) or is_regressor(model)):
        layers = [_linear_model(model)]
    else:
        raise TypeError(
            f"{type(model).__name__} has no gradient to follow. Use a linear model or a network "
            "of sklearn_ml480, alone or after a pipeline's affine steps."
        )
    dense = [part for layer in layers for part in layer.modules() if isinstance(part, nn.Linear)]
    if is_classifier(model) and dense[-1].out_features == 1 and len(model.classes_) == 2:
        layers.append(linear_layer(np.array([[0.0], [1.0]]), np.zeros(2)))
    return layers


def _single_steps(step: Any) -> list[Any]:
    step = _unwrap(step)
    if isinstance(step, Pipeline):
        return [single for _, part in step.steps for single in _single_steps(part)]
    return [step]


def _unwrap(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return _unwrap(model.estimator)
    if isinstance(model, BaseSearchCV):
        message = "This %(name)s has no best_estimator_. Fit it, with refit set."
        check_is_fitted(model, "best_estimator_", msg=message)
        return _unwrap(model.best_estimator_)
    return model


def _linear_model(model: Any) -> nn.Linear:
    """Return the layer of ``coef_`` and ``intercept_``, having checked that it is the model."""
    weight = np.atleast_2d(_dense(model.coef_))
    bias = np.ravel(getattr(model, "intercept_", 0.0)).astype(np.float64)
    nameless = _without_names(model)
    output = getattr(nameless, "decision_function" if is_classifier(model) else "predict", None)
    fits = weight.shape[1:] == (model.n_features_in_,) and len(bias) in (1, len(weight))
    if output is not None and fits:
        probes = _probes(weight.shape[1])
        scores = probes @ weight.T + bias
        with np.errstate(over="ignore"):
            actual = _dense(output(probes)).reshape(len(probes), -1)
        size = np.abs(probes) @ np.abs(weight.T) + np.abs(bias)
        if _agree(actual, scores, size) and _takes_best_score(nameless, weight, bias):
            return linear_layer(weight, np.broadcast_to(bias, len(weight)))
    raise TypeError(
        f"{type(model).__name__} has a coef_, but its answers are not those of "
        "X @ coef_.T + intercept_ with one score per class or target. A classifier must "
        "predict the best score's class, and not abstain."
    )


def _takes_best_score(model: Any, weight: Matrix, bias: Matrix) -> bool:
    """Tell that from, say, a score per pair of classes, or a refusal to answer near zero."""
    if not is_classifier(model):
        return True
    probes = _probes(weight.shape[1])
    if len(weight) == 1 and (square := weight[0] @ weight[0]) > 0:
        probes = np.vstack([probes, np.outer(BESIDE * (1 + abs(bias)) - bias, weight / square)])
    scores = _dense(model.decision_function(probes)).reshape(len(probes), -1)
    scores = np.c_[np.zeros(len(probes)), scores] if len(weight) == 1 else scores
    labels = np.asarray(model.predict(probes))
    if scores.shape[1] != len(model.classes_) or labels.ndim > 1:
        return False
    is_best = scores == scores.max(axis=1, keepdims=True)
    return bool((is_best & (labels[:, None] == model.classes_)).any(axis=1).all())


def _affine_layer(step: Any) -> nn.Module:
    """Read a step's slopes and offsets from its answers, and check them on other rows."""
    function, name = _affine_function(step), type(step).__name__
    n_in = step.n_features_in_
    probes = _probes(n_in)
    actual, shift = function(probes), function(np.zeros((1, n_in)))[0]
    if len(shift) == n_in and _keeps_columns_apart(function, shift):
        scale = (function(np.full((1, n_in), REACH))[0] - shift) / REACH
        if _agree(actual, probes * scale + shift, np.abs(probes * scale) + np.abs(shift)):
            return ColumnAffine(scale, shift)
    n_bytes = 8 * n_in * len(shift)
    refuse_oversized(f"The matrix of {name}", n_bytes, MAX_MATRIX_BYTES, "Use fewer columns.")
    axes = (np.eye(rows.stop - rows.start, n_in, rows.start) for rows in row_blocks(n_in, n_in))
    slopes = np.vstack([(function(REACH * block) - shift) / REACH for block in axes])
    if not _agree(actual, probes @ slopes + shift, np.abs(probes) @ np.abs(slopes) + np.abs(shift)):
        raise TypeError(f"The step {name} is not affine as it is set up.")
    return linear_layer(slopes.T, shift)


def _keeps_columns_apart(function: Function, shift: Matrix) -> bool:
    """Tell whether no output depends at all on another column.

    No tolerance will do: a tiny slope on a column in large units is a large effect.
    """
    # Any two columns differ in some bit of their positions.
    bits = np.arange(len(shift)) >> np.arange(len(shift).bit_length())[:, None] & 1
    is_moved = np.vstack([bits == 1, bits == 0])
    return bool(((function(REACH * is_moved) == shift) | is_moved).all())


def _affine_function(step: Any) -> Function:
    """Return a step as a function between dense arrays, if its type is an affine one."""
    step = _unwrap(step)
    if _does_nothing(step):
        return np.asarray
    if isinstance(step, Pipeline):
        chain = [_affine_function(part) for _, part in step.steps]
        return lambda X: reduce(lambda rows, function: function(rows), chain, X)
    if type(step) is ColumnTransformer:
        return _side_by_side(step)
    # On complete rows, an imputer of NaN at most drops columns and adds constant ones.
    fills_nan = type(step) is SimpleImputer and str(step.missing_values) in ("nan", "<NA>")
    if not (type(step) in AFFINE_STEPS or isinstance(step, SelectorMixin) or fills_nan):
        raise TypeError(
            f"The step {type(step).__name__} is not known to be affine, as scalers, PCA and "
            "feature selectors are. Transform X first, and pass the steps that follow it."
        )
    if getattr(step, "clip", False):
        raise TypeError(f"The step {type(step).__name__} is not affine with clip=True.")
    check_is_fitted(step)
    nameless = _without_names(step)
    return lambda X: _dense(nameless.transform(X.copy()))


def _side_by_side(step: ColumnTransformer) -> Function:
    check_is_fitted(step)
    weights = step.transformer_weights or {}
    parts = [
        (_affine_function(part), _positions(step, columns), weights.get(name, 1.0))
        for name, part, columns in step.transformers_
        if step.output_indices_[name].stop > step.output_indices_[name].start
    ]
    return lambda X: np.hstack([weight * function(X[:, at]) for function, at, weight in parts])


def _positions(step: ColumnTransformer, columns: Any) -> NDArray[np.intp]:
    place = {name: at for at, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if isinstance(columns, slice):
        # A slice by name includes its end.
        stop = place[columns.stop] + 1 if columns.stop in place else columns.stop
        columns = slice(place.get(columns.start, columns.start), stop, columns.step)
    else:
        columns = [place.get(column, column) for column in np.atleast_1d(columns).tolist()]
    return np.arange(step.n_features_in_)[columns]


def _does_nothing(step: Any) -> bool:
    is_identity = type(step) is preprocessing.FunctionTransformer and step.func is None
    return step is None or step == "passthrough" or is_identity


def _without_names(estimator: Any) -> Any:
    """Return a shallow copy that takes arrays without a warning about column names."""
    estimator = copy.copy(estimator)
    vars(estimator).pop("feature_names_in_", None)
    return estimator


def _probes(n_columns: int) -> Matrix:
    """Return the same rows on every call, of sizes from tiny to huge."""
    sizes = np.repeat(10.0 ** np.arange(-6, 19, 3), 6)
    return sizes[:, None] * np.random.default_rng(0).standard_normal((len(sizes), n_columns))


def _agree(actual: Matrix, expected: Matrix, size: Matrix) -> bool:
    same_shape = actual.shape == expected.shape
    return same_shape and bool((np.abs(actual - expected) <= TOLERANCE * size + 1e-12).all())


def _dense(array: Any) -> Matrix:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=np.float64)
