"""A flow on a learnt reduction of the rows, which is still an exact density of whole rows.

A row is split into its part ``along`` the leading principal axes and the part ``across`` them::

    code     = along + encoder(across)
    residual = across - decoder(code)

Both steps are shears, so they keep volume: the code cannot gain likelihood by collapsing, and
``p(x) = p(code) p(residual)``. The code has a flow, and the residual a spherical Student's t.
Labels and the pattern of gaps are not reduced: they join the code in a mixed flow.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from .._base.types import Floats
from .._torch import dense_stack
from ._layers import INPUT_LIMIT
from ._maps import soft_clip
from ._mixed import MixedFlow
from ._network import DensityNetwork, Flow
from ._states import CONTINUOUS, FIRST_ATOM, GAP

HIDDEN = (64, 64)
# The steps of subspace iteration that find the principal axes.
N_POWER_STEPS = 10
# Keeps the density finite if the rows lie exactly in a subspace.
MIN_DEVIATION = 1e-3
# The residual's degrees of freedom at the start. Training changes their logarithm, and that of its
# scale, by at most MAX_LOG_CHANGE.
INITIAL_DOF = 10.0
MAX_LOG_CHANGE = 5.0
# The encoder and decoder take steps this much shorter than the flow's.
DAMPING = 0.25
# The rounds in which gaps move to their projections on the axes.
N_FILL_STEPS = 10


class Reduction(NamedTuple):
    """What the flow takes, and each row's squared residual, in ``n_dropped`` dimensions."""

    code: Tensor
    context: Tensor
    squared_residual: Tensor  # In units of ``spread``.
    n_dropped: Tensor


