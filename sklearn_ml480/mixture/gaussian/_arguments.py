"""GMMEM's array arguments, checked and matched by label: a given start, and known values."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike
from sklearn import config_context

from ..._base.types import Floats
from ..._data.columns import by_label, column_positions
from ..._data.frames import read_values
from ..._data.missing import missing_as_nan
from ..._data.schema import IGNORED, Feature
from ..._data.validation import check_array
from .._columns import ColumnRoles
from .._covariance import COVARIANCE_TYPES, CovarianceType


class UserStart(NamedTuple):
    """The parts of a start that the user fixed."""

    weights: Floats | None = None
    means: Floats | None = None
    covariances: Floats | None = None


def start_by_label(
    weights: Any, means: Any, precisions: Any, kind: CovarianceType, labels: list[Any] | None
) -> tuple[Any, Any, Any]:
    """Return the ``*_init`` arguments in the order of X's columns and of ``means_init``'s rows."""
    components = means.index.tolist() if is_pandas_dataframe(means) else None
    means = _columns_by_label(means, labels, "means_init")
    name = "precisions_init"
    if kind is COVARIANCE_TYPES["spherical"]:
        precisions = by_label(precisions, components, name)
    elif kind is COVARIANCE_TYPES["full"] and isinstance(precisions, list | tuple):
        precisions = [_matrix_by_label(matrix, labels, labels, name) for matrix in precisions]
    else:
        rows = components if kind is COVARIANCE_TYPES["diag"] else labels
        precisions = _matrix_by_label(precisions, rows, labels, name)
    return by_label(weights, components, "weights_init"), means, precisions


def _columns_by_label(table: Any, labels: list[Any] | None, name: str) -> Any:
    if isinstance(table, list | tuple):
        return [by_label(row, labels, name) for row in table]
    return by_label(table, labels, name)


def _matrix_by_label(
    matrix: Any, rows: list[Any] | None, columns: list[Any] | None, name: str
) -> Any:
    if is_pandas_dataframe(matrix):
        matrix = by_label(matrix.T, rows, name).T
    return _columns_by_label(matrix, columns, name)


def check_start(
    weights: Any, means: Any, precisions: Any, kind: CovarianceType, k: int, roles: ColumnRoles
) -> UserStart:
    """Return checked copies of ``weights_init``, ``means_init`` and ``precisions_init``."""
    covariances, width, d = None, len(roles.is_numeric), int(roles.is_numeric.sum())
    if weights is not None:
        weights = _check_shape(weights, "weights_init", (k,))
        if (weights < 0).any() or abs(weights.sum() - 1) > 1e-6:
            raise ValueError(f"weights_init must be non-negative and sum to 1, got {weights}.")
    if means is not None:
        means = _check_shape(means, "means_init", (k, width), roles.narrow)
    if precisions is not None:
        narrow = functools.partial(roles.narrow, n_axes=kind.n_column_axes)
        precisions = _check_shape(precisions, "precisions_init", kind.shape(k, width), narrow)
        try:
            covariances = kind.family.invert(kind.expand(precisions, k, d))
        except np.linalg.LinAlgError:
            raise ValueError("precisions_init must be symmetric and positive definite.") from None
    return UserStart(weights, means, covariances)


def _check_shape(
    values: ArrayLike,
    name: str,
    shape: tuple[int, ...],
    used: Callable[[Any], Any] = lambda values: values,
) -> Floats:
    if np.shape(values) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {np.shape(values)}.")
    options = {"ensure_2d": False, "allow_nd": True, "copy": True, "order": "C"}
    with config_context(array_api_dispatch=False):
        return check_array(used(values), dtype=np.float64, input_name=name, **options)


def known_row(
    columns: Any, values: Any, d: int, labels: list[Any] | None, features: list[Feature] | None
) -> Floats:
    """Return a coded row that holds the values in the given columns, and NaN in the others."""
    asked = np.array(columns, dtype=object).ravel()
    positions = column_positions(asked, labels or range(d), "columns")
    if len(set(positions)) < len(positions):
        raise ValueError(f"columns names a column twice: {columns!r}.")
    if not 0 < len(positions) < d:
        raise ValueError(f"columns must name at least one of the {d} columns, and leave one free.")
    if labels is not None:
        values = by_label(values, [labels[position] for position in positions], "values")
    else:
        # Labels that are not the positions have nothing to be matched with.
        with suppress(ValueError):
            values = by_label(values, positions, "values")
    values = np.atleast_1d(missing_as_nan(values) if features is None else _cells(values))
    if values.shape[:-1] == (1,):
        values = values[0]
    if features is not None and values.shape == (len(positions),):
        values = [_code(features[j], value) for j, value in zip(positions, values, strict=True)]
    row = np.full(d, np.nan)
    row[positions] = _check_shape(values, "values", (len(positions),))
    return row


def _cells(values: Any) -> Any:
    """Return values of any types as an array. As objects, NumPy's times would become integers."""
    if hasattr(values, "rows"):  # a polars frame, whose array would have one type
        values = values.rows()
    is_time = isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "mM"
    return values if is_time else np.array(values, dtype=object)


def _code(feature: Feature, value: Any) -> float:
    (code,) = feature.encode(read_values([value], feature.name))
    if np.isnan(code) and feature.kind not in IGNORED:
        raise ValueError(f"values has {value!r} for column {feature.name!r}, which fit never saw.")
    return float(code)
