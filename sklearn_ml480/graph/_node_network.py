"""The network that gives each node of a graph its class scores."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from .._torch import Dense, keep_mask
from ._filters import FILTERS, Filter, Gated, Layout, Scene
from ._sparse import Constants, SparseMatrix

# A recurrent layer shrinks the distance between any two states by this factor or more.
CONTRACTION = 0.8
TRAINING_TOLERANCE = 1e-2
# Enough to come within 1e-9 of the fixed point.
MAX_SWEEPS = math.ceil(math.log(1e-9) / math.log(CONTRACTION))
# Sparse rows with this many entries, such as the words of a text, can spare some to dropout.
MIN_ENTRIES_TO_DROP = 8

# A layer's input, as the function that multiplies it by a matrix of weights.
Times = Callable[[Tensor], Tensor]


class Convolution(nn.Module):
    """``sum_k S_k H W_k + b``."""

    def __init__(self, n_in: int, n_out: int, n_terms: int, generator: torch.Generator) -> None:
        super().__init__()
        self.n_terms = n_terms
        weight = torch.empty(n_in, n_terms * n_out, device=generator.device)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(weight, generator=generator))
        self.bias = nn.Parameter(weight.new_zeros(n_out))

    def forward(self, times: Times, graph_filter: Filter) -> Tensor:
        return graph_filter(times(self.weight).unflatten(1, (self.n_terms, -1))) + self.bias


class Equilibrium(Convolution):
    """The fixed point of ``H <- relu(c S H R + (1 - c) (X W + S E V + b))``.

    S is the smoothing matrix, with each entry scaled by a gate between 0 and 1 that is learnt
    from the edge's features E. R has norm at most 1, so the map is a contraction.
    """

    def __init__(
        self, n_in: int, n_out: int, n_edge_features: int, generator: torch.Generator
    ) -> None:
        super().__init__(n_in, n_out, 1, generator)
        self.feedback = nn.Parameter(torch.eye(n_out, device=generator.device))
        self.from_edges = None
        if n_edge_features:
            self.from_edges = Dense(n_edge_features, n_out, generator, bias=False)
            self.gate = Dense(n_edge_features, 1, generator, gain=0)

    def forward(self, times: Times, graph_filter: Any) -> Tensor:
        return _fixed_point(*self.update_rule(times, graph_filter))

    def update_rule(self, times: Times, graph_filter: Gated) -> tuple[Callable[..., Tensor], Any]:
        """Return ``update(state, *constants)``, and the constants, the first like a state."""
        matrix = graph_filter.matrix
        drive, entries = times(self.weight) + self.bias, matrix.values(self.weight)
        if self.from_edges is not None:
            on_entries, on_nodes = graph_filter.edge_features.like(drive)
            drive = drive + self.from_edges(on_nodes)
            # Gates start nearly open, and their factor lets them close within a short run.
            entries = entries * torch.sigmoid(2 + 4 * self.gate(on_entries)[:, 0])
        feedback = self.feedback / torch.linalg.matrix_norm(self.feedback, 2).clamp(min=1)

        def update(state: Tensor, drive: Tensor, entries: Tensor, feedback: Tensor) -> Tensor:
            return torch.addmm(drive, matrix.times(state, entries), feedback).relu_()

        return update, ((1 - CONTRACTION) * drive, entries, CONTRACTION * feedback)


def _iterate(step: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    # Prediction, in float64, never stops early: one row must not decide when another is done.
    may_stop = state.dtype != torch.float64
    for sweep in range(MAX_SWEEPS):
        previous, state = state, step(state)
        if may_stop and sweep % 3 == 2:
            change = torch.dist(state, previous)
            if not change > TRAINING_TOLERANCE * state.norm():
                break
    return state


def _fixed_point(update: Callable[..., Tensor], constants: tuple[Tensor, ...]) -> Tensor:
    """Return the fixed point. Its gradient is found by a second one, so no sweep is stored."""
    frozen = [constant.detach() for constant in constants]
    with torch.no_grad():
        state = _iterate(lambda state: update(state, *frozen), frozen[0].relu())
    result = update(state, *constants)
    if result.requires_grad:
        probe = state.detach().requires_grad_()
        image = update(probe, *frozen)

        def adjoint(gradient: Tensor) -> Tensor:
            def step(total: Tensor) -> Tensor:
                return gradient + torch.autograd.grad(image, probe, total, retain_graph=True)[0]

            return _iterate(step, gradient)

        result.register_hook(adjoint)
    return result


class Inputs:
    """A scene as a network reads it."""

    def __init__(self, scene: Scene, layout: Layout) -> None:
        self.filter = FILTERS[layout["convolution"]](scene, layout)
        X = scene.features
        self.features = SparseMatrix(X) if sparse.issparse(X) else Constants(X)
        self.is_redundant = sparse.issparse(X) and X.nnz >= MIN_ENTRIES_TO_DROP * X.shape[0]

    def times(self, weight: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
        if isinstance(self.features, Constants):
            return self.features.like(weight)[0] @ weight
        values = self.features.values(weight)
        return self.features.times(weight, drop(values) if self.is_redundant else values)


class NodeNetwork(nn.Module):
    """Hidden layers with ReLU and dropout, and a last convolution onto the classes."""

    def __init__(self, layout: Layout, generator: torch.Generator, dropout: float = 0.0) -> None:
        super().__init__()
        self.generator, self.dropout = generator, dropout
        sizes, kind = layout["sizes"], FILTERS[layout["convolution"]]
        n_terms = kind.n_terms(layout)
        self.hidden = nn.ModuleList(
            Equilibrium(n_in, n_out, layout["n_edge_features"], generator)
            if kind is Gated
            else Convolution(n_in, n_out, n_terms, generator)
            for n_in, n_out in pairwise(sizes[:-1])
        )
        self.last = Convolution(sizes[-2], sizes[-1], n_terms, generator)

    def forward(self, inputs: Inputs) -> Tensor:
        def times(weight: Tensor) -> Tensor:
            return inputs.times(weight, self._drop) if hidden is None else hidden @ weight

        hidden = None
        for layer in self.hidden:
            hidden = self._drop(layer(times, inputs.filter).relu())
        return self.last(times, inputs.filter)

    def squared_weights(self) -> Tensor:
        layers: list[Any] = [*self.hidden, self.last]
        return torch.stack([layer.weight.square().sum() for layer in layers]).sum()

    def _drop(self, values: Tensor) -> Tensor:
        if not (self.training and self.dropout):
            return values
        return values * keep_mask(values, self.dropout, self.generator)
