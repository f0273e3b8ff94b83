"""Models that draw new rows like those of a table."""

from ._energy import EnergyDensity
from ._gan import GANSampler
from ._potential_gan import PotentialGAN
from ._vae import VAE
from ._wgan import WGANSampler

__all__ = ["VAE", "EnergyDensity", "GANSampler", "PotentialGAN", "WGANSampler"]
