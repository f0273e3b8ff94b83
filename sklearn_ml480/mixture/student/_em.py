"""EM for t components: Gaussians whose precision each row scales by a gamma variable u.

With squared Mahalanobis distance D_ik and degrees of freedom v_k, the E-step adds
u_ik = (v_k + d) / (v_k + D_ik) to the responsibilities r_ik. The M-step is then the Gaussian one
with r u in place of r. For a row with gaps, d and D are those of its observed cells.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..._base.types import Floats, Indices
from ..._kernels.jit import kernel
from ..._kernels.simd.lanes import aligned, lane_sum, load, log, splat, store
from .._categoricals import Components, MixedComponents, MixedEM, label_counts
from .._covariance import COVARIANCE_TYPES
from .._em import EM, SufficientStatistics, gaussian_m_step, responsibilities
from .._gaussians import Gaussians
from .._rows import AnyRows, Chunk

# Learnt degrees of freedom stay between a Cauchy and, in effect, a Gaussian.
MIN_DOF, MAX_DOF, INITIAL_DOF = 1.0, 1000.0, 8.0
_DOF_GRID = np.geomspace(MAX_DOF, MIN_DOF, 512)


@kernel()
def _student_log_joint(
    joint: Floats, peaks: Floats, dof: Floats, d: float, constants: Floats, scaling: Floats
) -> None:
    """Turn Gaussian log joint densities into ``constant - (v + d) / 2 log(1 + D / v)``; write u."""
    for t in range(joint.shape[0]):
        for c in range(joint.shape[1]):
            base = 1.0 + (peaks[c] - load(joint, (t, c))) * (2 / dof[c])
            value = constants[c] - (dof[c] + d) / 2 * log(base)
            store(joint, (t, c), value + 0.0 * base)  # the last term propagates an overflow
            store(scaling, (t, c), (1 + d / dof[c]) / base)


@kernel()
def _scale_responsibilities(resp: Floats, scaling: Floats, sums: Floats) -> None:
    """Multiply r by the scaling u; write the sums of r and of r (u - log u - 1)."""
    for c in range(resp.shape[1]):
        mass = spread = splat(0.0)
        for t in range(resp.shape[0]):
            r, u = load(resp, (t, c)), load(scaling, (t, c))
            mass += r
            spread += r * (u - log(u) - 1.0)
            store(resp, (t, c), r * u)
        sums[0, c], sums[1, c] = lane_sum(mass), lane_sum(spread)


class StudentComponents:
    """Weighted t components. ``gaussians`` holds their centres and scale matrices."""

    def __init__(self, weights: Floats, shapes: Gaussians, dof: Floats) -> None:
        self.weights, self.gaussians, self.dof = weights, shapes, dof
        self.means, self.min_chunk_rows = shapes.means, shapes.min_chunk_rows
        # The t's normalising constant over the Gaussian's, for each number of observed columns.
        # The ratio of gamma functions has the form that stays accurate for large arguments.
        half, v = np.arange(1, self.means.shape[1] + 1) / 2, dof[:, None]
        log_ratios = gammaln(half) - betaln(v / 2, half) - half * np.log(v / 2)
        self._log_ratios = np.column_stack([np.zeros(len(dof)), log_ratios])
        self.log_peaks = shapes.log_peaks + self._log_ratios[:, -1]

    @property
    def numeric(self) -> "StudentComponents":
        """The components over the numeric columns, which here are all the columns."""
        return self

    def log_joint(self, chunk: Chunk) -> Floats:
        """Return log(weight x density), as (n_tiles, k, WIDTH)."""
        return self.log_joint_and_scaling(chunk)[0]

    def log_joint_and_scaling(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Return the same, and the factor by which each row is expected to scale a precision."""
        joint = self.gaussians.log_joint(chunk)
        scaling, d = aligned(*joint.shape), float(self.means.shape[1])
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.weights)
        if not chunk.incomplete:
            peaks = self.gaussians.log_weights + self.gaussians.log_peaks
            _student_log_joint(joint, peaks, self.dof, d, log_weights + self.log_peaks, scaling)
            return joint, scaling
        centred, at_centre = self.at_centre(chunk)
        peaks, v, n = centred.log_joint(at_centre), self.dof[:, None], _n_observed(chunk)
        base = 1 + 2 * (peaks - joint) / v  # 1 + D / v
        log_ratios = self._log_ratios[np.arange(len(v))[:, None], n]
        joint[:] = peaks + log_weights[:, None] - centred.log_weights[:, None] + log_ratios
        joint -= (v + n) / 2 * np.log(base)
        scaling[:] = (1 + n / v) / base
        return joint, scaling

    def at_centre(self, chunk: Chunk) -> tuple[Gaussians, Chunk]:
        """Return the shapes moved to zero, and rows of zeros with the chunk's gaps.

        Their densities and moments are the parts that depend only on which cells are missing.
        """
        shapes, tiles = self.gaussians, aligned(*chunk.tiles.shape)
        np.multiply(chunk.tiles, 0, out=tiles)
        moved = type(shapes)(shapes.weights, 0 * shapes.means, shapes.covariances, shapes.factors)
        return moved, chunk._replace(tiles=tiles)

    def noise(self, components: Indices, rng: np.random.Generator) -> Floats:
        """Return a draw from each of the listed components, less its centre."""
        half = self.dof[components, None] / 2
        return self.gaussians.noise(components, rng) / np.sqrt(rng.gamma(half, 1 / half))


