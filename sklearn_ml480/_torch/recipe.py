"""What goes into the training loop and what comes out: its options, schedules and outcome."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. An epoch is one pass over the batches."""

    epochs: int
    # Epochs already trained. The schedules that count epochs continue from it.
    first_epoch: int = 0

    # One of SOLVERS, and its settings. Weight decay is decoupled from the gradient for "adamw".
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
    # The k of "exponential_decay" and "inverse_time", and the period of "halving".
    rate_decay: float = 0.1
    halving_epochs: int = 10

    # Stop after this many epochs in a row that fail to beat the best by `tol`; "adaptive" slows
    # down instead. What is watched is the score, or without one the training loss.
    patience: float | None = None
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

    @property
    def is_planned(self) -> bool:
        """Whether the schedule shapes the rate over a run whose length is fixed in advance."""
        return self.schedule in PLANNED_SCHEDULES

    def diverged(self, symptom: str) -> ValueError:
        """Return the error that ends a run which has blown up."""
        other = f", or {self.remedy}" if self.remedy else ""
        return ValueError(
            f"{self.label} diverged: {symptom}. "
            f"Lower learning_rate_init (it is {self.learning_rate:g}){other}."
        )


@dataclass
class Outcome:
    """What a run did. Store its fields in an estimator, never the object."""

    losses: list[float] = field(default_factory=list)  # The mean training loss of each epoch.
    scores: list[float] = field(default_factory=list)  # The score after each epoch, if any.
    best_epoch: int | None = None  # The position of the best score.
    stopped_early: bool = False  # Patience or a callback ended the run.


class RunPosition(NamedTuple):
    """Where a run stands."""

    progress: float  # The share of this run's steps that are done, taken mid-step.
    epoch: int  # Whole epochs done, earlier runs included.
    slowdowns: int  # Plateaus met so far.


def _one_cycle(at: RunPosition, recipe: Recipe) -> float:
    if at.progress < recipe.warmup:
        return at.progress / recipe.warmup
    return _half_cosine((at.progress - recipe.warmup) / (1 - recipe.warmup))


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


# Each gives the factor on the initial learning rate.
SCHEDULES: dict[str, Callable[[RunPosition, Recipe], float]] = {
    "constant": lambda at, recipe: 1.0,
    "step": lambda at, recipe: 0.1 ** ((at.progress > 0.5) + (at.progress > 0.75)),
    "exponential": lambda at, recipe: 0.01**at.progress,
    "invscaling": lambda at, recipe: (at.epoch + 1) ** -float(recipe.power),
    "halving": lambda at, recipe: 0.5 ** (at.epoch // int(recipe.halving_epochs)),
    "exponential_decay": lambda at, recipe: math.exp(-recipe.rate_decay * at.epoch),
    "inverse_time": lambda at, recipe: 1 / (1 + recipe.rate_decay * at.epoch),
    "adaptive": lambda at, recipe: 0.2**at.slowdowns,
    "cosine": lambda at, recipe: _half_cosine(at.progress),
    "one_cycle": _one_cycle,
}
# These shape the rate over the whole run, so they have no use for a plateau of the training loss.
PLANNED_SCHEDULES = {"one_cycle", "cosine", "step", "exponential"}
# These need an estimator that has the parameters ``halving_epochs`` and ``rate_decay``.
DECAY_SCHEDULES = {"halving", "exponential_decay", "inverse_time"}
