"""Keep an automatic length of training to minutes on a wide table.

Work is counted and not timed, so that a fit is the same on every machine. Its unit is a *cell*:
one value of a network's widest layer for one row, taken forwards and backwards.
"""

import warnings

from sklearn.exceptions import ConvergenceWarning

# About ten minutes of one core.
MAX_CELLS = 1.5e10
# A large matrix product does this many multiply-adds in the time of one cell.
PRODUCTS_PER_CELL = 2500


def affordable_length(
    wanted: int, cells_each: float, *, least: int, device_type: str, label: str, stacklevel: int
) -> int:
    """Return what ``max_iter="auto"`` stands for, and warn if that is less than ``wanted``.

    Only a CPU's work is bounded. ``stacklevel`` counts from the caller.
    """
    length = max(least, int(MAX_CELLS / cells_each))
    if length >= wanted or device_type != "cpu":
        return wanted
    warnings.warn(
        f"On a table this large, {label} takes max_iter='auto' as {length} to save time, and "
        f"may stop short of its best fit. Set max_iter={wanted} to train in full, or reduce the "
        "columns first.",
        ConvergenceWarning,
        stacklevel=stacklevel + 1,
    )
    return length
