"""Hashes of rows, and a cascade of Bloom filters that recognises a set of them."""

import numpy as np
from numpy.typing import NDArray

from ..._base.seeds import splitmix64
from ..._base.types import Floats, Indices, Mask

Hashes = NDArray[np.uint64]

# A filter has about one false positive in this many rows, so a row that it stops need not be real.
FILTER_ODDS = 16


def cell_hashes(column: Floats, j: int) -> Hashes:
    """Return a hash of the cells' bits, salted with their column."""
    return splitmix64(np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64), j + 1)


def row_hashes(cells: Floats, columns: list[int]) -> Hashes:
    total = np.zeros(len(cells), dtype=np.uint64)
    for j in columns:
        total += cell_hashes(cells[:, j], j)
    return total


def fit_filter(hashes: Hashes, is_exposed: Mask) -> list[NDArray[np.uint8]]:
    """Return a cascade of Bloom filters that stops each exposed row, and none of the common ones.

    The first holds the exposed rows. Each later one holds the false positives of the one before.
    """
    others = np.unique(hashes[~is_exposed])
    held, levels = np.setdiff1d(hashes[is_exposed], others), list[NDArray[np.uint8]]()
    while len(held):
        bits = np.zeros(FILTER_ODDS * len(held), dtype=bool)
        bits[_slots(held, len(levels), len(bits))] = True
        held, others = others[bits[_slots(others, len(levels), len(bits))]], held
        levels.append(np.packbits(bits))
    return levels


def is_stopped(hashes: Hashes, levels: list[NDArray[np.uint8]]) -> Mask:
    stopped, rows = np.zeros(len(hashes), dtype=bool), np.arange(len(hashes))
    for k, level in enumerate(levels):
        bits = np.unpackbits(level).view(bool)
        rows = rows[bits[_slots(hashes[rows], k, len(bits))]]
        stopped[rows] = k % 2 == 0
    return stopped


def _slots(hashes: Hashes, level: int, n_slots: int) -> Indices:
    return (splitmix64(hashes, level + 1) % np.uint64(n_slots)).astype(np.intp)
