"""Double machine learning: a treatment's effect, from cross-fitted nuisance models.

The nuisance models predict the outcome and the treatment from the adjustment set. Every estimate
solves the moment equation ``sum(weight * (numerator - effect * denominator)) = 0``, and the terms
of that sum, its influence function, give the standard error.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.metrics import r2_score

from .._base.errors import warn
from .._base.types import Floats, Indices, Mask
from .._data.weights import distinct_rows
from . import _learners as learners

# The arms. OTHER is any value of the treatment that the contrast leaves out.
CONTROL, TREATED, OTHER = range(3)
# A normal interval needs this many rows with each value of a binary outcome, in each arm.
MIN_EVENTS = 5


class Observations(NamedTuple):
    """The adjustment set as numbers, the treatment as an arm or a dose, and the outcome."""

    X: Floats
    treatment: Floats
    outcome: Floats
    weight: Floats

    def reweighted(self, weight: Floats) -> "Observations":
        """Return the rows with new weights, less those of weight zero."""
        kept = weight > 0
        return Observations(self.X[kept], self.treatment[kept], self.outcome[kept], weight[kept])


class Estimate(NamedTuple):
    """An effect, and its influence function: how much one copy of each row adds to it."""

    effect: float
    influence: Floats


class EffectMethod(Protocol):
    def strata(self, rows: Observations) -> Indices:
        """Return the groups that every fold should hold in proportion."""

    def fit(self, rows: Observations, estimators: tuple[Any, Any], rng: Any) -> list[Any]:
        """Fit the nuisance models, given the user's estimators of the outcome and the treatment."""

    def predict(self, models: list[Any], X: Floats) -> Floats:
        """Return the nuisance models' predictions, side by side."""

    def estimate(self, rows: Observations, predicted: Floats) -> Estimate:
        """Return the adjusted effect, or refuse if the rows lack overlap."""

    def naive(self, rows: Observations) -> Estimate:
        """Return the effect with no adjustment."""

    def score(self, rows: Observations, predicted: Floats) -> float:
        """Return the mean R² of the nuisance models."""


def average_effect(rows: Observations, m0: Floats, m1: Floats, e0: Floats, e1: Floats) -> Estimate:
    """Return the AIPW estimate, from each arm's outcome model ``m`` and propensity ``e``."""
    y, control, treated = rows.outcome, rows.treatment == CONTROL, rows.treatment == TREATED
    score = m1 - m0 + treated * (y - m1) / e1 - control * (y - m0) / e0
    return _solve_moment(score, np.ones(len(y)), rows.weight)


def effect_on_treated(rows: Observations, m0: Floats, e0: Floats, e1: Floats) -> Estimate:
    """Return the AIPW estimate for the treated, whom controls stand for with the odds e1 / e0."""
    y, control, treated = rows.outcome, rows.treatment == CONTROL, rows.treatment == TREATED
    return _solve_moment((treated - control * e1 / e0) * (y - m0), treated, rows.weight)


def residual_slope(outcome_residual: Floats, dose_residual: Floats, weight: Floats) -> Estimate:
    """Return the least-squares slope of one residual on the other ("partialling out")."""
    return _solve_moment(outcome_residual * dose_residual, dose_residual**2, weight)


def _solve_moment(numerator: Floats, denominator: Any, weight: Floats) -> Estimate:
    scale = weight @ denominator
    effect = weight @ numerator / scale
    return Estimate(float(effect), (numerator - effect * denominator) / scale)


def cross_fit(
    method: EffectMethod,
    rows: Observations,
    folds: Iterable[tuple[Floats, Floats]],
    estimators: tuple[Any, Any],
    rng: np.random.Generator,
) -> tuple[Observations, Floats]:
    """Return the rows fold by fold, with the predictions of models that have not seen them."""
    held_out, predicted = [], []
    for outside, inside in folds:
        held_out.append(rows.reweighted(inside))
        models = method.fit(rows.reweighted(outside), estimators, rng)
        predicted.append(method.predict(models, held_out[-1].X))
    stacked = Observations(*map(np.concatenate, zip(*held_out, strict=True)))
    return stacked, np.concatenate(predicted)


