"""Move a column's far outliers and placeholders closer to its other values, invertibly.

One cell of 1e7, or -999 for "unknown", would otherwise set the column's scale, and leave the other
rows too close together for a network to tell apart. The map is piecewise linear: the identity on
the inliers, and of slope 1 around each outlier.
"""

from typing import NamedTuple

import numpy as np

from .._base.types import Floats
from .outliers import inlier_range
from .statistics import distinct_values

# A stretch with no values is compressed if it is this many times the range of the values before
# it. A heavy tail seldom has such a gap.
MIN_STRETCH = 3.0
# Three linear pieces replace the stretch. Each has this length, as a share of the same range.
PIECE_LENGTH = 0.25
NO_KNOTS = np.empty((2, 0))


def outlier_knots(column: Floats) -> Floats:
    """Return the map's knots and their images, as two rows, which are empty if no value is far."""
    low, high = inlier_range(column)
    if np.isinf([low, high]).all():
        return NO_KNOTS
    values = distinct_values(column)
    inliers = values[(low <= values) & (values <= high)]
    above = _upper_knots(inliers, values[values > high])
    below = -_upper_knots(-inliers[::-1], -values[values < low][::-1])[:, ::-1]
    knots = np.hstack([below, [inliers[[0, -1]]] * 2, above])
    return knots if knots.shape[1] > 2 and (np.diff(knots) > 0).all() else NO_KNOTS


def _upper_knots(inliers: Floats, outliers: Floats) -> Floats:
    values = np.append(inliers[-1], outliers)
    stretches, spans = np.diff(values), values[:-1] - inliers[0]
    detached = np.flatnonzero(stretches > MIN_STRETCH * spans)
    if not len(detached):
        return NO_KNOTS
    span = spans[detached[0]]
    wide = detached[0] + np.flatnonzero(stretches[detached[0] :] > MIN_STRETCH * span)
    starts, ends = values[wide], values[wide + 1]
    # Each stretch keeps a margin on either side. Many stretches share the length of one.
    length = max(PIECE_LENGTH * span, np.median(np.diff(inliers)))
    pieces = np.full((len(wide), 3), length / len(wide))
    pieces[0, 0] *= len(wide)
    inner = np.maximum(pieces[:, 0], np.spacing(np.abs(starts)))
    outer = np.maximum(pieces[:, 2], np.spacing(np.abs(ends)))
    knots = np.column_stack([starts + inner, ends - outer, ends])
    pieces[1:, 0] += starts[1:] - ends[:-1]
    return np.array([knots.ravel(), starts[0] + pieces.cumsum()])


class OutlierCompression(NamedTuple):
    """For each column, the result of ``outlier_knots``."""

    knots: list[Floats]

    def forward(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the rows with their outliers moved in, and the log-determinant of each."""
        compressed, log_determinant = X, np.zeros(len(X))
        for j, knots in enumerate(self.knots):
            if knots.size:
                compressed = X.astype(np.float64) if compressed is X else compressed
                compressed[:, j], slope = piecewise_linear(compressed[:, j], *knots)
                log_determinant += np.log(slope)
        return compressed, log_determinant

    def inverse(self, compressed: Floats) -> Floats:
        return OutlierCompression([knots[::-1] for knots in self.knots]).forward(compressed)[0]


def piecewise_linear(x: Floats, knots: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """Interpolate, continuing the first and last pieces outwards. Also return the slope."""
    piece = np.searchsorted(knots[1:-1], x)
    slope = (np.diff(heights) / np.diff(knots))[piece]
    with np.errstate(over="ignore"):
        return heights[piece] + slope * (x - knots[piece]), slope
