"""The discrete part of a table: its labels, its gaps and the point masses of its numbers.

Each cell has a *state*: continuous, a gap, or one of its column's *atoms*, which are its labels or
its point masses. A cell's *place* is its state plus a fraction, which tells apart the rare labels
that share a state.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._base.types import Array, Floats, Indices, Mask
from .._data.grids import MAX_POINT_MASSES, off_grid_values
from .._data.placeholders import MAX_PLACEHOLDERS
from .._data.statistics import distinct_values, equal_up_to_rounding
from .._data.weights import WeightedRows

UNSEEN, CONTINUOUS, GAP, FIRST_ATOM = -1, 0, 1, 2
# The rarest labels share the last of this many states, in proportion to their frequencies.
MAX_ATOM_STATES = 256
# The least probability of something that fit never saw. It is low enough to make a row novel.
UNSEEN_PROBABILITY = 1e-6
# A point mass holds this share of the rows, and this many times the rows of the values beside it.
MIN_MASS_SHARE = 0.01
MIN_MASS_RATIO = 10
# With fewer rows, a column can have two values, one sign or a grid by chance.
ENOUGH_ROWS = 10
# A gap of more than this many typical steps skips a value of the grid.
GAP_STEPS = 1.5
MAX_DECIMALS = 6


class ColumnStates(NamedTuple):
    """The states of one column, and the values that it can hold. Every field can be saved."""

    # The share of the rows in each state.
    frequencies: Floats = np.array([1.0, 0.0])
    # The sorted atoms, and the start and the width of each one's interval of places.
    atoms: Floats = np.empty(0)
    starts: Floats = np.empty(0)
    widths: Floats = np.empty(0)
    # The probability of a gap, if fit saw none. Such a gap is scored, but never drawn.
    unseen: float = float(np.finfo(np.float64).tiny)
    is_float32: bool = False
    # Draws lie within these limits, and on ``(origin + k * step) / 10**decimals`` if step > 0.
    floor: float = -np.inf
    cap: float = np.inf
    origin: float = 0.0
    step: float = 0.0
    decimals: int = 0

    def find(self, values: Array) -> tuple[Indices, Mask]:
        """Return the atom nearest each value, and whether the two are equal up to rounding."""
        nearest = np.searchsorted(self.atoms[:-1] / 2 + self.atoms[1:] / 2, values)
        dtype = np.float32 if self.is_float32 else values.dtype
        return nearest, equal_up_to_rounding(self.atoms[nearest], values, dtype)

    def to_grid(self, values: Floats) -> Floats:
        if not self.step:
            return values
        unit = 10**self.decimals
        return (self.origin + self.step * np.rint((values * unit - self.origin) / self.step)) / unit


class States:
    """The ``ColumnStates`` of a table."""

    def __init__(self, columns: Sequence[ColumnStates]) -> None:
        self.columns = columns
        self.unseen, self.floor, self.cap = np.array(
            [(c.unseen, c.floor, c.cap) for c in columns]
        ).T
        self.has_numbers = np.array([c.frequencies[CONTINUOUS] > 0 for c in columns])
        self.is_mixed = np.array([c.frequencies[GAP:].any() for c in columns])

    @classmethod
    def from_saved(cls, saved: list[dict[str, Any]]) -> "States":
        return cls([ColumnStates(**fields) for fields in saved])

    def to_saved(self) -> list[dict[str, Any]]:
        return [column._asdict() for column in self.columns]

    def encode(self, X: Array) -> tuple[Array, Floats]:
        """Return X with NaN in every cell that is not continuous, and each cell's place."""
        places = np.where(np.isnan(X), np.where(self.unseen > 0, UNSEEN, GAP), CONTINUOUS) + 0.5
        for j, column in enumerate(self.columns):
            if len(column.atoms):
                atom, is_atom = column.find(X[:, j])
                places[is_atom, j] = (column.starts + column.widths / 2)[atom[is_atom]]
        return np.where(np.floor(places) == CONTINUOUS, X, np.nan), places

    def decode(self, numbers: Floats, places: Floats) -> Floats:
        """Invert ``encode``."""
        X = numbers.copy()
        for j, column in enumerate(self.columns):
            if len(column.atoms):
                is_atom, order = places[:, j] >= FIRST_ATOM, column.starts.argsort()
                at = np.searchsorted(column.starts[order], places[is_atom, j], side="right") - 1
                X[is_atom, j] = column.atoms[order[at]]
        return X

    def to_grid(self, numbers: Floats) -> Floats:
        return np.column_stack([c.to_grid(x) for c, x in zip(self.columns, numbers.T, strict=True)])

    def log_fixed_probability(self, X: Array) -> Floats:
        """Return the terms that no network learns: of unseen gaps, and of labels in their pool."""
        unseen = self.unseen + (self.unseen == 0)
        total = np.where(np.isnan(X), np.log(unseen), np.log1p(-self.unseen)).sum(axis=1)
        for j, column in enumerate(self.columns):
            if len(column.atoms) > MAX_ATOM_STATES:
                atom, is_atom = column.find(X[:, j])
                total += is_atom * np.log(column.widths[atom])
        return total

    def log_frequency(self, places: Floats) -> Floats:
        """Return the log-probability of each row's states, if the columns were independent."""
        total = np.zeros(len(places))
        for j in np.flatnonzero(self.is_mixed).tolist():
            state = np.floor(places[:, j]).astype(np.intp)
            total += np.log(np.where(state == UNSEEN, 1, self.columns[j].frequencies[state]))
        return total


