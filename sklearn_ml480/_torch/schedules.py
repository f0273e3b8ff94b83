"""Learning-rate schedules by name. Each gives the factor on the initial rate."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .recipe import Recipe

MAX_SLOWDOWNS = 4


class Clock(NamedTuple):
    """Where a run stands."""

    progress: float  # The share of this run's steps that are done, taken mid-step.
    epoch: int  # Whole epochs done, earlier runs included.
    slowdowns: int  # Plateaus met so far.


def _one_cycle(clock: Clock, recipe: Recipe) -> float:
    if clock.progress < recipe.warmup:
        return clock.progress / recipe.warmup
    return _half_cosine((clock.progress - recipe.warmup) / (1 - recipe.warmup))


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


SCHEDULES: dict[str, Callable[[Clock, Recipe], float]] = {
    "constant": lambda clock, recipe: 1.0,
    "step": lambda clock, recipe: 0.1 ** ((clock.progress > 0.5) + (clock.progress > 0.75)),
    "exponential": lambda clock, recipe: 0.01**clock.progress,
    "invscaling": lambda clock, recipe: (clock.epoch + 1) ** -float(recipe.power),
    "adaptive": lambda clock, recipe: 0.2**clock.slowdowns,
    "cosine": lambda clock, recipe: _half_cosine(clock.progress),
    "one_cycle": _one_cycle,
}
