"""The map between the user's table and the columns that a model has to learn.

Identifiers' values are set aside, as are the columns that rules compute from others. What is left
goes to the model, and its draws are completed again::

    table  -- read -->  cells  -- reduce -->  coded rows, for the model
    table  <- write --  cells  <- complete -  its draws
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ..._base.errors import warn
from ..._base.seeds import make_rng
from ..._base.types import Floats, Indices, Mask
from ..._data.columns import column_positions
from ..._data.frames import Column, Frame, Schema, as_category, categorical_positions
from ..._data.weights import distinct_rows
from ..._data.writing import write_table
from . import _bloom, _exposure, _identifiers, _marginals, _rare_labels, _text
from ._codec import CodedRows, TableCodec, check_width, fit_marginals
from ._discovery import MAX_KEY_LABELS, RuleSearch
from ._implications import SUPPORT_RANGE
from ._marginals import Marginal
from ._rules import RULE_TYPES, Formula, Lookup, Order, Rule, exchange, move_to_keys
from ._times import find_clocks, from_fitted_clock, to_fitted_clock


@dataclass
class TableMap:
    """Every field is made of plain values, which can be saved.

    Cells have a column for each of the table's and, for a conditional model, a last one for the
    class. An identifier has one only if it has gaps, and that says no more than where they are.
    """

    layout: Schema
    marginals: list[Marginal]
    # The marginals of the model's columns, and which column of the cells each one stands for.
    model_marginals: list[Marginal]
    modelled: list[int]
    # By position in the table: the identifiers, and the dates and numbers that are held as text.
    stand_ins: list[Any] = field(default_factory=list)
    spellings: list[Any] = field(default_factory=list)
    stored_rules: list[Any] = field(default_factory=list)
    # Sets of columns, each with a filter of the rows that draws must not equal on them.
    exposed: list[Any] = field(default_factory=list)

    @cached_property
    def rules(self) -> list[Rule]:
        return [RULE_TYPES[kind](**fields) for kind, fields in self.stored_rules]

    @cached_property
    def positions(self) -> list[int]:
        """Where each column of the cells is in the table."""
        complete = {j for j, stand_in in self.stand_ins if not stand_in["has_gaps"]}
        return sorted(set(range(len(self.layout["names"]))) - complete)

    @cached_property
    def codec(self) -> TableCodec:
        """The codec of the cells, without the class."""
        return TableCodec(self.marginals[: len(self.positions)])

    @cached_property
    def distances(self) -> dict[int, Order]:
        return {r.target: r for r in self.rules if isinstance(r, Order) and r.computes}

    @cached_property
    def keys(self) -> dict[int, list[Lookup]]:
        """The numeric columns that must take one of a lookup's keys, with those lookups."""
        keys: dict[int, list[Lookup]] = {}
        for rule in self.rules:
            if isinstance(rule, Lookup) and rule.computes and not rule.by_interval:
                keys.setdefault(rule.inputs[0], []).append(rule)
        return {j: lookups for j, lookups in keys.items() if "knots" in self.marginals[j]}

    def prepare(self, column: Column, position: int) -> Column:
        """Return a column of the table with its text parsed, and its times counted as in fit."""
        if position in dict(self.stand_ins):
            return _identifiers.presence(column)
        column = _marginals.without_decimals(column)
        _marginals.check_cells(column)
        if spelling := dict(self.spellings).get(position):
            return _text.read_text(column, spelling)
        return to_fitted_clock(column, self.layout["dtypes"][position])

    def columns(self, frame: Frame) -> list[Column]:
        columns = [self.prepare(frame.column(position), position) for position in self.positions]
        return [
            _rare_labels.pooled(column, marginal["labels"]) if "pool" in marginal else column
            for column, marginal in zip(columns, self.marginals, strict=False)
        ]

    def read(self, columns: list[Column], labels: Indices | None = None) -> Floats:
        return self._with_class(self.codec.to_cells(self.codec.read(columns)), labels)

    def draw_numbers(self, n_rows: int, n_kept: int, rng: np.random.Generator) -> Indices:
        """Return the numbers of the stand-ins, with a column for each identifier."""
        drawn = [_identifiers.draw_numbers(each, n_rows, n_kept, rng) for _, each in self.stand_ins]
        return np.array(drawn, dtype=np.int64).reshape(len(drawn), n_rows).T

    def write(self, cells: Floats, numbers: Indices) -> Any:
        written = self.codec.write(self.codec.from_cells(cells))
        columns, dtypes = (
            dict(zip(self.positions, written, strict=True)),
            list(self.layout["dtypes"]),
        )
        for j, spelling in self.spellings:
            columns[j] = _text.write_text(columns[j], spelling)
        for (j, stand_in), own in zip(self.stand_ins, numbers.T, strict=True):
            columns[j] = _identifiers.write_stand_ins(stand_in, own, columns.get(j))
            dtypes[j] = _identifiers.with_labels(dtypes[j], list(as_category(columns[j]).levels))
        ordered = [from_fitted_clock(columns[j], dtype) for j, dtype in enumerate(dtypes)]
        return write_table(ordered, self.layout | {"dtypes": dtypes})

    def to_distances(self, cells: Floats) -> Floats:
        """Return a copy in which each column that is drawn as a distance is that distance."""
        free = cells.copy(order="F")
        for j, order in self.distances.items():
            free[:, j] = order.distance(cells, self.marginals)
        return free

    def reduce(self, cells: Floats) -> CodedRows:
        free = self.to_distances(cells)
        for j, marginal in self._recoded():
            read = _marginals.read_codes if "labels" in marginal else _marginals.read_numbers
            free[:, j] = read(_as_column(free[:, j], marginal), marginal)
        return TableCodec(self.model_marginals).from_cells(free[:, self.modelled])

    def complete(self, rows: CodedRows, labels: Indices, rng: np.random.Generator) -> Floats:
        """Return the cells that a model's draws stand for."""
        free = np.zeros((rows.n_rows, len(self.positions)), order="F")
        free[:, self.modelled] = TableCodec(self.model_marginals).to_cells(rows)
        for j, marginal in self._recoded():
            if "labels" in marginal:
                free[:, j] = np.array(marginal["labels"], dtype=float)[free[:, j].astype(int)]
            else:
                free[:, j] = _marginals.write_numbers(free[:, j], marginal).cells(np.nan)
        return self.apply_rules(self._with_class(free, labels), rng, {})

    def apply_rules(
        self, free: Floats, rng: np.random.Generator, given: dict[int, float]
    ) -> Floats:
        """Turn the result of ``to_distances`` into cells, in place, with some columns ``given``."""
        for j in given.keys() - self.distances.keys():
            free[:, j] = given[j]
        for j in self.keys.keys() - given.keys():
            move_to_keys(free, self.keys[j])
        for j, group in groupby((r for r in self.rules if r.is_enforced), lambda r: r.target):
            rules = list(group)
            # Gaps are settled before the values between them are computed.
            if (gaps := [r for r in rules if r.is_about_gaps]) and any(r.computes for r in rules):
                exchange(free, gaps, self.marginals, rng)
            for rule in rules:
                if rule.computes:
                    rule.apply(free, self.marginals, rng)
            if j in given and j in self.distances:
                free[:, j] = given[j]
            elif j not in given and not all(rule.computes for rule in rules):
                exchange(free, rules, self.marginals, rng)
        return free

    def faults(self, cells: Floats) -> Iterator[tuple[str, Mask]]:
        """Yield each reason to reject a row, with the rows that it applies to."""
        for rule in self.rules:
            yield (
                f"break the rule that {rule.describe(self.marginals)}",
                ~rule.holds(cells, self.marginals),
            )
            if rule.computes and not isinstance(rule, Lookup):
                marginal, column = self.marginals[rule.target], cells[:, rule.target]
                is_outside = (column < marginal["knots"][0]) | (column > marginal["knots"][-1])
                is_outside |= np.isnan(column) & (not marginal["missing_share"])
                yield f"put {marginal['name']} outside its range", is_outside
        yield "could be a real person's row", self.is_exposed(cells)

    def is_exposed(self, cells: Floats, real: Floats | None = None) -> Mask:
        """Return the rows that may be one person's or, given the ``real`` rows, those that are."""
        is_exposed = np.zeros(len(cells), dtype=bool)
        for columns, levels in self.exposed:
            hashes, can_recur = _bloom.row_hashes(cells, columns), self.can_recur(cells, columns)
            is_stopped = can_recur & _bloom.is_stopped(hashes, levels)
            if real is None:
                is_thinned = _exposure.thin_spared_draws(hashes, can_recur, is_stopped)
                is_exposed |= is_stopped | is_thinned
            else:
                is_real = np.isin(hashes, _bloom.row_hashes(real, columns))
                is_exposed |= is_real & (is_stopped | ~can_recur)
        return is_exposed

    def can_recur(self, cells: Floats, columns: list[int]) -> Mask:
        """Mark the rows that could be both a real row and a draw, by these columns.

        A filter stores and judges only those: storing more would leak information for no gain.
        """
        can_recur = np.ones(len(cells), dtype=bool)
        for j in columns:
            if "knots" not in (marginal := self.marginals[j]):
                continue
            values, levels = marginal["knots"], marginal["levels"]
            if marginal["decimals"] is None and j not in self.distances and j not in self.keys:
                # With no grid or rule to lead to a value, only point masses and the ends recur.
                values = np.append(values[::2][levels[::2] < levels[1::2]], values[[0, -1]])
            elif marginal["is_thinned"]:
                continue
            can_recur &= np.isin(cells[:, j], values) | np.isnan(cells[:, j])
        return can_recur

    def _recoded(self) -> list[tuple[int, Marginal]]:
        """Return the columns that the model codes otherwise: distances, and keys as labels."""
        pairs = zip(self.modelled, self.model_marginals, strict=True)
        return [
            (j, m) for j, m in pairs if j in self.distances or (j in self.keys and "labels" in m)
        ]

    def _with_class(self, cells: Floats, labels: Indices | None) -> Floats:
        if len(self.marginals) == cells.shape[1]:
            return cells
        codes = np.full(len(cells), -1) if labels is None else labels
        return np.asfortranarray(np.column_stack([cells, codes]))


