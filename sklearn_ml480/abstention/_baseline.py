"""The baselines that ``compare`` sets beside an ``AbstainingClassifier``."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .._base.types import Array
from .._data.labels import class_positions
from ._chow import Decisions
from ._decisions import check_cost_matrix, mean_cost
from ._wrapped import unrouted_arguments


class _Baseline(ClassifierMixin, BaseEstimator, ABC):
    """Takes what ``AbstainingClassifier.fit`` takes, and hands it on in the same way."""

    __metadata_request__fit = {"groups": True}

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        model = self._model(X)
        arguments = unrouted_arguments(model, sample_weight, groups)
        with config_context(enable_metadata_routing=False):
            self.estimator_ = model.fit(X, y, **arguments, **params)
        return self

    @abstractmethod
    def _model(self, X: Any) -> Any:
        """Return the unfitted classifier for this X."""

    @property
    def classes_(self) -> Array:
        return self.estimator_.classes_

    def predict(self, X: Any) -> Array:
        return self.estimator_.predict(X)

    def predict_proba(self, X: Any) -> Array:
        return self.estimator_.predict_proba(X)


class DefaultClassifier(_Baseline):
    """scikit-learn's form of the default model, which centres X only if it is dense."""

    display_name = "StandardScaler + LogisticRegression"

    def _model(self, X: Any) -> Any:
        scaler = StandardScaler(with_mean=not sparse.issparse(X))
        return make_pipeline(scaler, LogisticRegression(max_iter=1000))


class AlwaysAnswers(_Baseline):
    """A classifier that never abstains. It scores a coverage of 1, or 1 minus its mean cost."""

    def __init__(self, estimator: Any, cost_matrix: ArrayLike | None = None) -> None:
        self.estimator = estimator
        self.cost_matrix = cost_matrix

    @property
    def display_name(self) -> str:
        name = getattr(self.estimator, "display_name", type(self.estimator).__name__)
        return f"{name}, never abstaining"

    def _model(self, X: Any) -> Any:
        return clone(self.estimator)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        best = class_positions(self.classes_, self.predict(X))
        if self.cost_matrix is None:
            return 1.0
        answers = Decisions(best, np.zeros(len(best)), np.zeros(len(best), dtype=bool))
        prices = check_cost_matrix(self.cost_matrix, self.classes_)
        return 1 - mean_cost(answers, self.classes_, y, sample_weight, 0.0, prices)
