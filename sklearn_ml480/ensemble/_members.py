"""The user's estimators as members of an ensemble: their input, their fits and their votes."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d, get_tags

from .._base.types import Array, Mask
from .._data.frames import Frame, holds_only_numbers
from .._data.labels import label_codes
from .._data.schema import identifier_names
from .._data.validation import (
    check_array,
    check_fit_input,
    exact_labels,
    refuse_lazy,
    validate_data,
)
from ._label_parameters import without_absent_classes


class MemberSequence:
    """An ensemble that is also the sequence of its ``estimators_``."""

    def __len__(self) -> int:
        return len(self.estimators_)  # type: ignore[attr-defined]

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        return True  # or the truth of an unfitted model would be an error


def check_member_input(owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return X for the members, with its shape checked. They check its values themselves."""
    is_frame = nw.dependencies.is_into_dataframe(X)
    if is_frame and not holds_only_numbers(X):
        return validate_data(owner, X, reset=reset, skip_check_array=True)
    options = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False, "allow_nd": True}
    checked = check_fit_input(owner, X, reset=reset, dtype=None, **options)
    return X if is_frame else checked


def comparable_rows(X: Any) -> Any:
    """Return numbers whose rows are equal where those of X are, or None if there are none."""
    if nw.dependencies.is_into_dataframe(X) and holds_only_numbers(X):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, dtype=None)
    if sparse.issparse(X):
        return X.tocsr()
    if not nw.dependencies.is_into_dataframe(X):
        X = X.reshape(len(X), -1)
        if X.dtype.kind in "biuf":
            return X
        columns = list(X.T)
    else:
        columns = [column.to_numpy() for column in nw.from_native(X).iter_columns()]
    try:
        return np.array([_comparable_column(column) for column in columns]).T
    except (TypeError, ValueError):  # cells such as lists
        return None


def _comparable_column(column: Array) -> Array:
    if column.dtype.kind in "biuf" and column.ndim == 1:
        return np.unique(column, return_inverse=True)[1]
    cells = column.tolist()
    # NaN is unequal to itself, so it is replaced by a string that is not.
    cells = ["nan" if isinstance(cell, float) and cell != cell else cell for cell in cells]
    code = {cell: i for i, cell in enumerate(sorted(dict.fromkeys(cells), key=str))}
    return np.array([code[cell] for cell in cells])


def identifier_columns(X: Any) -> list[Any]:
    """Return the names of a frame's identifiers."""
    if not nw.dependencies.is_into_dataframe(X):
        return []
    try:
        return identifier_names(Frame(X).columns())
    except (TypeError, ValueError):  # cells that only the user's estimator can read
        return []


def informative_cells(X: Any, identifiers: list[Any]) -> Mask | None:
    """Return which cells are neither missing nor in an identifier, or None if all are."""
    if sparse.issparse(X) or len(X.shape) != 2:
        return None
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        cells = ~np.isnan(X)
    else:
        try:
            columns = Frame(X).columns()
        except (TypeError, ValueError):  # cells that only the user's estimator can read
            return None
        cells = np.column_stack([~c.missing & (c.name not in identifiers) for c in columns])
    return None if cells.all() else cells


def check_targets(owner: BaseEstimator, X: Any, y: Any) -> Array:
    """Return y, with several columns only if the owner takes them."""
    refuse_lazy(owner, y)
    if y is None:
        raise ValueError(
            f"{type(owner).__name__} requires y to be passed, but the target y is None."
        )
    if sparse.issparse(y):
        raise ValueError(f"{type(owner).__name__} takes no sparse y. Pass y.toarray().")
    y = check_array(exact_labels(y), ensure_2d=False, dtype=None, input_name="y")
    if not get_tags(owner).target_tags.multi_output:
        y = column_or_1d(y, warn=True)
    check_consistent_length(X, y)
    return y


def check_member(member: Any, kind: str) -> None:
    """Refuse an estimator that is of another kind, or cannot be fitted on some of the rows."""
    tags = get_tags(member)
    if tags.estimator_type not in (kind, None):
        raise ValueError(f"{member!r} is not a {kind}.")
    if tags.input_tags.pairwise:
        raise ValueError(
            f"{member!r} takes a precomputed matrix, whose rows cannot be resampled alone. "
            "Let it compute its kernel or distances from the features."
        )


def take(X: Any, rows: Array | None, columns: Array | None = None) -> Any:
    """Return some rows and columns of an array, sparse matrix or frame. ``None`` is all."""
    if isinstance(X, np.ndarray):  # asking what else it might be takes longer than a small copy
        X = X if rows is None else X[rows]
        return X if columns is None else X[:, columns]
    X = X if rows is None else _safe_indexing(X, rows)
    if columns is None:
        return X
    if nw.dependencies.is_into_dataframe(X) and len(set(columns)) < len(columns):
        X = nw.from_native(X).to_numpy()  # a frame cannot hold a column twice
    return _safe_indexing(X, columns, axis=1)


def fit_member(member: Any, X: Any, y: Array, classes: Array | None, **params: Any) -> Any:
    """Fit a member. Rows of one class, which many classifiers refuse, give a constant."""
    if classes is not None and not isinstance(member, FrozenEstimator):
        if (y == y[0]).all():
            return DummyClassifier().fit(X, y)
        member = without_absent_classes(member, classes, y)
    member.fit(X, y, **params)
    return member


def finite(votes: Array, member: Any) -> Array:
    """Return a member's predictions, or refuse them if any is NaN or infinite."""
    if not np.isfinite(votes).all():
        raise ValueError(f"The member {member!r} predicted NaN or infinity.")
    return votes


def class_votes(member: Any, X: Any, classes: Array, soft: bool = True, /, **params: Any) -> Array:
    """Return ``raw_class_votes``, or refuse them if any is NaN or infinite."""
    return finite(raw_class_votes(member, X, classes, soft, **params), member)


def raw_class_votes(
    member: Any, X: Any, classes: Array, soft: bool = True, /, **params: Any
) -> Array:
    """Return a member's probabilities, or 1 for its prediction, in the columns of ``classes``."""
    votes = np.zeros((X.shape[0], len(classes)))
    params = {} if type(member) is DummyClassifier else params  # it stands in for the member
    if soft and hasattr(member, "predict_proba"):
        codes = label_codes(member.classes_, classes, "A member")
        votes[:, codes] = member.predict_proba(X, **params)
    else:
        codes = label_codes(member.predict(X, **params), classes, "A member")
        votes[np.arange(len(votes)), codes] = 1
    return votes
