"""What a fit measures before EM begins: the columns' scales and grids, and a weighted sample.

A column's *levels* are its distinct values in the sample.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Floats
from .._data.partitions import Block
from .._data.statistics import (
    ColumnSummary,
    distinct_values_by_column,
    local_scales,
    merge_summaries,
)
from .._data.weights import canonical_rows
from .._kernels.gaussian.tiles import column_summary, diagonal_log_joint
from .._kernels.simd.lanes import WIDTH, aligned
from ._point_masses import PointMasses, find_point_masses
from ._rows import AnyRows, ArrayRows, Chunk, DaskRows, partition_rows

# Starts, scales and point masses are found on a sample of about this many rows.
SAMPLE_ROWS = 4096
# Squares and products of values within this limit stay finite in float64.
SCALE_LIMIT = 1e100


class DataProfile:
    """Statistics of each column over its observed cells, and samples that stand for the rows."""

    def __init__(self, rows: AnyRows) -> None:
        self.rows: Any = rows
        # Equal rows of a Dask table count separately, unless a sample has gathered them all.
        self.n_distinct = len(rows)
        self.means, self.deviations = _column_moments(rows)
        self._samples: dict[int, ArrayRows] = {}
        sample = self.sample(SAMPLE_ROWS)
        X = sample.X[sample.index].astype(np.float64, copy=False)
        self.levels = distinct_values_by_column(X)
        self.n_levels = np.array(list(map(len, self.levels)))
        n_observed = np.sum(~np.isnan(X), axis=0)
        self.has_ties = self.n_levels < n_observed
        self.scales, gaps = local_scales(self.levels, self.deviations)
        # Values that repeat lie on a grid. Its step is the smallest gap, and not the median one as
        # in ``_data.grids``, since one cluster of counts can be far denser than the rest.
        n_cells = n_observed * max(1, rows.total_weight / len(sample))
        self.steps = np.where(2 * self.n_levels <= n_cells, gaps, 0.0)
        # What to standardise by. Divided by its deviation, a rare indicator would dominate k-means.
        self.units = np.maximum(self.deviations, self.scales)

    @functools.cached_property
    def point_masses(self) -> PointMasses:
        """The categorical variables, and the values that many rows share."""
        sample = self.sample(SAMPLE_ROWS)
        X = sample.X[sample.index].astype(np.float64, order="F")
        has_labels = sample.indicators is not None
        return find_point_masses(X, sample.share, self.levels, self.deviations, has_labels)

    def sample(self, size: int) -> ArrayRows:
        """Return about ``size`` rows, weighted to stand for all of them.

        This is importance sampling. Half of a row's probability follows its weight and half its
        squared distance from the mean, so a small, distant cluster is not missed. The draw is
        systematic, not random. Up to twice ``size``, all rows are returned.
        """
        if size in self._samples:
            return self._samples[size]
        if self.n_distinct > 2 * size:
            sample = self._draw(size)
        else:
            sample = self._whole()
            self.n_distinct = len(sample)
        self._samples = {key: kept for key, kept in self._samples.items() if key == SAMPLE_ROWS}
        self._samples[size] = sample
        return sample

    def _whole(self) -> ArrayRows:
        return self.rows

    def _draw(self, size: int) -> ArrayRows:
        steps = (np.arange(size) + 0.5) / size * self._probability.sum()
        X, weight, indicators = _systematic_sample(self.rows, self._probability, steps)
        return ArrayRows(X, np.arange(len(X)), weight, self.rows.n_jobs, indicators=indicators)

    @functools.cached_property
    def _probability(self) -> Floats:
        probability = _squared_distances(self.rows, self.means, self.deviations)
        probability /= (probability @ self.rows.share) or 1.0
        probability += 1
        probability *= self.rows.share
        return probability


class ColumnMoments(NamedTuple):
    """What a worker needs of the profile. Sending the profile would send the whole Dask graph."""

    total_weight: float
    means: Floats
    deviations: Floats


class DaskProfile(DataProfile):
    """Draws the same kind of sample, each partition giving its own part of it."""

    def _draw(self, size: int) -> ArrayRows:
        totals = self._partition_totals
        mean_square = totals[:, 1].sum() or 1.0
        probability = functools.partial(_block_probability, self._moments, mean_square)
        ends = np.cumsum(totals @ [1, 1 / mean_square])
        steps = (np.arange(size) + 0.5) / size * ends[-1]
        groups = np.split(steps, steps.searchsorted(ends[:-1]))
        local = [group - start for group, start in zip(groups, np.r_[0, ends[:-1]], strict=True)]
        return self._gathered(
            self.rows.table.map(
                lambda block, own: _systematic_sample(*probability(block), own)[:2], local
            )
        )

    def _whole(self) -> ArrayRows:
        return self._gathered(self.rows.table.map(lambda block: (block.X, block.weight)))

    def _gathered(self, parts: list[Any]) -> ArrayRows:
        X, weight = map(np.concatenate, zip(*filter(None, parts), strict=True))
        return ArrayRows(X, *canonical_rows(X, weight=weight), self.rows.n_jobs)

    @functools.cached_property
    def _partition_totals(self) -> Floats:
        """Each partition's share of the weight, and its part of the mean squared distance."""
        parts = self.rows.table.map(functools.partial(_block_totals, self._moments))
        return np.array([part or (0, 0) for part in parts])

    @property
    def _moments(self) -> ColumnMoments:
        return ColumnMoments(self.rows.total_weight, self.means, self.deviations)


