"""Classifiers that may decline to answer, and the tools to judge them."""

from ._classifier import AbstainingClassifier
from ._display import ErrorRejectDisplay
from ._metrics import (
    abstains,
    class_risk,
    coverage_scorer,
    error_reject_curve,
    make_class_risk_scorer,
    selective_accuracy_scorer,
)
from ._surrogate import SurrogateAbstainingClassifier

__all__ = [
    "AbstainingClassifier",
    "ErrorRejectDisplay",
    "SurrogateAbstainingClassifier",
    "abstains",
    "class_risk",
    "coverage_scorer",
    "error_reject_curve",
    "make_class_risk_scorer",
    "selective_accuracy_scorer",
]
