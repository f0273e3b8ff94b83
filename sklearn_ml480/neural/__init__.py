"""Neural networks for tables."""

from ._classifier import MLPClassifier
from ._cnn import CNNClassifier
from ._regressor import MLPRegressor

__all__ = ["CNNClassifier", "MLPClassifier", "MLPRegressor"]
