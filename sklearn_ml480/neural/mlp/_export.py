"""A fitted perceptron as an ordinary ``torch.nn.Sequential``."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._base.types import Array
from ..._torch import clip_layers, load_weights
from ..._torch.layers import linear_layer
from .._embedding import Embedding
from .._scaling import Scaling
from ._network import Layers


class InputScaling(nn.Module):
    """``gain * asinh((x - center) / width)``, column by column."""

    center: Tensor
    width: Tensor
    gain: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        for name in ("center", "width", "gain"):
            self.register_buffer(name, torch.tensor(getattr(scaling, name)))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * torch.asinh((x - self.center) / self.width)


class ColumnEmbedding(nn.Module):
    """``Embedding.apply``, with an indicator in place of each look-up."""

    scaling: nn.Sequential

    def __init__(self, scaling: nn.Sequential, embedding: Embedding) -> None:
        super().__init__()
        self.scaling = scaling
        for name, array in embedding._asdict().items():
            self.register_buffer(name, torch.tensor(array))
        self.only_fills_gaps = not embedding.n_embedded

    def forward(self, x: Tensor) -> Tensor:
        own: Any = self
        n_columns, is_gap = x.shape[-1], x.isnan()
        values = self.scaling(x.masked_fill(is_gap, 0)) * own.is_number
        ramps = ((values[..., own.ramp_columns] - own.ramp_starts) / own.ramp_widths).clamp(0, 1)
        centred = torch.cat([ramps, x[..., own.level_columns] == own.level_codes], -1)
        is_unknown = is_gap[..., torch.cat([own.ramp_columns, own.level_columns])]
        tables = [
            x[..., column, None].nan_to_num(-1) == torch.arange(-1, size - 1, device=x.device)
            for column, size in zip(
                own.table_columns.tolist(), own.table_sizes.tolist(), strict=True
            )
        ]
        parts = [
            torch.where(is_gap, own.means[:n_columns], values),
            (centred - own.means[n_columns:]).masked_fill(is_unknown, 0),
            is_gap[..., own.gap_columns],
        ]
        return torch.cat(parts + tables, -1)


class OutputScaling(nn.Module):
    """``center + scale * x``, column by column."""

    center: Tensor
    scale: Tensor

    def __init__(self, center: Array, scale: Array) -> None:
        super().__init__()
        self.register_buffer("center", torch.tensor(center))
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, x: Tensor) -> Tensor:
        return self.center + self.scale * x


def sequential(
    scaling: Scaling | None, embedding: Embedding, layers: Layers, activation: nn.Module
) -> nn.Sequential:
    """Return the float64 network from the user's columns to the last layer's scores."""
    stack = nn.Sequential()
    if scaling is not None:
        stack.extend([*clip_layers(scaling.low, scaling.high), InputScaling(scaling)])
    stack = nn.Sequential(ColumnEmbedding(stack, embedding))
    first, table, n = layers.coefs[0], layers.table, layers.n_networks
    table = np.pad(table, [(0, 0), (0, 0), (0, first.shape[1] // n - table.shape[2])])
    first = np.vstack([first, layers.embeddings, table.reshape(-1, first.shape[1])])
    coefs = [first, *layers.coefs[1:]]
    for position, (coef, intercept) in enumerate(zip(coefs, layers.intercepts, strict=True)):
        stack.append(linear_layer(coef.T, intercept))
        if position < len(layers.norms):
            norm = nn.BatchNorm1d(len(intercept), dtype=torch.float64)
            stack.append(load_weights(norm, layers.norms[position]))
        stack.append(copy.deepcopy(activation))
    del stack[-1]
    return stack
