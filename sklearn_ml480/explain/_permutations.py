"""Permutations of the players that are as unlike each other as they can be (kernel herding).

A player's marginal contribution depends on the set that precedes it. Two permutations tell nearly
the same about a player when they agree on that set, and also when they disagree on all of it, since
each is used with its reverse. Each new permutation minimises that similarity to the earlier ones,
summed over the players, so the errors of a block of permutations largely cancel.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._kernels.jit import kernel

# These bound the search for a block, which costs the square of (permutations x players).
MAX_BLOCK_LENGTH = 64
MAX_BLOCK_CELLS = 1024
# The times that the search moves each player.
SWEEPS = 2
# How much interactions of five and more players count in the similarity, beside those of three.
SHARPNESS = 0.6
# Standard errors take this much of the variance to come from interactions of three players, which
# herding cancels well, and the rest from those of five. Fitted models have more of the first kind,
# so the errors are conservative.
SHARE_OF_TRIPLES = 0.25


class HerdedPermutations(NamedTuple):
    """Permutations, one in each row, of which the first m are well spread for every m.

    ``variance_ratio[m - 1]`` is the variance of the mean contribution over the first m, as a share
    of one permutation's. Independent permutations would give 1/m.
    """

    permutations: Array
    variance_ratio: Array


def longest_block(n_players: int) -> int:
    """Return how many permutations are herded together."""
    return max(1, min(MAX_BLOCK_CELLS // n_players, MAX_BLOCK_LENGTH))


def herded_permutations(n_players: int, length: int) -> HerdedPermutations:
    """Return at least ``length`` permutations: a power of two, so that few searches are needed."""
    return _herd(n_players, min(1 << (length - 1).bit_length(), longest_block(n_players)))


@functools.lru_cache(maxsize=1024)
def _herd(n_players: int, length: int) -> HerdedPermutations:
    rng = np.random.default_rng(0)
    permutations = np.array([rng.permutation(n_players) for _ in range(length)])
    # Indexed by the number of others that two permutations put on different sides of a player.
    agreement = n_players - 1.0 - 2 * np.arange(n_players)
    similarity = np.cosh(SHARPNESS * agreement / np.sqrt(n_players))
    correlation, sums = _correlation(agreement), np.ones(length)
    for new in range(1, length):
        ranks = permutations[:new].argsort(axis=1).T.copy()
        discordant = _minimise_similarity(permutations[new], ranks, similarity)
        sums[new] += 2 * correlation[discordant].mean(axis=0).sum()
    return HerdedPermutations(permutations, sums.cumsum() / np.arange(1, length + 1) ** 2)


def _correlation(agreement: Array) -> Array:
    """Return the correlation of a player's contributions in two permutations, by their agreement.

    An interaction contributes a product of signs, one for each other member's being before or
    after. The mean of two such products over all interactions is a Krawtchouk polynomial.
    """
    n = len(agreement) - 1
    of_three = ((agreement**2 - n) / (2 * math.comb(n, 2)) - 1 / 9) / (1 - 1 / 9)
    if n < 4:
        return of_three
    product = agreement**4 - (6 * n - 8) * agreement**2 + 3 * n * (n - 2)
    of_five = (product / (24 * math.comb(n, 4)) - 1 / 25) / (1 - 1 / 25)
    return SHARE_OF_TRIPLES * of_three + (1 - SHARE_OF_TRIPLES) * of_five


@kernel()
def _minimise_similarity(permutation: Array, ranks: Array, similarity: Array) -> Array:
    """Move each player in turn to its best place. ``ranks[j, t]`` is j's place in permutation t.

    Return, for each player and each t, the number of discordant pairs that the player is in.
    """
    n_players, n_earlier = ranks.shape
    discordant = np.zeros((n_players, n_earlier), np.int64)
    for late in range(n_players):
        for early in range(late):
            for t in range(n_earlier):
                if ranks[permutation[early], t] > ranks[permutation[late], t]:
                    discordant[permutation[early], t] += 1
                    discordant[permutation[late], t] += 1
    for turn in range(SWEEPS * n_players):
        for at in range(np.argmax(permutation == turn % n_players) - 1, -1, -1):
            _swap(permutation, at, ranks, discordant, similarity)
        change, least, best = 0.0, 0.0, 0
        for at in range(n_players - 1):
            change += _swap(permutation, at, ranks, discordant, similarity)
            if change < least - 1e-9:  # rounding must not choose between equal places
                least, best = change, at + 1
        for at in range(n_players - 2, best - 1, -1):
            _swap(permutation, at, ranks, discordant, similarity)
    return discordant


@kernel(inline="always")
def _swap(permutation: Array, at: int, ranks: Array, discordant: Array, similarity: Array) -> float:
    """Swap two neighbours, and return the change in the total similarity."""
    a, b = permutation[at], permutation[at + 1]
    permutation[at], permutation[at + 1] = b, a
    change = 0.0
    for t in range(ranks.shape[1]):
        step = 1 if ranks[a, t] < ranks[b, t] else -1
        change += similarity[discordant[a, t] + step] - similarity[discordant[a, t]]
        change += similarity[discordant[b, t] + step] - similarity[discordant[b, t]]
        discordant[a, t] += step
        discordant[b, t] += step
    return change
