"""Perceptrons side by side, as a torch module that is built from plain arrays.

Several networks whose scores are averaged are one wide network with block-diagonal weights. That
is how they are stored, and training and prediction multiply only the blocks.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn
from torch.nn import functional

from ..._base.types import Array
from ..._torch import BatchNorm, dump_weights, load_weights
from .._embedding import TABLE_WIDTH, Embedding
from .._regularization import with_column_factors
from ._noise import Noise


class Layers(NamedTuple):
    """The numbers of the wide network. Matrices are inputs by outputs, as in scikit-learn."""

    coefs: list[Array]
    intercepts: list[Array]
    norms: list[dict[str, Array]]  # One per hidden layer, or none.
    embeddings: Array  # The first layer's weights for the ramps, the levels and the gaps.
    # Levels of large categories, by networks, by the first few units of a network's first layer.
    table: Array

    @property
    def n_networks(self) -> int:
        return self.table.shape[1]

    def blocks(self) -> tuple[list[Array], list[Array]]:
        """Return the weights and biases, with an axis of networks after the first layer."""
        n, coefs, intercepts = self.n_networks, self.coefs, self.intercepts
        if n == 1:
            return coefs, intercepts
        inner = [np.einsum("kikj->kij", W.reshape(n, len(W) // n, n, -1)) for W in coefs[1:-1]]
        last = n * coefs[-1].reshape(n, len(coefs[-1]) // n, -1)
        biases = [b.reshape(n, 1, -1) for b in intercepts[1:-1]]
        biases.append(np.tile(intercepts[-1], (n, 1, 1)))
        return [coefs[0], *inner, last], [intercepts[0], *biases]

    def with_blocks(self, coefs: list[Array], intercepts: list[Array]) -> "Layers":
        """Return the layers that have these ``blocks``."""
        if (n := self.n_networks) > 1:
            inner = [block_diag(*blocks) for blocks in coefs[1:-1]]
            coefs = [coefs[0], *inner, np.vstack(list(coefs[-1])) / n]
            intercepts = [*map(np.ravel, intercepts[:-1]), intercepts[-1].mean(axis=(0, 1))]
        return self._replace(coefs=coefs, intercepts=intercepts)


def initial_layers(
    sizes: Sequence[int],
    n_networks: int,
    embedding: Embedding,
    output_bias: Array,
    batch_norm: bool,
    rng: np.random.Generator,
    *,
    glorot: bool = False,
) -> Layers:
    """Return He-initialised hidden layers, and an output layer that starts near ``output_bias``.

    Ramps, gaps and large categories start at zero, and so with no effect. With
    ``glorot``, every layer starts as scikit-learn's do, with smaller hidden weights.
    """

    def uniform(gain: float, n_in: int, *shape: int) -> Array:
        return (2 * rng.random(shape, np.float32) - 1) * (gain / math.sqrt(n_in))

    stack, row = ((), ()) if n_networks == 1 else ((n_networks,), (n_networks, 1))
    n_columns, width = sizes[0], n_networks * sizes[1]
    he, inner = math.sqrt(6), list(pairwise(sizes[1:-1]))
    coefs, intercepts = [], []
    if len(sizes) > 2:
        fan = n_columns + glorot * sizes[1]
        coefs = [uniform(he, fan, n_columns, width)]
        coefs += [uniform(he, n_in + glorot * n_out, *stack, n_in, n_out) for n_in, n_out in inner]
        # Larger biases in the first layer spread the units' kinks over the range of the inputs.
        intercepts = [uniform(he, fan, width)]
        intercepts += [uniform(1, n_in, *row, n_out) for n_in, n_out in inner]
    gain, fan = (he, sum(sizes[-2:])) if glorot else (1, sizes[-2])
    coefs.append(uniform(gain, fan, *stack, *sizes[-2:]))
    intercepts.append(np.tile(output_bias.astype(np.float32), (*row, 1)))

    embeddings = np.zeros((len(embedding.columns) - n_columns, width), np.float32)
    n_ramps, n_levels = len(embedding.ramp_columns), len(embedding.level_columns)
    embeddings[n_ramps : n_ramps + n_levels] = uniform(he, n_columns, n_levels, width)
    table_shape = embedding.table_sizes.sum(), n_networks, min(TABLE_WIDTH, sizes[1])
    norms = [dump_weights(BatchNorm(n_networks * size)) for size in sizes[1:-1] if batch_norm]
    layers = Layers([], [], norms, embeddings, np.zeros(table_shape, np.float32))
    return layers.with_blocks(coefs, intercepts)


class Weights(NamedTuple):
    """``Layers.blocks`` as tensors, with the embeddings below the first layer's weights."""

    coefs: Sequence[Tensor]
    intercepts: Sequence[Tensor]
    norms: Sequence[Any]
    table: Tensor
    activation: nn.Module
    embeddings: Tensor | None = None  # Here, if they are kept apart.

    @property
    def n_inputs(self) -> int:
        """The number of inputs that are multiplied by weights, and not looked up."""
        return len(self.coefs[0]) + (0 if self.embeddings is None else len(self.embeddings))

    def look_up(self, x: Tensor) -> Tensor | None:
        """Return the vectors of any large categories: rows by columns by networks by units."""
        if not self.table.shape[0]:
            return None
        vectors = functional.embedding(x[:, self.n_inputs :].long(), self.table.flatten(1))
        return vectors.unflatten(2, self.table.shape[1:])

    def forward(
        self, x: Tensor, vectors: Tensor | None, noise: Noise | None = None, hidden: bool = False
    ) -> Tensor:
        """Return each network's scores or last hidden layer, one network's rows after another's.

        A hidden layer is ``h = dropout(activation(batch_norm(h @ W + b)))``, and the scores are
        ``h @ W + b``. ``vectors`` are added to the first units of the first layer.
        """
        n_networks, n_hidden = self.table.shape[1], len(self.coefs) - 1
        n_first = len(self.coefs[0])
        h = x if x.shape[1] == n_first else x[:, :n_first]
        for layer in range(n_hidden + (not hidden)):
            W = self.coefs[layer] if noise is None else noise.on_weights(self.coefs[layer])
            h = (torch.addmm if W.ndim == 2 else torch.baddbmm)(self.intercepts[layer], h, W)
            if layer == 0 and self.embeddings is not None:
                h = h.addmm_(x[:, n_first : self.n_inputs], self.embeddings)
            if layer == 0 and vectors is not None:
                n_other_units = h.shape[1] // n_networks - vectors.shape[-1]
                h = h + functional.pad(vectors.sum(1, dtype=h.dtype), (0, n_other_units)).flatten(1)
            if layer == n_hidden:
                break
            if self.norms:
                h = self.norms[layer](h if h.ndim == 2 else h.transpose(0, 1).flatten(1))
            h = self.activation.forward(h)
            if noise is not None:
                h = noise.on_units(h, layer)
            if h.ndim == 2 and n_networks > 1:
                h = h.unflatten(1, (n_networks, -1)).transpose(0, 1)
        return h if h.ndim == 2 else h.flatten(0, 1)

    def scores(self, x: Tensor) -> Tensor:
        """Return the mean of the networks' scores."""
        scores = self.forward(x, self.look_up(x))
        n_networks = self.table.shape[1]
        return scores if n_networks == 1 else scores.unflatten(0, (n_networks, -1)).mean(0)

    def hidden(self, x: Tensor) -> Tensor:
        """Return the networks' last hidden layers, side by side."""
        h = self.forward(x, self.look_up(x), hidden=True).to_dense()
        return torch.hstack(h.chunk(self.table.shape[1]))


