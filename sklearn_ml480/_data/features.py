"""The base class of the estimators that take tables with text, categories, dates and gaps."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._base.errors import warn
from .._base.estimator import Estimator
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats, Indices, Mask
from .columns import fitted_columns
from .frames import Column, Frame, categorical_positions, holds_only_numbers
from .schema import IGNORED, Feature, features_or_numbers, learn_feature
from .validation import check_coded, check_fit_input, refuse_lazy, validate_data
from .weights import check_weights

CATEGORICAL_FEATURES = {"categorical_features": ["array-like", StrOptions({"from_dtype"}), None]}

_template: ContextVar[Any] = ContextVar("template", default=None)


class TableReader(Estimator):
    """An estimator that reads a raw table as a coded matrix, which ``schema.py`` describes.

    A subclass has the parameter ``categorical_features="from_dtype"``. A table of plain numbers
    needs no schema: it keeps its dtype or its sparse format, and is not copied.
    """

    categorical_features: Any
    n_features_in_: int
    # The most codes that a category gets. The rarest labels share the last one.
    _max_levels = 255
    # A private step may be fitted on every fold, so its owner gives the warnings.
    _is_inner_step = False

    @property
    def is_categorical_(self) -> Mask | None:
        """Which columns are categories, or None if none is."""
        return self._n_levels > 0 if self._n_levels.any() else None

    @property
    def _features(self) -> list[Feature] | None:
        """What each column is, or None if ``fit`` saw a table of plain numbers."""
        if (schema := vars(self).get("_schema_")) is None:
            return None
        return self._cached("features", lambda: [Feature(**fields) for fields in schema])

    @property
    def _n_levels(self) -> Indices:
        """The number of codes in each column, which is 0 unless it is a category."""
        if self._features is None:
            return np.zeros(self.n_features_in_, dtype=np.intp)
        return np.array([feature.n_levels for feature in self._features], dtype=np.intp)

    @property
    def _is_used(self) -> Mask:
        """Which columns hold anything: identifiers and empty columns are coded as zeros."""
        if self._features is None:
            return np.ones(self.n_features_in_, dtype=bool)
        return np.array([feature.kind not in IGNORED for feature in self._features])

    def _read_table(
        self,
        X: Any,
        y: Any = "no_validation",
        *,
        sample_weight: Any = None,
        reset: bool = True,
        streaming: bool = False,
        **options: Any,
    ) -> Any:
        """Return X as a coded matrix, or X and y. The options are those of ``check_X_y``.

        With ``reset`` the schema is learnt, from the rows that have weight. ``streaming`` is for
        ``partial_fit``, whose later rows may have labels and values that the first ones lack.
        """
        refuse_lazy(self, X, y)
        options = {"ensure_all_finite": "allow-nan", **options}
        if reset:
            self.__dict__.pop("_schema_", None)
            self._cache.pop("features", None)
        if not self._needs_schema(X, reset):
            checked = check_fit_input(self, X, y, reset=reset, **options)
            matrix = checked[0] if isinstance(checked, tuple) else checked
            if not reset or streaming or not _has_empty_column(matrix):
                return checked
        frame = Frame(X)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        columns = frame.columns()
        if reset and self._template is not None:
            if self._template._features is not None:
                self._schema_ = self._template._schema_
        elif reset:
            weight = check_weights(sample_weight, np.empty((frame.n_rows, 1)))
            self._learn_schema(columns, weight, streaming)
        features = features_or_numbers(self._features, frame.names)
        coded = np.empty((frame.n_rows, len(columns)))
        for j, (feature, column) in enumerate(zip(features, columns, strict=True)):
            coded[:, j] = feature.encode(column, check_spelling=not reset)
        if (infinite := np.isinf(coded).any(axis=0)).any():
            raise ValueError(f"Column {frame.names[infinite.argmax()]!r} of X contains infinity.")
        return check_coded(self, coded, y, **options)

    def _read_query(self, X: Any, **options: Any) -> Any:
        """Return X as a coded matrix, by the schema that ``fit`` learnt."""
        check_is_fitted(self)
        return self._read_table(X, reset=False, **options)

    @contextmanager
    def _as_template(self, X: Any, groups: Indices, weight: Floats) -> Iterator[Array]:
        """Learn a whole table's schema, for fits to its ``groups`` of rows. Yield the table coded.

        Within the block, and in this thread, estimators of this type take that schema. Their
        likelihoods compare only if they agree on the columns used, the categories and the labels.
        """
        self._validate_params()
        self._cache = {}
        coded = self._read_table(X, sample_weight=weight)
        token = _template.set(self)
        try:
            yield coded
        finally:
            _template.reset(token)

    @property
    def _template(self) -> Any:
        """The estimator whose ``_as_template`` this fit is within, or None."""
        template = _template.get()
        return template if type(template) is type(self) else None

    def _needs_schema(self, X: Any, reset: bool) -> bool:
        if hasattr(self, "_time_units_") and not reset:
            return False  # a format 2 model counts times in the units of its training table
        listed = self._listed() if reset else None
        if self._features is None and (listed is None or not len(listed)):
            return not holds_only_numbers(X)
        if sparse.issparse(X):
            raise TypeError(
                "A sparse matrix cannot stand for a table with categories, times or empty "
                "columns. Pass a frame or a dense array."
            )
        return True

    def _listed(self) -> Any:
        """Return ``categorical_features``, or None if categories are known by their dtype."""
        listed = self.categorical_features
        return None if isinstance(listed, str) else () if listed is None else listed

    def _learn_schema(self, columns: list[Column], weight: Floats, streaming: bool) -> None:
        listed, labels = self._listed(), [column.name for column in columns]
        positions = None if listed is None else set(categorical_positions(listed, labels))
        features = [
            learn_feature(
                column,
                weight,
                categorical=None if positions is None else j in positions,
                max_levels=self._max_levels,
                streaming=streaming,
            )
            for j, column in enumerate(columns)
        ]
        if not self._is_inner_step:
            warn_of_identifiers(self, features)
        if all(feature.kind in IGNORED for feature in features):
            raise ValueError("X has no column to learn from: each is an identifier or is empty.")
        self.__dict__.pop("_time_units_", None)
        if any(feature.kind != "number" for feature in features):
            self._schema_ = [asdict(feature) for feature in features]

    def _column_names(self) -> list[Any]:
        """Return the columns' labels, or their positions if ``fit`` saw an array."""
        return fitted_columns(self) or list(range(self.n_features_in_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def warn_of_identifiers(owner: Any, features: list[Feature]) -> None:
    """Tell the user of ``owner`` which columns are ignored as identifiers, if any are."""
    if names := [feature.name for feature in features if feature.kind == "identifier"]:
        warn(
            f"{type(owner).__name__} ignores the columns {names}, whose text differs in nearly "
            "every row, as an identifier's does. To use one, list it in categorical_features."
        )


def refuse_listed_categories(wrapper: Any) -> None:
    """Refuse ``categorical_features`` where X goes untouched to the user's own estimator."""
    if not isinstance(wrapper.categorical_features, str):
        raise ValueError(
            f"{type(wrapper).__name__} passes X untouched to the estimator that it was given, so "
            "categorical_features would be ignored. Set it on that estimator."
        )


def inherit_columns(wrapper: Any, X: Any) -> None:
    """Give a wrapper the number and names of the columns that its fitted ``estimator_`` saw."""
    if is_pandas_dataframe(X):  # the wrapped model may ignore labels that are not text
        validate_data(wrapper, X, skip_check_array=True)
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(wrapper.estimator_, name):
            setattr(wrapper, name, getattr(wrapper.estimator_, name))


def inherit_input_tags(tags: Tags, members: list[Any]) -> None:
    """Say that a wrapper takes the tables that all its members take."""
    inner = [get_tags(member).input_tags for member in members]
    for name in ("sparse", "allow_nan", "string", "categorical"):
        setattr(tags.input_tags, name, all(getattr(each, name) for each in inner))


def _has_empty_column(X: Any) -> bool:
    return not sparse.issparse(X) and bool(np.isnan(X[:, np.isnan(X[0])]).all(axis=0).any())
