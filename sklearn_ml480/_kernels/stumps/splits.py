"""Find a tree node's best split from its histogram.

A histogram has four sums for each slot: of the rows' weights H, of their weighted targets G, of
their copies, and of ones. A split's *score* is the sum of G^2 / (H + l2) over its two sides, which
is the fall in the penalised squared error when each side gets its best constant.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64, uintp

from ..._base.types import Array, Floats, Indices
from .search import TIE, chance_gain
from .sums import inner_kernel

WEIGHT, TARGET, COPIES, ROWS = range(4)


class Layout(NamedTuple):
    """What the search knows of the binned columns."""

    offsets: Indices
    low: Floats
    high: Floats
    varying: Indices  # the columns that can be split
    is_unordered: Array  # by column
    direction: Array  # by column: 1 or -1 if the tree must rise or fall with it, else 0


class Limits(NamedTuple):
    """What restrains a tree. Every field is a number."""

    max_depth: int
    max_leaves: int  # 0 for no limit
    min_copies: float
    l2: float
    n_features: int  # the columns drawn for each node
    n_cuts: int  # the cuts drawn for each column, or 0 for all
    min_split_copies: float = 2.0
    # These three are per unit of the root's weight.
    min_weight: float = 0.0  # of a leaf
    min_gain: float = 0.0
    leaf_price: float = 0.0  # in cost-complexity pruning


# The state of a node while its tree grows.
BUD = np.dtype(
    [
        ("sums", np.float64, 4),
        ("left_sums", np.float64, 4),
        ("gain", np.float64),
        ("right_bins", np.uint64),  # of an unordered column, as bits
        ("column", np.int64),  # -1 if there is no split
        ("last_left", np.int64),  # of any other: the occupied bins on either side of the cut
        ("first_right", np.int64),
        ("missing_right", np.int64),
        ("depth", np.int64),
        ("table", np.int64),  # where its histogram is
        ("bounds", np.int64, 4),  # the start and stop of its rows in the bag, and of the others
    ]
)


@inner_kernel
def uniform(state: Array) -> float:
    """Return a random number in [0, 1), by the SplitMix64 generator."""
    z = state[0] = state[0] + uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> uint64(31))) >> uint64(11)) / 2.0**53


@inner_kernel
def _sort_by_mean(
    sums: Floats, slots: Array, n_slots: int, l2: float, mean: float, keys: Floats
) -> None:
    """Sort a few levels by their shrunken mean: the best set is then a run from one end."""
    for k in range(n_slots):
        slot, at = slots[k], k
        key = (sums[slot, TARGET] - mean * sums[slot, WEIGHT]) / (sums[slot, WEIGHT] + l2)
        while at and keys[at - 1] > key:
            keys[at], slots[at] = keys[at - 1], slots[at - 1]
            at -= 1
        keys[at], slots[at] = key, slot


@inner_kernel
def best_split(
    sums: Floats,
    bud: Any,
    layout: Layout,
    limits: Limits,
    l2: float,
    min_weight: float,
    variance: float,
    random: Array,
    slots: Array,
    keys: Floats,
) -> None:
    """Write the best split of a histogram into a node's ``BUD``.

    ``variance`` is the gain that a split of pure noise has on average. ``slots`` and ``keys`` are
    scratch space for a column.
    """
    weight, target, copies, n_rows = bud.sums[0], bud.sums[1], bud.sums[2], bud.sums[3]
    unsplit = target * target / (weight + l2)
    to_beat, n_wanted, n_left = -np.inf, limits.n_features, len(layout.varying)
    for j in layout.varying:
        is_drawn = n_wanted >= n_left or uniform(random) * n_left < n_wanted
        n_wanted, n_left = n_wanted - is_drawn, n_left - 1
        if not is_drawn:
            continue
        first, missing = layout.offsets[j], uintp(layout.offsets[j + 1] - 1)
        is_set, has_missing = layout.is_unordered[j], sums[missing, ROWS] > 0
        n_slots: Any = np.intp(0)  # a literal would compile the callees twice
        for slot in range(first, layout.offsets[j + 1]):
            slots[uintp(n_slots)] = slot
            n_slots += sums[uintp(slot), ROWS] > 0
        stride, phase = 1, 0
        if is_set:
            _sort_by_mean(sums, slots, n_slots, l2, target / weight, keys)
        elif 0 < limits.n_cuts < n_slots - 1:
            stride = (n_slots - 2) // limits.n_cuts + 1
            phase = int(uniform(random) * stride)
        direction, best_at, best_side = layout.direction[j], -1, 0
        # The missing values' slot is the last, so they go right unless they are added first.
        for missing_right in range(0 if has_missing and not is_set else 1, 2):
            h = g = c = r = 0.0
            if not missing_right:
                h, g, c, r = sums[missing, 0], sums[missing, 1], sums[missing, 2], sums[missing, 3]
            trial = phase
            for at in range(n_slots - 2 + missing_right):
                s = slots[uintp(at)]
                h, g, c, r = h + sums[s, 0], g + sums[s, 1], c + sums[s, 2], r + sums[s, 3]
                if at < trial and not (has_missing and at == n_slots - 2):
                    continue
                trial += stride
                h_left, h_right, g_right = max(h, 0.0) + l2, max(weight - h, 0.0) + l2, target - g
                score = g * g / h_left + g_right * g_right / h_right
                charge = variance * chance_gain(n_slots, at + 1) if is_set else 0.0
                if score - charge > to_beat and min(c, copies - c) >= limits.min_copies:
                    if direction * (g_right / h_right - g / h_left) < 0:
                        continue
                    if min_weight and min(h, weight - h) < min_weight:
                        continue
                    to_beat, best_at, best_side = score * (1 + TIE) - charge, at, missing_right
                    bud.gain = score - unsplit
                    left = bud.left_sums
                    left[0], left[1], left[2], left[3] = h, g, c, r
        if best_at < 0:
            continue
        # What the node never saw, a missing value or a level, goes with most of its rows.
        most_right = 2 * bud.left_sums[ROWS] < n_rows
        bud.column, bud.missing_right = j, best_side if has_missing else most_right
        bud.last_left, bud.first_right = slots[best_at] - first, slots[best_at + 1] - first
        if is_set:
            bud.right_bins = ~uint64(0) if most_right else uint64(0)
            for at in range(n_slots):
                if slots[at] == missing:
                    bud.missing_right = at > best_at
                elif (at > best_at) != most_right:
                    bud.right_bins ^= uint64(1) << uint64(slots[at] - first)
