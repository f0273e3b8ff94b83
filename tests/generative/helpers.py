"""Data and a small sampler that several test files use."""

import numpy as np

from sklearn_ml480 import WGANSampler


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def quick_wgan(**options):
    return WGANSampler((16,), **{"max_iter": 3, "random_state": 0, **options})
