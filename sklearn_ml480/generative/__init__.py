"""Models that draw new rows like those of a table."""

from ._wgan import WGANSampler

__all__ = ["WGANSampler"]
