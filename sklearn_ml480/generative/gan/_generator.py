"""The generator: a draw of a mixture, plus a network's correction.

The mixture's scores are mean_k + L_k e, for a component k and standard normal e. The network
shifts them, and stretches each element of e:

    scores = mean_k + L_k (e * (1 + stretch)) + shift

What the mixture lacks is mostly the shape of its components, such as a sharp peak with long tails.
The scores alone do not tell where in its component a draw lies, so the network also sees e.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..._base.types import Array, Indices
from ..._torch import dense_stack
from ._encoding import RowEncoding
from ._mixture import MixtureParameters

# Normal inputs beside the mixture's draw, so that the correction can be random too.
N_EXTRA_NOISE = 8
# A logit must move by several units to change a category, so its correction is scaled up.
LOGIT_GAIN = 4.0
# Up to this many numbers, copying a covariance factor for each row beats a loop over components.
GATHER_LIMIT = 48


class MixtureNoise(nn.Module):
    """The generator's noise: one fixed mixture for each class."""

    edges: Tensor
    means: Tensor
    factors: Tensor
    logits: Tensor
    effects: Tensor
    spread: Tensor  # the root of the components' mean covariance, which is the unit of a shift

    def __init__(self, encoding: RowEncoding, n_components: int, n_classes: int) -> None:
        super().__init__()
        n_scores, n_indicators = encoding.n_scores, encoding.n_indicators
        self.n_choices = len(encoding.starts)
        # The components of class c divide the interval from c to c + 1 by their weights.
        self.register_buffer("edges", torch.zeros(n_components, dtype=torch.float64))
        zeros = partial(torch.zeros, dtype=torch.float32)
        self.register_buffer("means", zeros(n_components, n_scores))
        self.register_buffer("factors", zeros(n_components, n_scores, n_scores))
        self.register_buffer("logits", zeros(n_components, n_indicators))
        self.register_buffer("effects", zeros(n_classes * n_indicators, n_scores))
        self.register_buffer("spread", zeros(n_scores, n_scores))

    def set_components(self, mixtures: Sequence[MixtureParameters]) -> None:
        totals = [mixture.weights.cumsum() for mixture in mixtures]
        parts = {"edges": [c + total / total[-1] for c, total in enumerate(totals)]}
        for name in ("means", "factors", "logits", "effects"):
            parts[name] = [getattr(mixture, name) for mixture in mixtures]
        for name, arrays in parts.items():
            getattr(self, name).copy_(torch.tensor(np.concatenate(arrays)))
        weights = np.concatenate([mixture.weights for mixture in mixtures]) / len(mixtures)
        factors = np.concatenate(parts["factors"])
        variances, axes = np.linalg.eigh(np.tensordot(weights, factors @ factors.mT, 1))
        self.spread.copy_(torch.tensor(axes * variances**0.5 @ axes.T))

    def forward(self, labels: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Return k, e, and logits with Gumbel noise, whose largest is a multinomial draw."""
        uniform = torch.empty_like(labels, dtype=torch.float32).uniform_(generator=rng)
        position = labels.double() + uniform
        component = torch.searchsorted(self.edges, position, right=True)
        logits = self.logits[component]
        normal = logits.new_empty(len(labels), self.means.shape[1]).normal_(generator=rng)
        uniform = torch.empty_like(logits).uniform_(1e-9, 1 - 1e-7, generator=rng)
        return component, normal, logits - uniform.log_().neg_().log_()

    def deviations(self, component: Tensor, normal: Tensor) -> Tensor:
        """Return L_k e for each row."""
        if normal.shape[1] <= GATHER_LIMIT:
            return (normal[:, None] @ self.factors.index_select(0, component).mT)[:, 0]
        result = torch.empty_like(normal)
        for k in component.unique().tolist():
            result[component == k] = normal[component == k] @ self.factors[k].T
        return result

    def category_effects(self, labels: Tensor, indicators: Tensor) -> Tensor | float:
        """Return what the drawn categories add to the scores."""
        if not self.effects.numel():
            return 0.0
        chosen = indicators.topk(self.n_choices).indices.sort().values
        rows = chosen + indicators.shape[1] * labels[:, None]
        return nn.functional.embedding_bag(rows, self.effects, mode="sum")


class Generator(nn.Module):
    """g(z) = z + network(z), for z from the mixture. The network's output starts at zero."""

    def __init__(
        self,
        encoding: RowEncoding,
        n_components: int,
        n_classes: int,
        hidden: Sequence[int],
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self.encoding, self.n_classes = encoding, n_classes
        self.noise = MixtureNoise(encoding, n_components, n_classes)
        n_inputs = encoding.width + N_EXTRA_NOISE + n_classes - 1 + encoding.n_scores
        self.outputs = [encoding.n_scores, encoding.n_indicators, encoding.n_scores]
        sizes = [n_inputs, *hidden, sum(self.outputs)]
        self.network = dense_stack(sizes, "leaky_relu", rng, last_gain=0.0)

    def condition(self, labels: Tensor) -> Tensor:
        """Return the indicators of every class but the first: nothing if there is one class."""
        others = torch.arange(1, self.n_classes, device=labels.device)
        return (labels[:, None] == others).to(self.noise.means)

    def forward(self, labels: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores and noisy logits of one new row for each label, and its correction."""
        encoding, noise = self.encoding, self.noise
        component, normal, logits = noise(labels, rng)
        extra = normal.new_empty(len(labels), N_EXTRA_NOISE).normal_(generator=rng)
        indicators = encoding.straight_through(logits)
        scores = noise.means[component] + noise.deviations(component, normal)
        scores += noise.category_effects(labels, indicators)
        if not (torch.is_grad_enabled() or any(p.any() for p in self.network[-1].parameters())):
            return scores, logits, scores[:, :0]  # the network is as it started, and adds nothing
        inputs = torch.hstack([encoding(scores, indicators), extra, self.condition(labels), normal])
        shift, logit_change, stretch = self.network(inputs).split(self.outputs, dim=1)
        scores = scores + shift @ noise.spread + noise.deviations(component, stretch * normal)
        logit_change = LOGIT_GAIN * logit_change
        return scores, logits + logit_change, torch.hstack([shift, stretch, logit_change])

    @torch.no_grad()
    def forget(self) -> None:
        """Reset the correction to zero, which leaves the mixture's own draws."""
        for parameter in self.network[-1].parameters():
            parameter.zero_()

    @torch.no_grad()
    def draw(self, labels: Indices, seed: int) -> list[Array]:
        """Return scores and noisy logits as arrays, computed by blocks."""
        device = self.noise.means.device
        rng = torch.Generator(device).manual_seed(seed)
        blocks = [self(part, rng)[:2] for part in torch.tensor(labels, device=device).split(2048)]
        return [torch.vstack(output).cpu().numpy() for output in zip(*blocks, strict=True)]
