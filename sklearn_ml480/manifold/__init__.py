"""Manifold learning."""

from ._lle import LLE

__all__ = ["LLE"]
