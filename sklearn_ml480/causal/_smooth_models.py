"""The default regression and classifier: penalised linear models on a flexible basis.

The basis has the columns, hinges at five of their quantiles, and their pairwise products. The
penalty on hinges and products is chosen from the data, so a linear truth gives a linear fit.
What lies beyond a column's inlier range is a term of its own, so that a placeholder or a mistyped
value does not flatten the column's slope.

A fitted model is a plain dictionary:

=========================  ==================================================================
``limits``                 each column's inlier range, to which it is clipped
``centre``, ``unit``       the inliers' mean and standard deviation
``tailed``, ``tail_unit``  the columns with outliers, and the largest excess over their range
``graded``, ``knots``      the columns that have hinges, and where
``pairs``                  the two columns of each product
``coef``                   of the intercept, columns, excesses, hinges and products, in order
=========================  ==================================================================
"""

from typing import Any

import numpy as np
from scipy.special import logit

from .._base.blocks import row_blocks
from .._base.types import Floats
from .._data.outliers import inlier_moments, inlier_ranges
from .._glm.design import DesignMatrix
from .._glm.losses import cross_entropy
from .._glm.newton import newton
from .._glm.objective import PenalisedLoss

Model = dict[str, Any]

# Hinges, and then products, are left out if they would be too many, or too many for the rows.
MAX_HINGES = MAX_PRODUCTS = 150
ROWS_PER_TERM = 4
KNOT_LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]
# A hinge is nearly collinear with its column, so unscaled it would be penalised too much.
HINGE_SCALE = 2.0
# Products are taken of standardised columns clipped to this, so that far rows do not explode.
CLIP = 4.0
# Pairs of penalties, on the linear and on the nonlinear terms, from the strongest to the weakest.
RIDGE_PATH = [(1e3, 1e12), (10, 1e12), *((1e-6, b) for b in (1e12, 1e3, 1e2, 10, 1, 0.1, 1e-4))]
LOGISTIC_PATH = [(0.1, nonlinear) for nonlinear in (1e6, 300, 30, 3, 0.3)]


def fit_ridge(X: Floats, y: Floats, weight: Floats) -> Model:
    """Fit least squares, with the penalty of least generalised cross-validation (GCV) error."""
    model, n = _learn_basis(X, weight), weight.sum()
    mean = np.average(y, weights=weight)
    gram, moment = _normal_equations(model, X, weight, y - mean)
    total_squares, best = weight @ (y - mean) ** 2, np.inf
    for penalties in RIDGE_PATH:
        # The factor keeps the weakest penalty above the rounding error of a large Gram matrix.
        penalty = _penalty(model, len(gram), *penalties) * (1 + n / 1e6)
        inverse = np.linalg.inv(gram + np.diag(penalty))
        coef = inverse @ moment
        residual_squares = max(total_squares - 2 * coef @ moment + coef @ gram @ coef, 0)
        effective_dof = np.sum(inverse * gram)
        # GCV is unreliable for a fit that nearly interpolates.
        gcv = residual_squares / (1 - effective_dof / n) ** 2 if effective_dof < 0.9 * n else np.inf
        if "coef" not in model or gcv < best:
            model["coef"], best = coef, gcv
    model["coef"][0] += mean
    return model


def fit_logistic(X: Floats, y: Floats, weight: Floats) -> Model:
    """Fit the log-odds, loosening the penalty for as long as the Laplace evidence rises."""
    model = _learn_basis(X, weight)
    # The basis is standardised already. Its first term is the intercept, which theta has last.
    design = DesignMatrix(_basis(model, X)[:, 1:], weight, fit_intercept=True)
    loss, best = cross_entropy(y.astype(np.intp), 1), -np.inf
    theta = np.zeros((1, design.width))
    theta[0, -1] = logit(np.average(y, weights=weight).clip(1e-12, 1 - 1e-12))
    model["coef"] = np.roll(theta[0], 1)
    for penalties in LOGISTIC_PATH if 0 < y.mean() < 1 else ():
        penalty = np.roll(_penalty(model, design.width, *penalties), -1)
        objective = PenalisedLoss(design, loss, penalty)
        result = newton(objective, theta, ftol=1e-4 / weight.sum(), gtol=np.inf, max_iter=100)
        theta = result.x
        log_determinant = np.linalg.slogdet(objective.formed_hessian(theta))[1]
        evidence = -result.fun + (np.log(penalty[:-1]).sum() - log_determinant) / 2
        if evidence < best - 10:
            break
        if evidence > best:
            model["coef"], best = np.roll(theta[0], 1), evidence
    return model


