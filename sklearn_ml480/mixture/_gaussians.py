"""A mixture's parameters, and what they say about one chunk of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from . import _pattern_kernels as patterns
from . import _tile_kernels as kernels
from ._lanes import WIDTH, Floats, aligned, padded
from ._pattern_kernels import LOG_2_PI
from ._rows import Chunk
from ._statistics import variances_of

Moments = tuple[Floats, Floats, Floats]

# Up to this many columns, visiting every row costs less than picking out a component's own.
NARROW = 6
# No direction keeps less than this share of a component's own variance: rounding would swamp it.
RESOLUTION = 1e-10


class Gaussians(ABC):
    """Weighted Gaussian components. Each precision is ``U U'``, with U in ``factors``."""

    def __init__(
        self, weights: Floats, means: Floats, covariances: Floats, factors: Floats
    ) -> None:
        self.weights = weights
        self.means = np.ascontiguousarray(means)
        self.covariances = covariances
        self.factors = factors
        self.log_weights = np.log(weights, out=np.full(len(weights), -np.inf), where=weights > 0)

    @cached_property
    def log_peaks(self) -> Floats:
        """Each component's log-density at its own mean."""
        return (np.log(variances_of(self.factors)) - LOG_2_PI / 2).sum(axis=1)

    @property
    def least_chunk(self) -> int:
        """The rows needed for a chunk's work to outweigh handling its statistics."""
        return 4 * self.covariances[0].size // self.means.shape[1]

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
    def given(self, row: Floats) -> tuple[Floats, Floats]:
        """Return the means and covariances of a row's missing cells given its other cells."""

    @abstractmethod
    def colour(self, component: int, noise: Floats) -> Floats:
        """Return standard normal rows mapped to a component's covariance."""

    @staticmethod
    @abstractmethod
    def raise_to(covariances: Floats, least: Floats) -> Floats:
        """Return the likeliest covariances that are at least ``diag(least)`` in each direction."""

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
    def square(factors: Floats) -> Floats:
        """Return the precisions ``U U'``."""

    @staticmethod
    @abstractmethod
    def from_variances(variances: Floats) -> Floats:
        """Return the covariances of independent columns."""


class DiagonalGaussians(Gaussians):
    """Components with independent columns: covariances and factors are (k, d)."""

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        factors = np.array(self.factors, order="C")
        return factors, LOG_2_PI - 2 * np.log(factors)

    def log_joint(self, chunk: Chunk) -> Floats:
        joint = aligned(len(chunk.tiles), len(self.means), WIDTH)
        kernels.diagonal_log_joint(chunk.tiles, self.means, *self._scales, self.log_weights, joint)
        return joint

    def moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        offsets = self.means - centres
        squares = np.add(self.covariances, offsets**2, order="C")
        sums = np.zeros(len(centres)), np.zeros(centres.shape), np.zeros(centres.shape)
        kernels.diagonal_moments(chunk.tiles, resp, centres, offsets, squares, *sums)
        return sums

    def expected_cells(self, chunk: Chunk, resp: Floats) -> Floats:
        return chunk.by_row(resp) @ self.means

    def given(self, row: Floats) -> tuple[Floats, Floats]:
        return self.means[:, np.isnan(row)], self.covariances[:, np.isnan(row)]

    def colour(self, component: int, noise: Floats) -> Floats:
        return noise / self.factors[component]

    @staticmethod
    def raise_to(covariances: Floats, least: Floats) -> Floats:
        return np.maximum(covariances, least)

    @staticmethod
    def factorise(covariances: Floats) -> Floats:
        return 1 / np.sqrt(covariances)

    @staticmethod
    def invert(matrices: Floats) -> Floats:
        if (matrices <= 0).any():
            raise np.linalg.LinAlgError("not positive")
        return 1 / matrices

    @staticmethod
    def square(factors: Floats) -> Floats:
        return factors**2

    @staticmethod
    def from_variances(variances: Floats) -> Floats:
        return variances


