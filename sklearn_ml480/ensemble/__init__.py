"""Ensembles: boosting as Hedge played over the training rows."""

from ._adaboost import AdaBoostHedge
from ._adaboost_regressor import AdaBoostRegressor
from ._bagging import BaggingClassifier, BaggingRegressor
from ._boost_classifiers import GradBoostClassifier, LogitBoost
from ._boost_regressors import GradBoostRegressor, L2Boost
from ._forest import RandomForestClassifier, RandomForestRegressor
from ._hedge import Hedge
from ._hedge_classifier import HedgeClassifier
from ._rankboost import RankBoost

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
