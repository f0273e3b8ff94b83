"""Ascent on the Lagrangian dual, plain or augmented."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from .._base.sklearn_private import Interval, StrOptions, validate_params
from .._base.types import Floats
from ._minimize import minimize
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

# Past this growth of the step, the inner problem loses more than the outer one gains.
MAX_GROWTH = 1e6
INNER_FAILED = (
    "The Lagrangian could not be minimised. Check gradient and jacobian, lower step_size, or use "
    "augmented=True."
)


@validate_params(
    {
        "fun": [callable],
        "constraints": [callable],
        "gradient": [callable, None],
        "jacobian": [callable, None],
        "argmin": [callable, None],
        "equality": ["boolean", "array-like"],
        "price": [POSITIVE, "array-like", None],
        "augmented": ["boolean"],
        "step": [StrOptions(set(SCHEDULES))],
        "step_size": [POSITIVE, "array-like"],
        "growth": [Interval(Real, 1, None, closed="left")],
        "max_iter": [COUNT],
        "tol": [NON_NEGATIVE, None],
        "callback": [callable, None],
    },
    prefer_skip_nested_validation=False,
)
def dual_ascent(
    fun: Function,
    x0: ArrayLike,
    *,
    constraints: Function,
    gradient: Function | None = None,
    jacobian: Function | None = None,
    argmin: Function | None = None,
    equality: ArrayLike = False,
    price: ArrayLike | None = None,
    augmented: bool = False,
    step: str = "constant",
    step_size: ArrayLike = 1.0,
    growth: float = 1.0,
    max_iter: int = 1000,
    tol: float | None = 1e-6,
    callback: Function | None = None,
) -> OptimizeResult:
    r"""Minimise a convex ``f(x)`` subject to ``c(x) <= 0`` by ascent on the multipliers.

    With multipliers :math:`m` and step :math:`\eta`, each round is

    .. math::

        x \leftarrow \arg\min_x f(x) + m \cdot c(x), \qquad
        m \leftarrow \max(0, \, m + \eta \, c(x)).

    The least value of the Lagrangian bounds the optimum from below, so the gap certifies the
    answer.

    Parameters
    ----------
    fun : callable
        The objective f.
    x0 : array-like
        The start.
    constraints : callable
        ``constraints(x)`` gives the vector c.
    gradient, jacobian : callable, default=None
        The gradient of f, and the matrix with one constraint's gradient in each row. With these
        the Lagrangian is minimised by :func:`minimize`.
    argmin : callable, default=None
        Your own minimiser in their place, ``argmin(x, multipliers, eta)``. It is given the last
        x, and needs the step ``eta`` only if ``augmented``.
    equality : bool or array-like of bool, default=False
        Which constraints are ``c(x) = 0``. Their multipliers take either sign.
    price : float or array-like, default=None
        Makes the constraints soft: each unit of violation adds this to the objective, which
        caps the multipliers.
    augmented : bool, default=False
        The method of multipliers: x minimises ``f(x) + max_n (n.c(x) - |n - m|^2 / (2 eta))``
        over the allowed multipliers n. It converges for any step, and for any convex f.
    step : {"constant", "summable", "diminishing"}, default="constant"
        The schedule, as in :func:`minimize`.
    step_size : float or array-like, default=1.0
        The scale of the schedule, for all constraints or for each. Plain ascent with constant
        steps needs it below twice f's least curvature over the Jacobian's squared norm.
    growth : float, default=1.0
        Multiplies the step after each round, up to a million times in all. For ``augmented``.
    max_iter : int, default=1000
        The most steps.
    tol : float or None, default=1e-6
        Stop when no hard constraint is violated by more than this, and the gap is less than
        this share of the objective, or than its square. None leaves the decision to
        ``callback``, as an ``argmin`` that is not exact must.
    callback : callable, default=None
        Called as ``callback(x, multipliers)`` after each step. Returning True stops the run.

    Returns
    -------
    result : scipy.optimize.OptimizeResult
        With ``x``, ``multipliers``, ``fun``, the lower bound ``dual``, their difference ``gap``,
        the largest ``violation`` of a hard constraint, ``nit``, ``success`` and ``message``.

    See Also
    --------
    minimize : For a set that has a simple projection.

    References
    ----------
    - Boyd, Parikh, Chu, Peleato and Eckstein (2011), *Distributed optimization and statistical
      learning via the alternating direction method of multipliers*.

    Examples
    --------
    >>> from sklearn_ml480.optimize import dual_ascent
    >>> result = dual_ascent(
    ...     lambda x: x @ x / 2, [0, 0], constraints=lambda x: [2 - x.sum()],
    ...     gradient=lambda x: x, jacobian=lambda x: [[-1, -1]], step_size=0.4,
    ... )
    >>> result.x.round(4).tolist(), result.multipliers.round(4).tolist()
    ([1.0, 1.0], [1.0])
    """
    x = finite_array(x0, "x0")
    shape = finite_array(constraints(x), "constraints(x0)").shape
    sizes = _per_constraint(step_size, shape, "step_size")
    high = np.inf if price is None else _per_constraint(price, shape, "price")
    if np.shape(equality) not in ((), shape):
        raise ValueError(f"equality must be one boolean, or have the constraints' shape {shape}.")
    low = np.where(equality, -high, 0.0) if np.any(equality) else 0.0
    if argmin is None and (gradient is None or jacobian is None):
        raise ValueError("dual_ascent needs either argmin, or gradient and jacobian.")
    accuracy = max(tol or 0.0, 1e-10)
    # A small objective would meet any fixed tolerance at the start.
    size = max(abs(float(fun(x))), np.abs(gradient(x)).max()) if gradient else 0.0
    unit = min(1.0, 1e3 * size) or 1.0

    def constraints_at(x: Floats) -> Floats:
        return shaped_like(constraints(x), shape, "constraints")

    def ascend(c: Floats) -> Floats:
        return np.minimum(np.maximum(multipliers + eta * c, low), high)

    def lagrangian(x: Floats) -> tuple[float, Floats]:
        assert gradient is not None
        assert jacobian is not None
        c = constraints_at(x)
        m = ascend(c) if augmented else multipliers
        value = fun(x) + np.vdot(m, c) - np.sum((m - multipliers) ** 2 / eta) / 2
        return value, gradient(x) + np.reshape(m.ravel() @ jacobian(x), x.shape)

    multipliers, step_factor, message, n_steps = np.zeros(shape), 1.0, OUT_OF_STEPS, 0
    while message == OUT_OF_STEPS and n_steps < max_iter:
        n_steps += 1
        eta = sizes * (SCHEDULES[step](n_steps) * step_factor)
        if argmin is None:
            inner = minimize(
                lagrangian, x, gradient=True, tol=unit * accuracy / 100, max_iter=10_000
            )
            largest_gradient = np.abs(inner.jac).max()
            x, solved = inner.x, largest_gradient <= accuracy * max(unit, np.abs(multipliers).max())
        else:
            x, solved = shaped_like(argmin(x, multipliers, eta), x.shape, "argmin"), True
        c, value = constraints_at(x), float(fun(x))
        # The bound holds for the multipliers at which x minimises the plain Lagrangian.
        previous, multipliers = multipliers, ascend(c)
        certified = multipliers if augmented else previous
        dual = value + float(np.vdot(certified, c)) if solved else -np.inf
        excess = np.where(equality, np.abs(c), np.maximum(c, 0))
        violation = float(excess.max()) if price is None else 0.0
        value += 0.0 if price is None else float(np.sum(high * excess))
        step_factor = min(step_factor * growth, MAX_GROWTH)
        if asks_to_stop(callback, x, certified):
            message = STOPPED
        if not solved:
            message = INNER_FAILED
        elif not np.abs(multipliers).max() < MAX_ENTRY:
            message = DIVERGED
        elif tol is not None and violation <= tol:
            is_closed = abs(value - dual) <= tol * max(abs(value), unit * tol)
            message = CONVERGED if is_closed else message
    return OptimizeResult(
        x=x,
        multipliers=certified,
        fun=value,
        dual=dual,
        gap=value - dual,
        violation=violation,
        nit=n_steps,
        success=message == CONVERGED,
        message=message,
    )


def _per_constraint(value: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    array = finite_array(value, name)
    if array.shape not in ((), shape) or array.min() <= 0:
        raise ValueError(f"{name} must be positive, and one number or of shape {shape}.")
    return array
