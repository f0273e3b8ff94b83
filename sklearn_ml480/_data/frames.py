"""Take a table of mixed types apart into columns. ``writing.py`` builds it again.

A table is a pandas, polars or Arrow frame, an array, or a list of rows. Its *schema* is a plain
dictionary, so that it can be saved with a model: the ``library`` that holds the table, and the
``names`` and ``dtypes`` of its columns.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import validation

from .._base.types import Array, Indices, Mask
from .columns import by_label, column_positions, labels_of
from .missing import missing_as_nan
from .objects import count_ticks, describe_objects, time_type, zone_name

Schema = dict[str, Any]
Kind = Literal["number", "category", "time", "other"]
Clock = Literal["time", "zoned time", "duration"]

# The code of a cell that is missing, or whose label is not among the levels.
NO_LEVEL = -1
# By name, since the last two are pandas' and pandas is optional.
_NULL_TYPES = ("NoneType", "NAType", "NaTType")
_LABEL_TYPES = (str, bool, np.bool_)
_NUMBER_TYPES = (Real, Decimal)


class Column(NamedTuple):
    """One column. What ``values`` holds depends on its kind, and means nothing where it is missing.

    ========  ==============================================================================
    number    integers, floats or ``Decimal`` objects, in the dtype in which they were given
    category  text, booleans and categorical dtypes, as positions among ``levels``
    time      dates, times and durations, as int64 ticks of ``unit``; a zone's times in UTC
    other     anything else, as it was given
    ========  ==============================================================================
    """

    name: Hashable
    kind: Kind
    values: Array
    missing: Mask
    levels: Sequence[Any] = ()
    # Whether a categorical dtype lists the levels, used or not, and so gives them an order.
    declared: bool = False
    unit: str = ""
    clock: Clock = "time"
    # Whether a categorical dtype says that its levels are ranks. None for any other dtype.
    ordered: bool | None = None

    def cells(self, fill: Any = None) -> Array:
        """Return the values, with labels in place of codes and ``fill`` for the missing."""
        cells = self.values
        if self.kind == "category":
            cells = np.array([*self.levels, None], dtype=object)[cells]
        return np.where(self.missing, fill, cells.astype(object)) if self.missing.any() else cells

    def take(self, rows: Any) -> "Column":
        """Return some rows, read as if the others had never been there."""
        if self.kind in ("category", "other") and not self.declared:
            return _read_array(self.cells()[rows], self.name)._replace(ordered=self.ordered)
        return self._replace(values=self.values[rows], missing=self.missing[rows])


class Frame:
    """A table whose columns are read one at a time, so that unused ones cost nothing."""

    def __init__(self, X: Any) -> None:
        self.library = library_of(X)
        if self.library == "numpy":
            self._data: Any = as_array(X, input_name="X")
            self.names: list[Any] = list(range(self._data.shape[1]))
        else:
            self._data = X if self.library == "pandas" else nw.from_native(X, eager_only=True)
            self.names = labels_of(X) or []
        refuse_empty(self._data)
        self.n_rows = len(self._data)

    def column(self, j: int) -> Column:
        readers: dict[str, Any] = {"numpy": _read_array, "pandas": _read_pandas}
        return readers.get(self.library, _read_arrow)(self._series(j), self.names[j])

    def columns(self) -> list[Column]:
        if self.library == "pandas":  # several times faster than iloc, which counts for one row
            return [_read_pandas(series, name) for name, series in self._data.items()]
        if self.library != "numpy":
            return list(map(_read_arrow, self._data.iter_columns(), self.names))
        return [self.column(j) for j in range(len(self.names))]

    def schema(self) -> Schema:
        """Return what ``write_table`` needs, and refuse the dtypes that it could not rebuild."""
        dtypes = [self.dtype(j) for j in range(len(self.names))]
        return {"library": self.library, "names": self.names, "dtypes": dtypes}

    def dtype(self, j: int) -> dict[str, Any]:
        describers = {"numpy": _numpy_dtype, "pandas": _pandas_dtype}
        return describers.get(self.library, _arrow_dtype)(self._series(j), self.names[j])

    def with_columns(self, new: dict[int, "Frame"]) -> Any:
        """Return a copy of the table with some columns replaced, each by a table of one column."""
        cells: dict[int, Any] = {
            j: table._series(0) if table.library == self.library else table._objects()
            for j, table in new.items()
        }
        if self.library == "numpy":
            array = self._data.astype(np.result_type(self._data, *map(np.asarray, cells.values())))
            for j, column in cells.items():
                array[:, j] = column
            return array
        if self.library == "pandas":
            frame = self._data.copy()
            for j, column in cells.items():
                is_series = not isinstance(column, np.ndarray)
                frame.isetitem(j, column.set_axis(frame.index) if is_series else column.tolist())
            return frame
        library: Any = self.library
        for j, column in cells.items():
            if isinstance(column, np.ndarray):
                cells[j] = nw.new_series("", column.tolist(), backend=library)
        return self._data.with_columns(cells[j].alias(self.names[j]) for j in cells).to_native()

    def _objects(self) -> Array:
        """Return the first column as Python objects, which any library can read."""
        series = self._series(0)
        return np.array(series if self.library == "numpy" else series.to_list(), dtype=object)

    def check_order(self, fitted_names: list[Any]) -> None:
        """Refuse columns in a new order. scikit-learn checks this only if their names are text."""
        is_permuted = self.names != fitted_names and set(self.names) == set(fitted_names)
        if is_permuted and self.library != "numpy":
            raise ValueError("X must have its columns in the same order as in fit.")

    def _series(self, j: int) -> Any:
        return self._data.iloc[:, j] if self.library == "pandas" else self._data[:, j]


def library_of(X: Any) -> str:
    """Return "pandas", "polars", "pyarrow" and so on for a frame, and "numpy" for anything else."""
    if nw.dependencies.is_pandas_dataframe(X):
        return "pandas"
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True).implementation.value
    return "numpy"


def holds_only_numbers(X: Any) -> bool:
    """Tell from its dtypes that a table has no text, categories, times or other objects."""
    if sparse.issparse(X):
        return True
    if nw.dependencies.is_pandas_dataframe(X):
        return all(dtype.kind in "biufc" for dtype in X.dtypes)
    if not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X):
        dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
        return all(each.is_integer() or each.is_float() or each == nw.Boolean for each in dtypes)
    return np.asarray(X).dtype.kind in "biufc"


def as_array(X: Any, **options: Any) -> Array:
    """Return an array of any dtype. In a list that holds text, the numbers stay numbers."""
    options |= {"dtype": None, "ensure_all_finite": False}
    array = validation.check_array(missing_as_nan(X), **options)  # noqa: TID251
    if isinstance(X, list | tuple) and array.dtype.kind in "US":
        return np.array(X, dtype=object)
    return array


def refuse_empty(X: Any) -> None:
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}, and needs at least one row and one column.")


def read_vector(y: Any, name: Hashable) -> Column:
    """Read a series, a vector or a table of one column."""
    if nw.dependencies.is_pandas_series(y):
        return _read_pandas(y, name)
    if nw.dependencies.is_into_series(y):
        return _read_arrow(nw.from_native(y, series_only=True), name)
    cells = as_array(y, input_name="y", ensure_2d=False)
    if cells.shape[1:] not in [(), (1,)]:
        raise ValueError(f"y should be a 1d array, got shape {cells.shape}.")
    return _read_array(cells.ravel(), name)


def read_values(values: Iterable[Any], name: Hashable) -> Column:
    """Read Python values, such as those that an argument gives for a column."""
    return _read_array(np.fromiter(values, dtype=object), name)


def check_kind(column: Column, *kinds: Kind) -> None:
    """Refuse, by name, a column of times or other objects unless its kind is among ``kinds``."""
    if column.kind in kinds:
        return
    what = "times" if column.kind == "time" else f"values of dtype {column.values.dtype}"
    if column.values.dtype == object:
        cells = column.values[~column.missing]
        odd = next(cell for cell in cells if not isinstance(cell, _LABEL_TYPES + _NUMBER_TYPES))
        what = f"a {type(odd).__name__}"
    raise unsupported(column.name, what)


def categorical_positions(features: Any, names: list[Any]) -> list[int]:
    """Return the columns that ``categorical_features`` marks, by name, position or mask."""
    has_names = names != list(range(len(names)))
    if has_names and labels_of(features) is not None and np.asarray(features).dtype == bool:
        features = by_label(features, names, "categorical_features")
    keys = [] if features is None else list(features)
    if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
        return column_positions(keys, names, "categorical_features")
    if len(keys) != len(names):
        raise ValueError(
            f"categorical_features is a mask of length {len(keys)}, for {len(names)} columns."
        )
    return np.flatnonzero(keys).tolist()


def as_category(column: Column) -> Column:
    """Return a column of any kind as a category, with a level for each distinct value."""
    if column.kind == "category":
        return column
    rows = ~column.missing if column.missing.any() else slice(None)
    present, codes = column.values[rows], np.full(len(column.values), NO_LEVEL)
    if present.dtype.kind in "biuf":
        distinct = np.unique(present)
        levels, codes[rows] = distinct.tolist(), distinct.searchsorted(present)
    else:
        cells = present.tolist()
        index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        codes[rows] = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
        levels = list(map(plain_label, index))
    return Column(column.name, "category", codes, column.missing, levels)


def level_codes(column: Column, levels: Sequence[Any]) -> Indices:
    """Return each cell's position among known levels, matched by label, or else ``NO_LEVEL``."""
    column, index = as_category(column), {label: code for code, label in enumerate(levels)}
    recoded = np.array([*(index.get(label, NO_LEVEL) for label in column.levels), NO_LEVEL])
    return recoded[column.values]


