"""Newton's method for a linear model under a smooth convex loss of the margin."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from .._base.blocks import row_blocks
from ._losses import Curve, Floats

# Past this width, or on sparse rows, conjugate gradients spare the columns x columns Hessian.
MAX_DIRECT_COLUMNS = 400


def newton_steps(
    design: Any, weight: Floats, penalty: Floats, curve: Curve, theta: Floats
) -> Iterator[tuple[Floats, float]]:
    """Yield ever better minimisers of sum_i weight_i l(design_i . theta) + penalty . theta^2 / 2.

    Each comes with the gain that its step promised, as a share of the objective.
    """

    def evaluate(theta: Floats, margins: Floats) -> tuple[float, Floats, Floats]:
        value, slope, curvature = curve(margins)
        return float(weight @ value + penalty @ theta**2 / 2), weight * slope, weight * curvature

    margins = design @ theta
    objective, slope, curvature = evaluate(theta, margins)
    direct = not sparse.issparse(design) and len(theta) <= MAX_DIRECT_COLUMNS
    solve = _solve_directly if direct else _solve_iteratively
    while True:
        gradient = design.T @ slope + penalty * theta
        direction = -solve(design, curvature, penalty, gradient)
        descent, shift = gradient @ direction, design @ direction
        promised = -descent / 2 / objective
        for step in 0.5 ** np.arange(60):
            trial = evaluate(theta + step * direction, margins + step * shift)
            if trial[0] <= objective + 1e-4 * step * descent:
                theta, margins = theta + step * direction, margins + step * shift
                objective, slope, curvature = trial
                break
        yield theta, promised


def _solve_directly(design: Floats, curvature: Floats, penalty: Floats, gradient: Floats) -> Floats:
    hessian = np.diag(penalty)
    for rows in row_blocks(*design.shape):
        scaled = design[rows] * np.sqrt(curvature[rows, None])
        hessian += scaled.T @ scaled
    # A unit diagonal makes the small ridge, which copes with collinear columns, free of units.
    unit = np.sqrt(hessian.diagonal())
    factor = linalg.cho_factor(hessian / np.outer(unit, unit) + 1e-11 * np.eye(len(unit)))
    return linalg.cho_solve(factor, gradient / unit) / unit


def _solve_iteratively(design: Any, curvature: Floats, penalty: Floats, gradient: Floats) -> Floats:
    if sparse.issparse(design):
        diagonal = penalty + design.power(2).T @ curvature
    else:
        diagonal = penalty + np.einsum("ij,ij,i->j", design, design, curvature)
    hessian = LinearOperator(
        (len(penalty), len(penalty)),
        lambda v: design.T @ (curvature * (design @ v)) + penalty * v,
        dtype=np.float64,
    )
    return cg(hessian, gradient, rtol=1e-2, maxiter=250, M=sparse.diags_array(1 / diagonal))[0]