def fit_table(
    frame: Frame,
    categorical_features: Any,
    identifiers: Any,
    classes: Marginal | None,
    labels: Indices,
) -> tuple[TableMap, Floats, Indices]:
    """Return the map, the table's cells, and the rows that a model should learn from."""
    table = TableMap(frame.schema(), [], [], [])
    columns = list(map(_marginals.without_decimals, frame.columns()))
    categorical = categorical_positions(categorical_features, frame.names)
    named = _find_identifiers(columns, identifiers, categorical)
    for j in named:
        table.stand_ins.append([j, _identifiers.fit_stand_in(columns[j])])
        table.layout["dtypes"][j] = _identifiers.with_labels(table.layout["dtypes"][j], [])
    owners = _identifiers.owners_of([columns[j] for j in named], frame.n_rows)
    for j in table.positions:
        if j not in (*categorical, *named) and (spelling := _text.find_spelling(columns[j])):
            table.spellings.append([j, spelling])
    find_clocks(columns, table.layout)
    columns = [table.prepare(columns[j], j) for j in table.positions]
    listed = [k for k, j in enumerate(table.positions) if j in categorical]
    pooled, has_people = [], identifiers is not None
    if has_people:
        _drop_unused_labels(table, columns, listed)
        pooled = _pool_rare_labels(table, columns, listed, owners)
    table.marginals = fit_marginals(columns, listed)
    for k in pooled:
        table.marginals[k]["pool"] = table.marginals[k]["labels"].index(_rare_labels.POOL)
    check_width(table.marginals)
    for marginal, j in zip(table.marginals, table.positions, strict=True):
        if "clock" in table.layout["dtypes"][j] and "kind" in marginal:
            marginal["kind"] = "time"  # as its local clock shows it
    table.marginals += [classes] if classes else []
    cells = table.read(columns, labels)
    people = _find_rules_and_people(table, cells, owners, has_people)
    rows = _thin_copies(cells, people.is_exposed)
    _fit_model_marginals(table, cells[rows], people.owners[rows], is_thinned=len(rows) < len(cells))
    return table, cells, rows


