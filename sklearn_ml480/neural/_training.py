"""Training a perceptron on weighted rows, through the shared loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._base.blocks import row_blocks
from .._base.weights import WeightedRows
from .._torch import (
    Batches,
    Outcome,
    Recipe,
    dump_optimizer,
    load_optimizer,
    make_optimizer,
    to_tensor,
    train,
)
from ._network import Noise, Perceptron, as_input
from ._objectives import Objective
from ._scaling import Scaling, stays_sparse

# Scaled rows are kept, rather than rebuilt for each batch, up to this many cells.
MAX_KEPT_CELLS = 2**24
# A loss this many times that of a constant prediction means that training blew up.
BLOW_UP = 10


def scaled_input(block: Any, scaling: Scaling | None, dtype: torch.dtype) -> Tensor:
    """Return a block of the user's rows as the network's input."""
    if scaling is not None:
        block = scaling.apply(block)
    elif sparse.issparse(block) and not stays_sparse(block):
        block = block.toarray()
    return as_input(block, dtype)


def cells_per_row(X: Any) -> int:
    """Return about how many numbers one row of X takes as the network's input."""
    return 4 * X.nnz // X.shape[0] + 1 if stays_sparse(X) else X.shape[1]


class Table:
    """Weighted rows of X and their targets, served to the network in pieces."""

    def __init__(
        self, X: Any, target: NDArray[Any], rows: WeightedRows, scaling: Scaling | None
    ) -> None:
        self.X, self.target, self.scaling = X, target, scaling
        self.rows, self.weight = rows

    def take(self, positions: Any) -> tuple[Tensor, Tensor]:
        x = scaled_input(self.X[self.rows[positions]], self.scaling, torch.float32)
        return x, self.targets(positions)

    def targets(self, positions: Any) -> Tensor:
        target = self.target[self.rows[positions]]
        return to_tensor(target if target.ndim == 1 else target.astype(np.float32))

    def mean_target(self, n_outputs: int) -> NDArray[np.float64]:
        """Return the share of each class code, or the mean of each column of targets."""
        share = self.weight / self.weight.sum()
        if self.target.ndim == 1:
            return np.bincount(self.target[self.rows], share, n_outputs).astype(np.float64)
        parts = [share[block] @ self.target[self.rows[block]] for block in self.blocks(n_outputs)]
        return np.sum(parts, axis=0)

    def null_loss(self, objective: Objective) -> float:
        """Return the loss of the best constant prediction."""
        scores = to_tensor(objective.null_scores())
        targets = map(self.targets, self.blocks(len(scores)))
        losses = [objective.losses(scores.expand(len(part), -1), part) for part in targets]
        return float(np.average(torch.cat(losses).numpy(), weights=self.weight))

    def blocks(self, width: int = 1) -> list[slice]:
        return list(row_blocks(len(self.rows), max(width, cells_per_row(self.X))))

    def batches(self, batch_size: int, generator: torch.Generator) -> Batches:
        n_cells = len(self.rows) * (self.X.shape[1] + self.target[0].size)
        if stays_sparse(self.X) or n_cells > MAX_KEPT_CELLS:
            return Batches(self.take, self.weight, batch_size, generator)
        whole = [torch.cat(parts) for parts in zip(*map(self.take, self.blocks()), strict=True)]
        return Batches(whole, self.weight, batch_size, generator)


class Penalties(NamedTuple):
    """What is added to the mean loss: ``l2 / 2 * sum(W^2) + l1 * sum(|W|)``, and smoothing."""

    l2: float
    l1: float
    smoothing: float

    def add_to(self, loss: Tensor, coefs: list[Tensor]) -> Tensor:
        if self.l2:
            loss = loss + self.l2 / 2 * sum(coef.square().sum() for coef in coefs)
        if self.l1:
            loss = loss + self.l1 * sum(coef.abs().sum() for coef in coefs)
        return loss


@dataclass
class Validation:
    """Held-out rows, and the estimator's own metric on them after each epoch."""

    table: Table
    metric: Callable[[NDArray[Any], NDArray[Any], NDArray[np.float64]], float]
    metrics: list[float] = field(default_factory=list)

    def score(self, network: Perceptron, objective: Objective) -> float:
        """Return minus the held-out loss, which is steadier than accuracy, and note the metric."""
        table, device = self.table, objective.prior_tensor.device
        losses, scores = [], []
        for block in table.blocks(max(len(bias) for bias in network.intercepts)):
            x, target = (tensor.to(device) for tensor in table.take(block))
            scores.append(network(x))
            losses.append(objective.losses(scores[-1], target))
        loss = float(np.average(torch.cat(losses).cpu().numpy(), weights=table.weight))
        metric = np.nan
        if np.isfinite(loss):
            predicted = objective.link()(torch.cat(scores)).cpu().numpy()
            metric = self.metric(table.target[table.rows], predicted, table.weight)
        self.metrics.append(metric)
        return -loss


def fit_perceptron(
    network: Perceptron,
    objective: Objective,
    batches: Batches,
    recipe: Recipe,
    *,
    noise: Noise,
    penalties: Penalties,
    validation: Validation | None,
    memory: list[Any] | None,
) -> tuple[Outcome, list[Any]]:
    """Train in place. Return what happened and the optimiser's memory, to continue from."""
    coefs = list(network.coefs)
    others = [*network.intercepts, *network.norms.parameters()]
    optimizer = make_optimizer([{"params": coefs}, {"params": others, "weight_decay": 0}], recipe)
    if memory is not None:
        load_optimizer(optimizer, memory)

    def loss(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        losses = objective.losses(network(x, noise), target, penalties.smoothing)
        return penalties.add_to((losses * weight).mean(), coefs)

    score = None if validation is None else lambda: validation.score(network, objective)
    outcome = train(network, batches, recipe, loss=loss, score=score, optimizers=[optimizer])
    return outcome, dump_optimizer(optimizer)


def blew_up(losses: list[float], start: float) -> bool:
    """Tell whether the loss soared from ``start`` and ended no better, although it is finite."""
    return max(losses) > BLOW_UP * (start + 0.1) and losses[-1] > 0.9 * start
