"""Find the rows that would give a person away, and recognise them among draws.

A row is *common* if other people are likely to have it too, as in a table of a few categories.
Draws must repeat such rows. Any other is *exposed*: no draw may equal it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from ..._base.types import Array, Floats, Indices, Mask
from ._bloom import FILTER_ODDS, Hashes, cell_hashes, row_hashes
from ._marginals import FEW_VALUES, Marginal, to_grid, to_quantities

MIN_PEOPLE = 5
# A row is exposed if fewer other rows than this are expected to equal it. The limit is higher in a
# table that is mostly copies, and higher still if identifiers show that they are one person's.
MIN_MATCHES, MIN_MATCHES_OF_COPIES, MIN_MATCHES_WITH_IDS = 0.05, 0.3, 0.5
# Without identifiers, a row is common if it has over this many copies, or this share of the rows.
COMMON_COPIES, COMMON_SHARE = 100, 0.1
# The exception is a *spike*, which is one person's up to MAX_PERSONAL_COPIES: a row with more
# copies than a Poisson test at SPIKE_LEVEL allows, given SPIKE_MARGIN times the count that its
# neighbours predict.
MAX_PERSONAL_COPIES, SPIKE_MARGIN, SPIKE_LEVEL = 1000, 4, 0.01
# Leaving out this share of the rows, as people's copies, is worth a warning.
NOTABLE_SHARE = 0.01


class People(NamedTuple):
    owners: Indices  # who each row belongs to
    is_exposed: Mask
    n_repeated: int  # the people with many copies that no identifier accounts for


def thin_spared_draws(hashes: Hashes, is_judged: Mask, is_stopped: Mask) -> Mask:
    """Mark, of the draws that a filter never stops, as large a share as its false positives.

    It never stops those that it does not judge, nor the common rows, which recur among the draws.
    Unless thinned too, they would be over-represented, and so would their zeros and gaps.
    """
    _, which, copies = np.unique(hashes, return_inverse=True, return_counts=True)
    is_spared = ~is_judged | (copies[which] >= MIN_PEOPLE)
    share = min(is_stopped[~is_spared].sum() / max((~is_spared).sum(), 1), 1 / FILTER_ODDS)
    # Draws come in random order, so evenly spaced ones are a fair sample.
    return is_spared & (np.cumsum(is_spared) * share % 1 < share)


def find_people(
    cells: Floats,
    marginals: list[Marginal],
    columns: list[int],
    owners: Indices | None,
    has_people: bool,
) -> People:
    """Judge the rows by some columns. ``owners`` is None unless an identifier repeats."""
    hashes = row_hashes(cells, columns)
    _, first, which, copies = np.unique(hashes, True, True, True)
    rows, hashes = cells[first], hashes[first]
    matches = _expected_matches(rows, hashes, np.ones(len(rows)), marginals, columns)
    is_spike, is_blank = np.zeros((2, len(rows)), dtype=bool)
    if len(rows) < len(cells):
        is_blank, is_identifying = _judge_measurements(rows, marginals, columns)
        expected = SPIKE_MARGIN * _expected_matches(rows, hashes, copies, marginals, columns)
        is_spike = (copies > 2) & (pdtrc(copies - 2, expected) < SPIKE_LEVEL / len(rows))
        is_spike &= is_identifying & (has_people and len(columns) > 2)
    if owners is None:
        is_rare = copies <= np.clip(COMMON_SHARE * len(cells), MIN_PEOPLE, COMMON_COPIES)
        is_spike &= copies <= np.clip(COMMON_SHARE * len(cells), COMMON_COPIES, MAX_PERSONAL_COPIES)
        is_exposed = is_rare & (matches < MIN_MATCHES) & ~(is_blank & (copies >= MIN_PEOPLE))
    else:
        holders = np.bincount(np.unique(owners * len(first) + which) % len(first))
        is_rare = holders < MIN_PEOPLE
        is_spike &= is_rare
        is_exposed = (holders == 1) & (matches < MIN_MATCHES_WITH_IDS)
    # If most rows are copies of a few isolated ones, every rare row is taken to be one person's.
    is_isolated = is_exposed | (is_rare & (matches < MIN_MATCHES_OF_COPIES) & (len(columns) > 2))
    if copies[is_isolated & (copies > 1)].sum() > len(cells) / 2:
        is_exposed = is_rare
    is_spike &= ~is_exposed
    is_exposed |= is_spike
    if owners is not None:
        return People(owners, is_exposed[which], 0)
    # Repeated rows that one column tells apart are a catalogue of things, and not people.
    n_labels = [len(marginals[j].get("labels", ())) for j in columns]
    if len(columns) == 1 or len(cells) > len(first) == max(n_labels):
        is_exposed[:] = False
    is_exposed &= has_people | (copies < MIN_PEOPLE)
    is_repeated = is_exposed & (is_spike | (copies >= MIN_PEOPLE))
    if copies[is_repeated].sum() < NOTABLE_SHARE * len(cells):
        is_repeated &= is_spike
    owners = np.where(is_exposed[which], which, len(first) + np.arange(len(cells)))
    return People(owners, is_exposed[which], int(is_repeated.sum()))


def _judge_measurements(
    rows: Floats, marginals: list[Marginal], columns: list[int]
) -> tuple[Mask, Mask]:
    """Mark the rows that are blank in the columns of many values, and the identifying ones.

    Zeros, gaps and a column's usual value are blank. An identifying row has two other cells, not
    only extremes, as limits and codes such as -999 are. No row is blank if its other columns
    single it out by a rare mix of values, each of which other rows have too.
    """
    measured = [j for j in columns if len(np.unique(rows[:, j])) > FEW_VALUES]
    n_filled, has_inner = np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
    for j in measured:
        x, marginal = rows[:, j], marginals[j]
        is_filled = is_inner = _cell_chances(x, marginal) <= 0.5
        if "knots" in marginal:
            is_filled = is_filled & (to_quantities(x, marginal) != 0)
            is_inner = is_filled & ~np.isin(x, marginal["knots"][[0, -1]])
        n_filled, has_inner = n_filled + is_filled, has_inner | is_inner
    n_alike = np.full(len(rows), float(len(rows)))
    for j in sorted(set(columns) - set(measured)):
        chance = _cell_chances(rows[:, j], marginals[j])
        n_alike *= np.where((chance > 0.5) | (chance <= 1 / len(rows)), 1, chance)
    is_blank = (n_filled == 0) & (n_alike >= MIN_MATCHES) & bool(measured)
    return is_blank, (n_filled >= 2) & has_inner


def _expected_matches(
    rows: Floats, hashes: Hashes, copies: Array, marginals: list[Marginal], columns: list[int]
) -> Floats:
    """Return, for distinct rows, how many of as many new ones would equal each.

    It is the larger of two estimates. One takes the columns as independent. The other allows for
    their dependence: it counts the rows that differ in one column, each as ``copies``, times that
    cell's chance.
    """
    independent, by_neighbours = np.full(len(rows), float(len(rows))), np.zeros(len(rows))
    for j in columns:
        chance = _cell_chances(rows[:, j], marginals[j])
        independent *= np.where(chance > 0.5, 1, chance)  # the usual value singles out nobody
        which = np.unique(hashes - cell_hashes(rows[:, j], j), return_inverse=True)[1]
        n_neighbours = np.bincount(which, copies)[which] - copies
        by_neighbours = np.maximum(by_neighbours, n_neighbours * chance)
    return np.maximum(independent, by_neighbours)


def _cell_chances(column: Floats, marginal: Marginal) -> Floats:
    """Return each cell's share of the rows. A lone number's is spread over the grid around it."""
    values, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    chance = counts / len(column)
    if "knots" in marginal and len(values) > min(FEW_VALUES, len(column) - 1) > 1:
        n_present = np.count_nonzero(values == values)
        room = np.gradient(to_grid(values[:n_present], marginal)).clip(min=1)
        spread = 0 if marginal["decimals"] is None else 1 / room
        chance[:n_present] *= np.where(counts[:n_present] == 1, spread, 1)
    is_gap = np.isnan(values)  # which tells nothing about anyone
    if "labels" in marginal and marginal["labels"][-1] is None:
        is_gap = values == len(marginal["labels"]) - 1
    return np.where(is_gap, 1, chance)[which]


def check_enough_people(owners: Indices) -> None:
    if (n_people := len(np.unique(owners))) < MIN_PEOPLE:
        raise ValueError(
            f"X is too small to hide anyone in: its rows (n_samples={len(owners)}) come from "
            f"{n_people} individuals, and draws would give them away. A sampler needs at least "
            f"{MIN_PEOPLE}, and many more to be of use."
        )
