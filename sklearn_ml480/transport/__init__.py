"""Optimal transport: a map between samples, distances, assignments and matchings."""

import lazy_loader

# POT imports torch, so only the names that need it may load it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
