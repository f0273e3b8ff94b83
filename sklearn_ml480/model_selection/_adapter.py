"""Let a scikit-learn counterpart take the raw table, target and weights that ours takes."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaseEnsemble
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import BaseDecisionTree
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if

from .._base.types import Floats, Indices
from .._base.wrappers import flatten, weight_arguments
from .._data.coder import TableCoder
from .._data.distances import has_gaps
from .._data.schema import trusting_labels
from .._data.weights import check_weights
from ._mixed_likelihood import MixedLikelihood

# Labels of fewer rows than this, and all but this many of the commonest, share one indicator.
MIN_FREQUENCY, MAX_CATEGORIES = 5, 100
# Indicators are collinear, which a discriminant analysis refuses unless it is regularised.
REG_PARAM = 0.01
# Whole weights are exact copies of their rows, unless that makes the table this many times longer.
MAX_GROWTH = 10


def _delegate(name: str) -> Any:
    def method(self: "Adapter", X: Any) -> Any:
        return getattr(self.estimator_, name)(self._prepare(X))

    method.__name__ = name  # scorers tell probabilities from decision values by it
    return available_if(_estimator_has(name))(method)


def _estimator_has(name: str) -> Callable[["Adapter"], bool]:
    return lambda self: hasattr(self.estimator, name)


class Adapter(BaseEstimator):
    """A counterpart behind the preprocessing that it needs, and no more.

    What it needs is decided in ``fit``, since earlier steps of a pipeline may have done the work.
    ``changes_`` says whether X is preprocessed, and ``notes_`` says how.
    """

    coder_: Any

    def __init__(
        self, estimator: Any, *, raw: bool = True, categorical_features: Any = "from_dtype"
    ) -> None:
        self.estimator = estimator
        self.raw = raw
        self.categorical_features = categorical_features

    @property
    def display_name(self) -> str:
        return getattr(self.estimator, "display_name", type(self.estimator).__name__)

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        self._fit("fit", X, y, sample_weight, params)
        return self

    @available_if(_estimator_has("fit_transform"))
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        if sample_weight is None:
            return self._fit("fit_transform", X, y, None, {})
        return self.fit(X, y, sample_weight).transform(X)

    @available_if(_estimator_has("predict"))
    def predict(self, X: Any, **params: Any) -> Any:
        result = self.estimator_.predict(self._prepare(X), **params)
        if self.target_units_ is None:
            return result
        origin, unit = self.target_units_
        if params.get("return_std"):
            return origin + unit * result[0], unit * result[1]
        return origin + unit * result

    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    score_samples = _delegate("score_samples")
    transform = _delegate("transform")

    @available_if(_estimator_has("get_feature_names_out"))
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.estimator_.get_feature_names_out(None if self.changes_ else input_features)

    @available_if(_estimator_has("score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        if self.likelihood_ is not None:
            logs = self.likelihood_.score_samples(self._code(X))
            return float(np.average(logs, weights=check_weights(sample_weight, logs)))
        if self.target_units_ is not None:
            return r2_score(y, self.predict(X), sample_weight=sample_weight)
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        return self.estimator_.score(self._prepare(X), y, **params)

    def _fit(self, method: str, X: Any, y: Any, weight: Any, params: dict[str, Any]) -> Any:
        self.estimator_, self.notes_, self.changes_ = clone(self.estimator), list[str](), False
        self.coder_ = None
        self.likelihood_: MixedLikelihood | None = None
        coded = None
        if self.raw and not sparse.issparse(X):
            coded, prepared = self._fit_preprocessing(X)
            X = prepared if self.changes_ else X
        self.target_units_: tuple[Any, Any] | None = None
        if needs_scaled_target(self.estimator_):
            y = self._fit_target_units(np.asarray(y, np.float64), weight)
        rows: Any = slice(None)
        if weight is not None and (names := weight_arguments(self.estimator_)):
            params = params | dict.fromkeys(names, weight)
        elif weight is not None:
            rows, how = rows_by_weight(check_weights(weight, np.empty((len(weight), 1))))
            X, y = _safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows)
            self.notes_.append(f"{self.display_name} takes no weights, so its rows were {how}.")
        with config_context(enable_metadata_routing=False):
            result = getattr(self.estimator_, method)(X, y, **params)
        if coded is not None and self.changes_ and hasattr(self.estimator_, "mixture_"):
            mixture = self.estimator_.mixture_
            self.likelihood_ = MixedLikelihood(mixture, self.coder_, coded[rows], X)
        return result

    def _fit_target_units(self, y: Floats, weight: Any) -> Floats:
        """Return y standardised. It is not centred where that would change the model."""
        model = flatten(self.estimator_)[-1]
        centres = getattr(model, "fit_intercept", True) and getattr(model, "loss", "") != "poisson"
        scaler = StandardScaler().fit(y.reshape(len(y), -1), sample_weight=weight)
        origin = scaler.mean_ * centres
        unit = np.hypot(scaler.scale_, scaler.mean_ - origin)
        self.target_units_ = origin, unit
        self.notes_.append(f"{type(model).__name__}'s target was scaled to unit size for it.")
        return (y - origin) / unit

    def _fit_preprocessing(self, X: Any) -> tuple[Floats, Floats]:
        """Return X coded, and then prepared for the estimator."""
        model, tags = self.estimator_, get_tags(self.estimator_)
        is_native = "categorical_features" in model.get_params(deep=False)
        self.coder_ = TableCoder(self.categorical_features, 255 if is_native else 2**31)
        coded = self.coder_.fit_transform(X)
        is_label, is_mixed = self.coder_._n_levels > 0, self.coder_._features is not None
        imputes = not tags.input_tags.allow_nan and has_gaps(coded[:, ~is_label])
        self.changes_ = is_mixed or imputes
        if is_native:
            self.preprocessor_ = None
            if is_mixed:
                model.set_params(categorical_features=is_label)
                self.notes_.append(f"{self.display_name} was given text as its own categories.")
            return coded, coded
        is_supervised = tags.target_tags.required
        # Columns of plain numbers keep their units, except for a solver that takes gradient steps.
        scales = not _is_of_trees(model) and (
            is_mixed or (imputes and is_supervised and hasattr(model, "max_iter"))
        )
        # Even with no gap here, the test rows may have one.
        imputer = SimpleImputer(
            strategy="median" if imputes else "mean", add_indicator=is_supervised
        )
        steps = [imputer] * (not tags.input_tags.allow_nan) + [StandardScaler()] * scales
        encoder = OneHotEncoder(
            handle_unknown="ignore",
            min_frequency=MIN_FREQUENCY,
            max_categories=MAX_CATEGORIES,
            sparse_output=False,
        )
        numbers = make_pipeline(*steps) if steps else "passthrough"
        self.preprocessor_ = ColumnTransformer(
            [("numbers", numbers, self.coder_._is_used & ~is_label), ("labels", encoder, is_label)]
        ).set_output(transform="default")
        if is_mixed and getattr(model, "reg_param", None) == 0:
            model.set_params(reg_param=REG_PARAM)
            self.notes_.append(f"{self.display_name} got reg_param={REG_PARAM} for the indicators.")
        if self.changes_:
            used = ["SimpleImputer"] * imputes + ["OneHotEncoder"] * bool(is_label.any())
            used += ["StandardScaler"] * scales
            self.notes_.append(
                f"{self.display_name} cannot take these columns, so they were preprocessed for it: "
                f"{', '.join(used) or 'read as numbers'}."
            )
        return coded, self.preprocessor_.fit_transform(coded)

    def _code(self, X: Any) -> Floats:
        with trusting_labels():  # misspelt labels are our estimator's to refuse
            return self.coder_.transform(X)

    def _prepare(self, X: Any) -> Any:
        if self.coder_ is None:
            return X
        coded = self._code(X)
        takes_gaps = get_tags(self.estimator_).input_tags.allow_nan
        if not self.changes_ and (takes_gaps or not has_gaps(coded)):
            return X
        return coded if self.preprocessor_ is None else self.preprocessor_.transform(coded)

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(self.estimator)
        tags.input_tags.allow_nan |= self.raw
        return tags


def needs_scaled_target(model: Any) -> bool:
    """Say whether a counterpart starts from values that suit only a target of about unit size."""
    return isinstance(flatten(model)[-1], MLPRegressor | BayesianRidge)


def _is_of_trees(model: Any) -> bool:
    member = getattr(model, "estimator", None)
    return isinstance(model, BaseEnsemble) and isinstance(member, BaseDecisionTree | None)


def rows_by_weight(weight: Floats) -> tuple[Indices, str]:
    """Return rows that stand for the weighted ones, and words for how they were chosen."""
    counts, how = weight, "repeated by their weights"
    if (weight % 1).any() or weight.sum() > MAX_GROWTH * len(weight):
        # Systematic resampling: each count is within one of its due.
        due = np.cumsum(weight / weight[weight > 0].mean())
        counts, how = np.diff(np.floor(due + 0.5), prepend=0), "resampled by their weights"
    return np.repeat(np.arange(len(weight)), counts.astype(np.intp)), how


def notes_of(model: Any) -> Iterator[str]:
    """Yield what the fitted baselines at any depth of a model did in order to take the data."""
    if hasattr(type(model), "display_name"):
        yield from getattr(model, "notes_", ())
    if isinstance(model, BaseEstimator | list | tuple):
        for part in vars(model).values() if isinstance(model, BaseEstimator) else model:
            yield from notes_of(part)
