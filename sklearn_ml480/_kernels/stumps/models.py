"""Evaluate sums of fitted stumps and trees."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import uint64, uintp
from scipy import sparse

from ..._base.blocks import BLOCK_CELLS
from ..._base.types import Array, Floats, Indices, Mask
from ..jit import kernel
from ..threads import run_chunks
from .sums import inner_kernel, plain_kernel

# A tree is an array of these, with the root first and each child after its parent. A row goes to
# node ``left``, or to the next one if its value of ``feature``
# - exceeds ``threshold``, or
# - is a category code whose bit is set in ``categories`` (the threshold is then infinite), or
# - is NaN and ``missing_right``.
# A leaf has left = 0, and adds its ``value``. ``n_rows`` counts the rows that a node was grown on.
NODE = np.dtype(
    [
        ("feature", np.int32),
        ("left", np.int32),
        ("threshold", np.float64),
        ("categories", np.uint64),
        ("value", np.float64),
        ("gain", np.float64),
        ("n_rows", np.float64),
        ("missing_right", np.bool_),
    ]
)
# The most levels of a category that can be split into sets.
MAX_SET_LEVELS = 64
# With fewer nodes than this, a pass over all rows for each split beats a walk for each row.
SMALL_TREE = 256
# Those passes go over this many rows at a time, which stay in the fastest cache.
PASS_ROWS = 512
# Of a wider table, only the columns that the trees use are converted.
MAX_COPIED_COLUMNS = 100


class Stumps(NamedTuple):
    """A list of stumps, as arrays. ``outputs`` has shape (n_stumps, 2, n_outputs)."""

    feature: Indices
    threshold: Floats
    missing_right: Mask
    categories: Array
    outputs: Floats

    def add_to(self, totals: Floats, X: Any, n_jobs: int | None) -> None:
        """Add every stump's output, in order, to the total of each row of an array or CSR."""
        used, position = np.unique(self.feature, return_inverse=True)
        add = partial(_add_outputs, self._replace(feature=position))
        _by_blocks(add, totals, X, used, n_jobs)


class Trees:
    """Trees laid end to end: the i-th is ``nodes[roots[i]:roots[i + 1]]``.

    It adds to output ``i % n_outputs``, and its ``left`` counts from its own root.
    """

    def __init__(self, nodes: Array, roots: Indices) -> None:
        self.nodes, self.roots = nodes, roots

    @classmethod
    def join(cls, trees: Sequence[Array]) -> "Trees":
        """Return a list of arrays of ``NODE`` as one."""
        # Joining bytes is many times quicker than np.concatenate is on records.
        nodes = np.frombuffer(bytearray().join([tree.tobytes() for tree in trees]), NODE)
        return cls(nodes, np.array([0, *accumulate(map(len, trees))]))

    @cached_property
    def _on_used_columns(self) -> tuple[Array, Indices]:
        nodes = self.nodes.copy()
        used, nodes["feature"] = np.unique(nodes["feature"], return_inverse=True)
        return nodes, used

    def _run(self, write: Any, results: Array, X: Any, n_jobs: int | None) -> None:
        is_narrow = X.shape[1] <= MAX_COPIED_COLUMNS
        nodes, used = (self.nodes, None) if is_narrow else self._on_used_columns
        _by_blocks(partial(write, nodes, self.roots), results, X, used, n_jobs)

    def add_to(self, totals: Floats, X: Any, n_jobs: int | None) -> None:
        """Add every tree's leaf value, in order, to the totals of each row of an array or CSR."""
        self._run(_add_leaves, totals, X, n_jobs)

    def leaves(self, X: Any, n_jobs: int | None) -> Indices:
        """Return the node at which each row ends in each tree."""
        leaves = np.empty((X.shape[0], len(self.roots) - 1), dtype=np.intp)
        self._run(_write_leaves, leaves, X, n_jobs)
        return leaves


