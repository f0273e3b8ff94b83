"""What the networks' training runs share: limits on size and length, and a check of the end."""

import warnings
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning
from torch import nn
from torch.optim import Optimizer

from .._torch import Outcome, Recipe, make_optimizer
from .._torch.options import PLANNED_SCHEDULES

# Weights, gradients and two moments, in float32.
BYTES_PER_WEIGHT = 16
MAX_NETWORK_BYTES = 4 * 2**30
# A loss this many times that of a constant prediction means that training blew up.
BLOW_UP = 10
# How much faster than the weights the factors on the input columns learn.
COLUMN_RATE = 3.0
FIRST_SMOOTHING = 0.15


def fading_smoothing(progress: float) -> float:
    """Return the automatic label smoothing, which fades out over the second half of a run."""
    return FIRST_SMOOTHING * min(1, 2 * (1 - progress)) ** 2


def optimizer_decaying_matrices(module: nn.Module, recipe: Recipe) -> Optimizer:
    """Return the recipe's optimiser, with no weight decay on biases and other vectors."""
    groups = [
        {"params": [p for p in module.parameters() if p.ndim > 1]},
        {"params": [p for p in module.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    return make_optimizer(groups, recipe)


def cut_short(recipe: Recipe, max_iter: int | str, most_epochs: int) -> Recipe:
    """Hold a planned run of automatic length to ``most_epochs``, with a warning if that cuts it."""
    is_automatic = max_iter == "auto" and recipe.schedule in PLANNED_SCHEDULES
    if not is_automatic or recipe.epochs <= most_epochs:
        return recipe
    warnings.warn(
        f"To bound its time on samples this long, {recipe.label} trains for {most_epochs} epochs "
        f"in place of {recipe.epochs}, and may underfit. Set max_iter={recipe.epochs} for the "
        "full run, or shorten the samples.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return replace(recipe, epochs=most_epochs)


def refuse_blow_up(outcome: Outcome, recipe: Recipe, null_loss: float) -> None:
    """Raise if the loss soared and ended no better than that of a model which ignores X."""
    worst = max(outcome.losses)
    if worst > BLOW_UP * (null_loss + 0.1) and outcome.losses[-1] > 0.9 * null_loss:
        raise recipe.diverged(f"the loss rose from {null_loss:.3g} to {worst:.3g} and stayed high")