def min_norm_weight(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Return the ``s`` in [0, 1] for which ``s first + (1 - s) second`` is shortest.

    For two gradients, a step against that combination lowers both objectives, unless no step
    can. This is the multiple-gradient descent algorithm (MGDA).
    """
    a, b = (torch.cat([part.flatten() for part in parts]) for parts in (first, second))
    return ((b - a) @ b / (b - a).square().sum().clamp(min=1e-30)).clamp(0, 1)


class ReducedFlow(DensityNetwork):
    """``n_inputs`` numbers, of which the code keeps ``n_columns``. The layout is its flow's."""

    mean: Tensor
    axes: Tensor
    deviations: Tensor
    spread: Tensor  # The deviation of the part across the axes.

    def __init__(self, *, n_inputs: int, n_columns: int, **layout: Any) -> None:
        super().__init__()
        self.flow = self._make_flow(n_columns, layout)
        self.n_columns, self.n_dropped = n_inputs, n_inputs - n_columns
        self.width = max(self.flow.width, n_inputs, *HIDDEN)
        self.register_buffer("mean", torch.zeros(n_inputs))
        self.register_buffer("axes", torch.zeros(n_inputs, n_columns))
        self.register_buffer("deviations", torch.ones(n_columns))
        self.register_buffer("spread", torch.ones(1))
        # The logarithms of the residual's scale and degrees of freedom, less their first values.
        self.student = torch.nn.Parameter(torch.zeros(2))
        self._draw_networks(torch.Generator())

    def _make_flow(self, n_columns: int, layout: dict[str, Any]) -> Flow:
        return Flow(n_columns=n_columns, **layout)

    def _numbers(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Return the columns to reduce, and which of their cells are gaps."""
        return x, torch.zeros_like(x, dtype=torch.bool)

    def _flow_inputs(self, code: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return code, context

    def _draw_networks(self, generator: torch.Generator) -> None:
        sizes = [self.n_columns, *HIDDEN, len(self.deviations)]
        self.encoder = dense_stack(sizes, "silu", generator, last_gain=0)
        self.decoder = dense_stack(sizes[::-1], "silu", generator, last_gain=0)

    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        (numbers, gaps), share = self._numbers(x, context), weight / weight.sum()
        self.mean.copy_(share @ numbers.masked_fill(gaps, 0))
        centred = (numbers - self.mean).masked_fill(gaps, 0)
        axes = self.axes.normal_(generator=generator)
        for _ in range(N_POWER_STEPS):
            axes = torch.linalg.qr(centred.T @ (share[:, None] * (centred @ axes)))[0]
        self.axes.copy_(axes)
        centred = self._centred(numbers, gaps)
        self.deviations.copy_((share @ (centred @ axes).square()).sqrt().clamp(min=MIN_DEVIATION))
        variance = share @ self._across(centred).square().sum(1) / self.n_dropped
        self.spread.copy_(variance.sqrt().clamp(min=MIN_DEVIATION))
        self._draw_networks(generator)
        inputs = self._flow_inputs(centred @ axes / self.deviations, context)
        self.flow.initialise(*inputs, weight, generator, dropout)

    def _centred(self, numbers: Tensor, gaps: Tensor) -> Tensor:
        """Fill each gap with the value that brings its row nearest to the axes."""
        centred = (numbers - self.mean).masked_fill(gaps, 0)
        for _ in range(N_FILL_STEPS if gaps.any() else 0):
            centred = torch.where(gaps, centred @ self.axes @ self.axes.T, centred)
        return centred

    def split(self, x: Tensor, context: Tensor) -> Reduction:
        numbers, gaps = self._numbers(x, context)
        centred = self._centred(numbers, gaps)
        across = self._across(centred) / self.spread
        code = centred @ self.axes / self.deviations
        code = code + DAMPING * self.encoder(soft_clip(across, INPUT_LIMIT))
        reconstruction = DAMPING * self.decoder(soft_clip(code, INPUT_LIMIT))
        residual = (across - self._across(reconstruction)).masked_fill(gaps, 0)
        n_dropped = (self.n_dropped - gaps.sum(1)).clamp(min=1).to(x)
        return Reduction(*self._flow_inputs(code, context), residual.square().sum(1), n_dropped)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        code_term, residual_term = self._log_densities(x, context)
        return code_term + residual_term

    def negative_log_likelihood(self, x: Tensor, context: Tensor, weight: Tensor) -> Tensor:
        """Return the sum of both losses, with the encoder's gradient replaced by their balance."""
        losses = [-(part * weight).mean() for part in self._log_densities(x, context)]
        shared = list(self.encoder.parameters())
        first, second = (torch.autograd.grad(loss, shared, retain_graph=True) for loss in losses)
        share = min_norm_weight(first, second)
        # This is zero, and its gradient takes the sum of the two down to their combination.
        excess = sum(
            ((p - p.detach()) * ((1 - share) * a + share * b)).sum()
            for p, a, b in zip(shared, first, second, strict=True)
        )
        return losses[0] + losses[1] - excess

    def roughness(self) -> Tensor | float:
        return self.flow.roughness()

    def log_residual_tail(self, rows: Reduction) -> Tensor:
        """Return the log-probability of a larger squared residual, which has an F distribution."""
        variance, dof = self._student()
        a, b = float(dof) / 2, rows.n_dropped.numpy() / 2
        t = (1 / (1 + rows.squared_residual / (variance * dof))).numpy()
        # The first term of the series is a lower bound, which takes over where the sum underflows.
        first_term = special.xlogy(a, t) + special.xlog1py(b, -t) - np.log(a) - special.betaln(a, b)
        return (
            torch.from_numpy(special.betainc(a, b, t)).log().maximum(torch.from_numpy(first_term))
        )

    def _log_densities(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.split(x, context)
        code_term = self.flow(rows.code, rows.context) - self.deviations.log().sum()
        return code_term, self.log_residual_density(rows)

    def log_residual_density(self, rows: Reduction) -> Tensor:
        (variance, dof), m = self._student(), rows.n_dropped
        return (
            torch.lgamma((dof + m) / 2)
            - torch.lgamma(dof / 2)
            - m / 2 * torch.log(math.pi * dof * variance * self.spread**2)
            - (dof + m) / 2 * torch.log1p(rows.squared_residual / (variance * dof))
        )

    def _student(self) -> tuple[Tensor, Tensor]:
        scale, dof = soft_clip(self.student, MAX_LOG_CHANGE).exp()
        return scale**2, INITIAL_DOF * dof

    def _across(self, x: Tensor) -> Tensor:
        return x - x @ self.axes @ self.axes.T


class MixedReducedFlow(ReducedFlow):
    """The reduction of a table with labels or gaps. The context holds each cell's place.

    The flow takes the state of each column that has several, and then the code. To it, a number
    that is present is a label.
    """

    def __init__(
        self, *, frequencies: Sequence[Floats], anchors: Sequence[Floats], **layout: Any
    ) -> None:
        self.numbers = [j for j, shares in enumerate(frequencies) if shares[CONTINUOUS] > 0]
        self.mixed = [j for j, shares in enumerate(frequencies) if shares[GAP:].any()]
        columns = [
            (np.r_[0, frequencies[j][[GAP, CONTINUOUS]]], np.zeros(3))
            if j in self.numbers
            else (frequencies[j], anchors[j])
            for j in self.mixed
        ]
        columns += [(np.array([1.0, 0.0]), np.zeros(2))] * layout["n_columns"]
        frequencies, anchors = zip(*columns, strict=True)
        super().__init__(**layout, frequencies=frequencies, anchors=anchors)

    def _make_flow(self, n_columns: int, layout: dict[str, Any]) -> Flow:
        return MixedFlow(n_columns=len(self.mixed) + n_columns, **layout)

    def _numbers(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return x[:, self.numbers], context[:, self.numbers].floor() != CONTINUOUS

    def _flow_inputs(self, code: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        places = context[:, self.mixed].to(code)
        places = places.masked_fill(places.floor() == CONTINUOUS, FIRST_ATOM)
        x = torch.cat([torch.zeros_like(places), code], dim=1)
        return x, torch.cat([places, torch.full_like(code, CONTINUOUS)], dim=1)
