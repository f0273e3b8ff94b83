"""Exact rules between columns: what each says, and how it is kept in draws.

A rule works on a matrix of cells, and ``holds`` checks it. A rule that ``is_enforced`` is kept by
changing its ``target`` column, given the ``inputs``. Either it ``computes`` the target, or the
target's drawn values are exchanged between rows. Draws that still break a rule are rejected.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._base.types import Array, Floats, Mask
from . import _marginals
from ._calendars import floor_to
from ._marginals import DAY, Marginal, from_quantities, resolution, to_quantities

# A key moves at most this many places to agree with its hints: a week of dates either way.
HINT_REACH = 7
MAX_NAMED_VALUES = 4
# In each round of exchanges, a broken row tries a few partners within this share of the ranks.
# None stands for the other broken rows.
EXCHANGE_REACHES = (0.01, 0.03, 0.1, None, 0.3, 0.3, None, 1, 1, None, 1, 1)
MAX_PARTNERS = 16
# The units of a time between two dates, in seconds. Months and years of the calendar have none.
UNITS = {"minutes": 60, "hours": 3600, "days": DAY, "weeks": 7 * DAY, "months": 0, "years": 0}
UNITS |= {f"years of {days} days": round(days * DAY) for days in (365, 365.25)}


@dataclass
class Rule(ABC):
    target: int
    inputs: list[int]
    is_enforced: bool = field(default=False, kw_only=True)
    computes: bool = field(default=False, kw_only=True)
    # Whether the model can do without the target column.
    replaces_target: bool = field(default=False, kw_only=True)

    @property
    def is_about_gaps(self) -> bool:
        """Whether the rule only says where the target is missing."""
        return False

    @abstractmethod
    def holds(self, cells: Floats, marginals: list[Marginal]) -> Mask: ...

    @abstractmethod
    def apply(self, cells: Floats, marginals: list[Marginal], rng: np.random.Generator) -> None: ...

    @abstractmethod
    def describe(self, marginals: list[Marginal]) -> str: ...


@dataclass
class Lookup(Rule):
    """One column determines another. With ``by_interval``, each key starts a range of numbers."""

    keys: Floats
    values: Floats
    by_interval: bool = False
    # If another column already gives the value, the key is the target, and has to agree with it.
    is_reversed: bool = False
    # Keys that determine nothing, so their rows keep the drawn value: the pool of rare labels.
    free_keys: list[float] = field(default_factory=list)
    # Keys whose value is unknown, so their rows are rejected: the days of a month with no rows.
    barred_keys: Floats = field(default_factory=lambda: np.empty(0))

    def reversed(self) -> "Lookup":
        return Lookup(self.inputs[0], [self.target], self.keys, self.values, self.by_interval, True)

    def _key_and_value(self) -> tuple[int, int]:
        return (self.target, self.inputs[0]) if self.is_reversed else (self.inputs[0], self.target)

    def positions(self, column: Floats) -> Array:
        """Return the last key that is not above each cell. A gap sorts last."""
        return (self.keys.searchsorted(column, side="right") - 1).clip(min=0)

    def holds(self, cells: Floats, marginals: list[Marginal]) -> Mask:
        column, value = (cells[:, j] for j in self._key_and_value())
        at = self.positions(column)
        is_new = ~same(self.keys[at], column) & (not self.by_interval)
        return is_new | (same(self.values[at], value) & ~np.isin(self.keys, self.barred_keys)[at])

    def apply(self, cells: Floats, marginals: list[Marginal], rng: np.random.Generator) -> None:
        if self.computes:
            keys = cells[:, self.inputs[0]]
            is_bound = ~np.isin(keys, self.free_keys)
            np.copyto(cells[:, self.target], self.values[self.positions(keys)], where=is_bound)

    def describe(self, marginals: list[Marginal]) -> str:
        return " determines ".join(_name(marginals[j]) for j in self._key_and_value())


def move_to_keys(cells: Floats, lookups: list[Lookup]) -> None:
    """Move a numeric column to the nearest of its keys that agree best with the drawn hints.

    A *hint* is a determined column that the model still draws. A date tells a model nothing of
    the weekday, so it draws both, and the date then moves to that weekday.
    """
    keys, column = lookups[0].keys, cells[:, lookups[0].inputs[0]]
    hints = [lookup for lookup in lookups if not lookup.replaces_target]
    present = keys[keys == keys]
    nearest = ((present[1:] + present[:-1]) / 2).searchsorted(column)
    shifts = sorted(range(-HINT_REACH, HINT_REACH + 1), key=abs) if hints else [0]
    near = (nearest[:, None] + shifts).clip(0, len(present) - 1)
    misses = np.zeros(near.shape)
    for hint in hints:
        misses += ~same(hint.values[near], cells[:, [hint.target]])
    chosen = present[near[np.arange(len(near)), misses.argmin(axis=1)]]
    column[:] = np.where(np.isnan(column), np.nan, chosen)


@dataclass
class Formula(Rule):
    """The target is a constant plus a sum of ``terms``, to within ``tolerance``.

    A term is a coefficient and a list of factors. A factor ``[j, offset, scale, power]`` is
    ``(offset + scale * column j) ** power``. It says nothing of a row with a gap, unless the gap
    is in an input that is ``zero_filled``. Times count in seconds, or in the named ``unit``.
    """

    constant: float
    terms: list[Any]
    tolerance: float = 0.0
    is_rounded: bool = False
    zero_filled: list[int] = field(default_factory=list)
    unit: str = ""

    def _is_floor_or_ceiling(self, marginals: list[Marginal]) -> bool:
        return self.is_rounded and 0 < abs(self.constant) == resolution(marginals[self.target]) / 2

    def value(self, cells: Floats, marginals: list[Marginal]) -> Floats:
        columns = {j: to_quantities(cells[:, j], marginals[j]) for j in self.inputs}
        columns |= {j: np.nan_to_num(columns[j]) for j in self.zero_filled}
        columns = (
            {j: count_units(x, self.unit) for j, x in columns.items()} if self.unit else columns
        )
        total = np.full(len(cells), self.constant)
        with np.errstate(all="ignore"):
            for coefficient, factors in self.terms:
                parts = [(a + b * columns[j]) ** power for j, a, b, power in factors]
                total += coefficient * np.prod(parts, axis=0)
        return np.where(np.isinf(total), np.nan, total)  # a division by 0 says nothing

    def holds(self, cells: Floats, marginals: list[Marginal]) -> Mask:
        actual = to_quantities(cells[:, self.target], marginals[self.target])
        return ~(np.abs(self.value(cells, marginals) - actual) > self.tolerance)

    def describe(self, marginals: list[Marginal]) -> str:
        def factor(j: int, offset: float, scale: float, power: int) -> str:
            text = _name(marginals[j])
            if offset:
                text = f"(1 {'-+'[scale > 0]} {text}{'' if abs(scale) == 1 else ' / 100'})"
            return f" {'/*'[power > 0]} {text}{'' if abs(power) == 1 else f'^{abs(power)}'}"

        def term(c: float, factors: list[Any]) -> str:
            text = "".join(factor(*each) for each in sorted(factors, key=lambda each: each[3] < 0))
            times, over = f"{abs(c):.10g}", f"{1 / abs(c or 1):.10g}"
            text = f"1{text} / {over}" if text and len(times) > max(len(over), 10) else times + text
            return f" {'-+'[c > 0]} {text}"

        terms = sorted(self.terms, key=lambda term: term[0] < 0)
        if self.constant and not self._is_floor_or_ceiling(marginals):
            terms.insert(len(terms) if terms[0][0] > 0 else 0, [self.constant, []])
        text = "".join(term(*each) for each in terms).replace(" 1 * ", " ").removeprefix(" +")
        text += f", in {self.unit}" * bool(self.unit)
        if self._is_floor_or_ceiling(marginals):
            text += f", rounded {'up' if self.constant > 0 else 'down'}"
        if self.zero_filled:
            names = " or ".join(_name(marginals[j]) for j in self.zero_filled)
            text += f", with a missing {names} as 0"
        return f"{_name(marginals[self.target])} ={text}"

    def apply(self, cells: Floats, marginals: list[Marginal], rng: np.random.Generator) -> None:
        marginal, column = marginals[self.target], cells[:, self.target]
        value = self.value(cells, marginals)
        if self._is_floor_or_ceiling(marginals):  # a value on the grid stays where it is
            value -= 1e-8 * self.constant
        elif resolution(marginal) == 1 / 10 ** (marginal["decimals"] or 0):  # ties go as in NumPy
            value = value.round(marginal["decimals"])
        value = _marginals.snap(from_quantities(value, marginal), marginal)
        # A target whose gaps are not those of its inputs is drawn, and corrected where it can be.
        np.copyto(column, value, where=self.replaces_target | ~np.isnan(column + value))


@dataclass
class Order(Rule):
    """The target is at least each input or, if ``sign`` is -1, at most each.

    If it ``computes``, the model draws the target's distance from the nearest input, in steps
    of the target's grid, so the result is on that grid and its calendar too.
    """

    sign: int = 1

    def _bound(self, cells: Floats, marginals: list[Marginal]) -> Floats:
        """Return ``sign`` times the tightest bound, as a quantity."""
        bounds = [self.sign * to_quantities(cells[:, j], marginals[j]) for j in self.inputs]
        return np.fmax.reduce(bounds)

    def _anchor(self, cells: Floats, marginals: list[Marginal]) -> Floats:
        """Return the first index of the target's grid that the bound allows."""
        marginal = marginals[self.target]
        bound = from_quantities(self.sign * self._bound(cells, marginals), marginal)
        index = _marginals.to_grid(bound, marginal)
        if marginal["decimals"] is None:
            return index
        allowed = self.sign * np.ceil(self.sign * index - 1e-4)
        return np.where(np.isnan(_marginals.off_grid_at(index, marginal)), allowed, index)

    def distance(self, cells: Floats, marginals: list[Marginal]) -> Floats:
        marginal = marginals[self.target]
        index = _marginals.to_grid(cells[:, self.target], marginal)
        distance = self.sign * (index - self._anchor(cells, marginals))
        return distance if marginal["decimals"] is None else np.rint(distance)

    def holds(self, cells: Floats, marginals: list[Marginal]) -> Mask:
        target = to_quantities(cells[:, self.target], marginals[self.target])
        return ~(self.sign * target < self._bound(cells, marginals))

    def apply(self, cells: Floats, marginals: list[Marginal], rng: np.random.Generator) -> None:
        if self.computes:
            index = self._anchor(cells, marginals) + self.sign * cells[:, self.target]
            cells[:, self.target] = _marginals.from_grid(index, marginals[self.target])

    def describe(self, marginals: list[Marginal]) -> str:
        name, sign = _name(marginals[self.target]), ">=" if self.sign > 0 else "<="
        return " and ".join(f"{name} {sign} {_name(marginals[j])}" for j in self.inputs)