def standard_error(influence: Floats, weight: Floats) -> float:
    n = weight.sum()
    return float(np.sqrt(weight @ influence**2 * n / (n - 1)))


class AIPW:
    """Augmented inverse-propensity weighting, for everyone or for the treated.

    Predictions have four columns: the outcome under control and under treatment, then the
    probability of each of those arms.
    """

    # The shares of the population that may lack overlap, before a warning and before an error.
    WARN_SHARE, REFUSE_SHARE = 0.01, 0.05

    def __init__(self, on_treated: bool, min_propensity: float) -> None:
        self.on_treated, self.min_propensity = on_treated, min_propensity

    def strata(self, rows: Observations) -> Indices:
        return rows.treatment.astype(np.intp)

    def fit(self, rows: Observations, estimators: tuple[Any, Any], rng: Any) -> list[Any]:
        X, arm, outcome, weight = rows
        models = [
            learners.fit_regression(estimators[0], X, outcome, weight * (arm == own), rng)
            for own in (CONTROL, TREATED)
        ]
        propensity = learners.fit_classification(estimators[1], X, self.strata(rows), weight, rng)
        return [*models, propensity]

    def predict(self, models: list[Any], X: Floats) -> Floats:
        outcomes = [learners.predict_numbers(model, X) for model in models[:2]]
        return np.column_stack([*outcomes, learners.predict_probabilities(models[2], X, 3)[:, :2]])

    def estimate(self, rows: Observations, predicted: Floats) -> Estimate:
        in_arm = rows.treatment[:, None] == [CONTROL, TREATED]
        outcomes, propensities = np.hsplit(predicted, 2)
        outcomes = _clip_predictions(outcomes, rows.outcome)
        # A rare treatment has small propensities everywhere, which is no lack of overlap.
        floor = self.min_propensity * np.minimum(1, 5 * np.average(in_arm, 0, rows.weight))
        self._check_overlap(rows, in_arm, propensities < floor)
        _warn_if_few_events(rows, in_arm)
        (m0, m1), (e0, e1) = outcomes.T, np.maximum(propensities, floor).T
        if self.on_treated:  # nothing is divided by e1 here, so it needs no floor
            return effect_on_treated(rows, m0, e0, propensities[:, TREATED])
        return average_effect(rows, m0, m1, e0, e1)

    def naive(self, rows: Observations) -> Estimate:
        arms = rows.treatment == CONTROL, rows.treatment == TREATED
        control, treated = (_solve_moment(rows.outcome * arm, arm, rows.weight) for arm in arms)
        return Estimate(treated.effect - control.effect, treated.influence - control.influence)

    def score(self, rows: Observations, predicted: Floats) -> float:
        treated = rows.treatment == TREATED
        outcome = np.where(treated, predicted[:, TREATED], predicted[:, CONTROL])
        outcome = np.where(rows.treatment == OTHER, rows.outcome, outcome)
        return _mean_r2([rows.outcome, treated], [outcome, predicted[:, 3]], rows.weight)

    def _check_overlap(self, rows: Observations, in_arm: Mask, unlikely: Mask) -> None:
        lacking = unlikely | _lacks_arm_in_stratum(rows, in_arm)
        population = rows.weight * in_arm[:, TREATED] if self.on_treated else rows.weight
        share = np.average(
            lacking[:, : 1 if self.on_treated else 2].any(axis=1), weights=population
        )
        problem = (
            f"{share:.1%} of the {'treated ' * self.on_treated}rows have next to no comparable "
            "rows in the other arm, so the effect on them rests on extrapolation."
        )
        if share > self.REFUSE_SHARE:
            other = "" if self.on_treated else ', or try estimand="treated"'
            counted = " Weights count rows, so divide survey weights by their mean."
            raise ValueError(
                f"The effect cannot be identified, for lack of overlap: {problem} Keep only the "
                f"kinds of row that both arms have{other}.{counted * bool(rows.weight.max() > 1)}"
            )
        if share > self.WARN_SHARE:
            warn(f"Weak overlap: {problem} The interval may be too narrow.")