def _find_identifiers(columns: list[Column], identifiers: Any, categorical: list[int]) -> list[int]:
    names = [column.name for column in columns]
    if not isinstance(identifiers, str):
        named = sorted(
            set(column_positions(() if identifiers is None else identifiers, names, "identifiers"))
        )
    else:
        for column in columns:
            if column.kind == "other":
                _marginals.check_cells(column)
        named = [j for j in _identifiers.find_identifiers(columns) if j not in categorical]
        if len(named) == len(columns):  # keep the integers, or nothing would be left to learn
            named = [j for j in named if columns[j].kind == "category"]
        if 0 < len(named) < len(columns):
            warn(
                f"The columns {[names[j] for j in named]} look like identifiers, so draws get "
                "fresh stand-ins for them. Set identifiers to a list to choose them yourself."
            )
    if len(named) == len(columns):
        raise ValueError(f"X has no column to learn from: each of {names} is an identifier.")
    return named


def _drop_unused_labels(table: TableMap, columns: list[Column], listed: list[int]) -> None:
    """Take out of the dtypes, in place, the labels that tell of rows which are not in the table."""
    dropped, dtypes = [], table.layout["dtypes"]
    for k, j in enumerate(table.positions):
        if k not in listed and _rare_labels.has_revealing_unused_labels(columns[k]):
            before, used = dtypes[j], _marginals.labels_in_use(columns[k])
            dtypes[j] = _identifiers.with_labels(before, used)
            dropped += [columns[k].name] * (dtypes[j] != before)
    if dropped:
        warn(
            f"The columns {dropped} declare unused categories that could give people away, so the "
            "draws' dtypes omit them. List a column in categorical_features to keep them."
        )


