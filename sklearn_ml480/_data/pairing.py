"""Refuse a target or weights whose rows may not be in the order of a Dask table's.

Dask reorders rows where pandas does not: ``from_pandas`` sorts them by index, and a shuffle or a
join gives another order each time it runs. Equal lengths therefore prove nothing.
"""

import re
from typing import Any

from .validation import is_lazy

# The names of the tasks in which a Dask frame is shuffled, joined or sorted.
REORDERING_TASK = re.compile(
    "(disk|p2p|simple|task)shuffle|(broadcast|hash)join|set_?index|sort_?(index|values)"
)


def has_index(data: Any) -> bool:
    """Return whether the rows carry labels, as those of a pandas or Dask frame or series do."""
    return hasattr(data, "loc")


def refuse_unpaired(X: Any, column: Any, name: str) -> None:
    """Raise unless row i of ``column`` belongs to row i of X.

    Any shuffle must be one that both share, so that it runs once. If both have an index, the caller
    compares the two as it reads them. Sorting only one of the two is refused where that check could
    miss it: if either has no index, or an index of just 0, 1, 2, ...
    """
    if _tasks(X, REORDERING_TASK) != _tasks(column, REORDERING_TASK):
        cause = "Dask shuffles, joins or sorts them separately"
    elif not (has_index(X) and has_index(column)) and _may_be_sorted(X) != _may_be_sorted(column):
        cause = "dd.from_pandas may have sorted one of them by an index that the other lacks"
    elif _is_sorted(X) != _is_sorted(column) and (_is_numbered(X) or _is_numbered(column)):
        cause = "dd.from_pandas sorted one of them, and the other's index may be only positions"
    else:
        return
    raise unpaired_error(name, cause)


def unpaired_error(name: str, cause: str) -> ValueError:
    """Return the error that names the cause, and the call that is always safe."""
    return ValueError(
        f"X and {name} may not hold the same rows in the same order: {cause}. Take both from one "
        f"Dask frame, as table[columns] and table[{name!r}], without .values or .to_dask_array()."
    )


def _tasks(data: Any, pattern: re.Pattern[str]) -> set[str]:
    if not is_lazy(data):
        return set()
    names = {key[0] if isinstance(key, tuple) else key for key in data.__dask_graph__()}
    return {name for name in map(str, names) if pattern.search(name)}


def _sources(data: Any, kind: str) -> list[Any]:
    """Return the steps of one kind from which a Dask frame or series reads its rows."""
    if not (is_lazy(data) and has_index(data)):
        return []
    from dask.dataframe.dask_expr import io

    return list(data.expr.find_operations(getattr(io, kind)))


def _is_sorted(data: Any) -> bool:
    return any(
        step.sort and not step.operand("frame").index.is_monotonic_increasing
        for step in _sources(data, "FromPandas")
    )


def _may_be_sorted(data: Any) -> bool:
    if not has_index(data):
        return bool(_tasks(data, re.compile("frompandas")))
    # A persisted frame has forgotten where it came from.
    return _is_sorted(data) or bool(_sources(data, "FromGraph"))


def _is_numbered(data: Any) -> bool:
    if is_lazy(data):
        frames = [step.operand("frame") for step in _sources(data, "FromPandas")]
        return bool(_sources(data, "FromArray")) or any(map(_is_numbered, frames))
    import pandas as pd

    return has_index(data) and isinstance(data.index, pd.RangeIndex)
