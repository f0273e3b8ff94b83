"""AdaBoost: Hedge played over the training rows, against a weak learner.

Hedge holds a weight p on each (row, label) pair, with y = 1 if the label is the row's own and 0
if not. Two classes need only the pairs of the second label. A weak hypothesis casts a real *vote*
on each pair, and its *margin* there is (2y - 1) * vote, which is positive where it is right.
A hypothesis h in [0, 1] votes h - 1/2. The model's score F is the sum of alpha * vote.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq

from ..._base.types import Floats
from ..._kernels import stumps
from ..._kernels.jit import kernel


class Hypothesis(NamedTuple):
    """A fitted weak model, and how it does under the current weights.

    Pairs with the same margin may share an entry of ``p`` and ``margin``, which is their total
    weight. A stump therefore has only four entries for each label, however many rows there are.
    """

    model: Any
    p: Floats
    margin: Floats
    error: float
    has_optimal_votes: bool  # the votes already minimise Z, so a line search would find alpha = 1


class Round(NamedTuple):
    """What one round adds to the model."""

    model: Any
    alpha: float
    error: float
    log_normaliser: float
    mean_vote: float  # the mean of |alpha * vote| under p


class WeakLearner(Protocol):
    """Holds Hedge's weights, in whatever form it is quickest to fit to them."""

    n_rows: int

    def fit(self) -> Hypothesis:
        """Fit a weak model to the current weights."""

    def reweight(self, factors: Floats) -> None:
        """Multiply the weights by factors, laid out like the last hypothesis's ``p``."""

    def is_finished(self, h: Hypothesis, full_alpha: float, mean_vote: float) -> bool:
        """Say whether the hypothesis is perfect or useless, so that no later round would help."""


def adaboost(learner: WeakLearner, rule: "Rule", learning_rate: float) -> Iterator[Round]:
    """Yield rounds of boosting, until the caller stops asking or nothing is left to learn."""
    while True:
        h = learner.fit()
        full_alpha = rule.alpha(h, min_error(learner.n_rows))
        alpha = learning_rate * full_alpha
        factors, log_normaliser, mean_vote = hedge_update(h.p, h.margin, alpha)
        yield Round(h.model, alpha, h.error, log_normaliser, mean_vote)
        if learner.is_finished(h, full_alpha, mean_vote):
            return
        learner.reweight(factors)  # p <- p exp(-alpha margin) / Z


@kernel()
def hedge_update(p: Floats, margin: Floats, alpha: float) -> tuple[Floats, float, float]:
    """Return the factors on the weights, log Z, and the mean size of the weighted vote.

    It is compiled because a round of stumps takes only microseconds. In NumPy it is::

        Z = np.sum(p * np.exp(-alpha * margin))
        return np.exp(-alpha * margin) / Z, np.log(Z), np.sum(p * np.abs(alpha * margin))
    """
    largest, mean_vote = -np.inf, 0.0
    for i in range(p.size):
        mean_vote += p.flat[i] * abs(alpha * margin.flat[i])
        if p.flat[i] > 0:
            largest = max(largest, -alpha * margin.flat[i])
    # Measured from the largest, no exponent overflows, whatever the learning rate.
    factors, total = np.empty(p.shape), 0.0
    for i in range(p.size):
        factors.flat[i] = math.exp(min(-alpha * margin.flat[i] - largest, 0.0))
        total += p.flat[i] * factors.flat[i]
    for i in range(p.size):
        factors.flat[i] /= total
    return factors, largest + math.log(total), mean_vote


def initial_shares(n_classes: int) -> tuple[float, float]:
    """Return the share of a row's first weight on its own label, and on each other label."""
    return (1.0, 1.0) if n_classes == 2 else (0.5, 0.5 / (n_classes - 1))


def min_error(n_rows: int) -> float:
    """Return the error that cannot be told from none on so many rows: half of one row.

    An error of zero would earn an infinite vote, and outvote all the rounds before it.
    """
    return 0.5 / (n_rows + 1)


def log_inverse_beta(error: float, floor: float) -> float:
    """Return log(1 / beta), where beta = e / (1 - e), with e and 1 - e raised to ``floor``."""
    return math.log(max(1 - error, floor) / max(error, floor))


