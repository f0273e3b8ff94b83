"""Noisy histograms, and the classes' counts and shares that both classifiers start from."""

import math
from random import Random

import numpy as np

from .._base.types import Floats, Indices
from ._mechanisms import GRID, Mechanism
from ._totals import HISTOGRAM_SENSITIVITY


def private_histogram(codes: Indices, size: int, mechanism: Mechanism, rng: Random) -> Floats:
    """Return the noisy count of each code from 0 to ``size - 1``."""
    counts = np.bincount(codes, minlength=size).astype(object) * GRID
    return mechanism.release(counts, HISTOGRAM_SENSITIVITY, rng)


def noise_deviation(mechanism: Mechanism) -> float:
    """Return the standard deviation of the noise on each cell of a histogram."""
    return mechanism.scale(HISTOGRAM_SENSITIVITY) * math.sqrt(mechanism.variance)


def private_class_counts(y: Indices, n_classes: int, mechanism: Mechanism, rng: Random) -> Floats:
    """Return the noisy number of rows in each class, and at least 1."""
    counts = private_histogram(y, n_classes, mechanism, rng)
    # The row count is public, so the part of the noise that changes the total can go.
    return np.maximum(counts + (len(y) - counts.sum()) / n_classes, 1.0)


def shrunk_shares(counts: Floats, mechanism: Mechanism) -> Floats:
    """Return the classes' shares, shrunk towards equal as far as noise explains their spread."""
    excess = counts - counts.mean()
    noise_variance = (
        (len(counts) - 1) * mechanism.variance * mechanism.scale(HISTOGRAM_SENSITIVITY) ** 2
    )
    if sum_of_squares := np.sum(excess**2):
        excess *= sum_of_squares / (sum_of_squares + noise_variance)
    return (counts.mean() + excess) / counts.sum()
