"""Which distance suits a table, for the estimators that compare its rows with each other."""

import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from .._base.types import Array
from .._kernels.search import Gower
from .features import TableReader
from .schema import IGNORED


class RowComparer(TableReader):
    """A reader whose ``metric="auto"`` is Gower's distance unless X is all numbers, with no gap."""

    # Labels are only compared for equality, so none needs to share a code.
    _max_levels = sys.maxsize

    def _needs_gower(self, X: Any) -> bool:
        """Say whether the coded training rows have categories, times or gaps."""
        return bool(self._columns_not_numbers()) or (not sparse.issparse(X) and has_gaps(X))

    def _columns_not_numbers(self) -> list[Any]:
        return [each.name for each in self._features or () if each.kind not in ("number", *IGNORED)]

    def _learn_gower(self, X: Array, w: Any = None, ranges: Any = None) -> dict[str, Any]:
        """Return the fields of ``Gower`` for the coded training rows."""
        if sparse.issparse(X):
            raise ValueError("metric='gower' does not take sparse input. Pass X.toarray().")
        weights = np.ones(X.shape[1]) if w is None else np.asarray(w, np.float64)
        if weights.shape != X.shape[1:] or not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError(
                f"metric_params['w'] must be {X.shape[1]} finite weights that are not negative."
            )
        weights = weights * self._is_used
        if not weights.any():
            raise ValueError("metric_params['w'] gives no weight to any column that is used.")
        is_ordered = np.array([each.ordered for each in self._features or ()] or False)
        is_nominal = (self._n_levels > 0) & ~is_ordered
        gower = Gower.of_table(X, is_nominal, weights / weights.max())
        if ranges is None:
            return gower._asdict()
        ranges = np.asarray(ranges, np.float64)
        if ranges.shape != X.shape[1:] or not (ranges >= np.finfo(float).tiny).all():
            raise ValueError(f"metric_params['ranges'] must be {X.shape[1]} positive numbers.")
        return gower._replace(scales=np.where(is_nominal, 1, 1 / ranges))._asdict()

    def _refuse_what_needs_gower(self, X: Any, metric: Any, *, allow_gaps: bool) -> None:
        """Refuse the categories and gaps of coded rows, which a numeric metric cannot measure."""
        if self._features and (listed := [each.name for each in self._features if each.n_levels]):
            raise ValueError(
                f"metric={metric!r} measures numbers, but the columns {listed} hold categories. "
                "Use metric='gower', or encode them first."
            )
        if not allow_gaps and has_gaps(X):
            is_sparse = sparse.issparse(X)
            gaps = X.indices[np.isnan(X.data)] if is_sparse else np.isnan(X).nonzero()[1]
            raise ValueError(
                f"Input X contains NaN in column {self._column_names()[gaps.min()]!r}, which "
                f"metric={metric!r} cannot measure. Impute it first, or use metric='gower'"
                + (" on X.toarray()." if is_sparse else ".")
            )


def has_gaps(X: Any) -> bool:
    """Say whether an array or a CSR matrix holds a NaN, with no temporary of its size."""
    return bool(np.isnan((X.data if sparse.issparse(X) else X).min(initial=0)))


def set_table_tags(tags: Tags, takes_tables: bool) -> None:
    """Say whether an estimator's metric takes text, categories and gaps."""
    tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = takes_tables
