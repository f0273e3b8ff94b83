"""Learn what each column of a table is, and turn tables into matrices of floats by that.

In a *coded* matrix the columns are the table's own. A number is itself, a time is in seconds, a
category is its label's position among the levels, and a missing or unseen cell is NaN.
"""

import reprlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._base.types import Floats, Indices, Mask
from .cells import NotAQuantity, first_odd, looks_like_quantity, read_quantity
from .frames import Column, as_category, sort_labels

# The share of a column that must be numbers, distinct or unseen for the column to count as such.
NEARLY_ALL = 0.9
# Fewer rows than this can all differ, or all be new, by chance.
ENOUGH_ROWS = 30

# Columns of these kinds are coded as zeros, so that no model can learn from them.
IGNORED = ("identifier", "empty")

_skips_spelling_check = ContextVar("is_trusting", default=False)
_identifiers: ContextVar[tuple[Hashable, ...]] = ContextVar("identifiers", default=())


@contextmanager
def trusting_labels() -> Iterator[None]:
    """Switch off, in this thread, the check that refuses many unseen labels as misspelt.

    It is for tables that we make from the user's, such as one row repeated many times.
    """
    token = _skips_spelling_check.set(True)
    try:
        yield
    finally:
        _skips_spelling_check.reset(token)


@contextmanager
def known_identifiers(names: list[Hashable]) -> Iterator[None]:
    """Take these columns for identifiers in this thread, though a resample repeats their cells."""
    token = _identifiers.set((*_identifiers.get(), *names))
    try:
        yield
    finally:
        _identifiers.reset(token)


def identifier_names(columns: list[Column]) -> list[Hashable]:
    """Return the names of the columns of labels that differ in nearly every row."""
    counts = {
        column.name: np.bincount(column.values[~column.missing])
        for column in columns
        if column.kind == "category"
    }
    return [name for name in counts if _are_distinct(counts[name])]


def _are_distinct(counts: Indices) -> bool:
    return counts.sum() >= ENOUGH_ROWS and np.count_nonzero(counts) >= NEARLY_ALL * counts.sum()


@dataclass(frozen=True)
class Feature:
    """What ``fit`` learnt of one column. Every field is a plain value, which can be saved."""

    name: Hashable
    # "category", one of ``IGNORED``, or a ``cells.Quantity``.
    kind: str
    # The labels that have a code of their own: in the declared order if ``ordered``, else sorted.
    levels: list[Any] = field(default_factory=list)
    ordered: bool = False
    # The labels that share the last code, and their frequencies.
    rare: list[Any] = field(default_factory=list)
    rare_weights: list[float] = field(default_factory=list)
    # The Good-Turing estimate of the share of new rows whose label is unseen.
    unseen_share: float = 0.0

    @property
    def n_levels(self) -> int:
        """The number of codes, which is 0 unless the column is a category."""
        return len(self.levels) + bool(self.rare)

    @cached_property
    def codes(self) -> dict[Any, int]:
        own = {label: code for code, label in enumerate(self.levels)}
        return own | dict.fromkeys(self.rare, len(own))

    @cached_property
    def _spellings(self) -> dict[str, Any]:
        return {_spelling(label): label for label in self.codes}

    @cached_property
    def _fraction_codes(self) -> dict[np.float32, int]:
        return {np.float32(each): self.codes[each] for each in filter(_is_fraction, self.codes)}

    def _code(self, label: Any) -> float:
        """Return a label's code, or NaN. A fraction such as 0.19 is the same label in float32."""
        if label not in self.codes and _is_fraction(label):
            return self._fraction_codes.get(np.float32(label), np.nan)
        return self.codes.get(label, np.nan)

    def encode(self, column: Column, *, check_spelling: bool = True) -> Floats:
        """Return a column of a table as a column of a coded matrix."""
        if self.kind in IGNORED:
            return np.zeros(len(column.missing))
        if self.kind == "category":
            return self._encode_labels(column, check_spelling)
        try:
            values, kind = read_quantity(column)
        except NotAQuantity as error:
            raise ValueError(
                f"{error} It held {self.kind}s in fit: replace the text with a {self.kind} or "
                "with a missing value."
            ) from None
        if kind not in (self.kind, None):
            raise ValueError(
                f"Column {self.name!r} holds {kind}s, but it held {self.kind}s in fit. "
                "Give it the type that it had."
            )
        return values

    def _encode_labels(self, column: Column, check_spelling: bool) -> Floats:
        if column.kind == "other" and str(column.values[column.missing.argmin()]) in self.codes:
            column = as_category(column)  # such as the intervals of pandas.cut, kept as text
        column = _labels(column)
        recoded = np.array([*map(self._code, column.levels), np.nan])
        codes = recoded[column.values]
        unseen = np.isnan(codes) & ~column.missing
        if check_spelling and unseen.any() and not _skips_spelling_check.get():
            used, counts = np.unique(column.values[unseen], return_counts=True)
            new = {column.levels[code]: count for code, count in zip(used, counts, strict=True)}
            self._check_spelling(new, (~column.missing).sum())
        return codes

    def _check_spelling(self, new: dict[Any, int], n_present: int) -> None:
        """Refuse labels that are new only by mistake, which would quietly be read as missing.

        ``new`` has the number of rows of each label that ``fit`` never saw.
        """
        respelt = {label: n for label, n in new.items() if _spelling(label) in self._spellings}
        if sum(respelt.values()) >= ENOUGH_ROWS:
            new = respelt
        elif not self._are_nearly_all_unseen(new, len(respelt), n_present):
            return
        meant = [self._spellings[_spelling(label)] for label in respelt]
        raise ValueError(
            f"Column {self.name!r} has labels that fit never saw in {sum(new.values())} of "
            f"{n_present} rows: it holds {reprlib.repr(list(new))}, and fit saw "
            f"{reprlib.repr(meant or self.levels)}. Spell them as in fit, or, if they are "
            "really new, replace them with missing values."
        )

    def _are_nearly_all_unseen(self, new: dict[Any, int], n_respelt: int, n_present: int) -> bool:
        """Tell whether nearly all the rows have new labels, and chance cannot explain it."""
        share = sum(new.values()) / n_present
        if share < NEARLY_ALL:
            return False
        # By Hoeffding's inequality, the evidence grows with the square of the excess.
        evidence = n_present * max(share - self.unseen_share, 0) ** 2
        return evidence >= ENOUGH_ROWS or n_respelt == len(new) or self._changed_type(new)

    def _changed_type(self, new: dict[Any, int]) -> bool:
        """Tell whether numbers have come in place of text, or text in place of numbers."""
        if list(new) == [0]:  # what fillna(0) leaves, and what libraries probe a model with
            return False
        are_text = {isinstance(label, str) for label in new}
        return bool(self.codes) and not any(isinstance(old, str) in are_text for old in self.codes)


