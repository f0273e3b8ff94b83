"""Limits on a network's size, on the length of its run, and on its rows."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._base.errors import refuse_oversized
from .._base.types import Array
from .._base.work import bounded_length
from .._data.weights import WeightedRows, canonical_rows, check_weights
from .recipe import Recipe

# Weights, gradients and two moments, in float32.
BYTES_PER_WEIGHT = 16
MAX_NETWORK_BYTES = 4 * 2**30


def refuse_oversized_network(
    n_weights: int, way_out: str, *, other_bytes: float = 0, detail: str = ""
) -> None:
    """Raise if training would not fit in memory. ``other_bytes`` is for activations and copies."""
    n_bytes = n_weights * BYTES_PER_WEIGHT + other_bytes
    refuse_oversized(f"Training {n_weights:,} weights{detail}", n_bytes, MAX_NETWORK_BYTES, way_out)


def density_rows(X: Array, sample_weight: ArrayLike | None, y: Array | None = None) -> WeightedRows:
    """Merge equal rows, with equal y, into weights. A density needs at least two to remain."""
    if y is not None and y.dtype.kind not in "biuf":
        y = np.unique(y, return_inverse=True)[1]
    rows = canonical_rows(X, y, check_weights(sample_weight, X))
    if len(rows.rows) < 2:
        raise ValueError("A density needs 2 distinct rows of positive weight, and X has 1.")
    return rows


def limit_epochs(
    recipe: Recipe, max_iter: int | str, most_epochs: int, device: torch.device
) -> Recipe:
    """Cap the epochs of a planned run under ``max_iter="auto"``, and warn if that shortens it."""
    if max_iter != "auto" or not recipe.is_planned:
        return recipe
    epochs = bounded_length(
        recipe.epochs, most_epochs, device.type, recipe.label, "shorten the samples"
    )
    return replace(recipe, epochs=epochs)
