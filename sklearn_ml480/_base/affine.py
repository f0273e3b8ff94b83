"""Reading ``x -> x @ weight.T + bias`` from a model's answers, and checking that it is that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .blocks import row_blocks
from .types import Array, Floats

Function = Callable[[Floats], Floats]

# Weights are read from inputs of this size, where subtracting the bias costs them no digits.
REACH = 2.0**60
TOLERANCE = 1e-6
# Scores just either side of a boundary, relative to the intercept.
NEAR_BOUNDARY = np.outer([-1, 1], [1e-12, 1e-9, 1e-6]).ravel()


def make_probes(n_columns: int) -> Floats:
    """Return the same rows on every call, of sizes from tiny to huge."""
    sizes = np.repeat(10.0 ** np.arange(-6, 19, 3), 6)
    return sizes[:, None] * np.random.default_rng(0).standard_normal((len(sizes), n_columns))


def read_weight(function: Function, bias: Floats, n_columns: int) -> Floats:
    """Return a row of weights for each output of a function whose value at zero is ``bias``."""
    blocks = row_blocks(n_columns, n_columns)
    axes = (np.eye(rows.stop - rows.start, n_columns, rows.start) for rows in blocks)
    return np.vstack([(function(REACH * block) - bias) / REACH for block in axes]).T


def is_affine_at(X: Array, outputs: Floats, weight: Floats, bias: Floats) -> bool:
    """Tell whether the outputs are ``X @ weight.T + bias``. A flat weight is a diagonal."""
    times = np.multiply if weight.ndim == 1 else np.matmul
    expected = times(X, weight.T) + bias
    slack = TOLERANCE * (times(np.abs(X), np.abs(weight.T)) + np.abs(bias)) + 1e-12
    return outputs.shape == expected.shape and bool((np.abs(outputs - expected) <= slack).all())


def one_per_class(scores: Floats) -> Floats:
    """Return a column for each class. A lone score is the second class's, and the first has 0."""
    scores = scores[:, None] if scores.ndim == 1 else scores
    return np.hstack([np.zeros(scores.shape), scores]) if scores.shape[1] == 1 else scores


def takes_best_score(
    decide: Function,
    predict: Callable[[Floats], Any],
    classes: Array,
    weight: Floats,
    bias: Floats,
) -> bool:
    """Tell whether a linear classifier has a score for each class, and predicts the best one.

    With two classes, the last row of ``weight`` and ``bias`` gives the second one's margin.
    """
    probes = make_probes(weight.shape[1])
    if len(classes) == 2 and (square := weight[-1] @ weight[-1]) > 0:
        # A threshold of the model's own, or a band where it abstains, shows only near zero.
        margins = NEAR_BOUNDARY * (1 + abs(bias[-1]))
        probes = np.vstack([probes, np.outer(margins - bias[-1], weight[-1] / square)])
    scores, labels = one_per_class(decide(probes)), np.asarray(predict(probes))
    if scores.shape[1] != len(classes) or labels.ndim > 1:
        return False
    is_best = scores == scores.max(axis=1, keepdims=True)
    return bool((is_best & (labels[:, None] == classes)).any(axis=1).all())
