"""Minimise the worst-case cross-entropy, at a radius that grows to its full size."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._base.types import Array, Floats, Indices
from .._data.encoding import GAP, NUMBER, Encoding
from .._data.weights import WeightedRows
from .._torch import Batches, Outcome, Recipe, make_optimizer, to_tensor, train
from .._torch.images import Layout, Moments, channel_moments
from ._network import is_weighted
from ._regions import REGIONS
from ._threat import ThreatModel
from ._worst_case import WorstCase

FLOAT32_MAX = np.finfo(np.float32).max


class TrainingData(NamedTuple):
    """Flat rows in the user's units, their class codes, and the map ``(x - center) * scale``."""

    X: Array
    codes: Indices
    center: Floats
    scale: Floats
    limits: Floats  # The model clips placeholders to these.

    def standardise(self, X: Array) -> Floats:
        """Return rows, or limits that may be infinite, as the network sees them."""
        shifted = X - self.center
        return np.multiply(shifted, self.scale, out=np.zeros_like(shifted), where=self.scale > 0)


def input_moments(X: Array, rows: WeightedRows, layout: Layout | None) -> Moments:
    """Return each column's moments. The pixels of one channel share theirs."""
    layout = layout or Layout((X.shape[1], 1, 1), channels_first=True)
    n_channels = layout.planes[0]
    n_pixels, place = X.shape[1] // n_channels, np.arange(X.shape[1])
    channel = place // n_pixels if layout.channels_first else place % n_channels
    return Moments(*(part[..., channel] for part in channel_moments(X, rows, layout)))


def encoded_moments(X: Array, rows: WeightedRows, encoding: Encoding) -> Moments:
    """Return ``input_moments`` of the cells that are present.

    Indicators are left unscaled, since a rare label would dominate.
    """
    mean, deviation, limits = input_moments(X, rows, None)
    indicators = encoding.kind != NUMBER
    for gap in np.flatnonzero(encoding.kind == GAP):
        present = X[rows.rows, gap] == 0
        if encoding.kind[j := gap - 1] == NUMBER and present.any():  # a gap follows its column
            own = WeightedRows(rows.rows[present], rows.weight[present])
            mean[[j]], deviation[[j]], limits[:, [j]] = input_moments(X[:, [j]], own, None)
    deviation[indicators] = [np.ptp(X[rows.rows, j]) > 0 for j in np.flatnonzero(indicators)]
    limits[:, indicators] = [[-np.inf], [np.inf]]
    return Moments(mean, deviation, limits)


def input_scale(deviation: Floats, threat: ThreatModel) -> Floats:
    """Return factors that give the perturbed columns a size near 1, and drop constant ones."""
    # An L2 ball shares its radius among the columns.
    reach = threat.radius / len(deviation) ** (1 / threat.norm)
    spread = np.hypot(deviation, reach)
    return np.divide(1, spread, out=np.zeros_like(spread), where=deviation > 0)


class Trainer:
    """A method's loss on the training data, and a run that minimises it."""

    def __init__(
        self, method: WorstCase, data: TrainingData, threat: ThreatModel, batch_size: int
    ) -> None:
        self.method, self.data, self.batch_size = method, data, batch_size
        self.device = method.generator.device
        self.region = REGIONS[threat.norm]
        self.radius = to_tensor(threat.radius * data.scale, self.device)
        self.low, self.high, *self.limits = (
            to_tensor(data.standardise(side).clip(-FLOAT32_MAX, FLOAT32_MAX), self.device)
            for side in (threat.low, threat.high, *data.limits)
        )
        self.clips = bool(np.isfinite(data.limits).any())

    def take(self, rows: Indices) -> list[Array]:
        """Return some rows standardised, and their codes."""
        x = self.data.standardise(self.data.X[rows])
        return [x.clip(-FLOAT32_MAX, FLOAT32_MAX) if self.clips else x, self.data.codes[rows]]

    def loss(self, x: Tensor, codes: Tensor, weight: Tensor, share: float = 1.0) -> Tensor:
        """Return the mean weighted loss at a share of the radius."""
        radius = share * self.radius
        low = (self.low - x).clamp_(max=0).clamp_(min=-radius)
        high = (self.high - x).clamp_(min=0).clamp_(max=radius)
        if self.clips:  # The model clips a row after it has moved.
            x, lowest, highest = (point.clamp(*self.limits) for point in (x, x + low, x + high))
            low, high = lowest - x, highest - x
        return (self.method.loss(x, codes, self.region(radius, low, high), share) * weight).mean()

    def score(self, rows: WeightedRows) -> float:
        """Return minus the mean loss of some rows, at the full radius."""
        total = 0.0
        for start in range(0, len(rows.rows), self.batch_size):
            part = slice(start, start + self.batch_size)
            batch = *self.take(rows.rows[part]), rows.weight[part] / rows.weight.sum()
            x, codes, weight = (to_tensor(array, self.device) for array in batch)
            total += len(x) * self.loss(x, codes, weight).item()
        return -total

    def run(self, rows: WeightedRows, validation: WeightedRows | None, recipe: Recipe) -> Outcome:
        """Train on ``rows``, and score ``validation`` after each epoch."""
        batches = Batches(
            lambda positions: self.take(rows.rows[positions]),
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
            # The radius grows as the square of the progress through the ramp.
            progress = min(1, n_steps / (ramp_epochs * len(batches)))
            return self.loss(x, codes, weight, progress**2)

        network = self.method.network
        # Convolutions run faster with the channels last.
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        score = None if validation is None else lambda: self.score(validation)
        groups = [
            {
                "params": layer.parameters(),
                "lr": recipe.learning_rate * self.method.rate_factor(layer),
            }
            for layer in filter(is_weighted, network)
        ]
        optimizers = [make_optimizer(groups, recipe)]
        return train(network, batches, recipe, loss=loss, score=score, optimizers=optimizers)
