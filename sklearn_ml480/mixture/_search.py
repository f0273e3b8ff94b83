"""Searches along a list of settings, such as numbers of components."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 4


def lowest_bic(
    fit: Callable[[int], T], bic: Callable[[T], float], most: int
) -> tuple[T, list[float]]:
    """Fit 1, 2, ... components until ``PATIENCE`` counts in a row bring no lower criterion.

    Return the best fit, and the criterion of each count tried.
    """
    return first_minimum(map(fit, range(1, most + 1)), bic, PATIENCE)


def first_minimum(
    candidates: Iterable[T], cost: Callable[[T], float], patience: int
) -> tuple[T, list[float]]:
    """Take candidates until ``patience`` in a row bring no gain. Return the best, and all costs."""
    costs: list[float] = []
    for candidate in candidates:
        costs.append(cost(candidate))
        since_best = len(costs) - 1 - costs.index(min(costs))
        if not since_best:
            best = candidate
        if since_best == patience:
            break
    return best, costs
