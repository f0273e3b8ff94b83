"""Explanations: which columns, training rows and hidden units a model's answers come from."""

import lazy_loader

# Only the tools that differentiate a network load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