class PartiallyLinear:
    """The partially linear model: the slope of the outcome's residuals on the treatment's.

    Predictions have two columns, the outcome and the dose.
    """

    # Shares of the dose's variance that the adjustment set leaves unexplained. Below the first,
    # the effect is not identified. Below both of the others, overall and in the median row, what
    # is left may be only the error of the dose's model.
    REFUSE_SHARE, WARN_SHARE, WARN_MEDIAN_SHARE = 1e-6, 0.1, 0.01

    def strata(self, rows: Observations) -> Indices:
        return np.zeros(len(rows.weight), np.intp)

    def fit(self, rows: Observations, estimators: tuple[Any, Any], rng: Any) -> list[Any]:
        return [
            learners.fit_regression(estimator, rows.X, target, rows.weight, rng)
            for estimator, target in zip(estimators, (rows.outcome, rows.treatment), strict=True)
        ]

    def predict(self, models: list[Any], X: Floats) -> Floats:
        return np.column_stack([learners.predict_numbers(model, X) for model in models])

    def estimate(self, rows: Observations, predicted: Floats) -> Estimate:
        outcome = rows.outcome - _clip_predictions(predicted[:, 0], rows.outcome)
        dose = rows.treatment - _clip_predictions(predicted[:, 1], rows.treatment)
        unexplained = dose**2 / np.average(_centred(rows.treatment, rows) ** 2, weights=rows.weight)
        overall = np.average(unexplained, weights=rows.weight)
        if overall < self.REFUSE_SHARE:
            raise ValueError(
                "The effect cannot be identified, for lack of overlap: the treatment follows from "
                "the columns that are adjusted for."
            )
        median = np.quantile(unexplained, 0.5, weights=rows.weight, method="inverted_cdf")
        if overall < self.WARN_SHARE and median < self.WARN_MEDIAN_SHARE:
            warn(
                "Weak overlap: in most rows the treatment all but follows from the columns that "
                "are adjusted for, so the effect may reflect only the models' errors.",
            )
        return residual_slope(outcome, dose, rows.weight)

    def naive(self, rows: Observations) -> Estimate:
        outcome, dose = _centred(rows.outcome, rows), _centred(rows.treatment, rows)
        return residual_slope(outcome, dose, rows.weight)

    def score(self, rows: Observations, predicted: Floats) -> float:
        return _mean_r2([rows.outcome, rows.treatment], list(predicted.T), rows.weight)


def _clip_predictions(predicted: Floats, observed: Floats) -> Floats:
    """Keep predictions within the observed range, widened on each side by its own length.

    A mistyped input in a held-out row would otherwise give a wild prediction. A real extreme
    input shows in the observed values too, and so widens the range.
    """
    return predicted.clip(observed.min() - np.ptp(observed), observed.max() + np.ptp(observed))


def _centred(column: Floats, rows: Observations) -> Floats:
    return column - np.average(column, weights=rows.weight)


def _mean_r2(actual: list[Any], predicted: list[Any], weight: Floats) -> float:
    return float(
        r2_score(np.column_stack(actual), np.column_stack(predicted), sample_weight=weight)
    )


def _warn_if_few_events(rows: Observations, in_arm: Mask) -> None:
    values = np.unique(rows.outcome)
    if len(values) == 2:
        fewest = ((in_arm.T * rows.weight) @ (rows.outcome[:, None] == values)).min()
        if fewest < MIN_EVENTS:
            warn(
                f"Few events: one of the outcome's two values has {fewest:g} rows in one arm. "
                "The interval may be too narrow.",
            )


def _lacks_arm_in_stratum(rows: Observations, in_arm: Mask) -> Mask:
    """Mark, for each arm, the groups of equal rows in which it is absent though 10 were expected.

    Such a group has no overlap, which a smooth model of the propensity can hide.
    """
    stratum = distinct_rows(rows.X)[1]
    counts = np.column_stack([np.bincount(stratum, rows.weight * arm) for arm in in_arm.T])
    expected = np.outer(np.bincount(stratum, rows.weight), np.average(in_arm, 0, rows.weight))
    return ((counts == 0) & (expected >= 10))[stratum]
