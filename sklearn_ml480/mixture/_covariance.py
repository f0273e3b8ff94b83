"""The constraints on covariances: the four types, the floor, and the limit on memory."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .._base.errors import refuse_oversized
from .._base.types import Floats
from .._kernels.simd.lanes import padded
from ._gaussians import DiagonalGaussians, FullGaussians, Gaussians

COVARIANCE_BYTES = 2**29
# The kernels for missing cells pad the components to whole vectors, of at most this many lanes.
MAX_LANES = 16


class Floor(NamedTuple):
    """``added`` goes on each variance; then no direction may fall below ``diag(min_variances)``."""

    added: float
    min_variances: Floats  # (d,)
    restarts: bool  # whether a component that shrinks to the floor is restarted
    automatic: bool = False  # whether reg_covar="auto" chose it, so that a fit may refine it
    shared: tuple[int, ...] = ()  # columns in which the components may not differ
    pooling: float = 0.0  # the weight of a prior that each covariance equals the pooled one


class CovarianceType(ABC):
    """How components share their covariances. This base shares nothing.

    The mathematics holds one covariance for each component; ``compact`` and ``expand`` convert
    to and from the shapes that users see.
    """

    family: type[Gaussians]
    # Whether a component can be longer in one direction than in another.
    is_anisotropic = True
    # How many of the last axes of the compact form run over the columns.
    n_column_axes = 2

    def estimate(self, weights: Floats, covariances: Floats, floor: Floor) -> tuple[Floats, Floats]:
        """Project unconstrained covariances on to this type and floor. Return their factors too."""
        if floor.added:
            covariances = covariances + self.identity(len(floor.min_variances)) * floor.added
        return self.family.raise_to_floor(covariances, floor.min_variances)

    def identity(self, d: int) -> Floats:
        """Return one identity covariance, with a leading axis of length one."""
        return self.family.from_variances(np.ones((1, d)))

    def build(self, weights: Floats, means: Floats, covariances: Floats) -> Gaussians:
        """Return the mixture with these parameters."""
        return self.family(weights, means, covariances, self.family.factorise(covariances))

    def compact(self, array: Floats) -> Floats:
        return array

    def expand(self, array: Floats, k: int, d: int) -> Floats:
        return array

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return the shape of the compact form."""

    def n_covariance_parameters(self, k: int, d: int) -> int:
        """Return the number of free parameters in the covariances."""
        return int(np.prod(self.shape(k, d)))

    def n_parameters(self, k: int, d: int) -> int:
        """Return the number of free parameters in the whole mixture."""
        return self.n_covariance_parameters(k, d) + k * d + k - 1

    def rows_needed(self, d: int) -> int:
        """Return the rows that one component needs for a covariance of full rank."""
        return 2


class Full(CovarianceType):
    family = FullGaussians

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    def n_covariance_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2

    def rows_needed(self, d: int) -> int:
        return d + 1


class Tied(CovarianceType):
    family = FullGaussians

    def estimate(self, weights: Floats, covariances: Floats, floor: Floor) -> tuple[Floats, Floats]:
        pooled = np.add.reduce(weights[:, None, None] * covariances, keepdims=True)
        covariance, factor = super().estimate(weights, pooled, floor)
        return covariance.repeat(len(weights), axis=0), factor.repeat(len(weights), axis=0)

    def compact(self, array: Floats) -> Floats:
        return array[0].copy()

    def expand(self, array: Floats, k: int, d: int) -> Floats:
        return np.broadcast_to(array, (k, d, d))

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return d, d

    def n_covariance_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2


class Diagonal(CovarianceType):
    family = DiagonalGaussians
    n_column_axes = 1

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d


class Spherical(CovarianceType):
    family = DiagonalGaussians
    is_anisotropic = False
    n_column_axes = 0

    def estimate(self, weights: Floats, covariances: Floats, floor: Floor) -> tuple[Floats, Floats]:
        variances = self.expand(covariances.mean(axis=1) + floor.added, *covariances.shape)
        return self.family.raise_to_floor(variances, floor.min_variances.min())

    def compact(self, array: Floats) -> Floats:
        return array[:, 0].copy()

    def expand(self, array: Floats, k: int, d: int) -> Floats:
        return array[:, None].repeat(d, axis=1)

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)


COVARIANCE_TYPES: dict[str, CovarianceType] = {
    "full": Full(),
    "tied": Tied(),
    "diag": Diagonal(),
    "spherical": Spherical(),
}


def check_size(kind: CovarianceType, k: int, d: int, incomplete: bool) -> None:
    """Refuse covariance matrices that would not fit in memory with their working copies."""
    if kind.family is FullGaussians:
        n_matrices = padded(k, MAX_LANES) if incomplete else k
        refuse_oversized(
            f"Covariance matrices of {d} columns for {k} components"
            + (", with missing values," if incomplete else ""),
            8 * n_matrices * d * d,
            COVARIANCE_BYTES,
            'Use covariance_type="diag", fewer components, or fewer columns (PCA).',
        )


def most_components(kind: CovarianceType, d: int) -> float:
    """Return the most components that ``check_size`` allows with missing cells."""
    if kind.family is not FullGaussians:
        return np.inf
    return COVARIANCE_BYTES // (8 * MAX_LANES * d * d) * MAX_LANES
