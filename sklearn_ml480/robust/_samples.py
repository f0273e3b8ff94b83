"""The samples that an attack or a certificate is about, as flat rows and back. No torch."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, check_consistent_length

from .._base.types import Array, Indices, Mask
from .._data.coder import coded_rows, number_columns, with_numbers
from .._data.frames import Frame
from .._data.labels import label_codes, label_column
from .._data.schema import trusting_labels
from .._data.validation import FLOATS, check_array, refuse_lazy
from ._threat import ColumnLayout, ThreatModel, check_threat


class ClassifiedRows:
    """X as flat float32 or float64 ``rows``, with the class that a model gives each.

    If the model reads X as a raw table, the rows are its coded matrix, and ``is_coded`` is set.
    """

    def __init__(self, estimator: Any, X: Any, caller: str) -> None:
        refuse_lazy(caller, X)
        if not (hasattr(estimator, "fit") and is_classifier(estimator)):
            raise TypeError(f"{caller} takes a fitted classifier; got {type(estimator).__name__}.")
        if sparse.issparse(X):
            raise TypeError(f"{caller} does not take sparse input, as a perturbed row is dense.")
        self._X, self._frame = X, nw.from_native(X, eager_only=True, pass_through=True)
        is_frame = isinstance(self._frame, nw.DataFrame)
        is_series = len(getattr(X, "shape", ())) == 1
        array = coded_rows(estimator, X)
        self.is_coded = array is not None
        if array is None:
            cells = list(X) if is_series else X
            array = check_array(cells, dtype=FLOATS, allow_nd=True, input_name="X")
        self.rows: Array = array.reshape(len(array), -1)
        names = list(self._frame.columns) if is_frame else None
        self.columns = ColumnLayout(array.shape[1:], names, movable_columns(estimator, X, caller))
        self._estimator = estimator
        # The model checks X too, on its own terms: the names and order of columns, for one.
        predicted = self.predict(self.rows)
        if predicted.ndim > 1:
            raise ValueError(f"{caller} takes one label per row, not a multilabel model.")
        self.classes: Array = np.asarray(estimator.classes_)
        self.predicted = self.codes(predicted, "The prediction")

    def predict(self, rows: Array, at: Indices | None = None) -> Array:
        """Return the model's labels for a copy of flat rows, since a step may work in place."""
        with trusting_labels():  # they were checked in the whole of X
            return np.asarray(self._estimator.predict(self.like_input(rows.copy(), at)))

    def threat(self, radius: Any, norm: float, bounds: Any, frozen: Any) -> ThreatModel:
        """Return the checked threat to these rows."""
        return check_threat(self.rows, self.columns, radius, norm, bounds, frozen)

    def codes(self, labels: Any, what: str, *, strict: bool = True) -> Indices:
        """Return the position in ``classes`` of one label per row; -1 if unknown and not strict."""
        refuse_lazy(what, labels)
        labels = np.full(len(self.rows), labels) if np.ndim(labels) == 0 else label_column(labels)
        check_consistent_length(self.rows, labels)
        return label_codes(labels, self.classes, what, strict=strict)

    def class_codes(self, y: Any, target: Any = None) -> Indices:
        """Return each row's class code: from ``target``, or else y, or else the prediction."""
        codes = self.predicted if y is None else self.codes(y, "y")
        return codes if target is None else self.codes(target, "target")

    def like_input(self, rows: Array, at: Indices | None = None) -> Any:
        """Return flat rows as X was: images, or a frame, with its index if there are as many.

        The cells that cannot move are those of X, in its rows ``at`` if that is given.
        """
        if (numbers := self.columns.numbers) is not None:
            table = self._X if at is None else _safe_indexing(self._X, at)
            return with_numbers(table, np.flatnonzero(numbers).tolist(), rows[:, numbers])
        if self.columns.names is None:
            return rows.reshape(len(rows), *self.columns.shape)
        if self._frame.implementation.is_pandas_like():
            index = self._X.index if len(rows) == len(self.rows) else None
            return type(self._X)(rows, index=index, columns=self._X.columns)
        backend = self._frame.implementation
        return nw.from_numpy(rows, self.columns.names, backend=backend).to_native()


def movable_columns(estimator: Any, X: Any, caller: str) -> Mask | None:
    """Return the columns of a raw table that hold numbers, which booleans are not."""
    if (numbers := number_columns(estimator)) is None:
        return None
    for j, column in enumerate(Frame(X).columns()):
        numbers[j] &= not any(isinstance(label, bool) for label in column.levels)
    if not numbers.any():
        raise ValueError(f"{caller} moves only numbers, and X has no column of them.")
    return numbers
