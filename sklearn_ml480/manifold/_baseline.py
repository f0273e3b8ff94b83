"""The counterpart that ``compare`` puts beside LLE."""

from typing import Any

import numpy as np
from sklearn.manifold import LocallyLinearEmbedding

from ._trustworthiness import trustworthiness_among


class ScoredLocallyLinearEmbedding(LocallyLinearEmbedding):
    """scikit-learn's estimator, which has no score, with ours."""

    display_name = "LocallyLinearEmbedding"

    def score(self, X: Any, y: Any = None) -> float:
        return trustworthiness_among(np.asarray(X, dtype=float), np.asarray(self.transform(X)))
