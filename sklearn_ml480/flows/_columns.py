"""The fixed, column-by-column part of a flow, computed in float64 on the user's own units.

In turn, it compresses far outliers, removes bounds, packs distant clusters, and applies a
standardised ``asinh``. While fitting, repeated values are first dequantised: each is moved to a
random place in its *cell*, the interval of numbers that would have been rounded to it. The
``BoundaryCells`` are something else: narrow strips beside the bounds. A cell that is not
continuous is NaN here: it stays NaN, and adds nothing to a log-determinant.
"""

from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Floats, Mask
from .._data.compression import NO_KNOTS, OutlierCompression, outlier_knots
from .._data.grids import Cells, find_cells, grid_step, has_placeholder
from .._data.statistics import distinct_values, weighted_quantile
from .._data.weights import WeightedRows
from ._boundary import BoundaryCells, fit_power_law
from ._support import MAX_MAGNITUDE, TINY, Support, fit_support, to_float64
from ._warp import (
    NO_CLUSTERS,
    AsinhTransform,
    ClusterPacking,
    find_clusters,
    fit_asinh,
    linear_transform,
)

# Fits use this many quantiles of a column, or of its rows nearest a bound, whatever its length.
N_QUANTILES = 1024
N_BOUNDARY_QUANTILES = 64
# A column is in a linear relation if the others leave this share of its deviation or less.
MAX_RELATION_RESIDUAL = 0.05
# The least gain, in nats a row, for which such a column is left linear, with its lighter tails.
MIN_RELATION_GAIN = 0.3


class ColumnTransform(NamedTuple):
    """The whole column-by-column map. Arrays of two rows are for the lower and the upper side."""

    outliers: OutlierCompression
    support: Support
    clusters: ClusterPacking
    asinh: AsinhTransform
    boundary: BoundaryCells
    # The least and the greatest value seen, and the share of each one's cell within the bounds.
    extremes: Floats
    kept_shares: Floats
    # The width of a constant column's cell, and 0 for any other column.
    constant_cells: Floats

    def forward(self, X: Array) -> tuple[Floats, Floats]:
        """Return the standardised rows and the log-determinant of each."""
        X, log_det_outliers = self.outliers.forward(self.support.to_float64(X))
        u, log_det_support = self.support.forward(X - self.support.origin + self.support.inset(X))
        standard, log_det = self.standardise(u)
        return standard, log_det_outliers + (log_det_support + log_det).sum(1, where=~np.isnan(X))

    def central_log_dets(self) -> Floats:
        """Return each column's log-derivative at its centre: about minus the log of its unit."""
        u = self.clusters.inverse(self.asinh.inverse(np.zeros((1, len(self.constant_cells)))))
        offset = self.support.inverse(u) - self.support.origin
        return (self.support.forward(offset)[1] + self.standardise(u)[1])[0]

    def inverse(self, standard: Floats) -> Floats:
        X = self.support.inverse(self.clusters.inverse(self.asinh.inverse(standard)))
        return np.where(self.constant_cells > 0, self.extremes[0], self.outliers.inverse(X))

    def dequantise(self, X: Array, cells: list[Cells], rng: np.random.Generator) -> Floats:
        """Move each value to a random place in its cell, and return it on the unbounded line."""
        X, _ = self.outliers.forward(self.support.to_float64(X))
        width = np.column_stack([c.width(values) for c, values in zip(cells, X.T, strict=True)])
        return self.support.forward(self.support.dequantise(X, width, rng.random(X.shape)))[0]

    def standardise(self, u: Floats) -> tuple[Floats, Floats]:
        """Apply the last two steps to unbounded values. Also return each value's log-derivative."""
        packed, log_det_clusters = self.clusters.forward(u)
        standard, log_det_asinh = self.asinh.forward(packed)
        return standard, log_det_clusters + log_det_asinh

    def log_cell_factors(self, X: Floats) -> Floats:
        """Return what makes the score of a repeated value its probability over its cell's width.

        A bound that cuts a cell raises the density in the rest of it. A constant column has no
        density, so its value scores its probability.
        """
        is_constant = self.constant_cells > 0
        total = ~np.isnan(X[:, is_constant]) @ np.log(self.constant_cells[is_constant])
        for side, j in np.argwhere(self.kept_shares < 1):
            total += np.log(self.kept_shares[side, j]) * (X[:, j] == self.extremes[side, j])
        return total

    def to_arrays(self) -> dict[str, Any]:
        """Return the flat form that a model stores. Its keys are the fields of the parts."""
        arrays = self._asdict()
        for name in ("outliers", "support", "clusters", "asinh"):
            arrays |= arrays.pop(name)._asdict()
        _, arrays["edge_widths"], arrays["edge_powers"] = arrays.pop("boundary")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "ColumnTransform":
        support = Support(*(arrays[name] for name in Support._fields))
        return cls(
            OutlierCompression(arrays["knots"]),
            support,
            ClusterPacking(arrays["edges"]),
            AsinhTransform(*(arrays[name] for name in AsinhTransform._fields)),
            BoundaryCells(
                np.array([support.low, support.high]), arrays["edge_widths"], arrays["edge_powers"]
            ),
            *(arrays[name] for name in ("extremes", "kept_shares", "constant_cells")),
        )


