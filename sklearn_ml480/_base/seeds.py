"""Random generators that leave the global state alone."""

from typing import Any

import numpy as np
from sklearn.base import clone

Seed = int | np.random.RandomState | None


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a private generator: seeded by an integer, from a ``RandomState``, or by the OS."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed that scikit-learn and torch both accept."""
    return int(rng.integers(2**31))


def seeded_clone(model: Any, rng: np.random.Generator, *, keep_seeds: bool = False) -> Any:
    """Return a clone with a new seed for each ``random_state``, or for each that is not set."""
    model = clone(model)
    seeds = {
        name: draw_seed(rng)
        for name, seed in sorted(model.get_params().items())
        if name.rpartition("__")[2] == "random_state" and (seed is None or not keep_seeds)
    }
    return model.set_params(**seeds) if seeds else model
