"""The one place that imports scikit-learn's private names."""

from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.base import _fit_context as fit_context
from sklearn.model_selection._search import BaseSearchCV
from sklearn.neighbors._base import KNeighborsMixin, NeighborsBase
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads as openmp_threads
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    Options,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils._set_output import _get_output_config as get_output_config
from sklearn.utils.metaestimators import _BaseComposition as BaseComposition
from sklearn.utils.validation import _check_method_params as check_method_params
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "BaseComposition",
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "KNeighborsMixin",
    "NeighborsBase",
    "Options",
    "RealNotInt",
    "StrOptions",
    "check_method_params",
    "check_sample_weight",
    "copy_requests_and_output",
    "fit_context",
    "fitted_rows",
    "get_output_config",
    "num_samples",
    "openmp_threads",
    "validate_parameter_constraints",
    "validate_params",
]


def copy_requests_and_output(source: BaseEstimator, target: BaseEstimator) -> None:
    """Give the target what ``set_fit_request``, ``set_output`` and their like set on the source."""
    settings = vars(clone(source))
    for name in settings.keys() & {"_metadata_request", "_sklearn_output_config"}:
        setattr(target, name, settings[name])


def fitted_rows(search: NeighborsBase) -> Any:
    """Return the rows that one of scikit-learn's neighbour estimators was fitted on."""
    return search._fit_X
