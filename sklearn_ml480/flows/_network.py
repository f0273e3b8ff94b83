"""A flow on standardised columns: a stack of increasing triangular maps.

Inside, tensors have shape (columns, rows). ``context`` holds the features of y, and has no
columns when the density is not conditional.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._base.blocks import BLOCK_CELLS, row_blocks
from .._torch import Dropout
from ._maps import (
    Affine,
    GaussianMixtureMap,
    IncreasingMap,
    Located,
    SigmoidNetwork,
    Spline,
    SumOfSquares,
    soft_clip,
)

# Conditioners saturate here, so that a far outlier cannot drive them to extremes.
INPUT_LIMIT = 8.0
# Steep first units let a conditioner resolve fine structure within a short run.
FIRST_GAIN = 2.0
# The marginal splines have few parameters and far to go, so their steps are this much longer.
MARGINAL_GAIN = 3.0
# A column is tight if its deviation given all the others is below this.
TIGHT_SLACK = 0.3
# The least of these keeps the density of collinear columns finite.
RIDGES = torch.logspace(-6, 0, 25, dtype=torch.float64)
# Each pass masks all the weights, which on a wide table costs more than a few rows do.
MIN_BLOCK_ROWS = 32


class Kind(NamedTuple):
    """What one value of ``flow`` stands for."""

    make_map: Callable[[int], IncreasingMap]
    n_components: int
    n_layers: int
    hidden: tuple[int, ...] = (64, 64)
    coupling: bool = False
    marginal: bool = True


KINDS = {
    "spline": Kind(lambda n: Located(Spline(n)), n_components=8, n_layers=3),
    "maf": Kind(lambda _: Affine(), n_components=1, n_layers=5, marginal=False),
    "realnvp": Kind(lambda _: Affine(), n_components=1, n_layers=6, coupling=True, marginal=False),
    "naf": Kind(lambda n: Located(SigmoidNetwork(n)), n_components=8, n_layers=2),
    "sos": Kind(lambda n: Located(SumOfSquares(n)), n_components=4, n_layers=3),
    "mixture": Kind(
        lambda n: Located(GaussianMixtureMap(n)),
        n_components=10,
        n_layers=1,
        hidden=(128, 128, 128),
    ),
}


class MaskedLinear(nn.Module):
    """A linear layer in which an output sees only the inputs of its own degree or lower."""

    mask: Tensor

    def __init__(self, degrees_in: Tensor, degrees_out: Tensor, copies: int = 1) -> None:
        super().__init__()
        self.register_buffer("mask", (degrees_out[:, None] >= degrees_in).float(), persistent=False)
        self.weight = nn.Parameter(torch.zeros(copies, *self.mask.shape))
        self.bias = nn.Parameter(torch.zeros(copies, len(degrees_out), 1))

    def initialise(self, generator: torch.Generator, gain: float) -> None:
        fan_in = self.mask.sum(1, keepdim=True).clamp(min=1)
        with torch.no_grad():
            self.weight.uniform_(-1, 1, generator=generator).mul_(gain * self.mask / fan_in.sqrt())
            self.bias.uniform_(-0.5 * gain, 0.5 * gain, generator=generator)

    def forward(self, inputs: Tensor, outputs: Tensor | None = None) -> Tensor:
        """Return shape (copies * outputs, rows), for all outputs or for the given ones."""
        if outputs is None:
            weight, bias = self.weight * self.mask, self.bias.flatten(0, 1)
        else:
            weight = self.weight[:, outputs] * self.mask[outputs]
            bias = self.bias[:, outputs].flatten(0, 1)
        return torch.addmm(bias, weight.flatten(0, 1), inputs)


class TriangularLayer(nn.Module):
    """Map each column by parameters computed from the context and the columns of lower rank.

    Distinct ranks give an autoregressive layer, and two ranks a coupling layer.
    """

    ranks: Tensor

    def __init__(
        self, family: IncreasingMap, ranks: Tensor, n_context: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.family = family
        self.register_buffer("ranks", ranks, persistent=False)
        # A unit of degree k sees the context and the columns of rank below k.
        lowest, highest = int(n_context == 0), int(ranks.max())
        n_degrees = max(1, highest - lowest + 1)
        degrees = [torch.cat([ranks + 1, ranks.new_zeros(n_context)])]
        degrees += [lowest + torch.arange(width) * n_degrees // width for width in hidden]
        self.hidden = nn.ModuleList(MaskedLinear(*pair) for pair in pairwise(degrees))
        self.output = MaskedLinear(degrees[-1], ranks, family.n_parameters)
        self.dropout: nn.Module = nn.Identity()
        # Keeps the effect of one optimiser step the same at any width.
        self.damping = min(1.0, 64 / len(degrees[-1]))

    def initialise(self, generator: torch.Generator, dropout: float) -> None:
        """Draw the hidden weights. The output stays at zero, so the layer starts as no change."""
        for depth, layer in enumerate(self.hidden):
            cast(MaskedLinear, layer).initialise(generator, 1.0 if depth else FIRST_GAIN)
        if dropout and self.hidden:
            self.dropout = Dropout(dropout, generator)

    def theta(self, x: Tensor, context: Tensor, columns: Tensor | None = None) -> Tensor:
        features = soft_clip(torch.cat([x, context]), INPUT_LIMIT)
        for depth, layer in enumerate(self.hidden):
            update = functional.silu(layer(features))
            same_units = depth > 0 and update.shape == features.shape
            features = features + update if same_units else update
        theta = self.output(self.dropout(features) * self.damping, columns)
        return theta.unflatten(0, (self.family.n_parameters, -1))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self.family.forward(x, self.theta(x, context))

    def log_density(self, x: Tensor, context: Tensor) -> Tensor:
        return self.family.log_density(x, self.theta(x, context))

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        x = torch.zeros_like(z)
        for rank in self.ranks.unique():
            columns = torch.nonzero(self.ranks == rank)[:, 0]
            x[columns] = self.family.inverse(z[columns], self.theta(x, context, columns))
        return x


class MarginalLayer(nn.Module):
    """A fine spline for each column by itself, which takes up its bumps, edges and caps."""

    gain: Tensor

    def __init__(self, n_columns: int, n_bins: int) -> None:
        super().__init__()
        self.family = Spline(n_bins)
        self.theta = nn.Parameter(torch.zeros(self.family.n_parameters, n_columns, 1))
        self.register_buffer("gain", torch.ones(n_columns, 1))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self.family.forward(x, self.gain * self.theta)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        return self.family.inverse(z, self.gain * self.theta)

    def roughness(self) -> Tensor:
        return self.family.roughness(self.gain * self.theta)


class Whitening(nn.Module):
    """The fixed triangular map that takes the best normal fit to the standard normal."""

    matrix: Tensor
    slope: Tensor
    shift: Tensor

    def __init__(self, n_columns: int, n_context: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(n_columns))
        self.register_buffer("slope", torch.zeros(n_columns, n_context))
        self.register_buffer("shift", torch.zeros(n_columns, 1))

    def fit(self, x: Tensor, context: Tensor, weight: Tensor) -> None:
        n_context = len(context)
        joint = torch.cat([context, x]).double()
        share = weight.double() / weight.double().sum()
        mean = joint @ share[:, None]
        root = torch.linalg.cholesky(shrunk_covariance(joint - mean, share))
        whiten = torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False)
        self.slope.copy_(whiten[n_context:, :n_context])
        self.matrix.copy_(whiten[n_context:, n_context:])
        self.shift.copy_(-whiten[n_context:] @ mean)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        z = torch.addmm(torch.addmm(self.shift, self.slope, context), self.matrix, x)
        return z, self.matrix.diagonal().log()[:, None]

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        centred = z - self.shift - self.slope @ context
        return torch.linalg.solve_triangular(self.matrix, centred, upper=False)


def shrunk_covariance(centred: Tensor, share: Tensor) -> Tensor:
    """Return the covariance plus the ridge that has the best leave-one-out likelihood."""
    covariance = (centred * share) @ centred.T
    spectrum, axes = torch.linalg.eigh(covariance)
    ridges = RIDGES.to(centred)
    variances = spectrum.clamp(min=0) + ridges[:, None]
    distance = variances.reciprocal() @ (axes.T @ centred).square()
    # Leaving a row out is a rank-one update, which shrinks the determinant by this factor.
    odds = share / (1 - share).clamp(min=1e-12)
    kept = (1 - odds * distance).clamp(min=1e-12)
    cost = variances.log().sum(1) + (kept.log() + distance / kept) @ share
    return covariance + ridges[cost.argmin()] * torch.eye(len(covariance)).to(centred)


def layer_ranks(n_columns: int, depth: int, coupling: bool, triangular: bool) -> Tensor:
    position = torch.arange(n_columns)
    if not coupling:
        return position if triangular or depth % 2 == 0 else position.flip(0)
    if triangular:
        # The cut moves by the golden ratio, so that every stretch of the order gets split.
        fraction = (0.5 + depth * (math.sqrt(5) - 1) / 2) % 1
        return (position > fraction * (n_columns - 1)).long()
    # Any two positions differ in some binary digit, so each column in time sees every other.
    digit = depth // 2 % max(1, (n_columns - 1).bit_length())
    return (position >> digit & 1) ^ (depth % 2)


class DensityNetwork(nn.Module, ABC):
    """A density on standardised rows, as training and inference see it."""

    n_columns: int
    # The cells that one row takes up in the widest temporary.
    width: int

    @abstractmethod
    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        """Start as the normal that best fits these rows."""

    @abstractmethod
    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the log-density of each row."""

    def misfit(self, x: Tensor, context: Tensor, weight: Tensor) -> Tensor:
        """Return what one step of training descends."""
        return -(self(x, context) * weight).mean()

    def roughness(self) -> Tensor | float:
        """Return what training penalises beside the misfit."""
        return 0.0

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Return the slices of rows to evaluate at once."""
        return row_blocks(n_rows, self.width)


class InvertibleNetwork(DensityNetwork):
    """A density that is the standard normal after an invertible map."""

    inverse_width: int

    @abstractmethod
    def to_normal(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the image of each row."""

    @abstractmethod
    def from_normal(self, z: Tensor, context: Tensor) -> Tensor:
        """Invert ``to_normal``."""


