"""A fitted scikit-learn model as a differentiable torch module."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import decomposition, preprocessing, random_projection
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.affine import REACH, Function, is_affine_at, make_probes, read_weight, takes_best_score
from .._base.errors import refuse_oversized
from .._base.sklearn_private import BaseSearchCV
from .._base.types import Array, Floats, Indices
from .._base.wrappers import flatten
from .._data.encoding import LABEL, STEP, Encoding
from .._data.features import TableReader
from .layers import linear_layer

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
MAX_MATRIX_BYTES = 2**30


class ColumnAffine(nn.Module):
    """``scale * x + shift``, column by column."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Array, shift: Array) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.shift


class ColumnEncoding(nn.Module):
    """``Encoding.apply``: from a coded row to the columns that a linear model weighs."""

    def __init__(self, encoding: Encoding, n_columns: int) -> None:
        super().__init__()
        self.n_columns = n_columns
        for name, array in encoding._asdict().items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, x: Tensor) -> Tensor:
        own: Any = self
        cells = x[..., own.source]
        values = (cells.masked_fill(cells.isnan(), 0) - own.origin) / own.scale
        values = torch.where(own.kind == STEP, values.clamp(0, 1), values)
        values = torch.where(own.kind == LABEL, (cells == own.origin).to(x.dtype), values)
        return torch.where(cells.isnan(), own.fill, values)


@contextmanager
def differentiating() -> Iterator[None]:
    """Record gradients even if the caller has turned them off.

    Build the module inside it too: a tensor made in inference mode cannot take part.
    """
    with torch.inference_mode(False), torch.enable_grad():
        yield


def as_module(model: Any, rows: Array | None = None) -> nn.Sequential:
    """Return a fitted model as a frozen float64 module on flat rows in the user's units.

    A classifier's gives one logit per class of ``classes_`` (for two classes, the first is zero),
    or one per label if it is multilabel. A regressor's gives one column per target.

    It takes a model with ``to_torch``, a linear model, and either of them inside a
    ``FrozenEstimator``, a fitted search or a pipeline of affine steps. Anything else is a
    ``TypeError`` that names it. The layers are copies, first to last, with no nesting added.

    A model of a raw table takes coded rows. Pass those as ``rows`` if they may have gaps.
    """
    *steps, last = flatten(model)
    affine = [_affine_layer(step) for step in steps if not _does_nothing(step)]
    incomplete = None if rows is None else rows[np.isnan(rows).any(axis=1)][:1]
    has_gaps = incomplete is not None and len(incomplete) > 0
    module = nn.Sequential(*affine, *_model_layers(last, has_gaps)).eval().requires_grad_(False)
    if steps and isinstance(last, TableReader) and last._features is not None:
        raise TypeError(
            f"{type(last).__name__} reads categories, times or empty columns, which no gradient "
            "can follow through a pipeline. Transform X first, and pass the last step."
        )
    if has_gaps and module(torch.tensor(incomplete, dtype=torch.float64)).isnan().any():
        raise ValueError(
            f"X has missing cells, and this {type(last).__name__} has no gradient at such a row, "
            "since it was fitted on none. Fill them first."
        )
    return module


def _model_layers(model: Any, has_gaps: bool) -> list[nn.Module]:
    if isinstance(model, BaseSearchCV):
        message = "This %(name)s has no best_estimator_. Fit it, with refit set."
        check_is_fitted(model, "best_estimator_", msg=message)
    if not hasattr(model, "fit"):
        raise TypeError(f"Expected a fitted estimator; got {type(model).__name__}.")
    check_is_fitted(model)
    if hasattr(model, "to_torch"):
        layers = list(model.to_torch())[: -1 if is_classifier(model) else None]
        if getattr(layers[0], "only_fills_gaps", False) and not has_gaps:
            layers[:1] = layers[0].scaling  # Fewer layers are quicker, and have tighter bounds.
    elif hasattr(model, "coef_") and (is_classifier(model) or is_regressor(model)):
        encoding = getattr(model, "_encoding", None)
        if encoding is not None and (has_gaps or not model._is_plain):
            linear = _linear_model(_on_encoded_columns(model))
            layers = [ColumnEncoding(encoding, model.n_features_in_), linear]
        else:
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


