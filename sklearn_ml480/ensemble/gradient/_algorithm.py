"""Gradient boosting: gradient descent on the scores, with each step fitted by a weak regressor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Floats
from .._weak_regressors import WeakFit, WeakRegressor
from ._losses import Loss

# A step that still raises the loss after this many halvings is not taken at all.
MAX_HALVINGS = 12


class Round(NamedTuple):
    """What one round adds to the model."""

    members: list[Any]  # one for each output
    loss: float  # on the training rows, after the round
    shrinkage: float  # the share of the fitted step that was taken
    # The loss of the rows outside the round's bag, and how far the round lowered it.
    out_of_bag: tuple[float, float] = (0.0, 0.0)


def members_of(rounds: list[Round]) -> list[Any]:
    return [member for each in rounds for member in each.members]


def gradient_boosting(
    loss: Loss,
    learner: WeakRegressor,
    scores: Floats,
    learning_rate: float,
    bags: Iterator[Floats] | None = None,
) -> Iterator[Round]:
    """Yield rounds that move ``scores``, until the caller stops asking.

    A round fits the learner to the negative gradient, finds the step along it that minimises the
    loss, and takes ``learning_rate`` of that step. With ``bags``, each round sees only the next of
    them: the part of each row that is in a random subsample.
    """
    value = first = loss.evaluate(scores)
    if not np.isfinite(value):
        raise ValueError(
            "The loss or its gradient is not finite at the start. It must be defined for every "
            "real score, zero included: put any link, such as exp(score), inside it."
        )
    while True:
        bag = None if bags is None else next(bags)
        fits = [_fit_step(loss, learner, k, score, bag) for k, score in enumerate(scores)]
        # A subsample's step may well raise the loss of all rows a little.
        before = value if bag is None else first
        shrinkage, value = _backtrack(loss, scores, fits, learning_rate * loss.damping, before)
        yield Round([learner.member(fit, shrinkage) for fit in fits], value, shrinkage)


def _fit_step(
    loss: Loss, learner: WeakRegressor, k: int, scores: Floats, bag: Floats | None
) -> WeakFit:
    """Return a fit to the k-th negative gradient, with the steps that minimise the loss."""
    weight, gradient = loss.fitting_weight(k), loss.negative_gradient[k]
    fit = (
        learner.fit(weight, gradient) if bag is None else learner.fit(weight * bag, gradient * bag)
    )
    if loss.fit_is_step:
        return fit
    direction = fit.direction if bag is None else fit.direction.within(bag)
    return learner.with_steps(fit, loss.steps(k, scores, direction)[: len(fit.steps)])


def _backtrack(
    loss: Loss, scores: Floats, fits: list[WeakFit], shrinkage: float, before: float
) -> tuple[float, float]:
    """Move the scores by ``shrinkage`` of the steps, halved for as long as the loss would rise.

    Return the share that was taken, and the new loss.
    """
    ceiling = before + 1e-12 * abs(before) if loss.is_stationary else np.inf
    taken = 0.0
    for halvings in range(MAX_HALVINGS + 1):
        trial = shrinkage / 2**halvings if halvings < MAX_HALVINGS else 0.0
        for score, fit in zip(scores, fits, strict=True):
            fit.direction.move(score, (trial - taken) * fit.steps)
        taken, value = trial, loss.evaluate(scores)
        if value <= ceiling:
            break
    return taken, value
