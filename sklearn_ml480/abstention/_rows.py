"""Splitting and comparing the rows of input whose form only the wrapped model understands."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.model_selection import GroupKFold
from sklearn.utils import _safe_indexing

from .._base.blocks import row_blocks
from .._base.seeds import draw_seed
from .._base.sklearn_private import num_samples
from .._base.weights import canonical_rows

Rows = NDArray[np.intp]


def take(X: Any, rows: Rows) -> Any:
    """Return these rows of X, given in rising order, in X's own form."""
    return X if len(rows) == num_samples(X) else _safe_indexing(X, rows)


def split_off(rows: Rows, n_rows: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return a random ``n_rows`` of the rows, and the rest."""
    shuffled = rng.permutation(rows)
    return np.sort(shuffled[:n_rows]), np.sort(shuffled[n_rows:])


def hold_out(groups: Rows, fraction: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return the rows of the training groups, and one random row of each held-out group.

    The split never looks at the labels: stratified rows are not independent draws.
    """
    shuffled = rng.permutation(len(groups))
    one_each = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
    held_out, _ = split_off(one_each, max(1, round(fraction * len(one_each))), rng)
    return np.flatnonzero(~np.isin(groups, groups[held_out])), held_out


def make_folds(
    cv: Any, X: Any, y: NDArray[Any], groups: Rows | None, rows: Rows, rng: np.random.Generator
) -> list[tuple[Rows, Rows]]:
    """Return (train, test) positions in X that lie within ``rows``."""
    cv = 5 if cv is None else cv
    if isinstance(cv, Integral) and groups is None:
        folds = _stratified_folds(int(cv), y[rows], rng)
    elif isinstance(cv, Integral) or hasattr(cv, "split"):
        if isinstance(cv, Integral):
            cv = GroupKFold(cv, shuffle=True, random_state=draw_seed(rng))
        folds = cv.split(take(X, rows), y[rows], None if groups is None else groups[rows])
    else:
        position = np.arange(len(y))
        folds = [[np.isin(rows, position[part]) for part in fold] for fold in cv]
    pairs = [(np.sort(rows[train]), np.sort(rows[test])) for train, test in folds]
    if not any(len(test) for _, test in pairs):
        raise ValueError(
            f"Cross-fitting on {len(rows)} sample(s) leaves no rows to hold out: it needs a "
            "class of two rows or more, and a cv with at least one split."
        )
    return [(train, test) for train, test in pairs if len(test)]


def _stratified_folds(n_folds: int, y: NDArray[Any], rng: np.random.Generator) -> Iterable[Any]:
    """Deal each class round the folds. A class of one row stays in every training part."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    shuffled = rng.permutation(np.flatnonzero(counts[codes] > 1))
    fold = np.full(len(y), -1)
    fold[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(shuffled)) % n_folds
    return [(fold != k, fold == k) for k in range(min(n_folds, len(shuffled)))]


def repeated_share(X: Any) -> float:
    """Return the share of rows that are exact copies of an earlier row."""
    n_rows = num_samples(X)
    if sparse.issparse(X):
        return 1 - len(canonical_rows(X).rows) / n_rows
    if not hasattr(X, "shape"):
        return 1 - len({hash(_content(row)) for row in X}) / n_rows
    distinct: set[int] = set()
    for block in row_blocks(n_rows, int(np.prod(X.shape[1:]))):
        distinct.update(hash(_content(row)) for row in np.asarray(_safe_indexing(X, block)))
    return 1 - len(distinct) / n_rows


def _content(row: Any) -> bytes | str:
    if isinstance(row, np.ndarray):
        return repr(row.tolist()) if row.dtype.hasobject else row.tobytes()
    return repr(row)
