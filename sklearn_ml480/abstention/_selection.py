"""Which rows train the classifier, which tune the rule, and which certify it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._rows import Rows, hold_out, split_off

NO_ROWS = np.empty(0, dtype=np.intp)

# Held-out rows that may hold this many errors can spare a pilot, and save the cross-fitting.
AMPLE_ERRORS = 200


class Roles(NamedTuple):
    """``pilot`` rows tune the rule, by cross-fitting if they are the training rows."""

    train: Rows
    pilot: Rows
    held_out: Rows
    cross_fitted: bool


def roles_without_guarantee(rows: Rows, *, frozen: bool, tuned: bool) -> Roles:
    """Use every row to train, and again to tune if there is anything to tune."""
    return Roles(rows, rows if tuned else NO_ROWS, NO_ROWS, tuned and not frozen)


def roles_with_guarantee(
    groups: NDArray[Any],
    fraction: float,
    max_risk: float,
    rng: np.random.Generator,
    *,
    frozen: bool,
    calibrated: bool,
) -> Roles:
    """Set independent rows aside that nothing but the final tests will see."""
    train, held_out = hold_out(groups, 1.0 if frozen else fraction, rng)
    n_rows = len(held_out)
    if not frozen and (calibrated or n_rows * max_risk < AMPLE_ERRORS):
        return Roles(train, train, held_out, cross_fitted=True)
    n_pilot = n_rows // 3 if calibrated else min(n_rows // 10, 4 * math.isqrt(n_rows))
    return Roles(train, *split_off(held_out, n_pilot, rng), cross_fitted=False)
