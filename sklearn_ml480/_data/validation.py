"""Input checks."""

import reprlib
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_polars, is_pandas_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import validation
from sklearn.utils.validation import check_is_fitted

from .._base.types import Floats
from .cells import NotAQuantity, read_quantity
from .frames import Frame, holds_only_numbers
from .missing import missing_as_nan, time_units, times_as_floats, unit_factors

# float32 is kept as it is, to spare a copy; anything else becomes float64.
FLOATS = [np.float64, np.float32]
# Options that ask nothing of a finite, dense array.
PLAIN_OPTIONS = {
    "reset",
    "dtype",
    "ensure_all_finite",
    "accept_sparse",
    "y_numeric",
    "multi_output",
}
MARKS_OF_A_FRAME = "feature_names_in_", "_column_labels_", "_time_units_"


def is_lazy(*data: Any) -> bool:
    """Return whether any of the arguments is a Dask collection."""
    return any(hasattr(item, "__dask_graph__") for item in data)


def refuse_lazy(taker: BaseEstimator | str, *data: Any) -> None:
    """Refuse lazy collections, which ``validate_data`` would load whole or misread."""
    name = taker if isinstance(taker, str) else type(taker).__name__
    if is_lazy(*data):
        raise TypeError(
            f"{name} does not take lazy Dask input. "
            "Call .compute() on it first if it fits in memory."
        )
    if (pl := get_polars()) and any(isinstance(item, pl.LazyFrame) for item in data):
        raise TypeError(f"{name} does not take a polars LazyFrame. Call .collect() on it first.")


def check_array(array: Any, *args: Any, **options: Any) -> Any:
    """scikit-learn's ``check_array``, with every kind of missing cell read as NaN."""
    array = missing_as_nan(array)
    if options.get("dtype", "numeric") is not None:
        array = times_as_floats(array)
    return validation.check_array(array, *args, **options)  # noqa: TID251


def validate_data(
    estimator: BaseEstimator, X: Any = "no_validation", y: Any = "no_validation", **options: Any
) -> Any:
    """scikit-learn's ``validate_data``, with every kind of missing cell read as NaN.

    It also holds later tables to what ``fit`` saw: to column labels that are not text, and to the
    units of times.
    """
    reset, factors = options.get("reset", True), None
    if (ready := _as_they_are(estimator, X, y, options)) is not None:
        return ready
    if not (isinstance(X, str) and X == "no_validation"):
        _check_column_labels(estimator, X, reset)
    if options.get("skip_check_array"):
        # The cells are another model's to read, but scikit-learn's would ignore a mask.
        X = missing_as_nan(X) if isinstance(X, np.ma.MaskedArray) else X
    else:
        X, y = missing_as_nan(X), missing_as_nan(y)
        if options.get("dtype", "numeric") is not None:
            factors, X = time_factors(estimator, X, reset), times_as_floats(X)
        y = times_as_floats(y) if options.get("y_numeric") else y
    try:
        checked = validation.validate_data(estimator, X, y, **options)  # noqa: TID251
    except ValueError as error:
        if "string" in str(error):
            _refuse_text(estimator, X)
        elif "X contains NaN" in str(error):
            _refuse_gaps(estimator, X)
        raise
    if factors is None:
        return checked
    return (checked[0] * factors, checked[1]) if isinstance(checked, tuple) else checked * factors


def _as_they_are(estimator: BaseEstimator, X: Any, y: Any, options: dict[str, Any]) -> Any:
    """Return finite arrays of numbers that need no conversion, and None for all that may.

    scikit-learn's checks of those take as long as a small fit. Every error is left to them.
    """
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size or options.keys() - PLAIN_OPTIONS:
        return None
    has_y = not (isinstance(y, str) and y == "no_validation")
    if has_y and not (type(y) is np.ndarray and y.shape == (len(X),) and y.dtype.kind in "biuf"):
        return None
    if options.get("dtype") is not FLOATS or X.dtype not in FLOATS:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(X.sum()) or (has_y and not np.isfinite(y.sum())):
            return None
    if not vars(estimator).keys().isdisjoint(MARKS_OF_A_FRAME):
        return None
    if options.get("reset", True):
        estimator.n_features_in_ = X.shape[1]
    elif X.shape[1] != getattr(estimator, "n_features_in_", None):
        return None
    return (X, np.ascontiguousarray(y)) if has_y else X