class FullGaussians(Gaussians):
    """Components with correlated columns: covariances and upper-triangular factors (k, d, d)."""

    @cached_property
    def _panels(self) -> Floats:
        k, d = self.means.shape
        wide = np.zeros((k, d, padded(d, kernels.PANEL)))
        wide[:, :, :d] = self.factors
        return wide.reshape(k, d, -1, kernels.PANEL).transpose(0, 2, 1, 3).copy()

    @cached_property
    def _in_lanes(self) -> tuple[Floats, Floats, Floats]:
        arrays = self.means, self.square(self.factors), self.factors.transpose(0, 2, 1)
        means, precisions, factors = map(_components_to_lanes, arrays)
        return means, precisions, factors

    def _pattern_calls(self, chunk: Chunk) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield each group of components with the arguments that all pattern kernels take."""
        d = self.means.shape[1]
        means, precisions, _ = self._in_lanes
        scratch = np.zeros(d, np.uintp), aligned(d, d, WIDTH), aligned(3, d, WIDTH)
        for group in range(len(means)):
            yield group, (chunk.tiles, group * WIDTH, means[group], precisions[group], *scratch)

    def log_joint(self, chunk: Chunk) -> Floats:
        k, d = self.means.shape
        joint = aligned(len(chunk.tiles), k, WIDTH)
        constants = self.log_weights + self.log_peaks
        if chunk.incomplete:
            factors, constants = self._in_lanes[2], _components_to_lanes(constants)
            for group, arguments in self._pattern_calls(chunk):
                patterns.log_joint(*arguments, factors[group], constants[group], joint)
        else:
            scratch = aligned(d, WIDTH)
            kernels.full_log_joint(chunk.tiles, self.means, self._panels, constants, scratch, joint)
        return joint

    def moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        k, d = centres.shape
        if chunk.incomplete:
            count, first, lower = self._pattern_moments(chunk, resp, centres)
        elif d <= NARROW:
            count, first, lower = np.zeros(k), np.zeros((k, d)), np.zeros((k, d, d))
            kernels.narrow_moments(chunk.tiles, resp, centres, count, first, lower)
        else:
            count, first, lower = _wide_moments(chunk, resp, centres)
        second = np.empty((k, d, d))
        kernels.symmetrise(lower, second)
        return count, first, second

    def _pattern_moments(self, chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
        k, d = centres.shape
        offsets = _components_to_lanes(self.means - centres)
        first, second = aligned(*offsets.shape), aligned(len(offsets), d, d, WIDTH)
        first[:] = second[:] = 0
        for group, arguments in self._pattern_calls(chunk):
            patterns.moments(*arguments, resp, offsets[group], first[group], second[group])
        return resp.sum(axis=0).sum(axis=1), _from_lanes(first, k), _from_lanes(second, k)

    def expected_cells(self, chunk: Chunk, resp: Floats) -> Floats:
        cells = np.zeros((len(chunk.rows), self.means.shape[1]))
        for _, arguments in self._pattern_calls(chunk):
            patterns.expected_cells(*arguments, resp, cells)
        return cells

    def given(self, row: Floats) -> tuple[Floats, Floats]:
        free = np.isnan(row)
        precisions = self.square(self.factors)[:, free]
        covariances = self.invert(precisions[:, :, free])
        pull = precisions[:, :, ~free] @ (row - self.means)[:, ~free, None]
        return self.means[:, free] - (covariances @ pull)[:, :, 0], covariances

    def colour(self, component: int, noise: Floats) -> Floats:
        return noise @ lapack.dtrtri(self.factors[component])[0]

    @staticmethod
    def raise_to(covariances: Floats, least: Floats) -> Floats:
        # In units of the floor, this raises each eigenvalue to one.
        variances = variances_of(covariances)
        least = np.maximum(least, RESOLUTION * variances)
        raised, excess = covariances.copy(), covariances.copy()
        # A constant column is an eigenvector already, and mostly the only low one.
        constant = np.abs(variances) < RESOLUTION * least
        _diagonals(raised)[:] = np.where(constant, least, variances)
        _diagonals(excess)[:] = np.where(constant, least, variances - least)
        for c in range(len(raised)):
            if lapack.dpotrf(excess[c].T, clean=False, overwrite_a=True)[1]:
                unit = np.sqrt(least[c])
                values, vectors = np.linalg.eigh(raised[c] / unit / unit[:, None])
                low = values < 1
                lift = unit[:, None] * vectors[:, low] * np.sqrt(1 - values[low])
                raised[c] += lift @ lift.T
        return raised

    @staticmethod
    def factorise(covariances: Floats) -> Floats:
        factors = np.empty(covariances.shape)
        for c, covariance in enumerate(covariances):
            root, failed = lapack.dpotrf(covariance.T)
            if failed:
                raise np.linalg.LinAlgError("A covariance matrix is not positive definite.")
            factors[c] = lapack.dtrtri(root, overwrite_c=True)[0]
        return factors

    @staticmethod
    def invert(matrices: Floats) -> Floats:
        scale = np.sqrt(np.abs(variances_of(matrices)))
        asymmetry = np.abs(matrices - matrices.transpose(0, 2, 1))
        if (asymmetry > 1e-5 * scale[:, :, None] * scale[:, None, :]).any():
            raise np.linalg.LinAlgError("not symmetric")
        return FullGaussians.square(FullGaussians.factorise(matrices))

    @staticmethod
    def square(factors: Floats) -> Floats:
        return factors @ factors.transpose(0, 2, 1)

    @staticmethod
    def from_variances(variances: Floats) -> Floats:
        return variances[:, :, None] * np.eye(variances.shape[1])


def _wide_moments(chunk: Chunk, resp: Floats, centres: Floats) -> Moments:
    k, d = centres.shape
    width = padded(d)
    wide_centres = np.zeros((k, width))
    wide_centres[:, :d] = centres
    # The spare cache line keeps rows of a power-of-two length from sharing cache sets.
    scratch = aligned(3, kernels.GROUP_ROWS, width + 8 * (width >= 32))
    scratch[0, :, d:] = 0
    count, first, second = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width))
    kernels.wide_moments(chunk.tiles, resp, wide_centres, scratch, count, first, second)
    return count, first[:, :d], second


def _diagonals(matrices: Floats) -> Floats:
    """Return a writable view of the diagonals of contiguous matrices."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _components_to_lanes(array: NDArray[Any]) -> Floats:
    """Return (k, ...) as (groups, ..., WIDTH), the last component repeated to fill the lanes."""
    index = np.minimum(np.arange(padded(len(array))), len(array) - 1).reshape(-1, WIDTH)
    lanes = aligned(len(index), *array.shape[1:], WIDTH)
    lanes[:] = np.moveaxis(array[index], 1, -1)
    return lanes


def _from_lanes(lanes: Floats, k: int) -> Floats:
    return np.moveaxis(lanes, -1, 1).reshape(-1, *lanes.shape[1:-1])[:k].copy()
