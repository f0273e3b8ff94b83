"""A network that is trained on its worst-case loss."""

import math
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats
from .._data.encoding import NUMBER, Encoding, TableEncoder, learn_encoding
from .._data.features import CATEGORICAL_FEATURES
from .._data.labels import CLASS_WEIGHT, weighted_classes
from .._data.splits import validation_split
from .._data.weights import WeightedRows, check_weights
from .._torch import (
    Recipe,
    check_device,
    clip_layers,
    dump_weights,
    for_inference,
    make_generator,
    map_blocks,
)
from .._torch.images import (
    IMAGE_CONSTRAINTS,
    Layout,
    check_image_query,
    check_images,
    perceptron_on_pixels,
)
from .._torch.layers import linear_layer
from .._torch.limits import refuse_oversized_network
from .._torch.models import ColumnAffine, ColumnEncoding, differentiating
from .._torch.network import ConfigurableNetwork
from .._torch.options import AUTO, COUNT, TRAINING_CONSTRAINTS, hidden_sizes, resolve
from ._network import auto_channels, layer_shapes, make_network
from ._samples import movable_columns
from ._threat import RADIUS, THREAT_CONSTRAINTS, ColumnLayout, ThreatModel, check_threat
from ._training import Trainer, TrainingData, encoded_moments, input_moments, input_scale
from ._worst_case import METHODS

# radius="auto", in standard deviations.
AUTO_RADIUS = 0.1
# A table of fewer rows gives so few steps that it needs a higher learning rate.
FEW_ROWS, SHORT_RUN_RATE = 1000, 0.02
# Its Adam epsilon is larger too, or a run that has memorised it would fit rows of tiny weight.
FEW_ROWS_EPSILON = 1e-5
# With no validation rows, a plateau is looked for on at most this many training rows.
MAX_VALIDATION_ROWS = 2048


