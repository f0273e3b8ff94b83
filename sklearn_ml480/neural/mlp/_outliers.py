"""Tell an outlying target, such as a typing error or a code, from the end of a heavy tail.

In a Pareto tail, ``k * log(d_k / d_(k+1))`` has the same exponential distribution for every rank
``k`` of the distances ``d``. So the spacings below a gap say how wide a gap the tail can explain.
"""

from typing import Any

import numpy as np

from ..._base.types import Floats, Mask
from ..._data.copies import count_observations
from ..._data.placeholders import GAP_RATIO
from ..._data.weights import canonical_rows

# There are at most MAX_OUTLIERS outliers, and only among at least MIN_VALUES values.
MAX_OUTLIERS, MIN_VALUES = 3, 20
# A gap must be RATIO times the mean of N_SPACINGS spacings. However heavy a Pareto tail is, the
# chance of that is (1 + RATIO / N_SPACINGS) ** -N_SPACINGS, or 1 in 2,700.
N_SPACINGS, RATIO = 10, 12


def find_outliers(X: Any, y: Floats, weight: Floats) -> Mask:
    """Return the rows whose target lies beyond a gap that the other targets cannot explain."""
    values, none = np.unique(y[weight > 0]), np.zeros(len(y), bool)
    if len(values) < MIN_VALUES:
        return none
    median = values[len(values) // 2]
    farthest = np.sort(np.abs(values - median))[::-1][: MAX_OUTLIERS + N_SPACINGS + 1]
    gaps = -np.diff(np.log(farthest))
    for n_values in range(MAX_OUTLIERS, 0, -1):
        spacings = gaps[n_values : n_values + N_SPACINGS] * np.arange(1, N_SPACINGS + 1)
        if gaps[n_values - 1] > max(np.log(GAP_RATIO), RATIO * spacings.mean()):
            is_outlier = (np.abs(y - median) > farthest[n_values]) & (weight > 0)
            rows, totals = canonical_rows(X, y, weight)
            unit, _ = count_observations(X, y, rows, totals, weight)
            # A light row still counts as one.
            count = np.maximum(totals[is_outlier[rows]] / unit, 1).sum()
            return is_outlier if round(count) <= MAX_OUTLIERS else none
    return none
