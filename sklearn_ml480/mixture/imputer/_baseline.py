"""scikit-learn's iterative imputer, with GMMImputer's score."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer

from ..._base.seeds import Seed
from ..._base.types import Floats
from ..._data.statistics import equal_up_to_rounding
from .._columns import MixedTableReader
from ._imputation import hidden_cell_errors, label_deviation


class IterativeImputerBaseline(OneToOneFeatureMixin, TransformerMixin, MixedTableReader):
    """``IterativeImputer`` for numbers and the commonest label for categories, with our score."""

    display_name = "IterativeImputer"

    def __init__(
        self, *, categorical_features: Any = "from_dtype", random_state: Seed = None
    ) -> None:
        self.categorical_features = categorical_features
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        self._cache = {}
        X = self._read_table(X, dtype=np.float64)
        is_label = self._n_levels > 0
        numbers = IterativeImputer(random_state=self.random_state)
        labels = SimpleImputer(strategy="most_frequent")
        self.imputers_ = [
            (imputer.set_output(transform="default").fit(X[:, columns]), columns)
            for imputer, columns in [(numbers, ~is_label), (labels, is_label)]
            if columns.any()
        ]
        low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
        scale = np.where(equal_up_to_rounding(low, high), 0, np.nanstd(X - low, axis=0))
        scale[is_label] = [label_deviation(codes) for codes in X.T[is_label]]
        self.scale_ = np.where(self._is_used, scale, np.nan)
        self.notes_ = [f"{self.display_name} takes no labels, so gaps in them got the commonest."]
        self.notes_ *= bool(is_label.any())
        return self

    def transform(self, X: Any) -> Any:
        return self._fill_table(X, self._impute(self._read_query(X, dtype=np.float64)))

    def score(self, X: Any, y: None = None) -> float:
        checked = self._read_query(X, dtype=np.float64)
        errors = hidden_cell_errors(self._impute, checked, self.scale_, self.is_categorical_)
        return -float(errors.sum())

    def _impute(self, X: Floats) -> Floats:
        completed = np.empty(X.shape)
        for imputer, columns in self.imputers_:
            completed[:, columns] = imputer.transform(X[:, columns])
        return completed
