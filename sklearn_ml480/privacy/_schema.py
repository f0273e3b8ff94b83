"""Read a raw table by a public schema: the user's ``bounds`` and ``categories``, and the dtypes.

Nothing here is learnt from the cells. Each is coded by itself, and no error quotes one.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._base.types import Floats
from .._data.cells import parse
from .._data.frames import Column, Frame, as_array, as_category, is_missing
from .._data.schema import Feature
from ._declared import entries_for, not_numbers


class DeclaredTable:
    """A table's columns, and what their dtypes say: "number", "bool", "text" or a kind of time."""

    def __init__(self, X: Any) -> None:
        frame = Frame(X)
        self._X: Any = as_array(X) if frame.library == "numpy" else X
        self.library, self.names, self._columns = frame.library, frame.names, frame.columns()

    def declare(self, bounds: Any, categories: Any, *, find_labels: bool) -> list[Feature]:
        """Return what each column is. One whose labels are left to be found has no levels."""
        declared, unknown = entries_for(categories or {}, self.names)
        bounded = entries_for(bounds, self.names)[0] if isinstance(bounds, Mapping) else {}
        left = [name for j, name in enumerate(self.names) if j not in declared | bounded]
        if unknown and left and (bounds is None or isinstance(bounds, Mapping)):
            raise ValueError(
                f"categories names {unknown[0]!r}, which is not a column of X, and the columns "
                f"{left} are in neither categories nor bounds. Correct the name, or remove it."
            )
        features = []
        for j, (name, kind) in enumerate(zip(self.names, self._kinds, strict=True)):
            if j in declared:
                features.append(Feature(name, "category", _read_levels(declared[j], name)))
            elif kind == "bool" and j not in bounded:
                features.append(Feature(name, "category", [False, True]))
            elif kind == "text" and j not in bounded and find_labels:
                features.append(Feature(name, "category"))
            else:
                features.append(Feature(name, "number" if kind in ("bool", "text") else kind))
        return features

    def encode(self, features: list[Feature], *, check_spelling: bool = False) -> Floats:
        """Return numbers, seconds and category codes, with NaN for a gap or an undeclared label.

        The check of spelling quotes labels, so it is for rows to predict and never for a fit.
        """
        coded = np.empty((len(self._X), len(features)), order="F")
        for j, feature in enumerate(features):
            if feature.kind == "category":
                coded[:, j] = feature.encode(self.labels(j), check_spelling=check_spelling)
            else:
                coded[:, j] = _quantities(feature, self._columns[j])
        return coded

    def labels(self, j: int) -> Column:
        """Return a column as labels, none of which depends on what the other rows hold."""
        if self.library == "numpy" and self._X.dtype == object:
            cells = self._X[:, j]
        elif self.library == "pandas" and self._X.dtypes.iloc[j] == np.dtype(object):
            cells = self._X.iloc[:, j].to_numpy()
        elif self._kinds[j] == "text" and self._columns[j].kind != "category":
            cells = self._columns[j].cells()  # periods, say
        else:
            return self._columns[j]
        missing = np.fromiter(map(is_missing, cells), bool, len(cells))
        labels = np.fromiter(map(canonical_label, cells), object, len(cells))
        return as_category(Column(self.names[j], "other", labels, missing))

    @cached_property
    def _kinds(self) -> list[str]:
        if self.library == "numpy":  # an array of objects holds numbers, unless declared otherwise
            codes = [self._X.dtype.kind.replace("O", "f").replace("b", "f")] * len(self.names)
        elif self.library == "pandas":
            codes = [dtype.kind for dtype in self._X.dtypes]
        else:
            codes = list(map(_dtype_code, nw.from_native(self._X).schema.dtypes()))
        kinds = {"b": "bool", "i": "number", "u": "number", "f": "number", "c": "number"}
        return [
            column.clock if code in "mM" else kinds.get(code, "text")
            for code, column in zip(codes, self._columns, strict=True)
        ]


def canonical_label(cell: Any) -> Any:
    """Return one form for equal labels. Keeping 1, 1.0 or True would reveal the first row's."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, Integral | np.bool_) and not isinstance(cell, np.timedelta64):
        return int(cell)
    if (parsed := parse(cell)) is None or not np.isfinite(parsed[0]):
        return str(cell)
    return int(parsed[0]) if float(parsed[0]).is_integer() else float(parsed[0])


def _dtype_code(dtype: Any) -> str:
    if dtype.is_numeric():
        return "f"
    return "M" if dtype.is_temporal() else "b" if dtype == nw.Boolean else "O"


def _read_levels(declared: Any, name: Any) -> list[Any]:
    is_list = np.iterable(declared) and not isinstance(declared, str | set | frozenset)
    levels = [
        bool(label) if isinstance(label, bool | np.bool_) else canonical_label(label)
        for label in (declared if is_list else [])
        if not is_missing(label)
    ]
    if not 0 < len(levels) == len(set(levels)):
        raise ValueError(
            f"categories for column {name!r} must be a list of distinct labels. Got {declared!r}."
        )
    return levels


def _quantities(feature: Feature, column: Column) -> Floats:
    values = None
    with suppress(ValueError), np.errstate(all="ignore"):
        values = feature.encode(column)
    if values is None:  # raised out here, so that the error that quotes the cell is not chained
        raise not_numbers(f"Column {feature.name!r}", f"{feature.kind}s")
    if np.isinf(values).any():
        raise ValueError(f"Column {feature.name!r} of X contains infinity.")
    return values
