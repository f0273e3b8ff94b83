"""Find the best decision stump."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uintp
from numpy.typing import NDArray

from ..._base.types import Floats, Indices, Mask
from ..jit import REASSOCIATE, kernel
from .bins import BinnedColumns, split_work
from .models import MAX_SET_LEVELS
from .sums import RowStatistics, inner_kernel, plain_kernel

# The criteria: each is the cost of one side of a split, from that side's sums. With L labels,
# channel l is label l's negative weight (y = 0), and L + l its positive weight.
ERROR = 0  # min(negative, positive): the error of the better vote
EXPONENTIAL = 1  # 2 sqrt(negative * positive): the exponential loss of the best real vote

# Costs this close, for statistics that sum to one, are tied. The first column and the lowest cut
# then win, and not the one that rounding favours.
TIE = 1e-11
# Sums are rebuilt once their rounding error may have grown by this factor.
MAX_ERROR_GROWTH = 1e3
LOG_FACTORIALS = np.log(np.arange(MAX_SET_LEVELS + 2).clip(1)).cumsum()


class Split(NamedTuple):
    """The rule of a ``NODE``, and what it does to the rows."""

    feature: int
    threshold: float
    missing_right: bool
    categories: int
    gain: float  # the fall in cost, compared with not splitting
    side: NDArray[np.uint8]  # for each row, 0 on the left and 1 on the right
    sums: Floats  # of shape (2, n_channels), added up afresh from the rows


class StumpSearch:
    """Keep a histogram of the rows' statistics for each column, and find the split of least cost.

    The bins choose a column and a cut. The rows in the two bins that meet at the cut are then
    sorted, so that the threshold can fall between any two of them.

    The ``unordered`` columns hold category codes, and are also split into any two sets. Chance
    favours large sets, so their ``chance_gain`` is added to the cost, in units of ``variance``.
    """

    def __init__(
        self,
        columns: BinnedColumns,
        statistics: RowStatistics,
        criterion: int,
        smoothing: float,
        n_jobs: int | None,
        unordered: Sequence[int] = (),
        variance: float = 0.0,
    ) -> None:
        self.columns, self.statistics = columns, statistics
        self._criterion, self._smoothing, self._n_jobs = criterion, smoothing, n_jobs
        self._sums = columns.empty_sums(statistics.n_channels)
        self._variance = variance
        is_unordered = np.isin(columns.features, unordered)
        self._unordered = np.flatnonzero(is_unordered & (np.diff(columns.offsets) > 2)).tolist()
        self.refresh()

    def refresh(self) -> None:
        """Sum the statistics of all rows again, after any change to them."""
        rows = np.arange(self.columns.n_rows)
        total = self.statistics.sum_by(np.zeros(len(rows), dtype=np.uint8), 1)[0]
        self._total, self._error_growth = total, total.copy()
        self._sums.fill(0)
        # The true sums are the stored ones times this, so that scaling a channel costs nothing.
        self._scale = np.ones(self.statistics.n_channels)
        self.columns.add(self._sums, self.statistics, rows, self._scale, total)

    def rescale(self, split: Split, factors: Floats) -> None:
        """Update the sums after the statistics on each side were multiplied by ``factors[side]``.

        All sums are scaled as the larger side was, so only the smaller side's rows are visited.
        """
        small = int(2 * np.count_nonzero(split.side) < len(split.side))
        if not _update_scales(
            factors, small, split.sums, self._scale, self._total, self._error_growth
        ):
            self.refresh()
            return
        rows = (split.side == small).nonzero()[0]
        excess = (1 - factors[1 - small] / factors[small]) / self._scale
        self.columns.add(self._sums, self.statistics, rows, excess, self._total / self._scale)

    def best_split(self) -> Split:
        """Return the best split. If every column is constant, all rows go left."""
        columns = self.columns
        cost, column, cut, missing_right = self._scan(
            self._sums, columns.offsets, columns.has_missing
        )
        best_set = None
        for unordered in self._unordered:
            set_cost, right_codes = self._best_set(unordered)
            if set_cost < cost - TIE:
                cost, column, best_set = set_cost, unordered, right_codes
        first, missing = columns.slots(column)
        codes, threshold, categories = columns.codes(column), np.inf, 0
        side = codes > cut if best_set is None else best_set[codes]
        if best_set is not None:
            missing_right = best_set[-1]
            for slot in first + np.flatnonzero(best_set[:-1]):
                categories |= (2 << int(columns.high[slot])) - (1 << int(columns.low[slot]))
        elif first + cut + 1 < missing:
            threshold, missing_right = self._place_threshold(
                column, cut, missing_right, codes, side
            )
        if columns.has_missing[column]:
            side[codes == missing - first] = missing_right
        else:
            missing_right = bool(2 * np.count_nonzero(side) > len(side))
        sums = self.statistics.sum_by(side.view(np.uint8), 2)
        rule = int(columns.features[column]), float(threshold), bool(missing_right), categories
        return Split(*rule, _gain(sums, self._criterion), side.view(np.uint8), sums)

    def _best_set(self, column: int) -> tuple[float, Mask]:
        """Return a category's least cost, with a charge for chance, and the codes on the right.

        Levels are put in order of their odds, along the main axis on which the labels' odds vary.
        """
        first, missing = self.columns.slots(column)
        n_levels = missing - first + self.columns.has_missing[column]
        sums = np.maximum(self._sums[first : first + n_levels] * self._scale, 0)
        negative, positive = sums[:, : sums.shape[1] // 2], sums[:, sums.shape[1] // 2 :]
        weight = negative + positive + self._smoothing
        excess = (positive - weight * positive.sum(axis=0) / weight.sum(axis=0)) / weight
        if excess.shape[1] > 1:
            axis = np.linalg.svd(excess * np.sqrt(weight), full_matrices=False)[2][0]
            excess = excess @ (axis * np.sign(axis[np.abs(axis).argmax()]))
        order = np.argsort(excess.ravel(), kind="stable")
        cost, cut = _best_run(
            sums[order].cumsum(axis=0), self._criterion, self._smoothing, self._variance
        )
        right = np.zeros(missing - first + 1, dtype=bool)
        right[order[cut:]] = True
        return cost, right

    def _scan(
        self, sums: Floats, offsets: Indices, has_missing: Mask
    ) -> tuple[float, int, int, bool]:
        """Return the least cost, its column, the last code on the left, and the side of NaN."""
        n_columns = len(has_missing)
        costs, choices = np.empty(n_columns), np.empty(n_columns, dtype=np.intp)

        def scan(start: int, stop: int) -> None:
            _scan_columns(
                sums,
                self._scale,
                offsets[start : stop + 1],
                has_missing[start:stop],
                self._total,
                self._criterion,
                self._smoothing,
                costs[start:stop],
                choices[start:stop],
            )

        split_work(scan, n_columns, 4 * sums.size // n_columns, self._n_jobs)
        column = _first_minimum(costs)
        cut, missing_right = divmod(int(choices[column]), 2)
        return costs[column], column, cut, bool(missing_right)

    def _place_threshold(
        self,
        column: int,
        cut: int,
        missing_right: bool,
        codes: NDArray[np.uint8],
        side: Mask,
    ) -> tuple[float, bool]:
        """Search the two bins that meet at ``cut`` value by value, and correct ``side``."""
        columns, sums = self.columns, self._sums
        low, high = columns.low, columns.high
        first, missing = columns.slots(column)
        slot = first + cut
        after = slot + 1
        # A bin of one value, however many rows it holds, has nothing inside to search.
        start = after if low[slot] == high[slot] else slot
        stop = after + int(low[after] < high[after])
        if start == stop:
            return midpoint(high[slot], low[after]), missing_right
        rows = ((codes >= start - first) & (codes < stop - first)).nonzero()[0]
        values = columns.values(column, rows)
        # This is np.unique with its inverse, which is slower on so few values.
        ordered = np.sort(values)
        distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]]])
        rank = distinct.searchsorted(values)
        # Scan a finer histogram: one bin for everything below, one for each distinct value, one
        # for everything above, and one for the missing values.
        below, above = int(start > first), int(stop < missing)
        fine = self.statistics.take(rows).sum_by(rank + below, below + len(distinct) + above + 1)
        fine /= self._scale
        fine[:below] = sums[first:start].sum(axis=0)
        fine[-1 - above : -1] = sums[stop:missing].sum(axis=0)
        fine[-1] = sums[missing]
        edge = min(start, slot + 1)
        edges = np.concatenate([high[edge - below : edge], distinct, low[stop : stop + above]])
        _, _, cut, missing_right = self._scan(
            fine, np.array([0, len(fine)]), columns.has_missing[column : column + 1]
        )
        if cut + 1 >= len(edges):  # tied with setting the missing values apart
            side[:] = False
            return np.inf, missing_right
        threshold = midpoint(edges[cut], edges[cut + 1])
        side[rows] = values > threshold
        return threshold, missing_right


@plain_kernel
def midpoint(low: float, high: float) -> float:
    """Return the midpoint, or ``low`` where rounding leaves nothing strictly below ``high``."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel(forceinline=True, fastmath=REASSOCIATE)