def fit_columns(
    X: Array,
    rows: WeightedRows,
    *,
    warp: bool,
    bounds: Floats | None = None,
    compress_outliers: bool = True,
    continuous: Mask | None = None,
) -> tuple[ColumnTransform, list[Cells]]:
    """Fit the transform and the dequantisation cells. ``bounds`` has shape (2, n_columns).

    A column is fitted to its ``continuous`` cells or, if it has none, to its atoms.
    """
    if bounds is None:
        bounds = np.tile([[-np.inf], [np.inf]], X.shape[1])
    fitted = []
    for j, x in enumerate(X.T):
        column, weight = x[rows.rows], rows.weight
        _check_range(to_float64(column, *bounds[:, j]), bounds[:, j], j)
        if continuous is not None:
            used = continuous[rows.rows, j]
            used = used if used.any() else ~np.isnan(column)
            if not used.any():
                raise ValueError(f"Column {j} of X has values only in rows of no weight. Drop it.")
            column, weight = column[used], weight[used]
        fitted.append(_fit_column(column, weight, bounds[:, j], j, warp, compress_outliers))
    parts, cells = zip(*fitted, strict=True)
    arrays: dict[str, Any] = {name: [part[name] for part in parts] for name in parts[0]}
    for name in arrays.keys() - {"knots", "edges"}:  # These two differ in length between columns.
        arrays[name] = np.stack(arrays[name], axis=-1)
    return ColumnTransform.from_arrays(arrays), list(cells)


def _fit_column(
    given: Array, weight: Floats, bounds: Floats, position: int, warp: bool, compress_outliers: bool
) -> tuple[dict[str, Any], Cells]:
    """Return one column's part of each stored array, and its cells."""
    column = to_float64(given, *bounds)
    values = to_float64(distinct_values(given).astype(given.dtype), *bounds)
    extremes = np.array([column.min(), column.max()])

    # asinh already shrinks single outliers, and scores new ones better than compression does.
    may_compress = compress_outliers and np.isinf(bounds).all()
    compresses = may_compress and (not warp or has_placeholder(column, weight))
    knots = outlier_knots(column) if compresses else NO_KNOTS
    compression = OutlierCompression([knots])
    column, values = (compression.forward(x[:, None])[0][:, 0] for x in (column, values))
    cells = find_cells(column, weight, values, grid_step(given, weight))

    order = np.argsort(column, kind="stable")
    column, weight = column[order], weight[order]
    quantiles = weighted_quantile(column, weight, _midpoints(N_QUANTILES))
    support = fit_support(column, quantiles, cells, bounds, position)
    boundary_widths, boundary_powers = _fit_boundary(column, weight, values, cells, support)

    u, _ = support.forward(_dequantise_evenly(quantiles, cells, support))
    n_rows = max(len(column), weight.sum(), 2)
    edges = find_clusters(u[:, 0], n_rows) if warp else NO_CLUSTERS
    asinh = fit_asinh(ClusterPacking([edges]).forward(u)[0][:, 0], n_rows, warp)
    return {
        **{name: field[..., 0] for name, field in support._asdict().items()},
        **dict(zip(AsinhTransform._fields, asinh, strict=True)),
        "knots": knots,
        "edges": edges,
        "edge_widths": boundary_widths,
        "edge_powers": boundary_powers,
        "extremes": extremes,
        "kept_shares": _kept_shares(column[[0, -1]], cells, *bounds),
        "constant_cells": cells.step * (cells.n_values == 1),
    }, cells


def _check_range(column: Floats, bounds: Floats, position: int) -> None:
    (low, high), least, most = bounds, np.fmin.reduce(column), np.fmax.reduce(column)
    if least < low or most > high:
        raise ValueError(
            f"Column {position} of X runs from {least} to {most}, "
            f"outside its bounds ({low}, {high})."
        )
    if max(-least, most) > MAX_MAGNITUDE:
        raise ValueError(f"Column {position} of X has values beyond {MAX_MAGNITUDE:g}. Rescale it.")


