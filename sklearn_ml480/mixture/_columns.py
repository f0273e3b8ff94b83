"""Which columns of a table go to the Gaussians, and which to the categorical distributions."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config

from .._base.types import Array, Floats, Indices, Mask
from .._data.cells import read_quantity
from .._data.decoding import TableWriter
from .._data.frames import Column
from .._data.partitions import check_table, refuse_lazy_alone
from .._data.schema import Feature, learn_feature
from .._data.validation import is_lazy
from .._data.weights import canonical_rows, check_weights
from ._covariance import COVARIANCE_TYPES, CovarianceType
from ._rows import AnyRows, ArrayRows, DaskRows, count_rows


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a coded matrix. Identifiers and empty columns have neither role."""

    n_levels: Indices  # the number of labels in each column, or 0
    is_numeric: Mask

    @cached_property
    def is_all_numeric(self) -> bool:
        return bool(self.is_numeric.all())

    @cached_property
    def has_labels(self) -> bool:
        return bool(self.n_levels.any())

    @cached_property
    def is_categorical(self) -> Mask:
        return self.n_levels > 0

    @cached_property
    def bounds(self) -> Indices:
        """Where each categorical column's labels begin on their shared axis, and where it ends."""
        return np.append(0, self.n_levels[self.is_categorical].cumsum())

    def kind(self, covariance_type: str) -> CovarianceType:
        """Return the covariance type. Over no columns, only diagonals need no special case."""
        return COVARIANCE_TYPES[covariance_type if self.is_numeric.any() else "diag"]

    def rows(
        self, X: Array, n_jobs: int | None, index: Any = None, weight: Floats | None = None
    ) -> ArrayRows:
        """Return the rows of a coded matrix, or those listed in ``index``."""
        index = np.arange(len(X)) if index is None else index
        numbers = X if self.is_all_numeric else np.compress(self.is_numeric, X, axis=1)
        return ArrayRows(numbers, index, weight, n_jobs, indicators=self._indicators(X))

    def narrow(self, array: Any, n_axes: int = 1) -> Any:
        """Return the numeric columns of an array whose last axes run over all columns."""
        if not self.is_all_numeric:
            for axis in range(-n_axes, 0):
                array = np.compress(self.is_numeric, np.asarray(array), axis)
        return array

    def widen(self, array: Floats, n_axes: int = 1) -> Floats:
        """Undo ``narrow``, with NaN in the other columns."""
        if self.is_all_numeric or not n_axes:
            return array
        wide: Any = np.full(array.shape[:-n_axes] + self.is_numeric.shape * n_axes, np.nan)
        wide[..., *np.ix_(*[self.is_numeric] * n_axes)] = array
        return wide

    def _indicators(self, X: Array) -> Any:
        if not self.has_labels:
            return None
        labels = X[:, self.is_categorical] + self.bounds[:-1]
        observed = ~np.isnan(labels)
        starts = np.append(0, observed.sum(axis=1).cumsum())
        cells = np.ones(starts[-1]), labels[observed].astype(np.intp), starts
        return sparse.csr_array(cells, shape=(len(X), self.bounds[-1]))


class MixedTableReader(TableWriter):
    """Reads a table for a mixture of Gaussians and categorical distributions."""

    n_jobs: int | None
    _max_levels = 2**24  # a label costs one number in each component, so none is pooled

    @property
    def _roles(self) -> ColumnRoles:
        return self._cached(
            "roles", lambda: ColumnRoles(self._n_levels, self._is_used & (self._n_levels == 0))
        )

    @property
    def _is_plain(self) -> bool:
        """Whether ``fit`` saw only numbers, so that rows are given back as arrays."""
        return all(feature.kind in ("number", "empty") for feature in self._features or [])

    def _read_table(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        if not get_config()["array_api_dispatch"]:
            return super()._read_table(X, y, **options)
        with config_context(array_api_dispatch=False):  # the kernels read NumPy arrays
            return super()._read_table(X, y, **options)

    def _read_rows(
        self, X: Any, sample_weight: Any, reset: bool = True, streaming: bool = False
    ) -> tuple[AnyRows, float]:
        """Return the training rows, lazy or in memory, and how many rows they count as."""
        if is_lazy(X):
            self._refuse_lazy_categories(X, not reset)
            table: Any = check_table(
                self, X, None, sample_weight, reset=reset, ensure_all_finite="allow-nan"
            )
            rows = DaskRows(table, self.n_jobs)
            return rows, max(len(rows), rows.total_weight)
        refuse_lazy_alone(sample_weight)
        coded = self._read_table(X, sample_weight=sample_weight, reset=reset, streaming=streaming)
        weight = None if sample_weight is None else check_weights(sample_weight, coded)
        return self._distinct_rows(coded, weight)

    def _distinct_rows(self, coded: Array, weight: Floats | None) -> tuple[ArrayRows, float]:
        distinct = canonical_rows(coded, weight=weight)  # copies are merged into weights
        return self._roles.rows(coded, self.n_jobs, *distinct), count_rows(coded, weight)

    def _refuse_lazy_categories(self, X: Any, resume: bool) -> None:
        names = [name for name, dtype in getattr(X, "dtypes", {}).items() if dtype == "category"]
        listed = self._listed()
        if names or (listed is not None and len(listed)) or (resume and self._features):
            raise TypeError(
                f"{type(self).__name__} takes a Dask table only as plain numbers, and the columns "
                f"{names or self.categorical_features} are not. Drop them, or call .compute()."
            )

    def _needs_layout(self, X: Any) -> bool:
        return not self._is_plain

    def _learn_schema(self, columns: list[Column], weight: Floats, streaming: bool) -> None:
        """Beside other categories, read a column of one or two numbers as a category too.

        It then has true probabilities, and its draws and imputations are values that it can hold.
        """
        super()._learn_schema(columns, weight, streaming)
        features = self._features or []
        if self._listed() is not None or not any(feature.n_levels for feature in features):
            return
        self._schema_ = [
            asdict(self._reconsidered(feature, column, weight, streaming))
            for feature, column in zip(features, columns, strict=True)
        ]
        self._cache.clear()

    def _reconsidered(
        self, feature: Feature, column: Column, weight: Floats, streaming: bool
    ) -> Feature:
        if feature.kind != "number":
            return feature
        rows = np.flatnonzero(~column.missing & (weight > 0))
        n_values = len(np.unique(read_quantity(column.take(rows))[0]))
        # Later batches may bring other numbers, but no third boolean.
        is_closed = not streaming or set(map(str, column.levels)) == {"False", "True"}
        if not (is_closed and n_values <= 2 and count_rows(rows, weight[rows]) > 2 * n_values):
            return feature
        return learn_feature(column, weight, categorical=True, max_levels=2, streaming=False)
