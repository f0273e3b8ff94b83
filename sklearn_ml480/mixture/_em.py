"""Expectation-maximisation: the E-step, the M-step, and the loop that all the mixtures share.

With row weights w, an iteration for Gaussian components is

    E-step   r_ik = pi_k N(x_i | mu_k, Sigma_k) / sum_j pi_j N(x_i | mu_j, Sigma_j)
             N_k = sum_i w_i r_ik
    M-step   pi_k = N_k / sum_j N_j
             mu_k = sum_i w_i r_ik x_i / N_k
             Sigma_k = sum_i w_i r_ik (x_i - mu_k)(x_i - mu_k)' / N_k

The E-step keeps only the sums, so it can run chunk by chunk, on threads or on a cluster.
``_kernels/gaussian/plain.py`` has the compiled parts of it in plain NumPy.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._base.types import Floats, Indices, Mask
from .._kernels.gaussian.covariances import largest_shift, variances_of
from .._kernels.gaussian.tiles import normalise
from .._kernels.simd.lanes import aligned
from ._covariance import CovarianceType, Floor
from ._gaussians import Gaussians
from ._rows import AnyRows, ArrayRows, Chunk

# Log-responsibilities below which the responsibility is taken to be zero.
NEGLIGIBLE = math.log(2**-53)  # in a fit: it is lost to rounding, and the kernels can skip the row
UNDERFLOW = -708.0  # in a query: the logarithm of the smallest normal float64
# A component with a smaller weight has lost all its rows.
EMPTY = 1e-14
# A covariance loses accuracy by the factor (mean - centre)^2 / variance. Beyond this factor the
# E-step is repeated about the new means.
MAX_SHIFT = 1e4


class Mixture(Protocol):
    """What the loop and the queries need of any kind of components."""

    weights: Floats
    means: Floats
    log_peaks: Floats  # each component's log-density at its mode

    @property
    def min_chunk_rows(self) -> int: ...

    def log_joint(self, chunk: Chunk) -> Floats: ...


@dataclass(frozen=True)
class SufficientStatistics:
    """Sums over rows x with weighted responsibilities r, taken about one centre per component.

    Centres near the means keep the covariances free of cancellation.
    """

    centres: Floats  # (k, d)
    count: Floats  # (k,): r
    first: Floats  # (k, d): r (x - centre)
    second: Floats  # (k, d, d): r (x - centre)(x - centre)', or its diagonal (k, d)
    log_likelihood: float = 0.0
    labels: Any = 0.0  # (k, n_labels): r z, for indicators z of any categorical columns
    extra: Any = 0.0  # any further sums that a variant of the mixture needs

    @classmethod
    def from_moments(
        cls, count: Floats, means: Floats, covariances: Floats
    ) -> "SufficientStatistics":
        """Return the statistics of rows that have these counts, means and covariances."""
        return cls(means, count, np.zeros_like(means), (covariances.T * count).T)

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        if self.centres is not other.centres and not np.array_equal(self.centres, other.centres):
            raise ValueError("Statistics add up only about the same centres.")
        return SufficientStatistics(
            self.centres,
            self.count + other.count,
            self.first + other.first,
            self.second + other.second,
            self.log_likelihood + other.log_likelihood,
            self.labels + other.labels,
            self.extra + other.extra,
        )

    def __mul__(self, factor: float) -> "SufficientStatistics":
        return SufficientStatistics(
            self.centres,
            self.count * factor,
            self.first * factor,
            self.second * factor,
            self.log_likelihood * factor,
            self.labels * factor,
            self.extra * factor,
        )


def gaussian_e_step(mixture: Gaussians, centres: Floats, chunk: Chunk) -> SufficientStatistics:
    """Return the expected sufficient statistics of a chunk of rows."""
    log_joint = mixture.log_joint(chunk)  # log pi_k + log N(x_i | mu_k, Sigma_k)
    resp, _, log_likelihood = responsibilities(log_joint, chunk)  # w_i r_ik
    count, first, second = mixture.moments(chunk, resp, centres)
    return SufficientStatistics(centres, count, first, second, log_likelihood)


def gaussian_m_step(statistics: SufficientStatistics) -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and covariances that maximise the expected log-likelihood."""
    count = np.maximum(statistics.count, 1e-300)[:, None]  # an empty component has zero moments
    weights = statistics.count / np.add.reduce(statistics.count)
    shift = statistics.first / count  # E[x - centre]
    means = statistics.centres + shift
    if statistics.second.ndim == 2:  # diagonal covariances
        return weights, means, statistics.second / count - shift * shift
    covariances = statistics.second / count[:, None]  # E[(x - centre)(x - centre)']
    covariances -= shift[:, :, None] * shift[:, None]
    return weights, means, covariances


