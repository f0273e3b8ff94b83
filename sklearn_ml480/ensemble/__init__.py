"""Ensembles: boosting as Hedge played over the training rows."""

from ._adaboost import AdaBoostHedge

__all__ = ["AdaBoostHedge"]
