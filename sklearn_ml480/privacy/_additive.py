"""Private additive boosting: Newton steps on one column at a time, from noisy histograms.

Scores have a row for each class, or with two classes one row, of log-odds.
"""

import math
from fractions import Fraction
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from .._base.types import Array, Floats, Indices
from ._binning import Bins
from ._counts import noise_deviation
from ._mechanisms import GRID, Laplace, Mechanism
from ._totals import HISTOGRAM_SENSITIVITY

# A row's residuals are whole multiples of 1 / RESIDUAL_GRID, so 2^43 rows fit in an int64.
RESIDUAL_GRID = 2**20


class BoostingSettings(NamedTuple):
    """The tuned constants. They affect accuracy, and never privacy."""

    # Short steps keep the first of several related columns from taking all of their effect.
    learning_rate: float = 0.3
    min_passes: int = 3
    max_passes: int = 40
    # This share of the rounds takes the columns in turn. The rest favour those with large effects.
    warm_up: float = 0.5
    # The prior on the size of a column's effect is log-normal. Its median falls as 1 / sqrt(d).
    total_effect: float = 2.7
    log_size_deviation: float = 0.6
    # Relative variances within an effect: a level, a trend, a random walk, and each bin by itself.
    level: float = 0.2
    trend: float = 15.0
    random_walk: float = 3.0
    nugget: float = 0.05


SETTINGS = BoostingSettings()
# The sizes that an effect may have, as logarithms of multiples of the prior's median.
LOG_SIZES = np.linspace(-5, 3, 33)


def boost(
    codes: list[Array],
    bins: list[Bins],
    y: Indices,
    intercept: Floats,
    mechanism: Mechanism,
    rng: Random,
) -> list[Floats]:
    """Return each column's effects, of shape (n_scores, n_bins), at the cost of ``mechanism``."""
    n_passes, learning_rate = plan_passes(len(y), len(intercept), len(bins), mechanism)
    n_rounds = len(bins) * n_passes
    per_round = mechanism.share(Fraction(1, n_rounds))
    norm = 1 if isinstance(mechanism, Laplace) else 2
    columns = [ShapeFunction(each, len(intercept), len(bins)) for each in bins]
    scores = np.repeat(intercept[:, None], len(y), axis=1)
    for t in range(n_rounds):
        j = _next_column(columns, t, n_rounds)
        sums = residual_sums(scaled_residuals(scores, y, norm), codes[j], columns[j].n_bins)
        positive, negative = per_round.release(sums, HISTOGRAM_SENSITIVITY, rng)
        step = columns[j].newton_step(positive, negative, noise_deviation(per_round), learning_rate)
        scores += step[:, codes[j]]
    return [column.values for column in columns]


def plan_passes(
    n_rows: int, n_scores: int, n_columns: int, mechanism: Mechanism
) -> tuple[int, float]:
    """Return the passes and the learning rate. Rows far above the noise earn more passes."""
    one_pass = noise_deviation(mechanism.share(Fraction(1, n_columns)))
    signal_to_noise = n_rows / max(n_scores, 2) / one_pass
    wanted = np.clip(signal_to_noise ** (1 / 2), SETTINGS.min_passes, SETTINGS.max_passes)
    if not isinstance(mechanism, Laplace):
        return int(wanted), SETTINGS.learning_rate
    # Averaging does not undo what more passes add to Laplace noise, so take fewer, longer steps.
    n_passes = int(np.clip(signal_to_noise ** (1 / 4), SETTINGS.min_passes, SETTINGS.max_passes))
    return n_passes, min(SETTINGS.learning_rate * wanted / n_passes, 0.7)


def scaled_residuals(scores: Floats, y: Indices, norm: int) -> Array:
    """Return each row's residuals y - p on the grid, as a vector of norm at most 1.

    They are divided by the largest norm that any label could give the row. That divisor does not
    depend on the label, so the true probabilities still solve the equations, as clipping's do not.
    """
    if len(scores) == 1:
        p = expit(scores)
        residuals, largest = y - p, np.maximum(p, 1 - p)
    else:
        p, classes = softmax(scores, axis=0), np.arange(len(scores))[:, None]
        residuals = (classes == y) - p
        largest = np.linalg.norm((classes == p.argmin(axis=0)) - p, norm, axis=0)
    # Truncation only shortens a vector, and the one step held back covers the floats' rounding.
    return (residuals * ((RESIDUAL_GRID - 1) / largest)).astype(np.int64)


