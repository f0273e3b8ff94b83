"""The weights of one plain network in the user's own units, as scikit-learn's are.

Training always works on scaled columns and targets. Where that scaling is linear, a finished fit
folds it into the first and the last layer, and a fit that continues takes it out again.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ..._base.blocks import row_blocks
from ..._base.types import Array, Floats, Indices, Mask
from .._scaling import Scaling

# A column whose values all lie within this many widths of its center has no tail to compress.
LIGHT_TAIL = 8
# Multiplying both the width and the gain by this keeps asinh within its linear range.
LINEARIZING_FACTOR = 2.0**40


def can_fold(center: Floats, scale: Floats, dtype: Any) -> bool:
    """Tell whether offsets and scales fold into weights of this dtype, keeping most digits."""
    limits = np.finfo(dtype)
    largest = float(limits.max) ** 0.25
    is_held = (np.abs(center) * float(limits.eps) ** 0.25 <= scale) & (scale <= largest)
    return bool(((is_held & (scale >= 1 / largest)) | (scale == 0)).all())


def can_be_linear(scaling: Scaling, X: Any, rows: Indices, dtype: Any) -> bool:
    """Tell whether no column of ``X[rows]`` has a placeholder, a heavy tail or a huge offset."""
    width = scaling.width * (scaling.gain > 0)
    if np.isfinite([scaling.low, scaling.high]).any() or not can_fold(scaling.center, width, dtype):
        return False
    for block in row_blocks(len(rows), X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]):
        cells = X[rows[block]]
        if sparse.issparse(X):
            extremes = cells.nanmin(axis=0), cells.nanmax(axis=0)
            ends = np.array([end.toarray().ravel() for end in extremes])
        else:
            ends = np.array([np.fmin.reduce(cells), np.fmax.reduce(cells)])
        if ((np.abs(ends - scaling.center) > LIGHT_TAIL * width) & (width > 0)).any():
            return False
    return True


def linearized(scaling: Scaling, columns: Mask) -> Scaling:
    """Return the scaling that is linear in these columns, with the same slope at the center."""
    factor = np.where(columns & (scaling.gain > 0), LINEARIZING_FACTOR, 1)
    low, high = np.full((2, len(factor)), [[-np.inf], [np.inf]])
    return Scaling(scaling.center, factor * scaling.width, factor * scaling.gain, low, high)


def fold_inputs(W: Array, b: Array, scaling: Scaling) -> tuple[Floats, Floats]:
    """Return the layer that does to raw columns what this one does to linearly scaled ones."""
    W = (scaling.gain / scaling.width)[:, None] * W
    return W, b - scaling.center @ W


def unfold_inputs(W: Array, b: Array, scaling: Scaling) -> tuple[Floats, Floats]:
    """Undo ``fold_inputs``."""
    return unit_sizes(scaling)[:, None] * W, b + scaling.center @ W


def unit_sizes(scaling: Scaling) -> Floats:
    """Return the size of one scaled unit in each column's own, or 0 if it is ignored."""
    return np.divide(
        scaling.width, scaling.gain, np.zeros(len(scaling.gain)), where=scaling.gain > 0
    )


def fold_targets(
    W: Array, b: Array, center: Floats, scale: Floats, is_log: bool
) -> tuple[Floats, Floats]:
    """Return the last layer that predicts ``center + scale * output``."""
    return (W, b + np.log(scale)) if is_log else (W * scale, b * scale + center)


def unfold_targets(
    W: Array, b: Array, center: Floats, scale: Floats, is_log: bool
) -> tuple[Floats, Floats]:
    """Undo ``fold_targets``."""
    scale = np.where(scale > 0, scale, 1)
    return (W, b - np.log(scale)) if is_log else (W / scale, (b - center) / scale)
