"""Newton's method on one round of the support vector machine, tuned for a small dense table.

The objective is that of ``_hinge._augmented_hinge`` under ``Solver.run``, which is the plain
version. It is piecewise quadratic, so an exact line search is cheap, and only the rows within the
rounded corner have any curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import OptimizeResult

from .._base.types import Floats, Indices
from .._glm.newton import DAMPING, gradient_tolerance
from .._kernels.jit import REASSOCIATE, kernel
from ._solver import Solver


class RoundedHinge(NamedTuple):
    """``columns`` is ``Z'``. A row's dual variable is ``clip(previous + sharpness * gap)``."""

    columns: Floats
    sign: Floats
    share: Floats
    previous: Floats
    sharpness: float
    l2: Floats

    def minimise(self, start: Floats, solver: Solver, ftol: float) -> OptimizeResult:
        Z, sign, share, previous, sharpness, l2 = self
        theta, gtol, converged = start[0].copy(), gradient_tolerance(solver.tol), False
        per_score = -sharpness * sign
        unclipped = previous + sharpness + per_score * (theta @ Z)
        pull, corner = np.empty(len(share)), np.empty(len(share), np.intp)
        for n_steps in range(solver.max_iter + 1):
            loss, n_corner = _derivatives(unclipped, previous, sign, share, pull, corner)
            value, gradient = loss / sharpness + l2 @ theta**2 / 2, l2 * theta - Z @ pull
            rows = corner[:n_corner]
            curved, norm = Z.take(rows, axis=1), math.sqrt(gradient @ gradient)
            hessian = (curved * (sharpness * share[rows])) @ curved.T
            diagonal = hessian.ravel()[:: len(theta) + 1]
            diagonal += 1e-13 * diagonal + l2 + (DAMPING * norm + 1e-300)
            move = dposv(hessian, -gradient)[1]
            converged = norm <= gtol and -gradient @ move <= ftol * abs(value)
            if n_steps == solver.max_iter:
                break
            change = per_score * (move @ Z)
            l2_move = sharpness * l2 * move
            length = _exact_step(unclipped, change, share, l2_move @ theta, l2_move @ move)
            theta += length * move
            unclipped += length * change
            solver.on_step()
            if converged:
                break
        return OptimizeResult(x=theta[None], fun=value, nit=n_steps, success=converged)


@kernel(fastmath=REASSOCIATE)
def _derivatives(
    unclipped: Floats, previous: Floats, sign: Floats, share: Floats, pull: Floats, corner: Indices
) -> tuple[float, int]:
    """Set ``pull = sign * share * a``, and list the rows with ``0 < a < 1`` in ``corner``.

    Return the loss times the sharpness, and the number of those rows.
    """
    loss, count = 0.0, 0
    for i in range(len(share)):
        a = min(max(unclipped[i], 0.0), 1.0)
        pull[i] = sign[i] * share[i] * a
        loss += share[i] * (a * (unclipped[i] - previous[i]) - (a - previous[i]) ** 2 / 2)
    for i in range(len(share)):
        corner[count] = i
        count += (unclipped[i] >= 0) & (unclipped[i] <= 1)
    return loss, count


@kernel(fastmath=REASSOCIATE)
def _exact_step(unclipped: Floats, change: Floats, share: Floats, b: float, c: float) -> float:
    """Return the root t of ``b + c t + sum(share * change * clip(unclipped + t change, 0, 1))``.

    That is the objective's derivative along a move. It rises and is piecewise linear, so Newton's
    method, kept within a bracket, soon lands on the right piece.
    """
    t, low, high = 1.0, 0.0, np.inf
    for _ in range(60):
        derivative, curvature = b + c * t, c
        for i in range(len(share)):
            u = unclipped[i] + t * change[i]
            a = min(max(u, 0.0), 1.0)
            derivative += share[i] * change[i] * a
            curvature += share[i] * change[i] * change[i] * (a == u)
        if abs(derivative) <= 1e-3 * t * curvature:
            return t - derivative / curvature if derivative else t
        low, high = (t, high) if derivative < 0 else (low, t)
        newton = t - derivative / curvature
        t = newton if low < newton < high else min(2 * t, (low + high) / 2)
    return low
