"""Exact Shapley values of a sum of trees, in the game that ``_game`` defines.

Take the row x, a background row b and a leaf of value v. The path to the leaf sets conditions on
some columns. Let b fail them in the columns P, and x in the columns Q. A hybrid row reaches the
leaf if it has x's cells on P and b's on Q, which needs P and Q to be disjoint. Then, with
s = |P|! |Q|! / (|P| + |Q|)!, each column of P gets v s / |P|, and each of Q gets -v s / |Q|.

The sum over leaves and background rows is taken in one of two ways, chosen tree by tree:

    patterns    Each leaf lists the distinct sets P of the background, with their weights, once.
                A row then costs about the same however large the background is.
    descent     x and the background go down the tree together, to just those leaves that a hybrid
                row can reach. It stores nothing, which suits a large tree and a small background.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import comb

from .._base.types import Array, Floats, Indices
from .._kernels.jit import kernel
from ..ensemble import TreeSum

# A pattern is a set of the distinct columns on a path, as bits, and indexes a table of sums.
MAX_PLAYERS = 20
MAX_PATTERN_BYTES = 2**28
# A descent with one background row takes about as long as reading so many patterns.
PATTERNS_PER_DESCENT = 64
# The patterns read in one call of a kernel, which cannot be interrupted.
WORK_PER_CALL = 2**27
FREE, FROM_ROW, FROM_BACKGROUND = 0, 1, -1


class Patterns(NamedTuple):
    """The background's patterns at the nodes of some trees, laid end to end."""

    slot: Array  # the position of a split's column among the distinct columns of its path
    n_players: Array  # the distinct columns above a node
    players: Array  # which those are
    n_patterns: Indices  # at a leaf
    start: Indices
    bits: Array
    size: Array  # the number of bits that are set
    weight: Floats


