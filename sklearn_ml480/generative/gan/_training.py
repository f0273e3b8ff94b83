"""Adversarial training: a critic learns to spot generated rows, and a generator to fool it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._torch import Batches, Outcome, Recipe, descend, make_optimizer, train
from ._critics import Critic
from ._generator import Generator


class PairedBatch(NamedTuple):
    """Encoded real and generated rows. Row i of each has the same class and weight."""

    real: Tensor
    fake: Tensor
    condition: Tensor  # the class, as indicators
    weight: Tensor
    n_scores: int  # the first columns are normal scores, and the rest indicators

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.weight).mean()

    def same_class(self) -> Tensor:
        """Return, for each pair of rows, whether they share a class."""
        numbers = torch.arange(1, self.condition.shape[1] + 1, device=self.condition.device)
        label = (self.condition * numbers).sum(dim=1)
        return label[:, None] == label

    def interpolate(self, n_rows: int, rng: torch.Generator) -> Tensor:
        """Return a random point between each of the first real rows and its generated one."""
        t = self.real.new_empty(n_rows, 1).uniform_(generator=rng)
        return torch.lerp(self.real[:n_rows], self.fake[:n_rows], t)


class AdversarialObjective(ABC):
    """A divergence, written as the maximum of a bound over a family of critics."""

    critic_type: type[nn.Module] = Critic
    pairwise = False  # whether it compares every pair of rows in a batch
    uses_fourier_features = True  # whether its critic gains from sines and cosines
    warm_up_steps = 100  # the most that its critic trains for before the generator does

    def __init__(
        self, critic: nn.Module, rng: torch.Generator, penalty_weight: float = 1.0
    ) -> None:
        self.critic, self.rng, self.penalty_weight = critic, rng, penalty_weight

    @abstractmethod
    def critic_loss(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        """Return what the critic minimises, and its estimate of the divergence."""

    def generator_loss(self, batch: PairedBatch) -> Tensor:
        """Return what the generator minimises."""
        return -batch.mean(self.critic(batch.fake, batch.condition))

    def project(self) -> None:  # noqa: B027
        """Put the critic's weights back inside their constraint, after each update."""

    def finalise(self) -> None:  # noqa: B027
        """Leave the critic as the plain network that is saved."""

    def critic_values(self, batch: PairedBatch) -> tuple[Tensor, Tensor]:
        """Return the critic's values of the real and of the generated rows."""
        values = self.critic(torch.vstack([batch.real, batch.fake]), batch.condition.repeat(2, 1))
        return values[: len(batch.real)], values[len(batch.real) :]


class CheckpointRounds:
    """The batches, repeated and cut into one round of steps for each checkpoint.

    The training loop takes a round as an epoch, so the number of checkpoints does not depend on
    the number of rows. Each step gets ``n_critic`` batches, and whether the generator learns. In
    the first round it does not: the critic warms up, and the untrained generator is scored.
    """

    def __init__(self, batches: Batches, lengths: list[int], n_critic: int) -> None:
        stream = chain.from_iterable(repeat(batches))
        self.steps = ((k >= lengths[0], *islice(stream, n_critic)) for k in count())
        self.lengths = list(lengths)  # of the rounds that are still to come

    def __len__(self) -> int:
        return self.lengths[0] if self.lengths else 0

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return islice(self.steps, self.lengths.pop(0))


def train_adversarially(
    generator: Generator,
    objective: AdversarialObjective,
    rounds: CheckpointRounds,
    recipe: Recipe,
    critic_learning_rate: float,
    transport_cost: float,
    score: Callable[[], float] | None,
) -> Outcome:
    """Alternate ``n_critic`` updates of the critic with one of the generator.

    The generator also pays ``transport_cost`` times the squared size of its correction. It then
    follows only the critic's persistent gradients, and does not drift with their noise or towards
    the commonest categories.

    The recorded loss is minus the critic's estimate of the divergence.
    """
    encoding, critic, rng = generator.encoding, objective.critic, objective.rng
    generator_optimizer = make_optimizer(generator.parameters(), recipe)
    critic_recipe = replace(recipe, learning_rate=critic_learning_rate)
    critic_optimizer = make_optimizer(critic.parameters(), critic_recipe)

    def pair_with_draws(
        scores: Tensor, choices: Tensor, labels: Tensor, weight: Tensor
    ) -> tuple[PairedBatch, Tensor]:
        real = encoding(scores, encoding.one_hot(choices))
        scores, logits, correction = generator(labels, rng)
        fake = encoding(scores, encoding.straight_through(logits))
        batch = PairedBatch(real, fake, generator.condition(labels), weight, encoding.n_scores)
        return batch, correction

    def step(generator_learns: bool, *real_batches: tuple[Tensor, ...]) -> Tensor:
        for rows in real_batches:
            # The generator learns from the last batch only, so the others need no graph.
            with torch.set_grad_enabled(generator_learns and rows is real_batches[-1]):
                batch, correction = pair_with_draws(*rows)
            loss, divergence = objective.critic_loss(batch._replace(fake=batch.fake.detach()))
            descend(critic_optimizer, loss)
            objective.project()
        if generator_learns:
            cost = transport_cost * batch.mean(correction.square().sum(dim=1))
            descend(generator_optimizer, objective.generator_loss(batch) + cost)
        return -divergence

    outcome = train(
        nn.ModuleList([generator.network, critic]),
        rounds,
        recipe,
        step=step,
        score=score,
        optimizers=[generator_optimizer, critic_optimizer],
        averaged=generator.network,
    )
    objective.finalise()
    return outcome