def features_or_numbers(features: list[Feature] | None, names: Iterable[Any]) -> list[Feature]:
    """Return the features. None stands for a table of plain numbers with these columns."""
    return features or [Feature(name, "number") for name in names]


def learn_feature(
    column: Column, weight: Floats, *, categorical: bool | None, max_levels: int, streaming: bool
) -> Feature:
    """Decide what a column is, from its rows of positive weight.

    ``categorical`` is True if the user listed the column, False if they listed only others, and
    None to go by its dtype. If ``streaming``, more rows will follow: declared labels are kept
    even if no row has them, and a column without values is not yet ignored.
    """
    if not weight.all():
        column, weight = column.take(weight > 0), weight[weight > 0]
    if column.missing.all() and not (streaming and (column.declared or not categorical)):
        return Feature(column.name, "empty")
    if not categorical and column.kind != "category":
        return Feature(column.name, read_quantity(column)[1] or "number")
    column, present = _labels(column), ~column.missing
    counts = np.bincount(column.values[present], minlength=len(column.levels))
    ordered = bool(column.ordered)
    by_dtype = ordered or (column.ordered is not None and categorical is None)
    if not categorical and (kind := _kind_of_text(column, counts, by_dtype)):
        return Feature(column.name, kind)
    weights = np.bincount(column.values[present], weight[present], len(column.levels))
    seen = {
        label: total
        for label, total in zip(column.levels, weights.tolist(), strict=True)
        if total or streaming
    }
    labels = list(seen) if ordered else sort_labels(seen)
    rare: set[Any] = set()
    if len(labels) > max_levels and not ordered:
        rare = set(sorted(labels, key=lambda label: -seen[label])[max_levels - 1 :])
    return Feature(
        column.name,
        "category",
        levels=[label for label in labels if label not in rare],
        ordered=ordered,
        rare=[label for label in labels if label in rare],
        rare_weights=[seen[label] for label in labels if label in rare],
        unseen_share=float((counts == 1).sum() / max(counts.sum(), 1)),
    )


def _kind_of_text(column: Column, counts: Indices, by_dtype: bool) -> str | None:
    """Return the kind of a column of labels that is not a category, or None if it is one.

    A column that is a category ``by_dtype`` stays one even if its labels are numbers.
    """
    labels = [label for label, count in zip(column.levels, counts, strict=True) if count]
    counts = counts[counts > 0]
    if not labels:
        return None
    if not by_dtype:
        if first_odd(labels) is None:
            return read_quantity(column)[1]
        _refuse_near_quantities(column.name, labels, counts)
    return "identifier" if _are_distinct(counts) or column.name in _identifiers.get() else None


def _refuse_near_quantities(name: Hashable, labels: list[Any], counts: Indices) -> None:
    """Refuse numbers or dates with a few odd cells: as a category they would lose their order."""
    is_quantity: Mask = np.fromiter(map(looks_like_quantity, labels), bool, len(labels))
    if max(is_quantity.mean(), np.average(is_quantity, weights=counts)) >= NEARLY_ALL:
        odd = first_odd(labels, looks_like_quantity)
        raise ValueError(
            f"Column {name!r} is text that looks like numbers or dates, but "
            f"{first_odd(labels) if odd is None else odd!r} cannot be read as one. Convert the "
            "column, with missing values for such cells, or list it in categorical_features."
        )


def _labels(column: Column) -> Column:
    """Return a column as a category. Times are labelled in seconds, whatever their unit."""
    if column.kind in ("time", "other"):
        column = Column(column.name, "number", read_quantity(column)[0], column.missing)
    return as_category(column)


def _is_fraction(label: Any) -> bool:
    """Tell whether a label is a float whose fractional part a float32 can still show."""
    return isinstance(label, float) and abs(label) < 2**23 and not label.is_integer()


def _spelling(label: Any) -> str:
    """Return a label as text, ignoring its type, its case and the space around it."""
    return str(label).strip().casefold().removesuffix(".0")
