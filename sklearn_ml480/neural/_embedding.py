"""The inputs that a network reads from a coded row, each a function of one column.

In order, they are:

- every column's scaled value, which is 0 for a category without an order;
- a *ramp* for each quantile bin of a number, which rises from 0 to 1 across the bin: the
  piecewise-linear encoding, whose weights can bend a column's effect anywhere;
- an indicator for each level of a small category;
- an indicator for each column that may have a gap;
- for each large category, the position of its level in a table of weights, which is looked up.

Ramps and levels are centred. A missing cell gives each of its column's inputs their mean, so the
weights of its indicator hold only what is special about a gap.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices, Mask
from .._data.schema import Feature
from ._scaling import Scaling, stays_sparse

# With more levels than this, a look-up is quicker than a product with indicators.
MAX_INDICATORS = 64
# A large category's vectors have this many numbers in each network.
TABLE_WIDTH = 16
# Adam's epsilon for those vectors, times the batch size. Under the usual tiny one, a level seen
# once would move as far as a frequent one. This exceeds one row's gradient, so steps are in
# proportion to a level's rows, and weight decay shrinks rare levels most.
TABLE_EPSILON = 0.03
# ``TableReader`` pools the rarest labels of a category with more levels than this.
MAX_LEVELS = 2**14
# Quantiles and means are taken over at most this many rows.
SAMPLED_ROWS = 20_000


class Embedding(NamedTuple):
    """Which column each input reads, and how."""

    is_number: Mask  # For each column.
    ramp_columns: Indices
    ramp_starts: Floats  # In scaled units, as are the widths.
    ramp_widths: Floats
    level_columns: Indices
    level_codes: Floats
    means: Floats  # Of the values, the ramps and the levels.
    gap_columns: Indices
    table_columns: Indices
    table_sizes: Indices  # A column's first row in the table is for a gap.

    @property
    def columns(self) -> Indices:
        """The column of each input that is multiplied by weights, and not looked up."""
        values = np.arange(len(self.is_number))
        return np.concatenate([values, self.ramp_columns, self.level_columns, self.gap_columns])

    @property
    def n_embedded(self) -> int:
        """The number of rows of weights beyond those of the values."""
        n_indicators = len(self.level_columns) + len(self.gap_columns)
        return len(self.ramp_columns) + n_indicators + int(self.table_sizes.sum())

    def apply(self, X: Any, scaling: Scaling | None) -> Any:
        """Return the inputs of a block of rows, in float64; as CSR if it is sparse and wide."""
        if stays_sparse(X):
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.data[np.isnan(X.data)] = 0
            return X if scaling is None else scaling.apply(X)
        X = X.toarray() if sparse.issparse(X) else X
        n_columns, is_gap = X.shape[1], np.isnan(X)
        values = (X.astype(np.float64) if scaling is None else scaling.apply(X)) * self.is_number
        if not self.n_embedded:
            return np.where(is_gap, self.means[:n_columns], values)
        ramps = ((values[:, self.ramp_columns] - self.ramp_starts) / self.ramp_widths).clip(0, 1)
        centred = np.hstack([ramps, X[:, self.level_columns] == self.level_codes])
        centred -= self.means[n_columns:]
        if is_gap.any():
            values = np.where(is_gap, self.means[:n_columns], values)
            centred[is_gap[:, np.append(self.ramp_columns, self.level_columns)]] = 0
        codes = np.where(is_gap[:, self.table_columns], -1, X[:, self.table_columns])
        positions = codes + 1 + self.table_sizes.cumsum() - self.table_sizes
        return np.hstack([values, centred, is_gap[:, self.gap_columns], positions])

    def with_gaps(self, columns: Indices) -> "Embedding":
        """Return the embedding with an indicator for the gaps of these columns too, at the end."""
        new = np.setdiff1d(columns, np.append(self.gap_columns, self.table_columns))
        return self._replace(gap_columns=np.append(self.gap_columns, new))


def fit_embedding(
    X: Any, rows: Indices, scaling: Scaling | None, n_levels: Indices, is_number: Mask, n_bins: int
) -> Embedding:
    """Return the embedding of ``X[rows]``. Wide sparse rows get their values alone."""
    embedding = values_only(X.shape[1])
    if stays_sparse(X):
        return embedding
    sample = X[rows[:: -(-len(rows) // SAMPLED_ROWS)]] if n_bins > 1 else X[rows[:0]]
    knots = []
    for block in row_blocks(X.shape[1], sample.shape[0]) if n_bins > 1 else ():
        cells = sample[:, block].toarray() if sparse.issparse(X) else sample[:, block]
        scaled = cells if scaling is None else Scaling(*(p[block] for p in scaling)).apply(cells)
        for values, is_gap in zip(
            scaled.T * is_number[block, None], np.isnan(cells.T), strict=True
        ):
            knots.append(quantile_knots(values[~is_gap], n_bins))
    n_ramps = np.array([len(part[1:]) for part in knots], np.intp)
    n_indicators = np.where(n_levels <= MAX_INDICATORS, n_levels, 0)
    table_columns = np.flatnonzero(n_levels > MAX_INDICATORS)
    embedding = embedding._replace(
        is_number=is_number,
        ramp_columns=np.repeat(np.arange(len(knots)), n_ramps),
        ramp_starts=np.concatenate([[], *(part[:-1] for part in knots)]),
        ramp_widths=np.concatenate([[], *map(np.diff, knots)]),
        level_columns=np.repeat(np.arange(X.shape[1]), n_indicators),
        level_codes=np.concatenate([[], *map(np.arange, n_indicators[n_indicators > 0])]),
        table_columns=table_columns,
        table_sizes=n_levels[table_columns] + 1,
    )
    means = _input_means(embedding, X, rows[:: -(-len(rows) // SAMPLED_ROWS)], scaling)
    return embedding._replace(means=means).with_gaps(columns_with_gaps(X, rows))


def saved_embedding(fields: dict[str, Array] | None, n_columns: int) -> Embedding:
    """Return the embedding with these fields. A format 2 model has none."""
    return Embedding(**fields) if fields else values_only(n_columns)


def has_order(features: list[Feature] | None, n_columns: int) -> Mask:
    """Return which columns are numbers, times or ordered categories."""
    if features is None:
        return np.ones(n_columns, bool)
    return np.array([feature.ordered or not feature.n_levels for feature in features])


def values_only(n_columns: int) -> Embedding:
    """Return the embedding that has no input but each column's value."""
    none, empty = np.empty(0, np.intp), np.empty(0)
    is_number, means = np.ones(n_columns, bool), np.zeros(n_columns)
    return Embedding(is_number, none, empty, empty, none, empty, means, none, none, none)