def sort_labels(labels: Iterable[Any]) -> list[Any]:
    """Return labels in an order that does not depend on the rows: numbers first, then text."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def plain_label(value: Any) -> Any:
    """Return a Python string, number or boolean. Anything else, an interval say, becomes text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | Integral | float) else str(value)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in _NULL_TYPES


def in_unit(column: Column, unit: str) -> Column:
    """Return a column of times counted in another unit, rounded down."""
    ticks = column.values.astype(f"m8[{column.unit}]").astype(f"m8[{unit}]")
    return column._replace(values=ticks.view(np.int64), unit=unit)


def unsupported(name: Hashable, what: str) -> TypeError:
    return TypeError(
        f"Column {name!r} holds {what}, but each argument must be a string, a number or a "
        "boolean. Convert or drop it."
    )


# NumPy


def _read_array(x: Array, name: Hashable, missing: Mask | None = None) -> Column:
    """Read a vector, in which ``missing`` marks missing cells besides NaN, NaT and None."""
    missing = np.zeros(len(x), dtype=bool) if missing is None else missing
    if x.dtype.kind == "f":
        return Column(name, "number", x, missing | np.isnan(x))
    if x.dtype.kind in "iu":
        return Column(name, "number", x, missing)
    if x.dtype.kind in "mM":
        missing = missing | np.isnat(x)
        ticks = np.where(missing, 0, x.view(np.int64))
        clock: Clock = "time" if x.dtype.kind == "M" else "duration"
        return Column(name, "time", ticks, missing, unit=np.datetime_data(x.dtype)[0], clock=clock)
    if x.dtype.kind == "O":
        return _read_objects(x, name, missing)
    column = Column(name, "other", x, missing)
    return as_category(column) if x.dtype.kind in "bU" else column


