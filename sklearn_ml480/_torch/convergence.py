"""Judge a finished run: refuse one that diverged, and warn of one that ended badly."""

from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base.errors import warn
from .recipe import Outcome, Recipe

# A loss this many times that of a constant prediction means that training blew up.
BLOW_UP = 10
# A second attempt divides the learning rate by this.
SLOWDOWN = 8


def slowed_down(recipe: Recipe) -> Recipe:
    """Return the recipe for a second attempt, after one whose steps were too large.

    A run of a few steps has no time to warm up, or to recover from its first large ones.
    """
    return replace(recipe, learning_rate=recipe.learning_rate / SLOWDOWN)


def refuse_blow_up(outcome: Outcome, recipe: Recipe, null_loss: float) -> None:
    """Raise if the loss soared and ended no better than that of a model which ignores X."""
    worst = max(outcome.losses)
    if worst > BLOW_UP * (null_loss + 0.1) and outcome.losses[-1] > 0.9 * null_loss:
        raise recipe.diverged(f"the loss rose from {null_loss:.3g} to {worst:.3g} and stayed high")


def warn_if_unfinished(outcome: Outcome, recipe: Recipe, *, chosen_length: bool) -> None:
    """Warn if a run was still gaining at its end. ``chosen_length``: the user set ``max_iter``."""
    losses = outcome.losses
    if recipe.is_planned:
        # The rate ends near zero, so only a run that is far too short is still gaining.
        gain = min(losses[:-1], default=np.inf) - losses[-1]
        unfinished = chosen_length and gain > max(recipe.tol, 0.02 * abs(losses[0]))
    else:
        unfinished = True
    if unfinished and not outcome.stopped_early:
        warn(
            f"{recipe.label} was still improving after {len(losses)} epoch(s). Raise max_iter.",
            ConvergenceWarning,
        )


def warn_if_loss_rebounded(losses: list[float], recipe: Recipe, null_loss: float) -> None:
    """Warn if the training loss ended over halfway back from its lowest to ``null_loss``."""
    window = max(1, len(losses) // 20)
    means = np.convolve(losses, np.full(window, 1 / window), mode="valid")
    if means.min() < 0.7 * null_loss and means[-1] > (means.min() + null_loss) / 2:
        warn(
            f"{recipe.label} reached a loss of {means.min():.3g} but ended at {means[-1]:.3g}. "
            f"Lower learning_rate_init (it is {recipe.learning_rate:g}), or use early_stopping.",
            ConvergenceWarning,
        )