def quantile_knots(values: Array, n_bins: int) -> Floats:
    """Return the edges of at most ``n_bins`` bins with equal counts, or none for only one bin.

    No value counts for more than one bin, so that zeros or a placeholder in most of the rows
    leave the other values their share of the bins.
    """
    distinct, counts = np.unique(values.astype(np.float32), return_counts=True)
    if len(distinct) < 3:
        return np.empty(0)
    if len(distinct) > n_bins + 1:
        largest = np.sort(counts)[::-1][:n_bins]
        # The count of a bin, if the k commonest values take one each and the rest share the others.
        shares = (counts.sum() - largest.cumsum() + largest) / np.arange(n_bins, 0, -1)
        below = np.minimum(counts, shares.min()).cumsum()
        edges = below.searchsorted(np.linspace(0, below[-1], n_bins + 1))
        distinct = distinct[np.unique(edges.clip(max=len(distinct) - 1))]
    return distinct.astype(np.float64)


def columns_with_gaps(X: Any, rows: Indices) -> Indices:
    """Return the columns in which one of these rows has a gap, unless they stay sparse."""
    has_gap = np.zeros(X.shape[1], bool)
    for block in () if stays_sparse(X) else row_blocks(len(rows), X.shape[1]):
        cells = X[rows[block]]
        has_gap |= np.isnan(cells.toarray() if sparse.issparse(X) else cells).any(axis=0)
    return np.flatnonzero(has_gap)


def _input_means(embedding: Embedding, X: Any, rows: Indices, scaling: Scaling | None) -> Floats:
    """Return the mean of each value, ramp and level, over the rows that have no gap there."""
    columns = embedding.columns
    uncentred = embedding._replace(means=np.zeros(len(columns)))
    sums, counts = np.zeros(len(columns)), np.zeros(X.shape[1])
    for block in row_blocks(len(rows), len(columns)):
        cells = X[rows[block]].toarray() if sparse.issparse(X) else X[rows[block]]
        sums += uncentred.apply(cells, scaling)[:, : len(columns)].sum(axis=0)
        counts += (~np.isnan(cells)).sum(axis=0)
    return sums / np.maximum(counts[columns], 1)
