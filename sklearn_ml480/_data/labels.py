"""Class labels: their checks, their integer codes and their weights."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import column_or_1d

from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats, Indices
from .validation import exact_labels
from .weights import WeightedRows, canonical_rows, check_weights

# The parameter constraint of ``class_weight``.
CLASS_WEIGHT = [None, dict, StrOptions({"balanced"})]


def label_column(y: Any, **options: Any) -> Array:
    """Return one label for each row. The options are those of ``column_or_1d``."""
    return column_or_1d(exact_labels(y), **options)


def has_missing_labels(y: ArrayLike) -> bool:
    """Return whether any label is None or NaN."""
    return any(label is None or label != label for label in np.ravel(np.asarray(y, dtype=object)))


def check_classes(y: ArrayLike) -> None:
    """Refuse a target that does not hold classes, and say so if some labels are missing."""
    try:
        check_classification_targets(y)
    except (TypeError, ValueError) as error:
        if has_missing_labels(y):
            raise ValueError("y has missing labels (None or NaN). Drop those rows.") from error
        raise


def encode_labels(y: ArrayLike) -> tuple[Array, Indices]:
    """Return the sorted classes, and each row's position among them."""
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "bi" and len(y):
        # Whole numbers in a short range are surely classes, and can be counted without a sort.
        low, high = int(y.min()), int(y.max())
        if 2 * (high - low + 1) <= len(y):
            offsets = y.astype(np.intp) - low
            is_present = np.bincount(offsets) > 0
            classes = (np.flatnonzero(is_present) + low).astype(y.dtype)
            return classes, (np.cumsum(is_present) - 1)[offsets]
    if isinstance(y, np.ndarray) and y.dtype == object and y.ndim == 1 and len(y):
        labels = y.tolist()
        if set(map(type, labels)) == {str}:  # hashing them is many times quicker than sorting
            classes = np.array(sorted(set(labels)), dtype=object)
            check_classes(codes := _look_up(y, classes))
            return classes, codes
    check_classes(y)
    classes, codes = np.unique(y, return_inverse=True)
    return classes, codes


def label_codes(labels: Any, classes: Array, what: str = "y", *, strict: bool = True) -> Indices:
    """Return each label's position among the classes. Unless strict, some may be unknown: -1."""
    labels = np.ravel(np.asarray(labels))
    codes = _look_up(labels, classes)
    if (codes < 0).any() if strict else (codes < 0).all():
        raise ValueError(
            f"{what} has the label {labels[codes < 0].tolist()[0]!r}, which is not among the "
            f"model's classes, {np.array2string(classes, threshold=12)}."
        )
    return codes


def weighted_label_codes(labels: Array, weight: Floats, classes: Array) -> Indices:
    """Return ``label_codes``, but let a row of zero weight have any label. Its code is 0."""
    found, found_codes = encode_labels(labels[weight > 0])
    codes = np.zeros(len(labels), np.intp)
    codes[weight > 0] = label_codes(found, classes, "y or y_val")[found_codes]
    return codes


def class_positions(classes: Array, y: ArrayLike) -> Indices:
    """Return each label's position among the classes, or -1, which scoring counts as an error."""
    found, found_codes = np.unique(label_column(y), return_inverse=True)
    unique_labels(classes, found)  # refuses continuous targets, and text against numbers
    return _look_up(found, classes)[found_codes]


def _look_up(labels: Array, classes: Array) -> Indices:
    position = {label: code for code, label in enumerate(classes.tolist())}
    return np.array([position.get(label, -1) for label in labels.tolist()], dtype=np.intp)


def drop_empty_classes(classes: Array, codes: Indices, weight: Floats) -> tuple[Array, Indices]:
    """Return the classes that have any weight, and the codes renumbered to match.

    The codes of the rows of a dropped class mean nothing.
    """
    present = np.bincount(codes, weight, len(classes)) > 0
    if present.sum() < 2:
        raise ValueError(
            "Fitting needs rows of positive weight in at least two classes, but y has no more "
            f"than one class with any weight: {classes[present].tolist()}."
        )
    return classes[present], (np.cumsum(present) - 1)[codes]


def class_factors(
    class_weight: dict[Any, float] | str | None, classes: Array, totals: Array
) -> Floats:
    """Return each class's factor under ``class_weight``, given each one's total weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        mean = totals.sum() / np.count_nonzero(totals)
        return np.divide(mean, totals, out=np.zeros(len(classes)), where=totals > 0)
    labels = classes.tolist()
    # As in scikit-learn, the key 1 also names the class "1".
    texts = {label for label in labels if isinstance(label, str)} - set(class_weight)
    class_weight = {
        str(key) if isinstance(key, Integral) and str(key) in texts else key: factor
        for key, factor in class_weight.items()
    }
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so a stray key is taken for a slip only if a class has no entry.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {labels}.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    return factors


def weighted_classes(
    X: Array, y: Array, sample_weight: ArrayLike | None, class_weight: Any
) -> tuple[Array, Indices, WeightedRows]:
    """Return the classes that have any sample weight, each row's code, and the canonical rows.

    The rows' weights include ``class_weight``.
    """
    weight = check_weights(sample_weight, X)
    classes, codes = drop_empty_classes(*encode_labels(y), weight)
    rows, weight = canonical_rows(X, codes, weight)
    weight = (
        weight * class_factors(class_weight, classes, np.bincount(codes[rows], weight))[codes[rows]]
    )
    drop_empty_classes(classes, codes[rows], weight)  # class_weight must leave two as well
    return classes, codes, WeightedRows(rows[weight > 0], weight[weight > 0])
