"""Evaluate sums of fitted stumps."""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp
from numpy.typing import NDArray
from scipy import sparse

from ..._base.blocks import BLOCK_CELLS
from ..jit import kernel
from ..threads import run_chunks
from .sums import Floats, Indices


class Stumps(NamedTuple):
    """A list of stumps, as arrays. ``outputs`` has shape (n_stumps, 2, n_outputs)."""

    feature: Indices
    threshold: Floats
    missing_right: NDArray[np.bool_]
    outputs: Floats

    def add_to(self, totals: Floats, X: Any, n_jobs: int | None) -> None:
        """Add every stump's output, in order, to the total of each row of an array or CSR."""
        used, position = np.unique(self.feature, return_inverse=True)

        def add_block(start: int, stop: int) -> None:
            block = X[start:stop][:, used].T
            block = block.toarray() if sparse.issparse(block) else block
            _add_outputs(
                np.ascontiguousarray(block, dtype=np.float64),
                position,
                self.threshold,
                self.missing_right,
                self.outputs,
                totals[start:stop],
            )

        run_chunks(add_block, X.shape[0], max(1, BLOCK_CELLS // 4 // len(used)), n_jobs)


@kernel(inline="always")
def _goes_right(value: float, threshold: float, missing_right: bool) -> bool:
    return (value > threshold) | (np.isnan(value) & missing_right)


@kernel()
def _add_outputs(
    columns: Floats,
    feature: Indices,
    threshold: Floats,
    missing_right: NDArray[np.bool_],
    outputs: Floats,
    totals: Floats,
) -> None:
    for t in range(len(feature)):
        values, limit, nan_right = columns[feature[t]], threshold[t], missing_right[t]
        if totals.shape[1] == 1:  # a loop over rows alone, which vectorises
            total, left, right = totals.reshape(-1), outputs[t, 0, 0], outputs[t, 1, 0]
            for i in range(len(values)):
                total[i] += right if _goes_right(values[i], limit, nan_right) else left
        else:
            for i in range(len(values)):
                side = uintp(_goes_right(values[i], limit, nan_right))
                for k in range(totals.shape[1]):
                    totals[i, k] += outputs[t, side, k]