def fit_states(
    X: Array, rows: WeightedRows, is_label: Mask, atoms: Sequence[Floats] | None = None
) -> States:
    """Find the states of each column of a coded matrix. Its ``atoms`` are found unless given."""
    atoms = find_atoms(X, [rows], is_label) if atoms is None else atoms
    return States(
        [
            _fit_column(column[rows.rows], rows.weight, labelled, own)
            for column, labelled, own in zip(X.T, is_label, atoms, strict=True)
        ]
    )


def find_atoms(X: Array, groups: Sequence[WeightedRows], is_label: Mask) -> list[Floats]:
    """Return each column's labels, or the values that are point masses in any group of rows."""

    def of_column(column: Array, is_label: bool) -> Floats:
        found = []
        varies = len(distinct_values(np.concatenate([column[g.rows] for g in groups]))) > 1
        for rows, weight in groups:
            values, counts = _histogram(column[rows], weight)
            if is_label or (varies and len(values) == 1):
                found.append(values)
            elif varies and _is_enough(column[rows], counts):
                found.append(values[point_masses(values, counts, column.dtype)])
        atoms = np.concatenate([column[:0], *found])
        return distinct_values(atoms) if len(atoms) else np.empty(0)

    return list(map(of_column, X.T, is_label))


def point_masses(values: Floats, counts: Array, dtype: Any) -> Mask:
    """Return which of a column's sorted values are point masses, given how often each occurs.

    A mass is far commoner than its three neighbours on each side, bar one that may be a mass too,
    or it is set apart from them. If that leaves two values or fewer, as in an indicator, there is
    no density left to fit.
    """
    windows = sliding_window_view(np.pad(counts, 3), 7)
    heaviest = np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]
    beside = np.sort(np.delete(windows[heaviest], 3, axis=1), axis=1)[:, -2]
    least = np.maximum(MIN_MASS_RATIO * beside, MIN_MASS_SHARE * counts.sum())
    is_mass = _is_set_apart(values, counts) | _is_off_grid(values, counts, dtype)
    is_mass &= _is_common(counts)
    is_mass[heaviest] |= counts[heaviest] >= least
    return is_mass | ((~is_mass).sum() <= 2)


def _is_common(counts: Array) -> Mask:
    return counts >= max(ENOUGH_ROWS, MIN_MASS_SHARE * counts.sum())


def _is_off_grid(values: Floats, counts: Array, dtype: Any) -> Mask:
    return off_grid_values(values, counts, float(np.finfo(dtype).eps))


def _is_set_apart(values: Floats, counts: Array) -> Mask:
    """Mark a few common values at either end that a gap parts from the rest, as 998 and 999 are."""
    is_apart, gaps = np.zeros(len(values), dtype=bool), np.diff(values)
    if len(gaps) and len(breaks := np.flatnonzero(gaps > GAP_STEPS * np.median(gaps)) + 1):
        for run in slice(breaks[0]), slice(breaks[-1], None):
            is_apart[run] = len(values[run]) <= MAX_PLACEHOLDERS and _is_common(counts)[run].all()
    return is_apart


