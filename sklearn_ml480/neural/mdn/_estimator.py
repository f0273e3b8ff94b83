"""The mixture density network as a regressor."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.neural_network import MLPRegressor
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from ..._base.blocks import row_blocks
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats
from ..._data.features import CATEGORICAL_FEATURES, TableReader
from ..._data.validation import check_array
from ..._data.weights import check_weights
from ..._torch import ACTIVATIONS
from ..._torch.limits import refuse_oversized_network
from ..._torch.network import ConfigurableNetwork
from ..._torch.options import COUNT, POSITIVE, hidden_sizes, resolve
from .._embedding import MAX_LEVELS, Embedding, fit_embedding, has_order, saved_embedding
from .._regularization import decay_per_step
from .._scaling import Scaling, fit_scaling
from .._supervised import Examples, merge_copies, split_validation
from . import _training as training
from ._calibration import leave_out
from ._mixtures import RowMixtures
from ._network import Layers, MixtureNetworks, initial_layers, layer_sizes

# An activation in float32, with the temporaries and gradients that a step holds for it.
BYTES_PER_CELL = 16


@public
class MixtureDensityNetwork(MultiOutputMixin, RegressorMixin, TableReader, ConfigurableNetwork):
    r"""A regressor that gives the whole distribution of the target, as a mixture of Gaussians.

    .. math::

        p(y \mid x) = \sum_k \pi_k(x) \, N(y \mid \mu_k(x), \operatorname{diag} \sigma_k(x)^2)

    A multilayer perceptron gives the weights :math:`\pi_k` through a softmax, the means
    :math:`\mu_k`, and the scales :math:`\sigma_k` through a softplus plus ``min_scale``, for each
    of the ``n_components``. On each batch of :math:`m` rows, ``solver`` takes one step down the
    gradient of the negative log-likelihood

    .. math::

        -\frac{1}{m} \sum_i \log p(y_i \mid x_i).

    ``n_networks`` networks are trained side by side, and the model is the equal mixture of their
    mixtures. X may be a raw frame: columns and targets are scaled inside, and each level of a
    category and each gap is an input of its own.

    Parameters
    ----------
    n_components : int, default=5
        The Gaussians of each network.
    hidden_layer_sizes : array-like of int, default=(64, 64)
        The width of each hidden layer.
    activation : str, default="gelu"
        The function after each hidden layer, as in :class:`~sklearn_ml480.MLPClassifier`.
    n_networks : int, default=5
        The number of networks. Where they disagree, the distribution widens.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        Which columns are categories: by default those of text or of a categorical dtype; else
        their names, positions or a mask. See :doc:`/guide/tables`.
    calibrate : bool, default=True
        Whether each network leaves out a tenth of the rows, at most 500, which then choose the
        epoch to keep and a factor on all the scales. It takes 20 distinct rows.
    min_scale : float, default=1e-3
        The least scale of a component, in units of ``target_scale_``.
    solver, learning_rate, momentum, clip_norm
        The optimiser and its schedule, as in :class:`~sklearn_ml480.MLPClassifier`.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. "auto" is 128, and 256 from 2,000 rows on.
    learning_rate_init : float or "auto", default="auto"
        The step size that the schedule scales. "auto" suits it to the solver and the schedule.
    weight_decay : float or "auto", default="auto"
        The decoupled decay of "adamw". "auto" follows the length of the run.
    max_iter : int or "auto", default="auto"
        The most epochs. Under a planned schedule "auto" is 30, more on short tables and fewer on
        very long ones. Under the others it is 200.
    tol, early_stopping, validation_fraction, n_iter_no_change
        When to stop, as in :class:`~sklearn_ml480.MLPClassifier`. With ``early_stopping``, the
        validation rows choose the epoch to keep.
    callbacks, device, verbose, random_state
        As in :class:`~sklearn_ml480.MLPClassifier`.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, as networks by inputs by outputs. The first inputs are the scaled
        columns, and the rest are levels of categories, and gaps.
    intercepts_ : list of ndarray
        Each layer's biases, as networks by outputs.
    lookup_table_ : ndarray of shape (n_levels, n_networks, n_units)
        What each level of a category with over 64 adds to each network's first few units.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    scale_factor_ : float
        The factor on the scales that calibration chose; 1 without it.
    input_scaling_ : dict of ndarray
        Each column's "center", "width" and "gain" in ``gain * asinh((x - center) / width)``,
        and the limits "low" and "high" to which placeholders are first clipped.
    target_center_, target_scale_ : ndarray of shape (n_targets,)
        What standardises the targets: their mean and standard deviation, without any outliers
        that would dominate those.
    n_outputs_ : int
        The number of targets.
    loss_curve_ : list of float
        Minus the mean log-density of the standardised training targets, for each epoch.
    loss_ : float
        The last of those.
    validation_loss_curve_ : list of float or None
        The same for the validation rows, or else for the rows that calibration left out.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    MLPRegressor : Predicts only the mean.
    MixtureOfExperts : A mixture of linear regressions, which can be read.
    FlowDensity : The density of whole rows.

    References
    ----------
    - Bishop (1994), *Mixture Density Networks*, technical report, Aston University.

    Examples
    --------
    The square root has two branches. The mean falls between them, and the quartiles on them.

    >>> import numpy as np
    >>> from sklearn_ml480 import MixtureDensityNetwork
    >>> rng = np.random.default_rng(0)
    >>> y = rng.uniform(-3, 3, 300)
    >>> X = (y**2 + rng.normal(0, 0.1, 300))[:, None]
    >>> model = MixtureDensityNetwork(2, max_iter=50, random_state=0).fit(X, y)
    >>> model.predict_quantiles([[4.0]], [0.25, 0.75]).round()
    array([[-2.,  2.]])
    """

    _parameter_constraints = {
        **ConfigurableNetwork._parameter_constraints,
        **CATEGORICAL_FEATURES,
        "n_components": [COUNT],
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "n_networks": [COUNT],
        "calibrate": ["boolean"],
        "min_scale": [POSITIVE],
    }
    _max_levels = MAX_LEVELS

    def __init__(
        self,
        n_components: int = 5,
        *,
        hidden_layer_sizes: Sequence[int] | int = (64, 64),
        activation: str = "gelu",
        n_networks: int = 5,
        categorical_features: Any = "from_dtype",
        calibrate: bool = True,
        min_scale: float = 1e-3,
        solver: str = "adamw",
        learning_rate: str = "one_cycle",
        momentum: float = 0.9,
        clip_norm: float | None = None,
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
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
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.n_networks = n_networks
        self.categorical_features = categorical_features
        self.calibrate = calibrate
        self.min_scale = min_scale
        self.solver = solver
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.clip_norm = clip_norm
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the networks. The arguments are as in :meth:`MLPRegressor.fit`.

        Several targets are modelled jointly, and X is dense.
        """
        rng, generator = self._generators()
        data, targets = self._check_rows(X, y, sample_weight, reset=True)
        examples = merge_copies(data, targets, check_weights(sample_weight, data))
        given = X_val, y_val, sample_weight_val
        examples, held = split_validation(self, examples, given, self._check_held, rng)
        scaling = fit_scaling(examples.X, examples.rows)
        is_number = has_order(self._features, self.n_features_in_)
        embedding = fit_embedding(data, examples.rows, scaling, self._n_levels, is_number, n_bins=1)
        self.input_scaling_, self._inputs = scaling._asdict(), embedding._asdict()
        n_rows = len(examples.rows)
        batch_size = int(resolve(self.batch_size, training.automatic_batch_size(n_rows)))
        layers = self._new_layers(embedding, rng, min(batch_size, n_rows))
        self.target_center_, self.target_scale_, units = training.fit_target_scaling(
            examples, int(self.n_components)
        )
        self._structure: dict[str, Any] = {
            "activation": self.activation,
            "n_components": int(self.n_components),
            "min_scale": float(self.min_scale),
            "units": units,
        }
        network = MixtureNetworks(*layers, **self._structure).to(generator.device)
        examples = examples._replace(target=self._standardize(targets))
        held = held and held._replace(target=self._standardize(held.target))

        left_out = np.zeros((n_rows, self.n_networks))
        if self.calibrate:
            left_out = leave_out(examples.weight, self.n_networks, rng)
        n_batches = -(-n_rows // batch_size)
        epochs = int(resolve(self.max_iter, training.automatic_epochs(n_rows, n_batches)))
        decay = decay_per_step(training.TOTAL_DECAY, training.PEAK_RATE, epochs * n_batches)
        recipe = self._auto_recipe(epochs=epochs, rate=training.PEAK_RATE, weight_decay=decay)
        outcome, layers, self.scale_factor_ = training.fit_networks(
            network, examples, held, scaling, embedding, left_out, batch_size, recipe, generator
        )
        self.coefs_, self.intercepts_, self.lookup_table_ = layers
        self._record(outcome, recipe)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean of y given each row, and with ``return_std`` its standard deviation."""
        if not return_std:
            return self._unstandardize(self._summarize(X, RowMixtures.mean))
        both = self._summarize(X, lambda p: np.stack([p.mean(), p.std()], axis=1))
        return self._unstandardize(both[:, 0]), self._unscale(both[:, 1])

    def predict_mode(self, X: ArrayLike) -> Floats:
        """Return the likeliest y given each row: on a branch, where the mean lies between two.

        It is the peak of the density that is reached from the likeliest component's mean.
        """
        return self._unstandardize(self._summarize(X, RowMixtures.mode))

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Return quantiles of each target given each row. They never cross.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        quantiles : float or array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            The levels, strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_quantiles, n_targets)
            The quantiles. A single float has no axis of its own.
        """
        levels = np.asarray(quantiles, dtype=np.float64)
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be levels strictly within (0, 1); got {quantiles!r}.")
        found = self._summarize(X, lambda p: np.stack([p.quantile(q) for q in levels.flat], axis=1))
        return self._unstandardize(found if levels.ndim else found[:, 0])

    def predict_mixture(self, X: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Return each row's mixture, whose components are those of every network in turn.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        weights : ndarray of shape (n_samples, n_networks * n_components)
            The components' probabilities.
        means, scales : ndarray
            Their means and standard deviations, shaped alike, with a last axis for several targets.
        """
        parts = [mixtures for _, mixtures in self._mixture_blocks(self._read_query(X))]
        log_weights, means, scales = map(np.concatenate, zip(*parts, strict=True))
        return np.exp(log_weights), self._unstandardize(means), self._unscale(scales)

    def log_density(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """Return the log-density of each row's targets y, in their own units."""
        check_is_fitted(self)
        data, targets = self._check_rows(X, y, reset=False)
        parts = [
            mixtures.log_density(self._standardize(targets[rows]))
            for rows, mixtures in self._mixture_blocks(data)
        ]
        return np.concatenate(parts) - np.log(self.target_scale_).sum()

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw targets given each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.
        n_samples : int, default=1
            The number of draws for each row.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws. Without it, each call gives fresh ones.

        Returns
        -------
        ndarray of shape (n_rows, n_samples) or (n_rows, n_samples, n_targets)
            The draws.
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = make_rng(random_state)
        return self._unstandardize(
            self._summarize(X, lambda p: p.sample(n_samples, rng), n_samples)
        )

    def _check_rows(
        self, X: Any, y: Any, sample_weight: Any = None, *, reset: bool
    ) -> tuple[Array, Floats]:
        X, y = self._read_table(X, y, sample_weight=sample_weight, reset=reset, multi_output=True)
        # None and text become NaN only in this conversion, after the check above.
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y").reshape(len(X), -1)
        if reset:
            self.n_outputs_ = y.shape[1]
        elif y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} target(s), but the fit saw {self.n_outputs_}.")
        return X, y

    def _check_held(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        X, y = self._check_rows(X, y, reset=False)
        return merge_copies(X, y, check_weights(sample_weight, X))

    def _new_layers(
        self, embedding: Embedding, rng: np.random.Generator, batch_size: int
    ) -> Layers:
        n_networks, n_components = int(self.n_networks), int(self.n_components)
        hidden = hidden_sizes(self.hidden_layer_sizes)
        sizes = layer_sizes(len(embedding.columns), hidden, n_components, self.n_outputs_)
        n_weights = n_networks * sum(a * b for a, b in pairwise(sizes))
        refuse_oversized_network(
            n_weights,
            "Use smaller hidden_layer_sizes, n_networks, n_components or batch_size.",
            other_bytes=batch_size * n_networks * sum(sizes[1:]) * BYTES_PER_CELL,
            detail=f" on batches of {batch_size:,} rows",
        )
        return initial_layers(sizes, n_networks, n_components, embedding.table_sizes.sum(), rng)

    def _standardize(self, targets: Floats) -> Floats:
        return (targets - self.target_center_) / self.target_scale_

    def _unscale(self, values: Floats) -> Floats:
        """Return spreads in the targets' own units, with no last axis for a single target."""
        values = values * self.target_scale_
        return values[..., 0] if self.n_outputs_ == 1 else values

    def _unstandardize(self, values: Floats) -> Floats:
        return self._unscale(values) + self.target_center_

    def _summarize(
        self, X: ArrayLike, function: Callable[[RowMixtures], Floats], copies: int = 1
    ) -> Floats:
        """Return ``function`` of each row's p(y | x). ``copies`` scales the memory it needs."""
        blocks = self._mixture_blocks(self._read_query(X), copies)
        return np.concatenate([function(mixtures) for _, mixtures in blocks])

    def _mixture_blocks(self, X: Array, copies: int = 1) -> Iterator[tuple[slice, RowMixtures]]:
        """Yield blocks of checked rows, with their mixtures over the standardised targets."""
        layers = self.coefs_, self.intercepts_, self.lookup_table_
        network = self._cached(
            "network",
            lambda: MixtureNetworks(*layers, **self._structure).double().requires_grad_(False),
        )
        scaling, sizes = Scaling(**self.input_scaling_), [bias.size for bias in self.intercepts_]
        n_networks, n_inputs, _ = self.coefs_[0].shape
        embedding = saved_embedding(self._inputs, self.n_features_in_)
        for rows in row_blocks(len(X), max(n_networks * n_inputs, *sizes, copies * sizes[-1])):
            components = network(torch.from_numpy(embedding.apply(X[rows], scaling)).T)
            log_weights, means, scales = (
                x.flatten(0, 1).movedim(-1, 0).numpy() for x in components
            )
            log_weights = log_weights - np.log(n_networks)
            yield rows, RowMixtures(log_weights, means, self.scale_factor_ * scales)

    def _baseline(self) -> MLPRegressor:
        return MLPRegressor(random_state=self.random_state)
