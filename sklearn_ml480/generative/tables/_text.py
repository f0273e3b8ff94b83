"""Dates and numbers that a table holds as text: read as what they are, and written as text."""

from typing import Any

import numpy as np

from ..._data.cells import first_odd, parse, read_quantity
from ..._data.frames import Column, as_category, in_unit, level_codes
from ..._data.schema import identifier_names, learn_feature
from ._marginals import FEW_VALUES, MAX_CATEGORIES

Spelling = dict[str, Any]


def is_blank(label: Any) -> bool:
    return isinstance(label, str) and not label.strip()


def blanks_as_gaps(column: Column) -> Column:
    """Return the column with a gap in place of each cell of empty text."""
    if not any(map(is_blank, column.levels)):
        return column
    levels = [label for label in column.levels if not is_blank(label)]
    codes = level_codes(column, levels)
    return column._replace(values=codes, missing=codes < 0, levels=levels)


def find_spelling(column: Column) -> Spelling | None:
    """Return how to write a column of text, or None if it is to stay a column of labels.

    Numbers stay labels, as postcodes must, unless they are too many to be drawn as such.
    """
    if column.kind != "category" or column.ordered is not None:
        return None
    labels = list(column.levels)
    if len(labels) <= FEW_VALUES or not all(isinstance(label, str) for label in labels):
        return None
    are_many = len(labels) > MAX_CATEGORIES or identifier_names([column])
    if not are_many and (
        first_odd(labels) is not None or (parse(labels[0]) or ())[1:] == ("number",)
    ):
        return None
    weight = np.ones(len(column.values))
    kind = learn_feature(column, weight, categorical=None, max_levels=2, streaming=False).kind
    if kind == "number":
        return {"kind": kind, "width": min(map(len, labels)) * all(map(str.isdigit, labels))}
    if kind not in ("time", "zoned time"):
        return None
    longest = max(labels, key=len)
    unit = "us" if "." in longest else ("D", "m", "s")[min(2, longest[:19].count(":"))]
    return {"kind": kind, "unit": unit, "separator": longest[10:11] or "T"}


def read_text(column: Column, spelling: Spelling) -> Column:
    values, missing = read_quantity(column)[0], column.missing
    if spelling["kind"] == "number":
        return Column(column.name, "number", values, missing | np.isnan(values))
    ticks = np.rint(np.nan_to_num(values) * 1e6).astype(np.int64)
    times = Column(column.name, "time", ticks, missing, unit="us", clock=spelling["kind"])
    return in_unit(times, spelling["unit"])


def write_text(column: Column, spelling: Spelling) -> Column:
    if spelling["kind"] == "number":
        text = np.strings.zfill(column.values.astype(str), spelling["width"])
    else:
        times = column.values.astype(f"M8[{spelling['unit']}]")
        text = np.datetime_as_string(
            times, timezone="naive" if spelling["kind"] == "time" else "UTC"
        )
        text = np.strings.replace(text, "T", spelling["separator"])
    return as_category(Column(column.name, "other", text, column.missing))