def _by_blocks(
    add: Callable[[Floats, Floats], None],
    totals: Floats,
    X: Any,
    used: Indices | None,
    n_jobs: int | None,
) -> None:
    """Call ``add(X[block][:, used].T, totals[block])`` for each block of rows, in threads."""

    def add_block(start: int, stop: int) -> None:
        block = (X[start:stop] if used is None else X[start:stop][:, used]).T
        block = block.toarray() if sparse.issparse(block) else block
        add(np.ascontiguousarray(block, dtype=np.float64), totals[start:stop])

    n_columns = X.shape[1] if used is None else len(used)
    run_chunks(add_block, X.shape[0], max(1, BLOCK_CELLS // 4 // n_columns), n_jobs)


@inner_kernel
def _goes_right(value: float, threshold: float, missing_right: bool) -> bool:
    return (value > threshold) | (np.isnan(value) & missing_right)


@inner_kernel
def _is_in(value: float, categories: int, missing_right: bool) -> bool:
    code = uint64(np.int32(value if value >= 0 else 0.0))
    return missing_right if np.isnan(value) else (categories >> code) & uint64(1) != 0


@plain_kernel
def _add_outputs(stumps: Stumps, columns: Floats, totals: Floats) -> None:
    feature, threshold, missing_right, categories, outputs = stumps
    for t in range(len(feature)):
        values, limit, nan_right = columns[feature[t]], threshold[t], missing_right[t]
        levels = categories[t]
        if totals.shape[1] == 1 and not levels:  # a loop over rows alone, which vectorises
            total, left, right = totals.reshape(-1), outputs[t, 0, 0], outputs[t, 1, 0]
            for i in range(len(values)):
                total[i] += right if _goes_right(values[i], limit, nan_right) else left
            continue
        for i in range(len(values)):
            x = values[i]
            side = _is_in(x, levels, nan_right) if levels else _goes_right(x, limit, nan_right)
            for k in range(totals.shape[1]):
                totals[i, k] += outputs[t, uintp(side), k]


@inner_kernel
def _find_leaves(tree: Array, columns: Floats, start: int, at: Array) -> None:
    """Write the leaf of each row from ``start`` on."""
    for i in range(len(at)):
        at[i] = 0
    if len(tree) >= min(SMALL_TREE, len(at)):
        for i in range(len(at)):
            while tree[at[i]].left:
                node = tree[at[i]]
                x, levels, nan_right = (
                    columns[node.feature, start + i],
                    node.categories,
                    node.missing_right,
                )
                right = (
                    _is_in(x, levels, nan_right)
                    if levels
                    else _goes_right(x, node.threshold, nan_right)
                )
                at[i] = node.left + right
        return
    # Children follow their parent, so a pass for each split takes every row to its leaf.
    for parent in range(len(tree)):
        node = tree[parent]
        if not node.left:
            continue
        values, here, left = columns[node.feature, start:], uintp(parent), uintp(node.left)
        limit, levels, nan_right = node.threshold, node.categories, node.missing_right
        if levels:
            for i in range(len(at)):
                child = left + uintp(_is_in(values[i], levels, nan_right))
                at[i] = child if at[i] == here else at[i]
        else:
            for i in range(len(at)):
                child = left + uintp(_goes_right(values[i], limit, nan_right))
                at[i] = child if at[i] == here else at[i]


@kernel()
def _add_leaves(nodes: Array, roots: Indices, columns: Floats, totals: Floats) -> None:
    for start in range(0, len(totals), PASS_ROWS):
        part = totals[start : start + PASS_ROWS]
        at = np.empty(len(part), dtype=np.uintp)
        for t in range(len(roots) - 1):
            tree, k = nodes[roots[t] : roots[t + 1]], uintp(t % totals.shape[1])
            _find_leaves(tree, columns, start, at)
            for i in range(len(at)):
                part[i, k] += tree[at[i]].value


@kernel()
def _write_leaves(nodes: Array, roots: Indices, columns: Floats, leaves: Indices) -> None:
    at = np.empty(len(leaves), dtype=np.uintp)
    for t in range(len(roots) - 1):
        _find_leaves(nodes[roots[t] : roots[t + 1]], columns, np.intp(0), at)
        for i in range(len(at)):
            leaves[i, t] = at[i]