def as_weights(layers: Layers, activation: nn.Module, dtype: Any, *, stack: bool = True) -> Weights:
    """Return the layers as tensors of a NumPy dtype, in evaluation mode. They may share memory.

    Without ``stack`` the embeddings are kept apart, since for a few rows, copying the weights would
    take longer than using them.
    """

    def tensor(array: Array, dtype: Any = dtype) -> Tensor:
        array = np.asarray(array, dtype)
        is_usable = array.flags.writeable and array.strides[-1] == array.itemsize
        return torch.from_numpy(array if is_usable and min(array.strides) > 0 else array.copy())

    (first, *later), intercepts = layers.blocks()
    embeddings = None
    if len(layers.embeddings) and stack:
        first = np.concatenate([first, layers.embeddings], dtype=dtype)
    elif len(layers.embeddings):
        embeddings = tensor(layers.embeddings)
    coefs = [tensor(first)]
    norms = [
        load_weights(BatchNorm(len(norm["bias"]), dtype=coefs[0].dtype), norm)
        .eval()
        .requires_grad_(False)
        for norm in layers.norms
    ]
    table = tensor(layers.table, np.float32)
    coefs += map(tensor, later)
    return Weights(coefs, list(map(tensor, intercepts)), norms, table, activation, embeddings)


