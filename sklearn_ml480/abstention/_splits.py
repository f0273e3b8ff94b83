"""Which rows train the classifier, which tune its rule, and which certify it.

No split divides a group: a model that has seen one of a group's rows knows the others.
"""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Indices, Mask
from .._base.wrappers import requests_groups
from .._data.splits import stratified_folds

Fold = tuple[Indices, Indices]

NO_ROWS = np.empty(0, dtype=np.intp)
# If max_risk allows this many errors among the held-out rows, some of those rows can be spared
# as the pilot, which saves the cross-fitting.
AMPLE_ERRORS = 200


class RowSplit(NamedTuple):
    """Row positions by role.

    ``pilot`` rows are out of sample, and fit the calibration and place the thresholds. They are
    the test rows of ``folds``, if there are any. ``held_out`` rows serve only the certificate's
    tests, and ``independent`` are one of them from each group. ``groups`` has every row's group.
    """

    train: Indices
    pilot: Indices = NO_ROWS
    folds: tuple[Fold, ...] = ()
    held_out: Indices = NO_ROWS
    independent: Indices = NO_ROWS
    groups: Indices = NO_ROWS


def cross_fitting_split(train: Indices, folds: list[Fold]) -> RowSplit:
    """Use the rows to train and again, out of fold, as the pilot."""
    if not folds:
        raise ValueError(
            f"Cross-fitting on {len(train)} sample(s) leaves no rows to hold out: it needs a "
            "class of two rows (or groups) or more, and a cv with at least one split."
        )
    return RowSplit(train, np.concatenate([test for _, test in folds]), tuple(folds))


def certificate_split(
    cv: Any,
    X: Any,
    y: Array,
    groups: Indices | None,
    rng: np.random.Generator,
    *,
    fraction: float,
    max_risk: float,
    frozen: bool,
    large_pilot: bool,
) -> RowSplit:
    """Hold out a ``fraction`` of the groups, which nothing but the certificate's tests will see.

    A calibration or a bound by class learns from the pilot's labels, and needs a ``large_pilot``.
    """
    rows = np.arange(len(y))
    codes = rows if groups is None else groups
    if frozen or is_fold_count(cv):
        # This split never looks at the labels: stratified rows are not independent draws.
        members = rng.permutation(one_of_each(codes, rows, rng))
        n_chosen = len(members) if frozen else max(1, round(fraction * len(members)))
        is_held_out = shares_group(codes, members[:n_chosen])
        train, held_out = rows[~is_held_out], rows[is_held_out]
        folds = [] if frozen else make_folds(cv, X, y, groups, train, rng)
    else:
        folds = make_folds(cv, X, y, groups, rows, rng)
        train, held_out = _hold_out_last_folds(folds, len(y), fraction)
        folds = folds_within(folds, train)
    independent = np.sort(one_of_each(codes, held_out, rng))
    n_groups = len(independent)
    if folds and (large_pilot or n_groups * max_risk < AMPLE_ERRORS):
        split = cross_fitting_split(train, folds)
        return split._replace(held_out=held_out, independent=independent, groups=codes)

    # The pilot comes out of the held-out rows. Quantiles need fewer rows than a calibration does.
    n_pilot = n_groups // 3 if large_pilot else min(n_groups // 10, 4 * math.isqrt(n_groups))
    needs_pilot = large_pilot or not frozen
    if (not frozen and not len(train)) or (needs_pilot and not n_pilot):
        raise ValueError(f"{len(y)} sample(s) are too few to hold rows out for max_risk.")
    pilot, independent = map(np.sort, np.split(rng.permutation(independent), [n_pilot]))
    held_out = held_out[shares_group(codes, independent)[held_out]]
    return RowSplit(train, pilot, (), held_out, independent, codes)


def one_of_each(groups: Indices, rows: Indices, rng: np.random.Generator) -> Indices:
    """Return a random one of these rows for each of their groups, in the order of the groups."""
    shuffled = rng.permutation(rows)
    return shuffled[np.unique(groups[shuffled], return_index=True)[1]]


def shares_group(groups: Indices, members: Indices) -> Mask:
    """Return a mask of the rows that share a group with any of ``members``."""
    return np.isin(groups, groups[members])


def is_fold_count(cv: Any) -> bool:
    """Say whether ``cv`` leaves the choice of folds to us."""
    return cv is None or isinstance(cv, Integral)


def make_folds(
    cv: Any, X: Any, y: Array, groups: Indices | None, rows: Indices, rng: np.random.Generator
) -> list[Fold]:
    """Return (train, test) positions in X that lie within ``rows`` and divide no group."""
    if not is_fold_count(cv):
        # scikit-learn's other splitters would warn that they ignore the groups.
        is_builtin = type(cv).__module__.startswith("sklearn.")
        ignores_groups = is_builtin and not requests_groups(cv, "split")
        splits = cv.split(X, y, None if ignores_groups else groups) if hasattr(cv, "split") else cv
        position = np.arange(len(y))
        folds = [(np.sort(position[train]), np.sort(position[test])) for train, test in splits]
        if groups is not None:
            folds = _keep_groups_apart(folds_within(folds, rows), groups, rng)
        return folds_within(folds, rows)
    # For stratifying, a group takes the class of one of its rows.
    members = rows if groups is None else one_of_each(groups, rows, rng)
    folds = [(members[a], members[b]) for a, b in stratified_folds(y[members], cv or 5, rng)]
    if groups is None:
        return folds
    masks = [(shares_group(groups, train), shares_group(groups, test)) for train, test in folds]
    return [(rows[train[rows]], rows[test[rows]]) for train, test in masks]


def folds_within(folds: list[Fold], rows: Indices) -> list[Fold]:
    """Cut folds down to some rows, and drop those that lose a whole side."""
    cut = [(train[np.isin(train, rows)], test[np.isin(test, rows)]) for train, test in folds]
    return [(train, test) for train, test in cut if len(train) and len(test)]


def _keep_groups_apart(folds: list[Fold], groups: Indices, rng: np.random.Generator) -> list[Fold]:
    """Move a group that a fold divides to the side that a random one of its rows is on.

    If the folds run forward in time, its rows on the other side are dropped instead.
    """
    is_forward = all(train[-1] < test[0] for train, test in folds)
    order, apart = rng.permutation(len(groups)), []
    for train, test in folds:
        used = order[np.isin(order, np.r_[train, test])]
        deciding = used[np.unique(groups[used], return_index=True)[1]]
        is_tested = shares_group(groups, deciding[np.isin(deciding, test)])
        if not is_forward:
            train = test = np.sort(used)
        apart.append((train[~is_tested[train]], test[is_tested[test]]))
    return apart


def _hold_out_last_folds(folds: list[Fold], n_rows: int, fraction: float) -> Fold:
    """Hold out the test rows of the last folds, and train on the rows that they all train on.

    There are as many as bring the held-out rows nearest to ``fraction``, and at least one.
    """
    train, held_out = folds[-1] if folds else (NO_ROWS, NO_ROWS)
    for earlier_train, earlier_test in folds[-2::-1]:
        fewer, more = np.intersect1d(train, earlier_train), np.union1d(held_out, earlier_test)
        overshoots = (len(more) + len(held_out)) / 2 > fraction * n_rows
        if not len(fewer) or overshoots:
            break
        train, held_out = fewer, more
    return train, held_out
