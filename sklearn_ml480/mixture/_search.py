"""The search for a number of components."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 4


def lowest_bic(
    fit: Callable[[int], T], bic: Callable[[T], float], most: int
) -> tuple[T, list[float]]:
    """Fit 1, 2, ... components until ``PATIENCE`` counts in a row bring no lower criterion.

    Return the best fit, and the criterion of each count tried.
    """
    best, best_count = fit(1), 1
    criteria = [bic(best)]
    while len(criteria) < min(most, best_count + PATIENCE):
        candidate = fit(len(criteria) + 1)
        criteria.append(bic(candidate))
        if criteria[-1] < criteria[best_count - 1]:
            best, best_count = candidate, len(criteria)
    return best, criteria
