"""Least squares, with any penalty: ridge regression, the lasso and the elastic net."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import OptimizeResult

from .._base.types import Floats
from .._glm import losses
from .._glm.design import StandardisedDesign
from .._glm.newton import gradient_tolerance, newton
from ._solver import Solver

# Up to this width, least squares reads the rows once, into their Gram matrix.
MAX_GRAM_WIDTH = 1024
# If no pivot of its Cholesky factor is smaller, one solve is accurate and needs no refinement.
MIN_PIVOT = 1e-4


def centre_target(design: StandardisedDesign, y: Floats) -> tuple[Floats, float, float]:
    """Return y less its mean if there is an intercept, that mean, and the spread about it.

    Far rows count in neither, since their targets may be just as far.
    """
    share = design.share
    if design.leverage and (near := share * (design.leverage.distance == 0)).any():
        share = near / near.sum()
    origin = y[share.argmax()] * design.bias  # sums around one of the targets keep their digits
    centred = y - origin
    shift = centred @ share * design.bias
    centred -= shift
    with np.errstate(over="ignore"):
        spread = math.sqrt(centred**2 @ share)
    if not spread <= 1e40:
        raise ValueError(f"y has a spread of {spread:.3g}, over the limit of 1e40. Rescale it.")
    if spread < 1e-100 and centred[share > 0].any():
        raise ValueError("y has a spread under the limit of 1e-100. Rescale it.")
    return centred, origin + shift, spread or 1.0


def fit_least_squares(solver: Solver, targets: Floats) -> Floats:
    """Return theta for each row of ``targets``."""
    design, gram = solver.design, None
    # With far more columns than rows, products with X are cheaper than its Gram matrix.
    is_narrow = design.width <= min(MAX_GRAM_WIDTH, 4 * design.n_rows + 64)
    if solver.direction == "newton" and is_narrow and not design.leverage:
        gram = design.gram(design.share, np.arange(design.width))
        np.fill_diagonal(gram, gram.diagonal() + solver.penalties()[1])
    theta = solver.zeros(len(targets))
    for row, target in zip(theta, targets, strict=True):
        y, mean, spread = centre_target(design, target)
        if gram is None:
            result = solver.run(losses.squared(y), solver.zeros(), gradient_unit=spread)
        else:
            result = _solve_normal_equations(solver, gram, y, spread)
        row[:] = solver.record(result)
        row[-1] += mean
    return theta


class _NormalEquations(NamedTuple):
    """The least-squares objective, from ``gram = Z' W Z + diag(l2)`` and ``moment = Z' W y``."""

    gram: Floats
    moment: Floats
    offset: float  # keeps the value clear of zero, near which it would be only rounding

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        product = self.gram @ theta
        return self.offset + float(theta @ (product / 2 - self.moment)), product - self.moment

    def hessian(self, theta: Floats) -> Floats:
        return self.gram


def _solve_normal_equations(
    solver: Solver, gram: Floats, y: Floats, spread: float
) -> OptimizeResult:
    moment = solver.design.sums((y * solver.design.share)[None])[0]
    l1, scale = solver.penalties()[0], np.abs(moment).max()
    upper, theta, failed = dposv(gram, moment)
    is_well_posed = not failed and upper.diagonal().min() ** 2 > MIN_PIVOT * gram.diagonal().max()
    if is_well_posed and not solver.l1:
        solver.on_step()
        return OptimizeResult(x=theta, nit=1, success=True)
    return newton(
        _NormalEquations(gram, moment, offset=spread**2),
        np.zeros_like(moment),
        l1=l1,
        max_iter=solver.max_iter,
        tol=(1e-12 if is_well_posed else 1e-15) * scale,
        ftol=solver.tol,
        gtol=gradient_tolerance(solver.tol) * spread,
        on_step=solver.on_step,
    )
