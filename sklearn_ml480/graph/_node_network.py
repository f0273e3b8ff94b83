"""The network that gives each node of a graph its logits."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from .._torch import Dense, Dropout
from ._filters import FILTERS, AttributedGraph, EigenvectorFilter, Filter, GatedFilter, Layout
from ._sparse import SparseMatrix, TensorCache

# A recurrent layer shrinks the distance between any two states by this factor or more.
CONTRACTION = 0.8
# Training stops iterating at this relative change: its gradients need not be exact.
TRAINING_TOLERANCE = 1e-2
# Enough to come within 1e-9 of the fixed point.
MAX_ITERATIONS = math.ceil(math.log(1e-9) / math.log(CONTRACTION))

# A layer's input H, given as the function W -> H @ W, so that H may be sparse or dense.
LeftMultiply = Callable[[Tensor], Tensor]


class Convolution(nn.Module):
    """``sum_k S_k H W_k + b``."""

    def __init__(self, n_in: int, n_out: int, n_terms: int, generator: torch.Generator) -> None:
        super().__init__()
        self.n_terms = n_terms
        weight = torch.empty(n_in, n_terms * n_out, dtype=torch.float32, device=generator.device)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(weight, generator=generator))
        self.bias = nn.Parameter(weight.new_zeros(n_out))

    def forward(self, times: LeftMultiply, graph_filter: Filter) -> Tensor:
        return graph_filter(times(self.weight).unflatten(1, (self.n_terms, -1))) + self.bias


class EigenvectorConvolution(Convolution):
    """``H V + U diag(theta) U' H W + b``, which starts with every frequency passed."""

    def __init__(self, n_in: int, n_out: int, n_weights: int, generator: torch.Generator) -> None:
        super().__init__(n_in, n_out, 2, generator)
        self.theta = nn.Parameter(self.bias.new_ones(n_weights, 1))

    def forward(self, times: LeftMultiply, graph_filter: Any) -> Tensor:
        return graph_filter(times(self.weight).unflatten(1, (2, -1)), self.theta) + self.bias


class GatedConvolution(Convolution):
    """``S H W + b``, where each entry of the GCN matrix S passes a gate between 0 and 1.

    The gate is learnt from the edge's features E, and without any it is open.
    """

    def __init__(
        self, n_in: int, n_out: int, n_edge_features: int, generator: torch.Generator
    ) -> None:
        super().__init__(n_in, n_out, 1, generator)
        self.gate = Dense(n_edge_features, 1, generator, gain=0) if n_edge_features else None

    def entries(self, graph_filter: GatedFilter) -> Tensor:
        entries = graph_filter.matrix.values(self.weight)
        if self.gate is None:
            return entries
        features, _, is_loop = graph_filter.edge_features.like(entries)
        # The factor lets a gate close within a short run. Self-loops always stay open.
        return entries * torch.sigmoid(4 * self.gate(features)[:, 0]).maximum(is_loop)

    def forward(self, times: LeftMultiply, graph_filter: Any) -> Tensor:
        return graph_filter.matrix.times(times(self.weight), self.entries(graph_filter)) + self.bias


