"""The invertible layers of a flow: marginal splines, whitening, and masked triangular layers.

``forward`` returns ``z`` and each value's term of the log-determinant. Tensors have shape
(columns, rows). ``context`` holds the features of y, and is empty for an unconditional density.
In a mixed flow the indicators of the cells' states follow. ``column_map`` returns one column's map
and its parameters, given the columns before it.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._torch import Dropout
from ._maps import IncreasingMap, Linear, Spline, soft_clip

# Conditioners saturate here, so that a far outlier cannot drive them to extremes.
INPUT_LIMIT = 8.0
# Steep first units let a conditioner resolve fine structure within a short run.
FIRST_GAIN = 2.0
# The ridges tried on the whitening's covariance. The least keeps a collinear density finite.
RIDGES = torch.logspace(-6, 0, 25, dtype=torch.float64)


class MaskedLinear(nn.Module):
    """A linear layer of MADE: an output sees only the inputs of its own degree or lower.

    Each output has ``copies`` rows of weights: in the last layer, one per parameter of its map.
    """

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


class Conditioner(nn.Module):
    """A masked network, whose outputs for a column see the context and the columns of lower rank.

    ``owners`` is the column of each indicator, and ``output_ranks`` the rank of each output.
    """

    def __init__(
        self,
        ranks: Tensor,
        n_context: int,
        hidden: Sequence[int],
        owners: Tensor,
        output_ranks: Tensor,
        n_parameters: int,
    ) -> None:
        super().__init__()
        # A unit of degree k sees the context and the columns of rank below k.
        lowest, highest = int(n_context == 0), int(ranks.max())
        n_degrees = max(1, highest - lowest + 1)
        degrees = [torch.cat([ranks + 1, ranks.new_zeros(n_context), ranks[owners] + 1])]
        degrees += [lowest + torch.arange(width) * n_degrees // width for width in hidden]
        self.hidden = nn.ModuleList(MaskedLinear(*pair) for pair in pairwise(degrees))
        self.output = MaskedLinear(degrees[-1], output_ranks, n_parameters)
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
        """Return the parameters of each column's map, or of the given columns' only."""
        features = soft_clip(torch.cat([x, context]), INPUT_LIMIT)
        for depth, layer in enumerate(self.hidden):
            update = functional.silu(layer(features))
            # A skip connection keeps the masking only between layers of the same degrees.
            is_residual = depth > 0 and update.shape == features.shape
            features = features + update if is_residual else update
        theta = self.output(self.dropout(features) * self.damping, columns)
        return theta.unflatten(0, (len(self.output.weight), -1))


class TriangularLayer(Conditioner):
    """Map each column by parameters computed from the context and the columns of lower rank.

    Distinct ranks give an autoregressive layer, and two ranks a coupling layer.
    """

    ranks: Tensor

    def __init__(
        self,
        family: IncreasingMap,
        ranks: Tensor,
        n_context: int,
        hidden: Sequence[int],
        owners: Tensor,
    ) -> None:
        super().__init__(ranks, n_context, hidden, owners, ranks, family.n_parameters)
        self.family = family
        self.register_buffer("ranks", ranks, persistent=False)

    def column_map(self, x: Tensor, context: Tensor, j: int) -> tuple[IncreasingMap, Tensor]:
        return self.family, self.theta(x, context, torch.tensor([j]))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self.family.forward(x, self.theta(x, context))

    def log_density(self, x: Tensor, context: Tensor) -> Tensor:
        return self.family.log_density(x, self.theta(x, context))

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        """Solve one rank at a time, since each needs the values of the ranks below it."""
        x = torch.zeros_like(z)
        for rank in self.ranks.unique():
            columns = torch.nonzero(self.ranks == rank)[:, 0]
            x[columns] = self.family.inverse(z[columns], self.theta(x, context, columns))
        return x


class MarginalLayer(nn.Module):
    """A fine spline for each column by itself, which fits the modes and edges of its marginal."""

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

    def column_map(self, x: Tensor, context: Tensor, j: int) -> tuple[IncreasingMap, Tensor]:
        return self.family, (self.gain * self.theta)[:, j : j + 1]

    def roughness(self) -> Tensor:
        return self.family.roughness(self.gain * self.theta)


class Whitening(nn.Module):
    """The fixed triangular map that takes the best normal fit to the standard normal."""

    matrix: Tensor
    slope: Tensor  # The coefficients of the context.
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
        cholesky = torch.linalg.cholesky(shrunk_covariance(joint - mean, share))
        whiten = torch.linalg.solve_triangular(
            cholesky, torch.eye(len(cholesky)).to(cholesky), upper=False
        )
        self.slope.copy_(whiten[n_context:, :n_context])
        self.matrix.copy_(whiten[n_context:, n_context:])
        self.shift.copy_(-whiten[n_context:] @ mean)

    def fit_columns(
        self, x: Tensor, context: Tensor, weight: Tensor, wanted: Tensor, first: int = 0
    ) -> None:
        """Fit the ``wanted`` outputs only. ``x`` holds the columns from ``first`` on."""
        # A constant column would make the least ridge look best.
        used = torch.nonzero(x.amax(1) > x.amin(1))[:, 0]
        if (kept := wanted[used]).any():
            part = Whitening(len(used), len(context)).to(x.device)
            part.fit(x[used], context, weight)
            outputs = first + used[kept]
            self.matrix[outputs[:, None], first + used] = part.matrix[kept]
            self.slope[outputs], self.shift[outputs] = part.slope[kept], part.shift[kept]

    def column_map(self, x: Tensor, context: Tensor, j: int) -> tuple[IncreasingMap, Tensor]:
        offset = self.shift[j] + self.slope[j] @ context[: self.slope.shape[1]]
        offset = offset + self.matrix[j, :j] @ x[:j]
        return Linear(), torch.stack([self.matrix[j, j].expand_as(offset), offset])[:, None]

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        offset = torch.addmm(self.shift, self.slope, context[: self.slope.shape[1]])
        z = torch.addmm(offset, self.matrix, x)
        return z, self.matrix.diagonal().log()[:, None]

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        centred = z - self.shift - self.slope @ context
        return torch.linalg.solve_triangular(self.matrix, centred, upper=False)


def shrunk_covariance(centred: Tensor, share: Tensor) -> Tensor:
    """Return the covariance plus the ridge that has the best leave-one-out likelihood."""
    covariance = (centred * share) @ centred.T
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    ridges = RIDGES.to(centred)
    variances = eigenvalues.clamp(min=0) + ridges[:, None]
    mahalanobis = variances.reciprocal() @ (eigenvectors.T @ centred).square()
    # Leaving a row out is a rank-one update, which multiplies the determinant by det_ratio.
    odds = share / (1 - share).clamp(min=1e-12)
    det_ratio = (1 - odds * mahalanobis).clamp(min=1e-12)
    loo_loss = variances.log().sum(1) + (det_ratio.log() + mahalanobis / det_ratio) @ share
    return covariance + ridges[loo_loss.argmin()] * torch.eye(len(covariance)).to(centred)


def layer_ranks(n_columns: int, depth: int, coupling: bool, triangular: bool) -> Tensor:
    """Return each column's rank in one layer. With ``triangular``, all layers share an order."""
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
