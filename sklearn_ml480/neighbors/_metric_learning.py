"""Fit Gower's distance to a prediction problem: each column's range, and its weight.

In the plain distance a number's typical difference is a small part of its range, so labels outvote
numbers, and a column that says nothing of the target counts as much as any other. Here a range is
at most a few standard deviations, and the weights w minimise a soft vote's leave-one-out error,

    sum_i e_i^2 / mean(e^2) + |log w|^2,    e_i = sum_j p_ij (y_j - y_i),    p_ij ~ exp(-w . t_ij),

where t_ij holds the columns' terms. This is metric learning for kernel regression (Weinberger and
Tesauro) on a diagonal. The second term is a prior that shrinks each weight towards 1.
"""

from collections.abc import Callable

import numpy as np

from .._base.types import Array, Floats
from .._data.outliers import inlier_moments, inlier_ranges
from .._data.placeholders import GAP_RATIO, placeholder_range
from .._kernels.search import Gower, GowerIndex
from .._kernels.threads import single_threaded_blas
from ._leave_one_out import Duplicates

# Nearly all of a normal column lies within a range of this many standard deviations.
DEVIATIONS_PER_RANGE = 4
# Samples bound the cost: the rows that are predicted, the rows that may vote, and the outputs.
N_PREDICTED, N_CANDIDATES, N_OUTPUTS = 512, 8192, 8
# Only the nearest rows vote. Fewer rows are predicted if their terms would exceed MAX_TERMS.
N_VOTERS, MAX_TERMS = 32, 2**22
# New weights bring new neighbours, so steps alternate with searches.
N_SEARCHES, N_STEPS = 2, 4


def fit_ranges(gower: Gower, X: Array, duplicates: Duplicates) -> tuple[Gower, Floats]:
    """Return ``gower`` with ranges that no outlier has stretched, and factors for ``widened``.

    Terms stop at 1, so all of a long tail would be equally far apart. The range of a column with
    one must reach as far as a real value can lie, which is where placeholders begin.
    """
    (rows, *_), mass = duplicates.sample(N_CANDIDATES)
    table, scales, factors = X[rows], gower.scales.copy(), np.ones(X.shape[1])
    numbers = np.flatnonzero(~gower.is_nominal & ~np.isnan(table).all(axis=0))
    cells, index = table[:, numbers], np.arange(len(table))
    with np.errstate(all="ignore"):
        limits = inlier_ranges(cells, index)
        narrow = 1 / (DEVIATIONS_PER_RANGE * inlier_moments(cells, index, mass, limits)[1])
        scales[numbers] = np.maximum(scales[numbers], np.where(narrow < np.inf, narrow, 0))
        for j in np.flatnonzero(np.isfinite(limits).any(axis=0)):
            low, high = placeholder_range(cells[:, j])
            real = cells[(low <= cells[:, j]) & (cells[:, j] <= high), j].astype(np.float64)
            if real.min() < limits[0, j] or real.max() > limits[1, j]:
                factors[numbers[j]] = GAP_RATIO * (np.ptp(real) * scales[numbers[j]])
    return gower._replace(scales=scales), np.where(factors < np.inf, factors, 1)


def widened(gower: Gower, factors: Floats) -> Gower:
    """Multiply ranges and weights alike, which changes only the differences that were capped."""
    weights = gower.weights * factors
    return gower._replace(scales=gower.scales / factors, weights=weights / weights.max())


