"""Gradient descent-ascent for min-max problems."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from .._base.sklearn_private import StrOptions, validate_params
from .._base.types import Floats
from ._iterations import RunningMean
from ._problem import (
    CONVERGED,
    COUNT,
    DIVERGED,
    NON_NEGATIVE,
    OUT_OF_STEPS,
    POSITIVE,
    STOPPED,
    Function,
    asks_to_stop,
    finite_array,
    shaped_like,
)
from ._steps import MAX_ENTRY, SCHEDULES


class _Player:
    """One side of the game: it moves along ``sign`` times its gradient, within its set."""

    def __init__(
        self, name: str, sign: int, gradient: Function, projection: Function | None
    ) -> None:
        self.name, self.sign, self.gradient, self.projection = name, sign, gradient, projection

    def project(self, own: Floats) -> Floats:
        if self.projection is None:
            return own
        return shaped_like(self.projection(own), own.shape, f"projection_{self.name}")

    def moved(self, own: Floats, x: Floats, y: Floats, length: float) -> Floats:
        gradient = shaped_like(self.gradient(x, y), own.shape, f"gradient_{self.name}")
        return self.project(own + self.sign * length * gradient)

    def residual(self, own: Floats, x: Floats, y: Floats) -> float:
        return float(np.abs(self.moved(own, x, y, 1.0) - own).max())


@validate_params(
    {
        "gradient_x": [callable],
        "gradient_y": [callable],
        "update": [StrOptions({"simultaneous", "alternating"})],
        "inner_steps": [COUNT],
        "step": [StrOptions(set(SCHEDULES))],
        "step_size": [POSITIVE, "array-like"],
        "projection_x": [callable, None],
        "projection_y": [callable, None],
        "average": ["boolean"],
        "max_iter": [COUNT],
        "tol": [NON_NEGATIVE, None],
        "callback": [callable, None],
    },
    prefer_skip_nested_validation=False,
)
def descent_ascent(
    gradient_x: Function,
    gradient_y: Function,
    x0: ArrayLike,
    y0: ArrayLike,
    *,
    update: str = "simultaneous",
    inner_steps: int = 1,
    step: str = "diminishing",
    step_size: float | tuple[float, float] = 0.1,
    projection_x: Function | None = None,
    projection_y: Function | None = None,
    average: bool = True,
    max_iter: int = 10_000,
    tol: float | None = None,
    callback: Function | None = None,
) -> OptimizeResult:
    r"""Seek a saddle point of ``min_x max_y f(x, y)``.

    With :math:`P_x` and :math:`P_y` the two projections, each step is

    .. math::

        x \leftarrow P_x(x - \eta_x \nabla_x f), \qquad y \leftarrow P_y(y + \eta_y \nabla_y f).

    Where f is convex in x and concave in y over bounded sets, the iterates may circle for ever,
    but under diminishing steps their average converges.

    Parameters
    ----------
    gradient_x, gradient_y : callable
        The two gradients of f, each called with ``(x, y)``.
    x0, y0 : array-like
        The start.
    update : {"simultaneous", "alternating"}, default="simultaneous"
        With "alternating", y answers the x that has just moved.
    inner_steps : int, default=1
        The steps that y takes for each one of x, against the same x. With many, x follows the
        gradient of ``max_y f(x, y)``.
    step : {"diminishing", "summable", "constant"}, default="diminishing"
        The schedule, as in :func:`minimize`.
    step_size : float or pair of floats, default=0.1
        The scale of the schedule, for both players or for x and y.
    projection_x, projection_y : callable, default=None
        Each returns the nearest point of that player's convex set.
    average : bool, default=True
        Report and test the mean of the iterates, weighted by step length. Turn it off for a
        strongly convex-concave game, where the iterates themselves converge much sooner.
    max_iter : int, default=10000
        The most steps of x.
    tol : float, default=None
        Stop when no entry of either projected gradient exceeds this. None is 1e-3, or a hundredth
        of the largest entry at the start if that is less.
    callback : callable, default=None
        Called as ``callback(x, y)`` with each step's iterates. Returning True stops the run.

    Returns
    -------
    result : scipy.optimize.OptimizeResult
        With ``x``, ``y``, the ``residual`` that ``tol`` bounds, ``nit``, ``success`` and
        ``message``.

    See Also
    --------
    dual_ascent : For the saddle point of a Lagrangian.

    Examples
    --------
    >>> from sklearn_ml480.optimize import descent_ascent
    >>> result = descent_ascent(lambda x, y: y, lambda x, y: x, 1.0, 1.0,
    ...                         update="alternating", step="constant")
    >>> result.success, bool(abs(result.x) <= 1e-3)
    (True, True)
    """
    sizes = finite_array(step_size, "step_size")
    if sizes.shape not in ((), (2,)) or sizes.min() <= 0:
        raise ValueError(f"step_size must be one or two positive numbers, got {step_size}.")
    size_x, size_y = np.broadcast_to(sizes, 2)
    minimiser = _Player("x", -1, gradient_x, projection_x)
    maximiser = _Player("y", 1, gradient_y, projection_y)
    x, y = minimiser.project(finite_array(x0, "x0")), maximiser.project(finite_array(y0, "y0"))
    if tol is None:
        tol = min(1e-3, max(minimiser.residual(x, x, y), maximiser.residual(y, x, y)) / 100)
    mean_x, mean_y = RunningMean(x), RunningMean(y)
    result_x, result_y, residual, message = x, y, np.inf, OUT_OF_STEPS
    for t in range(1, max_iter + 1):
        eta = SCHEDULES[step](t)
        new_x = minimiser.moved(x, x, y, eta * size_x)
        seen_x = new_x if update == "alternating" else x
        for _ in range(inner_steps):
            y = maximiser.moved(y, seen_x, y, eta * size_y)
        x = new_x
        if not np.abs(x).max() + np.abs(y).max() < MAX_ENTRY:
            message = DIVERGED
            break
        result_x, result_y = (mean_x.add(x, eta), mean_y.add(y, eta)) if average else (x, y)
        residual = max(
            minimiser.residual(result_x, result_x, result_y),
            maximiser.residual(result_y, result_x, result_y),
        )
        if asks_to_stop(callback, x, y) or residual <= tol:
            message = CONVERGED if residual <= tol else STOPPED
            break
    return OptimizeResult(
        x=result_x,
        y=result_y,
        residual=residual,
        nit=t,
        success=message == CONVERGED,
        message=message,
    )
