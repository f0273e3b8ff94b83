"""Tell the user when a component holds only rows with a placeholder, such as 999.

The data cannot say whether such rows are a cluster. If they are not, a cluster that the user wanted
has been merged with another to make room for them.
"""

from typing import Any

import numpy as np

from .._base.errors import warn
from .._base.types import Floats
from ._profile import DataProfile

# A column's codes are at most this many of its distinct values, and the others at least this many.
MAX_CODES, MIN_MEASURED = 3, 5


def warn_of_placeholders(weights: Floats, means: Floats, profile: DataProfile, names: Any) -> None:
    """Name the numeric columns in which a minority of components sit on a few far values."""
    found = []
    for j in np.flatnonzero(profile.has_ties & (profile.n_levels > MIN_MEASURED)):
        low, high = np.split(profile.levels[j], [np.diff(profile.levels[j]).argmax() + 1])
        codes, measured = sorted([low, high], key=len)
        gap = high[0] - low[-1]
        if len(codes) > MAX_CODES or len(measured) < MIN_MEASURED or gap <= np.ptp(measured):
            continue
        is_on_codes = np.abs(means[:, j, None] - codes).min(axis=1) < gap / 10
        if 0 < weights[is_on_codes].sum() < 0.5:
            found.append(names[j])
    if found:
        warn(
            f"The columns {found} have a few values far from the rest, whose rows got a component "
            "of their own. If those values are placeholders, such as 999 for an unknown one, "
            "replace them with NaN."
        )
