"""Find where a label, a gap or a point mass decides another column's value, or rules one out.

Each frequent value of a column is a *state*. One product of indicators counts how often each two
states occur together: always, for a value that is forced, or never.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..._base.types import Floats, Indices, Mask
from ._marginals import FEW_VALUES, Marginal
from ._rules import Implication, among, same

# The rows that must support a rule: a tenth of the table, within this range. With no exception in
# 30 rows, exceptions may still be as common as one in ten.
SUPPORT_RANGE = 10, 30
# The commonest value of a column of many numbers is a state if it has this share of the rows.
MIN_POINT_MASS = 0.05
# Two labels exclude each other if they never occur together, although independence predicts this
# many rows, or this share. Once two columns have such a pair, other pairs need only significance.
EXCLUSION_ROWS, EXCLUSION_SHARE = 100, 0.01
# These bound the work on long and wide tables.
SCREEN_ROWS, MAX_STATES, MAX_CANDIDATES = 2048, 1024, 20_000

# A column's distinct cells, and how often each occurs.
Counts = tuple[Floats, Indices]


def find_implications(
    cells: Floats,
    marginals: list[Marginal],
    counts: list[Counts],
    is_pair: Mask,
    rows_for: Callable[[int, int], Floats],
    threshold: Callable[[int], float],
) -> Iterator[Implication]:
    """Yield the rules between the columns of ``is_pair`` that no earlier one implies.

    ``rows_for`` returns the rows that are separate evidence on two columns, and ``threshold`` the
    evidence that is needed among a number of candidates.
    """
    least = int(np.clip(len(cells) / 10, *SUPPORT_RANGE))
    states = _states(marginals, counts, least)
    if len(states) < 2:
        return
    totals, column, values = map(np.array, zip(*states, strict=True))
    screen = same(cells[:SCREEN_ROWS, column], values).astype(np.float32)
    together, alone = screen.T @ screen, screen.sum(axis=0)[:, None]
    shares, needed = totals / len(cells), threshold(2 * len(states) ** 2)
    # Each state's rows as bits, so that a check on all the rows is one short conjunction.
    bits = [np.packbits(same(cells[:, j], np.array(value))) for _, j, value in states]
    is_label = np.array(["labels" in marginal for marginal in marginals])
    # States of the same rows, such as the gaps of a block of columns, follow the first of them.
    leaders: dict[bytes, int] = {}
    for a in np.lexsort([~is_label[column], ~is_pair[:, column].any(axis=0)]).tolist():
        leaders.setdefault(bits[a].tobytes(), a)
    own, leader = np.arange(len(states)), np.array([leaders[each.tobytes()] for each in bits])
    is_tried = np.outer(leader == own, leader == own) | (own[:, None] == leader)
    is_tried &= is_pair[np.ix_(column, column)]

    expected = min(EXCLUSION_ROWS, EXCLUSION_SHARE * len(cells))
    are_labels = np.outer(is_label[column], is_label[column])
    excludes = np.zeros_like(is_pair)
    for a, b in np.argwhere(are_labels & (together == 0) & (np.outer(totals, shares) >= expected)):
        if not excludes[column[a], column[b]]:
            excludes[column[a], column[b]] = not (bits[a] & bits[b]).any()
    converses = []
    found: dict[tuple[int, int, bool], list[float]] = {}
    for negated in (False, True):
        surprise = -np.log(1 - shares if negated else shares)
        candidates = is_tried & (together == (0 if negated else alone))
        candidates &= np.outer(totals, surprise) > needed
        for a, b in np.argwhere(candidates)[:MAX_CANDIDATES].tolist():
            source, target = int(column[a]), int(column[b])
            # Correlated numbers miss many pairs, so only gaps and forced values are ruled out.
            is_special = np.isnan(values[b]) or (source, b, False) in found
            if negated and not (is_special or excludes[source, target]):
                continue
            if (bits[a] & (bits[b] if negated else ~bits[b])).any():
                continue
            if len(rows := rows_for(source, target)) < len(cells):
                support = same(rows[:, source], values[a]).sum()
                if support < least or support * surprise[b] <= needed:
                    continue
            found.setdefault((source, b, negated), []).append(float(values[a]))
            if leader[b] == a:
                given, then = [float(values[a])], [float(values[b])]
                converses.append(Implication(target, [source], given, then, True, True))

    rules: dict[tuple[object, ...], Implication] = {}
    for (source, b, negated), given in found.items():
        rule = Implication(int(column[b]), [source], sorted(given), [], False, negated)
        key = source, rule.target, str(rule.given), negated, np.isnan(values[b])
        rules.setdefault(key, rule).then.append(float(values[b]))
    # Followers come first, then forced values, and labels decide sooner than numbers do.
    ordered = sorted(
        [*converses, *rules.values()],
        key=lambda r: (not r.given_negated, not is_label[r.inputs[0]], r.then_negated),
    )
    yield from _without_repeats(ordered, counts, least)


def _states(
    marginals: list[Marginal], counts: list[Counts], least: int
) -> list[tuple[int, int, float]]:
    """Return the commonest states, each as its count, its column and its cell."""
    states = []
    for j, (values, totals) in enumerate(counts):
        is_state = (totals >= least) & (len(values) > 1)
        if "knots" in marginals[j] and len(values) > FEW_VALUES:
            is_mode = (totals == totals.max()) & (totals >= MIN_POINT_MASS * totals.sum())
            is_state &= is_mode | np.isnan(values)
        states += [(int(totals[k]), j, float(values[k])) for k in np.flatnonzero(is_state)]
    return sorted(states, key=lambda state: -state[0])[:MAX_STATES]


def _without_repeats(
    rules: list[Implication], counts: list[Counts], least: int
) -> Iterator[Implication]:
    """Yield the rules that exclude some pair of values that no earlier one does."""

    def representatives(j: int) -> Floats:
        """Return a column's frequent values, and one of the others."""
        values, totals = counts[j]
        return np.append(values[totals >= least], values[totals < least][:1])

    excluded: dict[tuple[int, int], Mask] = {}
    for rule in rules:
        source, target = rule.inputs[0], rule.target
        breaks = among(representatives(target), rule.then) == rule.then_negated
        pairs = np.outer(among(representatives(source), rule.given) != rule.given_negated, breaks)
        if (pairs & ~excluded.setdefault((source, target), np.zeros_like(pairs))).any():
            excluded[source, target] |= pairs
            excluded[target, source] = excluded[source, target].T
            yield rule