def residual_sums(residuals: Array, codes: Array, n_bins: int) -> Array:
    """Return each bin's exact sums of the positive and of the negative parts, on GRID.

    Kept apart, they cost no more than their difference, and give the curvature as well.
    """
    sums = np.zeros((len(residuals), 2 * n_bins), dtype=np.int64)
    for out, values in zip(sums, residuals, strict=True):
        np.add.at(out, codes + n_bins * (values < 0), np.abs(values))
    return np.stack([sums[:, :n_bins], sums[:, n_bins:]]).astype(object) * (GRID // RESIDUAL_GRID)


class ShapeFunction:
    """One column's effect, and the running averages of its releases. It never sees a row."""

    def __init__(self, bins: Bins, n_scores: int, n_columns: int) -> None:
        self.covariance = prior_covariance(bins) * SETTINGS.total_effect**2 / n_columns
        self.n_bins, self.n_rounds, self.noise_variance = len(self.covariance), 0, 0.0
        shape = 4, n_scores, self.n_bins
        self.values, self.mean_values, self.mean_residual, self.curvature = np.zeros(shape)
        self.importance = 0.0

    def newton_step(self, positive: Floats, negative: Floats, noise: float, rate: float) -> Floats:
        """Move towards the smoothed Newton solution of all rounds so far, and return the move."""
        self.n_rounds += 1
        weight = 2 / (self.n_rounds + 1)  # round t counts in proportion to t: early ones are stale
        self.noise_variance = (1 - weight) ** 2 * self.noise_variance + 2 * (weight * noise) ** 2
        self.mean_values += weight * (self.values - self.mean_values)
        self.mean_residual += weight * (positive - negative - self.mean_residual)
        # Where the model is right, each part's expected sum is the diagonal of the Hessian.
        self.curvature += weight * ((positive + negative) / 2 - self.curvature)
        hessian = np.maximum(self.curvature, math.sqrt(self.noise_variance) + 1e-3)

        solution = self.mean_values + self.mean_residual / hessian
        variance = (self.noise_variance + 1.5 * hessian) / hessian**2  # privacy's and sampling's
        target = posterior_mean(solution, variance, self.covariance)
        step = np.clip(rate * (target - self.values), -1, 1)
        self.values += step
        centred = self.values - np.average(self.values, 1, hessian, keepdims=True)
        self.importance = float(np.sum(hessian * centred**2))
        return step


def _next_column(columns: list[ShapeFunction], t: int, n_rounds: int) -> int:
    """Return the next in turn, and later the one furthest behind its share of the rounds."""
    if t < max(len(columns), SETTINGS.warm_up * n_rounds):
        return t % len(columns)
    importance = np.array([column.importance for column in columns])
    # The added term keeps rounds for columns whose effect the noise has hidden so far.
    shares = np.sqrt(importance + 0.03 * importance.mean())
    return int(np.argmax(shares / [column.n_rounds + 0.5 for column in columns]))


def prior_covariance(bins: Bins) -> Floats:
    """Return the prior covariance of the bins' effects: smooth if they are ordered."""
    mass = bins.mass[:-1]
    covariance = np.eye(len(mass) + 1)
    if bins.is_ordered:
        # Distance is mostly counted in bins, so that the few rows of a long tail may differ.
        rank = (np.arange(len(mass)) + 0.5) / len(mass)
        position = 0.75 * rank + 0.25 * (np.cumsum(mass) - mass / 2) / mass.sum()
        curve = SETTINGS.trend * np.outer(position, position)
        curve -= SETTINGS.random_walk * np.abs(position[:, None] - position)
        centring = np.eye(len(mass)) - mass / mass.sum()
        covariance[:-1, :-1] = centring @ curve @ centring.T + SETTINGS.nugget * np.eye(len(mass))
    return covariance + SETTINGS.level


def posterior_mean(observed: Floats, variance: Floats, covariance: Floats) -> Floats:
    """Return E[f | observed], if each row is f + noise and f is normal with size^2 x covariance.

    The rows share one size, which is averaged out. So a column with no signal is shrunk to zero.
    """
    deviation = np.sqrt(variance)
    whitened = covariance / (deviation[:, :, None] * deviation[:, None, :])
    eigenvalues, eigenvectors = np.linalg.eigh(whitened)
    components = np.einsum("kbe,kb->ke", eigenvectors, observed / deviation)
    total = 1 + np.exp(2 * LOG_SIZES)[:, None, None] * np.maximum(eigenvalues, 0)
    log_likelihood = -np.sum(components**2 / total + np.log(total), axis=(1, 2)) / 2
    log_prior = -((LOG_SIZES / SETTINGS.log_size_deviation) ** 2) / 2
    kept = np.tensordot(softmax(log_likelihood + log_prior), 1 - 1 / total, 1)
    return deviation * np.einsum("kbe,ke->kb", eigenvectors, kept * components)
