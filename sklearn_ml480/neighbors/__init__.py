"""Exact nearest-neighbour classification and regression."""

from ._classifier import KNN
from ._regressor import KNNRegressor

__all__ = ["KNN", "KNNRegressor"]
