"""Read every kind of missing cell as NaN, and times as floats, so that ``NaT`` is NaN too."""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    get_pandas,
    is_into_dataframe,
    is_into_series,
    is_pandas_dataframe,
    is_pandas_series,
)

from .._base.types import Array, Floats


def missing_as_nan(X: Any) -> Any:
    """Return X with NaN for masked cells and for pandas' nulls among objects, or else X itself.

    NumPy would read a masked cell's hidden value, and cannot convert ``pd.NA``.
    """
    if isinstance(X, np.ma.MaskedArray):
        X = _unmask(X)
    pd = get_pandas()
    nulls = set() if pd is None else {type(pd.NA), type(pd.NaT)}
    if isinstance(X, list | tuple) and _holds_any(X, nulls | {np.ma.MaskedArray}):
        return [np.nan if type(item) in nulls else missing_as_nan(item) for item in X]
    if pd is None:
        return X
    if isinstance(X, np.ndarray) and X.dtype == object and (missing := pd.isna(X)).any():
        return np.where(missing, np.nan, X)
    return _map_pandas(X, lambda dtype: dtype == np.dtype(object), missing_as_nan)


def times_as_floats(X: Any) -> Any:
    """Return X with dates and durations as counts of their own unit, and ``NaT`` as NaN.

    NumPy would read ``NaT`` as -2**63.
    """
    X = _stack_times(X)
    if isinstance(X, np.ndarray):
        return np.where(np.isnat(X), np.nan, X.astype(np.float64)) if _is_time(X.dtype) else X
    if is_pandas_dataframe(X) or is_pandas_series(X):
        return _map_pandas(X, _is_time, times_as_floats)
    if is_into_series(X) and (series := nw.from_native(X, series_only=True)).dtype.is_temporal():
        return series.cast(nw.Int64).cast(nw.Float64).to_native()
    if is_into_dataframe(X):
        table = nw.from_native(X, eager_only=True)
        if times := [name for name, dtype in table.schema.items() if dtype.is_temporal()]:
            return table.with_columns(nw.col(times).cast(nw.Int64).cast(nw.Float64)).to_native()
    return X


def time_units(X: Any) -> Floats | None:
    """Return the seconds in each column's unit, NaN where it holds no times. None if none does."""
    X = _stack_times(X)
    if isinstance(X, np.ndarray) and X.ndim in (1, 2):
        return np.full(X.shape[1:] or 1, _seconds(X.dtype)) if _is_time(X.dtype) else None
    if is_into_series(X):
        X = nw.from_native(X, series_only=True).to_frame().to_native()
    if is_pandas_dataframe(X):
        units = [_seconds(_numpy_dtype(dtype)) if _is_time(dtype) else np.nan for dtype in X.dtypes]
    elif is_into_dataframe(X):
        units = [
            _seconds(np.dtype(f"m8[{getattr(dtype, 'time_unit', 'D')}]"))
            if dtype in (nw.Date, nw.Datetime, nw.Duration)
            else np.nan
            for dtype in nw.from_native(X, eager_only=True).schema.dtypes()
        ]
    else:
        return None
    return None if np.isnan(units).all() else np.array(units)


def unit_factors(units: Floats | None, wanted: Floats | None) -> Any:
    """Return what takes each column from one result of ``time_units`` to another, or None."""
    if units is None or wanted is None or units.shape != wanted.shape:
        return None
    return np.nan_to_num(units / wanted, nan=1.0)


def in_units(values: Array, given: Any, wanted: Floats | None) -> Array:
    """Return the numbers read from the table ``given``, with its times in the wanted units."""
    factors = unit_factors(time_units(given), wanted)
    return values if factors is None else values * factors


def _stack_times(X: Any) -> Any:
    """Return a list of NumPy's times, or of rows of them, as an array."""
    first = X
    while isinstance(first, list | tuple) and first:
        first = first[0]
    is_time = isinstance(first, np.ndarray | np.generic) and _is_time(first.dtype)
    return np.asarray(X) if is_time else X


def _is_time(dtype: Any) -> bool:
    return dtype.kind in "mM"


def _seconds(dtype: np.dtype[Any]) -> float:
    tick = np.ones((), np.int64).view(dtype.str.replace("M8", "m8"))
    return float(tick.astype("m8[ns]").astype(np.float64)) / 1e9


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype that holds a pandas column's cells. Times in a zone are held in UTC."""
    if isinstance(dtype, np.dtype):
        return dtype
    return dtype.base if hasattr(dtype, "tz") else dtype.numpy_dtype


def _unmask(X: np.ma.MaskedArray) -> Array:
    if not np.ma.is_masked(X):
        return np.asarray(X.data)
    if _is_time(X.dtype):
        return X.filled(X.dtype.type("NaT"))
    return np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))


def _holds_any(items: Any, kinds: set[type]) -> bool:
    found = set(map(type, items))
    if found & kinds:
        return True
    if not any(issubclass(kind, list | tuple | np.ndarray) for kind in found):
        return False
    return any(
        _holds_any(row, kinds)
        for row in items
        if isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.dtype == object)
    )


def _map_pandas(X: Any, applies: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """Convert the arrays of some columns of a pandas object, in a shallow copy."""
    if is_pandas_series(X) and applies(X.dtype):
        return _map_pandas(X.to_frame(), applies, convert).iloc[:, 0].rename(X.name)
    if not is_pandas_dataframe(X):
        return X
    converted = X
    for j, dtype in enumerate(X.dtypes):
        if applies(dtype):
            cells = X.iloc[:, j].to_numpy(_numpy_dtype(dtype))
            if (new := convert(cells)) is not cells:
                converted = X.copy(deep=False) if converted is X else converted
                converted.isetitem(j, new)
    return converted