def _fit_boundary(
    column: Floats, weight: Floats, values: Floats, cells: Cells, support: Support
) -> tuple[Floats, Floats]:
    """Return the widths and the powers of one column's two ``BoundaryCells``."""
    bounds, widths, powers = np.r_[support.low, support.high], np.zeros(2), np.ones(2)
    # The usual choice for Hill's estimate: as the rows grow, both its bias and its noise vanish.
    n_nearest = np.sqrt(len(column))
    for side in np.flatnonzero(np.isfinite(bounds) & (len(values) > 1)):
        levels = np.abs(side - _midpoints(N_BOUNDARY_QUANTILES) / n_nearest)
        offsets = _dequantise_evenly(weighted_quantile(column, weight, levels), cells, support)
        distances = np.abs(offsets[:, 0] - (bounds[side] - support.origin)).clip(TINY, None)
        width, powers[side] = fit_power_law(distances, n_nearest)
        # A cell must not blend the values of an evenly spaced grid, or reach the other cell.
        is_even = np.diff(values).min() > cells.step / 2 > 0
        widths[side] = min(width, cells.step / 8 if is_even else np.inf, np.ptp(bounds) / 2)
    return widths, powers


def _dequantise_evenly(values: Floats, cells: Cells, support: Support) -> Floats:
    """Fill each cell evenly, by multiples of the golden ratio and with no random draw."""
    uniform = ((np.arange(len(values)) + 1) * (np.sqrt(5) - 1) / 2) % 1
    return support.dequantise(values[:, None], cells.width(values)[:, None], uniform[:, None])


def _midpoints(n_levels: int) -> Floats:
    return (np.arange(n_levels) + 0.5) / n_levels


def _kept_shares(extremes: Floats, cells: Cells, low: float, high: float) -> Floats:
    """Return the share of each extreme value's cell that lies within the bounds."""
    width = cells.width(extremes)
    kept = np.minimum(width / 2, extremes - low) + np.minimum(width / 2, high - extremes)
    shares = np.divide(kept, width, out=np.ones(2), where=width > 0)
    return shares if extremes[0] < extremes[1] else np.array([shares[0], 1.0])


def keep_linear_relations(
    columns: ColumnTransform, cells: list[Cells], X: Array, weight: Floats, rng: np.random.Generator
) -> ColumnTransform:
    """Undo the warp of columns in a tight linear relation, such as parts and their total.

    Warping would curve a relation that whitening otherwise captures exactly. It is undone only if
    a normal then fits the rows ``X`` clearly better.
    """
    # Mostly discrete columns are replaced by noise, so that enough complete rows remain.
    is_discrete = np.isnan(X).mean(axis=0) > 0.5
    whole = ~np.isnan(X[:, ~is_discrete]).any(axis=1)
    if whole.sum() < 4 * X.shape[1]:
        return columns
    share = weight[whole] / weight[whole].sum()
    u = columns.dequantise(X[whole], cells, rng)
    u[:, is_discrete] = rng.standard_normal((len(u), is_discrete.sum()))
    span, mean = np.ptp(u, axis=0), share @ u
    if not span.all():
        return columns
    linear = linear_transform(mean, span * np.sqrt(share @ ((u - mean) / span) ** 2))

    def covariance(standard: Floats) -> Floats:
        centred = standard - share @ standard
        return (centred.T * share) @ centred + 1e-6 * np.eye(len(mean))

    def normal_log_likelihood(candidate: ColumnTransform) -> float:
        standard, log_det = candidate.standardise(u)
        return share @ log_det.sum(axis=1) - np.linalg.slogdet(covariance(standard))[1] / 2

    residual_deviation = np.linalg.inv(covariance(linear.forward(u)[0])).diagonal() ** -0.5
    related = residual_deviation < MAX_RELATION_RESIDUAL
    edges = [NO_CLUSTERS if related[j] else kept for j, kept in enumerate(columns.clusters.edges)]
    asinh = AsinhTransform(*np.where(related, linear, columns.asinh))
    unwarped = columns._replace(clusters=ClusterPacking(edges), asinh=asinh)
    gain = normal_log_likelihood(unwarped) - normal_log_likelihood(columns)
    return unwarped if gain > MIN_RELATION_GAIN * related.sum() else columns
