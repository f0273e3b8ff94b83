"""Linear models that minimise a penalised empirical risk."""

from ._classifier import LinearClassifier
from ._regressor import LinearRegressor

__all__ = ["LinearClassifier", "LinearRegressor"]
