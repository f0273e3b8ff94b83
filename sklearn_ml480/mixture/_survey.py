"""A first look at the rows: their scales, and a small sample that stands for them."""

import functools
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ._covariance import automatic_floor
from ._gaussians import DiagonalGaussians
from ._lanes import Floats
from ._rows import Chunk, Rows
from ._statistics import Statistics

T = TypeVar("T")

SAMPLE_ROWS = 4096
SCALE_LIMIT = 1e100


class Survey:
    """Each column's mean and deviation over its observed cells, and what follows from them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.means, self.deviations = _column_moments(rows)
        self._samples: dict[int, Rows] = {}
        sample = self.sample(SAMPLE_ROWS)
        self.floor = automatic_floor(sample.X[sample.index].astype(np.float64), self.deviations)
        self.units = np.where(self.deviations > 0, self.deviations, 1.0)

    def sample(self, size: int) -> Rows:
        """Return about ``size`` rows, weighted to stand for all of them.

        Half of a row's chance follows its weight and half its squared distance from the mean, so
        a small, distant cluster is not missed. Rows are taken at even steps, not at random.
        """
        rows = self.rows
        if len(rows) <= size:
            return rows
        if size not in self._samples:
            chance = self._chance
            steps = (np.arange(size) + 0.5) / size * chance.sum()
            picked, copies = np.unique(chance.cumsum().searchsorted(steps), return_counts=True)
            weight = copies * rows.share[picked] / chance[picked]
            X = rows.X[rows.index[picked]].astype(np.float64, order="C")
            self._samples = {size: Rows(X, np.arange(len(X)), weight, rows.n_jobs)}
        return self._samples[size]

    @functools.cached_property
    def _chance(self) -> Floats:
        units = np.where(self.deviations > 0, self.deviations, 1.0)[:, None]

        def distances(chunk: Chunk) -> Floats:
            z = (chunk.tiles - self.means[:, None]) / units
            if chunk.incomplete:
                z[np.isnan(z)] = 0
            return np.einsum("tjl,tjl->tl", z, z).ravel()[: len(chunk.rows)]

        chance = np.concatenate(list(self.rows.map(distances, 1)))
        chance /= (chance @ self.rows.share) or 1.0
        chance += 1
        chance *= self.rows.share
        return chance


def _column_moments(rows: Rows) -> tuple[Floats, Floats]:
    low, high = _column_ranges(rows)
    if np.isnan(low).any():
        raise ValueError(
            f"Columns {np.flatnonzero(np.isnan(low)).tolist()} of X have no observed value in "
            "any row of positive weight. Drop them."
        )
    extreme = (np.maximum(-low, high) > SCALE_LIMIT) | (
        (low < high) & (high < low + 1 / SCALE_LIMIT)
    )
    if extreme.any():
        raise ValueError(
            f"Columns {np.flatnonzero(extreme).tolist()} of X have values beyond {SCALE_LIMIT:g} "
            f"or a range below {1 / SCALE_LIMIT:g}, too extreme for covariances in float64. "
            "Rescale them."
        )
    observed = _total(rows, _observed_share) if rows.incomplete else 1.0
    means = low + _total(rows, functools.partial(_moments_about, low)).first[0] / observed
    squares = _total(rows, functools.partial(_moments_about, means)).second[0]
    return means, np.sqrt(squares / observed)


def _column_ranges(rows: Rows) -> tuple[Floats, Floats]:
    def ends(chunk: Chunk) -> tuple[Floats, Floats]:
        return np.fmin.reduce(chunk.tiles), np.fmax.reduce(chunk.tiles)

    lows, highs = zip(*rows.map(ends, 1), strict=True)
    return np.fmin.reduce(lows, axis=(0, 2)), np.fmax.reduce(highs, axis=(0, 2))


def _total(rows: Rows, work: Callable[[Chunk], T]) -> T:
    return functools.reduce(operator.add, rows.map(work, 1))


def _observed_share(chunk: Chunk) -> Floats:
    return np.einsum("tjl,tl->j", ~np.isnan(chunk.tiles), chunk.weight)


def _moments_about(centre: Floats, chunk: Chunk) -> Statistics:
    """Return the moments of the observed cells: a point mass at the centre fills the others."""
    centres = centre[None]
    point = DiagonalGaussians(np.ones(1), centres, np.zeros_like(centres), np.ones_like(centres))
    return Statistics(centres, *point.moments(chunk, chunk.weight[:, None], centres))