def _pool_rare_labels(
    table: TableMap, columns: list[Column], listed: list[int], owners: Indices | None
) -> list[int]:
    """Replace columns and their dtypes in place, and return which."""
    pooled, dtypes = [], table.layout["dtypes"]
    for k, j in enumerate(table.positions):
        if k not in listed and (labels := _rare_labels.labels_to_keep(columns[k], owners)):
            columns[k] = _rare_labels.pooled(columns[k], labels)
            dtypes[j] = _identifiers.with_labels(dtypes[j], labels)
            pooled.append(k)
    if pooled:
        warn(
            f"The columns {[columns[k].name for k in pooled]} have labels that so few people hold "
            f"that they could give them away, so draws have {_rare_labels.POOL!r} in their place. "
            "List a column in categorical_features to keep all its labels."
        )
    return pooled


def _find_rules_and_people(
    table: TableMap, cells: Floats, owners: Indices | None, has_people: bool
) -> _exposure.People:
    """Store the rules and the exposed rows. Each depends on the other.

    One person's copies are no evidence for a rule, and a computed column singles out nobody. So
    rules are sought among distinct rows, and again if many copies turn out to be of common rows.
    """
    n_free, marginals = len(table.positions), table.marginals
    personal: list[int] = []
    if owners is not None:
        first = np.unique(owners, return_index=True)[1]
        is_constant = np.isclose(cells, cells[first][owners], 0, 0, equal_nan=True).all(axis=0)
        personal = np.flatnonzero(is_constant).tolist()

    def search(rows: Indices) -> list[Rule]:
        rows = make_rng(0).permutation(rows)
        people = rows[:0] if owners is None else np.unique(owners[rows], return_index=True)[1]
        return RuleSearch(
            cells[rows], marginals, len(marginals) - n_free, set(personal), people
        ).run()

    distinct, which = distinct_rows(cells)
    rules = search(distinct)
    computed = {r.target for r in rules if r.is_enforced and isinstance(r, Lookup | Formula)}
    # A row gives its person away whether or not it has an identifier.
    own = [j for j, position in enumerate(table.positions) if position not in dict(table.stand_ins)]
    computed -= {r.target for r in rules if not set(r.inputs) & {*own, n_free}}
    free = [j for j in own if j not in computed] or own
    people = _exposure.find_people(cells, marginals, free, owners, has_people)
    _exposure.check_enough_people(people.owners)
    if owners is None and (n_people := len(np.unique(people.owners))) <= len(cells) / 3:
        warn(
            f"X looks like repeated records of {n_people} individuals, so no draw will equal one "
            "of its rows. If they are kinds of thing, list their code in categorical_features."
        )
    elif people.n_repeated:
        warn(
            f"X looks like it has repeated records of {people.n_repeated} individuals among its "
            "rows, so each counts once and is never drawn. If they are not people, set "
            "identifiers=None."
        )
    separate = distinct_rows(np.column_stack([which, people.owners]))[0]
    if len(separate) >= len(distinct) + SUPPORT_RANGE[0]:
        rules = search(separate)
    table.stored_rules = [[type(rule).__name__, asdict(rule)] for rule in rules]

    guarded = [(free, people.is_exposed)]
    if 1 < len(attributes := [j for j in personal if j in free]) < len(free):
        by_attributes = _exposure.find_people(cells, marginals, attributes, owners, has_people)
        guarded.append((attributes, by_attributes.is_exposed))
    for columns, is_exposed in guarded:
        at_risk = table.can_recur(cells, columns)
        hashes = _bloom.row_hashes(cells[at_risk], columns)
        if is_exposed.any():
            table.exposed.append([columns, _bloom.fit_filter(hashes, is_exposed[at_risk])])
    return people


