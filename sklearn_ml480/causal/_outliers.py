"""Find the rows with a mistyped value or a placeholder such as -999.

One such cell dominates its column's variance, and so hides the column's correlations.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from .._base.types import Floats, Mask
from .._data.outliers import unexplained_outliers
from ._table import preview

# With less of the weight left than this, the result would describe too little of the table.
MIN_SHARE_KEPT = 0.25


def inlier_rows(
    values: Floats, weight: Floats, names: Mapping[int, Hashable], way_out: str
) -> Mask:
    """Mark the rows to keep: those with no unexplained outlier in the named columns.

    Dropping the others biases nothing, since they are like the rest in every other column.
    """
    outliers = unexplained_outliers(values, weight, names)
    kept = ~np.any([np.zeros(len(weight), bool), *outliers.values()], axis=0)
    if weight @ kept < MIN_SHARE_KEPT * weight.sum():
        raise ValueError(
            f"Most rows hold an outlier or a placeholder in one of the columns "
            f"{preview([names[j] for j in outliers])}, which hides how those relate to the "
            f"others. {way_out}"
        )
    return kept
