"""Private bins: count a column on a public grid of cells, and merge cells with too few rows."""

import math
from fractions import Fraction
from random import Random
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Floats, Indices
from .._data.frames import Column, sort_labels
from ._counts import noise_deviation, private_histogram
from ._mechanisms import GRID, Mechanism
from ._schema import canonical_label
from ._totals import HISTOGRAM_SENSITIVITY


class Bins(NamedTuple):
    """One column's bins. The last cell holds the missing values, and has the last bin to itself."""

    of_cell: Indices
    counts: Floats  # noisy, for each cell
    is_ordered: bool

    @property
    def mass(self) -> Floats:
        """The noisy number of rows in each bin, and at least 1."""
        return np.maximum(np.bincount(self.of_cell, self.counts), 1)


def public_grid(low: float, high: float, signal_to_noise: float, centre: float) -> Floats:
    """Return the cells' inner edges: evenly spaced, and ever closer towards zero, for long tails.

    The noise on a merged bin grows with its cells, so there are fewer on a thinner budget. The
    first cell and the last hold the values beyond the bounds. A placeholder such as -999 can widen
    bounds that a search found, so their edges are densest at the search's private median,
    ``centre``, and not at zero. It is NaN for declared bounds.
    """
    size = int(np.clip(4 * math.sqrt(signal_to_noise), 6, 128))
    origin, steps = min(max(0, low), high), (high - low) * np.geomspace(1e-3, 0.1, size // 4)
    if low <= centre <= high:
        origin, steps = centre, (high - low) * np.geomspace(1e-5, 0.1, size // 2)
    edges = np.unique(
        np.r_[np.linspace(low, high, size + 1), origin - steps, origin, origin + steps]
    )
    return np.r_[np.nextafter(low, -np.inf), edges[(low <= edges) & (edges <= high)]]


def cells_of(values: Floats, edges: Floats | None, n_cells: int) -> Indices:
    """Return each value's cell, which includes its upper edge. Without edges, values are codes."""
    cells = values if edges is None else np.searchsorted(edges, values)
    return np.where(np.isnan(values), n_cells - 1, cells).astype(np.intp)


def private_bins(
    cells: Indices, n_cells: int, is_ordered: bool, max_bins: int, mechanism: Mechanism, rng: Random
) -> Bins:
    """Release a histogram of the cells. Merge neighbours, or pool the rare categories, by it."""
    counts = private_histogram(cells, n_cells, mechanism, rng)
    present, noise = counts[:-1], noise_deviation(mechanism)
    if is_ordered:
        of_cell = _merge_neighbours(present, max(2 * noise, len(cells) / max_bins))
    else:
        is_common = (present > noise) & (np.argsort(np.argsort(-present)) < max_bins - 1)
        of_cell = np.where(is_common, np.cumsum(is_common) - 1, is_common.sum())
    return Bins(np.r_[of_cell, of_cell.max() + 1], counts, is_ordered)


def _merge_neighbours(counts: Floats, min_count: float) -> Indices:
    """Close a bin whenever it holds ``min_count`` rows. What is left over joins the last."""
    of_cell, n_closed, held = np.empty(len(counts), dtype=np.intp), 0, 0.0
    for cell, count in enumerate(counts):
        of_cell[cell], held = n_closed, held + count
        if held >= min_count:
            n_closed, held = n_closed + 1, 0.0
    return np.minimum(of_cell, max(n_closed - 1, 0))


def bunched_off_centre(counts: Floats, edges: Floats, centre: float, noise: float) -> bool:
    """Say, from noisy counts, whether two neighbouring cells away from the centre hold the rows.

    Such a column is too narrow for its grid. Rows bunched *at* the centre are merely equal.
    """
    present = counts[:-1]
    pairs = present[:-1] + present[1:]
    first = int(pairs.argmax())
    # The other cells' noise adds up, so only those that stand out of it are counted.
    others = np.delete(present, [first, first + 1])
    is_bunched = pairs[first] > max(4 * others[others > 2 * noise].sum(), 5 * noise)
    fullest = first + int(present[first + 1] > present[first])
    return bool(is_bunched and fullest != np.searchsorted(edges, centre))


def label_threshold(mechanism: Mechanism, epsilon: float, delta: Fraction) -> float:
    """Return the noisy count that a label of one row passes with chance delta / (1 + e^epsilon)."""
    log_odds = np.logaddexp(0, epsilon) + math.log(delta.denominator) - math.log(delta.numerator)
    # The additions cover the variance that ``draw`` adds, and rounding.
    deviation = mechanism.scale(HISTOGRAM_SENSITIVITY) + 9 / GRID
    return (1 + deviation * math.sqrt(2 * log_odds)) * (1 + 1e-9)


def private_labels(
    column: Column, threshold: float, mechanism: Mechanism, rng: Random
) -> list[Any]:
    """Return, sorted, the labels whose noisy count is above ``label_threshold``."""
    # A categorical dtype may list labels that no row has, or list them in the rows' order.
    used, codes = np.unique(column.values[~column.missing], return_inverse=True)
    labels = [canonical_label(column.levels[code]) for code in used]
    ordered = sort_labels(set(labels))
    position = {label: at for at, label in enumerate(ordered)}
    cells = np.array([position[label] for label in labels], dtype=np.intp)[codes]
    counts = private_histogram(cells, len(ordered), mechanism, rng)
    return [label for label, count in zip(ordered, counts, strict=True) if count > threshold]
