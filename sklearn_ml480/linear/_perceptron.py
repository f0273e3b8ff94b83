"""The averaged perceptron."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._base.affine import one_per_class
from .._base.seeds import make_rng
from .._base.types import Floats, Indices
from .._glm.design import StandardisedDesign
from .._glm.leverage import MILD_INFLATION, find_leverage
from .._glm.losses import class_signs, n_scores_for
from ._solver import Solver

# A few large batches run at the speed of matrix products, and still make an epoch stochastic.
BATCHES_PER_EPOCH = 8
# Learning stops once this many epochs have removed under this share of the mistakes.
PATIENCE, MIN_IMPROVEMENT = 3, 0.01


def fit_perceptron(solver: Solver, codes: Indices, n_classes: int) -> Floats:
    """Learn from all rows and, if some are far out, without those. Keep the more accurate."""
    design = solver.design
    X, share, fit_intercept = design.X, design.share, bool(design.bias)
    if design.leverage:
        design = StandardisedDesign(X, share, fit_intercept, inflation=np.inf)
    designs = [design]
    leverage = find_leverage(design.rows.X, share, np.sqrt(design.variance), MILD_INFLATION)
    if leverage and (near := share * (leverage.distance == 0)).any():
        designs.append(StandardisedDesign(X, near / near.sum(), fit_intercept, inflation=np.inf))
    fits = []
    for design in designs:
        solver.design = design
        fits.append((averaged_perceptron(solver, codes, n_classes), design))

    def error_rate(fit: tuple[Floats, StandardisedDesign]) -> float:
        theta, design = fit
        return float(share @ (one_per_class(design.scores(theta).T).argmax(axis=1) != codes))

    theta, solver.design = min(fits, key=error_rate) if len(fits) > 1 else fits[0]
    return theta


def averaged_perceptron(solver: Solver, codes: Indices, n_classes: int) -> Floats:
    """Take unit steps on batches of standardised rows, and average the iterates.

    A gradient step on ``max(0, -y f(x))`` is Rosenblatt's rule: add ``y x`` for each mistake. Zero
    minimises that loss, so the answer is the epoch whose average makes the fewest mistakes.
    """
    design, batches, rng = solver.design, solver.batches(), make_rng(solver.seed)
    design.rescale(design.variance)
    signs = class_signs(codes, n_scores_for(n_classes))
    n_batches = math.ceil(batches.n_rows / math.ceil(batches.n_rows / BATCHES_PER_EPOCH))
    is_penalised = np.append(design.scale > 0, False)
    l1 = solver.l1 * is_penalised
    decay = is_penalised * solver.l2 / (1 + solver.l2)  # past 1, a step would flip the weights

    def signed_mistakes(weight: Floats, scores: Floats, rows: Any) -> Floats:
        y = signs.take(rows, axis=1)
        scores *= y
        return np.multiply(y * (scores <= 0), weight, out=scores)

    def error_rate(theta: Floats) -> float:
        margins = design.scores(theta)
        margins *= signs
        return float((margins <= 0).sum(axis=0, dtype=np.int32) @ design.share)

    # From zero every row is a mistake, so the first step takes them all at once.
    theta = design.sums(signs * design.share)
    theta -= theta.clip(-l1, l1)
    best, total, error_rates = theta, np.zeros_like(theta), [error_rate(theta)]
    epoch, has_settled = 0, not theta.any()
    while not has_settled and epoch < solver.max_iter:
        for terms in np.array_split(rng.permutation(batches.n_rows), n_batches):
            # A shorter batch takes a shorter step, so that every row counts equally.
            length = len(terms) * n_batches / batches.n_rows
            mistakes = partial(signed_mistakes, batches.weight[terms])
            update = design.forward_backward(theta, mistakes, batches.rows[terms])
            theta = (1 - length * decay) * theta + length / len(terms) * update
            if solver.l1:
                theta -= theta.clip(-length * l1, length * l1)
            total += length * theta
        epoch += 1
        mean = total / (epoch * n_batches)
        error_rates.append(error_rate(mean))
        if error_rates[-1] < min(error_rates[:-1]) - 1e-12:
            best = mean
        lowest, earlier = min(error_rates), min(error_rates[:-PATIENCE], default=np.inf)
        has_settled = lowest == 0 or lowest > (1 - MIN_IMPROVEMENT) * earlier
        solver.on_step()
    return solver.record(OptimizeResult(x=best, nit=epoch, success=has_settled))
