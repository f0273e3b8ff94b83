"""For code that wraps another model: code a table, and find out how that model reads it."""

import warnings
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing, get_tags

from .._base.types import Array, Mask
from .._base.wrappers import flatten, is_search
from .features import TableReader
from .frames import Frame, as_array, holds_only_numbers, library_of
from .validation import check_array
from .writing import numbers_like


class TableCoder(TableReader):
    """A ``TableReader`` with no model. It does not warn of identifiers: the wrapped model does."""

    def __init__(self, categorical_features: Any = "from_dtype", max_levels: int = 255) -> None:
        self.categorical_features = categorical_features
        self.max_levels = max_levels

    def fit_transform(self, X: Any) -> Any:
        self._cache, self._max_levels = {}, self.max_levels
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TableCoder ignores")
            return self._read_table(X)

    def fit(self, X: Any) -> Self:
        self.fit_transform(X)
        return self

    def transform(self, X: Any) -> Any:
        return self._read_query(X)


def is_raw(X: Any) -> bool:
    """Tell whether X is a table with gaps, or with anything but numbers."""
    if library_of(X) == "numpy":
        if isinstance(X, list) and len(X) and isinstance(X[0], list | tuple):
            X = np.array(X, dtype=object)
            X = np.array(X.tolist()) if set(map(type, X.flat)) <= {int, float} else X
        if not isinstance(X, np.ndarray) or X.ndim != 2:
            return False
    if not holds_only_numbers(X):
        return True
    return bool(np.isnan(check_array(X, ensure_all_finite=False)).any())


def first_step(model: Any) -> Any:
    """Return the part of a model, fitted or not, that is handed X."""
    step = flatten(model)[0]
    if is_search(step):
        return first_step(step.estimator)
    # AbstainingClassifier, whose family this layer cannot import, passes X on.
    if hasattr(step, "abstain_label") and hasattr(step, "estimator_"):
        return first_step(step.estimator_)
    return step


def is_reader(step: Any) -> bool:
    """Tell whether an estimator uses only the coded matrix, and passes X to no wrapped model."""
    if not isinstance(step, TableReader):
        return False
    has_members = getattr(step, "estimator", None) is not None or getattr(step, "estimators", None)
    return step._features is not None or (not has_members and get_tags(step).input_tags.string)


def coded_rows(model: Any, X: Any) -> Array | None:
    """Return X as a fitted model codes it, or None if the model takes X as the numbers it holds."""
    *steps, last = flatten(model)
    if steps or not is_reader(last) or not hasattr(last, "n_features_in_"):
        return None
    return last._read_query(X) if last._features is not None or is_raw(X) else None


def number_columns(model: Any) -> Mask | None:
    """Return which columns a fitted model reads as numbers, or None if it reads all so."""
    features = getattr(flatten(model)[-1], "_features", None)
    return None if features is None else np.array([each.kind == "number" for each in features])


def unread_text(model: Any, X: Any) -> list[int]:
    """Return the columns of labels in X that a model is known never to look at.

    They are the identifiers that one of our estimators finds, or would find if it were fitted on
    X, and the labels that a fitted ``ColumnTransformer`` drops.
    """
    step = first_step(model)
    is_fitted = hasattr(step, "n_features_in_")
    if not (is_reader(step) or isinstance(step, ColumnTransformer)) or holds_only_numbers(X):
        return []
    if isinstance(step, TableReader):
        reader = step if is_fitted else TableCoder(step.categorical_features).fit(X)
        return [j for j, each in enumerate(reader._features or ()) if each.kind == "identifier"]
    if not is_fitted:
        return []
    positions = numbers_like(np.arange(step.n_features_in_)[None], X)
    read: set[int] = set()
    for _, part, columns in step.transformers_:
        if part != "drop" and np.size(columns):
            read.update(np.ravel(_safe_indexing(positions, columns, axis=1)).tolist())
    frame = Frame(X)
    dropped = (j for j in range(len(frame.names)) if j not in read)
    return [j for j in dropped if frame.column(j).kind == "category"]


def blank_columns(X: Any, positions: list[int]) -> Any:
    """Return a table in which every cell of some columns is missing, or X itself for none."""
    if not positions:
        return X
    return with_numbers(X, positions, np.full((len(X), len(positions)), np.nan))


def with_numbers(X: Any, positions: list[int], values: Array) -> Any:
    """Return a copy of a table with some columns replaced by those of ``values``."""
    if (library := library_of(X)) == "numpy":
        table = as_array(X)
        table = table.astype(np.float64 if table.dtype.kind in "biuf" else object)
        table[:, positions] = values
        return table
    if library == "pandas":
        changed = X.copy()
        for j, column in zip(positions, values.T, strict=True):
            changed.isetitem(j, column)
        return changed
    frame = nw.from_native(X, eager_only=True)
    columns = [
        nw.new_series(frame.columns[j], column, backend=frame.implementation).fill_nan(None)
        for j, column in zip(positions, values.T.copy(), strict=True)
    ]
    return frame.with_columns(columns).to_native()
