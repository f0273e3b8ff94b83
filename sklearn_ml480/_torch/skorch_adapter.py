"""Drive a training run through skorch, so that skorch's callbacks work on every network."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    EpochTimer,
    InputShapeSetter,
    LRScheduler,
    PrintLog,
)
from skorch.utils import TeeGenerator
from torch import nn

from .recipe import Recipe

if TYPE_CHECKING:
    from .loop import TrainingRun


def run_with_callbacks(run: "TrainingRun", batches: Any) -> None:
    """Take a run through its epochs, and notify the recipe's callbacks of each event."""
    net = _SkorchNet(run).initialize()
    # skorch's fit would swallow Ctrl-C, so its three stages are called here.
    net.notify("on_train_begin", X=batches, y=None)
    with suppress(_StopTraining):
        net.fit_loop(batches)
    run.finish()
    net.notify("on_train_end", X=batches, y=None)


def check_callbacks(recipe: Recipe) -> None:
    """Refuse, before training, any callback that would fail or be without effect."""
    for item in recipe.callbacks or []:
        callback = item[-1] if isinstance(item, tuple | list) and len(item) == 2 else item
        kind = callback if isinstance(callback, type) else type(callback)
        if not issubclass(kind, Callback):
            raise ValueError(f"callbacks must be skorch callbacks; got {item!r}.")
        if reason := _why_unsupported(kind, callback, recipe):
            raise ValueError(f"{recipe.label} cannot use {kind.__name__} in callbacks: {reason}")


def _why_unsupported(kind: type, callback: Any, recipe: Recipe) -> str | None:
    if issubclass(kind, EpochScoring | BatchScoring):
        return (
            "the skorch net cannot predict in the user's labels and units. Give the fit "
            "validation rows, and read validation_loss_curve_ or monitor 'valid_loss'."
        )
    if issubclass(kind, InputShapeSetter):
        return "the network takes its shape from X already."
    if issubclass(kind, LRScheduler) and recipe.schedule != "constant":
        return f"the {recipe.schedule!r} schedule sets the rate too. Use learning_rate='constant'."
    if getattr(callback, "f_pickle", None):
        return "the skorch net cannot be pickled. Use f_params, or pickle the fitted estimator."
    return None


class _StopTraining(Exception):
    """Training is over before its last epoch."""


class _SkorchNet(NeuralNet):
    """The skorch net that callbacks see, without skorch's data loader and per-row work."""

    def __init__(self, run: "TrainingRun") -> None:
        super().__init__(
            run.module,
            nn.Identity,
            lr=run.recipe.learning_rate,
            max_epochs=run.recipe.epochs,
            batch_size=1,  # Each item of the data set is a whole batch.
            callbacks=list(run.recipe.callbacks or []),
            verbose=run.recipe.verbose,
            device=next(run.module.parameters()).device,
        )
        self.run = run

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def initialize_callbacks(self) -> "_SkorchNet":
        super().initialize_callbacks()
        # PrintLog is silent unless its net is verbose.
        if any(isinstance(callback, PrintLog) for _, callback in self.callbacks_):
            self.verbose = True
        return self

    def initialize_optimizer(self) -> "_SkorchNet":
        self.optimizer_ = self.run.optimizers[0]
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    def run_single_epoch(self, iterator: Iterable[Any] | None, *args: Any, **kwargs: Any) -> None:
        if iterator is None:
            return
        run = self.run
        run.train_epoch(iterator, self._step_with_callbacks)
        run.validate_epoch()
        self._record_loss("train_loss", run.outcome.losses[-1])
        if run.outcome.scores:
            self._record_loss("valid_loss", -run.outcome.scores[-1])

    def _record_loss(self, name: str, loss: float) -> None:
        # The history, unlike the run, includes the epochs that LoadInitState has loaded.
        earlier = [epoch[name] for epoch in self.history if name in epoch]
        self.history.record(f"{name}_best", loss < min([math.inf, *earlier]))
        self.history.record(name, loss)

    def _step_with_callbacks(self, batch: Any) -> torch.Tensor:
        """Take a step, with the notifications and records that callbacks expect."""
        notify = partial(self.notify, batch=batch, training=True)
        notify("on_batch_begin")
        parameters = TeeGenerator(self.module_.named_parameters())
        loss = self.run.take_step(
            batch, partial(notify, "on_grad_computed", named_parameters=parameters)
        )
        self.history.record_batch("train_loss", float(loss))
        self.history.record_batch("train_batch_size", len(batch[-1]))
        notify("on_batch_end", loss=loss)
        return loss

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **cb_kwargs)
            except KeyError:
                if isinstance(callback, EarlyStopping) and self.history:
                    self._check_recorded(callback.monitor)
                raise
            except KeyboardInterrupt:
                # skorch's EarlyStopping stops by faking Ctrl-C. Any other is the user's.
                if not (
                    isinstance(callback, EarlyStopping) and callback.misses_ >= callback.patience
                ):
                    raise
                self.run.outcome.stopped_early = True
        if method_name == "on_epoch_end" and self.run.outcome.stopped_early:
            raise _StopTraining

    def _check_recorded(self, name: str) -> None:
        if name not in self.history[-1]:
            raise ValueError(
                f"EarlyStopping monitors {name!r}, which is not in the history. "
                "There is 'train_loss' and, given validation rows, 'valid_loss'."
            ) from None

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        for _, callback in self.callbacks_:
            if isinstance(callback, LRScheduler):
                # It would carry the optimiser, on its device, into the saved estimator.
                callback.initialize()
