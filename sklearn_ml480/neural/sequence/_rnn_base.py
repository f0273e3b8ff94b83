"""What RNNClassifier and RNNRegressor share."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..._base.estimator import atomic_fit
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats, Indices
from ..._data.validation import check_array, exact_labels, refuse_lazy
from ..._data.weights import check_weights
from ..._torch import Batches, to_tensor
from ..._torch.limits import limit_epochs
from ..._torch.options import AUTO, NON_NEGATIVE, hidden_sizes, resolve
from .._output_layers import OutputLayer
from .._scaling import fit_scaling
from ._layers import POOLINGS, SeriesNetwork
from ._ragged import Ragged, blocks_by_length
from ._series import check_series, resample
from ._training import AutoSettings, RecurrentNetwork, Samples, count_weights, refuse_oversized_run

# A batch with fewer time steps than this is no quicker, so short series come in larger batches.
CHEAP_BATCH_STEPS = 512
# Longer series need more updates: at least their squared length, clipped to this range.
MIN_UPDATES = (20, 300)
# The extra epochs for those updates end once a run has read this many time steps, with padding.
MAX_STEPS_READ = 8_000_000
# Automatic noise is largest up to this many series, and then falls as 1 / sqrt(n_series).
FEW_SERIES = 300


class BaseRNN(RecurrentNetwork):
    """A network from a series to one target, whose subclass says what the targets mean."""

    _parameter_constraints: dict[str, list[Any]] = {
        **RecurrentNetwork._parameter_constraints,
        "bidirectional": ["boolean"],
        "pooling": [StrOptions({*POOLINGS, "all"})],
        "scale_inputs": ["boolean"],
        "input_noise": [AUTO, NON_NEGATIVE],
    }
    _auto = AutoSettings(epochs=20, batch_sizes=(32, 128), total_decay=0.5)
    _module_class = SeriesNetwork
    _max_auto_noise = 0.0

    @abstractmethod
    def _encode_targets(self, y: Array, weight: Floats, reset: bool) -> Array:
        """Return y as the output layer takes it. ``reset`` learns its classes or its scale."""

    @abstractmethod
    def _output_layer(self, samples: Samples, device: torch.device) -> OutputLayer:
        """Return the output layer, which gives the loss and the best constant prediction."""

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or list of array-like
            A table whose rows are univariate series; an array of shape (n_samples, n_steps,
            n_channels), padded with NaN; or a list or Series of arrays or frames, each of
            steps by channels.
        y : array-like of shape (n_samples,)
            One target per series. The regressor also takes several, as columns.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: weight 2 is the series twice.
        X_val, y_val, sample_weight_val : array-like, default=None
            A validation set, scored after each epoch. ``early_stopping`` then holds out nothing.

        Returns
        -------
        self
            This estimator.
        """
        rng, generator = self._generators()
        samples = self._check_samples(X, y, sample_weight, reset=True)
        given, check = (X_val, y_val, sample_weight_val), partial(self._check_samples, reset=False)
        fitted, held = self._split_validation(samples, given, check, rng)
        self._fit_network(fitted, held, generator)
        return self

    def _check_samples(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Samples:
        refuse_lazy(self, y)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        series = check_series(self, X, reset=reset)
        y = check_array(exact_labels(y), dtype=None, ensure_2d=False, input_name="y")
        check_consistent_length(series.lengths, y)
        weight = check_weights(sample_weight, y)
        return Samples(series, self._encode_targets(y, weight, reset), weight)

    def _fit_network(
        self, fitted: Samples, held: Samples | None, generator: torch.Generator
    ) -> None:
        series, device = fitted.source, generator.device
        output_layer = self._output_layer(fitted, device)
        wanted = max(len(series) / 32, CHEAP_BATCH_STEPS / series.lengths.mean())
        batch_size = resolve(self.batch_size, np.clip(wanted, *self._auto.batch_sizes))
        longest_batch = int(min(batch_size, len(series))) * int(series.lengths.max())
        self._choose_structure(len(output_layer.prior), longest_batch)
        self.input_scaling_ = None
        if self.scale_inputs:
            self.input_scaling_ = fit_scaling(series.values, series.positions())._asdict()

        network = SeriesNetwork(generator, dropout=self.dropout, **self._structure)
        # Training starts from the best constant prediction.
        null_scores = to_tensor(output_layer.null_scores(), device)
        network.head.bias.data.copy_(null_scores)

        auto_noise = self._max_auto_noise * min(1, FEW_SERIES / len(series)) ** 0.5
        noise = resolve(self.input_noise, auto_noise if self.scale_inputs else 0)

        def take(rows: Indices) -> tuple[Array, ...]:
            return *self._inputs(series.take(rows)), fitted.target[rows]

        def loss(x: Tensor, lengths: Tensor, target: Tensor, weight: Tensor) -> Tensor:
            x = _add_noise(x, noise, generator) if noise else x
            return (output_layer.losses(network(x, lengths), target) * weight).mean()

        def mean_loss(scores: Tensor, samples: Samples) -> float:
            losses = output_layer.losses(scores, to_tensor(samples.target, device))
            return float(np.average(losses.cpu().numpy(), weights=samples.weight))

        def score() -> float:
            assert held is not None
            return -mean_loss(self._map(network, network, held.source), held)

        batches = Batches(take, fitted.weight, batch_size, generator)
        wanted = max(series.lengths.mean() ** 2, min(len(series), 2 * self._auto.batch_sizes[0]))
        recipe = self._make_recipe(len(batches), np.clip(wanted, *MIN_UPDATES))
        affordable = MAX_STEPS_READ // (len(series) * int(series.lengths.max()))
        recipe = limit_epochs(recipe, self.max_iter, max(self._auto.epochs, affordable), device)
        null_loss = mean_loss(null_scores.expand(len(series), -1), fitted)
        self._train(network, batches, recipe, loss, held and score, null_loss)

    def _choose_structure(self, n_outputs: int, steps_per_batch: int) -> None:
        sizes = [self.n_channels_, *hidden_sizes(self.hidden_layer_sizes, allow_empty=False)]
        n_directions = 1 + bool(self.bidirectional)
        poolings = list(POOLINGS) if self.pooling == "all" else [self.pooling]
        n_pooled = len(poolings) * n_directions * sizes[-1]
        refuse_oversized_run(
            count_weights(self.cell, sizes, n_directions) + n_pooled * n_outputs,
            n_unit_steps=steps_per_batch * n_directions * sum(sizes[1:]),
            n_scores=steps_per_batch * sizes[0],
        )
        self._structure = {
            "cell": self.cell,
            "sizes": sizes,
            "bidirectional": bool(self.bidirectional),
            "poolings": poolings,
            "n_outputs": n_outputs,
        }

    def _map(self, function: Callable[..., Tensor], network: SeriesNetwork, X: Ragged) -> Tensor:
        """Return a function of the network on each series, computed a block at a time."""
        blocks = list(blocks_by_length(X.lengths, 4 * max(self._structure["sizes"])))
        parts = [function(*self._input_tensors(X.take(rows), network)) for rows in blocks]
        return torch.cat(parts)[np.argsort(np.concatenate(blocks))]

    def _forward(self, X: Any, *, hidden: bool = False) -> Floats:
        check_is_fitted(self)
        series, network = check_series(self, X, reset=False), self._module()
        return self._map(network.hidden if hidden else network, network, series).numpy()

    def hidden_features(self, X: Any) -> Floats:
        """Return the pooled top layer: one row of features per series, for another model."""
        return self._forward(X, hidden=True)

    def _on_resampled_series(self, model: Any) -> Pipeline:
        """Return a baseline: ``model`` on the series, resampled to rows of one length."""
        return make_pipeline(FunctionTransformer(resample), StandardScaler(), model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _add_noise(x: Tensor, level: float, generator: torch.Generator) -> Tensor:
    """Add Gaussian noise whose size differs by series, so that fine detail is still seen."""
    size = 3**0.5 * level * x.new_empty(len(x), 1, 1).uniform_(generator=generator)
    return x + size * x.new_empty(x.shape).normal_(generator=generator)