class FixedPointLayer(GatedConvolution):
    """The fixed point of ``H <- relu(c S H R + (1 - c) (X W + mean(E) V + b))``.

    Here c is ``CONTRACTION``, R is ``feedback``, and mean(E) averages a node's edge features.
    Neither the gated S nor R has a norm over 1, so the map is a contraction.
    """

    def __init__(
        self, n_in: int, n_out: int, n_edge_features: int, generator: torch.Generator
    ) -> None:
        super().__init__(n_in, n_out, n_edge_features, generator)
        self.feedback = nn.Parameter(torch.eye(n_out, dtype=torch.float32, device=generator.device))
        self.from_edges = None
        if n_edge_features:
            self.from_edges = Dense(n_edge_features, n_out, generator, gain=0, bias=False)

    def forward(self, times: LeftMultiply, graph_filter: Any) -> Tensor:
        return _fixed_point(*self.update_rule(times, graph_filter))

    def update_rule(
        self, times: LeftMultiply, graph_filter: GatedFilter
    ) -> tuple[Callable[..., Tensor], Any]:
        """Return ``update(state, *constants)``, and those: input, entries and feedback."""
        matrix, entries = graph_filter.matrix, self.entries(graph_filter)
        injected = times(self.weight) + self.bias
        if self.from_edges is not None:
            injected = injected + self.from_edges(graph_filter.edge_features.like(injected)[1])
        feedback = self.feedback / torch.linalg.matrix_norm(self.feedback, 2).clamp(min=1)

        def update(state: Tensor, injected: Tensor, entries: Tensor, feedback: Tensor) -> Tensor:
            return torch.addmm(injected, matrix.times(state, entries), feedback).relu_()

        return update, ((1 - CONTRACTION) * injected, entries, CONTRACTION * feedback)


def _iterate(step: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    # Prediction (float64) never stops early, or a row's result would depend on the other rows.
    may_stop = state.dtype != torch.float64
    for iteration in range(MAX_ITERATIONS):
        previous, state = state, step(state)
        if may_stop and iteration % 3 == 2:
            change = torch.dist(state, previous)
            if not change > TRAINING_TOLERANCE * state.norm():
                break
    return state


def _fixed_point(update: Callable[..., Tensor], constants: tuple[Tensor, ...]) -> Tensor:
    """Return the solution of ``H = update(H)``, with its gradient by implicit differentiation.

    An upstream gradient g becomes the solution of ``v = g + J.T v``, where J is the update's
    Jacobian at H. That is a second fixed point, so no iterate has to be stored.
    """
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


class NetworkInputs:
    """A graph's filter and node features, converted once for all the steps of a fit."""

    def __init__(self, graph: AttributedGraph, layout: Layout) -> None:
        self.filter = FILTERS[layout["convolution"]](graph, layout)
        X = graph.features
        self.features = SparseMatrix(X) if sparse.issparse(X) else TensorCache(X)

    def times(self, weight: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
        """Return ``drop(X) @ weight``, where ``drop`` sees only the stored entries."""
        if isinstance(self.features, TensorCache):
            return drop(self.features.like(weight)[0]) @ weight
        return self.features.times(weight, drop(self.features.values(weight)))


class NodeNetwork(nn.Module):
    """Hidden layers with ReLU and dropout, and a last convolution onto the classes."""

    def __init__(
        self,
        layout: Layout,
        generator: torch.Generator,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.drop_inputs, self.drop = (
            Dropout(rate, generator) if rate else nn.Identity() for rate in (input_dropout, dropout)
        )
        sizes, kind = layout["sizes"], FILTERS[layout["convolution"]]
        inner: type[Convolution]
        last: type[Convolution]
        inner, last, extra = Convolution, Convolution, kind.n_terms(layout)
        if kind is GatedFilter:
            inner, last, extra = FixedPointLayer, GatedConvolution, layout["n_edge_features"]
        elif kind is EigenvectorFilter:
            inner = last = EigenvectorConvolution
            extra = len(layout["frequencies"]) - 1
        self.layers = nn.ModuleList(inner(a, b, extra, generator) for a, b in pairwise(sizes[:-1]))
        self.layers.append(last(sizes[-2], sizes[-1], extra, generator))

    def forward(self, inputs: NetworkInputs) -> Tensor:
        first, *others = self.layers
        states = first(partial(inputs.times, drop=self.drop_inputs), inputs.filter)
        for layer in others:
            states = layer(self.drop(states.relu()).matmul, inputs.filter)
        return states

    def penalty(self) -> Tensor:
        """Return the sum of the squared weights on the features."""
        weights = self.get_parameter("layers.0.weight").flatten()
        return weights @ weights
