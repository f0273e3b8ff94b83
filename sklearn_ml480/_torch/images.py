"""Images as users hold them, checked into flat rows and a layout, and their channels' moments.

A fit and a prediction read::

    rows, y, layout = check_images(self, X, y, self.image_shape, self.channels_first)
    self.image_shape_, self.channels_first_ = layout
    ...
    rows = check_image_query(self, X, self.image_shape_)

The rows are ``X.reshape(n, -1)`` in X's own dtype, and ``ToImages(layout)`` turns a batch of them
into what a convolution takes.
"""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.blocks import BLOCK_CELLS, row_blocks
from .._base.types import Array, Floats, Indices
from .._data.missing import missing_as_nan
from .._data.placeholders import placeholder_limits
from .._data.residues import without_residues
from .._data.statistics import equal_up_to_rounding
from .._data.validation import check_fit_input, check_query, refuse_lazy
from .._data.weights import WeightedRows
from .options import AUTO

Shape = tuple[int, ...]

IMAGE_CONSTRAINTS: dict[str, list[Any]] = {
    "image_shape": [None, "array-like"],
    "channels_first": [AUTO, "boolean"],
}
# Grey, grey with alpha, RGB and RGBA.
MAX_USUAL_CHANNELS = 4
# Placeholders are looked for in about this many pixels, and in the extremes of this many groups.
SAMPLE_CELLS = 2**18
MIN_GROUPS = 128


class Layout(NamedTuple):
    """How a flat row folds into an image. Store its fields in an estimator, never the object."""

    shape: Shape  # (height, width), or three axes in the user's order.
    channels_first: bool  # True if there are only two axes.

    @property
    def planes(self) -> tuple[int, int, int]:
        """The channels, the height and the width."""
        a, b, c = (1, *self.shape)[-3:]
        return (a, b, c) if self.channels_first else (c, a, b)


class ToImages(nn.Module):
    """Fold flat rows into images of shape (rows, channels, height, width), without a copy."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, x: Tensor) -> Tensor:
        if self.layout.channels_first:
            return x.unflatten(1, self.layout.planes)
        return x.unflatten(1, self.layout.shape).permute(0, 3, 1, 2)

    def extra_repr(self) -> str:
        return f"shape={self.layout.shape}, channels_first={self.layout.channels_first}"


def check_images(
    estimator: BaseEstimator, X: Any, y: Any, image_shape: Any, channels_first: bool | str
) -> tuple[Array, Array, Layout]:
    """Return flat rows, y and the layout, and set ``n_features_in_`` to the flat width.

    X is an array of images with two or three axes each, a list or a series of such images, or
    flat rows. Those fold into ``image_shape``, and without it each is a signal of height 1.
    With ``channels_first="auto"`` the channels are whichever of the first and the last of three
    axes is at most 4 long. If both are or neither is, the caller has to say.
    """
    refuse_lazy(estimator, X, y)
    stated = None if image_shape is None else _checked_shape(image_shape)
    X, found = _flatten(X)
    rows, y = check_fit_input(estimator, X, y, dtype="numeric")
    if stated and found and not _same_image(stated, found):
        raise ValueError(f"image_shape is {stated}, but the images in X have shape {found}.")
    shape = stated or found or (1, rows.shape[1])
    if math.prod(shape) != rows.shape[1]:
        raise ValueError(
            f"image_shape={shape} takes {math.prod(shape)} values, but the rows of X have "
            f"{rows.shape[1]}."
        )
    return rows, y, Layout(shape, _has_channels_first(shape, channels_first))


def check_image_query(estimator: BaseEstimator, X: Any, shape: Shape) -> Array:
    """Return flat rows, from images of the fitted shape or from flat rows of the fitted width."""
    check_is_fitted(estimator)
    refuse_lazy(estimator, X)
    X, found = _flatten(X)
    name, shape = type(estimator).__name__, tuple(shape)
    if _is_one_image(X, found, shape):
        raise ValueError(
            f"X is a single image of shape {shape}, but {name} takes a batch. Pass [image]."
        )
    if found and not _same_image(found, shape):
        raise ValueError(
            f"X has images of shape {found}, but {name} was fitted on images of shape {shape}."
        )
    return check_query(estimator, X, dtype="numeric")


class Moments(NamedTuple):
    """The moments of the cells within ``limits``. A constant has a deviation of exactly 0."""

    mean: Floats
    deviation: Floats
    limits: Floats  # The lower ones and the upper ones, beyond which cells are placeholders.


@np.errstate(over="ignore", invalid="ignore")
def channel_moments(X: Array, rows: WeightedRows, layout: Layout) -> Moments:
    """Return each channel's moments over weighted rows. A table's columns may be the channels."""
    n_channels = layout.planes[0]

    def channels(index: Indices) -> Array:
        """Return some images as channels by images by pixels."""
        if layout.channels_first:
            return X[index].reshape(len(index), n_channels, -1).transpose(1, 0, 2)
        return np.ascontiguousarray(X[index].reshape(len(index), -1, n_channels).transpose(2, 0, 1))

    # Sorting every pixel would take too long. So placeholders are sought in a sample of the images,
    # plus the minimum and maximum of each small group of them.
    seen = [channels(rows.rows[:: 1 + len(rows.rows) * X.shape[1] // SAMPLE_CELLS])]
    n_groups = max(MIN_GROUPS, X.size // BLOCK_CELLS)
    for group in np.array_split(rows.rows, min(n_groups, len(rows.rows))):
        x = channels(group)
        seen += [x.min(axis=(1, 2)), x.max(axis=(1, 2))]
    values = without_residues(np.hstack([part.reshape(n_channels, -1) for part in seen]).T).T
    low, high = limits = placeholder_limits(values)

    kept = np.where((low[:, None] <= values) & (values <= high[:, None]), values, np.nan)
    origin = np.nanmin(kept, axis=1).astype(np.float64)
    span = np.nanmax(kept, axis=1) - origin
    if not np.isfinite(span**2).all():
        raise ValueError("X has values too large to standardise: their squares overflow.")
    # Sums run in units of the span and from its start, so an offset costs no accuracy.
    sums, unit, heaviest = np.zeros((3, n_channels)), np.where(span > 0, span, 1), rows.weight.max()
    for block in row_blocks(len(rows.rows), X.shape[1]):
        x, weight = channels(rows.rows[block]), rows.weight[block] / heaviest
        z, counts = x - origin[:, None, None], np.full(x.shape[:2], x.shape[2])
        z /= unit[:, None, None]
        if np.isfinite(limits).any():
            is_kept = (low[:, None, None] <= x) & (x <= high[:, None, None])
            z, counts = np.where(is_kept, z, 0), is_kept.sum(axis=2)
        sums += np.stack([counts, z.sum(axis=2), np.einsum("cip,cip->ci", z, z)]) @ weight
    mean, mean_square = sums[1:] / sums[0]
    varies = ~equal_up_to_rounding(origin, origin + span, X.dtype)
    deviation = varies * unit * np.sqrt(np.maximum(mean_square - mean**2, 0))
    return Moments(origin + unit * mean, deviation, limits)


def perceptron_on_pixels(random_state: Any) -> Pipeline:
    """Return scikit-learn's baseline for a classifier of images."""
    perceptron = MLPClassifier(random_state=random_state)
    return make_pipeline(FunctionTransformer(_flat_rows), StandardScaler(), perceptron)


