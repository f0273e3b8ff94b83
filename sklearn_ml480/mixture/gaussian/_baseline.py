"""scikit-learn's mixture, with the methods that it needs to stand in for GMMEM."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.mixture import GaussianMixture

from ..._base.seeds import Seed
from ..._base.types import Floats, Indices
from ._selection import lowest_bic


class GaussianMixtureBaseline(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator
):
    """``GaussianMixture`` with ``transform``, and with the same search for a component count."""

    display_name = "GaussianMixture"

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        max_components: int = 30,
        n_init: int = 1,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.max_components = max_components
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        def fit_count(k: int | str) -> GaussianMixture:
            return GaussianMixture(
                k,
                covariance_type=self.covariance_type,
                n_init=self.n_init,
                random_state=self.random_state,
            ).fit(X)

        if self.n_components == "auto":
            most = min(self.max_components, len(X))
            self.mixture_, _ = lowest_bic(fit_count, lambda model: model.bic(X), most)
        else:
            self.mixture_ = fit_count(self.n_components)
        self._n_features_out = self.mixture_.n_components
        return self

    def predict(self, X: ArrayLike) -> Indices:
        return self.mixture_.predict(X)

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self.mixture_.predict_proba(X)

    def transform(self, X: ArrayLike) -> Floats:
        return self.mixture_.predict_proba(X)

    def score_samples(self, X: ArrayLike) -> Floats:
        return self.mixture_.score_samples(X)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        weight = None if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(self.score_samples(X), weights=weight))
