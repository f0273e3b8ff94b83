"""Linear-Gaussian experts under a softmax gate, on standardised rows that end with the target.

An expert's M-step is a regression read off the moments that a Gaussian mixture of those rows
would take. The gate's is a Newton step, whose Hessian comes from the same moment kernels.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..._base.types import Array, Floats
from ..._kernels.gaussian.patterns import LOG_2_PI
from ..._kernels.gaussian.tiles import full_moments
from ..._kernels.jit import kernel
from ..._kernels.simd.lanes import WIDTH, aligned, load, splat, store
from .._em import EM, Run, SufficientStatistics, gaussian_m_step, responsibilities
from .._fitting import Fitter
from .._gaussians import Gaussians
from .._profile import SAMPLE_ROWS
from .._rows import ArrayRows, Chunk
from .._starts import Partition, find_start, fit_partition, selection_score

# Keeps a regression on collinear columns solvable where the noise, and so the ridge, vanishes.
MIN_RIDGE = 1e-12
# Newton steps that fit the gate to a start, and the limit on halvings in each line search.
FIRST_STEPS, HALVINGS = 3, 20
# EM iterations on the sample after which the two starts are compared.
TRIAL_ITERATIONS = 10


@kernel()
def _affine(tiles: Floats, maps: Floats, residuals: Floats, out: Floats) -> None:
    """Write ``maps @ [1, row] - (residuals @ [1, row])^2``."""
    for t in range(tiles.shape[0]):
        for c in range(len(maps)):
            linear, residual = splat(maps[c, 0]), splat(residuals[c, 0])
            for i in range(tiles.shape[1]):
                linear += load(tiles, (t, i)) * maps[c, i + 1]
                residual += load(tiles, (t, i)) * residuals[c, i + 1]
            store(out, (t, c), linear - residual * residual)


def _gate_softmax(gate: Floats, chunk: Chunk) -> tuple[Floats, Floats, float]:
    """Return a chunk's weighted gate probabilities, and its log-normalisers with their sum."""
    logits, maps = aligned(len(chunk.tiles), len(gate), WIDTH), _with_target(gate, 0.0)
    _affine(chunk.tiles, maps, np.zeros_like(maps), logits)
    return responsibilities(logits, chunk)


def _with_target(maps: Array, coefficient: float) -> Floats:
    """Return maps of [1, x] as maps of [1, x, y], with this coefficient for y."""
    return np.concatenate([maps, np.full((len(maps), 1), coefficient)], axis=1)


@dataclass
class Experts:
    """Rows of ``gate`` and ``coefs`` hold an intercept, then a slope for each feature."""

    gate: Floats
    coefs: Floats
    variances: Floats
    weights: Floats  # each expert's share of the rows
    means: Floats  # the mean of its rows, about which moments are taken

    def __post_init__(self) -> None:
        self.log_peaks = -(np.log(self.variances) + LOG_2_PI) / 2
        self.min_chunk_rows = 4 * self.means.shape[1]

    def log_joint(self, chunk: Chunk) -> Floats:
        """Return log(gate x the target's density), plus the gate's log-normaliser."""
        maps, joint = _with_target(self.gate, 0.0), aligned(len(chunk.tiles), len(self.gate), WIDTH)
        maps[:, 0] += self.log_peaks
        residuals = _with_target(self.coefs, -1.0) / np.sqrt(2 * self.variances)[:, None]
        _affine(chunk.tiles, maps, residuals, joint)
        return joint


@dataclass(frozen=True)
class ExpertsEM(EM):
    """Generalised EM on the log-likelihood less two quadratic penalties, all per unit of weight."""

    penalty: float
    gate_penalty: float

    def e_step(self, mixture: Experts, centres: Floats, chunk: Chunk) -> SufficientStatistics:
        resp, _, log_joint = responsibilities(mixture.log_joint(chunk), chunk)
        log_normaliser = _gate_softmax(mixture.gate, chunk)[2]
        objective = log_joint - log_normaliser - self._penalty(mixture) * chunk.weight.sum()
        return SufficientStatistics(centres, *full_moments(chunk.tiles, resp, centres), objective)

    def m_step(
        self, mixture: Experts, rows: Any, statistics: SufficientStatistics, may_restart: bool
    ) -> tuple[Experts, int]:
        _, means, covariances = gaussian_m_step(statistics)  # of [x, y], for each expert
        gate = self._newton_step(mixture.gate, rows, statistics.count, means)
        count, variances = statistics.count, mixture.variances
        return self._ridge_regressions(gate, variances, count, means, covariances), 0

    def _penalty(self, mixture: Experts) -> float:
        """Return the negative log-prior of the slopes and the gate."""
        slopes, gate = np.sum(mixture.coefs[:, 1:] ** 2), np.sum(mixture.gate**2)
        return float(self.penalty * slopes + self.gate_penalty * gate) / 2

    def from_gaussians(self, joint: Gaussians, rows: ArrayRows) -> Experts:
        """Return the experts and gate that fit a Gaussian mixture's division of the rows."""
        statistics = EM(self.kind, self.floor, self.tol, 1).expect(joint, rows, joint.means)
        _, means, covariances = gaussian_m_step(statistics)
        gate = np.zeros(joint.means.shape)
        for _ in range(FIRST_STEPS):
            gate = self._newton_step(gate, rows, statistics.count, means)
        variances = joint.covariances[:, -1, -1]
        return self._ridge_regressions(gate, variances, statistics.count, means, covariances)

    def _ridge_regressions(
        self, gate: Floats, variances: Floats, count: Floats, means: Floats, covariances: Floats
    ) -> Experts:
        """Fit each expert's slopes at its given noise variance, and then its noise variance."""
        ridge = np.maximum(self.penalty * variances / np.maximum(count, 1e-30), MIN_RIDGE)
        gram = covariances[:, :-1, :-1] + ridge[:, None, None] * np.eye(means.shape[1] - 1)
        slopes = np.linalg.solve(gram, covariances[:, :-1, -1:])[:, :, 0]
        residual = _with_target(-slopes, 1.0)
        variances = np.einsum("ci,cij,cj->c", residual, covariances, residual)
        coefs = np.column_stack([np.sum(residual * means, axis=1), slopes])
        variances = np.maximum(variances, self.floor.min_variances[-1])
        return Experts(gate, coefs, variances, count, means)

    def _newton_step(self, gate: Floats, rows: ArrayRows, count: Floats, means: Floats) -> Floats:
        """Take a Newton step of softmax regression on the responsibilities, halved until it gains.

        The responsibilities enter only through their sums with [1, x], so they are not kept.
        """
        if len(gate) == 1:
            return gate
        observed = count[:, None] * np.column_stack([np.ones(len(gate)), means[:, :-1]])

        def objective(gate: Floats, log_normaliser: float) -> float:
            return np.vdot(gate, observed - self.gate_penalty / 2 * gate) - log_normaliser

        log_normaliser, expected, hessian = _gate_derivatives(gate, rows)
        gradient = observed - expected - self.gate_penalty * gate
        hessian.flat[:: gate.size + 1] += self.gate_penalty + MIN_RIDGE * hessian.max()
        step = cho_solve(cho_factor(hessian), gradient.ravel()).reshape(gate.shape)
        before = objective(gate, log_normaliser)
        for halvings in range(HALVINGS):
            trial = gate + step / 2**halvings
            if objective(trial, _log_normaliser(trial, rows)) >= before - 1e-14:
                return trial
        return gate


