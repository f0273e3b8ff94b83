"""Ensembles: boosting as Hedge played over the training rows."""

# Not for users: the explainers and the ONNX export read fitted trees through these.
from ._tree_sum import NotTrees as NotTrees
from ._tree_sum import TreeSum as TreeSum
from ._tree_sum import is_tree_sum as is_tree_sum
from ._tree_sum import tree_sum as tree_sum
from .adaboost._classifier import AdaBoostHedge
from .adaboost._regressor import AdaBoostRegressor
from .bagging._bagging import BaggingClassifier, BaggingRegressor
from .bagging._forest import RandomForestClassifier, RandomForestRegressor
from .gradient._classifiers import GradBoostClassifier, LogitBoost
from .gradient._rankboost import RankBoost
from .gradient._regressors import GradBoostRegressor, L2Boost
from .hedge._classifier import HedgeClassifier
from .hedge._hedge import Hedge

__all__ = [
    "AdaBoostHedge",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "GradBoostClassifier",
    "GradBoostRegressor",
    "Hedge",
    "HedgeClassifier",
    "L2Boost",
    "LogitBoost",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RankBoost",
]
