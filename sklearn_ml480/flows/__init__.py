"""Densities from normalising flows."""

from ._flow_density import FlowDensity
from ._potential_flow import PotentialFlow

__all__ = ["FlowDensity", "PotentialFlow"]
