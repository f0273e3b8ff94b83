"""The averaged perceptron."""

from typing import Any

import numpy as np

from .._base.affine import one_per_class
from .._base.types import Floats, Indices
from .._glm.design import StandardisedDesign
from .._glm.leverage import MILD_INFLATION, find_leverage
from .._glm.losses import class_signs, n_scores_for
from .._glm.rows import RowIndex
from ..optimize import minimize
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
    design, share = solver.design, solver.design.share
    design.rescale(design.variance)
    signs = class_signs(codes, n_scores_for(n_classes))
    batches, signs = solver.batches(), signs.astype(np.float64)
    is_penalised = np.append(design.scale > 0, False)
    l1 = np.tile(solver.l1 * is_penalised, (len(signs), 1))
    decay = is_penalised * solver.l2 / (1 + solver.l2)  # past 1, a step would flip the weights
    # From zero every row is a mistake, so the first step takes them all at once.
    best = design.sums(signs * share)
    best -= best.clip(-l1, l1)
    error_rates: list[float] = []

    def objective(theta: Floats) -> tuple[float, Floats]:
        nonlocal best
        mean_loss = error_rate = 0.0

        def weighted_mistakes(scores: Floats, rows: RowIndex) -> Floats:
            nonlocal mean_loss, error_rate
            scores *= signs[:, rows]
            mistakes = (scores <= 0) * share[rows]
            mean_loss -= np.vdot(mistakes, scores)
            error_rate += mistakes.sum()
            mistakes *= signs[:, rows]
            return mistakes

        update = design.forward_backward(theta, weighted_mistakes)
        if error_rate < min(error_rates, default=np.inf) - 1e-12:
            best = theta
        error_rates.append(error_rate)
        return mean_loss, decay * theta - update

    def batch_gradient(theta: Floats, terms: Indices) -> Floats:
        def weighted_mistakes(scores: Floats, rows: Any) -> Floats:
            y = signs.take(rows, axis=1)
            y *= y * scores <= 0
            y *= batches.weight[terms]
            return y

        update = design.forward_backward(theta, weighted_mistakes, batches.rows[terms])
        return decay * theta - update / len(terms)

    def has_settled(theta: Floats) -> bool:
        solver.on_step()
        lowest, earlier = min(error_rates), min(error_rates[:-PATIENCE], default=np.inf)
        return lowest == 0 or lowest > (1 - MIN_IMPROVEMENT) * earlier

    result = minimize(
        objective,
        best,
        gradient=True,
        direction="stochastic",
        step="constant",
        l1=l1,
        batch_gradient=batch_gradient,
        n_terms=batches.n_rows,
        batch_size=-(-batches.n_rows // BATCHES_PER_EPOCH),
        average=True,
        max_iter=solver.max_iter,
        tol=0.0,
        callback=has_settled,
        random_state=solver.seed,
    )
    result.success = result.nit < solver.max_iter
    solver.record(result)
    return best
