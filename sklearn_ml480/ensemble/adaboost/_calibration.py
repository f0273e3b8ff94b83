"""The temperatures that turn AdaBoost's scores into probabilities, and the rows that fit them.

Boosting inflates its scores on the training rows, so a temperature is fitted on rows that were
held out, unless the rows are too many for the stumps to overfit.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.affine import one_per_class
from ..._base.types import Floats, Indices
from ..._glm.temperature import fit_temperature
from .._boosting import n_outputs
from .._members import take
from .._sample import WeightedSample, hold_out, thin
from ._algorithm import Round

# Takes scores, X, models and their alphas, and adds the weighted votes on X to the scores.
AddVotes = Callable[[Floats, Any, Sequence[Any], Sequence[float]], None]

# At the minimum of the exponential loss, a score is half the log-odds.
IDEAL_TEMPERATURE = 0.5
N_FOLDS = 3
# Only one number is being fitted, so no more folds are run once this many rows have been held
# out, and no more than MAX_ROWS are scored.
ENOUGH_ROWS, MAX_ROWS = 300, 4000
# Training scores are hardly optimistic if the classes other than the largest have this many rows
# for each stump.
ROWS_PER_STUMP = 30
# Calibration has its own seed, so that a fit with stumps is deterministic.
SEED = 0


class Fold(NamedTuple):
    """A boosted model, and rows on which its scores can be trusted."""

    rounds: list[Round]
    held: WeightedSample


def calibration_folds(
    sample: WeightedSample,
    rounds: list[Round],
    are_stumps: bool,
    boost: Callable[[WeightedSample], Iterable[Round]],
) -> Iterator[Fold]:
    """Yield the model with some of its own rows if they are plentiful, else cross-validate it."""
    per_class = max(MAX_ROWS // sample.n_classes, 10)
    counts = sample.by_class(sample.copies)
    if are_stumps and counts.sum() - counts.max() >= ROWS_PER_STUMP * len(rounds):
        yield Fold(rounds, thin(sample, per_class, SEED))
        return
    n_held = 0.0
    for fold in range(N_FOLDS):
        train, held = hold_out(sample, N_FOLDS, fold, SEED)
        if len(held.rows) and n_held < ENOUGH_ROWS:
            n_held += held.copies.sum()
            yield Fold(list(boost(train)), thin(held, per_class, SEED))


def fit_temperatures(rounds: list[Round], folds: list[Fold], X: Any, add_votes: AddVotes) -> Floats:
    """Return a temperature for the model after each of ``rounds``.

    They are fitted after all the rounds, half of them, a quarter and so on, and interpolated.
    A fold's model may vote on another scale, so its scores are brought to the final model's.
    """
    if not folds:
        return np.full(len(rounds), IDEAL_TEMPERATURE)
    stages = sorted({max(len(rounds) >> k, 1) for k in range(len(rounds).bit_length())})
    targets, scale = _pooled_targets([fold.held for fold in folds]), _score_scale(rounds)
    staged = [_scaled_scores(fold, stages, X, add_votes) for fold in folds]
    temperature, fitted = IDEAL_TEMPERATURE, []
    for stage, *parts in zip(stages, *staged, strict=True):
        scores = one_per_class(np.concatenate(parts) * scale[stage - 1])
        temperature, _ = fit_temperature(scores, *targets, temperature)
        fitted.append(temperature)
    return np.interp(np.arange(1, len(rounds) + 1), stages, fitted)


class HeldOutLogLoss:
    """The loss that early stopping watches, with the temperature refitted after each round."""

    def __init__(self, held: WeightedSample, X: Any, add_votes: AddVotes) -> None:
        self._X, self._targets = take(X, held.rows), _pooled_targets([held])
        self._scores = np.zeros((len(held.rows), n_outputs(held.n_classes)))
        self._add_votes = add_votes
        self.temperatures: list[float] = []

    def __call__(self, latest: Round) -> float:
        self._add_votes(self._scores, self._X, [latest.model], [latest.alpha])
        start = self.temperatures[-1] if self.temperatures else IDEAL_TEMPERATURE
        temperature, loss = fit_temperature(one_per_class(self._scores), *self._targets, start)
        self.temperatures.append(temperature)
        return loss


def _scaled_scores(fold: Fold, stages: list[int], X: Any, add_votes: AddVotes) -> Iterator[Floats]:
    """Yield the held-out scores after each stage, divided by their model's scale."""
    rounds, held = fold
    X = take(X, held.rows)
    scores = np.zeros((len(held.rows), n_outputs(held.n_classes)))
    scale, done = _score_scale(rounds), 0
    for stage in stages:
        # The fold may have run fewer or more rounds than the final model.
        stop = len(rounds) if stage == stages[-1] else min(stage, len(rounds))
        if new := rounds[done:stop]:
            add_votes(scores, X, [r.model for r in new], [r.alpha for r in new])
        done = stop
        yield scores / scale[stop - 1]


def _score_scale(rounds: list[Round]) -> Floats:
    """Return the size of a score after each round, were all its votes to agree."""
    return np.maximum(np.cumsum([r.mean_vote for r in rounds]), 1e-12)


def _pooled_targets(samples: list[WeightedSample]) -> tuple[Indices, Floats, float]:
    """Return the labels, their shares of the weight, and label smoothing worth one row."""
    labels = np.concatenate([sample.labels for sample in samples])
    weight = np.concatenate([sample.weight for sample in samples])
    n_copies = sum(sample.copies.sum() for sample in samples)
    return labels, weight / weight.sum(), max(1 / (n_copies + 1), 1e-9)
