"""Densities from normalising flows."""

from ._flow_density import FlowDensity
from ._novelty import FlowNoveltyDetector
from ._potential_flow import PotentialFlow

__all__ = ["FlowDensity", "FlowNoveltyDetector", "PotentialFlow"]
