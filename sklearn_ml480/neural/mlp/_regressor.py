"""The multilayer perceptron as a regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neural_network
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from torch import nn

from ..._base.errors import warn
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats
from ..._data.validation import check_array
from ..._data.weights import WeightedRows, canonical_rows
from .._supervised import target_moments
from . import _units as units
from ._base import BaseMLP
from ._export import OutputScaling
from ._outliers import find_outliers
from ._planning import REGRESSION
from ._streaming import revise_target_scaling, settling_step, widening_factors

OUTPUT_ACTIVATIONS = {"squared_error": "identity", "poisson": "exp"}


@public
class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    r"""A multilayer perceptron for one or several numeric targets.

    The defaults need no tuning, and no scaler, encoder or imputer in front. The targets are
    standardised inside, and predictions come back in their own units. From the scaled columns
    :math:`h_0` and the embedded ones :math:`e` (bins of numbers, levels of categories and gaps),
    the layers compute

    .. math::

        h_1 = f(h_0 W_1 + e E + b_1), \qquad h_l = f(h_{l-1} W_l + b_l), \qquad
        \hat y = h_{L-1} W_L + b_L.

    On each batch of :math:`m` rows with :math:`d` targets, ``solver`` takes one step down the
    gradient of

    .. math::

        \frac{1}{2 m d} \sum_i \lVert \hat y_i - y_i \rVert^2 + \frac{1}{m d} \sum_l
        \Bigl(\frac{\alpha}{2} \lVert W_l \rVert_2^2 + \alpha_1 \lVert W_l \rVert_1\Bigr).

    Here :math:`f` is ``activation``, :math:`W_l` and :math:`b_l` are ``coefs_`` and
    ``intercepts_``, :math:`E` is ``embeddings_``, :math:`\alpha` is ``alpha`` and :math:`\alpha_1`
    is ``l1_alpha``. ``n_networks`` networks are trained side by side, and their scores averaged.

    Parameters
    ----------
    hidden_layer_sizes, activation
        The hidden layers and the function after each, as in :class:`~sklearn_ml480.MLPClassifier`.
    loss : {"squared_error", "poisson"}, default="squared_error"
        "poisson" is the Poisson deviance under a log link, for counts and other non-negative
        targets.
    n_networks, n_bins
        The number of networks, and of bins for each number, as in
        :class:`~sklearn_ml480.MLPClassifier`. Here plain numbers get 5 networks with bins too,
        unless ``hidden_layer_sizes`` is given.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        Which columns are categories: by default those of text or of a categorical dtype; else
        their names, positions or a mask. See :doc:`/guide/tables`.
    negative_slope, scale_inputs, batch_norm
        Leaky ReLU's slope, and whether to scale the columns and the hidden layers, as in
        :class:`~sklearn_ml480.MLPClassifier`.
    alpha, l1_alpha, weight_decay, dropout, weight_dropout, input_noise
        The regularisation, as in :class:`~sklearn_ml480.MLPClassifier`.
    solver, batch_size, shuffle, learning_rate, learning_rate_init, power_t
        The optimiser and its schedule, as in :class:`~sklearn_ml480.MLPClassifier`.
    rate_decay, halving_epochs, momentum, nesterovs_momentum, beta_1, beta_2, epsilon, clip_norm
        The optimiser's settings, as in :class:`~sklearn_ml480.MLPClassifier`.
    max_iter : int or "auto", default="auto"
        The most epochs in one ``fit``, as in :class:`~sklearn_ml480.MLPClassifier`, but "auto" is
        40 where that is 30.
    max_fun, tol, early_stopping, validation_fraction, n_iter_no_change
        When to stop, as in :class:`~sklearn_ml480.MLPClassifier`.
    n_snapshots, warm_start, callbacks, device, verbose, random_state
        As in :class:`~sklearn_ml480.MLPClassifier`.

    Attributes
    ----------
    target_center_, target_scale_ : ndarray of shape (n_outputs,)
        A prediction is ``target_center_ + target_scale_ * output``. They are 0 and 1 if the
        targets' scales are part of ``coefs_``.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, inputs by outputs, and its biases. They map the columns, scaled as
        ``input_scaling_`` says, to that output.
    embeddings_, lookup_table_, n_networks_
        The weights of bins, levels and gaps, and the number of networks, as in
        :class:`~sklearn_ml480.MLPClassifier`.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    input_scaling_, input_noise_, weight_decay_
        The columns' scaling and the final regularisation, as in
        :class:`~sklearn_ml480.MLPClassifier`.
    loss_curve_, loss_, best_loss_, validation_loss_curve_
        The losses on the standardised targets, as in :class:`~sklearn_ml480.MLPClassifier`.
    validation_scores_ : list of float or None
        The validation R² after each epoch, if there were validation rows.
    best_validation_score_ : float or None
        The validation R² of the epoch with the lowest validation loss.
    n_iter_, t_, n_layers_, n_outputs_ : int
        The epochs of the last call, the distinct rows seen in all, the layers and the targets.
    out_activation_ : str
        "identity" or "exp".
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    MLPClassifier : The same network for classes.
    MixtureDensityNetwork : Predicts the whole distribution of the target.
    sklearn.neural_network.MLPRegressor : The counterpart, which needs scaled inputs and targets.

    References
    ----------
    - Rumelhart, Hinton and Williams (1986), *Learning representations by back-propagating
      errors*, Nature 323.
    - Loshchilov and Hutter (2019), *Decoupled Weight Decay Regularization*, arXiv:1711.05101.
    - Smith and Topin (2017), *Super-Convergence: Very Fast Training of Neural Networks Using Large
      Learning Rates*, arXiv:1708.07120.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn_ml480 import MLPRegressor
    >>> X, y = make_friedman1(600, random_state=0)
    >>> model = MLPRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.9
    True
    """

    _parameter_constraints = {
        **BaseMLP._parameter_constraints,
        "loss": [StrOptions(set(OUTPUT_ACTIVATIONS))],
    }
    _defaults = REGRESSION
    target_center_: Floats
    target_scale_: Floats

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str = "auto",
        *,
        loss: str = "squared_error",
        n_networks: int | str = "auto",
        n_bins: int | str = "auto",
        categorical_features: Any = "from_dtype",
        negative_slope: float = 0.01,
        scale_inputs: bool = True,
        batch_norm: bool = False,
        alpha: float = 0.0,
        l1_alpha: float = 0.0,
        weight_decay: float | str = "auto",
        dropout: float | Sequence[float] = 0.0,
        weight_dropout: float = 0.0,
        input_noise: float | str = "auto",
        solver: str = "adamw",
        batch_size: int | str = "auto",
        shuffle: bool = True,
        learning_rate: str = "auto",
        learning_rate_init: float | str = "auto",
        power_t: float = 0.5,
        rate_decay: float = 0.1,
        halving_epochs: int = 10,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float | str = "auto",
        epsilon: float = 1e-8,
        clip_norm: float | None = None,
        max_iter: int | str = "auto",
        max_fun: int = 15000,
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: float = 10,
        n_snapshots: int = 1,
        warm_start: bool = False,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.loss = loss
        self.n_networks = n_networks
        self.n_bins = n_bins
        self.categorical_features = categorical_features
        self.negative_slope = negative_slope
        self.scale_inputs = scale_inputs
        self.batch_norm = batch_norm
        self.alpha = alpha
        self.l1_alpha = l1_alpha
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.weight_dropout = weight_dropout
        self.input_noise = input_noise
        self.solver = solver
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.rate_decay = rate_decay
        self.halving_epochs = halving_epochs
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.clip_norm = clip_norm
        self.max_iter = max_iter
        self.max_fun = max_fun
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.n_snapshots = n_snapshots
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @available_if(BaseMLP._has_partial_fit)
    @atomic_fit
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows, at a constant rate or one that decays by epoch.

        The first few batches settle each column's scale.

        Parameters
        ----------
        X, y, sample_weight
            One batch, as in :meth:`fit`.

        Returns
        -------
        MLPRegressor
            This estimator.
        """
        self._fit(X, y, sample_weight, partial=True)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predictions: a vector for one target, else one column per target."""
        scores, dtype = self._forward(X)
        outputs = np.exp(scores) if self.out_activation_ == "exp" else scores
        predicted = (self.target_center_ + self.target_scale_ * outputs).astype(dtype, copy=False)
        return predicted[:, 0] if self.n_outputs_ == 1 else predicted

    def _output_layers(self) -> list[nn.Module]:
        return [*super()._output_layers(), OutputScaling(self.target_center_, self.target_scale_)]

    def _clip_outliers(self, X: Any, y: Array, weight: Floats) -> Array:
        """Clip the few targets that lie so far out that the loss would notice no others."""
        targets = check_array(y.reshape(len(y), -1), dtype=np.float64, input_name="y", copy=True)
        for column in targets.T:
            is_outlier = find_outliers(X, column, weight)
            if is_outlier.any():
                inliers = column[~is_outlier & (weight > 0)]
                low, high = inliers.min(), inliers.max()
                outliers = np.unique(column[is_outlier]).tolist()
                warn(
                    f"y holds {outliers}, but all its other values lie "
                    f"from {low:.6g} to {high:.6g}. MLPRegressor clips it to that range. If such "
                    "values are real, model the logarithm of y."
                )
                column.clip(low, high, out=column)
        return targets

    def _fit_target(self, y: Array, weight: Floats, classes: Any) -> None:
        self.out_activation_ = OUTPUT_ACTIVATIONS[self.loss]
        self.n_outputs_ = y[0].size if y.ndim == 2 else 1
        y = self._check_target(y, weight)
        rows = canonical_rows(y, None, weight)
        self.target_center_, self.target_scale_ = self._center_and_scale(y, rows)

    def _update_target(self, y: Array, weight: Floats, classes: Any, settling: bool) -> None:
        if self.out_activation_ != OUTPUT_ACTIVATIONS[self.loss]:
            raise ValueError(f"Training cannot continue with another loss, {self.loss!r}.")
        y = self._check_target(y, weight)
        rows = canonical_rows(y, None, weight)
        earlier = self.target_center_, self.target_scale_
        center, scale = self._center_and_scale(y, rows)
        revised = revise_target_scaling(earlier, (center, scale), settling)
        self.target_center_, self.target_scale_, is_replaced = revised
        if self.loss == "poisson" and settling:
            # This scale is the mean, so it is a running mean, as the columns' centers are.
            step = settling_step(int(np.count_nonzero(weight)), self.t_)
            self.target_scale_ = self.target_scale_ + step * (scale - self.target_scale_)
        else:
            self._widen(np.where(is_replaced, 1.0, widening_factors(y[rows.rows], *earlier)))

    def _center_and_scale(self, y: Floats, rows: WeightedRows) -> tuple[Floats, Floats]:
        """Return what standardises each target. One that has not varied has scale 0."""
        mean, deviation = target_moments(y, *rows)
        return (np.zeros_like(mean), mean) if self.loss == "poisson" else (mean, deviation)

    def _widen(self, factors: Floats) -> None:
        """Multiply the targets' scales by ``factors``, and shrink the last layer to match."""
        self.target_scale_ = self.target_scale_ * factors
        last = self.coefs_[-1], self.intercepts_[-1]
        self._set_layer(-1, *units.unfold_targets(*last, 0 * factors, factors, self._is_log))

    @property
    def _is_log(self) -> bool:
        return self.out_activation_ == "exp"

    def _can_fold_target(self, dtype: Any) -> bool:
        has_logarithm = not self._is_log or self.target_scale_.all()
        return bool(has_logarithm) and units.can_fold(
            self.target_center_, self.target_scale_, dtype
        )

    def _fold_target(self) -> None:
        last = self.coefs_[-1], self.intercepts_[-1]
        center, scale = self.target_center_, self.target_scale_
        self._set_layer(-1, *units.fold_targets(*last, center, scale, self._is_log))
        self._folded = self._folded | {"target": [center, scale]}
        self.target_center_, self.target_scale_ = np.zeros_like(center), np.ones_like(scale)

    def _unfold_target(self) -> None:
        last = self.coefs_[-1], self.intercepts_[-1]
        center, scale = self.target_center_, self.target_scale_ = self._folded["target"]
        self._set_layer(-1, *units.unfold_targets(*last, center, scale, self._is_log))

    def _check_target(self, y: Array, weight: Floats) -> Floats:
        y = check_array(y.reshape(len(y), -1), dtype=np.float64, input_name="y")
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} column(s), but the model has {self.n_outputs_}.")
        if self.loss == "poisson" and (y[weight > 0] < 0).any():
            raise ValueError("loss='poisson' needs non-negative y.")
        return y

    def _encode_target(self, y: Array, weight: Floats) -> Array:
        scale = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        return (self._check_target(y, weight) - self.target_center_) / scale

    def _metric(self, target: Array, predicted: Array, weight: Floats) -> float:
        if len(target) < 2:
            raise ValueError("X_val has one distinct row, and R² in validation_scores_ needs two.")
        return r2_score(target, predicted, sample_weight=weight)

    def _baseline(self) -> neural_network.MLPRegressor:
        return neural_network.MLPRegressor(loss=self.loss, **self._shared_with_baseline())
