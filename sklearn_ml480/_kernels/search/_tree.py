"""A k-d tree with tight boxes, for Minkowski distances in few dimensions."""

from typing import Any

import numpy as np

from ..._base.blocks import row_blocks
from ..._base.types import Array
from ..threads import run_chunks
from ._distances import MARGIN, TINY, minkowski
from ._heap import heap_push, inner_kernel, sort_heaps
from ._index import Index, dense_queries, read_only

# The fields of a node. Its children are CHILD and CHILD + 1, and a leaf has CHILD 0.
# A leaf that cannot be split, since its rows are all equal, has COLUMN -1.
START, STOP, CHILD, COLUMN, DEPTH = range(5)
# A node is split at the median of about this many of its rows, which is cheaper than of all.
SAMPLE_SIZE = 9
# Up to this k, a Euclidean search lets this many rows wait before it puts any on the heap.
SMALL_K, WAITING_ROWS = 40, 256


@inner_kernel
def _widest_column(points: Array, start: int, stop: int, step: int) -> tuple[int, float, float]:
    """Return the column that spreads most over every ``step``-th row, and its range there."""
    widest, widest_low, widest_high = 0, 0.0, 0.0
    for column in range(points.shape[1]):
        low = high = np.float64(points[start, column])
        for row in range(start + step, stop, step):
            low, high = min(low, points[row, column]), max(high, points[row, column])
        if high - low > widest_high - widest_low:
            widest, widest_low, widest_high = column, low, high
    return widest, widest_low, widest_high


