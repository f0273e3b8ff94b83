"""The rows that a network trains and is validated on, and their targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Floats, Indices
from .._data.labels import class_factors
from .._data.splits import validation_split
from .._data.statistics import column_moments
from .._data.weights import WeightedRows, canonical_rows


class Examples(NamedTuple):
    """The distinct rows of X, as positions in X and in the targets, with their weights."""

    X: Any
    target: Any
    rows: Indices
    weight: Floats


def merge_copies(X: Array, target: Array, weight: Floats) -> Examples:
    """Return the examples in canonical order, without those of zero weight."""
    return Examples(X, target, *canonical_rows(X, target, weight))


def split_validation(
    model: Any,
    examples: Examples,
    given: tuple[Any, Any, Any],
    check: Callable[[Any, Any, Any], Examples],
    rng: np.random.Generator,
    strata: Array | None = None,
) -> tuple[Examples, Examples | None]:
    """Return the examples to train on, and any to validate on.

    ``given`` is the user's ``X_val``, ``y_val`` and ``sample_weight_val``, which ``check`` reads.
    Without them, rows are held out only under ``model.early_stopping``.
    """
    if any(part is not None for part in given):
        if given[0] is None or given[1] is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        return examples, check(*given)
    if not model.early_stopping:
        return examples, None
    X, target, rows = examples.X, examples.target, WeightedRows(examples.rows, examples.weight)
    fitted, held = validation_split(rows, model.validation_fraction, rng, strata)
    return Examples(X, target, *fitted), Examples(X, target, *held)


def weigh_classes(
    class_weight: Any, classes: Array, examples: Examples, held: Examples | None, noun: str = "row"
) -> tuple[Examples, Examples | None]:
    """Return both sets with ``class_weight`` applied. "balanced" counts the training rows only."""
    totals = np.bincount(examples.target[examples.rows].ravel(), examples.weight, len(classes))
    factors = class_factors(class_weight, classes, totals)

    def weighed(part: Examples) -> Examples:
        weight = part.weight * factors[part.target[part.rows].ravel()]
        if not weight.any():
            raise ValueError(f"class_weight leaves no {noun} any weight.")
        return part._replace(weight=weight)

    return weighed(examples), None if held is None else weighed(held)


def target_moments(y: Floats, rows: Indices, weight: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation of each target.

    Pass canonical rows: training would magnify a difference in the last digit of a sum.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean, deviation = column_moments(y, rows, weight)
    if not np.isfinite(deviation).all():
        raise ValueError("y is too large to standardise: its squares overflow. Rescale it.")
    return mean, deviation