def _cost(negative: float, positive: float, criterion: int, smoothing: float) -> float:
    """Return one side's cost."""
    if criterion == ERROR:
        return min(negative, positive)
    return 2 * np.sqrt((negative + smoothing) * (positive + smoothing))


@inner_kernel
def chance_gain(n_levels: int, n_chosen: int) -> float:
    """Return about how much more the best of all sets of this size gains on noise than one does.

    One set's gain is a chi-squared of mean 1. The best of N independent ones is near 2 log N, and
    as sets overlap it is nearer log N. Between the two, noise seldom wins.
    """
    n_others = n_levels - n_chosen
    n_sets = LOG_FACTORIALS[n_levels] - LOG_FACTORIALS[n_chosen] - LOG_FACTORIALS[n_others]
    return 1.5 * (n_sets - LOG_FACTORIALS[2])


@plain_kernel
def _best_run(sums: Floats, criterion: int, smoothing: float, variance: float) -> tuple[float, int]:
    """Return the least cost of a cut in a list of levels, with its chance gain, and the cut.

    ``sums`` are cumulative over the levels.
    """
    n_levels, n_outputs = len(sums), sums.shape[1] // 2
    best, choice = np.inf, 0
    for cut in range(1, n_levels):
        cost = variance * chance_gain(n_levels, cut)
        for k in range(n_outputs):
            a, b = sums[cut - 1, k], sums[cut - 1, n_outputs + k]
            cost += _cost(a, b, criterion, smoothing)
            cost += _cost(sums[-1, k] - a, sums[-1, n_outputs + k] - b, criterion, smoothing)
        if cost < best - TIE:
            best, choice = cost, cut
    return best, choice


