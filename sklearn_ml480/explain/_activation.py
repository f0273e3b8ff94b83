"""Activation maximisation, by projected gradient ascent on the input."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import gen_batches
from torch import Tensor, nn
from torch.autograd import grad

from .._base.progress import progress_bar
from .._base.sklearn_private import HasMethods, Interval, Options, validate_params
from .._base.types import Array
from .._base.wrappers import flatten
from .._data.coder import number_columns
from .._data.columns import by_label, fitted_columns
from .._data.stacking import container_of
from .._data.writing import numbers_like
from .._torch.models import as_module, differentiating
from ._networks import flat_rows, is_multilabel, rows_per_block, split_at
from ._outputs import choose_column

# Maps rows to the activation that is maximised, and to the surrogate whose gradient is followed.
Activation = Callable[[Tensor], tuple[Tensor, Tensor]]

# Steps shrink geometrically between these shares of the feasible set's size.
FIRST_STEP, LAST_STEP = 1.0, 2e-3
# A unit that is switched off has no gradient, so this share of its pre-activation is added.
LEAK = 1e-9


@validate_params(
    {
        "estimator": [HasMethods(["predict"])],
        "layer": [Integral, None],
        "radius": [Interval(Real, 0, None, closed="left"), None],
        "norm": [Options(Real, {2, np.inf})],
        "bounds": [tuple, None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "return_activation": ["boolean"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=True,
)
@differentiating()
def maximize_activation(
    estimator: Any,
    X: Any,
    target: Any = None,
    *,
    layer: int | None = None,
    radius: float | None = None,
    norm: float = 2,
    bounds: tuple[Any, Any] | None = None,
    max_iter: int = 100,
    return_activation: bool = False,
    verbose: bool = False,
) -> Any:
    r"""Move each row to where it excites an output or a hidden unit most, within a region.

    This is projected gradient ascent, which keeps the best point that it visits:

    .. math::

        x_{t+1} = \Pi_C (x_t + \eta_t \, d_t)

    where :math:`C` is the set that ``radius`` and ``bounds`` allow, :math:`d_t` is the direction
    of steepest ascent (the normalised gradient in a ball, and its sign in a box), and the steps
    :math:`\eta_t` shrink geometrically. The maximum is a local one, so start from several rows.

    Parameters
    ----------
    estimator : fitted estimator
        A linear model, or a perceptron or convolutional network of ours, alone or after a
        pipeline's affine steps.
    X : array-like of shape (n_samples, ...)
        The rows or images to start from.
    target : label or int, default=None
        The class whose log-odds are raised, the position of a regressor's output, or with
        ``layer`` the position of a unit. A filter's activation is its mean over the image. None
        is the second of two classes, or the only output.
    layer : int, default=None
        A hidden layer, counted from 0, or back from the last. None is the output.
    radius : float, default=None
        How far a row may move, in the units of X. This or ``bounds`` is needed.
    norm : {2, np.inf}, default=2
        The norm in which ``radius`` is measured.
    bounds : tuple (low, high), default=None
        The box to stay in, which must hold X. Each is a number, or an array in a row's shape.
        A Series or dict is matched to the columns by label.
    max_iter : int, default=100
        The number of steps.
    return_activation : bool, default=False
        Return what was reached too.
    verbose : bool, default=False
        Show progress.

    Returns
    -------
    X_best : ndarray or dataframe in the shape of X
        The best point for each row.
    activation : ndarray of shape (n_samples,)
        Only with ``return_activation``.

    See Also
    --------
    input_jacobian : The derivatives at a row.
    neuron_shapley : Finds the units that matter.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_ml480.explain import maximize_activation
    >>> model = LinearRegression().fit([[0, 0], [0, 1], [1, 0]], [0, -4, 3])
    >>> maximize_activation(model, [[0, 0]], radius=1)
    array([[ 0.6, -0.8]])
    """
    module = as_module(estimator)
    rows, shape = flat_rows("maximize_activation", estimator, X)
    numbers = number_columns(estimator)
    fixed = np.isnan(rows).any(axis=0) | (False if numbers is None else ~numbers)
    if fixed.any():
        name = list(getattr(X, "columns", range(rows.shape[1])))[fixed.argmax()]
        raise ValueError(
            f"maximize_activation moves every cell, and column {name!r} has categories, dates or "
            "gaps. To move only a frame's numbers towards a class, use robust.pgd with a target."
        )
    labels = None if container_of(X) == "numpy" else list(X.columns)
    labels = labels or fitted_columns(flatten(estimator)[0])
    low, high = _check_bounds(bounds, rows, shape, labels)
    if radius is None and not np.isfinite(high - low).all():
        raise ValueError("An activation can grow without end. Give a radius, or finite bounds.")
    first = torch.tensor(rows[:1])
    if layer is None:
        activation = _output_activation(estimator, module, target, first)
    else:
        activation = _unit_activation(split_at(module, layer)[0], target, first)
    best, reached = np.empty_like(rows), np.empty(len(rows))
    blocks = list(gen_batches(len(rows), rows_per_block(module, rows.shape[1])))
    with progress_bar(blocks, label="maximize_activation", verbose=verbose, unit="block") as bar:
        for block in bar:
            feasible = FeasibleSet(rows[block], low, high, radius, norm)
            best[block], reached[block] = projected_gradient_ascent(activation, feasible, max_iter)
    moved = numbers_like(best.reshape(len(rows), *shape), X)
    if container_of(X) == "pandas":
        moved.index = X.index
    return (moved, reached) if return_activation else moved


def _check_bounds(
    bounds: Any, rows: Array, shape: tuple[int, ...], labels: list[Any] | None
) -> tuple[Array, Array]:
    ends = [
        np.asarray(by_label(end, labels, "bounds"), np.float64)
        for end in bounds or (-np.inf, np.inf)
    ]
    if len(ends) != 2 or any(end.shape not in ((), shape) for end in ends):
        raise ValueError(f"bounds must be (low, high), each a number or of the shape {shape}.")
    low, high = (np.broadcast_to(end, shape).ravel() for end in ends)
    if not ((low <= rows) & (rows <= high)).all():
        raise ValueError("X must lie within bounds. Clip it first, or widen them.")
    return low, high


def _output_activation(estimator: Any, module: nn.Sequential, target: Any, x: Tensor) -> Activation:
    is_softmax = is_classifier(estimator) and not is_multilabel(estimator)
    column = choose_column(estimator.classes_ if is_softmax else None, module(x).shape[1], target)
    if column is None:
        raise ValueError(f"target must be one of the classes {estimator.classes_}.")

    def activation(x: Tensor) -> tuple[Tensor, Tensor]:
        outputs = module(x)
        value = outputs[:, column]
        if is_softmax:  # Log-odds rise with the probability, and never saturate.
            value = value - outputs[:, torch.arange(outputs.shape[1]) != column].logsumexp(dim=1)
        return value, value

    return activation


def _unit_activation(head: nn.Sequential, target: Any, x: Tensor) -> Activation:
    unit = choose_column(None, head(x).shape[1], target)
    leak = 0.0 if isinstance(head[-1], nn.ModuleList) else LEAK

    def activation(x: Tensor) -> tuple[Tensor, Tensor]:
        preactivation = head[:-1](x)
        value = head[-1](preactivation)[:, unit].reshape(len(x), -1).mean(dim=1)
        if not leak:
            return value, value
        return value, value + leak * preactivation[:, unit].reshape(len(x), -1).mean(dim=1)

    return activation


class FeasibleSet:
    """For each row, the points of a box that lie in a ball around it."""

    def __init__(
        self, centre: Array, low: Array, high: Array, radius: float | None, norm: float
    ) -> None:
        self.centre, self.low, self.high = centre, low, high
        self.radius = radius if norm == 2 else None
        if radius is not None and norm != 2:
            self.low = np.maximum(low, centre - radius)
            self.high = np.minimum(high, centre + radius)

    def step(self, x: Array, gradient: Array) -> Array:
        """Return the steepest step that is as long as the set is wide."""
        if self.radius is None:
            return np.sign(gradient) * (self.high - self.low)
        blocked = np.where(gradient > 0, x >= self.high, x <= self.low)
        length = np.linalg.norm(np.where(blocked, 0, gradient), axis=1, keepdims=True)
        return self.radius * np.divide(gradient, length, out=0 * x, where=length > 0)

    def project(self, x: Array) -> Array:
        """Return the nearest point: the farthest towards x that, clipped, is within the ball."""
        if self.radius is None:
            return x.clip(self.low, self.high)
        move, inner = x - self.centre, np.zeros((len(x), 1))
        for halving in range(40):
            trial = np.minimum(1, inner + 0.5**halving)
            reach = (trial * move).clip(self.low - self.centre, self.high - self.centre)
            is_inside = np.linalg.norm(reach, axis=1, keepdims=True) <= self.radius
            inner = np.where(is_inside, trial, inner)
        return (self.centre + inner * move).clip(self.low, self.high)


def projected_gradient_ascent(
    activation: Activation, feasible: FeasibleSet, n_steps: int
) -> tuple[Array, Array]:
    """Return the best points and their activations. Restart from them whenever the step halves."""
    x, checkpoint = feasible.centre, FIRST_STEP
    best, best_gradient, reached = x.copy(), np.zeros_like(x), np.full(len(x), -np.inf)
    for size in [*np.geomspace(FIRST_STEP, LAST_STEP, n_steps), 0.0]:
        point = torch.tensor(x, requires_grad=True)
        value, surrogate = activation(point)
        values, gradient = value.detach().numpy(), grad(surrogate.sum(), point)[0].numpy()
        better = values >= reached
        best[better], best_gradient[better] = x[better], gradient[better]
        reached[better] = values[better]
        if size <= checkpoint / 2:
            x, gradient, checkpoint = best, best_gradient, size
        x = feasible.project(x + size * feasible.step(x, gradient))
    return best, reached