@inner_kernel
def _choose_split(points: Array, start: int, stop: int) -> tuple[int, float]:
    """Return a column and a value with rows both below and not below it, or column -1."""
    step = max(1, (stop - start) // SAMPLE_SIZE)
    column, low, high = _widest_column(points, start, stop, step)
    if low == high:
        column, low, high = _widest_column(points, start, stop, np.intp(1))
        if low == high:
            return -1, 0.0
    # The sample's median: its least value that has half of the sample below it.
    median = high
    for row in range(start, stop, step):
        balance = 1
        for other in range(start, stop, step):
            balance += 1 if points[other, column] < points[row, column] else -1
        if balance >= 0 and points[row, column] > low:
            median = min(median, points[row, column])
    return column, median


@inner_kernel
def _partition(
    points: Array, order: Array, start: int, stop: int, column: int, value: float, below: Array
) -> int:
    """Move the rows below ``value`` to the front, with no branch that depends on the data."""
    n_below = 0
    for row in range(start, stop):
        below[np.uintp(n_below)] = row
        n_below += points[np.uintp(row), column] < value
    # Once the rows before it are placed, the i-th row below the value belongs at start + i.
    for i in range(n_below):
        here, there = np.uintp(start + i), np.uintp(below[i])
        order[here], order[there] = order[there], order[here]
        for j in range(points.shape[1]):
            points[here, j], points[there, j] = points[there, j], points[here, j]
    return start + n_below


@inner_kernel
def _grow(
    points: Array, order: Array, leaf_size: int, nodes: Array, splits: Array, below: Array
) -> int:
    """Go on splitting leaves until none is too large or ``nodes`` is full. Return the count."""
    n_nodes = 1
    while n_nodes < len(nodes) and nodes[n_nodes, STOP]:
        n_nodes += 1
    node = 0
    while node < n_nodes and n_nodes + 2 <= len(nodes):
        start, stop = nodes[node, START], nodes[node, STOP]
        if stop - start > leaf_size and not nodes[node, CHILD] and nodes[node, COLUMN] >= 0:
            column, value = _choose_split(points, start, stop)
            nodes[node, COLUMN], splits[node] = column, value
            if column >= 0:
                middle = _partition(points, order, start, stop, column, value, below)
                nodes[node, CHILD] = n_nodes
                nodes[n_nodes, START], nodes[n_nodes, STOP] = start, middle
                nodes[n_nodes + 1, START], nodes[n_nodes + 1, STOP] = middle, stop
                nodes[n_nodes, DEPTH] = nodes[n_nodes + 1, DEPTH] = nodes[node, DEPTH] + 1
                n_nodes += 2
        node += 1
    return n_nodes


@inner_kernel
def _fit_boxes(points: Array, nodes: Array, boxes: Array) -> None:
    """Find each node's bounding box, children before their parents."""
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        for column in range(points.shape[1]):
            if child:
                low = min(boxes[child, column, 0], boxes[child + 1, column, 0])
                high = max(boxes[child, column, 1], boxes[child + 1, column, 1])
            else:
                low = high = points[nodes[node, START], column]
                for row in range(nodes[node, START], nodes[node, STOP]):
                    low, high = min(low, points[row, column]), max(high, points[row, column])
            boxes[node, column, 0], boxes[node, column, 1] = low, high


@inner_kernel
def _locate(nodes: Array, splits: Array, Q: Array, leaf_starts: Array) -> None:
    """Find where in the tree's order of rows each query would fall."""
    for query in range(len(Q)):
        node = 0
        while nodes[node, CHILD]:
            node = nodes[node, CHILD] + (Q[query, nodes[node, COLUMN]] >= splits[node])
        leaf_starts[query] = nodes[node, START]


@inner_kernel
def _box_distance(boxes: Array, node: int, Q: Array, query: int, p: float, nearest: Array) -> float:
    """Return the distance to a box, squared if ``p`` is 2."""
    total = 0.0
    for column in range(Q.shape[1]):
        value = Q[query, column]
        closest = min(max(value, boxes[node, column, 0]), boxes[node, column, 1])
        nearest[0, column] = closest
        total += (closest - value) ** 2
    return total if p == 2 else minkowski(nearest, np.intp(0), Q, query, p)


@inner_kernel
def _rows_within(
    points: Array,
    start: int,
    stop: int,
    Q: Array,
    query: int,
    radius: float,
    listed: tuple[Array, Array],
    n_listed: int,
) -> int:
    """Append the rows whose squared distance is within reach, with no branch on the data."""
    rows, totals = listed
    last = stop - 1
    for row in range(start, stop, 4):
        a, b = np.uintp(row), np.uintp(min(row + 1, last))
        c, d = np.uintp(min(row + 2, last)), np.uintp(min(row + 3, last))
        to_a = to_b = to_c = to_d = 0.0
        for column in range(Q.shape[1]):
            value = Q[np.uintp(query), column]
            to_a += (points[a, column] - value) ** 2
            to_b += (points[b, column] - value) ** 2
            to_c += (points[c, column] - value) ** 2
            to_d += (points[d, column] - value) ** 2
        for i, total in enumerate((to_a, to_b, to_c, to_d)):
            rows[np.uintp(n_listed)], totals[np.uintp(n_listed)] = row + i, total
            n_listed += (total <= radius) & (row + i < stop)
    return n_listed


@inner_kernel
def _keep_least(least: Array, totals: Array, start: int, stop: int) -> float:
    """Merge totals into a sorted list of the least so far, with no branch. Return its last."""
    for i in range(start, stop):
        total, previous = totals[np.uintp(i)], 0.0
        for j in range(len(least)):
            moved, previous = previous if previous > total else total, least[j]
            least[j] = moved if moved < previous else previous
    return least[-1]


@inner_kernel
def _depth_first_search(
    tree: tuple[Array, Array, Array, Array, Array],
    scratch: tuple[Array, Array, Array, Array, Array, Array],
    p: float,
    Q: Array,
    heap: Array,
    heap_rows: Array,
) -> int:
    """Visit the query's side first, and no box beyond the k-th distance. Count the rows visited.

    Most rows that enter a heap leave it again, and each mispredicts branches. So for a small k
    they wait in a list, while the k-th squared distance is tracked in ``least``.
    """
    points, order, nodes, splits, boxes = tree
    stack, bounds, nearest, rows, totals, least = scratch
    n_visited, k = 0, heap.shape[1]
    waits = p == 2 and k <= SMALL_K
    for query in range(len(Q)):
        radius = np.inf  # the k-th distance so far, squared if p is 2
        stack[0], bounds[0], depth = 0, 0.0, 1
        n_listed = 0
        for j in range(k):
            least[j] = np.inf
        while depth or n_listed:
            if not (depth and waits and n_listed < WAITING_ROWS):
                n_kept = 0
                for i in range(n_listed):
                    rows[np.uintp(n_kept)] = rows[i]
                    n_kept += totals[i] <= radius
                for i in range(n_kept):
                    distance = minkowski(points, rows[i], Q, query, p)
                    heap_push(heap, heap_rows, query, distance, order[rows[i]])
                kth, n_listed = heap[query, 0] * MARGIN, 0
                radius = min(radius, kth * kth + TINY if p == 2 else kth)
                if not depth:
                    break
            depth -= 1
            node = stack[depth]
            if bounds[depth] > radius or _box_distance(boxes, node, Q, query, p, nearest) > radius:
                continue
            top = node
            while nodes[node, CHILD]:  # go down to a leaf, and stack the far sides
                gap = Q[query, nodes[node, COLUMN]] - splits[node]
                stack[depth] = nodes[node, CHILD] + (gap < 0)
                bounds[depth] = gap * gap if p == 2 else abs(gap)
                depth += 1
                node = nodes[node, CHILD] + (gap >= 0)
            if node != top and _box_distance(boxes, node, Q, query, p, nearest) > radius:
                continue
            start, stop = nodes[node, START], nodes[node, STOP]
            if nodes[node, COLUMN] < 0:  # copies of one row, of which only the first k can win
                stop = min(stop, start + k)
            n_visited += stop - start
            if p != 2:
                for row in range(start, stop):
                    rows[n_listed], totals[n_listed] = row, 0
                    n_listed += 1
                continue
            n_before = n_listed
            n_listed = _rows_within(points, start, stop, Q, query, radius, (rows, totals), n_listed)
            if waits:
                radius = _keep_least(least, totals, n_before, n_listed) * MARGIN + TINY
    return n_visited


class TreeIndex(Index):
    """Holds a copy of the rows, reordered so that each leaf is contiguous."""

    chunk_size = 1024

    def __init__(self, X: Any, p: float = 2.0, leaf_size: int = 30) -> None:
        self.p, self.points = p, read_only(X).copy()
        self.n_rows, self.n_columns = self.points.shape
        self.leaf_size = min(int(leaf_size), self.n_rows)
        self.order = np.arange(self.n_rows)
        self.nodes, self.splits = self._build()
        # Equal rows are put in order of position, so that a search needs only the first k of them.
        for start, stop in self.nodes[self.nodes[:, COLUMN] < 0][:, [START, STOP]]:
            self.order[start:stop].sort()
        self.boxes = np.empty((len(self.nodes), self.n_columns, 2), self.points.dtype)
        _fit_boxes(self.points, self.nodes, self.boxes)
        self.stack_size = self.nodes[:, DEPTH].max() + 2

    def _build(self) -> tuple[Array, Array]:
        nodes = np.zeros((4 * self.n_rows // self.leaf_size + 3, 5), np.intp)
        nodes[0, STOP] = self.n_rows
        splits, below = np.zeros(len(nodes)), np.empty_like(self.order)
        while True:
            n_nodes = _grow(self.points, self.order, self.leaf_size, nodes, splits, below)
            if n_nodes + 2 <= len(nodes):
                return nodes[:n_nodes], splits[:n_nodes]
            nodes = np.concatenate([nodes, np.zeros_like(nodes)])
            splits = np.concatenate([splits, np.zeros_like(splits)])

    def _search(self, Q: Any, heap: Array, heap_rows: Array, n_jobs: int | None) -> None:
        # Queries taken in the tree's own order find their leaves already in cache.
        leaf_starts = np.empty(len(heap), np.intp)
        for rows in row_blocks(len(heap), self.n_columns):
            _locate(self.nodes, self.splits, dense_queries(Q[rows]), leaf_starts[rows])
        query_order = np.argsort(leaf_starts)

        def work(start: int, stop: int) -> None:
            rows = query_order[start:stop]
            heaps = heap[rows], heap_rows[rows]
            self._visit(Q[rows], *heaps)
            sort_heaps(*heaps)
            heap[rows], heap_rows[rows] = heaps

        run_chunks(work, len(heap), self.chunk_size, n_jobs)

    def mean_rows_visited(self, Q: Array, k: int) -> float:
        """Return how many rows a search looks at, for the average query."""
        return self._visit(Q, *self._empty_heaps(len(Q), k)) / len(Q)

    def _visit(self, Q: Any, heap: Array, heap_rows: Array) -> int:
        n_columns, size = self.n_columns, self.stack_size
        tree = self.points, self.order, self.nodes, self.splits, self.boxes
        k, nearest = heap.shape[1], np.empty((1, n_columns))
        room = WAITING_ROWS + max(self.leaf_size, k) + 1
        listed = np.empty(room, np.intp), np.empty(room), np.empty(k)
        scratch = np.empty(size, np.intp), np.empty(size), nearest, *listed
        return _depth_first_search(tree, scratch, self.p, dense_queries(Q), heap, heap_rows)
