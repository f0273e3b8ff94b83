"""Point masses: values of a column that have a probability, and not a density.

A component that shrinks on to such a value has as high a density as the covariance floor allows, so
by likelihood alone a coin flip can beat a real cluster. This file finds point masses, and corrects
the likelihood on which starts, repeated runs and numbers of components are compared.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr, xlogy

from .._base.types import Array, Floats, Indices, Mask
from .._kernels.gaussian.covariances import variances_of
from .._kernels.simd.lanes import WIDTH, aligned
from ._em import Mixture, responsibilities
from ._gaussians import Gaussians
from ._rows import AnyRows, Chunk

# So few values leave no room for clusters of several values each: they are categories.
MAX_CATEGORIES = 5
# So are up to this many, such as months or small counts, unless their histogram has a valley.
MAX_UNIMODAL_CATEGORIES = 12
# A valley is a bar under half as high as a peak on each side that holds this share of the rows.
MIN_PEAK = 0.01
# Among more values, one is a spike (a zero amount, a cap, a placeholder) if it holds this share
# of the rows, and this many times as many as the values on either side.
MIN_SHARE, INFLATION = 0.05, 4
# A correlation of this many standard errors is not chance.
SIGNIFICANT = 4
# Point masses are counted one variable at a time, which needs long chunks to be fast.
COUNTING_ROWS = 2048


class CategoricalVariable(NamedTuple):
    """One variable: a column with few values, or the indicator columns of a one-hot code."""

    columns: Indices  # (m,)
    categories: Floats  # (n_categories, m)

    def indicators(self, X: Floats) -> Mask:
        """Return which category each row has. A row with a missing cell has none."""
        cells = X[:, self.columns]
        if len(self.columns) == 1:
            values = self.categories[:, 0]
            radius = np.abs(values[1:] - values[:-1]).min() / 2
            return (np.abs(cells.T - self.categories) < radius).T
        high = cells > (self.categories.diagonal() + self.categories[-1]) / 2
        return np.column_stack([high, ~high.any(axis=1)]) & (cells == cells).all(axis=1)[:, None]


class Spike(NamedTuple):
    """A value that many rows share, in a column of many values."""

    column: int
    value: float
    tolerance: float  # half the distance to the nearest other value
    share: float  # of the rows
    deviation: float  # of the spike, were it spread over its share of the column's range
    correlated: bool = False  # whether its rows differ from the rest in another column

    def indicators(self, X: Floats) -> Mask:
        """Return which rows have the value."""
        return np.abs(X[:, [self.column]] - self.value) < self.tolerance

    def excess(self, components: Gaussians, counts: Floats) -> float:
        """Return the log-likelihood that is owed to components narrower than ``deviation``."""
        deviations = np.sqrt(variances_of(components.covariances)[:, self.column])
        return float(counts[:, 0] @ np.log(np.maximum(self.deviation / deviations, 1)))


@dataclass(frozen=True)
class PointMasses:
    """A table's categorical variables and spikes."""

    categorical_columns: list[int]
    categoricals: list[CategoricalVariable]  # without those that another determines
    spikes: list[Spike]
    # Columns of a spike and one hump, such as a mostly-zero amount, that correlate with no other.
    unrelated: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.categoricals or self.spikes)

    def corrected_log_likelihood(self, mixture: Any, rows: AnyRows) -> float:
        """Return the mixture's log-likelihood, without what it gains from the point masses."""
        gaussians = mixture.gaussians
        k = len(mixture.weights)
        marginal = self._marginal(gaussians) if self.categoricals else None
        sums = rows.reduce(functools.partial(self._chunk_sums, mixture, marginal), k, COUNTING_ROWS)
        return sums[0] + self._correction(gaussians, counts=sums[1:].reshape(k, -1))

    def _chunk_sums(self, mixture: Mixture, marginal: Gaussians | None, chunk: Chunk) -> Floats:
        """Return the log-likelihood less that of the categorical columns, and then the counts."""
        resp, _, log_likelihood = responsibilities(mixture.log_joint(chunk), chunk)
        if marginal:
            tiles = aligned(len(chunk.tiles), len(self.categorical_columns), WIDTH)
            np.take(chunk.tiles, self.categorical_columns, axis=1, out=tiles, mode="clip")
            log_likelihood -= float(np.sum(resp * marginal.log_joint(chunk._replace(tiles=tiles))))
        return np.append(log_likelihood, self._count(chunk, resp))

    def _count(self, chunk: Chunk, resp: Floats) -> Floats:
        """Return each component's weight on each category and spike, with a row for each."""
        X = chunk.tiles.transpose(1, 0, 2).reshape(chunk.tiles.shape[1], -1)[:, : len(chunk.rows)].T
        indicators = [variable.indicators(X) for variable in self.categoricals]
        indicators += [spike.indicators(X) for spike in self.spikes]
        return chunk.by_row(resp).T @ np.hstack(indicators).astype(np.float64)

    def _marginal(self, components: Gaussians) -> Gaussians:
        """Return the components over the categorical columns alone, each of weight one."""
        columns, family = self.categorical_columns, type(components)
        covariances = components.covariances[:, columns]
        if covariances.ndim == 3:
            covariances = covariances[:, :, columns]
        covariances = np.ascontiguousarray(covariances)
        weights, means = np.ones(len(covariances)), components.means[:, columns]
        return family(weights, means, covariances, family.factorise(covariances))

    def _correction(self, components: Gaussians, counts: Floats) -> float:
        """Return what to add to the rest of the log-likelihood, given ``_count`` over all rows.

        Categories count by their frequencies in each component, as in a latent class model.
        Dividing the rows by one variable then loses in the components' weights exactly what it
        gains on that variable, and pays only if other columns differ too.

        Of the correlated spikes, only the column with the most excess loses it: rows that are zero
        in several columns at once are a real cluster.
        """
        total, excess, start = 0.0, np.zeros((2, components.means.shape[1])), 0
        for variable in self.categoricals:
            part = counts[:, start : start + len(variable.categories)]
            total += np.sum(xlogy(part, part) - xlogy(part, part.sum(axis=1, keepdims=True)))
            start += part.shape[1]
        for i, spike in enumerate(self.spikes, start):
            excess[int(spike.correlated), spike.column] += spike.excess(components, counts[:, [i]])
        return float(total - excess[0].sum() - excess[1].max())


