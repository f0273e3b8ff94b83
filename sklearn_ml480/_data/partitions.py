"""Fit on a Dask table by reducing what each partition's rows add up to, where they lie."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d

from .._base.types import Array, Floats, Indices
from .pairing import has_index, refuse_unpaired, unpaired_error
from .validation import FLOATS, check_array, check_fit_input, is_lazy, time_factors, validate_data
from .weights import check_weights

# Results merged by one task. It is fixed, so sums do not depend on the workers.
FAN_IN = 8


class Block(NamedTuple):
    """One partition's checked rows of positive weight."""

    X: Array
    y: Any
    weight: Floats


def add_up(parts: Iterable[Any]) -> Any:
    """Return the sum of the parts, in order."""
    return functools.reduce(operator.add, parts)


def stand_in(estimator: BaseEstimator, X: Any) -> Any:
    """Return one row of zeros with a Dask table's columns, or refuse what is not a table."""
    if not _has_axes(X, 2) or not isinstance(X.shape[1], int):
        raise TypeError(
            f"{type(estimator).__name__} takes a Dask frame, or a 2-D Dask array whose width is "
            f"known; got {X!r}."
        )
    if not hasattr(X, "columns"):
        return np.zeros((1, X.shape[1]), X.dtype)
    import pandas as pd

    dtype = np.float32 if (X.dtypes == np.float32).all() else np.float64
    row = pd.DataFrame(np.zeros((1, X.shape[1]), dtype), columns=X.columns)
    for j, own in enumerate(X.dtypes):
        if own.kind in "mM":  # a model that was fitted on times refuses numbers for them
            row.isetitem(j, pd.Series([0]).astype(own))
    for j, feature in enumerate((getattr(estimator, "_features", None) or [])[: X.shape[1]]):
        if feature.n_levels:  # zero would be taken for a misspelling of a label "0"
            row.isetitem(j, [np.nan])
    return row


def row_partitions(data: Any, *, is_alone: bool = False) -> list[Any]:
    """Return a Dask array, frame or series as delayed blocks of whole rows.

    Columns of one table that are optimised apart stop sharing their tasks. Each then repeats any
    shuffle or join, and may get its rows in another order. So only data whose rows will be paired
    with nothing, which ``is_alone``, is optimised.
    """
    if not hasattr(data, "chunks"):
        return list(data.to_delayed(optimize_graph=is_alone))
    whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=is_alone).ravel())


class Partitions:
    """A Dask table with its target and weights, which may be lazy or in memory.

    The options are those of ``check_array``. Each pass checks the rows as it reads them, and
    multiplies them by any ``factors``.
    """

    def __init__(
        self, X: Any, y: Any = None, sample_weight: Any = None, factors: Any = None, **options: Any
    ) -> None:
        blocks, sizes = _blocks_and_sizes(X, is_alone=not is_lazy(y, sample_weight))
        self.shape = (sum(sizes), X.shape[1])
        if not all(self.shape):
            raise ValueError(f"X needs at least one row and one column; its shape is {self.shape}.")
        if np.isscalar(sample_weight):
            sample_weight = check_weights(sample_weight, np.empty((len(self), 0)))
        self.sizes = [size for size in sizes if size]
        self._parts = list(
            zip(
                [block for block, size in zip(blocks, sizes, strict=True) if size],
                _partition_like(X, y, "y", self.sizes),
                _partition_like(X, sample_weight, "sample_weight", self.sizes),
                self.sizes,
                strict=True,
            )
        )
        self._reading = _columns_of(X), {"dtype": FLOATS, **options}, factors

    def __len__(self) -> int:
        return self.shape[0]

    def map(self, work: Callable[..., Any], *extras: Sequence[Any]) -> list[Any]:
        """Return ``work(block, *extra)`` for each partition, or None where it has no weight."""
        import dask

        return list(dask.compute(*self._tasks(work, *extras), traverse=False))

    def reduce(
        self, work: Callable[[Block], Any], combine: Callable[[Iterable[Any]], Any] = add_up
    ) -> Any:
        """Return ``work(block)`` combined over the partitions, by a tree on the workers."""
        import dask

        level, merge = self._tasks(work), dask.delayed(functools.partial(_merge, combine))
        while len(level) > 1:
            level = [merge(*level[at : at + FAN_IN]) for at in range(0, len(level), FAN_IN)]
        if (total := level[0].compute()) is None:
            raise ValueError("sample_weight must not be zero for every row.")
        return total

    def take(self, rows: Indices, columns: Indices) -> Array:
        """Return some cells of an unweighted table."""
        ends = np.cumsum(self.sizes)
        order = np.argsort(rows)
        groups = np.split(rows[order], rows[order].searchsorted(ends[:-1]))
        local = [group - start for group, start in zip(groups, ends - self.sizes, strict=True)]
        found = np.concatenate(self.map(lambda block, own: block.X[own][:, columns], local))
        return found[np.argsort(order)]

    def _tasks(self, work: Callable[..., Any], *extras: Sequence[Any]) -> list[Any]:
        import dask

        # As a node of the graph, the work and the parameters that it holds reach a worker once.
        shared = dask.delayed(functools.partial(_read_and_work, work, *self._reading))
        call = dask.delayed(operator.call)
        rows = zip(self._parts, *extras, strict=True)
        return [call(shared, *part, *more) for part, *more in rows]