@dataclass
class Implication(Rule):
    """Where the input is among ``given``, the target is among ``then``. Either can be negated."""

    given: list[float]
    then: list[float]
    given_negated: bool = False
    then_negated: bool = False

    @property
    def is_about_gaps(self) -> bool:
        return bool(np.isnan(self.then).all())

    def contrapositive(self) -> "Implication":
        negated = not self.then_negated, not self.given_negated
        return Implication(self.inputs[0], [self.target], self.then, self.given, *negated)

    def _sides(self, cells: Floats) -> tuple[Mask, Mask]:
        applies = among(cells[:, self.inputs[0]], self.given) != self.given_negated
        return applies, among(cells[:, self.target], self.then) != self.then_negated

    def holds(self, cells: Floats, marginals: list[Marginal]) -> Mask:
        applies, follows = self._sides(cells)
        return ~applies | follows

    def apply(self, cells: Floats, marginals: list[Marginal], rng: np.random.Generator) -> None:
        """Give each broken row the one allowed value, or that of a random row that keeps it."""
        applies, follows = self._sides(cells)
        column, broken = cells[:, self.target], applies & ~follows
        is_forced = len(self.then) == 1 and not self.then_negated
        donors = self.then if is_forced else column[applies & follows]
        if len(donors):
            column[broken] = rng.choice(donors, broken.sum())

    def describe(self, marginals: list[Marginal]) -> str:
        then = _statement(marginals[self.target], self.then, self.then_negated)
        given = _statement(marginals[self.inputs[0]], self.given, self.given_negated)
        return f"{then} where {given}"


