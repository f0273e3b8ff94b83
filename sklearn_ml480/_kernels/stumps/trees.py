"""Grow a least-squares regression tree from histograms, in compiled code.

A node's rows are a run of one array, which a split partitions in place. Only the smaller child's
histogram is added up: the larger one's is the parent's less that.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64, uintp

from ..._base.types import Array, Floats, Indices
from ..jit import kernel
from ..simd.lanes import aligned
from ..threads import effective_threads, run_chunks
from .bins import WORK_PER_CHUNK, BinnedColumns
from .models import NODE
from .search import TIE, midpoint
from .splits import BUD, COPIES, ROWS, TARGET, WEIGHT, Layout, Limits, best_split, uniform
from .sums import TILE, Entries, Tiles, add_stored_rows, add_tile_rows, inner_kernel, plain_kernel

# Histograms are kept for subtraction only if they take less than this, or than X as floats.
# Otherwise there is one table, in which each node is added up from its rows.
MAX_HISTOGRAM_BYTES = 2**27
# How far a tree has grown, so that its kernel can return for a large histogram and carry on.
PROGRESS = np.dtype(
    [
        ("n_nodes", np.int64),
        ("n_open", np.int64),
        ("n_free", np.int64),
        ("small", np.int64),  # the node whose histogram was added up last
        ("variance", np.float64),
    ]
)


class Workspace(NamedTuple):
    """The arrays that a grower uses again for each tree."""

    statistics: Floats  # each row's four numbers, as a histogram sums them
    order: Array  # the rows in the bag, and then the others, each grouped by node
    spare: Array
    tables: Floats  # histograms
    free: Indices  # those not in use
    open: Indices  # the leaves that have a split to offer
    buds: Array
    nodes: Array
    progress: Array
    random: Array
    slots: Array
    keys: Floats
    side: Array  # by code


class TreeGrower:
    """Grows any number of trees on the same binned rows.

    ``copies`` is the observations that each row stands for. ``is_unordered`` and ``direction`` have
    an entry for each column of X, as ``Layout`` describes them.
    """

    def __init__(
        self,
        columns: BinnedColumns,
        copies: Floats,
        limits: Limits,
        is_unordered: Array,
        direction: Array,
        n_jobs: int | None,
    ) -> None:
        self._columns, self._limits, self._n_jobs = columns, limits, n_jobs
        n_rows, n_slots, offsets = columns.n_rows, columns.offsets[-1] + TILE, columns.offsets
        varying = np.flatnonzero(np.diff(offsets) + columns.has_missing > 2)
        kinds = is_unordered[columns.features], direction[columns.features].astype(np.float64)
        layout = Layout(offsets, columns.low, columns.high, varying, *kinds)
        n_leaves = min(n_rows, 2 ** min(limits.max_depth, 31), limits.max_leaves or n_rows)
        # Going down the smaller child first, at most one histogram waits for each halving.
        n_waiting = (
            n_leaves if limits.max_leaves else min(limits.max_depth, n_rows.bit_length() + 1)
        )
        n_tiles = len(columns.tiles.codes) if columns.tiles else 0
        room = max(MAX_HISTOGRAM_BYTES, 8 * n_rows * n_tiles * TILE)
        n_tables = n_waiting if 32 * n_slots * n_waiting <= room else 1
        self._work = Workspace(
            aligned(n_rows, 4),
            np.empty(n_rows, dtype=np.uint32),
            np.empty(n_rows, dtype=np.uint32),
            aligned(n_tables, n_slots, 4),
            np.empty(n_waiting if n_tables > 1 else n_leaves + 1, dtype=np.intp),
            np.empty(n_leaves + 1, dtype=np.intp),
            np.zeros(2 * n_leaves, dtype=BUD),
            np.zeros(2 * n_leaves, dtype=NODE),
            np.zeros(1, dtype=PROGRESS),
            np.zeros(1, dtype=np.uint64),
            np.empty(257, dtype=np.uint32),
            np.empty(257),
            np.empty(256, dtype=np.uint8),
        )
        has_threads = n_tiles > 1 and effective_threads(n_jobs) > 1
        most_rows = WORK_PER_CHUNK // (n_tiles * TILE) if has_threads else n_rows
        table = columns.tiles, columns.entries, layout, columns.features, copies
        self._grow = partial(_grow, self._work, *table, limits, most_rows)
        self._node_bytes = self._work.nodes.view(np.uint8)  # quicker to copy than records

    def grow(self, weight: Floats, weighted_target: Floats, seed: int = 0) -> tuple[Array, Array]:
        """Return the nodes, each leaf valued at its mean target, and the leaf of each row.

        Rows of no weight are out of the bag: they get a leaf, and have no say in the tree.
        """
        limits, leaf, is_resumed = self._limits, np.empty(len(weight), dtype=np.uint32), False
        self._work.random[0] = seed
        while (node := self._grow(weight, weighted_target, leaf, is_resumed)) >= 0:
            self._add_in_threads(self._work.buds[node], self._columns.tiles)
            is_resumed = True
        nodes = np.frombuffer(self._node_bytes[: -node * NODE.itemsize].copy(), NODE)
        if limits.leaf_price:
            nodes, position = prune(nodes, limits.leaf_price * weight.sum())
            leaf = position[leaf]
            h, g = (np.bincount(leaf, x, len(nodes)) for x in (weight, weighted_target))
            nodes["value"] = g / np.where(h > 0, h + limits.l2, np.inf)
        return nodes, leaf

    def _add_in_threads(self, bud: Any, tiles: Any) -> None:
        work, n_tiles, n_columns = self._work, len(tiles.codes), len(self._columns.features)
        rows, sums = work.order[slice(*bud["bounds"][:2])], work.tables[bud["table"]]
        add = partial(add_tile_rows, tiles, n_columns, rows, work.statistics, sums)
        chunk = -(-n_tiles // effective_threads(self._n_jobs))  # tiles share no sums
        run_chunks(add, n_tiles, chunk, self._n_jobs)


def prune(nodes: Array, price: float) -> tuple[Array, Array]:
    """Return the subtree of most gain less ``price`` for each leaf, and where each node went."""
    left, worth, home = nodes["left"], np.zeros(len(nodes)), np.arange(len(nodes))
    for at in np.flatnonzero(left)[::-1]:
        worth[at] = max(nodes["gain"][at] - price + worth[left[at]] + worth[left[at] + 1], 0)
    for at in np.flatnonzero(left):
        if home[at] != at or not worth[at]:
            home[left[at] : left[at] + 2] = home[at]
    is_kept = home == np.arange(len(nodes))
    position, pruned = np.cumsum(is_kept, dtype=np.uint32) - np.uint32(1), nodes[is_kept]
    pruned["left"] = position[pruned["left"]]
    for field in ("feature", "left", "threshold", "categories", "gain", "missing_right"):
        pruned[field][worth[is_kept] == 0] = 0
    return pruned, position[home]


@kernel()
def draw_bag(copies: Floats, share: float, seed: int) -> Floats:
    """Return the part of each row that is in a random ``share`` of the observations."""
    bag, random = np.empty(len(copies)), np.empty(1, dtype=np.uint64)
    random[0] = seed
    for i in range(len(copies)):
        bag[i] = np.floor(copies[i] * share + uniform(random)) / copies[i]
    return bag


@inner_kernel
def _plant(work: Workspace, weight: Floats, weighted_target: Floats, copies: Floats) -> None:
    """Start a tree as a root that holds every row."""
    statistics, order, spare = work.statistics, work.order, work.spare
    n_in = n_out = 0
    h = g = c = squares = 0.0
    for i in range(len(weight)):
        is_in = weight[i] > 0
        statistics[i, WEIGHT], statistics[i, TARGET] = weight[i], weighted_target[i]
        statistics[i, COPIES], statistics[i, ROWS] = copies[i], 1.0
        order[uintp(n_in)] = spare[uintp(n_out)] = i
        n_in, n_out = n_in + is_in, n_out + 1 - is_in
        target = weighted_target[i] * is_in
        h, g, c = h + weight[i], g + target, c + copies[i] * is_in
        squares += target * target / copies[i]
    for i in range(n_out):
        order[n_in + i] = spare[i]
    for table in range(len(work.free)):
        work.free[table] = (len(work.free) - 1 - table) % len(work.tables)
    root, progress = work.buds[0], work.progress[0]
    root.sums[WEIGHT], root.sums[TARGET], root.sums[COPIES], root.sums[ROWS] = h, g, c, n_in
    root.bounds[0], root.bounds[1], root.bounds[2], root.bounds[3] = 0, n_in, n_in, len(weight)
    root.depth = root.table = work.nodes[0].left = progress.n_open = progress.small = 0
    progress.n_nodes, progress.n_free = 1, len(work.free) - 1
    progress.variance = squares / (h + 1e-300)


@plain_kernel
def _grow(
    work: Workspace,
    tiles: Tiles | None,
    entries: Entries | None,
    layout: Layout,
    features: Indices,
    copies: Floats,
    limits: Limits,
    most_rows: int,
    weight: Floats,
    weighted_target: Floats,
    leaf: Array,
    is_resumed: bool,
) -> int:
    """Grow the tree, write each row's ``leaf``, and return minus the number of nodes.

    Or return a node of over ``most_rows``, for the caller to sum before it resumes. A whole tree
    is one call, since passing these arguments takes as long as a stump on a thousand rows.
    """
    if not is_resumed:
        _plant(work, weight, weighted_target, copies)
    buds, tables, progress = work.buds, work.tables, work.progress[0]
    # Less weight than this on a side may be only the rounding error of a subtraction.
    total = buds[0].sums[WEIGHT]
    l2 = limits.l2 + 1e-14 * total + 1e-300
    min_split = max(2 * limits.min_copies, limits.min_split_copies)
    while True:
        small = progress.small
        sums, bounds = tables[buds[small].table], buds[small].bounds
        flat = sums.reshape(-1)
        if not is_resumed:
            rows = work.order[bounds[0] : bounds[1]]
            for k in range(len(flat)):
                flat[k] = 0.0
            if len(rows) > most_rows:
                return small
            if tiles is not None:
                every_tile = np.intp(0), len(tiles.codes)
                add_tile_rows(tiles, len(features), rows, work.statistics, sums, *every_tile)
            if entries is not None:
                add_stored_rows(entries, layout.offsets, rows, work.statistics, sums)
        is_resumed = False
        large = -1 if len(tables) == 1 else small + 1 if small % 2 else small - 1
        if large > 0:
            rest = tables[buds[large].table].reshape(-1)
            for k in range(len(flat)):
                rest[k] -= flat[k]
        for node in (large, small):
            if node < 0:
                continue
            bud = buds[node]
            bud.column = -1
            if bud.sums[ROWS] > 1 and bud.sums[COPIES] >= min_split:
                best_split(
                    tables[bud.table],
                    bud,
                    layout,
                    limits,
                    l2,
                    limits.min_weight * total * (1 - TIE),
                    progress.variance,
                    work.random,
                    work.slots,
                    work.keys,
                )
            # At the root, a split that gains nothing may still open the way to one that does.
            least = TIE * bud.sums[TARGET] ** 2 / (bud.sums[WEIGHT] + l2)
            is_enough = bud.column >= 0 and max(bud.gain, 0.0) >= limits.min_gain * total
            if is_enough and (bud.gain > least or node == 0 < limits.max_depth - 1):
                work.open[progress.n_open] = node
                progress.n_open += 1
            else:
                work.free[progress.n_free] = bud.table
                progress.n_free += 1
        if len(tables) == 1 and small % 2:
            progress.small += 1
            continue
        while True:
            if not progress.n_open:
                return -_value_leaves(work, features, limits.l2, leaf)
            progress.n_open -= 1
            last = chosen = progress.n_open
            for k in range(last if limits.max_leaves else 0):
                chosen = k if buds[work.open[k]].gain > buds[work.open[chosen]].gain else chosen
            parent, work.open[chosen] = work.open[chosen], work.open[last]
            left = progress.n_nodes
            _split(work, tiles, entries, layout, parent, left)
            progress.n_nodes += 2
            if progress.n_nodes == 2 * limits.max_leaves - 1:
                return -_value_leaves(work, features, limits.l2, leaf)
            if buds[left].depth < limits.max_depth:
                break
            work.free[progress.n_free] = buds[parent].table
            progress.n_free += 1
        is_right = len(tables) > 1 and buds[left + 1].sums[ROWS] < buds[left].sums[ROWS]
        progress.small, progress.n_free = left + is_right, progress.n_free - 1
        buds[progress.small].table = work.free[progress.n_free]


@inner_kernel
def _code(entries: Entries, first: int, missing: int, column: int, row: int) -> int:
    """Return a row's code in a sparse column, by bisection of its slots."""
    low, high = entries.indptr[row], entries.indptr[row + 1]
    while low < high:
        middle = (low + high) // 2
        if entries.slots[middle] < first:
            low = middle + 1
        elif entries.slots[middle] > missing:
            high = middle
        else:
            return entries.slots[middle] - first
    return entries.zero_slot[column] - first


