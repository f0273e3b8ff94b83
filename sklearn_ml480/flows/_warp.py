"""What ``warp=True`` does to a column: move distant clusters together, then apply ``asinh``."""

from typing import NamedTuple

import numpy as np

from .._base.types import Floats
from .._data.compression import piecewise_linear
from ._support import MAX_MAGNITUDE

# Clusters are sought among at most this many quantiles, so that a few outliers are skipped.
MAX_QUANTILES = 64
ROWS_PER_QUANTILE = 3
MIN_CLUSTER_QUANTILES = 4
MAX_STRAY_SHARE = 0.1
# In ranges of a cluster: the room kept on each side for its tails, and the least separation.
MARGIN = 2.0
MIN_SEPARATION = 5.0
# The distance between clusters after the map, where a cluster with its margins has length 1.
PACKED_SEPARATION = 0.2
NO_CLUSTERS = np.empty(0)

# The candidates for asinh: centres as quantile levels, and widths in robust standard deviations.
# The first of each, together, are the closest to linear.
CENTRE_LEVELS = np.array([0.5, 0.0, 0.03, 0.1, 0.25, 0.75, 0.9, 0.97, 1.0])
WIDTHS = 2.0 ** np.arange(3, -5, -1)
# A candidate is skipped if it raises the mean density, over this many windows, by this factor.
N_WINDOWS = 16
MAX_SHARPENING = 1.2
# A width, in ranges of the column, at which asinh is linear to within rounding on any real data.
LINEAR_WIDTH = 1e30


def find_clusters(quantiles: Floats, n_rows: float) -> Floats:
    """Return the start and end of each cluster in turn, or nothing if there are not two.

    The evenly spaced ``quantiles`` are cut at as many of their widest intervals as leaves every
    pair of neighbouring clusters far apart for their size.
    """
    n_points = int(min(MAX_QUANTILES, n_rows / ROWS_PER_QUANTILE))
    if n_points < 2 * MIN_CLUSTER_QUANTILES:
        return NO_CLUSTERS
    points = np.quantile(quantiles, (np.arange(n_points) + 0.5) / n_points, method="nearest")
    widest = np.argsort(-np.diff(points), kind="stable") + 1
    for n_cuts in range(n_points // MIN_CLUSTER_QUANTILES, 0, -1):
        cuts = np.sort([0, *widest[:n_cuts], n_points])
        sizes = np.diff(cuts)
        kept = sizes >= MIN_CLUSTER_QUANTILES
        if kept.sum() < 2 or sizes[~kept].sum() > MAX_STRAY_SHARE * n_points:
            continue
        first, last = points[cuts[:-1][kept]], points[cuts[1:][kept] - 1]
        span = last - first
        if span.all() and (first[1:] - last[:-1] > MIN_SEPARATION * (span[1:] + span[:-1])).all():
            return np.column_stack([first - MARGIN * span, last + MARGIN * span]).ravel()
    return NO_CLUSTERS


class ClusterPacking(NamedTuple):
    """A piecewise linear map that puts tight clusters side by side, where a network resolves them.

    Every cluster gets the same length, and the space between two of them a short one.
    """

    edges: list[Floats]  # For each column, the result of ``find_clusters``.

    def forward(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the packed values, and the log-derivative of each."""
        packed, log_det = u.copy(), np.zeros_like(u)
        for j, edges in enumerate(self.edges):
            if len(edges):
                packed[:, j], slope = piecewise_linear(u[:, j], edges, _packed_edges(len(edges)))
                log_det[:, j] = np.log(slope)
        return packed, log_det

    def inverse(self, packed: Floats) -> Floats:
        u = packed.copy()
        for j, edges in enumerate(self.edges):
            if len(edges):
                u[:, j], _ = piecewise_linear(packed[:, j], _packed_edges(len(edges)), edges)
        return u


def _packed_edges(n_edges: int) -> Floats:
    cluster, is_end = np.divmod(np.arange(n_edges), 2)
    return cluster * (1 + PACKED_SEPARATION) + is_end


class AsinhTransform(NamedTuple):
    """``(asinh((u - centre) / width) - mean) / deviation``, for each column."""

    centre: Floats
    width: Floats
    mean: Floats
    deviation: Floats

    def forward(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the standardised values, and the log-derivative of each."""
        with np.errstate(over="ignore"):
            scaled = ((u - self.centre) / self.width).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        log_det = -0.5 * np.log1p(scaled**2) - np.log(self.width * self.deviation)
        return (np.arcsinh(scaled) - self.mean) / self.deviation, log_det

    def inverse(self, standard: Floats) -> Floats:
        limit = np.arcsinh(MAX_MAGNITUDE)
        transformed = (standard * self.deviation + self.mean).clip(-limit, limit)
        return self.centre + self.width * np.sinh(transformed)


def linear_transform(mean: Floats, scale: Floats) -> AsinhTransform:
    """Return ``(u - mean) / scale``, as an ``asinh`` so wide that it is linear."""
    zeros = np.zeros_like(mean)
    return AsinhTransform(mean, LINEAR_WIDTH * scale, zeros, zeros + 1 / LINEAR_WIDTH)


def fit_asinh(quantiles: Floats, n_rows: float, warp: bool) -> tuple[float, float, float, float]:
    """Return the ``AsinhTransform`` fields that make one column's quantiles most nearly normal.

    This is Johnson's SU family, which runs from the normal to the log-normal, fitted by maximum
    likelihood on a grid. The most nearly linear is kept unless another wins by the BIC's margin.
    Without ``warp``, the only candidate is linear.
    """
    if warp:
        scale = np.subtract(*np.quantile(quantiles, [0.84, 0.16])) / 2 or np.ptp(quantiles)
        centres, widths = np.meshgrid(np.quantile(quantiles, CENTRE_LEVELS), scale * WIDTHS)
        centres, widths = centres.ravel(), widths.ravel()
    else:
        centres, widths = np.array([[quantiles.mean()], [LINEAR_WIDTH * np.ptp(quantiles)]])
    scaled = (quantiles - centres[:, None]) / widths[:, None]
    transformed = np.arcsinh(scaled)
    deviations = transformed.std(axis=1)
    log_likelihood = -np.log(deviations * widths) - 0.5 * np.log1p(scaled**2).mean(axis=1)
    log_likelihood[0] += np.log(n_rows) / n_rows

    # A candidate can also look more normal by compressing one of two clusters to nearly zero
    # width, which only makes the flow's work harder.
    window_ends = np.argsort(quantiles)[:: len(quantiles) // N_WINDOWS]
    windows = np.diff(transformed[:, window_ends]) / deviations[:, None]
    sharpness = (1 / windows[:, (windows > 0).all(axis=0)]).sum(axis=1)
    log_likelihood[sharpness > MAX_SHARPENING * sharpness[0]] = -np.inf
    best = log_likelihood.argmax()
    return centres[best], widths[best], transformed[best].mean(), deviations[best]
