"""Read the options that depend on the columns: ``bounds``, ``order`` and the network's size."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._base.validation import refuse_oversized
from ._network import KINDS, count_weights

MAX_BYTES = 2**30
# A weight, its gradient, two moments, an average and the best value so far, in float32.
BYTES_PER_WEIGHT = 24

Number = TypeVar("Number", int, float)


def or_auto(value: Any, auto: Number) -> Number:
    return auto if value == "auto" else type(auto)(value)


def _position(column: Any, n_columns: int, names: Sequence[str], option: str) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < n_columns:
        return int(column)
    raise ValueError(
        f"{option} names the column {column!r}, which is neither a column name of X "
        f"nor a position below {n_columns}."
    )


def _pair(bounds: Any) -> Any:
    if isinstance(bounds, str) or not np.iterable(bounds) or len(list(bounds)) != 2:
        raise ValueError(f"bounds must be (low, high) or {{column: (low, high)}}; got {bounds!r}.")
    return bounds


def _side(side: Any, n_columns: int, open_end: float) -> NDArray[np.float64]:
    values = list(side) if np.iterable(side) else [side] * n_columns
    if len(values) != n_columns:
        raise ValueError(f"bounds has {len(values)} entries on one side for {n_columns} column(s).")
    try:
        return np.array([open_end if value is None else float(value) for value in values])
    except (TypeError, ValueError) as error:
        raise ValueError(f"bounds must hold numbers or None; got {side!r}.") from error


def read_bounds(bounds: Any, n_columns: int, names: Sequence[str]) -> NDArray[np.float64]:
    """Return the lows and the highs, with shape (2, n_columns). An open end is infinite."""
    if bounds is None or isinstance(bounds, Mapping):
        low, high = [None] * n_columns, [None] * n_columns
        for column, pair in (bounds or {}).items():
            position = _position(column, n_columns, names, "bounds")
            low[position], high[position] = _pair(pair)
    else:
        low, high = _pair(bounds)
        if n_columns == 2 and np.iterable(low) and np.iterable(high):
            raise ValueError(
                "For two columns, 2 x 2 bounds are ambiguous: they could be (lows, highs) or one "
                "pair for each column. Give {column: (low, high)} instead."
            )
    table = np.stack([_side(low, n_columns, -np.inf), _side(high, n_columns, np.inf)])
    if not (table[0] < table[1]).all():
        raise ValueError(f"bounds must have low < high in every column; got {bounds!r}.")
    return table


def read_order(order: Any, n_columns: int, names: Sequence[str]) -> NDArray[np.intp]:
    """Return the positions of the columns, in the order in which the flow takes them."""
    if order is None or isinstance(order, str):
        return np.arange(n_columns)
    positions = [_position(column, n_columns, names, "order") for column in order]
    if sorted(positions) != list(range(n_columns)):
        raise ValueError(f"order must name each of the {n_columns} columns once; got {order!r}.")
    return np.array(positions, dtype=np.intp)


def read_layout(params: Mapping[str, Any], n_columns: int, n_context: int) -> dict[str, Any]:
    """Return the arguments of ``Flow`` that the estimator's parameters settle."""
    kind, sizes = KINDS[params["flow"]], params["hidden_layer_sizes"]
    hidden = np.atleast_1d(kind.hidden if isinstance(sizes, str) else sizes).tolist()
    if not all(isinstance(width, int) and width > 0 for width in hidden):
        raise ValueError(f"hidden_layer_sizes must be positive integers; got {hidden}.")
    layout: dict[str, Any] = {
        "flow": str(params["flow"]),
        "n_columns": n_columns,
        "n_context": n_context,
        "n_layers": or_auto(params["n_layers"], kind.n_layers),
        "n_components": or_auto(params["n_components"], kind.n_components),
        "hidden": hidden,
    }
    refuse_oversized(
        f"Training a flow on {n_columns} columns",
        count_weights(**layout) * BYTES_PER_WEIGHT,
        MAX_BYTES,
        "Reduce the columns first (with PCA, say), or lower hidden_layer_sizes.",
    )
    triangular = params["order"] is not None or n_columns == 1 or layout["n_layers"] == 1
    return {**layout, "triangular": triangular}
