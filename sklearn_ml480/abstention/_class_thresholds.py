"""Candidate rules for a bound on each class's risk, with a threshold for each predicted class.

A class's risk is the error rate among its own answered rows. Its errors are rows predicted as
*other* classes, so it falls when their thresholds are tightened and its own is not. One shared
threshold cannot do that. The candidates are nested, so they are tested as single thresholds are.
"""

import numpy as np
from scipy.special import ndtr

from .._base.types import Floats, Indices
from ._certificate import power_score
from ._chow import chow_rule, include_ties

# The rows predicted as a class are withheld in slices: so many for all classes together, and at
# least so many for each.
N_SLICES, FEWEST_SLICES = 400, 10


def threshold_path(
    proba: Floats, truth: Indices, max_risk: Floats, n_held_out: int, confidence: float
) -> tuple[Floats, Floats]:
    """Return rising thresholds, of shape (candidates, classes), and each candidate's power score.

    The rows are the pilot's, and ``max_risk`` is 1 for a class with no bound. Starting with every
    row answered, each step withholds a slice of one predicted class, never that of the class that
    is least likely to pass its test. It takes the one that, row for row, most helps all the classes
    that may fail. With two classes the step is forced, so the path passes through the rule of most
    coverage for every level of power.
    """
    n_classes = proba.shape[1]
    best, doubt, _ = chow_rule(proba)
    cuts, slices = _slice_by_doubt(best, doubt, n_classes)
    cells = np.ravel_multi_index((best, slices), shape := (n_classes, cuts.shape[1] - 1))
    # Each is indexed by true class, predicted class and slice.
    counts, expected = np.zeros((2, n_classes, *shape))
    np.add.at(counts.reshape(n_classes, -1), (truth, cells), 1)
    np.add.at(expected.reshape(n_classes, -1).T, cells, proba)
    expected += counts  # the probabilities smooth the few errors that one slice has
    sizes, classes = counts.sum(axis=0), np.arange(n_classes)
    n_answered, n_right = counts.sum(axis=(1, 2)), counts[classes, classes].sum(axis=1)
    bounded, scale = np.flatnonzero(max_risk < 1), n_held_out / len(truth)
    # A class's excess is errors - max_risk * answers. Withholding an error lowers it, and
    # withholding a right answer raises it.
    excess_per_row = (bounded[:, None] != classes) - max_risk[bounded, None]
    excess = excess_per_row[..., None] * expected[bounded]

    thresholds, path, scores = cuts[:, 0].copy(), [], []
    while sizes.any():
        n, errors = n_answered[bounded], (n_answered - n_right)[bounded]
        score = power_score(n, errors, scale, max_risk[bounded], confidence)
        path.append(thresholds.copy())
        scores.append(score.min())

        # Each class's excess is weighted by its chance of failing, over its standard deviation.
        price = ndtr(-score) / np.sqrt((n + 1) * max_risk[bounded])
        gains = np.cumsum(np.tensordot(price, excess, 1) * (sizes > 0), axis=1)
        per_row = gains / np.maximum(sizes.cumsum(axis=1), 1)
        gain = per_row.max(axis=1, where=sizes > 0, initial=-np.inf)
        choices = np.flatnonzero(sizes.any(axis=1))
        j = choices[np.where(classes == bounded[score.argmin()], -np.inf, gain)[choices].argmax()]
        k = np.flatnonzero(sizes[j])[0]
        thresholds[j], sizes[j, k] = cuts[j, k + 1], 0
        n_answered -= counts[:, j, k]
        n_right[j] -= counts[j, j, k]
    return np.array(path[::-1]), np.array(scores[::-1])


def first_to_answer(path: Floats, best: Indices, doubt: Floats) -> Floats:
    """Return the position of the first candidate that answers each row. All later ones do too."""
    positions = np.empty(len(best))
    for j in np.unique(best):
        positions[best == j] = np.searchsorted(path[:, j], doubt[best == j])
    return positions


def _slice_by_doubt(best: Indices, doubt: Floats, n_classes: int) -> tuple[Floats, Indices]:
    """Return each predicted class's cuts, falling from inf to -inf, and each row's slice."""
    n_slices = max(N_SLICES // n_classes, FEWEST_SLICES)
    cuts = np.full((n_classes, n_slices + 1), np.inf)
    cuts[:, -1] = -np.inf
    slices, levels = np.empty_like(best), np.linspace(1, 0, n_slices + 1)[1:-1]
    for j in np.unique(best):
        own = doubt[best == j]
        cuts[j, 1:-1] = include_ties(np.quantile(own, levels))
        slices[best == j] = np.searchsorted(-cuts[j], -own, side="right") - 1
    return cuts, slices
