"""Densities from normalising flows."""

from ._flow_density import FlowDensity

__all__ = ["FlowDensity"]
