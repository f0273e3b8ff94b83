"""Scores and scorers."""

from ._anomaly import anomaly_auc_scorer
from ._two_sample import energy_distance, two_sample_auc

__all__ = ["anomaly_auc_scorer", "energy_distance", "two_sample_auc"]