def _read_objects(x: Array, name: Hashable, missing: Mask) -> Column:
    """Read objects as numbers if they all are, and as a category if any is text or a boolean."""
    types = set(map(type, x))
    if types == {float}:
        return _read_array(x.astype(np.float64), name, missing)
    if nulls := {cls for cls in types if cls.__name__ in _NULL_TYPES}:
        missing = missing | [type(cell) in nulls for cell in x]
        x = np.where(missing, np.array(None), x)
    if not all(issubclass(cls, _LABEL_TYPES + _NUMBER_TYPES) for cls in types - nulls):
        return _read_times(x, name, missing | [is_missing(cell) for cell in x])
    if not types <= {str, bool, int}:
        missing = missing | (x != x)
    if missing.any():
        types = set(map(type, x[~missing]))
    if not types or any(issubclass(cls, _LABEL_TYPES) for cls in types):
        return as_category(Column(name, "other", x, missing))
    x = np.where(missing, 0, x) if missing.any() else x
    if Decimal in types:  # as labels, they keep their digits
        return Column(name, "number", x, missing)
    whole = all(issubclass(cls, Integral) for cls in types) and max(x.max(), -x.min()) < 2**63
    return Column(name, "number", x.astype(np.int64 if whole else np.float64), missing)


def _read_times(x: Array, name: Hashable, missing: Mask) -> Column:
    """Read objects as times if they are all times of one type."""
    if len(kinds := set(map(time_type, x[~missing]))) != 1 or (kind := kinds.pop()) is None:
        return Column(name, "other", x, missing)
    ticks = np.zeros(len(x), dtype=np.int64)
    ticks[~missing], unit = count_ticks(x[~missing], kind)
    clocks: dict[str, Clock] = {"zoned": "zoned time", "time": "duration", "timedelta": "duration"}
    return Column(name, "time", ticks, missing, unit=unit, clock=clocks.get(kind, "time"))


