"""The explainers' base class, which chooses and fits the model to explain."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import Estimator
from .._base.progress import progress_bar
from .._base.sklearn_private import HasMethods
from .._base.types import Array
from .._base.wrappers import weight_arguments
from .._data.validation import refuse_lazy, validate_data
from ..linear import LinearClassifier, LinearRegressor
from ._pipelines import defensive_copy

# With no estimator given, a target with more distinct whole numbers is read as a quantity.
MOST_WHOLE_NUMBER_CLASSES = 20


class BaseExplainer(MetaEstimatorMixin, Estimator):
    """Holds a model, which ``fit`` fits unless it is frozen."""

    _parameter_constraints: dict[str, list[Any]] = {
        "estimator": [HasMethods(["fit"]), None],
        "verbose": ["verbose"],
    }

    estimator: Any
    estimator_: Any
    verbose: bool
    _default_classifier: type = LinearClassifier
    _advice_without_y = ""

    def score(self, X: Any, y: ArrayLike | None = None) -> float:
        """Return the explained model's own score."""
        self._check_columns(X)
        return self.estimator_.score(X, y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        if self.estimator is None:
            tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        else:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _choose_model(self, X: Any, y: Any) -> Any:
        """Return the unfitted or frozen model to explain."""
        refuse_lazy(self, X, y)
        name = type(self).__name__
        if y is None and get_tags(self).target_tags.required:
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None."
                + self._advice_without_y
            )
        if self.estimator is None:
            return self._default_classifier() if holds_classes(y) else LinearRegressor()
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(f"{name} needs features, not a precomputed kernel or distances.")
        return self.estimator

    def _fit_model(self, model: Any, X: Any, y: Any, weight: Array | None = None) -> None:
        is_frozen = isinstance(model, FrozenEstimator)
        weighted = weight is not None and not is_frozen
        names = weight_arguments(model) if weighted else []
        is_routed = weighted and get_config()["enable_metadata_routing"]
        if is_routed and isinstance(get_routing_for_object(model), MetadataRouter):
            names = ["sample_weight"]
        if weighted and not names:
            raise ValueError(
                f"sample_weight was given, but {type(model).__name__} does not take it. "
                "Fit the model first, and wrap it in FrozenEstimator."
            )
        rows = X if is_frozen else defensive_copy(X)
        self.estimator_ = clone(model).fit(rows, y, **dict.fromkeys(names, weight))

    def _check_columns(self, X: Any) -> None:
        check_is_fitted(self)
        refuse_lazy(self, X)
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)

    def _progress(self, steps: Any = None, **options: Any) -> Any:
        options.setdefault("verbose", self.verbose)
        return progress_bar(steps, label=type(self).__name__, **options)


def holds_classes(y: Any) -> bool:
    """Say whether y is text, booleans or a few whole numbers."""
    values = np.asarray(y)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind not in "iuf":
        return True
    distinct = np.unique(values)
    few = len(distinct) <= MOST_WHOLE_NUMBER_CLASSES and np.array_equal(distinct, distinct.round())
    return few and values.size == len(np.atleast_1d(values))
