"""The multilayer perceptron as a classifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn import neural_network
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from ..._base.affine import one_per_class
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.types import Array, Floats
from ..._data.labels import CLASS_WEIGHT, encode_labels, label_column, weighted_label_codes
from ..._torch.options import AUTO, RATE
from .._supervised import Examples, weigh_classes
from ._base import BaseMLP
from ._planning import CLASSIFICATION


@public
class MLPClassifier(ClassifierMixin, BaseMLP):
    r"""A multilayer perceptron for classes or for several labels at once.

    The defaults need no tuning, and no scaler, encoder or imputer in front. From the scaled
    columns :math:`h_0` and the embedded ones :math:`e` (bins of numbers, levels of categories and
    gaps), the layers compute

    .. math::

        h_1 = f(h_0 W_1 + e E + b_1), \qquad h_l = f(h_{l-1} W_l + b_l), \qquad
        p = \operatorname{softmax}(h_{L-1} W_L + b_L),

    with a sigmoid in place of the softmax for two classes or several labels. On each batch of
    :math:`m` rows, ``solver`` takes one step down the gradient of the penalised cross-entropy

    .. math::

        -\frac{1}{m} \sum_{i, k} \bigl((1 - s)\, y_{ik} + s\, \bar y_k\bigr)
        \log p_{ik} + \frac{1}{m} \sum_l \Bigl(\frac{\alpha}{2} \lVert W_l \rVert_2^2
        + \alpha_1 \lVert W_l \rVert_1\Bigr).

    Here :math:`f` is ``activation``, :math:`W_l` and :math:`b_l` are ``coefs_`` and
    ``intercepts_``, :math:`E` is ``embeddings_``,
    :math:`y_i` is the one-hot label and :math:`\bar y` its mean over the training
    rows, :math:`s` is ``label_smoothing``, :math:`\alpha` is ``alpha`` and :math:`\alpha_1` is
    ``l1_alpha``. Both penalties are off by default. In their place, ``input_noise`` is added to
    :math:`h_0` and each step shrinks :math:`W_l` by ``weight_decay``, both by as much
    as the network is measured to overfit. ``n_networks`` networks are trained side by side,
    and their scores are averaged.

    Parameters
    ----------
    hidden_layer_sizes : array-like of int or "auto", default="auto"
        The width of each network's hidden layers. ``()`` gives a model with none. "auto" is
        (96, 96), or (192, 192) for a single network. It is (100,), as in scikit-learn, for a run on
        under 3,000 rows that goes on until the loss stalls.
    activation : str, default="auto"
        The function after each hidden layer: "identity", "logistic" (or "sigmoid"), "tanh", "relu",
        "leaky_relu", "elu", "gelu" or "silu". "auto" is "gelu" on plain numbers, and "relu" on a
        table with categories or times, or wherever the automatic layers would be (100,).
    n_networks : int or "auto", default="auto"
        The number of networks. "auto" is 5 on a table with categories or times, and 1 on plain
        numbers. It is also 1 for ``partial_fit``, for over 1,024 columns, and unless "adamw" runs
        under a planned schedule.
    n_bins : int or "auto", default="auto"
        The most quantile bins of each number, in each of which its effect has a slope of its own.
        "auto" is 48, fewer on a short or a wide table, and 1 wherever "auto" means one network.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        Which columns are categories: by default those of text or of a categorical dtype; else
        their names, positions or a mask. See :doc:`/guide/tables`.
    negative_slope : float, default=0.01
        The slope of "leaky_relu" below zero.
    scale_inputs : bool, default=True
        Whether to centre and scale each column and compress its tails. With it, no scaler is needed
        in front.
    batch_norm : bool, default=False
        Whether to normalise each hidden layer over the batch, before its activation.
    alpha : float, default=0.0
        The L2 penalty. As in scikit-learn, it is divided by the batch size, which for "auto"
        counts as 256 or all the rows, copies included. "lbfgs" divides it by their total weight.
    l1_alpha : float, default=0.0
        The L1 penalty, also divided by the batch size.
    weight_decay : float or "auto", default="auto"
        The decoupled decay of "adamw": each step multiplies the weights by ``1 - rate *
        weight_decay``. "auto" follows the length of the run and how much the network overfits.
    dropout : float or array-like of float, default=0.0
        The share of hidden units dropped at each step: one rate, or one per hidden layer.
    weight_dropout : float, default=0.0
        The share of single weights dropped at each step (DropConnect).
    input_noise : float or "auto", default="auto"
        The standard deviation of the Gaussian noise added to the scaled inputs in training. "auto"
        follows how much the network overfits, and is 0 without ``scale_inputs``.
    label_smoothing : float or "auto", default="auto"
        The share of each label that is replaced by the classes' base rates. "auto" starts at 0.15
        and fades to 0, which leaves the probabilities unbiased; it is 0 unless the schedule is
        planned, and for two classes or several labels it is 0 with bins or several networks.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weight of each class's rows. "balanced" gives every class the same total.
    solver : {"adamw", "adam", "sgd", "rmsprop", "adagrad", "adadelta", "lbfgs"}, default="adamw"
        The optimiser. "lbfgs" works on all the rows at once, with ``alpha`` as its only
        regulariser. As in scikit-learn, it has no rate, batches or early stopping.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. "auto" is 256, or a quarter of a small table under automatic
        layers and a planned schedule.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order, or else in their own.
    learning_rate : str, default="auto"
        The schedule. Four are planned over ``max_iter`` epochs: "one_cycle", "cosine", "step" and
        "exponential". Six run until the loss stalls: "constant", "adaptive", "invscaling",
        "halving", "exponential_decay" and "inverse_time". "auto" is "constant" for "sgd", and else
        one cycle of a length that suits the rows and the rate. See :doc:`/guide/neural/mlp`.
    learning_rate_init : float or "auto", default="auto"
        The step size that the schedule scales, which is the peak of a cycle. "auto" suits it to
        the solver, the schedule and the number of rows and of networks.
    power_t : float, default=0.5
        The exponent of "invscaling", whose factor after t epochs is ``(1 + t) ** -power_t``.
    rate_decay : float, default=0.1
        The k of "exponential_decay", ``exp(-k t)``, and of "inverse_time", ``1 / (1 + k t)``.
    halving_epochs : int, default=10
        How often "halving" halves the rate.
    momentum : float, default=0.9
        The momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether that momentum is Nesterov's.
    beta_1 : float, default=0.9
        The decay of Adam's mean gradient.
    beta_2 : float or "auto", default="auto"
        The decay of Adam's mean squared gradient. "auto" is 0.95 if the schedule is planned, and
        else 0.999.
    epsilon : float, default=1e-8
        What Adam, RMSProp and Adagrad add to their denominator.
    clip_norm : float or None, default=None
        A gradient longer than this is scaled down to it.
    max_iter : int or "auto", default="auto"
        The most epochs in one ``fit``, or iterations of "lbfgs". "auto" is 30 under a planned
        schedule, more on small tables and fewer on very long ones, and otherwise 200. A planned
        schedule that is named in ``learning_rate`` runs for all of ``max_iter``.
    max_fun : int, default=15000
        "lbfgs" starts no further iteration after so many evaluations of the loss.
    tol : float, default=1e-4
        The least fall in the loss that counts as progress. "lbfgs" stops when no part of the
        gradient is larger.
    early_stopping : bool, default=False
        Whether to stop when the validation loss stalls, and restore the weights that had the
        lowest.
    validation_fraction : float, default=0.1
        The share of rows held out for that, unless ``fit`` is given ``X_val``.
    n_iter_no_change : int or np.inf, default=10
        How many epochs without progress make a stall. With ``np.inf``, all of ``max_iter`` is run.
    n_snapshots : int, default=1
        Average the weights as they stand after each of the last so many epochs that were run.
    warm_start : bool, default=False
        Whether ``fit`` continues from the fitted weights, with the schedule run anew.
    callbacks : list of skorch callbacks or None, default=None
        They see the skorch net, whose history has ``train_loss`` and, with validation rows,
        ``valid_loss``. ``EpochScoring`` and ``BatchScoring`` are refused.
    device : str, default="cpu"
        Where to train: "cpu", "cuda", "cuda:N" or "auto". Prediction runs on the CPU.
    verbose : bool or int, default=False
        Whether to show a progress bar. Above 1, each epoch also prints a line.
    random_state : int, RandomState instance or None, default=None
        Seeds the first weights, the batches, the noise and the held-out rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, or the positions of the labels.
    coefs_ : list of ndarray
        Each layer's weights, inputs by outputs. The first layer's act on the columns as they are
        if ``input_scaling_`` is None, and else on the scaled ones. Several networks make one wide
        one, with block-diagonal weights.
    intercepts_ : list of ndarray
        Each layer's biases.
    embeddings_ : ndarray of shape (n_embedded, n_units)
        What each bin of a number, each level of a category and each gap adds to the first layer.
    lookup_table_ : ndarray of shape (n_levels, n_networks, n_units)
        What each level of a category with over 64 adds to each network's first few units.
    n_networks_ : int
        The number of networks.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    input_scaling_ : dict of ndarray or None
        Each column's "center", "width" and "gain" in ``gain * asinh((x - center) / width)``,
        and the limits "low" and "high" to which placeholders are first clipped. None if
        the columns are not scaled, or if their scales are part of ``coefs_``.
    input_noise_, weight_decay_ : float
        The amounts with which training ended.
    loss_curve_ : list of float
        The mean training loss of each epoch, with its noise and penalties.
    loss_ : float
        The last of those.
    best_loss_ : float or None
        The lowest of those, or None under ``early_stopping``.
    validation_loss_curve_ : list of float or None
        The validation loss after each epoch, if there were validation rows.
    validation_scores_ : list of float or None
        The validation accuracy after those epochs.
    best_validation_score_ : float or None
        The validation accuracy of the last ``fit``'s epoch with the lowest validation loss.
    n_iter_ : int
        The epochs that the last call ran.
    t_ : int
        The distinct rows seen, summed over all epochs.
    n_layers_ : int
        The number of layers, input and output included.
    n_outputs_ : int
        The width of the last layer.
    out_activation_ : str
        "softmax", or "logistic" for two classes or several labels.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    MLPRegressor : The same network for numeric targets.
    CNNClassifier : A convolutional network, for images.
    sklearn.neural_network.MLPClassifier : The counterpart, which needs scaled inputs.

    References
    ----------
    - Rumelhart, Hinton and Williams (1986), *Learning representations by back-propagating
      errors*, Nature 323.
    - Loshchilov and Hutter (2019), *Decoupled Weight Decay Regularization*, arXiv:1711.05101.
    - Smith and Topin (2017), *Super-Convergence: Very Fast Training of Neural Networks Using Large
      Learning Rates*, arXiv:1708.07120.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_ml480 import MLPClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = MLPClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _parameter_constraints = {
        **BaseMLP._parameter_constraints,
        "label_smoothing": [AUTO, RATE],
        "class_weight": CLASS_WEIGHT,
    }
    _defaults = CLASSIFICATION
    classes_: Array

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str = "auto",
        *,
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
        label_smoothing: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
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
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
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
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, at a constant rate or one that decays by epoch.

        The first few batches settle each column's scale.

        Parameters
        ----------
        X, y, sample_weight
            One batch, as in :meth:`fit`.
        classes : array-like of shape (n_classes,), default=None
            Every class that will occur. The first call needs it, unless y has several labels.

        Returns
        -------
        MLPClassifier
            This estimator.
        """
        if classes is None and not hasattr(self, "classes_") and not is_multilabel(y):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        self._fit(X, y, sample_weight, classes=classes, partial=True)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's most probable class, or a 0 or 1 for each label."""
        scores, _ = self._forward(X)
        if self._multilabel:
            return (scores > 0).astype(int)
        return self.classes_[one_per_class(scores).argmax(axis=1)]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each class, or of each label."""
        log_proba, dtype = self._log_proba(X)
        return np.exp(log_proba, out=log_proba).astype(dtype, copy=False)

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        log_proba, dtype = self._log_proba(X)
        return log_proba.astype(dtype, copy=False)

    def _log_proba(self, X: ArrayLike) -> tuple[Floats, str]:
        scores, dtype = self._forward(X)
        if self._multilabel:
            # The logarithm of the probability as it is rounded, but finite where that is 0.
            return np.minimum(scores, 0) + np.log(special.expit(np.abs(scores))), dtype
        scores = one_per_class(scores)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return scores, dtype

    def _fit_target(self, y: Array, weight: Floats, classes: Any) -> None:
        self._multilabel = bool(is_multilabel(y))
        if self._multilabel:
            self.classes_ = np.arange(y.shape[1])
        else:
            self.classes_, _ = encode_labels(
                _one_column(y)[weight > 0] if classes is None else classes
            )
        n_classes = len(self.classes_)
        if n_classes < 2:
            raise ValueError("MLPClassifier needs two or more classes, but y holds only 1 class.")
        self.out_activation_ = "logistic" if self._multilabel or n_classes == 2 else "softmax"
        self.n_outputs_ = 1 if n_classes == 2 and not self._multilabel else n_classes

    def _update_target(self, y: Array, weight: Floats, classes: Any, settling: bool) -> None:
        if classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_}.")

    def _check_warm_start(self, y: Array, weight: Floats) -> None:
        if self._multilabel:
            return
        codes = weighted_label_codes(_one_column(y), weight, self.classes_)[weight > 0]
        if len(absent := np.delete(self.classes_, codes)):
            raise ValueError(
                f"y lacks the classes {absent.tolist()}, which a warm start would forget. "
                "Use partial_fit for batches that lack a class."
            )

    def _encode_target(self, y: Array, weight: Floats) -> Array:
        if self._multilabel:
            if y.shape[1:] != (self.n_outputs_,) or not ((y == 0) | (y == 1)).all():
                raise ValueError(f"y must be zeros and ones, in {self.n_outputs_} columns.")
            return y.astype(np.uint8)
        codes = weighted_label_codes(_one_column(y, warn=True), weight, self.classes_)
        return codes[:, None] if self.n_outputs_ == 1 else codes

    def _strata(self, target: Array) -> Array | None:
        return None if self._multilabel else target.ravel()

    def _weigh_classes(
        self, examples: Examples, held: Examples | None, partial: bool
    ) -> tuple[Examples, Examples | None]:
        if self.class_weight is None:
            return examples, held
        if self._multilabel:
            raise ValueError("class_weight needs one class per row. Use sample_weight instead.")
        if partial and self.class_weight == "balanced":
            raise ValueError(
                "partial_fit cannot balance classes that it has not counted. "
                "Give class_weight as a dict."
            )
        return weigh_classes(self.class_weight, self.classes_, examples, held)

    def _metric(self, target: Array, predicted: Array, weight: Floats) -> float:
        if target.ndim == 1:  # Codes of three or more classes; otherwise columns of 0 and 1.
            return float(np.average(predicted.argmax(axis=1) == target, weights=weight))
        return float(np.average(((predicted > 0.5) == target).all(axis=1), weights=weight))

    def _baseline(self) -> neural_network.MLPClassifier:
        return neural_network.MLPClassifier(**self._shared_with_baseline())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _one_column(y: Array, warn: bool = False) -> Array:
    if y.ndim == 2 and y.shape[1] > 1:
        raise ValueError(
            f"y has {y.shape[1]} columns, which must be the zeros and ones of a multilabel model. "
            "For several targets with classes of their own, use MultiOutputClassifier."
        )
    return label_column(y, warn=warn)
