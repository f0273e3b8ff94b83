"""Minimise the worst-case cross-entropy, at a radius that grows to its full size."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._base.weights import WeightedRows
from .._torch import Batches, Outcome, Recipe, make_optimizer, to_tensor, train
from .._torch.images import Layout
from ._labels import finite_moments
from ._network import is_weighted
from ._regions import REGIONS
from ._threat import Floats, Threat
from ._worst_case import WorstCase


class Table(NamedTuple):
    """Flat rows in the user's units, their class codes, and the map ``(x - center) * scale``."""

    X: NDArray[Any]
    codes: NDArray[np.intp]
    center: Floats
    scale: Floats

    def take(self, rows: NDArray[np.intp]) -> list[NDArray[Any]]:
        """Return some rows standardised, and their codes."""
        return [self.standardise(self.X[rows]), self.codes[rows]]

    def standardise(self, X: NDArray[Any]) -> Floats:
        """Return rows, or limits that may be infinite, as the network sees them."""
        shifted = X - self.center
        return np.multiply(shifted, self.scale, out=np.zeros_like(shifted), where=self.scale > 0)


def input_moments(
    X: NDArray[Any], rows: WeightedRows, layout: Layout | None
) -> tuple[Floats, Floats]:
    """Return each column's mean and deviation. The pixels of one channel share theirs."""
    mean, deviation = finite_moments(X, rows)
    if layout is None:
        return mean, deviation
    shape = layout.planes if layout.channels_first else layout.shape
    pixels = (1, 2) if layout.channels_first else (0, 1)
    mean, deviation = mean.reshape(shape), deviation.reshape(shape)
    center = mean.mean(pixels, keepdims=True)
    spread = np.sqrt((deviation**2 + (mean - center) ** 2).mean(pixels, keepdims=True))
    # The mean of equal values can round away from them, which is not a spread.
    spread *= deviation.any(pixels, keepdims=True) | (np.ptp(mean, pixels, keepdims=True) > 0)
    return np.broadcast_to(center, shape).flatten(), np.broadcast_to(spread, shape).flatten()


def input_scale(deviation: Floats, threat: Threat) -> Floats:
    """Return factors that give the perturbed columns a size near 1, and drop constant ones."""
    # An L2 ball shares its radius among the columns.
    reach = threat.radius / len(deviation) ** (1 / threat.norm)
    spread = np.hypot(deviation, reach)
    return np.divide(1, spread, out=np.zeros_like(spread), where=deviation > 0)


class Trainer:
    """The loss of a method on a table, and a run that minimises it."""

    def __init__(self, method: WorstCase, table: Table, threat: Threat, batch_size: int) -> None:
        self.method, self.table, self.batch_size = method, table, batch_size
        self.device = method.generator.device
        self.region = REGIONS[threat.norm]
        self.radius = to_tensor(threat.radius * table.scale, self.device)
        largest = np.finfo(np.float32).max
        self.low, self.high = (
            to_tensor(table.standardise(side).clip(-largest, largest), self.device)
            for side in (threat.low, threat.high)
        )

    def loss(self, x: Tensor, codes: Tensor, weight: Tensor, share: float = 1.0) -> Tensor:
        """Return the mean weighted loss at a share of the radius."""
        radius = share * self.radius
        low = (self.low - x).clamp_(max=0).clamp_(min=-radius)
        high = (self.high - x).clamp_(min=0).clamp_(max=radius)
        return (self.method.loss(x, codes, self.region(radius, low, high), share) * weight).mean()

    def score(self, rows: WeightedRows) -> float:
        """Return minus the mean loss of some rows, at the full radius."""
        total = 0.0
        for start in range(0, len(rows.rows), self.batch_size):
            part = slice(start, start + self.batch_size)
            batch = *self.table.take(rows.rows[part]), rows.weight[part] / rows.weight.sum()
            x, codes, weight = (to_tensor(array, self.device) for array in batch)
            total += len(x) * self.loss(x, codes, weight).item()
        return -total

    def run(self, rows: WeightedRows, watched: WeightedRows | None, recipe: Recipe) -> Outcome:
        """Train on ``rows``, and score ``watched`` after each epoch."""
        batches = Batches(
            lambda positions: self.table.take(rows.rows[positions]),
            rows.weight,
            self.batch_size,
            self.method.generator,
        )
        ramp_epochs = self.method.ramp * recipe.epochs
        if recipe.patience is not None:
            # The run must not lose patience before it has seen the full radius.
            ramp_epochs = min(ramp_epochs, recipe.patience / 2)
        n_steps = 0

        def loss(x: Tensor, codes: Tensor, weight: Tensor) -> Tensor:
            nonlocal n_steps
            n_steps += 1
            progress = min(1, n_steps / (ramp_epochs * len(batches)))
            return self.loss(x, codes, weight, progress**2)

        network = self.method.network
        # Convolutions run faster with the channels last.
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        score = None if watched is None else lambda: self.score(watched)
        groups = [
            {
                "params": layer.parameters(),
                "lr": recipe.learning_rate * self.method.rate_factor(layer),
            }
            for layer in filter(is_weighted, network)
        ]
        optimizers = [make_optimizer(groups, recipe)]
        return train(network, batches, recipe, loss=loss, score=score, optimizers=optimizers)
