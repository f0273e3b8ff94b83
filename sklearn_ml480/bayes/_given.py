"""Means and covariances that the user gives, for a prior or for the noise."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy.linalg import solve_triangular

from .._base.types import Floats
from .._data.columns import by_label
from .._data.validation import check_array


def in_order(given: Any, labels: Sequence[Any] | None, name: str) -> Floats:
    """Return a vector, or a matrix along both of its axes, in the order of ``labels``."""
    values = by_label(given, labels, name)
    if is_pandas_dataframe(given):
        values = by_label(values.T, labels, f"The index of {name}").T
    elif is_into_dataframe(given) and labels:  # its rows follow its columns
        values = values[[list(given.columns).index(label) for label in labels]]
    return check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)


def read_mean(given: Any, size: int, labels: Sequence[Any] | None, name: str) -> Floats:
    """Return a vector, from one or from a number."""
    mean = in_order([given] * size if np.isscalar(given) else given, labels, name)
    if mean.shape != (size,):
        raise ValueError(f"{name} must be a number or have shape {(size,)}, not {mean.shape}.")
    return mean


def read_root(given: Any, size: int, labels: Sequence[Any] | None, name: str) -> Floats:
    """Return a covariance's Cholesky factor, as a vector if it is given as variances."""
    covariance = in_order([given] * size if np.isscalar(given) else given, labels, name)
    if covariance.shape not in ((size,), (size, size)):
        raise ValueError(
            f"{name} must be a number, or have shape {(size,)} or {(size, size)}, not "
            f"{covariance.shape}."
        )
    return covariance_root(covariance, name)


def covariance_root(covariance: Floats, name: str) -> Floats:
    """Return L with ``L L'`` the covariance. A vector stands for a diagonal matrix, in both."""
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    if variances.min() > 0:
        unit = np.sqrt(variances)
        if covariance.ndim == 1:
            return unit
        correlation = covariance / np.outer(unit, unit)
        if np.allclose(correlation, correlation.T):
            with suppress(np.linalg.LinAlgError):
                return unit[:, None] * np.linalg.cholesky(correlation)
    raise ValueError(f"{name} must be symmetric and positive definite.")


def times_root(rows: Floats, root: Floats) -> Floats:
    """Return ``rows L``."""
    return rows * root if root.ndim == 1 else rows @ root


def whiten(root: Floats, columns: Floats) -> Floats:
    """Return ``L^-1 columns``."""
    return (
        columns / root[:, None] if root.ndim == 1 else solve_triangular(root, columns, lower=True)
    )
