"""The risk certificate behind ``max_risk``: choosing a threshold by multiple testing.

``plan_tests`` fixes the candidate thresholds from pilot rows, and ``learn_then_test`` tests them
by their ``risk_p_values`` on held-out rows. The risk of a threshold is the error rate among the
rows that it answers.
"""

import math

import numpy as np
from scipy.special import bdtr, betainc, ndtri

from .._base.types import Array, Floats, Indices, Mask
from ._chow import include_ties

# The candidate thresholds aim to answer 0.5%, 1%, ... of the rows.
COVERAGES = np.linspace(0, 1, 201)[1:]
# Alpha is spread over starting candidates, each with this many times the coverage of the last.
START_RATIO = 1.5
# The share of alpha that goes to the candidate most likely to pass, if the pilot is large enough
# to tell which that is.
BEST_CANDIDATE_SHARE = 0.9
# A smaller autocorrelation of errors is ignored: rows sorted by class have some at every lag.
NEGLIGIBLE_CORRELATION = 0.1


def learn_then_test(p_values: Floats, alpha_shares: Floats, confidence: float) -> int:
    """Return the position of the last candidate that is shown to meet every bound, else -1.

    ``p_values`` has a row for each bound. The chance of certifying any candidate that breaks one
    is at most alpha = 1 - confidence, even if risk does not rise from one candidate to the next.
    """
    # A bad candidate passes only if the test of a bound that it breaks does. So the largest
    # p-value is valid, with no correction for the number of bounds (an intersection-union test).
    largest = np.atleast_2d(p_values).max(axis=0)

    # The fallback procedure: each test has its share of alpha, plus the level of the one before
    # if that passed. A first false pass can use only the shares since the previous bad candidate.
    # Those stretches do not overlap, so the chances add up to at most alpha.
    certified, level = -1, 0.0
    for position, (share, p_value) in enumerate(zip(alpha_shares, largest, strict=True)):
        level += share * (1 - confidence)
        if level > 0 and p_value <= level:
            certified = position
        else:
            level = 0.0
    return certified


def risk_p_values(
    thresholds: Floats,
    doubt: Floats,
    wrong: Mask,
    max_risk: float,
    independent: Mask | slice = slice(None),
    design_effect: Floats | float = 1.0,
) -> Floats:
    """Return each threshold's p-value, from held-out rows, against a risk above ``max_risk``."""
    # Among n independent answers the errors are Binomial(n, risk), so the binomial tail at
    # max_risk is an exact p-value for the null hypothesis "risk > max_risk".
    n, errors = _count_answers(thresholds, doubt[independent], wrong[independent])
    p_values = bdtr(errors, n, max_risk)

    # That test sees one row of each group, however large. So a threshold must also pass on all
    # rows, at their effective number. betainc is the same tail for counts that are not whole.
    n, errors = np.divide(_count_answers(thresholds, doubt, wrong), design_effect)
    return np.maximum(p_values, betainc(np.maximum(n - errors, 1e-300), errors + 1, 1 - max_risk))


def rows_needed(max_risk: float, confidence: float) -> int:
    """Return the fewest answers that can certify ``max_risk``, if none of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_risk))


def plan_tests(
    doubt: Floats, wrong: Mask, n_held_out: int, max_risk: float, confidence: float
) -> tuple[Floats, Floats]:
    """Return rising candidate thresholds, and each one's share of alpha = 1 - confidence.

    ``doubt`` and ``wrong`` describe pilot rows, which must not be the held-out rows. A poor
    pilot costs coverage, never validity.
    """
    if not len(doubt):
        return np.array([math.inf]), np.ones(1)
    thresholds = include_ties(np.quantile(doubt, COVERAGES, method="weibull"))
    thresholds[-1] = math.inf

    first = rows_needed(max_risk, confidence) / n_held_out
    scores = None
    if len(doubt) >= n_held_out:
        counts = _count_answers(thresholds, doubt, wrong)
        scores = power_score(*counts, n_held_out / len(doubt), max_risk, confidence)
    thresholds, tie = np.unique(thresholds, return_inverse=True)
    return thresholds, np.bincount(tie, share_alpha(COVERAGES, first, scores)).astype(np.float64)


def share_alpha(coverages: Floats, least_coverage: float, scores: Floats | None) -> Floats:
    """Return each candidate's share of alpha, given its coverage and, if known, ``power_score``.

    A run of tests ends at its first failure, and the strictest candidates fail for want of rows.
    So alpha is spread over several starts, from the least coverage that could pass.
    """
    first = min(1.0, START_RATIO * least_coverage)
    starts = np.geomspace(first, 1, 1 + math.ceil(-math.log(first, START_RATIO)))
    candidates = np.searchsorted(coverages[:-1], starts)
    shares = np.bincount(candidates, minlength=len(coverages)) / len(starts)
    if scores is not None:
        shares *= 1 - BEST_CANDIDATE_SHARE
        shares[scores.argmax()] += BEST_CANDIDATE_SHARE
    return shares


def power_score(
    n_pilot: Array, errors: Array, scale: float, max_risk: Floats | float, confidence: float
) -> Floats:
    """Return the normal score of the chance that a test passes on ``scale`` times the pilot."""
    risk, n = (errors + 0.5) / (n_pilot + 1), np.maximum(n_pilot, 1e-9) * scale
    allowed = n * max_risk - ndtri(confidence) * np.sqrt(n * max_risk * (1 - max_risk)) - 0.5
    return (allowed - n * risk) / np.sqrt(n * risk * (1 - risk) * (1 + n / (n_pilot + 1)))


def design_effects(thresholds: Floats, doubt: Floats, wrong: Mask, groups: Indices) -> Floats:
    """Return, for each threshold, the factor by which groups raise the error rate's variance."""
    effects = np.ones(len(thresholds))
    if np.bincount(groups).max(initial=0) > 1:
        for at, threshold in enumerate(thresholds):
            errors = wrong[answered := doubt <= threshold]
            if errors.any() and not errors.all():
                totals = np.bincount(groups[answered], errors - errors.mean())
                effects[at] = max(1, totals @ totals / (len(errors) * errors.var()))
    return effects


def decorrelation_lag(wrong: Mask) -> int:
    """Return the least lag at which the errors on successive rows are no longer correlated."""
    spectrum = np.abs(np.fft.rfft(wrong - wrong.mean(), 2 * len(wrong))) ** 2
    autocovariance = np.fft.irfft(spectrum)[: len(wrong) + 1]
    negligible = max(NEGLIGIBLE_CORRELATION, 3 / np.sqrt(len(wrong))) * autocovariance[0]
    return 1 + int(np.argmax(autocovariance[1:] <= negligible))


def _count_answers(thresholds: Floats, doubt: Floats, wrong: Mask) -> tuple[Indices, Indices]:
    """Return the numbers of answers, and of wrong answers, at each threshold."""
    return (
        np.searchsorted(np.sort(doubt), thresholds, side="right"),
        np.searchsorted(np.sort(doubt[wrong]), thresholds, side="right"),
    )