class Flow(InvertibleNetwork):
    """Marginal splines, whitening, then the triangular layers. Rows come first at this level."""

    def __init__(
        self,
        *,
        flow: str,
        n_columns: int,
        n_context: int,
        n_layers: int,
        n_components: int,
        n_marginal_bins: int,
        hidden: Sequence[int],
        triangular: bool,
    ) -> None:
        super().__init__()
        self.n_columns = n_columns
        kind = KINDS[flow]
        family = kind.make_map(n_components)
        self.marginal = MarginalLayer(n_columns, n_marginal_bins) if n_marginal_bins else None
        self.whitening = Whitening(n_columns, n_context)
        ranks = [layer_ranks(n_columns, k, kind.coupling, triangular) for k in range(n_layers)]
        self.layers = nn.ModuleList(TriangularLayer(family, r, n_context, hidden) for r in ranks)
        # An autoregressive layer is inverted one column at a time, so more rows fit.
        self.width = max(*hidden, n_columns * max(family.n_parameters, n_marginal_bins), n_context)
        self.inverse_width = max(*hidden, n_columns * max(2, n_marginal_bins // 8), n_context)

    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        self.whitening.fit(x.T, context.T, weight)
        if self.marginal is not None:
            # Whitening magnifies a bend in a column that the others nearly determine.
            slack = self.whitening.matrix.norm(dim=0).reciprocal()
            self.marginal.gain[:, 0] = MARGINAL_GAIN * (slack / TIGHT_SLACK).clamp(max=1)
        for layer in self.layers:
            cast(TriangularLayer, layer).initialise(generator, dropout)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        x, context = x.T.contiguous(), context.T
        *inner, last = self._stages()
        total: Tensor | int = 0
        for stage in inner:
            x, log_slope = stage(x, context)
            total = log_slope + total
        return (last.log_density(x, context) + total).sum(0)

    def to_normal(self, x: Tensor, context: Tensor) -> Tensor:
        x = x.T.contiguous()
        for stage in self._stages():
            x, _ = stage(x, context.T)
        return x.T

    def from_normal(self, z: Tensor, context: Tensor) -> Tensor:
        z = z.T.contiguous()
        for stage in reversed(self._stages()):
            z = stage.inverse(z, context.T)
        return z.T

    def roughness(self) -> Tensor | float:
        return 0.0 if self.marginal is None else self.marginal.roughness()

    def blocks(self, n_rows: int) -> Iterator[slice]:
        return row_blocks(n_rows, min(self.width, BLOCK_CELLS // MIN_BLOCK_ROWS))

    def _stages(self) -> list[Any]:
        stages = [self.marginal, self.whitening, *self.layers]
        return [stage for stage in stages if stage is not None]


def count_weights(
    flow: str,
    n_columns: int,
    n_context: int,
    n_layers: int,
    n_components: int,
    hidden: Sequence[int],
) -> int:
    """Return about how many numbers a flow holds, without building it."""
    n_outputs = n_columns * KINDS[flow].make_map(n_components).n_parameters
    sizes = [n_columns + n_context, *hidden, n_outputs]
    return n_layers * sum(a * b for a, b in pairwise(sizes)) + (n_columns + n_context) ** 2
