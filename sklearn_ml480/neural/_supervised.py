"""The rows that a network trains on, those that it is validated on, and a check of the run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.weights import WeightedRows, canonical_rows
from .._torch import Outcome, Recipe, hold_out
from ._training import BLOW_UP


class Examples(NamedTuple):
    """The distinct rows of X, as positions in X and in the targets, with their weights."""

    X: NDArray[Any]
    target: NDArray[Any]
    rows: NDArray[np.intp]
    weight: NDArray[np.float64]


def merge_copies(X: NDArray[Any], target: NDArray[Any], weight: NDArray[np.float64]) -> Examples:
    """Return the examples in canonical order, without those of zero weight."""
    return Examples(X, target, *canonical_rows(X, target, weight))


def split_validation(
    model: Any,
    examples: Examples,
    given: tuple[Any, Any, Any],
    check: Callable[[Any, Any, Any], Examples],
    rng: np.random.Generator,
    strata: NDArray[Any] | None = None,
) -> tuple[Examples, Examples | None]:
    """Return the examples to train on, and any to validate on.

    ``given`` is the user's ``X_val``, ``y_val`` and ``sample_weight_val``, which ``check`` takes.
    """
    if any(part is not None for part in given):
        if given[0] is None or given[1] is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        return examples, check(*given)
    if not model.early_stopping:
        return examples, None
    X, target, rows = examples.X, examples.target, WeightedRows(examples.rows, examples.weight)
    fitted, held = hold_out(rows, model.validation_fraction, rng, strata=strata)
    if not len(held.rows):
        raise ValueError(
            f"early_stopping cannot spare a row of these {len(fitted.rows)} sample(s). "
            "Pass X_val and y_val, or early_stopping=False."
        )
    return Examples(X, target, *fitted), Examples(X, target, *held)


def refuse_blow_up(outcome: Outcome, recipe: Recipe, null_loss: float) -> None:
    """Raise if the loss soared and ended no better than that of a model which ignores X."""
    worst = max(outcome.losses)
    if worst > BLOW_UP * (null_loss + 0.1) and outcome.losses[-1] > 0.9 * null_loss:
        raise recipe.diverged(f"the loss rose from {null_loss:.3g} to {worst:.3g} and stayed high")
