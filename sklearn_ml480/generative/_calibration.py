"""Monotone corrections that give each column of a model's draws the data's own distribution.

They are measured once, on a large pool of draws, and then apply to each new draw on its own.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ._table import Rows, Table

Calibration = dict[str, NDArray[np.float64]]

GRID = np.linspace(-4, 4, 161)
BALANCING_STEPS = 15


def calibrate(table: Table, scores: NDArray[Any], logits: NDArray[Any]) -> Calibration:
    """Return the quantiles of the normal scores, and shifts that balance the noisy logits."""
    shifts = np.zeros(logits.shape[1])
    for shares, part in zip(table.shares, table.groups, strict=True):
        own, wanted = np.ascontiguousarray(logits[:, part]), shares * len(logits)
        for _ in range(BALANCING_STEPS):
            counts = np.bincount((own + shifts[part]).argmax(axis=1), minlength=len(shares))
            shifts[part] += np.log((wanted + 0.5) / (counts + 0.5))
    quantiles = np.quantile(scores, ndtr(GRID), axis=0).T
    flags = table.choose(logits + shifts)[:, len(table.categorical) :]
    for k, missing in zip(table.gappy, flags.T, strict=True):
        if not missing.all():
            quantiles[k] = np.quantile(scores[missing == 0, k], ndtr(GRID))
    return {"grid": GRID.copy(), "quantiles": quantiles, "shifts": shifts}


def decode(
    table: Table, calibration: Calibration, scores: NDArray[Any], logits: NDArray[Any]
) -> Rows:
    """Return the rows that a model's normal scores and noisy logits stand for."""
    levels = np.empty(scores.shape)
    for k, quantiles in enumerate(calibration["quantiles"]):
        levels[:, k] = ndtr(np.interp(scores[:, k], quantiles, calibration["grid"]))
    return table.from_levels(levels, table.choose(logits + calibration["shifts"]))
