"""Hybrid rows, which mix the cells of two rows, in the container that the model was given.

The kernels mix unsigned integers, which are equal where the cells are equal. Numbers of one type
are encoded as their own bits. Any other cell is encoded as the position of a row that holds it, and
a batch is decoded column by column, so text, categories and any other objects stay as they are.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import get_pandas, get_polars
from scipy import sparse

from .._base.types import Array
from .._data.frames import Column, Frame, as_array, level_codes, refuse_empty, sort_labels
from .._data.stacking import container_of, stack_tables
from .._data.validation import check_fit_input, refuse_lazy, validate_data
from .._data.writing import numbers_like, write_table


class EncodedRows(NamedTuple):
    """The background and the explained rows as integers, and the way back from a batch of those."""

    background: Array
    rows: Array
    decode: Callable[[Array], Any]


def check_rows(explainer: Any, X: Any, *, reset: bool) -> Any:
    """Return a frame as it is, or else an array. The values are the model's to check."""
    refuse_lazy(explainer, X)
    if sparse.issparse(X):
        raise TypeError(
            f"{type(explainer).__name__} does not take sparse input. Call .toarray() on a "
            "background that fits in memory, and on the rows to explain."
        )
    if container_of(X) != "numpy":
        refuse_empty(X)
        return validate_data(explainer, X, reset=reset, skip_check_array=True)
    if len(getattr(X, "shape", ())) > 2:
        raise ValueError(
            f"{type(explainer).__name__} takes a table, and X has the shape {X.shape}. Pass "
            "X.reshape(len(X), -1) to a model that takes flat rows, as CNNClassifier does with "
            "image_shape, or that starts with a FunctionTransformer to restore the shape."
        )
    if isinstance(X, list | tuple):
        X = as_array(X, input_name="X")
    return check_fit_input(explainer, X, reset=reset, dtype=None, ensure_all_finite=False)


def store_table(X: Any) -> Any:
    """Return X as plain data, which a saved model can hold. An array is that already."""
    if container_of(X) == "numpy":
        return X
    frame = Frame(X)
    columns, dtypes = zip(*(_stored_column(X, frame, j) for j in range(X.shape[1])), strict=True)
    return {
        "schema": {"library": frame.library, "names": frame.names, "dtypes": list(dtypes)},
        "columns": [column._asdict() for column in columns],
    }


def restore_table(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return write_table([Column(**fields) for fields in stored["columns"]], stored["schema"])


def _stored_column(X: Any, frame: Frame, j: int) -> tuple[Column, dict[str, Any]]:
    """Objects are kept as they are: a user's encoder may tell None from NaN, or read a list."""
    is_pandas = frame.library == "pandas"
    series = X.iloc[:, j] if is_pandas else X[:, j]
    if not (is_pandas and series.dtype == object):
        with suppress(TypeError):
            dtype = frame.dtype(j)
            return frame.column(j), dtype
    cells = np.fromiter(series.to_list(), object, len(series))
    column = Column(frame.names[j], "other", cells, np.zeros(len(cells), dtype=bool))
    return column, {"name": str(series.dtype) if is_pandas else None}


def sort_keys(X: Any) -> Array:
    """Return a numeric matrix whose rows sort, and are equal, as those of X."""
    numbers = _as_numbers(X)
    return np.column_stack(_ranks(X)) if numbers is None else numbers


def encode_rows(background: Any, X: Any, read: Callable[[Any], Array] | None = None) -> EncodedRows:
    """Encode two tables in one kind of container.

    ``read`` gives a table as the model codes it. Cells that it cannot tell apart count as equal.
    """
    top, bottom = _as_numbers(background), _as_numbers(X)
    if top is not None and bottom is not None:
        kind = np.result_type(top, bottom)
        top, bottom = (
            np.require(part, kind, ["C", "W"]).view(f"u{kind.itemsize}") for part in (top, bottom)
        )
        return EncodedRows(top, bottom, lambda cells: numbers_like(cells.view(kind), background))
    both = stack_tables(background, X)
    positions = np.empty(both.shape, np.uint32)
    if read is None:
        all_ranks = _ranks(both)
    else:
        coded = np.vstack([read(background), read(X)])
        all_ranks = [np.unique(cells, return_inverse=True)[1] for cells in coded.T]
    for column, ranks in zip(positions.T, all_ranks, strict=True):
        holder = np.empty(ranks.max() + 1, np.uint32)
        holder[ranks] = np.arange(len(ranks))
        column[:] = holder[ranks]
    top, bottom = np.split(positions, [len(background)])
    return EncodedRows(top, bottom, lambda cells: _gather(both, cells))


def _as_numbers(X: Any) -> Array | None:
    """Return X as an array if all its columns have one plain numeric type."""
    if (container := container_of(X)) == "numpy":
        return X if _is_number(X.dtype) else None
    first, *others = set(X.dtypes)
    if container == "pandas":
        is_plain = _is_number(first)
    else:
        is_plain = (first.is_float() or first.is_integer()) and not any(X.null_count().row(0))
    return X.to_numpy() if is_plain and not others else None


def _ranks(X: Any) -> list[Array]:
    """Return integer codes for each column, which do not depend on the order of the rows."""
    if container_of(X) == "numpy":
        return [np.unique(list(map(repr, cells)), return_inverse=True)[1] for cells in X.T]
    frame, ranks = Frame(X), []
    for j in range(X.shape[1]):
        column = _stored_column(X, frame, j)[0]
        if column.kind == "category" and not column.declared:
            keys: Any = level_codes(column, sort_labels(column.levels))
        elif column.values.dtype == object:
            keys = list(map(repr, column.values))
        else:
            keys = column.values
        ranks.append(np.where(column.missing, 0, 1 + np.unique(keys, return_inverse=True)[1]))
    return ranks


def _gather(X: Any, positions: Array) -> Any:
    """Return the table whose cell (i, j) is ``X[positions[i, j], j]``."""
    if (container := container_of(X)) == "numpy":
        return np.take_along_axis(X, positions, axis=0)
    if container == "polars":
        parts = zip(X, positions.T, strict=True)
        return get_polars().DataFrame([column.gather(at) for column, at in parts])
    pd = get_pandas()
    columns = [
        pd.Series(column.array.take(at), dtype=column.dtype, copy=False)
        for (_, column), at in zip(X.items(), positions.T.astype(np.intp, "C"), strict=True)
    ]
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(X.columns, axis=1)


def _is_number(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind in "biuf" and kind.itemsize <= 8