class TreeShapley:
    """A sum of trees, made ready to explain rows against one background of coded rows."""

    def __init__(self, trees: TreeSum, background: Floats, weight: Floats) -> None:
        self._trees, self._weight = trees, weight
        self._columns = np.array(background.T, np.float64, order="C")
        self._is_listed, self._patterns = self._list_patterns()
        self.needs_descent = not self._is_listed.all()
        n_descents = len(weight) * np.count_nonzero(~self._is_listed)
        work = len(self._patterns.bits) + PATTERNS_PER_DESCENT * n_descents
        self.rows_per_call = max(1, WORK_PER_CALL // (work + background.shape[1]))

    def values(self, X: Floats, score: Indices) -> Floats:
        """Return each coded row's Shapley values for one of the scores."""
        X, values = np.array(X, np.float64, order="C"), np.zeros(X.shape)
        trees, score = self._trees, score.astype(np.intp)
        if self._is_listed.any():
            sizes = np.arange(MAX_PLAYERS + 1)
            shares = 1 / comb(sizes[:, None] + sizes, sizes)
            listed = np.flatnonzero(self._is_listed)
            _add_patterns(trees, listed, self._patterns, shares, X, score, values)
        if self.needs_descent:
            others = np.flatnonzero(~self._is_listed)
            _add_descents(trees, others, self._columns, self._weight, X, score, values)
        return values / trees.divisor

    def _list_patterns(self) -> tuple[Array, Patterns]:
        """Return which trees are quicker by patterns and fit in memory, and their patterns."""
        trees, n_rows, sums = self._trees, len(self._weight), np.zeros(2**MAX_PLAYERS)
        is_listed, room, n_patterns = np.zeros(len(trees.first_score), bool), MAX_PATTERN_BYTES, 0
        parts = [Patterns._make(np.empty(0) for _ in Patterns._fields)]
        for t in range(len(is_listed)):
            nodes = trees.nodes[trees.roots[t] : trees.roots[t + 1]]
            slot, n_players, players, depth = _players_on_paths(nodes)
            if n_players.max() > MAX_PLAYERS:
                continue
            most = int(np.minimum(2.0 ** n_players[nodes["left"] == 0], n_rows).sum())
            if most > PATTERNS_PER_DESCENT * n_rows or 13 * most + players.nbytes > room:
                continue
            count, start, *found = _count_patterns(
                nodes, trees.lookup, slot, depth, self._columns, self._weight, sums, most
            )
            parts.append(Patterns(slot, n_players, players, count, start + n_patterns, *found))
            is_listed[t], n_patterns = True, n_patterns + count.sum()
            room -= sum(array.nbytes for array in parts[-1])
        return is_listed, Patterns._make(
            map(np.concatenate, zip(*(parts[1:] or parts), strict=True))
        )


@kernel(inline="always")
def _goes_right(node: Array, lookup: Floats, cell: float) -> bool:
    if node["table"] >= 0:
        return lookup[node["table"] + (0 if np.isnan(cell) else 1 + int(cell))] > node["threshold"]
    return (cell > node["threshold"]) | (np.isnan(cell) & node["missing_right"])


@kernel()
def _players_on_paths(nodes: Array) -> tuple[Array, Array, Array, int]:
    """Return the first three fields of ``Patterns`` for one tree, and its depth."""
    slot, n_players = np.zeros(len(nodes), np.int32), np.zeros(len(nodes), np.int32)
    players, depth = np.zeros((len(nodes), MAX_PLAYERS), np.int32), np.zeros(len(nodes), np.int32)
    deepest = 0
    for at in range(len(nodes)):
        node, k = nodes[at], 0
        if not node["left"]:
            continue
        while k < min(n_players[at], MAX_PLAYERS) and players[at, k] != node["column"]:
            k += 1
        slot[at], deepest = k, max(deepest, depth[at] + 1)
        for child in (node["left"], node["right"]):
            for j in range(MAX_PLAYERS):
                players[child, j] = node["column"] if j == k else players[at, j]
            n_players[child], depth[child] = max(n_players[at], k + 1), depth[at] + 1
    return slot, n_players, players, deepest


@kernel()
def _count_patterns(
    nodes: Array,
    lookup: Floats,
    slot: Array,
    depth: int,
    columns: Floats,
    weight: Floats,
    sums: Floats,
    most: int,
) -> tuple[Array, ...]:
    """Return the last five fields of ``Patterns`` for one tree. ``sums`` is zeros, and stays so."""
    count, start = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    bits, size, totals = np.zeros(most, np.uint32), np.zeros(most, np.uint8), np.zeros(most)
    # Each node that waits on the stack has every background row's pattern there.
    stack, fails = np.zeros(depth + 1, np.int64), np.zeros((depth + 1, len(weight)), np.uint32)
    top, n_found = 0, 0
    while top >= 0:
        at, here = stack[top], fails[top]
        node = nodes[at]
        if node["left"]:
            bit, cells, there = np.uint32(1 << slot[at]), columns[node["column"]], fails[top + 1]
            for b in range(len(weight)):
                failed = bit * _goes_right(node, lookup, cells[b])
                there[b] = here[b] | (bit - failed)
                here[b] |= failed
            stack[top], stack[top + 1] = node["left"], node["right"]
            top += 1
            continue
        start[at] = n_found
        for b in range(len(weight)):
            if sums[here[b]] == 0 and weight[b] > 0:
                bits[n_found] = here[b]
                n_found += 1
            sums[here[b]] += weight[b]
        for i in range(start[at], n_found):
            totals[i], size[i] = sums[bits[i]], _n_bits(np.int64(bits[i]))
            sums[bits[i]] = 0
        count[at] = n_found - start[at]
        top -= 1
    return count, start, bits[:n_found].copy(), size[:n_found].copy(), totals[:n_found].copy()


@kernel()
def _n_bits(bits: int) -> int:
    n = 0
    while bits:
        bits &= bits - 1
        n += 1
    return n


@kernel()
def _add_patterns(
    trees: TreeSum,
    listed: Indices,
    patterns: Patterns,
    shares: Floats,
    X: Floats,
    score: Indices,
    values: Floats,
) -> None:
    """Add the listed trees' values. ``shares[|P|, |Q|]`` is s."""
    slot, n_players, players, count, start, bits, size, weight = patterns
    first, lookup, gains = 0, trees.lookup, np.zeros(MAX_PLAYERS)
    for t in listed:
        nodes, root = trees.nodes[trees.roots[t] : trees.roots[t + 1]], trees.roots[t]
        fails = np.zeros(len(nodes), np.int64)
        for i in range(len(X)):
            k = score[i] - trees.first_score[t]
            for at in range(len(nodes) if 0 <= k < trees.values.shape[1] else 0):
                node, q, own = nodes[at], fails[at], first + at
                if node["left"]:
                    bit = 1 << slot[own]
                    failed = bit * _goes_right(node, lookup, X[i, node["column"]])
                    fails[node["left"]], fails[node["right"]] = q | failed, q | (bit - failed)
                    continue
                value, n_q, total = trees.values[root + at, k], _n_bits(q), 0.0
                for p in range(start[own], start[own] + count[own] if value else 0):
                    if not bits[p] & q:
                        share = weight[p] * shares[size[p], n_q]
                        total += share
                        share /= max(size[p], 1)
                        for j in range(n_players[own]):
                            gains[j] += share * (bits[p] >> j & 1)
                for j in range(n_players[own] if total else 0):
                    gain = -total / n_q if q >> j & 1 else gains[j]
                    values[i, players[own, j]] += value * gain
                    gains[j] = 0
        first += len(nodes)


@kernel()
def _add_descents(
    trees: TreeSum,
    chosen: Indices,
    columns: Floats,
    weight: Floats,
    X: Floats,
    score: Indices,
    values: Floats,
) -> None:
    """Add the chosen trees' values."""
    order = np.empty(len(weight), np.uint32)
    for t in chosen:
        tree = slice(trees.roots[t], trees.roots[t + 1])
        nodes = trees.nodes[tree]
        stack = np.empty((len(nodes) + 2, 6), np.int64)
        for i in range(len(X)):
            k = score[i] - trees.first_score[t]
            if 0 <= k < trees.values.shape[1]:
                leaves = trees.values[tree, k]
                _descend(
                    nodes, leaves, trees.lookup, columns, weight, X[i], order, stack, values[i]
                )


@kernel()
def _descend(
    nodes: Array,
    leaves: Floats,
    lookup: Floats,
    columns: Floats,
    weight: Floats,
    x: Floats,
    order: Array,
    stack: Array,
    values: Floats,
) -> None:
    """Add one tree's values for x.

    A visit is a node, and the run of ``order`` whose rows have the same P and Q there. Those
    columns are ``path[:n_players]``, and ``owner`` says whose cell each of them takes.
    """
    owner, path = np.zeros(len(x), np.int8), np.empty(len(x), np.int64)
    for b in range(len(order)):
        order[b] = b
    n_players, top = 0, _push(stack, 0, 0, 0, len(order), 0, 0, FREE)
    while top:
        top -= 1
        at, low, high = stack[top, 0], stack[top, 1], stack[top, 2]
        while n_players > stack[top, 3]:
            n_players -= 1
            owner[path[n_players]] = FREE
        if stack[top, 5] != FREE:
            path[n_players], owner[stack[top, 4]] = stack[top, 4], stack[top, 5]
            n_players += 1
        while nodes[at]["left"]:
            node = nodes[at]
            j, right = node["column"], _goes_right(node, lookup, x[node["column"]])
            at, other = (node["right"], node["left"]) if right else (node["left"], node["right"])
            if owner[j] == FROM_ROW:
                continue
            middle = low  # the rows that go x's way come first
            for position in range(low, high):
                b = order[position]
                order[position], order[middle] = order[middle], b
                middle += _goes_right(node, lookup, columns[j, b]) == right
            if middle < high and owner[j] == FREE:
                top = _push(stack, top, at, middle, high, n_players, j, FROM_ROW)
                top = _push(stack, top, other, middle, high, n_players, j, FROM_BACKGROUND)
            elif middle < high:
                top = _push(stack, top, other, middle, high, n_players, j, FREE)
            high = middle
            if low == high:
                break
        if low == high or not leaves[at]:
            continue
        share, n_p = 0.0, 0
        for position in range(low, high):
            share += weight[order[position]]
        for m in range(n_players):  # s, one factor at a time
            n_p += owner[path[m]] == FROM_ROW
            share *= (n_p if owner[path[m]] == FROM_ROW else m + 1 - n_p) / (m + 1)
        gain, loss = leaves[at] * share / n_p, -leaves[at] * share / (n_players - n_p)
        for m in range(n_players):
            values[path[m]] += gain if owner[path[m]] == FROM_ROW else loss


@kernel(inline="always")
def _push(
    stack: Array, top: int, at: int, low: int, high: int, n_players: int, column: int, owner: int
) -> int:
    """Note a visit, on the way to which ``column`` gets an ``owner`` unless that is ``FREE``."""
    stack[top, 0], stack[top, 1], stack[top, 2] = at, low, high
    stack[top, 3], stack[top, 4], stack[top, 5] = n_players, column, owner
    return top + 1