def find_point_masses(
    X: Floats, share: Floats, levels: list[Floats], deviations: Floats, has_labels: bool
) -> PointMasses:
    """Return the point masses of distinct rows X, whose columns take the sorted ``levels``.

    ``has_labels`` tells that the table also has categorical columns, which are not in X.
    """
    categoricals, spikes, binary = [], [], []
    for j, values in enumerate(levels):
        observed = ~np.isnan(X[:, j])
        if not 1 < len(values) < observed.sum():
            continue
        if len(values) == 2:
            binary.append(j)
        elif len(values) <= MAX_CATEGORIES:
            categoricals.append(CategoricalVariable(np.array([j]), values[:, None]))
        else:
            order = X[observed, j].argsort()
            starts = X[observed, j][order].searchsorted(values)
            mass = np.add.reduceat(share[observed][order], starts) / share[observed].sum()
            if _are_categories(values, mass):
                categoricals.append(CategoricalVariable(np.array([j]), values[:, None]))
            else:
                spikes += _find_spikes(j, values, mass, deviations[j])
    if not has_labels and len(categoricals) + len(binary) == np.count_nonzero(deviations):
        return PointMasses([], [], [])  # components have nothing else to differ in
    for columns in _one_hot_groups(X, binary, levels):
        low, high = np.transpose([levels[j] for j in columns])
        categories = np.where(np.eye(len(columns) + 1, len(columns)), high, low)
        categoricals.append(CategoricalVariable(np.array(columns), categories))
    columns = [j for variable in categoricals for j in variable.columns]
    spikes, unrelated = _test_correlations(X, share, spikes)
    unrelated = [
        j for j in unrelated if _has_one_hump(X[:, j], [s for s in spikes if s.column == j])
    ]
    if not has_labels and len(unrelated) == np.count_nonzero(deviations):
        unrelated = []
    return PointMasses(columns, _without_repeats(X, categoricals), spikes, tuple(unrelated))


def _are_categories(values: Floats, mass: Floats) -> bool:
    """Return whether the values are few, and do not form several clusters of adjacent ones."""
    if len(values) > MAX_UNIMODAL_CATEGORIES:
        return False
    gaps = np.diff(values)
    adjacent = gaps < 1.5 * gaps.min()
    # A value with no neighbour, such as the code 99, is no cluster. A skipped cell is an empty bar.
    kept = np.append(adjacent, False) | np.append(False, adjacent)
    bars = np.insert(mass[kept], 1 + np.flatnonzero(np.diff(values[kept]) >= 1.5 * gaps.min()), 0)
    peaks = _peaks_around(bars)
    return not np.any((2 * bars < peaks) & (peaks > MIN_PEAK))


