"""Gaussian components: their densities, moments and conditionals on one chunk of rows."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from .._base.types import Floats, Indices
from .._kernels.gaussian.covariances import floor_and_factorise, precision_factor, variances_of
from .._kernels.gaussian.patterns import LOG_2_PI, PatternKernels
from .._kernels.gaussian.tiles import (
    Moments,
    diagonal_log_joint,
    diagonal_moments,
    full_log_joint,
    full_moments,
    to_panels,
)
from .._kernels.simd.lanes import WIDTH, aligned
from ._rows import Chunk


class Gaussians(ABC):
    """Weighted Gaussian components. Each precision is ``U U'``, with U in ``factors``."""

    def __init__(
        self, weights: Floats, means: Floats, covariances: Floats, factors: Floats
    ) -> None:
        self.weights = weights
        self.means = np.ascontiguousarray(means)
        self.covariances = covariances
        self.factors = factors
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(weights)
        self.log_factors = np.log(variances_of(factors), order="C")
        # Each component's log-density at its own mean.
        self.log_peaks = np.add.reduce(self.log_factors, axis=1) - means.shape[1] * LOG_2_PI / 2

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached arrays are laid out for this CPU's vectors, and a worker's may be wider.
        return type(self), (self.weights, self.means, self.covariances, self.factors)

    @property
    def min_chunk_rows(self) -> int:
        """The chunk size at which the E-step costs more than adding up its statistics."""
        return 4 * self.covariances[0].size // max(self.means.shape[1], 1)

    @property
    def numeric(self) -> "Gaussians":
        """The components over the numeric columns, which here are all the columns."""
        return self

    @property
    def gaussians(self) -> "Gaussians":
        """Gaussians with the components' centres and shapes."""
        return self

    def with_numeric(self, numeric: Any) -> Any:
        """Return the mixture with other weights and components over the numeric columns."""
        return numeric

    def noise(self, components: Indices, rng: np.random.Generator) -> Floats:
        """Return a draw from each of the listed components, less its mean."""
        noise = rng.standard_normal((len(components), self.means.shape[1]))
        for c in range(len(self.means)):
            noise[components == c] = self.unwhiten(c, noise[components == c])
        return noise

    @abstractmethod
    def log_joint(self, chunk: Chunk) -> Floats:
        """Return log(weight x density of the observed cells), as (n_tiles, k, WIDTH)."""

    @abstractmethod
    def moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        """Return the expected count, first and second moments about the centres."""

    @abstractmethod
    def expected_cells(self, chunk: Chunk, resp: Floats) -> Floats:
        """Return an (n, d) array that holds the conditional mean wherever a cell is missing."""

    @abstractmethod
    def conditional(self, row: Floats) -> tuple[Floats, Floats]:
        """Return the means and covariances of a row's missing cells given its other cells."""

    @abstractmethod
    def unwhiten(self, component: int, noise: Floats) -> Floats:
        """Return standard normal rows mapped to a component's covariance."""

    @staticmethod
    @abstractmethod
    def raise_to_floor(covariances: Floats, min_variances: Floats) -> tuple[Floats, Floats]:
        """Return covariances raised to at least ``diag(min_variances)``, and their factors."""

    @staticmethod
    @abstractmethod
    def factorise(covariances: Floats) -> Floats:
        """Return the factors U of the precisions."""

    @staticmethod
    @abstractmethod
    def invert(matrices: Floats) -> Floats:
        """Return the inverses of symmetric positive-definite matrices, or raise LinAlgError."""

    @staticmethod
    @abstractmethod
    def precisions(factors: Floats) -> Floats:
        """Return the precisions ``U U'``."""

    @staticmethod
    @abstractmethod
    def from_variances(variances: Floats) -> Floats:
        """Return the covariances of independent columns."""


