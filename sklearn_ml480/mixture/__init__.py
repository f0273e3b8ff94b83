"""Mixture models."""

from ._gmm import GMMEM

__all__ = ["GMMEM"]
