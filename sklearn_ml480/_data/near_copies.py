"""Find near-duplicates: rows that record one *case*, such as one patient's visits or oversampling.

Splits keep such rows together, or a held-out score would be too good. There are four tests. Each is
first tried on a sample of rows (the *probes*), so a table of independent rows costs little.

*Equal rows.* If independent rows are equal by chance, other rows differ from them in only a column
or two. Those near misses, weighted by the odds of a tie in their columns, estimate how many equal
rows chance would give. Equal rows beyond that are copies.

*Close rows.* Each column is replaced by its ranks, with ties broken at random, so that independent
rows have a continuous density whatever their units, grids and categories. If that is locally flat,
the distances to a row's neighbours make ``k log(d[k + 1] / d[k])`` independent exponential draws
of one mean. A draw far above the others is an empty *shell* around the row and its k copies.

*Large cases* have more rows than a search fetches, and show their shells in a subsample. So do
harmless clusters, such as one town's customers, so these count only if the class changes there.

*Overlapping cases* leave no shell. Their sign is that a row shares its class with its nearest rows,
and hardly more than by chance with those a few dozen ranks on: the class can only be memorised.
An effect of a category would look the same, so the far rows are also sought in the same categories.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._base.blocks import row_blocks
from .._base.types import Array, Floats, Indices, Mask
from .._kernels.search import build_index
from .missing import missing_as_nan
from .statistics import distinct_values
from .weights import distinct_rows


class NearCopySettings(NamedTuple):
    # The most rows inside a shell, and the neighbours beyond it that it is measured against.
    most_copies: int = 48
    n_beyond: int = 16
    # Each search for large cases takes this many times fewer rows than the next.
    thinning: int = 8
    # A group with more than these shares of the table and of its class is a cluster, not a case.
    table_share: float = 1 / 20
    class_share: float = 1 / 6
    # A table has copies if ``least_share`` of the probes have some, and at least ``fewest_proven``.
    n_probes: int = 256
    least_share: float = 0.025
    fewest_proven: int = 5
    # Minus the log of a shell's p-value: to show that the table has copies, and once that is shown,
    # to link the rows inside the shell.
    proof: float = 7.0
    link: float = 3.0
    # A row with no shell is linked to this many nearest rows. More would chain all rows together.
    n_nearest: int = 2
    # Overlapping cases: Cohen's kappa of the class is above this for those nearest rows, and falls
    # below this share of itself for far ones.
    kappa: float = 1 / 3
    # Far rows of the same categories count if this share of rows have any. Fewer may be one case.
    alike_share: float = 1 / 3
    # The most columns in which a near miss differs: one category is two in a one-hot code.
    near_miss: int = 2
    # A repeated row is a copy if chance would give it fewer equals than this. It is below
    # ``least_share``, so that chance alone cannot reach that.
    chance_equals: float = 0.01
    # A column's density at a value is taken from this many rows on each side.
    window: int = 8
    # False links mix the targets of some groups of copies: up to this share of what chance would.
    mixed_share: float = 0.15
    n_reweightings: int = 2
    most_columns: int = 64
    # The search takes a few copies of the table, which a larger one may not have room for.
    most_cells_in_tuning: int = 2**24


SETTINGS = NearCopySettings()


class Probes(NamedTuple):
    """The probes' neighbours under some column weights, and each probe's emptiest shell."""

    weights: Floats
    distances: Floats
    neighbors: Indices
    evidence: Floats
    n_copies: Indices


def near_copy_groups(X: Any, y: Any = None) -> Indices | None:
    """Return a number for each row that its copies share, or None if rows seem independent.

    X is a table of any kind, an array of images or series, or a sequence of other samples, of
    which only equal ones are found. Large and overlapping cases are found only given classes y.
    """
    rng = np.random.default_rng(0)
    table = _as_table(X, rng)
    which = _codes(X) if table is None else distinct_rows(table)[1]
    labels = np.zeros_like(which) if y is None else np.unique(y, return_inverse=True)[1].ravel()
    class_size = np.bincount(labels)[labels]
    # Close rows that are most of their class are that class, and not one case of it.
    small = np.minimum(SETTINGS.table_share * len(which), class_size / 2)
    large = small if y is None else np.maximum(small, SETTINGS.class_share * class_size)

    counts = np.bincount(which)
    is_repeated = ((counts > 1) & (counts <= np.bincount(which, large) / counts))[which]
    groups = np.arange(len(which))
    if _repeats_are_copies(table, which, is_repeated, rng):
        groups = np.where(is_repeated, which, len(counts) + groups)
    if table is not None:
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        order = rng.permutation(len(first))
        rows = first[order]
        cases = _link_close_rows(table[rows], labels[rows], small[rows], large[rows], rng)
        groups = cases[np.argsort(order)][groups]
    groups = np.unique(groups, return_inverse=True)[1]
    return groups if groups.max() + 1 < len(groups) else None


def near_copies_among(X: Any, y: Array, rows: Indices) -> Indices | None:
    """Return the groups of some rows, for a model that tunes itself on folds of them.

    They count only if their rows share a target, for then only new cases are left to predict.
    Otherwise the rows are separate observations, such as a shop's sales by day, and each case's
    level is worth learning. The search itself ignores y, or a spiral's arms would pass for cases.
    """
    if len(rows) * X.shape[1] > SETTINGS.most_cells_in_tuning:
        return None
    groups = near_copy_groups(X[rows])
    return groups if groups is not None and _share_targets(groups, y[rows]) else None


def _share_targets(groups: Indices, y: Array) -> bool:
    """Say whether far fewer groups hold several targets than would by chance."""
    targets = np.unique(y, return_inverse=True, axis=0 if y.ndim > 1 else None)[1].ravel()
    shuffled = np.random.default_rng(0).permutation(targets)
    first = np.unique(groups, return_index=True)[1][groups]
    n_mixed, by_chance = (len(np.unique(groups[t != t[first]])) for t in (targets, shuffled))
    return n_mixed <= SETTINGS.mixed_share * by_chance


def _repeats_are_copies(
    table: Floats | None, which: Indices, is_repeated: Mask, rng: np.random.Generator
) -> bool:
    if table is None or is_repeated.mean() < SETTINGS.least_share:
        return bool(is_repeated.mean() >= SETTINGS.least_share)
    distinct = table[np.unique(which, return_index=True)[1]].T.copy()
    n_probes = round(SETTINGS.n_probes * is_repeated.mean())
    probes = rng.choice(np.flatnonzero(is_repeated), n_probes)
    odds = np.column_stack(list(map(_odds_of_a_tie, distinct, table[probes].T)))
    n_unexplained = 0
    for row, row_odds in zip(table[probes], odds, strict=True):
        differs = distinct != row[:, None]
        n_differing = differs.sum(0, np.uint8)
        misses = differs[:, (n_differing > 0) & (n_differing <= SETTINGS.near_miss)]
        expected_equals = np.where(misses, row_odds[:, None], 1).prod(axis=0).sum()
        n_unexplained += int(expected_equals < SETTINGS.chance_equals)
    return n_unexplained >= SETTINGS.least_share * SETTINGS.n_probes


def _odds_of_a_tie(column: Floats, values: Floats) -> Floats:
    """Return the odds that another row's cell equals each of these cells of the column.

    The chance is the share of the other rows that do, and at least the density near the value
    times the step of the column's grid.
    """
    column = np.sort(column / 4)  # quartered, so that no difference overflows
    first, last = (np.searchsorted(column, values / 4, side) for side in ("left", "right"))
    n_equal = last - first - 1.0
    finite = column[np.isfinite(column)]
    gaps = np.diff(finite)
    if len(gaps := gaps[gaps > 1e-12 * np.abs(finite[1:])]):  # less is rounding
        low, high = np.clip([first - SETTINGS.window, last + SETTINGS.window], 0, len(finite) - 1)
        on_grid = (high - low) * (gaps.min() / (finite[high] - finite[low] + gaps.min()))
        n_equal = np.maximum(n_equal, on_grid * np.isfinite(values))
    return n_equal / np.maximum(len(column) - 1 - n_equal, 1)


def _link_close_rows(
    table: Floats, labels: Indices, small: Floats, large: Floats, rng: np.random.Generator
) -> Indices:
    """Return the connected components of the graph that joins each row to its copies.

    The rows come shuffled. ``small`` is the most rows that each one's case may hold on the evidence
    of X alone, and ``large`` the most on that of the labels too.
    """
    ranks, n_rows = _uniform_ranks(table, rng), len(table)
    steps = [math.ceil(large.max() / SETTINGS.most_copies)] if labels.any() else []
    while steps and steps[-1] > SETTINGS.thinning:
        steps.append(math.ceil(steps[-1] / SETTINGS.thinning))
    links = [np.empty((2, 0), np.intp)]
    for step, largest in [(1, small), *((step, large / step) for step in steps)]:
        n_neighbors = min(int(largest.max()), SETTINGS.most_copies) + SETTINGS.n_beyond
        n_neighbors = min(n_neighbors, n_rows // step // 4)
        if n_neighbors <= SETTINGS.proof:
            continue
        probes = _probe(ranks, step, n_neighbors, largest)
        differs = labels[probes.neighbors] != labels[: len(probes.neighbors), None]
        radius = _shell_radius(probes, None if largest is small else differs)
        # In a plane, spirals and chessboards would pass for overlapping cases.
        if radius is None and largest is small and table.shape[1] > 2:
            radius = _overlap_radius(probes, differs, labels, _share_categories(table, probes))
        if radius is not None:
            points = ranks * probes.weights
            representative = _most_complete_copies(
                np.where(np.isinf(table), np.nan, points), radius
            )
            kept = np.unique(representative)
            shells = _shell_links(points[kept], step, n_neighbors, largest[kept], radius)
            links += [np.stack([np.arange(n_rows), representative]), kept[shells]]
    tails, heads = np.hstack(links)
    graph = sparse.coo_array((np.ones(len(tails)), (tails, heads)), (n_rows, n_rows))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def _probe(ranks: Floats, step: int, n_neighbors: int, largest: Floats) -> Probes:
    """Look among every ``step``-th row, under the column weights that show the most shells."""
    first, anchors = ranks[: SETTINGS.n_probes], ranks[::step]
    weights, trials = np.ones(ranks.shape[1]), []
    for _ in range(1 + SETTINGS.n_reweightings):
        index = build_index(anchors * weights, algorithm="brute")
        distances, neighbors = index.query(first * weights, n_neighbors + 1)
        distances, neighbors = distances[:, 1:], neighbors[:, 1:]
        shells = _emptiest_shell(distances, largest[: len(first)])
        trials.append(Probes(weights, distances, step * neighbors, *shells))
        weights = _column_weights(anchors[neighbors] - first[:, None])
    return max(trials, key=lambda t: ((t.evidence > SETTINGS.proof).sum(), t.evidence.mean()))


def _shell_radius(probes: Probes, differs: Mask | None) -> float | None:
    """Return the usual radius of a case, if enough rows have a shell.

    Given which neighbours differ in class, twice as many must do so beyond the shells as within.
    """
    proven = np.flatnonzero(probes.evidence > SETTINGS.proof)
    if len(proven) < max(SETTINGS.least_share * len(probes.evidence), SETTINGS.fewest_proven):
        return None
    n_copies = probes.n_copies[proven]
    if differs is not None:
        within = np.arange(differs.shape[1]) < n_copies[:, None]
        beyond = differs[proven].mean(axis=1, where=~within)
        if not _is_significantly_positive(beyond - 2 * differs[proven].mean(axis=1, where=within)):
            return None
    return float(np.median(probes.distances[proven, n_copies - 1]))


def _overlap_radius(probes: Probes, differs: Mask, labels: Indices, alike: Mask) -> float | None:
    """Return the radius of a case, if the nearest rows tell a row's class and the next do not."""
    n_near, n_neighbors = SETTINGS.n_nearest, differs.shape[1]
    class_size = np.bincount(labels)[labels[: len(differs)]]
    is_used = class_size > 2 * n_neighbors  # or the far neighbours would be beyond the class
    if is_used.sum() < SETTINGS.fewest_proven:
        return None
    kappa = 1 - differs[is_used] / (1 - class_size[is_used].mean() / len(labels) or 1)
    near, beyond = kappa[:, :n_near].mean(axis=1), slice(n_neighbors // 2, None)
    far, alike = kappa[:, beyond].mean(), alike[is_used, beyond]
    if alike.any(axis=1).mean() >= SETTINGS.alike_share:
        far = max(far, kappa[:, beyond].mean(where=alike))
    if far < SETTINGS.kappa * near.mean() and _is_significantly_positive(near - SETTINGS.kappa):
        return float(np.median(probes.distances[:, n_near]))
    return None


def _share_categories(table: Floats, probes: Probes) -> Mask:
    """Mark the neighbours that equal a row wherever its value is too common to be one case's."""
    alike = np.ones(probes.neighbors.shape, dtype=bool)
    for column in table.T:
        own = column[: len(alike), None]
        first, last = (np.searchsorted(np.sort(column), own, side) for side in ("left", "right"))
        is_category = last - first > SETTINGS.table_share * len(table)
        alike &= ~is_category | (column[probes.neighbors] == own)
    return alike


def _is_significantly_positive(draws: Floats) -> bool:
    """Say whether the mean is three standard errors above zero."""
    return bool(draws.mean() > 3 * draws.std() / np.sqrt(len(draws)))


def _most_complete_copies(points: Floats, radius: float) -> Indices:
    """Return each row's position, or that of a copy with fewer gaps, since a gap moves a row."""
    n_gaps = np.isnan(points).sum(axis=1)
    is_full = n_gaps <= np.quantile(n_gaps, 0.25)
    full = np.flatnonzero(is_full)
    moved = np.flatnonzero(~is_full & (n_gaps < points.shape[1]))
    distances, nearest = build_index(points[full], "nan_euclidean").query(points[moved], 1)
    representative = np.arange(len(points))
    representative[moved] = np.where(distances[:, 0] <= radius, full[nearest[:, 0]], moved)
    return representative


def _shell_links(
    points: Floats, step: int, n_neighbors: int, largest: Floats, radius: float
) -> Indices:
    """Return the edges from each row to those of every ``step``-th row within its empty shell.

    Where cases overlap a row has no shell, and takes its nearest rows within a case's ``radius``.
    """
    anchors, n_rows = points[::step].copy(), len(points)
    index, n_neighbors = build_index(anchors), min(n_neighbors, len(anchors) - 1)
    evidence, n_copies, inside = np.empty(n_rows), np.empty(n_rows, np.intp), []
    for block in row_blocks(n_rows, n_neighbors):
        distances, neighbors = index.query(points[block], n_neighbors + 1)
        evidence[block], n_copies[block] = _emptiest_shell(distances[:, 1:], largest[block])
        n_close = (distances[:, 1 : 1 + SETTINGS.n_nearest] <= radius).sum(axis=1)
        n_copies[block] = np.where(evidence[block] > SETTINGS.link, n_copies[block], n_close)
        row, place = np.nonzero(np.arange(n_neighbors) < n_copies[block, None])
        inside.append((block.start + row, step * neighbors[row, 1 + place]))
    tails, heads = edges = np.hstack(inside)
    # A lone row beside a case also sees a shell, beyond that case. The case's own one is clearer.
    is_clearer = evidence[heads] > np.maximum(evidence[tails], SETTINGS.proof)
    return edges[:, ~np.isin(tails, tails[is_clearer & (n_copies[heads] < n_copies[tails])])]


def _emptiest_shell(distances: Floats, largest: Floats) -> tuple[Floats, Indices]:
    """Return minus the log p-value of each row's emptiest shell, and the neighbours within it.

    The k-th shell gets 1 / k^2 of the test's level, since a false link to many rows costs more.
    """
    k = np.arange(1, distances.shape[1])
    spacings = k * np.diff(np.log(distances), axis=1)
    shares = spacings / spacings.sum(axis=1, keepdims=True)  # each is Beta(1, len(k) - 1)
    evidence = -(len(k) - 1) * np.log1p(-shares) - 2 * np.log(k)
    evidence[k + 1 > largest[:, None]] = 0
    return evidence.max(axis=1), 1 + evidence.argmax(axis=1)


def _column_weights(differences: Floats) -> Floats:
    """Return weights under which columns that vary within a case count for little.

    ``differences[i, k]`` is between a row and its k-th neighbour. The likeliest copies are the
    pairs with the least product of differences, which a few large ones cannot spoil.
    """
    sizes = np.abs(differences)
    log_volume = np.log(sizes).sum(axis=2)
    rows = np.argsort(log_volume.min(axis=1))[: max(10, len(sizes) // 10)]
    return 1 / sizes[rows, log_volume[rows].argmin(axis=1)].mean(axis=0)


def _uniform_ranks(table: Floats, rng: np.random.Generator) -> Floats:
    """Give each column sorted uniform draws in its own order, and tied cells in a random one.

    The ranks of a lone column would show nothing, so its cells are only spread over their grid.
    """
    if table.shape[1] == 1 and len(values := distinct_values(table[np.isfinite(table)])) > 1:
        span = values[-1] - values[0]
        cells = np.minimum((table - values[0]) / span, 2)
        return cells + max(np.diff(values).min() / span, 1e-6) * rng.random(table.shape)
    ranks = np.empty(table.shape)
    for j, column in enumerate(table.T):
        shuffled = rng.permutation(len(table))
        ranks[shuffled[np.argsort(column[shuffled])], j] = np.sort(rng.random(len(table)))
    return ranks


def _as_table(X: Any, rng: np.random.Generator) -> Floats | None:
    """Return X as numbers, with a wide table's columns added up in a few random sums."""
    width = SETTINGS.most_columns
    if sparse.issparse(X):
        at = np.arange(X.shape[1])
        sums = sparse.csr_array((1 + rng.random(len(at)), (at, at % width)))
        table = _as_numbers((sparse.csr_array(X).sorted_indices() @ sums).toarray())
    else:
        columns: list[Floats] = []
        for j, column in enumerate(_without_identifiers(X)):
            if j < width:
                columns.append(_as_numbers(column))
            else:
                term = np.nan_to_num(_as_numbers(column), posinf=0)
                columns[j % width] += (1 + rng.random()) * term
        if not columns:
            return None
        table = np.column_stack(columns)
    varies = (table != table[0]).any(axis=0)
    return table[:, varies] if varies.any() else None


def _without_identifiers(X: Any) -> Iterator[Array]:
    """Yield a table's columns, less text that never repeats: it would only hide the copies."""
    identifiers, varies = [], False
    for column in _columns(X):
        if isinstance(column[0], str) and len(set(map(str, column))) == len(column):
            identifiers.append(column)
        else:
            varies = varies or bool(_codes(column[:: -(-len(column) // 64)]).any())
            yield column
    if not varies:
        yield from identifiers


def _columns(X: Any) -> Iterator[Array]:
    """Yield the columns of a table, and nothing for other samples."""
    if is_pandas_dataframe(X):
        for _, column in X.items():  # times with a zone would come as objects, with no order
            yield missing_as_nan(column.to_numpy("M8[us]" if column.dtype.kind == "M" else None))
    elif is_into_dataframe(X):
        yield from (column.to_numpy() for column in nw.from_native(X).iter_columns())
    elif hasattr(X, "shape") or isinstance(X[0], list | tuple | np.ndarray):
        try:
            array = np.asarray(missing_as_nan(X))
        except ValueError:  # samples of unequal length
            return
        if array.ndim > 1:
            yield from array.reshape(len(array), -1).T


def _as_numbers(column: Array) -> Floats:
    """Return numbers as they are and other cells as codes. A gap is inf, which equals itself."""
    try:
        values = column.astype(np.float64)
    except (TypeError, ValueError):
        return _codes(column).astype(np.float64)
    return np.where(np.isfinite(values), values, np.inf)


def _codes(items: Any) -> Indices:
    """Number the items so that those of equal content share a number."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(_content(item), len(seen)) for item in items], np.intp)


def _content(item: Any) -> Any:
    if isinstance(item, str):
        return item
    return repr(item.tolist() if isinstance(item, np.ndarray) else item)
