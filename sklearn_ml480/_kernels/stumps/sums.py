"""The inner loops of the searches: histograms of the rows' statistics.

Every kernel that adds to ``sums`` computes ``np.add.at(sums, slot_of_row, channels * scale)`` for
each column, for one layout of the channels. Indices are unsigned wherever it matters, which
spares numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numba import uintp
from numpy.typing import NDArray

from ..._base.types import Array, Floats, Indices
from ..jit import kernel
from ..simd.lanes import add_four

# Codes are stored this many columns at a time, so that a tile's sums stay in the fastest cache.
TILE = 8

# Reference counts, and the wrappers through which Python calls a kernel, take much of the time to
# compile. A plain kernel allocates nothing, and an inner one is called only by other kernels.
plain_kernel = kernel(_nrt=False, no_cfunc_wrapper=True)
inner_kernel = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)


class RowStatistics(NamedTuple):
    """A vector of ``n_channels`` numbers for each row, stored without its zeros.

    Row i holds ``prefix[i]`` in its first channels, plus ``value[i]`` in ``channel[i]``.
    ``prefix`` has no columns, or from two to half of ``n_channels``.
    """

    prefix: Floats
    value: Floats
    channel: NDArray[np.uint32]
    n_channels: int

    def take(self, rows: Indices) -> "RowStatistics":
        """Return a copy of some rows."""
        prefix, value, channel, n_channels = self
        return RowStatistics(prefix.take(rows, 0), value[rows], channel[rows], n_channels)

    def sum_by(self, group: Array, n_groups: int) -> Floats:
        """Return the sums over the rows of each group."""
        sums = np.zeros((n_groups, self.n_channels))
        _add_groups(group, self.prefix, self.value, self.channel, sums)
        return sums


class Tiles(NamedTuple):
    """A dense table's codes."""

    codes: NDArray[np.uint8]  # of shape (n_tiles, n_rows, TILE)
    first_slot: NDArray[np.uintp]  # of shape (n_tiles, TILE)


class Entries(NamedTuple):
    """The slots of a sparse table's stored entries, in compressed-row form."""

    indptr: Indices
    slots: NDArray[np.uint32]
    zero_slot: Indices  # by column


@plain_kernel
def _add_groups(group: Array, prefix: Floats, value: Floats, channel: Array, sums: Floats) -> None:
    for i in range(len(value)):
        sums[uintp(group[i]), channel[i]] += value[i]
    if prefix.shape[1]:
        for i in range(len(value)):
            target = uintp(group[i])
            for k in range(prefix.shape[1]):
                sums[target, k] += prefix[i, k]


@plain_kernel
def add_tile_values(
    tiles: NDArray[np.uint8],
    first_slot: NDArray[np.uintp],
    rows: Indices,
    value: Floats,
    channel: NDArray[np.uint32],
    scale: Floats,
    sums: Floats,
) -> None:
    """Add each row's one value to its bin in every column of the tiles, padding included."""
    flat = sums.reshape(-1)
    stride = uintp(sums.shape[1])
    for t in range(len(tiles)):
        codes = tiles[t].reshape(-1)
        s = first_slot[t]
        # A tuple stays in registers, where an array would be read again after every store.
        starts = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])
        for r in range(len(rows)):
            i = uintp(rows[r])
            c = uintp(channel[i])
            amount = value[i] * scale[c]
            for j in range(TILE):
                flat[(starts[j] + codes[i * uintp(TILE) + uintp(j)]) * stride + c] += amount


@kernel()
def add_tile_prefixes(
    tiles: NDArray[np.uint8],
    first_slot: NDArray[np.uintp],
    n_columns: int,
    rows: Indices,
    prefix: Floats,
    scale: Floats,
    sums: Floats,
) -> None:
    """Add each row's prefix channels to its bin in the first ``n_columns`` of the tiles.

    They are added four at a time, padded with zeros, so a slot must have room for the padding.
    """
    amount = np.zeros((prefix.shape[1] + 3) // 4 * 4)
    for t in range(len(tiles)):
        codes, s, width = tiles[t].reshape(-1), first_slot[t], n_columns - t * TILE
        starts = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])
        for r in range(len(rows)):
            i = uintp(rows[r])
            for k in range(prefix.shape[1]):
                amount[k] = prefix[i, k] * scale[k]
            for block in range(len(amount) // 4):
                k = 4 * block
                four = amount[k], amount[k + 1], amount[k + 2], amount[k + 3]
                for j in range(TILE):
                    if j < width:
                        add_four(sums, (starts[j] + codes[i * uintp(TILE) + uintp(j)], k), four)


@plain_kernel
def add_stored_entries(
    indptr: Indices,
    slots: NDArray[np.uint32],
    rows: Indices,
    prefix: Floats,
    value: Floats,
    channel: NDArray[np.uint32],
    scale: Floats,
    sums: Floats,
) -> None:
    """Add each row to the bins of its stored entries, given in compressed-row form."""
    for i in rows:
        c = channel[i]
        amount = value[i] * scale[c]
        for entry in range(indptr[i], indptr[i + 1]):
            slot = slots[entry]
            sums[slot, c] += amount
            for k in range(prefix.shape[1]):
                sums[slot, k] += prefix[i, k] * scale[k]


@plain_kernel
def fill_zero_bins(offsets: Indices, zero_slot: Indices, total: Floats, sums: Floats) -> None:
    """Give the bin that holds zero whatever each column lacks of the total."""
    for j in range(len(zero_slot)):
        for c in range(len(total)):
            rest = total[c]
            for slot in range(offsets[j], offsets[j + 1]):
                rest -= sums[uintp(slot), c]
            sums[zero_slot[j], c] += rest


@plain_kernel
def add_tile_rows(
    tiles: Tiles, n_columns: int, rows: Array, fours: Floats, sums: Floats, start: int, stop: int
) -> None:
    """Add each row's four channels to its bin in every column of some tiles."""
    for t in range(start, stop):
        codes, s, width = tiles.codes[t], tiles.first_slot[t], n_columns - t * TILE
        starts = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])
        for r in range(len(rows)):
            i = uintp(rows[r])
            four = fours[i, 0], fours[i, 1], fours[i, 2], fours[i, 3]
            for j in range(TILE):
                if j < width:
                    add_four(sums, (starts[j] + codes[i, j],), four)


@inner_kernel
def add_stored_rows(
    entries: Entries, offsets: Indices, rows: Array, fours: Floats, sums: Floats
) -> None:
    """Add each row's four channels to its bin in every sparse column."""
    total = uintp(len(sums) - 1)  # a spare slot
    for i in rows:
        four = fours[i, 0], fours[i, 1], fours[i, 2], fours[i, 3]
        add_four(sums, (total,), four)
        for entry in range(entries.indptr[i], entries.indptr[i + 1]):
            add_four(sums, (entries.slots[uintp(entry)],), four)
    fill_zero_bins(offsets, entries.zero_slot, sums[total], sums)