class DiagonalGaussians(Gaussians):
    """Components with independent columns: covariances and factors are (k, d)."""

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        return np.array(self.factors, order="C"), LOG_2_PI - 2 * self.log_factors

    def log_joint(self, chunk: Chunk) -> Floats:
        joint = aligned(len(chunk.tiles), len(self.means), WIDTH)
        diagonal_log_joint(chunk.tiles, self.means, *self._scales, self.log_weights, joint)
        return joint

    def moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        offsets = self.means - centres
        squares = np.add(self.covariances, offsets**2, order="C")
        sums = np.zeros(len(centres)), np.zeros(centres.shape), np.zeros(centres.shape)
        diagonal_moments(chunk.tiles, resp, centres, offsets, squares, *sums)
        return sums

    def expected_cells(self, chunk: Chunk, resp: Floats) -> Floats:
        return chunk.by_row(resp) @ self.means

    def conditional(self, row: Floats) -> tuple[Floats, Floats]:
        return self.means[:, np.isnan(row)], self.covariances[:, np.isnan(row)]

    def unwhiten(self, component: int, noise: Floats) -> Floats:
        return noise / self.factors[component]

    @staticmethod
    def raise_to_floor(covariances: Floats, min_variances: Floats) -> tuple[Floats, Floats]:
        covariances = np.maximum(covariances, min_variances)
        return covariances, covariances**-0.5

    @staticmethod
    def factorise(covariances: Floats) -> Floats:
        return covariances**-0.5

    @staticmethod
    def invert(matrices: Floats) -> Floats:
        if (matrices <= 0).any():
            raise np.linalg.LinAlgError("not positive")
        return 1 / matrices

    @staticmethod
    def precisions(factors: Floats) -> Floats:
        return factors**2

    @staticmethod
    def from_variances(variances: Floats) -> Floats:
        return variances


class FullGaussians(Gaussians):
    """Components with correlated columns: covariances and upper-triangular factors (k, d, d)."""

    @cached_property
    def _panels(self) -> Floats:
        return to_panels(self.factors)

    @cached_property
    def _patterns(self) -> PatternKernels:
        return PatternKernels(self.means, self.precisions(self.factors), self.factors)

    def log_joint(self, chunk: Chunk) -> Floats:
        constants = self.log_weights + self.log_peaks
        if chunk.incomplete:
            return self._patterns.log_joint(chunk.tiles, constants)
        k, d = self.means.shape
        joint = aligned(len(chunk.tiles), k, WIDTH)
        full_log_joint(chunk.tiles, self.means, self._panels, constants, aligned(d, WIDTH), joint)
        return joint

    def moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        if chunk.incomplete:
            return self._patterns.moments(chunk.tiles, resp, self.means - centres)
        return full_moments(chunk.tiles, resp, centres)

    def expected_cells(self, chunk: Chunk, resp: Floats) -> Floats:
        return self._patterns.expected_cells(chunk.tiles, resp, len(chunk.rows))

    def conditional(self, row: Floats) -> tuple[Floats, Floats]:
        free = np.isnan(row)
        precisions = self.precisions(self.factors)[:, free]
        covariances = self.invert(precisions[:, :, free])
        gradient = precisions[:, :, ~free] @ (row - self.means)[:, ~free, None]
        return self.means[:, free] - (covariances @ gradient)[:, :, 0], covariances

    def unwhiten(self, component: int, noise: Floats) -> Floats:
        return noise @ lapack.dtrtri(self.factors[component])[0]

    raise_to_floor = staticmethod(floor_and_factorise)

    @staticmethod
    def factorise(covariances: Floats) -> Floats:
        return np.array([precision_factor(covariance) for covariance in covariances])

    @staticmethod
    def invert(matrices: Floats) -> Floats:
        scale = np.sqrt(np.abs(variances_of(matrices)))
        asymmetry = np.abs(matrices - matrices.transpose(0, 2, 1))
        if (asymmetry > 1e-5 * scale[:, :, None] * scale[:, None, :]).any():
            raise np.linalg.LinAlgError("not symmetric")
        return FullGaussians.precisions(FullGaussians.factorise(matrices))

    @staticmethod
    def precisions(factors: Floats) -> Floats:
        return factors @ factors.transpose(0, 2, 1)

    @staticmethod
    def from_variances(variances: Floats) -> Floats:
        return variances[:, :, None] * np.eye(variances.shape[1])
