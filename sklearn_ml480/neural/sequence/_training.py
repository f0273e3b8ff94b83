"""The base class of the recurrent estimators: memory limits, validation split and training."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor, nn

from ..._base.errors import refuse_oversized
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats, Indices
from ..._data.weights import canonical_rows
from ..._torch import Recipe, dump_weights, tensor_like, train
from ..._torch.convergence import refuse_blow_up, warn_if_loss_rebounded
from ..._torch.limits import refuse_oversized_network
from ..._torch.network import ConfigurableNetwork
from ..._torch.optimizers import optimizer_decaying_matrices
from ..._torch.options import COUNT, RATE, TRAINING_CONSTRAINTS, resolve
from .._scaling import Scaling
from .._supervised import Examples, split_validation, weigh_classes
from ._layers import CELLS
from ._ragged import Ragged

# max_iter="auto" gives a large data set fewer epochs, to stay within this many updates.
MAX_UPDATES = 20_000
PEAK_RATE = 0.02
# The plain cell takes half the rate: without gates, one large update can saturate it for good.
RATE_FACTORS = {"lstm": 1.0, "gru": 1.0, "rnn": 0.5}
# Beyond this many updates, the rate falls and the total decay grows as the run's cube root.
SHORT_RUN_UPDATES = 500

# A unit's gates and states at one step, with their gradients, in float32.
BYTES_PER_UNIT_STEP = 64
# A logit at one step, its log-softmax, and their gradients.
BYTES_PER_SCORE = 16
MAX_BATCH_BYTES = 4 * 2**30


class AutoSettings(NamedTuple):
    """What "auto" means for one estimator."""

    epochs: int
    batch_sizes: tuple[int, int]  # The least and the most.
    # Over a short run, weight decay alone would scale the weights by exp(-total_decay).
    total_decay: float


class Samples(NamedTuple):
    """Weighted input sequences and their targets, which are an array or sequences of codes."""

    source: Ragged
    target: Any
    weight: Floats

    @classmethod
    def of(cls, examples: Examples) -> "Samples":
        """Return the samples that ``examples`` lists, with its weights."""
        source, target, rows, weight = examples
        target = target.take(rows) if isinstance(target, Ragged) else target[rows]
        return cls(source.take(rows), target, weight)

    def distinct(self) -> Examples:
        keys = self.target.ranks() if isinstance(self.target, Ragged) else self.target
        rows = canonical_rows(self.source.ranks()[:, None], keys, self.weight)
        return Examples(self.source, self.target, *rows)


class RecurrentNetwork(ConfigurableNetwork):
    """An estimator whose module is ``_module_class(generator, **_structure)`` with ``_weights``."""

    _parameter_constraints: dict[str, list[Any]] = {
        **TRAINING_CONSTRAINTS,
        "hidden_layer_sizes": ["array-like", COUNT],
        "cell": [StrOptions(set(CELLS))],
        "dropout": [RATE],
    }
    _module_class: Callable[..., Any]
    _structure: dict[str, Any]
    _auto: AutoSettings
    input_scaling_: dict[str, Any] | None

    def _make_recipe(self, n_batches: int, min_updates: float) -> Recipe:
        """Return the training options. Small data get extra epochs, to reach ``min_updates``."""
        epochs = min(self._auto.epochs, MAX_UPDATES // n_batches)
        epochs = int(max(1, epochs, -(-min_updates // n_batches)))
        # A run that the user cuts short keeps the decay per update of a full one.
        n_updates = max(epochs, int(resolve(self.max_iter, 0))) * n_batches
        slowdown = max(1, n_updates / SHORT_RUN_UPDATES) ** (1 / 3)
        rate = PEAK_RATE / slowdown
        # Each update scales the weights by 1 - rate * decay, and the mean rate is half the peak.
        decay = 2 * self._auto.total_decay * slowdown / (rate * n_updates)
        return self._auto_recipe(
            epochs=epochs, rate=rate * RATE_FACTORS[self.cell], weight_decay=decay
        )

    def _inputs(self, sequences: Ragged) -> tuple[Array, Indices]:
        """Return sequences as an encoder takes them: padded and scaled, with their lengths."""
        x, scaling = sequences.padded(), self.input_scaling_
        return x if scaling is None else Scaling(**scaling).apply(x), sequences.lengths

    def _input_tensors(self, sequences: Ragged, module: Any) -> list[Tensor]:
        return [tensor_like(part, module.head.weight) for part in self._inputs(sequences)]

    def _split_validation(
        self,
        samples: Samples,
        given: tuple[Any, Any, Any],
        check: Callable[[Any, Any, Any], Samples],
        rng: np.random.Generator,
    ) -> tuple[Samples, Samples | None]:
        """Return ``split_validation`` of the distinct samples, with any class weights applied."""
        strata = samples.target if is_classifier(self) else None
        fitted, held = split_validation(
            self, samples.distinct(), given, lambda *data: check(*data).distinct(), rng, strata
        )
        if is_classifier(self):
            fitted, held = weigh_classes(self.class_weight, self.classes_, fitted, held, "series")
        return Samples.of(fitted), None if held is None else Samples.of(held)

    def _train(
        self,
        module: nn.Module,
        batches: Any,
        recipe: Recipe,
        loss: Callable[..., Tensor],
        score: Callable[[], float] | None,
        null_loss: float,
    ) -> None:
        """Train, and store the weights and curves. ``null_loss`` is that of a constant model."""
        optimizers = [optimizer_decaying_matrices(module, recipe)]
        outcome = train(module, batches, recipe, loss=loss, score=score, optimizers=optimizers)
        # Saturated units keep the loss finite, so a check for NaN would miss divergence.
        refuse_blow_up(outcome, recipe, null_loss)
        if not self.early_stopping:
            warn_if_loss_rebounded(outcome.losses, recipe, null_loss)
        self._weights = dump_weights(module)
        self._record(outcome, recipe)

    def _make_module(self, generator: torch.Generator) -> nn.Module:
        return self._module_class(generator, **self._structure)


def count_weights(cell: str, sizes: Sequence[int], n_directions: int = 1) -> int:
    """Return about how many weights recurrent layers through ``sizes``, input first, have."""
    per_gate = sum(width * (n_directions * n_in + width) for n_in, width in pairwise(sizes))
    return n_directions * CELLS[cell].n_gates * per_gate


def refuse_oversized_run(n_weights: int, n_unit_steps: int, n_scores: int, hint: str = "") -> None:
    """Refuse a network, or the largest of its batches, that would not fit in memory."""
    refuse_oversized_network(
        n_weights, "Use smaller hidden_layer_sizes, or fewer channels or distinct tokens."
    )
    refuse_oversized(
        "The gradients of the longest batch",
        n_unit_steps * BYTES_PER_UNIT_STEP + n_scores * BYTES_PER_SCORE,
        MAX_BATCH_BYTES,
        f"Use a smaller batch_size or hidden_layer_sizes, shorter sequences or fewer tokens.{hint}",
    )
