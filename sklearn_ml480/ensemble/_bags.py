"""Which rows each member of a bag learns from, and how their outputs are randomised."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.validation import refuse_oversized
from .._base.weights import class_factors, distinct_rows
from ._members import Array

MOST_WEIGHT = 2.0**52
LARGEST_COPIES = 4 * 2**30


class Pool(NamedTuple):
    """The rows that bags are drawn from, in an order that ignores the order of X.

    Rows of X that are equal, targets included, form a group. A group's weight is shared evenly
    among its entries in the pool, so a weighted row and a repeated row give the same pool.
    """

    rows: Array  # each entry's position in X
    weight: Array
    group: Array
    group_of_row: Array  # for each row of X
    share_of_row: Array  # of its group's weight


def as_counts(weight: Array) -> Array:
    """Return the weights with a mean of at least 1, so that shares do not pass for one row."""
    total, n_rows = weight.sum(), np.count_nonzero(weight)
    if not total <= MOST_WEIGHT:
        raise ValueError(f"sample_weight adds up to {total:g} rows. Divide it by its mean.")
    return weight / total * n_rows if total < n_rows else weight


def whole_copies(weight: Array) -> Array:
    """Return how many rows each weight is written out as."""
    return np.maximum(np.floor(weight * (1 + 1e-9)), weight > 0)


def make_pool(X: Any, numbers: Any, y: Array, weight: Array, most_copies: float) -> Pool:
    """Give each group one entry for each unit of its weight, up to ``most_copies``.

    ``numbers`` is X as a numeric matrix. If it is None, each row is a group of its own.
    """
    first = group_of_row = np.arange(len(y))
    if numbers is not None:
        first, group_of_row = distinct_rows(np.column_stack([distinct_rows(numbers)[1], y]))
    totals = np.bincount(group_of_row, weight)
    copies = np.minimum(whole_copies(totals), most_copies)
    refuse_copies(X, copies.sum())
    group = np.repeat(np.arange(len(totals)), copies.astype(np.intp))
    share = np.divide(weight, totals[group_of_row], out=np.zeros(len(y)), where=weight > 0)
    return Pool(first[group], totals[group] / copies[group], group, group_of_row, share)


def refuse_copies(X: Any, n_rows: float) -> None:
    """Refuse to write X out as ``n_rows`` rows if the added ones take too much memory."""
    cells = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    refuse_oversized(
        "Repeating the rows",
        8 * (cells + 8) * (n_rows - X.shape[0]),
        LARGEST_COPIES,
        "Weights count as copies of a row: divide sample_weight by its mean, or lower max_samples.",
    )


def how_many(wanted: float | None, available: float) -> int:
    """Return a count given as itself, as a share of ``available``, or as None for all."""
    if wanted is None:
        return round(available)
    if isinstance(wanted, int | np.integer):
        return int(wanted)
    return max(1, int(wanted * available * (1 + 1e-12)))


def weigh_classes(class_weight: Any, classes: list[Array], codes: Array, weight: Array) -> Array:
    """Return the weights times the factor of each entry's class in each output."""
    wanted = [class_weight] * len(classes) if isinstance(class_weight, str) else class_weight
    wanted = [wanted] if isinstance(wanted, dict) else wanted
    kind = str if isinstance(class_weight, str) else dict
    if len(wanted) != len(classes) or not all(isinstance(item, kind) for item in wanted):
        raise ValueError(f"class_weight needs one dict for each of y's {len(classes)} outputs.")
    product = weight.copy()
    for rule, names, column in zip(wanted, classes, codes.T, strict=True):
        product *= class_factors(rule, names, np.bincount(column, weight, len(names)))[column]
    if not 0 < product.sum() < np.inf:
        raise ValueError(f"With class_weight, the weights add up to {product.sum():g}.")
    return product


def bootstrap(weight: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return how often each entry comes up in draws with replacement, by weight."""
    return rng.multinomial(n_draws, weight / weight.sum()).astype(np.float64)


def subsample(weight: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return the weights of entries drawn evenly without replacement, and 0 for the rest."""
    return np.where(rng.permutation(len(weight)) < n_draws, weight, 0.0)


def shuffled(pool: Pool, entries: Array, rng: np.random.Generator) -> Array:
    """Return entries in random order, with the copies of a row side by side.

    A member that cuts its rows into folds must find them neither sorted nor in two folds at once.
    """
    groups, which = np.unique(pool.group[entries], return_inverse=True)
    return entries[np.argsort(rng.permutation(len(groups))[which], kind="stable")]


def left_out(pool: Pool, counts: Array, rng: np.random.Generator) -> Array:
    """Return the rows of X that a bootstrap missed.

    Each draw of a group fell on one of its rows, by their shares of its weight.
    """
    draws = np.bincount(pool.group, counts, minlength=len(pool.group_of_row))
    missed = (1 - pool.share_of_row) ** draws[pool.group_of_row]
    return np.flatnonzero(rng.random(len(missed)) < missed)


def flip_labels(
    codes: Array, n_classes: list[int], probability: float, rng: np.random.Generator
) -> Array:
    """Move each label, with some probability, to one of the other classes of its column."""
    steps = rng.integers(1, np.maximum(n_classes, 2), size=codes.shape)
    return (codes + steps * (rng.random(codes.shape) < probability)) % n_classes