def responsibilities(
    log_joint: Floats, chunk: Chunk, cutoff: float = NEGLIGIBLE
) -> tuple[Floats, Floats, float]:
    """Apply Bayes' rule: a softmax over components, which overwrites ``log_joint``.

    Return the responsibilities times the rows' weights, each row's log-density, and the chunk's
    log-likelihood.
    """
    log_density = np.empty(chunk.weight.shape)
    log_likelihood = normalise(log_joint, chunk.weight, cutoff, log_density)
    check_log_likelihood(log_likelihood)
    return log_joint, log_density, log_likelihood


def posterior(mixture: Mixture, chunk: Chunk) -> Floats:
    """Return the responsibilities for a query, in which even the tiniest are kept."""
    return responsibilities(mixture.log_joint(chunk), chunk, UNDERFLOW)[0]


def likeliest_components(mixture: Mixture, rows: ArrayRows) -> Indices:
    """Return the component with the largest responsibility for each row."""
    return rows.collect(
        lambda chunk: chunk.by_row(posterior(mixture, chunk)).argmax(axis=1),
        len(mixture.means),
        out=np.empty(len(rows), dtype=np.intp),
    )


def mean_log_likelihood(mixture: Mixture, rows: AnyRows, columns: Mask | None = None) -> float:
    """Return the log-likelihood per unit of weight, or that of some numeric columns alone."""

    def work(chunk: Chunk) -> float:
        if columns is not None:
            tiles = aligned(*chunk.tiles.shape)
            tiles[:] = np.where(columns[:, None], chunk.tiles, np.nan)
            chunk = chunk._replace(tiles=tiles, incomplete=True)
        return responsibilities(mixture.log_joint(chunk), chunk)[2]

    return rows.reduce(work, len(mixture.weights))


def check_log_likelihood(log_likelihood: float) -> None:
    """Refuse rows whose log-density has overflowed."""
    if not math.isfinite(log_likelihood):
        raise ValueError(
            "X has a row so far from every component that its log-density overflows float64. "
            "Look for placeholder values, and mark missing cells with NaN."
        )


class Run(NamedTuple):
    """The outcome of EM from one start."""

    mixture: Any  # of the same class as the start
    log_likelihoods: list[float]  # per unit of weight, before each iteration's M-step
    converged: bool
    n_restarts: int
    statistics: Any = None  # of the last E-step, if the run converged
    floor: Floor | None = None  # if it is not the one that the fit began with