@inner_kernel
def _split(
    work: Workspace,
    tiles: Tiles | None,
    entries: Entries | None,
    layout: Layout,
    parent: int,
    left: int,
) -> None:
    """Write a bud's split into its node, and give each new child its rows and sums."""
    bud, node, side = work.buds[parent], work.nodes[parent], work.side
    j, low, high = bud.column, layout.low, layout.high
    first, missing = layout.offsets[j], layout.offsets[j + 1] - 1
    node.feature, node.left, node.gain = j, left, max(bud.gain, 0.0)
    node.threshold, node.categories, node.missing_right = np.inf, 0, bud.missing_right != 0
    cut = first + bud.last_left
    if not layout.is_unordered[j] and first + bud.first_right < missing:
        # Midway between the node's own rows, unless that is inside a bin of other rows.
        node.threshold = midpoint(high[cut], low[first + bud.first_right])
        while low[cut + 1] <= node.threshold:
            cut += 1
        if high[cut] > node.threshold:
            node.threshold = midpoint(high[cut], low[cut + 1])
    else:
        cut = missing
    for code in range(missing - first):
        side[code] = first + code > cut
    for code in range(missing - first if layout.is_unordered[j] else 0):
        side[code] = (bud.right_bins >> uint64(code)) & uint64(1)
        for level in range(int(low[first + code]), int(high[first + code]) + 1):
            node.categories |= uint64(side[code]) << uint64(level)
    side[missing - first] = bud.missing_right
    a, b, order, spare = work.buds[left], work.buds[left + 1], work.order, work.spare
    tile, place = uintp(j // TILE), uintp(j % TILE)
    for part in (0, 2):
        start, stop = bud.bounds[part], bud.bounds[part + 1]
        middle, n_right = uintp(start), uintp(0)
        for at in range(start, stop):
            row = order[uintp(at)]
            if tiles is not None:
                right = uintp(side[tiles.codes[tile, row, place]])
            if entries is not None:
                right = uintp(side[uintp(_code(entries, first, missing, j, np.intp(row)))])
            order[middle] = spare[n_right] = row
            middle, n_right = middle + uintp(1) - right, n_right + right
        for k in range(n_right):
            order[middle + uintp(k)] = spare[uintp(k)]
        a.bounds[part], a.bounds[part + 1] = start, middle
        b.bounds[part], b.bounds[part + 1] = middle, stop
    for k in range(4):
        a.sums[k], b.sums[k] = bud.left_sums[k], bud.sums[k] - bud.left_sums[k]
    a.depth = b.depth = bud.depth + 1
    a.table = b.table = bud.table
    work.nodes[left].left = work.nodes[left + 1].left = 0


@inner_kernel
def _value_leaves(work: Workspace, features: Indices, l2: float, leaf: Array) -> int:
    """Value each leaf from its own rows, which subtraction has not rounded. Count the nodes."""
    order, statistics = work.order, work.statistics
    for at in range(work.progress[0].n_nodes):
        node, bounds = work.nodes[at], work.buds[at].bounds
        node.n_rows, node.value = work.buds[at].sums[COPIES], 0.0
        if node.left:
            node.feature = features[node.feature]
            continue
        node.feature = node.categories = 0
        node.threshold, node.gain, node.missing_right = 0.0, 0.0, False
        h = g = 0.0
        for k in range(bounds[0], bounds[1]):
            row = order[uintp(k)]
            h, g, leaf[row] = h + statistics[row, WEIGHT], g + statistics[row, TARGET], at
        for k in range(bounds[2], bounds[3]):
            leaf[order[uintp(k)]] = at
        node.value = g / (h + l2) if h > 0 else 0.0
    return work.progress[0].n_nodes


@kernel()
def make_monotonic(nodes: Array, direction: Array, values: Floats) -> None:
    """Clip the leaves' ``values``, so that the tree follows ``direction`` in each column.

    Below a split on such a column, each side is held to its own side of the two sides' midpoint.
    """
    for at in range(len(nodes) - 1, -1, -1):
        left = nodes[at]["left"]
        if left:
            share = nodes[left]["n_rows"] / nodes[at]["n_rows"]
            values[at] = share * values[left] + (1 - share) * values[left + 1]
    low, high = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for at in range(len(nodes)):
        left, sign = nodes[at]["left"], direction[nodes[at]["feature"]]
        if not left:
            values[at] = min(max(values[at], low[at]), high[at])
            continue
        low[left] = low[left + 1] = low[at]
        high[left] = high[left + 1] = high[at]
        if sign:
            middle = min(max((values[left] + values[left + 1]) / 2, low[at]), high[at])
            high[left + (sign < 0)] = low[left + (sign > 0)] = middle
