"""Learning on graphs: classifiers of nodes and of whole graphs, and graph generators."""

import lazy_loader

# Loaded on demand, so that WeisfeilerLehman does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
