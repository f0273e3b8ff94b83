"""Models that draw new rows like those of a table."""

from ._gan import GANSampler
from ._wgan import WGANSampler

__all__ = ["GANSampler", "WGANSampler"]
