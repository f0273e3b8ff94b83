"""An empirical lower bound on epsilon, from releases on two neighbouring data sets."""

import warnings
from collections.abc import Callable
from fractions import Fraction
from random import Random, SystemRandom
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from sklearn_ml480 import DPBoostClassifier, DPMean, DPNaiveBayes, DPScaler, RandomizedResponse
from sklearn_ml480.privacy import _additive, _bounds_search, laplace_mechanism
from sklearn_ml480.privacy._mechanisms import calibrate_gdp, largest_mu, largest_rho
from sklearn_ml480.privacy._totals import HISTOGRAM_SENSITIVITY

# What each mechanism claims. A smaller claim would leave less room above it for the sampling error.
EPSILON = 2.0
# Under a small delta, only very rare outputs tell half the Gaussian noise from the whole.
DELTA = 0.02


class Audit(NamedTuple):
    """``release(side, epsilon, seed)`` gives some figures of a release on data set 0 or 1."""

    release: Callable[[int, float, Any], Any]
    n_trials: int  # enough to catch half the noise
    delta: float = 0.0
    half_noise: float = 2 * EPSILON  # the epsilon at which the noise is half that at EPSILON


def with_half_the_deviation(precision: Callable[[float], float]) -> float:
    """Return the epsilon at which ``precision``, a multiple of 1 / deviation, doubles."""
    return brentq(lambda e: precision(e) - 2 * precision(EPSILON), EPSILON, 10 * EPSILON)


