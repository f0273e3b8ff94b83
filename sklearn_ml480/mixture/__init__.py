"""Mixture models."""

from ._gmm import GMMEM
from ._imputer import GMMImputer
from ._mixture_of_experts import MixtureOfExperts
from ._student_mixture import StudentMixture

__all__ = ["GMMEM", "GMMImputer", "MixtureOfExperts", "StudentMixture"]
