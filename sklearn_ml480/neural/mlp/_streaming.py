"""Scales for a stream of batches, whose first rows may not be typical of the rest.

The inputs' scaling goes through three phases:

1. Pooling. The first rows are kept, and the scaling is fitted to all of them at each batch.
2. Settling. A batch that lies well outside a scale replaces it, and the centers are running means.
3. Settled. Only a column that has never varied can still get a scale, as under ``warm_start``.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ..._base.blocks import row_blocks
from ..._base.types import Array, Floats, Indices, Mask
from ..._data.placeholders import no_limits
from ..._data.statistics import equal_up_to_rounding
from ..._data.weights import canonical_rows
from .._scaling import Scaling, fit_scaling, stays_sparse

# The pooled rows, as the data, indices and indptr of a CSR array: plain arrays can be saved.
Pool = tuple[Array, Array, Array]

# Fewer rows than this cannot tell a placeholder from ordinary values.
POOLED_ROWS = 128
# Settling ends once the stream before a batch is this many times as long as the batch.
SETTLING_BATCHES = 4
# A batch has *outgrown* a scale if its root mean square is this many times the expected one.
MAX_RMS_RATIO = 2.0
# In a column that is mostly zeros, a stream clips nothing within this many widths.
UNCLIPPED_WIDTHS = 1000
# The median of fewer targets is too easily an outlier.
MIN_ROWS_TO_WIDEN = 8


def stream_scaling(
    X: Any, rows: Indices, earlier: Scaling | None, pool: Pool | None, n_seen: int, settling: bool
) -> tuple[Scaling, Pool | None]:
    """Return the scaling after the batch ``X[rows]``, and the pool while there still is one."""
    if earlier is not None and pool is None:
        if settling:
            scaling = revise_scaling(X, rows, earlier, n_seen)
        else:
            scaling = fit_scaling(X, rows, earlier)
    elif len(rows) >= POOLED_ROWS:
        scaling, pool = fit_scaling(X, rows), None
    else:
        pooled = _append_to_pool(pool, X[rows])
        scaling = fit_scaling(pooled, canonical_rows(pooled, None, np.ones(pooled.shape[0])).rows)
        is_full = n_seen + len(rows) >= POOLED_ROWS
        pool = None if is_full else (pooled.data, pooled.indices, pooled.indptr)
    return _with_wide_limits(scaling, earlier), pool


def revise_scaling(X: Any, rows: Indices, earlier: Scaling, n_seen: int) -> Scaling:
    """Return the scaling of ``n_seen`` rows, revised by the batch ``X[rows]``.

    A column that the batch has outgrown is fitted anew, and the others' centers move towards the
    batch's. This changes the network's predictions, so it is only for the first batches.
    """
    unclipped = Scaling(*earlier[:3], *no_limits(X.shape[1]))
    blocks = row_blocks(len(rows), X.nnz // X.shape[0] if stays_sparse(X) else X.shape[1])
    squares = sum((unclipped.apply(X[rows[block]]) ** 2).sum(axis=0) for block in blocks)
    is_outgrown = (earlier.gain == 0) | (squares > MAX_RMS_RATIO**2 * len(rows))
    new = fit_scaling(X, rows)
    step = (new.gain > 0) * settling_step(len(rows), n_seen)
    center = earlier.center + step * (new.center - earlier.center)
    earlier = earlier._replace(center=center.clip(earlier.low, earlier.high))
    revised = Scaling(*np.where(is_outgrown & (new.gain > 0), new, earlier))
    # A batch of sorted rows is narrower than the stream, so a width never shrinks.
    revised = revised._replace(width=np.maximum(revised.width, earlier.width * (earlier.gain > 0)))
    return fit_scaling(X, rows, revised)


def settling_step(n_rows: int, n_seen: int) -> float:
    """Return a batch's share of a running mean. It counts double, so an odd start fades quickly."""
    return 2 * n_rows / (n_seen + 2 * n_rows)


def revise_target_scaling(
    earlier: tuple[Floats, Floats], batch: tuple[Floats, Floats], settling: bool
) -> tuple[Floats, Floats, Mask]:
    """Return each target's center and scale, and whether the batch's have replaced the earlier.

    They do if the batch has outgrown them, while settling or if the target had never varied.
    """
    (old_center, old_scale), (center, scale) = earlier, batch
    # A target that has been one value, and now is another, has the moments of that pair.
    is_pair = (old_scale == 0) & (scale == 0) & ~equal_up_to_rounding(old_center, center)
    scale = np.where(is_pair, np.abs(center - old_center) / 2, scale)
    center = np.where(is_pair, (center + old_center) / 2, center)
    distance = np.hypot(scale, center - old_center)  # The batch's RMS about the old center.
    distance[equal_up_to_rounding(old_center, old_center + distance)] = 0
    is_replaced = (distance > MAX_RMS_RATIO * old_scale) & ((old_scale == 0) | settling)
    new_scale = np.where(scale > 0, np.maximum(scale, old_scale), distance)
    return (
        np.where(is_replaced & (scale > 0), center, old_center),
        np.where(is_replaced, new_scale, old_scale),
        is_replaced,
    )


def widening_factors(y: Floats, center: Floats, scale: Floats) -> Floats:
    """Return the factor by which most of these targets lie far beyond their scale, or else 1."""
    factors = np.ones_like(scale)
    if len(y) < MIN_ROWS_TO_WIDEN:
        return factors
    # The median, so that one outlier cannot coarsen the scale for good.
    typical = np.median(np.abs(y - center), axis=0)
    is_outgrown = (typical > MAX_RMS_RATIO**2 * scale) & (scale > 0)
    return np.divide(typical, scale, out=factors, where=is_outgrown)


def _append_to_pool(pool: Pool | None, batch: Any) -> sparse.csr_array:
    batch = sparse.csr_array(batch.astype(np.result_type(batch.dtype, np.float32)))
    if pool is None:
        return batch
    earlier = sparse.csr_array(pool, (len(pool[2]) - 1, batch.shape[1]))
    return sparse.vstack([earlier, batch], format="csr")


def _with_wide_limits(scaling: Scaling, earlier: Scaling | None) -> Scaling:
    """Widen sparse columns' new limits: a gap among a batch's few values may be in a real tail."""
    reach = UNCLIPPED_WIDTHS * scaling.width * (scaling.center == 0)
    low = np.minimum(scaling.low, scaling.center - reach)
    high = np.maximum(scaling.high, scaling.center + reach)
    if earlier is not None:
        low = np.where(scaling.low == earlier.low, earlier.low, low)
        high = np.where(scaling.high == earlier.high, earlier.high, high)
    return scaling._replace(low=low, high=high)