def epsilon_lower_bound(
    audit: Audit, epsilon: float, n_trials: int, seed: int | None = None, confidence: float = 0.999
) -> float:
    """Return a loss that the mechanism exceeds, with the given confidence.

    A quarter of the trials pick the event that best tells the sides apart. The rest have no part in
    that choice, so exact binomial bounds on them give P1(event) <= exp(loss) P0(event) + delta.
    With no seed, the noise comes from the operating system, as it does in use.
    """
    state = None if seed is None else np.random.RandomState(seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figures = [
            [np.ravel(audit.release(side, epsilon, state)) for _ in range(n_trials)]
            for side in (0, 1)
        ]
    pick, check = slice(n_trials // 4), slice(n_trials // 4, None)
    zero, one = log_odds(np.array(figures, dtype=float), pick)

    def bound(event: tuple[int, float], rows: slice) -> float:
        sign, threshold = event
        rare, common = (zero, one)[::sign]
        hits = [np.sum(sign * side[rows] >= sign * threshold) for side in (rare, common)]
        n, miss = len(zero[rows]), (1 - confidence) / 2
        at_most = beta.isf(miss, hits[0] + 1, n - hits[0]) if hits[0] < n else 1.0
        at_least = beta.ppf(miss, hits[1], n - hits[1] + 1) if hits[1] else 0.0
        return np.log(max((at_least - audit.delta) / at_most, 1e-9))

    thresholds = np.quantile([zero[pick], one[pick]], np.linspace(0.01, 0.99, 50))
    events = [(sign, threshold) for sign in (1, -1) for threshold in thresholds]
    return max(bound(max(events, key=lambda event: bound(event, pick)), check), 0.0)


def log_odds(figures: np.ndarray, pick: slice) -> np.ndarray:
    """Return each trial's evidence for side 1, by a model fitted to the picked trials alone.

    The log-likelihood ratio is linear in a figure with Gaussian noise. With Laplace noise it is
    linear in the figure clipped to its two medians.
    """
    medians = np.sort(np.median(figures[:, pick], axis=1), axis=0)
    features = np.concatenate([figures, np.clip(figures, *medians)], axis=2)
    picked = np.vstack(features[:, pick])
    model = LogisticRegression().fit(scale(picked), np.repeat([0, 1], len(picked) // 2))
    return features @ (model.coef_[0] / np.maximum(picked.std(axis=0), 1e-12))


def rows_ending_in(last: float, n_columns: int = 1, n_rows: int = 20) -> np.ndarray:
    X = np.full((n_rows, n_columns), 0.5)
    X[-1] = last
    return X


def mean_of_outliers(
    side: int, epsilon: float, seed: Any, n_columns: int = 1, delta: float = 0.0
) -> Any:
    X = rows_ending_in([-1e6, 1e6][side], n_columns)
    return DPMean(epsilon, delta=delta, bounds=(0, 1), random_state=seed).fit(X).mean_


def mean_of_a_missing_value(side: int, epsilon: float, seed: Any) -> Any:
    X = rows_ending_in([np.nan, 1.0][side])
    model = DPMean(epsilon, bounds=(0, 1), missing="skip", random_state=seed).fit(X)
    return (model.mean_ - 0.5) * model.counts_, model.counts_


def noise_source(seed: Any) -> Random:
    return SystemRandom() if seed is None else Random(seed.randint(2**31))


def centre(side: int, epsilon: float, seed: Any) -> Any:
    # Two neighbouring candidates hold every row. One row makes the shallower one shallower still.
    values = np.repeat([1.0, 2.0], [30 - side, 30 + side])
    weights = _bounds_search.depth_weights(len(values), Fraction(epsilon))
    return _bounds_search.private_median(values, weights, 0, noise_source(seed)) > 1


def rows_at_the_first_radius(side: int, n_rows: int, epsilon: float) -> np.ndarray:
    """Return rows that hold both searches at their threshold, and one that changes sides."""
    X = np.resize([-1.1, 1.1] + [0] * 8, (n_rows, 1)) * _bounds_search.RADII[0]
    _, threshold = _bounds_search.plan_search(2, Fraction(epsilon))
    X[: 2 * threshold] = np.resize([-1e6, 1e6], (2 * threshold, 1))
    X[-1] = [-1e6, 1e6][side]
    return X


def radii(side: int, epsilon: float, seed: Any) -> Any:
    X = rows_at_the_first_radius(side, 500, epsilon)
    sides = _bounds_search.count_beyond(X, np.array([0]), np.zeros(1))[0].tolist()
    found = _bounds_search.private_radii(sides, Fraction(epsilon), noise_source(seed))
    return np.array(found)[:, None] > _bounds_search.RADII[1:4]


def found_bounds(side: int, epsilon: float, seed: Any) -> Any:
    X = rows_at_the_first_radius(side, 1700, 0.66 * epsilon)  # about the part that the radii get
    model = DPMean(epsilon, random_state=seed).fit(X)
    found = np.abs(model.bounds_) / _bounds_search.PADDING
    return np.hstack([found > 1.01 * _bounds_search.RADII[1:4], model.clipped_counts_])


def clipped_counts(side: int, epsilon: float, seed: Any) -> Any:
    # Too few rows for a search, so the sum and the counts get the whole cost.
    X = rows_ending_in([-1e6, 1e6][side], n_rows=10)
    return DPMean(epsilon, random_state=seed).fit(X).clipped_counts_


def scaler(side: int, epsilon: float, seed: Any) -> Any:
    X = rows_ending_in([0.5, 1.0][side], n_rows=101)
    X[:50] = [[0.0], [1.0]] * 25
    model = DPScaler(epsilon, bounds=(0, 1), random_state=seed).fit(X)
    return model.mean_, model.var_ + (model.mean_ - 0.5) ** 2


def naive_bayes(side: int, epsilon: float, seed: Any) -> Any:
    # Category 0 is rare in each class, so its share shows the noise on its own count.
    model = DPNaiveBayes(epsilon, classes=[0, 1], n_categories={0: 2}, random_state=seed)
    X = np.repeat([0, 1, 0, 1, 0], [30, 300, 30, 300, 1])[:, None]
    model.fit(X, np.repeat([0, 1, side], [330, 330, 1]))
    return np.append(model.category_log_prob_[0][:, 0], model.class_count_[1])


def boosting_round(side: int, epsilon: float, seed: Any) -> Any:
    # The model is sure of the wrong class for a row, which changes bins.
    residuals = _additive.scaled_residuals(np.array([[-9.0]]), np.array([1]), 2)
    sums = _additive.residual_sums(residuals, np.array([side]), 2)
    mechanism = calibrate_gdp(Fraction(epsilon), Fraction(DELTA))
    return mechanism.release(sums[0], HISTOGRAM_SENSITIVITY, noise_source(seed))


def boosting(side: int, epsilon: float, seed: Any) -> Any:
    # At even odds, a changed label moves a whole unit between the two sums of every visit.
    # The common category steadies the intercept, so that the rare one's effect shows its own noise.
    model = DPBoostClassifier(
        epsilon, delta=DELTA, categories={0: [0, 1]}, classes=[0, 1], random_state=seed
    )
    model.fit(np.repeat([[0], [1]], [200, 21], axis=0), np.append([0, 1] * 110, side))
    return np.append(model.intercept_, model.effects_[0])


def own_query(side: int, epsilon: float, seed: Any) -> Any:
    return laplace_mechanism(side, 1, epsilon, random_state=seed)


def survey(side: int, epsilon: float, seed: Any) -> Any:
    return RandomizedResponse(epsilon, random_state=seed).privatize([side])


AUDITS = {
    "DPMean": Audit(mean_of_outliers, 1000),
    "DPMean, two columns": Audit(lambda *args: mean_of_outliers(*args, n_columns=2), 2000),
    "DPMean, Gaussian": Audit(
        lambda *args: mean_of_outliers(*args, delta=DELTA),
        4000,
        DELTA,
        with_half_the_deviation(lambda epsilon: largest_rho(epsilon, DELTA) ** 0.5),
    ),
    "DPMean, skipping NaN": Audit(mean_of_a_missing_value, 12_000),
    "DPMean, found bounds": Audit(found_bounds, 10_000),
    "Found bounds: the centre": Audit(centre, 4000),
    "Found bounds: the radii": Audit(radii, 4000),
    "DPMean, clipped counts": Audit(clipped_counts, 4000),
    "DPScaler": Audit(scaler, 8000),
    "DPNaiveBayes": Audit(naive_bayes, 4000),
    "DPBoostClassifier: a round": Audit(
        boosting_round, 4000, DELTA, with_half_the_deviation(lambda e: largest_mu(e, DELTA))
    ),
    "DPBoostClassifier": Audit(
        boosting, 6000, DELTA, with_half_the_deviation(lambda e: largest_mu(e, DELTA))
    ),
    "laplace_mechanism": Audit(own_query, 1000),
    "RandomizedResponse": Audit(survey, 1000),
}