def _log_normaliser(gate: Floats, rows: ArrayRows) -> float:
    return sum(rows.map(lambda chunk: _gate_softmax(gate, chunk)[2], _n_pairs(len(gate))))


def _n_pairs(k: int) -> int:
    """Return how many values the gate needs for each row, which sets the size of a chunk."""
    return k * (k + 1) // 2


def _gate_derivatives(gate: Floats, rows: ArrayRows) -> tuple[float, Floats, Floats]:
    """Return the mean log-normaliser, with its gradient and Hessian.

    The Hessian's block for experts a and b is minus the second moment of [1, x] under the weights
    g_a g_b, and each row of blocks sums to zero.
    """
    k, width = gate.shape
    a, b = np.triu_indices(k, 1)
    origin = np.zeros((len(a), width))

    def work(chunk: Chunk) -> tuple[Any, ...]:
        shares, _, log_normaliser = _gate_softmax(gate, chunk)
        gates = shares / np.maximum(chunk.weight[:, None], 1e-300)
        pairs = np.ascontiguousarray(shares[:, a] * gates[:, b])
        first = np.tensordot(shares, chunk.tiles[:, :-1], axes=([0, 2], [0, 2]))
        expected = np.column_stack([shares.sum(axis=(0, 2)), first])
        return log_normaliser, expected, *full_moments(chunk.tiles, pairs, origin)

    totals: Any = [0.0] * 5
    for parts in rows.map(work, _n_pairs(k)):
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    log_normaliser, expected, count, first, second = totals
    blocks = np.empty((len(a), width, width))
    blocks[:, 0, 0], blocks[:, 1:, 1:] = count, second[:, :-1, :-1]
    blocks[:, 0, 1:] = blocks[:, 1:, 0] = first[:, :-1]
    hessian = np.zeros((k, k, width, width))
    hessian[a, b] = hessian[b, a] = -blocks
    hessian[range(k), range(k)] = -hessian.sum(axis=1)
    return log_normaliser, expected, hessian.transpose(0, 2, 1, 3).reshape(gate.size, gate.size)


class ExpertsFitter(Fitter):
    """Starts from clusters of the rows, or from bands of the target, whichever proves likelier."""

    em: ExpertsEM

    def start(self, k: int) -> Experts:
        em, rows = self.em, self.profile.sample(SAMPLE_ROWS)
        gaussian = EM(em.kind, em.floor, 1e-3, em.max_iter)
        starts = [find_start(gaussian, self.profile, k, self.method, None, self.rng)]
        if k == 1:
            return em.from_gaussians(starts[0], rows)
        points = rows.X[rows.index]
        order = points[:, -1].argsort(kind="stable")
        middles = rows.share[order].cumsum() - rows.share[order] / 2
        bands = np.minimum(middles * k, k - 1).astype(np.intp)
        partition = Partition(points[order], rows.share[order], bands)
        starts.append(fit_partition(gaussian, partition, k, np.zeros(rows.n_columns), rows.n_jobs))
        trial = replace(em, max_iter=min(TRIAL_ITERATIONS, em.max_iter))
        runs = [trial.run(em.from_gaussians(start, rows), rows) for start in starts]
        return max(runs, key=self._selection_score).mixture

    def _run(self, k: int) -> Run:
        return self.em.run(self.start(k), self.profile.rows, report=self.report)

    def _selection_score(self, run: Run) -> float:
        rows = self.profile.rows
        return selection_score(self.em, run, rows, rows.total_weight, point_masses=None)
