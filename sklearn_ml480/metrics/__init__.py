"""Scores, scorers, and measures of how far apart distributions are."""

from ._anomaly import anomaly_auc_scorer
from ._information import (
    conditional_entropy,
    cross_entropy,
    entropy,
    f_divergence,
    mutual_information,
)
from ._mmd import mmd
from ._two_sample import energy_distance, two_sample_auc

__all__ = [
    "anomaly_auc_scorer",
    "conditional_entropy",
    "cross_entropy",
    "energy_distance",
    "entropy",
    "f_divergence",
    "mmd",
    "mutual_information",
    "two_sample_auc",
]