def check_table(
    estimator: BaseEstimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    reset: bool = True,
    **options: Any,
) -> Partitions | Block:
    """Return a Dask table as partitions, and any other as one block that keeps all its rows."""
    if is_lazy(X):
        row = stand_in(estimator, X)
        validate_data(estimator, row, skip_check_array=True, reset=reset)
        factors = time_factors(estimator, X._meta if has_index(X) else row, reset)
        return Partitions(X, y, sample_weight, factors, **options)
    refuse_lazy_alone(y, sample_weight)
    if y is None:
        X = check_fit_input(estimator, X, reset=reset, **options)
    else:
        X, y = check_fit_input(estimator, X, y, reset=reset, y_numeric=True, **options)
    return Block(X, y, check_weights(sample_weight, X))


def refuse_lazy_alone(*columns: Any) -> None:
    """Refuse a lazy target or lazy weights for a table that is in memory."""
    if is_lazy(*columns):
        raise TypeError("y and sample_weight may be Dask collections only if X is one.")


def summed_over(X: Partitions | Array, work: Callable[[Array], Any]) -> Any:
    """Return a statistic of the rows that adds up over partitions."""
    return X.reduce(lambda block: work(block.X)) if isinstance(X, Partitions) else work(X)


def weighted_total(values: Any, sample_weight: Any) -> tuple[float, float]:
    """Return the weighted sum of one value for each row, lazy or not, and the total weight."""

    def totals(values: Any, weight: Any) -> Floats:
        return np.array([(weight * values).sum(), weight.sum()])

    if is_lazy(values):
        column = values.to_frame() if has_index(values) else values[:, None]
        table = Partitions(column, None, sample_weight, ensure_all_finite=False)
        total, weight = table.reduce(lambda block: totals(block.X[:, 0], block.weight))
    elif sample_weight is None:
        total, weight = values.sum(), len(values)
    else:
        refuse_lazy_alone(sample_weight)
        weights = check_weights(sample_weight, values)
        total, weight = totals(values[weights > 0], weights[weights > 0])
    return float(total), float(weight)


def _has_axes(data: Any, *counts: int) -> bool:
    ndim = getattr(data, "ndim", None)  # a delayed object has every attribute
    return isinstance(ndim, int) and ndim in counts


def _blocks_and_sizes(data: Any, *, is_alone: bool = False) -> tuple[list[Any], list[int]]:
    import dask

    blocks = row_partitions(data, is_alone=is_alone)
    if hasattr(data, "chunks") and not np.isnan(data.shape[0]):
        return blocks, list(data.chunks[0])
    return blocks, list(dask.compute(*map(dask.delayed(len), blocks)))


