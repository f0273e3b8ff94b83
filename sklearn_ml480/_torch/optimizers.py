"""Optimisers by name, and one step of descent."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import optim

from .recipe import Recipe


def _sgd(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    nesterov = recipe.nesterov and recipe.momentum > 0
    return optim.SGD(parameters, momentum=recipe.momentum, nesterov=nesterov, **shared)


def _adagrad(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    return optim.Adagrad(parameters, eps=recipe.epsilon, **shared)


def _adadelta(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    # Adadelta's epsilon sets the size of its first steps, so it keeps its own.
    return optim.Adadelta(parameters, **shared)


def _rmsprop(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    return optim.RMSprop(parameters, eps=recipe.epsilon, **shared)


def _adam(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    betas = (float(recipe.betas[0]), float(recipe.betas[1]))
    return optim.Adam(parameters, betas=betas, eps=recipe.epsilon, fused=True, **shared)


def _adamw(parameters: Any, recipe: Recipe, **shared: Any) -> optim.Optimizer:
    return _adam(parameters, recipe, decoupled_weight_decay=True, **shared)


SOLVERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": _sgd,
    "adagrad": _adagrad,
    "adadelta": _adadelta,
    "rmsprop": _rmsprop,
    "adam": _adam,
    "adamw": _adamw,
}


def make_optimizer(parameters: Iterable[Any], recipe: Recipe) -> optim.Optimizer:
    """Return the recipe's optimiser over tensors, or over torch's parameter groups."""
    return SOLVERS[recipe.solver](
        parameters, recipe, lr=float(recipe.learning_rate), weight_decay=recipe.weight_decay
    )


def descend(
    optimizer: optim.Optimizer,
    loss: torch.Tensor,
    clip_norm: float | None = None,
    on_gradient: Callable[[], None] | None = None,
) -> None:
    """Take one step on ``loss``. Only this optimiser's parameters get gradients."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    if on_gradient is not None:
        on_gradient()
    if clip_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=True)
    optimizer.step()