def fit_weights(
    gower: Gower,
    X: Array,
    y: Array,
    duplicates: Duplicates,
    difference: Callable[[Array, Array], Array],
    n_jobs: int | None,
) -> Gower:
    """Return ``gower`` with new weights for predicting y, which has a column per output.

    Only the rows in ``duplicates`` are read, and a column of weight 0 stays unused.
    ``difference`` subtracts targets, or says whether classes differ.
    """
    log_weights, is_used = np.zeros(X.shape[1]), gower.weights > 0
    gower = gower._replace(weights=is_used.astype(np.float64))
    if len(duplicates.weight) <= 2:  # one voter has the whole vote, at any distance
        return gower
    (candidates, *_), mass = duplicates.sample(N_CANDIDATES)
    left_out, importance = duplicates.sample(
        int(np.clip(MAX_TERMS // (N_SEARCHES * N_VOTERS * X.shape[1]), 1, N_PREDICTED))
    )
    table, y = X[candidates], y[:, :: -(-y.shape[1] // N_OUTPUTS)]
    k, found = min(N_VOTERS + 1, len(table)), np.empty((len(importance), 0), np.intp)
    for _ in range(N_SEARCHES):
        # Earlier voters stay, or a weight that had pushed the wrong ones away would fall again.
        found = np.c_[found, GowerIndex(table, gower).query(X[left_out.rows], k, n_jobs)[1]]
        voters = candidates[found]
        vote = SoftVote(
            gower.terms(slice(None), X[left_out.rows, None], X[voters]) * is_used,
            mass[found] * left_out.remaining_share(voters),
            difference(y[voters], y[left_out.rows, None]),
            importance,
        )
        with single_threaded_blas():
            for _ in range(N_STEPS):
                log_weights = vote.gauss_newton_step(log_weights)
        gower = gower._replace(weights=is_used * np.exp(log_weights - log_weights.max()))
    return gower


class SoftVote:
    """Left-out rows and their voters. The arrays' axes are rows, voters, and columns or outputs."""

    def __init__(self, terms: Floats, mass: Floats, differences: Array, importance: Floats) -> None:
        # A vote depends only on how its voters' terms differ from each other.
        is_voter = mass[:, :, None] > 0
        means = is_voter.mT @ terms / is_voter.sum(axis=1, keepdims=True)
        self.terms, self.mass = (terms - means) * is_voter, mass
        self.variances = np.einsum("ivc,ivc->c", self.terms, self.terms) / mass.size
        self.differences = differences / np.abs(differences).max(axis=(0, 1)).clip(1e-300)
        self.root_importance = np.sqrt(importance / importance.mean())[:, None]

    def errors(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return e, and its derivatives by log w.

        The unit of distance is its spread among a row's voters, so the vote stays soft. The
        columns' own spreads add a little, since their terms can cancel in a table of labels.
        """
        distances = self.terms @ weights
        own_spreads = 0.01 * self.variances * weights**2
        variance = np.mean(distances**2) + own_spreads.sum() + (1e-9 * weights.sum()) ** 2
        covariances = np.tensordot(distances, self.terms) * weights / distances.size
        unit, unit_gradient = np.sqrt(variance), (covariances + own_spreads) / variance
        distances, weights = distances / unit, weights / unit
        p = self.mass * np.exp(distances.min(axis=1, keepdims=True) - distances)
        p = (p / p.sum(axis=1, keepdims=True))[:, :, None]
        errors = (p * self.differences).sum(axis=1)
        J = (p * (errors[:, None] - self.differences)).mT @ self.terms * weights
        return errors, J - J.sum(axis=2, keepdims=True) * unit_gradient

    def gauss_newton_step(self, log_weights: Floats) -> Floats:
        """Step towards the linearised minimum, changing no weight by more than a factor of e."""
        errors, J = self.errors(np.exp(log_weights))
        errors *= self.root_importance
        noise = np.sqrt(np.mean(errors**2, axis=0)) + 1e-4  # the errors may all vanish
        J = (J * (self.root_importance / noise)[:, :, None]).reshape(-1, len(log_weights))
        step = _ridge(J, J @ log_weights - (errors / noise).ravel()) - log_weights
        return log_weights + step / max(1, np.abs(step).max())


def _ridge(A: Floats, b: Floats) -> Array:
    """Return the x that minimises |A x - b|^2 + |x|^2, from the smaller of its two systems."""
    if A.shape[1] <= len(A):
        return np.linalg.solve(A.T @ A + np.eye(A.shape[1]), A.T @ b)
    return A.T @ np.linalg.solve(A @ A.T + np.eye(len(A)), b)
