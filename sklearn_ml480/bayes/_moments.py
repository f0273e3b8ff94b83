"""Centred second moments, gathered block by block, so that batches equal one pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MEMORY_LIMIT = 2**29
CACHED_CELLS = 2**15


class RunningMean:
    """A weighted mean, held as an offset from the first row so that no digit is lost to it."""

    def __init__(self, count: float, origin: Floats, shift: Floats) -> None:
        self.count, self.origin, self.shift = count, origin, shift

    @classmethod
    def starting_at(cls, tables: list[NDArray[Any]], weight: Floats) -> "RunningMean":
        first = np.hstack([table[weight.argmax()] for table in tables], dtype=np.float64)
        return cls(0.0, first, np.zeros_like(first))

    def deviations(self, tables: list[NDArray[Any]], weight: Floats) -> Iterator[Floats]:
        """Take in the tables' rows, side by side, and yield blocks D with ``sum(D'D)`` the rise
        in the scatter matrix. Each block's last row accounts for the move of the mean.
        """
        width = len(self.origin)
        size = max(CACHED_CELLS // width, 4 * width)
        for start in range(0, len(weight), size):
            share = weight[start : start + size]
            if not (added := share.sum()):
                continue
            block = np.empty((len(share) + 1, width), order="F")
            rows = block[:-1]
            np.concatenate([table[start : start + size] for table in tables], axis=1, out=rows)
            rows -= self.origin
            center = share @ rows / added
            rows -= center
            if (share != 1).any():
                rows *= np.sqrt(share)[:, None]
            total = self.count + added
            block[-1] = np.sqrt(self.count * added / total) * (center - self.shift)
            self.count, self.shift = total, self.shift + added / total * (center - self.shift)
            yield block


def refuse_overflow(moments: Floats) -> None:
    if not (np.abs(moments) < 1e300).all():
        raise ValueError("The squares of the data overflow. Rescale it.")
