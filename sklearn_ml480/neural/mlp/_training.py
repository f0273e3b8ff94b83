"""The minimisation of the perceptron's loss by mini-batch gradient descent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from ..._base.types import Array, Floats
from ..._torch import Batches, Outcome, Recipe, load_optimizer, make_optimizer, train
from .._embedding import TABLE_EPSILON
from .._output_layers import OutputLayer
from .._regularization import COLUMN_RATE
from ._dataset import ScaledExamples
from ._fused import FusedStep
from ._loss import PerceptronLoss
from ._network import Perceptron

# Neighbouring ramps get similar gradients, whose steps add up. So each has this share of the rate.
RAMP_RATE = 0.5


@dataclass
class Validation:
    """Held-out rows, and the estimator's own metric on them after each epoch."""

    data: ScaledExamples
    metric: Callable[[Array, Array, Floats], float]
    metrics: list[float] = field(default_factory=list)

    def score(self, network: Perceptron, output_layer: OutputLayer) -> float:
        """Record the metric, and return minus the loss, which is steadier to stop by."""
        data, device = self.data, output_layer.prior_tensor.device
        losses, scores = [], []
        for block in data.blocks(max(bias.numel() for bias in network.intercepts)):
            scores.append(network(data.inputs(block).to(device)))
            losses.append(output_layer.losses(scores[-1], data.targets(block).to(device)))
        loss = float(np.average(torch.cat(losses).cpu().numpy(), weights=data.weight))
        metric = np.nan
        if np.isfinite(loss):
            predicted = output_layer.link()(torch.cat(scores)).cpu().numpy()
            metric = self.metric(data.target[data.rows], predicted, data.weight)
        self.metrics.append(metric)
        return -loss


def perceptron_optimizer(
    network: Perceptron, recipe: Recipe, batch_size: int, state: list[Any] | None
) -> torch.optim.Optimizer:
    """Return the optimiser, which resumes from ``state``. A group's ``part`` sets its decay."""
    rate = recipe.learning_rate
    table_options = {"eps": TABLE_EPSILON / batch_size} if recipe.solver != "adadelta" else {}
    groups: list[dict[str, Any]] = [
        {"params": [*network.coefs, network.indicators], "part": "weights"},
        {"params": [*network.intercepts, *network.norms.parameters()]},
        {
            "params": [network.column_factors, network.input_factors],
            "lr": COLUMN_RATE * rate,
            "part": "factors",
        },
        {"params": [network.ramps], "lr": RAMP_RATE * rate, "part": "ramps"},
        {"params": [network.table], "part": "weights", **table_options},
    ]
    groups = [group | {"params": [p for p in group["params"] if p is not None]} for group in groups]
    groups = [group for group in groups if group["params"]]
    optimizer = make_optimizer(groups, recipe)
    if state is not None:
        load_optimizer(optimizer, state)
    return optimizer


def minimize(
    loss: PerceptronLoss,
    batches: Batches,
    optimizer: torch.optim.Optimizer,
    recipe: Recipe,
    validation: Validation | None,
    fused: FusedStep | None,
) -> Outcome:
    """Train the network in place: the shared loop takes one step of the optimiser per batch."""
    network, steps = loss.network, count()

    def on_batch(*batch: Any) -> Any:
        for group in optimizer.param_groups:
            if part := group.get("part"):
                slowdown = RAMP_RATE if part == "ramps" else 1
                group["weight_decay"] = loss.regularization.weight_decay(part) / slowdown
        return (fused or loss)(next(steps), *batch)

    score = None if validation is None else lambda: validation.score(network, loss.output_layer)
    run = partial(train, network, batches, recipe, score=score, optimizers=[optimizer])
    if fused is None:
        return run(loss=on_batch)
    # The loop reports a run that overflows.
    with np.errstate(all="ignore"):
        return run(step=on_batch)
