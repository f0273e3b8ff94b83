"""Fit on a Dask table by reducing what each partition's rows add up to, where they lie."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from .validation import FLOATS, check_fit_input, is_lazy
from .weights import check_weights

# Results merged by one task. It is fixed, so sums do not depend on the workers.
FAN_IN = 8


class Block(NamedTuple):
    """One partition's checked rows of positive weight."""

    X: NDArray[Any]
    y: Any
    weight: NDArray[np.float64]


def add_up(parts: Iterable[Any]) -> Any:
    """Return the sum of the parts, in order."""
    return functools.reduce(operator.add, parts)


def stand_in(taker: BaseEstimator, X: Any) -> Any:
    """Return one row of zeros with a Dask table's columns, or refuse what is not a table."""
    if getattr(X, "ndim", None) != 2 or not isinstance(X.shape[1], int):
        raise TypeError(
            f"{type(taker).__name__} takes a Dask frame, or a 2-D Dask array whose width is "
            f"known; got {X!r}."
        )
    if not hasattr(X, "columns"):
        return np.zeros((1, X.shape[1]), X.dtype)
    import pandas as pd

    dtype = np.float32 if (X.dtypes == np.float32).all() else np.float64
    return pd.DataFrame(np.zeros((1, X.shape[1]), dtype), columns=X.columns)


def row_partitions(data: Any) -> list[Any]:
    """Return a Dask array, frame or series as delayed blocks of whole rows."""
    if not hasattr(data, "chunks"):
        return list(data.to_delayed())
    return list(data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel())


class Partitions:
    """A Dask table with its target and weights, which may be lazy or in memory.

    The options are those of ``check_array``. Each pass checks the rows as it reads them.
    """

    def __init__(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> None:
        blocks, sizes = _measured(X)
        self.shape = (sum(sizes), X.shape[1])
        if not all(self.shape):
            raise ValueError(f"X needs at least one row and one column; its shape is {self.shape}.")
        if sample_weight is not None and not is_lazy(sample_weight):
            sample_weight = check_weights(sample_weight, np.empty((len(self), 0)))
        self.sizes = [size for size in sizes if size]
        self._parts = list(
            zip(
                [block for block, size in zip(blocks, sizes, strict=True) if size],
                _cut_alike(y, "y", self.sizes),
                _cut_alike(sample_weight, "sample_weight", self.sizes),
                self.sizes,
                strict=True,
            )
        )
        self._options = {"dtype": FLOATS, **options}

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

    def take(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[Any]:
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
        shared = dask.delayed(functools.partial(_read_and_work, work, self._options))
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
        validate_data(estimator, stand_in(estimator, X), skip_check_array=True, reset=reset)
        return Partitions(X, y, sample_weight, **options)
    if is_lazy(y, sample_weight):
        raise TypeError("y and sample_weight may be Dask collections only if X is one.")
    if y is None:
        X = check_fit_input(estimator, X, reset=reset, **options)
    else:
        X, y = check_fit_input(estimator, X, y, reset=reset, y_numeric=True, **options)
    return Block(X, y, check_weights(sample_weight, X))


def summed_over(X: Partitions | NDArray[Any], work: Callable[[NDArray[Any]], Any]) -> Any:
    """Return a statistic of the rows that adds up over partitions."""
    return X.reduce(lambda block: work(block.X)) if isinstance(X, Partitions) else work(X)


def weighted_total(values: Any, sample_weight: Any) -> tuple[float, float]:
    """Return the weighted sum of one value for each row, lazy or not, and the total weight."""

    def totals(block: Block) -> NDArray[np.float64]:
        return np.array([(block.weight * block.X[:, 0]).sum(), block.weight.sum()])

    if is_lazy(values):
        table = Partitions(values[:, None], None, sample_weight, ensure_all_finite=False)
        total, weight = table.reduce(totals)
    elif sample_weight is None:
        total, weight = values.sum(), len(values)
    else:
        weights = check_weights(sample_weight, values)
        total, weight = totals(Block(values[weights > 0, None], None, weights[weights > 0]))
    return float(total), float(weight)


def _measured(data: Any) -> tuple[list[Any], list[int]]:
    import dask

    blocks = row_partitions(data)
    if hasattr(data, "chunks") and not np.isnan(data.shape[0]):
        return blocks, list(data.chunks[0])
    return blocks, list(dask.compute(*map(dask.delayed(len), blocks)))


def _cut_alike(column: Any, name: str, sizes: list[int]) -> list[Any]:
    """Return a column in pieces of the given sizes."""
    if column is None:
        return [None] * len(sizes)
    import dask

    blocks, own_sizes = _measured(column) if is_lazy(column) else ([], [len(column)])
    if sum(own_sizes) != sum(sizes):
        raise ValueError(f"{name} has {sum(own_sizes)} rows, but X has {sum(sizes)}.")
    if not blocks:
        return np.split(_as_floats(column, name), np.cumsum(sizes)[:-1])
    bounds, pieces, start = np.cumsum([0, *own_sizes]), [], 0
    for size in sizes:
        first, last = bounds.searchsorted([start, start + size - 1], side="right") - 1
        rows = slice(start - bounds[first], start - bounds[first] + size)
        is_whole = first == last and own_sizes[first] == size
        joined = dask.delayed(_joined)(name, rows, *blocks[first : last + 1])
        pieces.append(blocks[first] if is_whole else joined)
        start += size
    return pieces


def _joined(name: str, rows: slice, *blocks: Any) -> NDArray[np.float64]:
    return np.concatenate([_as_floats(block, name) for block in blocks if len(block)])[rows]


def _as_floats(column: Any, name: str) -> NDArray[np.float64]:
    checked = check_array(column, ensure_2d=False, dtype=np.float64, input_name=name)
    return column_or_1d(checked, input_name=name)


def _read_and_work(
    work: Callable[..., Any],
    options: dict[str, Any],
    X: Any,
    y: Any,
    weight: Any,
    size: int,
    *extras: Any,
) -> Any:
    for column in (X, y, weight):
        # A shuffle that is computed twice may order, or divide, its rows in two ways.
        labelled = hasattr(X, "index") and hasattr(column, "index")
        if column is not None and (
            len(column) != size or (labelled and not X.index.equals(column.index))
        ):
            raise ValueError(
                "The partitions of X, y and sample_weight must hold the same rows, under the same "
                "index, each time that they are computed. Persist the table, or write it to disk."
            )
    # The check adds the values up, and a warning of overflow would give some of them away.
    with np.errstate(all="ignore"):
        X = check_array(X, input_name="X", **options)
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


def _merge(combine: Callable[[Iterable[Any]], Any], *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return combine(present) if present else None
