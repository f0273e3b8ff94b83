"""Tables of numbers and labels, held as one float array in which a label is its code.

The schema that a causal model stores has the columns' ``names``, each one's ``labels`` (None for
numbers) and the ``library`` that the table came from. Missing cells and times are refused.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import Estimator
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats, Mask
from .._data import frames
from .._data.columns import column_positions
from .._data.frames import Column, Schema
from .._data.outliers import unexplained_outliers
from .._data.validation import refuse_lazy, validate_data
from .._data.weights import canonical_rows, check_weights
from .._data.writing import table_of_arrays

Labels = list[Any] | None

MAX_LABELS = 1000
# Squares and products of numbers up to this size stay finite.
MAX_MAGNITUDE = 1e100
# If dropping outliers leaves less of the weight, a result would describe too little of the table.
MIN_SHARE_KEPT = 0.25
CATEGORICAL_CONSTRAINT = ["array-like", StrOptions({"all"}), None]


class CodedTable(NamedTuple):
    """Rows, how often each occurs, and what the columns mean."""

    values: Floats
    weight: Floats
    schema: Schema

    def merged(self) -> "CodedTable":
        """Return the distinct rows in canonical order."""
        rows, weight = canonical_rows(self.values, weight=self.weight)
        return CodedTable(self.values[rows], weight, self.schema)


class CausalEstimator(Estimator):
    """An estimator that reads its columns, numbers or labels, through ``RawTable``."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class RawTable(frames.Frame):
    """The user's array or frame. Only the columns that are asked for are read and checked."""

    def __init__(self, caller: BaseEstimator | str, X: Any, *, reset: bool = True) -> None:
        refuse_lazy(caller, X)
        super().__init__(X)
        self.names = list(map(frames.plain_label, self.names))
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"X needs unique column names, and has {preview(self.names)}.")
        if not isinstance(caller, str):
            checked = self._data if self.library == "numpy" else X
            validate_data(caller, checked, skip_check_array=True, reset=reset)

    @classmethod
    def for_query(cls, estimator: Any, X: Any) -> "RawTable":
        """Open X, checked against the columns that a fitted estimator saw."""
        check_is_fitted(estimator)
        raw = cls(estimator, X, reset=False)
        raw.check_order(estimator._schema["names"])
        return raw

    def weights(self, sample_weight: ArrayLike | None) -> Floats:
        return check_weights(sample_weight, np.empty(self.n_rows))

    def read(
        self,
        sample_weight: ArrayLike | None = None,
        categorical_features: Any = None,
        columns: Sequence[int] | None = None,
    ) -> CodedTable:
        """Return the rows of positive weight, and learn the schema from them."""
        weight, everything = self.weights(sample_weight), range(len(self.names))
        marked = set(everything)
        if not isinstance(categorical_features, str):
            marked = set(frames.categorical_positions(categorical_features, self.names))
        columns = everything if columns is None else columns
        values, labels = np.empty((np.count_nonzero(weight), len(columns)), order="F"), []
        for at, j in enumerate(columns):
            column = positive_rows(self.column(j), weight)
            frames.check_kind(column, "number", "category")
            column = frames.as_category(column) if j in marked else column
            labels.append(learn_labels(column))
            values[:, at] = encode(column, labels[-1])
        names = [self.names[j] for j in columns]
        schema = {"names": names, "labels": labels, "library": self.library}
        return CodedTable(values, weight[weight > 0], schema)

    def read_as(
        self,
        schema: Schema,
        sample_weight: ArrayLike | None = None,
        columns: Sequence[int] | None = None,
    ) -> CodedTable:
        """Return the rows of positive weight, coded by a schema learnt earlier."""
        weight = self.weights(sample_weight)
        columns = range(len(self.names)) if columns is None else columns
        values = np.empty((np.count_nonzero(weight), len(columns)), order="F")
        for at, j in enumerate(columns):
            values[:, at] = encode(positive_rows(self.column(j), weight), schema["labels"][at])
        return CodedTable(values, weight[weight > 0], schema)


def positive_rows(column: Column, weight: Floats) -> Column:
    return column if weight.all() else column.take(weight > 0)


def preview(items: Sequence[Any]) -> str:
    """Return the start of a list, for a message."""
    shown = ", ".join(repr(frames.plain_label(item)) for item in items[:12])
    return f"[{shown}{', ...' if len(items) > 12 else ''}]"


def learn_labels(column: Column) -> Labels:
    """Return a category's labels, sorted unless its dtype declares them, or else None."""
    if column.kind != "category":
        return None
    if len(column.levels) > MAX_LABELS:
        raise ValueError(
            f"Column {column.name!r} has {len(column.levels)} labels, over the limit of "
            f"{MAX_LABELS}. Group its rare labels, drop it, or convert it if it holds numbers."
        )
    return list(column.levels) if column.declared else frames.sort_labels(column.levels)


