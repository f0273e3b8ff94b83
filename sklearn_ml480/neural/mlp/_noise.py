"""The noise of training: Gaussian on the inputs, dropout on units, DropConnect on weights."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._base.types import Array
from ..._torch import keep_mask, make_generator

# A noise pool holds this many more values than a draw takes, so that draws rarely coincide.
POOL_SLACK = 2**16


class NoisePool:
    """Noise drawn once and read at random offsets.

    Drawing afresh for every batch costs a CPU as much as the network's own arithmetic.
    """

    def __init__(
        self, draw: Callable[[Tensor], Tensor], rng: np.random.Generator, device: torch.device
    ) -> None:
        self.draw, self.rng = draw, rng
        self.values = torch.empty(0, dtype=torch.float32, device=device)
        self.length = 0
        self.offsets: list[float] = []

    def like(self, x: Tensor) -> Tensor:
        span = self._span(x.numel())
        return self.values[span].view(x.shape)

    def array(self, size: int) -> Array:
        """Return what ``like`` would for a vector on the CPU, as an array."""
        span = self._span(size)
        return self.values.numpy()[span]

    def _span(self, size: int) -> slice:
        if self.length < size + POOL_SLACK // 2:
            self.length = size + POOL_SLACK
            self.values = self.draw(self.values.new_empty(self.length))
        self.offsets = self.offsets or self.rng.random(64).tolist()
        start = int(self.offsets.pop() * (self.length - size))
        return slice(start, start + size)


class Noise:
    """A pool for each kind of noise that a run uses."""

    def __init__(
        self,
        dropout: Sequence[float],
        weight_dropout: float,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        generator = make_generator(rng, device)

        def masks(rate: float) -> NoisePool | None:
            return NoisePool(lambda x: keep_mask(x, rate, generator), rng, device) if rate else None

        self.gaussian = NoisePool(lambda x: x.normal_(generator=generator), rng, device)
        self.unit_masks = [masks(rate) for rate in dropout]
        self.weight_masks = masks(weight_dropout)

    def on_inputs(self, x: Tensor, sd: float, n_columns: int) -> Tensor:
        """Add noise to the columns' values, which are the first inputs."""
        if not sd:
            return x
        x = x.clone()
        values = x.values() if x.is_sparse else x[:, :n_columns]
        values.add_(self.gaussian.like(values), alpha=sd)
        return x

    def on_units(self, x: Tensor, layer: int) -> Tensor:
        masks = self.unit_masks[layer]
        return x if masks is None else x * masks.like(x)

    def on_weights(self, coef: Tensor) -> Tensor:
        return coef if self.weight_masks is None else coef * self.weight_masks.like(coef)
