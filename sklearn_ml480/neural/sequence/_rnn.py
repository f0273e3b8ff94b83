"""Recurrent networks from a series to a class or to numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from sklearn import neural_network
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.pipeline import Pipeline

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.types import Array, Floats
from ..._data.labels import (
    CLASS_WEIGHT,
    encode_labels,
    label_column,
    weighted_label_codes,
)
from ..._data.validation import check_array
from ..._data.weights import canonical_rows
from .._output_layers import OutputLayer, Softmax, Squared
from .._supervised import target_moments
from ._rnn_base import BaseRNN
from ._training import Samples


@public
class RNNClassifier(ClassifierMixin, BaseRNN):
    r"""A recurrent network that gives a class to a series of any length.

    Each layer applies its ``cell`` at every step of the series :math:`x_1, \dots, x_T`, or of the
    layer below. The top layer's states are pooled as ``pooling`` says:

    .. math::

        h_t &= \operatorname{cell}(h_{t-1}, x_t) \\
        p(y \mid x) &= \operatorname{softmax}(W \operatorname{pool}(h_1, \dots, h_T) + b)

    The cross-entropy is minimised by back-propagation through time.

    A row of a table is a univariate series. A 3-D array, padded with NaN, or a list of arrays or
    frames of steps by channels, holds multivariate series. Padding changes nothing.

    Parameters
    ----------
    hidden_layer_sizes : array-like of int, default=(64,)
        The width of each recurrent layer, from the bottom of the stack.
    cell : {"lstm", "gru", "rnn"}, default="lstm"
        Long short-term memory, gated recurrent units, or ``h[t] = tanh(W h[t - 1] + U x[t] + b)``.
    bidirectional : bool, default=False
        Whether each layer has a twin that reads the series backwards.
    pooling : {"all", "last", "average", "max"}, default="all"
        What the last layer sees: the state at the end, the average or the maximum of the states
        over the steps, or all three.
    scale_inputs : bool, default=True
        Whether to centre and scale each channel and compress its tails, alike at every step.
    dropout : float, default=0.0
        The share of units dropped between the layers and after the pooling.
    input_noise : float or "auto", default="auto"
        The root mean square of the Gaussian noise added to the scaled inputs in training. "auto"
        is 0.6 up to 300 series and less for more, or 0 without ``scale_inputs``.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weight of each class's series.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum
        As in :class:`MLPClassifier`. "auto" is batches of 32 to 128 series, and a peak rate
        (at most 0.02) and a decay that follow the length of the run.
    clip_norm : float or None, default=1.0
        A gradient longer than this is scaled down to it.
    max_iter : int or "auto", default="auto"
        The most epochs. "auto" is 20 under a planned schedule, more for few series and fewer for
        very many, and 200 under the others. It warns if very long series rule out the extra ones.
    tol, early_stopping, validation_fraction, n_iter_no_change
        As in :class:`MLPClassifier`.
    callbacks, device, verbose, random_state
        As in :class:`MLPClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    n_channels_ : int
        The numbers at each step.
    channel_names_ : list or None
        Their labels, if the series were frames.
    input_scaling_ : dict of ndarray or None
        Each channel's "center", "width" and "gain" in ``gain * asinh((x - center) / width)``,
        and the limits "low" and "high" to which placeholders are first clipped.
    loss_curve_ : list of float
        The mean training loss of each epoch.
    loss_ : float
        The last of those.
    validation_loss_curve_ : list of float or None
        The validation loss after each epoch, if there were validation series.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
        The number of columns, if X was a table.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if it had any.

    See Also
    --------
    RNNRegressor : The same network, for numeric targets.
    EncoderDecoder : Gives a label to each step, with ``aligned=True``.

    References
    ----------
    - Hochreiter and Schmidhuber (1997), *Long Short-Term Memory*, Neural Computation.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import RNNClassifier
    >>> rising = [np.linspace(0, 1, length) for length in range(3, 10)]
    >>> falling = [series[::-1] for series in rising]
    >>> model = RNNClassifier(random_state=0).fit(rising + falling, ["up"] * 7 + ["down"] * 7)
    >>> model.predict([[0.1, 0.4, 0.9], [0.9, 0.7, 0.4, 0.2, 0.1]]).tolist()
    ['up', 'down']
    """

    _parameter_constraints = {
        **BaseRNN._parameter_constraints,
        "class_weight": CLASS_WEIGHT,
    }
    _max_auto_noise = 0.6

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (64,),
        *,
        cell: str = "lstm",
        bidirectional: bool = False,
        pooling: str = "all",
        scale_inputs: bool = True,
        dropout: float = 0.0,
        input_noise: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "adamw",
        batch_size: int | str = "auto",
        learning_rate: str = "one_cycle",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        clip_norm: float | None = 1.0,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.cell = cell
        self.bidirectional = bidirectional
        self.pooling = pooling
        self.scale_inputs = scale_inputs
        self.dropout = dropout
        self.input_noise = input_noise
        self.class_weight = class_weight
        self.solver = solver
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.clip_norm = clip_norm
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        """Return each series' most probable class."""
        best = self._forward(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class."""
        return special.softmax(self._forward(X), axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        return special.log_softmax(self._forward(X), axis=1)

    def _encode_targets(self, y: Array, weight: Floats, reset: bool) -> Array:
        y = label_column(y, warn=True)
        if reset:
            self.classes_, _ = encode_labels(y[weight > 0])
            if len(self.classes_) < 2:
                raise ValueError("RNNClassifier needs two or more classes, but y has only 1 class.")
        return weighted_label_codes(y, weight, self.classes_)

    def _output_layer(self, samples: Samples, device: torch.device) -> OutputLayer:
        totals = np.bincount(samples.target, samples.weight, len(self.classes_))
        return Softmax(totals / samples.weight.sum(), device)

    def _baseline(self) -> Pipeline:
        peer = neural_network.MLPClassifier(random_state=self.random_state)
        return self._on_resampled_series(peer)


@public
class RNNRegressor(MultiOutputMixin, RegressorMixin, BaseRNN):
    r"""A recurrent network that gives one or several numbers to a series of any length.

    It takes series in the same forms as :class:`RNNClassifier`, and has the same states
    :math:`h_t`. With the targets :math:`y` standardised, it minimises the mean of:

    .. math::

        \tfrac12 \lVert y - W \operatorname{pool}(h_1, \dots, h_T) - b \rVert^2

    Parameters
    ----------
    hidden_layer_sizes : array-like of int, default=(64,)
        The width of each recurrent layer, from the bottom of the stack.
    cell : {"lstm", "gru", "rnn"}, default="lstm"
        The recurrent unit.
    bidirectional, pooling, scale_inputs, dropout
        As in :class:`RNNClassifier`.
    input_noise : float or "auto", default="auto"
        The root mean square of the Gaussian noise added to the scaled inputs in training. "auto"
        is 0, since noise would flatten the predictions.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum, clip_norm
        As in :class:`RNNClassifier`.
    max_iter, tol, early_stopping, validation_fraction, n_iter_no_change
        As in :class:`RNNClassifier`.
    callbacks, device, verbose, random_state
        As in :class:`MLPClassifier`.

    Attributes
    ----------
    target_center_, target_scale_ : ndarray of shape (n_targets,)
        Each target's mean and standard deviation.
    n_channels_, channel_names_, input_scaling_, n_features_in_, feature_names_in_
        As in :class:`RNNClassifier`.
    loss_curve_, loss_, validation_loss_curve_, n_iter_
        As in :class:`RNNClassifier`. The losses are in standardised units.

    See Also
    --------
    RNNClassifier : The same network, for classes.
    MLPRegressor : For rows whose columns have no order.

    References
    ----------
    - Hochreiter and Schmidhuber (1997), *Long Short-Term Memory*, Neural Computation.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import RNNRegressor
    >>> wave = np.sin(np.arange(150) / 3)
    >>> past = np.lib.stride_tricks.sliding_window_view(wave[:-1], 6)
    >>> model = RNNRegressor(random_state=0).fit(past[:100], wave[6:106])
    >>> model.score(past[100:], wave[106:]) > 0.95
    True
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (64,),
        *,
        cell: str = "lstm",
        bidirectional: bool = False,
        pooling: str = "all",
        scale_inputs: bool = True,
        dropout: float = 0.0,
        input_noise: float | str = "auto",
        solver: str = "adamw",
        batch_size: int | str = "auto",
        learning_rate: str = "one_cycle",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        clip_norm: float | None = 1.0,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.cell = cell
        self.bidirectional = bidirectional
        self.pooling = pooling
        self.scale_inputs = scale_inputs
        self.dropout = dropout
        self.input_noise = input_noise
        self.solver = solver
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.clip_norm = clip_norm
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def predict(self, X: Any) -> Floats:
        """Return the predictions: a vector for one target, else one column per target."""
        predicted = self._forward(X) * self.target_scale_ + self.target_center_
        return predicted[:, 0] if predicted.shape[1] == 1 else predicted

    def _encode_targets(self, y: Array, weight: Floats, reset: bool) -> Array:
        y = check_array(y.reshape(len(y), -1), dtype=np.float64, input_name="y")
        if reset:
            moments = target_moments(y, *canonical_rows(y, None, weight))
            self.target_center_, self.target_scale_ = moments
        elif y.shape[1] != len(self.target_scale_):
            raise ValueError(f"y_val has {y.shape[1]} column(s); y has {len(self.target_scale_)}.")
        return (y - self.target_center_) / np.where(self.target_scale_ > 0, self.target_scale_, 1)

    def _output_layer(self, samples: Samples, device: torch.device) -> OutputLayer:
        return Squared(np.zeros_like(self.target_center_), device)

    def _baseline(self) -> Pipeline:
        peer = neural_network.MLPRegressor(random_state=self.random_state)
        return self._on_resampled_series(peer)