@plain_kernel
def _gain(sums: Floats, criterion: int) -> float:
    """Return the cost of all the rows together, less the costs of the two sides."""
    n_outputs = sums.shape[1] // 2
    gain = 0.0
    for k in range(n_outputs):
        negative, positive = sums[:, k], sums[:, n_outputs + k]
        gain += _cost(negative[0] + negative[1], positive[0] + positive[1], criterion, 0.0)
        for side in range(2):
            gain -= _cost(negative[side], positive[side], criterion, 0.0)
    return max(gain, 0.0)


@kernel(fastmath=REASSOCIATE)
def _scan_columns(
    sums: Floats,
    scale: Floats,
    offsets: Indices,
    has_missing: Mask,
    total: Floats,
    criterion: int,
    smoothing: float,
    costs: Floats,
    choices: Indices,
) -> None:
    """Write each column's least cost, and its choice as ``2 * cut + missing_right``."""
    n_outputs = len(total) // 2
    widest = 0
    for j in range(len(costs)):
        widest = max(widest, offsets[j + 1] - offsets[j])
    cut_costs = np.empty(widest)
    negative, positive = np.empty(widest), np.empty(widest)
    for j in range(len(costs)):
        bins, missing = sums[offsets[j] :], offsets[j + 1] - 1
        best, limit, choice = np.inf, np.inf, 0
        for missing_right in range(1 + has_missing[j]):
            # With missing values on the right, a cut after the last bin sets them apart.
            n_cuts = missing - offsets[j] - 1 + missing_right
            missing_left = has_missing[j] and not missing_right
            for cut in range(n_cuts):
                cut_costs[cut] = 0.0
            for k in range(n_outputs):
                neg, pos = uintp(k), uintp(n_outputs + k)
                neg_sum = sums[missing, neg] if missing_left else 0.0
                pos_sum = sums[missing, pos] if missing_left else 0.0
                for cut in range(n_cuts):
                    neg_sum += bins[cut, neg]
                    pos_sum += bins[cut, pos]
                    negative[cut], positive[cut] = neg_sum, pos_sum
                # The square roots have a loop to themselves, so that they vectorise.
                neg_scale, pos_scale = scale[neg], scale[pos]
                neg_total, pos_total = total[neg], total[pos]
                for cut in range(n_cuts):
                    a, b = negative[cut] * neg_scale, positive[cut] * pos_scale
                    left = _cost(a, b, criterion, smoothing)
                    right = _cost(neg_total - a, pos_total - b, criterion, smoothing)
                    cut_costs[cut] += left + right
            for cut in range(n_cuts):
                if cut_costs[cut] < limit:
                    best, choice = cut_costs[cut], 2 * cut + missing_right
                    limit = best - TIE
        costs[j], choices[j] = best, choice


@plain_kernel
def _first_minimum(costs: Floats) -> int:
    """Return ``argmin(costs)``, with the first of any that are tied up to rounding."""
    best = 0
    for j in range(1, len(costs)):
        if costs[j] < costs[best] - TIE:
            best = j
    return best


@plain_kernel
def _update_scales(
    factors: Floats, small: int, sides: Floats, scale: Floats, total: Floats, error_growth: Floats
) -> bool:
    """Update each channel's scale, total and rounding error. Return whether all are accurate."""
    is_accurate = True
    for c in range(len(total)):
        common = factors[1 - small, c]
        scale[c] *= common
        error_growth[c] = (error_growth[c] + total[c]) * common
        total[c] = sides[0, c] * factors[0, c] + sides[1, c] * factors[1, c]
        is_accurate &= error_growth[c] < MAX_ERROR_GROWTH and 1e-50 < scale[c] < 1e50
        is_accurate &= common < MAX_ERROR_GROWTH**2 * factors[small, c]
    return is_accurate
