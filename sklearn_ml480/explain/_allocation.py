"""How the evaluations for one explained row are shared among the background rows.

Against a background row that differs from the explained row in k columns, enumeration costs
2^k - 2 evaluations, and a permutation with its reverse costs 2 (k - 1).
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array
from .._kernels.jit import kernel

EVALUATIONS_CONSTRAINT = [StrOptions({"auto"}), Interval(Integral, 1, 2**40, closed="both")]

# Standard errors need a second permutation for this many background rows, or this share of them.
MIN_REPLICATED = 48
MIN_REPLICATED_SHARE = 1 / 16
# Its multiples, modulo 1, cover the unit interval evenly.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Budget(NamedTuple):
    """Spend ``usual`` evaluations, or up to ``most`` if the whole background needs them."""

    usual: int
    most: int


class Allocation(NamedTuple):
    """The background rows that are used, with one entry for each in every array."""

    rows: Array
    weight: Array
    # The probability that the row was drawn: 1 unless the background had to be sampled.
    inclusion: Array
    # Zero for a row whose coalitions are enumerated.
    n_permutations: Array
    # The probability that the row got two permutations or more.
    replication: Array


def fewest_evaluations(n_players: int, n_background: int) -> int:
    """Return the cost of two permutations, or an enumeration, for each of two background rows."""
    return min(n_background, 2) * min(4 * (n_players - 1), 2 ** min(n_players, 62) - 2)


def check_evaluations(max_evaluations: int, fewest: int, players: str) -> None:
    if max_evaluations < fewest:
        raise ValueError(
            f"max_evaluations={max_evaluations} is too few for Shapley values with standard "
            f"errors: so many {players} need at least {fewest}."
        )


def allocate(
    n_players: Array, weight: Array, outputs: Array, budget: Budget, rng: np.random.Generator
) -> Allocation:
    """Share the budget among background rows with these numbers of players and model outputs."""
    start, phase = rng.random(2)
    rows, inclusion = np.arange(len(weight)), np.ones(len(weight))
    costs = _Costs(n_players, weight, phase)
    if costs.minimum > budget.most:
        # A systematic sample of the rows, sorted by their outputs, shrinks until it is affordable.
        order = np.argsort(outputs, kind="stable")
        edges = np.cumsum(weight[order])[:-1]
        n_draws = min(len(weight), budget.most / (weight @ costs.permutation + 1e-12))
        while True:
            n_draws = max(2, int(n_draws))
            picks = np.searchsorted(edges, (start + np.arange(n_draws)) / n_draws)
            places, counts = np.unique(picks, return_counts=True)
            rows = order[places]
            costs = _Costs(n_players[rows], counts / n_draws, phase)
            if costs.minimum <= budget.most or n_draws == 2:
                break
            n_draws *= min(0.99, budget.most / costs.minimum)
        inclusion = np.minimum(1, n_draws * weight[rows])

    rate = costs.affordable_rate(max(budget.usual, costs.minimum))
    replication = np.clip(rate * costs.weight, costs.floor, 2) - 1
    return Allocation(rows, costs.weight, inclusion, costs.at(rate)[1], replication)


class _Costs:
    """What it costs to give each background row ``rate * weight`` permutations."""

    def __init__(self, n_players: Array, weight: Array, phase: float) -> None:
        self.weight = weight
        self.permutation = 2.0 * np.maximum(n_players - 1, 0)
        self.enumeration = np.maximum(2.0 ** np.minimum(n_players, 100) - 2, 0)
        may_sample = self.enumeration > self.permutation
        replicated = max(MIN_REPLICATED_SHARE, MIN_REPLICATED / max(1, may_sample.sum()))
        self.floor = 1 + min(1, replicated)
        # Evenly spread offsets round the numbers of permutations up and down without bias.
        self.offset = (phase + GOLDEN_RATIO * np.cumsum(may_sample)) % 1
        self.minimum = self.at(0.0)[0]

    def at(self, rate: float) -> tuple[float, Array]:
        """Return the total cost, and each row's number of permutations."""
        return _cost(rate, self.floor, self.weight, self.offset, self.permutation, self.enumeration)

    def affordable_rate(self, n_evaluations: float) -> float:
        """Return nearly the highest rate that the evaluations pay for, by bisection."""
        if self.enumeration.sum() <= n_evaluations:
            return np.inf
        low, high = 0.0, 1.1 * n_evaluations / (self.weight @ self.permutation + 1e-12)
        while self.at(high)[0] <= n_evaluations:
            low, high = high, 4 * high
        for _ in range(10):
            middle = (low + high) / 2
            low, high = (middle, high) if self.at(middle)[0] <= n_evaluations else (low, middle)
        return low


@kernel()
def _cost(
    rate: float, floor: float, weight: Array, offset: Array, permutation: Array, enumeration: Array
) -> tuple[float, Array]:
    total, n_permutations = 0.0, np.zeros(len(weight), np.int64)
    for row in range(len(weight)):
        wanted = rate * weight[row]
        rounded = np.floor(max(floor, wanted) + offset[row])
        # Enumeration is exact, so it is preferred at up to twice the cost of sampling.
        if enumeration[row] > permutation[row] * max(rounded, 2 * wanted):
            n_permutations[row] = rounded
            total += rounded * permutation[row]
        else:
            total += enumeration[row]
    return total, n_permutations