class Perceptron(nn.Module):
    """The parameters that training moves, and the ``Weights`` that they make."""

    columns: Tensor
    ramps: nn.Parameter | None
    indicators: nn.Parameter | None
    table: nn.Parameter | None
    table_gains: Tensor

    def __init__(self, layers: Layers, activation: nn.Module, embedding: Embedding) -> None:
        super().__init__()
        weights = as_weights(layers, activation, np.float32)
        n_values, n_ramps = len(layers.coefs[0]), len(embedding.ramp_columns)
        values, ramps, indicators = weights.coefs[0].tensor_split([n_values, n_values + n_ramps])
        coefs = [nn.Parameter(coef.clone()) for coef in (values, *weights.coefs[1:])]
        intercepts = [nn.Parameter(intercept.clone()) for intercept in weights.intercepts]
        self.coefs, self.intercepts = nn.ParameterList(coefs), nn.ParameterList(intercepts)
        self.norms = nn.ModuleList(weights.norms).requires_grad_()
        self.activation = weights.activation
        optional = {"ramps": ramps, "indicators": indicators, "table": weights.table}
        for name, part in optional.items():
            self.register_parameter(name, nn.Parameter(part.clone()) if len(part) else None)
        # The same parameters in plain lists, since indexing torch's containers slows a step.
        self.raw = weights._replace(coefs=coefs, intercepts=intercepts)
        self.embedded = [part for part in (self.ramps, self.indicators) if part is not None]
        self.n_networks, self.table_sizes = layers.n_networks, embedding.table_sizes
        self.register_buffer("columns", torch.from_numpy(embedding.columns), persistent=False)
        self.register_buffer("table_gains", self.coefs[0].new_ones(len(self.table_sizes), 1, 1))
        self.column_factors: nn.Parameter | None = None
        self.input_factors: nn.Parameter | None = None

    def learn_factors(self) -> None:
        """Give each column a factor to learn, so that a useless one can fade as a whole.

        Each embedded input gets one too, so that a few bins or levels can stand out.
        """
        first = self.coefs[0]
        self.column_factors = nn.Parameter(first.new_ones(len(first), self.n_networks, 1))
        if self.embedded:
            self.input_factors = nn.Parameter(first.new_ones(len(self.columns), self.n_networks, 1))

    def weights(self) -> Weights:
        """Return the weights, with the factors folded into the first layer."""
        first, *later = self.raw.coefs
        factors: Tensor | None = self.column_factors
        if self.embedded:
            # Freezing "coefs.0" freezes the whole first layer.
            is_frozen = not first.requires_grad
            first = torch.cat([first, *self.embedded])
            first = first.detach() if is_frozen else first
            if factors is not None and self.input_factors is not None:
                # Unlike index_select, a look-up adds its gradients in a fixed order on a GPU.
                by_input = functional.embedding(self.columns, factors[..., 0])
                factors = by_input[..., None] * self.input_factors
        if factors is not None:
            first = with_column_factors(first.view(len(first), self.n_networks, -1), factors)
        table: Any = self.raw.table if self.table is None else self.table
        return self.raw._replace(coefs=[first.flatten(1), *later], table=table)

    def look_up(self, weights: Weights, x: Tensor) -> Tensor | None:
        vectors = weights.look_up(x)
        return None if vectors is None else vectors * self.table_gains.clone()

    def forward(self, x: Tensor) -> Tensor:
        """Return the mean of the networks' scores."""
        weights = self.weights()
        scores = weights.forward(x, self.look_up(weights, x))
        return scores.unflatten(0, (self.n_networks, -1)).mean(0)

    def layers(self) -> Layers:
        """Return the present weights as arrays."""
        weights = self.weights()
        (first, *later), intercepts, (table, gains) = (
            [tensor.numpy(force=True).copy() for tensor in part]
            for part in (weights.coefs, weights.intercepts, [weights.table, self.table_gains])
        )
        values, embeddings = map(np.copy, np.split(first, [len(self.coefs[0])]))
        norms = [dump_weights(norm) for norm in self.norms]
        layers = Layers([], [], norms, embeddings, table * gains.repeat(self.table_sizes, axis=0))
        return layers.with_blocks([values, *later], intercepts)
