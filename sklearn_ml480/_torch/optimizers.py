"""Optimisers by name, and one step of descent."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn, optim

from .recipe import Recipe

SOLVERS = ("sgd", "adagrad", "adadelta", "rmsprop", "adam", "adamw")


def make_optimizer(parameters: Iterable[Any], recipe: Recipe) -> optim.Optimizer:
    """Return the recipe's optimiser over tensors, or over torch's parameter groups."""
    shared: dict[str, Any] = {
        "lr": float(recipe.learning_rate),
        "weight_decay": recipe.weight_decay,
    }
    if recipe.solver == "sgd":
        nesterov = recipe.nesterov and recipe.momentum > 0
        return optim.SGD(parameters, momentum=recipe.momentum, nesterov=nesterov, **shared)
    if recipe.solver == "adadelta":  # It keeps its default epsilon, which sizes its first steps.
        return optim.Adadelta(parameters, **shared)
    shared["eps"] = recipe.epsilon
    if recipe.solver == "adagrad":
        return optim.Adagrad(parameters, **shared)
    if recipe.solver == "rmsprop":
        return optim.RMSprop(parameters, **shared)
    shared["decoupled_weight_decay"] = recipe.solver == "adamw"
    betas = (float(recipe.betas[0]), float(recipe.betas[1]))
    return optim.Adam(parameters, betas=betas, fused=True, **shared)


def optimizer_decaying_matrices(module: nn.Module, recipe: Recipe) -> optim.Optimizer:
    """Return the recipe's optimiser, with no weight decay on biases and other vectors."""
    groups = [
        {"params": [p for p in module.parameters() if p.ndim > 1]},
        {"params": [p for p in module.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    return make_optimizer(groups, recipe)


def descend(
    optimizer: optim.Optimizer,
    loss: torch.Tensor,
    clip_norm: float | None = None,
    on_gradient: Callable[[], None] | None = None,
) -> None:
    """Take one step on ``loss``. Only this optimiser's parameters get gradients."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    # Frozen ones too, or the optimiser would apply their last gradient at every step.
    for parameter in parameters:
        parameter.grad = None
    parameters = [p for p in parameters if p.requires_grad]
    if not (parameters and loss.requires_grad):
        return
    loss.backward(inputs=parameters)
    if on_gradient is not None:
        on_gradient()
    if clip_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=True)
    optimizer.step()