def profile_of(rows: AnyRows) -> DataProfile:
    """Return the profile that suits the rows."""
    return DaskProfile(rows) if isinstance(rows, DaskRows) else DataProfile(rows)


def standardise(rows: ArrayRows, dtype: Any) -> tuple[ArrayRows, Floats, Floats]:
    """Return the rows with the columns of their float64 table standardised in place.

    The columns' means and deviations follow. ``dtype`` is that of the user's table.
    """
    means, deviations = _column_moments(rows, dtype)
    rows.X -= means
    rows.X /= np.where(deviations > 0, deviations, np.inf)
    weight = rows.share * rows.total_weight
    return rows.part(rows.index, weight), means, deviations


def units_of(deviations: Floats) -> Floats:
    """Return the deviations, with one for a constant column."""
    return np.where(deviations > 0, deviations, 1.0)


def _squared_distances(rows: ArrayRows, means: Floats, deviations: Floats) -> Floats:
    """Return each row's squared distance from the means, in standard deviations."""
    factors, zeros = 1 / units_of(deviations)[None], np.zeros((1, len(means)))

    def work(chunk: Chunk) -> Floats:
        log_density = aligned(len(chunk.tiles), 1, WIDTH)  # with no normalising constant
        diagonal_log_joint(chunk.tiles, means[None], factors, zeros, zeros[0], log_density)
        return -2 * chunk.by_row(log_density)[:, 0]

    return np.concatenate(list(rows.map(work, 1)))


def _systematic_sample(
    rows: ArrayRows, probability: Floats, steps: Floats
) -> tuple[Floats, Floats, Any]:
    """Return the rows at ``steps`` along the cumulative probability, with weights and labels."""
    found = np.minimum(probability.cumsum().searchsorted(steps), len(probability) - 1)
    picked, copies = np.unique(found, return_counts=True)
    X = rows.X[rows.index[picked]].astype(np.float64, order="C")
    return (
        X,
        copies * rows.share[picked] / probability[picked],
        rows.indicators_of(rows.index[picked]),
    )


def _block_totals(moments: ColumnMoments, block: Block) -> tuple[Any, Any]:
    rows = partition_rows(moments.total_weight, block)
    squares = _squared_distances(rows, moments.means, moments.deviations)
    return rows.share.sum(), squares @ rows.share


def _block_probability(
    moments: ColumnMoments, mean_square: float, block: Block
) -> tuple[ArrayRows, Floats]:
    rows = partition_rows(moments.total_weight, block)
    squares = _squared_distances(rows, moments.means, moments.deviations)
    return rows, (squares / mean_square + 1) * rows.share


def _column_moments(rows: AnyRows, dtype: Any = np.float64) -> tuple[Floats, Floats]:
    """Return means and deviations. A column that varies only by rounding is constant."""
    summary = rows.reduce(_summarise, 1, combine=merge_summaries)
    low, high, mass = summary[:3]
    if not mass.all():
        raise ValueError(
            f"Columns {np.flatnonzero(mass == 0).tolist()} of X have no observed value in "
            "any row of positive weight. Drop them."
        )
    too_large = np.maximum(-low, high) > SCALE_LIMIT
    extreme = too_large | ((low < high) & (high < low + 1 / SCALE_LIMIT))
    if extreme.any():
        raise ValueError(
            f"Columns {np.flatnonzero(extreme).tolist()} of X have values beyond {SCALE_LIMIT:g} "
            f"or a range below {1 / SCALE_LIMIT:g}, too extreme for covariances in float64. "
            "Rescale them."
        )
    return summary.moments(dtype)


def _summarise(chunk: Chunk) -> ColumnSummary:
    summary = np.empty((5, chunk.tiles.shape[1]))
    column_summary(chunk.tiles, chunk.weight, summary)
    return ColumnSummary(*summary)