def _refuse_gaps(estimator: BaseEstimator, X: Any) -> None:
    """Name the column that has a missing cell, which scikit-learn's error does not."""
    if sparse.issparse(X) or np.ndim(X) != 2:
        return
    label = next((each.name for each in Frame(X).columns() if each.missing.any()), None)
    if label is None:
        return
    raise ValueError(
        f"Input X contains NaN in column {label!r}, and {type(estimator).__name__} does not accept "
        "missing values. Drop or fill those cells, or put a SimpleImputer in front."
    ) from None


def _refuse_text(estimator: BaseEstimator, X: Any) -> None:
    """Name the column that holds text, which NumPy's own error does not."""
    if np.ndim(X) != 2 or holds_only_numbers(X):
        return
    for column in Frame(X).columns():
        try:
            read_quantity(column)
        except NotAQuantity as error:
            raise ValueError(
                f"{error} {type(estimator).__name__} takes only numbers, and could not convert "
                "string to float. Drop the column, or put a ColumnTransformer with a "
                "OneHotEncoder in front."
            ) from None


def time_factors(estimator: BaseEstimator, X: Any, reset: bool) -> Floats | None:
    """Return what brings each column of times to the unit that it had in ``fit``."""
    units = time_units(X)
    if reset:
        vars(estimator).pop("_time_units_", None)
        if units is not None:
            estimator._time_units_ = units
        return None
    return unit_factors(units, getattr(estimator, "_time_units_", None))


def _check_column_labels(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    labels = X.columns.tolist() if is_pandas_dataframe(X) else None
    if labels is not None and any(isinstance(label, str) for label in labels):
        labels = None  # scikit-learn checks these
    if reset:
        vars(estimator).pop("_column_labels_", None)
        if labels is not None:
            estimator._column_labels_ = labels
        return
    expected = getattr(estimator, "_column_labels_", None)
    if labels and expected and len(labels) == len(expected) and labels != expected:
        raise ValueError(
            "The column labels should match those that were passed during fit, in the same order. "
            f"X has {reprlib.repr(labels)}, and fit saw {reprlib.repr(expected)}."
        )


def check_fit_input(
    estimator: BaseEstimator, X: Any, y: Any = "no_validation", **options: Any
) -> Any:
    """Return X, or X and y, checked for a fit. The options are those of ``validate_data``."""
    refuse_lazy(estimator, X, y)
    if options.get("dtype") == "numeric" and not hasattr(X, "shape"):
        options["dtype"] = FLOATS  # "numeric" would let a None through
    return validate_data(estimator, X, exact_labels(y), **{"dtype": FLOATS, **options})


def check_coded(estimator: BaseEstimator, X: Floats, y: Any, **options: Any) -> Any:
    """Check a matrix made from a table, whose column names have been checked already, and y."""
    options = {"dtype": FLOATS, "estimator": estimator, **options}
    if y is None or (isinstance(y, str) and y == "no_validation"):
        return check_array(X, input_name="X", **options)
    y = missing_as_nan(exact_labels(y))
    return validation.check_X_y(X, times_as_floats(y) if options.get("y_numeric") else y, **options)


def check_query(estimator: BaseEstimator, X: Any, **options: Any) -> Any:
    """Return X checked against the columns that a fitted estimator saw."""
    check_is_fitted(estimator)
    return check_fit_input(estimator, X, reset=False, **options)


def exact_labels(y: Any) -> Any:
    """Return pandas' own integers or booleans as NumPy's, and anything else as it is.

    scikit-learn turns them into floats, which merges long integers and changes the labels' type.
    """
    if is_pandas_dataframe(y):
        if not any(hasattr(dtype, "numpy_dtype") for dtype in y.dtypes):
            return y
        labels = np.column_stack([np.asarray(column) for _, column in y.items()])
    elif (pd := get_pandas()) and isinstance(
        y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    ):
        labels = np.asarray(y)
        if labels.dtype == object and getattr(y.dtype, "na_value", None) is pd.NA:
            return y.to_numpy(object, na_value=np.nan)  # scikit-learn trips over pd.NA
    else:
        return y
    return labels if labels.dtype.kind in "biu" else y
