"""A flow for tables whose cells may be labels, gaps or point masses.

By the chain rule over the columns, with ``s`` the states of ``_states.py``,

    p(row) = prod_j P(s_j | cells before j) * p(x_j | cells before j) ** [s_j is continuous].

A masked network gives the probabilities, and a triangular flow the densities. Later columns see a
cell's state, and its value or, if it is not continuous, a fixed *anchor* for its state. The context
holds the features of y and then each cell's place.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from .._base.types import Floats
from ._layers import Conditioner
from ._maps import IncreasingMap, soft_clip
from ._network import Flow
from ._states import CONTINUOUS, FIRST_ATOM, GAP, UNSEEN

# The network moves a state's log-frequency by at most this much, so that no row is impossible.
MAX_LOGIT = 12.0
# A column that is continuous only in some rows starts as a regression on this many before it.
MAX_PREDICTORS = 64
# Probabilities are kept this far from 0 and 1, where a normal score is infinite.
MARGIN = 1e-16


class Inputs(NamedTuple):
    """A batch as the layers take it, with the rows last."""

    x: Tensor
    context: Tensor  # The features of y, then the centred indicator of each state.
    state: Tensor
    indicators: Tensor


class MixedFlow(Flow):
    """``frequencies`` and ``anchors`` have an array for each column, with an entry per state."""

    frequencies: Tensor
    anchors: Tensor
    owners: Tensor  # The column of each state.
    offsets: Tensor  # The position of each column's first state.
    membership: Tensor

    def __init__(
        self, *, frequencies: Sequence[Floats], anchors: Sequence[Floats], **layout: Any
    ) -> None:
        self.sizes = [len(column) for column in frequencies]
        sizes, positions = torch.tensor(self.sizes), torch.arange(len(frequencies))
        owners = positions.repeat_interleave(sizes)
        super().__init__(**layout, owners=owners)
        self.n_context = layout["n_context"]
        self.logits = Conditioner(positions, self.n_context, layout["hidden"], owners, owners, 1)
        self.width += len(owners)
        self.inverse_width += len(owners)
        for name, tensor in {
            "frequencies": torch.from_numpy(np.concatenate(frequencies))[:, None],
            "anchors": torch.from_numpy(np.concatenate(anchors)),
            "owners": owners,
            "offsets": (sizes.cumsum(0) - sizes)[:, None],
            "membership": (positions[:, None] == owners).float(),
        }.items():
            self.register_buffer(name, tensor, persistent=False)

    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        super().initialise(x, context, weight, generator, dropout)
        self.logits.initialise(generator, dropout)

    def _fit_whitening(self, x: Tensor, context: Tensor, weight: Tensor) -> None:
        """Regress each column on those before it, over the rows in which it is continuous."""
        x, context, state, _ = self._inputs(x, context)
        context, is_continuous = context[: self.n_context], state == CONTINUOUS
        always = is_continuous.all(1)
        self.whitening.fit_columns(x, context, weight, always)
        for j in torch.nonzero(~always & (is_continuous.sum(1) > 2))[:, 0].tolist():
            rows, first = is_continuous[j], max(0, j - MAX_PREDICTORS)
            recent = x[first : j + 1, rows]
            is_last = torch.arange(first, j + 1, device=x.device) == j
            self.whitening.fit_columns(recent, context[:, rows], weight[rows], is_last, first)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the log-probability of each row's states, plus the log-density of its numbers."""
        inputs = self._inputs(x, context)
        log_densities = self._cell_log_densities(inputs.x, inputs.context)
        own = self._own_probability(self._probabilities(inputs), inputs)
        return (own.log() + log_densities * (inputs.state == CONTINUOUS)).sum(0)

    def cell_terms(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cell's normal score, or 0, and the probability and p-value of its state."""
        inputs = self._inputs(x, context)
        p = self._probabilities(inputs)
        own = self._own_probability(p, inputs)
        z = self._normal_scores(inputs.x, inputs.context) * (inputs.state == CONTINUOUS)
        return z.T, own.T, (self.membership @ (p * (p <= own[self.owners]))).T

    def to_normal(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the normal quantile of each cell's probability, given the cells before it.

        A state takes up an interval of probabilities, and maps to its middle. Atoms lie in order
        among the continuous values, and a gap comes last.
        """
        inputs, fraction = self._inputs(x, context), context[:, self.n_context :].T % 1
        p, z = self._probabilities(inputs), self._normal_scores(inputs.x, inputs.context)
        is_continuous = inputs.state == CONTINUOUS
        states = torch.arange(len(p))[:, None] - self.offsets[self.owners]
        is_below = (states >= FIRST_ATOM) & torch.where(
            is_continuous[self.owners],
            self.anchors[:, None] < inputs.x[self.owners],
            states < inputs.state[self.owners],
        )
        own, continuous = self._own_probability(p, inputs), p[self.offsets[:, 0] + CONTINUOUS]
        level = self.membership @ (p * is_below) + continuous * ndtr(z)
        level = torch.where(is_continuous, level, level + own * fraction)
        level = torch.where(inputs.state == GAP, 1 - own / 2, level)
        scores = torch.where(is_continuous & (continuous == 1), z, _normal_quantile(level))
        return (scores * (inputs.state != UNSEEN)).T

    def from_normal(self, z: Tensor, context: Tensor) -> Tensor:
        """Return each row's values and then its places, found one column at a time."""
        stack, z = self._all_layers(), z.T
        # The input of each layer, and the last one's output.
        stages = z.new_zeros(len(stack) + 1, *z.shape)
        places = torch.full_like(z, CONTINUOUS + 0.5)
        given = torch.cat([context.T, z.new_zeros(len(self.owners), z.shape[1])])
        for j, states in enumerate(torch.arange(len(self.owners)).split(self.sizes)):
            maps = [layer.column_map(u, given, j) for layer, u in zip(stack, stages, strict=False)]
            prior, anchors, x = self.frequencies[states], self.anchors[states], z[j : j + 1]
            if prior[GAP:].any():
                p = self._unnormalised(stages[0], given, states)
                p = p / p.sum(0)
                below = torch.zeros_like(p)
                if prior[CONTINUOUS] > 0:
                    for k in range(FIRST_ATOM, len(p)):
                        below[k] = ndtr(_through_maps(maps, anchors[k].expand_as(x))[-1])
                places[j], x = _split_level(ndtr(x), p, below)
            state = places[j].long()
            if prior[CONTINUOUS] > 0:
                for family, theta in reversed(maps):
                    x = family.inverse(x, theta)
            stages[:, j] = _through_maps(maps, torch.where(state == CONTINUOUS, x, anchors[state]))
            given[self.n_context + states] = (states[:, None] == states[state]).to(z) - prior
        return torch.cat([stages[0], places]).T

    def _inputs(self, x: Tensor, context: Tensor) -> Inputs:
        state = context[:, self.n_context :].T.floor().long()
        is_seen, index = state != UNSEEN, self.offsets + state.clamp(min=CONTINUOUS)
        x = torch.where(state == CONTINUOUS, x.T, self.anchors[index]).contiguous()
        indicators = x.new_zeros(len(self.owners), x.shape[1]).scatter_(0, index, is_seen.to(x))
        centred = indicators - self.frequencies * is_seen[self.owners]
        return Inputs(x, torch.cat([context[:, : self.n_context].T, centred]), state, indicators)

    def _unnormalised(self, x: Tensor, context: Tensor, states: Tensor | None = None) -> Tensor:
        factors = soft_clip(self.logits.theta(x, context, states)[0], MAX_LOGIT).exp()
        return factors * (self.frequencies if states is None else self.frequencies[states])

    def _probabilities(self, inputs: Inputs) -> Tensor:
        """Return the probability of every state, by a softmax within each column."""
        p = self._unnormalised(inputs.x, inputs.context)
        return p / (self.membership.T @ (self.membership @ p))

    def _own_probability(self, p: Tensor, inputs: Inputs) -> Tensor:
        """Return the probability of each cell's own state, or 1 if fit never saw that."""
        return self.membership @ (p * inputs.indicators) + (inputs.state == UNSEEN)


def _normal_quantile(level: Tensor) -> Tensor:
    return ndtri(level.clamp(MARGIN, 1 - MARGIN))


def _through_maps(maps: Sequence[tuple[IncreasingMap, Tensor]], x: Tensor) -> Tensor:
    """Return one column's values before each of its maps, and after the last."""
    values = [x]
    for family, theta in maps:
        values.append(family.forward(values[-1], theta)[0])
    return torch.cat(values)


def _split_level(level: Tensor, p: Tensor, below: Tensor) -> tuple[Tensor, Tensor]:
    """Return the place at each probability, and the flow's normal score if that is continuous.

    ``p`` is each state's probability, and ``below`` the share of the density that is below it.
    """
    level = level.clamp(MARGIN, 1 - 8 * MARGIN * len(p))  # The sum of p may round below 1.
    atoms, continuous = p[FIRST_ATOM:], p[CONTINUOUS]
    ends = atoms.cumsum(0) + continuous * below[FIRST_ATOM:]
    passed = ends <= level
    z = _normal_quantile((level - (atoms * passed).sum(0)) / continuous.clamp(min=MARGIN))
    place = torch.full_like(level, CONTINUOUS + 0.5)
    if len(atoms):
        atom = passed.sum(0, keepdim=True).clamp(max=len(atoms) - 1)
        fraction = 1 + (level - ends.gather(0, atom)) / atoms.gather(0, atom)
        is_atom = ((fraction >= 0) & (fraction < 1)) | (continuous == 0)
        place = torch.where(is_atom, FIRST_ATOM + atom + fraction.clamp(0, 1 - 1e-12), place)
    return torch.where(level > 1 - p[GAP], GAP + 0.5, place)[0], z
