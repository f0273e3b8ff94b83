"""A flow on standardised columns: a stack of increasing triangular maps.

Tensors have shape (rows, columns). ``context`` holds the features of y, and has no columns when
the density is not conditional.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from .._base.blocks import BLOCK_CELLS, row_blocks
from .._base.types import Indices
from ._layers import MarginalLayer, TriangularLayer, Whitening, layer_ranks
from ._maps import (
    Affine,
    AffineThen,
    GaussianMixtureMap,
    IncreasingMap,
    SigmoidNetwork,
    Spline,
    SumOfSquares,
    normal_log_density,
)

# The marginal splines must move far, so this factor raises their effective learning rate.
MARGINAL_GAIN = 3.0
# It is reduced for a column whose deviation, given all the others, is below this.
SMALL_RESIDUAL = 0.3
# The fewest rows in a block: on a wide table, masking the weights costs more than a few rows do.
MIN_BLOCK_ROWS = 32
NO_STATES = torch.empty(0, dtype=torch.long)


class Architecture(NamedTuple):
    """What one value of ``flow`` stands for, and its "auto" sizes."""

    make_map: Callable[[int], IncreasingMap]
    n_components: int
    n_layers: int
    hidden: tuple[int, ...] = (64, 64)
    coupling: bool = False
    marginal_splines: bool = True


ARCHITECTURES = {
    "spline": Architecture(lambda n: AffineThen(Spline(n)), n_components=8, n_layers=3),
    "maf": Architecture(lambda _: Affine(), n_components=1, n_layers=5, marginal_splines=False),
    "realnvp": Architecture(
        lambda _: Affine(), n_components=1, n_layers=6, coupling=True, marginal_splines=False
    ),
    "naf": Architecture(lambda n: AffineThen(SigmoidNetwork(n)), n_components=8, n_layers=2),
    "sos": Architecture(lambda n: AffineThen(SumOfSquares(n)), n_components=4, n_layers=3),
    "mixture": Architecture(
        lambda n: AffineThen(GaussianMixtureMap(n)),
        n_components=10,
        n_layers=1,
        hidden=(128, 128, 128),
    ),
}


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

    def negative_log_likelihood(self, x: Tensor, context: Tensor, weight: Tensor) -> Tensor:
        """Return the weighted mean over a batch, which training descends."""
        return -(self(x, context) * weight).mean()

    def roughness(self) -> Tensor | float:
        """Return the penalty that training adds to the negative log-likelihood."""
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


def compose(layers: Sequence[nn.Module], x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the layers in turn, and add up their log-determinants."""
    total = x.new_zeros(())
    for layer in layers:
        x, log_det = layer(x, context)
        total = log_det + total
    return x, total


class Flow(InvertibleNetwork):
    """Marginal splines, whitening, then the triangular layers.

    ``permutations`` shuffle the order of the columns in each layer after the first.
    """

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
        permutations: Sequence[Indices] = (),
        owners: Tensor = NO_STATES,
    ) -> None:
        super().__init__()
        self.n_columns = n_columns
        architecture = ARCHITECTURES[flow]
        family = architecture.make_map(n_components)
        self.marginal = MarginalLayer(n_columns, n_marginal_bins) if n_marginal_bins else None
        self.whitening = Whitening(n_columns, n_context)
        ranks = [
            layer_ranks(n_columns, k, architecture.coupling, triangular) for k in range(n_layers)
        ]
        for k, permutation in enumerate(permutations, 1):
            ranks[k] = ranks[k][torch.tensor(permutation)]
        self.layers = nn.ModuleList(
            TriangularLayer(family, r, n_context, hidden, owners) for r in ranks
        )
        # An autoregressive layer is inverted one column at a time, so more rows fit.
        self.width = max(*hidden, n_columns * max(family.n_parameters, n_marginal_bins), n_context)
        self.inverse_width = max(*hidden, n_columns * max(2, n_marginal_bins // 8), n_context)

    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        self._fit_whitening(x, context, weight)
        if self.marginal is not None:
            # Whitening magnifies any curvature in a column that the others nearly determine.
            residual = self.whitening.matrix.norm(dim=0).reciprocal()
            self.marginal.gain[:, 0] = MARGINAL_GAIN * (residual / SMALL_RESIDUAL).clamp(max=1)
        for layer in self.layers:
            cast(TriangularLayer, layer).initialise(generator, dropout)

    def _fit_whitening(self, x: Tensor, context: Tensor, weight: Tensor) -> None:
        self.whitening.fit(x.T, context.T, weight)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Return ``log N(T(x); 0, I) + log det T'(x)`` for each row."""
        return self._cell_log_densities(x.T.contiguous(), context.T).sum(0)

    def starting_log_density(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the log-density before training, which is that of the best normal fit."""
        z, log_det = self.whitening(x.T, context.T)
        return (normal_log_density(z) + log_det).sum(0)

    def _cell_log_densities(self, x: Tensor, context: Tensor) -> Tensor:
        """The last layer gives both terms at once, which spares a mixture its normal quantile."""
        *layers, last = self._all_layers()
        u, log_det = compose(layers, x, context)
        return last.log_density(u, context) + log_det

    def to_normal(self, x: Tensor, context: Tensor) -> Tensor:
        return self._normal_scores(x.T.contiguous(), context.T).T

    def _normal_scores(self, x: Tensor, context: Tensor) -> Tensor:
        return compose(self._all_layers(), x, context)[0]

    def from_normal(self, z: Tensor, context: Tensor) -> Tensor:
        z = z.T.contiguous()
        for layer in reversed(self._all_layers()):
            z = layer.inverse(z, context.T)
        return z.T

    def roughness(self) -> Tensor | float:
        return 0.0 if self.marginal is None else self.marginal.roughness()

    def blocks(self, n_rows: int) -> Iterator[slice]:
        return row_blocks(n_rows, min(self.width, BLOCK_CELLS // MIN_BLOCK_ROWS))

    def _all_layers(self) -> list[Any]:
        layers = [self.marginal, self.whitening, *self.layers]
        return [layer for layer in layers if layer is not None]


def count_weights(
    flow: str,
    n_columns: int,
    n_context: int,
    n_layers: int,
    n_components: int,
    hidden: Sequence[int],
    n_states: int,
) -> int:
    """Return about how many numbers a flow holds, without building it."""
    n_outputs = n_columns * ARCHITECTURES[flow].make_map(n_components).n_parameters
    inputs = [n_columns + n_context + n_states, *hidden]
    networks = [[*inputs, n_outputs]] * n_layers + [[*inputs, n_states]] * bool(n_states)
    fixed = (n_columns + n_context) ** 2 + n_columns * n_states
    return fixed + sum(a * b for sizes in networks for a, b in pairwise(sizes))