def _numpy_dtype(x: Array, name: Hashable) -> dict[str, Any]:
    if x.dtype.kind in "mM":
        return {"name": x.dtype.str, "ticks": np.datetime_data(x.dtype)[0]}
    return {"name": x.dtype.str} | _object_dtype(x)


def _object_dtype(x: Array) -> dict[str, Any]:
    if x.dtype != object:
        return {}
    return describe_objects(x[[not is_missing(cell) for cell in x]])


# pandas, which is read directly: narwhals would lose intervals and the flavours of each dtype.


def _read_pandas(series: Any, name: Hashable) -> Column:
    if isinstance(series.dtype, np.dtype):
        return _read_array(series.to_numpy(), name)
    if series.dtype.name == "category":
        cells = series.array
        levels = list(map(plain_label, cells.categories.tolist()))
        missing = cells.codes == NO_LEVEL
        return Column(name, "category", cells.codes, missing, levels, True, ordered=cells.ordered)
    if series.dtype.name in ("str", "string"):
        # This makes and hashes an object for each label, and not for each cell.
        codes, distinct = series.array.factorize()
        return Column(name, "category", codes, codes == NO_LEVEL, distinct.tolist())
    missing = series.isna().to_numpy()
    if series.dtype.kind in "iuf":
        series = series.fillna(0)
    elif _zone(series) is not None:
        in_utc = series.dt.tz_convert(None).to_numpy()
        return _read_array(in_utc, name, missing)._replace(clock="zoned time")
    return _read_array(series.to_numpy(), name, missing)


def _zone(series: Any) -> str | None:
    zone = getattr(getattr(series.dtype, "pyarrow_dtype", series.dtype), "tz", None)
    return zone_name(zone)


def _pandas_dtype(series: Any, name: Hashable) -> dict[str, Any]:
    # pandas would read the name of Arrow's string type back as that of its own.
    dtype: dict[str, Any] = {"name": re.sub(r"^string\[", "utf8[", str(series.dtype))}
    if dtype["name"].startswith("Sparse"):
        raise TypeError(f"Column {name!r} is sparse. Call .sparse.to_dense() on it first.")
    if dtype["name"].startswith("decimal"):
        digits = series.dtype.pyarrow_dtype
        return dtype | {"objects": "Decimal", "scale": digits.scale, "precision": digits.precision}
    if dtype["name"] == "category":
        return dtype | _categorical_dtype(series.dtype, name)
    if series.dtype.kind in "mM" and not dtype["name"].startswith("date3"):
        unit = _read_pandas(series, name).unit
        return dtype | {"ticks": unit, "kind": series.dtype.kind, "zone": _zone(series)}
    if series.dtype.kind in "biuf" or dtype["name"] in ("str", "string"):
        return dtype
    return dtype | _object_dtype(series.to_numpy())


