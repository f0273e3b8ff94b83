"""scikit-learn's estimators whose parameters differ between the releases that we support."""

from typing import Any

from sklearn.base import BaseEstimator


def logistic_regression(C: float, **options: Any) -> BaseEstimator:
    """Return ``LogisticRegression``. From 1.10 it takes ``alpha = 1 / C``, and warns of ``C``."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(**options)
    return model.set_params(**({"alpha": 1 / C} if "alpha" in model.get_params() else {"C": C}))
