"""The Wasserstein GAN's objective, and three ways to keep its critic 1-Lipschitz.

By Kantorovich-Rubinstein duality, W(P, Q) is the largest E_P[f] - E_Q[f] over 1-Lipschitz f.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..._torch.gradients import value_and_gradient
from ._training import AdversarialObjective, PairedBatch

# Second derivatives are costly, so the penalty comes at one update in this many, that much heavier.
PENALTY_INTERVAL = 4


class Wasserstein(AdversarialObjective):
    """The critic f maximises E_P[f] - E_Q[f]. A subclass bounds its Lipschitz constant.

    Where the draws already cover the real rows, mostly their density is wrong. A penalty of
    ``drift`` times f^2 then pulls f towards (p - q) / (p + q), which measures that, and away from
    the broad linear trends that fit chance differences between two samples.
    """

    drift = 0.0

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        f_real, f_fake = self.critic_values(batch)
        distance = batch.mean(f_real - f_fake)
        return self.drift * batch.mean(f_real.square() + f_fake.square()) - distance, distance


class GradientPenalty(Wasserstein):
    """Penalise max(0, |grad f| - 1)^2 at random points between real and generated rows."""

    n_updates = 0

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        loss, distance = super().critic_loss(batch)
        self.n_updates += 1
        if self.n_updates % PENALTY_INTERVAL:
            return loss, distance
        n = (len(batch.real) + 1) // 2  # half a batch is enough
        x, condition = batch.interpolate(n, self.rng), batch.condition[:n]
        _, gradient = value_and_gradient(self.critic, x, condition, differentiable=True)
        penalty = (gradient.norm(dim=1) - 1).relu().square().mean()
        return loss + PENALTY_INTERVAL * self.penalty_weight * penalty, distance


class SpectralNormalisation(Wasserstein):
    """Divide each weight matrix by its largest singular value."""

    def __init__(self, critic: nn.Module, rng: torch.Generator, penalty_weight: float) -> None:
        super().__init__(critic, rng, penalty_weight)
        for layer in _linear_layers(critic):
            parametrize.register_parametrization(layer, "weight", _PowerIteration(layer.weight))

    @torch.no_grad()
    def finalise(self) -> None:
        # Power iteration underestimates the norm, so the saved weights use the exact one.
        for layer in _linear_layers(self.critic):
            parametrize.remove_parametrizations(layer, "weight")
            layer.weight.div_(torch.linalg.matrix_norm(layer.weight, ord=2))


class _PowerIteration(nn.Module):
    """Divides a matrix by its estimated norm. torch's own version draws from the global seed."""

    singular_vector: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        top = torch.linalg.svd(weight.detach(), full_matrices=False).Vh[0]
        self.register_buffer("singular_vector", top.clone())

    def forward(self, weight: Tensor) -> Tensor:
        with torch.no_grad():
            step = weight @ self.singular_vector @ weight
            self.singular_vector = nn.functional.normalize(step, dim=0)
        return weight / (weight @ self.singular_vector).norm()


class WeightClipping(Wasserstein):
    """Clip each weight to 1 / sqrt(fan-in).

    That bounds the Lipschitz constant by a number that depends on the widths alone. When training
    ends the critic is divided by the product of its layers' norms, which makes the bound 1.
    """

    @torch.no_grad()
    def project(self) -> None:
        for layer in _linear_layers(self.critic):
            bound = layer.in_features**-0.5
            layer.weight.clamp_(-bound, bound)

    @torch.no_grad()
    def finalise(self) -> None:
        layers = _linear_layers(self.critic)
        bound = torch.stack([torch.linalg.matrix_norm(x.weight, ord=2) for x in layers]).prod()
        layers[-1].weight.div_(bound)
        layers[-1].bias.div_(bound)


def _linear_layers(critic: nn.Module) -> list[nn.Linear]:
    return [layer for layer in critic.modules() if isinstance(layer, nn.Linear)]


LIPSCHITZ_METHODS: dict[str, type[Wasserstein]] = {
    "penalty": GradientPenalty,
    "spectral": SpectralNormalisation,
    "clip": WeightClipping,
}
