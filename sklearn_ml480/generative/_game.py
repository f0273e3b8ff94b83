"""The adversarial game: a critic learns to tell rows apart, and a generator to foil it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Protocol

import torch
from torch import Tensor, nn

from .._torch import Batches, Outcome, Recipe, descend, make_optimizer, train
from ._lipschitz import Constraint
from ._networks import Critic, Generator


class Objective(Protocol):
    """What the players minimise, given the critic's values on real and on generated rows."""

    def critic_loss(self, real: Tensor, fake: Tensor, weight: Tensor) -> Tensor: ...

    def generator_loss(self, fake: Tensor, weight: Tensor) -> Tensor: ...


class Wasserstein:
    """The dual form: W(P, Q) is the largest E_P[f] - E_Q[f] over f of slope at most 1."""

    def critic_loss(self, real: Tensor, fake: Tensor, weight: Tensor) -> Tensor:
        return ((fake - real) * weight).mean()

    def generator_loss(self, fake: Tensor, weight: Tensor) -> Tensor:
        return -(fake * weight).mean()


class Rounds:
    """Deals an endless stream of batches into rounds, which the training loop takes as epochs.

    A round is a share of all the steps, so the cost of checkpoints does not depend on the data's
    size. Each step gets ``per_step`` batches.
    """

    def __init__(self, batches: Batches, n_steps: int, n_rounds: int, per_step: int) -> None:
        self.noise = batches.generator
        stream = chain.from_iterable(repeat(batches))
        self.steps = zip(*[stream] * per_step, strict=True)
        self.lengths = [len(range(k, n_steps, n_rounds)) for k in range(n_rounds)]

    def __len__(self) -> int:
        return self.lengths[0] if self.lengths else 0

    def __iter__(self) -> Iterator[tuple[tuple[Tensor, ...], ...]]:
        return islice(self.steps, self.lengths.pop(0))


def play(
    generator: Generator,
    critic: Critic,
    objective: Objective,
    constraint: Constraint,
    rounds: Rounds,
    recipe: Recipe,
    critic_rate: float,
    score: Callable[[], float] | None,
) -> Outcome:
    """Train both players. A batch is ``(low, high, choices, labels, weight)``.

    Each step updates the critic on each of its batches, then the generator on the last one's
    draws. The recorded loss is the critic's, without its penalty.
    """
    encoding, noise = generator.encoding, rounds.noise
    for_generator = make_optimizer(generator.parameters(), recipe)
    for_critic = make_optimizer(critic.parameters(), replace(recipe, learning_rate=critic_rate))

    def step(*batches: tuple[Tensor, ...]) -> Tensor:
        for batch in batches:
            low, high, choices, labels, weight = batch
            context = generator.context(labels)
            real = encoding(encoding.scores(low, high, noise), encoding.indicators(choices))
            with torch.set_grad_enabled(batch is batches[-1]):
                scores, logits = generator(labels, noise)
                fake = encoding(scores, encoding.pick(logits))
            values = critic(torch.vstack([real, fake.detach()]), context.repeat(2, 1))
            loss = objective.critic_loss(values[: len(real)], values[len(real) :], weight)
            descend(for_critic, loss + constraint.penalty(real, fake.detach(), context))
            constraint.project()
        descend(for_generator, objective.generator_loss(critic(fake, context), weight))
        return loss

    outcome = train(
        nn.ModuleList([generator.network, critic]),
        rounds,
        recipe,
        step=step,
        score=score,
        optimizers=[for_generator, for_critic],
        averaged=generator.network,
    )
    constraint.release()
    return outcome
