"""Dates and numbers that a table holds as text: read as what they are, and written as text."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product, zip_longest
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._data.cells import first_odd, parse, read_quantity
from ..._data.frames import Column, as_category, in_unit, level_codes
from ..._data.schema import NEARLY_ALL, identifier_names, learn_feature
from ._marginals import FEW_VALUES, MAX_CATEGORIES

Spelling = dict[str, Any]

_MONTH = r"(0[1-9]|1[0-2]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_YEAR, _PART = r"(19|20)\d\d", rf"([0-3]?\d|{_MONTH})"
# What a person would take for a date or a month, whether or not it can be read.
DATE = re.compile(
    rf"(\d{{4}}[-/. ]{_PART}[-/. ]{_PART}|{_PART}[-/. ]{_PART},?[-/. ](\d\d)?\d\d)([T ]\d\d?:\d.*)?"
    rf"|{_YEAR}{_MONTH}[0-3]\d|{_YEAR}[-/]{_MONTH}|(\d|{_MONTH})[-/ ]{_YEAR}",
    re.IGNORECASE,
)
# A year of two digits is in no format, since its century would be a guess.
_DATE_FORMATS = ["%Y%m%d", "%b %d, %Y", "%B %d, %Y"] + [
    separator.join(f"%{field}" for field in order.replace("m", month))
    for order, month, separator in product(["Ymd", "dmY", "mdY", "Ym", "mY"], "mbB", "-/. ")
]
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def is_blank(label: Any) -> bool:
    return isinstance(label, str) and not label.strip()


def blanks_as_gaps(column: Column) -> Column:
    """Return the column with a gap in place of each cell of empty text."""
    if not any(map(is_blank, column.levels)):
        return column
    levels = [label for label in column.levels if not is_blank(label)]
    codes = level_codes(column, levels)
    return column._replace(values=codes, missing=codes < 0, levels=levels)


def are_dates(labels: list[str]) -> bool:
    """Tell whether nearly all of more than a few labels look like dates."""
    n_dates = sum(bool(DATE.fullmatch(label.strip())) for label in labels)
    return len(labels) > FEW_VALUES and n_dates >= NEARLY_ALL * len(labels)


def find_spelling(column: Column) -> Spelling | None:
    """Return how to write a column of text, or None if it is to stay a column of labels.

    Numbers stay labels, as postcodes must, unless they are too many to be drawn as such.
    """
    if column.kind != "category" or column.ordered is not None:
        return None
    blank = None if column.missing.any() else next(filter(is_blank, column.levels), None)
    column = blanks_as_gaps(column)
    labels = list(column.levels)
    if len(labels) <= FEW_VALUES or not all(isinstance(label, str) for label in labels):
        return None
    is_number = (parse(labels[0]) or ())[1:] == ("number",)
    is_plain = is_number or first_odd(labels) is not None
    if is_plain and are_dates(labels):
        return _find_date_format(column.name, labels) | {"blank": blank}
    if is_plain and not (len(labels) > MAX_CATEGORIES or identifier_names([column])):
        return None
    weight = np.ones(len(column.values))
    kind = learn_feature(column, weight, categorical=None, max_levels=2, streaming=False).kind
    spelling = {"kind": kind, "blank": blank}
    if kind == "number":
        return spelling | {"width": min(map(len, labels)) * all(map(str.isdigit, labels))}
    if kind not in ("time", "zoned time"):
        return None
    longest = max(labels, key=len)
    unit = "us" if "." in longest else ("D", "m", "s")[min(2, longest[:19].count(":"))]
    return spelling | {"unit": unit, "separator": longest[10:11] or "T"}


def _find_date_format(name: Any, labels: list[str]) -> Spelling:
    """Return the one format that reads every label and writes it back, or refuse the column."""
    fields = (re.findall(r"\d+", label) for label in labels)
    widths = [min(map(len, field)) for field in zip_longest(*fields, fillvalue="0000")]
    spelling = {"kind": "time", "widths": widths, "is_upper": all(map(str.isupper, labels))}
    readings, n_most_read = {}, 0
    for date, clock in product(_DATE_FORMATS, _CLOCK_FORMATS):
        tried, times = spelling | {"format": date + clock, "unit": "s" if clock else "D"}, []
        for label in labels:
            time = _read_date(label, tried)
            if isinstance(time, str) or _write_date(time, tried) != label:
                break
            times.append(time)
        else:
            readings[tuple(times)] = tried
        n_most_read = max(n_most_read, len(times))
    if len(readings) == 1:
        return readings.popitem()[1]
    cause = (
        "it does not show whether the day or the month comes first"
        if readings
        else f"{labels[n_most_read]!r} cannot be read as one, in a format that all its cells share "
        "and whose year has four digits"
    )
    raise ValueError(
        f"Column {name!r} is text that looks like dates, but {cause}. Convert the column to "
        "dates, with missing values for cells that are none, or list it in categorical_features."
    )


def _read_date(label: Any, spelling: Spelling) -> Any:
    """Return a label as a time or, if it is in another format, as it is."""
    with suppress(TypeError, ValueError):
        return datetime.strptime(label, spelling["format"])
    return label


def _write_date(time: datetime, spelling: Spelling) -> str:
    widths = iter(spelling["widths"])  # strftime has no portable way to omit leading zeros
    text = time.strftime(spelling["format"])
    text = re.sub(r"\d+", lambda field: str(int(field[0])).zfill(next(widths, 0)), text)
    return text.upper() if spelling["is_upper"] else text


def read_text(column: Column, spelling: Spelling) -> Column:
    column = blanks_as_gaps(column)
    if "format" in spelling:
        column = column._replace(levels=[_read_date(label, spelling) for label in column.levels])
    values, missing = read_quantity(column)[0], column.missing
    if spelling["kind"] == "number":
        return Column(column.name, "number", values, missing | np.isnan(values))
    ticks = np.rint(np.nan_to_num(values) * 1e6).astype(np.int64)
    times = Column(column.name, "time", ticks, missing, unit="us", clock=spelling["kind"])
    return in_unit(times, spelling["unit"])


def write_text(column: Column, spelling: Spelling) -> Column:
    text: Array
    if spelling["kind"] == "number":
        text = np.strings.zfill(column.values.astype(str), spelling["width"])
    elif "format" in spelling:
        times, which = np.unique(column.values.astype(f"M8[{spelling['unit']}]"), False, True)
        text = np.array([_write_date(x, spelling) for x in times.astype("M8[s]").tolist()])[which]
    else:
        times = column.values.astype(f"M8[{spelling['unit']}]")
        text = np.datetime_as_string(
            times, timezone="naive" if spelling["kind"] == "time" else "UTC"
        )
        text = np.strings.replace(text, "T", spelling["separator"])
    missing = column.missing
    if spelling["blank"] is not None:
        text, missing = np.where(missing, spelling["blank"], text), np.zeros_like(missing)
    return as_category(Column(column.name, "other", text, missing))
