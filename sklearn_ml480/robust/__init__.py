"""Attacks and certificates for testing a model, and estimators that hold up under them."""

import lazy_loader

# The stub beside this file lists the names. Only those that need torch import it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
