"""Layers that draw their first weights and their noise from a private generator.

torch's own layers use the global generator, which threads share. A module built only from
these, or through ``seeded``, never touches it. They are float32, as ``to_tensor``'s batches are,
whatever torch's default dtype is.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .._base.types import Array
from .state import load_weights

Layer = TypeVar("Layer", bound=nn.Module)

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "identity": nn.Identity,
    "logistic": nn.Sigmoid,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class Dense(nn.Linear):
    """A linear layer that starts uniform within ``gain / sqrt(n_in)``; gain 0 starts it at zero."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        generator: torch.Generator,
        *,
        gain: float = 1.0,
        bias: bool = True,
    ) -> None:
        super().__init__(int(n_in), int(n_out), bias, generator.device, torch.float32)
        bound = gain / max(1, n_in) ** 0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound, generator=generator)

    def reset_parameters(self) -> None:
        """Do nothing: ``nn.Linear`` would draw from the global generator here."""


def linear_layer(weight: Array, bias: Array) -> nn.Linear:
    """Return the float64 layer ``x @ weight.T + bias``."""
    n_out, n_in = weight.shape
    layer = nn.Linear(n_in, n_out, device="meta", dtype=torch.float64)
    return load_weights(layer.to_empty(device="cpu"), {"weight": weight, "bias": bias})


def seeded(build: Callable[[], Layer], generator: torch.Generator) -> Layer:
    """Return a convolution, a recurrent layer or the like, initialised from ``generator``.

    Matrices and kernels start uniform within one over the root of their fan-in, and vectors at
    zero. Normalisation layers draw nothing and must not go through this.
    """
    with torch.device("meta"):
        layer = build().float()
    layer.to_empty(device=generator.device)
    for parameter in layer.parameters():
        bound = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.0
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
    return layer


def keep_mask(like: torch.Tensor, rate: float, generator: torch.Generator) -> torch.Tensor:
    """Return factors of mean 1 that are zero with probability ``rate``."""
    draws = torch.rand(like.shape, generator=generator, device=like.device, dtype=like.dtype)
    return draws.ge_(rate).mul_(1 / (1 - rate))


class Dropout(nn.Module):
    """Inverted dropout of units."""

    def __init__(self, rate: float, generator: torch.Generator) -> None:
        super().__init__()
        self.rate = rate
        self.generator = generator

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * keep_mask(x, self.rate, self.generator) if self.training else x


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation that uses its running statistics on a batch of one row."""

    def __init__(self, n_features: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(n_features, dtype=dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if len(x) > 1:
            return super().forward(x)
        return functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class Clip(nn.Module):
    """Hold each value between its limits, which may be infinite."""

    low: torch.Tensor
    high: torch.Tensor

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(low))
        self.register_buffer("high", torch.tensor(high))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.clamp(self.low, self.high)


def clip_layers(low: Array, high: Array) -> list[nn.Module]:
    """Return a ``Clip``, or no layer if every limit is infinite."""
    return [Clip(low, high)] if np.isfinite([low, high]).any() else []


def dense_stack(
    sizes: Sequence[int], activation: str, generator: torch.Generator, *, last_gain: float = 1.0
) -> nn.Sequential:
    """Return dense layers through ``sizes``, input first, with the activation between them."""
    stack = nn.Sequential()
    for n_in, n_out in pairwise(sizes[:-1]):
        stack.extend([Dense(n_in, n_out, generator), ACTIVATIONS[activation]()])
    return stack.append(Dense(sizes[-2], sizes[-1], generator, gain=last_gain))
