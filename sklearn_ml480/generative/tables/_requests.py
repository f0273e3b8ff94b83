"""Draw until there are enough rows that are valid and that meet the user's request.

Conditions are met as in approximate Bayesian computation. Labels and point masses must match.
For other numbers the nearest draws are kept, and then moved to the value that was asked for.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..._base.errors import warn
from ..._base.types import Floats, Indices, Mask
from ..._data.cells import parse
from ..._data.columns import column_positions
from ..._data.frames import Column, is_missing, read_values
from ..._data.objects import zone_of
from . import _marginals
from ._codec import LEVEL_MARGIN
from ._rules import Formula, Order, cell_name, same
from ._table import TableMap
from ._text import is_blank
from ._times import zone_in

# A request's acceptance rate is estimated on this many draws. It is refused if it would need more
# draws than both limits allow.
PILOT_DRAWS, MAX_DRAWS, MAX_DRAWS_PER_ROW = 20_000, 2_000_000, 20
MIN_BATCH, MAX_BATCH_CELLS = 1024, 2**23
# The window around conditions on numbers is wide enough to need about this many draws, but no
# wider than this many normal scores.
WINDOW_DRAWS, MAX_WINDOW = 100_000, 0.5


class Request:
    """Filters batches of cells, and counts why it rejected rows."""

    def __init__(self, table: TableMap, n_rows: int, conditions: Any, where: Any) -> None:
        if not (conditions is None or isinstance(conditions, Mapping)):
            raise TypeError(f"conditions must map columns to values; got {conditions!r}.")
        if not (where is None or callable(where)):
            raise TypeError(f"where must be a function of a table of draws; got {where!r}.")
        self.table, self.n_rows, self.where = table, n_rows, where
        self.given = dict(_read_condition(table, *item) for item in (conditions or {}).items())
        self.window: float | None = None
        self.rejected: Counter[str] = Counter()
        # The stand-ins that ``where`` saw: in the last batch, and in the rows that were kept.
        self._shown, self.numbers = np.full((2, n_rows, len(table.stand_ins)), -1)
        self._check_rules()

    @property
    def is_selective(self) -> bool:
        return bool(self.given) or self.where is not None

    def accept(self, cells: Floats, rng: np.random.Generator) -> Indices:
        """Return which rows are accepted, after moving them in place to the conditions."""
        rows = np.arange(len(cells))
        if self.given:
            rows = self._without(rows, "are far from the conditions", ~self._is_near(cells))
            cells[rows] = self._move(cells[rows], rng)
            met = [same(cells[rows, j], np.array(value)) for j, value in self.given.items()]
            is_unmet = ~np.logical_and.reduce(met)
            rows = self._without(rows, "cannot meet the conditions and the rules", is_unmet)
        is_valid = np.ones(len(rows), dtype=bool)
        for reason, is_faulty in self.table.faults(cells[rows]):
            self.rejected[reason] += int((is_faulty & is_valid).sum())
            is_valid &= ~is_faulty
        rows = rows[is_valid]
        if self.where is not None and len(rows):
            self._shown = self.table.draw_numbers(len(cells), self.n_rows, rng)
            wanted = _as_mask(
                self.where(self.table.write(cells[rows], self._shown[rows])), len(rows)
            )
            rows = self._without(rows, "fail the function given as where", ~wanted)
            for shown, kept in zip(self._shown.T, self.numbers.T, strict=True):
                rows = rows[np.sort(np.unique(shown[rows], return_index=True)[1])]
                rows = self._without(rows, "repeat a stand-in", np.isin(shown[rows], kept))
        return rows

    def keep(self, rows: Indices, slots: Indices) -> None:
        """Record which rows of the last batch fill these slots of the result."""
        if self.where is not None:
            self.numbers[slots] = self._shown[rows]

    def write(self, cells: Floats, rng: np.random.Generator) -> Any:
        """Return the result as a table, with the very stand-ins that ``where`` judged."""
        if self.where is None:
            self.numbers = self.table.draw_numbers(self.n_rows, self.n_rows, rng)
        return self.table.write(cells, self.numbers)

    def causes(self) -> str:
        return "; ".join(f"{n:,} {reason}" for reason, n in self.rejected.most_common(3) if n)

    def refusal(self, n_accepted: int, n_drawn: int) -> ValueError:
        advice = (
            "Ask for something less rare, or fit on the rows that are like it."
            if self.is_selective
            else "The table may have too few people to hide anyone in: fit on more."
        )
        return ValueError(
            f"Cannot draw {self.n_rows:,} such rows: {n_accepted:,} of {n_drawn:,} draws were "
            f"accepted, since {self.causes()}. {advice}"
        )

    def _without(self, rows: Indices, reason: str, is_rejected: Mask) -> Indices:
        self.rejected[reason] += int(is_rejected.sum())
        return rows[~is_rejected]

    def _check_rules(self) -> None:
        marginals, row = self.table.marginals, np.zeros((1, len(self.table.marginals)))
        row[0, list(self.given)] = list(self.given.values())
        for rule in self.table.rules:
            parts = [rule]
            if isinstance(rule, Order):
                parts = [Order(rule.target, [j], rule.sign) for j in rule.inputs]
            for part in parts:
                if (
                    self.given.keys() >= {part.target, *part.inputs}
                    and not part.holds(row, marginals)[0]
                ):
                    raise ValueError(
                        f"The conditions break the rule that {part.describe(marginals)}."
                    )

    def _is_near(self, cells: Floats) -> Mask:
        distance = np.zeros(len(cells))
        for j, value in self.given.items():
            marginal, column = self.table.marginals[j], cells[:, j]
            apart = np.full(len(cells), np.inf)
            if "knots" in marginal and not np.isnan(value) and j not in self.table.keys:
                low, high = _marginals.level_range(np.append(column, value), marginal)
                scores = ndtri(((low + high) / 2).clip(LEVEL_MARGIN, 1 - LEVEL_MARGIN))
                apart = np.where(np.isnan(column), np.inf, np.abs(scores[:-1] - scores[-1]))
            distance = np.maximum(distance, np.where(same(column, np.array(value)), 0, apart))
        if self.window is None:
            share = max(
                50 / PILOT_DRAWS, min(self.n_rows / WINDOW_DRAWS, 1 / MAX_DRAWS_PER_ROW * 2)
            )
            n_near = min(share * len(cells), 0.25 * np.isfinite(distance).sum())
            self.window = min(MAX_WINDOW, np.sort(distance)[int(n_near)])
        return distance <= self.window

    def _move(self, cells: Floats, rng: np.random.Generator) -> Floats:
        """Set the conditions. A sum or a product is met by solving for its finest free input."""
        table = self.table
        free = table.to_distances(cells)

        def completed() -> Floats:
            return table.apply_rules(free.copy(order="F"), rng, self.given)

        formulas = {r.target: r for r in table.rules if isinstance(r, Formula) and r.computes}
        for j in sorted(formulas.keys() & self.given.keys()):
            inputs = list(formulas[j].inputs)
            for k in inputs:  # the list grows by the inputs of inputs
                inputs += formulas[k].inputs if k in formulas else []
            fixed = {
                *self.given,
                *table.keys,
                *(r.target for r in table.rules if r.replaces_target),
            }
            if not (inputs := [k for k in inputs if k not in fixed]):
                continue
            k = max(inputs, key=lambda k: len(table.marginals[k]["knots"]))
            marginal = table.marginals[k]
            start, before = free[:, k].copy(), completed()[:, j]
            step = max(marginal["scale"], 1.0 * (marginal["decimals"] == 0))
            free[:, k] = _marginals.snap(start + step, marginal)
            with np.errstate(all="ignore"):  # the secant method, which is exact for one step
                slope = (completed()[:, j] - before) / (free[:, k] - start)
                solved = _marginals.snap(start + (self.given[j] - before) / slope, marginal)
            is_inside = (marginal["knots"][0] <= solved) & (solved <= marginal["knots"][-1])
            free[:, k] = np.where(is_inside, solved, start)
        cells = completed()
        for j in formulas.keys() & self.given.keys():
            is_met = np.abs(cells[:, j] - self.given[j]) <= formulas[j].tolerance
            cells[is_met & (table.marginals[j]["decimals"] is None), j] = self.given[j]
        return cells


def draw_valid(
    draw: Callable[[Indices], Floats],
    labels: Indices,
    draw_labels: Callable[[int], Indices] | None,
    request: Request,
    rng: np.random.Generator,
) -> tuple[Floats, Indices]:
    """Return an accepted row for each label, or with ``draw_labels`` as many of any classes."""
    labels, n_rows = labels.copy(), len(labels)
    result = np.empty((n_rows, len(request.table.marginals)), order="F")
    pending, n_drawn, n_accepted = np.arange(n_rows), 0, 0
    largest = max(MIN_BATCH, MAX_BATCH_CELLS // result.shape[1])
    size = min(PILOT_DRAWS, largest) if request.given else n_rows
    if request.table.rules:  # whose values are exchanged within a batch
        size = max(size, MIN_BATCH)
    while len(pending):
        if draw_labels is not None:
            asked = draw_labels(size)
        else:
            asked = labels if size == n_rows and not n_drawn else rng.choice(labels[pending], size)
        cells = draw(asked)
        accepted = request.accept(cells, rng)
        n_drawn, n_accepted = n_drawn + len(cells), n_accepted + len(accepted)
        if draw_labels is not None:
            labels[pending[: len(accepted)]] = asked[accepted[: len(pending)]]
        is_filled = np.zeros(len(pending), dtype=bool)
        for label in np.unique(asked[accepted]):
            rows, slots = (
                accepted[asked[accepted] == label],
                np.flatnonzero(labels[pending] == label),
            )
            slots = slots[: len(rows)]
            result[pending[slots]], is_filled[slots] = cells[rows[: len(slots)]], True
            request.keep(rows[: len(slots)], pending[slots])
        pending = pending[~is_filled]
        needed = len(pending) * n_drawn / max(n_accepted, 1)
        limit = max(MAX_DRAWS, MAX_DRAWS_PER_ROW * n_rows)
        has_stalled = not n_accepted or (not len(accepted) and size >= PILOT_DRAWS)
        is_hopeless = has_stalled or n_drawn + needed > limit
        if len(pending) and n_drawn >= PILOT_DRAWS and is_hopeless:
            raise request.refusal(n_accepted, n_drawn)
        # Batches grow while nothing is accepted, and stay small until the request is judged.
        wanted = 1.2 * needed if len(accepted) else 4 * size
        size = int(np.clip(wanted, MIN_BATCH, min(largest, max(PILOT_DRAWS, 4 * n_drawn))))
    if not request.is_selective and n_accepted < n_drawn / 2:
        warn(
            f"Only {n_accepted:,} of {n_drawn:,} draws were accepted, since {request.causes()}. "
            "The columns' distributions may have shifted: check them with report."
        )
    return result, labels


def _read_condition(table: TableMap, key: Any, value: Any) -> tuple[int, float]:
    """Return a condition as a column of the cells and a cell, or say why no draw can meet it."""
    [position] = column_positions([key], table.layout["names"], "conditions")
    name = table.layout["names"][position]
    is_identifier = position in dict(table.stand_ins)
    if is_identifier and not (
        position in table.positions and (is_missing(value) or is_blank(value))
    ):
        raise ValueError(f"conditions names {name!r}, an identifier, whose values are all fresh.")
    if np.ndim(value) or isinstance(value, set | range | slice) or callable(value):
        raise TypeError(
            f"The condition on {name!r} must be one value. For a range or a set, use where."
        )
    j = table.positions.index(position)
    marginal, column = table.marginals[j], _condition_column(table, position, value)
    refusal = f"No draw can have {name} = {value!r}"
    if "labels" in marginal:
        if (code := _marginals.read_codes(column, marginal)[0]) < 0:
            cause = "rare labels are pooled, which leaves" if "pool" in marginal else "fit saw only"
            raise ValueError(f"{refusal}: {cause} {marginal['labels'][:20]}.")
        return j, float(code)
    numbers, ends = _marginals.read_numbers(column, marginal), marginal["knots"][[0, -1]]
    if column.missing[0] and not marginal["missing_share"]:
        raise ValueError(f"{refusal}: the column had no missing values in fit.")
    if numbers[0] < ends[0] or numbers[0] > ends[1]:
        seen = " to ".join(cell_name(end, {"kind": None, "tick": 1} | marginal) for end in ends)
        raise ValueError(f"{refusal}: fit saw values from {seen}.")
    if _marginals.is_off_grid(column, marginal)[0]:
        raise ValueError(
            f"{refusal}: it is off the grid or calendar that the column's values are on."
        )
    return j, float(_marginals.snap(numbers, marginal)[0])


def _condition_column(table: TableMap, position: int, value: Any) -> Column:
    """Read a value. A time may be text, and one without a zone is in its column's."""
    name, dtype = table.layout["names"][position], table.layout["dtypes"][position]
    if "ticks" in dtype and isinstance(value, str) and parse(value):
        value = datetime.fromisoformat(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if (zone := zone_in(dtype)) and isinstance(value, date) and not getattr(value, "tzinfo", None):
        value = datetime.fromisoformat(value.isoformat()).replace(tzinfo=zone_of(zone))
    column = read_values([value], name)
    if column.missing[0] and position in dict(table.spellings):
        return column
    return table.prepare(column, position)


def _as_mask(answer: Any, n_rows: int) -> Mask:
    """Read the answer of ``where``, in which a missing value counts as false."""
    mask = np.asarray(answer)
    if mask.dtype == object and mask.ndim == 1:
        column = read_values(mask, "where")
        mask = np.array(column.cells(False).tolist())
    if mask.dtype != bool or mask.shape != (n_rows,):
        raise ValueError(
            f"where must return one boolean for each of the {n_rows} rows that it is given; got "
            f"{mask.dtype} of shape {mask.shape}."
        )
    return mask
