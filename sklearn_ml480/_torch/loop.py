"""The one training loop: steps, learning-rate schedule, weight averaging and early stopping."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from .._base.progress import progress_bar
from .devices import DETERMINISTIC_CUDNN
from .optimizers import descend, make_optimizer
from .recipe import SCHEDULES, Outcome, Recipe, RunPosition
from .skorch_adapter import check_callbacks, run_with_callbacks
from .threads import one_thread, step_and_add_threads

# The "adaptive" schedule lowers the rate at this many plateaus, and stops at the next.
MAX_SLOWDOWNS = 4
# Reading a loss waits for the device, so divergence is looked for only this often.
STEPS_PER_CHECK = 128


def train(
    module: nn.Module,
    batches: Any,
    recipe: Recipe,
    *,
    loss: Callable[..., torch.Tensor] | None = None,
    step: Callable[..., torch.Tensor | float] | None = None,
    score: Callable[[], float] | None = None,
    optimizers: Sequence[Optimizer] | None = None,
    averaged: nn.Module | None = None,
) -> Outcome:
    """Train ``module`` in place and leave it in evaluation mode.

    The first step runs on one thread, and the size of its tensors sets the threads of later steps.

    Parameters
    ----------
    module : Module
        Everything that is trained, already on its device. For a GAN, both networks.
    batches : sized iterable of tuples
        ``Batches``, or anything else with a length that can be iterated once per epoch.
    recipe : Recipe
        The options.
    loss : callable
        ``loss(*batch)`` gives the scalar to minimise.
    step : callable
        In place of ``loss``: ``step(*batch)`` updates the weights itself, with ``descend`` on
        each of ``optimizers``, and gives a scalar to record as the loss.
    score : callable
        ``score()`` rates the module on held-out rows after each epoch; higher is better. It
        runs in evaluation mode, without gradients, and on the averaged weights if there are any.
    optimizers : sequence of Optimizer
        From ``make_optimizer``. By default, one over all the parameters.
    averaged : Module
        The part of ``module`` whose weights the recipe averages. By default, all of it.

    Raises
    ------
    ValueError
        If the loss or the weights stop being finite.
    """
    if torch.is_inference_mode_enabled():
        raise RuntimeError(f"{recipe.label} cannot be fitted under torch.inference_mode().")
    check_callbacks(recipe)
    optimizers = optimizers or [make_optimizer(module.parameters(), recipe)]
    average = WeightAverage(module if averaged is None else averaged)
    bar = progress_bar(
        label=recipe.label, verbose=recipe.verbose, total=recipe.epochs * len(batches), unit="step"
    )
    repeatable = DETERMINISTIC_CUDNN if next(module.parameters()).is_cuda else nullcontext()
    with bar, repeatable, torch.enable_grad(), one_thread() as allowed:
        run = TrainingRun(module, recipe, optimizers, average, bar, loss, step, score, allowed)
        if recipe.callbacks:
            run_with_callbacks(run, batches)  # The same calls, with skorch's events between them.
        else:
            while len(run.outcome.losses) < recipe.epochs and not run.outcome.stopped_early:
                run.train_epoch(batches, run.take_step)
                run.validate_epoch()
            run.finish()
    module.eval().zero_grad()
    return run.outcome


@dataclass
class TrainingRun:
    """The state of one run: its step, schedule, averaging and early stopping."""

    module: nn.Module
    recipe: Recipe
    optimizers: Sequence[Optimizer]
    average: "WeightAverage"
    bar: Any
    loss: Any
    step: Any
    score: Callable[[], float] | None
    allowed_threads: int

    def __post_init__(self) -> None:
        self.initial_rates = [group["lr"] for group in self._groups()]
        self.rate_factor = 1.0
        self.outcome = Outcome()
        self.best_score = -math.inf
        self.best_weights: dict[str, torch.Tensor] | None = None
        self.stale_epochs = self.slowdowns = 0

    def train_epoch(self, batches: Any, take_step: Callable[[Any], Any]) -> None:
        """Take a step on each batch, and record the mean loss."""
        recipe, epoch, n_batches = self.recipe, len(self.outcome.losses), len(batches)
        if not (epoch and self.module.training):
            self.module.train()
        total, pending = 0.0, []
        for position, batch in enumerate(batches):
            progress = (epoch + (position + 0.5) / n_batches) / recipe.epochs
            self._set_rates(RunPosition(progress, recipe.first_epoch + epoch, self.slowdowns))
            if epoch or position:
                pending.append(take_step(batch))
            else:
                pending.append(step_and_add_threads(take_step, batch, self.allowed_threads))
            if recipe.average_decay is not None:
                self.average.add(recipe.average_decay)
            self.bar.update()
            if len(pending) == STEPS_PER_CHECK or position == n_batches - 1:
                is_float = isinstance(pending[0], float)
                total += sum(pending) if is_float else torch.stack(pending).sum().item()
                pending.clear()
                if not math.isfinite(total):
                    raise recipe.diverged("the loss is no longer finite")
        if recipe.n_snapshots > 1:
            self.average.add_snapshot(recipe.n_snapshots)
        self.outcome.losses.append(total / n_batches)

    def take_step(self, batch: Any, on_gradient: Callable[[], None] | None = None) -> Any:
        """Update the weights on one batch, and return its loss."""
        if self.step is not None:
            value = self.step(*batch)
            return value if isinstance(value, float) else value.detach()
        loss = self.loss(*batch)
        descend(self.optimizers[0], loss, self.recipe.clip_norm, on_gradient)
        return loss.detach()

    def validate_epoch(self) -> None:
        """Score the epoch, keep the weights if they are the best, and count stale epochs."""
        outcome, recipe = self.outcome, self.recipe
        value = -outcome.losses[-1]
        shown = {"loss": outcome.losses[-1]}
        if self.score is not None:
            self.module.eval()
            with torch.no_grad(), self.average.applied():
                value = shown["score"] = float(self.score())
                if value > self.best_score:
                    outcome.best_epoch = len(outcome.scores)
                    if recipe.restore_best:
                        state = self.module.state_dict()
                        self.best_weights = {name: x.clone() for name, x in state.items()}
            outcome.scores.append(value)
        if recipe.verbose:
            self.bar.set_postfix(shown, refresh=False)
        if recipe.verbose > 1:
            figures = ", ".join(f"{name} = {figure:.8f}" for name, figure in shown.items())
            self.bar.write(f"Iteration {recipe.first_epoch + len(outcome.losses)}, {figures}")
        self.stale_epochs = 0 if value > self.best_score + recipe.tol else self.stale_epochs + 1
        self.best_score = max(self.best_score, value)
        if recipe.patience is not None and self.stale_epochs >= recipe.patience:
            if recipe.schedule == "adaptive" and self.slowdowns < MAX_SLOWDOWNS:
                self.slowdowns += 1
                self.stale_epochs = 0
            else:
                outcome.stopped_early = True

    def finish(self) -> None:
        """Leave the best or the averaged weights in the module, and check that they are finite."""
        if self.best_weights is not None:
            self.module.load_state_dict(self.best_weights)
        else:
            self.average.apply()
        if not all(parameter.isfinite().all() for parameter in self.module.parameters()):
            raise self.recipe.diverged("the weights are no longer finite")
        if self.score is not None and self.outcome.best_epoch is None:
            raise self.recipe.diverged("the validation score is no longer finite")

    def _set_rates(self, position: RunPosition) -> None:
        factor = SCHEDULES[self.recipe.schedule](position, self.recipe)
        # A constant schedule never writes, which leaves the rate to a callback.
        if factor != self.rate_factor:
            self.rate_factor = factor
            for group, rate in zip(self._groups(), self.initial_rates, strict=True):
                group["lr"] = rate * factor

    def _groups(self) -> list[dict[str, Any]]:
        # Looked up each time, since loading a checkpoint replaces them.
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]


class WeightAverage:
    """A running average of the floating-point parameters and buffers of a module."""

    def __init__(self, module: nn.Module) -> None:
        tensors = [*module.parameters(), *module.buffers()]
        self.live = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        self.mean: list[torch.Tensor] = []
        self.snapshots: list[list[torch.Tensor]] = []
        self.count = 0

    def add(self, decay: float) -> None:
        """Take in the present weights, forgetting the earlier ones at ``decay``."""
        self.count += 1
        if self.count == 1:
            self.mean = [tensor.clone() for tensor in self.live]
        else:
            # A short memory at first, or the random start would linger in a short run.
            decay = min(decay, self.count / (self.count + 9))
            get_ema_multi_avg_fn(decay)(self.mean, self.live, None)

    def add_snapshot(self, n_kept: int) -> None:
        """Take in the present weights, and average the last ``n_kept`` sets alike."""
        # They are all kept because a run that stops on a stall cannot tell which will be last.
        self.count += 1
        self.snapshots.append([tensor.clone() for tensor in self.live])
        del self.snapshots[:-n_kept]
        self.mean = [torch.stack(same).mean(0) for same in zip(*self.snapshots, strict=True)]

    def apply(self) -> None:
        """Put the average into the module, if anything has been averaged."""
        if self.count:
            self._load(self.mean)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Have the module hold the average for the length of a block."""
        if not self.count:
            yield
            return
        kept = [tensor.clone() for tensor in self.live]
        self.apply()
        try:
            yield
        finally:
            self._load(kept)

    def _load(self, values: list[torch.Tensor]) -> None:
        for tensor, value in zip(self.live, values, strict=True):
            tensor.copy_(value)