def _flat_rows(X: Any) -> Array:
    return np.reshape(list(X) if np.ndim(X) == 1 else np.asarray(X), (len(X), -1))


def _flatten(X: Any) -> tuple[Any, Shape | None]:
    """Return X as rows, and the shape of its images unless it was rows already."""
    n_axes = len(getattr(X, "shape", ()))
    if n_axes == 2:
        return X, None
    is_collection = isinstance(X, list | tuple) or (n_axes == 1 and np.asarray(X).dtype == object)
    if is_collection:
        X = [missing_as_nan(image) for image in X]
        shapes = [np.shape(image) for image in X]
        for position, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"Images must share one shape, but image 0 has {shapes[0]} and image "
                    f"{position} has {shape}. Resize or pad them first."
                )
    array = np.asarray(missing_as_nan(X) if n_axes > 2 else X)
    if array.ndim < 3:
        return X, None
    if array.ndim > 4:
        raise ValueError(
            f"X has shape {array.shape}. Images are (n, height, width), (n, height, width, "
            "channels) or (n, channels, height, width)."
        )
    return array.reshape(len(array), math.prod(array.shape[1:])), array.shape[1:]


def _checked_shape(image_shape: Any) -> Shape:
    sizes = list(image_shape)
    if len(sizes) not in (2, 3) or not all(isinstance(n, Integral) and int(n) > 0 for n in sizes):
        raise ValueError(
            "image_shape must be (height, width), (height, width, channels) or (channels, height, "
            f"width), in positive integers; got {image_shape!r}."
        )
    return tuple(int(size) for size in sizes)


def _same_image(a: Shape, b: Shape) -> bool:
    """Tell whether two shapes differ at most in where they put a lone channel."""
    return bool(_equivalent_shapes(a) & _equivalent_shapes(b))


def _equivalent_shapes(shape: Shape) -> set[Shape]:
    """Return a shape, and what it is without a first or last axis of length 1."""
    if len(shape) == 2:
        return {shape}
    lone_channel = [(shape[0], shape[1:]), (shape[2], shape[:2])]
    return {shape, *(plane for channels, plane in lone_channel if channels == 1)}


def _is_one_image(rows: Any, found: Shape | None, shape: Shape) -> bool:
    size: Any = np.shape(rows) if isinstance(rows, list) else getattr(rows, "shape", ())
    if len(size) != 2 or size[1] == math.prod(shape):
        return False
    return (size[0], *(found or size[1:])) == shape


def _has_channels_first(shape: Shape, channels_first: bool | str) -> bool:
    if len(shape) == 2:
        return True
    if not isinstance(channels_first, str):
        return bool(channels_first)
    first, last = (size <= MAX_USUAL_CHANNELS for size in (shape[0], shape[-1]))
    if first == last:
        raise ValueError(
            f"In images of shape {shape}, either the first axis or the last could be the "
            "channels. Set channels_first to True or False."
        )
    return first
