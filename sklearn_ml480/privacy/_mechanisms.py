"""The Laplace and Gaussian mechanisms, on integers. Their privacy costs add up over releases."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from random import Random
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri

from .._base.types import Array, Floats
from ._samplers import discrete_gaussian, discrete_laplace

# Totals are fixed-point integers, in which GRID stands for 1. Floating-point noise would leave
# gaps in the possible outputs, and the gaps would depend on the data.
GRID = 2**40
# With this much more variance, in squared steps of the grid, a discrete Gaussian is a randomly
# rounded continuous one, to within a factor of 1 + 1e-500 in every probability.
ROUNDING_VARIANCE = 64


class Mechanism(ABC):
    """Adds noise to a vector of totals, at a fixed privacy ``cost``.

    ``sensitivity`` bounds the change that one replaced row makes to the vector, both in L1 norm
    and in squared L2 norm. On the grid, these are ``sensitivity`` times GRID and GRID**2.
    """

    name: str
    variance: int  # in units of the squared scale

    def __init__(self, cost: Fraction) -> None:
        self.cost = cost

    def share(self, fraction: Fraction) -> Self:
        """Return the same mechanism at a fraction of the cost."""
        return type(self)(self.cost * fraction)

    def __add__(self, other: Self) -> Self:
        """Return the same mechanism at the sum of the two costs."""
        return type(self)(self.cost + other.cost)

    def release(self, totals: Array, sensitivity: int, rng: Random) -> Floats:
        """Return the totals plus noise, divided by GRID. The noise is added before any rounding."""
        noisy = [(int(total) + self.draw(sensitivity, rng)) / GRID for total in totals.flat]
        return np.reshape(noisy, totals.shape)

    @abstractmethod
    def draw(self, sensitivity: int, rng: Random) -> int:
        """Return one draw, on the grid."""

    @abstractmethod
    def scale(self, sensitivity: int) -> float:
        """Return the Laplace scale or the Gaussian standard deviation, divided by GRID."""

    @abstractmethod
    def pure_epsilon(self) -> Fraction:
        """Return the epsilon of a purely private step that this cost pays for."""

    @staticmethod
    @abstractmethod
    def half_width(level: float) -> float:
        """Return the radius that holds ``level`` of the noise, in units of its scale."""


class Laplace(Mechanism):
    """Discrete Laplace noise of scale sensitivity / epsilon. The cost is epsilon."""

    name, variance = "laplace", 2

    def draw(self, sensitivity: int, rng: Random) -> int:
        return discrete_laplace(sensitivity * GRID / self.cost, rng)

    def scale(self, sensitivity: int) -> float:
        return float(sensitivity / self.cost)

    def pure_epsilon(self) -> Fraction:
        return self.cost

    @staticmethod
    def half_width(level: float) -> float:
        return -math.log1p(-level)


class Gaussian(Mechanism):
    """Discrete Gaussian noise of variance sensitivity / (2 rho). The cost is the rho of zCDP.

    zCDP is zero-concentrated differential privacy, under which the rhos of several steps add.
    """

    name, variance = "gaussian", 1

    def draw(self, sensitivity: int, rng: Random) -> int:
        return discrete_gaussian(sensitivity * GRID**2 / (2 * self.cost), rng)

    def scale(self, sensitivity: int) -> float:
        return math.sqrt(sensitivity / (2 * self.cost))

    def pure_epsilon(self) -> Fraction:
        # An epsilon-private step costs rho = epsilon^2 / 2. The root is rounded down.
        return Fraction(math.isqrt(math.floor(2 * self.cost * 4**100)), 2**100)

    @staticmethod
    def half_width(level: float) -> float:
        return float(-ndtri((1 - level) / 2))


class GaussianDP(Gaussian):
    """The same noise, with variance sensitivity / mu^2. The cost is mu^2, which adds up.

    This is Gaussian differential privacy (GDP). For a fit that is made of Gaussian releases it is
    tight, where zCDP loses about 7% in noise.
    """

    def draw(self, sensitivity: int, rng: Random) -> int:
        # Rounded up to an integer, which is also quicker to draw with.
        variance = math.ceil(sensitivity * GRID**2 / self.cost) + ROUNDING_VARIANCE
        return discrete_gaussian(Fraction(variance), rng)

    def scale(self, sensitivity: int) -> float:
        return math.sqrt(sensitivity / self.cost)

    def pure_epsilon(self) -> Fraction:
        # An epsilon-private step costs at most mu^2 = epsilon^2 pi / 2, and 7 / 11 < 2 / pi.
        return Fraction(math.isqrt(math.floor(self.cost * 7 / 11 * 4**100)), 2**100)


MECHANISMS: dict[str, type[Mechanism]] = {"laplace": Laplace, "gaussian": Gaussian}


def calibrate_zcdp(epsilon: Fraction, delta: Fraction) -> Mechanism:
    """Return the mechanism whose whole cost gives (epsilon, delta)-privacy."""
    return Gaussian(largest_rho(float(epsilon), float(delta))) if delta else Laplace(epsilon)


def largest_rho(epsilon: float, delta: float) -> Fraction:
    """Return a rho, close to the largest, whose privacy implies (epsilon, delta)-privacy.

    At every Renyi order a > 1, rho-zCDP implies (epsilon, delta)-privacy for
    epsilon = a rho + (log(1 / delta) - log(a)) / (a - 1) + log(1 - 1 / a),
    so a coarse search over orders can cost a little accuracy but never privacy.
    """
    excess = np.logspace(-8, 18, 2601)  # a - 1
    overhead = (-math.log(delta) - np.log1p(excess)) / excess - np.log1p(1 / excess)
    rho = np.max((epsilon - overhead) / (1 + excess))
    return Fraction(rho * (1 - 1e-9))  # the margin covers rounding


def calibrate_gdp(epsilon: Fraction, delta: Fraction) -> Mechanism:
    """Return the mechanism whose whole cost gives (epsilon, delta)-privacy."""
    if not delta:
        return Laplace(epsilon)
    return GaussianDP(Fraction(largest_mu(float(epsilon), float(delta))) ** 2)


def largest_mu(epsilon: float, delta: float) -> float:
    """Return a mu, close to the largest, for which mu-GDP implies (epsilon, delta)-privacy.

    That is so if Phi(mu / 2 - epsilon / mu) - exp(epsilon) Phi(-mu / 2 - epsilon / mu) <= delta.
    """

    def is_private(mu: float) -> bool:
        first = log_ndtr(mu / 2 - epsilon / mu)
        second = log_ndtr(-mu / 2 - epsilon / mu)
        # The terms nearly cancel at extreme epsilons, so their ratio is lowered by its rounding.
        log_ratio = epsilon + second - first - 1e-14 * (1 + epsilon - second)
        return bool(first + math.log(-math.expm1(log_ratio)) <= math.log(delta))

    low, high = 1e-20, 1e20
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_private(middle) else (low, middle)
    return low * (1 - 1e-9)  # the margin covers rounding