def encode(column: Column, labels: Labels) -> Floats:
    """Return finite numbers if ``labels`` is None, or else each label's position among them."""
    if column.missing.any():
        raise ValueError(
            f"Column {column.name!r} has missing values (NaN). Impute them or drop those rows."
        )
    if labels is None:
        return _finite_numbers(column)
    # Other objects are matched by their text, as the intervals of pandas.cut are stored.
    frames.check_kind(column, "number", "category", "other")
    codes = frames.level_codes(column, labels)
    if codes.min(initial=0) == frames.NO_LEVEL:
        unseen = frames.plain_label(column.cells()[codes.argmin()])
        raise ValueError(
            f"Column {column.name!r} has no label {unseen!r}: fit saw {preview(labels)}. "
            "To declare rare labels in advance, give the column a categorical dtype."
        )
    return codes.astype(np.float64)


def _finite_numbers(column: Column) -> Floats:
    frames.check_kind(column, "number", "category")
    if any(isinstance(label, str) for label in column.levels):  # booleans pass for 0 and 1
        raise ValueError(f"Column {column.name!r} held numbers in fit, but is given labels.")
    numbers = column.cells().astype(np.float64)
    if np.abs(numbers).max(initial=0) > MAX_MAGNITUDE:
        raise ValueError(f"Column {column.name!r} contains infinity or a value beyond 1e100.")
    return numbers


def encode_assignments(
    assignments: Any, schema: Schema, argument: str, n_rows: int = 1
) -> dict[int, Any]:
    """Return ``{column: value}`` by position and in codes. A value may be one for each row."""
    if not hasattr(assignments, "keys"):
        raise TypeError(
            f"{argument} must be a dictionary from column to value, got {assignments!r}."
        )
    assignments, coded = dict(assignments), {}
    columns = column_positions(assignments, schema["names"], argument)
    for j, value in zip(columns, assignments.values(), strict=True):
        name, cells = schema["names"][j], np.atleast_1d(np.asarray(value, dtype=object))
        if cells.shape not in [(1,), (n_rows,)]:
            each = f", or one for each of the {n_rows} rows" if n_rows > 1 else ""
            raise ValueError(f"{argument} must give column {name!r} one value{each}.")
        codes = encode(frames.read_values(cells, name), schema["labels"][j])
        coded[j] = float(codes[0]) if len(codes) == 1 else codes
    return coded


def decode_table(values: Floats, schema: Schema, like: Any = None) -> Any:
    """Return a table of the schema's library, with the pandas index of ``like`` if it has one."""
    arrays = [
        column if labels is None else _label_array(labels)[column.astype(np.intp)]
        for column, labels in zip(values.T, schema["labels"], strict=True)
    ]
    table = table_of_arrays(arrays, schema["names"], schema["library"])
    return table.set_axis(like.index) if is_pandas_dataframe(like) else table


def _label_array(labels: list[Any]) -> Array:
    mixed_or_text = len(set(map(type, labels))) > 1 or isinstance(labels[0], str)
    return np.array(labels, dtype=object if mixed_or_text else None)


def cardinalities(schema: Schema) -> list[int]:
    """Return the number of labels of each column, which is 0 for numbers."""
    return [len(labels or ()) for labels in schema["labels"]]


def numeric_columns(schema: Schema) -> dict[int, Any]:
    """Return the names of the columns of numbers, by position."""
    return {j: name for j, name in enumerate(schema["names"]) if not schema["labels"][j]}


def check_enough_rows(table: CodedTable, what: str) -> None:
    if table.weight.sum() < 3:
        raise ValueError(
            f"{what} needs at least 3 rows, got n_samples={table.weight.sum():g}. "
            "sample_weight counts rows."
        )


def with_indicators(values: Floats, sizes: Sequence[int], columns: Iterable[int]) -> Floats:
    """Return some columns as numbers, with an indicator for each label but the first."""
    parts = [
        values[:, [j]] == np.arange(1, sizes[j]) if sizes[j] else values[:, [j]] for j in columns
    ]
    return np.hstack([np.empty((len(values), 0)), *parts])


def indicator_widths(sizes: Sequence[int], columns: Iterable[int]) -> list[int]:
    return [sizes[j] - 1 if sizes[j] else 1 for j in columns]


def inlier_rows(
    values: Floats, weight: Floats, names: Mapping[int, Hashable], way_out: str
) -> Mask:
    """Mark the rows to keep: those with no unexplained outlier in the named columns.

    One mistyped value or placeholder, such as -999, dominates its column's variance and so hides
    its correlations. Dropping those rows biases nothing: they are like the rest in other columns.
    """
    outliers = unexplained_outliers(values, weight, names)
    kept = ~np.any([np.zeros(len(weight), bool), *outliers.values()], axis=0)
    if weight @ kept < MIN_SHARE_KEPT * weight.sum():
        raise ValueError(
            f"Most rows hold an outlier or a placeholder in one of the columns "
            f"{preview([names[j] for j in outliers])}, which hides how those relate to the "
            f"others. {way_out}"
        )
    return kept
