"""What the private classifiers share: public classes, a public schema, and predictions."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.errors import warn
from .._base.types import Array, Floats, Indices
from .._data.labels import encode_labels
from .._data.missing import time_units
from .._data.schema import Feature
from .._data.validation import check_coded, refuse_lazy, validate_data
from ._base import PrivateEstimator
from ._declared import positions_in, read_bounds, read_declared
from ._schema import DeclaredTable

# The rows that a label needs to be read from y, at an epsilon of 1 or more.
ROWS_PER_LABEL = 20


class PrivateClassifier(ClassifierMixin, PrivateEstimator):
    """A classifier that learns neither its classes nor its columns' kinds from single rows."""

    _parameter_constraints = {
        **PrivateEstimator._parameter_constraints,
        "categories": [Mapping, None],
        "classes": ["array-like", None],
    }

    categories: Mapping[Any, Any] | None
    classes: ArrayLike | None
    classes_: Array

    @abstractmethod
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the log-probability of each class."""

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each class, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @property
    def _features(self) -> list[Feature]:
        return self._cached("features", lambda: [Feature(**fields) for fields in self._schema_])

    def _keep_schema(self, features: list[Feature]) -> None:
        self._schema_ = [asdict(feature) for feature in features]
        self._cache.pop("features", None)

    def _read_table(
        self, X: Any, y: Any, *, find_labels: bool
    ) -> tuple[DeclaredTable, Floats, Array]:
        """Keep the public schema. Return the table, its coded matrix, and y."""
        refuse_lazy(self, X, y)
        table = DeclaredTable(X)
        validate_data(self, X, y, skip_check_array=True)
        self._keep_schema(table.declare(self.bounds, self.categories, find_labels=find_labels))
        coded, y = check_coded(self, table.encode(self._features), y, ensure_all_finite=False)
        return table, coded, y

    def _read_query(self, X: Any) -> Floats:
        check_is_fitted(self)
        refuse_lazy(self, X)
        table = DeclaredTable(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return table.encode(self._features, check_spelling=True)

    def _coded_bounds(self, X: Any, numeric: Indices) -> tuple[Floats, Floats] | None:
        """Return the bounds of the numeric columns as ``_read_table`` codes them: in seconds."""
        labels, units = [feature.name for feature in self._features], time_units(X)
        bounds = read_bounds(self.bounds, labels, numeric.tolist(), units)
        if bounds is None or units is None:
            return bounds
        seconds = np.nan_to_num(units[numeric], nan=1.0)
        return bounds[0] * seconds, bounds[1] * seconds

    def _read_classes(self, y: ArrayLike) -> tuple[Array, Indices]:
        """Return the sorted classes, and each row's position among them."""
        if self.classes is not None:
            classes = np.sort(read_declared("classes", self.classes))
            # Not encode_labels, whose warning of many distinct labels would tell how many.
            codes = positions_in(classes, "y", y)
            if (codes < 0).any():
                raise ValueError(f"y holds labels that are not in classes={classes.tolist()}.")
            return classes, codes
        seen, codes = encode_labels(y)
        min_rows = max(min(math.ceil(ROWS_PER_LABEL / min(self.epsilon, 1)), len(codes) // 10), 2)
        if np.bincount(codes).min() < min_rows:
            raise ValueError(
                f"At least one class has fewer than {min_rows} rows, and classes_ would show "
                "that they are in the data. Declare the public labels with classes=[...]."
            )
        warn(
            f"{type(self).__name__} read its classes from y, so the set of labels is published "
            "without noise. Declare them with classes=[...].",
        )
        # The sign of a zero would be that of one row's label.
        return seen + 0.0 if seen.dtype.kind == "f" else seen, codes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on a few hundred rows, the noise is the point
        return tags
