"""The fixed, column-by-column map between the user's units and those of a density network."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.weights import WeightedRows

Floats = NDArray[np.float64]

# Beyond this, squares overflow. The density there is zero in floating point anyway.
FARTHEST = 1e100


class Scaling(NamedTuple):
    """Each column's centre and deviation, and its grid's step in deviations (0 without a grid)."""

    centre: Floats
    scale: Floats
    cell: Floats

    def standardise(self, X: NDArray[Any]) -> Floats:
        with np.errstate(over="ignore"):
            return ((X - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)

    def dequantise(self, X: NDArray[Any], rng: np.random.Generator) -> Floats:
        """Return standardised rows, each value moved at random within its cell of the grid."""
        Z = self.standardise(X)
        return Z + self.cell * rng.uniform(-0.5, 0.5, Z.shape) if self.cell.any() else Z

    def restore(self, Z: Floats) -> Floats:
        return self.centre + self.scale * Z

    @property
    def log_n_cells(self) -> float:
        """The log of roughly how many different rows the grids allow. Infinite without a grid."""
        with np.errstate(divide="ignore"):
            return float(np.log(12**0.5 / self.cell).sum())

    @property
    def log_volume(self) -> float:
        """What a log-density loses on going back to the user's units."""
        return float(np.log(self.scale).sum())


def fit_scaling(X: NDArray[Any], rows: WeightedRows) -> Scaling:
    columns = [_measure(column[rows.rows].astype(np.float64), rows.weight) for column in X.T]
    return Scaling(*np.array(columns).T.copy())


def unscaled(n_columns: int) -> Scaling:
    return Scaling(np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns))


def _measure(column: Floats, weight: Floats) -> tuple[float, float, float]:
    """A column of whole numbers, or of values that mostly repeat, is on a grid of its median gap.

    Without spreading them over that grid, the likelihood of such values has no maximum.
    """
    values, codes = np.unique(column, return_inverse=True)
    if len(values) == 1:
        return values[0], 12**-0.5, 12**0.5
    span, mass = values[-1] - values[0], np.bincount(codes, weight)
    unit = (values - values[0]) / span
    whole = (values == values.round()).all() and span < 2**32
    repeats = np.mean((np.bincount(codes) > 1) | (mass >= 2)) >= 0.5
    step = np.quantile(np.diff(unit), 0.5, method="lower") if whole or repeats else 0.0
    mean = np.average(unit, weights=mass)
    deviation = np.sqrt(np.average((unit - mean) ** 2, weights=mass) + step**2 / 12)
    return values[0] + span * mean, span * deviation, step / deviation
