"""Turn a coded matrix back into a table of the kind that ``fit`` saw: the reader's inverse."""

from typing import Any

import numpy as np

from .._base.types import Array, Floats, Mask
from .features import TableReader
from .frames import NO_LEVEL, Column, Frame, Schema, library_of, sort_labels
from .schema import IGNORED, Feature, features_or_numbers
from .validation import check_array
from .writing import plain_dtype, write_table

# The range of Python's times, in seconds.
_START, _END = np.array(["0001-01-01", "10000-01-01"], "M8[s]").view(np.int64).tolist()
_DAY = 86_400


class TableWriter(TableReader):
    """A reader that can also write rows, such as draws, as the table that it was fitted on."""

    def _read_table(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        read = super()._read_table(X, y, **options)
        if options.get("reset", True):
            self.__dict__.pop("_layout_", None)
            if self._needs_layout(X):
                self._layout_ = _table_layout(Frame(X), self._features)
        return read

    def _needs_layout(self, X: Any) -> bool:
        return self._features is not None or library_of(X) != "numpy"

    def _fill_table(self, X: Any, completed: Floats) -> Any:
        """Return X with its gaps filled from a coded matrix, or just that for plain numbers."""
        if "_layout_" in vars(self):
            return _fill_gaps(X, completed, self._features, self._layout_)
        if self._features is None:
            return completed
        given = check_array(X, dtype=completed.dtype, ensure_all_finite="allow-nan")
        return np.where(self._is_used, completed, given)

    def _write_table(self, coded: Floats, rng: Any) -> Any:
        """Return a coded matrix as a table, or as it is if ``fit`` saw an array of numbers.

        Numbers and times are rounded to their dtype. NaN and ignored columns are missing. The code
        of the rare labels is drawn among them, or is the commonest of them if ``rng`` is None.
        """
        if "_layout_" not in vars(self):
            return coded
        features = features_or_numbers(self._features, self._layout_["names"])
        parts = zip(coded.T, features, self._layout_["dtypes"], strict=True)
        return write_table([_decode_column(*part, rng) for part in parts], self._layout_)


def _table_layout(frame: Frame, features: list[Feature] | None) -> Schema:
    """Return the frame's schema, with dtypes that can hold decoded cells and no identifier."""
    features = features_or_numbers(features, frame.names)
    dtypes = [_dtype_for(frame, j, feature) for j, feature in enumerate(features)]
    return {"library": frame.library, "names": frame.names, "dtypes": dtypes}


def _fill_gaps(X: Any, completed: Floats, features: list[Feature] | None, layout: Schema) -> Any:
    """Return a copy of X with its missing cells taken from a coded matrix, and no other changed.

    A column keeps its dtype, unless it is all missing: then it gets the one that it had in fit.
    """
    frame, filled = Frame(X), {}
    for j, feature in enumerate(features_or_numbers(features, frame.names)):
        column = frame.column(j)
        if feature.kind in IGNORED or not column.missing.any():
            continue
        is_empty = column.missing.all()
        dtype = layout["dtypes"][j] if is_empty else _dtype_for(frame, j, feature)
        new = _decode_column(completed[column.missing, j], feature, dtype, None).cells()
        cells = column.cells().astype(object)
        cells[column.missing] = new
        library = layout["library"] if is_empty else frame.library
        dtype = _with_new_labels(dtype, new, library)
        schema = {"library": library, "names": ["x"], "dtypes": [dtype]}
        table = write_table([Column("x", "other", cells, np.zeros(len(cells), bool))], schema)
        filled[j] = Frame(table)
    return frame.with_columns(filled)


def _with_new_labels(dtype: dict[str, Any], cells: Array, library: str) -> dict[str, Any]:
    """Return a dtype with any of the cells that it lacks added to the labels that it declares."""
    declared = dtype.get("labels", dtype.get("options", {}).get("categories"))
    if declared is None or not (new := sort_labels(set(cells) - set(declared))):
        return dtype
    if library != "pandas":
        return dtype | {"options": {"categories": declared + new}}
    return {"name": "category", "labels": declared + new, "label_dtype": None, "ordered": False}


def _decode_column(values: Floats, feature: Feature, dtype: dict[str, Any], rng: Any) -> Column:
    """Return one column of a coded matrix as a column that can be written in ``dtype``."""
    name, missing = feature.name, np.isnan(values) | (feature.kind in IGNORED)
    values = np.where(missing, 0, values).astype(np.float64)
    if feature.kind == "category":
        labels, codes = feature.levels + feature.rare, _unpool(values, feature, rng)
        if not dtype.get("in_seconds"):
            return Column(name, "category", np.where(missing, NO_LEVEL, codes), missing, labels)
        values = np.array(labels, dtype=np.float64)[codes]
    if "ticks" in dtype:
        return Column(name, "time", _ticks(values, dtype["ticks"]), missing, unit=dtype["ticks"])
    return Column(name, "number", _cells(values, missing, feature.kind, dtype), missing)


def _dtype_for(frame: Frame, j: int, feature: Feature) -> dict[str, Any]:
    """Return a column's dtype and, as ``cells``, the NumPy type in which a quantity is written."""
    column = frame.column(j)
    is_text = column.kind == "category" and any(isinstance(x, str) for x in column.levels)
    has_labels = is_text or feature.kind == "category"
    plain = plain_dtype(frame.library, text=is_text)
    try:
        dtype = frame.dtype(j)
    except TypeError:  # such as a sparse dtype, whose values a plain one holds
        dtype = plain
    if feature.kind == "category":
        return dtype | {"in_seconds": column.kind in ("time", "other")}
    if feature.kind != "empty" and column.ordered is not None:
        dtype = plain  # a categorical dtype would store identifiers, and hold no new number
    if column.kind == "category" and not is_text:
        is_boolean = all(isinstance(label, bool) for label in column.levels)
        return dtype | {"cells": "?" if is_boolean and column.ordered is None else "f8"}
    if column.kind == "number" and column.values.dtype.kind in "iu":
        return dtype | {"cells": column.values.dtype.str}
    return dtype | {"cells": "U" if has_labels or column.kind == "other" else "f8"}


def _unpool(values: Floats, feature: Feature, rng: Any) -> Array:
    """Return positions among the levels followed by the rare labels."""
    codes = values.astype(np.intp)
    if feature.rare:
        pooled, weights = codes == len(feature.levels), np.array(feature.rare_weights)
        if rng is None or not weights.any():
            codes[pooled] += weights.argmax()
        else:
            codes[pooled] += rng.choice(len(weights), pooled.sum(), p=weights / weights.sum())
    return codes


def _cells(values: Floats, missing: Mask, kind: str, dtype: dict[str, Any]) -> Array:
    cells = np.dtype(dtype["cells"])
    if cells.kind == "b":
        return values > 0.5
    if cells.kind in "iu":
        return _whole(values, cells)
    if cells.kind == "f" or missing.all():
        return values
    if kind in ("time", "zoned time"):  # text that was read as times
        times = _ticks(values, "us").view("M8[us]")
        if kind == "time":
            return np.datetime_as_string(times, unit="auto").astype(object)
        return np.datetime_as_string(times, unit="us", timezone="UTC").astype(object)
    if kind == "duration":
        return _ticks(values, "us").view("m8[us]").astype(object)
    return np.array([str(value).removesuffix(".0") for value in values.tolist()], dtype=object)


def _whole(values: Floats, dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    return np.rint(np.clip(values, limits.min, np.nextafter(limits.max, 0))).astype(dtype)


def _ticks(seconds: Floats, unit: str) -> Array:
    """Return seconds as the nearest ticks of a unit, within the years that a time can have."""
    if unit in "YM":
        return _ticks(seconds, "D").view("M8[D]").astype(f"M8[{unit}]").view(np.int64)
    tick = float(np.ones((), f"m8[{unit}]") / np.timedelta64(1, "s"))
    # What lies beyond moves a day inside, which every zone can show. 9999-12-31 itself stays, as
    # it often stands for "no end".
    inside = np.where(seconds < _START, _START + _DAY, seconds)
    inside = np.where(inside > _END, _END - 2 * _DAY, inside).clip(-9e18 * tick, 9e18 * tick)
    if tick >= 1:
        return _whole(np.minimum(inside, _END - tick) / tick, np.int64)
    whole, per_second = np.floor(inside), round(1 / tick)
    # A float's last digits are rounding noise: those below the microsecond after a few days, and
    # more after centuries.
    fraction = np.where(np.abs(inside) > 1e6, np.round(inside - whole, 6), inside - whole)
    fraction = np.where(np.abs(inside) > 2**33, fraction.round(4), fraction)
    ticks = whole.astype(np.int64) * per_second + _whole(fraction * per_second, np.int64)
    # A type's first and last times, such as ``datetime.max``, are placeholders that no float holds.
    largest = np.iinfo(np.int64).max
    for limit in max(_START * per_second, -largest), min(_END * per_second - 1, largest):
        ticks[np.abs(seconds - limit / per_second) < 1e-4] = limit
    return ticks