def _fit_model_marginals(table: TableMap, cells: Floats, owners: Indices, is_thinned: bool) -> None:
    """Describe the rows that the model learns from, so that a person's copies leave no peak."""
    replaced = {rule.target for rule in table.rules if rule.replaces_target}
    table.modelled = [j for j in range(len(table.positions)) if j not in replaced] or [0]
    free, has_copies = table.to_distances(cells), len(np.unique(owners)) < len(owners)
    for j in table.modelled:
        marginal, numbers = table.marginals[j], free[:, j]
        if j in table.keys and len(table.keys[j][0].keys) <= MAX_KEY_LABELS:
            marginal = _marginals.fit_categorical(_as_column(numbers, marginal))
        elif j in table.distances:
            column = _as_column(numbers, marginal)
            marginal = _marginals.fit_numeric(column)
            numbers = _marginals.read_numbers(column, marginal)
        elif "labels" in marginal and is_thinned:
            marginal = marginal | {"shares": np.bincount(numbers.astype(int)) / len(numbers)}
        if "knots" in marginal and (has_copies or is_thinned):
            marginal = _marginals.with_quantiles(marginal, numbers, owners)
            marginal["missing_share"] = float(np.isnan(numbers).mean())
        table.model_marginals.append(marginal)


def _as_column(numbers: Floats, marginal: Marginal) -> Column:
    return Column(marginal["name"], "number", numbers, np.isnan(numbers))


def _thin_copies(cells: Floats, is_exposed: Mask) -> Indices:
    """Return rows in which an exposed one occurs once, so that no model piles up on it.

    If most rows are exposed, the common ones are thinned as much as a typical person's.
    """
    hashes = _bloom.row_hashes(cells, list(range(cells.shape[1])))
    order = hashes.argsort(kind="stable")
    _, starts, copies = np.unique(hashes[order], return_index=True, return_counts=True)
    is_personal = is_exposed[order[starts]]
    if (copies[is_personal] == 1).all():
        return np.arange(len(cells))
    typical = np.median(copies[is_personal]) if is_exposed.mean() > 0.5 else 1
    kept = np.where(is_personal, 1, np.maximum(1, np.rint(copies / typical)))
    # The copies that are kept are different rows, since each may have its own owner.
    return order[np.arange(len(order)) < np.repeat(starts + kept, copies)]
