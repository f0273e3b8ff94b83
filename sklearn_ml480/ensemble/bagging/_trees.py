"""scikit-learn's trees, grown on data that is converted once and keeps its digits.

The trees read float32, take values within 1e-7 as equal, and stop at a variance of 2e-16. So a
column is shifted or scaled if, and only if, its offset or unit would cost accuracy.
"""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import is_classifier

from ..._base.blocks import row_blocks
from ..._base.seeds import draw_seed
from ..._base.types import Array
from ..._data.outliers import inlier_range

# A column is shifted if it lies this many half-ranges from zero, where float32 loses its digits.
MAX_OFFSET_RATIO = 256
# A narrower column is scaled up, by a power of two so that no digit changes.
MIN_HALF_RANGE = 2.0**-10
FLOAT32_MAX = float(np.finfo(np.float32).max)
# scikit-learn's trees never split between values this close.
TREE_TOLERANCE = 1e-7
# Enough rows to see whether an outlier has squeezed the rest of a column together.
N_SAMPLED_ROWS = 512


def _offsets(low: Array, high: Array) -> Array:
    nearer = np.clip(0.0, low, high)
    return np.where(
        (abs(nearer) / MAX_OFFSET_RATIO > high / 2 - low / 2) & (high > low), nearer, 0.0
    )


def _scales(low: Array, high: Array) -> Array:
    spread = high / 2 - low / 2
    power = np.ldexp(1.0, -np.frexp(spread)[1].clip(-1000, 1000))
    return np.where((spread < MIN_HALF_RANGE) | (spread > FLOAT32_MAX), power, 1.0)


def _convert(values: Array, offsets: Any, scales: Any) -> Array:
    with np.errstate(over="ignore"):
        return ((values - offsets) * scales).clip(-FLOAT32_MAX, FLOAT32_MAX)


def _n_merged(ordered: Array, offsets: Any, scales: Any) -> Any:
    """Count the unequal neighbours in each sorted column that a tree would take as equal."""
    read = _convert(ordered, offsets, scales).astype(np.float32).astype(np.float64)
    return ((np.diff(read, axis=0) <= TREE_TOLERANCE) & (ordered[1:] > ordered[:-1])).sum(axis=0)


def fit_column_scaling(X: Any, rows: Array) -> tuple[Array, Array]:
    """Return the offset and the scale that suit each column of ``X[rows]``.

    They suit its whole range, or that of its inliers if trees then tell many more values apart.
    """
    offsets, scales = _scaling_from_range(X, rows)
    sample, columns = X[rows[:: -(-len(rows) // N_SAMPLED_ROWS)]], np.arange(X.shape[1])
    if sparse.issparse(sample):
        columns = np.flatnonzero(np.bincount(sample.indices) > sample.shape[0] / 4)
        sample = sample[:, columns].toarray()
    sample = np.sort(sample, axis=0)
    merged = _n_merged(sample, offsets[columns], scales[columns])
    for at in np.flatnonzero(merged):
        values = sample[:, at].astype(np.float64)
        least, most = inlier_range(values)
        low, high = values[(least <= values) & (values <= most)][[0, -1]]
        units = _offsets(low, high), _scales(low, high)
        if _n_merged(values, *units) < merged[at] / 2:
            offsets[columns[at]], scales[columns[at]] = units
    return offsets, scales


def _scaling_from_range(X: Any, rows: Array) -> tuple[Array, Array]:
    if sparse.issparse(X):
        X = sparse.csc_array(X[rows], dtype=np.float64)
        low, high = X.min(axis=0).toarray(), X.max(axis=0).toarray()
    else:
        low = high = np.full(X.shape[1], np.nan)
        for block in row_blocks(len(rows), 8 * X.shape[1]):
            part = X[rows[block]]
            low, high = np.fmin(low, np.fmin.reduce(part)), np.fmax(high, np.fmax.reduce(part))
    offsets = _offsets(low, high)
    if (too_wide := np.maximum(high - offsets, offsets - low) > FLOAT32_MAX).any():
        raise ValueError(
            f"Columns {np.flatnonzero(too_wide).tolist()} hold values too large for float32, which "
            "trees read. Scale them down, or replace placeholder values with NaN."
        )
    return offsets, _scales(low, high)


def to_tree_input(X: Any, offsets: Array, scales: Array, rows: Array | None = None) -> Any:
    """Return ``(X - offsets) * scales`` in float32: by column for ``rows``, else all by row."""
    if sparse.issparse(X):
        X = sparse.csr_array(X if rows is None else X[rows], copy=rows is None)
        X.sum_duplicates()
        if offsets.any():  # a shift moves a column's absent zeros too
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(offsets[None])
        X.data = _convert(X.data, 0, scales[X.indices]).astype(np.float32)
        X = X if rows is None else X.tocsc()
        X.indices, X.indptr = sparse.safely_cast_index_arrays(X, np.int32, "a tree")
        return X
    n_rows = len(X if rows is None else rows)
    table = np.empty((n_rows, X.shape[1]), np.float32, order="C" if rows is None else "F")
    for block in row_blocks(n_rows, 8 * X.shape[1]):
        table[block] = _convert(X[block if rows is None else rows[block]], offsets, scales)
    return table


def grow(
    tree: Any, X: Any, y: Array, weight: Array, has_nan: bool, rng: np.random.Generator
) -> Any:
    """Fit a copy of a tree whose parameters are valid on a table from :func:`to_tree_input`."""
    tree = deepcopy(tree)
    tree.random_state = draw_seed(rng)
    offsets, scale = np.zeros(y.shape[1]), 1.0
    if not is_classifier(tree):
        low, high = y.min(axis=0), y.max(axis=0)
        if tree.criterion != "poisson":
            offsets = _offsets(low, high)
        if tree.min_impurity_decrease == tree.ccp_alpha == 0:  # these are in the units of y
            scale = _scales(low, high)[np.argmax(high - low)]
        y = (y - offsets) * scale
    with config_context(skip_parameter_validation=True):
        # A tree looks for missing values only when it checks its input.
        tree.fit(X, y, weight, check_input=has_nan)
    if offsets.any() or scale != 1:
        tree.tree_.value[:] = tree.tree_.value / scale + offsets[:, None]
    return tree


def vote_for_majority(tree: Any) -> None:
    """Have each leaf of a classification tree give all its probability to its likeliest class."""
    shares, is_leaf = tree.tree_.value, tree.tree_.children_left < 0
    shares[is_leaf] = shares[is_leaf].argmax(axis=2, keepdims=True) == np.arange(shares.shape[2])


def tree_class_votes(tree: Any, X: Any, n_classes: list[int]) -> Array:
    """Return a tree's probabilities, with the classes of all outputs side by side."""
    shares = tree.tree_.predict(X).reshape(X.shape[0], len(n_classes), -1)
    if len(n_classes) == 1 and shares.shape[2] == n_classes[0]:
        return shares[:, 0]
    votes = np.zeros((X.shape[0], sum(n_classes)))
    for i, seen in enumerate(tree.classes_ if len(n_classes) > 1 else [tree.classes_]):
        votes[:, sum(n_classes[:i]) + seen] = shares[:, i, : len(seen)]
    return votes
