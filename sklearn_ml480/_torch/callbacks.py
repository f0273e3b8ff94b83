"""Which of skorch's callbacks the loop can honour."""

from typing import Any

from skorch import callbacks as stock

from .recipe import Recipe


def check_callbacks(recipe: Recipe) -> None:
    """Refuse, before training, any callback that would fail or be without effect."""
    for item in recipe.callbacks or []:
        callback = item[-1] if isinstance(item, tuple | list) and len(item) == 2 else item
        kind = callback if isinstance(callback, type) else type(callback)
        if not issubclass(kind, stock.Callback):
            raise ValueError(f"callbacks must be skorch callbacks; got {item!r}.")
        if obstacle := _obstacle(kind, callback, recipe):
            raise ValueError(f"{recipe.label} cannot use {kind.__name__} in callbacks: {obstacle}")


def _obstacle(kind: type, callback: Any, recipe: Recipe) -> str | None:
    if issubclass(kind, stock.EpochScoring | stock.BatchScoring):
        return (
            "the skorch net cannot predict in the user's labels and units. Give the fit "
            "validation rows, and read validation_loss_curve_ or monitor 'valid_loss'."
        )
    if issubclass(kind, stock.InputShapeSetter):
        return "the network takes its shape from X already."
    if issubclass(kind, stock.LRScheduler) and recipe.schedule != "constant":
        return f"the {recipe.schedule!r} schedule sets the rate too. Use learning_rate='constant'."
    if getattr(callback, "f_pickle", None):
        return "the skorch net cannot be pickled. Use f_params, or pickle the fitted estimator."
    return None
