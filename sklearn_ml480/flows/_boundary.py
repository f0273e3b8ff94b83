"""The density right beside a bound, where no training row says what it is.

The flow sees the logarithm of the distance ``d`` to the bound, so any excess in its far tail is
multiplied by ``1 / d``. Within a narrow cell at the bound, it therefore supplies only the mass.
That is spread by a power law, ``P(distance < d) = (d / width)^power``, which is flat for power 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from .._base.types import Floats, Mask
from ._support import TINY

# The points of a cell over which the flow's density is averaged.
N_NODES = 8
# The density is flat unless the nearest rows reject that by this many standard errors.
STANDARD_ERRORS = 3.0
# A steeper law would let one new outlier ruin a score.
MIN_POWER, MAX_POWER = 0.02, 4.0


def fit_power_law(distances: Floats, n_rows: float) -> tuple[float, float]:
    """Return a cell's width and power, from evenly spaced quantiles of the nearest ``n_rows``.

    The power is Hill's estimate. A flat cell holds a quarter of these rows, and any other none.
    """
    inverse_power = np.log(distances.max() / distances).mean()
    power = 1 / np.clip(inverse_power, 1 / MAX_POWER, 1 / MIN_POWER)
    if inverse_power and abs(np.log(inverse_power)) < STANDARD_ERRORS / np.sqrt(n_rows):
        return float(np.quantile(distances, 0.25)), 1.0
    return distances.min() / 2, power


class BoundaryCells(NamedTuple):
    """Each field has a row for the lower bounds and one for the upper. Width 0 means no cell.

    A value's *level* is the share of its cell's mass that lies between it and the bound.
    """

    bounds: Floats
    widths: Floats
    powers: Floats

    def log_density(self, flow_log_density: Callable[..., Floats], X: Floats) -> Floats:
        """Return the log-density of X, given ``flow_log_density(rows, their positions in X)``.

        Each row in a cell is averaged over evenly spaced shifts, modulo 1, of its level there.
        Such shifts keep the total mass.
        """
        inside, log_levels = self._locate(X)
        near = np.flatnonzero(inside.any(axis=(0, 2)))
        result = flow_log_density(X, np.arange(len(X)))
        if not len(near):
            return result
        X, inside, log_levels = X[near], inside[:, near], log_levels[:, near]
        strides = 2 * np.arange(X.shape[1]) + 1  # so that two columns do not move in step
        terms = []
        for node in range(N_NODES):
            levels = (np.exp(log_levels) + node * strides / N_NODES) % 1
            levels = levels.clip(0.25 / N_NODES, None)
            log_ratio = (1 - 1 / self.powers[:, None]) * (log_levels - np.log(levels))
            moved = self._place(X, inside, levels)
            terms.append(flow_log_density(moved, near) + log_ratio.sum(axis=(0, 2), where=inside))
        result[near] = logsumexp(terms, axis=0) - np.log(N_NODES)
        return result

    def redraw(self, X: Floats, rng: np.random.Generator) -> Floats:
        """Return draws of the flow, with those in a cell moved to follow its law."""
        if not self.widths.any():
            return X
        return self._place(X, self._locate(X)[0], rng.random(X.shape))

    def to_inner_end(self, X: Floats) -> Floats:
        """Return rows with each value in a cell moved to the cell's inner end."""
        return self._place(X, self._locate(X)[0], np.ones(1))

    def signs(self, X: Floats) -> Floats:
        """Return 1 for a value in a lower cell, -1 in an upper one, and 0 elsewhere."""
        return np.subtract(*self._locate(X)[0], dtype=np.float64)

    def to_normal(self, X: Floats, Z_end: Floats) -> Floats:
        """Return the normal scores of X, from a triangular map's for ``to_inner_end(X)``."""
        sign, log_level = self.signs(X), self._locate(X)[1].sum(axis=0)
        return np.where(sign, sign * ndtri_exp(log_ndtr(sign * Z_end) + log_level), Z_end)

    def from_normal(self, Z: Floats, Z_end: Floats, X: Floats, sign: Floats) -> Floats:
        """Invert ``to_normal`` for the values that ``sign`` marks, and take the others from X."""
        levels = np.exp(np.minimum(log_ndtr(sign * Z) - log_ndtr(sign * Z_end), 0))
        return self._place(X, np.array([sign > 0, sign < 0]), levels)

    def _locate(self, X: Floats) -> tuple[Mask, Floats]:
        """Return which values lie in each side's cell, and the log of their level there."""
        distance = np.abs(X - self.bounds[:, None])
        inside = distance < self.widths[:, None]
        share = np.divide(distance, self.widths[:, None], out=np.ones_like(distance), where=inside)
        return inside, self.powers[:, None] * np.log(share.clip(TINY, None))

    def _place(self, X: Floats, inside: Mask, levels: Floats) -> Floats:
        below, above = self.widths[:, None] * levels ** (1 / self.powers[:, None])
        low, high = self.bounds
        return np.where(inside[0], low + below, np.where(inside[1], high - above, X))
