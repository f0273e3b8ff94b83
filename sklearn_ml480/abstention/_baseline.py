"""The wrapped classifier, scored as an abstaining one is."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from ._decisions import Decisions, class_positions, mean_cost


class AlwaysAnswers(ClassifierMixin, BaseEstimator):
    """A classifier whose score is its coverage of one, or one minus its mean price."""

    def __init__(self, estimator: Any, cost_matrix: ArrayLike | None = None) -> None:
        self.estimator = estimator
        self.cost_matrix = cost_matrix

    @property
    def display_name(self) -> str:
        return f"{type(self.estimator).__name__}, never abstaining"

    def fit(self, X: Any, y: ArrayLike, **params: Any) -> Self:
        self.estimator_ = clone(self.estimator).fit(X, y, **params)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        return self.estimator_.predict(X)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        return self.estimator_.predict_proba(X)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        best = class_positions(self.classes_, self.predict(X))
        if self.cost_matrix is None:
            return 1.0
        answers = Decisions(best, np.zeros(len(best)), np.zeros(len(best), dtype=bool))
        prices = np.asarray(self.cost_matrix, dtype=np.float64)
        return 1 - mean_cost(answers, self.classes_, y, sample_weight, 0.0, prices)
