"""The ranges of the networks' training parameters, and how their values are read."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from .._base.sklearn_private import Interval, StrOptions
from .optimizers import SOLVERS
from .recipe import DECAY_SCHEDULES, SCHEDULES

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
RATE = Interval(Real, 0, 1, closed="left")

# What every network takes. A validation_fraction of 0 holds nothing out.
NETWORK_CONSTRAINTS: dict[str, list[Any]] = {
    "max_iter": [AUTO, COUNT],
    "batch_size": [COUNT],
    "learning_rate_init": [POSITIVE],
    "validation_fraction": [RATE],
    "device": [str],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}
# Where early_stopping says whether to hold rows out, the fraction must be positive.
EARLY_STOPPING_CONSTRAINTS: dict[str, list[Any]] = {
    "early_stopping": ["boolean"],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [COUNT],
    "tol": [NON_NEGATIVE],
}
# The full set, for a network whose user chooses the solver and the schedule.
TRAINING_CONSTRAINTS: dict[str, list[Any]] = {
    **NETWORK_CONSTRAINTS,
    **EARLY_STOPPING_CONSTRAINTS,
    "solver": [StrOptions(set(SOLVERS))],
    "batch_size": [AUTO, COUNT],
    "learning_rate": [StrOptions(set(SCHEDULES) - DECAY_SCHEDULES)],
    "learning_rate_init": [AUTO, POSITIVE],
    "weight_decay": [AUTO, NON_NEGATIVE],
    "momentum": [RATE],
    "clip_norm": [None, POSITIVE],
    "callbacks": [None, list, tuple],
}


def resolve(value: Any, automatic: Any) -> Any:
    """Return a parameter's value, or what "auto" stands for."""
    return automatic if isinstance(value, str) else value


def hidden_sizes(value: Any, *, allow_empty: bool = True) -> list[int]:
    """Return ``hidden_layer_sizes`` as a checked list."""
    sizes = list(value) if np.iterable(value) else [np.asarray(value).item()]
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must be positive integers; got {value!r}.")
    if not (sizes or allow_empty):
        raise ValueError("hidden_layer_sizes needs at least one layer.")
    return [int(size) for size in sizes]
