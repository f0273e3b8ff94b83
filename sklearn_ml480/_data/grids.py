"""Grids and point masses in a column, and the cells over which to dequantise them.

Counts, codes, indicators and rounded measurements lie on a grid. A density could gain without limit
by placing a spike on each repeated value, so while fitting, each is spread evenly over a cell.
"""

from typing import NamedTuple

import numpy as np

from .._base.types import Array, Floats, Mask
from .placeholders import MAX_PLACEHOLDERS, placeholder_range
from .statistics import ROUNDING_ULPS, distinct_values, equal_up_to_rounding, weighted_quantile

# The cell of a constant that is not a whole number, as a share of it.
CONSTANT_CELL = 1e-3
# A point mass is a repeated value with at least this share of the rows. Only the heaviest count.
MIN_POINT_MASS = 0.005
MAX_POINT_MASSES = 16
# A network can resolve single cells of a grid whose rows lie within about this many steps.
COARSE_GRID_STEPS = 100
# Numbers with more decimals than this are taken to be continuous.
MAX_DECIMALS = 8
# Fewer values could share a coarser grid by chance.
MIN_GRID_VALUES = 12


def decimal_places(values: Floats, epsilon: float) -> int | None:
    """Return the decimals that values of a given precision were recorded to, if there are any."""
    size = np.abs(values).max()
    for places in range(MAX_DECIMALS + 1):
        if size >= 2**53 / 10**places:
            break
        # A continuous column fails on its first few values, so those are tried first.
        cleaned = (without_rounding_noise(part, places, epsilon) for part in (values[-9:], values))
        if all((part == part.round(places)).all() for part in cleaned) and (
            not size or values.round(places).any()
        ):
            return places
    return None


def without_rounding_noise(values: Floats, places: int, epsilon: float) -> Floats:
    """Round the values that miss a decimal only as sums and products of decimals do."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded, step = values.round(places), 10.0**-places
        noise = np.clip(ROUNDING_ULPS * epsilon * np.abs(values), 1e-8 * step, step / 50)
        return np.where(np.abs(values - rounded) <= noise, rounded, values)


def off_grid_values(values: Floats, counts: Array, epsilon: float) -> Mask:
    """Mark the few common values that lie off the grid which a column's other values are on.

    They are placeholders, caps and filled gaps, such as 99,999 among amounts rounded to 100. Those
    recur, so the rarer half of the distinct ``values`` shows the grid.
    """
    rare, none = values[counts <= np.median(counts)], np.zeros(len(values), dtype=bool)
    if len(rare) < MIN_GRID_VALUES or (places := decimal_places(rare, epsilon)) is None:
        return none
    ticks = np.rint(rare * 10**places).astype(np.int64)
    nearest = np.rint(values * 10**places)
    is_off = without_rounding_noise(values, places, epsilon) != values.round(places)
    is_off |= (nearest - ticks[0]) % max(1, np.gcd.reduce(ticks - ticks[0])) != 0
    return is_off if is_off.sum() <= MAX_PLACEHOLDERS else none


def constant_cell(value: float) -> float:
    """Return the width of a constant column's cell, outside which a new value is unlikely."""
    return 1.0 if equal_up_to_rounding(value, np.round(value)) else CONSTANT_CELL * abs(value)


def grid_step(column: Array, weight: Floats) -> float:
    """Return the step of the grid that a column lies on, or 0 if it is continuous or constant.

    A column of whole numbers, or one whose values mostly repeat, is on a grid of its median gap.
    """
    values = distinct_values(column)
    if len(values) < 2:
        return 0.0
    observed = column == column
    codes = np.searchsorted(values, column[observed], side="right") - 1
    repeated = (np.bincount(codes) > 1) | (np.bincount(codes, weight[observed]) >= 2)
    # Every large enough float is whole, which says nothing about a grid.
    whole = (values == values.round()).all() and values[-1] - values[0] < 2**32
    if not (whole or repeated.mean() >= 0.5):
        return 0.0
    return float(np.quantile(np.diff(values), 0.5, method="lower"))


class Cells(NamedTuple):
    """The width over which each value of one column is dequantised."""

    step: float  # The width for any value but a point mass. It is 0 for a continuous column.
    point_masses: Floats
    point_mass_widths: Floats
    n_values: int

    def width(self, values: Floats) -> Floats:
        width = np.full(len(values), self.step)
        for mass, mass_width in zip(self.point_masses, self.point_mass_widths, strict=True):
            width[values == mass] = mass_width
        return width


def has_placeholder(column: Floats, weight: Floats) -> bool:
    """Return whether some placeholder holds as many rows as a point mass."""
    values, codes = np.unique(column, return_inverse=True)
    heavy = values[np.bincount(codes, weight) >= MIN_POINT_MASS * weight.sum()]
    low, high = placeholder_range(np.append(column, heavy))  # a heavy row counts as repeated
    return bool(((heavy < low) | (high < heavy)).any())


def find_cells(column: Floats, weight: Floats, values: Floats, step: float) -> Cells:
    """Return the cells of one column, given its ``distinct_values`` and its ``grid_step``.

    On a grid, every value gets the step. A point mass (a cap, a run of zeros) gets its share of the
    rows times half the median distance to the others, which holds its density near that of its
    column. On a coarse grid it keeps the step, so that zero-inflated counts keep their zeros.
    """
    if len(values) == 1:
        return Cells(constant_cell(values[0]), np.empty(0), np.empty(0), 1)
    codes = np.searchsorted(values, column, side="right") - 1
    n_rows = np.bincount(codes)
    mass = np.bincount(codes, weight)
    share = mass / mass.sum()
    repeated = (n_rows > 1) | (mass >= 2) | (share > min(0.5, 5 * np.median(share)))
    heavy = np.flatnonzero(repeated & (share >= MIN_POINT_MASS))
    heavy = heavy[np.argsort(-share[heavy], kind="stable")[:MAX_POINT_MASSES]]
    widths = np.empty(len(heavy))
    for k, position in enumerate(heavy):
        distance = np.abs(values - values[position])
        others = np.arange(len(values)) != position
        median_distance = weighted_quantile(distance[others], share[others], 0.5)
        is_coarse = median_distance <= COARSE_GRID_STEPS * step
        widths[k] = step if is_coarse else share[position] * median_distance / 2
    cell = np.zeros(len(values))
    cell[heavy] = widths
    # Values that differ only by rounding share one point mass.
    wider = np.flatnonzero(cell[codes] > step)
    masses, first = np.unique(column[wider], return_index=True)
    return Cells(step, masses, cell[codes[wider[first]]], len(values))