def _partition_like(X: Any, column: Any, name: str, sizes: list[int]) -> list[Any]:
    """Return a column that goes with X in pieces of the given sizes."""
    if column is None:
        return [None] * len(sizes)
    import dask

    if is_lazy(column) and not _has_axes(column, 1, 2):
        raise TypeError(f"A lazy {name} must be a Dask array or series with a value for each row.")
    refuse_unpaired(X, column, name)
    blocks, own_sizes = _blocks_and_sizes(column) if is_lazy(column) else ([], [len(column)])
    if sum(own_sizes) != sum(sizes):
        raise ValueError(f"{name} has {sum(own_sizes)} rows, but X has {sum(sizes)}.")
    if not blocks:
        held, ends = _concatenate_rows(name, slice(None), column), np.cumsum(sizes)
        rows_of = getattr(held, "iloc", held)
        return [rows_of[end - size : end] for size, end in zip(sizes, ends, strict=True)]
    bounds, pieces, start = np.cumsum([0, *own_sizes]), [], 0
    for size in sizes:
        first, last = bounds.searchsorted([start, start + size - 1], side="right") - 1
        rows = slice(start - bounds[first], start - bounds[first] + size)
        is_whole = first == last and own_sizes[first] == size
        joined = dask.delayed(_concatenate_rows)(name, rows, *blocks[first : last + 1])
        pieces.append(blocks[first] if is_whole else joined)
        start += size
    return pieces


def _concatenate_rows(name: str, rows: slice, *blocks: Any) -> Any:
    """Return some rows of the blocks as floats, under their index if they have one."""
    filled = [block for block in blocks if len(block)]
    values = np.concatenate([_as_floats(block, name) for block in filled])[rows]
    if not has_index(filled[0]):
        return values
    import pandas as pd

    return pd.Series(values, filled[0].index.append([block.index for block in filled[1:]])[rows])


def _columns_of(X: Any) -> list[str]:
    return [str(label) for label in getattr(X, "columns", range(X.shape[1]))]


def _as_floats(column: Any, name: str) -> Floats:
    checked = check_array(column, ensure_2d=False, dtype=np.float64, input_name=name)
    return column_or_1d(checked, input_name=name)


def _read_and_work(
    work: Callable[..., Any],
    columns: list[str],
    options: dict[str, Any],
    factors: Any,
    X: Any,
    y: Any,
    weight: Any,
    size: int,
    *extras: Any,
) -> Any:
    if (found := _columns_of(X)) != columns:
        raise ValueError(f"X should have the columns {columns}, but a partition has {found}.")
    for name, column in (("X", X), ("y", y), ("sample_weight", weight)):
        if column is not None and len(column) != size:
            raise ValueError(
                f"A partition of {name} has {len(column)} rows in place of {size}. It must hold "
                "the same rows each time it is computed. Persist the table, or write it to disk."
            )
        if has_index(X) and has_index(column) and not X.index.equals(column.index):
            raise unpaired_error(name, "they do not have the same index")
    # The check adds the values up, and a warning of overflow would give some of them away.
    with np.errstate(all="ignore"):
        X = _check_partition(X, options)
        X = X if factors is None else X * factors
    y = None if y is None else _as_floats(y, "y")
    if weight is None:
        return work(Block(X, y, np.ones(size)), *extras)
    weight = _as_floats(weight, "sample_weight")
    if weight.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if not weight.any():
        return None
    kept = slice(None) if weight.all() else weight > 0
    return work(Block(X[kept], None if y is None else y[kept], weight[kept]), *extras)


def _check_partition(X: Any, options: dict[str, Any]) -> Array:
    try:
        return check_array(X, input_name="X", **options)
    except ValueError as error:
        if "string" not in str(error) or not has_index(X):
            raise
    text = [name for name, dtype in X.dtypes.items() if dtype.kind in "OU"]
    raise ValueError(
        f"A Dask table must be numeric, and could not convert string to float in the columns "
        f"{text}. Drop or encode them, or call .compute() if the table fits in memory."
    )


def _merge(combine: Callable[[Iterable[Any]], Any], *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return combine(present) if present else None