@dataclass(frozen=True)
class StudentEM(EM):
    """EM with each row's precision scaling as a second hidden variable.

    Scale matrices are divided by the sum of r u and not of r, and the degrees of freedom are
    solved for on both sides of their equation. Both keep EM's fixed points and reach them sooner.
    """

    dof: float | None  # None if it is learnt

    def e_step(self, mixture: Any, centres: Floats, chunk: Chunk) -> SufficientStatistics:
        students, has_labels = mixture.numeric, isinstance(mixture, MixedComponents)
        joint, scaling = students.log_joint_and_scaling(chunk)
        joint = mixture.add_labels(joint, chunk) if has_labels else joint
        resp, _, log_likelihood = responsibilities(joint, chunk)
        labels = label_counts(chunk, resp) if has_labels else 0.0
        for_second, for_spread = _gap_terms(students, chunk, resp, scaling)
        sums = np.empty((2, len(centres)))
        _scale_responsibilities(resp, scaling, sums)  # resp is now r u
        sums[1] += for_spread
        count, first, second = students.gaussians.moments(chunk, resp, centres)
        second += for_second
        return SufficientStatistics(centres, count, first, second, log_likelihood, labels, sums)

    def m_step(
        self,
        mixture: Any,
        rows: AnyRows,
        statistics: SufficientStatistics,
        may_restart: bool,
    ) -> tuple[Any, int]:
        sum_ru, (sum_r, spread) = statistics.count, statistics.extra
        dof = mixture.numeric.dof
        shares, means, scales = gaussian_m_step(statistics)
        if self.kind is COVARIANCE_TYPES["tied"]:
            # A shared matrix has one divisor, which weights components by degrees of freedom.
            scales *= sum_ru.sum() / sum_r.sum() * (dof @ sum_r) / (dof @ sum_ru)
        shapes, n_restarted = self.constrain(shares, means, scales, may_restart)
        if n_restarted:
            return self.components(self.from_gaussians(shapes), statistics), n_restarted
        if rows.n_columns and not self.dof:
            dof = _solve_dof(spread / sum_r, rows.n_columns)
        return self.components(StudentComponents(sum_r / sum_r.sum(), shapes, dof), statistics), 0

    def from_gaussians(self, start: Components) -> Any:
        """Return a start with the Gaussians' weights, centres and scales."""
        dof = np.full(len(start.weights), float(self.dof or INITIAL_DOF))
        return start.with_numeric(StudentComponents(start.weights, start.gaussians, dof))


@dataclass(frozen=True)
class MixedStudentEM(StudentEM, MixedEM):
    """EM for t components beside categorical columns."""


def _n_observed(chunk: Chunk) -> Indices:
    return np.sum(~np.isnan(chunk.tiles), axis=1, keepdims=True)


def _gap_terms(
    students: StudentComponents, chunk: Chunk, resp: Floats, scaling: Floats
) -> tuple[Any, Any]:
    """Return what gaps add to the second moments, and to the equation for the degrees of freedom.

    Given u, missing cells have covariance C / u, so C counts with weight r, and not with r u.
    """
    if not chunk.incomplete:
        return 0.0, 0.0
    (centred, zeros), scaled = students.at_centre(chunk), aligned(*resp.shape)
    np.multiply(resp, scaling, out=scaled)
    by_r, by_ru = (centred.moments(zeros, r, centred.means)[2] for r in (resp, scaled))
    f = _digamma_less_log((students.dof[:, None] + np.arange(chunk.tiles.shape[1] + 1)) / 2)
    shortfall = (f[:, -1:] - f)[np.arange(len(f))[:, None], _n_observed(chunk)]
    return by_r - by_ru, np.sum(resp * shortfall, axis=(0, 2))


def _digamma_less_log(x: Floats) -> Floats:
    return digamma(x) - np.log(x)


def _solve_dof(spread: Floats, d: int) -> Floats:
    """Solve f((v + d) / 2) - f(v / 2) = spread for v, where f(x) = digamma(x) - log(x).

    In logarithms the left side is nearly linear, so interpolation solves it to six digits.
    """
    curve = digamma((_DOF_GRID + d) / 2) - digamma(_DOF_GRID / 2) - np.log1p(d / _DOF_GRID)
    found = np.interp(np.log(np.maximum(spread, curve[0])), np.log(curve), np.log(_DOF_GRID))
    return np.exp(found)
