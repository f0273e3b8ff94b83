"""Read a column's cells as numbers or times, also where they are text or Python objects."""

import datetime
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .._base.types import Floats
from .frames import Clock, Column, unsupported

# Times of two kinds cannot be compared, so a column must keep the kind that it had in ``fit``.
Quantity = Literal["number"] | Clock

# A number with a decimal comma, groups of digits, a currency or a percent sign.
_WRITTEN_NUMBER = re.compile(r"[-+]?[$€£]?(\d{1,3}([,. ]\d{3})+|\d+)([.,]\d+)?\s?[%€]?")
_CLOCK = r"([T ]\d{1,2}:\d\d.*)?"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d" + _CLOCK)
_WRITTEN_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][A-Z][a-z]{2,8}[- ]\d{4}|[A-Z][a-z]{2,8} \d\d?, \d{4})" + _CLOCK
)
_EPOCH = datetime.datetime(1970, 1, 1)


def read_quantity(column: Column) -> tuple[Floats, Quantity | None]:
    """Return a column as floats, with times in seconds and NaN for missing cells, and its kind.

    The kind is None if every cell is missing. A cell that is no quantity is refused by name.
    """
    if column.missing.all():
        return np.full(len(column.missing), np.nan), None
    kind: Quantity = "number"
    if column.kind == "number":
        values = column.values.astype(np.float64)
    elif column.kind == "time":
        kind, values = column.clock, _seconds(column.values, column.unit)
    else:
        values, kind = _read_cells(column)
    values[column.missing] = np.nan
    return values, kind


def parse(cell: Any) -> tuple[float, Quantity] | None:
    """Return one cell's value and kind, or None if it is neither a number nor a time."""
    if isinstance(cell, str) and "_" in cell:  # float would read both "1_11" and "11_1" as 111
        return None
    try:
        if isinstance(cell, str) and _ISO_DATE.fullmatch(cell):
            cell = datetime.datetime.fromisoformat(cell)
        return _parse_time(cell) or (float(cell), "number")
    except (TypeError, ValueError):
        return None


def looks_like_quantity(label: Any) -> bool:
    """Tell whether a person would take a label for a number or a date, however it is written."""
    if not isinstance(label, str) or parse(label) is not None:
        return True
    return any(pattern.fullmatch(label.strip()) for pattern in (_WRITTEN_NUMBER, _WRITTEN_DATE))


def first_odd(labels: list[Any], is_usual: Callable[[Any], Any] = parse) -> Any:
    """Return the first label that is not a quantity, or None."""
    return next((label for label in labels if not is_usual(label)), None)


def _seconds(ticks: Any, unit: str) -> Any:
    """Whole seconds and their fraction are converted apart, so every unit gives the same float."""
    times = np.asarray(ticks).astype(f"m8[{unit}]" if unit not in "YM" else f"M8[{unit}]")
    if unit in "YM":
        return times.astype("M8[s]").view(np.int64).astype(np.float64)
    # A cast to seconds would wrap the earliest times, such as Timestamp.min, round to the latest.
    whole, fraction = np.divmod(times, np.timedelta64(1, "s"))
    return whole + fraction / np.timedelta64(1, "s")


def _parse_time(cell: Any) -> tuple[float, Quantity] | None:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        unit = np.datetime_data(cell.dtype)[0]
        clock: Clock = "time" if cell.dtype.kind == "M" else "duration"
        return (np.nan if np.isnat(cell) else _seconds(cell.view(np.int64), unit)), clock
    cell = getattr(cell, "start_time", cell)  # a pandas period
    if isinstance(cell, datetime.datetime):
        if cell.tzinfo is None:
            return (cell - _EPOCH).total_seconds(), "time"
        return cell.timestamp(), "zoned time"
    if isinstance(cell, datetime.date):
        return (cell - _EPOCH.date()).total_seconds(), "time"
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(_EPOCH, cell, tzinfo=None) - _EPOCH
    return (cell.total_seconds(), "duration") if isinstance(cell, datetime.timedelta) else None


def _read_cells(column: Column) -> tuple[Floats, Quantity]:
    """Parse each label of a category, or each object, that occurs in the column."""
    present = column.values[~column.missing]
    if column.kind == "category":
        used, which = np.unique(present, return_inverse=True)
        cells = [column.levels[code] for code in used]
    else:
        cells, which = list(present), np.arange(len(present))
    parsed = [None if isinstance(cell, complex) else parse(cell) for cell in cells]
    if None in parsed:
        odd = cells[parsed.index(None)]
        if not isinstance(odd, str):
            raise unsupported(column.name, f"a {type(odd).__name__}")
        raise NotAQuantity(f"Column {column.name!r} holds {odd!r}, which is no number or date.")
    numbers, kinds = zip(*parsed, strict=True)
    if len(set(kinds)) > 1:
        other = next(k for k, kind in enumerate(kinds) if kind != kinds[0])
        raise ValueError(
            f"Column {column.name!r} mixes a {kinds[0]}, {cells[0]!r}, with a {kinds[other]}, "
            f"{cells[other]!r}. Convert its cells to one type."
        )
    values = np.empty(len(column.values))
    values[~column.missing] = np.array(numbers, dtype=np.float64)[which]
    return values, kinds[0]


class NotAQuantity(ValueError):
    """A column holds text where numbers or times are needed. A caller can add what to do."""
