"""Rows and hidden layers of a model that has been turned into a torch module."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._base.blocks import BLOCK_CELLS
from .._base.types import Array
from .._base.wrappers import flatten
from .._data.coder import coded_rows
from .._data.frames import holds_only_numbers
from .._data.stacking import container_of
from .._data.validation import check_array, refuse_lazy
from .._torch.layers import ACTIVATIONS
from .._torch.models import as_module
from ._pipelines import defensive_copy


def flat_rows(caller: str, estimator: Any, X: Any) -> tuple[Array, tuple[int, ...]]:
    """Return X as flat rows of floats, coded if it is a raw table, and the shape of one row."""
    refuse_lazy(caller, X)
    check_is_fitted(estimator)
    if (coded := coded_rows(estimator, X)) is not None:
        return np.ascontiguousarray(coded, np.float64), coded.shape[1:]
    rows = check_array(X, dtype=np.float64, order="C", allow_nd=True, input_name="X")
    # Let the model refuse a wrong number, naming or order of the columns.
    estimator.predict(first_rows(X, 1))
    return rows.reshape(len(rows), -1), rows.shape[1:]


def module_and_rows(caller: str, estimator: Any, X: Any) -> tuple[nn.Sequential, Array, Any]:
    """Return a model as a module, and the results of ``flat_rows``."""
    module = as_module(estimator)  # first, so that an error names the step, not its input
    rows, shape = flat_rows(caller, estimator, X)
    return as_module(estimator, rows) if np.isnan(rows).any() else module, rows, shape


def first_rows(X: Any, n_rows: int) -> Any:
    """Return a few rows of X to try the model on."""
    rows = X[:n_rows]
    is_numbers = container_of(X) == "numpy" and holds_only_numbers(rows)
    return np.array(rows, np.float64) if is_numbers else defensive_copy(rows)


def is_multilabel(estimator: Any) -> bool:
    last = flatten(estimator)[-1]
    return getattr(last, "out_activation_", None) == "logistic" and last.n_outputs_ > 1


def rows_per_block(module: nn.Sequential, n_features: int) -> int:
    """Return how many rows keep every layer's output for the backward pass within a few blocks."""
    x, n_cells = torch.zeros(1, n_features, dtype=torch.float64), n_features
    with torch.no_grad():
        for layer in module:
            x = layer(x)
            n_cells += x.numel()
    return max(1, 4 * BLOCK_CELLS // n_cells)


def split_at(module: nn.Sequential, layer: int) -> tuple[nn.Sequential, nn.Sequential]:
    """Return the network up to a hidden layer's activations, and the rest.

    A hidden layer ends at an activation, or at a block of branches that no activation follows.
    """
    layers = list(module)
    activates = [type(part) in ACTIVATIONS.values() for part in layers]
    ends = [
        at + 1
        for at, part in enumerate(layers)
        if (activates[at] or (isinstance(part, nn.ModuleList) and not any(activates[at + 1 :][:1])))
        and any(list(later.parameters()) for later in layers[at + 1 :])
    ]
    if not ends:
        raise ValueError("The model has no hidden layer.")
    check_scalar(layer, "layer", Integral, min_val=-len(ends), max_val=len(ends) - 1)
    return nn.Sequential(*layers[: ends[layer]]), nn.Sequential(*layers[ends[layer] :])
