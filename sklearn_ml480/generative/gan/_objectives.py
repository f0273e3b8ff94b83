"""The objectives of GANSampler and PotentialGAN. P is the data's distribution, Q the draws'."""

import math
from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..._torch.gradients import value_and_gradient
from ._critics import KernelCritic, Potentials, RatioCritic, SmoothCritic
from ._training import AdversarialObjective, PairedBatch

# Any Lagrange multiplier gives the same critic up to a factor.
SOBOLEV_MULTIPLIER = 0.1
# Until the draws catch up with the energy, its likelihood has no maximum without this penalty.
STEIN_PENALTY = 0.1
# The Stein kernel's variance, as a share of the mean squared distance between draws.
STEIN_BANDWIDTH = 0.03


class FDivergence(AdversarialObjective):
    """E_Q[f(p / q)] is the largest E_P[T] - E_Q[f*(T)], where f* is Fenchel's conjugate of f.

    The best T is f'(p / q), so the critic gives v and T = f'(exp(v)): v then learns log(p / q).
    The generator descends the same bound. The usual "non-saturating" swap of its loss would
    make it minimise a different divergence.
    """

    critic_type = RatioCritic

    @abstractmethod
    def witness(self, v: Tensor) -> Tensor:
        """Return T."""

    @abstractmethod
    def conjugate(self, v: Tensor) -> Tensor:
        """Return f*(T)."""

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        real, fake = self.critic_values(batch)
        bound = batch.mean(self.witness(real) - self.conjugate(fake))
        return -bound, bound

    def generator_loss(self, batch: PairedBatch) -> Tensor:
        return -batch.mean(self.conjugate(self.critic(batch.fake, batch.condition)))


class JensenShannon(FDivergence):
    """f(r) = (r log r - (r + 1) log((r + 1) / 2)) / 2, and f*(t) = -log(2 - exp(2t)) / 2."""

    def witness(self, v: Tensor) -> Tensor:
        return (math.log(2) - softplus(-v)) / 2

    def conjugate(self, v: Tensor) -> Tensor:
        return (softplus(v) - math.log(2)) / 2


class KullbackLeibler(FDivergence):
    """KL(P, Q): f(r) = r log r, and f*(t) = exp(t - 1)."""

    def witness(self, v: Tensor) -> Tensor:
        return 1 + v

    def conjugate(self, v: Tensor) -> Tensor:
        return v.exp()


class ReverseKullbackLeibler(FDivergence):
    """KL(Q, P): f(r) = -log r, and f*(t) = -1 - log(-t)."""

    def witness(self, v: Tensor) -> Tensor:
        return -(-v).exp()

    def conjugate(self, v: Tensor) -> Tensor:
        return v - 1


class TotalVariation(AdversarialObjective):
    """f(r) = |r - 1| / 2, and f*(t) = t for |t| <= 1/2: the largest E_P[T] - E_Q[T] over such T.

    T is half of v clipped to [-1, 1]. A row that v clips on the wrong side would give no gradient,
    so the critic descends the hinge loss, which has the same optimum and penalises that row.
    """

    warm_up_steps = 1  # a bounded critic that gets ahead saturates, and passes no gradient back

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        real, fake = self.critic_values(batch)
        bound = batch.mean(real.clamp(-1, 1) - fake.clamp(-1, 1)) / 2
        return batch.mean((1 - real).relu() + (1 + fake).relu()), bound


class MaximumMeanDiscrepancy(AdversarialObjective):
    """MMD(P, Q) is the largest E_P[f] - E_Q[f] over the unit ball of a kernel's Hilbert space."""

    critic_type = KernelCritic
    critic: KernelCritic
    uses_fourier_features = False  # they would swamp the distances that the kernel reads

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        real, fake = self.critic_values(batch)
        bound = batch.mean(real - fake)
        return -bound, bound

    def project(self) -> None:
        # Left to grow, the amplitudes would follow the generator more and more slowly.
        with torch.no_grad():
            self.critic.amplitudes.div_(self.critic.amplitudes.norm())


class Sobolev(AdversarialObjective):
    """S(P, Q) is the largest E_P[f] - E_Q[f] over f with E[|grad f|^2] <= 1.

    That mean is over points between real and generated rows: on the rows alone, a step between
    two categories would cost nothing. Both terms are homogeneous in f, so any fixed Lagrange
    multiplier gives the best f up to a factor, which the estimate divides out.
    """

    critic_type = SmoothCritic

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        real, fake = self.critic_values(batch)
        difference = batch.mean(real - fake)
        between = batch.interpolate(len(real), self.rng)
        _, gradient = value_and_gradient(self.critic, between, batch.condition, differentiable=True)
        mean_square = batch.mean(gradient.square().sum(dim=1))
        loss = SOBOLEV_MULTIPLIER * mean_square - difference
        return loss, difference / (mean_square + 1e-12).sqrt()


