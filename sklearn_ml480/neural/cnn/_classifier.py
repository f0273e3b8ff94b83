"""The convolutional network as a classifier."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..._base.affine import one_per_class
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array, Floats
from ..._data.labels import CLASS_WEIGHT, encode_labels, label_column, weighted_label_codes
from ..._data.validation import refuse_lazy
from ..._data.weights import WeightedRows, check_weights
from ..._torch import (
    clip_layers,
    dump_weights,
    for_inference,
    map_blocks,
)
from ..._torch.images import (
    IMAGE_CONSTRAINTS,
    Layout,
    ToImages,
    channel_moments,
    check_image_query,
    check_images,
    perceptron_on_pixels,
)
from ..._torch.limits import limit_epochs, refuse_oversized_network
from ..._torch.network import ConfigurableNetwork
from ..._torch.options import AUTO, COUNT, RATE, resolve
from .._supervised import Examples, merge_copies, split_validation, weigh_classes
from ._architectures import ARCHITECTURES, SMALLEST_SIDE, plan_network
from ._layers import POOLINGS, ChannelScaling, build, channels_last
from ._training import BATCH_SIZE, ImageTrainer, StopWhenSolved, affordable_epochs, automatic_epochs

# An activation in float32, and its share of the gradients and indices that a step holds.
BYTES_PER_CELL = 6
WEIGHT_DECAY = 0.1


@public
class CNNClassifier(ClassifierMixin, ConfigurableNetwork):
    r"""A convolutional network for images and signals, in one of five classic styles.

    A convolution applies the same small kernels :math:`K` at every position of a feature map:

    .. math::

        h'_{c, u, v} = f\Bigl(b_c + \sum_{d, i, j} K_{c, d, i, j}\, h_{d, u + i, v + j}\Bigr).

    Stages of convolutions and ``pooling`` each halve the image, as often as its size needs, and a
    softmax on top gives the probabilities :math:`p`. ``architecture`` sets the layers of a stage
    and the activation :math:`f`, and ``n_filters`` the channels :math:`c` of the first stage. On
    each batch of :math:`m` images, ``solver`` takes one step down the gradient of the cross-entropy

    .. math::

        -\frac{1}{m} \sum_{n, k} y_{nk} \log p_{nk},

    where :math:`y_n` is the one-hot label after ``label_smoothing``. Channels are standardised
    inside, so pixels may be in any unit.

    Parameters
    ----------
    architecture : {"resnet", "lenet", "alexnet", "vgg", "googlenet"}, default="resnet"
        Residual blocks; 5 x 5 convolutions under tanh; ReLU with response normalisation,
        overlapping pooling and dropout; pairs of 3 x 3 convolutions; inception modules.
    image_shape : tuple of int or None, default=None
        How a flat row folds into an image, as in ``row.reshape(image_shape)``. Without it, a row
        is a signal of height 1. Arrays of images need none.
    channels_first : bool or "auto", default="auto"
        Whether the first of an image's three axes is its channels, and not the last. "auto"
        takes the one that is at most 4 long, and raises an error if both are or neither is.
    n_filters : int or "auto", default="auto"
        The filters of the first stage. Each stage doubles them, up to 8 times as many. "auto" is
        16, or 32 for an image no larger than 16 x 16.
    pooling : {"max", "average", "l2"}, default="max"
        What a window is reduced to. "l2" is the root of its mean square.
    shift : int, default=0
        In training, move each image at random by up to this many pixels along each axis. It
        must be less than the height and the width, apart from one that is 1.
    flip : bool, default=False
        In training, mirror each image from left to right with probability one half.
    dropout : float or "auto", default="auto"
        The share of units dropped before the output layer, and between the dense layers of
        "alexnet". "auto" is 0.25 for that architecture and 0 for the others.
    label_smoothing : float or "auto", default="auto"
        The share of each label that is replaced by the classes' base rates. "auto" starts at 0.15
        and fades to 0, which leaves the probabilities unbiased; it is 0 unless the schedule is
        planned.
    class_weight : dict, "balanced" or None, default=None
        Factors on the weight of each class's images. "balanced" gives every class the same total.
    solver, learning_rate, momentum, clip_norm
        The optimiser and its schedule, as in :class:`~sklearn_ml480.MLPClassifier`.
    batch_size : int or "auto", default="auto"
        The most images in a batch. "auto" is 64.
    learning_rate_init : float or "auto", default="auto"
        The step size that the schedule scales. "auto" suits it to the solver, the schedule and
        the architecture.
    weight_decay : float or "auto", default="auto"
        The decoupled decay of "adamw", on kernels and matrices. "auto" is 0.1.
    max_iter : int or "auto", default="auto"
        The most epochs. Under a planned schedule "auto" is 20, more for a few hundred images,
        and fewer beyond 30,000, to stay near 600,000 images seen. Under the others it is 200.
        It warns if very long signals rule out some of the extra ones.
    tol, early_stopping, validation_fraction, n_iter_no_change
        When to stop, as in :class:`~sklearn_ml480.MLPClassifier`. A run also ends once the
        training loss itself has been under ``tol`` for ``n_iter_no_change`` epochs.
    callbacks, device, verbose, random_state
        As in :class:`~sklearn_ml480.MLPClassifier`. The seed covers the augmentation too.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    image_shape_ : tuple of int
        The shape of one image, with its axes in the order that X had.
    channels_first_ : bool
        Whether the channels come first. True for an image with two axes.
    channel_mean_, channel_scale_ : ndarray of shape (n_channels,)
        What standardises each channel, placeholders aside. A constant channel has an infinite
        scale, and so is ignored.
    weights_ : dict of ndarray
        The network's parameters and running statistics, by layer.
    loss_curve_ : list of float
        The mean training loss of each epoch.
    loss_ : float
        The last of those.
    validation_loss_curve_ : list of float or None
        The validation loss after each epoch, if there were validation images.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
        The number of values in one image.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with any.

    See Also
    --------
    MLPClassifier : A fully connected network, for tables.
    RNNClassifier : A recurrent network, for series of unequal length.

    References
    ----------
    - He, Zhang, Ren and Sun (2015), *Deep Residual Learning for Image Recognition*,
      arXiv:1512.03385.
    - LeNet-5 (1998), AlexNet (2012), VGG (2014) and GoogLeNet (2014); as described in
      `CNN Architectures <https://fedmug.github.io/kbtu-ml-book/cnn/architectures.html>`__.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_ml480 import CNNClassifier
    >>> digits = load_digits()
    >>> images, y = digits.images, digits.target
    >>> model = CNNClassifier(n_filters=16, random_state=0).fit(images[::4], y[::4])
    >>> model.score(images[1::4], y[1::4]) > 0.9
    True
    """

    _parameter_constraints = {
        **ConfigurableNetwork._parameter_constraints,
        **IMAGE_CONSTRAINTS,
        "architecture": [StrOptions(set(ARCHITECTURES))],
        "n_filters": [AUTO, COUNT],
        "pooling": [StrOptions(set(POOLINGS))],
        "shift": [Interval(Integral, 0, None, closed="left")],
        "flip": ["boolean"],
        "dropout": [AUTO, RATE],
        "label_smoothing": [AUTO, RATE],
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        architecture: str = "resnet",
        *,
        image_shape: Sequence[int] | None = None,
        channels_first: bool | str = "auto",
        n_filters: int | str = "auto",
        pooling: str = "max",
        shift: int = 0,
        flip: bool = False,
        dropout: float | str = "auto",
        label_smoothing: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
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
        self.architecture = architecture
        self.image_shape = image_shape
        self.channels_first = channels_first
        self.n_filters = n_filters
        self.pooling = pooling
        self.shift = shift
        self.flip = flip
        self.dropout = dropout
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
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
        """Train on an array or a list of images with two or three axes each, or on flat rows.

        y holds the classes. The weights and the validation set are as in :meth:`MLPClassifier.fit`.
        """
        rng, generator = self._generators()
        rows, labels, layout = check_images(self, X, y, self.image_shape, self.channels_first)
        self.image_shape_, self.channels_first_ = layout
        weight = check_weights(sample_weight, rows)
        self.classes_, _ = encode_labels(labels[weight > 0])
        if len(self.classes_) < 2:
            raise ValueError("CNNClassifier needs two or more classes, but y holds only 1 class.")
        batch_size = int(resolve(self.batch_size, BATCH_SIZE))
        self._plan_network(layout, min(batch_size, len(rows)))

        images = self._examples(rows, labels, weight)
        given = X_val, y_val, sample_weight_val
        images, held = split_validation(self, images, given, self._check_held, rng, images.target)
        fitted = WeightedRows(images.rows, images.weight)
        self.channel_mean_, deviation, self._limits = channel_moments(rows, fitted, layout)
        self.channel_scale_ = np.where(deviation > 0, deviation, np.inf)
        images, held = weigh_classes(self.class_weight, self.classes_, images, held, "image")
        images, held = _without_zero_weights(images), held and _without_zero_weights(held)

        style = ARCHITECTURES[self.architecture]
        epochs = automatic_epochs(len(images.rows), rows.shape[1], batch_size)
        solved = StopWhenSolved(patience=self.n_iter_no_change, threshold=self.tol)
        recipe = self._auto_recipe(
            epochs=epochs,
            rate=style.rate,
            weight_decay=WEIGHT_DECAY,
            callbacks=[*(self.callbacks or []), solved],
        )
        most_epochs = affordable_epochs(len(images.rows), layout)
        recipe = limit_epochs(recipe, self.max_iter, most_epochs, generator.device)
        network = build(self._plan, generator, resolve(self.dropout, style.dropout))
        trainer = ImageTrainer(
            network=network,
            standardize=self._input_layers(),
            batch_size=batch_size,
            shift=int(self.shift),
            flip=self.flip,
            smoothing=resolve(self.label_smoothing, None if recipe.is_planned else 0.0),
            generator=generator,
        )
        outcome = trainer.run(images, held, recipe)
        self.weights_ = dump_weights(network)
        self._record(outcome, recipe)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return each image's most probable class."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each class."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        return special.log_softmax(one_per_class(self._forward(X, stop=-1)), axis=1)

    def hidden_features(self, X: ArrayLike) -> Floats:
        """Return the activations of the last hidden layer, as features for another model."""
        return self._forward(X, stop=-2)

    def to_torch(self) -> nn.Sequential:
        """Return a copy of the network as a differentiable float64 module in evaluation mode.

        Returns
        -------
        torch.nn.Sequential
            It takes flat rows, ``X.reshape(n, -1)``, in their own units. It gives probabilities,
            as one column for two classes, and ``module[:-1]`` gives the logits.
        """
        check_is_fitted(self)
        network = for_inference(build(self._plan, torch.Generator()), self.weights_)
        link = nn.Sigmoid() if len(self.classes_) == 2 else nn.Softmax(dim=-1)
        return nn.Sequential(*self._input_layers(), *network, link).eval().requires_grad_(True)

    def _plan_network(self, layout: Layout, batch_size: int) -> None:
        """Set the plan, unless the options do not suit the images or a step would not fit."""
        longest = max(layout.planes[1:])
        # A side of 1, such as a signal's height, is never shifted.
        if self.shift >= min((side for side in layout.planes[1:] if side > 1), default=1):
            raise ValueError(
                f"shift={self.shift} would move images of shape {layout.shape} out of the frame."
            )
        n_filters = int(resolve(self.n_filters, 16 if longest > 4 * SMALLEST_SIDE else 32))
        n_outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        net = plan_network(self.architecture, layout.planes, n_filters, self.pooling, n_outputs)
        refuse_oversized_network(
            net.n_weights,
            "Use a smaller batch_size or n_filters, or smaller images.",
            other_bytes=BYTES_PER_CELL * batch_size * net.n_cells,
            detail=f" on {batch_size} images of shape {layout.shape}",
        )
        self._plan, self._widest = net.plan, net.widest

    def _examples(self, rows: Array, labels: Array, weight: Any) -> Examples:
        return merge_copies(rows, weighted_label_codes(labels, weight, self.classes_), weight)

    def _check_held(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        refuse_lazy(self, y)
        rows, labels = check_image_query(self, X, self.image_shape_), label_column(y)
        check_consistent_length(rows, labels)
        return self._examples(rows, labels, check_weights(sample_weight, rows))

    def _input_layers(self) -> nn.Sequential:
        layout = Layout(tuple(self.image_shape_), self.channels_first_)
        scaling = ChannelScaling(self.channel_mean_, self.channel_scale_)
        return nn.Sequential(
            ToImages(layout), *clip_layers(*self._limits[..., None, None]), scaling
        )

    def _forward(self, X: ArrayLike, stop: int) -> Floats:
        """Return the output of ``to_torch()[:stop]``."""
        check_is_fitted(self)
        rows = check_image_query(self, X, self.image_shape_)
        outputs = map_blocks(
            self._cached("module", lambda: channels_last(self.to_torch()))[:stop],
            rows,
            width=self._widest,
            prepare=lambda block: block.astype(np.float64),
        )
        if not np.isfinite(outputs).all():
            raise ValueError("X has values so far beyond those of the fit that they overflow.")
        return outputs

    def _baseline(self) -> Any:
        return perceptron_on_pixels(self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _without_zero_weights(images: Examples) -> Examples:
    has_weight = images.weight > 0
    return images._replace(rows=images.rows[has_weight], weight=images.weight[has_weight])
