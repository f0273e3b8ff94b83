"""What a converter returns, and the links from scores to probabilities."""

from typing import Any, NamedTuple

from ._graph import Tensor, concatenate


class NotExportable(ValueError):
    """A model has a setting that no graph of ours computes. The message says which."""


class Classes(NamedTuple):
    """A column for each class, or for each component of a mixture."""

    ranking: Tensor  # the prediction is its first largest
    probabilities: Tensor | None
    scores: Tensor | None = None  # ``decision_function``, or a mixture's ``score_samples``


def from_scores(scores: Tensor, model: Any, log_odds_per_score: Any = 1.0) -> Classes:
    """Return classes by the softmax of their scores. Two classes share one, as -F and F."""
    if len(model.classes_) > 2:
        return Classes(scores, _softmax(scores, log_odds_per_score), scores)
    both = concatenate([-scores, scores], axis=1)
    return Classes(both, _softmax(both, log_odds_per_score / 2), both)


def from_margins(scores: Tensor, model: Any, loss: str) -> Classes:
    """Return classes whose scores minimise the log loss, or else the exponential loss."""
    if loss != "exponential":
        return from_scores(scores, model)
    if len(model.classes_) == 2:
        return from_scores(scores, model, 2.0)
    log_odds = scores + scores  # of each class against the rest
    log_sigmoid = log_odds.minimum(0.0) - ((-abs(log_odds)).op("Exp") + 1.0).op("Log")
    return Classes(scores, _softmax(log_sigmoid, 1.0), scores)


def _softmax(scores: Tensor, factor: float) -> Tensor:
    return (scores if factor == 1 else scores * factor).op("Softmax", axis=1)
