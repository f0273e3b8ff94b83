"""The options of the training loop, which mean the same for every network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. An epoch is one pass over the batches."""

    epochs: int
    # Epochs already trained. Only the schedules that need no horizon continue from it.
    first_epoch: int = 0

    # A key of SOLVERS, and its settings. Weight decay is decoupled from the gradient for "adamw".
    solver: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    momentum: float = 0.9
    nesterov: bool = True
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    # A gradient longer than this, over all the parameters, is scaled down to it.
    clip_norm: float | None = None

    # A key of SCHEDULES. It scales the rate of every optimiser.
    schedule: str = "constant"
    # The share of the steps over which "one_cycle" rises.
    warmup: float = 0.2
    # The exponent of "invscaling".
    power: float = 0.5

    # Stop after this many epochs in a row that fail to beat the best by `tol`; "adaptive" slows
    # down instead. What is watched is the score, or without one the training loss.
    patience: int | None = None
    tol: float = 0.0
    # Given a score, end with the weights that scored best.
    restore_best: bool = True

    # At most one kind of averaging: a moving average over steps that keeps this share of itself
    # (less in the first steps), or the plain mean of the weights after each of the last so many
    # epochs. It is the average that is scored, and that the module holds at the end.
    average_decay: float | None = None
    n_snapshots: int = 1

    # skorch callbacks, or (name, callback) pairs.
    callbacks: Sequence[Any] | None = None
    verbose: bool | int = False
    # The estimator's name, for the progress bar and for errors.
    label: str = "The network"
    # What the user might do about divergence, besides lowering the rate.
    remedy: str | None = None

    def diverged(self, symptom: str) -> ValueError:
        """Return the error that ends a run which has blown up."""
        other = f", or {self.remedy}" if self.remedy else ""
        return ValueError(
            f"{self.label} diverged: {symptom}. "
            f"Lower learning_rate_init (it is {self.learning_rate:g}){other}."
        )