def _categorical_dtype(dtype: Any, name: Hashable) -> dict[str, Any]:
    def plain(index: Any) -> list[Any]:
        for value in index:
            if not isinstance(value, str | Real | np.bool_):
                raise unsupported(name, f"a {type(value).__name__} as a category")
        return list(map(plain_label, index))

    levels = dtype.categories
    if levels.dtype.name.startswith("interval"):  # what pandas.cut makes
        ends = [plain(levels.left), plain(levels.right), levels.closed]
        details = {"labels": list(map(str, levels)), "intervals": ends}
        return details | {"ordered": bool(dtype.ordered)}
    label_dtype, series = str(levels.dtype), levels.to_series()
    if (inner := _pandas_dtype(series, name)).keys() & {"ticks", "objects"}:
        values = list(map(plain_label, _read_pandas(series, name).values))
        details = {"labels": list(map(plain_label, levels)), "made_from": [values, inner]}
        return details | {"ordered": bool(dtype.ordered)}
    return {"labels": plain(levels), "label_dtype": label_dtype, "ordered": bool(dtype.ordered)}


# polars and Arrow, through narwhals

TIME_DTYPES = (nw.Date, nw.Datetime, nw.Duration)
_LABEL_DTYPES = (nw.String, nw.Boolean, nw.Categorical, nw.Enum)


def _read_arrow(series: Any, name: Hashable) -> Column:
    dtype, has_gaps = series.dtype, series.null_count() > 0
    if dtype.is_nested():
        raise unsupported(name, f"values of dtype {dtype}")
    if dtype in (nw.Int128, nw.UInt128):  # which NumPy lacks
        return read_values(series.to_list(), name)
    missing = series.is_null().to_numpy() if has_gaps else np.zeros(len(series), dtype=bool)
    if dtype in TIME_DTYPES:
        ticks = series.cast(tick_dtype(dtype)).fill_null(0).to_numpy().astype(np.int64)
        clock: Clock = "zoned time" if getattr(dtype, "time_zone", None) else "time"
        clock = "duration" if dtype == nw.Duration else clock
        unit = getattr(dtype, "time_unit", "D")
        return Column(name, "time", ticks, missing, unit=unit, clock=clock)
    if has_gaps and (dtype.is_integer() or dtype.is_float()):
        series = series.fill_null(0)
    if dtype not in _LABEL_DTYPES:
        return _read_array(series.to_numpy(), name, missing)
    column = as_category(Column(name, "other", series.to_numpy(), missing))
    if dtype != nw.Enum:
        return column._replace(ordered=False) if dtype == nw.Categorical else column
    levels = list(dtype.categories)
    return Column(
        name, "category", level_codes(column, levels), missing, levels, True, ordered=True
    )


def tick_dtype(dtype: Any) -> Any:
    return nw.Int32() if dtype == nw.Date else nw.Int64()


def _arrow_dtype(series: Any, name: Hashable) -> dict[str, Any]:
    dtype = series.dtype
    if dtype == nw.Decimal:
        digits = {"precision": dtype.precision, "scale": dtype.scale}
        return {"name": "Decimal", "options": digits, "objects": "Decimal", "scale": dtype.scale}
    if dtype == nw.Time:
        return {"name": "Time", "options": {}, "objects": "time", "ticks": "us"}
    if not (dtype in TIME_DTYPES + _LABEL_DTYPES or dtype.is_integer() or dtype.is_float()):
        raise unsupported(name, f"values of dtype {dtype}")
    keys = ("time_unit", "time_zone")
    options = {key: getattr(dtype, key) for key in keys if hasattr(dtype, key)}
    if dtype == nw.Enum:
        options["categories"] = list(dtype.categories)
    ticks = {"ticks": options.get("time_unit", "D")} if dtype in TIME_DTYPES else {}
    return {"name": type(dtype).__name__, "options": options, **ticks}
