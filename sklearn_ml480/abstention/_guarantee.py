"""Certify ``max_risk`` on a split of the rows, overall or by class, or say why it cannot be."""

from typing import NamedTuple

import numpy as np

from .._base.errors import warn
from .._base.types import Array, Floats, Indices, Mask
from ._certificate import (
    decorrelation_lag,
    design_effects,
    learn_then_test,
    plan_tests,
    risk_p_values,
    rows_needed,
    share_alpha,
)
from ._chow import chow_rule
from ._class_thresholds import first_to_answer, threshold_path
from ._splits import RowSplit

REMEDY = "Give more rows or a better classifier, or raise validation_fraction or max_risk."
DEPENDENCE = (
    " The {} rows that were held out count as so few because they share groups, are near-copies, "
    "or are neighbours in time. If rows that look alike are independent, pass "
    "groups=np.arange(len(y))."
)


class Certificate(NamedTuple):
    """The certified threshold, and the share of the held-out rows that it answers.

    For bounds by class there is a threshold for each, and ``path`` has all the candidates.
    """

    max_doubt: float | Floats
    coverage: float
    path: Floats | None


def certify(
    proba: Floats,
    truth: Indices,
    split: RowSplit,
    classes: Array,
    max_risk: float | Floats,
    confidence: float,
    *,
    in_order: bool,
) -> Certificate:
    """Plan the tests on the pilot rows, and run them on the held-out rows.

    ``proba`` is for the pilot rows and then the held-out ones, and ``truth`` for all of X.
    ``in_order`` says that the order of the rows may be that of time.
    """
    rows, n_held_out = np.r_[split.pilot, split.held_out], len(split.independent)
    pilot, held_out = slice(len(split.pilot)), slice(len(split.pilot), None)
    truth, groups = truth[rows], split.groups[rows]
    best, doubt, _ = chow_rule(proba)
    wrong, path = best != truth, None
    if isinstance(max_risk, np.ndarray):
        bounds = [(truth == c, max_risk[c]) for c in np.flatnonzero(max_risk < 1)]
        path, scores = threshold_path(proba[pilot], truth[pilot], max_risk, n_held_out, confidence)
        # Positions on the path stand in for doubts and thresholds, so the same tests apply.
        doubt, thresholds = first_to_answer(path, best, doubt), np.arange(len(path), dtype=float)
        coverages = np.searchsorted(np.sort(doubt[pilot]), thresholds, "right") / len(split.pilot)
        least = sum(rows_needed(risk, confidence) for _, risk in bounds) / n_held_out
        shares = share_alpha(coverages, least, scores)
    else:
        bounds = [(np.ones(len(rows), dtype=bool), max_risk)]
        thresholds, shares = plan_tests(
            doubt[pilot], wrong[pilot], n_held_out, max_risk, confidence
        )

    # The exact test takes one row of each group, spaced out if their errors are autocorrelated.
    tested = len(split.pilot) + np.searchsorted(split.held_out, split.independent)
    if in_order:
        tested = tested[:: max(decorrelation_lag((wrong & among)[tested]) for among, _ in bounds)]
    is_held_out = np.arange(len(rows)) >= len(split.pilot)
    is_tested = _mask(tested, len(rows))
    # Design effects use every row once, the pilot's too: by chance, the held-out rows alone may
    # not show that a group's errors are correlated.
    is_first = _mask(np.unique(rows, return_index=True)[1], len(rows))
    p_values, sizes = [], []
    for among, risk in bounds:
        seen, own = among & is_first, among & is_held_out
        effects = design_effects(thresholds, doubt[seen], wrong[seen], groups[seen])
        p_values.append(
            risk_p_values(thresholds, doubt[own], wrong[own], risk, is_tested[own], effects)
        )
        sizes.append((min(is_tested[own].sum(), round(own.sum() / effects[-1])), own.sum()))

    last = learn_then_test(np.array(p_values), shares, confidence)
    if last >= 0:
        coverage = float(np.mean(doubt[held_out] <= thresholds[last]))
        return Certificate(float(thresholds[last]) if path is None else path[last], coverage, path)
    n_effective, n_rows = np.transpose(sizes)
    note = DEPENDENCE.format(len(split.held_out)) if (n_effective < n_rows).any() else ""
    if not isinstance(max_risk, np.ndarray):
        warn(_overall_failure(n_effective[0], max_risk, confidence) + note)
        return Certificate(-np.inf, 0.0, None)
    labels, risks = classes[max_risk < 1].tolist(), max_risk[max_risk < 1]
    warn(_class_failure(labels, risks, n_effective, np.array(p_values), confidence) + note)
    return Certificate(np.full(len(classes), -np.inf), 0.0, path)


def _mask(positions: Indices, length: int) -> Mask:
    return np.bincount(positions, minlength=length) > 0


def _overall_failure(n_rows: int, max_risk: float, confidence: float) -> str:
    return (
        f"{n_rows} held-out rows cannot show an error of at most max_risk={max_risk} with "
        f"confidence={confidence}, so the model abstains on every row. That takes at least "
        f"{rows_needed(max_risk, confidence)} confident answers with no error among them, and "
        f"several times as many with some. {REMEDY}"
    )


def _class_failure(
    labels: list[object], risks: Floats, n_rows: Indices, p_values: Floats, confidence: float
) -> str:
    """Name the classes with too few rows, or else those that fail under the best candidate."""
    needed = np.array([rows_needed(risk, confidence) for risk in risks])
    if (is_named := n_rows < needed).any():
        cause, remedy = "too few rows", "Give more rows, or raise its risk or leave it out."
    else:
        closest = p_values[:, np.lexsort([p_values.sum(axis=0), p_values.max(axis=0)])[0]]
        is_named = closest >= min(closest.max(), 1 - confidence)
        cause = "too many errors for its number of rows"
        remedy = f"{REMEDY} If the class is seldom predicted, set class_weight in the classifier."
    named = "; ".join(
        f"class {labels[c]!r} has {n_rows[c]} held-out rows, and a risk of {risks[c]:g} takes at "
        f"least {needed[c]} answers with no error"
        for c in np.flatnonzero(is_named)
    )
    return (
        f"max_risk cannot be shown with confidence={confidence}, so the model abstains on every "
        f"row. A class has {cause}: {named}. {remedy}"
    )
