"""Random generators that leave the global state alone."""

import numpy as np

Seed = int | np.random.RandomState | None


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a private generator: seeded by an integer, from a ``RandomState``, or by the OS."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed that scikit-learn and torch both accept."""
    return int(rng.integers(2**31))