class Stein(AdversarialObjective):
    """The critic is an energy model, and the generator learns to sample it.

    The model is log p(x) = f(x) - |x|^2 / 2 + constant. Its likelihood has the gradient of
    E_P[f] - E_p[f], in which the draws stand in for p. The draws move along Stein's variational
    direction, the steepest descent of KL(Q, p) in a kernel's Hilbert space. The estimate is the
    squared length of that direction: the kernelised Stein discrepancy between Q and p.
    """

    critic_type = SmoothCritic
    pairwise = True

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        fake, gradient = value_and_gradient(self.critic, batch.fake, batch.condition)
        self.direction, discrepancy = self._svgd_direction(batch, gradient)
        real = self.critic(batch.real, batch.condition)
        loss = batch.mean(fake - real + STEIN_PENALTY * (real.square() + fake.square()))
        return loss, discrepancy

    def generator_loss(self, batch: PairedBatch) -> Tensor:
        return -batch.mean((batch.fake * self.direction).sum(dim=1))

    def _svgd_direction(self, batch: PairedBatch, gradient: Tensor) -> tuple[Tensor, Tensor]:
        d = batch.n_scores
        numbers = batch.fake[:, :d]
        squared_distances = torch.cdist(batch.fake, batch.fake).square()
        variance = STEIN_BANDWIDTH * squared_distances.mean() + 1e-6
        # Leaving each row out of its own mean removes the bias that shrinks a batch's spread.
        pairs = (batch.same_class() * batch.weight).fill_diagonal_(0)
        kernel = pairs * (squared_distances / (-2 * variance)).clamp(min=-30).exp()
        direction, discrepancy = stein_direction(
            numbers,
            gradient[:, :d] - numbers,
            kernel / pairs.sum(dim=1, keepdim=True).clamp(min=1e-6),
            variance,
        )
        # Indicators have no density to differentiate, so they just climb the critic.
        mean_kernel = kernel.sum() / pairs.sum().clamp(min=1e-6)
        return torch.hstack([direction, mean_kernel * gradient[:, d:]]), batch.mean(discrepancy)


def stein_direction(
    x: Tensor, score: Tensor, kernel: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Return Stein's direction at each row, and the row's term of the squared discrepancy.

    ``score`` is grad log p. ``kernel[i, j]`` is a Gaussian kernel of this variance times row j's
    share in row i's mean. The direction at x is E_y[k(x, y) score(y) + grad_y k(x, y)], and the
    term is Stein's operator on it: score(x) . direction(x) + div direction(x).
    """
    mass = kernel.sum(dim=1, keepdim=True)
    attraction, kernel_x = kernel @ score, kernel @ x
    repulsion = (mass * x - kernel_x) / variance
    direction = attraction + repulsion
    # The kernel's sums of score(y) . (y - x) and |y - x|^2, expanded so that no n x n x d is held.
    alignment = kernel @ (score * x).sum(dim=1) - (attraction * x).sum(dim=1)
    norms = x.square().sum(dim=1)
    distances = mass[:, 0] * norms - 2 * (kernel_x * x).sum(dim=1) + kernel @ norms
    divergence = (alignment + x.shape[1] * mass[:, 0] - distances / variance) / variance
    return direction, (score * direction).sum(dim=1) + divergence


class Kantorovich(AdversarialObjective):
    """Half of W2(P, Q)^2 is the largest E_P[u] + E_Q[v] with u(x) + v(y) <= |x - y|^2 / 2.

    The penalty is the square of each draw y's worst violation of that constraint. The x tried
    are the real rows of its class, and y - grad v(y), where the constraint binds at the optimum:
    in many columns no real row lies near enough to bind it. The estimate subtracts the violation.
    """

    critic_type = Potentials
    critic: Potentials
    pairwise = True

    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        v, gradient = value_and_gradient(self.critic.v, batch.fake, batch.condition)
        transported = batch._replace(fake=batch.fake - gradient)
        u, u_partner = self.critic_values(transported)
        cost = torch.cdist(batch.fake, batch.real).square() / 2
        among_real = (u - cost.masked_fill(~batch.same_class(), math.inf)).max(dim=1).values
        violation = v + torch.maximum(among_real, u_partner - gradient.square().sum(dim=1) / 2)
        loss = batch.mean(self.penalty_weight * violation.relu().square() - u - v)
        return loss, batch.mean(u + v - violation)

    def generator_loss(self, batch: PairedBatch) -> Tensor:
        return batch.mean(self.critic.v(batch.fake, batch.condition))


OBJECTIVES: dict[str, type[AdversarialObjective]] = {
    "js": JensenShannon,
    "kl": KullbackLeibler,
    "reverse_kl": ReverseKullbackLeibler,
    "total_variation": TotalVariation,
    "mmd": MaximumMeanDiscrepancy,
    "sobolev": Sobolev,
    "stein": Stein,
}