def linear_predictor(model: Model, X: Floats) -> Floats:
    blocks = row_blocks(len(X), len(model["coef"]))
    return np.concatenate([_basis(model, X[rows]) @ model["coef"] for rows in blocks])


def _learn_basis(X: Floats, weight: Floats) -> Model:
    limits = inlier_ranges(X, np.arange(len(X)))
    centre, unit = inlier_moments(X, np.arange(len(X)), weight, limits)
    unit[unit == 0] = np.inf  # a constant column becomes zero
    tailed = np.flatnonzero(np.isfinite(limits).any(axis=0))
    excess = X[:, tailed] - X[:, tailed].clip(*limits[:, tailed])
    tails = {"limits": limits, "tailed": tailed, "tail_unit": abs(excess).max(0)}
    standard, max_terms = (X.clip(*limits) - centre) / unit, weight.sum() / ROWS_PER_TERM
    inside = (standard > standard.min(axis=0)) & (standard < standard.max(axis=0))
    graded = np.flatnonzero(inside.any(axis=0))  # a column of two values needs no hinges
    if len(KNOT_LEVELS) * len(graded) > min(MAX_HINGES, max_terms):
        graded = graded[:0]
    knots = np.zeros((0, 0))
    if len(graded):
        knots = np.quantile(
            standard[:, graded], KNOT_LEVELS, 0, weights=weight, method="inverted_cdf"
        )
    pairs = np.zeros((2, 0), np.intp)
    if X.shape[1] * (X.shape[1] - 1) / 2 <= min(MAX_PRODUCTS, max_terms - knots.size):
        pairs = np.array(np.triu_indices(X.shape[1], 1))
    pairs = np.hstack([pairs, [graded, graded]])  # and the squares
    nonlinear = {"graded": graded, "knots": knots, "pairs": pairs}
    return {"centre": centre, "unit": unit} | tails | nonlinear


def _basis(model: Model, X: Floats) -> Floats:
    inliers, tailed = X.clip(*model["limits"]), model["tailed"]
    standard = (inliers - model["centre"]) / model["unit"]
    tails = (X[:, tailed] - inliers[:, tailed]) / model["tail_unit"]
    graded = standard[:, model["graded"]]
    hinges = [HINGE_SCALE * np.abs(graded - knot) for knot in model["knots"]]
    clipped, (first, second) = standard.clip(-CLIP, CLIP), model["pairs"]
    products = clipped[:, first] * clipped[:, second]
    return np.hstack([np.ones((len(X), 1)), standard, tails, *hinges, products])


def _normal_equations(model: Model, X: Floats, weight: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return B'WB and B'Wy for the basis B, which is built a block of rows at a time."""
    width = _basis(model, X[:1]).shape[1]
    gram, moment = np.zeros((width, width)), np.zeros(width)
    for rows in row_blocks(len(X), width):
        basis = _basis(model, X[rows])
        moment += (weight[rows] * y[rows]) @ basis
        basis *= np.sqrt(weight[rows])[:, None]
        gram += basis.T @ basis
    return gram, moment


def _penalty(model: Model, width: int, on_linear: float, on_nonlinear: float) -> Floats:
    penalty = np.full(width, float(on_nonlinear))
    penalty[: 1 + len(model["centre"]) + len(model["tailed"])] = on_linear
    penalty[0] = 1e-9  # the intercept
    return penalty
