"""Orders of the players that are as unlike each other as they can be.

A player's gain depends on who came before it. Two orders tell nearly the same about a player when
they agree on that set, and also when they disagree on all of it, since each order is walked in
both directions. Each new order minimises that likeness to the earlier ones, summed over the
players (kernel herding), so the errors of a block of orders largely cancel. Renaming the players
at random makes every order uniform, and the block's mean unbiased.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.jit import kernel

Array = NDArray[Any]

# The search costs the square of (orders x players).
MOST_ORDERS = 64
MOST_PLACES = 1024
SWEEPS = 2
# How much interactions of five and more players count beside those of three.
SHARPNESS = 0.6


def longest_block(n_players: Array) -> Array:
    """Return how many orders are spread out together."""
    return np.clip(MOST_PLACES // np.maximum(n_players, 1), 1, MOST_ORDERS)


def spread_orders(n_players: int, n_orders: int) -> Array:
    """Return at least ``n_orders`` orders, one in each row. Every leading part is well spread."""
    return _search(n_players, 1 << (n_orders - 1).bit_length())


@functools.lru_cache(maxsize=1024)
def _search(n_players: int, n_orders: int) -> Array:
    rng = np.random.default_rng(0)
    orders = np.array([rng.permutation(n_players) for _ in range(n_orders)])
    agreement = n_players - 1 - 2 * np.arange(n_players)
    likeness = np.cosh(SHARPNESS * agreement / np.sqrt(n_players))
    for new in range(1, n_orders):
        _move_away(orders[new], orders[:new].argsort(axis=1).T.copy(), likeness)
    return orders


@kernel()
def _move_away(order: Array, ranks: Array, likeness: Array) -> None:
    """Move each player in turn to its best place. ``ranks[j, t]`` is j's place in order t."""
    n_players, n_earlier = ranks.shape
    disputed = np.zeros((n_players, n_earlier), np.int64)
    for late in range(n_players):
        for early in range(late):
            for t in range(n_earlier):
                if ranks[order[early], t] > ranks[order[late], t]:
                    disputed[order[early], t] += 1
                    disputed[order[late], t] += 1
    for turn in range(SWEEPS * n_players):
        for at in range(np.argmax(order == turn % n_players) - 1, -1, -1):
            _swap(order, at, ranks, disputed, likeness)
        change, least, best = 0.0, 0.0, 0
        for at in range(n_players - 1):
            change += _swap(order, at, ranks, disputed, likeness)
            if change < least - 1e-9:  # rounding must not choose between equal places
                least, best = change, at + 1
        for at in range(n_players - 2, best - 1, -1):
            _swap(order, at, ranks, disputed, likeness)


@kernel(inline="always")
def _swap(order: Array, at: int, ranks: Array, disputed: Array, likeness: Array) -> float:
    """Swap two neighbours, and return the change in the total likeness."""
    a, b = order[at], order[at + 1]
    order[at], order[at + 1] = b, a
    change = 0.0
    for t in range(ranks.shape[1]):
        step = 1 if ranks[a, t] < ranks[b, t] else -1
        change += likeness[disputed[a, t] + step] - likeness[disputed[a, t]]
        change += likeness[disputed[b, t] + step] - likeness[disputed[b, t]]
        disputed[a, t] += step
        disputed[b, t] += step
    return change