def exchange(
    cells: Floats, rules: list[Rule], marginals: list[Marginal], rng: np.random.Generator
) -> None:
    """Swap values of the rules' target between rows until both rows keep them, nearest first.

    The column's values stay the same, so its distribution does. Overwriting the broken cells, or
    rejecting their rows, would shift it; those are left for the few rows that find no partner.
    """
    j, n_rows = rules[0].target, len(cells)
    column, inputs = cells[:, j], sorted({k for rule in rules for k in rule.inputs})

    def allows(rows: Array, values: Floats) -> Mask:
        trial = np.empty((len(rows), cells.shape[1]), order="F")
        trial[:, inputs], trial[:, j] = cells[rows[:, None], inputs], values
        return np.logical_and.reduce([rule.holds(trial, marginals) for rule in rules])

    broken = np.flatnonzero(~allows(np.arange(n_rows), column))
    if not len(broken):
        return
    by_rank = column.argsort(kind="stable")
    rank = by_rank.argsort()
    for reach in EXCHANGE_REACHES:
        if not len(broken):
            return
        a = rng.permutation(broken.repeat(min(MAX_PARTNERS, n_rows // len(broken))))
        if reach is None:
            b = rng.choice(broken, len(a))
        else:
            span = max(1, int(reach * n_rows))
            b = by_rank[
                rng.integers((rank[a] - span).clip(0), (rank[a] + span + 1).clip(0, n_rows))
            ]
        pairs = np.column_stack([a, b])[allows(a, column[b])]
        pairs = pairs[allows(pairs[:, 1], column[pairs[:, 0]])]
        is_first = np.zeros(pairs.size, dtype=bool)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        pairs = pairs[is_first.reshape(-1, 2).all(axis=1)]  # no row takes part twice
        column[pairs], rank[pairs] = column[pairs[:, ::-1]], rank[pairs[:, ::-1]]
        by_rank[rank[pairs]] = pairs
        broken = np.setdiff1d(broken, pairs)
    for rule in rules:
        if not rule.computes:
            rule.apply(cells, marginals, rng)


def count_units(seconds: Floats, unit: str) -> Floats:
    """Return times whose differences, rounded down, count the whole units that have passed."""
    if UNITS[unit]:
        return seconds / UNITS[unit]
    month = floor_to(np.nan_to_num(seconds), "M")
    part = (seconds - month.astype("M8[s]").astype(np.int64)) / (31 * DAY)
    return (month.astype(np.int64) + part) / (12 if unit == "years" else 1)


def _statement(marginal: Marginal, values: list[float], negated: bool) -> str:
    names = [cell_name(value, marginal) for value in values[:MAX_NAMED_VALUES]]
    if negated and names == ["missing"]:
        return f"{_name(marginal)} is present"
    if len(values) > MAX_NAMED_VALUES:
        names.append(f"{len(values) - MAX_NAMED_VALUES} others")
    return f"{_name(marginal)} is {'not ' * negated}{(' nor ' if negated else ' or ').join(names)}"


def _name(marginal: Marginal) -> str:
    name = marginal["name"]
    return name if isinstance(name, str) else f"column {name}"


def cell_name(cell: float, marginal: Marginal) -> str:
    if "labels" in marginal:
        label = marginal["labels"][int(cell)]
        return "missing" if label is None else repr(label)
    if np.isnan(cell):
        return "missing"
    quantity = to_quantities(np.array([cell]), marginal)[0]
    if marginal["kind"] in ("time", "zoned time"):
        return str(np.datetime_as_string(np.datetime64(round(quantity), "s"), "auto"))
    return f"{quantity:.10g}{' s' * (marginal['kind'] == 'duration')}"


def same(a: Array, b: Array) -> Mask:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def among(column: Floats, values: list[float]) -> Mask:
    return np.isin(column, values) | (np.isnan(column) & np.isnan(values).any())


RULE_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (Lookup, Formula, Order, Implication)}