@dataclass(frozen=True)
class EM:
    """EM for Gaussian components of one covariance type, above one floor.

    Other kinds of components keep the loop, and override ``e_step`` and ``m_step``.
    """

    kind: CovarianceType
    floor: Floor
    tol: float
    max_iter: int

    def run(
        self,
        mixture: Mixture,
        rows: AnyRows,
        previous: float = -math.inf,
        report: Callable[[float], object] = lambda _: None,
        to_beat: float = -math.inf,
    ) -> Run:
        """Alternate the steps until the log-likelihood changes by less than ``tol``.

        ``previous`` is the last log-likelihood of a run that this one continues.
        Give up sooner if the iterations left, at half the present gain, cannot reach ``to_beat``.
        """
        history: list[float] = []
        n_restarts = 0
        min_variances = self.floor.min_variances + self.floor.added
        for n_left in range(self.max_iter, 0, -1):  # counting this iteration
            statistics = self.expect(mixture, rows, centres=mixture.means)
            count, squares = statistics.count, variances_of(statistics.second)
            if largest_shift(count, statistics.first, squares, min_variances) > MAX_SHIFT:
                statistics = self.expect(mixture, rows, centres=gaussian_m_step(statistics)[1])
            # Restart at most k times: a point mass would make restarted components collapse again.
            may_restart = n_restarts < len(mixture.means)
            mixture, restarted = self.m_step(mixture, rows, statistics, may_restart)
            n_restarts += restarted

            history.append(statistics.log_likelihood)
            report(history[-1])
            change = abs(history[-1] - previous)
            if change < self.tol and not restarted:
                return Run(mixture, history, True, n_restarts, statistics)
            if history[-1] + change * n_left / 2 < to_beat:
                break
            previous = -math.inf if restarted else history[-1]
        return Run(mixture, history, False, n_restarts)

    def expect(self, mixture: Any, rows: AnyRows, centres: Floats) -> SufficientStatistics:
        """Return ``e_step`` summed over all chunks, per unit of weight."""
        e_step = functools.partial(self.e_step, mixture, centres)
        return rows.reduce(e_step, len(centres), mixture.min_chunk_rows)

    def e_step(self, mixture: Any, centres: Floats, chunk: Chunk) -> SufficientStatistics:
        """Return the statistics of one chunk."""
        return gaussian_e_step(mixture, centres, chunk)

    def m_step(
        self, mixture: Any, rows: AnyRows, statistics: SufficientStatistics, may_restart: bool
    ) -> tuple[Any, int]:
        """Return the next mixture, and the number of components that were restarted."""
        gaussians, n_restarted = self.constrain(*gaussian_m_step(statistics), may_restart)
        return self.components(gaussians, statistics), n_restarted

    def components(self, numeric: Any, statistics: SufficientStatistics) -> Any:
        """Return the components over the numbers, with whatever else the statistics estimate."""
        return numeric

    def constrain(
        self, weights: Floats, means: Floats, covariances: Floats, may_restart: bool = False
    ) -> tuple[Gaussians, int]:
        """Restart collapsed components, then impose the covariance type and the floor.

        Return the mixture and the number of restarts. An empty component is always restarted,
        and one that has shrunk to a point only if ``may_restart``.
        """
        if self.floor.pooling:
            shrinkage = self.floor.pooling / (weights + self.floor.pooling)
            pooled = np.tensordot(weights, covariances, axes=1)
            covariances = covariances + np.einsum("k,k...->k...", shrinkage, pooled - covariances)
        collapsed = weights < EMPTY
        if self.floor.restarts and may_restart:
            points = (variances_of(covariances) <= self.floor.min_variances).all(axis=1)
            if not (points | collapsed).all():
                collapsed |= points
        n_collapsed = np.count_nonzero(collapsed)
        if n_collapsed:
            _restart(collapsed, weights, means, covariances, self.floor.min_variances)
        if self.floor.shared:
            _share(list(self.floor.shared), weights, means, covariances)
        covariances, factors = self.kind.estimate(weights, covariances, self.floor)
        return self.kind.family(weights, means, covariances, factors), int(n_collapsed)

    def statistics_of(self, mixture: Any, count: Floats) -> SufficientStatistics:
        """Return the statistics from which the M-step would give these means and covariances."""
        added = self.floor.added * self.kind.identity(mixture.means.shape[1])
        return SufficientStatistics.from_moments(count, mixture.means, mixture.covariances - added)

    def on_sample(self, n_rows: int) -> Self:
        """Return the EM for a sample of this many rows, on which any prior counts for more."""
        return self

    def bic_penalty(self, mixture: Any, rows: AnyRows) -> float:
        """Return what BIC adds to minus twice the log-likelihood."""
        return self.n_parameters(*mixture.means.shape) * float(np.log(rows.total_weight))

    def n_parameters(self, k: int, d: int) -> int:
        """Return the number of free parameters in a mixture over d numeric columns."""
        return self.kind.n_parameters(k, d)

    def has_few_rows(self, weights: Floats, total_weight: float) -> Mask:
        """Return which components have under twice the rows that a covariance needs."""
        return weights * total_weight < 2 * self.kind.rows_needed(len(self.floor.min_variances))


def _share(columns: list[int], weights: Floats, means: Floats, covariances: Floats) -> None:
    """Give each of the columns one independent distribution in all the components, in place."""
    mean = weights @ means[:, columns]
    variance = weights @ (variances_of(covariances)[:, columns] + (means[:, columns] - mean) ** 2)
    means[:, columns] = mean
    if covariances.ndim == 3:
        covariances[:, columns] = covariances[:, :, columns] = 0
        covariances[:, columns, columns] = variance
    else:
        covariances[:, columns] = variance


def _restart(
    collapsed: Mask, weights: Floats, means: Floats, covariances: Floats, min_variances: Floats
) -> None:
    """Split the most spread-out component in two for each collapsed one, in place."""
    weights[collapsed] = 0
    weights /= weights.sum()
    for target in np.flatnonzero(collapsed):
        spread = np.maximum(variances_of(covariances), 0) / min_variances
        donor = np.argmax(weights * (1 + spread.sum(axis=1)))
        weights[target] = weights[donor] = weights[donor] / 2
        if not len(min_variances):
            continue
        column = spread[donor].argmax()
        # The halves of a normal, cut across this column, lie sqrt(2 / pi) deviations out.
        distance = math.sqrt(2 / math.pi / (max(spread[donor, column], 1) * min_variances[column]))
        if covariances.ndim == 3:
            step = distance * covariances[donor, column]
            covariances[donor] -= np.outer(step, step)
        else:
            step = distance * covariances[donor] * (np.arange(len(min_variances)) == column)
            covariances[donor] -= step**2
        covariances[target] = covariances[donor]
        means[target], means[donor] = means[donor] + step, means[donor] - step
