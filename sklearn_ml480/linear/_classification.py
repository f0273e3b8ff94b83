"""How each classification loss is minimised. Each function in ``FITS`` returns theta."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter

import numpy as np

from .._base.types import Floats, Indices
from .._glm import losses
from .._glm.hessian import MANY_CLASSES
from .._glm.losses import Loss, MarginLoss, class_signs, n_scores_for
from .._glm.newton import DAMPING, dual_variables, fit_with_far_rows
from ._hinge import copy_columns, fit_hinge
from ._perceptron import fit_perceptron
from ._solver import Solver


def _minimise_smooth(solver: Solver, loss: Loss, n_scores: int, damping: float) -> Floats:
    design = solver.design
    result = fit_with_far_rows(
        design,
        lambda: solver.run(loss, solver.zeros(n_scores), damping),
        lambda result: dual_variables(design, loss, result.x),
        solver.tol,
    )
    return solver.record(result)


def _one_against_rest(loss: MarginLoss, solver: Solver, codes: Indices, n_classes: int) -> Floats:
    # The squared hinge, and any loss under L1, can have no curvature along a step.
    damping = DAMPING if solver.l1 or loss is losses.squared_hinge else 0.0
    signs = class_signs(codes, n_scores_for(n_classes))
    binary_losses = (losses.of_margin(loss, sign) for sign in signs)
    return np.vstack([_minimise_smooth(solver, each, 1, damping) for each in binary_losses])


def _hinge(solver: Solver, codes: Indices, n_classes: int) -> Floats:
    theta, columns = [], copy_columns(solver)
    for sign in class_signs(codes, n_scores_for(n_classes)):
        fit = partial(fit_hinge, solver, sign.astype(np.float64), columns)
        result = fit_with_far_rows(solver.design, fit, itemgetter("duals"), solver.tol)
        theta.append(solver.record(result))
    return np.vstack(theta)


def _logistic(solver: Solver, codes: Indices, n_classes: int) -> Floats:
    if n_classes == 2:
        return _one_against_rest(losses.logistic, solver, codes, 2)
    # Steps need a bound where probabilities saturate, as they do under L1 or among many classes.
    damping = DAMPING if solver.l1 else 0.0
    if n_classes > MANY_CLASSES:  # it bounds all classes' steps together, so it must loosen
        damping = DAMPING * (MANY_CLASSES / n_classes) ** 2
    theta = _minimise_smooth(solver, losses.Softmax(codes), n_classes, damping)
    # Adding one vector to every class changes no probability. The least penalised model has a
    # median of zero under L1, and a mean of zero under L2.
    if solver.l1 and not solver.l2:
        medians = np.sort(theta[:, :-1], axis=0)[[(n_classes - 1) // 2, n_classes // 2]]
        theta[:, :-1] -= np.clip(0, *medians)
    elif not solver.l1:
        theta -= theta.mean(axis=0)
    return theta


FITS: dict[str, Callable[[Solver, Indices, int], Floats]] = {
    "logistic": _logistic,
    "hinge": _hinge,
    "squared_hinge": partial(_one_against_rest, losses.squared_hinge),
    "exponential": partial(_one_against_rest, losses.exponential),
    "perceptron": fit_perceptron,
}
