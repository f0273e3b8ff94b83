"""Stratified hold-out sets and folds of weighted rows.

Every split shuffles the rows within their strata, lines the strata up, and takes evenly spaced
rows from that line, so that each stratum gives its share.
"""

from collections.abc import Iterator

import numpy as np

from .._base.types import Array, Floats, Indices, Mask
from .weights import WeightedRows

# A row with this share of all the weight is split between the sides, not held out whole.
FREQUENT_SHARE = 0.01


def shuffle_within(strata: Array, rng: np.random.Generator) -> Indices:
    """Return an order of the rows that is sorted by stratum, and random within each."""
    order = rng.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def hold_out(
    rows: WeightedRows,
    fraction: float,
    rng: np.random.Generator,
    *,
    strata: Array | None = None,
    min_rows: int = 1,
    max_rows: int | None = None,
) -> tuple[WeightedRows, WeightedRows]:
    """Split canonical rows into those to fit and those to score, each in its original order.

    ``strata`` has one label per row of X. Each stratum gives its share of rows but keeps at
    least one for fitting, so the second part is empty if no stratum has two distinct rows.

    Copies of a row stay on one side, so that memorising it earns nothing. The exception is a
    row so frequent that any sample would hold it: its weight is divided between the sides.
    """
    if max_rows is not None:
        fraction = min(fraction, max_rows / len(rows.rows))
    frequent = (rows.weight * fraction >= 1) & (rows.weight >= FREQUENT_SHARE * rows.weight.sum())
    held_share = np.where(frequent, fraction, 0.0)

    candidates = np.flatnonzero(~frequent)
    labels = np.zeros(len(candidates)) if strata is None else strata[rows.rows[candidates]]
    shuffle = shuffle_within(labels, rng)
    order, labels = candidates[shuffle], labels[shuffle]
    spare = order[1:][labels[1:] == labels[:-1]]
    n_held = min(len(spare), max(min_rows, round(fraction * len(order))))
    # Evenly spaced picks from rows grouped by label take each label's share.
    held_share[spare[((np.arange(n_held) + 0.5) * len(spare) / max(1, n_held)).astype(int)]] = 1

    def part(share: Floats) -> WeightedRows:
        return WeightedRows(rows.rows[share > 0], (rows.weight * share)[share > 0])

    return part(1 - held_share), part(held_share)


def validation_split(
    rows: WeightedRows, fraction: float, rng: np.random.Generator, strata: Array | None
) -> tuple[WeightedRows, WeightedRows]:
    """Return ``hold_out`` for early stopping, which needs two distinct rows on each side."""
    fitted, held = hold_out(rows, fraction, rng, strata=strata, min_rows=2)
    if min(len(fitted.rows), len(held.rows)) < 2:
        raise ValueError(
            f"early_stopping cannot spare a validation set from these {len(rows.rows)} distinct "
            "sample(s): it needs two to validate on, and two to train on, with one of each class. "
            "Use more samples, or early_stopping=False."
        )
    return fitted, held


def every_nth(
    copies: Floats, strata: Indices, period: float | Floats, phase: int, rng: np.random.Generator
) -> Floats:
    """Sample systematically: take every ``period``-th copy, and return how many each row gave.

    The period need not be whole, and may be an array with one for each stratum. With equal
    generators, the phases 0 to ``period - 1`` partition the copies.
    """
    order = shuffle_within(strata, rng)
    step = period[strata[order]] if isinstance(period, np.ndarray) else period
    copies = copies[order]
    end = np.cumsum(copies) + phase
    taken = np.empty(len(order))
    taken[order] = np.minimum(np.floor(end / step) - np.floor((end - copies) / step), copies)
    return taken


def deal_folds(
    weight: Floats, strata: Indices, n_folds: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the weight that each row has outside and inside each fold.

    The rows are shuffled within strata and dealt out like cards, a row of weight w as w cards.
    """
    order = shuffle_within(strata, rng)
    rounds, rest = np.divmod(np.append(0, weight[order].cumsum()), n_folds)
    for fold in range(n_folds):
        inside = np.empty(len(weight))
        inside[order] = np.diff(rounds + (rest - fold).clip(0, 1))
        inside[inside < 1e-9] = 0
        if inside.any():
            yield np.where(weight - inside < 1e-9, 0, weight - inside), inside


def stratified_folds(y: Array, n_folds: int, rng: np.random.Generator) -> list[tuple[Mask, Mask]]:
    """Return each fold's training and test rows. A class of one row is never tested on."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    dealt = np.flatnonzero(counts[codes] > 1)
    folds = []
    for _, inside in deal_folds(np.ones(len(dealt)), codes[dealt], n_folds, rng):
        test = np.zeros(len(y), dtype=bool)
        test[dealt] = inside > 0
        folds.append((~test, test))
    return folds
