"""Random generators that leave the global state alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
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


def splitmix64(bits: NDArray[np.uint64], step: int = 1) -> NDArray[np.uint64]:
    """Return the ``step``-th draw of SplitMix64 from each state: a one-to-one hash of the bits."""
    bits = bits + np.uint64(step * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