def _has_one_hump(column: Floats, spikes: list[Spike]) -> bool:
    """Return whether the cells off the spikes have no valley that is deeper than chance."""
    kept = [np.abs(column - spike.value) >= spike.tolerance for spike in spikes]
    cells = column[np.all(kept, axis=0)]
    low, high = np.quantile(cells, [MIN_PEAK, 1 - MIN_PEAK])
    cells = cells[(low <= cells) & (cells <= high)] - low
    # On a grid, each bar spans at least two values.
    n_bars = np.clip(len(np.unique(cells)) // 2, 1, MAX_UNIMODAL_CATEGORIES)
    bars = np.histogram(cells, n_bars)[0]
    peaks = _peaks_around(bars)
    return not np.any((2 * bars < peaks) & (peaks - bars > SIGNIFICANT * np.sqrt(peaks + bars)))


def _peaks_around(bars: Array) -> Array:
    """Return, for each bar of a histogram, the lower of the highest bars on its two sides."""
    return np.minimum(np.maximum.accumulate(bars), np.maximum.accumulate(bars[::-1])[::-1])


def _find_spikes(column: int, values: Floats, mass: Floats, deviation: float) -> list[Spike]:
    if mass.max() <= MIN_SHARE:
        return []
    padded = np.concatenate([[0], mass, [0]])
    threshold = np.maximum(MIN_SHARE, INFLATION * np.maximum(padded[:-2], padded[2:]))
    # A uniform column spans sqrt(12) deviations, and a normal's peak is 1 / sqrt(2 pi) of one.
    widths = deviation * np.minimum(mass * np.sqrt(12 / (2 * np.pi)), 1)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return [
        Spike(column, values[i], gaps[i : i + 2].min() / 2, mass[i], widths[i])
        for i in np.flatnonzero(mass > threshold)
    ]


def _test_correlations(
    X: Floats, share: Floats, spikes: list[Spike]
) -> tuple[list[Spike], list[int]]:
    """Mark the spikes that correlate with another column, or with a spike in another column.

    Also return the columns of which neither the spikes nor the values do.
    """
    if not spikes:
        return spikes, []
    own = [spike.column for spike in spikes]
    columns = np.append(own, np.arange(X.shape[1]))
    scores = np.hstack([*(spike.indicators(X) for spike in spikes), X - np.fmin.reduce(X)])
    observed = ~np.isnan(X)[:, columns]
    scores[~observed] = 0
    scores -= share @ scores / np.where(observed.any(axis=0), share @ observed, 1)
    scores *= observed * np.sqrt(share)[:, None]
    sizes = np.linalg.norm(scores, axis=0)
    tested = np.flatnonzero(np.isin(columns, own))  # the spikes, and then their columns
    threshold = SIGNIFICANT / np.sqrt(len(X)) * np.outer(sizes[tested], sizes)
    pairs = np.abs(scores[:, tested].T @ scores) > threshold
    correlated = (pairs & np.not_equal.outer(columns[tested], columns)).any(axis=1)
    marked = [spike._replace(correlated=correlated[i]) for i, spike in enumerate(spikes)]
    candidates = np.setdiff1d(own, columns[tested[correlated]]).tolist()
    return marked, _unpredictable(scores, columns, candidates) if candidates else []


def _unpredictable(scores: Floats, columns: Indices, candidates: list[int]) -> list[int]:
    """Return the candidates that the other columns do not predict even together.

    Several weak correlations add up. Under independence, n R^2 of a regression is chi-squared.
    """
    unit = scores / np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    correlations = unit.T @ unit + 1e-8 * np.eye(len(columns))

    def is_chance(own: Mask) -> bool:
        cross = correlations[~own][:, own]
        explained = np.sum(cross * np.linalg.solve(correlations[~own][:, ~own], cross), axis=0)
        return not chdtrc(len(cross), len(scores) * explained.max()) < 2 * ndtr(-SIGNIFICANT)

    return [j for j in candidates if is_chance(columns == j)]


def _without_repeats(X: Floats, variables: list[CategoricalVariable]) -> list[CategoricalVariable]:
    """Drop each variable that another determines, as a month does its season, or a copy.

    They agree by construction, so their agreement is no evidence of a cluster.
    """
    if len(variables) < 2:
        return variables
    codes = np.empty((len(X), len(variables)), dtype=np.int16)  # -1 if missing
    for code, variable in zip(codes.T, variables, strict=True):
        indicators = variable.indicators(X)
        code[:] = np.where(indicators.any(axis=1), indicators.argmax(axis=1), -1)
    sizes = np.array([np.count_nonzero(np.bincount(code + 1)[1:]) for code in codes.T])
    kept, undecided = [], np.ones(len(variables), dtype=bool)
    for i in np.argsort(-sizes, kind="stable"):
        if undecided[i]:
            kept.append(variables[i])
            undecided[i] = False
            undecided[_determined_by(codes, i, undecided)] = False
    return kept


def _determined_by(codes: NDArray[np.int16], i: int, candidates: Mask) -> Indices:
    """Return the candidate columns that are equal in consecutive rows of each code of column i."""
    order = codes[:, i].argsort(kind="stable")
    ordered = codes[order, i]
    pairs = np.flatnonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0))

    def agree(a: NDArray[np.int16], b: NDArray[np.int16]) -> Mask:
        return ((a == b) | (np.minimum(a, b) < 0)).all(axis=0)

    few = pairs[:: len(pairs) // 64 + 1]  # which rule out most columns cheaply
    left = np.flatnonzero(candidates & agree(codes[order[few]], codes[order[few + 1]]))
    return left[agree(codes[:, left][order[pairs]], codes[:, left][order[pairs + 1]])]


def _one_hot_groups(X: Floats, binary: list[int], levels: list[Floats]) -> list[list[int]]:
    """Gather two-valued columns into groups of which at most one is high in any row."""
    groups: list[list[int]] = []
    taken = np.zeros((len(binary), -(-len(X) // 8)), dtype=np.uint8)  # a bit for each row
    for j in binary:
        high = np.packbits(X[:, j] > levels[j].mean())
        free = np.flatnonzero(~(taken[: len(groups)] & high).any(axis=1))
        group = free[-1] if len(free) else len(groups)
        if group == len(groups):
            groups.append([])
        groups[group].append(j)
        taken[group] |= high
    return groups
