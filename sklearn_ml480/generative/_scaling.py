"""The fixed, column-by-column map between the user's units and those of a density network."""

from typing import NamedTuple

import numpy as np

from .._base.types import Array, Floats, Mask
from .._data.compression import NO_KNOTS, OutlierCompression, outlier_knots
from .._data.grids import constant_cell, grid_step
from .._data.statistics import distinct_values
from .._data.weights import WeightedRows

# Beyond this, squares overflow. The density there is zero in floating point anyway.
FARTHEST = 1e100
# The standard deviation of a value spread evenly over a cell of width 1.
UNIFORM_DEVIATION = 12**-0.5


class ColumnScaling(NamedTuple):
    """For each column, how to compress its far outliers, and then how to standardise it."""

    centre: Floats
    scale: Floats
    cell: Floats  # the step of its grid in deviations, or 0 without a grid
    is_constant: Mask
    knots: list[Floats]

    def standardise(self, X: Array) -> Floats:
        compressed, _ = OutlierCompression(self.knots).forward(X)
        with np.errstate(over="ignore"):
            return ((compressed - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)

    def dequantise(self, X: Array, rng: np.random.Generator) -> Floats:
        """Return standardised rows, each value moved at random within its cell of the grid."""
        Z = self.standardise(X)
        return Z + self.cell * rng.uniform(-0.5, 0.5, Z.shape) if self.cell.any() else Z

    def restore(self, Z: Floats) -> Floats:
        return OutlierCompression(self.knots).inverse(
            self.centre + self.scale * Z * ~self.is_constant
        )

    @property
    def log_n_cells(self) -> float:
        """The log of roughly how many different rows the grids allow. Infinite without a grid."""
        with np.errstate(divide="ignore"):
            return float(np.log(12**0.5 / self.cell).sum())

    def log_determinant(self, X: Array) -> Floats:
        """Return what each row's log-density gains on going back to the user's units.

        A constant column has no density, so it is measured in cells: its value has probability 1.
        """
        units = np.where(self.is_constant, UNIFORM_DEVIATION, self.scale)
        return OutlierCompression(self.knots).forward(X)[1] - np.log(units).sum()


def fit_scaling(X: Array, rows: WeightedRows) -> ColumnScaling:
    *numbers, knots = zip(*(_column_scaling(x[rows.rows], rows.weight) for x in X.T), strict=True)
    centre, scale, cell, is_constant = map(np.array, numbers)
    return ColumnScaling(centre, scale, cell, is_constant, list(knots))


def unscaled(n_columns: int) -> ColumnScaling:
    zeros = np.zeros(n_columns)
    return ColumnScaling(zeros, zeros + 1, zeros, zeros > 0, [NO_KNOTS] * n_columns)


def _column_scaling(given: Array, weight: Floats) -> tuple[float, float, float, bool, Floats]:
    """Return one column's fields. The deviation includes the spread over a cell of the grid."""
    column = given.astype(np.float64)
    if len(distinct_values(given)) == 1:
        scale = constant_cell(column[0]) * UNIFORM_DEVIATION
        return column[0], scale, 1 / UNIFORM_DEVIATION, True, NO_KNOTS
    knots = outlier_knots(column)
    column = OutlierCompression([knots]).forward(column[:, None])[0][:, 0]
    least, span = column.min(), np.ptp(column)
    unit, step = (column - least) / span, grid_step(given, weight) / span
    mean = np.average(unit, weights=weight)
    deviation = np.sqrt(np.average((unit - mean) ** 2, weights=weight) + step**2 / 12)
    return least + span * mean, span * deviation, step / deviation, False, knots