def _on_encoded_columns(model: Any) -> Any:
    """Return a shallow copy of a linear model of ours that takes the encoded columns."""
    bare = copy.copy(model)
    for name in ("_schema_", "_encoding_", "_column_labels_"):
        vars(bare).pop(name, None)
    bare.n_features_in_ = len(model._encoding.source)
    return bare


def _linear_model(model: Any) -> nn.Linear:
    """Return the layer of ``coef_`` and ``intercept_``, having checked that it is the model."""
    weight = np.atleast_2d(_dense(model.coef_))
    bias = np.ravel(getattr(model, "intercept_", 0.0)).astype(np.float64)
    if _answers_from(_without_names(model), weight, bias):
        return linear_layer(weight, np.broadcast_to(bias, len(weight)))
    raise TypeError(
        f"{type(model).__name__} has a coef_, but its answers are not those of "
        "X @ coef_.T + intercept_ with one score per class or target. A classifier must "
        "predict the best score's class, and not abstain."
    )


def _answers_from(model: Any, weight: Floats, bias: Floats) -> bool:
    output = getattr(model, "decision_function" if is_classifier(model) else "predict", None)
    fits = weight.shape[1:] == (model.n_features_in_,) and len(bias) in (1, len(weight))
    if output is None or not fits:
        return False

    def scores_at(X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return _dense(output(X)).reshape(len(X), -1)

    probes = make_probes(weight.shape[1])
    return is_affine_at(probes, scores_at(probes), weight, bias) and (
        not is_classifier(model)
        or takes_best_score(scores_at, model.predict, model.classes_, weight, bias)
    )


def _affine_layer(step: Any) -> nn.Module:
    """Read a step's slopes and offsets from its answers, and check them on other rows."""
    function, name = _affine_function(step), type(step).__name__
    n_in = step.n_features_in_
    probes = make_probes(n_in)
    outputs, shift = function(probes), function(np.zeros((1, n_in)))[0]
    if len(shift) == n_in and _keeps_columns_apart(function, shift):
        scale = (function(np.full((1, n_in), REACH))[0] - shift) / REACH
        if is_affine_at(probes, outputs, scale, shift):
            return ColumnAffine(scale, shift)
    n_bytes = 8 * n_in * len(shift)
    refuse_oversized(f"The matrix of {name}", n_bytes, MAX_MATRIX_BYTES, "Use fewer columns.")
    weight = read_weight(function, shift, n_in)
    if not is_affine_at(probes, outputs, weight, shift):
        raise TypeError(f"The step {name} is not affine as it is set up.")
    return linear_layer(weight, shift)


def _keeps_columns_apart(function: Function, shift: Floats) -> bool:
    """Tell whether no output depends at all on another column.

    No tolerance will do: a tiny slope on a column in large units is a large effect.
    """
    # Any two columns differ in some bit of their positions.
    bits = np.arange(len(shift)) >> np.arange(len(shift).bit_length())[:, None] & 1
    is_moved = np.vstack([bits == 1, bits == 0])
    return bool(((function(REACH * is_moved) == shift) | is_moved).all())


def _affine_function(step: Any) -> Function:
    """Return a step as a function between dense arrays, if its type is an affine one."""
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


def _chained(transformer: Any) -> Function:
    chain = [_affine_function(step) for step in flatten(transformer) if not _does_nothing(step)]
    return lambda X: reduce(lambda rows, function: function(rows), chain, X)


def _side_by_side(step: ColumnTransformer) -> Function:
    check_is_fitted(step)
    weights = step.transformer_weights or {}
    parts = [
        (_chained(part), _positions(step, columns), weights.get(name, 1.0))
        for name, part, columns in step.transformers_
        if step.output_indices_[name].stop > step.output_indices_[name].start
    ]
    return lambda X: np.hstack([weight * function(X[:, at]) for function, at, weight in parts])


def _positions(step: ColumnTransformer, columns: Any) -> Indices:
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
    return step == "passthrough" or is_identity


def _without_names(estimator: Any) -> Any:
    """Return a shallow copy that takes arrays without a warning about column names."""
    estimator = copy.copy(estimator)
    vars(estimator).pop("feature_names_in_", None)
    return estimator


def _dense(array: Any) -> Floats:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=np.float64)