@public
class RobustClassifier(ClassifierMixin, TableEncoder, ConfigurableNetwork):
    r"""A ReLU network, dense or convolutional, trained to keep its answer when a row is perturbed.

    With :math:`\ell` the cross-entropy and :math:`\varepsilon` the ``radius``, it solves

    .. math::

        \min_\theta \; \frac1n \sum_i \; \max_{\lVert \delta / \varepsilon \rVert \le 1}
        \ell\big(f_\theta(x_i + \delta), y_i\big).

    The inner maximum cannot be computed exactly, and ``method`` says what stands in for it:

    ============= ==========================================================================
    "adversarial" The loss where ``attack_steps`` steps of ``pgd`` from a random start end.
                  The best accuracy under attack, but little of it can be certified.
    "interval"    The loss of interval bounds on the logits. For L-infinity certificates.
    "lipschitz"   The loss with each rival's logit raised by the radius times a Lipschitz
                  constant of its margin. For L2 certificates.
    ============= ==========================================================================

    The radius grows from zero early in the run. Inputs are standardised inside the model, so
    ``radius`` and ``bounds`` are in the units of X. Categories and dates never move, and nor
    do booleans beside them.

    Parameters
    ----------
    hidden_layer_sizes : int or array-like of int, default="auto"
        The widths of the dense layers. "auto" is (128,) after convolutions, else (128, 128).
    method : {"adversarial", "interval", "lipschitz"}, default="adversarial"
        See the table.
    radius : float or array-like of shape (n_features,), default="auto"
        How far a row may move. "auto" is a tenth of each column's, or each channel's, standard
        deviation, placeholders such as -999 aside.
    norm : {numpy.inf, 2}, default=numpy.inf
        How a move is measured.
    bounds : tuple (low, high), default=None
        Limits that hold X and that no move can cross: numbers, one per column, or None.
    frozen : array-like, default=None
        Columns that cannot move: positions, names or a mask.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    attack_steps : int, default=3
        The steps of the attack on each batch, under "adversarial".
    n_filters : array-like of int, default="auto"
        The filters of convolutions that each halve the image's sides. "auto" is none for flat
        rows, and for images (16, 32, 64, 64, ...) until no side is over 8.
    image_shape : tuple of int, default=None
        The image that a flat row folds into. Arrays of images need none.
    channels_first : bool or "auto", default="auto"
        Whether the first or the last of an image's three axes is the channels. "auto" takes the
        one that is at most 4 long.
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum, clip_norm
        As in ``MLPClassifier``. An "auto" follows the method and the number of rows.
    max_iter, tol, early_stopping, validation_fraction, n_iter_no_change
        As in ``MLPClassifier``. The loss that is watched is the method's, at the full radius.
    callbacks, device, verbose, random_state
        As in ``MLPClassifier``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    radius_ : ndarray of shape (n_features,)
        The radius that was trained for, which is 0 in a column that cannot move.
    image_shape_ : tuple of int
        The shape of one image; (1, n_encoded) for a table.
    channels_first_ : bool
        Where its channels are.
    loss_curve_ : list of float
        The training loss of each epoch. It may rise while the radius grows.
    loss_ : float
        The last of them.
    validation_loss_curve_ : list of float or None
        The held-out loss of each epoch, under early stopping.
    n_iter_ : int
        The number of epochs.
    n_features_in_ : int
        The number of values in a row or an image.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had any.

    See Also
    --------
    MLPClassifier : The same kind of network, trained on the rows as they are.
    WassersteinRobustClassifier : A linear model for a shift of the whole distribution.

    References
    ----------
    - Madry, Makelov, Schmidt, Tsipras and Vladu (2017), *Towards Deep Learning Models Resistant to
      Adversarial Attacks*, arXiv:1706.06083.
    - Gowal et al. (2018), *On the Effectiveness of Interval Bound Propagation for Training
      Verifiably Robust Models*, arXiv:1810.12715.
    - Tsuzuku, Sato and Sugiyama (2018), *Lipschitz-Margin Training: Scalable Certification of
      Perturbation Invariance for Deep Neural Networks*, arXiv:1802.04034.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import RobustClassifier
    >>> from sklearn_ml480.robust import certify
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RobustClassifier((32,), method="interval", radius=0.1, random_state=0).fit(X, y)
    >>> bool(certify(model, X, y, radius=0.1).mean() > 0.8)
    True
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "hidden_layer_sizes": [AUTO, COUNT, "array-like"],
        "method": [StrOptions(set(METHODS))],
        "radius": [AUTO, *RADIUS],
        "attack_steps": [COUNT],
        "n_filters": [AUTO, "array-like"],
        "class_weight": CLASS_WEIGHT,
        **CATEGORICAL_FEATURES,
        **THREAT_CONSTRAINTS,
        **IMAGE_CONSTRAINTS,
        **TRAINING_CONSTRAINTS,
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        method: str = "adversarial",
        radius: Any = "auto",
        norm: float = np.inf,
        bounds: Any = None,
        frozen: Any = None,
        categorical_features: Any = "from_dtype",
        attack_steps: int = 3,
        n_filters: Any = "auto",
        image_shape: Any = None,
        channels_first: bool | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "adamw",
        batch_size: int | str = "auto",
        learning_rate: str = "one_cycle",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        clip_norm: float | None = None,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        callbacks: Any = None,
        device: str = "cpu",
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.method = method
        self.radius = radius
        self.norm = norm
        self.bounds = bounds
        self.frozen = frozen
        self.categorical_features = categorical_features
        self.attack_steps = attack_steps
        self.n_filters = n_filters
        self.image_shape = image_shape
        self.channels_first = channels_first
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

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a frame, rows or images. A weight counts as that many copies of its row."""
        device, rng = check_device(self.device), make_rng(self.random_state)
        is_table = self.image_shape is None and _is_table(X)
        if is_table:
            coded, labels = self._read_table(X, y, sample_weight=sample_weight, dtype="numeric")
            weight = check_weights(sample_weight, coded)
            self._encoding_ = learn_encoding(coded, self._features, weight)._asdict()
            data = self._encode(coded)
            layout = Layout((1, data.shape[1]), channels_first=True)
        else:
            if (listed := self._listed()) is not None and len(listed):
                raise ValueError("categorical_features is for tables, and X is read as images.")
            coded, labels, layout = check_images(self, X, y, self.image_shape, self.channels_first)
            data = coded
        self.image_shape_, self.channels_first_ = layout
        self.classes_, codes, rows = weighted_classes(
            data, labels, sample_weight, self.class_weight
        )
        is_image = self.image_shape is not None or layout.shape != (1, data.shape[1])
        self._choose_layers(layout, is_image)

        if (encoding := self._raw_encoding) is None:
            moments = input_moments(data, rows, layout if self._channels else None)
        else:
            moments = encoded_moments(data, rows, encoding)
        self._center, deviation, self._limits = moments
        if is_table and not self._channels:
            # A gap is filled with the centre, which unlike the plain mean ignores placeholders.
            is_number = self._encoding_["kind"] == NUMBER
            self._encoding_["fill"] = np.where(is_number, self._center, self._encoding_["fill"])
            data = self._encode(coded)
        threat = self._learn_threat(X, coded, deviation)
        self._scale = input_scale(deviation, threat)

        generator = make_generator(rng, device)
        worst_case = METHODS[self.method]
        n_rows = len(rows.rows)
        recipe = self._auto_recipe(
            epochs=round(min(np.clip(n_rows / 3, 25, 60), max(12, 6e5 / n_rows))),
            rate=SHORT_RUN_RATE if n_rows < FEW_ROWS else worst_case.rate,
            weight_decay=0.01,
            epsilon=FEW_ROWS_EPSILON if n_rows < FEW_ROWS else Recipe.epsilon,
        )
        validation = None
        if self.early_stopping:
            rows, validation = validation_split(rows, self.validation_fraction, rng, codes)
        elif recipe.patience is not None:
            # The training loss follows the growing radius, so its plateaus mean nothing.
            picks = rng.permutation(n_rows)[:MAX_VALIDATION_ROWS]
            validation = WeightedRows(rows.rows[picks], rows.weight[picks])

        batch_size = int(resolve(self.batch_size, np.clip(n_rows // 8, 64, 128)))
        training = TrainingData(data, codes, self._center, self._scale, self._limits)
        with differentiating():
            network = make_network(layout, self._channels, self._sizes, generator)
            method = worst_case(network, generator, self.attack_steps)
            outcome = Trainer(method, training, threat, batch_size).run(rows, validation, recipe)
        self._record(outcome, recipe)
        if not self.early_stopping:
            self.validation_loss_curve_ = None
        self._weights = dump_weights(network)
        return self

    @property
    def _raw_encoding(self) -> Encoding | None:
        """The encoding in front of the network, or None if that takes X's own columns."""
        return None if self._is_plain else self._encoding

    def _learn_threat(self, X: Any, coded: Array, deviation: Floats) -> ThreatModel:
        """Set ``radius_`` for the user's columns, and return the threat to the network's inputs."""
        columns, encoding = ColumnLayout.of(X, self.image_shape_), self._raw_encoding
        if encoding is not None:
            numbers = movable_columns(self, X, type(self).__name__)
            columns = ColumnLayout((1, coded.shape[1]), columns.names, numbers)
            deviation = self._sum_by_column(deviation * (encoding.kind == NUMBER))
            deviation *= True if numbers is None else numbers
        radius = resolve(self.radius, AUTO_RADIUS * deviation)
        threat = check_threat(coded, columns, radius, self.norm, self.bounds, self.frozen)
        self.radius_ = threat.radius
        return threat if encoding is None else threat.on_encoding(encoding)

    def _choose_layers(self, layout: Layout, is_image: bool) -> None:
        channels = resolve(self.n_filters, auto_channels(layout) if is_image else [])
        if not all(isinstance(width, Integral) and int(width) > 0 for width in channels):
            raise ValueError(f"n_filters must be positive integers; got {self.n_filters!r}.")
        self._channels = [int(width) for width in channels]
        if self._channels and not self._is_plain:
            raise ValueError("Convolutions need numbers without gaps. Leave n_filters at 'auto'.")
        hidden = resolve(self.hidden_layer_sizes, [128] if self._channels else [128, 128])
        self._sizes = [*hidden_sizes(hidden), len(self.classes_)]
        shapes = layer_shapes(layout, self._channels)
        n_weights = sum(16 * a[0] * b[0] for a, b in pairwise(shapes))
        n_weights += sum(a * b for a, b in pairwise([math.prod(shapes[-1]), *self._sizes]))
        refuse_oversized_network(
            n_weights,
            "Use smaller hidden_layer_sizes, or fewer columns.",
            detail=f" for {len(self.classes_):,} classes",
        )

    def _logit_network(self) -> nn.Sequential:
        """Return a new float64 module from encoded rows to a logit per class."""
        layout = Layout(self.image_shape_, self.channels_first_)
        network = make_network(layout, self._channels, self._sizes, torch.Generator())
        ones = np.ones_like(self._scale)
        # Two steps, so that a column's offset costs no digits.
        scaling = ColumnAffine(ones, -self._center), ColumnAffine(self._scale, 0 * ones)
        return nn.Sequential(
            *clip_layers(*self._limits), *scaling, *for_inference(network, self._weights)
        )

    def _logits(self, X: Any) -> Floats:
        check_is_fitted(self)
        if self._encoding is not None and (not self._is_plain or _is_table(X)):
            rows = self._encode_query(X, dtype="numeric")
        else:
            rows = check_image_query(self, X, self.image_shape_)
        shapes = layer_shapes(Layout(self.image_shape_, self.channels_first_), self._channels)
        width = max(*map(math.prod, shapes), *self._sizes)
        return map_blocks(self._cached("module", self._logit_network), rows, width=width)

    def predict(self, X: Any) -> Array:
        """Return the class of each row or image."""
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability. Robust training makes these cautious."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        return log_softmax(self._logits(X), axis=1)

    def to_torch(self) -> nn.Sequential:
        """Return a copy of the network as a differentiable float64 module in evaluation mode.

        Returns
        -------
        torch.nn.Sequential
            It takes flat rows in their own units, with a category as its code, a time in seconds
            and a gap as NaN. It gives probabilities, as one column for two classes, and
            ``module[:-1]`` gives the logits.
        """
        check_is_fitted(self)
        module = self._logit_network()
        if (encoding := self._raw_encoding) is not None:
            module.insert(0, ColumnEncoding(encoding, self.n_features_in_))
        if len(self.classes_) > 2:
            return module.append(nn.Softmax(dim=-1)).eval().requires_grad_()
        weight, bias = (np.diff(part.numpy(), axis=0) for part in module[-1].parameters())
        module[-1] = linear_layer(weight, bias)
        return module.append(nn.Sigmoid()).eval().requires_grad_()

    def _baseline(self) -> BaseEstimator:
        return perceptron_on_pixels(self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        if self.image_shape is not None:
            tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = False
        return tags


def _is_table(X: Any) -> bool:
    """Tell rows of cells from images, which may come in a list or a series."""
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(np.array(X[0], dtype=object)) == 1
    return len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) == 2