def _histogram(column: Array, weight: Floats) -> tuple[Floats, Array]:
    """Return a column's distinct values, and the weight on each."""
    present, values = ~np.isnan(column), distinct_values(column)
    codes = np.searchsorted(values, column[present], side="right") - 1
    return values, np.bincount(codes, weight[present], len(values))


def _is_enough(column: Array, counts: Array) -> bool:
    return bool(max(np.count_nonzero(~np.isnan(column)), counts.sum()) >= ENOUGH_ROWS)


def _fit_column(column: Array, weight: Floats, is_label: bool, atoms: Floats) -> ColumnStates:
    (values, counts), n_gaps = _histogram(column, weight), weight[np.isnan(column)].sum()
    states = ColumnStates(atoms=atoms, is_float32=column.dtype == np.float32)
    is_atom, atom_counts = np.zeros(len(values), dtype=bool), np.zeros(len(atoms))
    if len(atoms):
        nearest, is_atom = states.find(values)
        np.add.at(atom_counts, nearest[is_atom], counts[is_atom])
    # Good and Turing's estimate of the count of new labels is that of the labels seen once.
    n_new = is_label * (counts == 1).sum()
    if (absent := atom_counts == 0).any():  # These rows lack atoms that other groups have.
        atom_counts[absent] = max(n_new, 0.5) / absent.sum()

    state_counts, starts, widths = _pool(atom_counts)
    frequencies = np.r_[counts[~is_atom].sum(), n_gaps, state_counts] / weight.sum()
    if not is_label:
        frequencies[CONTINUOUS] = frequencies[CONTINUOUS] or UNSEEN_PROBABILITY
    has_domain = _is_enough(column, counts) and len(values) > 1
    return states._replace(
        frequencies=frequencies / frequencies.sum(),
        starts=starts,
        widths=widths,
        unseen=0.0 if n_gaps else float(np.clip(n_new / weight.sum(), UNSEEN_PROBABILITY, 0.5)),
        **(_domain(values, counts, column.dtype) if has_domain else {}),
    )


def _pool(counts: Array) -> tuple[Array, Floats, Floats]:
    """Return the count of each state of the atoms, and the start and width of each atom's place."""
    own = np.sort(np.argsort(-counts, kind="stable")[: MAX_ATOM_STATES - 1])
    state = np.full(len(counts), len(own))
    state[own] = np.arange(len(own))
    totals = np.bincount(state, counts)
    widths = counts / totals[state]
    pooled = widths * (state == len(own))
    return totals, FIRST_ATOM + state + (pooled > 0) * (pooled.cumsum() - pooled), widths


def _domain(values: Floats, counts: Array, dtype: Any) -> dict[str, Any]:
    """Return the limits and the grid of a column.

    It keeps its sign. A common value at either end, such as a cap or a top rating, is a limit.
    Both also hold for what is left without the placeholders.
    """
    floor, cap = _limits(values, counts)
    if (rest := ~_is_set_apart(values, counts)).sum() >= ENOUGH_ROWS:
        inner_floor, inner_cap = _limits(values[rest], counts[rest])
        floor, cap = max(floor, inner_floor), min(cap, inner_cap)
    domain: dict[str, Any] = {"floor": floor, "cap": cap}
    values = values[~_is_off_grid(values, counts, dtype)]
    for decimals in range(MAX_DECIMALS + 1):
        scaled = values * 10**decimals
        # Every large enough float is whole, which says nothing about a grid.
        if np.abs(scaled).max() * np.finfo(dtype).eps > 1:
            break
        if equal_up_to_rounding(scaled, whole := np.rint(scaled), dtype).all():
            step = np.gcd.reduce(np.diff(whole).astype(np.int64))
            return domain | {"origin": float(whole[0]), "step": float(step), "decimals": decimals}
    return domain


def _limits(values: Floats, counts: Array) -> tuple[float, float]:
    (least, most), is_common = values[[0, -1]].tolist(), _is_common(counts)
    return (
        least if is_common[0] else 0.0 if least >= 0 else -np.inf,
        most if is_common[-1] else 0.0 if most <= 0 else np.inf,
    )
