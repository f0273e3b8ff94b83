"""What the noisy counts of clipped rows say about a mean. All of it is post-processing."""

import numpy as np
from scipy.special import bdtrc

from .._base.types import Floats, Mask
from ._mechanisms import Mechanism

# The chance that noise alone makes one side of a confidence interval infinite.
FALSE_ALARM = 0.01
# The chances that noise alone makes a fit warn of clipped rows: by one count, and by many.
FALSE_WARNING, FALSE_JOINT_WARNING = 0.005, 1e-5
# An interval assumes that clipped rows lie, on average, at most this many widths of the bounds
# away. That covers a Pareto tail of index 1.1, whose mean barely exists.
TAIL_WIDTHS = 10


def shows_clipping(
    clipped: Floats,
    scale: Floats | float,
    mechanism: type[Mechanism],
    false_alarm: float = FALSE_ALARM,
) -> Mask:
    """Say which counts are larger than noise of this scale explains."""
    return clipped > scale * mechanism.half_width(1 - 2 * false_alarm)


def clipped_columns(clipped: Floats, scale: Floats, mechanism: type[Mechanism]) -> Mask:
    """Say which columns to warn of, allowing for the number of counts that were looked at."""
    shown = shows_clipping(clipped, scale, mechanism)
    # Counts that are too small to stand out singly may be too many to be chance.
    if bdtrc(shown.sum() - 1, shown.size, FALSE_ALARM) > FALSE_JOINT_WARNING:
        shown = shows_clipping(clipped, scale, mechanism, FALSE_WARNING / clipped.size)
    return np.asarray(shown.any(axis=0))


def mostly_inside(clipped: Floats, scale: Floats, counts: Floats, found: Mask) -> Mask:
    """Say where the bounds hold over half of the rows.

    ``scale`` is that of the noise on the ``clipped`` counts. A margin of three scales is given in
    favour of bounds that a search found, and against the fallback range.
    """
    return np.maximum(clipped.sum(axis=0), 0) + np.where(found, -3, 3) * scale < counts / 2


def clipping_margins(
    shares: Floats, scale: Floats, mechanism: type[Mechanism], level: float, outlier_share: float
) -> Floats:
    """Return how far clipped rows may move the mean down and up, in widths of the bounds.

    ``shares`` are the noisy shares of rows below and above the bounds, and ``scale`` is that of
    their noise. Rows that the noise may hide are allowed one width from the middle of the bounds.
    A side is finite only if its count rules out ``outlier_share`` of the rows beyond it.
    """
    shown = shows_clipping(shares, scale, mechanism)
    hidden = mechanism.half_width(level) * scale
    # A significant count entered the mean at half a width a row, so its noise widens the far side.
    margins = hidden * (1 + shown[::-1] / 2) + TAIL_WIDTHS * np.maximum(shares, 0)
    one_sided = mechanism.half_width(max(2 * level - 1, 0)) * scale
    return np.where(shown | (shares + one_sided > outlier_share), np.inf, margins)