def error_bounds(log_factors: Floats, n_classes: int) -> Floats:
    """Return an upper bound on the weighted training error after each round.

    The product of the normalisers is the first weights' mean of exp(-(2y - 1) F). A row that is
    wrong has F(own) <= F(other) for some label, and those two pairs then add at least
    2 sqrt(own share * other share) = 1 / sqrt(n_classes - 1) times its weight.
    """
    return np.exp(np.minimum(np.cumsum(log_factors) + math.log(n_classes - 1) / 2, 0))


class Rule(Protocol):
    """A variant of AdaBoost: what a hypothesis votes, and how much its vote weighs."""

    criterion: int  # the cost that the stump search minimises
    uses_probabilities: bool  # whether h is an estimator's predict_proba, if it has one

    def stump_votes(
        self, negative: Floats, positive: Floats, smoothing: Floats, rare: Any
    ) -> Floats:
        """Return the vote on each side and label, from the weight of y = 0 and y = 1 there.

        ``smoothing`` and the mask ``rare`` have an entry for each label.
        """

    def alpha(self, h: Hypothesis, error_floor: float) -> float:
        """Return the weight of the hypothesis's votes, at a learning rate of one."""

    def log_bound_factors(self, log_normalisers: Floats, errors: Floats, alphas: Floats) -> Floats:
        """Return the logarithm of each round's factor in the bound on the training error."""


class Discrete:
    """Freund and Schapire's rule: e = sum p |h - y|, and alpha = log(1 / beta).

    Up to the normaliser, the update then multiplies p by beta^(1 - |h - y|).
    """

    criterion = stumps.ERROR
    uses_probabilities = False

    def stump_votes(
        self, negative: Floats, positive: Floats, smoothing: Floats, rare: Any
    ) -> Floats:
        # The tolerance keeps rounding from breaking an exact tie.
        return np.where(positive > negative * (1 + stumps.TIE), 0.5, -0.5)

    def alpha(self, h: Hypothesis, error_floor: float) -> float:
        return log_inverse_beta(h.error, error_floor)

    def log_bound_factors(self, log_normalisers: Floats, errors: Floats, alphas: Floats) -> Floats:
        # 2 sqrt(e (1 - e)) at the full alpha: Z itself if h is 0 or 1, and above Z otherwise.
        with np.errstate(divide="ignore"):
            bound = np.logaddexp(np.log1p(-errors) - alphas / 2, np.log(errors) + alphas / 2)
        return np.maximum(bound, log_normalisers)


class ConfidenceRated:
    """Schapire and Singer's rule: votes are real numbers, chosen to make Z small."""

    criterion = stumps.EXPONENTIAL
    uses_probabilities = True
    # The few rows of a rare label often fall on one side by chance. So each side gets the label's
    # overall odds. If it is the label that gains most, they move only this share of the way there.
    RARE_SHRINKAGE = 0.25

    def stump_votes(
        self, negative: Floats, positive: Floats, smoothing: Floats, rare: Any
    ) -> Floats:
        if rare.any():
            all_negative, all_positive = negative.sum(axis=0), positive.sum(axis=0)
            gain = np.sqrt(all_negative * all_positive) - np.sqrt(negative * positive).sum(axis=0)
            shrinkage = rare * np.where(gain < gain.max() - stumps.TIE, 1.0, self.RARE_SHRINKAGE)
            positive = positive + shrinkage * (negative / all_negative * all_positive - positive)
        return np.log((positive + smoothing) / (negative + smoothing)) / 2

    def alpha(self, h: Hypothesis, error_floor: float) -> float:
        if h.has_optimal_votes:
            return 1.0

        agreement = h.p * h.margin

        def edge(alpha: float) -> float:
            """Return -dZ / d alpha. Z is least where the updated weights leave h no edge."""
            return (agreement * np.exp(-alpha * h.margin)).sum()

        # No hypothesis earns more than a perfect one would.
        limit = math.copysign(log_inverse_beta(0.0, error_floor), edge(0.0))
        return limit if limit * edge(limit) > 0 else brentq(edge, 0.0, limit, xtol=1e-6)

    def log_bound_factors(self, log_normalisers: Floats, errors: Floats, alphas: Floats) -> Floats:
        return log_normalisers


RULES: dict[str, Rule] = {"real": ConfidenceRated(), "discrete": Discrete()}
