"""RobustClassifier's network: strided convolutions, then dense layers, with ReLU between."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._torch import dense_stack, seeded
from .._torch.images import Layout, ToImages

AUTO_CHANNELS = (16, 32, 64)
# With n_filters="auto", an image is halved until no side is longer than this.
SMALL_SIDE = 8


def auto_channels(layout: Layout) -> list[int]:
    """Return the widths of as many convolutions as it takes to make an image small."""
    n_layers = max(1, math.ceil(math.log2(max(layout.planes[1:]) / SMALL_SIDE)))
    return [AUTO_CHANNELS[min(depth, len(AUTO_CHANNELS) - 1)] for depth in range(n_layers)]


def layer_shapes(layout: Layout, channels: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return the planes of the input, and of each convolution's output."""
    shapes = [layout.planes]
    for width in channels:
        shapes.append((width, max(1, shapes[-1][1] // 2), max(1, shapes[-1][2] // 2)))
    return shapes


def make_network(
    layout: Layout, channels: Sequence[int], sizes: Sequence[int], generator: torch.Generator
) -> nn.Sequential:
    """Return the layers from flat rows, through ``channels``, then through dense ``sizes``."""
    shapes = layer_shapes(layout, channels)
    network = nn.Sequential()
    for (n_in, *sides), n_out in zip(shapes, channels, strict=False):
        # A kernel of 4 at a stride of 2 sees every pixel equally often.
        kernel, stride, padding = zip(
            *((4, 2, 1) if n > 1 else (1, 1, 0) for n in sides), strict=True
        )
        build = partial(nn.Conv2d, n_in, n_out, kernel, stride, padding)
        network.extend([seeded(build, generator), nn.ReLU()])
    if channels:
        network.insert(0, ToImages(layout)).append(nn.Flatten())
    return network.extend(dense_stack([math.prod(shapes[-1]), *sizes], "relu", generator))


def is_weighted(layer: nn.Module) -> bool:
    """Tell whether a layer is dense or a convolution."""
    return isinstance(layer, nn.Linear | nn.Conv2d)


def with_weight(layer: nn.Module, weight: Tensor, x: Tensor) -> Tensor:
    """Return what a dense layer or a convolution would give with another weight and no bias."""
    if isinstance(layer, nn.Conv2d):
        return functional.conv2d(x, weight, None, layer.stride, layer.padding)
    return functional.linear(x, weight)
