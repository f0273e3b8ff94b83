"""Causal graphs: models on them, discovering and checking them, and estimating effects."""

from ._backdoor import BackdoorEffect
from ._bayesian_network import BayesianNetwork
from ._check import check_causal_model
from ._graphs import adjustment_set, d_separated, equivalence_class, markov_equivalent, moralize
from ._pc import PC
from ._structural_model import StructuralCausalModel

__all__ = [
    "PC",
    "BackdoorEffect",
    "BayesianNetwork",
    "StructuralCausalModel",
    "adjustment_set",
    "check_causal_model",
    "d_separated",
    "equivalence_class",
    "markov_equivalent",
    "moralize",
]
